/* SSD's gradients inside a chunk, given the state S before it and the gradient
   dS of the state after it.  Two warpgroups run the same code on the two sides
   of scan.cuh's sums, for one slice of one head at a time, and sum the
   gradients of a group's q and k in registers.  With L the matrix of decays
   and weights from u to t, or its transpose:

       side  rows  key  value  state  scale                         result
       0     t     q    dy     S      exp (gamma_t)                 y
       1     u     k    x      dS     exp (gamma_last - gamma_u) w  dx

       result = scale key state^T + (L * key key'^T) value' + d value'
       dkey   = scale value state + (L * value value'^T) key'

   where a prime marks the other side's.  */

#ifndef SMX_SSD_GRADIENT_SIDE_CUH
#define SMX_SSD_GRADIENT_SIDE_CUH

#include "cuda/ssd/decay_mask.cuh"
#include "cuda/ssd/gradient_tasks.cuh"
#include "cuda/ssd/parts.cuh"

namespace smx
{

/* L * key key'^T, and L * value value'^T.  */
template <typename T> struct Weighted
{
  Fragment scores, products;
  RowScales<T> score_scales, product_scales;
  /* A thread's terms of each row's sum of L * scores * products, without the
     diagonal.  */
  float off_diagonal[2];
};

template <typename T, int panels, int rotated> struct GradientSide
{
  using Stage = GradientStage<panels>;
  using Keys = GradientKeys<panels, rotated>;

  const GradientJob &job;
  RotaryGradients<panels, rotated> &rotary;
  int side, warp;
  Chunk chunk;
  Accumulator scores = {}; /* key key'^T */
  Accumulator total[panels] = {};
  GateUnits gate_units = {};

  /* Of L.  Warps with fewer than four have time for other work.  */
  SMX_INLINE int
  mask_blocks () const
  {
    return side ? 4 - warp : warp + 1;
  }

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

  SMX_INLINE Window
  slice_of (const Rows &rows, Item item) const
  {
    return rows.window (chunk, item.head).panel (item.slice);
  }

  SMX_INLINE void
  multiply_keys (Keys &keys)
  {
    multiply_transposed<T, panels> (scores, keys.of[side], keys.of[1 - side]);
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
        weights, side, warp, skip,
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
        dy_dot_x = diagonal_sum (dy_dot_x);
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
     the values, times the table's scale.  */
  SMX_INLINE Fragment
  add_state_terms (Stage &stage, Accumulator &result, Weighted<T> &weighted,
                   ChunkSums &sums)
  {
    Fragment values = load_fragment (stage.values[side]);
    float unit = value_state_unit (stage), scale[2], dots[2], others[2];
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        scale[h] = stage.weights.state_scale (side, own_row (h));
        float dot = 0;
        SMX_UNROLL
        for (int j = 0; j < 8; j++)
          {
            float2 value = unpack<T> (values.v[j][h]);
            dot += value.x * result.v[j][2 * h];
            dot += value.y * result.v[j][2 * h + 1];
          }
        dots[h] = dot * unit;
        others[h] = weighted.off_diagonal[h]
                    + choose (side == 0, scale[h] * dots[h], 0);
      }
    /* Each of a row's four lanes ends with one of the four sums.  */
    auto traded_sum = [] (int bit, float low, float high) {
      bool upper = lane () & bit;
      return choose (upper, high, low)
             + __shfl_xor_sync (all_lanes, choose (upper, low, high), bit);
    };
    float sum = traded_sum (2, traded_sum (1, others[0], others[1]),
                            traded_sum (1, dots[0], dots[1]));
    float *to = lane () & 2 ? sums.dw_state
                : side      ? sums.dw_chunk
                            : sums.dy_dot_y;
    if (side == 1 || !(lane () & 2))
      to[own_row (lane () & 1)] = sum;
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
    if constexpr (!needs_scaling<T>)
      {
        SplitPair by[2]
            = { split_pair (row_0, row_0), split_pair (row_1, row_1) };
        each_pair ([&] (int j, int h) {
          values.v[j][h] = by[h].times (values.v[j][h]);
        });
        return;
      }
    RowScales<T> &common = weighted.product_scales;
    auto scaled = [&] (const Fragment &raw) {
      Accumulator exact = widen<T> (raw);
      scale_rows (exact, row_0 * common.of_row[0], row_1 * common.of_row[1]);
      return exact;
    };
    values = narrow<T> (scaled (values));
    RowScales<T> further = fit_rows<T, false> (
        values, [&] { return scaled (load_fragment (stage.values[side])); });
    if (__builtin_expect (further.in_use, 0))
      {
        Accumulator products = widen<T> (weighted.products);
        further.apply (products);
        weighted.products = narrow<T> (products);
        common = { true,
                   { common.of_row[0] * further.of_row[0],
                     common.of_row[1] * further.of_row[1] } };
      }
  }

  /* S . dS, by the side that has less else to do.  */
  SMX_INLINE void
  sum_states (Stage &stage, ChunkSums &sums)
  {
    if (side != (rotated > 0 ? 0 : 1))
      return;
    float sum = 0, unit = state_unit (stage, 0) * state_unit (stage, 1);
    ColumnDots dots[panels];
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        dots[panel]
            = column_dots<T> (stage.states[0][panel], stage.states[1][panel]);
        sum += dots[panel].same[0] + dots[panel].same[1];
      }
    if constexpr (rotated > 0)
      {
        float decay = unit * fast_exp2 (stage.weights.gamma[tile_size - 1]);
        SMX_UNROLL
        for (int own = 0; own < 2 * rotated && holds_diagonal (); own++)
          rotary.s_cross_ds[own / 2 * tile_size + own_row (own % 2)]
              = decay * dots[own / 2].partner[own % 2];
      }
    if (sum = unit * diagonal_sum (sum); lane () == 0)
      sums.s_dot_ds[warp] = sum;
  }

  /* That, and dy . x for each column.  */
  SMX_INLINE void
  sum_columns (Stage &stage, Item item)
  {
    int64_t record = job.record (chunk, item.index);
    sum_states (stage, job.out.sums[record]);
    if (side == 0 && job.out.skips)
      {
        ColumnDots dots = column_dots<T> (stage.values[0], stage.values[1]);
        if (dots.holding)
          {
            job.out.skips[record].d[own_row (0)] = dy_unit () * dots.same[0];
            job.out.skips[record].d[own_row (1)] = dy_unit () * dots.same[1];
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
    Fragment rounded = earlier.add (job.scan, result,
                                    side ? gate_units.dy : gate_units.slope);
    if (!SMX_HAS_WGMMA || job.room.spare_offset == 0)
      write_fragment (slice_of (rows, item), rounded);
    else
      send_fragment (rows, chunk, item.head, item.slice,
                     side ? shared_at<Tile> (job.room.spare_offset) : stage.z,
                     rounded);
  }

  /* Ends the item for Mamba-3, whose dkey has sums of its own.  The first
     panel's term from the state is under way in GRADIENT.  */
  SMX_INLINE void
  add_rotated_key_gradient (Stage &stage, Keys &keys, Item item,
                            Accumulator (&gradient)[panels], Fragment &values,
                            Weighted<T> &weighted)
  {
    const RowScales<T> &scales = weighted.product_scales;
    auto add_products = [&] (int panel) {
      multiply<T> (gradient[panel], weighted.products,
                   keys.of[1 - side][panel]);
    };
    auto take_state_term = [&] (int panel) {
      if (side == 1)
        {
          scales.undo (gradient[panel]);
          rotary.template sum_state_phases<T> (panel, keys.of[1][panel],
                                               gradient[panel]);
          scales.apply (gradient[panel]);
        }
      begin_products (weighted.products, gradient[panel]);
      add_products (panel);
      end_products ();
    };
    auto finish = [&] (int panel) {
      scales.undo (gradient[panel]);
      rotary.template rotate_back<T> (side, panel, keys, gradient[panel],
                                      total[panel]);
    };
    await_products<0> (gradient[0]);
    if constexpr (panels == 2)
      {
        begin_products (values, weighted.products);
        multiply<T> (gradient[1], values, stage.states[side][1], false);
        if constexpr (rotated == 1)
          add_products (1);
        end_products ();
      }
    take_state_term (0);
    if constexpr (panels == 2)
      {
        await_products<1> (gradient[1], values);
        if constexpr (rotated == 2)
          take_state_term (1);
        else
          finish (1);
      }
    sum_columns (stage, item);
    await_products<0> (gradient[0], weighted.products);
    finish (0);
    if constexpr (rotated == 2)
      {
        await_products<0> (gradient[1]);
        finish (1);
      }
  }

  /* MEANWHILE runs once the first products are under way, and may read the
     last item's rotary sums.  */
  template <typename Meanwhile>
  SMX_INLINE void
  work (Stage &stage, Keys &keys, Item item, Meanwhile meanwhile)
  {
    ChunkSums &sums = job.out.sums[job.record (chunk, item.index)];
    Accumulator products, result;
    begin_products ();
    if constexpr (rotated > 0)
      multiply_keys (keys);
    multiply_transposed<T, 1> (products, &stage.values[side],
                               &stage.values[1 - side]);
    end_products ();
    multiply_transposed<T, panels> (result, keys.of[side], stage.states[side]);
    end_products ();
    meanwhile ();

    await_products<1> (scores, products);
    if (needs_scaling<T> && __builtin_expect (dy_unit () != 1, 0))
      scale_rows (products, dy_unit (), dy_unit ());
    Weighted<T> weighted = weigh (stage, products, sums);
    await_products<0> (result);
    Fragment values = add_state_terms (stage, result, weighted, sums);

    [[maybe_unused]] Accumulator gradient[panels];
    if constexpr (rotated > 0)
      __syncthreads ();
    weighted.score_scales.apply (result);
    if constexpr (rotated == 0)
      {
        weighted.product_scales.apply (total);
        begin_products (weighted.products, total);
      }
    begin_products (weighted.scores, values, result);
    multiply<T> (result, weighted.scores, stage.values[1 - side]);
    end_products ();
    if constexpr (rotated > 0)
      multiply<T> (gradient[0], values, stage.states[side][0], false);
    SMX_UNROLL
    for (int panel = 0; panel < panels && rotated == 0; panel++)
      {
        multiply<T> (total[panel], values, stage.states[side][panel]);
        multiply<T> (total[panel], weighted.products,
                     keys.of[1 - side][panel]);
      }
    end_products ();
    EarlierParts<T> earlier;
    earlier.read (job.scan, slice_of (result_rows (), item));
    await_products<1> (result);
    weighted.score_scales.undo (result);
    write_result (stage, item, result, earlier);
    if constexpr (rotated > 0)
      add_rotated_key_gradient (stage, keys, item, gradient, values, weighted);
    else
      {
        await_products<0> (total, values, weighted.products);
        weighted.product_scales.undo (total);
        sum_columns (stage, item);
      }
  }

  SMX_INLINE void
  write_totals (const Share &share)
  {
    if constexpr (rotated > 0)
      scale_rows (total, 1 / key_unit<T>, 1 / key_unit<T>);
    share.write_totals<T> (job, side, chunk, total);
  }
};

}

#endif
