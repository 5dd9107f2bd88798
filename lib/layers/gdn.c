/* The Gated DeltaNet layer: its fields, and its parameters in each layout.  It
   has one decay for each head.  deltanet.h has the formulas.  */

#include "layers/deltanet.h"

#define ARGS seqmix_layer_config
static const struct smx_field fields[] = {
  SMX_DELTANET_FIELDS,
  /* Shapes tell only its product with K.  */
  { SMX_SIZE_FIELD (key_heads, 0, 0), SMX_OPTION (key_heads, SMX_DISPUTED) },
  { .spec
    = { "gate_activation", offsetof (ARGS, gate_activation), SMX_ACTIVATION,
        1U << SEQMIX_ACTIVATION_SILU | 1U << SEQMIX_ACTIVATION_SIGMOID, 0, 0,
        0 },
    SMX_OPTION (gate_activation, SMX_CALLER) },
  { SMX_FLAG_FIELD (omit_gate, 0) },
};

static void
read_layout (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  config->layout = smx_shapes_have (shapes, "in_proj_qkvz.weight")
                       ? SEQMIX_LAYOUT_QWEN3_NEXT
                   : smx_shapes_have (shapes, "in_proj_qkv.weight")
                       ? SEQMIX_LAYOUT_QWEN3_5
                       : SEQMIX_LAYOUT_FLA;
  config->converted = config->layout == SEQMIX_LAYOUT_FLA
                      && smx_shapes_have (shapes, "conv1d.weight");
}

static void
read_shapes (struct smx_shapes *shapes, seqmix_layer_config *config)
{
  read_layout (shapes, config);
  smx_deltanet_read_filter (shapes, config);
  bool fla = config->layout == SEQMIX_LAYOUT_FLA;
  config->width = smx_shapes_length (
      shapes, fla ? "o_proj.weight" : "out_proj.weight", 2, 0);
  config->heads = smx_shapes_length (shapes, "A_log", 1, 0);
  config->value_size = smx_shapes_length (
      shapes, fla ? "o_norm.weight" : "norm.weight", 1, 0);
  config->omit_gate = fla && !smx_shapes_have (shapes, "g_proj.weight");
  int64_t G = config->key_heads ? config->key_heads : config->heads;
  if (fla)
    config->head_size = smx_deltanet_divide (
        shapes, "q_proj.weight", "the key heads",
        smx_shapes_length (shapes, "q_proj.weight", 2, 0), G);
  else
    config->head_size = smx_deltanet_divide (
        shapes, "conv1d.weight", "the key heads' q and k",
        smx_shapes_length (shapes, "conv1d.weight", 3, 0)
            - smx_deltanet_values (config),
        2 * smx_min (G, SMX_LARGEST_SIZE));
}

static seqmix_status
complete (seqmix_context *context, seqmix_layer_config *config)
{
  if (!config->gate_activation)
    config->gate_activation = SEQMIX_ACTIVATION_SILU;
  if (config->converted && config->layout != SEQMIX_LAYOUT_FLA)
    return SMX_REFUSE (context,
                       "converted is 1, but transformers converts only "
                       "flash-linear-attention's layout of gdn");
  return smx_deltanet_complete (context, config, SEQMIX_LAYOUT_QWEN3_NEXT,
                                SEQMIX_LAYOUT_QWEN3_5);
}

static void
declare (const seqmix_layer_config *config, struct smx_entry *parameters,
         struct smx_entry *states)
{
  int64_t D = config->width, H = config->heads, V = config->value_size;
  int64_t keys = smx_deltanet_keys (config), values = H * V;
  int64_t filtered = smx_deltanet_filtered (config);
  const struct smx_piece in_proj[][SMX_IN_PIECES] = {
    [SEQMIX_LAYOUT_FLA] = { { "q_proj", keys },
                            { "k_proj", keys },
                            { "v_proj", values },
                            { config->omit_gate ? NULL : "g_proj", values },
                            { "b_proj", H },
                            { "a_proj", H } },
    [SEQMIX_LAYOUT_QWEN3_NEXT]
    = { { "in_proj_qkvz", filtered + values }, { "in_proj_ba", 2 * H } },
    [SEQMIX_LAYOUT_QWEN3_5] = { { "in_proj_qkv", filtered },
                                { "in_proj_z", values },
                                { "in_proj_b", H },
                                { "in_proj_a", H } },
  };
  bool fla = config->layout == SEQMIX_LAYOUT_FLA;
  smx_declare_stack (&parameters[SMX_DELTANET_IN_PROJ], SMX_MATRIX,
                     in_proj[config->layout], SMX_IN_PIECES, D);
  parameters[SMX_DELTANET_A_LOG] = smx_vector_entry ("A_log", H, SMX_LOG_RATE);
  parameters[SMX_DELTANET_DT_BIAS]
      = smx_vector_entry ("dt_bias", H, SMX_RAW_STEP);
  parameters[SMX_DELTANET_NORM]
      = smx_vector_entry (fla ? "o_norm.weight" : "norm.weight", V, SMX_ONES);
  smx_declare_linear (&parameters[SMX_DELTANET_OUT_PROJ],
                      fla ? "o_proj" : "out_proj", D, values, false);
  smx_deltanet_declare (config, parameters, states);
}

const struct smx_mixer smx_gdn = {
  .name = "gdn",
  .fields = fields,
  .field_count = SMX_COUNT_OF (fields),
  .signs = { "a_proj.weight", "in_proj_qkvz.weight", "in_proj_qkv.weight" },
  .needed = "A_log",
  .read_shapes = read_shapes,
  .read_layout = read_layout,
  .parameter_count = SMX_DELTANET_PARAMETERS,
  .state_count = SMX_DELTANET_STATES,
  .complete = complete,
  .declare = declare,
  .take_activations = smx_deltanet_take_activations,
  .build_graph = smx_deltanet_build_graph,
};
