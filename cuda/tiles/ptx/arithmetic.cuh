/* Arithmetic that C++ cannot say.  Include ptx.cuh.  */

#ifndef SMX_TILES_PTX_ARITHMETIC_CUH
#define SMX_TILES_PTX_ARITHMETIC_CUH

namespace smx
{

/* Zero from 2^-126 down.  */
SMX_INLINE float
fast_exp2 (float x)
{
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

SMX_INLINE float
fast_reciprocal (float x)
{
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/* As `?:', which the compiler tends to turn into a branch for each element. */
SMX_INLINE float
choose (bool condition, float yes, float no)
{
  float result;
  asm("{ .reg .pred p; setp.ne.b32 p, %1, 0; selp.f32 %0, %2, %3, p; }"
      : "=f"(result)
      : "r"(int (condition)), "f"(yes), "f"(no));
  return result;
}

/* One instruction, where the compiler would multiply and then select.  */
SMX_INLINE void
multiply_if (bool condition, float &value, float factor)
{
  asm("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mul.f32 %0, %0, %2; }"
      : "+f"(value)
      : "r"(int (condition)), "f"(factor));
}

/* Rounds two numbers to a pair.  The compiler would take it apart again.  */
template <typename T>
SMX_INLINE uint32_t
pack ([[maybe_unused]] float low, [[maybe_unused]] float high)
{
  uint32_t pair = 0;
#if SMX_HAS_TILES
  if constexpr (std::is_same_v<T, bf16>)
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
  return pair;
}

/* A B + C, in each half of three pairs of bf16, rounded once.  */
SMX_INLINE uint32_t
fma_pairs (uint32_t a, uint32_t b, uint32_t c)
{
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

}

#endif
