/* The config.json of the families whose mixer is Gated DeltaNet or KDA.  The
   layout of their parameters is not in it: the tensors' names tell.  */

#include "checkpoints/family_keys.h"

static void
read_qwen (struct smx_keys *keys, int64_t width, seqmix_layer_config *layer)
{
  require_silu (keys, "hidden_act");
  layer->mixer = SEQMIX_MIXER_GDN;
  layer->width = smx_key_size (keys, "hidden_size", width);
  layer->heads = smx_key_size (keys, "linear_num_value_heads", 32);
  layer->key_heads = smx_key_size (keys, "linear_num_key_heads", 16);
  layer->head_size = smx_key_size (keys, "linear_key_head_dim", 128);
  layer->value_size = smx_key_size (keys, "linear_value_head_dim", 128);
  layer->conv_width = smx_key_size (keys, "linear_conv_kernel_dim", 4);
  layer->eps = smx_key_real (keys, "rms_norm_eps", 1e-6);
}

/* Also Qwen3_5Moe, which has the same keys and defaults.  */
void
smx_read_qwen3_next (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_qwen (keys, 2048, layer);
}

void
smx_read_qwen3_5 (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_qwen (keys, 4096, layer);
}

void
smx_read_qwen4_exp (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_qwen (keys, 2048, layer);
  const char *gate = smx_key_text (keys, "output_gate_type", "");
  if (strcmp (gate, "sigmoid") == 0)
    layer->gate_activation = SEQMIX_ACTIVATION_SIGMOID;
  else
    refuse_if (*gate && strcmp (gate, "silu") != 0, keys, "output_gate_type",
               "but seqmix computes only silu and sigmoid");
}

/* Its mixer's norm has an eps of 1e-5, whatever rms_norm_eps says.  */
void
smx_read_olmo_hybrid (struct smx_keys *keys, seqmix_layer_config *layer)
{
  require_silu (keys, "hidden_act");
  int64_t heads = smx_key_size (keys, "num_attention_heads", 30);
  layer->mixer = SEQMIX_MIXER_GDN;
  layer->width = smx_key_size (keys, "hidden_size", 3840);
  layer->heads = smx_key_size (keys, "linear_num_value_heads", heads);
  layer->key_heads = smx_key_size (keys, "linear_num_key_heads", heads);
  layer->head_size = smx_key_size (keys, "linear_key_head_dim",
                                   3 * layer->width / (4 * layer->key_heads));
  layer->value_size
      = smx_key_size (keys, "linear_value_head_dim", 2 * layer->head_size);
  layer->conv_width = smx_key_size (keys, "linear_conv_kernel_dim", 4);
  bool negative = !smx_key_is_null (keys, "linear_allow_neg_eigval")
                  && smx_key_flag (keys, "linear_allow_neg_eigval", true);
  layer->beta_max = negative ? 2 : 1;
}

/* The published configs have a linear_attn_config, which overrides the keys
   beside it.  */
static struct smx_keys
linear_attention_keys (struct smx_keys *keys)
{
  return keys_under (keys, "linear_attn_config",
                     *keys->scope ? "text_config.linear_attn_config."
                                  : "linear_attn_config.");
}

static void
read_like_kimi (struct smx_keys *keys, int64_t width, int64_t heads,
                seqmix_layer_config *layer)
{
  require_silu (keys, "hidden_act");
  layer->mixer = SEQMIX_MIXER_KDA;
  layer->width = smx_key_size (keys, "hidden_size", width);
  layer->heads = smx_key_size (keys, "linear_num_heads", heads);
  layer->head_size = smx_key_size (keys, "linear_head_dim", 128);
  layer->conv_width = smx_key_size (keys, "linear_conv_kernel_dim", 4);
  layer->eps = smx_key_real (keys, "rms_norm_eps", 1e-5);
  struct smx_keys inner = linear_attention_keys (keys);
  layer->heads = smx_key_size (&inner, "num_heads", layer->heads);
  layer->head_size = smx_key_size (&inner, "head_dim", layer->head_size);
  layer->conv_width
      = smx_key_size (&inner, "short_conv_kernel_size", layer->conv_width);
  keys->status = inner.status;
}

void
smx_read_kimi_linear (struct smx_keys *keys, seqmix_layer_config *layer)
{
  read_like_kimi (keys, 2304, 32, layer);
}

/* KEY is a lower bound of the log decay, or null for none.  */
static void
read_lower_bound (struct smx_keys *keys, const char *key,
                  seqmix_layer_config *layer)
{
  if (smx_key_is_null (keys, key))
    layer->decay_bound = 0;
  if (!smx_key (keys, key))
    return;
  layer->decay_bound = -smx_key_real (keys, key, 0);
  refuse_if (!(layer->decay_bound > 0), keys, key,
             "but seqmix computes only bounds below 0");
}

void
smx_read_glm5_next (struct smx_keys *keys, seqmix_layer_config *layer)
{
  const double usual_bound = 5;
  read_like_kimi (keys, 4096, 64, layer);
  layer->decay_bound = usual_bound;
  read_lower_bound (keys, "linear_lower_bound", layer);
  struct smx_keys inner = linear_attention_keys (keys);
  read_lower_bound (&inner, "gate_lower_bound", layer);
  if (inner.object && layer->decay_bound == 0
      && !smx_key_is_null (&inner, "safe_gate")
      && smx_key_flag (&inner, "safe_gate", true))
    layer->decay_bound = usual_bound;
  keys->status = inner.status;
}

static void
read_fla (struct smx_keys *keys, int64_t heads, int64_t head_size,
          double expansion, seqmix_layer_config *layer)
{
  layer->width = smx_key_size (keys, "hidden_size", 2048);
  layer->key_heads = smx_key_size (keys, "num_heads", heads);
  layer->heads = smx_key_size (keys, "num_v_heads", layer->key_heads);
  layer->head_size = smx_key_size (keys, "head_dim", head_size);
  layer->value_size = derived_size (
      keys, "expand_v",
      (double)layer->head_size * smx_key_real (keys, "expand_v", expansion));
  layer->omit_conv = !smx_key_flag (keys, "use_short_conv", true);
  if (!layer->omit_conv)
    layer->conv_width = smx_key_size (keys, "conv_size", 4);
  layer->beta_max = smx_key_flag (keys, "allow_neg_eigval", false) ? 2 : 1;
  layer->eps = smx_key_real (keys, "norm_eps", 1e-6);
}

void
smx_read_fla_gdn (struct smx_keys *keys, seqmix_layer_config *layer)
{
  layer->mixer = SEQMIX_MIXER_GDN;
  read_fla (keys, 6, 256, 2, layer);
  layer->omit_gate = !smx_key_flag (keys, "use_gate", true);
}

/* safe_gate only chooses a kernel.  */
void
smx_read_fla_kda (struct smx_keys *keys, seqmix_layer_config *layer)
{
  layer->mixer = SEQMIX_MIXER_KDA;
  read_fla (keys, 16, 128, 1, layer);
  read_lower_bound (keys, "lower_bound", layer);
}

/* ATTENTION is one object with a list of layers, or a list of such objects. */
static bool
has_attention (json_object *attention)
{
  bool listed = json_object_is_type (attention, json_type_array);
  size_t count = listed ? json_object_array_length (attention) : !!attention;
  for (size_t i = 0; i < count; i++)
    {
      json_object *layers = json_object_object_get (
          listed ? json_object_array_get_idx (attention, i) : attention,
          "layers");
      if (!json_object_is_type (layers, json_type_array)
          || json_object_array_length (layers) > 0)
        return true;
    }
  return false;
}

void
smx_read_fla_blocks (struct smx_keys *keys, seqmix_model_config *model)
{
  refuse_if (has_attention (smx_key (keys, "attn")), keys, "attn",
             "but seqmix does not compute attention blocks");
  refuse_if (smx_key (keys, "attnres_block_size"), keys, "attnres_block_size",
             "but seqmix does not compute attention over the residuals");
  require_silu (keys, "hidden_act");
  model->fla_names = 1;
  double width = (double)smx_key_size (keys, "hidden_size", 2048);
  model->mlp_width
      = smx_key (keys, "intermediate_size")
            ? smx_key_size (keys, "intermediate_size", 1)
            : smx_round_up (
                derived_size (keys, "hidden_ratio",
                              width * smx_key_real (keys, "hidden_ratio", 4)
                                  * 2 / 3),
                256);
}
