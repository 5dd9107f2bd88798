/* f16 modules on data whose results fit in f16, but whose inner values do
   not.  */

#include "rig.h"

static seqmix_context *oracle;

/* Factors are powers of two, so that the inputs stay exact.  */
static void
scale_arrays (struct bundle *bundle, const char *part, double factor)
{
  int found = 0;
  for (int i = 0; i < bundle->count; i++)
    if (strstr (bundle->items[i].name, part))
      {
        found++;
        for (int64_t j = 0; j < bundle->items[i].count; j++)
          bundle->items[i].values[j] *= factor;
      }
  if (!found)
    tap_bail_out ("no array is called %s", part);
}

struct stress
{
  const char *title;
  seqmix_mixer mixer;
  int64_t blocks;
  /* Parts of parameters' names, or null, and their factors.  */
  const char *first;
  double first_factor;
  const char *second;
  double second_factor;
  bool zero_tokens;
};

static const struct stress stresses[] = {
  { "a scan's output past 65504", SEQMIX_MIXER_MAMBA2, 0, "conv1d.", 0x1p8,
    NULL, 0, false },
  { "the same in a model", SEQMIX_MIXER_MAMBA2, 2, "conv1d.", 0x1p8, NULL, 0,
    false },
  { "a gated output past 65504", SEQMIX_MIXER_MAMBA3, 0, "C_bias", 0x1p18,
    "out_proj.", 0x1p-18, false },
  { "a gated output past 65504", SEQMIX_MIXER_MAMBA1, 0, "D", 0x1p22,
    "out_proj.", 0x1p-22, false },
  { "a projection past 65504", SEQMIX_MIXER_KDN, 0, "v_proj.", 0x1p17, NULL, 0,
    false },
  { "an MLP's product past 65504", SEQMIX_MIXER_MAMBA3, 1, "fc1.", 0x1p9,
    "fc2.", 0x1p-18, false },
  { "tokens of zeros", SEQMIX_MIXER_KDN, 0, NULL, 0, NULL, 0, true },
  { "a projection past 65504", SEQMIX_MIXER_GDN, 0, "v_proj.", 0x1p17, NULL, 0,
    false },
  { "tokens of zeros", SEQMIX_MIXER_GDN, 0, NULL, 0, NULL, 0, true },
  { "a projection past 65504", SEQMIX_MIXER_KDA, 0, "v_proj.", 0x1p17, NULL, 0,
    false },
  { "tokens of zeros", SEQMIX_MIXER_KDA, 0, NULL, 0, NULL, 0, true },
  { "a gated output past 65504", RIG_MIMO, 0, "C_bias", 0x1p18, "out_proj.",
    0x1p-18, false },
  { "tokens of zeros", RIG_ISOTROPIC, 0, NULL, 0, NULL, 0, true },
};

static struct rig *
run (seqmix_context *context, const struct stress *stress, seqmix_dtype dtype,
     bool on_host)
{
  struct recipe recipe
      = plain_recipe_of (stress->mixer, dtype, stress->blocks);
  recipe.f16_values = true;
  recipe.T = 24;
  recipe.carried = false;
  recipe.on_host = on_host;
  if (stress->blocks)
    recipe = with_extras (recipe, 1);
  struct rig *rig = rig_create (context, &recipe);
  if (stress->first)
    scale_arrays (&rig->inputs, stress->first, stress->first_factor);
  if (stress->second)
    scale_arrays (&rig->inputs, stress->second, stress->second_factor);
  if (stress->zero_tokens)
    {
      /* More in a row than the filter is wide, so q and k are zero too.  */
      int64_t width = recipe.layer.width;
      memset (rig->inputs.items[0].values + 9 * width, 0,
              6 * (size_t)width * sizeof (double));
    }
  rig_forward (rig, true);
  rig_backward (rig);
  return rig;
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (size_t i = 0; i < SMX_COUNT_OF (stresses); i++)
    {
      const struct stress *stress = &stresses[i];
      struct rig *want = run (oracle, stress, SEQMIX_F64, false);
      struct rig *got = run (context, stress, SEQMIX_F16, i % 2);
      /* At a token of zeros, the true gradient of x does not fit.  */
      if (stress->zero_tokens)
        got->d_inputs.items[0].count = 0;
      tap_ok (bundles_agree (&got->outputs, &want->outputs, SEQMIX_F16, false)
                  && bundles_agree (&got->d_inputs, &want->d_inputs,
                                    SEQMIX_F16, true),
              "%s f16 %s: %s", device->name, mixer_name (stress->mixer),
              stress->title);
      rig_destroy (got);
      rig_destroy (want);
    }
}

int
main (void)
{
  oracle = tap_context ("oracle");
  tap_each_device (NULL, test_device);
  seqmix_context_destroy (oracle);
  return tap_done ();
}
