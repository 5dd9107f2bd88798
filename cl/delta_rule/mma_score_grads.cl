/* The delta rule on matrix units, backward, once mma_scan.cl has kept U and
   dR: dQ = dY U^T, and -dM = dR U^T.  A work-group owns one of the two, for
   one head's chunk.  */

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/delta_rule/fragments.h"

#include "cl/mma/scores.h"

KERNEL_OF_SIZE (delta_score_grads, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const element *dy, GLOBAL const real *dr,
 GLOBAL const real *u, GLOBAL real *minus_dm, GLOBAL real *dq_matrix,
 struct smx_delta_mma_grad_params p)
{
  LOCAL_ARRAY struct score_stage stage;
  int64_t index = GROUP_ID;
  bool of_m = peel (&index, 2);
  int64_t head = peel (&index, p.shape.H);
  struct chunk chunk = find_chunk (p.shape.chunks, table, index);
  struct fragment sums[OWN_SCORES];
  struct lane_view left = aligned_view_of (
      of_m ? head_rows (dr, p.dr, p.shape, chunk, head, p.shape.V)
           : as_elements (token_rows (dy, p.dy, chunk, head, p.shape.V)),
      SUBGROUP_ID, 0);
  struct lane_view right = aligned_view_of (
      head_rows (u, p.u, p.shape, chunk, head, p.shape.V), SUBGROUP_ID, 0);
  find_scores (sums, &stage, fetch_score_share (left, right, 0), left, right,
               (int)p.shape.V);
  store_scores (aligned_view_of (head_rows (of_m ? minus_dm : dq_matrix,
                                            of_m ? p.minus_dm : p.dq_matrix,
                                            p.shape, chunk, head, TILE),
                                 0, 0),
                sums);
}

#endif
