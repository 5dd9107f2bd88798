/* CUDA memory.  */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/plugin.h"

struct smx_cuda_deferred
{
  struct smx_cuda_deferred *next;
  void *handle;
};

seqmix_status
smx_cuda_allocate (struct smx_device *device, int64_t bytes, void **handle)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  SMX_TRY (smx_cuda_outside_capture (device, "allocating memory"));
  char what[64];
  snprintf (what, sizeof what, "allocating %" PRId64 " bytes", bytes);
  CUcontext callers = smx_cuda_enter (plugin);
  return smx_cuda_leave (plugin, callers,
                         smx_cuda_check (&plugin->cuda,
                                         cudaMalloc (handle, (size_t)bytes),
                                         what));
}

/* cudaFree waits for the device, which would ruin a capture; and the graph may
   use the memory.  */
void
smx_cuda_release (struct smx_device *device, void *handle)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  if (smx_cuda_capturing (device))
    {
      /* Without a record it leaks, which is safer than freeing it.  */
      struct smx_cuda_deferred *deferred = malloc (sizeof *deferred);
      if (deferred)
        {
          *deferred = (struct smx_cuda_deferred){ plugin->deferred, handle };
          plugin->deferred = deferred;
        }
      return;
    }
  CUcontext callers = smx_cuda_enter (plugin);
  if (cudaFree (handle) != cudaSuccess)
    cudaGetLastError ();
  smx_cuda_leave (plugin, callers, SEQMIX_OK);
}

void
smx_cuda_release_deferred (struct smx_cuda_plugin *plugin)
{
  while (plugin->deferred)
    {
      struct smx_cuda_deferred *deferred = plugin->deferred;
      plugin->deferred = deferred->next;
      cudaFree (deferred->handle);
      free (deferred);
    }
}

seqmix_status
smx_cuda_fill (struct smx_device *device, void *handle, int byte,
               int64_t bytes)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  cudaError_t error
      = cudaMemsetAsync (handle, byte, (size_t)bytes, plugin->cuda.stream);
  return smx_cuda_leave (
      plugin, callers,
      smx_cuda_check (&plugin->cuda, error, "cudaMemsetAsync"));
}

seqmix_status
smx_plugin_move (struct smx_gpu *gpu, const seqmix_tensor *to,
                 const seqmix_tensor *from, int64_t bytes)
{
  struct smx_cuda *cuda = (struct smx_cuda *)gpu;
  return smx_cuda_check (cuda,
                         cudaMemcpyAsync (smx_data (to), smx_data (from),
                                          (size_t)bytes, cudaMemcpyDefault,
                                          cuda->stream),
                         "cudaMemcpyAsync");
}

/* What the driver knows of an address: all zeros for plain host memory.  */
struct location
{
  unsigned type, managed;
  int device;
  CUdeviceptr start; /* of the allocation */
  size_t bytes;
};

static CUresult
locate (struct smx_cuda_plugin *plugin, CUdeviceptr address,
        struct location *location)
{
  CUpointer_attribute attributes[]
      = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
          CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
          CU_POINTER_ATTRIBUTE_RANGE_SIZE };
  void *values[] = { &location->type, &location->managed, &location->device,
                     &location->start, &location->bytes };
  CUcontext callers = smx_cuda_enter (plugin);
  CUresult result = plugin->driver.pointer_attributes (
      SMX_COUNT_OF (attributes), attributes, values, address);
  smx_cuda_leave (plugin, callers, SEQMIX_OK);
  return result;
}

seqmix_status
smx_cuda_check_tensor (struct smx_device *device, const char *name,
                       const seqmix_tensor *tensor)
{
  struct location location = { 0 };
  CUresult result
      = locate (smx_cuda_plugin_of (device), smx_address (tensor), &location);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_VALUE)
    return SMX_FAIL (device, SEQMIX_ERROR_DEVICE,
                     "finding where %s lies failed with CUDA error %d", name,
                     (int)result);
  bool on_gpu = location.type == CU_MEMORYTYPE_DEVICE && !location.managed;
  if (tensor->memory == SEQMIX_HOST)
    return on_gpu ? SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                              "%s is labelled host memory, but is on cuda:%d",
                              name, location.device)
                  : SEQMIX_OK;
  if (!on_gpu && !location.managed)
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "%s is labelled CUDA memory, but is not on a GPU", name);
  if (on_gpu && location.device != device->index)
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "%s is on cuda:%d, not on cuda:%d", name, location.device,
                     device->index);
  struct smx_span span = smx_span_of (tensor);
  int64_t offset = (int64_t)(smx_address (tensor) - location.start);
  if (location.bytes > 0
      && (offset + span.first < 0
          || offset + span.end > (int64_t)location.bytes))
    return SMX_FAIL (
        device, SEQMIX_ERROR_ARGUMENT,
        "%s covers bytes %" PRId64 " to %" PRId64 " of an allocation of %zu",
        name, offset + span.first, offset + span.end, location.bytes);
  return SEQMIX_OK;
}

static seqmix_status
transfer (struct smx_device *device, void *to, const void *from, int64_t bytes)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  SMX_TRY (smx_cuda_outside_capture (device, "using host memory"));
  CUcontext callers = smx_cuda_enter (plugin);
  cudaError_t error = cudaMemcpyAsync (to, from, (size_t)bytes,
                                       cudaMemcpyDefault, plugin->cuda.stream);
  if (error == cudaSuccess)
    error = cudaStreamSynchronize (plugin->cuda.stream);
  return smx_cuda_leave (
      plugin, callers,
      smx_cuda_check (&plugin->cuda, error,
                      "a transfer, or the work before it,"));
}

seqmix_status
smx_cuda_upload (struct smx_device *device, void *handle, int64_t offset,
                 const void *from, int64_t bytes)
{
  return transfer (device, (char *)handle + offset, from, bytes);
}

seqmix_status
smx_cuda_download (struct smx_device *device, void *to, void *handle,
                   int64_t offset, int64_t bytes)
{
  return transfer (device, to, (char *)handle + offset, bytes);
}
