/* Mamba-3's discretisation of one token: Delta, the trapezoidal weight lambda,
   the rate of decay, and the step of the phase, which is measured in
   turns.  */

#ifndef SMX_CL_SSD_MAMBA3_DISCRETIZE_H
#define SMX_CL_SSD_MAMBA3_DISCRETIZE_H

#include "cl/common/rotation.h"

#include "cl/ssd/params.h"

struct rates
{
  real delta, lambda, rest; /* the last is 1 - lambda */
  real log_decay;
  /* The slopes of delta by dt, and of the log decay by a and by delta.  */
  real delta_slope, a_slope, decay_slope;
};

/* RAW is dt + dt_bias.  */
FUNCTION struct rates
find_rates (struct smx_mamba3_activation f, real raw, real a, real trap)
{
  struct rates rates = { raw, sigmoid (trap), sigmoid (-trap), a, 1, 1, 0 };
  if (f.activated)
    return rates;
  real rate, slope;
  if (f.heavy_tail)
    {
      rate = a >= 0 ? 1 + a : 1 / (1 + fabs (a));
      slope = a >= 0 ? 1 : rate * rate;
    }
  else
    {
      rate = softplus (a);
      slope = sigmoid (a);
    }
  if (rate < real_of (f.floor))
    {
      rate = real_of (f.floor);
      slope = 0;
    }
  rates.delta = softplus (raw);
  rates.delta_slope = sigmoid (raw);
  rates.log_decay = -rate * rates.delta;
  rates.a_slope = -slope * rates.delta;
  rates.decay_slope = -rate;
  return rates;
}

/* 2 pi and its inverse, each in two words: a phase that goes to turns and back
   at every step must not gain their rounding errors each time.  */
#if TYPE == SMX_F64
#define TWO_PI_HIGH REAL (6.283185307179586)
#define TWO_PI_LOW REAL (2.4492935982947064e-16)
#define INVERSE_TWO_PI_HIGH REAL (0.15915494309189535)
#define INVERSE_TWO_PI_LOW REAL (-9.839338337591243e-18)
#else
#define TWO_PI_HIGH REAL (6.28318548)
#define TWO_PI_LOW REAL (-1.74845553e-7)
#define INVERSE_TWO_PI_HIGH REAL (0.159154937)
#define INVERSE_TWO_PI_LOW REAL (6.42063833e-9)
#endif

/* Without its whole turns.  */
FUNCTION real
wrapped (real turns)
{
  return turns - rint (turns);
}

FUNCTION real
turns_of (real angle)
{
  real whole = rint (angle * INVERSE_TWO_PI_HIGH);
  real rest = fma (-whole, TWO_PI_HIGH, angle);
  return fma (rest, INVERSE_TWO_PI_HIGH,
              rest * INVERSE_TWO_PI_LOW
                  - whole * (TWO_PI_LOW * INVERSE_TWO_PI_HIGH));
}

/* In [0, 2 pi).  */
FUNCTION real
radians_of (real turns)
{
  turns -= floor (turns);
  real angle = fma (turns, TWO_PI_HIGH, turns * TWO_PI_LOW);
  return angle >= TWO_PI_HIGH ? 0 : angle;
}

/* pi tanh (angle) Delta, in turns.  */
FUNCTION real
phase_step (real angle, real delta)
{
  return wrapped (tanh (angle) * (delta / 2));
}

/* The sum of the STEPS up to token T's, which lie STRIDE apart.  */
FUNCTION real
phase_after (LOCAL const real *steps, int stride, int t)
{
  real turns = wrapped (*steps);
  NO_UNROLL
  for (int i = 1; i <= t; i++)
    turns = wrapped (turns + steps[i * stride]);
  return turns;
}

#endif
