/* Sends each of the mixers' operators to its planner.  */

#include "gpu/gpu.h"

seqmix_status
smx_gpu_run_operator (struct smx_gpu *gpu, struct smx_call *call)
{
  return SMX_FAIL (&gpu->device, SEQMIX_ERROR_UNSUPPORTED,
                   "this backend has no kernels for %s", call->op->name);
}
