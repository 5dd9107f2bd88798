/* Finds operators, and gives access to their arguments through the tables.  */

#include "operators/operator.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

static_assert (SMX_OPERATOR_COUNT <= 64, "SMX_LIST_HAS has a bit for each");

#define TABLE(name, NAME) &smx_##name##_operator,
const struct smx_operator *const smx_operators[SMX_OPERATOR_COUNT]
    = { SMX_OPERATORS (TABLE) };

static const char *const activation_names[] = {
  [SEQMIX_ACTIVATION_NONE] = "none",
  [SEQMIX_ACTIVATION_SILU] = "silu",
  [SEQMIX_ACTIVATION_SIGMOID] = "sigmoid",
  [SEQMIX_ACTIVATION_SOFTPLUS] = "softplus",
  [SEQMIX_ACTIVATION_HEAVY_TAIL] = "heavy_tail",
};

static const char size_letters[] = "BTSCWMHGPNRKVL";
static_assert (sizeof (struct smx_sizes)
                   == (sizeof size_letters - 1) * sizeof (int64_t),
               "a letter for each size");

const struct smx_operator *
smx_find_operator (const char *name)
{
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    if (strcmp (smx_operators[id]->name, name) == 0)
      return smx_operators[id];
  return NULL;
}

void
smx_default_args (const struct smx_operator *op, void *args)
{
  int64_t size = (int64_t)op->args_size;
  memset (args, 0, op->args_size);
  memcpy (args, &size, sizeof size);
  for (size_t i = 0; i < op->attribute_count; i++)
    smx_set_attribute (args, &op->attributes[i], op->attributes[i].initial);
}

double
smx_get_attribute (const void *args, const struct smx_attribute_spec *spec)
{
  const void *field = (const char *)args + spec->position;
  return spec->kind == SMX_REAL ? *(const double *)field
                                : (double)*(const int64_t *)field;
}

bool
smx_is_default (const void *args, const struct smx_attribute_spec *spec)
{
  double value = smx_get_attribute (args, spec);
  return isnan (spec->initial) ? isnan (value) : value == spec->initial;
}

void
smx_set_attribute (void *args, const struct smx_attribute_spec *spec,
                   double value)
{
  void *field = (char *)args + spec->position;
  if (spec->kind == SMX_REAL)
    *(double *)field = value;
  else
    *(int64_t *)field = (int64_t)value;
}

const char *
smx_activation_name (int64_t activation)
{
  if (activation < 0 || activation >= (int64_t)SMX_COUNT_OF (activation_names))
    return NULL;
  return activation_names[activation];
}

int
smx_activation_from_name (const char *name)
{
  for (int i = 1; i < (int)SMX_COUNT_OF (activation_names); i++)
    if (strcmp (activation_names[i], name) == 0)
      return i;
  return 0;
}

struct smx_sizes
smx_unknown_sizes (void)
{
  struct smx_sizes sizes;
  memset (&sizes, 0xff, sizeof sizes);
  return sizes;
}

int64_t *
smx_size_of (struct smx_sizes *sizes, char letter)
{
  size_t index = (size_t)(strchr (size_letters, letter) - size_letters);
  return (int64_t *)((char *)sizes + index * sizeof (int64_t));
}

const char *
smx_shape_form (const struct smx_tensor_spec *spec, int form, int *rank)
{
  const char *letters = spec->shape;
  for (; form > 0; form--)
    {
      letters = strchr (letters, '|');
      if (!letters)
        return NULL;
      letters++;
    }
  *rank = (int)strcspn (letters, "|");
  return letters;
}

bool
smx_groups_divide_heads (const char *tensor, const struct smx_sizes *sizes,
                         char *problem, size_t capacity)
{
  if (sizes->H % sizes->G == 0)
    return true;
  snprintf (problem, capacity,
            "%s has %" PRId64 " groups, which does not divide %" PRId64
            " heads",
            tensor, sizes->G, sizes->H);
  return false;
}

bool
smx_pairs_fit (const struct smx_sizes *sizes, char *problem, size_t capacity)
{
  if (sizes->R <= sizes->N / 2)
    return true;
  snprintf (problem, capacity,
            "angle rotates %" PRId64
            " pairs, which do not fit in N = %" PRId64,
            sizes->R, sizes->N);
  return false;
}

bool
smx_indices_fit (const char *name, const seqmix_tensor *indices, int64_t limit,
                 const int64_t *exempt, char *problem, size_t capacity)
{
  if (indices->memory != SEQMIX_HOST)
    return true;
  /* An axis with a stride of 0 may be of any length, and has one value.  */
  int64_t shape[2];
  for (int axis = 0; axis < 2; axis++)
    shape[axis] = indices->strides[axis] ? indices->shape[axis]
                                         : smx_min (indices->shape[axis], 1);
  for (int64_t i = 0; i < smx_product (shape[0], shape[1]); i++)
    {
      int64_t b = i / shape[1], t = i % shape[1];
      int64_t index = smx_index_at (indices, b, t);
      if ((index >= 0 && index < limit) || (exempt && index == *exempt))
        continue;
      snprintf (problem, capacity,
                "%s[%" PRId64 ",%" PRId64 "] is %" PRId64
                ", not from 0 to %" PRId64,
                name, b, t, index, limit - 1);
      return false;
    }
  return true;
}
