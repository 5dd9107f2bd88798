/* The parameters of mamba2.cl.  */

#ifndef SMX_CL_MAMBA2_H
#define SMX_CL_MAMBA2_H

#include "scan.h"

/* The rows of a state that a work-item of a step owns, and the most
   work-items in its group.  */
#define SMX_STEP_ROWS 4
#define SMX_STEP_THREADS 128

/* What sets the step size and the decay.  */
struct smx_mamba2_rates
{
  struct smx_view dt, dt_bias, a_log;
  smx_real_bits dt_min, dt_max;
};

struct smx_mamba2_weight_params
{
  struct smx_mamba2_rates rates;
  struct smx_view weights, dt_grad;
  int64_t B, T, H;
};

struct smx_mamba2_step_params
{
  struct smx_mamba2_rates rates;
  struct smx_view state_in, state_out, b, c, x, d, z, y;
  int64_t H, P, N, group_heads;
  int64_t lane_bits; /* log2 of the work-items that share a row */
  int64_t bands;     /* work-groups for one head */
};

#endif
