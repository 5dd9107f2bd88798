/* Modules for inference: loaded or copied, they compute what their source
   does, hold their matrices in their own type, and refuse training.  */

#include "drafts.h"

#define SAVED "saved.safetensors"

static seqmix_module *
load_for_inference (seqmix_context *context, const char *path, int dtype)
{
  seqmix_load_options options;
  seqmix_load_options_init (&options, sizeof options);
  options.dtype = dtype;
  options.inference = 1;
  return load (context, path, &options);
}

static int64_t
lineage_of (seqmix_context *context, const seqmix_module *module)
{
  int64_t lineage;
  REQUIRE (seqmix_module_lineage (context, module, &lineage));
  return lineage;
}

/* The source runs with a tape, and so without fused norms.  */
static bool
agrees_with_source (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *source = rig_create (context, recipe);
  struct rig *rig = rig_create (context, recipe);
  rig_forward (source, true);
  rig_put_inputs (rig);
  seqmix_module *copy;
  REQUIRE (seqmix_module_for_inference (context, source->module, &copy));
  REQUIRE (seqmix_module_save (context, copy, SAVED));
  seqmix_module *loaded = load_for_inference (context, SAVED, 0);
  REQUIRE (seqmix_module_forward (context, loaded, &rig->args, NULL));
  rig_get_outputs (rig);
  bool good = bundles_agree (&rig->outputs, &source->outputs,
                             (seqmix_dtype)recipe->layer.dtype, false)
              && same_modules (context, loaded, copy)
              && lineage_of (context, loaded)
                     == lineage_of (context, source->module);
  if (!good)
    note_recipe (recipe);
  seqmix_module_destroy (loaded);
  seqmix_module_destroy (copy);
  rig_destroy (rig);
  rig_destroy (source);
  return good;
}

static void
test_agreement (seqmix_context *context, const seqmix_device_info *device)
{
  /* OpenCL on a CPU builds its kernels slowly.  */
  int rounds = device->is_gpu || !strstr (device->name, "opencl") ? 8 : 1;
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    {
      if (!supports (device, dtype))
        continue;
      bool good = true;
      for (int i = 0; i < rounds * RIG_LAST_MIXER; i++)
        {
          struct recipe recipe = random_recipe (
              1 + i % RIG_LAST_MIXER, dtype, (uint64_t)i, i / 6 % 2 ? 40 : 3);
          if (i % 5)
            recipe = with_extras (recipe, i);
          good &= agrees_with_source (context, &recipe);
        }
      tap_ok (good, "%s: %s: each mixer computes what its source does",
              device->name, seqmix_dtype_name (dtype));
    }
}

static seqmix_dtype
type_of (seqmix_context *context, const seqmix_module *model, const char *name)
{
  seqmix_tensor view;
  REQUIRE (seqmix_module_parameter (context, model, name, &view));
  return view.dtype;
}

static void
test_refusals (seqmix_context *context, seqmix_module *model)
{
  const char *cause = "the module is for inference, and cannot be trained";
  seqmix_tape *tape;
  seqmix_optimizer *optimizer;
  seqmix_tensor view;
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  REQUIRE (seqmix_tape_create (context, &tape));
  const seqmix_status bad = SEQMIX_ERROR_ARGUMENT;
  REFUSES (seqmix_module_forward (context, model, &args, tape), bad, cause);
  REFUSES (seqmix_module_backward (context, model, tape, &args), bad, cause);
  REFUSES (seqmix_module_gradient (context, model, NULL, &view), bad, cause);
  REFUSES (seqmix_module_zero_gradients (context, model), bad, cause);
  REFUSES (seqmix_optimizer_create (context, model, &optimizer), bad, cause);
  REFUSES (seqmix_module_parameter (context, model, NULL, &view), bad,
           "has no flat array");
  REFUSES (seqmix_module_for_inference (context, model, NULL), bad,
           "copy is null");
  seqmix_tape_destroy (tape);
}

/* Its weights are f32, and do not fit in 16 bits.  */
static void
test_foreign (void)
{
  seqmix_context *context = tap_context ("cpu");
  char *folder = known_folder ("mamba2");
  seqmix_module *trainable = load (context, folder, NULL);
  for (seqmix_dtype dtype = SEQMIX_BF16; dtype <= SEQMIX_F16; dtype++)
    {
      seqmix_module *model = load_for_inference (context, folder, dtype);
      tap_ok (type_of (context, model, "backbone.embedding.weight") == dtype
                  && type_of (context, model,
                              "backbone.layers.0.mixer.in_proj.weight")
                         == dtype
                  && type_of (context, model, "backbone.layers.0.mixer.A_log")
                         == SEQMIX_F32,
              "only the matrices are %s", seqmix_dtype_name (dtype));
      tap_ok (lineage_of (context, model) == lineage_of (context, trainable),
              "rounding them leaves the lineage");
      if (dtype == SEQMIX_BF16)
        test_refusals (context, model);
      seqmix_module_destroy (model);
    }
  seqmix_module_destroy (trainable);
  free (folder);
  seqmix_context_destroy (context);
}

int
main (void)
{
  char scratch[] = "inference-XXXXXX";
  enter_scratch (scratch);
  tap_each_device (NULL, test_agreement);
  test_foreign ();
  remove (SAVED);
  leave_scratch (scratch);
  return tap_done ();
}
