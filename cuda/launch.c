/* Launches the portable kernels.  */

#include "cl/mma/params.h"
#include "cuda/kernels.h"
#include "cuda/plugin.h"

/* Null if the build has no such kernel.  */
static const void *
find_function (const struct smx_launch *launch)
{
  const struct smx_cuda_kernel_file *file = smx_cuda_kernel_index;
  while (file->name && strcmp (file->name, launch->kernel) != 0)
    file++;
  for (const struct smx_cuda_kernel *kernel = file->kernels;
       kernel && kernel->name; kernel++)
    if (kernel->dtype == (int)launch->dtype
        && kernel->variant == launch->variant
        && strcmp (kernel->name, launch->kernel) == 0)
      return kernel->function;
  return NULL;
}

/* All kernels are compiled for the same architectures, so any one tells which
   the device got.  They wait only from sm_90 on, and graphs keep such launches
   only from CUDA 12.3 on.  */
seqmix_status
smx_cuda_examine_code (struct smx_cuda *cuda)
{
  const int least_cuda = 12030;
  const void *any_kernel = smx_cuda_kernel_index[0].kernels[0].function;
  struct cudaFuncAttributes attributes;
  int driver = 0;
  SMX_TRY (smx_cuda_check (cuda,
                           cudaFuncGetAttributes (&attributes, any_kernel),
                           "loading the kernels"));
  SMX_TRY (smx_cuda_check (cuda, cudaDriverGetVersion (&driver),
                           "cudaDriverGetVersion"));
  cuda->has_tile_code = attributes.ptxVersion >= 80;
  cuda->gpu.limits.mma = cuda->has_tile_code ? SMX_MMA_SYNC : SMX_NO_MMA;
  cuda->gpu.limits.mma_dtypes = SEQMIX_DTYPE_BIT (SEQMIX_F32);
  cuda->launches_early = attributes.ptxVersion >= 90
                         && CUDART_VERSION >= least_cuda
                         && driver >= least_cuda;
  return SEQMIX_OK;
}

uint64_t
smx_plugin_base (const seqmix_tensor *tensor)
{
  return (uintptr_t)tensor->handle;
}

/* The handle, with the part of the offset that is no whole element.  */
static void *
buffer_of (const seqmix_tensor *tensor)
{
  if (!smx_present (tensor))
    return NULL;
  return (char *)tensor->handle
         + (tensor->offset
            - smx_gpu_offset (tensor) * smx_dtype_size (tensor->dtype));
}

/* Kernels that divide the L1 cache from shared memory in different ways cannot
   share a multiprocessor, so those of a few tokens ask for one carveout.  With
   many blocks, occupancy matters more.  */
unsigned
smx_cuda_start_early (const struct smx_cuda *cuda, int64_t blocks,
                      cudaLaunchAttribute attributes[2])
{
  attributes[0] = (cudaLaunchAttribute){
    .id = cudaLaunchAttributeProgrammaticStreamSerialization,
    .val.programmaticStreamSerializationAllowed = 1
  };
#if CUDART_VERSION >= 13000
  const int64_t most_blocks_each = 6;
  const unsigned carveout_percent = 44;
  attributes[1] = (cudaLaunchAttribute){
    .id = cudaLaunchAttributePreferredSharedMemoryCarveout,
    .val.sharedMemCarveout = carveout_percent
  };
  if (cuda->is_drafting && blocks <= most_blocks_each * cuda->multiprocessors)
    return 2;
#else
  (void)cuda, (void)blocks;
#endif
  return 1;
}

seqmix_status
smx_plugin_launch (struct smx_gpu *gpu, const struct smx_launch *launch,
                   int buffer_count)
{
  struct smx_cuda *cuda = (struct smx_cuda *)gpu;
  const void *function = find_function (launch);
  if (!function)
    return SMX_FAIL (&gpu->device, SEQMIX_ERROR_UNSUPPORTED,
                     "there is no variant %d of the kernel %s in this type",
                     launch->variant, launch->kernel);
  void *buffers[SMX_MAX_BUFFERS], *arguments[SMX_MAX_BUFFERS + 1];
  for (int i = 0; i < buffer_count; i++)
    {
      buffers[i] = buffer_of (launch->buffers[i]);
      arguments[i] = &buffers[i];
    }
  arguments[buffer_count] = (void *)launch->params;
  cudaLaunchAttribute early[2];
  cudaLaunchConfig_t config
      = { .gridDim = { (unsigned)launch->groups, 1, 1 },
          .blockDim = { (unsigned)launch->group_size, 1, 1 },
          .stream = cuda->stream,
          .attrs = early };
  if (cuda->launches_early && !launch->waits_for_room)
    config.numAttrs = smx_cuda_start_early (cuda, launch->groups, early);
  return smx_cuda_check (cuda,
                         cudaLaunchKernelExC (&config, function, arguments),
                         launch->kernel);
}
