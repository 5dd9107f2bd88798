/* Device memory that the context reuses from call to call.  */

#include <inttypes.h>
#include <stdlib.h>

#include "backend/host.h"
#include "core/context/backends.h"
#include "core/context/context.h"

struct smx_retired
{
  struct smx_retired *next;
  struct smx_arena arena;
};

bool
smx_capturing (const seqmix_context *context)
{
  struct smx_device *device = context->device;
  return device->backend->capturing && device->backend->capturing (device);
}

static void
release_buffers (struct smx_device *device, const struct smx_arena *arena)
{
  if (smx_driver_is_inherited (device))
    return;
  for (void *const *buffer = arena->buffers; *buffer; buffer++)
    device->backend->release (device, *buffer);
}

void
smx_arena_release (seqmix_context *context, struct smx_arena *arena)
{
  if (arena->in_graph && !arena->supplied)
    {
      /* If malloc fails, the arena leaks: a graph may still use it.  */
      struct smx_retired *retired = malloc (sizeof *retired);
      if (retired)
        {
          *retired = (struct smx_retired){ context->retired, *arena };
          context->retired = retired;
        }
    }
  else if (!arena->supplied)
    release_buffers (context->device, arena);
  *arena = (struct smx_arena){ 0 };
}

void
smx_release_retired (seqmix_context *context)
{
  while (context->retired)
    {
      struct smx_retired *retired = context->retired;
      context->retired = retired->next;
      release_buffers (context->device, &retired->arena);
      free (retired);
    }
}

seqmix_status
smx_check_scratch (seqmix_context *context, const struct smx_scratch *scratch)
{
  if (scratch->largest <= scratch->buffer_bytes)
    return SEQMIX_OK;
  return smx_fail (context, SEQMIX_ERROR_MEMORY,
                   "a temporary of %" PRId64 " bytes is needed, but a buffer "
                   "of the device holds at most %" PRId64,
                   scratch->largest, scratch->buffer_bytes);
}

/* Of buffer INDEX among those that hold BYTES; not positive past the last.  */
static int64_t
buffer_size (const struct smx_device *device, int64_t bytes, int index)
{
  return smx_min (bytes - index * device->largest_buffer,
                  device->largest_buffer);
}

static seqmix_status
grow (seqmix_context *context, struct smx_arena *arena, int64_t bytes)
{
  struct smx_device *device = context->device;
  int64_t most
      = smx_min (device->memory_bytes,
                 smx_product (device->largest_buffer, SMX_ARENA_BUFFERS));
  if (bytes > most)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "%" PRId64 " bytes are needed, but the device has room "
                     "for at most %" PRId64,
                     bytes, most);
  smx_arena_release (context, arena);
  struct smx_arena grown = { .bytes = bytes };
  for (int i = 0; buffer_size (device, bytes, i) > 0; i++)
    {
      void *handle;
      seqmix_status status = device->backend->allocate (
          device, buffer_size (device, bytes, i), &handle);
      if (status != SEQMIX_OK)
        {
          release_buffers (device, &grown);
          return status;
        }
      grown.buffers[i] = handle;
    }
  *arena = grown;
  return SEQMIX_OK;
}

static seqmix_status
poison (struct smx_device *device, const struct smx_arena *arena,
        int64_t bytes)
{
  for (int i = 0; buffer_size (device, bytes, i) > 0; i++)
    SMX_TRY (device->backend->fill (device, arena->buffers[i], 0xff,
                                    buffer_size (device, bytes, i)));
  return SEQMIX_OK;
}

seqmix_status
smx_arena_reserve (seqmix_context *context, struct smx_arena *arena,
                   int64_t bytes, struct smx_scratch *scratch)
{
  struct smx_device *device = context->device;
  SMX_TRY (smx_check_scratch (context, scratch));
  if (bytes > arena->bytes && arena->supplied)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "%" PRId64 " bytes of workspace are needed, but %" PRId64
                     " were supplied",
                     bytes, arena->bytes);
  bool capturing = bytes > 0 && smx_capturing (context);
  if (bytes > arena->bytes && capturing)
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "the workspace cannot grow from %" PRId64 " to %" PRId64
                     " bytes while a graph is captured; "
                     "reserve it, or make the call once, beforehand",
                     arena->bytes, bytes);
  if (bytes > arena->bytes)
    SMX_TRY (grow (context, arena, bytes));
  arena->in_graph |= capturing;
  scratch->buffers = arena->buffers;
  scratch->used = 0;
  return device->options.poison_workspace ? poison (device, arena, bytes)
                                          : SEQMIX_OK;
}

seqmix_status
seqmix_workspace_reserve (seqmix_context *context, int64_t bytes)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "workspace_reserve", &callers));
  struct smx_scratch scratch = smx_counting_scratch (context->device);
  return smx_leave (
      context, &callers,
      bytes < 0
          ? SMX_REFUSE (context, "bytes is negative")
          : smx_arena_reserve (context, &context->workspace, bytes, &scratch));
}

seqmix_status
seqmix_workspace_release (seqmix_context *context)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "workspace_release", &callers));
  smx_arena_release (context, &context->workspace);
  smx_arena_release (context, &context->module_space);
  smx_arena_release (context, &context->probe_space);
  return smx_leave (context, &callers, SEQMIX_OK);
}

int64_t
seqmix_workspace_held (const seqmix_context *context)
{
  if (!context)
    return 0;
  int64_t bytes = context->module_space.bytes + context->probe_space.bytes;
  if (!context->workspace.supplied)
    bytes += context->workspace.bytes;
  for (const struct smx_retired *retired = context->retired; retired;
       retired = retired->next)
    bytes += retired->arena.bytes;
  return bytes;
}

seqmix_status
smx_host_reserve (seqmix_context *context, struct smx_host_buffer *buffer,
                  int64_t bytes)
{
  if (bytes <= buffer->bytes)
    return SEQMIX_OK;
  free (buffer->data);
  *buffer = (struct smx_host_buffer){ 0 };
  SMX_TRY (smx_host_allocate (context->device, bytes, &buffer->data));
  buffer->bytes = bytes;
  return SEQMIX_OK;
}
