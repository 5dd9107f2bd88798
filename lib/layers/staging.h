/* Between the caller's tensors and the rows that a pass works on.  */

#ifndef SMX_STAGING_H
#define SMX_STAGING_H

#include "layers/pass.h"

/* The caller's tensor as rows for GEMM, or a temporary copy of it.  */
struct smx_staged
{
  seqmix_tensor rows; /* or a model's tokens, as [B,T] */
  seqmix_tensor copy; /* the same in the caller's shape; absent if no copy */
};

/* TENSOR has the rows of BATCH, or is absent.  */
struct smx_staged smx_stage_rows (struct smx_pass *pass,
                                  const struct smx_batch *batch,
                                  const seqmix_tensor *tensor, int dtype,
                                  int64_t columns);
seqmix_status smx_copy_in (struct smx_pass *pass, struct smx_staged staged,
                           const seqmix_tensor *from);
seqmix_status smx_copy_out (struct smx_pass *pass, struct smx_staged staged,
                            const seqmix_tensor *to);
/* Replaces *INDICES, of one axis or two, by a temporary copy in the device's
   memory, if they are elsewhere or the pass copies all.  */
seqmix_status smx_stage_indices (struct smx_pass *pass,
                                 seqmix_tensor *indices);

/* Takes the start of the tape, and points PASS at the states, offsets and
   counters there.  Returns the place of x.  */
struct smx_staged smx_take_taped_inputs (struct smx_pass *pass,
                                         bool has_state);
/* Wide states of COUNT sequences.  */
struct smx_states smx_take_states (const struct smx_pass *pass,
                                   struct smx_region *region, int64_t count);

#endif
