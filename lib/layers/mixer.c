/* The fields that all layers and models have, and the list of mixers.  */

#include "layers/mixer.h"

#include <inttypes.h>
#include <stdio.h>

#define MIXER(NAME, name) [SEQMIX_MIXER_##NAME] = &smx_##name,
static const struct smx_mixer *const mixers[] = { SMX_MIXERS (MIXER) };

enum
{
  LAST_MIXER = SMX_COUNT_OF (mixers) - 1,
  HEAD_FIELDS = 2 /* the last of the common ones */
};

#define ARGS seqmix_layer_config
static const struct smx_field common_fields[] = {
  { .spec
    = SMX_NUMBER (mixer, SMX_INTEGER, SEQMIX_MIXER_MAMBA2, 1, LAST_MIXER) },
  { .spec
    = SMX_NUMBER (dtype, SMX_INTEGER, SEQMIX_F32, SEQMIX_F64, SEQMIX_F16),
    .origin = SMX_DEFAULT },
  { SMX_SIZE_FIELD (width, 0, 1) },
  { SMX_SIZE_FIELD (heads, 0, 0) },
  { SMX_SIZE_FIELD (head_size, 64, 1) },
};
#undef ARGS

#define ARGS seqmix_model_config
#define SIZE(name) SMX_NUMBER (name, SMX_INTEGER, 0, 0, SMX_LARGEST_SIZE)
static const struct smx_attribute_spec model_fields[] = {
  SMX_NUMBER (blocks, SMX_INTEGER, 1, 1, SMX_MOST_BLOCKS),
  SIZE (inputs),
  SIZE (outputs),
  SIZE (vocabulary),
  SMX_NUMBER (tied_head, SMX_INTEGER, 0, 0, 1),
  SIZE (mlp_width),
  SMX_NUMBER (fla_names, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (mixers, SMX_INTEGER, 0, 0, SMX_MOST_BLOCKS),
  SMX_NUMBER (standardize, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (nan_is_missing, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (dropout, SMX_REAL, 0, 0, SMX_MOST_DROPOUT),
};

const struct smx_mixer *
smx_mixer_of (int64_t mixer)
{
  return mixer >= 1 && mixer <= LAST_MIXER ? mixers[mixer] : NULL;
}

const char *
smx_mixer_name (int64_t mixer)
{
  const struct smx_mixer *found = smx_mixer_of (mixer);
  return found ? found->name : NULL;
}

const struct smx_field *
smx_mixer_field (int64_t mixer, size_t index)
{
  size_t common = SMX_COUNT_OF (common_fields)
                  - (mixers[mixer]->has_no_heads ? HEAD_FIELDS : 0);
  if (index < common)
    return &common_fields[index];
  index -= common;
  return index < mixers[mixer]->field_count ? &mixers[mixer]->fields[index]
                                            : NULL;
}

static const struct smx_field *
field_at (int64_t mixer, size_t position)
{
  const struct smx_field *field;
  for (size_t i = 0; (field = smx_mixer_field (mixer, i)); i++)
    if (field->spec.position == position)
      break;
  return field;
}

/* In the struct's order.  Its members have 64 bits each.  */
const struct smx_field *
smx_layer_field (size_t index)
{
  size_t position
      = offsetof (seqmix_layer_config, mixer) + index * sizeof (int64_t);
  if (position >= offsetof (seqmix_layer_config, seed))
    position += sizeof (int64_t);
  const struct smx_field *field = NULL;
  for (int64_t mixer = 1; mixer <= LAST_MIXER && !field; mixer++)
    field = field_at (mixer, position);
  return field;
}

const struct smx_attribute_spec *
smx_model_field (size_t index)
{
  return index < SMX_COUNT_OF (model_fields) ? &model_fields[index] : NULL;
}

bool
smx_mixer_has (int64_t mixer, const struct smx_field *field)
{
  return field_at (mixer, field->spec.position) != NULL;
}

seqmix_status
smx_complete_heads (seqmix_context *context, seqmix_layer_config *config,
                    bool twice, const char *name, int64_t groups)
{
  int64_t channels = (twice ? 2 : 1) * config->width;
  if (config->heads == 0 && channels % config->head_size != 0)
    return SMX_REFUSE (context,
                       "heads is 0, but head_size, %" PRId64
                       ", does not divide %sthe width, %" PRId64,
                       config->head_size, twice ? "twice " : "",
                       config->width);
  if (config->heads == 0)
    config->heads = channels / config->head_size;
  if (groups && config->heads % groups != 0)
    return SMX_REFUSE (
        context, "%s is %" PRId64 ", which does not divide %" PRId64 " heads",
        name, groups, config->heads);
  return SEQMIX_OK;
}

struct smx_entry
smx_vector_entry (const char *name, int64_t length, enum smx_initial initial)
{
  struct smx_entry entry = {
    .kind = SMX_VECTOR, .rank = 1, .shape = { length }, .initial = initial
  };
  snprintf (entry.name, sizeof entry.name, "%s", name);
  return entry;
}
