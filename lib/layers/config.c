/* Fills and checks layers' and models' configs, by the tables of spec.h.  */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "layers/mixer.h"

void
seqmix_layer_config_init (seqmix_layer_config *config, size_t size)
{
  seqmix_layer_config defaults = { 0 };
  const struct smx_field *field;
  for (size_t i = 0; (field = smx_layer_field (i)); i++)
    smx_set_attribute (&defaults, &field->spec, field->spec.initial);
  smx_export_struct (config, size, &defaults, sizeof defaults);
}

void
seqmix_model_config_init (seqmix_model_config *config, size_t size)
{
  seqmix_model_config defaults = { 0 };
  const struct smx_attribute_spec *spec;
  for (size_t i = 0; (spec = smx_model_field (i)); i++)
    smx_set_attribute (&defaults, spec, spec->initial);
  smx_export_struct (config, size, &defaults, sizeof defaults);
}

/* The mixer is the first field, so the others find it checked.  */
static seqmix_status
check_field (seqmix_context *context, const struct smx_field *field,
             const seqmix_layer_config *layer)
{
  const struct smx_attribute_spec *spec = &field->spec;
  SMX_TRY (smx_check_attributes (context, spec, 1, layer));
  if (!smx_mixer_has (layer->mixer, field) && !smx_is_default (layer, spec))
    return SMX_REFUSE (context,
                       "%s does not apply to %s, and must keep its default",
                       spec->name, smx_mixer_name (layer->mixer));
  return SEQMIX_OK;
}

static seqmix_status
read_layer_config (seqmix_context *context, const char *name,
                   const seqmix_layer_config *config, struct smx_plan *plan)
{
  seqmix_layer_config *layer = &plan->layer;
  seqmix_layer_config_init (layer, sizeof *layer);
  SMX_TRY (smx_import_struct (context, name, layer, sizeof *layer, config));
  const struct smx_field *field;
  for (size_t i = 0; (field = smx_layer_field (i)); i++)
    SMX_TRY (check_field (context, field, layer));
  plan->mixer = smx_mixer_of (layer->mixer);
  plan->dtype = (seqmix_dtype)layer->dtype;
  plan->wide = smx_wide_dtype (plan->dtype);
  if (!(context->info.dtypes & SEQMIX_DTYPE_BIT (plan->dtype)))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "dtype is %s, which %s does not support",
                     seqmix_dtype_name (plan->dtype), context->info.name);
  return plan->mixer->complete (context, layer);
}

static seqmix_status
read_model_config (seqmix_context *context, const seqmix_model_config *config,
                   struct smx_plan *plan)
{
  seqmix_model_config *model = &plan->model;
  seqmix_model_config_init (model, sizeof *model);
  SMX_TRY (
      smx_import_struct (context, "config", model, sizeof *model, config));
  const struct smx_attribute_spec *spec;
  for (size_t i = 0; (spec = smx_model_field (i)); i++)
    SMX_TRY (smx_check_attributes (context, spec, 1, model));
  const char *of_series = model->inputs           ? "inputs"
                          : model->outputs        ? "outputs"
                          : model->standardize    ? "standardize"
                          : model->nan_is_missing ? "nan_is_missing"
                                                  : NULL;
  if (model->vocabulary > 0 && of_series)
    return SMX_REFUSE (context, "a model with a vocabulary has no %s",
                       of_series);
  if (model->vocabulary == 0 && (model->inputs == 0 || model->outputs == 0))
    return SMX_REFUSE (context, "%s is 0, and there is no vocabulary",
                       model->inputs == 0 ? "inputs" : "outputs");
  if (model->vocabulary == 0 && model->tied_head)
    return SMX_REFUSE (context, "tied_head needs a vocabulary");
  if (model->mixers > model->blocks)
    return SMX_REFUSE (context,
                       "mixers is %" PRId64 ", but there are only %" PRId64
                       " blocks",
                       model->mixers, model->blocks);
  if (model->mixers == 1)
    model->mixers = 0;
  return SEQMIX_OK;
}

/* Reads member INDEX of LAYERS.  DRAFT has the first.  */
static seqmix_status
read_block_config (seqmix_context *context, const seqmix_layer_config *layers,
                   int64_t index, const struct smx_plan *draft)
{
  const seqmix_layer_config *given
      = (const void *)((const char *)layers + index * layers->size);
  struct smx_plan *block = &draft->block_plans[index];
  if (given->size != layers->size)
    return SMX_REFUSE (context, "its size is not that of the first; call its "
                                "_init function first");
  block->model = draft->model;
  SMX_TRY (read_layer_config (context, "it", given, block));
  block->layer.seed = draft->layer.seed;
  if (block->layer.width != draft->layer.width
      || block->layer.dtype != draft->layer.dtype)
    return SMX_REFUSE (context, "its %s is not that of the first",
                       block->layer.dtype != draft->layer.dtype ? "dtype"
                                                                : "width");
  return SEQMIX_OK;
}

static seqmix_status
read_block_configs (seqmix_context *context, const seqmix_layer_config *layers,
                    const struct smx_plan *draft)
{
  const char *whole = context->error.subject;
  seqmix_status status = SEQMIX_OK;
  char subject[80];
  context->error.subject = subject;
  for (int64_t i = 0; status == SEQMIX_OK && i < draft->model.mixers; i++)
    {
      snprintf (subject, sizeof subject, "%s%slayers[%" PRId64 "]",
                whole ? whole : "", whole ? ": " : "", i);
      status = read_block_config (context, layers, i, draft);
    }
  context->error.subject = whole;
  return status;
}

seqmix_status
smx_plan_from_configs (seqmix_context *context,
                       const seqmix_model_config *model, const char *name,
                       const seqmix_layer_config *layers,
                       struct smx_plan **plan)
{
  struct smx_plan draft = { 0 };
  if (model)
    SMX_TRY (read_model_config (context, model, &draft));
  SMX_TRY (read_layer_config (context, name, layers, &draft));
  if (draft.model.mixers == 0)
    return smx_plan_create (context, &draft, plan);
  draft.block_plans = calloc ((size_t)draft.model.mixers, sizeof draft);
  if (!draft.block_plans)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "no host memory for the blocks' configs");
  seqmix_status status = read_block_configs (context, layers, &draft);
  if (status == SEQMIX_OK)
    status = smx_plan_create (context, &draft, plan);
  if (status != SEQMIX_OK)
    free (draft.block_plans);
  return status;
}
