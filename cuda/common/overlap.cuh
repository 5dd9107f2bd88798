/* Two kernels that run side by side, on different multiprocessors.  The
   producer counts the tasks that it has finished in global memory, and the
   consumer waits only for those that it needs next.

   The consumer is a programmatic dependent launch, which may begin once every
   block of the producer has.  The producer never waits for it, so neither can
   hang, and they give the same bits if the driver runs them in turn.  */

#ifndef SMX_COMMON_OVERLAP_CUH
#define SMX_COMMON_OVERLAP_CUH

#include "cuda/common/planner.cuh"

namespace smx
{

struct Progress
{
  uint32_t *counts; /* of each task; null: the kernels do not overlap */
  uint32_t needed;  /* once it is finished */
  /* The cycles between the starts of a block's workers, which would otherwise
     all wait for memory at the same time.  */
  uint32_t stagger = 0;

  /* Each of the producer's blocks begins with this.  It waits for the counts
   * to be cleared.  */
  SMX_INLINE void
  admit_consumer () const
  {
    if (!counts)
      return;
    await_earlier_kernel ();
    allow_next_kernel ();
  }

  /* By one thread, after a barrier that follows the task's writes.  */
  SMX_INLINE void
  post (int64_t task) const
  {
    if (counts)
      increment_releasing (counts + task);
  }

  /* A warp waits for task FIRST.  Returns how many are finished in a row, of
     the COUNT that start there and lie STRIDE apart.  */
  SMX_INLINE int
  await (int64_t first, int stride = 0, int count = 1) const
  {
    if (!counts)
      return count;
    for (;; pause ())
      {
        bool finished
            = lane () < count
              && read_acquiring (counts + first + int64_t (lane ()) * stride)
                     >= needed;
        uint32_t missing = ~__ballot_sync (all_lanes, finished);
        if (missing & 1)
          continue;
        global_proxy_fence ();
        return missing ? __ffs (int (missing)) - 1 : 32;
      }
  }

  /* The consumer's last block calls this, so that whatever waits for the
     consumer has waited for both.  */
  SMX_INLINE void
  outlast_producer () const
  {
    if (counts && blockIdx.x == gridDim.x - 1)
      await_earlier_kernel ();
  }
};

/* The order in which a recurrence meets the tasks [chunks,width] of equally
   long sequences.  A wave is the sequences that run at the same time.  */
struct Waves
{
  Divisor width;
  Divisor sequences, last_sequences; /* of a wave, and of the last */
  Divisor chunks;                    /* of a wave */
  int last, own_chunks;

  /* For so many sequences TOGETHER.  With none, or if they are packed, tasks
     keep their numbers.  */
  static Waves of (const Timeline &time, int64_t width, int64_t together);

  SMX_INLINE int
  task_of (int number) const
  {
    if (sequences == 0)
      return number;
    int chunk = width.quotient (number), wave = chunks.quotient (chunk);
    const Divisor &together = wave == last ? last_sequences : sequences;
    int met = chunk - wave * chunks, step = together.quotient (met);
    int sequence = wave * sequences + met - step * together;
    return number + (sequence * own_chunks + step - chunk) * width;
  }
};

/* A producer that leaves some multiprocessors to a recurrence must fill the
   others.  So its blocks stay for many tasks, and have several workers: rows
   of one warpgroup, each with its own shared memory and barrier.  */

SMX_INLINE int
worker_in_block ()
{
  return __shfl_sync (all_lanes, threadIdx.y, 0);
}

/* WORKER_BYTES is a multiple of 1024.  */
template <typename Layout>
SMX_INLINE Layout &
worker_memory (int worker_bytes)
{
  return shared_at<Layout> (worker_in_block () * worker_bytes);
}

SMX_INLINE void
sync_worker ()
{
  await_barrier (int (threadIdx.y), warpgroup_size);
}

/* As publish_tiles.  */
SMX_INLINE void
publish_worker_tiles ()
{
  proxy_fence ();
  sync_worker ();
}

/* Calls WORK (task, the next or COUNT, the parity of its fetch, FETCHING) for
   the worker's share of COUNT tasks.  WORK returns what to post, and calls
   FETCHING () where it would only wait, which is where the last is posted.
   Without overlap a block has one task.  They then run in reverse order, so
   that the recurrence finds the earliest in the cache.  */
template <typename Work>
SMX_INLINE void
each_worker_task (int count, const Progress &progress, Work work)
{
  progress.admit_consumer ();
  int workers = int (gridDim.x * blockDim.y);
  int turn = int (blockIdx.x * blockDim.y) + worker_in_block ();
  int finished = -1;
  idle (progress.stagger * worker_in_block ());
  auto post_last = [&] {
    if (threadIdx.x == 0 && finished >= 0)
      progress.post (finished);
  };
#pragma unroll 1
  for (int parity = 0; turn < count; turn += workers, parity ^= 1)
    {
      finished = work (progress.counts ? turn : count - 1 - turn,
                       min (turn + workers, count), parity, post_last);
      if (progress.counts)
        publish_worker_tiles ();
    }
  post_last ();
}

/* Of a chunk of a head, in microseconds on one multiprocessor of an H100.  */
struct OverlapCosts
{
  double preparing;
  double step[2]; /* of the recurrence, in a block of one slice or of two */
  double traffic; /* of the recurrence, where memory is its limit */
};

/* How a recurrence runs beside the kernel that prepares its chunks.  */
struct Overlap
{
  int producers;    /* that kernel's multiprocessors; 0: they run in turn */
  int block_slices; /* of the recurrence */
  int together;     /* the sequences in a wave */
  Progress progress;

  /* The producer's, for that many TASKS.  */
  Grid grid (const smx_cuda &cuda, int64_t tasks, int most_workers,
             int worker_bytes) const;
};

/* Counts for that many TASKS, unless the device cannot overlap kernels.  */
Progress take_progress (Planner &plan, int64_t tasks, int64_t needed);

/* For a recurrence with a block for at most MOST_SLICES slices of V.  */
Overlap choose_overlap (Planner &plan, int64_t tasks, int most_slices,
                        const OverlapCosts &costs);

}

#endif
