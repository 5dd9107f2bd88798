/* SSD's gradients inside a chunk, as in gradient_side.cuh, for Mamba-2 in bf16
   without a gate, from half of the saved states.  Chunks go in pairs, and only
   the state before a pair and the gradient of that after it are saved.  A
   chunk's block takes the one that it lacks through its partner chunk.

   The heads of a group share q and k, so their terms inside the chunk are
   added up before they meet those:

       G = the sum over heads of (L * dy x^T)      dq += G k      dk += G^T q

   A block owns one chunk of one group, and has three warpgroups.  The first
   applies L, with a row for each source u, and moves the tiles.  The others
   take the products with the states, one for each side.  */

#include "cuda/ssd/decay_mask.cuh"
#include "cuda/ssd/gradient_tasks.cuh"
#include "cuda/ssd/parts.cuh"
#include "cuda/tiles/packed.cuh"

namespace smx
{
namespace
{

using T = bf16;

constexpr int threads = 3 * warpgroup_size, stages = 3;

/* One slice of one head.  */
template <int panels> struct Stage
{
  Tile values[2]; /* dy, and x; then dx */
  Tile partner;   /* its x if it is the earlier, and else its dy */
  Tile states[2][panels];
};

struct StageScalars
{
  TokenWeights weights;
  StateWeights partner;
  Skip skip;
};

template <int panels> struct Layout
{
  Tile keys[2][panels]; /* q and k */
  Tile partner_keys[panels];
  Stage<panels> stage[stages];
  StageScalars scalars[stages];
  /* (L * q k^T)^T, as the first warpgroup's registers held it.  */
  uint4 masked_scores[10][32];
  float dy_dot_y[4][tile_size]; /* each warp's terms inside the chunk */
  Arrival arrivals[stages];
};

#if SMX_HAS_TILES

/* Once the missing state is in place, and once L has been applied.  */
constexpr int state_barrier = 2, mask_barrier = 3;

template <int panels> struct Task
{
  const GradientJob &job;
  Layout<panels> &shared;
  Chunk chunk, partner;
  int group, first_item, end_item;
  const Scan &scan = job.scan;

  /* 0 for S, 1 for dS.  */
  SMX_INLINE int
  missing () const
  {
    return partner.index > chunk.index;
  }

  /* A sequence's last chunk may have none.  */
  SMX_INLINE bool
  has_partner () const
  {
    return partner.index != chunk.index;
  }

  SMX_INLINE ChunkSums &
  sums_of (int item) const
  {
    return job.out.sums[job.record (chunk, item)];
  }

  /* Lets all see an item's operands, and what they wrote for the last.  */
  SMX_INLINE void
  meet (Slot slot, bool exists) const
  {
    if (exists)
      shared.arrivals[slot.stage].await (slot.parity, true);
    proxy_fence ();
    role_barrier (threads);
  }

  /* Where G^T ends up.  */
  SMX_INLINE Tile &
  summed_products () const
  {
    return shared.stage[0].partner;
  }
};

template <int panels> struct Masker : Task<panels>
{
  using Base = Task<panels>;
  using Base::chunk, Base::job, Base::partner, Base::scan, Base::shared;

  int warp = warp_in_block ();
  Accumulator scores = {}, summed = {};

  /* With TMA, the warp that has the least of L moves the tiles.  */
  static constexpr int movers = SMX_HAS_WGMMA ? 32 : warpgroup_size;

  SMX_INLINE bool
  moves_tiles () const
  {
    return !SMX_HAS_WGMMA || warp == 3;
  }

  template <typename Copy>
  SMX_INLINE void
  list_copies (Copy &copy, int stage, Item item, bool with_keys) const
  {
    Stage<panels> &to = shared.stage[stage];
    StageScalars &scalars = shared.scalars[stage];
    int missing = Base::missing ();
    SMX_UNROLL
    for (int way = 0; way < 2; way++)
      {
        int from = (way == missing ? partner : chunk).index - job.first_chunk;
        int64_t saved = scan.chunk_head (from, 0) * scan.slices + item.index;
        copy.object (to.states[way], job.states[way].tiles + saved * panels);
      }
    copy.tile (to.partner, missing ? scan.y : scan.x, partner, item.head,
               item.slice);
    copy.tile (to.values[0], scan.y, chunk, item.head, item.slice);
    copy.tile (to.values[1], scan.x, chunk, item.head, item.slice);
    copy.object (scalars.weights,
                 scan.weights + scan.chunk_head (chunk.index, item.head));
    copy.object (scalars.partner,
                 scan.state_weights (
                     missing, scan.chunk_head (partner.index, item.head)));
    copy.object (scalars.skip, scan.skips + item.index);
    if (!with_keys)
      return;
    copy.tiles (shared.keys[0], scan.q, chunk, Base::group);
    copy.tiles (shared.keys[1], scan.k, chunk, Base::group);
    copy.tiles (shared.partner_keys, missing ? scan.q : scan.k, partner,
                Base::group);
  }

  SMX_INLINE void
  refill (int stage, Item item, bool with_keys) const
  {
    if (!moves_tiles ())
      return;
    await_sends ();
    fetch<movers> (
        shared.arrivals[stage], item.index < Base::end_item,
        [&] (auto &copy) { list_copies (copy, stage, item, with_keys); });
  }

  SMX_INLINE void
  send_dx (int stage, Item item) const
  {
    if (moves_tiles ())
      send_tiles (
          job.out.x, chunk, item.head, item.slice,
          reinterpret_cast<Tile (&)[1]> (shared.stage[stage].values[1]));
  }

  /* PRODUCTS are x dy^T.  The sums over rows and over columns have the same
     terms, which cancel in the gradient of the log decay.  */
  SMX_INLINE void
  apply_mask (const Accumulator &products, const StageScalars &scalars,
              ChunkSums &sums)
  {
    const TokenWeights &weights = scalars.weights;
    float w[2] = { weights.w[own_row (0)], weights.w[own_row (1)] };
    float by_row[2] = {}, by_column[2][8] = {}, diagonal[2] = {}, dy_dot_x = 0;
    each_mask_block (
        weights, 1, warp, diagonal_skip (scan, scalars.skip),
        [&] (MaskBlock &mask) {
          Fragment masked;
          mask.weigh<T> (masked, scores, true);
          shared
              .masked_scores[PackedTriangle::index (warp, mask.step)][lane ()]
              = masked.operand (mask.step);
          each_in_block ([&] (int h, int i) {
            int j = 2 * mask.step + i / 2;
            float product = mask.element (products, h, i);
            float term
                = mask.element (scores, h, i) * product * mask.decay.at (h, i);
            summed.v[j][2 * h + i % 2] += product * mask.weight.at (h, i);
            by_row[h] += term;
            by_column[i % 2][j] += term * w[h];
          });
        },
        [&] (MaskBlock &mask) {
          SMX_UNROLL
          for (int h = 0; h < 2; h++)
            {
              float product = mask.diagonal (products, h);
              diagonal[h] = mask.diagonal (scores, h) * product;
              dy_dot_x += product;
            }
        });
    reinterpret_cast<float2 *> (shared.dy_dot_y[warp])[lane ()]
        = { column_sums (by_column[0]), column_sums (by_column[1]) };
    signal_barrier (mask_barrier, threads);

    bool holding = holds_diagonal ();
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      if (float sum = row_sum (by_row[h]); holding)
        sums.dw_chunk[own_row (h)] = sum, sums.de[own_row (h)] = diagonal[h];
    if (float sum = diagonal_sum (dy_dot_x); lane () == 0)
      sums.dy_dot_x[warp] = sum;
  }

  SMX_INLINE void
  sum_skip_columns (Stage<panels> &stage, int item) const
  {
    ColumnDots dots = column_dots<T> (stage.values[0], stage.values[1]);
    Skip &to = job.out.skips[job.record (chunk, item)];
    if (dots.holding)
      to.d[own_row (0)] = dots.same[0], to.d[own_row (1)] = dots.same[1];
  }

  SMX_INLINE void
  run ()
  {
    Item item = Item::numbered (Base::first_item, scan.slices);
    Item before = item, fetched = item;
#pragma unroll 1
    for (int stage = 0; stage < stages - 1;
         stage++, fetched = fetched.next (scan.slices))
      refill (stage, fetched, stage == 0);
    Slot slot;
    Base::meet (slot, true);
    begin_products ();
    multiply_transposed<T, panels> (scores, shared.keys[1], shared.keys[0]);
    end_products ();
    await_products<0> (scores);
#pragma unroll 1
    while (item.index < Base::end_item)
      {
        Stage<panels> &stage = shared.stage[slot.stage];
        int freed = slot.previous_stage (stages);
        Accumulator products;
        begin_products ();
        multiply_transposed<T, 1> (products, &stage.values[1],
                                   &stage.values[0]);
        end_products ();
        if (item.index > Base::first_item)
          send_dx (freed, before);
        await_products<0> (products);
        if (job.out.skips)
          sum_skip_columns (stage, item.index);
        apply_mask (products, shared.scalars[slot.stage],
                    Base::sums_of (item.index));
        refill (freed, fetched, false);
        before = item, item = item.next (scan.slices);
        fetched = fetched.next (scan.slices);
        slot = slot.next (stages);
        Base::meet (slot, item.index < Base::end_item);
      }
    send_dx (slot.previous_stage (stages), before);
    store_fragment (Base::summed_products (), narrow<T> (summed));
    Base::meet (slot, false);
    await_sends ();
  }
};

template <int panels, int side> struct Side : Task<panels>
{
  using Base = Task<panels>;
  using Base::chunk, Base::job, Base::scan, Base::shared;

  Accumulator total[panels] = {};

  /* Each side takes a panel.  */
  SMX_INLINE void
  find_missing_state (Stage<panels> &stage, const StateWeights &weights) const
  {
    if constexpr (side < panels)
      if (Base::has_partner ())
        {
          Tile &tile = stage.states[Base::missing ()][side];
          Fragment weighted = weights.times (load_transposed (stage.partner));
          Accumulator state = widen<T> (load_fragment (tile));
          scale_rows (state, weights.decay, weights.decay);
          begin_products (weighted, state);
          multiply<T> (state, weighted, shared.partner_keys[side]);
          end_products ();
          await_products<0> (state, weighted);
          store_fragment (tile, narrow<T> (state));
        }
    proxy_fence ();
    await_barrier (state_barrier, 2 * warpgroup_size);
  }

  /* RESULT is k dS^T.  */
  SMX_INLINE void
  find_dx (Stage<panels> &stage, const Skip &skip, Item item,
           Accumulator &result, const float (&scale)[2])
  {
    EarlierParts<T> earlier;
    earlier.read (scan,
                  job.out.x.window (chunk, item.head).panel (item.slice));
    scale_and_skip<T> (
        result, [&] (int, int h) { return scale[h]; }, scan, skip,
        stage.values[0]);
    await_barrier (mask_barrier, threads);
    int warp = warp_in_block () % 4;
    Fragment masked = {};
    SMX_UNROLL
    for (int step = 0; step < 4; step++)
      if (step >= warp)
        masked.set_operand (
            step,
            shared.masked_scores[PackedTriangle::index (warp, step)][lane ()]);
    begin_products (masked, result);
    multiply<T> (result, masked, stage.values[0]);
    end_products ();
    await_products<0> (result, masked, total);
    store_fragment (stage.values[1], earlier.add (scan, result));
  }

  /* DOTS are those of dy with q S^T, decayed.  */
  SMX_INLINE void
  finish_sums (Stage<panels> &stage, const float (&dots)[2], ChunkSums &sums)
  {
    await_barrier (mask_barrier, threads);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      if (float sum = row_sum (shared.dy_dot_y[lane () & 3][own_row (h)]);
          (lane () & 3) == 0)
        sums.dy_dot_y[own_row (h)] = sum + dots[h];
    await_products<0> (total);
    float products[2][4] = {};
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      block_product<T> (products, load_fragment (stage.states[0][panel]),
                        load_fragment (stage.states[1][panel]));
    float own = lane () & 4 ? products[0][1] + products[1][3]
                            : products[0][0] + products[1][2];
    float s_dot_ds = diagonal_sum (own);
    if (lane () == 0)
      sums.s_dot_ds[own_warp ()] = s_dot_ds;
  }

  SMX_INLINE void
  work (Stage<panels> &stage, const StageScalars &scalars, Item item)
  {
    find_missing_state (stage, scalars.partner);
    Accumulator result;
    begin_products ();
    multiply_transposed<T, panels> (result, shared.keys[side],
                                    stage.states[side]);
    end_products ();
    Fragment values = load_fragment (stage.values[side]), scaled;
    float scale[2] = { scalars.weights.state_scale (side, own_row (0)),
                       scalars.weights.state_scale (side, own_row (1)) };
    SplitPair by[2]
        = { split_pair (scale[0], scale[0]), split_pair (scale[1], scale[1]) };
    each_pair (
        [&] (int j, int h) { scaled.v[j][h] = by[h].times (values.v[j][h]); });
    await_products<0> (result);
    begin_products (scaled, total);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      multiply<T> (total[panel], scaled, stage.states[side][panel]);
    end_products ();
    float dots[2]
        = { row_dot<T> (result, values, 0), row_dot<T> (result, values, 1) };
    ChunkSums &sums = Base::sums_of (item.index);
    if constexpr (side == 0)
      finish_sums (stage, { scale[0] * dots[0], scale[1] * dots[1] }, sums);
    else
      {
        if ((lane () & 3) == 0)
          sums.dw_state[own_row (0)] = dots[0],
                                sums.dw_state[own_row (1)] = dots[1];
        find_dx (stage, scalars.skip, item, result, scale);
      }
    await_products<0> (scaled);
  }

  SMX_INLINE void
  run (const Share &share)
  {
    Slot slot;
#pragma unroll 1
    for (Item item = Item::numbered (Base::first_item, scan.slices);
         item.index < Base::end_item;
         item = item.next (scan.slices), slot = slot.next (stages))
      {
        Base::meet (slot, true);
        work (shared.stage[slot.stage], shared.scalars[slot.stage], item);
      }
    Base::meet (slot, false);
    Base::meet (slot, false);
    begin_products (total);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      multiply_tiles<T, side == 0> (total[panel], Base::summed_products (),
                                    shared.keys[1 - side][panel], true);
    end_products ();
    await_products<0> (total);
    share.write_totals<T> (job, side, chunk, total);
  }
};

#endif

template <int panels>
__global__ void
__launch_bounds__ (threads, 1)
    paired_gradients (const __grid_constant__ GradientJob job)
{
#if SMX_HAS_TILES
  await_earlier_kernel ();
  Share share (job);
  if (job.is_spare (share.task))
    return;
  int index = job.first_chunk + share.task / job.G;
  Sequence sequence = job.scan.time.sequence_of_chunk (index);
  auto &shared = shared_memory<Layout<panels>> ();
  Task<panels> task = { job,
                        shared,
                        sequence.chunk (index),
                        sequence.chunk (partner_of (sequence, index)),
                        share.group,
                        share.first_item,
                        share.end_item };
  open_arrivals (shared.arrivals);
  int role = warp_in_block () / 4;
  if (role == 0)
    Masker<panels>{ task }.run ();
  else if (role == 1)
    Side<panels, 0>{ task }.run (share);
  else
    Side<panels, 1>{ task }.run (share);
#endif
}

int64_t
shared_bytes (const Shape &shape)
{
  return shape.panels == 2 ? sizeof (Layout<2>) : sizeof (Layout<1>);
}

}

bool
Plan::pairs_chunks (const Shape &shape) const
{
  return dtype == SEQMIX_BF16 && shape.rotated == 0 && scan.z.width == 0
         && shared_bytes (shape) <= cuda->most_shared_bytes;
}

void
Plan::launch_paired_gradients (const Shape &shape, GradientJob job,
                               int64_t blocks)
{
  job.out.x = in_tiles (job.out.x);
  launch_early (shape.panels == 2 ? paired_gradients<2> : paired_gradients<1>,
                blocks, threads, shared_bytes (shape), job);
}

}
