/* What the steps of Mamba-2, Mamba-3 and its MIMO form share.  */

#ifndef SMX_GPU_SSD_STEP_H
#define SMX_GPU_SSD_STEP_H

#include "gpu/common/planning.h"

#include "cl/ssd/step_params.h"

/* Whether the kernel has room for the call, whatever its variant.  */
bool smx_gpu_ssd_takes_step (const struct smx_gpu *gpu,
                             const struct smx_call *call);

/* LAUNCH has its variant, and starts its buffers with the large states.  SHAPE
   is among its parameters, and is filled in.  */
seqmix_status smx_gpu_ssd_launch_step (struct smx_gpu *gpu,
                                       struct smx_call *call,
                                       struct smx_launch *launch,
                                       struct smx_step_shape *shape);

#endif
