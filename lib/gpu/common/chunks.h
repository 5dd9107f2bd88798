/* Cuts a call's sequences into chunks.  cl/common/chunks.h says how, and finds
   them again in a kernel.  */

#ifndef SMX_GPU_CHUNKS_H
#define SMX_GPU_CHUNKS_H

#include "gpu/gpu.h"

#include "cl/common/chunks.h"

SEQMIX_BEGIN_DECLS

struct smx_gpu_cuts
{
  struct smx_chunks chunks; /* for a kernel's parameters */
  seqmix_tensor table;      /* for its buffers; absent unless packed */
  int64_t longest;          /* no chunk has more tokens */
  int row_bits;             /* see smx_gpu_cut_rows */
};

/* Into chunks of LENGTH tokens.  For packed sequences, this takes the table
   from the scratch, and queues what fills it.  */
seqmix_status smx_gpu_cut (struct smx_gpu *gpu, struct smx_call *call,
                           int64_t length, struct smx_gpu_cuts *cuts);
/* The same for a scan in which each token is 2^ROW_BITS rows.  LENGTH and all
   of CUTS count those.  */
seqmix_status smx_gpu_cut_rows (struct smx_gpu *gpu, struct smx_call *call,
                                int64_t length, int row_bits,
                                struct smx_gpu_cuts *cuts);

SEQMIX_END_DECLS

#endif
