/* Reads, writes and copies by threads and warps.  Include ptx.cuh.  */

#ifndef SMX_TILES_PTX_MOVES_CUH
#define SMX_TILES_PTX_MOVES_CUH

namespace smx
{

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

#endif

}

#endif
