/* OpenCL buffers.  */

#include <inttypes.h>

#include "cl/plugin/opencl.h"

seqmix_status
smx_cl_allocate (struct smx_device *device, int64_t bytes, void **handle)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  if (bytes > device->largest_buffer)
    return SMX_FAIL (device, SEQMIX_ERROR_MEMORY,
                     "%" PRId64 " bytes are needed in one buffer, but the "
                     "device allows at most %" PRId64,
                     bytes, device->largest_buffer);
  cl_int code;
  *handle = clCreateBuffer (cl->context, CL_MEM_READ_WRITE, (size_t)bytes,
                            NULL, &code);
  /* Some drivers find the memory only at the first use.  */
  if (code == CL_SUCCESS)
    code
        = clEnqueueFillBuffer (cl->queue, *handle, "", 1, 0, 1, 0, NULL, NULL);
  if (code == CL_SUCCESS)
    return SEQMIX_OK;
  if (*handle)
    clReleaseMemObject (*handle);
  *handle = NULL;
  return SMX_FAIL (device, SEQMIX_ERROR_MEMORY,
                   "allocating %" PRId64 " bytes failed with %s (%d)", bytes,
                   smx_cl_error_name (code), code);
}

void
smx_cl_release (struct smx_device *device, void *handle)
{
  (void)device;
  clReleaseMemObject (handle);
}

static cl_int
fill_start (struct smx_cl *cl, cl_mem buffer, int byte, size_t bytes)
{
  /* Drivers store one pattern at a time.  */
  unsigned char pattern[4];
  memset (pattern, byte, sizeof pattern);
  return clEnqueueFillBuffer (cl->queue, buffer, pattern,
                              bytes % sizeof pattern ? 1 : sizeof pattern, 0,
                              bytes, 0, NULL, NULL);
}

/* NVIDIA's driver counts patterns from the buffer's start in 32 bits.  Past
   that it faults, hangs or fills nothing, so each GiB gets a sub-buffer.  */
seqmix_status
smx_cl_fill (struct smx_device *device, void *handle, int byte, int64_t bytes)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  const int64_t gib = (int64_t)1 << 30;
  cl_int code = fill_start (cl, handle, byte, (size_t)smx_min (gib, bytes));
  for (int64_t done = gib; done < bytes && code == CL_SUCCESS; done += gib)
    {
      cl_buffer_region region
          = { (size_t)done, (size_t)smx_min (gib, bytes - done) };
      cl_mem piece = clCreateSubBuffer (
          handle, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
      if (code != CL_SUCCESS)
        return smx_cl_check (cl, code, "clCreateSubBuffer");
      code = fill_start (cl, piece, byte, region.size);
      clReleaseMemObject (piece);
    }
  return smx_cl_check (cl, code, "clEnqueueFillBuffer");
}

seqmix_status
smx_plugin_move (struct smx_gpu *gpu, const seqmix_tensor *to,
                 const seqmix_tensor *from, int64_t bytes)
{
  struct smx_cl *cl = (struct smx_cl *)gpu;
  return smx_cl_check (cl,
                       clEnqueueCopyBuffer (cl->queue, from->handle,
                                            to->handle, (size_t)from->offset,
                                            (size_t)to->offset, (size_t)bytes,
                                            0, NULL, NULL),
                       "clEnqueueCopyBuffer");
}

/* Only a buffer that wraps the caller's host memory can be misaligned.  */
uint64_t
smx_plugin_base (const seqmix_tensor *tensor)
{
  void *host = NULL;
  if (tensor->handle)
    clGetMemObjectInfo (tensor->handle, CL_MEM_HOST_PTR, sizeof host, &host,
                        NULL);
  return (uintptr_t)host;
}

seqmix_status
smx_cl_check_tensor (struct smx_device *device, const char *name,
                     const seqmix_tensor *tensor)
{
  if (tensor->memory != SEQMIX_OPENCL)
    return SEQMIX_OK;
  cl_mem buffer = tensor->handle;
  cl_mem_object_type type = 0;
  cl_context context = NULL;
  size_t size = 0;
  if (clGetMemObjectInfo (buffer, CL_MEM_TYPE, sizeof type, &type, NULL)
      || clGetMemObjectInfo (buffer, CL_MEM_CONTEXT, sizeof (cl_context),
                             &context, NULL)
      || clGetMemObjectInfo (buffer, CL_MEM_SIZE, sizeof size, &size, NULL)
      || type != CL_MEM_OBJECT_BUFFER)
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "%s is not an OpenCL buffer", name);
  if (context != ((struct smx_cl *)device)->context)
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "%s belongs to another OpenCL context", name);
  struct smx_span span = smx_span_of (tensor);
  int64_t first = tensor->offset + span.first;
  int64_t end = tensor->offset + span.end;
  if (first < 0 || (uint64_t)end > size)
    return SMX_FAIL (device, SEQMIX_ERROR_ARGUMENT,
                     "%s covers bytes %" PRId64 " to %" PRId64
                     " of a buffer of %zu",
                     name, first, end, size);
  return SEQMIX_OK;
}

/* OpenCL allows no sub-buffer of a sub-buffer.  */
bool
smx_cl_find_root (const seqmix_tensor *tensor, seqmix_tensor *in_root)
{
  cl_mem parent = NULL;
  size_t origin = 0;
  clGetMemObjectInfo (tensor->handle, CL_MEM_ASSOCIATED_MEMOBJECT,
                      sizeof (cl_mem), &parent, NULL);
  if (!parent)
    return false;
  clGetMemObjectInfo (tensor->handle, CL_MEM_OFFSET, sizeof origin, &origin,
                      NULL);
  *in_root = *tensor;
  in_root->handle = parent;
  in_root->offset += (int64_t)origin;
  return true;
}

seqmix_status
smx_cl_upload (struct smx_device *device, void *handle, int64_t offset,
               const void *from, int64_t bytes)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  return smx_cl_check (cl,
                       clEnqueueWriteBuffer (cl->queue, handle, CL_TRUE,
                                             (size_t)offset, (size_t)bytes,
                                             from, 0, NULL, NULL),
                       "clEnqueueWriteBuffer");
}

seqmix_status
smx_cl_download (struct smx_device *device, void *to, void *handle,
                 int64_t offset, int64_t bytes)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  return smx_cl_check (cl,
                       clEnqueueReadBuffer (cl->queue, handle, CL_TRUE,
                                            (size_t)offset, (size_t)bytes, to,
                                            0, NULL, NULL),
                       "clEnqueueReadBuffer");
}
