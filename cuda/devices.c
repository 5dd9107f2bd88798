/* Lists the GPUs, and attaches a context to one.  */

#include <stdio.h>
#include <stdlib.h>

#include "config.h"
#include "cuda/plugin.h"

seqmix_status
smx_cuda_count (const struct smx_services *services, struct smx_error *error,
                int *count)
{
  cudaError_t code = cudaGetDeviceCount (count);
  if (code == cudaSuccess && *count == 0)
    code = cudaErrorNoDevice;
  if (code == cudaSuccess)
    return SEQMIX_OK;
  return services->fail (error, SEQMIX_ERROR_NO_DEVICE,
                         "%s (the plugin uses CUDA %d.%d)",
                         cudaGetErrorString (code), CUDART_VERSION / 1000,
                         CUDART_VERSION % 1000 / 10);
}

/* Decided from configure's list, since trying a kernel would start a context
   on every GPU.  */
static bool
has_code_for (int capability)
{
  for (const char *item = CUDA_ARCHITECTURES; *item;)
    {
      bool ptx = strncmp (item, "ptx", 3) == 0;
      char *suffix;
      long built = strtol (ptx ? item + 3 : item, &suffix, 10);
      bool any_later = ptx && *suffix != 'f';
      if (*suffix == 'a' ? capability == built
                         : capability >= built
                               && (any_later || capability / 10 == built / 10))
        return true;
      item += strcspn (item, " ");
      item += strspn (item, " ");
    }
  return false;
}

void
smx_cuda_describe (int index, seqmix_device_info *info)
{
  struct cudaDeviceProp properties;
  cudaError_t code = cudaGetDeviceProperties (&properties, index);
  info->is_gpu = 1;
  if (code != cudaSuccess)
    {
      cudaGetLastError ();
      snprintf (info->problem, sizeof info->problem, "%s",
                cudaGetErrorString (code));
      return;
    }
  int capability = 10 * properties.major + properties.minor;
  info->dtypes = SMX_FLOAT_DTYPES;
  info->usable = has_code_for (capability);
  snprintf (info->description, sizeof info->description, "%.120s (sm_%d)",
            properties.name, capability);
  int driver = 0;
  cudaDriverGetVersion (&driver);
  info->is_integrated = properties.integrated;
  info->memory_bytes = (int64_t)properties.totalGlobalMem;
  snprintf (info->driver, sizeof info->driver,
            "CUDA %d.%d, with the runtime %d.%d", driver / 1000,
            driver % 1000 / 10, CUDART_VERSION / 1000,
            CUDART_VERSION % 1000 / 10);
  snprintf (info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.0",
            (unsigned)properties.pciDomainID, (unsigned)properties.pciBusID,
            (unsigned)properties.pciDeviceID);
  if (!info->usable)
    snprintf (info->problem, sizeof info->problem,
              "the plugin has code for %.200s, but not for sm_%d: configure "
              "--with-cuda-arch=%d",
              CUDA_ARCHITECTURES, capability, capability);
}

static seqmix_status
use_primary_context (struct smx_cuda_plugin *plugin, int index)
{
  struct smx_cuda *cuda = &plugin->cuda;
  SMX_TRY (smx_cuda_check (cuda, cudaSetDevice (index), "cudaSetDevice"));
  /* Before CUDA 12, the context starts only when it is used.  */
  SMX_TRY (smx_cuda_check (cuda, cudaFree (NULL), "starting the device"));
  plugin->driver.get_context (&plugin->context);
  return SEQMIX_OK;
}

static seqmix_status
adopt_stream (struct smx_cuda_plugin *plugin, cudaStream_t stream)
{
  struct smx_cuda *cuda = &plugin->cuda;
  struct smx_device *device = &cuda->gpu.device;
  /* These two name a stream of whichever device is current.  */
  bool implicit = stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  CUcontext context = NULL;
  if (implicit && device->index >= 0)
    SMX_TRY (use_primary_context (plugin, device->index));
  else if (plugin->driver.context_of_stream (stream, &context) == CUDA_SUCCESS
           && plugin->driver.set_context (context) == CUDA_SUCCESS)
    plugin->context = context;
  else if (implicit)
    SMX_TRY (use_primary_context (plugin, 0));
  else
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "cuda_stream is not a stream");
  int index = 0;
  SMX_TRY (smx_cuda_check (cuda, cudaGetDevice (&index), "cudaGetDevice"));
  if (device->index >= 0 && device->index != index)
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "cuda_stream belongs to cuda:%d", index);
  device->index = index;
  cuda->stream = stream;
  return smx_cuda_outside_capture (device, "creating a context");
}

static seqmix_status
read_limits (struct smx_cuda *cuda)
{
  struct cudaDeviceProp properties;
  SMX_TRY (smx_cuda_check (
      cuda, cudaGetDeviceProperties (&properties, cuda->gpu.device.index),
      "cudaGetDeviceProperties"));
  cuda->capability = 10 * properties.major + properties.minor;
  cuda->multiprocessors = properties.multiProcessorCount;
  cuda->most_shared_bytes = (int)properties.sharedMemPerBlockOptin;
  cuda->gpu.limits = (struct smx_gpu_limits){
    .local_bytes = (int64_t)properties.sharedMemPerBlock,
    .group_size = properties.maxThreadsPerBlock,
    .compute_units = properties.multiProcessorCount,
    .is_gpu = true,
    .has_f64 = true,
  };
  return SEQMIX_OK;
}

seqmix_status
smx_cuda_attach (struct smx_cuda_plugin *plugin)
{
  struct smx_cuda *cuda = &plugin->cuda;
  struct smx_device *device = &cuda->gpu.device;
  if (device->options.cuda_stream)
    SMX_TRY (adopt_stream (plugin, device->options.cuda_stream));
  else
    {
      SMX_TRY (use_primary_context (plugin, device->index));
      /* A blocking one, so that it keeps order with the default stream.  */
      SMX_TRY (smx_cuda_check (cuda, cudaStreamCreate (&cuda->stream),
                               "cudaStreamCreate"));
    }
  device->stream = plugin->first_stream = cuda->stream;
  SMX_TRY (smx_cuda_check (
      cuda,
      cudaEventCreateWithFlags (&plugin->latest_work, cudaEventDisableTiming),
      "cudaEventCreate"));
  SMX_TRY (read_limits (cuda));
  return smx_cuda_examine_code (cuda);
}
