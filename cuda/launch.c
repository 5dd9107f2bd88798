/* Launches the portable kernels.  */

#include "cuda/device.h"
#include "cuda/kernels.h"

/* Null if the build has no such kernel.  */
static const void *
find_function (const struct smx_launch *launch)
{
  const struct smx_cuda_home *home = smx_cuda_homes;
  while (home->name && strcmp (home->name, launch->kernel) != 0)
    home++;
  for (const struct smx_cuda_kernel *kernel = home->kernels;
       kernel && kernel->name; kernel++)
    if (kernel->dtype == (int)launch->dtype
        && kernel->variant == launch->variant
        && strcmp (kernel->name, launch->kernel) == 0)
      return kernel->function;
  return NULL;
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
  dim3 grid = { (unsigned)launch->groups, 1, 1 };
  dim3 block = { (unsigned)launch->group_size, 1, 1 };
  return smx_cuda_check (
      cuda,
      cudaLaunchKernel (function, grid, block, arguments, 0, cuda->stream),
      launch->kernel);
}
