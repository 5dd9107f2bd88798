/* Allocating, freeing and copying tensors.  */

#include "backend/host.h"
#include "core/checks/check.h"
#include "core/context/backends.h"
#include "core/memory/watch.h"

seqmix_status
smx_allocate (seqmix_context *context, int dtype, int rank,
              const int64_t *shape, seqmix_tensor *tensor)
{
  struct smx_device *device = context->device;
  seqmix_tensor created
      = smx_dense (NULL, device->backend->memory, dtype, rank, shape);
  int64_t bytes = smx_bytes (&created);
  if (bytes == INT64_MAX)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "the size of a tensor of shape %s overflows",
                     smx_shape_text (rank, shape).text);
  if (smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "memory cannot be allocated while a graph is captured");
  if (bytes > 0)
    {
      SMX_TRY (device->backend->allocate (device, bytes, &created.handle));
      seqmix_status status
          = device->backend->fill (device, created.handle, 0, bytes);
      if (status != SEQMIX_OK)
        {
          smx_free (context, &created);
          return status;
        }
    }
  *tensor = created;
  return SEQMIX_OK;
}

void
smx_free (seqmix_context *context, seqmix_tensor *tensor)
{
  if (smx_present (tensor) && tensor->handle
      && !smx_driver_is_inherited (context->device))
    context->device->backend->release (context->device, tensor->handle);
  *tensor = (seqmix_tensor){ 0 };
}

/* Workspace for a dense copy of TENSOR.  */
static seqmix_status
borrow_dense (seqmix_context *context, const seqmix_tensor *tensor,
              seqmix_tensor *dense)
{
  struct smx_scratch scratch = smx_counting_scratch (context->device);
  smx_take (&scratch, tensor->dtype, tensor->rank, tensor->shape);
  SMX_TRY (smx_arena_reserve (context, &context->workspace, smx_bytes (tensor),
                              &scratch));
  *dense = smx_take (&scratch, tensor->dtype, tensor->rank, tensor->shape);
  return SEQMIX_OK;
}

seqmix_status
smx_copy (seqmix_context *context, const seqmix_tensor *to,
          const seqmix_tensor *from)
{
  struct smx_device *device = context->device;
  if (smx_elements (to) == 0 || smx_same_view (to, from))
    return SEQMIX_OK;
  bool to_host = smx_needs_staging (context, to);
  bool from_host = smx_needs_staging (context, from);
  if (!to_host && !from_host)
    return device->backend->copy (device, to, from, false);
  if (to_host && (from_host || !smx_present (from)))
    return smx_host_copy (device, to, from, false);
  if (smx_is_dense (to_host ? from : to))
    return to_host ? smx_download (context, to, from)
                   : smx_upload (context, to, from);

  seqmix_tensor dense;
  SMX_TRY (borrow_dense (context, to_host ? from : to, &dense));
  if (to_host)
    {
      SMX_TRY (device->backend->copy (device, &dense, from, false));
      return smx_download (context, to, &dense);
    }
  SMX_TRY (smx_upload (context, &dense, from));
  return device->backend->copy (device, to, &dense, false);
}

seqmix_status
smx_add (seqmix_context *context, const seqmix_tensor *to,
         const seqmix_tensor *from)
{
  if (smx_elements (to) == 0)
    return SEQMIX_OK;
  return context->device->backend->copy (context->device, to, from, true);
}

seqmix_status
smx_move_rows (seqmix_context *context, const struct smx_move *move)
{
  const seqmix_tensor *written
      = move->kind == SMX_SCATTER ? &move->table : &move->rows;
  if (smx_moved_sequences (move) == 0 || !smx_present (written)
      || smx_elements (written) == 0)
    return SEQMIX_OK;
  return context->device->backend->move_rows (context->device, move);
}

static seqmix_status
checked_allocate (seqmix_context *context, seqmix_dtype dtype, int rank,
                  const int64_t *shape, seqmix_tensor *tensor)
{
  if (!tensor)
    return SMX_REFUSE (context, "tensor is null");
  if (rank > 0 && !shape)
    return SMX_REFUSE (context, "shape is null");
  SMX_TRY (smx_check_form (context, "the tensor", dtype, rank, shape));
  return smx_allocate (context, dtype, rank, shape, tensor);
}

seqmix_status
seqmix_tensor_allocate (seqmix_context *context, seqmix_dtype dtype, int rank,
                        const int64_t *shape, seqmix_tensor *tensor)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "tensor_allocate", &callers));
  return smx_leave (context, &callers,
                    checked_allocate (context, dtype, rank, shape, tensor));
}

static seqmix_status
checked_free (seqmix_context *context, seqmix_tensor *tensor)
{
  if (!tensor || !smx_present (tensor))
    return SEQMIX_OK;
  if (tensor->memory != (int)context->device->backend->memory)
    return SMX_REFUSE (context, "the tensor is not in the memory of %s",
                       context->info.name);
  smx_free (context, tensor);
  return SEQMIX_OK;
}

seqmix_status
seqmix_tensor_free (seqmix_context *context, seqmix_tensor *tensor)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "tensor_free", &callers));
  return smx_leave (context, &callers, checked_free (context, tensor));
}

seqmix_status
seqmix_copy (seqmix_context *context, const seqmix_tensor *to,
             const seqmix_tensor *from)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "copy", &callers));
  seqmix_status status
      = smx_check_copy (context, "the destination", to, "the source", from);
  if (status == SEQMIX_OK)
    status = smx_copy (context, to, from);
  if (status == SEQMIX_OK)
    status = smx_note_write (context, to);
  return smx_leave (context, &callers, status);
}
