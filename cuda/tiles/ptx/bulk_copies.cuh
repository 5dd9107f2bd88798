/* sm_90a's tensor memory accelerator.  Include ptx.cuh.  */

#ifndef SMX_TILES_PTX_BULK_COPIES_CUH
#define SMX_TILES_PTX_BULK_COPIES_CUH

namespace smx
{

#if SMX_HAS_WGMMA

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

}

#endif
