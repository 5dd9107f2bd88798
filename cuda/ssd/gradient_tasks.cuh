/* How the gradients' work is divided among blocks.  Where whole tasks would
   leave multiprocessors idle, several blocks share a task's heads, and a
   second kernel adds up their dq and dk.  */

#ifndef SMX_SSD_GRADIENT_TASKS_CUH
#define SMX_SSD_GRADIENT_TASKS_CUH

#include "cuda/ssd/gradient_layout.cuh"

namespace smx
{

struct GradientJob
{
  Scan scan;
  Gradients out;
  int first_chunk, G;
  SavedStates states[2]; /* from that chunk on */
  /* A task is a chunk of a group.  The first WHOLE have a block each, and the
     others SHARES.  */
  int whole, shares;
  SpilledTile *partial; /* of those; [tasks,shares,2,panels] */
  SharedRoom room;

  SMX_INLINE bool
  is_spare (int task) const
  {
    return task >= (scan.time.used_chunks () - first_chunk) * G;
  }

  /* Where an item's sums go.  */
  SMX_INLINE int64_t
  record (const Chunk &chunk, int item) const
  {
    return scan.chunk_head (chunk.index, 0) * scan.slices + item;
  }

  SMX_INLINE Chunk
  chunk_of (int task) const
  {
    int index = first_chunk + task / G;
    return scan.time.sequence_of_chunk (index).chunk (index);
  }
};

SMX_INLINE void
write_key_gradient (const GradientJob &job, int side, const Chunk &chunk,
                    int group, int panel, const Fragment &gradient)
{
  const Rows &rows = side ? job.out.k : job.out.q;
  write_fragment (rows.window (chunk, group).panel (panel), gradient);
}

/* One slice of one head, numbered through all heads.  */
struct Item
{
  int index, head, slice;

  SMX_INLINE static Item
  numbered (int index, int slices)
  {
    return { index, index / slices, index % slices };
  }

  SMX_INLINE Item
  next (int slices) const
  {
    bool last = slice + 1 == slices;
    return { index + 1, head + last, last ? 0 : slice + 1 };
  }
};

/* What this block has of a task.  */
struct Share
{
  int block; /* among those that share their tasks, or else negative */
  int shares, task, group, first_item, end_item;

  SMX_INLINE explicit Share (const GradientJob &job)
      : block (int (blockIdx.x) - job.whole),
        shares (block < 0 ? 1 : job.shares), task (job.whole + block / shares),
        group (task % job.G)
  {
    int64_t items = job.scan.heads_per_group * job.scan.slices;
    first_item = int (group * items + block % shares * items / shares);
    end_item = int (group * items + (block % shares + 1) * items / shares);
  }

  template <typename T, int panels>
  SMX_INLINE void
  write_totals (const GradientJob &job, int side, const Chunk &chunk,
                const Accumulator (&totals)[panels]) const
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      if (shares == 1)
        write_key_gradient (job, side, chunk, group, panel,
                            narrow<T> (totals[panel]));
      else
        job.partial[(int64_t (block) * 2 + side) * panels + panel].write (
            totals[panel]);
  }
};

/* A block owns one panel of one side of one shared task.  */
template <typename T>
__global__ void
__launch_bounds__ (warpgroup_size)
    join_shares (const __grid_constant__ GradientJob job, int panels)
{
  int tiles = 2 * panels, tile = blockIdx.x % tiles;
  int shared = blockIdx.x / tiles, task = job.whole + shared;
  if (job.is_spare (task))
    return;
  Accumulator total = {};
  for (int share = 0; share < job.shares; share++)
    job.partial[(int64_t (shared) * job.shares + share) * tiles + tile]
        .add_to (total);
  write_key_gradient (job, tile / panels, job.chunk_of (task), task % job.G,
                      tile % panels, narrow<T> (total));
}

/* The number of shares that should finish soonest, with one block to a
   multiprocessor.  */
inline int
choose_shares (int64_t tasks, int64_t items, int64_t multiprocessors)
{
  /* Starting and finishing a block cost about as much as this many items.  */
  auto overhead = [] (int64_t shares) { return shares == 1 ? 1 : 3; };
  auto cost = [&] (int64_t shares) {
    return smx_ceil_div (tasks * shares, multiprocessors)
           * (smx_ceil_div (items, shares) + overhead (shares));
  };
  int64_t best = 1;
  for (int64_t shares = 2; shares <= smx_min (items, multiprocessors);
       shares++)
    if (cost (shares) < cost (best))
      best = shares;
  return int (best);
}

}

#endif
