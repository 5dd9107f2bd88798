/* The gradients of the chunks that are marked for it, token by token in f32.
   They replace what backward.cu wrote.  With S' a token's state after its
   decay, and dS the gradient of its state that comes from later tokens:

       dq = S' dy + kappa (u . dy)      d (-k) = S' dr
       dkappa = dS u + q (u . dy)

   The log decay's gradient is dS . S of the states before the chunk, for its
   first token.  From each token to the next it then changes by

       kappa (dS u) - q (S' dy) - k dk

   Every term there holds a decay, so strong decays give no cancellation.

   A block is one warpgroup, and takes many chunks in turn.  For each slice of
   V, it finds u and dr again (recurrent.cuh), and then gives each thread a
   channel, with its 64 elements of the state.  */

#include "cuda/delta_rule/recurrent.cuh"
#include "cuda/delta_rule/token_gradients.cuh"

namespace smx::delta
{
namespace
{

/* One token's, in a slice.  Padded against bank conflicts.  */
struct Values
{
  alignas (16) float at[tile_size + 4];
};

template <int panels> struct Layout
{
  TokenBatch<panels> batch;
  Values u[tile_size], dy[tile_size], dr[tile_size];
  float u_dot_dy[tile_size]; /* in this slice */
  float u_dot_dr[tile_size]; /* in all so far */
  TokenScalars scalars;
};

static_assert (sizeof (Layout<2>) <= least_shared_bytes);

#if SMX_HAS_TILES

/* A channel of the state or of its gradient, in a slice.  */
struct Channel
{
  float at[tile_size];

  SMX_INLINE void
  scale (float factor)
  {
    SMX_UNROLL
    for (float &element : at)
      element *= factor;
  }

  SMX_INLINE void
  add (float factor, const Values &values)
  {
    SMX_UNROLL
    for (int i = 0; i < tile_size; i++)
      at[i] += factor * values.at[i];
  }
};

template <typename Left, typename Right>
SMX_INLINE float
dot (const Left &left, const Right &right)
{
  float sums[4] = {};
  SMX_UNROLL
  for (int i = 0; i < tile_size; i++)
    sums[i % 4] += left.at[i] * right.at[i];
  return sums[0] + sums[1] + (sums[2] + sums[3]);
}

template <typename T, int panels> struct SliceGradients
{
  using Token = typename TokenBatch<panels>::Token;
  const Task &task;
  Layout<panels> &shared;
  /* Until all slices are in, log_decay holds the changes between tokens.  */
  StagedGradients<panels> &sums;
  int slice;

  SMX_INLINE float
  saved (bool reverse, int row, int channel) const
  {
    const Scan &scan = task.scan;
    int64_t own = int64_t (task.index) * scan.slices + slice;
    return SavedState<panels>{ static_cast<Saved<panels> *> (scan.saved)[own],
                               reverse }
        .template read<T> (scan.saved_wide[2 * own + reverse], row, channel);
  }

  SMX_INLINE void
  read_values (Values (&to)[tile_size], const Rows &rows) const
  {
    Window from = rows.window (task.chunk, task.head).panel (slice);
    each_own_vector<warpgroup_size> ([&] (int, int token, int vector) {
      uint4 bits = {};
      if (token < from.rows && 8 * vector < from.columns)
        bits = reinterpret_cast<const uint4 *> (from.data
                                                + token * from.stride)[vector];
      float2 *pairs = reinterpret_cast<float2 *> (to[token].at + 8 * vector);
      pairs[0] = unpack<T> (bits.x), pairs[1] = unpack<T> (bits.y);
      pairs[2] = unpack<T> (bits.z), pairs[3] = unpack<T> (bits.w);
    });
  }

  /* Replaces v with u, or in REVERSE finds dr.  */
  template <bool reverse>
  SMX_INLINE void
  find_values () const
  {
    Accumulator state[panels];
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      each_pair ([&] (int j, int h) {
        int channel = panel * tile_size + own_column (j);
        state[panel].v[j][2 * h] = saved (reverse, own_row (h), channel);
        state[panel].v[j][2 * h + 1]
            = saved (reverse, own_row (h), channel + 1);
      });
    TokenStep<panels> step = { state };
    shared.batch.template each_token<T, reverse> (
        task, [&] (int t, const Token &token) {
          const float *from = (reverse ? shared.dy : shared.u)[t].at;
          float *to = (reverse ? shared.dr : shared.u)[t].at;
          RowPair given = { { from[own_row (0)], from[own_row (1)] } };
          RowPair found = reverse ? step.reverse (token, given)
                                  : step.forward (token, given);
          __syncwarp ();
          if ((lane () & 3) == 0)
            to[own_row (0)] = found.at[0], to[own_row (1)] = found.at[1];
        });
  }

  SMX_INLINE Channel
  saved_channel (bool reverse, int channel) const
  {
    Channel result;
    SMX_UNROLL
    for (int row = 0; row < tile_size; row++)
      result.at[row] = saved (reverse, row, channel);
    return result;
  }

  /* A thread that is not ACTIVE only helps to read the tokens.  */
  SMX_INLINE void
  add_forward_terms (int channel, bool active) const
  {
    Channel state = saved_channel (false, channel);
    float change = 0;
    shared.batch.template each_token<T, false> (
        task, [&] (int t, const Token &token) {
          if (!active)
            return;
          int row = permuted_row (t);
          float dq = sums.q.at[row][channel],
                dk = sums.negated_k.at[row][channel],
                changes = sums.log_decay.at[row][channel] + change;
          state.scale (token.decay[channel]);
          float s_dy = dot (state, shared.dy[t]),
                s_dr = dot (state, shared.dr[t]);
          state.add (token.kappa[channel], shared.u[t]);
          change = -token.q[channel] * s_dy - token.negated_k[channel] * s_dr;
          sums.q.at[row][channel]
              = dq + s_dy + token.kappa[channel] * shared.u_dot_dy[t];
          sums.negated_k.at[row][channel] = dk + s_dr;
          sums.log_decay.at[row][channel] = changes;
        });
  }

  SMX_INLINE void
  add_reverse_terms (int channel, bool active) const
  {
    Channel gradient = saved_channel (true, channel);
    shared.batch.template each_token<T, true> (task, [&] (int t,
                                                          const Token &token) {
      if (!active)
        return;
      int row = permuted_row (t), next = permuted_row ((t + 1) % tile_size);
      float dkappa = sums.kappa.at[row][channel],
            changes = sums.log_decay.at[next][channel];
      float ds_u = dot (gradient, shared.u[t]);
      gradient.add (token.q[channel], shared.dy[t]);
      gradient.add (token.negated_k[channel], shared.dr[t]);
      gradient.scale (token.decay[channel]);
      sums.kappa.at[row][channel]
          = dkappa + ds_u + token.q[channel] * shared.u_dot_dy[t];
      if (t + 1 < task.chunk.rows)
        sums.log_decay.at[next][channel]
            = changes + token.kappa[channel] * ds_u;
    });
    if (active)
      sums.log_decay.at[permuted_row (0)][channel]
          += dot (gradient, saved_channel (false, channel));
  }

  SMX_INLINE void
  add (const Rows &y_gradient) const
  {
    constexpr int channels = panels * tile_size;
    __syncthreads ();
    read_values (shared.u, task.scan.v);
    read_values (shared.dy, y_gradient);
    find_values<false> ();
    find_values<true> ();
    __syncthreads ();
    if (int t = threadIdx.x; t < task.chunk.rows)
      {
        shared.u_dot_dy[t] = dot (shared.u[t], shared.dy[t]);
        shared.u_dot_dr[t] += dot (shared.u[t], shared.dr[t]);
      }
#pragma unroll 1
    for (int first = 0; first < channels; first += warpgroup_size)
      {
        int own = first + int (threadIdx.x);
        add_forward_terms (own % channels, own < channels);
        add_reverse_terms (own % channels, own < channels);
      }
  }
};

template <typename T, int panels>
SMX_INLINE void
replace_gradients (const Task &task, const Gradients &gradients,
                   StagedGradients<panels> &sums)
{
  auto &shared = shared_memory<Layout<panels>> ();
  constexpr int vectors = sizeof sums / sizeof (uint4);
  __syncthreads ();
  for (int i = threadIdx.x; i < vectors; i += warpgroup_size)
    reinterpret_cast<uint4 *> (&sums)[i] = {};
  shared.scalars.template read<T> (task);
  if (threadIdx.x < tile_size)
    shared.u_dot_dr[threadIdx.x] = 0;
#pragma unroll 1
  for (int slice = 0; slice < task.scan.slices; slice++)
    SliceGradients<T, panels>{ task, shared, sums, slice }.add (gradients.y);
  for (int channel = threadIdx.x; channel < panels * tile_size;
       channel += warpgroup_size)
    {
      float sum = 0;
      SMX_UNROLL
      for (int t = 0; t < tile_size; t++)
        {
          float &element = sums.log_decay.at[permuted_row (t)][channel];
          element = sum += element;
        }
    }
  write_token_gradients<T, warpgroup_size> (
      task, gradients, sums, shared.scalars,
      [&] (int token) { return shared.u_dot_dr[token]; });
}

#endif

/* Marks tend to run along a head, so blocks take its chunks in turn.  */
template <typename T, int panels>
__global__ void
__launch_bounds__ (warpgroup_size, 1)
    recurrent_gradients (const __grid_constant__ Scan scan,
                         const __grid_constant__ Gradients gradients,
                         int blocks)
{
#if SMX_HAS_TILES
  int chunks = scan.time.used_chunks (), count = chunks * scan.H;
  auto index_of
      = [&] (int own) { return own % chunks * scan.H + own / chunks; };
  /* Usually there is none.  The lanes look side by side to find that out.  */
  float marks = 0;
  for (int own = blockIdx.x + lane () * blocks; own < count;
       own += 32 * blocks)
    marks += scan.recurrent_gradients[index_of (own)];
  if (warp_sum (marks) == 0)
    return;
#pragma unroll 1
  for (int own = blockIdx.x; own < count; own += blocks)
    if (scan.recurrent_gradients[index_of (own)])
      replace_gradients<T> (Task::numbered (scan, int (index_of (own))),
                            gradients, own_staging<panels> (scan));
#endif
}

}

void
Plan::replace_marked_gradients (const Gradients &gradients)
{
  with_shape (*call, [&] (auto type, auto panels) {
    int blocks = staging_blocks (sizeof (StagedGradients<panels ()>));
    launch (recurrent_gradients<decltype (type), panels ()>, blocks,
            warpgroup_size, sizeof (Layout<panels ()>), scan, gradients,
            blocks);
  });
}

}
