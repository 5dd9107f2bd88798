/* The products of each two of a chunk's 64 tokens, on and below the diagonal.
   Those are ten fragments, which the subgroups deal out among them.  */

#ifndef SMX_CL_MMA_SCORES_H
#define SMX_CL_MMA_SCORES_H

#include "cl/mma/strips.h"

#define OWN_SCORES 3

/* The blocks of columns that are fetched at once, and staged at once.  */
#define SHARE_BLOCKS 4
#define STAGE_BLOCKS (PARTS == 1 ? 4 : 2)

struct score_stage
{
  struct block left[4][STAGE_BLOCKS], right[4][STAGE_BLOCKS];
};

/* The blocks of a subgroup's fragment number I, if it has that.  */

FUNCTION bool
has_score (int i)
{
  return i < 2 || SUBGROUP_ID < 2;
}

FUNCTION int
score_row (int i)
{
  int n = SUBGROUP_ID + SUBGROUPS * i;
  return (n >= 1) + (n >= 3) + (n >= 6);
}

FUNCTION int
score_column (int i)
{
  return SUBGROUP_ID + SUBGROUPS * i - score_row (i) * (score_row (i) + 1) / 2;
}

/* A subgroup's 16 tokens of both operands, as strips.  */
struct score_share
{
  struct raw_fragment left[SHARE_BLOCKS], right[SHARE_BLOCKS];
};

FUNCTION struct lane_view
share_view_of (struct matrix m)
{
  return strip_view_of (m, 16 * SUBGROUP_ID, 0);
}

FUNCTION struct score_share
fetch_score_share (struct lane_view left, struct lane_view right, int column)
{
  struct score_share share;
  left = view_at (left, 0, column);
  right = view_at (right, 0, column);
  EACH (k, SHARE_BLOCKS)
    {
      share.left[k] = fetch_aligned (
          shifted_view (left, row_of_strip (k), 16 * block_of_strip (k)));
      share.right[k] = fetch_aligned (
          shifted_view (right, row_of_strip (k), 16 * block_of_strip (k)));
    }
  return share;
}

/* Adds the products over the columns in the STAGE.  */
FUNCTION void
add_scores (struct fragment *sums, LOCAL const struct score_stage *stage)
{
  EACH (k, STAGE_BLOCKS)
    multiply_add_two (
        sums, get_block (&stage->left[score_row (0)][k], LEFT, false),
        get_block (&stage->right[score_column (0)][k], RIGHT, false),
        get_block (&stage->left[score_row (1)][k], LEFT, false),
        get_block (&stage->right[score_column (1)][k], RIGHT, false));
  if (has_score (2))
    EACH (k, STAGE_BLOCKS)
      multiply_add (
          &sums[2], get_block (&stage->left[score_row (2)][k], LEFT, false),
          get_block (&stage->right[score_column (2)][k], RIGHT, false));
}

/* SUMS = LEFT RIGHT^T, of COLUMNS.  The views are from share_view_of, and
   SHARE has their start.  */
FUNCTION void
find_scores (struct fragment *sums, LOCAL struct score_stage *stage,
             struct score_share share, struct lane_view left,
             struct lane_view right, int columns)
{
  EACH (i, OWN_SCORES)
    sums[i] = fragment_of (0);
  int column = 0;
  NO_UNROLL
  do
    {
      column += SHARE_BLOCKS;
      UNROLL
      for (int first = 0; first < SHARE_BLOCKS; first += STAGE_BLOCKS)
        {
          BARRIER ();
          EACH (k, STAGE_BLOCKS)
            {
              put_raw_strip (&stage->left[SUBGROUP_ID][block_of_strip (k)],
                             row_of_strip (k), share.left[first + k]);
              put_raw_strip (&stage->right[SUBGROUP_ID][block_of_strip (k)],
                             row_of_strip (k), share.right[first + k]);
            }
          if (first + STAGE_BLOCKS == SHARE_BLOCKS && 16 * column < columns)
            share = fetch_score_share (left, right, column);
          BARRIER ();
          add_scores (sums, stage);
        }
    }
  while (16 * column < columns);
}

/* TO starts at the chunk's first token, and has at most four blocks of
   columns.  */
FUNCTION void
store_scores (struct lane_view to, const struct fragment *sums)
{
  EACH (i, OWN_SCORES)
    if (has_score (i))
      store_aligned (view_at (to, score_row (i), score_column (i)), sums[i]);
}

#endif
