/* Moving, exporting and importing states, against plain arrays on the host. */

#include <stdlib.h>

#include "rig.h"

enum
{
  CELLS = 70,
  FEW = 9
};

/* A state, and what it should hold.  */
struct mirror
{
  seqmix_state *state;
  seqmix_tensor array;
  double *values;
};

static struct mirror
mirror_create (seqmix_context *context, const seqmix_module *module,
               int64_t sequences, double first)
{
  struct mirror mirror;
  int64_t shape[] = { sequences, seqmix_state_size (module) };
  mirror.values = zeroed (shape[0] * shape[1], sizeof (double));
  mirror.array = seqmix_host_tensor (mirror.values, SEQMIX_F64, 2, shape);
  for (int64_t i = 0; i < shape[0] * shape[1]; i++)
    mirror.values[i] = first + (double)i;
  REQUIRE (seqmix_state_create (context, module, sequences, &mirror.state));
  REQUIRE (seqmix_state_import (context, mirror.state, &mirror.array));
  return mirror;
}

static void
mirror_destroy (struct mirror *mirror)
{
  seqmix_state_destroy (mirror->state);
  free (mirror->values);
}

/* Reads the state through its views, not through export.  */
static bool
is_true (seqmix_context *context, const struct mirror *mirror)
{
  int64_t S = mirror->array.shape[0], size = mirror->array.shape[1],
          column = 0;
  bool good = seqmix_state_sequences (mirror->state) == S;
  const char *name;
  for (int i = 0; (name = seqmix_state_name (mirror->state, i)); i++)
    {
      seqmix_tensor view;
      REQUIRE (seqmix_state_tensor (context, mirror->state, name, &view));
      int64_t each = smx_elements (&view) / S;
      double *values = fetch (context, &view);
      for (int64_t j = 0; j < S * each; j++)
        good &= values[j]
                == mirror->values[j / each * size + column + j % each];
      column += each;
      free (values);
    }
  return good && column == size;
}

/* A null FROM is zeros.  */
static void
mirror_move (struct mirror *to, const int64_t *to_indices,
             const struct mirror *from, const int64_t *from_indices)
{
  size_t size = (size_t)to->array.shape[1], bytes = size * sizeof (double);
  double *rows = zeroed (FEW, bytes);
  for (int i = 0; from && i < FEW; i++)
    memcpy (rows + i * size,
            from->values + (size_t)(from_indices ? from_indices[i] : i) * size,
            bytes);
  for (int i = 0; i < FEW; i++)
    memcpy (to->values + (size_t)(to_indices ? to_indices[i] : i) * size,
            rows + i * size, bytes);
  free (rows);
}

static const int64_t distinct[FEW] = { 69, 0, 5, 64, 3, 33, 1, 8, 2 };
static const int64_t repeating[FEW] = { 3, 3, 0, 69, 1, 1, 2, 5, 3 };

static bool
moves_rightly (seqmix_context *context, const seqmix_module *module)
{
  struct mirror all = mirror_create (context, module, CELLS, 1);
  struct mirror other = mirror_create (context, module, CELLS, 1e5);
  struct mirror few = mirror_create (context, module, FEW, 2e5);
  bool good = is_true (context, &all);
  REQUIRE (
      seqmix_state_gather (context, few.state, all.state, repeating, FEW));
  mirror_move (&few, NULL, &all, repeating);
  REQUIRE (
      seqmix_state_scatter (context, other.state, few.state, distinct, FEW));
  mirror_move (&other, distinct, &few, NULL);
  good &= is_true (context, &few) && is_true (context, &other);

  /* With and without each list, from another state and from itself.  */
  for (int way = 0; way < 8; way++)
    {
      const int64_t *to = way & 1 ? distinct : NULL;
      const int64_t *from = way & 2 ? repeating : NULL;
      struct mirror source = mirror_create (context, module, CELLS, 3e5);
      struct mirror target = mirror_create (context, module, CELLS, 4e5);
      struct mirror *origin = way & 4 ? &target : &source;
      REQUIRE (seqmix_state_copy (context, target.state, to, origin->state,
                                  from, FEW));
      mirror_move (&target, to, origin, from);
      good &= is_true (context, &target) && is_true (context, &source);
      mirror_destroy (&source);
      mirror_destroy (&target);
    }

  REQUIRE (seqmix_state_reset_sequences (context, all.state, repeating, FEW));
  mirror_move (&all, repeating, NULL, NULL);
  REQUIRE (seqmix_state_reset_sequences (context, other.state, NULL, FEW));
  mirror_move (&other, NULL, NULL, NULL);
  REQUIRE (
      seqmix_state_copy (context, all.state, distinct, other.state, NULL, 0));
  good &= is_true (context, &all) && is_true (context, &other);
  mirror_destroy (&all);
  mirror_destroy (&other);
  mirror_destroy (&few);
  return good;
}

/* Through a transposed array of f32, on the host and on the device.  */
static bool
exports_rightly (seqmix_context *context, const seqmix_module *module)
{
  struct mirror from = mirror_create (context, module, FEW, 1);
  int64_t size = seqmix_state_size (module), count = FEW * size;
  seqmix_tensor buffers[]
      = { seqmix_host_tensor (zeroed (count, 4), SEQMIX_F32, 1, &count),
          { 0 } };
  REQUIRE (
      seqmix_tensor_allocate (context, SEQMIX_F32, 1, &count, &buffers[1]));
  bool good = true;
  for (int i = 0; i < 2; i++)
    {
      seqmix_tensor array
          = seqmix_dense_tensor (buffers[i].handle, buffers[i].memory,
                                 SEQMIX_F32, 2, from.array.shape);
      array.strides[0] = 1;
      array.strides[1] = FEW;
      struct mirror to = mirror_create (context, module, FEW, 1e5);
      REQUIRE (seqmix_state_export (context, from.state, &array));
      REQUIRE (seqmix_state_import (context, to.state, &array));
      REQUIRE (seqmix_copy (context, &to.array, &array));
      good &= is_true (context, &to)
              && memcmp (to.values, from.values,
                         (size_t)count * sizeof (double))
                     == 0;
      mirror_destroy (&to);
    }
  free (buffers[0].handle);
  REQUIRE (seqmix_tensor_free (context, &buffers[1]));
  mirror_destroy (&from);
  return good;
}

static void
test_refusals (seqmix_context *context, const seqmix_device_info *device)
{
  seqmix_module *module, *stranger;
  struct recipe recipe = plain_recipe (SEQMIX_F32, 1);
  REQUIRE (create_module (context, &recipe, &module));
  recipe.layer.state_size++;
  REQUIRE (create_module (context, &recipe, &stranger));
  struct mirror all = mirror_create (context, module, CELLS, 1);
  struct mirror few = mirror_create (context, module, FEW, 2e5);
  struct mirror odd = mirror_create (context, stranger, CELLS, 1);
  seqmix_tensor integers = all.array;
  integers.dtype = SEQMIX_I64;
  DEVICE_REFUSES (
      seqmix_state_gather (context, all.state, few.state, repeating, FEW),
      "indices[3] is 69, but from holds 9 sequences");
  DEVICE_REFUSES (
      seqmix_state_scatter (context, all.state, few.state, repeating, FEW),
      "indices has 3 twice");
  DEVICE_REFUSES (
      seqmix_state_reset_sequences (context, all.state, (int64_t[]){ -1 }, 1),
      "indices[0] is -1");
  DEVICE_REFUSES (
      seqmix_state_copy (context, few.state, NULL, all.state, NULL, CELLS),
      "count is 70, but to holds 9");
  DEVICE_REFUSES (
      seqmix_state_copy (context, all.state, NULL, few.state, NULL, -1),
      "count is negative");
  DEVICE_REFUSES (seqmix_state_copy (context, all.state, NULL, NULL, NULL, 1),
                  "from is null");
  DEVICE_REFUSES (
      seqmix_state_copy (context, all.state, NULL, odd.state, NULL, 1),
      "from does not fit");
  DEVICE_REFUSES (seqmix_state_import (context, all.state, &few.array),
                  "but must be [70,");
  DEVICE_REFUSES (seqmix_state_import (context, all.state, &integers),
                  "array is i64");
  DEVICE_REFUSES (seqmix_state_export (context, all.state, NULL),
                  "array is required");
  tap_ok (is_true (context, &all) && is_true (context, &few),
          "%s: and the states are as they were", device->name);
  mirror_destroy (&all);
  mirror_destroy (&few);
  mirror_destroy (&odd);
  seqmix_module_destroy (module);
  seqmix_module_destroy (stranger);
}

/* Whether sequence S of each output is the same in both.  */
static bool
same_sequence (const struct rig *a, const struct rig *b, int64_t s)
{
  bool same = true;
  for (int i = 0; i < a->outputs.count; i++)
    {
      int64_t each = a->outputs.items[i].count / a->recipe.B;
      for (int64_t j = s * each; j < (s + 1) * each; j++)
        same &= a->outputs.items[i].values[j] == b->outputs.items[i].values[j];
    }
  return same;
}

static void
advance (struct rig *rig)
{
  tap_require (rig->context, seqmix_module_forward (rig->context, rig->module,
                                                    &rig->args, NULL));
  rig_get_outputs (rig);
}

/* One cell takes NaN, keeps it in its state, and is then reset.  */
static bool
confines_nan (seqmix_context *context, struct recipe recipe, int64_t T)
{
  const int64_t sick = 5;
  recipe.B = 19;
  recipe.T = T;
  recipe.in_place = true;
  struct rig *clean = rig_create (context, &recipe),
             *rig = rig_create (context, &recipe);
  rig->inputs.items[0].values[sick * T * recipe.model.inputs] = NAN;
  rig_forward (clean, false);
  rig_forward (rig, false);
  REQUIRE (seqmix_copy (context, &rig->x.view, &clean->x.view));
  advance (clean);
  advance (rig);
  bool good
      = isnan (rig->outputs.items[0].values[sick * T * recipe.model.outputs]);
  for (int64_t s = 0; s < recipe.B; s++)
    good &= s == sick || same_sequence (rig, clean, s);

  REQUIRE (
      seqmix_state_reset_sequences (context, rig->args.state_in, &sick, 1));
  REQUIRE (seqmix_state_reset (context, clean->args.state_in));
  advance (clean);
  advance (rig);
  good &= same_sequence (rig, clean, sick) && !same_sequence (rig, clean, 0);
  rig_destroy (clean);
  rig_destroy (rig);
  return good;
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    {
      bool wide = mixer == SEQMIX_MIXER_KDN
                  && (device->dtypes & SEQMIX_DTYPE_BIT (SEQMIX_F64));
      struct recipe recipe
          = plain_recipe_of (mixer, wide ? SEQMIX_F64 : SEQMIX_F32, 2);
      /* So that one tensor of the state is empty.  */
      if (mixer == SEQMIX_MIXER_MAMBA3)
        recipe.layer.rotary_pairs = 0;
      seqmix_module *module;
      REQUIRE (create_module (context, &recipe, &module));
      tap_ok (moves_rightly (context, module),
              "%s %s: copy, gather, scatter and reset", device->name,
              mixer_name (mixer));
      tap_ok (exports_rightly (context, module), "%s %s: export and import",
              device->name, mixer_name (mixer));
      seqmix_module_destroy (module);
      for (seqmix_dtype dtype = SEQMIX_F32;
           dtype <= SEQMIX_BF16 && supports (device, dtype); dtype++)
        {
          recipe = with_extras (plain_recipe_of (mixer, dtype, 2), 1);
          tap_ok (confines_nan (context, recipe, 1)
                      && confines_nan (context, recipe, 9),
                  "%s %s %s: a cell's NaN stays in it, until it is reset",
                  device->name, mixer_name (mixer), seqmix_dtype_name (dtype));
        }
    }
  test_refusals (context, device);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
