/* What the delta rule's kernels on matrix units share.  */

#ifndef SMX_CL_DELTA_RULE_FRAGMENTS_H
#define SMX_CL_DELTA_RULE_FRAGMENTS_H

/* One part is not enough even for bf16.  With alike keys and beta near 2,
   terms alternate and all but cancel, and the state keeps its errors for ever.
 */
#define PARTS (IS_16_BIT ? 2 : 3)
#define ON_MATRIX_UNITS 1

#include "cl/delta_rule/chunk.h"
#include "cl/mma/lane_view.h"

#define SUB_CHUNKS (TILE / SPAN)

/* The TOKENS of one head, in a dense, wide [B,T,H,WIDTH] at OFFSET.  */
FUNCTION struct matrix
head_rows (GLOBAL const real *data, int64_t offset,
           struct smx_delta_shape shape, struct chunk tokens, int64_t head,
           int64_t width)
{
  return dense_rows (data, offset, shape.chunks, tokens, shape.H, head, width);
}

#endif
