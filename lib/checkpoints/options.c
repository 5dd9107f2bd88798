/* Load options.  The mixers' tables say which of their fields have one.  */

#include "checkpoints/options.h"

static const seqmix_load_options unstated = { .gate_first = -1 };

#define ARGS seqmix_load_options
const struct smx_attribute_spec smx_general_options[] = {
  SMX_NUMBER (dtype, SMX_INTEGER, 0, 0, SEQMIX_F16),
  SMX_NUMBER (any_lineage, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (inference, SMX_INTEGER, 0, 0, 1),
};

void
seqmix_load_options_init (seqmix_load_options *options, size_t size)
{
  smx_export_struct (options, size, &unstated, sizeof unstated);
}

static double
value_of (const seqmix_load_options *options, const struct smx_field *field)
{
  struct smx_attribute_spec spec = field->spec;
  spec.position = field->option;
  return smx_get_attribute (options, &spec);
}

bool
smx_is_stated (const seqmix_load_options *options,
               const struct smx_field *field)
{
  return field->option
         && value_of (options, field) != value_of (&unstated, field);
}

static void
copy_option (const seqmix_load_options *options, const struct smx_field *field,
             seqmix_layer_config *layer)
{
  memcpy ((char *)layer + field->spec.position,
          (const char *)options + field->option, sizeof (int64_t));
  if (field->spec.kind == SMX_REAL
      && value_of (options, field) == SEQMIX_STATED_ZERO)
    smx_set_attribute (layer, &field->spec, 0);
}

seqmix_status
smx_read_load_options (seqmix_context *context,
                       const seqmix_load_options *given,
                       seqmix_load_options *options)
{
  *options = unstated;
  options->size = sizeof *options;
  if (given)
    SMX_TRY (smx_import_struct (context, "options", options, sizeof *options,
                                given));
  seqmix_layer_config layer;
  const struct smx_field *field;
  for (size_t i = 0; (field = smx_layer_field (i)); i++)
    if (smx_is_stated (options, field))
      {
        copy_option (options, field, &layer);
        SMX_TRY (smx_check_attributes (context, &field->spec, 1, &layer));
      }
  return smx_check_attributes (context, smx_general_options,
                               SMX_COUNT_OF (smx_general_options), options);
}

seqmix_status
smx_apply_options (seqmix_context *context, const seqmix_load_options *options,
                   seqmix_layer_config *layers, int64_t count)
{
  for (int64_t i = 0; options->dtype && i < count; i++)
    layers[i].dtype = options->dtype;
  const struct smx_field *field;
  for (size_t index = 0; (field = smx_layer_field (index)); index++)
    {
      if (!smx_is_stated (options, field))
        continue;
      bool applies = false;
      for (int64_t i = 0; i < count; i++)
        if (smx_mixer_has (layers[i].mixer, field))
          {
            copy_option (options, field, &layers[i]);
            applies = true;
          }
      if (!applies)
        return SMX_REFUSE (context, "the option %s does not apply to %s%s",
                           field->spec.name, smx_mixer_name (layers->mixer),
                           count > 1 ? " or the model's other mixers" : "");
    }
  return SEQMIX_OK;
}
