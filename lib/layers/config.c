/* The defaults and limits of layers' and models' configs.  */

#include <float.h>

#include "layers/mamba.h"

enum
{
  MOST_BLOCKS = 4096
};

static const struct smx_mixer *const mixers[]
    = { [SEQMIX_MIXER_MAMBA2] = &smx_mamba2.mixer,
        [SEQMIX_MIXER_MAMBA3] = &smx_mamba3.mixer,
        [SEQMIX_MIXER_KDN] = &smx_kdn };

enum
{
  LAST_MIXER = SMX_COUNT_OF (mixers) - 1
};

#define SIZE(name, initial, least)                                            \
  SMX_NUMBER (name, SMX_INTEGER, initial, least, SMX_LARGEST_SIZE)
#define FLAG(name, initial) SMX_NUMBER (name, SMX_INTEGER, initial, 0, 1)

/* Sets of mixers.  */
enum
{
  MAMBA2 = 1 << SEQMIX_MIXER_MAMBA2,
  MAMBA3 = 1 << SEQMIX_MIXER_MAMBA3,
  KDN = 1 << SEQMIX_MIXER_KDN,
  MAMBAS = MAMBA2 | MAMBA3,
  ALL = MAMBAS | KDN
};

#define ARGS seqmix_layer_config
static const struct
{
  unsigned mixers; /* those that it applies to */
  struct smx_attribute_spec spec;
} layer_fields[] = {
  { ALL, SMX_NUMBER (mixer, SMX_INTEGER, SEQMIX_MIXER_MAMBA2,
                     SEQMIX_MIXER_MAMBA2, LAST_MIXER) },
  { ALL, SMX_NUMBER (dtype, SMX_INTEGER, SEQMIX_F32, SEQMIX_F64, SEQMIX_F16) },
  { ALL, SIZE (width, 0, 1) },
  { ALL, SIZE (heads, 0, 0) },
  { ALL, SIZE (head_size, 64, 1) },
  { MAMBAS, SIZE (state_size, 128, 1) },
  { MAMBAS, SIZE (groups, 1, 1) },
  { MAMBA2 | KDN, SIZE (conv_width, 4, 1) },
  { MAMBA2, FLAG (conv_bias, 1) },
  { MAMBAS, FLAG (in_proj_bias, 0) },
  { MAMBAS, FLAG (out_proj_bias, 0) },
  { MAMBAS, FLAG (d_per_channel, 0) },
  { MAMBA2, FLAG (gate_first, 1) },
  { MAMBA2, SIZE (norm_groups, 0, 0) },
  { ALL, SMX_NUMBER (eps, SMX_REAL, 1e-5, 0, FLT_MAX) },
  { MAMBA2, SMX_NUMBER (dt_min, SMX_REAL, 0, 0, FLT_MAX) },
  { MAMBA2, SMX_NUMBER (dt_max, SMX_REAL, INFINITY, 0, INFINITY) },
  { MAMBA3, SIZE (rotary_pairs, -1, -1) },
  { MAMBA3, FLAG (output_norm, 0) },
  { MAMBA3, SMX_CHOICE (a_activation, SEQMIX_ACTIVATION_SOFTPLUS,
                        SEQMIX_ACTIVATION_HEAVY_TAIL) },
  { MAMBA3, SMX_NUMBER (a_floor, SMX_REAL, 1e-4, 0, FLT_MAX) },
  { KDN, SMX_NUMBER (omega_min, SMX_REAL, 0, 0, FLT_MAX) },
  { KDN, SMX_NUMBER (r_min, SMX_REAL, 0.01, 0, FLT_MAX) },
  { KDN, SMX_NUMBER (info_scale, SMX_REAL, NAN, 0, FLT_MAX) },
  { KDN, SMX_NUMBER (scale, SMX_REAL, NAN, -FLT_MAX, FLT_MAX) },
};
#undef ARGS

#define ARGS seqmix_model_config
static const struct smx_attribute_spec model_fields[] = {
  SMX_NUMBER (blocks, SMX_INTEGER, 1, 1, MOST_BLOCKS),
  SIZE (inputs, 0, 0),
  SIZE (outputs, 0, 0),
  SIZE (vocabulary, 0, 0),
  FLAG (tied_head, 0),
  SIZE (mlp_width, 0, 0),
};
#undef ARGS

const struct smx_attribute_spec *
smx_layer_field (size_t index)
{
  return index < SMX_COUNT_OF (layer_fields) ? &layer_fields[index].spec
                                             : NULL;
}

bool
smx_layer_field_applies (size_t index, int64_t mixer)
{
  return layer_fields[index].mixers >> mixer & 1;
}

const struct smx_attribute_spec *
smx_model_field (size_t index)
{
  return index < SMX_COUNT_OF (model_fields) ? &model_fields[index] : NULL;
}

const char *
smx_mixer_name (int64_t mixer)
{
  return mixer >= SEQMIX_MIXER_MAMBA2 && mixer <= LAST_MIXER
             ? mixers[mixer]->name
             : NULL;
}

void
seqmix_layer_config_init (seqmix_layer_config *config, size_t size)
{
  seqmix_layer_config defaults = { 0 };
  for (size_t i = 0; i < SMX_COUNT_OF (layer_fields); i++)
    smx_set_attribute (&defaults, &layer_fields[i].spec,
                       layer_fields[i].spec.initial);
  smx_export_struct (config, size, &defaults, sizeof defaults);
}

void
seqmix_model_config_init (seqmix_model_config *config, size_t size)
{
  seqmix_model_config defaults = { 0 };
  for (size_t i = 0; i < SMX_COUNT_OF (model_fields); i++)
    smx_set_attribute (&defaults, &model_fields[i], model_fields[i].initial);
  smx_export_struct (config, size, &defaults, sizeof defaults);
}

/* The mixer is the first field, so the others find it checked.  */
static seqmix_status
check_field (seqmix_context *context, size_t index,
             const seqmix_layer_config *layer)
{
  const struct smx_attribute_spec *spec = &layer_fields[index].spec;
  SMX_TRY (smx_check_attributes (context, spec, 1, layer));
  if (!smx_layer_field_applies (index, layer->mixer)
      && !smx_is_default (layer, spec))
    return SMX_REFUSE (context,
                       "%s does not apply to %s, and must keep its default",
                       spec->name, mixers[layer->mixer]->name);
  return SEQMIX_OK;
}

seqmix_status
smx_read_layer_config (seqmix_context *context, const char *name,
                       const seqmix_layer_config *config,
                       struct smx_plan *plan)
{
  seqmix_layer_config *layer = &plan->layer;
  seqmix_layer_config_init (layer, sizeof *layer);
  SMX_TRY (smx_import_struct (context, name, layer, sizeof *layer, config));
  for (size_t i = 0; i < SMX_COUNT_OF (layer_fields); i++)
    SMX_TRY (check_field (context, i, layer));
  plan->mixer = mixers[layer->mixer];
  plan->dtype = (seqmix_dtype)layer->dtype;
  plan->wide = smx_wide_dtype (plan->dtype);
  if (!(context->info.dtypes & SEQMIX_DTYPE_BIT (plan->dtype)))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "dtype is %s, which %s does not support",
                     seqmix_dtype_name (plan->dtype), context->info.name);
  return plan->mixer->complete (context, layer);
}

seqmix_status
smx_read_model_config (seqmix_context *context,
                       const seqmix_model_config *config,
                       struct smx_plan *plan)
{
  seqmix_model_config *model = &plan->model;
  seqmix_model_config_init (model, sizeof *model);
  SMX_TRY (
      smx_import_struct (context, "config", model, sizeof *model, config));
  SMX_TRY (smx_check_attributes (context, model_fields,
                                 SMX_COUNT_OF (model_fields), model));
  if (model->vocabulary > 0 && (model->inputs > 0 || model->outputs > 0))
    return SMX_REFUSE (context, "a model with a vocabulary has no %s",
                       model->inputs > 0 ? "inputs" : "outputs");
  if (model->vocabulary == 0 && (model->inputs == 0 || model->outputs == 0))
    return SMX_REFUSE (context, "%s is 0, and there is no vocabulary",
                       model->inputs == 0 ? "inputs" : "outputs");
  if (model->vocabulary == 0 && model->tied_head)
    return SMX_REFUSE (context, "tied_head needs a vocabulary");
  return SEQMIX_OK;
}
