/* What nvcc adds to C++, as far as the kernels use it.  Every kernel file is
   compiled with this first.  */

#ifndef SMX_EMULATOR_LANGUAGE_H
#define SMX_EMULATOR_LANGUAGE_H

#include <math.h>
#include <string.h>

#include "instructions.h"
#include "kernels.h"

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__ ((aligned (bytes)))
#define __shared__ static __attribute__ ((section ("emulated_shared")))

#define SMX_KERNEL_HANDLE(kernel) emulator::handle_of (kernel)

namespace emulator
{

template <typename Element> struct alignas (2 * sizeof (Element)) Two
{
  Element x, y;
};

template <typename Element> struct alignas (4 * sizeof (Element)) Four
{
  Element x, y, z, w;
};

inline int
lane ()
{
  return int (threadIdx.x % warp_size);
}

/* The VALUE of lane SOURCE, if there is one.  */
template <typename Value>
Value
value_of_lane (uint32_t mask, Value value, int source)
{
  uint64_t bits = 0;
  memcpy (&bits, &value, sizeof value);
  bits = shuffle (mask, bits,
                  source < 0 || source >= warp_size ? lane () : source);
  memcpy (&value, &bits, sizeof value);
  return value;
}

inline float
flushed (float x)
{
  return fabsf (x) < 0x1p-126F ? copysignf (0, x) : x;
}

/* instructions.awk turns a portable kernel's `asm' into calls of these.  */
namespace ptx
{

/* clang-format off */
inline float cvt_f32_f16 (uint16_t x) { return widen (Format::f16, x); }
inline uint16_t cvt_rn_f16_f32 (float x) { return narrow (Format::f16, x); }
inline uint16_t cvt_rn_bf16_f32 (float x) { return narrow (Format::bf16, x); }
inline float ex2_approx_ftz_f32 (float x) { return flushed (exp2f (x)); }
inline float lg2_approx_ftz_f32 (float x) { return log2f (flushed (x)); }
inline float rcp_approx_f32 (float x) { return 1 / x; }
inline float rcp_approx_ftz_f32 (float x) { return flushed (1 / flushed (x)); }
/* clang-format on */

}

}

using float2 = emulator::Two<float>;
using float4 = emulator::Four<float>;
using uint2 = emulator::Two<unsigned>;
using uint4 = emulator::Four<unsigned>;

using __nv_bfloat16 = emulator::Narrow<emulator::Format::bf16>;
using __half = emulator::Narrow<emulator::Format::f16>;
using __half2_raw = emulator::Two<uint16_t>;

inline float2
__half22float2 (__half2_raw pair)
{
  return { emulator::widen (__half::format, pair.x),
           emulator::widen (__half::format, pair.y) };
}

#define __uint_as_float emulator::same_bits<float, uint32_t>
#define __float_as_uint emulator::same_bits<uint32_t, float>
#define __longlong_as_double emulator::same_bits<double, long long>

#define __cosf cosf
#define __ffs __builtin_ffs
#define __logf logf
#define __sinf sinf
#define rsqrtf(x) (1 / sqrtf (x))

#define __ldg(address) (*(address))
#define __stwb(address, value) (*(address) = (value))

/* Newer C libraries have functions of these names.  */
#define cospi(x) decltype ((x) + 0) (cos (M_PI * remainder (x, 2.0)))
#define sinpi(x) decltype ((x) + 0) (sin (M_PI * remainder (x, 2.0)))

inline void
sincospif (float x, float *sine, float *cosine)
{
  *sine = sinpi (x);
  *cosine = cospi (x);
}

template <typename Left, typename Right>
std::common_type_t<Left, Right>
min (Left left, Right right)
{
  return right < left || left != left ? right : left;
}

template <typename Left, typename Right>
std::common_type_t<Left, Right>
max (Left left, Right right)
{
  return right > left || left != left ? right : left;
}

inline uint32_t
__byte_perm (uint32_t low, uint32_t high, uint32_t choice)
{
  uint64_t bytes = uint64_t (high) << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; i++)
    result |= uint32_t (bytes >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline void
__syncthreads ()
{
  emulator::barrier ();
}

/* For a count that never reaches its limit.  */
inline uint32_t
atomicInc (uint32_t *count, uint32_t /* limit */)
{
  return __atomic_fetch_add (count, 1, __ATOMIC_RELAXED);
}

inline void
__syncwarp (uint32_t mask = ~0U)
{
  emulator::collective (mask, nullptr, nullptr);
}

inline uint32_t
__ballot_sync (uint32_t mask, bool condition)
{
  return emulator::ballot (mask, condition);
}

template <typename Value>
Value
__shfl_sync (uint32_t mask, Value value, int source)
{
  return emulator::value_of_lane (mask, value,
                                  source & (emulator::warp_size - 1));
}

template <typename Value>
Value
__shfl_xor_sync (uint32_t mask, Value value, int bits)
{
  return __shfl_sync (mask, value, emulator::lane () ^ bits);
}

template <typename Value>
Value
__shfl_up_sync (uint32_t mask, Value value, int by)
{
  return emulator::value_of_lane (mask, value, emulator::lane () - by);
}

template <typename Value>
Value
__shfl_down_sync (uint32_t mask, Value value, int by)
{
  return __shfl_up_sync (mask, value, -by);
}

#endif
