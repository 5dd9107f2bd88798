/* A module's life, and its parameters.  */

#include "layers/module.h"

#include <inttypes.h>
#include <stdlib.h>

void *
smx_object_create (seqmix_context *context, struct smx_plan *plan, size_t size)
{
  void *object = calloc (1, size);
  if (object)
    *(struct smx_holding *)object
        = (struct smx_holding){ smx_retain (context), smx_plan_retain (plan) };
  else
    smx_fail (context, SEQMIX_ERROR_MEMORY, "no host memory for the object");
  return object;
}

void
smx_object_destroy (struct smx_holding *held, struct smx_flat *const *arrays,
                    size_t count)
{
  /* Not smx_enter: another thread may be using the owner.  */
  fenv_t callers;
  smx_hold_environment (&callers);
  for (size_t i = 0; i < count; i++)
    smx_flat_free (held->owner, arrays[i]);
  fesetenv (&callers);
  smx_plan_release (held->plan);
  seqmix_context_destroy (held->owner);
  free (held);
}

seqmix_status
smx_check_device (seqmix_context *context, const char *name,
                  const struct smx_holding *held, const seqmix_tensor *buffer)
{
  if (held->owner == context)
    return SEQMIX_OK;
  if (strcmp (held->owner->info.name, context->info.name) != 0)
    return SMX_REFUSE (context, "%s is on %s, but the context is on %s", name,
                       held->owner->info.name, context->info.name);
  /* Two OpenCL contexts on one device do not share memory.  */
  return smx_check_tensor (context, name, buffer, false);
}

seqmix_status
smx_check_module (seqmix_context *context, const seqmix_module *module)
{
  if (!module)
    return SMX_REFUSE (context, "module is null");
  return smx_check_device (context, "module", &module->held,
                           &module->parameters.first);
}

seqmix_status
smx_check_trainable (seqmix_context *context, const seqmix_module *module)
{
  return module->held.plan->inference
             ? SMX_REFUSE (context, "the module is for inference, and cannot "
                                    "be trained; load it without that option")
             : SEQMIX_OK;
}

seqmix_tensor
smx_stored_view (const seqmix_module *module, const struct smx_entry *entry)
{
  return smx_parameter_view (
      entry->narrow ? &module->matrices : &module->parameters, entry);
}

/* Renews the rows of the working copy that hold the elements [FIRST, END) of
   the flat array.  */
static seqmix_status
elements_changed (seqmix_context *context, void *owner, int64_t first,
                  int64_t end)
{
  seqmix_module *module = owner;
  const struct smx_table *table = &module->held.plan->parameters;
  module->version++;
  if (!smx_present (&module->working.first))
    return SEQMIX_OK;
  for (int64_t i = smx_first_entry_after (table, first);
       i < table->listed && table->by_start[i]->start < end; i++)
    {
      const struct smx_entry *entry = table->by_start[i];
      if (entry->kind != SMX_MATRIX)
        continue;
      int64_t columns = entry->shape[1];
      int64_t top = smx_max (first - entry->start, 0) / columns;
      int64_t rows = smx_min (smx_ceil_div (end - entry->start, columns),
                              entry->shape[0])
                     - top;
      seqmix_tensor to = smx_slice (smx_working_view (&module->working, entry),
                                    0, top, rows);
      seqmix_tensor from = smx_slice (
          smx_parameter_view (&module->parameters, entry), 0, top, rows);
      SMX_TRY (smx_copy (context, &to, &from));
    }
  return SEQMIX_OK;
}

seqmix_status
smx_parameters_changed (seqmix_context *context, seqmix_module *module)
{
  return elements_changed (context, module, 0,
                           module->held.plan->parameters.elements);
}

static seqmix_status
watch_parameters (seqmix_context *context, seqmix_module *module)
{
  const struct smx_flat *flat = &module->parameters;
  module->watches = calloc ((size_t)flat->cuts + 1, sizeof *module->watches);
  if (!module->watches)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "no host memory for the list of modules");
  for (int64_t i = 0; i <= flat->cuts; i++)
    SMX_TRY (smx_watch_start (
        context, &module->watches[i],
        (struct smx_watch){ i ? &flat->rest[i - 1].buffer : &flat->first,
                            smx_flat_part (flat, i).start, module,
                            elements_changed }));
  return SEQMIX_OK;
}

static seqmix_status
create_one (seqmix_context *context, seqmix_dtype dtype, seqmix_tensor *one)
{
  static const float f32 = 1;
  static const double f64 = 1;
  const void *value = dtype == SEQMIX_F64 ? (const void *)&f64 : &f32;
  seqmix_tensor on_host = smx_dense (value, SEQMIX_HOST, dtype, 0, NULL);
  SMX_TRY (smx_allocate (context, dtype, 0, NULL, one));
  return smx_copy (context, one, &on_host);
}

seqmix_status
smx_module_create (seqmix_context *context, struct smx_plan *plan,
                   seqmix_module **module)
{
  seqmix_module *created = smx_object_create (context, plan, sizeof *created);
  if (!created)
    return SEQMIX_ERROR_MEMORY;
  created->serial = smx_new_serial ();
  const struct smx_table *table = &plan->parameters;
  seqmix_status status = smx_flat_allocate (
      context, table, SMX_WIDE_ENTRIES, 1, plan->wide, &created->parameters);
  if (status == SEQMIX_OK && table->working_elements > 0)
    status = smx_flat_allocate (context, table, SMX_WORKING_COPY, 1,
                                plan->dtype, &created->working);
  if (status == SEQMIX_OK && table->narrow_elements > 0)
    status = smx_flat_allocate (context, table, SMX_NARROW_ENTRIES, 1,
                                (int)plan->layer.dtype, &created->matrices);
  if (status == SEQMIX_OK)
    status = create_one (context, plan->wide, &created->one);
  if (status == SEQMIX_OK)
    status = smx_freeze_fixed (context, created);
  if (status == SEQMIX_OK)
    status = watch_parameters (context, created);
  if (status == SEQMIX_OK)
    *module = created;
  else
    seqmix_module_destroy (created);
  return status;
}

/* Takes over PLAN.  */
static seqmix_status
create_module (seqmix_context *context, struct smx_plan *plan,
               seqmix_module **module)
{
  seqmix_module *created = NULL;
  seqmix_status status = smx_module_create (context, plan, &created);
  if (status == SEQMIX_OK)
    status = smx_initialize (context, plan, &created->parameters);
  if (status == SEQMIX_OK)
    status = smx_parameters_changed (context, created);
  smx_plan_release (plan);
  if (status == SEQMIX_OK)
    *module = created;
  else
    seqmix_module_destroy (created);
  return status;
}

enum creation
{
  LAYER,
  MODEL,
  MIXED_MODEL
};

static seqmix_status
plan_and_create (seqmix_context *context, enum creation what,
                 const seqmix_model_config *config,
                 const seqmix_layer_config *layers, seqmix_module **module)
{
  static const char *const names[] = { "config", "layer", "layers" };
  if (what != LAYER)
    {
      seqmix_model_config model = { 0 };
      SMX_TRY (
          smx_import_struct (context, "config", &model, sizeof model, config));
      if (what == MODEL && model.mixers > 1)
        return SMX_REFUSE (context,
                           "mixers is %" PRId64
                           ", which needs seqmix_model_create_mixed",
                           model.mixers);
    }
  if (!module)
    return SMX_REFUSE (context, "module is null");
  struct smx_plan *plan = NULL;
  SMX_TRY (
      smx_plan_from_configs (context, config, names[what], layers, &plan));
  return create_module (context, plan, module);
}

static seqmix_status
create (seqmix_context *context, const char *subject, enum creation what,
        const seqmix_model_config *config, const seqmix_layer_config *layers,
        seqmix_module **module)
{
  fenv_t callers;
  if (module)
    *module = NULL;
  SMX_TRY (smx_enter (context, subject, &callers));
  return smx_leave (context, &callers,
                    plan_and_create (context, what, config, layers, module));
}

seqmix_status
seqmix_layer_create (seqmix_context *context,
                     const seqmix_layer_config *config, seqmix_module **module)
{
  return create (context, "layer_create", LAYER, NULL, config, module);
}

seqmix_status
seqmix_model_create (seqmix_context *context,
                     const seqmix_model_config *config,
                     const seqmix_layer_config *layer, seqmix_module **module)
{
  return create (context, "model_create", MODEL, config, layer, module);
}

seqmix_status
seqmix_model_create_mixed (seqmix_context *context,
                           const seqmix_model_config *config,
                           const seqmix_layer_config *layers,
                           seqmix_module **module)
{
  return create (context, "model_create_mixed", MIXED_MODEL, config, layers,
                 module);
}

void
seqmix_module_destroy (seqmix_module *module)
{
  if (!module)
    return;
  for (int64_t i = 0; module->watches && i <= module->parameters.cuts; i++)
    smx_watch_stop (&module->watches[i]);
  free (module->watches);
  free (module->frozen);
  smx_clear_metadata (&module->metadata);
  struct smx_flat one = { .first = module->one };
  struct smx_flat scalars = { .first = module->scalars };
  struct smx_flat *arrays[] = { &module->parameters,
                                &module->gradients,
                                &module->working,
                                &module->matrices,
                                &one,
                                &scalars };
  smx_object_destroy (&module->held, arrays, SMX_COUNT_OF (arrays));
}

/* CALLERS may be null.  */
static seqmix_status
check_room (seqmix_context *context, const char *name, const void *callers)
{
  if (callers && !smx_has_size (callers))
    return SMX_REFUSE (context,
                       "%s has no size; call its _init function first", name);
  return SEQMIX_OK;
}

static seqmix_status
export_configs (seqmix_context *context, const seqmix_module *module,
                seqmix_model_config *config, seqmix_layer_config *layer)
{
  if (!module)
    return SMX_REFUSE (context, "module is null");
  SMX_TRY (check_room (context, "config", config));
  SMX_TRY (check_room (context, "layer", layer));
  const struct smx_plan *plan = module->held.plan;
  if (config)
    smx_export_struct (config, (size_t)config->size, &plan->model,
                       sizeof plan->model);
  if (layer)
    smx_export_struct (layer, (size_t)layer->size, &plan->layer,
                       sizeof plan->layer);
  return SEQMIX_OK;
}

seqmix_status
seqmix_module_config (seqmix_context *context, const seqmix_module *module,
                      seqmix_model_config *config, seqmix_layer_config *layer)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_config", &callers));
  return smx_leave (context, &callers,
                    export_configs (context, module, config, layer));
}

static seqmix_status
export_block_config (seqmix_context *context, const seqmix_module *module,
                     int64_t block, seqmix_layer_config *layer)
{
  if (!module || !layer)
    return SMX_REFUSE (context, "%s is null", module ? "layer" : "module");
  SMX_TRY (check_room (context, "layer", layer));
  const struct smx_plan *plan = module->held.plan;
  int64_t last = smx_max (plan->model.blocks - 1, 0);
  if (block < 0 || block > last)
    return SMX_REFUSE (context, "block is %" PRId64 ", not from 0 to %" PRId64,
                       block, last);
  smx_export_struct (layer, (size_t)layer->size,
                     &smx_block_plan (plan, block)->layer, sizeof plan->layer);
  return SEQMIX_OK;
}

seqmix_status
seqmix_module_block_config (seqmix_context *context,
                            const seqmix_module *module, int64_t block,
                            seqmix_layer_config *layer)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_block_config", &callers));
  return smx_leave (context, &callers,
                    export_block_config (context, module, block, layer));
}

const char *
seqmix_module_parameter_name (const seqmix_module *module, int64_t index)
{
  return module ? smx_entry_name (&module->held.plan->parameters, index)
                : NULL;
}

seqmix_status
smx_named_view (seqmix_context *context, const seqmix_module *module,
                const struct smx_flat *flat, const char *name,
                seqmix_tensor *view)
{
  const struct smx_entry *entry = NULL;
  if (!view)
    return SMX_REFUSE (context, "view is null");
  if (name)
    SMX_TRY (smx_find_entry (context, &module->held.plan->parameters,
                             "parameter", name, &entry));
  else if (smx_present (&module->matrices.first))
    return SMX_REFUSE (context, "a 16-bit module for inference has no flat "
                                "array, as its parameters have two types");
  else if (flat->cuts > 0)
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "the module has no flat array, as a buffer of %s holds "
                     "at most %" PRId64 " bytes; name each parameter",
                     context->info.name, context->device->largest_buffer);
  *view = !entry          ? flat->first
          : entry->narrow ? smx_stored_view (module, entry)
                          : smx_parameter_view (flat, entry);
  return SEQMIX_OK;
}

seqmix_status
seqmix_module_parameter (seqmix_context *context, const seqmix_module *module,
                         const char *name, seqmix_tensor *view)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_parameter", &callers));
  seqmix_status status = smx_check_module (context, module);
  if (status == SEQMIX_OK)
    status = smx_named_view (context, module, &module->parameters, name, view);
  return smx_leave (context, &callers, status);
}

static seqmix_status
set_parameter (seqmix_context *context, seqmix_module *module,
               const char *name, const seqmix_tensor *value)
{
  seqmix_tensor view;
  SMX_TRY (smx_check_module (context, module));
  SMX_TRY (smx_named_view (context, module, &module->parameters, name, &view));
  SMX_TRY (smx_check_copy (context, name ? name : "the flat array", &view,
                           "value", value));
  SMX_TRY (smx_copy (context, &view, value));
  return smx_note_write (context, &view);
}

seqmix_status
seqmix_module_set_parameter (seqmix_context *context, seqmix_module *module,
                             const char *name, const seqmix_tensor *value)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_set_parameter", &callers));
  return smx_leave (context, &callers,
                    set_parameter (context, module, name, value));
}
