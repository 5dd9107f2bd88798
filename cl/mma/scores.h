/* The products of each two of a chunk's 64 tokens, on and below the diagonal.
   Those are ten fragments, which the subgroups deal out among them.  */

#ifndef SMX_CL_MMA_SCORES_H
#define SMX_CL_MMA_SCORES_H

#include "cl/mma/fragment.h"

#define OWN_SCORES 3

/* Two blocks of columns of each operand.  */
struct score_stage
{
  struct block left[4][2], right[4][2];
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

/* Adds the products over 32 columns.  Each subgroup brings two fragments of
   each operand, for its own 16 tokens.  */
FUNCTION void
add_scores (struct fragment *sums, LOCAL struct score_stage *stage,
            const struct fragment *left, const struct fragment *right)
{
  BARRIER ();
  EACH (k, 2)
    {
      put_block (&stage->left[SUBGROUP_ID][k], left[k]);
      put_block (&stage->right[SUBGROUP_ID][k], right[k]);
    }
  BARRIER ();
  EACH (i, OWN_SCORES)
    if (has_score (i))
      EACH (k, 2)
        multiply_add (
            &sums[i], get_block (&stage->left[score_row (i)][k], LEFT, false),
            get_block (&stage->right[score_column (i)][k], RIGHT, false));
}

/* SUMS = LEFT RIGHT^T.  */
FUNCTION void
find_scores (struct fragment *sums, LOCAL struct score_stage *stage,
             struct matrix left, struct matrix right)
{
  EACH (i, OWN_SCORES)
    sums[i] = fragment_of (0);
  int column = 0;
  do
    {
      struct fragment lefts[4], rights[4];
      EACH (k, 4)
        {
          lefts[k] = load_fragment (left, SUBGROUP_ID, column + k);
          rights[k] = load_fragment (right, SUBGROUP_ID, column + k);
        }
      EACH (k, 2)
        add_scores (sums, stage, lefts + 2 * k, rights + 2 * k);
    }
  while (16 * (column += 4) < left.columns);
}

/* TO has at most four blocks of columns.  */
FUNCTION void
store_scores (struct matrix to, const struct fragment *sums)
{
  EACH (i, OWN_SCORES)
    store_fragment (to, score_row (i), has_score (i) ? score_column (i) : 4,
                    sums[i]);
}

#endif
