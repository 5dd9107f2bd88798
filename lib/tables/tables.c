/* Publishes the tables of the operators, configs and options.  */

#include <stdio.h>

#include "checkpoints/options.h"
#include "operators/primitives.h"

static void
set_name (seqmix_field_info *info, const char *name)
{
  snprintf (info->name, sizeof info->name, "%s", name);
}

static seqmix_field_kind
kind_of (const struct smx_attribute_spec *spec)
{
  if (spec->kind != SMX_INTEGER)
    return spec->kind == SMX_REAL ? SEQMIX_FIELD_REAL
                                  : SEQMIX_FIELD_ACTIVATION;
  if (strcmp (spec->name, "dtype") == 0)
    return SEQMIX_FIELD_DTYPE;
  if (strcmp (spec->name, "mixer") == 0)
    return SEQMIX_FIELD_MIXER;
  return spec->least == 0 && spec->most == 1 ? SEQMIX_FIELD_FLAG
                                             : SEQMIX_FIELD_INTEGER;
}

static void
describe_attribute (const struct smx_attribute_spec *spec,
                    seqmix_field_info *info)
{
  set_name (info, spec->name);
  info->kind = kind_of (spec);
  info->initial = spec->initial;
  if (info->kind == SEQMIX_FIELD_ACTIVATION)
    info->choices = spec->activations;
  else if (info->kind == SEQMIX_FIELD_DTYPE)
    info->choices = SMX_FLOAT_DTYPES;
  else if (info->kind == SEQMIX_FIELD_MIXER)
    for (int mixer = 1; smx_mixer_name (mixer); mixer++)
      info->choices |= (int64_t)1 << mixer;
  else
    {
      info->least = spec->least;
      info->most = spec->most;
    }
}

static void
describe_tensor (const struct smx_tensor_spec *spec, seqmix_field_info *info)
{
  static const seqmix_role roles[] = {
    [SMX_INPUT] = SEQMIX_ROLE_INPUT,
    [SMX_STATE_IN] = SEQMIX_ROLE_STATE_IN,
    [SMX_OFFSETS] = SEQMIX_ROLE_OFFSETS,
    [SMX_INDICES] = SEQMIX_ROLE_INDICES,
    [SMX_SLOTS] = SEQMIX_ROLE_SLOTS,
    [SMX_OUTPUT] = SEQMIX_ROLE_OUTPUT,
    [SMX_STATE_OUT] = SEQMIX_ROLE_STATE_OUT,
  };
  static const seqmix_types_allowed types[] = {
    [SMX_CALL_TYPE] = SEQMIX_TYPES_CALL,
    [SMX_CALL_OR_F32] = SEQMIX_TYPES_CALL_OR_F32,
    [SMX_WIDE_TYPE] = SEQMIX_TYPES_WIDE,
    [SMX_INDEX_TYPE] = SEQMIX_TYPES_INDEX,
  };
  set_name (info, spec->field);
  info->kind = SEQMIX_FIELD_TENSOR;
  info->role = roles[spec->role];
  info->types
      = spec->may_be_narrow ? SEQMIX_TYPES_WIDE_OR_16 : types[spec->type];
  info->optional = spec->optional;
  char *end = stpcpy (info->shape, spec->role == SMX_OFFSETS ? "S+1" : "");
  for (const char *letter = spec->shape; *letter; letter++)
    {
      bool is_history = *letter == 'M' && strcmp (spec->name, "history") == 0;
      end = stpcpy (end, is_history ? "W-1" : (char[]){ *letter, 0 });
      if (*letter != '|' && letter[1] && letter[1] != '|')
        *end++ = ',';
    }
}

/* Each find_ function describes the field at INFO->offset, if it has one.  */

static void
find_attribute (const struct smx_attribute_spec *specs, size_t count,
                seqmix_field_info *info)
{
  for (size_t i = 0; i < count; i++)
    if ((int64_t)specs[i].position == info->offset)
      describe_attribute (&specs[i], info);
}

static void
find_tensor (const struct smx_tensor_spec *specs, size_t count,
             seqmix_field_info *info)
{
  for (size_t i = 0; i < count; i++)
    if ((int64_t)specs[i].position == info->offset)
      describe_tensor (&specs[i], info);
}

static void
find_pointer (const char *name, size_t offset, seqmix_field_info *info)
{
  if ((int64_t)offset != info->offset)
    return;
  set_name (info, name);
  info->kind = SEQMIX_FIELD_POINTER;
}

#define FIND_POINTER(name) find_pointer (#name, offsetof (ARGS, name), info)

/* The mixers that take FIELD, or all of them if it is null.  */
static int64_t
mixers_with (const struct smx_field *field)
{
  int64_t mixers = 0;
  for (int mixer = 1; smx_mixer_name (mixer); mixer++)
    if (!field || smx_mixer_has (mixer, field))
      mixers |= (int64_t)1 << mixer;
  return mixers;
}

#define ARGS seqmix_context_options
static void
find_context_options (seqmix_field_info *info)
{
  static const struct smx_attribute_spec specs[] = {
    SMX_NUMBER (threads, SMX_INTEGER, 0, 0, SMX_MOST_THREADS),
    SMX_NUMBER (allow_tf32, SMX_INTEGER, 0, 0, 1),
    SMX_NUMBER (required_dtypes, SMX_INTEGER, 0, 0, SMX_FLOAT_DTYPES),
    SMX_NUMBER (poison_workspace, SMX_INTEGER, 0, 0, 1),
    SMX_NUMBER (batch_invariant, SMX_INTEGER, 0, 0, 1),
    SMX_NUMBER (activation_bytes, SMX_INTEGER, 0, 0, INFINITY),
  };
  find_attribute (specs, SMX_COUNT_OF (specs), info);
  FIND_POINTER (cuda_stream);
  FIND_POINTER (opencl_queue);
}
#undef ARGS

#define ARGS seqmix_module_args
static void
find_module_args (seqmix_field_info *info)
{
  static const struct smx_tensor_spec specs[] = {
    SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTD|BT"),
    SMX_PACKING,
    SMX_OPTIONAL (y, SMX_OUTPUT, SMX_CALL_OR_F32, "BTC"),
    SMX_ROUTES,
    SMX_OPTIONAL (dropout_counters, SMX_INDICES, SMX_INDEX_TYPE, "BT"),
  };
  static const struct smx_attribute_spec attributes[] = {
    SMX_NUMBER (last_only, SMX_INTEGER, 0, 0, 1),
    SMX_NUMBER (dropout_seed, SMX_INTEGER, 0, SEQMIX_SKIP, INFINITY),
    SMX_NUMBER (recompute, SMX_INTEGER, 0, 0, 1),
  };
  find_attribute (attributes, SMX_COUNT_OF (attributes), info);
  find_tensor (specs, SMX_COUNT_OF (specs), info);
  FIND_POINTER (state_in);
  FIND_POINTER (state_out);
}
#undef ARGS

#define ARGS seqmix_state_options
static void
find_state_options (seqmix_field_info *info)
{
  static const struct smx_attribute_spec specs[] = {
    SMX_NUMBER (dtype, SMX_INTEGER, 0, 0, SEQMIX_F16),
    SMX_NUMBER (capacity, SMX_INTEGER, 0, 0, INFINITY),
  };
  find_attribute (specs, SMX_COUNT_OF (specs), info);
}
#undef ARGS

#define ARGS seqmix_layer_config
static void
find_layer_config (seqmix_field_info *info)
{
  static const struct smx_attribute_spec seed
      = SMX_NUMBER (seed, SMX_INTEGER, 0, -INFINITY, INFINITY);
  find_attribute (&seed, 1, info);
  const struct smx_field *field;
  for (size_t i = 0; !info->kind && (field = smx_layer_field (i)); i++)
    {
      find_attribute (&field->spec, 1, info);
      info->mixers = mixers_with (field);
    }
  if (!info->mixers)
    info->mixers = mixers_with (NULL);
}
#undef ARGS

static void
find_load_options (seqmix_field_info *info)
{
  seqmix_load_options unstated;
  seqmix_load_options_init (&unstated, sizeof unstated);
  find_attribute (smx_general_options, SMX_COUNT_OF (smx_general_options),
                  info);
  info->mixers = mixers_with (NULL);
  const struct smx_field *field;
  for (size_t i = 0; (field = smx_layer_field (i)); i++)
    if ((int64_t)field->option == info->offset)
      {
        struct smx_attribute_spec option = field->spec;
        option.position = field->option;
        option.initial = smx_get_attribute (&unstated, &option);
        describe_attribute (&option, info);
        info->mixers = mixers_with (field);
      }
}

static void
find_model_config (seqmix_field_info *info)
{
  const struct smx_attribute_spec *spec;
  for (size_t i = 0; (spec = smx_model_field (i)); i++)
    find_attribute (spec, 1, info);
}

/* The config's fields are the last of the primitive's, in the same order.  */
static void
find_adamw_config (seqmix_field_info *info)
{
  const size_t shift = offsetof (smx_adamw_args, learning_rate)
                       - offsetof (seqmix_adamw_config, learning_rate);
  for (size_t i = 0; i < smx_adamw_operator.attribute_count; i++)
    if (smx_adamw_operator.attributes[i].position
        == (size_t)info->offset + shift)
      describe_attribute (&smx_adamw_operator.attributes[i], info);
}

static const struct table
{
  const char *name;
  size_t bytes;
  const struct smx_operator *op; /* or else: */
  void (*find) (seqmix_field_info *info);
} tables[] = {
/* clang-format off */
#define OPERATOR(name, NAME)                                                  \
  { #name, sizeof (seqmix_##name##_args), &smx_##name##_operator, NULL },
#define STRUCT(name) { #name, sizeof (seqmix_##name), NULL, find_##name }
  SMX_PUBLIC_OPERATORS (OPERATOR)
  STRUCT (context_options),
  STRUCT (layer_config),
  STRUCT (model_config),
  STRUCT (module_args),
  STRUCT (adamw_config),
  STRUCT (load_options),
  STRUCT (state_options),
  /* clang-format on */
};

/* Replaces INFO, which starts as zeros, by the next field of TABLE.  False
   after the last.  The structs have no padding.  */
static bool
next_field (const struct table *table, seqmix_field_info *info)
{
  size_t bytes = info->kind == SEQMIX_FIELD_TENSOR    ? sizeof (seqmix_tensor)
                 : info->kind == SEQMIX_FIELD_POINTER ? sizeof (void *)
                                                      : sizeof (int64_t);
  *info = (seqmix_field_info){ .offset = info->offset + (int64_t)bytes };
  if (table->op)
    {
      find_tensor (table->op->tensors, table->op->tensor_count, info);
      find_attribute (table->op->attributes, table->op->attribute_count, info);
    }
  else
    table->find (info);
  return info->kind != 0;
}

void
seqmix_table_info_init (seqmix_table_info *info, size_t size)
{
  smx_export_struct (info, size, &(seqmix_table_info){ 0 }, sizeof *info);
}

void
seqmix_field_info_init (seqmix_field_info *info, size_t size)
{
  smx_export_struct (info, size, &(seqmix_field_info){ 0 }, sizeof *info);
}

int
seqmix_table_count (void)
{
  return SMX_COUNT_OF (tables);
}

seqmix_status
seqmix_table_query (int index, seqmix_table_info *info)
{
  if (index < 0 || index >= seqmix_table_count () || !smx_has_size (info))
    return SEQMIX_ERROR_ARGUMENT;
  const struct table *table = &tables[index];
  seqmix_table_info found
      = { .is_operator = table->op != NULL, .bytes = (int64_t)table->bytes };
  snprintf (found.name, sizeof found.name, "%s", table->name);
  for (seqmix_field_info field = { 0 }; next_field (table, &field);)
    found.field_count++;
  smx_export_struct (info, (size_t)info->size, &found, sizeof found);
  return SEQMIX_OK;
}

seqmix_status
seqmix_field_query (const char *table, int index, seqmix_field_info *info)
{
  if (!table || index < 0 || !smx_has_size (info))
    return SEQMIX_ERROR_ARGUMENT;
  seqmix_field_info field = { 0 };
  for (size_t i = 0; i < SMX_COUNT_OF (tables); i++)
    if (strcmp (tables[i].name, table) == 0)
      while (next_field (&tables[i], &field))
        if (index-- == 0)
          {
            smx_export_struct (info, (size_t)info->size, &field, sizeof field);
            return SEQMIX_OK;
          }
  return SEQMIX_ERROR_ARGUMENT;
}

const char *
seqmix_choice_name (seqmix_field_kind kind, int64_t value)
{
  if (kind == SEQMIX_FIELD_ACTIVATION)
    return smx_activation_name (value);
  if (kind == SEQMIX_FIELD_MIXER)
    return smx_mixer_name (value);
  if (kind == SEQMIX_FIELD_DTYPE && value >= SEQMIX_F64 && value <= SEQMIX_I32)
    return seqmix_dtype_name ((seqmix_dtype)value);
  return NULL;
}
