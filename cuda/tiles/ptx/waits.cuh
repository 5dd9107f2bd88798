/* Barriers, fences, and waits between kernels.  Include ptx.cuh.  */

#ifndef SMX_TILES_PTX_WAITS_CUH
#define SMX_TILES_PTX_WAITS_CUH

namespace smx
{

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

/* These seven are for kernels that overlap (common/overlap.cuh).  */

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

SMX_INLINE void
idle (uint32_t cycles)
{
  for (auto start = uint32_t (clock ()); uint32_t (clock ()) - start < cycles;)
    pause ();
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

}

#endif
