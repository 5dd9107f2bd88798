/* What both walks do in a run: make its q, k and v, mask its scores, and
   advance a state.  */

#ifndef SMX_MIMO_RUN_CUH
#define SMX_MIMO_RUN_CUH

#include "cuda/mimo/place.cuh"

namespace smx::mimo
{

#if SMX_HAS_TILES

/* What a token in a column gives to one in a row, or if TRANSPOSED the other
   way, for the thread's [h][i].  It is the same between any two ranks.  */
template <bool transposed> struct Mask
{
  float decay[2][4], weight[2][4];

  SMX_INLINE explicit Mask (const RunScalars &scalars)
  {
    struct Token
    {
      int index;
      float gamma, later;
    } rows[2], columns[4];
    SMX_UNROLL
    for (int j = 0; j < 2; j++)
      {
        float2 gamma = column_values (scalars.gamma, j),
               later = column_values (scalars.later, j);
        columns[2 * j] = { own_column (j), gamma.x, later.x };
        columns[2 * j + 1] = { own_column (j) + 1, gamma.y, later.y };
      }
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        int row = row_token (h);
        rows[h] = { row, scalars.gamma[row], scalars.later[row] };
        float own = scalars.own[row];
        SMX_UNROLL
        for (int i = 0; i < 4; i++)
          {
            Token from = transposed ? rows[h] : columns[i];
            Token to = transposed ? columns[i] : rows[h];
            decay[h][i] = choose (to.index >= from.index,
                                  fast_exp2 (to.gamma - from.gamma), 0);
            weight[h][i] = decay[h][i]
                           * choose (to.index == from.index, own, from.later);
          }
      }
  }

  SMX_INLINE Fragment
  operator() (const Accumulator &scores) const
  {
    Fragment masked;
    each_pair ([&] (int j, int h) {
      masked.v[j][h]
          = pack<T> (scores.v[j][2 * h] * weight[h][j % 2 * 2],
                     scores.v[j][2 * h + 1] * weight[h][j % 2 * 2 + 1]);
    });
    return masked;
  }
};

/* Rotates two pairs, which are a thread's in block J and row H, by SIGN times
   their phases.  */
SMX_INLINE void
rotate_pairs (float2 &first, float2 &second, Rotations &rotations, int j,
              int h, float sign)
{
  uint2 both = reinterpret_cast<uint2 &> (
      rotations.at (row_token (h), own_column (j)));
  float2 even = unpack<f16> (both.x), odd = unpack<f16> (both.y);
  float4 by = { even.x, even.y, odd.x, odd.y };
  float2 u = first, w = second, sine = { sign * by.y, sign * by.w };
  first = { u.x * by.x - w.x * sine.x, u.y * by.z - w.y * sine.y };
  second = { u.x * sine.x + w.x * by.x, u.y * sine.y + w.y * by.z };
}

/* The warp's rows of q or k, from those of c or b in RAW.  */
SMX_INLINE void
find_keys (Fragment (&keys)[2], Tile (&raw)[2], const Bias &bias,
           Rotations &rotations)
{
  keys[0] = load_fragment (raw[0]), keys[1] = load_fragment (raw[1]);
  each_pair ([&] (int j, int h) {
    if (j >= rotated_blocks)
      {
        for (int panel = 0; panel < 2; panel++)
          keys[panel].v[j][h] = add_pairs (
              keys[panel].v[j][h],
              bias.unrotated[panel][lane () & 3][j - rotated_blocks]);
        return;
      }
    float2 halves[2];
    SMX_UNROLL
    for (int panel = 0; panel < 2; panel++)
      {
        float2 pair = unpack<T> (keys[panel].v[j][h]);
        float2 added = column_values (bias.rotated[panel], j);
        halves[panel] = { pair.x + added.x, pair.y + added.y };
      }
    rotate_pairs (halves[0], halves[1], rotations, j, h, 1);
    keys[0].v[j][h] = pack<T> (halves[0].x, halves[0].y);
    keys[1].v[j][h] = pack<T> (halves[1].x, halves[1].y);
  });
}

/* The same, into tiles that may be RAW.  */
SMX_INLINE void
store_keys (Tile (&to)[2], Tile (&raw)[2], const Bias &bias,
            Rotations &rotations)
{
  Fragment keys[2];
  find_keys (keys, raw, bias, rotations);
  __syncwarp ();
  store_fragment (to[0], keys[0]);
  store_fragment (to[1], keys[1]);
}

/* Every warp gets all of it.  */
SMX_INLINE Fragment
load_rows (TokenRows &rows)
{
  Fragment result;
  SMX_UNROLL
  for (int step = 0; step < 4; step++)
    result.set_operand (step, load_matrices<false> (&rows.vector (
                                  lane () & 15, 2 * step + (lane () >> 4))));
  return result;
}

SMX_INLINE void
store_values (Tile &v, TokenRows &x, const Inputs &inputs)
{
  Fragment values = load_rows (x);
  each_pair ([&] (int j, int h) {
    values.v[j][h]
        = inputs.split_mimo_x[own_warp ()][own_column (j) / 2].times (
            values.v[j][h]);
  });
  store_fragment (v, values);
}

/* What takes a token from the run's start, or with TO_END into the state that
   leaves the run.  */
template <bool to_end>
SMX_INLINE float
state_weight (const RunScalars &scalars, int token)
{
  return to_end ? scalars.to_end[token] * scalars.later[token]
                : scalars.from_start[token];
}

SMX_INLINE float
run_decay (const RunScalars &scalars)
{
  return scalars.from_start[run_size - 1];
}

/* The warp's rows of TILE, each times its token's state_weight.  */
template <bool to_end>
SMX_INLINE Fragment
load_weighted (Tile &tile, const RunScalars &scalars)
{
  SplitPair by[2];
  SMX_UNROLL
  for (int h = 0; h < 2; h++)
    {
      float weight = state_weight<to_end> (scalars, row_token (h));
      by[h] = split_pair (weight, weight);
    }
  Fragment rows = load_fragment (tile);
  each_pair (
      [&] (int j, int h) { rows.v[j][h] = by[h].times (rows.v[j][h]); });
  return rows;
}

/* STATE = decay STATE + ROWS^T KEYS, with ROWS weighted likewise.  */
template <bool to_end>
SMX_INLINE void
advance_state (Accumulator (&state)[2], Tile &rows, Tile (&keys)[2],
               const RunScalars &scalars)
{
  SplitPair by[2];
  SMX_UNROLL
  for (int j = 0; j < 2; j++)
    {
      by[j] = split_pair (state_weight<to_end> (scalars, own_column (j)),
                          state_weight<to_end> (scalars, own_column (j) + 1));
      scale_row (state[j], 0, run_decay (scalars));
      scale_row (state[j], 1, run_decay (scalars));
    }
  Fragment left = load_transposed (rows);
  each_pair (
      [&] (int j, int h) { left.v[j][h] = by[j % 2].times (left.v[j][h]); });
  begin_products (state, left);
  multiply<T> (state[0], left, keys[0]);
  multiply<T> (state[1], left, keys[1]);
  end_products ();
  await_products<0> (state, left);
}

/* SUMS += D ROWS, for a D with a value for each column.  */
SMX_INLINE void
add_skip (Accumulator &sums, const Fragment &rows, const float *d)
{
  each_pair ([&] (int j, int h) {
    float2 pair = unpack<T> (rows.v[j][h]), by = column_values (d, j);
    sums.v[j][2 * h] += by.x * pair.x;
    sums.v[j][2 * h + 1] += by.y * pair.y;
  });
}

#endif

}

#endif
