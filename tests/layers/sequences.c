/* Cutting, stepping and packing sequences, and calls without tokens.  */

#include <stdio.h>

#include "rig.h"

static seqmix_module_args
piece_of (const seqmix_module_args *whole, int64_t start, int64_t end)
{
  seqmix_module_args piece = *whole;
  piece.x = seqmix_slice (&whole->x, 1, start, end - start);
  piece.y = seqmix_slice (&whole->y, 1, start, end - start);
  return piece;
}

/* Forward through the pieces between CUTS, then back, with each state and its
   gradient carried in place.  */
static bool
pieces_equal_whole (seqmix_context *context, struct recipe recipe,
                    const int64_t *cuts, int pieces)
{
  recipe.T = cuts[pieces];
  struct rig *whole = rig_create (context, &recipe);
  rig_forward (whole, true);
  rig_backward (whole);

  recipe.in_place = true;
  struct rig *rig = rig_create (context, &recipe);
  seqmix_tape *tapes[8];
  rig_put_inputs (rig);
  for (int i = 0; i < pieces; i++)
    {
      seqmix_module_args args = piece_of (&rig->args, cuts[i], cuts[i + 1]);
      tap_require (context, seqmix_tape_create (context, &tapes[i]));
      tap_require (context, seqmix_module_forward (context, rig->module, &args,
                                                   tapes[i]));
    }
  rig_get_outputs (rig);
  rig_put_d_outputs (rig);
  for (int i = pieces - 1; i >= 0; i--)
    {
      seqmix_module_args grads = piece_of (&rig->grads, cuts[i], cuts[i + 1]);
      tap_require (context, seqmix_module_backward (context, rig->module,
                                                    tapes[i], &grads));
      seqmix_tape_destroy (tapes[i]);
    }
  rig_get_d_inputs (rig);

  seqmix_dtype dtype = (seqmix_dtype)recipe.layer.dtype;
  bool good = bundles_agree (&rig->outputs, &whole->outputs, dtype, false);
  good &= bundles_agree (&rig->d_inputs, &whole->d_inputs, dtype, true);
  rig_destroy (rig);
  rig_destroy (whole);
  return good;
}

/* The steps start from a state that held NaN, and was reset.  */
static bool
steps_equal_whole (seqmix_context *context, struct recipe recipe)
{
  recipe.in_place = true;
  struct rig *whole = rig_create (context, &recipe);
  struct rig *rig = rig_create (context, &recipe);
  seqmix_module_args fresh = whole->args;
  fresh.state_in = NULL;
  rig_put_inputs (whole);
  tap_require (context,
               seqmix_module_forward (context, whole->module, &fresh, NULL));
  rig_get_outputs (whole);

  for (int i = 1; i <= rig->states; i++)
    rig->inputs.items[i].values[0] = NAN;
  rig_put_inputs (rig);
  tap_require (context, seqmix_state_reset (context, rig->args.state_in));
  for (int64_t t = 0; t < recipe.T; t++)
    {
      seqmix_module_args args = piece_of (&rig->args, t, t + 1);
      tap_require (context,
                   seqmix_module_forward (context, rig->module, &args, NULL));
    }
  rig_get_outputs (rig);
  bool good = bundles_agree (&rig->outputs, &whole->outputs,
                             (seqmix_dtype)recipe.layer.dtype, false);
  rig_destroy (rig);
  rig_destroy (whole);
  return good;
}

static bool
packed_are_as_if_alone (seqmix_context *context, struct recipe recipe)
{
  static const int64_t offsets[] = { 0, 3, 3, 4, 70 };
  recipe.B = 1;
  recipe.T = 70;
  recipe.carried = false;
  struct rig *alone = rig_create (context, &recipe);
  rig_put_inputs (alone);
  for (int s = 0; s < 4; s++)
    {
      seqmix_module_args args
          = piece_of (&alone->args, offsets[s], offsets[s + 1]);
      tap_require (context, seqmix_module_forward (context, alone->module,
                                                   &args, NULL));
    }
  rig_get_outputs (alone);

  recipe.packed = 4;
  memcpy (recipe.offsets, offsets, sizeof offsets);
  struct rig *rig = rig_create (context, &recipe);
  rig_forward (rig, false);
  bool good = bundles_agree (&rig->outputs, &alone->outputs,
                             (seqmix_dtype)recipe.layer.dtype, false);
  rig_destroy (rig);
  rig_destroy (alone);
  return good;
}

static bool
is_all_nan (const struct bundle *bundle)
{
  bool good = true;
  for (int i = 0; i < bundle->count; i++)
    for (int64_t j = 0; j < bundle->items[i].count; j++)
      good &= isnan (bundle->items[i].values[j]);
  return good;
}

/* Backward follows the offsets that forward saw.  */
static bool
takes_device_offsets (seqmix_context *context, struct recipe recipe)
{
  static const int64_t offsets[] = { 0, 3, 3, 4, 70 };
  seqmix_dtype dtype = (seqmix_dtype)recipe.layer.dtype;
  recipe.B = 1;
  recipe.T = 70;
  recipe.packed = 4;
  memcpy (recipe.offsets, offsets, sizeof offsets);
  struct rig *want = rig_create (context, &recipe);
  rig_forward (want, true);
  rig_backward (want);

  recipe.device_offsets = true;
  struct rig *rig = rig_create (context, &recipe);
  rig_forward (rig, true);
  rig->recipe.offsets[2] = 71;
  rig_put_offsets (rig);
  rig_backward (rig);
  bool good = bundles_agree (&rig->outputs, &want->outputs, dtype, false)
              && bundles_agree (&rig->d_inputs, &want->d_inputs, dtype, true);
  if (rig->args.offsets.memory != SEQMIX_HOST)
    {
      rig_forward (rig, false);
      good &= is_all_nan (&rig->outputs);
    }
  rig_destroy (rig);
  rig_destroy (want);
  return good;
}

static bool
passes_through (seqmix_context *context, struct recipe recipe, int64_t B,
                int64_t T, int64_t packed)
{
  recipe.B = B;
  recipe.T = T;
  recipe.packed = packed;
  struct rig *rig = rig_create (context, &recipe);
  rig_forward (rig, true);
  rig_backward (rig);
  struct bundle inputs = rig->inputs, d_inputs = rig->d_inputs;
  inputs.count = d_inputs.count = rig->outputs.count;
  bool good = bundles_equal (&inputs, &rig->outputs)
              && bundles_equal (&d_inputs, &rig->d_outputs);
  for (int i = d_inputs.count; i < rig->d_inputs.count; i++)
    for (int64_t j = 0; j < d_inputs.items[i].count; j++)
      good &= d_inputs.items[i].values[j] == 0;
  rig_destroy (rig);
  return good;
}

static void
test_mixer (seqmix_context *context, const seqmix_device_info *device,
            seqmix_mixer mixer)
{
  static const int64_t cuts[] = { 0, 1, 3, 3, 8, 73, 80 };
  static const seqmix_dtype dtypes[] = { SEQMIX_F32, SEQMIX_BF16 };
  for (int i = 0; i < 4; i++)
    {
      struct recipe recipe
          = plain_recipe_of (mixer, dtypes[i / 2], i % 2 ? 2 : 0);
      if (!(device->dtypes & SEQMIX_DTYPE_BIT (recipe.layer.dtype)))
        continue;
      char title[64];
      snprintf (title, sizeof title, "%s %s %s %s", device->name,
                seqmix_dtype_name (dtypes[i / 2]), mixer_name (mixer),
                i % 2 ? "model" : "layer");
      tap_ok (pieces_equal_whole (context, recipe, cuts, 6),
              "%s: pieces equal one call, gradients too", title);
      tap_ok (steps_equal_whole (context, recipe),
              "%s: steps from a reset state equal one call", title);
      tap_ok (packed_are_as_if_alone (context, recipe),
              "%s: packed sequences are as if alone", title);
      tap_ok (takes_device_offsets (context, recipe),
              "%s: offsets may be in the device's memory", title);
      tap_ok (passes_through (context, recipe, 2, 0, 0)
                  && passes_through (context, recipe, 0, 5, 0)
                  && passes_through (context, recipe, 1, 0, 2),
              "%s: without tokens the states pass through", title);
    }
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    test_mixer (context, device, mixer);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
