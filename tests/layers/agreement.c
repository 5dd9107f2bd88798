/* Layers and models on each device and in each type, against the oracle in
   f64 with dense tensors.  */

#include "rig.h"

static seqmix_context *oracle;

/* PATH, unless null, is the one that both passes must report.  */
static bool
agrees (seqmix_context *context, const struct recipe *recipe, const char *path)
{
  struct recipe exact = *recipe;
  exact.layer.dtype = SEQMIX_F64;
  exact.layout = RIG_DENSE;
  exact.in_place = exact.device_offsets = false;
  struct rig *want = rig_create (oracle, &exact);
  rig_forward (want, true);
  rig_backward (want);

  seqmix_dtype dtype = (seqmix_dtype)recipe->layer.dtype;
  struct rig *rig = rig_create (context, recipe);
  rig_forward (rig, false);
  bool good = bundles_agree (&rig->outputs, &want->outputs, dtype, false);
  fill (context, &rig->y.view, NAN);
  rig_forward (rig, true);
  good &= bundles_agree (&rig->outputs, &want->outputs, dtype, false);
  good &= !path || strcmp (seqmix_last_path (context), path) == 0;

  /* The tape does not depend on the caller's memory.  */
  fill (context, &rig->x.view, NAN);
  if (rig->ids)
    memset (rig->ids, 0, (size_t)smx_bytes (&rig->args.x));
  memset (rig->recipe.offsets, 0xff, sizeof rig->recipe.offsets);
  rig_put_offsets (rig);
  if (recipe->carried)
    tap_require (context, seqmix_state_reset (context, rig->args.state_in));
  rig_backward (rig);
  if (smx_is_16_bit (dtype)
      && !bundles_agree (&rig->d_inputs, &want->d_inputs, dtype, true))
    rig_measure_rounding (want, dtype);
  good &= bundles_agree (&rig->d_inputs, &want->d_inputs, dtype, true);
  good &= !path || strcmp (seqmix_last_path (context), path) == 0;
  good &= tokens_written (context, &rig->y) == rig->outputs.items[0].count
          && tokens_written (context, &rig->dx) == rig->inputs.items[0].count;
  if (!good)
    {
      note_recipe (recipe);
      tap_note ("path: %s", seqmix_last_path (context));
    }
  rig_destroy (rig);
  rig_destroy (want);
  return good;
}

static void
test_tensor_core_sizes (seqmix_context *context, const char *device,
                        seqmix_mixer mixer)
{
  bool cuda = strncmp (device, "cuda", 4) == 0;
  for (int64_t blocks = 0; blocks <= 2; blocks += 2)
    {
      struct recipe recipe = plain_recipe_of (mixer, SEQMIX_BF16, blocks);
      recipe.layer.width = 44;
      recipe.layer.heads = 3;
      recipe.layer.head_size = 64;
      if (!is_delta_mixer (mixer))
        recipe.layer.state_size = 64;
      recipe.T = 70;
      tap_ok (agrees (context, &recipe, cuda ? "tensor-core" : NULL),
              "%s bf16: a %s %s with heads of 64 by 64%s", device,
              mixer_name (mixer), blocks ? "model" : "layer",
              cuda ? ", on tensor cores" : "");
    }
}

static void
test_mixer (seqmix_context *context, const seqmix_device_info *device,
            seqmix_mixer mixer)
{
  /* The oracle is slow, and so is OpenCL on a CPU.  */
  int few = mixer == SEQMIX_MIXER_MAMBA2 ? 5 : 3;
  int count = device->is_gpu || strcmp (device->name, "cpu") == 0 ? 30 : few;
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    {
      if (!(device->dtypes & SEQMIX_DTYPE_BIT (dtype)))
        continue;
      bool good = true;
      for (int i = 0; i < count; i++)
        {
          struct recipe recipe = random_recipe (
              mixer, dtype, 1000 * (uint64_t)dtype + i, i % 4 ? 40 : 150);
          good &= agrees (context, &recipe, NULL);
        }
      tap_ok (good, "%s %s: %d random %s layers and models", device->name,
              seqmix_dtype_name (dtype), count, mixer_name (mixer));
    }
  if (device->dtypes & SEQMIX_DTYPE_BIT (SEQMIX_BF16)
      && mixer != SEQMIX_MIXER_MAMBA1)
    test_tensor_core_sizes (context, device->name, mixer);
}

static void
test_extras (seqmix_context *context, const seqmix_device_info *device,
             seqmix_dtype dtype)
{
  static const int variants[] = { 7, 2, 1, 3, 6 };
  int count = device->is_gpu || strcmp (device->name, "cpu") == 0 ? 15 : 3;
  bool good = true;
  for (int i = 0; i < count; i++)
    {
      struct recipe recipe = random_recipe (1 + i % RIG_LAST_MIXER, dtype,
                                            1000 * (uint64_t)dtype + i, 40);
      recipe = with_extras (recipe, variants[i % SMX_COUNT_OF (variants)]);
      good &= agrees (context, &recipe, NULL);
    }
  tap_ok (good, "%s %s: %d random models with tokens or MLPs", device->name,
          seqmix_dtype_name (dtype), count);
}

/* Mamba-2 as FalconH1 has it, with its norm and without.  */
static void
test_multipliers (seqmix_context *context, const seqmix_device_info *device,
                  seqmix_dtype dtype)
{
  int count = device->is_gpu || strcmp (device->name, "cpu") == 0 ? 10 : 2;
  bool good = true;
  for (int i = 0; i < count; i++)
    {
      struct recipe recipe = random_recipe (SEQMIX_MIXER_MAMBA2, dtype,
                                            2000 * (uint64_t)dtype + i, 40);
      recipe.layer.omit_norm = i % 2;
      recipe.layer.in_multiplier = 0.625;
      recipe.layer.z_multiplier = 0.7;
      recipe.layer.x_multiplier = 1.3;
      recipe.layer.b_multiplier = 0.4;
      recipe.layer.c_multiplier = 1.1;
      recipe.layer.dt_multiplier = 0.8;
      good &= agrees (context, &recipe, NULL);
    }
  tap_ok (good, "%s %s: %d random layers and models with multipliers",
          device->name, seqmix_dtype_name (dtype), count);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_MIXER; mixer++)
    test_mixer (context, device, mixer);
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    if (device->dtypes & SEQMIX_DTYPE_BIT (dtype))
      {
        test_extras (context, device, dtype);
        test_multipliers (context, device, dtype);
      }
  struct recipe recipe = plain_recipe_of (SEQMIX_MIXER_MAMBA3, SEQMIX_F32, 0);
  recipe.layer.rotary_pairs = 0;
  recipe.layer.a_floor = 0.7;
  tap_ok (agrees (context, &recipe, NULL),
          "%s f32: a mamba3 layer without rotation, and often at a_floor",
          device->name);
}

int
main (void)
{
  oracle = tap_context ("oracle");
  tap_each_device (NULL, test_device);
  seqmix_context_destroy (oracle);
  return tap_done ();
}
