/* A size that kernels divide by.  Division takes them some 30 dependent
   instructions, and a multiplier from the host makes that three.  */

#ifndef SMX_COMMON_DIVISOR_CUH
#define SMX_COMMON_DIVISOR_CUH

#include "cuda/tiles/ptx.cuh"

namespace smx
{

struct Divisor
{
  int value, shift;
  uint32_t multiplier; /* 2^(32 + shift) / value, rounded up, less 2^32 */

  static Divisor
  of (int64_t value)
  {
    int shift = 0;
    while (int64_t (1) << shift < value)
      shift++;
    uint64_t scaled = value > 0 ? (uint64_t (1) << (32 + shift)) / value : 0;
    return { int (value), shift, uint32_t (scaled + 1) };
  }

  __host__ __device__ operator int () const { return value; }

  /* NUMBER is not negative.  */
  SMX_INLINE int
  quotient (int number) const
  {
    uint32_t high = uint64_t (uint32_t (number)) * multiplier >> 32;
    return int ((high + uint32_t (number)) >> shift);
  }

  SMX_INLINE int
  remainder (int number) const
  {
    return number - quotient (number) * value;
  }
};

}

#endif
