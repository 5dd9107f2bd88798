/* A context's life, and what can be asked of it.  */

#include "core/context/context.h"

#include <inttypes.h>
#include <stdlib.h>

#include "config.h"
#include "core/context/backends.h"

const char *
seqmix_version (void)
{
  return PACKAGE_VERSION;
}

int64_t
smx_new_serial (void)
{
  static atomic_int_least64_t issued;
  return ++issued;
}

void
smx_hold_environment (fenv_t *callers)
{
  fegetenv (callers);
  fesetenv (FE_DFL_ENV);
}

seqmix_status
smx_enter (seqmix_context *context, const char *subject, fenv_t *callers)
{
  if (!context)
    return SEQMIX_ERROR_ARGUMENT;
  /* The message still says why creation failed.  */
  if (!context->device)
    return SEQMIX_ERROR_NO_DEVICE;
  if (smx_driver_is_inherited (context->device))
    return smx_fail (context, SEQMIX_ERROR_NO_DEVICE,
                     "%s: " SMX_INHERITED_DRIVER, context->info.name);
  context->error.subject = subject;
  smx_hold_environment (callers);
  return SEQMIX_OK;
}

seqmix_status
smx_leave (seqmix_context *context, const fenv_t *callers,
           seqmix_status status)
{
  context->error.subject = NULL;
  fesetenv (callers);
  return status;
}

void
seqmix_context_options_init (seqmix_context_options *options, size_t size)
{
  static const seqmix_context_options defaults;
  smx_export_struct (options, size, &defaults, sizeof defaults);
}

static seqmix_status
read_options (seqmix_context *context, const seqmix_context_options *given,
              seqmix_context_options *options)
{
  seqmix_context_options_init (options, sizeof *options);
  if (!given)
    return SEQMIX_OK;
  SMX_TRY (smx_import_struct (context, "the options struct", options,
                              sizeof *options, given));
  if (options->threads < 0 || options->threads > SMX_MOST_THREADS)
    return SMX_REFUSE (context, "threads is %" PRId64 ", not from 0 to %d",
                       options->threads, SMX_MOST_THREADS);
  if (options->allow_tf32 & ~1)
    return SMX_REFUSE (context, "allow_tf32 is neither 0 nor 1");
  if (options->poison_workspace & ~1)
    return SMX_REFUSE (context, "poison_workspace is neither 0 nor 1");
  if (options->batch_invariant & ~1)
    return SMX_REFUSE (context, "batch_invariant is neither 0 nor 1");
  if (options->activation_bytes < 0)
    return SMX_REFUSE (context, "activation_bytes is negative");
  if (options->required_dtypes & ~SMX_FLOAT_DTYPES)
    return SMX_REFUSE (context, "required_dtypes is not a sum of "
                                "SEQMIX_DTYPE_BIT of floating-point types");
  if (options->cuda_stream && options->opencl_queue)
    return SMX_REFUSE (context, "cuda_stream and opencl_queue are both set");
  return SEQMIX_OK;
}

seqmix_status
seqmix_context_create_with (const char *device,
                            const seqmix_context_options *options,
                            seqmix_context **context)
{
  if (!context)
    return SEQMIX_ERROR_ARGUMENT;
  seqmix_context *created = *context = calloc (1, sizeof *created);
  if (!created)
    return SEQMIX_ERROR_MEMORY;
  atomic_init (&created->references, 1);
  created->path = "none";
  created->serial = smx_new_serial ();

  seqmix_context_options chosen;
  SMX_TRY (read_options (created, options, &chosen));
  fenv_t callers;
  smx_hold_environment (&callers);
  return smx_leave (created, &callers,
                    smx_open_device (created, device, &chosen));
}

seqmix_status
seqmix_context_create (const char *device, seqmix_context **context)
{
  return seqmix_context_create_with (device, NULL, context);
}

seqmix_context *
smx_retain (seqmix_context *context)
{
  atomic_fetch_add (&context->references, 1);
  return context;
}

void
seqmix_context_destroy (seqmix_context *context)
{
  if (!context || atomic_fetch_sub (&context->references, 1) > 1)
    return;
  if (context->device)
    {
      fenv_t callers;
      smx_hold_environment (&callers);
      smx_arena_release (context, &context->workspace);
      smx_arena_release (context, &context->module_space);
      smx_arena_release (context, &context->probe_space);
      smx_release_retired (context);
      smx_close_device (context);
      fesetenv (&callers);
    }
  free (context->packing.data);
  free (context->offsets.data);
  free (context->formula.data);
  free (context->chosen.data);
  free (context->fetched.data);
  free (context->window.data);
  free (context->sent.data);
  free (context->part_indices.data);
  free (context->stage_starts.data);
  free (context->exchanged.data);
  free (context->probed.data);
  free (context->summary.data);
  free (context);
}

const char *
seqmix_last_path (const seqmix_context *context)
{
  return context ? context->path : "none";
}

seqmix_status
seqmix_context_device (const seqmix_context *context, seqmix_device_info *info)
{
  if (!context || !smx_has_size (info))
    return SEQMIX_ERROR_ARGUMENT;
  if (!context->device)
    return SEQMIX_ERROR_NO_DEVICE;
  smx_export_struct (info, (size_t)info->size, &context->info,
                     sizeof context->info);
  return SEQMIX_OK;
}

const char *
seqmix_context_passed_over (const seqmix_context *context)
{
  return context ? context->passed_over : "";
}

void *
seqmix_context_stream (const seqmix_context *context)
{
  return context && context->device ? context->device->stream : NULL;
}

static seqmix_status
set_stream (seqmix_context *context, void *stream)
{
  struct smx_device *device = context->device;
  /* Work on the old stream may still be using what the context holds.  */
  if (device->backend->set_stream)
    return device->backend->set_stream (device, stream,
                                        seqmix_workspace_held (context) > 0);
  if (stream && stream != device->stream)
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "%s cannot change its stream", context->info.name);
  return SEQMIX_OK;
}

seqmix_status
seqmix_context_set_stream (seqmix_context *context, void *stream)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "context_set_stream", &callers));
  return smx_leave (context, &callers, set_stream (context, stream));
}
