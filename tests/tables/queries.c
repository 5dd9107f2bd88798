/* The published tables agree with the structs and their _init functions.  */

#include <math.h>
#include <string.h>

#include "../tap.h"
#include "operators/operator.h"

static bool
is_initial (const seqmix_field_info *field, const char *member)
{
  static const seqmix_tensor absent;
  if (field->kind == SEQMIX_FIELD_TENSOR)
    return memcmp (member, &absent, sizeof absent) == 0;
  int64_t integer = 0;
  double real;
  memcpy (&integer, member,
          field->kind == SEQMIX_FIELD_POINTER ? sizeof (void *)
                                              : sizeof integer);
  memcpy (&real, &integer, sizeof real);
  if (field->kind != SEQMIX_FIELD_REAL)
    return (double)integer == field->initial;
  return real == field->initial || (isnan (real) && isnan (field->initial));
}

static void
check_table (const char *name, const void *initial, size_t bytes)
{
  seqmix_table_info table;
  seqmix_table_info_init (&table, sizeof table);
  for (int i = 0; seqmix_table_query (i, &table) == SEQMIX_OK; i++)
    if (strcmp (table.name, name) == 0)
      break;
  seqmix_field_info field;
  seqmix_field_info_init (&field, sizeof field);
  size_t end = sizeof (int64_t);
  bool agrees = true;
  int count = 0;
  for (; seqmix_field_query (name, count, &field) == SEQMIX_OK; count++)
    {
      agrees &= (size_t)field.offset == end
                && is_initial (&field, (const char *)initial + end);
      end += field.kind == SEQMIX_FIELD_TENSOR    ? sizeof (seqmix_tensor)
             : field.kind == SEQMIX_FIELD_POINTER ? sizeof (void *)
                                                  : sizeof (int64_t);
    }
  tap_ok (agrees && end == bytes && (size_t)table.bytes == bytes
              && table.field_count == count,
          "%s: its fields fill the struct, and have its defaults", name);
}

#define CHECK(name, type)                                                     \
  {                                                                           \
    type initial;                                                             \
    seqmix_##name##_init (&initial, sizeof initial);                          \
    check_table (#name, &initial, sizeof initial);                            \
  }
#define CHECK_OPERATOR(name, NAME) CHECK (name, seqmix_##name##_args)
#define CHECK_STRUCT(name) CHECK (name, seqmix_##name)

static void
test_structs (void)
{
  SMX_PUBLIC_OPERATORS (CHECK_OPERATOR)
  CHECK_STRUCT (context_options)
  CHECK_STRUCT (layer_config)
  CHECK_STRUCT (model_config)
  CHECK_STRUCT (module_args)
  CHECK_STRUCT (adamw_config)
  CHECK_STRUCT (load_options)
}

static seqmix_field_info
field_of (const char *table, const char *name)
{
  seqmix_field_info field;
  seqmix_field_info_init (&field, sizeof field);
  for (int i = 0; seqmix_field_query (table, i, &field) == SEQMIX_OK; i++)
    if (strcmp (field.name, name) == 0)
      return field;
  tap_bail_out ("%s has no %s", table, name);
}

static void
test_descriptions (void)
{
  seqmix_field_info field = field_of ("conv", "history_out");
  tap_ok (field.role == SEQMIX_ROLE_STATE_OUT && field.optional
              && field.types == SEQMIX_TYPES_WIDE_OR_16
              && field_of ("mamba3_scan", "phase_out").types
                     == SEQMIX_TYPES_WIDE
              && !strcmp (field.shape, "S,W-1,C"),
          "a state has its role, type and shape");
  tap_ok (!strcmp (field_of ("mamba2_scan", "d").shape, "H|H,P")
              && !strcmp (field_of ("conv", "offsets").shape, "S+1"),
          "shapes are written as in the manual");
  tap_ok (field_of ("conv", "activation").choices
              == (1 << SEQMIX_ACTIVATION_NONE | 1 << SEQMIX_ACTIVATION_SILU),
          "a choice lists what it allows");
  tap_ok (field_of ("layer_config", "r_min").mixers == 1 << SEQMIX_MIXER_KDN
              && field_of ("load_options", "r_min").mixers
                     == 1 << SEQMIX_MIXER_KDN,
          "a config's field and its option list their mixers");
  tap_ok (!strcmp (seqmix_choice_name (SEQMIX_FIELD_MIXER, SEQMIX_MIXER_KDN),
                   "kdn")
              && !seqmix_choice_name (SEQMIX_FIELD_MIXER, 0)
              && !seqmix_choice_name (SEQMIX_FIELD_DTYPE, -1)
              && !seqmix_choice_name (SEQMIX_FIELD_ACTIVATION, INT64_MAX)
              && !seqmix_choice_name (SEQMIX_FIELD_REAL, 1),
          "only choices have names");
}

static void
test_bad_queries (void)
{
  seqmix_table_info table, unfilled = { 0 };
  seqmix_table_info_init (&table, sizeof table);
  tap_ok (seqmix_table_query (-1, &table) && seqmix_table_query (0, NULL)
              && seqmix_table_query (seqmix_table_count (), &table)
              && seqmix_table_query (0, &unfilled),
          "bad queries of tables are refused");
  seqmix_field_info field;
  seqmix_field_info_init (&field, sizeof field);
  tap_ok (seqmix_field_query (NULL, 0, &field)
              && seqmix_field_query ("gemm", 0, &field)
              && seqmix_field_query ("conv", -1, &field)
              && seqmix_field_query ("conv", 0, NULL),
          "and of fields");
  field.size = offsetof (seqmix_field_info, name);
  tap_ok (!seqmix_field_query ("conv", 0, &field) && field.kind
              && !*field.name,
          "a shorter struct is filled only as far as it goes");
}

static void
test_config_from_shapes (void)
{
  seqmix_context *context = tap_context ("oracle");
  seqmix_layer_config made, found;
  seqmix_layer_config_init (&made, sizeof made);
  found = made;
  made.width = 12;
  made.head_size = 4;
  made.state_size = 5;
  seqmix_module *layer;
  REQUIRE (seqmix_layer_create (context, &made, &layer));
  const char *names[16];
  seqmix_tensor tensors[16];
  int count = 0;
  for (; (names[count] = seqmix_module_parameter_name (layer, count)); count++)
    REQUIRE (seqmix_module_parameter (context, layer, names[count],
                                      &tensors[count]));
  tap_ok (refused_with (context,
                        seqmix_layer_config_from_shapes (
                            context, "other.", names, tensors, count, &found),
                        SEQMIX_ERROR_ARGUMENT, "other.")
              && found.width == 0,
          "a missing parameter is named, and the config stays");
  REQUIRE (seqmix_layer_config_from_shapes (context, NULL, names, tensors,
                                            count, &found));
  tap_ok (found.width == 12 && found.heads == 6 && found.head_size == 4
              && found.state_size == 5,
          "a layer's sizes follow from its parameters' shapes");
  seqmix_module_destroy (layer);
  seqmix_context_destroy (context);
}

int
main (void)
{
  test_structs ();
  test_descriptions ();
  test_bad_queries ();
  test_config_from_shapes ();
  return tap_done ();
}
