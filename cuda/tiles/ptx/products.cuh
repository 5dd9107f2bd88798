/* The tensor cores.  Include ptx.cuh.  */

#ifndef SMX_TILES_PTX_PRODUCTS_CUH
#define SMX_TILES_PTX_PRODUCTS_CUH

namespace smx
{

/* clang-format off */

#define SMX_MMA(type)                                                         \
  asm ("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "         \
       "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                \
       : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
       : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

#define SMX_WGMMA(type, operands, ...)                                        \
  asm volatile ("{ .reg .pred add; setp.ne.b32 add, %32, 0; "                 \
       "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " "        \
       "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,"  \
       "%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " operands "; }"\
       : SMX_BLOCK (0), SMX_BLOCK (1), SMX_BLOCK (2), SMX_BLOCK (3),          \
         SMX_BLOCK (4), SMX_BLOCK (5), SMX_BLOCK (6), SMX_BLOCK (7)           \
       : "r"(int (add)), __VA_ARGS__ : "memory")
#define SMX_BLOCK(j) "+f"(c[j][0]), "+f"(c[j][1]), "+f"(c[j][2]), "+f"(c[j][3])
#define SMX_WGMMA_SHARED(type)                                                \
  SMX_WGMMA (type, "%33, %34, add, 1, 1, %35, %36", "l"(a), "l"(b),           \
             "n"(int (a_transposed)), "n"(int (!b_transposed)))
#define SMX_WGMMA_REGISTERS(type)                                             \
  SMX_WGMMA (type, "{%33,%34,%35,%36}, %37, add, 1, 1, %38",                  \
             "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b),                  \
             "n"(int (!transposed)))
#define SMX_HALF_WGMMA(type)                                                  \
  asm volatile ("wgmma.mma_async.sync.aligned.m64n32k16.f32." type "." type   \
       " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, "           \
       "{%16,%17,%18,%19}, %20, 1, 1, 1, %21;"                                \
       : SMX_BLOCK (0), SMX_BLOCK (1), SMX_BLOCK (2), SMX_BLOCK (3)           \
       : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b),                      \
         "n"(int (!transposed)) : "memory")

/* clang-format on */

/* One warp: c [16 x 8] += a [16 x 16] b [16 x 8].  */
template <typename T>
SMX_INLINE void
mma (float (&c)[4], uint4 a, uint32_t b0, uint32_t b1)
{
  if constexpr (std::is_same_v<T, bf16>)
    SMX_MMA ("bf16");
  else
    SMX_MMA ("f16");
}

#if SMX_HAS_WGMMA

/* Four warps, asynchronously: c [64 x 64] = a [64 x 16] b [16 x 64], plus c
   if ADD.  Both are given by descriptors, of themselves or their transposes.
 */
template <typename T, bool a_transposed = false, bool b_transposed = true>
SMX_INLINE void
wgmma (float (&c)[8][4], uint64_t a, uint64_t b, bool add)
{
  if constexpr (std::is_same_v<T, bf16>)
    SMX_WGMMA_SHARED ("bf16");
  else
    SMX_WGMMA_SHARED ("f16");
}

/* The same with a in registers.  */
template <typename T, bool transposed>
SMX_INLINE void
wgmma (float (&c)[8][4], uint4 a, uint64_t b, bool add)
{
  if constexpr (std::is_same_v<T, bf16>)
    SMX_WGMMA_REGISTERS ("bf16");
  else
    SMX_WGMMA_REGISTERS ("f16");
}

/* c [64 x 32] += a b.  */
template <typename T, bool transposed>
SMX_INLINE void
wgmma (float (&c)[4][4], uint4 a, uint64_t b)
{
  if constexpr (std::is_same_v<T, bf16>)
    SMX_HALF_WGMMA ("bf16");
  else
    SMX_HALF_WGMMA ("f16");
}

SMX_INLINE void
wgmma_fence ()
{
  asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

SMX_INLINE void
wgmma_commit ()
{
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

template <int pending>
SMX_INLINE void
wgmma_wait ()
{
  asm volatile("wgmma.wait_group.sync.aligned %0;"
               :
               : "n"(pending)
               : "memory");
}

/* Keeps the compiler from moving a register's uses past this point.  */
SMX_INLINE void
pin (float &value)
{
  asm volatile("" : "+f"(value) : : "memory");
}

SMX_INLINE void
pin (uint32_t &value)
{
  asm volatile("" : "+r"(value) : : "memory");
}

#endif

}

#endif
