/* A layer states its formula once, for both passes, as a computation graph: a
   list of nodes, which forward runs in order.  Backward builds it with the
   values and again with their gradients, and runs it from the last node.  */

#ifndef SMX_GRAPH_H
#define SMX_GRAPH_H

#include "layers/pass.h"

struct smx_graph
{
  struct smx_pass *pass;
  const seqmix_layer_config *config;
  const struct smx_entry *parameters, *states;
  bool backward;
  bool of_gradients; /* then each tensor stands for its gradient */
  /* Y, and the gradient of X, may be f32 in a 16-bit pass.  The gradient of X
     may be absent.  */
  seqmix_tensor x, y;
  const seqmix_tensor *rows; /* the activations */
  struct smx_node_list *list;
};

seqmix_tensor smx_state_in (const struct smx_graph *graph, int state);
seqmix_tensor smx_state_out (const struct smx_graph *graph, int state);
/* A parameter, for the operator that is added next and no other.  Absent if it
   is omitted.  */
seqmix_tensor smx_use (const struct smx_graph *graph, int parameter);

/* An operator with states gets the slots of the pass.  */
void smx_add_call (const struct smx_graph *graph,
                   const struct smx_operator *op, const void *args);
/* Likewise, for the operator whose path the module reports.  */
void smx_add_scan (const struct smx_graph *graph,
                   const struct smx_operator *op, const void *args);

/* The rest take rows.  A layer's last node is a linear map to its y.  Only
   linear maps and copies may read its x.  */

void smx_add_linear (const struct smx_graph *graph, struct smx_linear_map map,
                     seqmix_tensor x, seqmix_tensor y);
/* Forward, its last outputs go to TAIL, which is wide, unless that is absent.
 */
void smx_add_split_linear (const struct smx_graph *graph,
                           struct smx_linear_map map, seqmix_tensor x,
                           seqmix_tensor y, seqmix_tensor tail);
/* For an X that a later node reads too, so that their gradients add up.  */
void smx_add_shared_linear (const struct smx_graph *graph,
                            struct smx_linear_map map, seqmix_tensor x,
                            seqmix_tensor y);
/* Y = silu (conv (X)), with the state HISTORY.  If FILTER is omitted, that is
   the silu alone.  */
void smx_add_conv (const struct smx_graph *graph, struct smx_linear_map filter,
                   int history, seqmix_tensor x, seqmix_tensor y);
void smx_add_copy (const struct smx_graph *graph, seqmix_tensor to,
                   seqmix_tensor from);
/* X *= FACTOR.  */
void smx_add_scale (const struct smx_graph *graph, seqmix_tensor x,
                    double factor);
/* For an X that two operators read, each of which overwrites a gradient.  The
   first reads TWIN, which is X itself but has a gradient of its own.  */
void smx_add_twin (const struct smx_graph *graph, seqmix_tensor twin,
                   seqmix_tensor x);

#endif
