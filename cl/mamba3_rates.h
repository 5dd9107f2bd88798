/* What one token of Mamba-3 does to the weights and the phase.  */

#ifndef SMX_CL_MAMBA3_RATES_H
#define SMX_CL_MAMBA3_RATES_H

#include "pairs.h"

#include "mamba3.h"

struct rates
{
  real delta, lambda, rest; /* the last is 1 - lambda */
  real speed;               /* max (f (a), a_floor) */
  real delta_slope, speed_slope;
};

/* RAW is dt + dt_bias.  */
FUNCTION struct rates
find_rates (struct smx_mamba3_activation f, real raw, real a, real trap)
{
  struct rates rates = { softplus (raw),  sigmoid (trap),
                         sigmoid (-trap), 0,
                         sigmoid (raw),   0 };
  if (f.heavy_tail)
    {
      rates.speed = a >= 0 ? 1 + a : 1 / (1 + fabs (a));
      rates.speed_slope = a >= 0 ? 1 : rates.speed * rates.speed;
    }
  else
    {
      rates.speed = softplus (a);
      rates.speed_slope = sigmoid (a);
    }
  if (rates.speed < real_of (f.floor))
    {
      rates.speed = real_of (f.floor);
      rates.speed_slope = 0;
    }
  return rates;
}

/* 2 pi and its inverse, each in two words: a phase that goes to turns and back
   at every step must not gain their rounding errors each time.  */
#if TYPE == SMX_F64
#define TURN_HIGH REAL (6.283185307179586)
#define TURN_LOW REAL (2.4492935982947064e-16)
#define RADIAN_HIGH REAL (0.15915494309189535)
#define RADIAN_LOW REAL (-9.839338337591243e-18)
#else
#define TURN_HIGH REAL (6.28318548)
#define TURN_LOW REAL (-1.74845553e-7)
#define RADIAN_HIGH REAL (0.159154937)
#define RADIAN_LOW REAL (6.42063833e-9)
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
  real whole = rint (angle * RADIAN_HIGH);
  real rest = fma (-whole, TURN_HIGH, angle);
  return fma (rest, RADIAN_HIGH,
              rest * RADIAN_LOW - whole * (TURN_LOW * RADIAN_HIGH));
}

/* In [0, 2 pi).  */
FUNCTION real
radians_of (real turns)
{
  turns -= floor (turns);
  real angle = fma (turns, TURN_HIGH, turns * TURN_LOW);
  return angle >= TURN_HIGH ? 0 : angle;
}

/* pi tanh (angle) Delta, in turns.  */
FUNCTION real
phase_step (real angle, real delta)
{
  return wrapped (tanh (angle) * (delta / 2));
}

#endif
