/* Host memory: allocation, and strided copies that convert.  */

#include "backend/host.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

seqmix_status
smx_host_count (const struct smx_services *services, struct smx_error *error,
                int *count)
{
  (void)services, (void)error;
  *count = 1;
  return SEQMIX_OK;
}

/* Weights and states are streamed faster from those.  It is only advice.  */
static void
ask_for_huge_pages (char *memory, int64_t bytes)
{
#ifdef MADV_HUGEPAGE
  const int64_t page = 2 << 20;
  int64_t before = (int64_t)(-(uintptr_t)memory % (uintptr_t)page);
  int64_t whole = (bytes - before) / page * page;
  if (whole > 0)
    madvise (memory + before, (size_t)whole, MADV_HUGEPAGE);
#else
  (void)memory, (void)bytes;
#endif
}

seqmix_status
smx_host_allocate (struct smx_device *device, int64_t bytes, void **handle)
{
  *handle = NULL;
  if (bytes <= PTRDIFF_MAX / 2)
    *handle
        = aligned_alloc (SMX_SCRATCH_ALIGNMENT,
                         (size_t)smx_round_up (bytes, SMX_SCRATCH_ALIGNMENT));
  if (!*handle)
    return SMX_FAIL (device, SEQMIX_ERROR_MEMORY,
                     "cannot allocate %" PRId64 " bytes of host memory",
                     bytes);
  ask_for_huge_pages (*handle, bytes);
  return SEQMIX_OK;
}

void
smx_host_release (struct smx_device *device, void *handle)
{
  (void)device;
  free (handle);
}

seqmix_status
smx_host_fill (struct smx_device *device, void *handle, int byte,
               int64_t bytes)
{
  (void)device;
  memset (handle, byte, (size_t)bytes);
  return SEQMIX_OK;
}

struct row
{
  char *data;
  int dtype;
  int64_t stride;
};

static void
copy_row (struct row to, struct row from, int64_t count, bool add)
{
  int64_t element = smx_dtype_size (to.dtype);
  if (add || to.dtype != from.dtype)
    for (int64_t i = 0; i < count; i++)
      {
        double value = smx_load (from.data, from.dtype, i * from.stride);
        if (add)
          value += smx_load (to.data, to.dtype, i * to.stride);
        smx_store (to.data, to.dtype, i * to.stride, value);
      }
  else if (to.stride == 1 && from.stride == 1)
    memcpy (to.data, from.data, (size_t)(count * element));
  else
    for (int64_t i = 0; i < count; i++)
      memcpy (to.data + i * to.stride * element,
              from.data + i * from.stride * element, (size_t)element);
}

/* The row of TENSOR that INDEX gives on all axes but the last.  */
static struct row
row_of (const seqmix_tensor *tensor, const int64_t *index)
{
  int64_t position = 0;
  for (int axis = 0; axis < tensor->rank - 1; axis++)
    position += index[axis] * tensor->strides[axis];
  return (struct row){ (char *)tensor->handle + tensor->offset
                           + position * smx_dtype_size (tensor->dtype),
                       tensor->dtype,
                       tensor->rank ? tensor->strides[tensor->rank - 1] : 0 };
}

seqmix_status
smx_host_copy (struct smx_device *device, const seqmix_tensor *to,
               const seqmix_tensor *from, bool add)
{
  (void)device;
  static const int64_t zero = 0;
  seqmix_tensor source = *from;
  if (!smx_present (from))
    {
      source = smx_dense (&zero, SEQMIX_HOST, to->dtype, to->rank, to->shape);
      memset (source.strides, 0, sizeof source.strides);
    }
  int64_t length = to->rank ? to->shape[to->rank - 1] : 1;
  int64_t rows = smx_elements (to) / length;
  int64_t index[SEQMIX_MAX_RANK] = { 0 };
  for (int64_t row = 0; row < rows; row++)
    {
      copy_row (row_of (to, index), row_of (&source, index), length, add);
      for (int axis = to->rank - 2;
           axis >= 0 && ++index[axis] == to->shape[axis]; axis--)
        index[axis] = 0;
    }
  return SEQMIX_OK;
}
