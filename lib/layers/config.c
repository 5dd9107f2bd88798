/* The defaults and limits of layers' and models' configs.  */

#include <float.h>

#include "layers/mixer.h"

enum
{
  /* Sums of products of two sizes cannot overflow.  */
  LARGEST_SIZE = 1 << 24,
  MOST_BLOCKS = 4096
};

static const struct smx_mixer *const mixers[]
    = { [SEQMIX_MIXER_MAMBA2] = &smx_mamba2_mixer };

enum
{
  LAST_MIXER = SMX_COUNT_OF (mixers) - 1
};

#define SIZE(name, initial, least)                                            \
  SMX_NUMBER (name, SMX_INTEGER, initial, least, LARGEST_SIZE)
#define FLAG(name, initial) SMX_NUMBER (name, SMX_INTEGER, initial, 0, 1)

#define ARGS seqmix_layer_config
static const struct smx_attribute_spec layer_fields[] = {
  SMX_NUMBER (mixer, SMX_INTEGER, SEQMIX_MIXER_MAMBA2, SEQMIX_MIXER_MAMBA2,
              LAST_MIXER),
  SMX_NUMBER (dtype, SMX_INTEGER, SEQMIX_F32, SEQMIX_F64, SEQMIX_F16),
  SIZE (width, 0, 1),
  SIZE (heads, 0, 0),
  SIZE (head_size, 64, 1),
  SIZE (state_size, 128, 1),
  SIZE (groups, 1, 1),
  SIZE (conv_width, 4, 1),
  FLAG (conv_bias, 1),
  FLAG (in_proj_bias, 0),
  FLAG (out_proj_bias, 0),
  FLAG (d_per_channel, 0),
  FLAG (gate_first, 1),
  SIZE (norm_groups, 0, 0),
  SMX_NUMBER (eps, SMX_REAL, 1e-5, 0, FLT_MAX),
  SMX_NUMBER (dt_min, SMX_REAL, 0, 0, FLT_MAX),
  SMX_NUMBER (dt_max, SMX_REAL, INFINITY, 0, INFINITY),
};
#undef ARGS

#define ARGS seqmix_model_config
static const struct smx_attribute_spec model_fields[] = {
  SMX_NUMBER (blocks, SMX_INTEGER, 1, 1, MOST_BLOCKS),
  SIZE (inputs, 0, 1),
  SIZE (outputs, 0, 1),
};
#undef ARGS

void
seqmix_layer_config_init (seqmix_layer_config *config, size_t size)
{
  seqmix_layer_config defaults = { 0 };
  for (size_t i = 0; i < SMX_COUNT_OF (layer_fields); i++)
    smx_set_attribute (&defaults, &layer_fields[i], layer_fields[i].initial);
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

seqmix_status
smx_read_layer_config (seqmix_context *context, const char *name,
                       const seqmix_layer_config *config,
                       struct smx_plan *plan)
{
  seqmix_layer_config *layer = &plan->layer;
  seqmix_layer_config_init (layer, sizeof *layer);
  SMX_TRY (smx_import_struct (context, name, layer, sizeof *layer, config));
  SMX_TRY (smx_check_attributes (context, layer_fields,
                                 SMX_COUNT_OF (layer_fields), layer));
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
  return smx_check_attributes (context, model_fields,
                               SMX_COUNT_OF (model_fields), model);
}
