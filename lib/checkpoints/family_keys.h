/* What the readers of the families' configs share.  */

#ifndef SMX_FAMILY_KEYS_H
#define SMX_FAMILY_KEYS_H

#include "checkpoints/json_keys.h"

static inline void
refuse_if (bool condition, struct smx_keys *keys, const char *key,
           const char *reason)
{
  if (condition)
    smx_refuse_key (keys, SEQMIX_ERROR_UNSUPPORTED, key, reason);
}

static inline bool
text_is (struct smx_keys *keys, const char *key, const char *text)
{
  return strcmp (smx_key_text (keys, key, text), text) == 0;
}

static inline void
require_silu (struct smx_keys *keys, const char *key)
{
  refuse_if (!text_is (keys, key, "silu") && !text_is (keys, key, "swish"),
             keys, key, "but seqmix computes only silu");
}

static inline void
read_biases (struct smx_keys *keys, const char *key,
             seqmix_layer_config *layer)
{
  layer->in_proj_bias = layer->out_proj_bias = smx_key_flag (keys, key, false);
}

/* The keys of the object KEY, which may be missing.  Pass their status back to
   KEYS.  */
static inline struct smx_keys
keys_under (struct smx_keys *keys, const char *key, const char *scope)
{
  json_object *object = smx_key (keys, key);
  if (object && !json_object_is_type (object, json_type_object))
    smx_refuse_key (keys, SEQMIX_ERROR_FORMAT, key, "which is not an object");
  struct smx_keys inner = *keys;
  inner.scope = scope;
  inner.object = object;
  return inner;
}

/* SIZE, which KEY has scaled, rounded down.  */
static inline int64_t
derived_size (struct smx_keys *keys, const char *key, double size)
{
  if (size >= 1 && floor (size) <= SMX_LARGEST_SIZE)
    return (int64_t)size;
  smx_refuse_key (keys, SEQMIX_ERROR_FORMAT, key,
                  "which does not give from 1 to 16777216 channels");
  return 1;
}

/* E, which is the width times the value of KEY.  */
static inline int64_t
expanded (struct smx_keys *keys, const char *key,
          const seqmix_layer_config *layer)
{
  return derived_size (keys, key,
                       smx_key_real (keys, key, 2) * (double)layer->width);
}

/* The convolution, as transformers and flash-linear-attention describe it.  */
static inline void
read_conv (struct smx_keys *keys, seqmix_layer_config *layer)
{
  require_silu (keys, "hidden_act");
  layer->conv_width = smx_key_size (keys, "conv_kernel", 4);
  layer->conv_bias = smx_key_flag (keys, "use_conv_bias", true);
}

/* Each overlays a config that holds its defaults.  */
typedef void smx_layer_reader (struct smx_keys *keys,
                               seqmix_layer_config *layer);

/* delta_families.c */

smx_layer_reader smx_read_qwen3_next, smx_read_qwen3_5, smx_read_qwen4_exp,
    smx_read_olmo_hybrid, smx_read_kimi_linear, smx_read_glm5_next,
    smx_read_fla_gdn, smx_read_fla_kda;
/* What flash-linear-attention's models of those two have round the mixers.  */
void smx_read_fla_blocks (struct smx_keys *keys, seqmix_model_config *model);

/* mamba1_families.c.  The first reads mamba_ssm's ssm_cfg, given the width. */

smx_layer_reader smx_read_ssm_mamba1, smx_read_mamba, smx_read_falcon_mamba,
    smx_read_fla_mamba, smx_read_jamba;

/* mamba2_families.c */

smx_layer_reader smx_read_mamba_ssm, smx_read_mamba2, smx_read_fla_mamba2,
    smx_read_fla_mamba3, smx_read_bamba, smx_read_granite, smx_read_falcon_h1,
    smx_read_nemotron_h, smx_read_zamba2;

#endif
