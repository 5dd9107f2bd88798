/* Chooses a context's device, by name or by probing.  */

#include <stdio.h>
#include <stdlib.h>

#include "core/context/backends.h"
#include "core/context/context.h"

enum
{
  ANY_INDEX = -1
};

void
smx_close_device (seqmix_context *context)
{
  struct smx_device *device = context->device;
  if (device->backend->close && !smx_driver_is_inherited (device))
    device->backend->close (device);
  free (device);
  context->device = NULL;
}

static seqmix_status
check_fitness (seqmix_context *context, const seqmix_device_info *info,
               const seqmix_context_options *options)
{
  if (!info->usable)
    return smx_fail (context, SEQMIX_ERROR_NO_DEVICE, "%s: %s", info->name,
                     info->problem);
  int64_t lacking = options->required_dtypes & ~info->dtypes;
  if (lacking)
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "%s: it does not support %s", info->name,
                     seqmix_dtype_name (__builtin_ctzll ((uint64_t)lacking)));
  return SEQMIX_OK;
}

static seqmix_status
call_open (void *data)
{
  struct smx_device *device = data;
  return device->backend->open (device);
}

/* With ANY_INDEX, the device is that of the caller's stream or queue.  */
static seqmix_status
open_one (seqmix_context *context, enum smx_backend_id id, int index,
          const seqmix_context_options *options)
{
  const struct smx_backend *backend = smx_find_backend (id)->backend;
  if (index != ANY_INDEX || !backend)
    {
      context->info = smx_describe_device (id, index);
      SMX_TRY (check_fitness (context, &context->info, options));
    }
  struct smx_device *device
      = backend ? calloc (1, backend->device_size) : NULL;
  if (!device)
    return smx_fail (context, SEQMIX_ERROR_MEMORY, "out of host memory");
  *device = (struct smx_device){ .backend = backend,
                                 .services = &smx_services,
                                 .error = &context->error,
                                 .options = *options,
                                 .index = index,
                                 .largest_buffer = SMX_TOO_MUCH,
                                 .memory_bytes = SMX_TOO_MUCH };
  context->device = device;
  context->error.subject
      = index == ANY_INDEX ? smx_backend_names[id] : context->info.name;
  seqmix_status status = backend->open
                             ? smx_services.keeping_signals (call_open, device)
                             : SEQMIX_OK;
  context->error.subject = NULL;
  /* Opening a device may show more about it.  */
  if (status == SEQMIX_OK)
    {
      context->info = smx_describe_device (id, device->index);
      status = check_fitness (context, &context->info, options);
    }
  if (status != SEQMIX_OK)
    smx_close_device (context);
  return status;
}

static void
note_passed_over (seqmix_context *context)
{
  size_t used = strlen (context->passed_over);
  snprintf (context->passed_over + used, sizeof context->passed_over - used,
            "%.400s\n", context->error.message);
}

/* Tries each of a backend's GPUs, the discrete ones first, or each of its
   other devices.  */
static seqmix_status
open_first (seqmix_context *context, enum smx_backend_id id, bool gpus,
            const seqmix_context_options *options, seqmix_status status)
{
  int devices = smx_find_backend (id)->devices;
  for (int integrated = 0; integrated <= 1; integrated++)
    for (int index = 0; index < devices && status != SEQMIX_OK; index++)
      {
        seqmix_device_info info = smx_describe_device (id, index);
        if (info.is_gpu != gpus || info.is_integrated != integrated)
          continue;
        status = open_one (context, id, index, options);
        if (status != SEQMIX_OK)
          note_passed_over (context);
      }
  return status;
}

static void
pass_over_non_gpus (seqmix_context *context, enum smx_backend_id id)
{
  for (int index = 0; index < smx_max (smx_find_backend (id)->devices, 1);
       index++)
    {
      seqmix_device_info info = smx_describe_device (id, index);
      if (info.is_gpu)
        continue;
      smx_fail (context, SEQMIX_ERROR_NO_DEVICE, "%s: %s", info.name,
                info.usable ? "it is not a GPU" : info.problem);
      note_passed_over (context);
    }
}

/* Those that are listed before the device that was opened.  */
static void
pass_over_integrated (seqmix_context *context, enum smx_backend_id id)
{
  for (int index = 0;
       !context->info.is_integrated && index < context->device->index; index++)
    {
      seqmix_device_info info = smx_describe_device (id, index);
      if (!info.is_integrated)
        continue;
      smx_fail (context, SEQMIX_ERROR_NO_DEVICE,
                "%s: it is integrated, and %s is not", info.name,
                context->info.name);
      note_passed_over (context);
    }
}

static seqmix_status
probe (seqmix_context *context, const seqmix_context_options *options)
{
  if (options->cuda_stream)
    return open_one (context, SMX_BACKEND_CUDA, ANY_INDEX, options);
  if (options->opencl_queue)
    return open_one (context, SMX_BACKEND_OPENCL, ANY_INDEX, options);
  for (int id = 0; id < SMX_BACKEND_CPU; id++)
    {
      if (open_first (context, id, true, options, SEQMIX_ERROR_NO_DEVICE)
          == SEQMIX_OK)
        {
          pass_over_integrated (context, id);
          return SEQMIX_OK;
        }
      pass_over_non_gpus (context, id);
    }
  return open_one (context, SMX_BACKEND_CPU, 0, options);
}

/* "cuda" or "cuda:1".  */
static bool
parse_name (const char *name, enum smx_backend_id *id, int *index)
{
  size_t length = strcspn (name, ":");
  for (*id = 0; *id < SMX_BACKEND_COUNT; ++*id)
    if (strlen (smx_backend_names[*id]) == length
        && strncmp (smx_backend_names[*id], name, length) == 0)
      break;
  *index = ANY_INDEX;
  if (!name[length])
    return *id < SMX_BACKEND_COUNT;
  const char *digits = name + length + 1;
  size_t count = strspn (digits, "0123456789");
  if (*id >= SMX_BACKEND_CPU || count == 0 || count > 6 || digits[count])
    return false;
  *index = (int)strtol (digits, NULL, 10);
  return true;
}

static seqmix_status
open_named (seqmix_context *context, const char *name, const char *origin,
            const seqmix_context_options *options)
{
  enum smx_backend_id id;
  int index;
  if (!parse_name (name, &id, &index))
    return smx_fail (context, SEQMIX_ERROR_NO_DEVICE,
                     "%s \"%.64s\" is none of auto, oracle, cpu, opencl[:N] "
                     "and cuda[:N]",
                     origin, name);
  if (options->cuda_stream && id != SMX_BACKEND_CUDA)
    return SMX_REFUSE (context, "%s: it cannot use cuda_stream", name);
  if (options->opencl_queue && id != SMX_BACKEND_OPENCL)
    return SMX_REFUSE (context, "%s: it cannot use opencl_queue", name);
  int devices = smx_find_backend (id)->devices;
  if (devices > 0 && index >= devices)
    return smx_fail (context, SEQMIX_ERROR_NO_DEVICE,
                     "%s: the last such device is %s:%d", name,
                     smx_backend_names[id], devices - 1);
  if (devices == 0 || index != ANY_INDEX || options->cuda_stream
      || options->opencl_queue)
    return open_one (context, id, index, options);
  return open_first (
      context, id, false, options,
      open_first (context, id, true, options, SEQMIX_ERROR_NO_DEVICE));
}

seqmix_status
smx_open_device (seqmix_context *context, const char *name,
                 const seqmix_context_options *options)
{
  const char *origin = "the device";
  if (!name || strcmp (name, "auto") == 0)
    {
      origin = "SEQMIX_DEVICE";
      name = getenv (origin);
      if (name && (!*name || strcmp (name, "auto") == 0))
        name = NULL;
    }
  SMX_TRY (name ? open_named (context, name, origin, options)
                : probe (context, options));
  context->error.message[0] = '\0';
  return SEQMIX_OK;
}
