/* What the two Mambas' first and last kernels share: gamma, w and e from a
   token's scalars, and their gradients.  A warp owns one chunk of one head,
   and a lane two adjacent tokens.  */

#ifndef SMX_SSD_PREPARE_CUH
#define SMX_SSD_PREPARE_CUH

#include "cuda/ssd/plan.cuh"

namespace smx
{

constexpr int token_warps = 8;
constexpr int token_threads = 32 * token_warps;

inline int64_t
blocks_for_warps (int64_t warps)
{
  return smx_ceil_div (warps, token_warps);
}

SMX_INLINE int
global_warp ()
{
  return blockIdx.x * token_warps + threadIdx.x / 32;
}

/* For step sizes, whose errors add up in Mamba-3's phase.  */
SMX_INLINE float
softplus (float x)
{
  return (x > 0 ? x : 0) + log1pf (expf (-fabsf (x)));
}

/* A value for each of a lane's tokens.  */
struct alignas (8) Two
{
  float at[2];

  SMX_INLINE static Two &
  in (float *tokens)
  {
    return reinterpret_cast<Two *> (tokens)[lane ()];
  }
};

struct TokenGradients
{
  Two log_decay, w, e;
};

struct ChunkHead
{
  int index, head;
  Sequence sequence;
  Chunk chunk;

  SMX_INLINE static bool
  exists (const Scan &scan, int index = global_warp ())
  {
    return index < scan.time.used_chunks () * scan.H;
  }

  SMX_INLINE explicit ChunkHead (const Scan &scan, int index = global_warp ())
      : index (index), head (scan.H.remainder (index)),
        sequence (scan.time.sequence_of_chunk (scan.H.quotient (index))),
        chunk (sequence.chunk (scan.H.quotient (index)))
  {
  }

  SMX_INLINE bool
  has (int i) const
  {
    return 2 * lane () + i < chunk.rows;
  }

  template <typename T>
  SMX_INLINE void
  write_weights (const Scan &scan, Two log_decay, Two w, Two e) const
  {
    SMX_UNROLL
    for (float &g : log_decay.at)
      g = floored_log2 (g);
    float pair = log_decay.at[0] + log_decay.at[1];
    float before = exclusive_sum<false> (pair);
    Weights &weights = scan.weights[index];
    Two gamma = { { before + log_decay.at[0], before + pair } };
    float last = __shfl_sync (all_lanes, gamma.at[1], 31);
    weights.to_state.write<T> (w.at[0] * fast_exp2 (last - gamma.at[0]),
                               w.at[1] * fast_exp2 (last - gamma.at[1]),
                               fast_exp2 (last));
    if (scan.from_state)
      scan.from_state[index].write<T> (
          fast_exp2 (gamma.at[0]), fast_exp2 (gamma.at[1]), fast_exp2 (last));
    Two::in (weights.gamma) = gamma;
    Two::in (weights.w) = w;
    Two::in (weights.e) = e;
  }

  /* D is [H] or [H,P].  The first chunk's warps do it.  */
  SMX_INLINE void
  write_skips (const Scan &scan, const View &d) const
  {
    for (int p = lane (); p < scan.slices * tile_size && chunk.index == 0;
         p += 32)
      {
        Skip *skip = scan.skips + head * scan.slices + p / tile_size;
        skip->d[p % tile_size] = p < scan.P ? d.get (d.at (head, p)) : 0;
        skip[scan.H * scan.slices].d[p % tile_size] = 0;
      }
  }

  /* Takes the first of what `gradients' reads into the cache.  */
  SMX_INLINE static void
  prefetch_sums (const Scan &scan, const ChunkSums *sums)
  {
    if (lane () > 0)
      return;
    prefetch_bulk (sums + int64_t (global_warp ()) * scan.slices,
                   sizeof (ChunkSums));
    prefetch_bulk (scan.weights + global_warp (), offsetof (TokenWeights, e));
  }

  /* A log decay's gradient is the sum of the terms that it decays: those
     from an earlier x or S to a y of its token or later, or to the next S.  */
  SMX_INLINE TokenGradients
  gradients (const Scan &scan, ChunkSums *all_sums) const
  {
    Weights &weights = scan.weights[index];
    Two gamma = Two::in (weights.gamma), w = Two::in (weights.w);
    float last = weights.gamma[tile_size - 1], s_dot_ds = 0;
    TokenGradients result = {};
    Two net = {}, via_state = {};
#pragma unroll 1
    for (int part = 0; part < scan.parts; part++)
#pragma unroll 1
      for (int slice = 0; slice < scan.slices; slice++)
        {
          ChunkSums &sums
              = all_sums[part * scan.items + index * scan.slices + slice];
          Two dy_dot_y = Two::in (sums.dy_dot_y),
              dw_chunk = Two::in (sums.dw_chunk);
          Two dw_state = Two::in (sums.dw_state);
          Two de = Two::in (sums.de);
          SMX_UNROLL
          for (int i = 0; i < 2; i++)
            {
              float to_state = dw_state.at[i] * fast_exp2 (last - gamma.at[i]);
              net.at[i] += dy_dot_y.at[i] - w.at[i] * dw_chunk.at[i];
              via_state.at[i] += w.at[i] * to_state;
              result.w.at[i] += dw_chunk.at[i] + to_state;
              result.e.at[i] += de.at[i];
            }
          s_dot_ds += sums.s_dot_ds[lane () % 4];
        }
    float others = exclusive_sum<true> (net.at[0] + net.at[1])
                   + exclusive_sum<false> (via_state.at[0] + via_state.at[1])
                   + fast_exp2 (last) * row_sum (s_dot_ds);
    result.log_decay = { { others + net.at[1] + net.at[0],
                           others + net.at[1] + via_state.at[0] } };
    return result;
  }

  /* This chunk's term of the gradient of a d of shape [H], in lane 0.  */
  SMX_INLINE float
  skip_gradient (const Scan &scan, const ChunkSums *sums) const
  {
    float sum = 0;
#pragma unroll 1
    for (int slice = 0; slice < scan.slices && lane () < 4; slice++)
      sum += sums[index * scan.slices + slice].dy_dot_x[lane ()];
    return row_sum (sum);
  }
};

/* In shared memory: a block's share of COUNT tensors [B,T,H].  Its warps have
   neighbouring heads, so it reads and writes them together, a few tokens at a
   time.  */
template <int count> struct TokenTable
{
  alignas (16) float values[count][token_warps][tile_size + 4]; /* for banks */

  /* This warp's tokens.  */
  SMX_INLINE float *
  of (int tensor)
  {
    return values[tensor][threadIdx.x / 32];
  }

  /* By the whole block, and so is write.  Zero past a chunk's end.  */
  template <typename T>
  SMX_INLINE void
  read (const Scan &scan, const View (&from)[count])
  {
    each_column (scan, from,
                 [] (float *values, const View &view, int64_t at, int rows) {
                   values[0] = view.read<T> (at, rows > 0);
                   values[32]
                       = view.read<T> (at + 32 * view.strides[1], rows > 32);
                 });
    __syncthreads ();
  }

  template <typename T>
  SMX_INLINE void
  write (const Scan &scan, const View (&to)[count])
  {
    __syncthreads ();
    each_column (scan, to,
                 [] (float *values, const View &view, int64_t at, int rows) {
                   if (rows > 0)
                     view.set<T> (at, values[0]);
                   if (rows > 32)
                     view.set<T> (at + 32 * view.strides[1], values[32]);
                 });
  }

private:
  /* A thread has two tokens, 32 apart.  VISIT gets the first's places, and the
     rows from there on.  */
  template <typename Visit>
  SMX_INLINE void
  each_column (const Scan &scan, const View (&views)[count], Visit visit)
  {
    int warp = threadIdx.x % token_warps;
    int index = blockIdx.x * token_warps + warp;
    if (!ChunkHead::exists (scan, index))
      return;
    ChunkHead own (scan, index);
    int token = threadIdx.x / token_warps;
    SMX_UNROLL
    for (int i = 0; i < count; i++)
      visit (values[i][warp] + token, views[i],
             views[i].at (own.chunk.batch, own.chunk.start + token, own.head),
             own.chunk.rows - token);
  }
};

/* A chunk's terms of the gradients of a head's scalar parameters.  */
struct HeadGradients
{
  float dt_bias, d, a_log;
};

inline const float *
floats_at (const void *records, size_t offset)
{
  return advanced (static_cast<const float *> (records),
                   int64_t (offset / sizeof (float)));
}

inline ChunkSum
sum_of_scalars (const seqmix_tensor &to, const HeadGradients *terms,
                size_t offset)
{
  return { view_of (to), floats_at (terms, offset), 1, 1,
           sizeof (HeadGradients) / sizeof (float) };
}

inline ChunkSum
sum_of_skips (const seqmix_tensor &to, const HeadGradients *terms,
              const Scan &scan, const Gradients &out)
{
  if (to.rank < 2)
    return sum_of_scalars (to, terms, offsetof (HeadGradients, d));
  return { view_of (to), floats_at (out.skips, 0), scan.P, 1,
           scan.slices * tile_size };
}

/* The tensors that both Mambas have.  Backward, Y is the gradient.  */
template <typename Args>
void
set_rows (Plan &plan, const Args &args, const Args *grads)
{
  Scan &scan = plan.scan;
  scan.skips_by_column = args.d.rank == 2;
  scan.q = plan.read_rows (args.c);
  scan.k = plan.read_rows (args.b);
  scan.x = plan.read_rows (args.x);
  scan.z = plan.read_rows (args.z);
  scan.y = grads ? plan.read_rows (grads->y) : plan.write_rows (args.y);
}

template <typename Args>
Gradients
take_gradients (Plan &plan, const Args &grads)
{
  const Scan &scan = plan.scan;
  return { plan.write_rows (grads.c),
           plan.write_rows (grads.b),
           plan.write_rows (grads.x),
           plan.write_rows (grads.z),
           plan.take<ChunkSums> (scan.parts * scan.items),
           grads.d.rank == 2 ? plan.take<Skip> (scan.items) : nullptr,
           {},
           nullptr };
}

}

#endif
