/* The Kalman filter over one chunk of one head, which a warp or half of one
   walks token by token.  Past the chunk's end, a token changes nothing.  */

#ifndef SMX_KALMAN_CHUNK_CUH
#define SMX_KALMAN_CHUNK_CUH

#include "cuda/common/activations.cuh"
#include "cuda/kalman/plan.cuh"

namespace smx::kalman
{

/* A lane's channels of one token.  */
struct alignas (16) Channels
{
  float at[lane_channels];
};

template <typename Visit>
SMX_INLINE void
each_channel (Visit visit)
{
  SMX_UNROLL
  for (int c = 0; c < lane_channels; c++)
    visit (c);
}

template <typename Visit>
SMX_INLINE void
each_in_batch (Visit visit)
{
  SMX_UNROLL
  for (int i = 0; i < batch_size; i++)
    visit (i);
}

/* Channels as they lie in memory, in f32 if WIDE.  */
template <bool wide> struct Raw
{
  std::conditional_t<wide, uint4, uint2> bits;

  SMX_INLINE static Raw
  of (const Channels &values)
  {
    const float *v = values.at;
    if constexpr (wide)
      return { { __float_as_uint (v[0]), __float_as_uint (v[1]),
                 __float_as_uint (v[2]), __float_as_uint (v[3]) } };
    else
      return { { pack<bf16> (v[0], v[1]), pack<bf16> (v[2], v[3]) } };
  }

  SMX_INLINE Channels
  value () const
  {
    if constexpr (wide)
      return { { __uint_as_float (bits.x), __uint_as_float (bits.y),
                 __uint_as_float (bits.z), __uint_as_float (bits.w) } };
    else
      {
        float2 low = unpack<bf16> (bits.x), high = unpack<bf16> (bits.y);
        return { { low.x, low.y, high.x, high.y } };
      }
  }
};

/* A lane's channels of a chunk of a tensor.  */
template <bool wide> struct Column
{
  char *data;
  uint32_t stride; /* in vectors, so that an address takes one instruction */
  int rows;

  SMX_INLINE Raw<wide> &
  at (int token) const
  {
    return *reinterpret_cast<Raw<wide> *> (
        data + uint64_t (stride) * uint32_t (token * int (sizeof (uint4))));
  }

  SMX_INLINE void
  read (Raw<wide> (&batch)[batch_size], int first) const
  {
    each_in_batch ([&] (int i) {
      batch[i].bits = read_if (first + i < rows, &at (first + i).bits);
    });
  }

  /* Each lane takes its share of a batch into the cache.  */
  SMX_INLINE void
  prefetch (int first) const
  {
    int token = first + lane () % batch_size;
    prefetch_line (&at (token), token < rows);
  }

  SMX_INLINE void
  write (int token, Raw<wide> values) const
  {
    write_if (token < rows, &at (token).bits, values.bits);
  }
};

/* What a token's channels share.  */
struct alignas (16) Token
{
  float k_factor;
  float r, info; /* the latter is s / r */
  float exists;  /* 1 or 0 */
};

/* A token's channels after the activations.  The slopes are by the inputs.  */
struct Activated
{
  Channels omega, log_decay, omega_slope, log_decay_slope;
  Channels decay; /* the variance's: exp (2 log_decay) */
};

/* What the filter finds for a token.  */
struct Filtered
{
  Channels k, prior;
  Channels shrink; /* the next variance is the prior times this */

  SMX_INLINE Raw<false>
  gain () const
  {
    Channels exact;
    each_channel ([&] (int c) { exact.at[c] = prior.at[c] * k.at[c]; });
    return Raw<false>::of (exact);
  }
};

template <int lanes, bool wide> struct Walker
{
  struct Batch
  {
    Raw<false> k[batch_size];
    Raw<wide> retention[batch_size], omega[batch_size];
  };

  const Scan &scan;
  int own_lane = int (threadIdx.x) % lanes, channel = lane_channels * own_lane;
  Token *tokens = &shared_memory<Token> () + threadIdx.x / lanes * tile_size;
  int index; /* in [chunks,H] */
  int head;
  Chunk chunk = {};
  int longest; /* of the warp's chunks */
  float rate;
  Channels bias;
  Column<false> keys;
  Column<wide> retentions, omegas;

  /* The last come first if REVERSE, to find in the cache what the kernel
     before has left there.  */
  SMX_INLINE
  Walker (const Scan &scan, bool reverse) : scan (scan)
  {
    unsigned block = reverse ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    index = int (block * (threads / lanes) + threadIdx.x / lanes);
    head = scan.H.remainder (index);
    if (int own = scan.H.quotient (index); own < scan.time.used_chunks ())
      chunk = scan.time.sequence_of_chunk (own).chunk (own);
    keys = column<false> (scan.k);
    retentions = column<wide> (scan.retention);
    omegas = column<wide> (scan.omega);
    longest = -warp_min (-chunk.rows);
    rate = rate_of (scan.a_log.read<bf16> (scan.a_log.at (head)));
    each_channel ([&] (int c) {
      bias.at[c] = scan.dt_bias.read<bf16> (
          scan.dt_bias.at (head, channel + c), channel + c < scan.K);
    });
  }

  SMX_INLINE bool
  has_channels () const
  {
    return chunk.rows > 0 && channel < scan.K;
  }

  /* In an array [chunks,H,COUNT,padded_k].  */
  template <typename Entry>
  SMX_INLINE Entry *
  own_entries (Entry *array, int count = 1, int which = 0) const
  {
    return array + (int64_t (index) * count + which) * scan.padded_k + channel;
  }

  SMX_INLINE Channels
  read_entries (float *array, int count = 1, int which = 0) const
  {
    return has_channels () ? *reinterpret_cast<Channels *> (
               own_entries (array, count, which))
                           : Channels{};
  }

  SMX_INLINE int64_t
  token_index (int token) const
  {
    return int64_t (index) * tile_size + token;
  }

  SMX_INLINE int64_t
  offset (const View &scalars, int token) const
  {
    return scalars.at (chunk.batch, chunk.start + token, head);
  }

  template <bool is_wide>
  SMX_INLINE Column<is_wide>
  column (const Rows &rows) const
  {
    Window window = rows.window (chunk, head);
    int first = channel << is_wide;
    return { reinterpret_cast<char *> (window.data + first),
             uint32_t (window.stride / vector_size),
             first < window.columns ? window.rows : 0 };
  }

  /* Calls VISIT (token) for this lane's share of the chunk.  */
  template <typename Visit>
  SMX_INLINE void
  each_own_token (Visit visit) const
  {
    SMX_UNROLL
    for (int first = 0; first < tile_size; first += lanes)
      visit (first + own_lane);
  }

  SMX_INLINE float
  raw_r (int token) const
  {
    return scan.r.read<bf16> (offset (scan.r, token), token < chunk.rows);
  }

  /* The factors of k are zero unless they are KNOWN.  */
  SMX_INLINE void
  read_tokens (bool known) const
  {
    const View &log_scale = scan.log_info_scale;
    float scale = scan.info_scale
                  * fast_exp (log_scale.read<bf16> (log_scale.at (head)));
    each_own_token ([&] (int token) {
      bool exists = token < chunk.rows;
      float factor = known && exists ? scan.k_factors[token_index (token)] : 0;
      float r = scan.r_min + fast_softplus (raw_r (token));
      tokens[token]
          = { factor, r, scale * fast_reciprocal (r), float (exists) };
    });
    __syncwarp ();
  }

  SMX_INLINE Batch
  read_batch (int first) const
  {
    Batch batch;
    keys.read (batch.k, first);
    retentions.read (batch.retention, first);
    omegas.read (batch.omega, first);
    return batch;
  }

  SMX_INLINE void
  prefetch_batch (int first) const
  {
    keys.prefetch (first);
    retentions.prefetch (first);
    omegas.prefetch (first);
  }

  /* Whether this lane writes the scalars of token FIRST + its number.  */
  SMX_INLINE bool
  writes_scalars (int first) const
  {
    return own_lane < batch_size && first + own_lane < chunk.rows;
  }

  SMX_INLINE static float
  sum (float value)
  {
    return lane_sum<1, lanes / 2> (value);
  }

  SMX_INLINE static float
  dot (const Channels &a, const Channels &b)
  {
    float own = 0;
    each_channel ([&] (int c) { own += a.at[c] * b.at[c]; });
    return sum (own);
  }

  SMX_INLINE Activated
  activate (const Batch &batch, int i, const Token &token) const
  {
    Channels retention = batch.retention[i].value (),
             noise = batch.omega[i].value ();
    float own_rate = token.exists * rate,
          least = token.exists * scan.omega_min;
    Activated to;
    each_channel ([&] (int c) {
      float biased = retention.at[c] + bias.at[c];
      to.log_decay.at[c] = own_rate * fast_softplus (biased);
      to.log_decay_slope.at[c] = own_rate * softplus_slope (biased);
      to.decay.at[c] = fast_exp2 (2 * log2_e * to.log_decay.at[c]);
      to.omega.at[c] = fmaf (token.exists, fast_softplus (noise.at[c]), least);
      to.omega_slope.at[c] = softplus_slope (noise.at[c]);
    });
    return to;
  }

  SMX_INLINE static Filtered
  filter (Channels &variance, Raw<false> k, const Activated &in,
          const Token &token)
  {
    Filtered to = { k.value (), {}, {} };
    each_channel ([&] (int c) {
      float key = to.k.at[c] *= token.k_factor;
      float prior = to.prior.at[c]
          = fmaf (in.decay.at[c], variance.at[c], in.omega.at[c]);
      to.shrink.at[c] = fast_reciprocal (1 + token.info * key * key * prior);
      variance.at[c] = prior * to.shrink.at[c];
    });
    return to;
  }
};

}

#endif
