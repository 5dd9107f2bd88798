/* Chains the segments of the delta rule:

       ends[segment] += ends[segment before] X[segment]

   with operands in two parts.  A block owns 32 rows of one head of one
   sequence, in one direction, and a warp 16 columns.  */

#include "cuda/common/transitions.cuh"

namespace smx
{
namespace
{

constexpr int row_blocks = 2;

/* The rows before and after a segment, in turn, as left operands.  */
template <int side> using Operands = TransitionBlock[2][side][row_blocks];

#if SMX_HAS_TILES

/* X has SIDE blocks to a side.  */
template <int side> struct Chain
{
  /* Of X's blocks, a warp multiplies so many while as many are on their way.
   */
  static constexpr int batch = side <= 8 ? side : 4;

  const Transitions &of;
  Sequence sequence;
  int head, first_row, warp;
  bool reverse;
  Operands<side> &rows = shared_memory<Operands<side>> ();
  Split<uint4> coming[batch] = {};

  SMX_INLINE int
  segment (int done) const
  {
    return sequence.first_segment
           + (reverse ? sequence.segments - 1 - done : done);
  }

  /* Calls VISIT (two elements, their place in the ends, how many of their row
     exist from there on).  */
  template <typename Visit>
  SMX_INLINE void
  each_own_pair (Block (&blocks)[row_blocks], int done, Visit visit) const
  {
    const View &ends = of.ends[reverse];
    int row = first_row + (lane () >> 2), column = own_column (2 * warp);
    float *first = static_cast<float *> (ends.data)
                   + ends.at (segment (done), head, row, column);
    SMX_UNROLL
    for (int own = 0; own < 4 * row_blocks; own++)
      {
        int block = own / 4, h = own / 2 % 2, j = own % 2;
        int down = block_size * block + 8 * h;
        visit (blocks[block].v[j] + 2 * h,
               reinterpret_cast<uint2 *> (first + down * int (ends.strides[2])
                                          + 8 * j),
               row + down < of.V ? of.K - column - 8 * j : 0);
      }
  }

  /* A head's first block takes all that the chain reads into the cache.  */
  SMX_INLINE void
  prefetch () const
  {
    int64_t entries = of.ends[reverse].strides[1];
    for (int done = 1 + lane ();
         done < sequence.segments - 1 && first_row == 0; done += 32)
      {
        prefetch_bulk (of.column (reverse, segment (done), head, warp),
                       side * sizeof (TransitionBlock));
        if (warp == 0)
          prefetch_bulk (static_cast<float *> (of.ends[reverse].data)
                             + of.ends[reverse].at (segment (done), head),
                         uint32_t (entries * sizeof (float)));
      }
  }

  SMX_INLINE void
  fetch (int done, int first)
  {
    if (done >= sequence.segments - 1)
      return;
    const TransitionBlock *blocks
        = of.column (reverse, segment (done), head, warp) + first;
    SMX_UNROLL
    for (int i = 0; i < batch; i++)
      coming[i] = { blocks[i].high[lane ()], blocks[i].low[lane ()] };
  }

  SMX_INLINE void
  multiply (Block (&sums)[row_blocks], int done)
  {
#pragma unroll 1
    for (int first = 0; first < side; first += batch)
      {
        Split<uint4> right[batch];
        SMX_UNROLL
        for (int i = 0; i < batch; i++)
          right[i] = coming[i];
        bool wraps = first + batch == side;
        fetch (done + wraps, wraps ? 0 : first + batch);
        SMX_UNROLL
        for (int own = 0; own < batch * row_blocks; own++)
          {
            int i = own / row_blocks, block = own % row_blocks;
            TransitionBlock &left = rows[done % 2][first + i][block];
            add_product<bf16> (sums[block].v, left.low[lane ()],
                               right[i].high);
            add_product<bf16> (sums[block].v, left.high[lane ()],
                               right[i].low);
            add_product<bf16> (sums[block].v, left.high[lane ()],
                               right[i].high);
          }
      }
  }

  SMX_INLINE void
  run ()
  {
    prefetch ();
    fetch (1, 0);
#pragma unroll 1
    for (int done = 0; done < sequence.segments - 1; done++)
      {
        Block added[row_blocks], sums[row_blocks] = {};
        each_own_pair (added, done, [] (float *pair, uint2 *at, int left) {
          uint2 bits = read_if (left > 0, at);
          pair[0] = __uint_as_float (bits.x);
          pair[1] = __uint_as_float (left > 1 ? bits.y : 0);
        });
        if (done > 0)
          multiply (sums, done);
        SMX_UNROLL
        for (int block = 0; block < row_blocks; block++)
          {
            each_in_block ([&] (int h, int i) {
              sums[block].at (h, i) += added[block].at (h, i);
            });
            auto [high, low] = split<bf16> (sums[block]);
            TransitionBlock &to = rows[1 - done % 2][warp][block];
            to.high[lane ()] = high, to.low[lane ()] = low;
          }
        each_own_pair (sums, done, [] (float *pair, uint2 *at, int left) {
          write_if (
              left > 0, at,
              uint2{ __float_as_uint (pair[0]), __float_as_uint (pair[1]) });
        });
        __syncthreads ();
      }
  }
};

#endif

template <int panels>
__global__ void
__launch_bounds__ (panels *warpgroup_size, 1)
    chain_segments (const __grid_constant__ Transitions of,
                    int blocks_per_head)
{
#if SMX_HAS_TILES
  await_earlier_kernel ();
  allow_next_kernel ();
  int head = int (blockIdx.x) / blocks_per_head, own = head / of.H;
  Chain<4 * panels>{ of,
                     of.time.sequence (own / of.directions),
                     head % of.H,
                     int (blockIdx.x) % blocks_per_head * row_blocks
                         * block_size,
                     warp_in_block (),
                     own % of.directions == 1 }
      .run ();
#endif
}

}

Transitions
take_transitions (Planner &plan, const smx_sizes &sizes, const Timeline &time,
                  int panels, int directions)
{
  int64_t H = sizes.H, K = sizes.K, V = sizes.V, heads = time.segments * H;
  int64_t row = smx_round_up (K, 4); /* whole vectors */
  Transitions taken
      = { time, int (H), int (K), int (V), panels, directions, {}, {} };
  for (int way = 0; way < directions; way++)
    {
      taken.ends[way] = { plan.take<float> (heads * V * row),
                          { H * V * row, V * row, row, 1 },
                          false };
      taken.blocks[way]
          = plan.take<TransitionBlock> (heads * 16 * panels * panels);
    }
  return taken;
}

void
chain_transitions (Planner &plan, const Transitions &of)
{
  int blocks_per_head
      = int (smx_ceil_div (of.V, int64_t (row_blocks) * block_size));
  with_panels (of.panels, [&] (auto panels) {
    plan.launch_early (chain_segments<panels ()>,
                       int64_t (of.time.sequences) * of.directions * of.H
                           * blocks_per_head,
                       panels () * warpgroup_size,
                       sizeof (Operands<4 * panels ()>), of, blocks_per_head);
  });
}

}
