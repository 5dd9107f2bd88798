/* The parameters of gated_norm.cl.  */

#ifndef SMX_CL_GATED_NORM_H
#define SMX_CL_GATED_NORM_H

#include "shared.h"

/* Backward, y is its gradient.  Unless GATED, z is x again, and is ignored:
   loads with no branch between them overlap.  */
struct smx_gated_norm_params
{
  struct smx_view x, z, y, weight;
  int64_t T, tokens;     /* the second is B T */
  int64_t groups, width; /* the second is C / groups */
  int64_t weight_step;   /* from group to group: the width, or 0 */
  int64_t gated, gate_first, silu;
  smx_real_bits eps;
  int64_t lanes; /* the work-items in a team; a power of two */

  /* Only backward.  */
  struct smx_view x_grad, z_grad;
  struct smx_view weight_terms; /* [blocks,C]? */
  int64_t block_tokens;
};

#endif
