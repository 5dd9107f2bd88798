/* The shared memory of backward.cu's blocks, and the order in which they take
   heads and fill their stages.  */

#ifndef SMX_GATED_DELTA_GRADIENT_STAGES_CUH
#define SMX_GATED_DELTA_GRADIENT_STAGES_CUH

#include "cuda/gated_delta/family.cuh"

namespace smx::gated_delta::gradients
{

constexpr int threads = 2 * warpgroup_size, most_stages = 3;

/* One slice of one head.  After a head's last, `states' has the high parts of
   A' and M', and `gradients' the low.  */
struct Stage
{
  Tile rows[2]; /* dY and dR */
  Tile w, states[2], gradients[2];
};

/* One warpgroup's share of each token's dot products.  */
struct alignas (16) Dots
{
  float net[tile_size];             /* the gradient of gamma */
  float kappa[tile_size];           /* kappa . dkappa */
  float to_state[tile_size];        /* the part of that which comes from dS */
  float states[4];                  /* parts of S . dS */
  float q[tile_size], k[tile_size]; /* q . dq and k . dk, over all heads */
};

struct Layout
{
  Gates gates[most_stages];
  Dots dots[2];
  Arrival arrivals[most_stages], keys_arrival[1];
  alignas (1024) Tile keys[2][2]; /* q and k */
  Stage stages[most_stages];      /* as many as are allocated */
};

/* What the first round leaves for the second.  */
struct Carried
{
  SpilledTile *totals; /* [blocks,q and k,2] */
  float4 *gates;       /* [chunks,H,32]: two tokens' dbeta and dlog_decay */
};

struct Job
{
  Scan scan;
  Saved saved[2];
  Gradients out;
  Carried carried;
  int stages, tasks;
  /* Beside the reverse recurrence, blocks come and go.  Each takes a run of
     RUN_LENGTH tasks, a power of two, and the last tasks come first.  */
  Progress progress;
  int run_length;

  /* TASKS where the block has no more.  */
  SMX_INLINE int
  task_after (int task) const
  {
    if (!progress.counts)
      return task + int (gridDim.x);
    return (task & (run_length - 1)) == 0 ? tasks : task - 1;
  }

  SMX_INLINE int
  run_start () const
  {
    return int (gridDim.x - 1 - blockIdx.x) * run_length;
  }

  SMX_INLINE int
  first_task () const
  {
    if (!progress.counts)
      return int (blockIdx.x);
    int end = min (run_start () + run_length,
                   scan.time.used_chunks () * scan.groups);
    return end > run_start () ? end - 1 : tasks;
  }
};

#if SMX_HAS_TILES

/* One head, in one round of one of a block's tasks.  */
struct Head
{
  int task;
  Chunk chunk;
  int group, first_panel, head;

  SMX_INLINE static Head
  first_of (const Job &job, int task)
  {
    const Scan &scan = job.scan;
    int chunk = scan.groups.quotient (task),
        group = scan.groups.remainder (task);
    if (chunk >= scan.time.used_chunks ())
      return { job.tasks, {}, 0, 0, 0 };
    return { task, scan.time.sequence_of_chunk (chunk).chunk (chunk), group, 0,
             group * scan.heads_per_group };
  }

  SMX_INLINE bool
  begins_round (const Scan &scan) const
  {
    return head == group * scan.heads_per_group;
  }

  SMX_INLINE bool
  ends_round (const Scan &scan) const
  {
    return head + 1 == (group + 1) * scan.heads_per_group;
  }

  SMX_INLINE bool
  in_last_round (const Scan &scan) const
  {
    return first_panel + 2 >= scan.panels;
  }

  SMX_INLINE void
  advance (const Job &job)
  {
    if (!ends_round (job.scan))
      head++;
    else if (!in_last_round (job.scan))
      first_panel += 2, head = group * job.scan.heads_per_group;
    else
      *this = first_of (job, job.task_after (task));
  }

  /* The chunk_head of the one that advance gives.  */
  SMX_INLINE int
  next_index (const Job &job) const
  {
    const Scan &scan = job.scan;
    return !ends_round (scan) ? int (scan.chunk_head (chunk, head)) + 1
                              : (in_last_round (scan) && task < job.tasks
                                     ? job.task_after (task)
                                     : task)
                                    * scan.heads_per_group;
  }
};

/* A slice of an ill-conditioned chunk is three stages, whose products add up
   to those of the operands' sums, less the terms with two low parts.  */
enum Term
{
  high_parts,  /* dY  dR      W      S      dS */
  low_forward, /* dY  dR      low W  low S  dS */
  low_reverse, /* 0   low dR  W      S      low dS */
  terms
};

/* Goes ahead of the products, and fills the stages.  */
struct Fetcher
{
  const Job &job;
  Layout &shared;
  const Scan &scan = job.scan;
  Head own = Head::first_of (job, job.first_task ());
  int slice = 0, term = high_parts;
  /* The next head's is read early.  */
  uint32_t ill_conditioned = read_flag (own.task * scan.heads_per_group),
           next_ill_conditioned = read_flag (own.next_index (job));

  SMX_INLINE uint32_t
  read_flag (int index) const
  {
    return read_if (index < job.tasks * scan.heads_per_group,
                    &scan.gates[index].ill_conditioned);
  }

  template <typename Copy>
  SMX_INLINE void
  list_copies (Copy &copy, int stage) const
  {
    Stage &to = shared.stages[stage];
    const auto &[forward, reverse] = job.saved;
    int64_t index = scan.chunk_head (own.chunk, own.head);
    int64_t record = index * scan.slices + slice;
    int64_t first = record * scan.panels + own.first_panel;
    const Tile *states
        = (term == low_forward ? forward.low_states : forward.states) + first;
    const Tile *gradients
        = (term == low_reverse ? reverse.low_states : reverse.states) + first;
    auto rows
        = [&] (Tile &tile, const Rows &high, const Tile *low, bool is_low) {
            if (is_low)
              copy.object (tile, low + record);
            else
              copy.tile (tile, high, own.chunk, own.head, slice);
          };
    /* Past the last slice lie zeros.  */
    copy.tile (to.rows[0], job.out.y, own.chunk, own.head,
               term == low_reverse ? scan.slices : slice);
    rows (to.rows[1], job.out.v, reverse.low_rows, term == low_reverse);
    rows (to.w, job.out.w, forward.low_rows, term == low_forward);
    copy.object (shared.gates[stage], scan.gates + index);
    SMX_UNROLL
    for (int i = 0; i < 2; i++)
      if (i == 0 || has_two_panels ())
        {
          copy.object (to.states[i], states + i);
          copy.object (to.gradients[i], gradients + i);
        }
  }

  SMX_INLINE bool
  has_two_panels () const
  {
    return own.first_panel + 1 < scan.panels;
  }

  SMX_INLINE void
  fill (int stage)
  {
    bool exists = own.task < job.tasks;
    fetch<threads> (shared.arrivals[stage], exists,
                    [&] (auto &copy) { list_copies (copy, stage); });
    if (!exists)
      return;
    Stage &to = shared.stages[stage];
    if (!has_two_panels ())
      clear_tile (threadIdx.x < warpgroup_size ? to.states[1]
                                               : to.gradients[1]);
    /* The shuffle tells the compiler that a warp agrees on it.  */
    if (__shfl_sync (all_lanes, ill_conditioned, 0) && ++term < terms)
      return;
    term = high_parts;
    if (++slice < scan.slices)
      return;
    slice = 0;
    own.advance (job);
    ill_conditioned = next_ill_conditioned;
    next_ill_conditioned = read_flag (own.next_index (job));
  }
};

#endif

}

#endif
