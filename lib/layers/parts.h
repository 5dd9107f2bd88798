/* A forward call without a tape runs in parts, so that its memory is bounded.
   A part is a run of whole sequences, or a stretch of one long one.  The rows
   of a segment share their stretches, as they share one summary.  */

#ifndef SMX_PARTS_H
#define SMX_PARTS_H

#include "layers/arguments.h"

struct smx_part
{
  struct smx_batch batch;
  seqmix_tensor x, y, stream;
  struct smx_states in, out;
  int64_t first; /* of the call's sequences */
  /* Of a stretch: whether it has its sequence's first token, and its last.  */
  bool starts, ends;
  int64_t next_token; /* in its sequence, unless it ENDS */
};

/* The sequences of a part that are not skipped.  */
struct smx_selection
{
  seqmix_tensor rows, slots; /* of each of those */
  seqmix_tensor places; /* of each of the part's among those, or SEQMIX_SKIP */
};

/* Sets the limits of REQUEST.  PASS is counting, and is left as it was.  */
seqmix_status smx_choose_parts (const struct smx_pass *pass,
                                struct smx_request *request);
/* Moves *PART, which starts as zeros, to the next.  False after the last.  */
bool smx_next_part (seqmix_context *context, const struct smx_request *request,
                    struct smx_part *part);
/* For a part of a request that drops_skipped.  Valid until the next.  */
struct smx_selection smx_select_unskipped (seqmix_context *context,
                                           const struct smx_batch *batch);

/* forward.c: one part, and all of them, in the phase of PASS.  */
seqmix_status smx_forward_part (struct smx_pass *pass, struct smx_part part);
seqmix_status smx_forward (struct smx_pass *pass,
                           const struct smx_request *request);
/* blockwise.c: the latter, for a segment that has limits.  */
seqmix_status smx_forward_blockwise (struct smx_pass *pass,
                                     const struct smx_request *request);
/* windows.c: and for a request that is in_windows.  */
seqmix_status smx_forward_windows (struct smx_pass *pass,
                                   const struct smx_request *request);

#endif
