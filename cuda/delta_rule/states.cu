/* The delta rule's state passing and outputs: the recurrence over chunks, with
   the state in f32 registers as [V][K].  In reverse it carries the state's
   gradient:

       dR = P^T dY + Z dS                                  the gradient of V
       dS <- exp (gamma_last) dS + (q exp gamma)^T dY - (k exp gamma)^T dR

   A block owns one head of one sequence, with a warpgroup for each of one or
   two slices of V.  The next chunks arrive meanwhile (ring.cuh).

   In f16, a state or an R that overflows turns the state's row into NaN for
   good.  The block then runs its sequence again, and goes token by token from
   that chunk on.  Data that fit pay nothing for this.  */

#include "cuda/delta_rule/recurrent.cuh"
#include "cuda/delta_rule/ring.cuh"

#include <climits>

namespace smx::delta
{
namespace
{

/* Posting costs a fence, so the reverse pass does it for so many at once.  */
constexpr int posted_together = 8;

struct Job
{
  Scan scan;
  Operands operands;
  int stages;
  int runs; /* in reverse, a block may have several */
  /* Of wy.cu, or in reverse of this pass for backward.cu.  */
  Progress progress;
};

#if SMX_HAS_TILES

constexpr int never = INT_MAX, turn_barrier = 2;

/* Column t of FRAGMENT goes to column permuted_row (t).  */
SMX_INLINE void
save_permuted (Tile &global, const Fragment &fragment)
{
  SMX_UNROLL
  for (int own = 0; own < 4; own++)
    {
      int j = own / 2 * 4, h = own % 2;
      global.vector (own_row (h), j + (lane () & 3))
          = { fragment.v[j][h], fragment.v[j + 1][h], fragment.v[j + 2][h],
              fragment.v[j + 3][h] };
    }
}

template <typename T, int panels, Pass pass>
struct ChunkRecurrence : Ring<panels, pass>
{
  using Base = Ring<panels, pass>;
  using Base::chunk_at, Base::index_of, Base::is_paired, Base::refill_previous;
  using Base::head, Base::sequence, Base::slice, Base::stages, Base::warpgroup;
  using Base::operands, Base::progress, Base::reverse, Base::scan,
      Base::shared;
  static constexpr bool may_overflow = std::is_same_v<T, f16>;

  Accumulator state[panels] = {};

  /* What this block alone reads, once and soon after it is written, can leave
     the cache without a trip to memory.  */
  SMX_INLINE void
  discard_chunk (int step) const
  {
    if (reverse || may_overflow || !progress.counts || !is_paired ()
        || scan.slices > most_warpgroups)
      return;
    if constexpr (pass == Pass::outputs)
      discard<2 * warpgroup_size> (Base::wy_at (step));
    else
      discard<2 * warpgroup_size> (scan.ut[index_of (step)].t);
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

  SMX_INLINE void
  save_rounded (int step, int panel, const Fragment &rounded) const
  {
    if (saves ())
      saved (step).states[reverse][panel].write (rounded);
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

  /* Ends a batch with the terms of R, or dR, that hold those panels.  Those of
     Y are a second.  */
  SMX_INLINE void
  read_out (Stage<panels> &own, const Fragment (&rounded)[at_once], int first,
            Accumulator &residual, Accumulator &y) const
  {
    SMX_UNROLL
    for (int i = 0; i < at_once; i++)
      multiply<T, true> (residual, rounded[i],
                         reverse ? own.transition.z[first + i]
                                 : own.transition.k[first + i]);
    end_products ();
    if constexpr (pass == Pass::outputs)
      {
        SMX_UNROLL
        for (int i = 0; i < at_once; i++)
          multiply<T, true> (y, rounded[i], own.readout.q[first + i],
                             first + i > 0);
        end_products ();
      }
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
    refill_previous (step, stage, Refill::early);
    refill_previous (step, stage, Refill::late);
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

  /* Ends a batch.  */
  SMX_INLINE void
  add_to_state (const Fragment &left, Tile (&keys)[panels])
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      multiply<T> (state[panel], left, keys[panel]);
    end_products ();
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

    /* Shared memory is slow to read while products run.  */
    float decays[at_once][2][8];
    SMX_UNROLL
    for (int j = 0; j < 8 * panels && panels == at_once; j++)
      {
        float2 pair = column_values (transition.decay, j);
        decays[j / 8][0][j % 8] = pair.x, decays[j / 8][1][j % 8] = pair.y;
      }
    Accumulator residual, y;
    if constexpr (reverse)
      begin_products (rounded, values);
    else
      {
        residual = widen<T> (values);
        begin_products (rounded, residual);
      }
    /* If the first warpgroup leads, each works while the other's products
       run.  */
    await_barrier (turn_barrier, 2 * warpgroup_size,
                   SMX_HAS_WGMMA && warpgroup == 1);
    if constexpr (reverse)
      multiply<T, true> (residual, values, readout.p, false);
    read_out (own, rounded, 0, residual, y);
    signal_barrier (turn_barrier, 2 * warpgroup_size,
                    SMX_HAS_WGMMA && warpgroup == 0 && is_paired ());
    refill_previous (step, stage, Refill::early);
    /* Stores are slow to leave, so they are spread over the step.  */
    save_rounded (step, 0, rounded[0]);
    if constexpr (panels > at_once)
      {
        save_rounded (step, 1, rounded[1]);
        await_products<0> (residual, rounded);
        round_state (rounded, at_once);
        begin_products (rounded, residual);
        read_out (own, rounded, at_once, residual, y);
        save_rounded (step, 2, rounded[0]);
      }
    if constexpr (panels > at_once)
      TokenStep<panels>{ state }.decay (transition.decay);
    SMX_UNROLL
    for (int panel = 0; panel < panels && panels == at_once; panel++)
      each_pair ([&] (int j, int h) {
        state[panel].v[j][2 * h] *= decays[panel][0][j];
        state[panel].v[j][2 * h + 1] *= decays[panel][1][j];
      });
    if constexpr (reverse)
      {
        begin_products (state);
        add_to_state (values, readout.q);
      }
    await_products<pass != Pass::states> (residual);
    if (panels > at_once || (panels > 1 && !reverse))
      save_rounded (step, panels - 1, rounded[at_once - 1]);

    Fragment r = narrow<T> (residual);
    if constexpr (reverse)
      begin_products (r);
    else
      {
        begin_products (r, state);
        if constexpr (pass == Pass::outputs)
          multiply<T> (y, r, readout.p);
        SMX_UNROLL
        for (int part = 0; part < 2 && pass == Pass::states; part++)
          multiply<T> (y, r, own.t[part], part > 0);
        end_products ();
      }
    add_to_state (r, reverse ? transition.k : transition.z);
    refill_previous (step, stage, Refill::late);
    if constexpr (!reverse)
      await_products<1> (y);
    Fragment result = reverse ? r : narrow<T> (y);
    if (pass != Pass::states)
      {
        store_transposed (value_tile, result);
        proxy_fence ();
      }
    if (panels == 2 && reverse)
      save_rounded (step, 1, rounded[at_once - 1]);
    if (saves ())
      save_permuted (saved (step).rows[reverse], result);
    await_products<0> (state, r);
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

  /* Goes token by token from step FIRST_FORCED on.  Returns the number of
     steps that left this thread's rows finite.  */
  SMX_INLINE int
  run_sequence (int first_forced, int &parities)
  {
    for (int stage = 0; stage < stages; stage++)
      Base::fetch_wy (stage, stage), Base::fetch_values (stage, stage);
    read_state (state, part_of (operands.first));
    Base::receive (0, 0, parities);
    int stage = -1, finite_steps = 0;
    for (int step = 0; step < sequence.chunks; step++)
      {
        if (++stage == stages)
          stage = 0;
        advance (step, stage, may_overflow && step >= first_forced);
        finite_steps += fabsf (state[0].v[0][0] + state[0].v[0][2]) < INFINITY;
        if (stages == 1)
          {
            __syncthreads ();
            Base::refill (step, stage, Refill::early);
            Base::refill (step, stage, Refill::late);
          }
        Base::receive (step + 1, stage + 1 == stages ? 0 : stage + 1,
                       parities);
        if constexpr (reverse)
          post_through (step);
        discard_chunk (step);
      }
    if (sequence.chunks > 0 && stages > 1)
      Base::send_values (sequence.chunks - 1, stage);
    /* Another run's values must land after these.  */
    await_delivery<0> ();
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

  /* Returns the step to force from in another run, or else `never'.  */
  SMX_INLINE int
  run (int first_forced, int &parities)
  {
    int finite_steps = run_sequence (first_forced, parities);
    if (may_overflow && first_forced == never)
      if (int steps = least_in_block (finite_steps); steps < sequence.chunks)
        return steps;
    write_state (part_of (operands.last), state);
    return never;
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
  auto &shared = shared_memory<RingLayout<panels>> ();
  open_arrivals (shared.arrivals);
  int warpgroups = blockDim.x / warpgroup_size;
  int blocks_per_head = (scan.slices + warpgroups - 1) / warpgroups;
  int first_forced = never, parities = 0, run = blockIdx.x;
#pragma unroll 1
  do
    {
      int block = hidden (run), own = block / blocks_per_head;
      int warpgroup = hidden (threadIdx.x / warpgroup_size);
      ChunkRecurrence<T, panels, pass> recurrence
          = { { scan, job.operands, job.progress, shared, job.stages,
                scan.time.sequence (scan.H.quotient (own)),
                scan.H.remainder (own), warpgroup,
                block % blocks_per_head * warpgroups + warpgroup } };
      first_forced = recurrence.run (first_forced, parities);
      if (pass == Pass::reverse && first_forced == never)
        run += gridDim.x;
    }
  while (first_forced != never || (pass == Pass::reverse && run < job.runs));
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

/* So many heads of sequences run TOGETHER.  */
template <Pass pass>
void
Plan::launch_pass (const Operands &operands, int warpgroups, int64_t together,
                   const Progress &progress)
{
  int64_t blocks = smx_ceil_div (scan.slices, warpgroups);
  with_shape (*call, [&] (auto type, auto panels) {
    int64_t bytes = sizeof (RingLayout<panels ()>);
    Job job = { scan, operands, most_stages, int (blocks * sequence_heads ()),
                progress };
    while (bytes > cuda->most_shared_bytes)
      job.stages--, bytes -= int64_t (sizeof (Stage<panels ()>));
    launch_grid (recur<decltype (type), panels (), pass>,
                 { blocks * together, warpgroups * warpgroup_size, bytes, 1,
                   progress.counts != nullptr },
                 job);
  });
}

void
Plan::find_outputs (const Operands &operands, const Overlap &overlap)
{
  launch_pass<Pass::outputs> (operands, block_slices (overlap),
                              sequence_heads (), overlap.progress);
}

void
Plan::save_states (const Operands &operands, const Overlap &overlap)
{
  launch_pass<Pass::states> (operands, block_slices (overlap),
                             sequence_heads (), overlap.progress);
}

/* The fewest heads at a time that keep ahead of backward.cu's blocks.  These
   then have more multiprocessors, and find what was saved in the cache.  */
int64_t
Plan::heads_in_reverse (int warpgroups) const
{
  if (is_packed ())
    return sequence_heads ();
  /* For a head, in microseconds on one multiprocessor of an H100.  */
  constexpr double start_time = 6;
  double panels = double (smx_ceil_div (scan.K, tile_size));
  double chunks = scan.time.own_chunks;
  double run
      = start_time + chunks * (warpgroups == 1 ? 1.7 : 2.6) * (panels + 1) / 3;
  /* Beside this pass they are short of bandwidth, and take this long.  */
  double gradients = chunks * panels * (6.5 + 1.1 * scan.slices);
  double blocks = double (smx_ceil_div (scan.slices, warpgroups));
  auto rounds = int64_t (double (sequence_heads ())
                         * (gradients / run + blocks) / cuda->multiprocessors);
  return smx_ceil_div (sequence_heads (), smx_max (rounds, 1));
}

Reverse
Plan::save_state_gradients (const Operands &operands, bool posting)
{
  int warpgroups = block_slices ({});
  Reverse reverse = {};
  if (posting)
    reverse.progress = take_progress (*this, chunk_heads () + 1,
                                      smx_ceil_div (scan.slices, warpgroups));
  int64_t together = sequence_heads ();
  if (reverse.progress.counts)
    {
      together = heads_in_reverse (warpgroups);
      Timeline heads = scan.time;
      heads.sequences = int (sequence_heads ());
      reverse.waves = Waves::of (heads, 1, together);
    }
  launch_pass<Pass::reverse> (operands, warpgroups, together,
                              reverse.progress);
  return reverse;
}

}
