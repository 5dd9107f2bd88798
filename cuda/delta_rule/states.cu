/* The delta rule's state passing and outputs: the recurrence over chunks, with
   the state in f32 registers as [V][K].  In reverse it carries the state's
   gradient:

       dR = P^T dY + Z dS                                  the gradient of V
       dS <- exp (gamma_last) dS + (q exp gamma)^T dY - (k exp gamma)^T dR

   A block owns one head of one sequence, with a warpgroup for each of one or
   two slices of V.  The next chunks arrive meanwhile, in a ring of as many
   stages as fit.

   In f16, a state or an R that overflows turns the state's row into NaN for
   good.  The block then runs its sequence again, and goes token by token from
   that chunk on.  Data that fit pay nothing for this.  */

#include "cuda/delta_rule/recurrent.cuh"

namespace smx::delta
{
namespace
{

constexpr int most_warpgroups = 2, most_stages = 3;

/* Posting costs a fence, so the reverse pass does it for so many at once.  */
constexpr int posted_together = 8;

template <int panels> struct alignas (1024) Stage
{
  union
  {
    Readout<panels> readout;
    Tile t[2]; /* in the pass for states */
  };
  Tile values[most_warpgroups]; /* v or dy; then y or dv */
  Transition<panels> transition;
};

template <int panels> struct Layout
{
  uint64_t mbarriers[most_stages];
  int finite_steps[4 * most_warpgroups]; /* of each warp */
  Stage<panels> stages[most_stages];     /* as many as are allocated */
};

static_assert (sizeof (Layout<2>) - 2 * sizeof (Stage<2>)
               <= least_shared_bytes);

struct Job
{
  Scan scan;
  Operands operands;
  int stages;
  /* Of wy.cu, or in reverse of this pass for backward.cu.  */
  Progress progress;
};

#if SMX_HAS_TILES

/* The warps that run fetch_two.  */
constexpr int wy_fetchers = SMX_HAS_WGMMA ? 1 : 4;

/* The objects have arrived once the mbarrier says so and the thread's copies
   are complete.  */
template <typename First, typename Second>
SMX_INLINE void
fetch_two ([[maybe_unused]] uint64_t *mbarrier, First &first,
           const First &first_source, Second &second,
           const Second &second_source)
{
#if SMX_HAS_WGMMA
  if (threadIdx.x == 0)
    {
      expect_bytes (mbarrier, sizeof first + sizeof second);
      copy_bulk (&first, &first_source, sizeof first, mbarrier);
      copy_bulk (&second, &second_source, sizeof second, mbarrier);
    }
#else
  if (threadIdx.x < warpgroup_size)
    {
      fetch_object<warpgroup_size> (first, &first_source);
      fetch_object<warpgroup_size> (second, &second_source);
    }
#endif
}

/* Column t of FRAGMENT goes to column permuted_row (t).  */
SMX_INLINE void
save_permuted (Tile &global, const Fragment &fragment)
{
  SMX_UNROLL
  for (int own = 0; own < 4; own++)
    {
      int odd = own / 2, h = own % 2;
      global.vector (own_row (h), 4 * odd + (lane () & 3))
          = { fragment.v[odd][h], fragment.v[2 + odd][h],
              fragment.v[4 + odd][h], fragment.v[6 + odd][h] };
    }
}

template <typename T, int panels, Pass pass> struct ChunkRecurrence
{
  static constexpr bool reverse = pass == Pass::reverse;
  static constexpr bool may_overflow = std::is_same_v<T, f16>;

  const Scan &scan;
  const Operands &operands;
  const Progress &progress;
  Layout<panels> &shared;
  int stages;
  Sequence sequence;
  int head, warpgroup, slice;
  Accumulator state[panels];
  int prepared_steps; /* as far as this warp knows */

  SMX_INLINE Chunk
  chunk_at (int step) const
  {
    return sequence.chunk (sequence.first_chunk
                           + (reverse ? sequence.chunks - 1 - step : step));
  }

  SMX_INLINE int64_t
  index_of (int step) const
  {
    return int64_t (chunk_at (step).index) * scan.H + head;
  }

  /* Calls VISIT (vector, its address, whether it exists) for the thread's
     share of the warpgroup's values.  */
  template <typename Visit>
  SMX_INLINE void
  each_value_vector (const Rows &rows, int step, int stage, Visit visit) const
  {
    Window window = rows.window (chunk_at (step), head).panel (slice);
    int first = threadIdx.x % warpgroup_size / 8, column = threadIdx.x % 8;
    constexpr int down = warpgroup_size / 8;
    uint16_t *address = window.data + first * window.stride + 8 * column;
    uint4 *vector
        = &shared.stages[stage].values[warpgroup].vector (first, column);
    int rows_left = 8 * column < window.columns ? window.rows - first : 0;
    SMX_UNROLL
    for (int below = 0; below < tile_size;
         below += down, address += down * window.stride)
      visit (vector[8 * below], address, below < rows_left);
  }

  SMX_INLINE void
  fetch (int step, int stage)
  {
    if (step < sequence.chunks)
      {
        if (!reverse && step >= prepared_steps
            && warp_in_block () < wy_fetchers)
          prepared_steps = step
                           + progress.await (index_of (step), scan.H,
                                             sequence.chunks - step);
        Stage<panels> &to = shared.stages[stage];
        const auto &from
            = static_cast<const WyChunk<panels> *> (scan.wy)[index_of (step)];
        uint64_t *mbarrier = &shared.mbarriers[stage];
        if constexpr (pass == Pass::states)
          fetch_two (mbarrier, to.transition, from.transition, to.t,
                     scan.ut[index_of (step)].t);
        else
          fetch_two (mbarrier, to.transition, from.transition, to.readout,
                     from.readout);
        each_value_vector (operands.from, step, stage,
                           [] (uint4 &vector, uint16_t *address, bool exists) {
                             copy_async (&vector, address, exists);
                           });
      }
    commit_copies ();
  }

  /* A thread refills the very vectors that it has written out.  */
  SMX_INLINE void
  store_and_refill (int step, int stage)
  {
    if (pass != Pass::states)
      each_value_vector (
          operands.to, step, stage,
          [] (uint4 &vector, uint16_t *address, bool exists) {
            write_if (exists, reinterpret_cast<uint4 *> (address), vector);
          });
    fetch (step + stages, stage);
  }

  /* For the next chunk's copies, and for all warps to leave this one.  */
  SMX_INLINE void
  synchronize () const
  {
    if (stages == most_stages)
      await_copy_groups<most_stages - 2> ();
    else
      await_copy_groups<0> ();
    __syncthreads ();
  }

  SMX_INLINE Saved<panels> &
  saved (int step) const
  {
    return static_cast<Saved<panels> *> (
        scan.saved)[index_of (step) * scan.slices + slice];
  }

  SMX_INLINE bool
  saves () const
  {
    return pass != Pass::outputs && slice < scan.slices;
  }

  /* COUNT panels from FIRST on.  */
  template <int count>
  SMX_INLINE void
  save_rounded (int step, int first, const Fragment (&rounded)[count]) const
  {
    SpilledFragment *to = saved (step).states[reverse] + first;
    SMX_UNROLL
    for (int i = 0; i < 4 * count; i++)
      to[i / 4].operands[i % 4][threadIdx.x % warpgroup_size]
          = rounded[i / 4].operand (i % 4);
  }

  /* With one stage, there is no other to refill meanwhile.  */
  SMX_INLINE void
  refill_previous (int step, int stage)
  {
    if (step > 0 && stages > 1)
      store_and_refill (step - 1, (stage > 0 ? stage : stages) - 1);
  }

  /* Registers hold two rounded panels of the state at a time.  */
  static constexpr int at_once = panels > 2 ? 2 : panels;

  SMX_INLINE void
  round_state (Fragment (&rounded)[at_once], int first) const
  {
    SMX_UNROLL
    for (int i = 0; i < at_once; i++)
      rounded[i] = narrow<T> (state[first + i]);
  }

  /* Adds the terms of R, or dR, and of Y that hold those panels.  */
  SMX_INLINE void
  read_out (Stage<panels> &own, const Fragment (&rounded)[at_once], int first,
            Accumulator &residual, Accumulator &y) const
  {
    SMX_UNROLL
    for (int i = 0; i < at_once; i++)
      multiply<T, true> (residual, rounded[i],
                         reverse ? own.transition.z[first + i]
                                 : own.transition.k[first + i]);
    SMX_UNROLL
    for (int i = 0; i < at_once && pass == Pass::outputs; i++)
      multiply<T, true> (y, rounded[i], own.readout.q[first + i],
                         first + i > 0);
  }

  /* The very bits that `advance' would give, with the state left alone.  */
  SMX_INLINE Fragment
  chunkwise_outputs (Stage<panels> &own) const
  {
    Accumulator residual = widen<T> (load_transposed (own.values[warpgroup])),
                y;
    SMX_UNROLL
    for (int first = 0; first < panels; first += at_once)
      {
        Fragment rounded[at_once];
        round_state (rounded, first);
        begin_products (rounded, residual);
        read_out (own, rounded, first, residual, y);
        end_products ();
        await_products<0> (residual, rounded, y);
      }
    Fragment r = narrow<T> (residual);
    begin_products (r, y);
    multiply<T> (y, r, own.readout.p);
    end_products ();
    await_products<0> (y, r);
    return narrow<T> (y);
  }

  SMX_INLINE void
  advance_by_tokens (int step, int stage)
  {
    using Batch = TokenBatch<panels>;
    Stage<panels> &own = shared.stages[stage];
    static_assert (sizeof (Batch) <= offsetof (Transition<panels>, decay));
    Task task (scan, chunk_at (step), head);
    refill_previous (step, stage);
    if (saves ())
      {
        SavedState<panels>{ saved (step), reverse }.write_wide (state);
        if (threadIdx.x % warpgroup_size == 0)
          {
            scan.saved_wide[2 * (index_of (step) * scan.slices + slice)
                            + reverse]
                = true;
            scan.recurrent_gradients[task.index] = true;
          }
      }
    [[maybe_unused]] Fragment chunkwise = {};
    if constexpr (pass == Pass::outputs)
      chunkwise = chunkwise_outputs (own);
    TokenStep<panels> token_step = { state };
    reinterpret_cast<Batch &> (own.transition)
        .template each_token<T, reverse> (
            task, [&] (int t, const typename Batch::Token &token) {
              auto value = [&] (int h) -> T & {
                return reinterpret_cast<T *> (&own.values[warpgroup].vector (
                    t, own_row (h) / 8))[own_row (h) % 8];
              };
              RowPair given = { { float (value (0)), float (value (1)) } };
              RowPair found = reverse ? token_step.reverse (token, given)
                                      : token_step.forward (token, given);
              if constexpr (pass == Pass::outputs)
                found = token_step.times (token.q);
              __syncwarp ();
              if (pass != Pass::states && (lane () & 3) == 0)
                value (0) = T (found.at[0]), value (1) = T (found.at[1]);
            });
    if constexpr (pass == Pass::outputs)
      merge_outputs<T> (own.values[warpgroup], chunkwise,
                        own.transition.form.chunkwise_outputs);
    /* Bulk copies will write where the batch was.  */
    publish_tiles ();
  }

  /* Token by token if that is FORCED, or if the chunk needs it.  */
  SMX_INLINE void
  advance (int step, int stage, bool forced)
  {
    Stage<panels> &own = shared.stages[stage];
    Readout<panels> &readout = own.readout;
    Transition<panels> &transition = own.transition;
    Tile &value_tile = own.values[warpgroup];
    /* The shuffle tells the compiler that the branch is uniform.  */
    int recurrent
        = __shfl_sync (all_lanes, transition.form.recurrent | forced, 0);
    Fragment values = load_transposed (value_tile), rounded[at_once];
    round_state (rounded, 0);
    if (__builtin_expect (recurrent, 0))
      {
        advance_by_tokens (step, stage);
        return;
      }

    Accumulator residual, y;
    if constexpr (reverse)
      begin_products (rounded, values);
    else
      {
        residual = widen<T> (values);
        begin_products (rounded, residual);
      }
    if constexpr (reverse)
      multiply<T, true> (residual, values, readout.p, false);
    read_out (own, rounded, 0, residual, y);
    end_products ();
    /* The last products leave more time for it, unless states are saved.  */
    bool refills_late = pass == Pass::outputs && stages == most_stages;
    if (!refills_late)
      refill_previous (step, stage);
    if constexpr (panels > at_once)
      {
        await_products<0> (residual, rounded);
        if (saves ())
          save_rounded (step, 0, rounded);
        round_state (rounded, at_once);
        begin_products (rounded, residual);
        read_out (own, rounded, at_once, residual, y);
        end_products ();
      }
    TokenStep<panels>{ state }.decay (transition.decay);
    await_products<0> (residual, rounded);
    if (panels > at_once && saves ())
      save_rounded (step, at_once, rounded);

    Fragment r = narrow<T> (residual);
    begin_products (r, state);
    if constexpr (pass == Pass::outputs)
      multiply<T> (y, r, readout.p);
    SMX_UNROLL
    for (int part = 0; part < 2 && pass == Pass::states; part++)
      multiply<T> (y, r, own.t[part], part > 0);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        multiply<T> (state[panel], r,
                     reverse ? transition.k[panel] : transition.z[panel]);
        if constexpr (reverse)
          multiply<T> (state[panel], values, readout.q[panel]);
      }
    end_products ();
    if (refills_late)
      refill_previous (step, stage);
    if (panels == at_once && saves ())
      save_rounded (step, 0, rounded);
    await_products<0> (state, r);
    if constexpr (!reverse)
      {
        await_products<0> (y);
        r = narrow<T> (y);
      }
    if (saves ())
      save_permuted (saved (step).rows[reverse], r);
    if (pass != Pass::states)
      store_transposed (value_tile, r);
  }

  SMX_INLINE StatePart
  part_of (const View &states) const
  {
    return { states, sequence.index, head, slice, scan.V, scan.K };
  }

  SMX_INLINE void
  post_through (int step) const
  {
    int waiting = step % posted_together + 1;
    if ((waiting == posted_together || step == sequence.chunks - 1)
        && int (threadIdx.x) < waiting)
      progress.post (index_of (step - int (threadIdx.x)));
  }

  /* Goes token by token from step FIRST_FORCED on.  PARITIES has a bit for
     each stage's mbarrier.  Returns the number of steps that left this
     thread's rows finite.  */
  SMX_INLINE int
  run_sequence (int first_forced, int &parities)
  {
    for (int stage = 0; stage < stages; stage++)
      fetch (stage, stage);
    SMX_UNROLL
    for (Accumulator &panel : state)
      panel = {};
    read_state (state, part_of (operands.first));
    synchronize ();
    int stage = -1, finite_steps = 0;
    for (int step = 0; step < sequence.chunks; step++)
      {
        if (++stage == stages)
          stage = 0;
#if SMX_HAS_WGMMA
        await_mbarrier (&shared.mbarriers[stage], parities >> stage & 1);
#endif
        parities ^= 1 << stage;
        advance (step, stage, may_overflow && step >= first_forced);
        finite_steps += fabsf (state[0].v[0][0] + state[0].v[0][2]) < INFINITY;
        synchronize ();
        if constexpr (reverse)
          post_through (step);
        if (stages == 1)
          {
            store_and_refill (step, stage);
            synchronize ();
          }
      }
    if (sequence.chunks > 0 && stages > 1)
      store_and_refill (sequence.chunks - 1, stage);
    return finite_steps;
  }

  SMX_INLINE int
  least_in_block (int steps) const
  {
    steps = warp_min (steps);
    if (lane () == 0)
      shared.finite_steps[threadIdx.x / 32] = steps;
    __syncthreads ();
    for (unsigned warp = 0; warp < blockDim.x / 32; warp++)
      steps = min (steps, shared.finite_steps[warp]);
    return __shfl_sync (all_lanes, steps, 0);
  }

  SMX_INLINE void
  run ()
  {
#if SMX_HAS_WGMMA
    if (threadIdx.x < most_stages)
      init_mbarrier (&shared.mbarriers[threadIdx.x]);
    publish_tiles ();
#endif
    int first_forced = sequence.chunks, parities = 0;
    if constexpr (may_overflow)
      {
#pragma unroll 1
        for (int attempt = 0; attempt < 2; attempt++)
          {
            int finite_steps = run_sequence (first_forced, parities);
            if (attempt == 0)
              first_forced = least_in_block (finite_steps);
            if (first_forced == sequence.chunks)
              break;
          }
      }
    else
      run_sequence (first_forced, parities);
    write_state (part_of (operands.last), state);
  }
};

#endif

template <typename T, int panels, Pass pass>
__global__ void
__launch_bounds__ (most_warpgroups *warpgroup_size, 1)
    recur (const __grid_constant__ Job job)
{
#if SMX_HAS_TILES
  const Scan &scan = job.scan;
  if (pass == Pass::reverse)
    job.progress.admit_consumer ();
  int warpgroups = blockDim.x / warpgroup_size, block = blockIdx.x;
  int blocks_per_head = (scan.slices + warpgroups - 1) / warpgroups,
      own = block / blocks_per_head;
  int warpgroup = __shfl_sync (all_lanes, threadIdx.x / warpgroup_size, 0);
  ChunkRecurrence<T, panels, pass>{ scan,
                                    job.operands,
                                    job.progress,
                                    shared_memory<Layout<panels>> (),
                                    job.stages,
                                    scan.time.sequence (scan.H.quotient (own)),
                                    scan.H.remainder (own),
                                    warpgroup,
                                    block % blocks_per_head * warpgroups
                                        + warpgroup,
                                    {},
                                    0 }
      .run ();
  if (pass != Pass::reverse)
    job.progress.outlast_producer ();
#endif
}

}

/* Warpgroups that share a block read each chunk once, but share its tensor
   cores, so each gets a multiprocessor of its own where there are enough.  */
int
Plan::block_slices (const Overlap &overlap) const
{
  if (overlap.producers > 0)
    return overlap.block_slices;
  int64_t warpgroups = int64_t (scan.time.sequences) * scan.H * scan.slices;
  return warpgroups <= cuda->multiprocessors
             ? 1
             : int (smx_min (scan.slices, most_warpgroups));
}

template <Pass pass>
void
Plan::launch_pass (const Operands &operands, const Overlap &overlap,
                   const Progress &progress)
{
  int warpgroups = block_slices (overlap);
  int64_t blocks = int64_t (scan.time.sequences) * scan.H
                   * smx_ceil_div (scan.slices, warpgroups);
  with_shape (*call, [&] (auto type, auto panels) {
    int64_t bytes = sizeof (Layout<panels ()>);
    Job job = { scan, operands, most_stages, progress };
    while (bytes > cuda->most_shared_bytes)
      job.stages--, bytes -= int64_t (sizeof (Stage<panels ()>));
    launch_grid (recur<decltype (type), panels (), pass>,
                 { blocks, warpgroups * warpgroup_size, bytes, 1,
                   overlap.producers > 0 },
                 job);
  });
}

void
Plan::find_outputs (const Operands &operands, const Overlap &overlap)
{
  launch_pass<Pass::outputs> (operands, overlap, overlap.progress);
}

void
Plan::save_states (const Operands &operands, const Overlap &overlap)
{
  launch_pass<Pass::states> (operands, overlap, overlap.progress);
}

Progress
Plan::save_state_gradients (const Operands &operands, bool wanted)
{
  Progress progress = {};
  if (wanted)
    progress = take_progress (*this, chunk_heads (),
                              smx_ceil_div (scan.slices, block_slices ({})));
  launch_pass<Pass::reverse> (operands, {}, progress);
  return progress;
}

}
