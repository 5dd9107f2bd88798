/* A model's step is captured in a CUDA graph once, and replayed for each
   token; a packed pass, for other offsets; and dropout, for other counters. */

#include "../plugins/capture.h"
#include "rig.h"

/* A step always reads and writes the same memory.  */
static seqmix_module_args
step_args (const struct rig *rig)
{
  seqmix_module_args args = rig->args;
  seqmix_tensor *tensors[] = { &args.x, &args.y };
  for (int i = 0; i < 2; i++)
    {
      const seqmix_tensor whole = *tensors[i];
      RIG_REQUIRE (seqmix_tensor_allocate (
          rig->context, whole.dtype, 3,
          (int64_t[]){ whole.shape[0], 1, whole.shape[2] }, tensors[i]));
    }
  return args;
}

/* By GRAPH, or if that is null by calls.  Nothing waits between tokens.  */
static void
decode (struct rig *rig, const seqmix_module_args *step, cudaGraphExec_t graph)
{
  seqmix_context *context = rig->context;
  rig_put_inputs (rig);
  for (int64_t t = 0; t < rig->recipe.T; t++)
    {
      seqmix_tensor x = seqmix_slice (&rig->args.x, 1, t, 1);
      seqmix_tensor y = seqmix_slice (&rig->args.y, 1, t, 1);
      RIG_REQUIRE (seqmix_copy (context, &step->x, &x));
      if (graph)
        require (cudaGraphLaunch (graph, seqmix_context_stream (context)));
      else
        RIG_REQUIRE (seqmix_module_forward (context, rig->module, step, NULL));
      RIG_REQUIRE (seqmix_copy (context, &y, &step->y));
    }
  rig_get_outputs (rig);
}

static struct rig *
decoded (seqmix_context *context, const struct recipe *recipe, bool by_graph)
{
  struct rig *rig = rig_create (context, recipe);
  seqmix_module_args step = step_args (rig);
  cudaGraphExec_t graph = NULL;
  if (by_graph)
    {
      /* The workspace cannot grow during a capture.  */
      RIG_REQUIRE (seqmix_module_forward (context, rig->module, &step, NULL));
      begin_capture (seqmix_context_stream (context));
      RIG_REQUIRE (seqmix_module_forward (context, rig->module, &step, NULL));
      graph = end_capture (seqmix_context_stream (context));
    }
  decode (rig, &step, graph);
  if (graph)
    require (cudaGraphExecDestroy (graph));
  RIG_REQUIRE (seqmix_tensor_free (context, &step.x));
  RIG_REQUIRE (seqmix_tensor_free (context, &step.y));
  return rig;
}

static void
test_model (seqmix_context *context, const seqmix_device_info *device,
            seqmix_mixer mixer, seqmix_dtype dtype)
{
  struct recipe recipe = plain_recipe_of (mixer, dtype, 2);
  recipe.in_place = true;
  recipe.T = 24;
  recipe.layer.width = 128;
  if (mixer != SEQMIX_MIXER_MAMBA1)
    recipe.layer.head_size = 64;
  if (!is_delta_mixer ((seqmix_mixer)recipe.layer.mixer))
    recipe.layer.state_size = 128;
  struct rig *replayed = decoded (context, &recipe, true);
  struct rig *called = decoded (context, &recipe, false);
  seqmix_context *oracle = tap_context ("oracle");
  struct rig *whole = rig_create (oracle, &recipe);
  rig_forward (whole, false);
  tap_ok (
      bundles_equal (&replayed->outputs, &called->outputs)
          && bundles_agree (&replayed->outputs, &whole->outputs, dtype, false),
      "%s %s %s: a replayed step gives the calls' bits, and is right",
      device->name, seqmix_dtype_name (dtype), mixer_name (mixer));
  rig_destroy (whole);
  seqmix_context_destroy (oracle);
  rig_destroy (called);
  rig_destroy (replayed);
}

static void
test_packed (seqmix_context *context, const seqmix_device_info *device,
             seqmix_mixer mixer)
{
  struct recipe recipe = plain_recipe_of (mixer, SEQMIX_BF16, 2);
  recipe.B = 1;
  recipe.T = recipe.offsets[3] = 150;
  recipe.packed = 3;
  recipe.device_offsets = true;
  struct rig *replayed = rig_create (context, &recipe);
  rig_forward (replayed, false);
  cudaStream_t stream = seqmix_context_stream (context);
  begin_capture (stream);
  tap_require (context, seqmix_module_forward (context, replayed->module,
                                               &replayed->args, NULL));
  cudaGraphExec_t graph = end_capture (stream);
  replayed->recipe.offsets[1] = 20;
  replayed->recipe.offsets[2] = 85;
  rig_put_offsets (replayed);
  require (cudaGraphLaunch (graph, stream));
  rig_get_outputs (replayed);
  require (cudaGraphExecDestroy (graph));
  struct rig *called = rig_create (context, &replayed->recipe);
  rig_forward (called, false);
  tap_ok (bundles_equal (&replayed->outputs, &called->outputs),
          "%s %s: a replay reads device offsets anew", device->name,
          mixer_name (mixer));
  rig_destroy (called);
  rig_destroy (replayed);
}

static void
test_dropout (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 2);
  recipe.model.dropout = 0.5;
  struct rig *replayed = rig_create (context, &recipe);
  struct rig *called = rig_create (context, &recipe);
  seqmix_module_args args = replayed->args;
  args.dropout_seed = called->args.dropout_seed = 1;
  seqmix_tensor *counters = &replayed->args.dropout_counters;
  REQUIRE (
      seqmix_tensor_allocate (context, SEQMIX_I64, 2, args.x.shape, counters));
  replayed->args.dropout_seed = 1;
  rig_forward (replayed, false);
  cudaStream_t stream = seqmix_context_stream (context);
  begin_capture (stream);
  tap_ok (refused_with (
              context,
              seqmix_module_forward (context, replayed->module, &args, NULL),
              SEQMIX_ERROR_UNSUPPORTED, "give dropout_counters"),
          "%s: a graph refuses a mask that could never change", device->name);
  REQUIRE (seqmix_module_forward (context, replayed->module, &replayed->args,
                                  NULL));
  cudaGraphExec_t graph = end_capture (stream);
  seqmix_tensor fives
      = seqmix_host_tensor (SHAPE (5), SEQMIX_I64, 2, args.x.shape);
  fives.strides[0] = fives.strides[1] = 0;
  REQUIRE (seqmix_copy (context, counters, &fives));
  require (cudaGraphLaunch (graph, stream));
  rig_get_outputs (replayed);
  require (cudaGraphExecDestroy (graph));
  called->args.dropout_counters = fives;
  rig_forward (called, false);
  tap_ok (bundles_equal (&replayed->outputs, &called->outputs),
          "%s: a replay reads dropout's counters anew", device->name);
  REQUIRE (seqmix_tensor_free (context, counters));
  rig_destroy (called);
  rig_destroy (replayed);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  test_dropout (context, device);
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    {
      test_model (context, device, mixer, SEQMIX_F32);
      test_model (context, device, mixer, SEQMIX_BF16);
      test_packed (context, device, mixer);
    }
}

int
main (void)
{
  tap_each_device ("cuda", test_device);
  return tap_done ();
}
