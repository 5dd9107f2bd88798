/* Activations that are good to five digits, which is ample in 16 bits.  */

#ifndef SMX_COMMON_ACTIVATIONS_CUH
#define SMX_COMMON_ACTIVATIONS_CUH

#include "cuda/common/views.cuh"

namespace smx
{

/* kdn_scan's floor, ln 1e-6, for the state's decay but not the variance's.  */
constexpr float least_kdn_log_decay = -13.815510557964274F;
/* Of kdn_scan's norms, which have no eps.  */
constexpr float largest_norm_factor = 1e12F;

SMX_INLINE float
fast_exp (float x)
{
  return fast_exp2 (log2_e * x);
}

SMX_INLINE float
fast_sigmoid (float x)
{
  return fast_reciprocal (1 + fast_exp (-x));
}

/* Keeps its relative accuracy where it is small, and a NaN.  The polynomial is
   within 1.5e-6 of log (1 + e) / e, and spares the busiest unit a logarithm.
 */
SMX_INLINE float
fast_softplus (float x)
{
  float e = fast_exp (-fabsf (x));
  float p = fmaf (0.01458831F, e, -0.06785118F);
  p = fmaf (p, e, 0.15102767F);
  p = fmaf (p, e, -0.23611343F);
  p = fmaf (p, e, 0.33140426F);
  p = fmaf (p, e, -0.49990747F);
  return fmaf (fmaf (p, e, 1), e, fmaxf (x, 0));
}

/* The sigmoid, from the same exponential.  */
SMX_INLINE float
softplus_slope (float x)
{
  float e = fast_exp (-fabsf (x));
  return choose (x > 0, 1, e) * fast_reciprocal (1 + e);
}

}

#endif
