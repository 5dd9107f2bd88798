/* Records a layer's graph, and runs it forward or backward.  */

#include "layers/mixer.h"
#include "layers/segments.h"

enum kind
{
  CALL,
  SCAN,
  SCALE,
  LINEAR,
  SHARED_LINEAR,
  COPY,
  TWIN,
  /* Only among gradients.  An operator overwrites a parameter's gradient, so
     it gets a temporary one, which this node then adds to the module's.  */
  PARAMETER
};

struct node
{
  enum kind kind;
  const struct smx_operator *op;
  const void *args; /* the operator's, or else a struct link */
};

struct link
{
  seqmix_tensor from, to;
  /* Stored only for a linear node.  */
  struct smx_linear_map map;
  seqmix_tensor tail;
};

struct smx_node_list
{
  int count;
  size_t used; /* of the room */
  bool overflowed;
  struct node nodes[32];
  _Alignas(int64_t) char room[4 * sizeof (struct smx_args)];
};

static void
append (const struct smx_graph *graph, struct node node, size_t size)
{
  struct smx_node_list *list = graph->list;
  list->overflowed |= list->count == SMX_COUNT_OF (list->nodes)
                      || size > sizeof list->room - list->used;
  if (list->overflowed)
    return;
  node.args = memcpy (list->room + list->used, node.args, size);
  const struct smx_tensor_spec *slots
      = node.op ? smx_slots_row (node.op) : NULL;
  if (slots)
    {
      *smx_tensor_in (node.args, slots) = graph->pass->batch.indices;
      *smx_tensor_in (node.args, slots + 1) = graph->pass->batch.snapshots;
    }
  list->used += size;
  list->nodes[list->count++] = node;
}

static void
append_link (const struct smx_graph *graph, enum kind kind, seqmix_tensor to,
             seqmix_tensor from)
{
  append (graph, (struct node){ kind, NULL, (seqmix_tensor[]){ from, to } },
          offsetof (struct link, map));
}

seqmix_tensor
smx_state_in (const struct smx_graph *graph, int state)
{
  const struct smx_pass *pass = graph->pass;
  return smx_state_view (graph->of_gradients ? &pass->d_state_in
                                             : &pass->state_in,
                         &graph->states[state]);
}

seqmix_tensor
smx_state_out (const struct smx_graph *graph, int state)
{
  const struct smx_pass *pass = graph->pass;
  return smx_state_view (graph->of_gradients ? &pass->d_state_out
                                             : &pass->state_out,
                         &graph->states[state]);
}

static seqmix_tensor
use (const struct smx_graph *graph, const struct smx_entry *parameter)
{
  struct smx_pass *pass = graph->pass;
  if (!graph->of_gradients || parameter->kind == SMX_OMITTED)
    return smx_value_of (pass, parameter);
  seqmix_tensor gradient = smx_take_gradient (pass, parameter);
  for (struct smx_range rows = { 0 };
       smx_next_trainable_rows (pass->module, parameter, &rows);)
    append_link (graph, PARAMETER, smx_slice_range (gradient, 0, rows),
                 smx_slice_range (smx_gradient_of (pass, parameter), 0, rows));
  return gradient;
}

seqmix_tensor
smx_use (const struct smx_graph *graph, int parameter)
{
  return use (graph, &graph->parameters[parameter]);
}

void
smx_add_call (const struct smx_graph *graph, const struct smx_operator *op,
              const void *args)
{
  append (graph, (struct node){ CALL, op, args }, op->args_size);
}

void
smx_add_scan (const struct smx_graph *graph, const struct smx_operator *op,
              const void *args)
{
  append (graph, (struct node){ SCAN, op, args }, op->args_size);
}

void
smx_add_split_linear (const struct smx_graph *graph, struct smx_linear_map map,
                      seqmix_tensor x, seqmix_tensor y, seqmix_tensor tail)
{
  struct link link = { x, y, map, tail };
  append (graph, (struct node){ LINEAR, NULL, &link }, sizeof link);
}

void
smx_add_linear (const struct smx_graph *graph, struct smx_linear_map map,
                seqmix_tensor x, seqmix_tensor y)
{
  smx_add_split_linear (graph, map, x, y, (seqmix_tensor){ 0 });
}

void
smx_add_shared_linear (const struct smx_graph *graph,
                       struct smx_linear_map map, seqmix_tensor x,
                       seqmix_tensor y)
{
  struct link link = { .from = x, .to = y, .map = map };
  append (graph, (struct node){ SHARED_LINEAR, NULL, &link }, sizeof link);
}

void
smx_add_conv (const struct smx_graph *graph, struct smx_linear_map filter,
              int history, seqmix_tensor x, seqmix_tensor y)
{
  const struct smx_pass *pass = graph->pass;
  seqmix_conv_args conv = { .size = sizeof conv,
                            .x = smx_tokens (pass, x),
                            .weight = use (graph, &filter.weight),
                            .bias = use (graph, &filter.bias),
                            .offsets = pass->batch.offsets,
                            .history_in = smx_state_in (graph, history),
                            .y = smx_tokens (pass, y),
                            .history_out = smx_state_out (graph, history),
                            .activation = SEQMIX_ACTIVATION_SILU };
  if (filter.weight.rank == 3)
    conv.weight = smx_drop_middle (conv.weight);
  if (filter.weight.kind == SMX_OMITTED && !graph->of_gradients)
    conv.weight = smx_split_last (smx_ones (pass, x.shape[1]), x.shape[1]);
  smx_add_call (graph, &smx_conv_operator, &conv);
}

void
smx_add_copy (const struct smx_graph *graph, seqmix_tensor to,
              seqmix_tensor from)
{
  append_link (graph, COPY, to, from);
}

void
smx_add_scale (const struct smx_graph *graph, seqmix_tensor x, double factor)
{
  smx_scale_args args = { sizeof args, x, factor };
  append (graph, (struct node){ SCALE, &smx_scale_operator, &args },
          sizeof args);
}

void
smx_add_twin (const struct smx_graph *graph, seqmix_tensor twin,
              seqmix_tensor x)
{
  append_link (graph, TWIN, twin, x);
}

/* Forward if GRADS is null.  */
static seqmix_status
run_call (struct smx_pass *pass, const struct node *node, const void *grads)
{
  SMX_TRY (smx_exchange_for (pass, node->op, node->args, grads));
  SMX_TRY (smx_pass_run (pass, node->op, node->args, grads));
  if (node->kind == SCAN)
    pass->path = pass->context->path;
  return SEQMIX_OK;
}

/* A forward pass through a list.  */
struct progress
{
  /* Unless NORM is null, the rows NORMED have not been written, and are its
     result.  */
  const struct smx_norm *norm;
  seqmix_tensor normed;
  struct smx_norm own; /* the layer's */
};

static seqmix_status
write_norm (struct smx_pass *pass, struct progress *progress)
{
  const struct smx_norm *norm = progress->norm;
  progress->norm = NULL;
  return norm ? smx_normalize (pass, norm, progress->normed) : SEQMIX_OK;
}

/* The reverse of smx_tokens.  */
static seqmix_tensor
as_rows (seqmix_tensor tokens)
{
  if (!smx_present (&tokens))
    return tokens;
  if (tokens.shape[1] > 1)
    tokens.strides[0] = tokens.strides[1];
  tokens.shape[0] *= tokens.shape[1];
  return smx_drop_middle (tokens);
}

/* Leaves NODE to the linear map that follows it, if it is a norm that the map
   can take.  */
static bool
defer_norm (const struct smx_pass *pass, const struct node *node,
            struct progress *progress)
{
  const seqmix_gated_norm_args *args = node->args;
  const struct link *next = node[1].args;
  if (node->op != &smx_gated_norm_operator || !smx_fuses_norms (pass)
      || args->groups != 1 || args->activation != SEQMIX_ACTIVATION_SILU
      || node[1].op)
    return false;
  seqmix_tensor normed = as_rows (args->y);
  if (!smx_same_view (&normed, &next->from))
    return false;
  progress->own
      = (struct smx_norm){ as_rows (args->x), as_rows (args->z), args->weight,
                           args->gate_first, args->eps };
  progress->norm = &progress->own;
  progress->normed = normed;
  return true;
}

static seqmix_status
node_forward (struct smx_pass *pass, const struct node *node,
              struct progress *progress, bool accumulate)
{
  const struct link *link = node->args;
  if (node->op)
    return run_call (pass, node, NULL);
  if (node->kind == TWIN)
    return SEQMIX_OK;
  bool is_normed = smx_same_view (&link->from, &progress->normed);
  if (node->kind == COPY)
    {
      SMX_TRY (is_normed ? write_norm (pass, progress) : SEQMIX_OK);
      return smx_pass_copy (pass, link->to, link->from);
    }
  return smx_linear (
      pass,
      &(struct smx_linear){ link->map, link->from, link->to, link->tail,
                            is_normed ? progress->norm : NULL, accumulate });
}

static seqmix_status
node_backward (struct smx_pass *pass, const struct node *value,
               const struct node *gradient)
{
  const struct link *link = value->args, *d = gradient->args;
  const smx_scale_args *scale = gradient->args;
  switch (gradient->kind)
    {
    case CALL:
    case SCAN:
      return run_call (pass, value, gradient->args);
    case SCALE:
      return smx_present (&scale->x) ? run_call (pass, gradient, NULL)
                                     : SEQMIX_OK;
    case COPY:
      return smx_pass_copy (pass, d->from, d->to);
    case TWIN:
    case PARAMETER:
      return smx_pass_add (pass, d->from, d->to);
    default:
      return smx_linear_backward (pass, link->map, link->from, d->to, d->from,
                                  gradient->kind == SHARED_LINEAR);
    }
}

/* GRAPH has its pass, its tensors and its two flags.  */
static seqmix_status
record (const struct smx_layer *layer, struct smx_graph graph,
        struct smx_node_list *list)
{
  graph.config = &graph.pass->plan->layer;
  graph.parameters = layer->parameters;
  graph.states = layer->states;
  graph.list = list;
  list->count = 0;
  list->used = 0;
  list->overflowed = false;
  layer->mixer->build_graph (&graph);
  return list->overflowed
             ? smx_fail (graph.pass->context, SEQMIX_ERROR_UNSUPPORTED,
                         "the layer has more nodes than a graph holds")
             : SEQMIX_OK;
}

seqmix_status
smx_layer_forward (struct smx_pass *pass, const struct smx_layer *layer,
                   const struct smx_norm *norm, seqmix_tensor x,
                   seqmix_tensor y)
{
  struct smx_node_list list;
  struct smx_graph graph
      = { .pass = pass, .x = x, .y = y, .rows = layer->kept };
  struct progress progress = { .norm = norm, .normed = x };
  SMX_TRY (record (layer, graph, &list));
  if (!smx_fuses_norms (pass))
    SMX_TRY (write_norm (pass, &progress));
  int last = list.count - 1;
  for (int i = 0; i < last + smx_present (&y); i++)
    if (i != last - 1 || !defer_norm (pass, &list.nodes[i], &progress))
      SMX_TRY (
          node_forward (pass, &list.nodes[i], &progress, norm && i == last));
  return SEQMIX_OK;
}

seqmix_status
smx_layer_backward (struct smx_pass *pass, const struct smx_layer *layer,
                    seqmix_tensor x, seqmix_tensor dy, seqmix_tensor dx)
{
  struct smx_node_list values, gradients;
  struct smx_graph graph
      = { .pass = pass, .backward = true, .x = x, .rows = layer->kept };
  SMX_TRY (record (layer, graph, &values));
  seqmix_tensor d_rows[SMX_MOST_KEPT];
  layer->mixer->take_activations (pass, &pass->temporary, d_rows);
  graph = (struct smx_graph){ .pass = pass,
                              .backward = true,
                              .of_gradients = true,
                              .x = dx,
                              .y = dy,
                              .rows = d_rows };
  SMX_TRY (record (layer, graph, &gradients));
  const struct node *value = values.nodes + values.count;
  for (int i = gradients.count - 1; i >= 0; i--)
    {
      value -= gradients.nodes[i].kind != PARAMETER;
      SMX_TRY (node_backward (pass, value, &gradients.nodes[i]));
    }
  return SEQMIX_OK;
}
