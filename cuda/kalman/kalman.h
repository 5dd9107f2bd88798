/* kdn_scan with CUDA's own Kalman gain, for the plugin.  */

#ifndef SMX_CUDA_KALMAN_H
#define SMX_CUDA_KALMAN_H

#include "cuda/device.h"

SEQMIX_BEGIN_DECLS

/* Of the calls that smx_delta_tiles takes.  The others have the portable
   gain.  */
bool smx_kdn_tiles_take (const struct smx_call *call);

seqmix_status smx_kdn_tiles (struct smx_cuda *cuda, struct smx_call *call);

SEQMIX_END_DECLS

#endif
