/* y = (x - mean) / scale, or its inverse.  A work-item owns one element.  */

#include "cl/common/kernel.h"

#include "cl/elementwise/params.h"

KERNEL (standardize)
(GLOBAL const real *x, GLOBAL const real *means, GLOBAL const real *scales,
 GLOBAL const real *gaps, GLOBAL real *y, GLOBAL real *missing,
 struct smx_standardize_params p)
{
  int64_t m = GLOBAL_ID, c = peel (&m, p.C);
  if (m >= p.M)
    return;
  real mean = p.mean.dtype ? means[AT1 (p.mean, c)] : 0;
  real scale = p.scale.dtype ? scales[AT1 (p.scale, c)] : 0;
  if (scale == 0)
    scale = 1;
  bool is_missing = p.gaps.dtype && isnan (gaps[AT2 (p.gaps, m, c)]);
  real value = x[AT2 (p.x, m, c)];
  value = p.inverse ? value * scale + mean : (value - mean) / scale;
  y[AT2 (p.y, m, c)] = is_missing ? 0 : value;
  if (p.missing.dtype)
    missing[AT2 (p.missing, m, c)] = is_missing ? 1 : 0;
}
