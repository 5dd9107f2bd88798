/* Checks of single tensors, whatever the operator.  */

#include <inttypes.h>
#include <stdio.h>

#include "core/checks/check.h"

/* No view may reach further, so that sums of a few spans cannot overflow.  */
#define LARGEST_SPAN ((int64_t)1 << 56)

static const char *const memory_names[] = {
  [SEQMIX_HOST] = "host", [SEQMIX_CUDA] = "CUDA", [SEQMIX_OPENCL] = "OpenCL"
};

struct smx_shape_text
smx_shape_text (int rank, const int64_t *shape)
{
  struct smx_shape_text result = { "[" };
  size_t length = 1;
  for (int axis = 0; axis < rank; axis++)
    length
        += (size_t)snprintf (result.text + length, sizeof result.text - length,
                             "%s%" PRId64, axis ? "," : "", shape[axis]);
  result.text[length] = ']';
  return result;
}

seqmix_status
smx_check_form (seqmix_context *context, const char *name, int dtype, int rank,
                const int64_t *shape)
{
  if (rank < 0 || rank > SEQMIX_MAX_RANK)
    return SMX_REFUSE (context, "%s has rank %d, not from 0 to %d%s", name,
                       rank, SEQMIX_MAX_RANK,
                       rank == -1 ? ": the view was made from bad arguments"
                                  : "");
  if (smx_dtype_size (dtype) == 0)
    return SMX_REFUSE (context, "%s has the unknown type %d", name, dtype);
  for (int axis = 0; axis < rank; axis++)
    if (shape[axis] < 0)
      return SMX_REFUSE (context, "%s has a negative size in its shape %s",
                         name, smx_shape_text (rank, shape).text);
  return SEQMIX_OK;
}

static bool
within_reach (const seqmix_tensor *tensor)
{
  int64_t left = LARGEST_SPAN / (int64_t)seqmix_dtype_size (tensor->dtype);
  if (smx_elements (tensor) > left || tensor->offset > LARGEST_SPAN
      || tensor->offset < -LARGEST_SPAN)
    return false;
  for (int axis = 0; axis < tensor->rank && left >= 0; axis++)
    {
      int64_t stride = smx_max (tensor->strides[axis], -INT64_MAX);
      left -= smx_product (tensor->shape[axis] - 1, imaxabs (stride));
    }
  return left >= 0;
}

static seqmix_status
check_layout (seqmix_context *context, const char *name,
              const seqmix_tensor *tensor, bool written)
{
  if (!tensor->handle)
    return SMX_REFUSE (context, "%s has a null handle", name);
  if (!within_reach (tensor))
    return SMX_REFUSE (
        context, "%s, of shape %s and strides %s, reaches past 2^56 bytes",
        name, smx_shape_text (tensor->rank, tensor->shape).text,
        smx_shape_text (tensor->rank, tensor->strides).text);
  if (smx_address (tensor) % seqmix_dtype_size (tensor->dtype) != 0)
    return SMX_REFUSE (context, "%s is not aligned for its type, %s", name,
                       seqmix_dtype_name (tensor->dtype));
  if (written && smx_overlaps_itself (tensor))
    return SMX_REFUSE (context,
                       "%s is written, but with shape %s its strides %s make "
                       "elements overlap",
                       name, smx_shape_text (tensor->rank, tensor->shape).text,
                       smx_shape_text (tensor->rank, tensor->strides).text);
  return SEQMIX_OK;
}

seqmix_status
smx_check_tensor (seqmix_context *context, const char *name,
                  const seqmix_tensor *tensor, bool written)
{
  struct smx_device *device = context->device;
  if (tensor->memory < SEQMIX_HOST || tensor->memory > SEQMIX_OPENCL)
    return SMX_REFUSE (context, "%s has the unknown memory kind %d", name,
                       tensor->memory);
  if (tensor->memory != SEQMIX_HOST
      && tensor->memory != (int)device->backend->memory)
    return SMX_REFUSE (context, "%s is in %s memory, which %s cannot use",
                       name, memory_names[tensor->memory], context->info.name);
  if (tensor->reserved_handle || tensor->reserved_flags || tensor->reserved[0]
      || tensor->reserved[1] || tensor->reserved[2])
    return SMX_REFUSE (context, "%s has a reserved field that is not zero",
                       name);
  SMX_TRY (smx_check_form (context, name, tensor->dtype, tensor->rank,
                           tensor->shape));
  if (smx_elements (tensor) == 0)
    return SEQMIX_OK;
  SMX_TRY (check_layout (context, name, tensor, written));
  return device->backend->check_tensor
             ? device->backend->check_tensor (device, name, tensor)
             : SEQMIX_OK;
}

seqmix_status
smx_check_copy (seqmix_context *context, const char *to_name,
                const seqmix_tensor *to, const char *from_name,
                const seqmix_tensor *from)
{
  if (!to || !smx_present (to))
    return SMX_REFUSE (context, "%s is required", to_name);
  if (!from || !smx_present (from))
    return SMX_REFUSE (context, "%s is required", from_name);
  SMX_TRY (smx_check_tensor (context, to_name, to, true));
  SMX_TRY (smx_check_tensor (context, from_name, from, false));
  if (!smx_same_shape (to, from))
    return SMX_REFUSE (context, "%s has shape %s, but %s has shape %s",
                       from_name,
                       smx_shape_text (from->rank, from->shape).text, to_name,
                       smx_shape_text (to->rank, to->shape).text);
  if (to->dtype != from->dtype
      && !(smx_is_float (to->dtype) && smx_is_float (from->dtype)))
    return SMX_REFUSE (context,
                       "%s is %s and %s is %s; only floating-point types are "
                       "converted",
                       from_name, seqmix_dtype_name (from->dtype), to_name,
                       seqmix_dtype_name (to->dtype));
  if (!smx_same_view (to, from) && smx_views_overlap (context, to, from))
    return SMX_REFUSE (context, "%s overlaps %s", to_name, from_name);
  return SEQMIX_OK;
}

seqmix_status
smx_check_index_type (seqmix_context *context, const char *name,
                      const seqmix_tensor *tensor)
{
  if (smx_is_float (tensor->dtype))
    return SMX_REFUSE (context, "%s is %s, but must be i64 or i32", name,
                       seqmix_dtype_name (tensor->dtype));
  return SEQMIX_OK;
}

static seqmix_status
check_offset_values (seqmix_context *context, const seqmix_tensor *offsets,
                     int64_t tokens)
{
  int64_t previous = smx_offset_at (offsets, 0);
  if (previous != 0)
    return SMX_REFUSE (context, "offsets starts at %" PRId64 ", not at 0",
                       previous);
  /* With a stride of 0 all entries are equal, and there may be 2^63.  */
  for (int64_t i = 1; offsets->strides[0] && i < offsets->shape[0]; i++)
    {
      int64_t value = smx_offset_at (offsets, i);
      if (value < previous)
        return SMX_REFUSE (context,
                           "offsets falls from %" PRId64 " to %" PRId64
                           " at index %" PRId64,
                           previous, value, i);
      previous = value;
    }
  if (previous != tokens)
    return SMX_REFUSE (context,
                       "offsets ends at %" PRId64 ", but there are %" PRId64
                       " tokens",
                       previous, tokens);
  return SEQMIX_OK;
}

seqmix_status
smx_check_offsets (seqmix_context *context, const seqmix_tensor *offsets,
                   int64_t batch, int64_t tokens, int64_t *sequences)
{
  *sequences = batch;
  if (!smx_present (offsets))
    return SEQMIX_OK;
  SMX_TRY (smx_check_tensor (context, "offsets", offsets, false));
  SMX_TRY (smx_check_index_type (context, "offsets", offsets));
  if (offsets->rank != 1 || offsets->shape[0] == 0)
    return SMX_REFUSE (context, "offsets has shape %s, but must be [S+1]",
                       smx_shape_text (offsets->rank, offsets->shape).text);
  if (batch != 1)
    return SMX_REFUSE (
        context, "offsets needs a batch of 1, but it is %" PRId64, batch);
  *sequences = offsets->shape[0] - 1;
  if (offsets->memory == SEQMIX_HOST)
    return check_offset_values (context, offsets, tokens);
  if (*sequences == 0 && tokens > 0)
    return SMX_REFUSE (
        context, "offsets has no sequence, but there are %" PRId64 " tokens",
        tokens);
  return SEQMIX_OK;
}

seqmix_status
smx_fetch_offsets (seqmix_context *context, seqmix_tensor *offsets,
                   int64_t tokens, struct smx_host_buffer *buffer)
{
  if (!smx_present (offsets) || offsets->memory == SEQMIX_HOST)
    return SEQMIX_OK;
  if (smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "with snapshot_indices or batch_invariant, a graph can "
                     "capture only offsets in host memory");
  SMX_TRY (smx_host_reserve (context, buffer, smx_bytes (offsets)));
  seqmix_tensor given = *offsets;
  *offsets
      = smx_dense (buffer->data, SEQMIX_HOST, given.dtype, 1, given.shape);
  SMX_TRY (smx_copy (context, offsets, &given));
  return check_offset_values (context, offsets, tokens);
}
