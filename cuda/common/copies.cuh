/* Asynchronous copies between a call's tensors and shared memory.  On sm_90a
   they go to the tensor memory accelerator (TMA); elsewhere all threads share
   them.

       fetch<threads> (arrival, [&] (auto &copy) {
         copy.tiles (shared.k, scan.k, chunk, group);
         copy.object (shared.weights, scan.weights + index);
       });
       ...
       arrival.await (parity);
       __syncthreads ();  */

#ifndef SMX_COMMON_COPIES_CUH
#define SMX_COMMON_COPIES_CUH

#include "cuda/common/views.cuh"
#include "cuda/tiles/product.cuh"

namespace smx
{

/* The rows of a box that a warp writes; one that is read is a tile.  */
constexpr int sent_rows = 16;

/* A map's axes are the column, the head, the token, one of size 1, and the
   batch entry.  But a packed sequence must not reach into the next.  Its box
   then starts just so far before the end of a third axis of this size that
   only the chunk's rows exist.  The fourth axis says where they end, and the
   fifth takes this many tokens off again.  That needs addresses to wrap round
   at 2^64, as Triton's ragged descriptors do.  */
constexpr int packed_rows = 1 << 30;

/* In shared memory: tells when a fetch is complete.  */
struct Arrival
{
  uint64_t mbarrier;

  /* PARITY is 0 for its first fetch, 1 for its second, and so on in turn.
     Without TMA this waits for the thread's own share of all fetches, but with
     ONE_LATER not of the latest.  */
  SMX_INLINE void
  await ([[maybe_unused]] int parity, [[maybe_unused]] bool one_later = false)
  {
#if SMX_HAS_WGMMA
    await_mbarrier (&mbarrier, parity);
#else
    if (one_later)
      await_copy_groups<1> ();
    else
      await_copy_groups<0> ();
#endif
  }
};

/* By the whole block, before anything is fetched.  */
template <int count>
SMX_INLINE void open_arrivals ([[maybe_unused]] Arrival (&arrivals)[count])
{
#if SMX_HAS_WGMMA
  if (threadIdx.x < count)
    init_mbarrier (&arrivals[threadIdx.x].mbarrier);
  publish_tiles ();
#endif
}

/* Lets each thread read all that it has awaited, where no barrier would
   follow otherwise.  */
SMX_INLINE void
share_arrivals ()
{
#if !SMX_HAS_WGMMA
  __syncthreads ();
#endif
}

/* A place in a ring of stages, with the parity of its Arrival.  */
struct Slot
{
  int stage = 0, parity = 0;

  SMX_INLINE Slot
  next (int stages) const
  {
    bool wraps = stage + 1 == stages;
    return { wraps ? 0 : stage + 1, parity ^ int (wraps) };
  }

  SMX_INLINE int
  previous_stage (int stages) const
  {
    return (stage > 0 ? stage : stages) - 1;
  }
};

#if SMX_HAS_WGMMA

/* Where a box starts.  */
struct BoxCorner
{
  int at[SMX_MAP_RANK];

  SMX_INLINE
  BoxCorner (const Rows &rows, const Chunk &chunk, int head, int panel,
             int row = 0)
      : at{ rows.first_column + panel * tile_size, head,
            row + (rows.packed ? packed_rows - chunk.rows : chunk.start),
            rows.packed ? chunk.start + chunk.rows : 0,
            rows.packed ? packed_rows : chunk.batch }
  {
  }
};

#endif

/* The shuffle tells the compiler that all lanes agree on it.  */
SMX_INLINE int
warp_in_block ()
{
  return __shfl_sync (all_lanes, threadIdx.x / 32, 0) & 31;
}

template <int threads> struct Copier
{
  Arrival &arrival;
  int warp;
  int copies = 0;
  uint32_t bytes = 0;

#if SMX_HAS_WGMMA
  /* Starting a copy keeps a warp for a while, so they take turns.  */
  template <typename Start>
  SMX_INLINE void
  share_out (uint32_t more_bytes, Start start)
  {
    bytes += more_bytes;
    if (threads == 32 || ++copies % (threads / 32) == warp)
      if (elect_lane ())
        start ();
  }
#endif

  template <int panels>
  SMX_INLINE void
  tiles (Tile (&to)[panels], const Rows &from, const Chunk &chunk, int head,
         int first_panel = 0)
  {
#if SMX_HAS_WGMMA
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      share_out (sizeof (Tile), [&] {
        load_box (&to[panel], &from.map,
                  BoxCorner (from, chunk, head, first_panel + panel).at,
                  &arrival.mbarrier);
      });
#else
    fetch_panels<threads> (to, from.window (chunk, head).panel (first_panel));
#endif
  }

  SMX_INLINE void
  tile (Tile &to, const Rows &from, const Chunk &chunk, int head, int panel)
  {
    tiles (reinterpret_cast<Tile (&)[1]> (to), from, chunk, head, panel);
  }

  /* Any object that is a whole number of vectors.  */
  template <typename Object>
  SMX_INLINE void
  object (Object &to, const void *from)
  {
#if SMX_HAS_WGMMA
    static_assert (sizeof to % sizeof (uint4) == 0);
    share_out (sizeof to,
               [&] { copy_bulk (&to, from, sizeof to, &arrival.mbarrier); });
#else
    fetch_object<threads> (to, from);
#endif
  }
};

/* By the block's first THREADS threads, or with TMA any one warp, if it is
   WANTED.  Whoever has written
   to the same places must have published that.  The code is shortest where
   LIST names its conditional copies last.  Other warps than the first may
   take their place with TMA, each with the number of the one it stands for. */
template <int threads, typename List>
SMX_INLINE void
fetch (Arrival &arrival, bool wanted, List list, int warp = warp_in_block ())
{
  Copier<threads> copy = { arrival, warp };
#if SMX_HAS_WGMMA
  if (!wanted)
    return;
  list (copy);
  if (threads == 32 || copy.warp == 0)
    if (elect_lane ())
      expect_bytes (&arrival.mbarrier, copy.bytes);
#else
  if (wanted)
    list (copy);
  commit_copies ();
#endif
}

template <int threads, typename List>
SMX_INLINE void
fetch (Arrival &arrival, List list)
{
  fetch<threads> (arrival, true, list);
}

/* A warp calls this before the tiles that it has sent from are written again,
   and before it ends.  */
SMX_INLINE void
await_sends ()
{
#if SMX_HAS_WGMMA
  await_store_reads ();
  __syncwarp ();
#endif
}

/* Likewise before it tells another kernel of all but its latest PENDING.  */
template <int pending>
SMX_INLINE void
await_delivery ()
{
#if SMX_HAS_WGMMA
  await_store_writes<pending> ();
  __syncwarp ();
#endif
}

/* Into the L2 cache, by one warp, and only with TMA.  */
SMX_INLINE void
prefetch_tile ([[maybe_unused]] const Rows &from,
               [[maybe_unused]] const Chunk &chunk, [[maybe_unused]] int head,
               [[maybe_unused]] int panel)
{
#if SMX_HAS_WGMMA
  if (elect_lane ())
    prefetch_box (&from.map, BoxCorner (from, chunk, head, panel).at);
#endif
}

SMX_INLINE void
prefetch_tiles (const Rows &from, const Chunk &chunk, int head)
{
#pragma unroll 1
  for (int panel = 0; panel * tile_size < from.width; panel++)
    prefetch_tile (from, chunk, head, panel);
}

/* Writes FRAGMENT to a panel of TO, by way of the warp's rows of SPARE.  */
SMX_INLINE void
send_fragment (const Rows &to, const Chunk &chunk, int head, int panel,
               [[maybe_unused]] Tile &spare, const Fragment &fragment)
{
#if SMX_HAS_WGMMA
  store_fragment (spare, fragment);
  proxy_fence ();
  __syncwarp ();
  int row = sent_rows * (warp_in_block () % 4);
  if (elect_lane ())
    {
      store_box (&to.map, BoxCorner (to, chunk, head, panel, row).at,
                 &spare.vectors[8 * row]);
      commit_stores ();
    }
#else
  write_fragment (to.window (chunk, head).panel (panel), fragment);
#endif
}

/* Writes the warp's rows of TILES, which it has filled, to their IMAGES in
   global memory.  */
template <int panels>
SMX_INLINE void
send_images (Tile *images, Tile (&tiles)[panels])
{
#if SMX_HAS_WGMMA
  proxy_fence ();
  __syncwarp ();
  int first = 8 * sent_rows * (warp_in_block () % 4);
  if (elect_lane ())
    {
      SMX_UNROLL
      for (int panel = 0; panel < panels; panel++)
        store_bulk (&images[panel].vectors[first],
                    &tiles[panel].vectors[first], sizeof (Tile) / 4);
      commit_stores ();
    }
#else
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    copy_warp_vectors<4> (images[panel], tiles[panel], own_warp ());
#endif
}

/* Once TILES are published, by those who will refill them: with TMA one warp,
   and else the first warpgroup.  TO must be mapped as for reading.  */
template <int panels>
SMX_INLINE void
send_tiles (const Rows &to, const Chunk &chunk, int head, int first_panel,
            Tile (&tiles)[panels])
{
#if SMX_HAS_WGMMA
  if (elect_lane ())
    {
      SMX_UNROLL
      for (int panel = 0; panel < panels; panel++)
        store_box (&to.map,
                   BoxCorner (to, chunk, head, first_panel + panel).at,
                   &tiles[panel]);
      commit_stores ();
    }
#else
  write_panels<warpgroup_size> (to.window (chunk, head).panel (first_panel),
                                tiles);
#endif
}

}

#endif
