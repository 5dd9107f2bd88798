/* The delta rule on matrix units, backward, once mma_scan.cl has kept U and
   dR: dQ = dY U^T, and -dM = dR U^T.  A work-group owns one head's chunk.  */

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/delta_rule/fragments.h"

#include "cl/mma/scores.h"

/* TO = LEFT U^T.  */
FUNCTION void
multiply_by_u (struct matrix to, struct matrix left, struct matrix u,
               LOCAL struct score_stage *stage)
{
  struct lane_view rows = share_view_of (left);
  struct lane_view columns = share_view_of (u);
  struct fragment sums[OWN_SCORES];
  find_scores (sums, stage, fetch_score_share (rows, columns, 0), rows,
               columns, u.columns);
  store_scores (aligned_view_of (to, 0, 0), sums);
}

KERNEL_OF_SIZE (delta_score_grads, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const element *dy, GLOBAL const real *dr,
 GLOBAL const real *u, GLOBAL real *minus_dm, GLOBAL real *dq_matrix,
 struct smx_delta_mma_grad_params p)
{
  LOCAL_ARRAY struct score_stage stage;
  int64_t index = GROUP_ID, head = peel (&index, p.shape.H);
  struct chunk chunk = find_chunk (p.shape.chunks, table, index);
  struct matrix u_rows = head_rows (u, p.u, p.shape, chunk, head, p.shape.V);
  multiply_by_u (
      head_rows (dq_matrix, p.dq_matrix, p.shape, chunk, head, TILE),
      as_elements (token_rows (dy, p.dy, chunk, head, p.shape.V)), u_rows,
      &stage);
  multiply_by_u (head_rows (minus_dm, p.minus_dm, p.shape, chunk, head, TILE),
                 head_rows (dr, p.dr, p.shape, chunk, head, p.shape.V), u_rows,
                 &stage);
}

#endif
