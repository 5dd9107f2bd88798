/* A chunk's q, k, kappa and decays on their way into a block that owns one
   chunk of one head.  */

#ifndef SMX_DELTA_INPUTS_CUH
#define SMX_DELTA_INPUTS_CUH

#include "cuda/common/activations.cuh"
#include "cuda/delta_rule/chunk.cuh"
#include "cuda/tiles/block.cuh"

namespace smx::delta
{

/* What normalises a q or k whose squares have the sum SQUARES.  */
SMX_INLINE float
norm_factor (const Scan &scan, float squares)
{
  float factor = rsqrtf (squares + scan.eps);
  factor = choose (scan.eps == 0 && factor > largest_norm_factor,
                   largest_norm_factor, factor);
  return choose (scan.normalised, factor, 1);
}

/* One chunk of one head.  */
struct Task
{
  const Scan &scan;
  Chunk chunk;
  int index; /* in [chunks,H] */
  int head, group;

  SMX_INLINE
  Task (const Scan &scan, const Chunk &chunk, int head)
      : scan (scan), chunk (chunk), index (chunk.index * scan.H + head),
        head (head), group (scan.heads_per_group.quotient (head))
  {
  }

  /* With each sequence's chunks numbered from its end if REVERSE.  */
  SMX_INLINE static Task
  numbered (const Scan &scan, int number, bool reverse = false)
  {
    int chunk = scan.H.quotient (number);
    Sequence sequence = scan.time.sequence_of_chunk (chunk);
    int later = sequence.first_chunk + sequence.chunks - 1 - chunk;
    if (reverse && later >= 0)
      chunk = sequence.first_chunk + later;
    return { scan, sequence.chunk (chunk), scan.H.remainder (number) };
  }

  SMX_INLINE bool
  is_spare () const
  {
    return chunk.rows <= 0;
  }

  SMX_INLINE int64_t
  offset (const View &scalars, int token) const
  {
    return scalars.at (chunk.batch, chunk.start + token, head);
  }

  /* Zero past the chunk's end.  */
  template <typename T>
  SMX_INLINE float
  scalar (const View &scalars, int token) const
  {
    return scalars.read<T> (offset (scalars, token), token < chunk.rows);
  }

  /* A warp takes q, k, the log decay or kappa into the cache.  */
  SMX_INLINE void
  prefetch_input (int which) const
  {
    const Rows &rows = which == 0   ? scan.q
                       : which == 1 ? scan.k
                       : which == 2 ? scan.log_decay
                                    : scan.kappa;
    prefetch_tiles (rows, chunk, which < 2 ? group : head);
  }

  /* What multiplies the given kappa, or else k.  */
  template <typename T>
  SMX_INLINE float
  beta (int token) const
  {
    return scalar<T> (scan.beta, token) + float (!scan.beta.data);
  }

  SMX_INLINE float
  bias (int channel) const
  {
    const View &bias = scan.dt_bias;
    return bias.read<bf16> (bias.at (head, channel), channel < scan.K);
  }
};

/* Rows of 16-bit elements, which take the first half, or of f32.  Of each 16
   f32, eight lie in each half, just where the 16 narrow ones would, so a warp
   can replace a block with anything of the same size.  */
template <int panels> struct Channels
{
  Tile halves[2][panels];
};

/* Token t goes to row t of the tiles, or to permuted_row (t) if PERMUTED.  */
template <int threads, bool permuted, int panels>
SMX_INLINE void
fetch_narrow (Tile (&tiles)[panels], Window from)
{
  each_own_vector<threads> ([&] (int, int token, int vector) {
    const uint16_t *source = from.at (token, 8 * vector);
    int room = token < from.rows ? from.columns - 8 * vector : 0;
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      copy_async (&tiles[panel].vector (
                      permuted ? permuted_row (token) : token, vector),
                  source + panel * tile_size, panel * tile_size < room);
  });
}

/* From panel FIRST on.  */
template <int threads, bool permuted, int panels>
SMX_INLINE void
fetch_channels (Channels<panels> &to, const Rows &rows, const Task &task,
                int first = 0)
{
  if (rows.width == 0)
    return;
  bool wide = task.scan.is_wide (rows);
  Window from = rows.window (task.chunk, task.head).panel (first << wide);
  if (wide)
    {
      SMX_UNROLL
      for (int run = 0; run < 2 * panels; run++)
        each_own_vector<threads> ([&] (int, int token, int vector) {
          int column = run * tile_size + 8 * vector;
          copy_async (&to.halves[vector >> 1 & 1][run / 2].vector (
                          permuted ? permuted_row (token) : token,
                          run % 2 * 4 + vector / 4 * 2 + vector % 2),
                      from.at (token, 8 * vector) + run * tile_size,
                      token < from.rows && column < from.columns);
        });
    }
  else
    fetch_narrow<threads, permuted> (to.halves[0], from);
}

/* The f32 in ROW and channel 16 STEP + 8 HALF + REST of a panel.  */
template <int panels>
SMX_INLINE const float &
wide_element (Channels<panels> &channels, int panel, int row, int step,
              int half, int rest)
{
  return reinterpret_cast<const float *> (
      &channels.halves[half][panel].vector (row,
                                            2 * step + rest / 4))[rest % 4];
}

/* -exp (a_log).  */
SMX_INLINE float
head_rate (const Task &task)
{
  const View &a_log = task.scan.a_log;
  return rate_of (a_log.read<bf16> (a_log.at (task.head)));
}

/* From the decay's input plus its bias, or zero unless the token EXISTS.  */
SMX_INLINE float
activated_log_decay (const Scan &scan, float rate, float biased, bool exists)
{
  float least = scan.has_gain ? least_kdn_log_decay : -INFINITY;
  float g = rate * fast_softplus (biased);
  return choose (exists, choose (g < least, least, g), 0);
}

/* The same where the decay is bounded.  */
SMX_INLINE float
bounded_log_decay (const Scan &scan, float rate, float biased, bool exists)
{
  return choose (exists, -scan.decay_bound * fast_sigmoid (-rate * biased), 0);
}

/* Calls USE with whichever of those two the scan needs, if any.  */
template <typename Use>
SMX_INLINE void
with_activation (const Scan &scan, float rate, Use use)
{
  if (scan.a_log.data && scan.decay_bound > 0)
    use ([&] (float biased, bool exists) {
      return bounded_log_decay (scan, rate, biased, exists);
    });
  else if (scan.a_log.data)
    use ([&] (float biased, bool exists) {
      return activated_log_decay (scan, rate, biased, exists);
    });
}

SMX_INLINE Block
exponentials (Block logs)
{
  each_in_block ([&] (int h, int i) {
    logs.at (h, i) = fast_exp2 (log2_e * logs.at (h, i));
  });
  return logs;
}

}

#endif
