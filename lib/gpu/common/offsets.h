/* Launches the kernels of cl/common/offsets.cl, for a call whose offsets are
   in device memory.  */

#ifndef SMX_GPU_OFFSETS_H
#define SMX_GPU_OFFSETS_H

#include "gpu/common/chunks.h"

SEQMIX_BEGIN_DECLS

/* The most pieces of up to LENGTH tokens that any offsets could give, if an
   empty sequence has one.  */
static inline int64_t
smx_most_pieces (const struct smx_sizes *sizes, int64_t length)
{
  return sizes->S + (sizes->T - 1) / length;
}

/* Fills the table of CUTS.  */
seqmix_status smx_gpu_tabulate_chunks (struct smx_gpu *gpu,
                                       const struct smx_call *call,
                                       const struct smx_gpu_cuts *cuts);

/* Fills TABLE, i64 [S+1,3], with each sequence's first token, chunk and
   segment.  The lengths are in tokens.  */
seqmix_status smx_gpu_tabulate_timeline (struct smx_gpu *gpu,
                                         const struct smx_call *call,
                                         int64_t chunk_length,
                                         int64_t segment_length,
                                         const seqmix_tensor *table);

/* Follows any call's kernels.  If it has device offsets and they are bad, all
   that it wrote becomes NaN.  */
seqmix_status smx_gpu_spoil_results (struct smx_gpu *gpu,
                                     const struct smx_call *call);

SEQMIX_END_DECLS

#endif
