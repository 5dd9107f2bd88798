/* SSD's gradients inside a chunk, given the state S before it and the gradient
   dS of the state after it.

   A block owns one chunk of one group, and goes through some or all of that
   group's heads and slices, summing the gradients of q and k in registers.
   Its two warpgroups run the same code on the two sides of scan.cuh's sums.
   With L the matrix of decays and weights from u to t, or its transpose:

       side  rows  key  value  state  scale                         result
       0     t     q    dy     S      exp (gamma_t)                 y
       1     u     k    x      dS     exp (gamma_last - gamma_u) w  dx

       result = scale key state^T + (L * key key'^T) value' + d value'
       dkey   = scale value state + (L * value value'^T) key'

   where a prime marks the other side's.  */

#include "cuda/ssd/decay_mask.cuh"
#include "cuda/ssd/gradient_tasks.cuh"
#include "cuda/ssd/parts.cuh"

namespace smx
{
namespace
{

constexpr int threads = gradient_threads;

#if SMX_HAS_TILES

/* L * key key'^T, and L * value value'^T.  */
template <typename T> struct Weighted
{
  Fragment scores, products;
  RowScales<T> score_scales, product_scales;
  /* A thread's terms of each row's sum of L * scores * products, without the
     diagonal.  */
  float off_diagonal[2];
};

template <typename T, int panels, int rotated> struct Warpgroup
{
  using Stage = GradientStage<panels>;
  using Keys = Tile[2][panels];

  const GradientJob &job;
  GradientLayout<panels, rotated> &shared;
  int side;
  Chunk chunk;
  int group;
  Accumulator scores = {}; /* key key'^T */
  Accumulator total[panels] = {};
  GateUnits gate_units = {};

  SMX_INLINE float
  dy_unit () const
  {
    return needs_scaling<T> ? gate_units.dy : 1;
  }

  SMX_INLINE static float
  state_unit (const Stage &stage, int which)
  {
    return needs_scaling<T> ? stage.state_units[which].value : 1;
  }

  /* Of value state.  */
  SMX_INLINE float
  value_state_unit (const Stage &stage) const
  {
    return state_unit (stage, side) * (side ? 1 : dy_unit ());
  }

  SMX_INLINE int64_t
  record (int item) const
  {
    return job.scan.chunk_head (chunk.index, 0) * job.scan.slices + item;
  }

  SMX_INLINE Window
  slice_of (const Rows &rows, Item item) const
  {
    return rows.window (chunk, item.head).panel (item.slice);
  }

  SMX_INLINE Keys &
  raw_keys () const
  {
    return *reinterpret_cast<Keys *> (reinterpret_cast<char *> (&shared)
                                      + job.room.raw_offset);
  }

  SMX_INLINE bool
  fetches_keys_again () const
  {
    return rotated > 0 && job.room.raw_offset == 0;
  }

  template <typename Copy>
  SMX_INLINE void
  list_copies (Copy &copy, Stage &stage, Item item, bool with_keys)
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
        Keys &keys = rotated > 0 ? raw_keys () : shared.keys;
        copy.tiles (keys[0], scan.q, chunk, group);
        copy.tiles (keys[1], scan.k, chunk, group);
      }
  }

  SMX_INLINE void
  write_rotary_sums ([[maybe_unused]] int item)
  {
    if constexpr (rotated > 0)
      shared.rotary.template write_sums<T> (
          job.out.phases + record (item) * job.scan.phase_panels,
          job.out.biases, record (item));
  }

  /* Ends with the item's operands in shared memory.  */
  SMX_INLINE void
  receive (Slot slot, Item item, [[maybe_unused]] bool first)
  {
    Stage &stage = shared.stages[slot.stage];
    shared.arrivals[slot.stage].await (slot.parity, job.room.stages == 3);
    if constexpr (rotated > 0)
      {
        __syncthreads ();
        if (!first)
          write_rotary_sums (item.index - 1);
        shared.rotary.template rotate_keys<T, threads> (shared.keys,
                                                        raw_keys ());
      }
    if (job.scan.z.width > 0)
      gate_units = gate_gradient<T, true> (stage.values[0], stage.z,
                                           shared.gate_maxima);
    publish_tiles ();
  }

  SMX_INLINE void
  multiply_keys ()
  {
    multiply_transposed<T, panels> (scores, shared.keys[side],
                                    shared.keys[1 - side]);
  }

  /* Applies L to the scores and to PRODUCTS.  Both sides must round each
     weighted product alike.  */
  SMX_INLINE Weighted<T>
  weigh (const Stage &stage, const Accumulator &products, ChunkSums &sums)
  {
    const TokenWeights &weights = stage.weights;
    float skip = diagonal_skip (job.scan, stage.skip);
    Weighted<T> weighted = {};
    float diagonal[2] = {}, dy_dot_x = 0;
    each_mask_block (
        weights, side, skip,
        [&] (MaskBlock &mask) {
          mask.weigh<T> (weighted.scores, scores, true);
          mask.weigh<T> (weighted.products, products, false);
          each_in_block ([&] (int h, int i) {
            weighted.off_diagonal[h] += mask.element (scores, h, i)
                                        * mask.element (products, h, i)
                                        * mask.decay.at (h, i);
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
    if (side == 0)
      {
        bool holding = holds_diagonal ();
        dy_dot_x = warp_sum (choose (holding, dy_dot_x, 0));
        if (holding)
          {
            sums.de[own_row (0)] = diagonal[0];
            sums.de[own_row (1)] = diagonal[1];
          }
        if (lane () == 0)
          sums.dy_dot_x[own_warp ()] = dy_dot_x;
      }
    weighted.product_scales = fit_rows<T> (
        weighted.products,
        [&] { return exactly_masked (products, weights, side); }, chunk.rows);
    weighted.score_scales = fit_rows<T> (
        weighted.scores,
        [&] { return exactly_masked (scores, weights, side, skip); },
        chunk.rows);
    return weighted;
  }

  /* Writes each row's sums, and makes RESULT, which was key state^T, all of
     the table's but the product with L.  dx counts in the unit of dy.  Returns
     scale value, for Mamba-2.  */
  SMX_INLINE Fragment
  add_state_terms (Stage &stage, Accumulator &result, Weighted<T> &weighted,
                   ChunkSums &sums)
  {
    Fragment values = load_fragment (stage.values[side]);
    float unit = value_state_unit (stage), scale[2];
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        int row = own_row (h);
        scale[h] = stage.weights.state_scale (side, row);
        float dot = 0;
        SMX_UNROLL
        for (int j = 0; j < 8; j++)
          {
            float2 value = unpack<T> (values.v[j][h]);
            dot += value.x * result.v[j][2 * h];
            dot += value.y * result.v[j][2 * h + 1];
          }
        dot *= unit;
        float others = weighted.off_diagonal[h];
        float sum = row_sum (side ? others : others + scale[h] * dot);
        dot = row_sum (dot);
        if ((lane () & 3) == 0)
          (side ? sums.dw_chunk : sums.dy_dot_y)[row] = sum;
        if ((lane () & 3) == 0 && side == 1)
          sums.dw_state[row] = dot;
      }
    if constexpr (rotated == 0)
      scale_values (stage, values, scale[0] * unit, scale[1] * unit, weighted);
    float conversion
        = state_unit (stage, side) * (side ? inverse_of (dy_unit ()) : 1);
    scale_and_skip<T> (
        result, [&] (int, int h) { return scale[h] * conversion; }, job.scan,
        stage.skip, stage.values[1 - side]);
    return values;
  }

  /* Multiplies the two rows of VALUES.  They meet the weighted products in
     one sum, so in f16 both end with the same row scales.  */
  SMX_INLINE void
  scale_values (Stage &stage, Fragment &values, float row_0, float row_1,
                Weighted<T> &weighted)
  {
    RowScales<T> &common = weighted.product_scales;
    auto scaled = [&] (const Fragment &raw) {
      Accumulator exact = widen<T> (raw);
      scale_rows (exact, row_0 * common.of_row[0], row_1 * common.of_row[1]);
      return exact;
    };
    values = narrow<T> (scaled (values));
    RowScales<T> further = fit_rows<T, false> (
        values, [&] { return scaled (load_fragment (stage.values[side])); });
    if (needs_scaling<T> && __builtin_expect (further.in_use, 0))
      {
        Accumulator products = widen<T> (weighted.products);
        further.apply (products);
        weighted.products = narrow<T> (products);
        common = { true,
                   { common.of_row[0] * further.of_row[0],
                     common.of_row[1] * further.of_row[1] } };
      }
  }

  /* S . dS, a panel to each side, and dy . x for each column.  */
  SMX_INLINE void
  sum_columns (Stage &stage, Item item, ChunkSums &sums)
  {
    float s_dot_ds = 0, unit = state_unit (stage, 0) * state_unit (stage, 1);
    if (side < panels)
      {
        ColumnDots dots
            = column_dots<T> (stage.states[0][side], stage.states[1][side]);
        s_dot_ds
            = unit * warp_sum (dots.holding ? dots.same[0] + dots.same[1] : 0);
        if constexpr (rotated > 0)
          for (int h = 0; h < 2 && dots.holding && side < rotated; h++)
            shared.rotary.s_cross_ds[side * tile_size + own_row (h)]
                = unit * fast_exp2 (stage.weights.gamma[tile_size - 1])
                  * (h ? dots.partner[1] : dots.partner[0]);
      }
    if (lane () == 0)
      sums.s_dot_ds[4 * side + own_warp ()] = s_dot_ds;
    if (side == 0 && job.out.skips)
      {
        ColumnDots dots = column_dots<T> (stage.values[0], stage.values[1]);
        if (dots.holding)
          {
            job.out.skips[record (item.index)].d[own_row (0)]
                = dy_unit () * dots.same[0];
            job.out.skips[record (item.index)].d[own_row (1)]
                = dy_unit () * dots.same[1];
          }
      }
  }

  SMX_INLINE const Rows &
  result_rows () const
  {
    return side ? job.out.x : job.out.z;
  }

  /* dx, or dz from y.  */
  SMX_INLINE void
  write_result (Stage &stage, Item item, Accumulator &result,
                const EarlierParts<T> &earlier)
  {
    const Rows &rows = result_rows ();
    if (rows.width == 0)
      return;
    if (side == 0)
      {
        Fragment slopes = load_fragment (stage.z);
        each_pair ([&] (int j, int h) {
          float2 slope = unpack<T> (slopes.v[j][h]);
          result.v[j][2 * h] *= slope.x;
          result.v[j][2 * h + 1] *= slope.y;
        });
      }
    write_fragment (slice_of (rows, item),
                    earlier.add (job.scan, result,
                                 side ? gate_units.dy : gate_units.slope));
  }

  /* Starts a batch: SUMS = LEFT RIGHT, plus SUMS if ADD.  */
  SMX_INLINE void
  multiply_panels (Accumulator (&sums)[panels], Fragment &left,
                   Tile (&right)[panels], bool add)
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      multiply<T> (sums[panel], left, right[panel], add);
  }

  /* Each item's dkey has sums of its own here, so these are scaled, and VALUES
     are not.  */
  SMX_INLINE void
  add_rotated_key_gradient (Stage &stage, Fragment &values,
                            Weighted<T> &weighted)
  {
    Accumulator gradient[panels];
    begin_products (values);
    multiply_panels (gradient, values, stage.states[side], false);
    end_products ();
    float unit = value_state_unit (stage);
    float scale[2] = { unit * stage.weights.state_scale (side, own_row (0)),
                       unit * stage.weights.state_scale (side, own_row (1)) };
    await_products<0> (gradient);
    scale_rows (gradient, scale[0], scale[1]);
    SMX_UNROLL
    for (int panel = 0; panel < rotated; panel++)
      if (side == 1)
        shared.rotary.template sum_state_phases<T> (
            panel, shared.keys[1][panel], gradient[panel]);
    weighted.product_scales.apply (gradient);
    begin_products (weighted.products, gradient);
    multiply_panels (gradient, weighted.products, shared.keys[1 - side], true);
    end_products ();
    await_products<0> (gradient);
    weighted.product_scales.undo (gradient);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      shared.rotary.template rotate_back<T> (side, panel,
                                             shared.keys[side][panel],
                                             gradient[panel], total[panel]);
  }

  /* NEXT runs once the first products are under way.  */
  template <typename Next>
  SMX_INLINE void
  work (Stage &stage, Item item, Next next)
  {
    ChunkSums &sums = job.out.sums[record (item.index)];
    Accumulator products, result;
    begin_products ();
    if constexpr (rotated > 0)
      multiply_keys ();
    multiply_transposed<T, 1> (products, &stage.values[side],
                               &stage.values[1 - side]);
    end_products ();
    multiply_transposed<T, panels> (result, shared.keys[side],
                                    stage.states[side]);
    end_products ();
    next ();

    await_products<1> (scores, products);
    if (needs_scaling<T> && __builtin_expect (dy_unit () != 1, 0))
      scale_rows (products, dy_unit (), dy_unit ());
    Weighted<T> weighted = weigh (stage, products, sums);
    await_products<0> (result);
    Fragment values = add_state_terms (stage, result, weighted, sums);

    weighted.score_scales.apply (result);
    if constexpr (rotated == 0)
      weighted.product_scales.apply (total);
    begin_products (weighted.scores, weighted.products, values, result, total);
    multiply<T> (result, weighted.scores, stage.values[1 - side]);
    end_products ();
    if constexpr (rotated == 0)
      {
        multiply_panels (total, values, stage.states[side], true);
        multiply_panels (total, weighted.products, shared.keys[1 - side],
                         true);
        end_products ();
      }
    EarlierParts<T> earlier;
    earlier.read (job.scan, slice_of (result_rows (), item));
    await_products<rotated == 0> (result);
    weighted.score_scales.undo (result);
    write_result (stage, item, result, earlier);
    if constexpr (rotated > 0)
      add_rotated_key_gradient (stage, values, weighted);
    else
      {
        await_products<0> (total);
        weighted.product_scales.undo (total);
      }
    sum_columns (stage, item, sums);
  }

  SMX_INLINE void
  run (int first, int end)
  {
    int slices = job.scan.slices;
    int stages = job.room.stages;
    Item item = Item::numbered (first, slices), fetched = item;
    auto fetch_next = [&] (int stage, bool with_keys) {
      fetch<threads> (
          shared.arrivals[stage], fetched.index < end, [&] (auto &copy) {
            list_copies (copy, shared.stages[stage], fetched, with_keys);
          });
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
        multiply_keys ();
        end_products ();
        await_products<0> (scores);
      }
    for (Slot slot; item.index < end;
         item = item.next (slices), slot = slot.next (stages))
      {
        if (item.index > first && stages == 1)
          {
            __syncthreads ();
            fetch_next (0, fetches_keys_again ());
          }
        receive (slot, item, item.index == first);
        work (shared.stages[slot.stage], item, [&] {
          if (stages > 1)
            fetch_next (slot.previous_stage (stages), false);
        });
      }
    __syncthreads ();
    write_rotary_sums (end - 1);
    if constexpr (rotated > 0)
      scale_rows (total, 1 / key_unit<T>, 1 / key_unit<T>);
  }
};

#endif

template <typename T, int panels, int rotated>
__global__ void
__launch_bounds__ (threads, 1)
    chunk_gradients (const __grid_constant__ GradientJob job)
{
#if SMX_HAS_TILES
  Share share (job);
  if (job.is_spare (share.task))
    return;
  /* The shuffle tells the compiler that a warp agrees on it.  */
  int side = __shfl_sync (all_lanes, threadIdx.x / warpgroup_size, 0);
  Chunk chunk = job.chunk_of (share.task);
  auto &shared = shared_memory<GradientLayout<panels, rotated>> ();
  Warpgroup<T, panels, rotated> warpgroup{ job, shared, side, chunk,
                                           share.group };
  warpgroup.run (share.first_item, share.end_item);
  share.write_totals<T> (job, side, chunk, warpgroup.total);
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
      launch (chunk_gradients<T, panels (), rotated ()>, blocks, threads,
              job.room.bytes, job);
    if (shares > 1)
      launch (join_shares<T>, tiles, warpgroup_size, 0, job, shape.panels);
  });
}

}
