/* An open CUDA device, as the code that launches kernels sees it.  That code
   runs with the device current.  */

#ifndef SMX_CUDA_DEVICE_H
#define SMX_CUDA_DEVICE_H

#include <cuda_runtime_api.h>

#include "gpu/gpu.h"

SEQMIX_BEGIN_DECLS

struct smx_cuda
{
  struct smx_gpu gpu;
  cudaStream_t stream;
  int capability; /* 90 for compute capability 9.0 */
  int multiprocessors;
  int most_shared_bytes; /* of a block that asks for more than 48 KiB */
  bool has_tile_code;    /* the tensor-core kernels were compiled for it */
  bool launches_early;   /* portable kernels: see cl/common/dialect.h */
  bool is_drafting;      /* the present call has a few tokens */
};

/* SEQMIX_OK, or a failure of WHAT with its message.  Clears the runtime's last
   error, so that it is not taken for that of a later launch.  */
seqmix_status smx_cuda_check (struct smx_cuda *cuda, cudaError_t error,
                              const char *what);

/* Fills in the ATTRIBUTES of a launch of BLOCKS that may start before the last
   kernel has ended, and returns their number.  */
unsigned smx_cuda_start_early (const struct smx_cuda *cuda, int64_t blocks,
                               cudaLaunchAttribute attributes[2]);

SEQMIX_END_DECLS

#endif
