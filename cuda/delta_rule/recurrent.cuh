/* One chunk of the delta rule, token by token in f32 from the inputs, for the
   chunks that conditioning.cuh picks and for those that overflow f16:

       S <- decay S      u = v - S^T k      S <- S + kappa u^T      y = S^T q

   and in reverse, for the state's gradient:

       dS <- dS + q dy^T     dr = dS^T kappa     dS <- decay (dS - k dr^T)

   A warpgroup holds 64 rows of the state as [V][K], in the accumulators of the
   chunkwise form, so the two forms can take turns.  */

#ifndef SMX_DELTA_RECURRENT_CUH
#define SMX_DELTA_RECURRENT_CUH

#include "cuda/delta_rule/token_vector.cuh"

namespace smx::delta
{

/* The recurrence's vectors for 16 tokens, in shared memory.  */
template <int panels> struct TokenBatch
{
  static constexpr int count = warpgroup_size / token_lanes;
  using Vector = TokenVector<panels>;

  struct Token
  {
    alignas (16) float q[panels * tile_size], negated_k[panels * tile_size],
        kappa[panels * tile_size], decay[panels * tile_size];
  } tokens[count];

  template <typename T>
  SMX_INLINE static Vector
  read (const Task &task, const Rows &rows, int head, int token)
  {
    RawTokenVector<T, panels> raw;
    bool wide = task.scan.is_wide (rows);
    raw.read (rows.window (task.chunk, head), token, wide);
    return raw.value (wide);
  }

  /* By one warpgroup, from token FIRST on.  */
  template <typename T>
  SMX_INLINE void
  fill (const Task &task, int first)
  {
    const Scan &scan = task.scan;
    Token &to = tokens[threadIdx.x / token_lanes];
    int token = first + int (threadIdx.x) / token_lanes;
    Vector q = read<T> (task, scan.q, task.group, token);
    q.times (scan.scale * norm_factor (scan, q.dot (q))).store (to.q);
    Vector k = read<T> (task, scan.k, task.group, token);
    k = k.times (norm_factor (scan, k.dot (k)));
    k.times (-1).store (to.negated_k);
    if (scan.kappa.width > 0)
      k = read<T> (task, scan.kappa, task.head, token);
    k.times (task.beta<T> (token)).store (to.kappa);

    /* Of these two, the absent one is zero.  */
    Vector decay = read<T> (task, scan.log_decay, task.head, token);
    float head_decay = task.scalar<T> (scan.head_decay, token);
    float rate = head_rate (task);
    SMX_UNROLL
    for (int i = 0; i < 4 * Vector::quads; i++)
      {
        float g = decay.v[i / 4][i % 4] + head_decay;
        with_activation (scan, rate, [&] (auto activate) {
          g = activate (g + task.bias (Vector::channel (i / 4) + i % 4), true);
        });
        decay.v[i / 4][i % 4] = fast_exp2 (log2_e * g);
      }
    decay.store (to.decay);
  }

  /* Calls VISIT (t, its vectors) for the chunk's tokens in order, or in
     REVERSE.  The whole block must call it; it begins with a barrier.  */
  template <typename T, bool reverse, typename Visit>
  SMX_INLINE void
  each_token (const Task &task, Visit visit)
  {
    int rows = task.chunk.rows;
#pragma unroll 1
    for (int done = 0; done < rows; done += count)
      {
        int size = rows - done < count ? rows - done : count;
        int first = reverse ? rows - done - size : done;
        __syncthreads ();
        if (threadIdx.x < warpgroup_size)
          fill<T> (task, first);
        __syncthreads ();
#pragma unroll 1
        for (int i = 0; i < size; i++)
          {
            int own = reverse ? size - 1 - i : i;
            visit (first + own, tokens[own]);
          }
      }
  }
};

/* A token's element of v, u, y, dy or dr, for each of a thread's two rows.  */
struct RowPair
{
  float at[2];
};

/* The operations of one token on a warpgroup's state.  */
template <int panels> struct TokenStep
{
  using Token = typename TokenBatch<panels>::Token;
  Accumulator (&state)[panels];

  /* Calls VISIT (element, its h, VECTOR's value in its column).  */
  template <typename Visit>
  SMX_INLINE void
  each_element (const float *vector, Visit visit) const
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      each_pair ([&] (int j, int h) {
        float2 pair = column_values (vector + panel * tile_size, j);
        visit (state[panel].v[j][2 * h], h, pair.x);
        visit (state[panel].v[j][2 * h + 1], h, pair.y);
      });
  }

  SMX_INLINE void
  decay (const float *factors) const
  {
    each_element (factors,
                  [] (float &element, int, float by) { element *= by; });
  }

  SMX_INLINE void
  add_outer (RowPair rows, const float *vector) const
  {
    each_element (vector, [&] (float &element, int h, float value) {
      element += rows.at[h] * value;
    });
  }

  SMX_INLINE RowPair
  times (const float *vector) const
  {
    float sums[2] = {};
    each_element (vector, [&] (float &element, int h, float value) {
      sums[h] += element * value;
    });
    return { { row_sum (sums[0]), row_sum (sums[1]) } };
  }

  /* Returns u.  */
  SMX_INLINE RowPair
  forward (const Token &token, RowPair v) const
  {
    decay (token.decay);
    RowPair u = times (token.negated_k);
    u.at[0] += v.at[0], u.at[1] += v.at[1];
    add_outer (u, token.kappa);
    return u;
  }

  /* Returns dr.  */
  SMX_INLINE RowPair
  reverse (const Token &token, RowPair dy) const
  {
    add_outer (dy, token.q);
    RowPair dr = times (token.kappa);
    add_outer (dr, token.negated_k);
    decay (token.decay);
    return dr;
  }
};

/* Replaces the first COUNT tokens of the warp's columns of OUTPUTS with
   CHUNKWISE's, unless those have overflowed.  */
template <typename T>
SMX_INLINE void
merge_outputs (Tile &outputs, const Fragment &chunkwise, int count)
{
  __syncwarp ();
  Fragment merged = load_transposed (outputs);
  each_pair ([&] (int j, int h) {
    float2 y = unpack<T> (chunkwise.v[j][h]);
    bool even = own_column (j) < count && fabsf (y.x) < INFINITY,
         odd = own_column (j) + 1 < count && fabsf (y.y) < INFINITY;
    uint32_t mask = (even ? 0xffffU : 0) | (odd ? 0xffff0000U : 0);
    merged.v[j][h] = (chunkwise.v[j][h] & mask) | (merged.v[j][h] & ~mask);
  });
  __syncwarp ();
  store_transposed (outputs, merged);
}

/* For a chunk that goes token by token, Saved has no U or dR, and its states
   are `wide': the leading 16 bits of each f32 lie in `states', and the next
   16 / PANELS in the same element of `rows', side by side with those of the
   other panels.  That gives f32's range, and more precision than f16.  */
template <int panels> struct SavedState
{
  static constexpr int low_bits = 16 / panels;
  Saved<panels> &saved;
  int reverse;

  SMX_INLINE SpilledFragment &
  lows () const
  {
    return reinterpret_cast<SpilledFragment &> (saved.rows[reverse]);
  }

  SMX_INLINE static uint32_t
  rounded_bits (float value)
  {
    constexpr uint32_t half_unit = 0x8000U >> low_bits;
    /* A NaN's payload could carry into the sign.  */
    return __float_as_uint (value) + (value == value ? half_unit : 0);
  }

  SMX_INLINE void
  write_wide (const Accumulator (&state)[panels]) const
  {
    Fragment low = {};
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        Fragment high;
        each_pair ([&] (int j, int h) {
          uint32_t even = rounded_bits (state[panel].v[j][2 * h]),
                   odd = rounded_bits (state[panel].v[j][2 * h + 1]);
          auto field = [&] (uint32_t bits) {
            return (bits & 0xffff) >> (16 - low_bits) << low_bits * panel;
          };
          high.v[j][h] = even >> 16 | (odd & 0xffff0000);
          low.v[j][h] |= field (even) | field (odd) << 16;
        });
        saved.states[reverse][panel].write (high);
      }
    lows ().write (low);
  }

  /* An element of either form.  */
  template <typename T>
  SMX_INLINE float
  read (bool wide, int row, int channel) const
  {
    int panel = channel / tile_size, column = channel % tile_size;
    uint32_t high = saved.states[reverse][panel].element (row, column);
    uint32_t low = uint32_t (lows ().element (row, column))
                   >> low_bits * panel << (16 - low_bits);
    return choose (wide, __uint_as_float (high << 16 | (low & 0xffff)),
                   unpack<T> (high).x);
  }
};

}

#endif
