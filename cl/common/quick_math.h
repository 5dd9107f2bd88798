/* Functions that are only as exact as the call's type needs.  */

#ifndef SMX_CL_COMMON_QUICK_MATH_H
#define SMX_CL_COMMON_QUICK_MATH_H

#include "cl/common/kernel.h"

/* The hardware's approximations are good to five digits or more, which is
   ample for a 16-bit call.  They take subnormal numbers as zero.  */
#if HAS_PTX && IS_16_BIT

FUNCTION real
quick_exp (real x)
{
  real power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * REAL (1.44269504)));
  return power;
}

FUNCTION real
quick_inverse (real x)
{
  real inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  return inverse;
}

FUNCTION real
quick_inverse_root (real x)
{
#ifdef __CUDACC__
  return rsqrtf (x);
#else
  return rsqrt (x);
#endif
}

/* For X from 0 to 1.  */
FUNCTION real
quick_log1p (real x)
{
  real series = x * (1 + x * (x * REAL (0.33333333) - REAL (0.5)));
  real bits;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(bits) : "f"(1 + x));
  return x < REAL (0.03125) ? series : bits * REAL (0.69314718);
}

#else

FUNCTION real
quick_exp (real x)
{
  return exp (x);
}

FUNCTION real
quick_inverse (real x)
{
  /* Within one unit of the last place, and without a division's branch.  */
#if HAS_PTX && TYPE == SMX_F32
  real inverse;
  asm("rcp.approx.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  return inverse;
#else
  return 1 / x;
#endif
}

FUNCTION real
quick_inverse_root (real x)
{
  return 1 / sqrt (x);
}

FUNCTION real
quick_log1p (real x)
{
  return log1p (x);
}

#endif

FUNCTION real
quick_sigmoid (real x)
{
  return quick_inverse (1 + quick_exp (-x));
}

FUNCTION real
quick_softplus (real x)
{
  return (x > 0 ? x : 0) + quick_log1p (quick_exp (-fabs (x)));
}

#endif
