/* Device memory that the context reuses from call to call.  */

#include <inttypes.h>
#include <stdlib.h>

#include "context.h"
#include "host.h"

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

void
smx_arena_release (seqmix_context *context, struct smx_arena *arena)
{
  if (arena->in_graph)
    {
      /* Without a record it leaks, which is safer than freeing it.  */
      struct smx_retired *retired = malloc (sizeof *retired);
      if (retired)
        {
          *retired = (struct smx_retired){ context->retired, *arena };
          context->retired = retired;
        }
    }
  else if (arena->handle)
    context->device->backend->release (context->device, arena->handle);
  *arena = (struct smx_arena){ 0 };
}

void
smx_release_retired (seqmix_context *context)
{
  while (context->retired)
    {
      struct smx_retired *retired = context->retired;
      context->retired = retired->next;
      context->device->backend->release (context->device,
                                         retired->arena.handle);
      free (retired);
    }
}

seqmix_status
smx_arena_reserve (seqmix_context *context, struct smx_arena *arena,
                   int64_t bytes, struct smx_scratch *scratch)
{
  struct smx_device *device = context->device;
  bool capturing = bytes > 0 && smx_capturing (context);
  if (bytes > arena->bytes)
    {
      if (capturing)
        return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                         "the workspace cannot grow from %" PRId64
                         " to %" PRId64 " bytes while a graph is captured; "
                         "reserve it, or make the call once, beforehand",
                         arena->bytes, bytes);
      smx_arena_release (context, arena);
      void *handle;
      SMX_TRY (device->backend->allocate (device, bytes, &handle));
      *arena = (struct smx_arena){ handle, bytes, false };
    }
  arena->in_graph |= capturing;
  *scratch = (struct smx_scratch){ arena->handle, device->backend->memory, 0 };
  if (bytes > 0 && device->options.poison_workspace)
    return device->backend->fill (device, arena->handle, 0xff, bytes);
  return SEQMIX_OK;
}

seqmix_status
seqmix_workspace_reserve (seqmix_context *context, int64_t bytes)
{
  fenv_t callers;
  struct smx_scratch scratch;
  SMX_TRY (smx_enter (context, "workspace_reserve", &callers));
  return smx_leave (
      context, &callers,
      bytes < 0
          ? SMX_REFUSE (context, "bytes is negative")
          : smx_arena_reserve (context, &context->workspace, bytes, &scratch));
}

int64_t
seqmix_workspace_held (const seqmix_context *context)
{
  if (!context)
    return 0;
  int64_t bytes = context->workspace.bytes + context->module_space.bytes;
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
