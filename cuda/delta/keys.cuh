/* A chunk's q, k, kappa and gamma in registers, a team to a panel: rows are
   channels and columns are tokens.

   exp (gamma_t - gamma_u) is a product of two factors of at most 1, through
   the point m where t and u first fall into different halves of an aligned
   block.  So each size of a half, a `level', has its own scaled operands

       upper half:  a = k exp (gamma - gamma_m)      b = q exp (gamma -
   gamma_m) lower half:  a = kappa exp (gamma_m - gamma)  b = 0

   and its entries of M and Q are those of a^T a and b^T a.  Level 0 is Q's
   diagonal.  */

#ifndef SMX_DELTA_KEYS_CUH
#define SMX_DELTA_KEYS_CUH

#include "cuda/delta/family.cuh"

namespace smx::delta
{

constexpr int block_tokens = 16;

SMX_INLINE int
next_level (int level)
{
  return level == 0 ? 1 : 2 * level;
}

SMX_INLINE bool
in_level (int level, int t, int u)
{
  int differing = t ^ u;
  return ((t & level) == level) & (differing >= level)
         & (differing < next_level (level));
}

/* Whether a level has entries in a 16 x 16 block.  */
SMX_INLINE bool
reaches_block (int level, int sinks, int sources)
{
  return level < block_tokens
             ? sinks == sources
             : in_level (level, block_tokens * sinks, block_tokens * sources);
}

SMX_INLINE uint32_t
pair_mask (bool first, bool second)
{
  return 0xffffU * first | 0xffff0000U * second;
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
  float series = e * (1 - e * (0.5F - e * (1.0F / 3)));
  return fmaxf (x, 0) + choose (e < 0.03F, series, __logf (1 + e));
}

/* The tokens and channels that a thread holds.  */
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
    return (team_column (j) + i % 2 < chunk.rows) & (channel (0) < memory.K);
  }
};

/* In shared memory: a chunk's inputs as they lie, [token][channel].  A panel
   of f32 takes two tiles.  */
template <int panels> struct Arrival
{
  Tile q[panels], k[panels], kappa[2 * panels], log_decay[2 * panels];
  /* For each token; those of q, k and kappa multiply the raw q, k and k.  */
  alignas (16) float q_factor[tile_size], k_factor[tile_size],
      kappa_factor[tile_size], head_decay[tile_size];

  SMX_INLINE static void
  fetch_rows (Tile *tiles, const Rows &rows, const Part &part, int owner)
  {
    int count = rows.width > part.memory.K ? 2 * panels
                : rows.width > 0           ? panels
                                           : 0;
    Window window = rows.window (part.chunk, owner);
#pragma unroll 1
    for (int tile = 0; tile < count; tile++)
      fetch_tile<panels * team_size> (tiles[tile], window.panel (tile));
  }

  /* Ends with a barrier.  */
  template <typename T>
  SMX_INLINE void
  receive (const Part &part)
  {
    const Memory &memory = part.memory;
    int t = threadIdx.x, group = part.head / memory.heads_per_group;
    fetch_rows (q, memory.q, part, group);
    fetch_rows (k, memory.k, part, group);
    fetch_rows (kappa, memory.kappa, part, part.head);
    fetch_rows (log_decay, memory.log_decay, part, part.head);
    auto scalar = [&] (const View &view, int owner, float otherwise) {
      return view.data && t < part.chunk.rows ? view.get<T> (
                 view.at (part.chunk.batch, part.chunk.start + t, owner))
                                              : otherwise;
    };
    if (t < tile_size)
      {
        float of_q = scalar (memory.q_factor, group, 1),
              of_k = scalar (memory.k_factor, group, 1);
        float beta = scalar (memory.beta, part.head, 1),
              decay = scalar (memory.head_decay, part.head, 0);
        q_factor[t] = of_q * memory.scale;
        k_factor[t] = of_k;
        kappa_factor[t] = beta * of_k;
        head_decay[t] = decay;
      }
    await_copies ();
    __syncthreads ();
  }

  /* The team's panel of what came from ROWS, transposed.  */
  template <typename T>
  SMX_INLINE static Accumulator
  read (Tile *tiles, const Rows &rows, const Part &part)
  {
    if (rows.width == part.memory.K)
      return widen<T> (load_transposed (tiles[part.panel]));
    Accumulator values;
    each_element ([&] (int j, int i) {
      int channel = part.channel (i / 2);
      uint4 &cell = tiles[channel / 32].cell (team_column (0) + i % 2,
                                              channel % 32 / 4);
      values.v[j][i]
          = reinterpret_cast<const float *> (&cell + 64 * j)[channel % 4];
    });
    return values;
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

  /* Leaves kappa in GAINS too, before it is rounded.  */
  template <int panels>
  SMX_INLINE
  Keys (const Part &part, Arrival<panels> &in, Accumulator &gains)
  {
    const Memory &memory = part.memory;
    if (memory.log_decay.width > 0)
      gamma = in.template read<T> (in.log_decay, memory.log_decay, part);
    else
      each_element ([&] (int j, int i) {
        gamma.v[j][i] = in.head_decay[team_column (j) + i % 2];
      });
    if (memory.a_log.data && part.channel (0) < memory.K)
      activate_decay (part);
    each_element (
        [&] (int j, int i) { gamma.v[j][i] = floored_log2 (gamma.v[j][i]); });
    accumulate_rows<false> (gamma);

    q = narrow<T> (scale_columns (
        widen<T> (load_transposed (in.q[part.panel])), in.q_factor));
    Fragment raw = load_transposed (in.k[part.panel]);
    k = narrow<T> (scale_columns (widen<T> (raw), in.k_factor));
    gains = memory.kappa.width > 0
                ? in.template read<T> (in.kappa, memory.kappa, part)
                : scale_columns (widen<T> (raw), in.kappa_factor);
    kappa = narrow<T> (gains);
  }

  SMX_INLINE void
  activate_decay (const Part &part)
  {
    constexpr float least = -13.815510557964274F; /* ln 1e-6 */
    const View &a_log = part.memory.a_log, &bias = part.memory.dt_bias;
    float rate = rate_of (a_log.get (a_log.at (part.head)));
    float shift[2] = { bias.get (bias.at (part.head, part.channel (0))),
                       bias.get (bias.at (part.head, part.channel (1))) };
    each_element ([&] (int j, int i) {
      float g = rate * fast_softplus (gamma.v[j][i] + shift[i / 2]);
      gamma.v[j][i]
          = choose (part.exists (j, i), choose (g < least, least, g), 0);
    });
  }

  /* gamma_m, the last of the lower half, for the thread's tokens in block
     J.  */
  SMX_INLINE float
  middle (int level, int j, int h) const
  {
    int holder = level == 2 ? lane () & ~1 : lane () | 3;
    holder = level == 4 ? holder - 2 : holder;
    holder = level < 2 ? lane () : holder;
    float held = gamma.v[3][2 * h + 1];
    held = choose (level <= 16, gamma.v[(j & ~3) + 1][2 * h + 1], held);
    held = choose (level <= 8, gamma.v[j & ~1][2 * h + 1], held);
    held = choose (level <= 4, gamma.v[j][2 * h + 1], held);
    held = choose (level <= 1, gamma.v[j][2 * h], held);
    return __shfl_sync (all_lanes, held, holder);
  }

  SMX_INLINE float
  last (int h) const
  {
    return __shfl_sync (all_lanes, gamma.v[7][2 * h + 1], lane () | 3);
  }

  SMX_INLINE static bool
  is_sink (int level, int j, int i)
  {
    return (team_column (j) + i % 2) & level;
  }

  /* From operand BLOCK of q, k and kappa.  */
  SMX_INLINE ScaledBlock
  scaled (int level, int block, uint4 queries, uint4 keys, uint4 gains) const
  {
    ScaledBlock result;
    SMX_UNROLL
    for (int own = 0; own < 4; own++)
      {
        int half = own / 2, j = 2 * block + half, h = own % 2;
        float m = middle (level, j, h), *factor = &result.factor[half][2 * h];
        SMX_UNROLL
        for (int i = 0; i < 2; i++)
          factor[i] = fast_exp2 (
              choose (is_sink (level, j, i), 1, level > 0 ? -1 : 0)
              * (gamma.v[j][2 * h + i] - m));
        auto part = [&] (uint4 of) {
          return half ? (h ? of.w : of.z) : (h ? of.y : of.x);
        };
        uint32_t sinks
            = pair_mask (is_sink (level, j, 0), is_sink (level, j, 1));
        float2 a = unpack<T> ((part (keys) & sinks) | (part (gains) & ~sinks));
        float2 b = unpack<T> (part (queries) & (level > 0 ? sinks : ~0U));
        result.a[half][h] = pack<T> (a.x * factor[0], a.y * factor[1]);
        result.b[half][h] = pack<T> (b.x * factor[0], b.y * factor[1]);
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
