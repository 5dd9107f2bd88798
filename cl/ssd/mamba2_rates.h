/* Mamba-2's step size and decay:

       Delta = clamp (softplus (dt + dt_bias), dt_min, dt_max)
       log decay = -exp (a_log) Delta

   dt_activated leaves out the softplus.  With a_activated, a_log stands for
   all of -exp (a_log).  */

#ifndef SMX_CL_SSD_MAMBA2_RATES_H
#define SMX_CL_SSD_MAMBA2_RATES_H

#include "cl/common/fetched.h"

#include "cl/ssd/params.h"

#if TYPE == SMX_F64
#define LARGEST_REAL REAL (1.7976931348623157e308)
#else
#define LARGEST_REAL REAL (3.40282346e38)
#endif

struct rates
{
  real raw;        /* dt + dt_bias */
  real delta;      /* clamp (softplus (raw)) */
  real decay_rate; /* exp (a_log), but finite: zero times it is zero */
  bool at_limit;
};

struct rate_inputs
{
  real a_log, dt_bias;
  fetched dt;
};

FUNCTION struct rate_inputs
load_rates (struct smx_mamba2_rates p, GLOBAL const void *dt,
            GLOBAL const real *dt_bias, GLOBAL const real *a_log,
            int64_t batch, int64_t t, int64_t head)
{
  struct rate_inputs given = { a_log[AT1 (p.a_log, head)], 0, 0 };
  if (p.dt_bias.dtype)
    given.dt_bias = dt_bias[AT1 (p.dt_bias, head)];
  given.dt = fetch_bits (dt, p.dt.dtype, AT3 (p.dt, batch, t, head));
  return given;
}

FUNCTION struct rates
find_rates (struct smx_mamba2_rates p, struct rate_inputs given)
{
  struct rates rates;
  rates.raw = value_of (given.dt, p.dt.dtype) + given.dt_bias;
  real free = p.dt_activated ? rates.raw : softplus (rates.raw);
  rates.delta = clamped (free, real_of (p.dt_min), real_of (p.dt_max));
  rates.at_limit = free < rates.delta || free > rates.delta;
  rates.decay_rate = clamped (p.a_activated ? -given.a_log : exp (given.a_log),
                              -LARGEST_REAL, LARGEST_REAL);
  return rates;
}

#endif
