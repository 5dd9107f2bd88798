/* Loads and stores of a floating-point type that is known only at run time.
   For the builds in f32 and f64.  */

#ifndef SMX_CL_COMMON_ANY_TYPE_H
#define SMX_CL_COMMON_ANY_TYPE_H

#include "cl/common/kernel.h"

FUNCTION real
load_any (GLOBAL const void *data, int64_t dtype, int64_t index)
{
  if (dtype == SMX_BF16)
    return from_bf16 (((GLOBAL const uint16_t *)data)[index]);
  if (dtype == SMX_F16)
    return from_f16 (((GLOBAL const uint16_t *)data)[index]);
  if (dtype == SMX_F32)
    return ((GLOBAL const float *)data)[index];
  return ((GLOBAL const real *)data)[index];
}

FUNCTION void
store_any (GLOBAL void *data, int64_t dtype, int64_t index, real value)
{
  if (dtype == SMX_BF16)
    ((GLOBAL uint16_t *)data)[index] = to_bf16 ((float)value);
  else if (dtype == SMX_F16)
    ((GLOBAL uint16_t *)data)[index] = to_f16 ((float)value);
  else if (dtype == SMX_F32)
    ((GLOBAL float *)data)[index] = (float)value;
  else
    ((GLOBAL real *)data)[index] = value;
}

#endif
