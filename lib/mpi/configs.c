#include "mpi/configs.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define COUNT_OF(array) (sizeof (array) / sizeof *(array))

/* Only for messages: fields that are not listed are compared too.  */
struct field
{
  const char *name;
  size_t offset;
  bool real;
};

/* clang-format off */
#define FIELD(member)                                                         \
  { #member, offsetof (struct smx_mpi_configs, member),                       \
    _Generic (((struct smx_mpi_configs *)0)->member,                          \
              double: true, default: false) }
/* clang-format on */

static const struct field fields[] = {
  FIELD (model.blocks),        FIELD (model.inputs),
  FIELD (model.outputs),       FIELD (model.vocabulary),
  FIELD (model.tied_head),     FIELD (model.mlp_width),
  FIELD (layer.mixer),         FIELD (layer.dtype),
  FIELD (layer.width),         FIELD (layer.heads),
  FIELD (layer.head_size),     FIELD (layer.state_size),
  FIELD (layer.groups),        FIELD (layer.conv_width),
  FIELD (layer.conv_bias),     FIELD (layer.in_proj_bias),
  FIELD (layer.out_proj_bias), FIELD (layer.d_per_channel),
  FIELD (layer.gate_first),    FIELD (layer.norm_groups),
  FIELD (layer.eps),           FIELD (layer.dt_min),
  FIELD (layer.dt_max),        FIELD (layer.rotary_pairs),
  FIELD (layer.output_norm),   FIELD (layer.a_activation),
  FIELD (layer.a_floor),       FIELD (layer.omega_min),
  FIELD (layer.r_min),         FIELD (layer.info_scale),
  FIELD (layer.scale),
};

static seqmix_status
read_configs (struct smx_mpi_team *team, const seqmix_module *module,
              bool required, struct smx_mpi_configs *configs)
{
  seqmix_model_config_init (&configs->model, sizeof configs->model_words);
  seqmix_layer_config_init (&configs->layer, sizeof configs->layer_words);
  if (!team->context)
    return SMX_MPI_REFUSE (team, "context is null");
  seqmix_device_info device;
  seqmix_device_info_init (&device, sizeof device);
  SMX_MPI_TRY (seqmix_context_device (team->context, &device));
  if (!module)
    return required ? SMX_MPI_REFUSE (team, "module is null") : SEQMIX_OK;
  return seqmix_module_config (team->context, module, &configs->model,
                               &configs->layer);
}

struct text
{
  char text[32];
};

static struct text
show (const struct field *field, const struct smx_mpi_configs *configs)
{
  union
  {
    double real;
    int64_t integer;
  } value;
  memcpy (&value, (const char *)configs + field->offset, sizeof value);
  struct text shown;
  if (field->offset == offsetof (struct smx_mpi_configs, layer.dtype))
    snprintf (shown.text, sizeof shown.text, "%s",
              seqmix_dtype_name ((seqmix_dtype)value.integer));
  else if (field->real)
    snprintf (shown.text, sizeof shown.text, "%.15g", value.real);
  else
    snprintf (shown.text, sizeof shown.text, "%" PRId64, value.integer);
  return shown;
}

static seqmix_status
compare (struct smx_mpi_team *team, struct smx_mpi_configs own,
         const struct smx_mpi_configs *roots)
{
  own.layer.seed = roots->layer.seed;
  if (!memcmp (own.model_words, roots->model_words, sizeof own.model_words)
      && !memcmp (own.layer_words, roots->layer_words, sizeof own.layer_words))
    return SEQMIX_OK;
  for (const struct field *f = fields; f < fields + COUNT_OF (fields); f++)
    if (memcmp ((const char *)&own + f->offset,
                (const char *)roots + f->offset, sizeof (int64_t))
        != 0)
      return SMX_MPI_REFUSE (
          team, "the modules differ: %s is %s, but %s on rank %d", f->name,
          show (f, &own).text, show (f, roots).text, team->root);
  return SMX_MPI_REFUSE (
      team, "the modules differ: its config is not that of rank %d",
      team->root);
}

seqmix_status
smx_mpi_match_configs (struct smx_mpi_team *team, const seqmix_module *module,
                       bool required, struct smx_mpi_configs *roots)
{
  struct smx_mpi_configs own;
  SMX_MPI_TRY (
      smx_mpi_agree (team, read_configs (team, module, required, &own)));
  *roots = own;
  SMX_MPI_TRY (smx_mpi_tell (team, team->root, roots, sizeof *roots));
  return smx_mpi_agree (team, module ? compare (team, own, roots) : SEQMIX_OK);
}
