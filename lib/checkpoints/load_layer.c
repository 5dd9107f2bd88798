/* Makes one layer from the tensors under a prefix, in any checkpoint.  */

#include "checkpoints/configs.h"
#include "formats/layer_shapes.h"

enum
{
  LONGEST_PREFIX = 1000
};

struct part
{
  struct smx_checkpoint *checkpoint;
  char prefix[LONGEST_PREFIX + 2];
};

static const seqmix_tensor *
find_form (const void *owner, const char *name)
{
  const struct part *part = owner;
  const struct smx_stored *stored
      = smx_checkpoint_find (part->checkpoint, part->prefix, name);
  return stored ? &stored->entry->form : NULL;
}

/* The dot that ends a prefix may be left out.  */
static seqmix_status
set_prefix (struct part *part, const char *prefix)
{
  const struct smx_checkpoint *checkpoint = part->checkpoint;
  if (strlen (prefix) > LONGEST_PREFIX)
    return SMX_REFUSE (checkpoint->context, "prefix is longer than %d bytes",
                       LONGEST_PREFIX);
  char *end = stpcpy (part->prefix, prefix);
  if (*prefix && end[-1] != '.' && !find_form (part, "dt_bias"))
    stpcpy (end, ".");
  if (smx_checkpoint_first_unused (checkpoint, part->prefix))
    return SEQMIX_OK;
  return SMX_BAD_FILE (
      checkpoint, checkpoint->name,
      "no tensor's name starts with \"%s\"; the first is \"%.200s\"",
      part->prefix, checkpoint->count ? checkpoint->tensors->entry->name : "");
}

static seqmix_status
recognize (const struct part *part, int64_t *mixer)
{
  /* The first row whose tensor is there decides.  */
  static const struct
  {
    const char *tensor;
    int mixer;
    const char *other;
  } signs[] = {
    { "x_proj.weight", 0, "Mamba-1" },
    { "mimo_x", 0, "the MIMO variant of Mamba-3" },
    { "B_bias", SEQMIX_MIXER_MAMBA3, NULL },
    { "B_norm.weight", SEQMIX_MIXER_MAMBA3, NULL },
    { "q_conv1d.weight", SEQMIX_MIXER_KDN, NULL },
    { "initial_precision_param", SEQMIX_MIXER_KDN, NULL },
    { "A_log", SEQMIX_MIXER_MAMBA2, NULL },
    { "dt_bias", SEQMIX_MIXER_MAMBA2, NULL },
    { "out_proj.weight", 0, "attention" },
    { "o_proj.weight", 0, "attention" },
  };
  const struct smx_checkpoint *checkpoint = part->checkpoint;
  for (size_t i = 0; i < SMX_COUNT_OF (signs); i++)
    if (find_form (part, signs[i].tensor))
      {
        *mixer = signs[i].mixer;
        return *mixer ? SEQMIX_OK
                      : SMX_NOT_COMPUTED (
                          checkpoint, checkpoint->name,
                          "the tensors under \"%s\" are those of %s, "
                          "which seqmix does not compute",
                          part->prefix, signs[i].other);
      }
  return SMX_BAD_FILE (checkpoint, checkpoint->name,
                       "%sdt_bias is missing, so no mixer starts at \"%s\"",
                       part->prefix, part->prefix);
}

/* What the checkpoint says, and over that, what GIVEN changes from the
   defaults.  Without either, a Mamba-2 of several groups would pass for one of
   a single group.  */
static seqmix_status
read_attributes (const struct smx_checkpoint *checkpoint,
                 const seqmix_layer_config *given, seqmix_layer_config *layer)
{
  seqmix_model_config model;
  seqmix_model_config_init (&model, sizeof model);
  seqmix_layer_config_init (layer, sizeof *layer);
  seqmix_layer_config callers = *layer;
  if (given)
    SMX_TRY (smx_import_struct (checkpoint->context, "config", &callers,
                                sizeof callers, given));
  if (smx_metadatum_of (checkpoint, SMX_VERSION_KEY))
    SMX_TRY (smx_read_own_config (checkpoint, &model, layer));
  else if (smx_has_foreign_config (checkpoint)
           && !(given && checkpoint->config_is_nearby))
    SMX_TRY (smx_read_foreign_config (checkpoint, NULL, layer, given != NULL));
  else if (!given)
    return SMX_REFUSE (checkpoint->context,
                       "config is null, but %s has none, and shapes cannot "
                       "tell such fields as groups",
                       checkpoint->name);
  const struct smx_attribute_spec *field;
  for (size_t i = 0; (field = smx_layer_field (i)); i++)
    if (!smx_is_default (&callers, field))
      {
        /* Later, a value out of range would be blamed on the file.  */
        SMX_TRY (
            smx_check_attributes (checkpoint->context, field, 1, &callers));
        memcpy ((char *)layer + field->position,
                (char *)&callers + field->position, sizeof (int64_t));
      }
  if (callers.seed)
    layer->seed = callers.seed;
  return SEQMIX_OK;
}

/* Lets the shapes settle what LAYER leaves at its default.  */
static seqmix_status
read_sizes (const struct part *part, seqmix_layer_config *layer)
{
  const struct smx_checkpoint *checkpoint = part->checkpoint;
  const seqmix_layer_config stated = *layer;
  struct smx_path path = { .name = checkpoint->name };
  struct smx_stored_layer stored = { &path, part->prefix, find_form, part };
  SMX_TRY (smx_relay (checkpoint->context, &path,
                      smx_sizes_from_shapes (&stored, layer)));
  const struct smx_attribute_spec *field;
  for (size_t i = 0; (field = smx_layer_field (i)); i++)
    {
      double said = smx_get_attribute (&stated, field),
             found = smx_get_attribute (layer, field);
      if (field->kind == SMX_INTEGER && said != found
          && !smx_is_default (&stated, field))
        return SMX_BAD_FILE (
            checkpoint, checkpoint->name,
            "the config has %s = %.0f, but the tensors under \"%s\" have %.0f",
            field->name, said, part->prefix, found);
    }
  return SEQMIX_OK;
}

static seqmix_status
load_layer (struct smx_checkpoint *checkpoint, const char *prefix,
            const seqmix_layer_config *config,
            const seqmix_load_options *given, seqmix_module **module)
{
  seqmix_context *context = checkpoint->context;
  struct part part = { .checkpoint = checkpoint };
  seqmix_load_options options;
  seqmix_layer_config layer;
  int64_t mixer;
  if (!module)
    return SMX_REFUSE (context, "module is null");
  SMX_TRY (smx_read_load_options (context, given, &options));
  SMX_TRY (set_prefix (&part, prefix ? prefix : ""));
  SMX_TRY (recognize (&part, &mixer));
  SMX_TRY (read_attributes (checkpoint, config, &layer));
  /* Mamba-2 is also what a config says when it says nothing.  */
  if (layer.mixer != mixer && layer.mixer != SEQMIX_MIXER_MAMBA2)
    return SMX_BAD_FILE (
        checkpoint, checkpoint->name,
        "the tensors under \"%s\" are those of %s, but the config "
        "has another mixer",
        part.prefix, smx_mixer_name (mixer));
  layer.mixer = mixer;
  SMX_TRY (read_sizes (&part, &layer));
  return smx_load_described (checkpoint, part.prefix,
                             &(seqmix_model_config){ 0 }, layer, &options,
                             module);
}

seqmix_status
seqmix_layer_load (seqmix_context *context, const char *path,
                   const char *prefix, const seqmix_layer_config *config,
                   const seqmix_load_options *options, seqmix_module **module)
{
  fenv_t callers;
  struct smx_checkpoint checkpoint;
  if (module)
    *module = NULL;
  SMX_TRY (smx_enter (context, "layer_load", &callers));
  seqmix_status status = smx_checkpoint_open (context, path, &checkpoint);
  if (status == SEQMIX_OK)
    status = load_layer (&checkpoint, prefix, config, options, module);
  smx_checkpoint_close (&checkpoint);
  return smx_leave (context, &callers, status);
}
