/* One chunk of the recurrence, for the 64 rows of a state [V][K] that a
   warpgroup holds in f32 registers.  Every matrix is transposed, so that each
   result is the left operand of the next product and never leaves the
   registers.  Forward it is family.cuh's R, W, Y and S.  In reverse:

       dR = P^T dY + T^T beta exp (gamma_last - gamma) K dS
       dS <- exp (gamma_last) dS + Q^T exp (gamma) dY - K^T exp (gamma) dR

   where dR is also the gradient of V.  */

#ifndef SMX_GATED_DELTA_CHUNK_CUH
#define SMX_GATED_DELTA_CHUNK_CUH

#include "cuda/gated_delta/family.cuh"

namespace smx::gated_delta
{

/* What a block's slices share of a chunk.  T and P are transposed.  */
template <int panels> struct ChunkTiles
{
  Tile k[panels], q[panels], t, p;
};

/* Panels of the state whose operands fit in the registers together.  */
template <int panels> constexpr int panels_at_once = panels > 2 ? 1 : panels;

#if SMX_HAS_TILES

/* A left operand, in one part or in a high and a low one.  */
template <int count> struct Left
{
  Fragment parts[count];

  SMX_INLINE void
  set (const Accumulator &sums)
  {
    if constexpr (count == 1)
      parts[0] = narrow<bf16> (sums);
    else
      {
        Split<Fragment> both = split<bf16> (sums);
        parts[0] = both.high, parts[1] = both.low;
      }
  }

  template <bool transposed>
  SMX_INLINE void
  times (Tile &right, Accumulator &sums, bool add = true) const
  {
    SMX_UNROLL
    for (int part = 0; part < count; part++)
      multiply<bf16, transposed> (sums, parts[part], right, add || part > 0);
  }
};

/* A thread's factors for its columns.  Shared memory is slow to read while
   products run, so they are HELD in registers where there are enough.  */
template <bool held> struct ColumnFactors
{
  const float *values;
  float2 pairs[8] = {};

  SMX_INLINE
  ColumnFactors (const float *values) : values (values)
  {
    SMX_UNROLL
    for (int j = 0; j < 8 && held; j++)
      pairs[j] = column_values (values, j);
  }

  SMX_INLINE float2
  operator[] (int j) const
  {
    return held ? pairs[j] : column_values (values, j);
  }
};

using SharedFactors = ColumnFactors<false>;

template <bool held>
SMX_INLINE Accumulator
scaled_columns (Accumulator sums, const ColumnFactors<held> &factors)
{
  each_pair ([&] (int j, int h) {
    float2 factor = factors[j];
    sums.v[j][2 * h] *= factor.x;
    sums.v[j][2 * h + 1] *= factor.y;
  });
  return sums;
}

template <int panels, bool has_spare_registers> struct ChunkStep
{
  static constexpr int batch = panels_at_once<panels>;
  using Columns = ColumnFactors<has_spare_registers>;

  Accumulator (&state)[panels];
  ChunkTiles<panels> &tiles;
  Tile &values;         /* v or dy; then y, W or dv, fenced for TMA */
  Tile (&spare)[batch]; /* on the state's way to SAVED */
  const Factors &factors;
  const Transform &low;
  Saved saved; /* this chunk's and slice's; all null if not wanted */

  /* Starts two batches: S K^T, and if wanted S Q^T, with S rounded once.  */
  template <bool with_queries>
  SMX_INLINE void
  read_state (Fragment (&rounded)[batch], Accumulator &by_keys,
              Accumulator &by_queries) const
  {
    SMX_UNROLL
    for (int first = 0; first < panels; first += batch)
      {
        if (first > 0)
          await_products<0> (rounded);
        SMX_UNROLL
        for (int i = 0; i < batch; i++)
          rounded[i] = narrow<bf16> (state[first + i]);
        begin_products (rounded);
        SMX_UNROLL
        for (int i = 0; i < batch; i++)
          multiply<bf16, true> (by_keys, rounded[i], tiles.k[first + i],
                                first + i > 0);
        end_products ();
        if constexpr (with_queries)
          {
            SMX_UNROLL
            for (int i = 0; i < batch; i++)
              multiply<bf16, true> (by_queries, rounded[i], tiles.q[first + i],
                                    first + i > 0);
            end_products ();
          }
        else if (saved.states)
          {
            await_sends ();
            SMX_UNROLL
            for (int i = 0; i < batch; i++)
              store_fragment (spare[i], rounded[i]);
            send_images (saved.states + first, spare);
          }
      }
  }

  /* SUMS += what that rounding left out of S K^T.  */
  SMX_INLINE void
  read_low_state (Accumulator &sums) const
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        /* Adding zero keeps the compiler from saving the high parts for this,
           in registers that every chunk would lose.  */
        Accumulator again = state[panel];
        each_pair ([&] (int j, int h) {
          again.v[j][2 * h] += 0, again.v[j][2 * h + 1] += 0;
        });
        Fragment low_part = split<bf16> (again).low;
        warp_multiply<bf16, true> (sums, low_part, tiles.k[panel]);
        if (saved.low_states)
          write_image<false> (saved.low_states[panel], low_part);
      }
  }

  SMX_INLINE void
  decay_state (float decay) const
  {
    SMX_UNROLL
    for (Accumulator &panel : state)
      each_pair ([&] (int j, int h) {
        panel.v[j][2 * h] *= decay;
        panel.v[j][2 * h + 1] *= decay;
      });
  }

  template <int parts>
  SMX_INLINE void
  add_to_state (const Left<parts> &left, Tile (&keys)[panels]) const
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      left.template times<false> (keys[panel], state[panel]);
    end_products ();
  }

  template <bool held>
  SMX_INLINE static void
  add_key_terms (Accumulator &by_keys, const ColumnFactors<held> &key,
                 const Fragment &to)
  {
    each_pair ([&] (int j, int h) {
      float2 factor = key[j], value = unpack<bf16> (to.v[j][h]);
      float *pair = &by_keys.v[j][2 * h];
      pair[0] = fmaf (factor.x, pair[0], value.x);
      pair[1] = fmaf (factor.y, pair[1], value.y);
    });
  }

  SMX_INLINE static Accumulator
  without (Accumulator sums, const Fragment &rounded)
  {
    each_pair ([&] (int j, int h) {
      float2 pair = unpack<bf16> (rounded.v[j][h]);
      sums.v[j][2 * h] -= pair.x, sums.v[j][2 * h + 1] -= pair.y;
    });
    return sums;
  }

  /* What R lacks for the rounding of itself and of the state.  */
  SMX_INLINE Fragment
  low_residual (const Accumulator &residual, const Fragment &r) const
  {
    Fragment lacking = narrow<bf16> (without (residual, r));
    Accumulator sums = {};
    read_low_state (sums);
    add_key_terms (sums, SharedFactors (factors.key), lacking);
    return narrow<bf16> (sums);
  }

  /* SUMS += the terms of R times a triangle that hold one low part.  */
  SMX_INLINE static void
  add_low_terms (Accumulator &sums, const Split<Fragment> &r, Tile &high,
                 const PackedTriangle &low)
  {
    low.multiply_into<bf16, false> (sums, r.high);
    warp_multiply<bf16, false> (sums, r.low, high);
  }

  /* Adds to the state what UPDATE, which came from W, lacked.  */
  template <bool with_outputs>
  SMX_INLINE void
  correct_state (Accumulator w, const Fragment &update,
                 const Split<Fragment> &r) const
  {
    add_low_terms (w, r, tiles.t, low.t);
    if (!with_outputs && saved.low_rows)
      {
        Split<Fragment> both = split<bf16> (w);
        store_transposed (values, both.high);
        write_image<true> (*saved.low_rows, both.low);
      }
    Split<Fragment> lacking = split<bf16> (
        without (scaled_columns (w, SharedFactors (factors.write)), update));
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        warp_multiply<bf16, false> (state[panel], lacking.low, tiles.k[panel]);
        warp_multiply<bf16, false> (state[panel], lacking.high,
                                    tiles.k[panel]);
      }
  }

  /* The tokens before the chunk turns ill-conditioned keep their bits.  */
  SMX_INLINE void
  correct_outputs (Accumulator y, const Split<Fragment> &r) const
  {
    add_low_terms (y, r, tiles.p, low.p);
    __syncwarp ();
    Fragment plain = load_transposed (values), merged = narrow<bf16> (y);
    int count = factors.plain_outputs - own_column (0);
    each_pair ([&] (int j, int h) {
      uint32_t kept = (8 * j < count ? 0xffffU : 0)
                      | (8 * j + 1 < count ? 0xffff0000U : 0);
      merged.v[j][h] = (plain.v[j][h] & kept) | (merged.v[j][h] & ~kept);
    });
    __syncwarp ();
    store_transposed (values, merged);
  }

  SMX_INLINE void
  hand_over (const Accumulator &result) const
  {
    store_transposed (values, narrow<bf16> (result));
    proxy_fence ();
  }

  /* The corrections use mma.sync, since wgmma in a branch would cost every
     chunk registers.  */
  template <bool with_outputs>
  SMX_INLINE void
  forward (bool ill_conditioned) const
  {
    Fragment rounded[batch];
    Accumulator residual, y, w;
    Columns key = factors.key;
    Fragment v;
    if (has_spare_registers)
      v = load_transposed (values);
    read_state<with_outputs> (rounded, residual, y);
    if (!has_spare_registers)
      v = load_transposed (values);
    await_products<with_outputs> (residual);
    add_key_terms (residual, key, v);
    Split<Fragment> r = { narrow<bf16> (residual), {} };
    if (__builtin_expect (ill_conditioned, 0))
      r.low = low_residual (residual, r.high);

    Columns query = factors.query, write = factors.write;
    float decay = factors.decay;
    begin_products (r.high);
    multiply<bf16> (w, r.high, tiles.t, false);
    end_products ();
    if constexpr (with_outputs)
      {
        await_products<1> (y);
        y = scaled_columns (y, query);
        begin_products (y);
        multiply<bf16> (y, r.high, tiles.p);
        end_products ();
      }
    decay_state (decay);
    await_products<with_outputs> (w);
    Left<1> update;
    update.set (scaled_columns (w, write));
    begin_products (update.parts, state);
    add_to_state (update, tiles.k);

    if constexpr (with_outputs)
      {
        await_products<1> (y);
        hand_over (y);
      }
    else if (saved.states)
      hand_over (w);
    await_products<0> (state);
    if (__builtin_expect (ill_conditioned, 0))
      {
        if constexpr (with_outputs)
          correct_outputs (y, r);
        correct_state<with_outputs> (w, update.parts[0], r);
        proxy_fence ();
      }
  }

  /* PARTS is 2 for an ill-conditioned chunk.  */
  template <int parts>
  SMX_INLINE void
  reverse () const
  {
    Fragment rounded[batch];
    Left<parts> written, queried, keyed;
    Accumulator by_keys, dr;
    ColumnFactors<has_spare_registers &&parts == 1> key = factors.key,
                                                    query = factors.query,
                                                    write = factors.write;
    read_state<false> (rounded, by_keys, dr);
    Fragment dy = load_transposed (values);
    if constexpr (parts == 1)
      queried.set (scaled_columns (widen<bf16> (dy), query));
    await_products<0> (by_keys);
    if constexpr (parts > 1)
      read_low_state (by_keys);
    decay_state (factors.decay);
    written.set (scaled_columns (by_keys, write));
    if constexpr (parts > 1)
      {
        dr = {};
        low.p.multiply_into<bf16, true> (dr, dy);
        low.t.multiply_into<bf16, true> (dr, written.parts[0]);
        begin_products (dr);
        queried.set (scaled_columns (widen<bf16> (dy), query));
      }

    begin_products (dy, written.parts, queried.parts, state);
    multiply<bf16, true> (dr, dy, tiles.p, parts > 1);
    written.template times<true> (tiles.t, dr);
    end_products ();
    add_to_state (queried, tiles.q);
    await_products<1> (dr);
    keyed.set (scaled_columns (dr, key));
    begin_products (keyed.parts);
    add_to_state (keyed, tiles.k);

    if (saved.states)
      hand_over (dr);
    if (parts > 1 && saved.low_rows)
      write_image<true> (*saved.low_rows, split<bf16> (dr).low);
    await_products<0> (state);
  }
};

#endif

}

#endif
