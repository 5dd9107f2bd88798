/* A long call without a tape runs in parts: its results, its memory, a y that
   is left out, and batch invariance; and the refusals of what decoding adds.
 */

#include <stdlib.h>

#include "rig.h"

static seqmix_context *
context_with (const char *device, int64_t activation_bytes, bool invariant)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.activation_bytes = activation_bytes;
  options.batch_invariant = invariant;
  return tap_context_with (device, options);
}

static void
test_results (const seqmix_device_info *device)
{
  bool good = true;
  for (int i = 0; i < 60; i++)
    {
      seqmix_context *context
          = context_with (device->name, 1 + i % 4 * 50000, false);
      struct recipe recipe = random_recipe (1 + i % RIG_LAST_MIXER, SEQMIX_F32,
                                            (uint64_t)i, 260);
      recipe.B += recipe.packed ? 0 : i % 5 * 2;
      recipe.device_offsets = recipe.packed && i % 2;
      struct rig *whole = rig_create (context, &recipe);
      struct rig *cut = rig_create (context, &recipe);
      rig_forward (whole, true);
      rig_forward (cut, false);
      bool agrees
          = bundles_agree (&cut->outputs, &whole->outputs, SEQMIX_F32, false);
      if (recipe.carried)
        {
          cut->args.y = (seqmix_tensor){ 0 };
          rig_forward (cut, false);
          agrees &= bundles_agree (&cut->outputs, &whole->outputs, SEQMIX_F32,
                                   false);
        }
      if (!agrees)
        note_recipe (&recipe);
      good &= agrees;
      rig_destroy (whole);
      rig_destroy (cut);
      seqmix_context_destroy (context);
    }
  tap_ok (good, "%s: parts give what the whole does, with y or without",
          device->name);
}

static int64_t
held_after (const char *device, int64_t batch, int64_t tokens, bool packed)
{
  seqmix_context *context = context_with (device, 1 << 18, false);
  struct recipe recipe = plain_recipe (SEQMIX_F32, 1);
  recipe.B = batch;
  recipe.T = tokens;
  recipe.in_place = true;
  recipe.packed = packed ? 2 : 0;
  recipe.device_offsets = packed;
  memcpy (recipe.offsets, SHAPE (0, 10, tokens), 3 * sizeof (int64_t));
  struct rig *rig = rig_create (context, &recipe);
  seqmix_module_args args = rig->args;
  REQUIRE (seqmix_module_forward (context, rig->module, &args, NULL));
  int64_t held = seqmix_workspace_held (context);
  rig_destroy (rig);
  seqmix_context_destroy (context);
  return held;
}

static void
test_memory (const seqmix_device_info *device)
{
  static const int64_t sizes[][2]
      = { { 1, 1000 }, { 1000, 1 }, { 500, 2 }, { 20, 50 } };
  bool good = true;
  for (size_t i = 0; i < SMX_COUNT_OF (sizes); i++)
    {
      int64_t B = sizes[i][0], T = sizes[i][1];
      good &= held_after (device->name, B > 1 ? 10 * B : 1, B > 1 ? T : 10 * T,
                          false)
              <= held_after (device->name, B, T, false);
    }
  good &= held_after (device->name, 1, 10000, true)
          <= held_after (device->name, 1, 1000, true);
  tap_ok (good, "%s: ten times the tokens take no more memory", device->name);
}

/* Whether the last of a batch has the bits that it has alone.  */
static bool
is_invariant (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *rig = rig_create (context, recipe);
  rig_put_inputs (rig);
  seqmix_module_args args = rig->args;
  args.state_in = args.state_out = NULL;
  REQUIRE (seqmix_module_forward (context, rig->module, &args, NULL));
  int axis = recipe->packed > 0;
  int64_t first = axis ? recipe->offsets[2] : recipe->B - 1;
  args.offsets = (seqmix_tensor){ 0 };
  args.x = smx_slice (args.x, axis, first, args.x.shape[axis] - first);
  args.y = smx_slice (args.y, axis, first, args.y.shape[axis] - first);
  double *together = fetch (context, &args.y);
  fill (context, &args.y, NAN);
  REQUIRE (seqmix_module_forward (context, rig->module, &args, NULL));
  double *alone = fetch (context, &args.y);
  bool same = true;
  for (int64_t i = 0; i < smx_elements (&args.y); i++)
    same &= together[i] == alone[i];
  free (together);
  free (alone);
  rig_destroy (rig);
  return same;
}

/* A lone layer multiplies x itself, of which here a few rows are aligned.  Its
   state is wide, and shows more than y does.  */
static bool
has_invariant_states (seqmix_context *context, seqmix_dtype dtype)
{
  struct recipe recipe = plain_recipe (dtype, 0);
  recipe.layer.width = 96;
  recipe.B = 1025; /* too many for a recording, which would copy x */
  recipe.T = 1;
  struct rig *rig = rig_create (context, &recipe);
  rig_put_inputs (rig);
  seqmix_module_args args = rig->args;
  seqmix_tensor wider, state;
  REQUIRE (seqmix_tensor_allocate (context, dtype, 3, SHAPE (recipe.B, 1, 97),
                                   &wider));
  args.x = smx_slice (wider, 2, 0, 96);
  args.y = (seqmix_tensor){ 0 };
  REQUIRE (seqmix_copy (context, &args.x, &rig->args.x));
  double *states[2];
  for (int alone = 0; alone < 2; alone++)
    {
      args.x.shape[0] = alone ? 1 : recipe.B;
      REQUIRE (seqmix_state_create (context, rig->module, args.x.shape[0],
                                    &args.state_in));
      args.state_out = args.state_in;
      REQUIRE (seqmix_module_forward (context, rig->module, &args, NULL));
      REQUIRE (seqmix_state_tensor (context, args.state_in, "state", &state));
      states[alone] = fetch (context, &state);
      seqmix_state_destroy (args.state_in);
    }
  bool same = true;
  for (int64_t i = 0; i < smx_elements (&state); i++)
    same &= states[0][i] == states[1][i];
  free (states[0]);
  free (states[1]);
  REQUIRE (seqmix_tensor_free (context, &wider));
  rig_destroy (rig);
  return same;
}

static void
test_invariance (const seqmix_device_info *device, seqmix_dtype dtype)
{
  seqmix_context *context = context_with (device->name, 0, true);
  bool good = true;
  for (int i = 0; i < 3 * RIG_LAST_FORM; i++)
    {
      struct recipe recipe = plain_recipe_of (1 + i / 3, dtype, 2);
      recipe.layer.width = 48;
      recipe.B = i % 3 == 0 ? 41 : i % 3 == 1 ? 5 : 1;
      recipe.T = i % 3 == 0 ? 1 : i % 3 == 1 ? 7 : 100;
      recipe.packed = i % 3 == 2 ? 3 : 0;
      recipe.device_offsets = recipe.packed;
      memcpy (recipe.offsets, SHAPE (0, 30, 31, 100), 4 * sizeof (int64_t));
      good &= is_invariant (context, &recipe);
    }
  good &= has_invariant_states (context, dtype);
  tap_ok (good, "%s %s: with batch_invariant, the batch changes no bit",
          device->name, seqmix_dtype_name (dtype));
  seqmix_context_destroy (context);
}

static void
test_refusals (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 1);
  struct rig *rig = rig_create (context, &recipe);
  int64_t indices[] = { 1, 1 };
  seqmix_module_args args = rig->args;
#define FORWARD(tape) seqmix_module_forward (context, rig->module, &args, tape)
  args.last_only = 1;
  DEVICE_REFUSES (FORWARD (NULL), "but with last_only must be [2,1,2]");
  DEVICE_REFUSES (FORWARD (rig->tape), "last_only is only for a forward pass");
  args.last_only = 2;
  DEVICE_REFUSES (FORWARD (NULL), "last_only is neither 0 nor 1");
  args = rig->args;
  args.y = (seqmix_tensor){ 0 };
  DEVICE_REFUSES (FORWARD (rig->tape), "y is required with a tape");
  args.state_indices = seqmix_host_tensor (indices, SEQMIX_I64, 1, SHAPE (2));
  DEVICE_REFUSES (FORWARD (NULL), "a state_out that is the same one or null");
  args.state_out = args.state_in;
  DEVICE_REFUSES (FORWARD (NULL), "state_indices[1] is 1, a slot that is");
  indices[0] = 2;
  DEVICE_REFUSES (FORWARD (NULL), "is 2, but the states have 2 slots");
  DEVICE_REFUSES (seqmix_state_resize (context, args.state_in, -1),
                  "sequences is negative");
  DEVICE_REFUSES (seqmix_state_resize (context, args.state_in, INT64_MAX),
                  "past 2^53 elements");

  seqmix_state_options options;
  seqmix_state_options_init (&options, sizeof options);
  options.dtype = SEQMIX_F64;
  seqmix_state *state;
  DEVICE_REFUSES (
      seqmix_state_create_with (context, rig->module, 2, &options, &state),
      "dtype must be f32, bf16 or f16");
  options.dtype = SEQMIX_BF16;
  REQUIRE (
      seqmix_state_create_with (context, rig->module, 2, &options, &state));
  rig_forward (rig, true);
  args = rig->grads;
  args.state_in = state;
  DEVICE_REFUSES (
      seqmix_module_backward (context, rig->module, rig->tape, &args),
      "the gradient of state_in is bf16, but must be f32");
  seqmix_state_destroy (state);
  rig_destroy (rig);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  test_refusals (context, device);
  test_memory (device);
  /* There every new context builds its kernels anew.  */
  if (strstr (device->name, "opencl"))
    return;
  test_results (device);
  test_invariance (device, SEQMIX_F32);
  test_invariance (device, SEQMIX_BF16);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
