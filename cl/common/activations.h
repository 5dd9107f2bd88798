/* What the kernels of the delta rule and the Kalman gain share: the
   activations, the L2 norm, and sums in local memory.  */

#ifndef SMX_CL_COMMON_ACTIVATIONS_H
#define SMX_CL_COMMON_ACTIVATIONS_H

#include "cl/common/fetched.h"
#include "cl/common/quick_math.h"

/* kdn_scan's floor, for the state's decay but not the variance's.  */
#define LEAST_DECAY REAL (1e-6)
#define LEAST_LOG_DECAY REAL (-13.815510557964274)
/* Of kdn_scan's norms.  */
#define LARGEST_FACTOR REAL (1e12)

struct sloped
{
  real value, slope;
};

FUNCTION struct sloped
sloped_softplus (real x)
{
  real small = quick_exp (-fabs (x));
  struct sloped result = { (x > 0 ? x : 0) + quick_log1p (small),
                           (x > 0 ? 1 : small) * quick_inverse (1 + small) };
  return result;
}

/* exp (A_LOG), but finite: zero times it is zero.  */
FUNCTION real
decay_rate_of (real a_log)
{
  return quick_exp (clamped (a_log, -INFINITY,
                             TYPE == SMX_F64 ? REAL (709.0) : REAL (88.0)));
}

/* The activation of a raw log decay, or of beta, whose input is U.  */
FUNCTION real
gate_of (real u, real rate, real limit)
{
  return limit != 0 ? limit * quick_sigmoid (rate * u)
                    : -rate * sloped_softplus (u).value;
}

FUNCTION real
first_variance (real precision)
{
  return quick_inverse (REAL (0.1) + sloped_softplus (precision).value);
}

/* VARIANCE as a call returns it.  Where zero marks a new sequence, it must not
   underflow to zero.  */
FUNCTION real
last_variance (real variance, bool zero_is_new)
{
  real least = REAL (0x1p-126);
  return zero_is_new && variance < least ? least : variance;
}

/* What normalises a row whose squares add up to SQUARES.  With no EPS, it is
   kdn_scan's.  */
FUNCTION real
norm_factor (real squares, real eps)
{
  real factor = quick_inverse_root (squares + eps);
  return eps == 0 && factor > LARGEST_FACTOR ? LARGEST_FACTOR : factor;
}

/* The gradient of an entry of a row of SIZE, from GRAD, that of its
   normalised value UNIT.  ALONG is the row's sum of GRAD UNIT.  */
FUNCTION real
norm_grad (real grad, real unit, real along, real factor, real eps,
           int64_t size)
{
  if (eps == 0 && factor == LARGEST_FACTOR)
    return factor * grad;
  /* For a lone entry the difference would be all rounding error.  */
  return factor
         * (size == 1 ? eps * factor * factor * grad : grad - unit * along);
}

/* The sum of COUNT numbers, in aligned fours that lie STRIDE apart, for each
   place in a four.  */
FUNCTION void
sum_fours (LOCAL const real *parts, int count, int stride, real *sums)
{
  sums[0] = sums[1] = sums[2] = sums[3] = 0;
  _Pragma ("unroll 4") for (int i = 0; i < count; i += 4, parts += stride)
  {
    real4 four = *(LOCAL const real4 *)parts;
    sums[0] += four.x;
    sums[1] += four.y;
    sums[2] += four.z;
    sums[3] += four.w;
  }
}

/* Of COUNT neighbours, a multiple of 4, from an aligned address.  */
FUNCTION real
sum_run (LOCAL const real *parts, int count)
{
  real sums[4];
  sum_fours (parts, count, 4, sums);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

#endif
