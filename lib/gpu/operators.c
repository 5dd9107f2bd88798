/* Sends each of the mixers' operators to its planner.  */

#include "gpu/delta.h"
#include "gpu/kalman.h"
#include "gpu/planning.h"

seqmix_status
smx_gpu_run_operator (struct smx_gpu *gpu, struct smx_call *call)
{
  switch (call->op->id)
    {
    case SMX_CONV:
      return smx_gpu_conv (gpu, call);
    case SMX_GATED_NORM:
      return smx_gpu_gated_norm (gpu, call);
    case SMX_ROTARY:
      return smx_gpu_rotary (gpu, call);
    case SMX_MAMBA2_SCAN:
      return smx_gpu_mamba2_scan (gpu, call);
    case SMX_MAMBA3_SCAN:
      return smx_gpu_mamba3_scan (gpu, call);
    case SMX_KALMAN_GAIN:
      return smx_gpu_kalman_gain (gpu, call);
    case SMX_DELTA_SCAN:
    case SMX_KDN_SCAN:
      return smx_gpu_delta_family (gpu, call, smx_gpu_delta_memory);
    default:
      return SMX_FAIL (&gpu->device, SEQMIX_ERROR_UNSUPPORTED,
                       "this backend has no kernels for %s", call->op->name);
    }
}
