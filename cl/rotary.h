/* The parameters of rotary.cl.  */

#ifndef SMX_CL_ROTARY_H
#define SMX_CL_ROTARY_H

#include "shared.h"

/* For q or k.  Forward, FROM is the input and TO the output.  Backward, they
   are the gradients of the output and the input.  */
struct smx_rotary_side
{
  struct smx_view from, to, input;
};

struct smx_rotary_params
{
  struct smx_rotary_side q, k;
  struct smx_view angle, angle_grad;
  int64_t B, T, H, N, R;
  int64_t backward;
};

#endif
