/* The instructions of sm_80 and later that C++ cannot say.  */

#ifndef SMX_TILES_PTX_CUH
#define SMX_TILES_PTX_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <type_traits>

/* Kernels are empty for older architectures, where none is launched.  */
#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 800
#define SMX_HAS_TILES 0
#else
#define SMX_HAS_TILES 1
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SMX_HAS_WGMMA 1
#else
#define SMX_HAS_WGMMA 0
#endif

#define SMX_INLINE __device__ __forceinline__

namespace smx
{

using bf16 = __nv_bfloat16;
using f16 = __half;

template <typename Layout>
SMX_INLINE Layout &
shared_memory ()
{
  extern __shared__ __align__ (1024) uint4 shared_vectors[];
  return *reinterpret_cast<Layout *> (shared_vectors);
}

SMX_INLINE uint32_t
shared_address (const void *pointer)
{
  return static_cast<uint32_t> (__cvta_generic_to_shared (pointer));
}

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

/* Of global memory that the kernel has not written, or zero unless WANTED.  A
   branch round a read would wait for it.  */
SMX_INLINE uint32_t
read_if (bool wanted, const uint32_t *address)
{
  uint32_t bits = 0;
  asm("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u32 %0, [%2]; }"
      : "+r"(bits)
      : "r"(int (wanted)), "l"(address));
  return bits;
}

SMX_INLINE uint32_t
read_if (bool wanted, const uint16_t *address)
{
  uint32_t bits = 0;
  asm("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p ld.global.u16 %0, [%2]; }"
      : "+r"(bits)
      : "r"(int (wanted)), "l"(address));
  return bits;
}

SMX_INLINE uint2
read_if (bool wanted, const uint2 *address)
{
  uint2 bits = {};
  asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.v2.u32 {%0,%1}, "
      "[%3]; }"
      : "+r"(bits.x), "+r"(bits.y)
      : "r"(int (wanted)), "l"(address));
  return bits;
}

SMX_INLINE uint4
read_if (bool wanted, const uint4 *address)
{
  uint4 bits = {};
  asm("{ .reg .pred p; setp.ne.b32 p, %4, 0; "
      "@p ld.global.v4.u32 {%0,%1,%2,%3}, [%5]; }"
      : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w)
      : "r"(int (wanted)), "l"(address));
  return bits;
}

/* Of global memory that the kernel will not read again.  In a branch, the
   compiler would work out each address afresh.  */
SMX_INLINE void
write_if (bool wanted, uint2 *address, uint2 bits)
{
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; "
               "@p st.global.v2.u32 [%1], {%2,%3}; }"
               :
               : "r"(int (wanted)), "l"(address), "r"(bits.x), "r"(bits.y));
}

SMX_INLINE void
write_if (bool wanted, uint4 *address, uint4 bits)
{
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; "
               "@p st.global.v4.u32 [%1], {%2,%3,%4,%5}; }"
               :
               : "r"(int (wanted)), "l"(address), "r"(bits.x), "r"(bits.y),
                 "r"(bits.z), "r"(bits.w));
}

/* A B + C, in each half of three pairs of bf16, rounded once.  */
SMX_INLINE uint32_t
fma_pairs (uint32_t a, uint32_t b, uint32_t c)
{
  uint32_t result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

/* Sixteen bytes, or zeros and no read unless VALID.  */
SMX_INLINE void
copy_async (void *shared, const void *global, bool valid = true)
{
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address (shared)), "l"(global), "r"(valid ? 16 : 0)
               : "memory");
}

/* Waits for this thread's copies.  */
SMX_INLINE void
await_copies ()
{
  asm volatile("cp.async.wait_all;" : : : "memory");
}

/* Makes a group of this thread's copies since the last group.  */
SMX_INLINE void
commit_copies ()
{
  asm volatile("cp.async.commit_group;" : : : "memory");
}

/* Waits until only this thread's latest PENDING groups may be under way.  */
template <int pending>
SMX_INLINE void
await_copy_groups ()
{
  asm volatile("cp.async.wait_group %0;" : : "n"(pending) : "memory");
}

/* As __syncthreads, for warps that reach it from different code, which `bar'
   does not allow.  */
SMX_INLINE void
role_barrier (int threads)
{
  asm volatile("barrier.sync 1, %0;" : : "r"(threads) : "memory");
}

/* Barrier NUMBER opens once THREADS threads have come.  Those that only signal
   it go on at once.  __syncthreads has number 0, and role_barrier 1.  */
SMX_INLINE void
signal_barrier (int number, int threads, bool wanted = true)
{
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; "
               "@p barrier.arrive %0, %1; }"
               :
               : "r"(number), "r"(threads), "r"(int (wanted))
               : "memory");
}

SMX_INLINE void
await_barrier (int number, int threads, bool wanted = true)
{
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; "
               "@p barrier.sync %0, %1; }"
               :
               : "r"(number), "r"(threads), "r"(int (wanted))
               : "memory");
}

SMX_INLINE void
prefetch_line (const void *global, bool wanted = true)
{
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; "
               "@p prefetch.global.L2 [%0]; }"
               :
               : "l"(global), "r"(int (wanted)));
}

/* BYTES is a whole number of vectors.  Only sm_90a does it.  */
SMX_INLINE void
prefetch_bulk ([[maybe_unused]] const void *global,
               [[maybe_unused]] uint32_t bytes)
{
#if SMX_HAS_WGMMA
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
               :
               : "l"(global), "r"(bytes));
#endif
}

/* Lets the L2 cache drop a line of 128 bytes unwritten.  */
SMX_INLINE void
discard_line (const void *global)
{
  asm volatile("discard.global.L2 [%0], 128;" : : "l"(global) : "memory");
}

/* These six are for kernels that overlap (common/overlap.cuh).  */

SMX_INLINE void
allow_next_kernel ()
{
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

SMX_INLINE void
await_earlier_kernel ()
{
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

SMX_INLINE void
increment_releasing (uint32_t *count)
{
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;"
               :
               : "l"(count)
               : "memory");
}

SMX_INLINE uint32_t
read_acquiring (const uint32_t *count)
{
  uint32_t value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
               : "=r"(value)
               : "l"(count)
               : "memory");
  return value;
}

SMX_INLINE void
pause ()
{
  asm volatile("nanosleep.u32 100;");
}

/* Lets TMA see the global memory that this thread has acquired.  */
SMX_INLINE void
global_proxy_fence ()
{
#if SMX_HAS_WGMMA
  asm volatile("fence.proxy.async.global;" : : : "memory");
#endif
}

/* Makes this thread's writes to shared memory visible to wgmma and TMA.  */
SMX_INLINE void
proxy_fence ()
{
#if SMX_HAS_WGMMA
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
}

/* On sm_90a, a producer warpgroup lowers its registers to COUNT a thread, so
   that the consumers can raise theirs.  */
template <int count>
SMX_INLINE void
release_registers ()
{
#if SMX_HAS_WGMMA
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(count));
#endif
}

template <int count>
SMX_INLINE void
claim_registers ()
{
#if SMX_HAS_WGMMA
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(count));
#endif
}

/* An 8 x 8 matrix, of which lane l has pair l % 4 of row l / 4.  */
SMX_INLINE uint32_t
transpose_matrix (uint32_t pair)
{
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/* Four 8 x 8 matrices; lane l gives the address of row l % 8 of the
   (l / 8)th.  */
template <bool transposed>
SMX_INLINE uint4
load_matrices (const uint4 *row)
{
  uint4 m;
  if constexpr (transposed)
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
        : "r"(shared_address (row))
        : "memory");
  else
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
        : "r"(shared_address (row))
        : "memory");
  return m;
}

#if SMX_HAS_WGMMA
SMX_INLINE void
store_matrices (uint4 *row, uint4 m)
{
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
               :
               : "r"(shared_address (row)), "r"(m.x), "r"(m.y), "r"(m.z),
                 "r"(m.w)
               : "memory");
}

SMX_INLINE void
store_transposed_matrices (uint4 *row, uint4 m)
{
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};"
      :
      : "r"(shared_address (row)), "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
      : "memory");
}

/* An mbarrier is a word of shared memory that counts the bytes of bulk copies.
   Each round of them is announced once, and flips its parity on arrival.  */
SMX_INLINE void
init_mbarrier (uint64_t *mbarrier)
{
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
               :
               : "r"(shared_address (mbarrier))
               : "memory");
}

SMX_INLINE void
expect_bytes (uint64_t *mbarrier, uint32_t bytes)
{
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address (mbarrier)), "r"(bytes)
               : "memory");
}

SMX_INLINE void
copy_bulk (void *shared, const void *global, uint32_t bytes,
           uint64_t *mbarrier)
{
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx"
               "::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address (shared)), "l"(global), "r"(bytes),
                 "r"(shared_address (mbarrier))
               : "memory");
}

/* True in one lane of a whole warp, always the same.  */
SMX_INLINE bool
elect_lane ()
{
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; "
               "selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

/* By the tensor memory accelerator (TMA): the box of MAP that starts AT.  */
SMX_INLINE void
load_box (void *shared, const void *map, const int (&at)[5],
          uint64_t *mbarrier)
{
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::"
               "complete_tx::bytes [%0], [%1, {%2,%3,%4,%5,%6}], [%7];"
               :
               : "r"(shared_address (shared)), "l"(map), "r"(at[0]),
                 "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
                 "r"(shared_address (mbarrier))
               : "memory");
}

/* Into the L2 cache.  */
SMX_INLINE void
prefetch_box (const void *map, const int (&at)[5])
{
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global "
               "[%0, {%1,%2,%3,%4,%5}];"
               :
               : "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                 "r"(at[4]));
}

SMX_INLINE void
store_box (const void *map, const int (&at)[5], const void *shared)
{
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group "
               "[%0, {%1,%2,%3,%4,%5}], [%6];"
               :
               : "l"(map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                 "r"(at[4]), "r"(shared_address (shared))
               : "memory");
}

SMX_INLINE void
store_bulk (void *global, const void *shared, uint32_t bytes)
{
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :
               : "l"(global), "r"(shared_address (shared)), "r"(bytes)
               : "memory");
}

/* Makes a group of this thread's stores since the last group.  */
SMX_INLINE void
commit_stores ()
{
  asm volatile("cp.async.bulk.commit_group;" : : : "memory");
}

/* Waits until this thread's groups have read their shared memory.  */
SMX_INLINE void
await_store_reads ()
{
  asm volatile("cp.async.bulk.wait_group.read 0;" : : : "memory");
}

/* Waits until all but its latest PENDING groups have been written.  */
template <int pending>
SMX_INLINE void
await_store_writes ()
{
  asm volatile("cp.async.bulk.wait_group %0;" : : "n"(pending) : "memory");
}

/* Waits for the round with this PARITY; the first has 0.  */
SMX_INLINE void
await_mbarrier (uint64_t *mbarrier, uint32_t parity)
{
  asm volatile("{ .reg .pred done; again: "
               "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
               "@!done bra again; }"
               :
               : "r"(shared_address (mbarrier)), "r"(parity)
               : "memory");
}
#endif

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
