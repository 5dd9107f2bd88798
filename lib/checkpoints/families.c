/* The table of the families of checkpoints, and what their config.json says of
   a whole model.  A key that is left out has its family's default.  Keys that
   do not change the result are ignored, and so are unknown ones.  */

#include "checkpoints/families.h"

#include "checkpoints/advice.h"
#include "checkpoints/family_keys.h"

/* No key gives the inputs and outputs of a model of series; shapes do.  */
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

static void
read_fla_model (const struct smx_checkpoint *checkpoint, struct smx_keys *keys,
                seqmix_model_config *model)
{
  smx_read_fla_blocks (keys, model);
  read_transformers_model (checkpoint, keys, model);
}

static const struct family
{
  const char *model_type; /* null for mamba_ssm, which writes none */
  const char *sign;       /* if not null, a key that it must also have */
  smx_layer_reader *read_layer;
  /* Null if seqmix takes only its mixers.  */
  void (*read_model) (const struct smx_checkpoint *checkpoint,
                      struct smx_keys *keys, seqmix_model_config *model);
} families[] = {
  { NULL, "d_model", smx_read_mamba_ssm, read_mamba_ssm_model },
  { "mamba", "norm_eps", smx_read_fla_mamba, read_transformers_model },
  { "mamba", NULL, smx_read_mamba, read_transformers_model },
  { "falcon_mamba", NULL, smx_read_falcon_mamba, read_transformers_model },
  { "jamba", NULL, smx_read_jamba, NULL },
  { "mamba2", "norm_eps", smx_read_fla_mamba2, read_transformers_model },
  { "mamba2", NULL, smx_read_mamba2, read_transformers_model },
  { "mamba3", "norm_eps", smx_read_fla_mamba3, NULL },
  { "bamba", NULL, smx_read_bamba, NULL },
  { "granitemoehybrid", NULL, smx_read_granite, NULL },
  { "falcon_h1", NULL, smx_read_falcon_h1, NULL },
  { "nemotron_h", NULL, smx_read_nemotron_h, NULL },
  { "zamba2", NULL, smx_read_zamba2, NULL },
  { "qwen3_next", NULL, smx_read_qwen3_next, NULL },
  { "qwen3_5", NULL, smx_read_qwen3_5, NULL },
  { "qwen3_5_moe", NULL, smx_read_qwen3_next, NULL },
  { "qwen4_exp", NULL, smx_read_qwen4_exp, NULL },
  { "olmo_hybrid", NULL, smx_read_olmo_hybrid, NULL },
  { "kimi_linear", NULL, smx_read_kimi_linear, NULL },
  { "glm5_next", NULL, smx_read_glm5_next, NULL },
  { "gated_deltanet", NULL, smx_read_fla_gdn, read_fla_model },
  { "kda", NULL, smx_read_fla_kda, read_fla_model },
};

/* The language model of a multimodal family has the family's type, with
   "_text" added.  */
static bool
is_type_of (const char *type, const struct family *family)
{
  if (!type || !family->model_type)
    return type == family->model_type;
  size_t length = strlen (family->model_type);
  return strncmp (type, family->model_type, length) == 0
         && (!type[length] || strcmp (type + length, "_text") == 0);
}

/* The first that fits, or null.  */
static const struct family *
find_family (struct smx_keys *keys)
{
  const char *type = smx_key_text (keys, "model_type", NULL);
  /* Converted checkpoints keep keys of the other kind.  */
  if (smx_key (keys, "d_model") && smx_key (keys, "ssm_cfg")
      && !smx_key (keys, "hidden_size"))
    type = NULL;
  for (size_t i = 0; i < SMX_COUNT_OF (families); i++)
    {
      const struct family *family = &families[i];
      if (is_type_of (type, family)
          && (!family->sign || smx_key (keys, family->sign)))
        return family;
    }
  return NULL;
}

struct config
{
  json_object *root; /* to put, even if the keys' status is a failure */
  struct smx_keys keys;
  const struct family *family; /* or null */
};

/* A multimodal model has the keys of its language model under text_config.  */
static void
enter_text_config (struct config *config)
{
  struct smx_keys text = config->keys;
  text.scope = "text_config.";
  text.object = smx_key (&config->keys, "text_config");
  if (!json_object_is_type (text.object, json_type_object))
    return;
  if (!config->family)
    config->family = find_family (&text);
  if (config->family || text.status != SEQMIX_OK)
    config->keys = text;
}

static struct config
open_config (const struct smx_checkpoint *checkpoint)
{
  struct smx_path path
      = { .name
          = checkpoint->config_text ? "config" : checkpoint->config_file };
  struct config config = {
    .keys = { .context = checkpoint->context, .file = path.name, .scope = "" }
  };
  config.keys.status = smx_relay (
      checkpoint->context, &path,
      smx_read_json (&path, checkpoint->config_text, &config.root));
  config.keys.object = config.root;
  config.family = find_family (&config.keys);
  enter_text_config (&config);
  return config;
}

seqmix_status
smx_read_foreign_model (const struct smx_checkpoint *checkpoint,
                        seqmix_model_config *model, seqmix_layer_config *layer)
{
  struct config config = open_config (checkpoint);
  const struct family *family = config.family;
  struct smx_keys keys = config.keys;
  if (family)
    family->read_layer (&keys, layer);
  bool computes_layers = keys.status == SEQMIX_OK;
  if (family && family->read_model)
    family->read_model (checkpoint, &keys, model);
  else if (family || smx_key (&keys, "model_type"))
    {
      keys.object = config.root;
      keys.scope = "";
      refuse_if (true, &keys, "model_type",
                 family ? "which seqmix does not compute as a whole"
                        : "which seqmix does not know");
    }
  else if (keys.status == SEQMIX_OK)
    keys.status = SMX_BAD_FILE (
        &keys, keys.file, "%s",
        "it has neither the model_type of transformers nor the d_model of "
        "mamba_ssm; seqmix_layer_load takes a single mixer");
  if (computes_layers && keys.status == SEQMIX_ERROR_UNSUPPORTED)
    smx_advise_on_hybrid (checkpoint);
  json_object_put (config.root);
  return keys.status;
}

seqmix_status
smx_read_foreign_layer (const struct smx_checkpoint *checkpoint,
                        seqmix_layer_config *layer,
                        struct smx_description *description)
{
  struct config config = open_config (checkpoint);
  const struct family *family = config.family;
  struct smx_keys keys = config.keys;
  /* Other programs have a d_model too.  */
  description->complete
      = family && (family->model_type || smx_key (&keys, "ssm_cfg"));
  if (description->complete)
    family->read_layer (&keys, layer);
  else
    snprintf (description->unknown_type, sizeof description->unknown_type,
              "%s", smx_key_text (&keys, "model_type", ""));
  json_object_put (config.root);
  return keys.status;
}
