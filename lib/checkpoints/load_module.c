/* Makes a module from a checkpoint.  Every name and shape is checked before
   its memory is taken.  */

#include "checkpoints/load_module.h"

#include <stdlib.h>

#include "checkpoints/families.h"
#include "checkpoints/lineage.h"
#include "checkpoints/options.h"
#include "checkpoints/own_config.h"
#include "layers/stages.h"

/* Reports a refused argument as a fault of the file that gave it.  */
static seqmix_status
make_plan (const struct smx_checkpoint *checkpoint,
           const seqmix_model_config *model, const seqmix_layer_config *layers,
           struct smx_plan **plan)
{
  seqmix_context *context = checkpoint->context;
  const char *subject = context->error.subject;
  context->error.subject = NULL;
  seqmix_status status = smx_plan_from_configs (
      context, model->blocks != 0 ? model : NULL, "config", layers, plan);
  context->error.subject = subject;
  if (status == SEQMIX_OK)
    return status;
  struct smx_error cause = context->error;
  if (status == SEQMIX_ERROR_ARGUMENT)
    status = SEQMIX_ERROR_FORMAT;
  return SMX_FILE_FAIL (checkpoint, status, checkpoint->name, "%s",
                        cause.message);
}

static const char *
stored_name (const struct smx_checkpoint *checkpoint,
             const struct smx_plan *plan, const struct smx_entry *entry)
{
  if (!smx_takes_tokens (plan) || entry != smx_stem_of (plan))
    return entry->name;
  const char *embedding = smx_stored_embedding (checkpoint);
  if (embedding)
    return embedding;
  return plan->model.tied_head
                 && smx_checkpoint_find (checkpoint, "", SMX_HEAD_NAME)
             ? SMX_HEAD_NAME
             : entry->name;
}

static seqmix_tensor
form_of (const struct smx_entry *entry)
{
  return smx_dense (NULL, SEQMIX_HOST, SEQMIX_F32, entry->rank, entry->shape);
}

/* Parameter INDEX, with the rows that it has in the file.  transformers joins
   the filters of q, k and v as it loads them, and saves them as equal thirds
   whatever their sizes.  So a stack of filters may be cut anywhere.  */
static struct smx_entry
as_stored (const struct smx_checkpoint *checkpoint, const char *prefix,
           const struct smx_table *table, int64_t index)
{
  const struct smx_entry *own = &table->entries[index], *first = own;
  const struct smx_entry *end = table->entries + table->count;
  if (own->kind != SMX_FILTER || own->rank != 3)
    return *own;
  while (first->joined)
    first--;
  struct smx_entry cut = *own;
  int64_t rows = 0, stored_rows = 0;
  for (const struct smx_entry *piece = first;
       piece < end && (piece == first || piece->joined); piece++)
    {
      if (piece->kind == SMX_OMITTED)
        continue;
      const struct smx_stored *stored
          = smx_checkpoint_find (checkpoint, prefix, piece->name);
      if (!stored || stored->entry->form.rank != piece->rank
          || stored->entry->form.shape[0] > SMX_MOST_ELEMENTS / own->shape[2])
        return *own;
      if (piece == own)
        {
          cut.shape[0] = stored->entry->form.shape[0];
          cut.start = first->start + stored_rows * own->shape[2];
        }
      rows += piece->shape[0];
      stored_rows += stored->entry->form.shape[0];
    }
  return stored_rows == rows ? cut : *own;
}

/* A tied head may be stored twice.  */
static seqmix_status
check_tie (struct smx_checkpoint *checkpoint, const struct smx_plan *plan)
{
  const char *embedding = smx_stored_embedding (checkpoint);
  if (!plan->model.tied_head || !embedding
      || !smx_checkpoint_find (checkpoint, "", SMX_HEAD_NAME))
    return SEQMIX_OK;
  seqmix_tensor form = form_of (smx_stem_of (plan));
  bool equal;
  SMX_TRY (smx_checkpoint_expect (checkpoint, "", SMX_HEAD_NAME, &form));
  SMX_TRY (
      smx_checkpoint_compare (checkpoint, embedding, SMX_HEAD_NAME, &equal));
  return equal ? SEQMIX_OK
               : SMX_BAD_FILE (checkpoint, checkpoint->name,
                               "its config ties " SMX_HEAD_NAME
                               " to %s, but they differ",
                               embedding);
}

static seqmix_status
check_tensors (struct smx_checkpoint *checkpoint, const char *prefix,
               const struct smx_plan *plan)
{
  for (int64_t i = 0; i < plan->parameters.count; i++)
    {
      const struct smx_entry *entry = &plan->parameters.entries[i];
      struct smx_entry cut
          = as_stored (checkpoint, prefix, &plan->parameters, i);
      seqmix_tensor form = form_of (&cut);
      if (entry->kind != SMX_OMITTED)
        SMX_TRY (smx_checkpoint_expect (
            checkpoint, prefix, stored_name (checkpoint, plan, entry), &form));
    }
  SMX_TRY (check_tie (checkpoint, plan));
  return smx_checkpoint_refuse_unused (
      checkpoint, prefix,
      plan->model.blocks ? "the model that its config describes"
                         : "the layer that seqmix computes");
}

static seqmix_status
read_metadata (const struct smx_checkpoint *checkpoint, seqmix_module *module)
{
  for (const struct smx_shard *shard = checkpoint->shards; shard;
       shard = shard->next)
    {
      const struct smx_safetensors *stored = &shard->source.metadata;
      if (!smx_merge_metadata (&module->metadata, stored->metadata,
                               stored->metadata_count))
        return SMX_NO_MEMORY_IN (checkpoint, shard->name);
    }
  return SEQMIX_OK;
}

static seqmix_status
read_parameters (struct smx_checkpoint *checkpoint, const char *prefix,
                 seqmix_module *module)
{
  const struct smx_plan *plan = module->held.plan;
  uint64_t terms = 0;
  for (int64_t i = 0; i < plan->parameters.count; i++)
    {
      const struct smx_entry *entry = &plan->parameters.entries[i];
      struct smx_entry cut
          = as_stored (checkpoint, prefix, &plan->parameters, i);
      seqmix_tensor view = smx_stored_view (module, &cut);
      if (entry->kind != SMX_OMITTED)
        SMX_TRY (smx_checkpoint_read_hashing (
            checkpoint, prefix, stored_name (checkpoint, plan, entry),
            entry->name, &view, entry->narrow ? &terms : NULL));
    }
  if (smx_takes_tokens (plan))
    module->stored_embedding = smx_stored_embedding (checkpoint);
  SMX_TRY (smx_load_lineage (checkpoint, prefix, module, terms));
  return smx_parameters_changed (checkpoint->context, module);
}

seqmix_status
smx_load_described (struct smx_checkpoint *checkpoint, const char *prefix,
                    const seqmix_model_config *model,
                    seqmix_layer_config *layers,
                    const seqmix_load_options *options, seqmix_module **module)
{
  struct smx_plan *plan = NULL;
  seqmix_module *created = NULL;
  SMX_TRY (smx_apply_options (checkpoint->context, options, layers,
                              smx_max (model->mixers, 1)));
  SMX_TRY (make_plan (checkpoint, model, layers, &plan));
  seqmix_status status = check_tensors (checkpoint, prefix, plan);
  if (status == SEQMIX_OK && options->inference)
    {
      struct smx_plan *trainable = plan;
      plan = NULL;
      status = smx_plan_for_inference (checkpoint->context, trainable, &plan);
      smx_plan_release (trainable);
    }
  if (status == SEQMIX_OK)
    status = smx_module_create (checkpoint->context, plan, &created);
  if (status == SEQMIX_OK)
    status = read_parameters (checkpoint, prefix, created);
  if (status == SEQMIX_OK)
    status = read_metadata (checkpoint, created);
  smx_plan_release (plan);
  if (status == SEQMIX_OK)
    *module = created;
  else
    seqmix_module_destroy (created);
  return status;
}

static seqmix_status
load_own (struct smx_checkpoint *checkpoint,
          const seqmix_load_options *options, seqmix_module **module)
{
  seqmix_model_config model;
  seqmix_layer_config *layers;
  SMX_TRY (smx_read_own_config (checkpoint, &model, &layers));
  seqmix_status status
      = smx_load_described (checkpoint, "", &model, layers, options, module);
  free (layers);
  return status;
}

static seqmix_status
load_whole (struct smx_checkpoint *checkpoint,
            const seqmix_load_options *given, seqmix_module **module)
{
  seqmix_load_options options;
  seqmix_model_config model;
  seqmix_layer_config layer;
  if (!module)
    return SMX_REFUSE (checkpoint->context, "module is null");
  SMX_TRY (smx_read_load_options (checkpoint->context, given, &options));
  if (smx_metadatum_of (checkpoint, SMX_VERSION_KEY))
    return load_own (checkpoint, &options, module);
  if (!smx_has_foreign_config (checkpoint))
    return SMX_BAD_FILE (checkpoint, checkpoint->name, "%s",
                         "it has no config.json, and seqmix did not write it");
  seqmix_model_config_init (&model, sizeof model);
  seqmix_layer_config_init (&layer, sizeof layer);
  SMX_TRY (smx_read_foreign_model (checkpoint, &model, &layer));
  return smx_load_described (checkpoint, "", &model, &layer, &options, module);
}

seqmix_status
seqmix_module_load (seqmix_context *context, const char *path,
                    const seqmix_load_options *options, seqmix_module **module)
{
  fenv_t callers;
  struct smx_checkpoint checkpoint;
  if (module)
    *module = NULL;
  SMX_TRY (smx_enter (context, "module_load", &callers));
  seqmix_status status = smx_checkpoint_open (context, path, &checkpoint);
  if (status == SEQMIX_OK)
    status = load_whole (&checkpoint, options, module);
  smx_checkpoint_close (&checkpoint);
  return smx_leave (context, &callers, status);
}

seqmix_status
seqmix_module_load_memory (seqmix_context *context, const void *data,
                           size_t bytes, const char *config,
                           const seqmix_load_options *options,
                           seqmix_module **module)
{
  fenv_t callers;
  struct smx_checkpoint checkpoint;
  if (module)
    *module = NULL;
  SMX_TRY (smx_enter (context, "module_load_memory", &callers));
  seqmix_status status
      = smx_checkpoint_open_memory (context, data, bytes, config, &checkpoint);
  if (status == SEQMIX_OK)
    status = load_whole (&checkpoint, options, module);
  smx_checkpoint_close (&checkpoint);
  return smx_leave (context, &callers, status);
}
