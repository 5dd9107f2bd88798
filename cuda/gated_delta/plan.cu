/* Which calls the gated delta rule's kernels take, and in what order.  */

#include "cuda/gated_delta/family.cuh"
#include "cuda/gated_delta/gated_delta.h"

#include <algorithm>

namespace smx::gated_delta
{

static OverlapCosts
costs_of (const Scan &scan, bool saves_states)
{
  double size = (scan.panels + 1) / 3.0, saving = saves_states ? 1.1 : 1;
  double heads = std::min (scan.heads_per_group, heads_per_task);
  return { 1.2 + 1.5 * size / heads,
           { 1.25 * size * saving, 2.2 * size * saving },
           (saves_states ? 2.2 : 1.5) * size * scan.slices };
}

/* A summary costs more than the pass that it prepares, so a sequence is cut
   only if it is several times the work that would fall to a multiprocessor.
   The number of segments is then the one that fills the GPU best.  */
int64_t
Plan::choose_segment_chunks () const
{
  constexpr int64_t least_segments = 5, least_chunks = 4;
  constexpr double summary_step = 1.45, chain_step = 2.5, start_time = 4;
  /* A step in reverse takes so many times as long.  */
  double slowest = call->grads ? 1.45 : 1;
  ChunkCounts counts = count_chunks ();
  int64_t all = cuda->multiprocessors, ways = call->grads ? 2 : 1;
  int64_t width = can_pair () ? 2 : 1;
  int64_t blocks = scan.H * smx_ceil_div (scan.slices, width);
  auto fair_segments = [&] (int64_t directions) {
    return counts.longest
           / smx_max (smx_ceil_div (counts.all * blocks * directions, all),
                      least_chunks);
  };
  if (fair_segments (ways) < least_segments)
    return counts.longest;

  OverlapCosts costs = costs_of (scan, call->grads);
  auto time_for = [&] (int64_t segments) {
    int64_t chunks = smx_ceil_div (counts.longest, segments);
    int64_t cut = smx_ceil_div (counts.all, chunks);
    auto pass = [&] (int64_t count, double step) {
      return std::max (double (smx_ceil_div (count, all)), slowest)
             * (double (chunks) * step + start_time);
    };
    int64_t summaries
        = (cut - counts.all / counts.longest)
          * (scan.H * smx_ceil_div (scan.slices + scan.panels, width)
             + (ways - 1) * blocks);
    bool paired = cut * ways * scan.H * scan.slices > all && width > 1;
    return pass (summaries, summary_step * (scan.panels + 1) / 3)
           + chain_step * double (segments)
           + std::max (
               pass (cut * ways
                         * (paired ? blocks : int64_t (scan.H) * scan.slices),
                     costs.step[paired]),
               double (counts.all * ways * scan.H) * costs.traffic
                   / double (all));
  };
  int64_t best = fair_segments (1);
  for (int64_t segments = best - 1; segments >= least_segments; segments--)
    if (time_for (segments) < time_for (best))
      best = segments;
  return smx_ceil_div (counts.longest, best);
}

Plan::Plan (smx_cuda *cuda, smx_call *call, const smx_delta &given)
    : Planner (cuda, call)
{
  const smx_sizes &sizes = call->sizes;
  scan.H = int (sizes.H);
  scan.K = int (sizes.K);
  scan.V = int (sizes.V);
  scan.heads_per_group = int (sizes.H / sizes.G);
  scan.groups = Divisor::of (sizes.G);
  scan.tasks_per_group
      = Divisor::of (smx_ceil_div (scan.heads_per_group, heads_per_task));
  scan.panels = int (smx_ceil_div (sizes.K, tile_size));
  scan.slices = int (smx_ceil_div (sizes.V, tile_size));
  scan.time = cut_segments (choose_segment_chunks ());
  scan.q = read_rows (given.q);
  scan.k = read_rows (given.k);
  scan.beta = view_of (given.beta);
  scan.log_decay = view_of (given.log_decay);
  scan.scale = float (given.scale);
  scan.eps = float (given.eps);
  scan.normalised = given.normalised;
  scan.prepared = take<Prepared> (chunk_heads ());
  scan.low = take<Transform> (chunk_heads ());
  if (call->grads)
    scan.gates = take<Gates> (chunk_heads ());
}

/* With few heads, time is split.  With some more, the forward direction runs
   beside the UT transform, and the reverse one beside the gradients.  */
Progress
Plan::run_chunks (Recurrence &recurrence)
{
  bool both = recurrence.runs[1];
  Overlap overlap = {};
  if (most_segments == 1)
    overlap = choose_overlap (
        *this, int64_t (scan.time.chunks) * scan.tasks_per_chunk (),
        can_pair () ? 2 : 1, costs_of (scan, both));
  prepare (overlap);
  if (most_segments > 1)
    {
      recurrence.transitions = take_transitions (*this, call->sizes, scan.time,
                                                 scan.panels, 1 + both);
      run_recurrence (recurrence, true);
      chain_transitions (*this, recurrence.transitions);
    }
  if (overlap.producers == 0)
    {
      run_recurrence (recurrence, false);
      return {};
    }
  recurrence.runs[1] = false;
  run_recurrence (recurrence, false, overlap);
  if (!both)
    return {};
  recurrence.runs[0] = false, recurrence.runs[1] = true;
  Progress saved = {};
  if (can_pair ()
      && 3 * call->sizes.S * scan.H * scan.slices
             <= 2 * int64_t (cuda->multiprocessors))
    saved = take_progress (*this, chunk_heads (), scan.slices);
  run_recurrence (recurrence, false, {}, saved);
  return saved;
}

void
Plan::forward (const smx_delta &given)
{
  Recurrence recurrence = { { true, false }, {}, {} };
  Direction &states = recurrence.directions[0];
  states.first = view_of (given.state_in).transposed ();
  states.last = view_of (given.state_out).transposed ();
  states.from = read_rows (given.v);
  states.to = in_tiles (write_rows (given.y));
  run_chunks (recurrence);
}

void
Plan::backward (const smx_delta &given, const smx_delta_grads &grads)
{
  Recurrence recurrence = { { true, true }, {}, {} };
  auto &[states, gradients] = recurrence.directions;
  states.first = view_of (given.state_in).transposed ();
  states.from = read_rows (given.v);
  gradients.first = view_of (grads.state_out).transposed ();
  gradients.last = view_of (grads.state_in).transposed ();
  gradients.from = read_rows (grads.y);
  /* The other gradients need that of v, even if the caller does not.  */
  gradients.to = in_tiles (smx_present (&grads.v) ? write_rows (grads.v)
                                                  : take_rows (given.v));
  int64_t tiles = chunk_heads () * scan.slices;
  states.to = in_tiles (take_rows (given.v));
  for (Direction &direction : recurrence.directions)
    direction.saved = { take<Tile> (tiles * scan.panels),
                        take<Tile> (tiles * scan.panels), take<Tile> (tiles) };
  Gradients out
      = { gradients.from,           gradients.to,         states.to,
          write_rows (grads.q),     write_rows (grads.k), view_of (grads.beta),
          view_of (grads.log_decay) };
  find_gradients (recurrence, out, run_chunks (recurrence));
}

}

using namespace smx;

bool
smx_gated_delta_takes (const smx_cuda *cuda, const smx_call *call)
{
  const auto &args = *static_cast<const seqmix_delta_scan_args *> (call->args);
  const smx_sizes &sizes = call->sizes;
  return call->dtype == SEQMIX_BF16 && smx_present (&args.beta)
         && args.log_decay.rank == 3 && suits_tiles (*cuda, *call, sizes.V)
         && sizes.K * sizes.V >= least_state_size
         && sizes.K <= int64_t (gated_delta::most_panels) * tile_size;
}

seqmix_status
smx_gated_delta (smx_gpu *gpu, smx_call *call, const smx_delta *given,
                 const smx_delta_grads *grads)
{
  gated_delta::Plan plan (reinterpret_cast<smx_cuda *> (gpu), call, *given);
  if (grads)
    plan.backward (*given, *grads);
  else
    plan.forward (*given);
  return plan.finish ();
}
