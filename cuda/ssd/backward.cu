/* SSD's gradients inside a chunk (gradient_side.cuh), for any type and any
   shared memory.  A block owns one chunk of one group, and goes through some
   or all of that group's heads and slices.  Its two warpgroups fetch, rotate
   and gate each one's operands together, and then take a side each.  */

#include "cuda/ssd/gradient_side.cuh"

namespace smx
{
namespace
{

constexpr int threads = gradient_threads;

#if SMX_HAS_TILES

template <typename T, int panels, int rotated>
struct Warpgroup : GradientSide<T, panels, rotated>
{
  using Side = GradientSide<T, panels, rotated>;
  using Side::chunk, Side::job;
  using RawKeys = Tile[2][panels];

  GradientLayout<panels, rotated> &shared;
  int group;

  SMX_INLINE bool
  fetches_keys_again () const
  {
    return rotated > 0 && job.room.raw_offset == 0;
  }

  SMX_INLINE RawKeys &
  raw_keys () const
  {
    return shared_at<RawKeys> (job.room.raw_offset);
  }

  template <typename Copy>
  SMX_INLINE void
  list_copies (Copy &copy, GradientStage<panels> &stage, Item item,
               bool with_keys)
  {
    const Scan &scan = job.scan;
    copy.tile (stage.values[0], scan.y, chunk, item.head, item.slice);
    copy.tile (stage.values[1], scan.x, chunk, item.head, item.slice);
    int64_t saved
        = scan.chunk_head (chunk.index - job.first_chunk, 0) * scan.slices
          + item.index;
    SMX_UNROLL
    for (int way = 0; way < 2; way++)
      {
        copy.object (stage.states[way],
                     job.states[way].tiles + saved * panels);
        if constexpr (needs_scaling<T>)
          copy.object (stage.state_units[way], job.states[way].units + saved);
      }
    int64_t index = scan.chunk_head (chunk.index, item.head);
    copy.object (stage.weights, scan.weights + index);
    copy.object (stage.skip, scan.skips + item.index);
    if constexpr (rotated > 0)
      {
        shared.rotary.inputs.fetch_phases (copy, scan, index);
        shared.rotary.inputs.fetch_biases (copy, scan, item.head);
      }
    if (scan.z.width > 0)
      copy.tile (stage.z, scan.z, chunk, item.head, item.slice);
    if (with_keys)
      {
        RawKeys &keys = rotated > 0 ? raw_keys () : shared.keys.of;
        copy.tiles (keys[0], scan.q, chunk, group);
        copy.tiles (keys[1], scan.k, chunk, group);
      }
  }

  SMX_INLINE void
  write_rotary_sums ([[maybe_unused]] int item)
  {
    if constexpr (rotated > 0)
      {
        int64_t record = job.record (chunk, item);
#pragma unroll 1
        for (int panel = 0; panel < rotated && Side::mask_blocks () == 1;
             panel++)
          shared.rotary.write_phases (
              panel, Side::side,
              job.out.phases[record * job.scan.phase_panels + panel]);
        if (Side::mask_blocks () == 3)
          shared.rotary.template write_bias<T> (
              Side::side, job.out.biases.of (record, Side::side));
      }
  }

  /* Ends with the item's operands in shared memory.  */
  SMX_INLINE void
  receive (Slot slot)
  {
    GradientStage<panels> &stage = shared.stages[slot.stage];
    shared.arrivals[slot.stage].await (slot.parity, job.room.stages == 3);
    if constexpr (rotated > 0)
      {
        __syncthreads ();
        shared.rotary.template rotate_keys<T, threads> (shared.keys,
                                                        raw_keys ());
      }
    if (job.scan.z.width > 0)
      Side::gate_units = gate_gradient<T, true> (stage.values[0], stage.z,
                                                 shared.gate_maxima);
    publish_tiles ();
  }

  SMX_INLINE void
  run (int first, int end)
  {
    int slices = job.scan.slices;
    int stages = job.room.stages;
    Item item = Item::numbered (first, slices), fetched = item;
    auto fetch_next = [&] (int stage, bool with_keys) {
      if (!SMX_HAS_WGMMA || Side::mask_blocks () == 2)
        fetch<SMX_HAS_WGMMA ? 64 : threads> (
            shared.arrivals[stage], fetched.index < end,
            [&] (auto &copy) {
              list_copies (copy, shared.stages[stage], fetched, with_keys);
            },
            Side::side);
      fetched = fetched.next (slices);
    };
    open_arrivals (shared.arrivals);
#pragma unroll 1
    for (int stage = 0; stage < max (stages - 1, 1); stage++)
      fetch_next (stage, stage == 0);
    if constexpr (rotated == 0)
      {
        shared.arrivals[0].await (0, stages == 3);
        share_arrivals ();
        begin_products ();
        Side::multiply_keys (shared.keys);
        end_products ();
        await_products<0> (Side::scores);
      }
    for (Slot slot; item.index < end;
         item = item.next (slices), slot = slot.next (stages))
      {
        receive (slot);
        Side::work (shared.stages[slot.stage], shared.keys, item, [&] {
          if (stages > 1)
            fetch_next (slot.previous_stage (stages), false);
          if (item.index > first)
            write_rotary_sums (item.index - 1);
        });
        await_sends ();
        if (stages == 1)
          {
            __syncthreads ();
            fetch_next (0, fetches_keys_again ());
          }
      }
    __syncthreads ();
    write_rotary_sums (end - 1);
  }
};

#endif

template <typename T, int panels, int rotated>
__global__ void
__launch_bounds__ (threads, 1)
    chunk_gradients (const __grid_constant__ GradientJob job)
{
#if SMX_HAS_TILES
  await_earlier_kernel ();
  Share share (job);
  if (job.is_spare (share.task))
    return;
  int warp = warp_in_block ();
  auto &shared = shared_memory<GradientLayout<panels, rotated>> ();
  Warpgroup<T, panels, rotated> warpgroup{
    { job, shared.rotary, warp / 4, warp % 4, job.chunk_of (share.task) },
    shared,
    share.group
  };
  warpgroup.run (share.first_item, share.end_item);
  warpgroup.write_totals (share);
#endif
}

}

int64_t
gradients_shared_bytes (const Shape &shape)
{
  return choose_room (shape, 0).bytes;
}

void
Plan::run_gradients (const Shape &shape, const Walk &walk,
                     const Gradients &out)
{
  int G = scan.H / scan.heads_per_group, tasks = walk.range.chunks * G;
  /* Only a last round would leave multiprocessors idle.  */
  int left = tasks % cuda->multiprocessors;
  int shares
      = choose_shares (left, int64_t (scan.heads_per_group) * scan.slices,
                       cuda->multiprocessors);
  int64_t tiles = shares > 1 ? left * 2 * shape.panels : 0;
  GradientJob job = { walk.scan,
                      out,
                      walk.range.first_chunk,
                      G,
                      { walk.ways[0].saved, walk.ways[1].saved },
                      tasks - left,
                      shares,
                      take<SpilledTile> (tiles * shares),
                      choose_room (shape, cuda->most_shared_bytes) };
  with_shape (shape, [&] (auto type, auto panels, auto rotated) {
    using T = decltype (type);
    int64_t blocks = job.whole + left * shares;
    if (walk.pairs_chunks)
      launch_paired_gradients (shape, job, blocks);
    else
      launch_early (chunk_gradients<T, panels (), rotated ()>, blocks, threads,
                    job.room.bytes, job);
    if (shares > 1)
      launch (join_shares<T>, tiles, warpgroup_size, 0, job, shape.panels);
  });
}

}
