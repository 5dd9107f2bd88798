/* The shared memory of backward.cu's blocks, the order of their tasks, and how
   each task's operands arrive.

   A multiprocessor takes microseconds to receive a task's operands.  Where it
   has room for a second stage, the first slice therefore comes during the task
   before, and the rest while that slice is multiplied.  */

#ifndef SMX_DELTA_GRADIENT_QUEUE_CUH
#define SMX_DELTA_GRADIENT_QUEUE_CUH

#include "cuda/delta_rule/down_sweep.cuh"
#include "cuda/delta_rule/token_gradients.cuh"

namespace smx::delta::gradients
{

constexpr int panel_threads = 2 * warpgroup_size;

struct Job
{
  Scan scan;
  Gradients gradients;
  Progress saved;
  Waves waves; /* of the reverse pass */
  /* Beside that pass blocks start at different times, so they count the tasks
     that they take.  Otherwise this is null.  */
  uint32_t *taken;
  int stages;
};

template <int panels> struct Slice
{
  Saved<panels> saved;
  Tile y;
};

template <int panels> struct Sweep
{
  MaskedEntries masked;
  Handover handovers[panels];
  HalfSums sums[panels];
};

template <int panels> struct Work
{
  Inputs<panels> inputs;
  union
  {
    Slice<panels> slice;
    Sweep<panels> sweep;
  };
};

struct QueuedTask
{
  Chunk chunk; /* with no rows if none is left */
  int head;
};

template <int panels> struct Layout
{
  GroupEntries in_groups;
  TokenScalars scalars;
  float bias[panels * tile_size], rate;
  QueuedTask tasks[2]; /* this one and the next, in turn */
  Arrival arrivals[2];
  union
  {
    alignas (1024) Work<panels> work;
    StagedGradients<panels> staged;
  };
  /* The second stage, for the even slices, with the odd slices' y.  */
  alignas (1024) Slice<panels> even_slice;
  Tile odd_y;

  static constexpr int64_t
  bytes (int stages)
  {
    return stages == 2 ? sizeof (Layout) : offsetof (Layout, even_slice);
  }
};

static_assert (Layout<1>::bytes (1) <= least_shared_bytes);

#if SMX_HAS_TILES

/* For a block that takes PANELS of a head's ALL_PANELS at a time.  */
template <typename T, int panels, int all_panels> struct Queue
{
  static constexpr int threads = panels * panel_threads;
  /* With TMA, one warp fetches what states.cu saved.  */
  static constexpr int movers = SMX_HAS_WGMMA ? 32 : threads;

  const Job &job;
  Layout<panels> &shared;
  int warp = warp_in_block ();
  int turn = 0;                  /* in `tasks' */
  int parities = 0;              /* a bit for each stage */
  int number = int (blockIdx.x); /* of the task to be queued next */

  SMX_INLINE bool
  has_two_stages () const
  {
    return panels == 2 && job.stages == 2;
  }

  /* This warp has the least to do while the root is split.  */
  SMX_INLINE bool
  is_leader () const
  {
    return warp == threads / 32 - 8;
  }

  /* The one under way, or if NEXT the one after.  */
  SMX_INLINE Task
  task (bool next = false) const
  {
    const QueuedTask &queued = shared.tasks[turn ^ int (next)];
    return { job.scan, queued.chunk, queued.head };
  }

  SMX_INLINE int
  stage_of (int slice) const
  {
    return has_two_stages () && slice % 2 == 0;
  }

  SMX_INLINE Saved<panels> &
  saved_in (int stage) const
  {
    return stage ? shared.even_slice.saved : shared.work.slice.saved;
  }

  SMX_INLINE Tile &
  y_in (int stage) const
  {
    return stage               ? shared.even_slice.y
           : has_two_stages () ? shared.odd_y
                               : shared.work.slice.y;
  }

  SMX_INLINE const Saved<all_panels> &
  saved_of (const Task &task, int slice) const
  {
    return static_cast<Saved<all_panels> *> (
        job.scan.saved)[int64_t (task.index) * job.scan.slices + slice];
  }

  /* From panel FIRST on.  */
  SMX_INLINE void
  fetch_saved (const Task &task, int slice, int first) const
  {
    if (SMX_HAS_WGMMA && !is_leader ())
      return;
    Saved<panels> &to = saved_in (stage_of (slice));
    const Saved<all_panels> &from = saved_of (task, slice);
    fetch<movers> (shared.arrivals[stage_of (slice)], [&] (auto &copy) {
      if constexpr (panels == all_panels)
        copy.object (to, &from);
      else
        {
          copy.object (to.rows, from.rows);
          copy.object (to.states[0], &from.states[0][first]);
          copy.object (to.states[1], &from.states[1][first]);
        }
    });
  }

  SMX_INLINE void
  fetch_y (const Task &task, int slice) const
  {
    fetch_narrow<threads, true> (
        reinterpret_cast<Tile (&)[1]> (y_in (stage_of (slice))),
        job.gradients.y.window (task.chunk, task.head).panel (slice));
  }

  SMX_INLINE void
  fetch_inputs (const Task &task, int first) const
  {
    const Scan &scan = job.scan;
    Inputs<panels> &in = shared.work.inputs;
    fetch_narrow<threads, true> (
        in.q, scan.q.window (task.chunk, task.group).panel (first));
    fetch_narrow<threads, true> (
        in.k, scan.k.window (task.chunk, task.group).panel (first));
    fetch_channels<threads, true> (in.log_decay, scan.log_decay, task, first);
    fetch_channels<threads, true> (in.kappa, scan.kappa, task, first);
    if (warp >= 4)
      return;
    bool has_bias = threadIdx.x < panels * tile_size && scan.a_log.data;
    float bias = 0, rate = 0;
    if (has_bias)
      {
        bias = task.bias (first * tile_size + int (threadIdx.x));
        rate = head_rate (task);
      }
    shared.scalars.template read<T> (task);
    if (has_bias)
      shared.bias[threadIdx.x] = bias;
    if (threadIdx.x == 0)
      shared.rate = rate;
  }

  /* The number takes a while to come, so queue_next should not follow soon.
     With atomicAdd the compiler would wait for it here.  */
  SMX_INLINE void
  draw_number ()
  {
    if (!job.taken)
      number += int (gridDim.x);
    else if (is_leader () && lane () == 0)
      number = int (atomicInc (job.taken, UINT32_MAX));
  }

  /* The task that the reverse pass finishes in that PLACE.  */
  SMX_INLINE int
  in_order (int place) const
  {
    if (job.waves.sequences == 0)
      return place;
    const Divisor &H = job.scan.H, &chunks = job.scan.time.own_chunks;
    int met = job.waves.task_of (place), head = chunks.quotient (met);
    return (H.quotient (head) * chunks + chunks.remainder (met)) * H
           + H.remainder (head);
  }

  /* The others know the next task after a barrier.  */
  SMX_INLINE void
  queue_next () const
  {
    if (!is_leader ())
      return;
    const Scan &scan = job.scan;
    int own = __shfl_sync (all_lanes, number, 0);
    if (own >= scan.time.used_chunks () * scan.H)
      {
        if (lane () == 0)
          shared.tasks[turn ^ 1] = {};
        return;
      }
    Task next = Task::numbered (scan, in_order (own), true);
    if (lane () == 0)
      shared.tasks[turn ^ 1] = { next.chunk, next.head };
    job.saved.await (next.index);
    if (SMX_HAS_WGMMA && has_two_stages ())
      fetch_saved (next, 0, 0);
  }

  /* What else the second stage takes, after that barrier.  */
  SMX_INLINE void
  fetch_ahead () const
  {
    if (!has_two_stages ())
      return;
    Task next = task (true);
    if (next.is_spare ())
      return;
    if (!SMX_HAS_WGMMA)
      fetch_saved (next, 0, 0);
    fetch_y (next, 0);
    fetch_y (next, 1);
  }

  /* Its inputs go into the cache.  Any sooner, they might not stay there.  */
  SMX_INLINE void
  prefetch_next () const
  {
    if (!has_two_stages () || warp > 4)
      return;
    Task next = task (true);
    if (next.is_spare ())
      return;
    if (warp < 4)
      next.prefetch_input (warp);
    else if (lane () == 0)
      prefetch_bulk (job.scan.ut[next.index].q_factor,
                     2 * sizeof (UtTransform::q_factor));
  }

  /* Calls USE (what was saved, y) for each slice, from panel FIRST on, and
     ends with a barrier after which the inputs are there.  */
  template <typename Use>
  SMX_INLINE void
  each_slice (int first, Use use)
  {
    int slices = job.scan.slices, stages = has_two_stages () ? 2 : 1;
    if (stages <= slices)
      fetch_saved (task (), stages - 1, first);
    if (stages == 1)
      fetch_y (task (), 0);
    fetch_inputs (task (), first);
#pragma unroll 1
    for (int slice = 0; slice < slices; slice++)
      {
        int stage = stage_of (slice);
        if (stages == 1 || slice >= (SMX_HAS_WGMMA ? 2 : 1))
          {
            await_copies ();
            publish_tiles ();
          }
        if (SMX_HAS_WGMMA)
          shared.arrivals[stage].await (parities >> stage & 1);
        parities ^= 1 << stage;
        use (saved_in (stage), y_in (stage));
        if (slice + stages < slices)
          {
            __syncthreads ();
            fetch_saved (task (), slice + stages, first);
            fetch_y (task (), slice + stages);
          }
      }
    await_copies ();
    __syncthreads ();
  }

  SMX_INLINE void
  open ()
  {
    open_arrivals (shared.arrivals);
    if (job.taken)
      draw_number ();
    queue_next ();
    __syncthreads ();
    fetch_ahead ();
  }

  /* Returns whether there is another task.  */
  SMX_INLINE bool
  advance ()
  {
    await_copies ();
    publish_tiles ();
    turn ^= 1;
    /* The shuffle tells the compiler that a warp agrees on it.  */
    return __shfl_sync (all_lanes, shared.tasks[turn].chunk.rows, 0) > 0;
  }
};

#endif

}

#endif
