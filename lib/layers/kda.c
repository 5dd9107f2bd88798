/* The layer of Kimi Delta Attention: its fields, and its parameters in each
   layout.  It has a decay for each channel of the keys.  deltanet.h has the
   formulas.  */

#include "layers/deltanet.h"

#define ARGS seqmix_layer_config
static const struct smx_field fields[] = {
  SMX_DELTANET_FIELDS,
  { SMX_SIZE_FIELD (key_heads, 0, 0), SMX_OPTION (key_heads, SMX_SHAPES) },
  { SMX_REAL_FIELD (decay_bound, 0, 0, FLT_MAX, SMX_CALLER) },
};

struct names
{
  const char *f_down, *f_up, *g_down, *g_up, *a_log, *dt_bias;
};

static struct names
names_of (const seqmix_layer_config *config)
{
  if (config->layout == SEQMIX_LAYOUT_FLA)
    return (struct names){ "f_proj.0", "f_proj.1", "g_proj.0",
                           "g_proj.1", "A_log",    "dt_bias" };
  if (!config->converted)
    return (struct names){ "f_a_proj", "f_b_proj", "g_a_proj",
                           "g_b_proj", "A_log",    "dt_bias" };
  return (struct names){
    "forget_gate.f_a_proj", "forget_gate.f_b_proj", "g_a_proj", "g_b_proj",
    "forget_gate.A_log",    "forget_gate.dt_bias"
  };
}

static void
read_layout (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  config->converted = smx_shapes_have (shapes, "conv1d.weight");
  config->layout = smx_shapes_have (shapes, "f_proj.0.weight")
                       ? SEQMIX_LAYOUT_FLA
                       : SEQMIX_LAYOUT_GLM5_NEXT;
  if (config->layout == SEQMIX_LAYOUT_GLM5_NEXT
      && smx_shapes_rank (shapes, names_of (config).a_log) == 4)
    config->layout = SEQMIX_LAYOUT_KIMI_LINEAR;
}

static void
read_shapes (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  read_layout (shapes, config);
  smx_deltanet_read_filter (shapes, config);
  const char *dt_bias = names_of (config).dt_bias;
  config->width = smx_shapes_length (shapes, "o_proj.weight", 2, 0);
  config->heads = smx_shapes_length (shapes, "b_proj.weight", 2, 0);
  config->value_size = smx_shapes_length (shapes, "o_norm.weight", 1, 0);
  config->head_size = smx_deltanet_divide (
      shapes, dt_bias, "the heads", smx_shapes_length (shapes, dt_bias, 1, 0),
      config->heads);
  config->key_heads = smx_deltanet_divide (
      shapes, "q_proj.weight", "the keys' channels",
      smx_shapes_length (shapes, "q_proj.weight", 2, 0), config->head_size);
}

static seqmix_status
complete (seqmix_context *context, seqmix_layer_config *config)
{
  return smx_deltanet_complete (context, config, SEQMIX_LAYOUT_KIMI_LINEAR,
                                SEQMIX_LAYOUT_GLM5_NEXT);
}

static void
declare_decay (const seqmix_layer_config *config, struct smx_entry *parameters)
{
  struct names names = names_of (config);
  int64_t H = config->heads;
  struct smx_entry *a_log = &parameters[SMX_DELTANET_A_LOG];
  /* A bounded decay with a high rate would start with no slope.  */
  *a_log = smx_vector_entry (
      names.a_log, H, config->decay_bound > 0 ? SMX_ZEROS : SMX_LOG_RATE);
  parameters[SMX_DELTANET_DT_BIAS]
      = smx_vector_entry (names.dt_bias, H * config->head_size, SMX_RAW_STEP);
  if (config->layout != SEQMIX_LAYOUT_KIMI_LINEAR)
    return;
  a_log->rank = 4;
  memcpy (a_log->shape, (int64_t[]){ 1, 1, H, 1 }, 4 * sizeof H);
}

static void
declare (const seqmix_layer_config *config, struct smx_entry *parameters,
         struct smx_entry *states)
{
  struct names names = names_of (config);
  int64_t D = config->width, H = config->heads, V = config->value_size;
  int64_t keys = smx_deltanet_keys (config), values = H * V;
  const struct smx_piece in_proj[SMX_IN_PIECES]
      = { { "q_proj", keys },  { "k_proj", keys },  { "v_proj", values },
          { names.f_down, V }, { names.g_down, V }, { "b_proj", H } };
  smx_declare_stack (&parameters[SMX_DELTANET_IN_PROJ], SMX_MATRIX, in_proj,
                     SMX_IN_PIECES, D);
  smx_declare_linear (&parameters[SMX_DELTANET_F_UP], names.f_up,
                      H * config->head_size, V, false);
  smx_declare_linear (&parameters[SMX_DELTANET_G_UP], names.g_up, values, V,
                      config->layout == SEQMIX_LAYOUT_FLA);
  declare_decay (config, parameters);
  parameters[SMX_DELTANET_NORM]
      = smx_vector_entry ("o_norm.weight", V, SMX_ONES);
  smx_declare_linear (&parameters[SMX_DELTANET_OUT_PROJ], "o_proj", D, values,
                      false);
  smx_deltanet_declare (config, parameters, states);
}

const struct smx_mixer smx_kda = {
  .name = "kda",
  .fields = fields,
  .field_count = SMX_COUNT_OF (fields),
  .signs = { "f_proj.0.weight", "g_a_proj.weight" },
  .needed = "b_proj.weight",
  .read_shapes = read_shapes,
  .read_layout = read_layout,
  .parameter_count = SMX_DELTANET_PARAMETERS,
  .state_count = SMX_DELTANET_STATES,
  .complete = complete,
  .declare = declare,
  .take_activations = smx_deltanet_take_activations,
  .build_graph = smx_deltanet_build_graph,
};
