/* Dropout: its masks follow from the seed and the counters alone.  */

#include <stdlib.h>

#include "operators/primitives.h"
#include "rig.h"

enum
{
  ROWS = 400,
  COLUMNS = 250
};

static struct recipe
dropping (struct recipe recipe, int variant)
{
  recipe = with_extras (recipe, variant);
  recipe.model.dropout = 0.3;
  return recipe;
}

static struct rig *
after_forward (seqmix_context *context, const struct recipe *recipe,
               int64_t seed, bool taped)
{
  struct rig *rig = rig_create (context, recipe);
  rig->args.dropout_seed = seed;
  rig_forward (rig, taped);
  return rig;
}

/* Destroys both.  */
static bool
same_outputs (struct rig *a, struct rig *b)
{
  bool same = bundles_equal (&a->outputs, &b->outputs);
  rig_destroy (a);
  rig_destroy (b);
  return same;
}

/* Of ones.  It is to be freed.  */
static float *
mask_of (seqmix_context *context, int64_t key)
{
  float *mask = zeroed ((int64_t)ROWS * COLUMNS, sizeof *mask);
  smx_dropout_args args = { .size = sizeof args,
                            .x = seqmix_host_tensor (mask, SEQMIX_F32, 3,
                                                     SHAPE (1, ROWS, COLUMNS)),
                            .rate = 0.75,
                            .key = key };
  fill (context, &args.x, 1);
  REQUIRE (seqmix_call (context, "dropout", &args, NULL));
  return mask;
}

/* The mean product of two masks is 1 if they are independent, with a deviation
   of sqrt (15 / count), which is 0.012.  */
static bool
are_independent (const float *a, const float *b)
{
  const int count = (ROWS - 1) * COLUMNS;
  double sum = 0;
  for (int i = 0; i < count; i++)
    sum += a[i] * b[i];
  return fabs (sum / count - 1) < 0.05;
}

static void
test_masks (seqmix_context *context, seqmix_context *oracle,
            const seqmix_device_info *device)
{
  float *mask = mask_of (context, 1), *other = mask_of (context, 2);
  float *want = mask_of (oracle, 1);
  bool same = true;
  int kept = 0;
  for (int i = 0; i < ROWS * COLUMNS; i++)
    {
      same &= mask[i] == want[i] && (mask[i] == 0 || mask[i] == 4);
      kept += mask[i] != 0;
    }
  tap_ok (same && abs (kept - ROWS * COLUMNS / 4) < 550,
          "%s: the oracle's mask, which keeps the mean", device->name);
  tap_ok (are_independent (mask, other) && are_independent (mask, mask + 1)
              && are_independent (mask, mask + COLUMNS),
          "%s: keys, channels and tokens are independent", device->name);
  free (mask);
  free (other);
  free (want);
}

static void
test_against_oracle (seqmix_context *context, seqmix_context *oracle,
                     const seqmix_device_info *device, seqmix_dtype dtype)
{
  bool good = true;
  for (int variant = 0; variant < 4; variant++)
    {
      struct recipe recipe = dropping (plain_recipe (dtype, 2), variant);
      struct rig *rig = after_forward (context, &recipe, 7, true);
      recipe.layer.dtype = SEQMIX_F64;
      struct rig *want = after_forward (oracle, &recipe, 7, true);
      rig_backward (rig);
      rig_backward (want);
      good &= bundles_agree (&rig->outputs, &want->outputs, dtype, false)
              && bundles_agree (&rig->d_inputs, &want->d_inputs, dtype, true);
      rig_destroy (rig);
      rig_destroy (want);
    }
  tap_ok (good, "%s %s: a model agrees with the oracle", device->name,
          seqmix_dtype_name (dtype));
}

static void
test_seeds (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe with = dropping (plain_recipe (SEQMIX_F32, 2), 1);
  struct recipe without = with;
  without.model.dropout = 0;
#define SAME(a, a_seed, b, b_seed, taped)                                     \
  same_outputs (after_forward (context, &(a), a_seed, taped),                 \
                after_forward (context, &(b), b_seed, taped))
  tap_ok (SAME (with, 1, with, 1, false) && !SAME (with, 1, with, 2, false)
              && !SAME (with, 1, with, 0, false),
          "%s: a seed repeats, and another differs", device->name);
  tap_ok (SAME (with, 0, without, 0, false)
              && SAME (with, SEQMIX_SKIP, without, 3, true),
          "%s: there is none without a seed, or without a rate", device->name);
}

/* Sequence 1 alone, a step at a time, as another rank or a simulation would
   run it.  */
static void
test_counters (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = dropping (plain_recipe (SEQMIX_F32, 2), 1);
  recipe.carried = false;
  struct rig *whole = after_forward (context, &recipe, 9, false);
  struct rig *rig = after_forward (context, &recipe, 9, false);
  seqmix_module_args step = rig->args;
  REQUIRE (seqmix_state_create (context, rig->module, 1, &step.state_in));
  step.state_out = step.state_in;
  for (int32_t t = 0; t < recipe.T; t++)
    {
      int32_t counter = (int32_t)recipe.T + t;
      step.x = smx_slice (smx_slice (rig->args.x, 0, 1, 1), 1, t, 1);
      step.y = smx_slice (smx_slice (rig->args.y, 0, 1, 1), 1, t, 1);
      step.dropout_counters
          = seqmix_host_tensor (&counter, SEQMIX_I32, 2, SHAPE (1, 1));
      fill (context, &step.y, NAN);
      REQUIRE (seqmix_module_forward (context, rig->module, &step, NULL));
    }
  rig_get_outputs (rig);
  tap_ok (bundles_agree (&rig->outputs, &whole->outputs, SEQMIX_F32, false),
          "%s: with counters, steps give what the batch does", device->name);
  seqmix_state_destroy (step.state_in);

  int64_t *counters = zeroed (recipe.B * recipe.T, sizeof *counters);
  for (int64_t i = 0; i < recipe.B * recipe.T; i++)
    counters[i] = i;
  rig->args.dropout_counters
      = seqmix_host_tensor (counters, SEQMIX_I64, 2, rig->args.x.shape);
  rig_forward (rig, true);
  rig_forward (whole, true);
  counters[1] = -5;
  rig_backward (rig);
  rig_backward (whole);
  tap_ok (bundles_equal (&rig->d_inputs, &whole->d_inputs),
          "%s: a tape has its own copy of them", device->name);
  free (counters);
  rig_destroy (rig);
  rig_destroy (whole);
}

static void
test_parts (const seqmix_device_info *device)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.activation_bytes = 1;
  seqmix_context *context = tap_context_with (device->name, options);
  int64_t counters[7 * 200];
  for (size_t i = 0; i < SMX_COUNT_OF (counters); i++)
    counters[i] = (int64_t)(i * i);
  bool good = true;
  for (int i = 0; i < 24; i++)
    {
      struct recipe recipe = dropping (
          random_recipe (1 + i % 6, SEQMIX_F32, (uint64_t)i, 200), i / 2);
      recipe.B += recipe.packed ? 0 : i % 5;
      struct rig *rigs[2];
      for (int taped = 0; taped < 2; taped++)
        {
          struct rig *rig = rigs[taped] = rig_create (context, &recipe);
          rig->args.dropout_seed = 1;
          if (i % 4 > 1)
            rig->args.dropout_counters = seqmix_host_tensor (
                counters, SEQMIX_I64, 2, rig->args.x.shape);
          rig_forward (rig, taped);
        }
      good &= bundles_agree (&rigs[0]->outputs, &rigs[1]->outputs, SEQMIX_F32,
                             false);
      rig_destroy (rigs[0]);
      rig_destroy (rigs[1]);
    }
  tap_ok (good, "%s: a call in parts has the whole one's masks", device->name);
  seqmix_context_destroy (context);
}

static void
test_invariance (const seqmix_device_info *device)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.batch_invariant = 1;
  seqmix_context *context = tap_context_with (device->name, options);
  struct recipe recipe = dropping (plain_recipe (SEQMIX_F32, 1), 0);
  struct rig *rig = after_forward (context, &recipe, 1, true);
  DEVICE_REFUSES (
      seqmix_module_forward (context, rig->module, &rig->args, NULL),
      "with batch_invariant, dropout needs dropout_counters");
  rig_destroy (rig);
  seqmix_context_destroy (context);
}

static void
test_refusals (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = dropping (plain_recipe (SEQMIX_F32, 1), 0);
  struct rig *rig = rig_create (context, &recipe);
  seqmix_module_args args = rig->args;
  int64_t counter = 0, slots[] = { 1, 0 };
#define FORWARD seqmix_module_forward (context, rig->module, &args, rig->tape)
  DEVICE_REFUSES (FORWARD, "a pass with a tape needs a dropout_seed");
  args.dropout_seed = -2;
  DEVICE_REFUSES (FORWARD, "dropout_seed is -2");
  args.dropout_seed = 1;
  seqmix_module_args slotted = args;
  slotted.state_out = slotted.state_in;
  slotted.state_indices = seqmix_host_tensor (slots, SEQMIX_I64, 1, SHAPE (2));
  DEVICE_REFUSES (seqmix_module_forward (context, rig->module, &slotted, NULL),
                  "with state_indices, dropout needs dropout_counters");
  args.dropout_counters
      = seqmix_host_tensor (&counter, SEQMIX_I64, 2, SHAPE (1, 1));
  DEVICE_REFUSES (FORWARD,
                  "dropout_counters has shape [1,1], but x has B = 2");
  args.dropout_counters.dtype = SEQMIX_F64;
  DEVICE_REFUSES (FORWARD, "dropout_counters is f64");
  args.recompute = 2;
  DEVICE_REFUSES (FORWARD, "recompute is neither 0 nor 1");
  seqmix_module *module;
  recipe.model.dropout = 1;
  DEVICE_REFUSES (create_module (context, &recipe, &module),
                  "dropout is 1, not from 0 to 0.99");
  rig_destroy (rig);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  seqmix_context *oracle = tap_context ("oracle");
  test_masks (context, oracle, device);
  test_against_oracle (context, oracle, device, SEQMIX_F32);
  if (supports (device, SEQMIX_BF16))
    test_against_oracle (context, oracle, device, SEQMIX_BF16);
  test_seeds (context, device);
  test_counters (context, device);
  test_refusals (context, device);
  /* There every new context builds its kernels anew.  */
  if (!strstr (device->name, "opencl"))
    {
      test_parts (device);
      test_invariance (device);
    }
  seqmix_context_destroy (oracle);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
