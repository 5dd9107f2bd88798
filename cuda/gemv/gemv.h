/* gemv on tensor cores, for the plugin.  */

#ifndef SMX_CUDA_GEMV_H
#define SMX_CUDA_GEMV_H

#include "cuda/device.h"

SEQMIX_BEGIN_DECLS

/* With batch_invariant, the number of rows of x plays no part.  */
bool smx_gemv_tiles_take (const struct smx_cuda *cuda,
                          const struct smx_call *call);

seqmix_status smx_gemv_tiles (struct smx_cuda *cuda, struct smx_call *call);

SEQMIX_END_DECLS

#endif
