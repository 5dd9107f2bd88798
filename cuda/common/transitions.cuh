/* Splits the delta rule's time where there are too few heads to fill the GPU.

   A segment takes each row s of the state [V][K] to s X + z, where X is its
   transition matrix and z its end from a state of zeros.  In reverse, the
   state's gradient is multiplied by the transpose of X.  A summary finds both
   for all segments at once, and transitions.cu chains them.  Nothing is
   truncated, however slow the decay.  */

#ifndef SMX_COMMON_TRANSITIONS_CUH
#define SMX_COMMON_TRANSITIONS_CUH

#include "cuda/common/planner.cuh"
#include "cuda/tiles/block.cuh"

namespace smx
{

/* 16 x 16 entries, as a warp's right operand.  */
struct TransitionBlock
{
  uint4 high[32], low[32];
};

struct Transitions
{
  Timeline time;
  int H, K, V;
  int panels;     /* that hold K */
  int directions; /* forward, and in reverse */
  /* z, and once chained the state after each segment; [segments,H,V,K].  */
  View ends[2];
  TransitionBlock *blocks[2]; /* [segments,H,column,row] */

  SMX_INLINE TransitionBlock *
  column (bool reverse, int segment, int head, int index) const
  {
    int side = 4 * panels;
    return blocks[reverse]
           + ((int64_t (segment) * H + head) * side + index) * side;
  }

  /* By a warpgroup that has 64 rows of X, from FIRST_PANEL's on.  */
  template <int count>
  SMX_INLINE void
  write (const Accumulator (&rows)[count], int first_panel, int segment,
         int head) const
  {
    int i = 4 * first_panel + own_warp ();
    SMX_UNROLL
    for (int panel = 0; panel < count; panel++)
      {
        Split<Fragment> parts = split<bf16> (rows[panel]);
        SMX_UNROLL
        for (int step = 0; step < 4; step++)
          {
            int j = 4 * panel + step;
            uint4 high = parts.high.operand (step),
                  low = parts.low.operand (step);
            TransitionBlock &ahead = column (false, segment, head, j)[i];
            ahead.high[lane ()] = change_sides (transpose_operand (high));
            ahead.low[lane ()] = change_sides (transpose_operand (low));
            if (directions == 1)
              continue;
            TransitionBlock &back = column (true, segment, head, i)[j];
            back.high[lane ()] = change_sides (high);
            back.low[lane ()] = change_sides (low);
          }
      }
  }
};

/* Sets ROWS to 64 of the identity's, from FIRST_PANEL's on.  */
template <int count>
SMX_INLINE void
set_identity (Accumulator (&rows)[count], int first_panel)
{
  SMX_UNROLL
  for (int panel = 0; panel < count; panel++)
    each_pair ([&] (int j, int h) {
      int row = (first_panel - panel) * tile_size + own_row (h);
      rows[panel].v[j][2 * h] = row == own_column (j);
      rows[panel].v[j][2 * h + 1] = row == own_column (j) + 1;
    });
}

Transitions take_transitions (Planner &plan, const smx_sizes &sizes,
                              const Timeline &time, int panels,
                              int directions);

void chain_transitions (Planner &plan, const Transitions &of);

}

#endif
