/* A model's step is captured in a CUDA graph once, and replayed for each
   token; a packed pass, for other offsets; and dropout, for other counters. */

#include <stdlib.h>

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

/* Captures RIG's call with ARGS, and replays it for OFFSETS.  */
static void
replay_for (struct rig *rig, const seqmix_module_args *args,
            const int64_t *offsets)
{
  cudaStream_t stream = seqmix_context_stream (rig->context);
  RIG_REQUIRE (seqmix_module_forward (rig->context, rig->module, args, NULL));
  begin_capture (stream);
  RIG_REQUIRE (seqmix_module_forward (rig->context, rig->module, args, NULL));
  cudaGraphExec_t graph = end_capture (stream);
  memcpy (rig->recipe.offsets, offsets,
          (size_t)(rig->recipe.packed + 1) * sizeof *offsets);
  rig_put_offsets (rig);
  rig_put_inputs (rig);
  require (cudaGraphLaunch (graph, stream));
  require (cudaGraphExecDestroy (graph));
}

static struct recipe
long_recipe (seqmix_mixer mixer, int64_t tokens)
{
  struct recipe recipe = plain_recipe_of (mixer, SEQMIX_F32, 1);
  recipe.B = 1;
  recipe.T = recipe.offsets[4] = tokens;
  recipe.packed = 4;
  recipe.device_offsets = true;
  return recipe;
}

/* Whether a replay with last_only gives the last rows of the rig's y.  */
static bool
replays_last_rows (struct rig *rig, const int64_t *offsets)
{
  seqmix_module_args args = rig->args;
  int64_t S = rig->recipe.packed, C = args.y.shape[2];
  args.state_out = NULL;
  args.last_only = 1;
  RIG_REQUIRE (seqmix_tensor_allocate (rig->context, SEQMIX_F32, 3,
                                       SHAPE (S, 1, C), &args.y));
  replay_for (rig, &args, offsets);
  double *lasts = fetch (rig->context, &args.y);
  const double *all = rig->outputs.items[0].values;
  bool good = true;
  for (int64_t s = 0; s < S; s++)
    for (int64_t c = 0; c < C; c++)
      good &= offsets[s] == offsets[s + 1]
                  ? isnan (lasts[s * C + c])
                  : fabs (lasts[s * C + c] - all[(offsets[s + 1] - 1) * C + c])
                        < 1e-4;
  free (lasts);
  RIG_REQUIRE (seqmix_tensor_free (rig->context, &args.y));
  return good;
}

static seqmix_context *
context_within (const seqmix_device_info *device, int64_t activation_bytes)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.activation_bytes = activation_bytes;
  return tap_context_with (device->name, options);
}

static void
test_long_call (const seqmix_device_info *device, seqmix_mixer mixer)
{
  static const int64_t offsets[] = { 0, 20, 20, 128, 200 };
  seqmix_context *context = context_within (device, 1 << 15);
  seqmix_context *oracle = tap_context ("oracle");
  struct recipe recipe = long_recipe (mixer, 200);
  recipe.carried = mixer % 3 > 0;
  recipe.in_place = mixer % 3 > 1;
  struct rig *rig = rig_create (context, &recipe);
  replay_for (rig, &rig->args, offsets);
  rig_get_outputs (rig);
  struct rig *whole = rig_create (oracle, &rig->recipe);
  rig_forward (whole, false);
  tap_ok (bundles_agree (&rig->outputs, &whole->outputs, SEQMIX_F32, false)
              && replays_last_rows (rig, offsets),
          "%s %s: a long call is replayed for other offsets", device->name,
          mixer_name (mixer));
  rig_destroy (whole);
  rig_destroy (rig);
  seqmix_context_destroy (oracle);
  seqmix_context_destroy (context);
}

/* The offsets are bad only in the last window.  */
static void
test_long_limits (const seqmix_device_info *device)
{
  int64_t held[2];
  bool all_nan = true;
  for (int i = 0; i < 2; i++)
    {
      seqmix_context *context = context_within (device, 1 << 15);
      struct recipe recipe = long_recipe (SEQMIX_MIXER_MAMBA2, i ? 1500 : 150);
      struct rig *rig = rig_create (context, &recipe);
      replay_for (rig, &rig->args,
                  SHAPE (0, 0, recipe.T - 1, recipe.T - 2, recipe.T));
      all_nan &= tokens_written (context, &rig->y) == 0;
      held[i] = seqmix_workspace_held (context);
      rig_destroy (rig);
      seqmix_context_destroy (context);
    }
  tap_ok (held[1] <= held[0] && all_nan,
          "%s: ten times the tokens take no more memory in a graph, where bad "
          "offsets give NaN",
          device->name);

  seqmix_context *context = context_within (device, 1);
  struct recipe recipe = long_recipe (SEQMIX_MIXER_MAMBA2, 150);
  struct rig *rig = rig_create (context, &recipe);
  begin_capture (seqmix_context_stream (context));
  seqmix_status status
      = seqmix_module_forward (context, rig->module, &rig->args, NULL);
  tap_ok (refused_with (context, status, SEQMIX_ERROR_UNSUPPORTED,
                        "needs an activation_bytes of"),
          "%s: a graph refuses more states than activation_bytes holds",
          device->name);
  require (
      cudaGraphExecDestroy (end_capture (seqmix_context_stream (context))));
  rig_destroy (rig);
  seqmix_context_destroy (context);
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
  test_long_limits (device);
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    {
      test_model (context, device, mixer, SEQMIX_F32);
      test_model (context, device, mixer, SEQMIX_BF16);
      test_packed (context, device, mixer);
      test_long_call (device, mixer);
    }
}

int
main (void)
{
  tap_each_device ("cuda", test_device);
  return tap_done ();
}
