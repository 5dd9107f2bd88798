/* Whether a recurrence gains by running beside its producer, and on how many
   multiprocessors.  The choice changes no result.  */

#include "cuda/common/overlap.cuh"

#include <algorithm>

namespace smx
{
namespace
{

/* In microseconds: the producer's first tasks, during which the recurrence
   waits, and the start of one of the recurrence's blocks.  */
constexpr double lead_time = 12, start_time = 4;

constexpr double cycles_per_microsecond = 1750;

/* With fewer to a multiprocessor, a late start costs more than it gains.  */
constexpr int64_t staggered_tasks = 24;

constexpr int clearing_threads = 256;

/* Unlike a memset, this lets the producer start meanwhile.  */
__global__ void
clear_counts (uint32_t *counts, int64_t count)
{
  allow_next_kernel ();
  int64_t own = int64_t (blockIdx.x) * clearing_threads + threadIdx.x;
  if (own < count)
    counts[own] = 0;
}

bool
can_overlap (const smx_cuda &cuda)
{
  return cuda.launches_early && smx_cuda_uses_maps (&cuda);
}

}

Waves
Waves::of (const Timeline &time, int64_t width, int64_t together)
{
  int64_t chunks = time.own_chunks;
  together = std::min (together, int64_t (time.sequences));
  if (time.table || together == 0 || chunks == 0)
    return {};
  int64_t last = (time.sequences - 1) / together;
  return { Divisor::of (width),
           Divisor::of (together),
           Divisor::of (time.sequences - last * together),
           Divisor::of (together * chunks),
           int (last),
           int (chunks) };
}

Grid
Overlap::grid (const smx_cuda &cuda, int64_t tasks, int most_workers,
               int worker_bytes) const
{
  if (producers == 0)
    return { tasks, warpgroup_size, worker_bytes };
  int workers = std::min (most_workers, cuda.most_shared_bytes / worker_bytes);
  return { producers, warpgroup_size, int64_t (workers) * worker_bytes,
           workers, true };
}

Progress
take_progress (Planner &plan, int64_t tasks, int64_t needed)
{
  if (!can_overlap (plan.device ()))
    return {};
  auto *counts = plan.take<uint32_t> (tasks);
  plan.launch (clear_counts, smx_ceil_div (tasks, clearing_threads),
               clearing_threads, 0, counts, tasks);
  return { counts, uint32_t (needed) };
}

Overlap
choose_overlap (Planner &plan, int64_t tasks, int most_slices,
                const OverlapCosts &costs)
{
  if (!can_overlap (plan.device ()))
    return {};
  const smx_sizes &sizes = plan.sizes ();
  int all = plan.device ().multiprocessors;
  int64_t slices = smx_ceil_div (sizes.V, tile_size);
  auto [longest, chunks] = plan.count_chunks ();
  double preparing = double (chunks * sizes.H) * costs.preparing;
  bool paired
      = most_slices > 1 && slices > 1 && sizes.S * sizes.H * slices > all;
  double least = preparing / all
                 + std::max (double (longest) * costs.step[paired],
                             double (chunks * sizes.H) * costs.traffic / all);
  bool packed = plan.is_packed ();
  Overlap best = {};
  bool awaits_producer = false;
  for (int width = 1; width <= smx_min (most_slices, slices); width++)
    for (int64_t together = 1; together <= sizes.S; together++)
      {
        int64_t producers
            = all - together * sizes.H * smx_ceil_div (slices, width);
        if (3 * producers < all)
          break;
        double step = costs.step[width - 1];
        double producing = preparing / double (producers);
        double consuming
            = (double (chunks) * step + double (sizes.S) * start_time)
              / double (together);
        /* The last wave begins once the others have been prepared.  Packed
           sequences are prepared one by one.  */
        int64_t own = longest * (packed ? 1 : (sizes.S - 1) % together + 1);
        double last = producing * double (chunks - own) / double (chunks)
                      + double (longest) * step;
        double time = std::max ({ producing, consuming, last }) + lead_time;
        if (time < least)
          {
            least = time, awaits_producer = producing > consuming;
            best = { int (producers), width, int (together), {} };
          }
      }
  if (best.producers == 0)
    return best;
  best.progress = take_progress (plan, tasks, 1);
  if (awaits_producer && tasks >= staggered_tasks * best.producers)
    best.progress.stagger
        = uint32_t (cycles_per_microsecond * preparing / double (tasks));
  return best;
}

}
