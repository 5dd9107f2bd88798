/* Elementary functions of vectors, good to a few units in the last place.
   Each passes a NaN on.  */

#ifndef SMX_CPU_FUNCTIONS_H
#define SMX_CPU_FUNCTIONS_H

#include "cpu/kernels/simd.h"

#ifdef SMX_DOUBLE
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#define EXP_LIMIT 708
#define EXP_TERMS 14
#define ATANH_TERMS 17
#else
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#define EXP_LIMIT 87
#define EXP_TERMS 8
#define ATANH_TERMS 8
#endif

INLINE vec
at_least (vec x, real least)
{
  return pick (x < least, splat (least), x);
}

INLINE vec
at_most (vec x, real most)
{
  return pick (x > most, splat (most), x);
}

/* Zero below -EXP_LIMIT, and constant, so finite, above EXP_LIMIT.  With
   x = n ln 2 + r, it is 2^n times Taylor's series in r.  */
INLINE vec
exponential (vec x)
{
  static const double factorials[]
      = { 1,    1,     2,      6,       24,       120,       720,
          5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800 };
  /* The first part is short enough that its multiples are exact.  */
  const real ln2_high = (real)0.693359375;
  const real ln2_low = (real)-2.1219444005469058277e-4;
  /* Adding this rounds to an integer, and leaves it in the low bits.  */
  const real rounder = (real)((lane_bits)3 << (FRACTION_BITS - 1));

  x = at_most (x, EXP_LIMIT);
  vec shifted = x * (real)M_LOG2E + rounder;
  vec n = shifted - rounder;
  vec r = x - n * ln2_high - n * ln2_low;
  vec series = splat ((real)(1 / factorials[EXP_TERMS - 1]));
  UNROLL
  for (int i = EXP_TERMS - 2; i >= 0; i--)
    series = series * r + (real)(1 / factorials[i]);
  vec power = (vec)(((vec_bits)shifted + EXPONENT_BIAS) << FRACTION_BITS);
  return only (~(x < -EXP_LIMIT), series * power);
}

INLINE vec
minus_magnitude (vec x)
{
  return (vec)((vec_bits)x | (vec_bits)splat ((real)-0.0));
}

INLINE vec
sigmoid (vec x)
{
  vec small = exponential (minus_magnitude (x));
  return pick (x < 0, small, splat (1)) / (1 + small);
}

/* max (x, 0) + ln (1 + e), where e = exp (-|x|), and the logarithm is
   2 atanh (e / (2 + e)).  */
INLINE vec
softplus (vec x)
{
  vec small = exponential (minus_magnitude (x));
  vec s = small / (2 + small);
  vec series = { 0 };
  UNROLL
  for (int i = ATANH_TERMS - 1; i >= 0; i--)
    series = series * (s * s) + (real)(2.0 / (2 * i + 1));
  return at_least (x, 0) + s * series;
}

struct activated
{
  vec value, slope;
};

INLINE struct activated
activate (vec x, int64_t activation)
{
  if (activation == SEQMIX_ACTIVATION_NONE)
    return (struct activated){ x, splat (1) };
  vec s = sigmoid (x);
  if (activation == SEQMIX_ACTIVATION_SIGMOID)
    return (struct activated){ s, s * (1 - s) };
  return (struct activated){ x * s, s * (1 + x * (1 - s)) };
}

#endif
