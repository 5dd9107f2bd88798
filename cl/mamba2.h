/* The parameters of mamba2.cl.  */

#ifndef SMX_CL_MAMBA2_H
#define SMX_CL_MAMBA2_H

#include "scan.h"
#include "step.h"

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
  struct smx_step_shape shape;
  struct smx_view b, c, x, d, z, y;
};

#endif
