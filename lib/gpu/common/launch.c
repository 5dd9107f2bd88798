/* Checks and queues launches, and the tables that they read.  */

#include <inttypes.h>
#include <stdlib.h>

#include "gpu/gpu.h"

#include "cl/common/params.h"

_Static_assert(SMX_F64 == SEQMIX_F64 && SMX_F32 == SEQMIX_F32
                   && SMX_BF16 == SEQMIX_BF16 && SMX_F16 == SEQMIX_F16
                   && SMX_I32 == SEQMIX_I32,
               "kernels number the types as seqmix.h does");

enum
{
  MOST_ARGUMENT_BYTES = 1024, /* all that OpenCL promises */
  MOST_TABLE_LAUNCHES = 16
};

seqmix_status
smx_gpu_launch (struct smx_gpu *gpu, const struct smx_call *call,
                const struct smx_launch *launch)
{
  struct smx_device *device = &gpu->device;
  int buffers = 0;
  while (buffers < SMX_MAX_BUFFERS && launch->buffers[buffers])
    buffers++;
  if (launch->dtype == SEQMIX_F64 && !gpu->limits.has_f64)
    return SMX_FAIL (device, SEQMIX_ERROR_UNSUPPORTED,
                     "the device does not support f64");
  if (launch->groups > INT32_MAX
      || launch->group_size > gpu->limits.group_size)
    return SMX_FAIL (device, SEQMIX_ERROR_UNSUPPORTED,
                     "%s needs %" PRId64 " work-groups of %" PRId64
                     ", which is more than the device takes",
                     launch->kernel, launch->groups, launch->group_size);
  if (launch->params_size + sizeof (uint64_t) * (size_t)buffers
      > MOST_ARGUMENT_BYTES)
    return SMX_FAIL (device, SEQMIX_ERROR_UNSUPPORTED,
                     "%s has more than %d bytes of arguments", launch->kernel,
                     MOST_ARGUMENT_BYTES);
  if ((call && call->measuring) || launch->groups == 0)
    return SEQMIX_OK;
  return smx_plugin_launch (gpu, launch, buffers);
}

bool
smx_gpu_rows_aligned (const seqmix_tensor *tensor, int64_t count)
{
  if (!smx_present (tensor))
    return true;
  int last = tensor->rank - 1;
  int64_t bytes = count * smx_dtype_size (tensor->dtype);
  if (bytes == 0 || last < 0 || tensor->strides[last] != 1
      || tensor->shape[last] % count)
    return false;
  for (int axis = 0; axis < last; axis++)
    if (tensor->shape[axis] > 1 && tensor->strides[axis] % count)
      return false;
  return (smx_plugin_base (tensor) + (uint64_t)tensor->offset)
             % (uint64_t)bytes
         == 0;
}

seqmix_status
smx_gpu_begin_table (struct smx_gpu *gpu, struct smx_call *call, int64_t count,
                     seqmix_tensor *table, int64_t **entries)
{
  *table = smx_take (&call->scratch, SEQMIX_I64, 1, &count);
  if (count > gpu->table_capacity)
    {
      free (gpu->table);
      gpu->table = calloc ((size_t)count, sizeof *gpu->table);
      gpu->table_capacity = gpu->table ? count : 0;
      if (!gpu->table)
        return SMX_FAIL (
            &gpu->device, SEQMIX_ERROR_MEMORY,
            "out of host memory for a table of %" PRId64 " entries", count);
    }
  *entries = gpu->table;
  return SEQMIX_OK;
}

/* As kernel arguments, the entries are copied at once: nothing waits, and a
   graph keeps its own copy.  */
seqmix_status
smx_gpu_send (struct smx_device *device, const seqmix_tensor *table,
              const int64_t *values)
{
  struct smx_gpu *gpu = (struct smx_gpu *)device;
  const struct smx_backend *backend = device->backend;
  int64_t count = smx_elements (table);
  if (smx_ceil_div (count, SMX_TABLE_ENTRIES) > MOST_TABLE_LAUNCHES
      && !(backend->capturing && backend->capturing (device)))
    return backend->upload (device, table->handle, table->offset, values,
                            smx_bytes (table));
  for (int64_t start = 0; start < count; start += SMX_TABLE_ENTRIES)
    {
      struct smx_table_params params
          = { .offset = smx_gpu_offset (table) + start,
              .count = smx_min (count - start, SMX_TABLE_ENTRIES) };
      memcpy (params.entries, values + start,
              (size_t)params.count * sizeof *values);
      struct smx_launch launch = { .kernel = "write_table",
                                   .dtype = SEQMIX_F32,
                                   .groups = 1,
                                   .group_size = 1,
                                   .buffers = { table },
                                   .params = &params,
                                   .params_size = sizeof params };
      SMX_TRY (smx_gpu_launch (gpu, NULL, &launch));
    }
  return SEQMIX_OK;
}

seqmix_status
smx_gpu_send_table (struct smx_gpu *gpu, const struct smx_call *call,
                    const seqmix_tensor *table)
{
  return call->measuring ? SEQMIX_OK
                         : smx_gpu_send (&gpu->device, table, gpu->table);
}

void
smx_gpu_close (struct smx_gpu *gpu)
{
  free (gpu->table);
}
