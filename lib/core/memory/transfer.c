/* Moves tensors between the host and a GPU, packing those that are strided or
   of another type on the host's side.  */

#include "backend/host.h"
#include "core/context/context.h"

bool
smx_needs_staging (const seqmix_context *context, const seqmix_tensor *tensor)
{
  return tensor->memory == SEQMIX_HOST
         && context->device->backend->memory != SEQMIX_HOST;
}

static bool
needs_packing (const seqmix_tensor *host, int dtype)
{
  return host->dtype != dtype || !smx_is_dense (host);
}

static seqmix_tensor
packed (const seqmix_context *context, const seqmix_tensor *host, int dtype)
{
  return smx_dense (context->packing.data, SEQMIX_HOST, dtype, host->rank,
                    host->shape);
}

seqmix_status
smx_check_transfer (seqmix_context *context, const char *name)
{
  if (smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "%s is in host memory, which a graph cannot capture",
                     name);
  return SEQMIX_OK;
}

seqmix_status
smx_prepare_transfer (seqmix_context *context, const char *name,
                      const seqmix_tensor *host, int dtype)
{
  SMX_TRY (smx_check_transfer (context, name));
  int64_t bytes = smx_product (smx_elements (host), smx_dtype_size (dtype));
  return needs_packing (host, dtype)
             ? smx_host_reserve (context, &context->packing, bytes)
             : SEQMIX_OK;
}

seqmix_status
smx_upload (seqmix_context *context, const seqmix_tensor *to,
            const seqmix_tensor *host)
{
  struct smx_device *device = context->device;
  SMX_TRY (smx_prepare_transfer (context, "the source", host, to->dtype));
  seqmix_tensor source = *host;
  if (needs_packing (host, to->dtype))
    {
      source = packed (context, host, to->dtype);
      smx_host_copy (device, &source, host, false);
    }
  return device->backend->upload (device, to->handle, to->offset,
                                  smx_data (&source), smx_bytes (to));
}

seqmix_status
smx_download (seqmix_context *context, const seqmix_tensor *host,
              const seqmix_tensor *from)
{
  struct smx_device *device = context->device;
  SMX_TRY (
      smx_prepare_transfer (context, "the destination", host, from->dtype));
  bool unpack = needs_packing (host, from->dtype);
  seqmix_tensor target = unpack ? packed (context, host, from->dtype) : *host;
  SMX_TRY (device->backend->download (device, smx_data (&target), from->handle,
                                      from->offset, smx_bytes (from)));
  return unpack ? smx_host_copy (device, host, &target, false) : SEQMIX_OK;
}

seqmix_status
smx_prepare_sending (seqmix_context *context, int64_t count)
{
  return smx_host_reserve (context, &context->sent,
                           smx_product (count, sizeof (int64_t)));
}

seqmix_status
smx_send_indices (seqmix_context *context, const seqmix_tensor *to,
                  const seqmix_tensor *host)
{
  seqmix_tensor matrix = smx_as_index_matrix (*host);
  SMX_TRY (smx_prepare_sending (context, smx_elements (host)));
  int64_t *next = context->sent.data;
  for (int64_t b = 0; b < matrix.shape[0]; b++)
    for (int64_t t = 0; t < matrix.shape[1]; t++)
      *next++ = smx_index_at (&matrix, b, t);
  return context->device->backend->send (context->device, to,
                                         context->sent.data);
}
