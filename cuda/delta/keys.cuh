/* A chunk's q, k, kappa and gamma in registers, a team to a panel: rows are
   channels and columns are tokens.

   exp (gamma_t - gamma_u) is a product of two factors of at most 1, through
   the point m where t and u first fall into different halves of an aligned
   block.  So each size of a half, a `level', has its own scaled operands

       a = (upper half ? k : kappa) exp -|gamma - gamma_m|      b = q exp ...

   and its entries of M and Q are those of a^T a and b^T a.  Level 0 is Q's
   diagonal.  */

#ifndef SMX_DELTA_KEYS_CUH
#define SMX_DELTA_KEYS_CUH

#include "cuda/delta/family.cuh"

namespace smx::delta
{

constexpr int block_tokens = 16;

template <typename Visit>
SMX_INLINE void
each_level (Visit visit)
{
  visit (Constant<0> ()), visit (Constant<1> ()), visit (Constant<2> ());
  visit (Constant<4> ()), visit (Constant<8> ()), visit (Constant<16> ());
  visit (Constant<32> ());
}

template <int level>
SMX_INLINE constexpr bool
in_level (int t, int u)
{
  return level == 0 ? t == u
                    : t > u && (t ^ u) >= level && (t ^ u) < 2 * level;
}

/* Whether a level has entries in a 16 x 16 block.  */
template <int level>
SMX_INLINE constexpr bool
reaches_block (int sinks, int sources)
{
  return level < block_tokens
             ? sinks == sources
             : in_level<level> (block_tokens * sinks, block_tokens * sources);
}

/* Calls VISIT (j, i) for each of a thread's elements v[j][i].  */
template <typename Visit>
SMX_INLINE void
each_element (Visit visit)
{
  each_pair ([&] (int j, int h) {
    visit (j, 2 * h);
    visit (j, 2 * h + 1);
  });
}

/* Running sums along each row, from the left or in REVERSE, that include the
   element itself.  */
template <bool reverse>
SMX_INLINE void
accumulate_rows (Accumulator &values)
{
  int place = reverse ? 3 - (lane () & 3) : lane () & 3;
  auto before = [&] (float value, int by) {
    float other = __shfl_sync (all_lanes, value,
                               reverse ? lane () + by : lane () - by);
    return place >= by ? other : 0;
  };
  float carried[2] = {};
  each_pair ([&] (int step, int h) {
    float *pair = &values.v[reverse ? 7 - step : step][2 * h];
    float first = pair[reverse], both = pair[0] + pair[1];
    float earlier = before (both, 1);
    earlier += before (earlier, 1);
    earlier += before (earlier, 2);
    float total = __shfl_sync (all_lanes, earlier + both,
                               reverse ? lane () & ~3 : lane () | 3);
    pair[reverse] = carried[h] + (earlier + first);
    pair[!reverse] = carried[h] + (earlier + both);
    carried[h] += total;
  });
}

/* Keeps its relative accuracy where it is small.  */
SMX_INLINE float
fast_softplus (float x)
{
  float e = fast_exp2 (-log2_e * fabsf (x));
  float tail = e < 0.03F ? e * (1 - e * (0.5F - e / 3)) : __logf (1 + e);
  return (x > 0 ? x : 0) + tail;
}

/* The elements of tensors [B,T,heads or groups,K] that a thread holds.  */
struct Part
{
  const Memory &memory;
  Chunk chunk;
  int head, panel;

  /* A block owns one chunk of one head.  */
  SMX_INLINE explicit Part (const Memory &memory)
      : memory (memory),
        chunk (memory.time.sequence_of_chunk (blockIdx.x / memory.H)
                   .chunk (blockIdx.x / memory.H)),
        head (blockIdx.x % memory.H),
        panel (__shfl_sync (all_lanes, threadIdx.x / team_size, 0))
  {
  }

  SMX_INLINE int
  channel (int h) const
  {
    return panel * tile_size + team_row (h);
  }

  SMX_INLINE bool
  exists (int j, int i) const
  {
    return team_column (j) + i % 2 < chunk.rows && channel (0) < memory.K;
  }

  /* Calls VISIT (j, i, address) for those that exist.  */
  template <typename Element, typename Visit>
  SMX_INLINE void
  each_address (const View &view, int owner, Visit visit) const
  {
    Element *first = static_cast<Element *> (view.data)
                     + view.at (chunk.batch, chunk.start + team_column (0),
                                owner, channel (0));
    each_element ([&] (int j, int i) {
      if (exists (j, i))
        visit (j, i,
               first + (8 * j + i % 2) * view.strides[1]
                   + i / 2 * 8 * view.strides[3]);
    });
  }

  template <typename Element>
  SMX_INLINE Accumulator
  read (const View &view, int owner) const
  {
    Accumulator values = {};
    each_address<Element> (view, owner, [&] (int j, int i, const Element *at) {
      values.v[j][i] = float (__ldg (at));
    });
    return values;
  }

  template <typename T>
  SMX_INLINE Accumulator
  read_either (const View &view) const
  {
    return view.narrow ? read<T> (view, head) : read<float> (view, head);
  }

  SMX_INLINE void
  write (const View &view, const Accumulator &values) const
  {
    each_address<float> (
        view, head, [&] (int j, int i, float *at) { *at = values.v[j][i]; });
  }
};

/* In shared memory: what each token's raw q and k are multiplied by.  */
struct alignas (16) TokenFactors
{
  float q[tile_size], k[tile_size], kappa[tile_size];

  /* A barrier must follow.  */
  template <typename T>
  SMX_INLINE void
  fill (const Part &part)
  {
    const Memory &memory = part.memory;
    int t = threadIdx.x, group = part.head / memory.heads_per_group;
    if (t >= tile_size)
      return;
    auto factor = [&] (const View &view, int owner) {
      return view.data && t < part.chunk.rows ? view.get<T> (
                 view.at (part.chunk.batch, part.chunk.start + t, owner))
                                              : 1;
    };
    q[t] = factor (memory.q_factor, group) * memory.scale;
    k[t] = factor (memory.k_factor, group);
    kappa[t] = factor (memory.beta, part.head) * k[t];
  }
};

SMX_INLINE Accumulator
scale_columns (Accumulator values, const float *factors)
{
  each_pair ([&] (int j, int h) {
    float2 factor = column_values (factors, j);
    values.v[j][2 * h] *= factor.x;
    values.v[j][2 * h + 1] *= factor.y;
  });
  return values;
}

/* A level's operands for 16 tokens, as [j % 2][h].  */
struct ScaledBlock
{
  uint32_t a[2][2], b[2][2];
  float factor[2][4];
};

template <typename T> struct Keys
{
  Fragment q, k, kappa;
  Accumulator gamma; /* to base 2 */

  SMX_INLINE
  Keys (const Part &part, const TokenFactors &factors)
  {
    const Memory &memory = part.memory;
    int group = part.head / memory.heads_per_group;
    q = narrow<T> (scale_columns (part.read<T> (memory.q, group), factors.q));
    k = narrow<T> (scale_columns (part.read<T> (memory.k, group), factors.k));
    kappa = narrow<T> (read_kappa (part, factors));
    gamma = part.read_either<T> (memory.log_decay);
    if (memory.a_log.data && part.channel (0) < memory.K)
      activate_decay (part);
    each_element (
        [&] (int j, int i) { gamma.v[j][i] = floored_log2 (gamma.v[j][i]); });
    accumulate_rows<false> (gamma);
  }

  SMX_INLINE static Accumulator
  read_kappa (const Part &part, const TokenFactors &factors)
  {
    const Memory &memory = part.memory;
    if (memory.kappa.data)
      return part.read_either<T> (memory.kappa);
    return scale_columns (
        part.read<T> (memory.k, part.head / memory.heads_per_group),
        factors.kappa);
  }

  SMX_INLINE void
  activate_decay (const Part &part)
  {
    constexpr float least = -13.815510557964274F; /* ln 1e-6 */
    const View &a_log = part.memory.a_log, &bias = part.memory.dt_bias;
    float rate = -expf (a_log.get (a_log.at (part.head)));
    float shift[2] = { bias.get (bias.at (part.head, part.channel (0))),
                       bias.get (bias.at (part.head, part.channel (1))) };
    each_element ([&] (int j, int i) {
      float g = rate * fast_softplus (gamma.v[j][i] + shift[i / 2]);
      gamma.v[j][i] = !part.exists (j, i) ? 0 : g < least ? least : g;
    });
  }

  /* gamma_m, the last of the lower half, for the thread's tokens in block
     J.  */
  template <int level>
  SMX_INLINE float
  middle (int j, int h) const
  {
    if constexpr (level == 1)
      return gamma.v[j][2 * h];
    else
      {
        constexpr int blocks = level < 8 ? 1 : level / 8;
        int holder = level == 2   ? lane () & ~1
                     : level == 4 ? (lane () & ~3) + 1
                                  : lane () | 3;
        int block = level < 8 ? j : j / (2 * blocks) * 2 * blocks + blocks - 1;
        return __shfl_sync (all_lanes, gamma.v[block][2 * h + 1], holder);
      }
  }

  SMX_INLINE float
  last (int h) const
  {
    return __shfl_sync (all_lanes, gamma.v[7][2 * h + 1], lane () | 3);
  }

  template <int level>
  SMX_INLINE static bool
  is_sink (int j, int i)
  {
    return level >= 8 ? 8 * j & level : (2 * (lane () & 3) + i % 2) & level;
  }

  /* From operand BLOCK of q, k and kappa.  */
  template <int level>
  SMX_INLINE ScaledBlock
  scaled (int block, uint4 queries, uint4 keys, uint4 gains) const
  {
    ScaledBlock result;
    SMX_UNROLL
    for (int own = 0; own < 4; own++)
      {
        int half = own / 2, j = 2 * block + half, h = own % 2;
        float *factor = &result.factor[half][2 * h];
        factor[0] = factor[1] = 1;
        if constexpr (level > 0)
          {
            float m = middle<level> (j, h);
            factor[0] = fast_exp2 (-fabsf (gamma.v[j][2 * h] - m));
            factor[1] = fast_exp2 (-fabsf (gamma.v[j][2 * h + 1] - m));
          }
        auto pair_of = [&] (uint4 m) {
          return unpack<T> (half ? (h ? m.w : m.z) : (h ? m.y : m.x));
        };
        float2 key = pair_of (keys), gain = pair_of (gains);
        float2 query = pair_of (queries);
        result.a[half][h]
            = pack<T> ((is_sink<level> (j, 0) ? key.x : gain.x) * factor[0],
                       (is_sink<level> (j, 1) ? key.y : gain.y) * factor[1]);
        result.b[half][h] = pack<T> (query.x * factor[0], query.y * factor[1]);
      }
    return result;
  }
};

SMX_INLINE uint4
as_operand (const uint32_t (&block)[2][2])
{
  return { block[0][0], block[0][1], block[1][0], block[1][1] };
}

}

#endif
