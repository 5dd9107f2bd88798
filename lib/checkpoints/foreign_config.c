/* The config.json of transformers, and that of mamba_ssm.  Keys that do not
   change the result are ignored, and so are unknown ones.  */

#include "checkpoints/configs.h"

#define ADVICE "seqmix_layer_load takes a single mixer, if you give its config"
#define MAMBA_1 "so this is Mamba-1, which seqmix does not compute"

static void
refuse_if (bool condition, struct smx_keys *keys, const char *key,
           const char *reason)
{
  if (condition)
    smx_refuse_key (keys, SEQMIX_ERROR_UNSUPPORTED, key, reason);
}

static bool
text_is (struct smx_keys *keys, const char *key, const char *text)
{
  return strcmp (smx_key_text (keys, key, text), text) == 0;
}

static void
require_silu (struct smx_keys *keys, const char *key)
{
  refuse_if (!text_is (keys, key, "silu") && !text_is (keys, key, "swish"),
             keys, key, "but seqmix computes only silu");
}

static void
read_transformers_layer (struct smx_keys *keys, seqmix_layer_config *layer)
{
  refuse_if (text_is (keys, "model_type", "mamba")
                 || text_is (keys, "model_type", "falcon_mamba"),
             keys, "model_type", MAMBA_1);
  refuse_if (
      !text_is (keys, "model_type", "mamba2"), keys, "model_type",
      "but seqmix reads only \"mamba2\", without attention blocks; " ADVICE);
  require_silu (keys, "hidden_act");
  layer->width = smx_key_size (keys, "hidden_size", SMX_NEEDED);
  layer->heads = smx_key_size (keys, "num_heads", SMX_NEEDED);
  layer->head_size = smx_key_size (keys, "head_dim", SMX_NEEDED);
  layer->state_size = smx_key_size (keys, "state_size", SMX_NEEDED);
  layer->groups = smx_key_size (keys, "n_groups", SMX_NEEDED);
  layer->conv_width = smx_key_size (keys, "conv_kernel", 4);
  layer->eps = smx_key_real (keys, "layer_norm_epsilon", 1e-5);
  layer->in_proj_bias = smx_key_flag (keys, "use_bias", false);
  layer->out_proj_bias = layer->in_proj_bias;
  layer->conv_bias = smx_key_flag (keys, "use_conv_bias", true);
  smx_key_range (keys, "time_step_limit", &layer->dt_min, &layer->dt_max);
  layer->norm_groups = 1;
}

static void
read_mamba2 (struct smx_keys *ssm, seqmix_layer_config *layer)
{
  refuse_if (!smx_key_flag (ssm, "rmsnorm", true), ssm, "rmsnorm",
             "but seqmix's Mamba-2 always has its gated norm");
  require_silu (ssm, "activation");
  layer->conv_width = smx_key_size (ssm, "d_conv", 4);
  layer->conv_bias = smx_key_flag (ssm, "conv_bias", true);
  layer->gate_first = !smx_key_flag (ssm, "norm_before_gate", false);
  smx_key_range (ssm, "dt_limit", &layer->dt_min, &layer->dt_max);
}

static void
read_mamba3 (struct smx_keys *ssm, seqmix_layer_config *layer)
{
  double fraction = smx_key_real (ssm, "rope_fraction", 0.5);
  layer->mixer = SEQMIX_MIXER_MAMBA3;
  if (fraction >= 0 && fraction <= 1)
    layer->rotary_pairs = (int64_t)((double)layer->state_size * fraction) / 2;
  else
    smx_refuse_key (ssm, SEQMIX_ERROR_FORMAT, "rope_fraction",
                    "not from 0 to 1");
  layer->output_norm = smx_key_flag (ssm, "is_outproj_norm", false);
  layer->a_floor = smx_key_real (ssm, "A_floor", 1e-4);
  layer->a_activation = SEQMIX_ACTIVATION_HEAVY_TAIL;
}

/* E = expand d_model, in heads of headdim.  */
static void
read_heads (struct smx_keys *ssm, seqmix_layer_config *layer)
{
  double channels
      = floor (smx_key_real (ssm, "expand", 2) * (double)layer->width);
  if (!(channels >= 1 && channels <= SMX_LARGEST_SIZE))
    {
      smx_refuse_key (ssm, SEQMIX_ERROR_FORMAT, "expand",
                      "which does not give from 1 to 16777216 channels");
      return;
    }
  int64_t E = (int64_t)channels;
  layer->head_size = smx_key_size (ssm, "headdim", 64);
  layer->heads = E / layer->head_size;
  if (E % layer->head_size != 0)
    smx_refuse_key (
        ssm, SEQMIX_ERROR_FORMAT, "headdim",
        "but must divide expand times d_model (its default is 64)");
  refuse_if (smx_key_integer (ssm, "d_ssm", E) != E, ssm, "d_ssm",
             "but seqmix scans all of the expand times d_model channels");
}

static void
read_mamba_ssm_layer (struct smx_keys *keys, seqmix_layer_config *layer)
{
  json_object *object = smx_key (keys, "ssm_cfg");
  if (object && !json_object_is_type (object, json_type_object))
    smx_refuse_key (keys, SEQMIX_ERROR_FORMAT, "ssm_cfg",
                    "which is not an object");
  layer->width = smx_key_size (keys, "d_model", SMX_NEEDED);

  struct smx_keys ssm = *keys;
  ssm.scope = "ssm_cfg.";
  ssm.object = object;
  refuse_if (text_is (&ssm, "layer", "Mamba1"), &ssm, "layer", MAMBA_1);
  bool second = text_is (&ssm, "layer", "Mamba2");
  refuse_if (!second && !text_is (&ssm, "layer", "Mamba3"), &ssm, "layer",
             "but seqmix reads only \"Mamba2\" and \"Mamba3\"");
  refuse_if (smx_key_flag (&ssm, "is_mimo", false), &ssm, "is_mimo",
             "but seqmix does not compute the MIMO variant");
  read_heads (&ssm, layer);
  layer->state_size = smx_key_size (&ssm, "d_state", 128);
  layer->groups = smx_key_size (&ssm, "ngroups", 1);
  layer->in_proj_bias = smx_key_flag (&ssm, "bias", false);
  layer->out_proj_bias = layer->in_proj_bias;
  layer->d_per_channel = smx_key_flag (&ssm, "D_has_hdim", false);
  (second ? read_mamba2 : read_mamba3) (&ssm, layer);
  keys->status = ssm.status;
}

/* A model of series has no key for its ends, but its tensors tell.  */
static bool
read_series (const struct smx_checkpoint *checkpoint,
             seqmix_model_config *model)
{
  const struct smx_stored *in
      = smx_checkpoint_find (checkpoint, "", "input_proj.weight");
  const struct smx_stored *out
      = smx_checkpoint_find (checkpoint, "", "output_proj.weight");
  if (!in && !out)
    return false;
  /* One that is missing or misshapen is named when it is loaded.  */
  model->inputs = in ? smx_max (in->entry->form.shape[1], 1) : 1;
  model->outputs = out ? smx_max (out->entry->form.shape[0], 1) : 1;
  return true;
}

static void
read_transformers_model (const struct smx_checkpoint *checkpoint,
                         struct smx_keys *keys, seqmix_model_config *model)
{
  model->blocks = smx_key_size (keys, "num_hidden_layers", SMX_NEEDED);
  if (read_series (checkpoint, model))
    return;
  model->vocabulary = smx_key_size (keys, "vocab_size", SMX_NEEDED);
  /* The default has changed between versions, but a tied head is stored
     once.  */
  model->tied_head
      = smx_key_flag (keys, "tie_word_embeddings",
                      !smx_checkpoint_find (checkpoint, "", SMX_HEAD_NAME)
                          || !smx_stored_embedding (checkpoint));
}

static void
read_mamba_ssm_model (const struct smx_checkpoint *checkpoint,
                      struct smx_keys *keys, seqmix_model_config *model)
{
  json_object *attention = smx_key (keys, "attn_layer_idx");
  refuse_if (attention
                 && !(json_object_is_type (attention, json_type_array)
                      && json_object_array_length (attention) == 0),
             keys, "attn_layer_idx",
             "but seqmix does not compute attention blocks");
  refuse_if (!smx_key_flag (keys, "rms_norm", true), keys, "rms_norm",
             "but seqmix does not compute LayerNorm");
  model->blocks = smx_key_size (keys, "n_layer", SMX_NEEDED);
  if (smx_key_integer (keys, "d_intermediate", 0) != 0)
    model->mlp_width
        = smx_round_up (smx_key_size (keys, "d_intermediate", 1), 128);
  if (read_series (checkpoint, model))
    return;
  int64_t words = smx_key_size (keys, "vocab_size", SMX_NEEDED);
  model->vocabulary = smx_round_up (
      words, smx_key_size (keys, "pad_vocab_size_multiple", 8));
  model->tied_head = smx_key_flag (keys, "tie_embeddings", true);
}

static seqmix_status
read_either (const struct smx_checkpoint *checkpoint, struct smx_keys *keys,
             seqmix_model_config *model, seqmix_layer_config *layer,
             bool optional)
{
  /* Converted checkpoints keep keys of the other kind.  */
  bool authors
      = smx_key (keys, "d_model")
        && !(smx_key (keys, "model_type") && smx_key (keys, "hidden_size"))
        && (smx_key (keys, "ssm_cfg") || !smx_key (keys, "model_type"));
  if (!authors && optional
      && strcmp (smx_key_text (keys, "model_type", ""), "mamba2") != 0)
    return keys->status;
  if (!authors && !smx_key (keys, "model_type"))
    return SMX_BAD_FILE (keys, keys->file, "%s",
                         "it has neither the model_type of transformers nor "
                         "the d_model of mamba_ssm; " ADVICE);
  (authors ? read_mamba_ssm_layer : read_transformers_layer) (keys, layer);
  if (model)
    (authors ? read_mamba_ssm_model : read_transformers_model) (checkpoint,
                                                                keys, model);
  return keys->status;
}

seqmix_status
smx_read_foreign_config (const struct smx_checkpoint *checkpoint,
                         seqmix_model_config *model,
                         seqmix_layer_config *layer, bool optional)
{
  struct smx_path path
      = { .name
          = checkpoint->config_text ? "config" : checkpoint->config_file };
  struct smx_keys keys
      = { .context = checkpoint->context, .file = path.name, .scope = "" };
  seqmix_status status = smx_relay (
      keys.context, &path,
      smx_read_json (&path, checkpoint->config_text, &keys.object));
  if (status == SEQMIX_OK)
    status = read_either (checkpoint, &keys, model, layer, optional);
  json_object_put (keys.object);
  return status;
}
