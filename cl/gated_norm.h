/* The parameters of gated_norm.cl.  */

#ifndef SMX_CL_GATED_NORM_H
#define SMX_CL_GATED_NORM_H

#include "shared.h"

/* The channels that a work-item moves together, and holds at a time.  */
#define SMX_NORM_PACKET 8
#define SMX_NORM_HELD 16

/* Backward, y is its gradient.  */
struct smx_gated_norm_params
{
  struct smx_view x, z, y, weight;
  int64_t T, tokens;     /* the second is B T */
  int64_t groups, width; /* the second is C / groups */
  int64_t weight_step;   /* from group to group: the width, or 0 */
  int64_t gate_first, silu;
  smx_real_bits eps, inverse_width;
  int64_t lane_bits;      /* a team has 2 to this many work-items */
  int64_t rounds;         /* in which a team covers the width */
  int64_t tokens_at_once; /* on the whole device, roughly */

  /* Only backward.  */
  struct smx_view x_grad, z_grad;
  struct smx_view weight_terms; /* [blocks,C]? */
  int64_t blocks, block_tokens;
};

#endif
