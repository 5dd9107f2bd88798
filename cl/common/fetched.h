/* Loads that are issued early and converted late, so that other work hides
   their latency.  */

#ifndef SMX_CL_COMMON_FETCHED_H
#define SMX_CL_COMMON_FETCHED_H

#include "cl/common/kernel.h"

/* A number of the call's type or the wide one, as it lay in memory.
   Converting it at once would wait for the load.  */
#if IS_16_BIT
typedef uint32_t fetched;
#else
typedef real fetched;
#endif

FUNCTION fetched
fetch_bits (GLOBAL const void *data, int64_t dtype, int64_t index)
{
  if (IS_16_BIT && dtype == SMX_F32)
    return ((GLOBAL const fetched *)data)[index];
  return ((GLOBAL const element *)data)[index];
}

/* Where entry INDEX of such a tensor lies.  */
FUNCTION GLOBAL const void *
either_entry (GLOBAL const void *data, int64_t dtype, int64_t index)
{
  int size = dtype == TYPE ? sizeof (element) : sizeof (real);
  return (GLOBAL const char *)data + index * size;
}

FUNCTION real
value_of (fetched bits, int64_t dtype)
{
#if IS_16_BIT
  return dtype == SMX_F32 ? AS_FLOAT (bits) : widen ((element)bits);
#else
  (void)dtype;
  return bits;
#endif
}

#endif
