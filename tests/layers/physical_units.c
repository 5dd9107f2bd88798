/* A model with standardize and nan_is_missing, against a plain one on the
   oracle that is given standardised inputs, and each gap as an input more.  */

#include <stdio.h>
#include <stdlib.h>

#include "rig.h"

enum
{
  B = 2,
  T = 21,
  TOKENS = B * T,
  INPUTS = 3,
  OUTPUTS = 2,
  WIDTH = 12
};

/* A pressure, which 16 bits cannot hold; and an input that was constant.  */
static const double input_mean[] = { 101325, -3, 7 };
static const double input_scale[] = { 512, 0.125, 0 };
static const double output_mean[] = { 288, 0 }, output_scale[] = { 4, 0.5 };

static const char file[] = "physical-units.safetensors";

static seqmix_tensor
vector (const double *values, int64_t count)
{
  return seqmix_host_tensor (values, SEQMIX_F64, 1, &count);
}

static void
set (seqmix_context *context, seqmix_module *model, const char *name,
     seqmix_tensor value)
{
  REQUIRE (seqmix_module_set_parameter (context, model, name, &value));
}

static seqmix_module *
model_with (seqmix_context *context, seqmix_dtype dtype, int64_t inputs,
            bool standardize, bool nan_is_missing)
{
  struct recipe recipe = plain_recipe (dtype, 1);
  recipe.layer.width = WIDTH;
  recipe.model.inputs = inputs;
  recipe.model.outputs = OUTPUTS;
  recipe.model.standardize = standardize;
  recipe.model.nan_is_missing = nan_is_missing;
  seqmix_module *model;
  REQUIRE (create_module (context, &recipe, &model));
  if (!standardize)
    return model;
  set (context, model, "input_mean", vector (input_mean, INPUTS));
  set (context, model, "input_scale", vector (input_scale, INPUTS));
  set (context, model, "output_mean", vector (output_mean, OUTPUTS));
  set (context, model, "output_scale", vector (output_scale, OUTPUTS));
  return model;
}

/* Both passes, and the gradient of the stem's weight.  */
struct run
{
  double x[TOKENS][2 * INPUTS], dx[TOKENS][2 * INPUTS];
  double y[TOKENS][OUTPUTS], dy[TOKENS][OUTPUTS];
  double d_stem[WIDTH][2 * INPUTS];
};

static seqmix_tensor
columns_of (const void *rows, int64_t first, int64_t count)
{
  return smx_slice (
      seqmix_host_tensor (rows, SEQMIX_F64, 2, SHAPE (WIDTH, 2L * INPUTS)), 1,
      first, count);
}

static void
read_gradient (seqmix_context *context, seqmix_module *model, const char *name,
               seqmix_tensor to)
{
  seqmix_tensor view;
  REQUIRE (seqmix_module_gradient (context, model, name, &view));
  REQUIRE (seqmix_copy (context, &to, &view));
}

/* The model's x and y have DTYPE.  */
static void
run_model (seqmix_context *context, seqmix_module *model, seqmix_dtype dtype,
           int64_t inputs, struct run *run)
{
  void *arrays[] = { run->x, run->dy, run->y, run->dx };
  seqmix_module_args args, grads;
  seqmix_module_args_init (&args, sizeof args);
  seqmix_module_args_init (&grads, sizeof grads);
  seqmix_tensor *own[] = { &args.x, &grads.y, &args.y, &grads.x }, host[4];
  for (int i = 0; i < 4; i++)
    {
      bool is_x = i % 3 == 0;
      host[i] = seqmix_host_tensor (arrays[i], SEQMIX_F64, 3,
                                    SHAPE (B, T, is_x ? 2 * INPUTS : OUTPUTS));
      host[i].shape[2] = is_x ? inputs : OUTPUTS;
      REQUIRE (
          seqmix_tensor_allocate (context, dtype, 3, host[i].shape, own[i]));
      REQUIRE (seqmix_copy (context, own[i], &host[i]));
    }
  seqmix_tape *tape;
  REQUIRE (seqmix_tape_create (context, &tape));
  REQUIRE (seqmix_module_forward (context, model, &args, tape));
  REQUIRE (seqmix_module_backward (context, model, tape, &grads));
  seqmix_tape_destroy (tape);
  for (int i = 0; i < 4; i++)
    {
      REQUIRE (seqmix_copy (context, &host[i], own[i]));
      REQUIRE (seqmix_tensor_free (context, own[i]));
    }
  read_gradient (context, model, "input_proj.weight",
                 columns_of (run->d_stem, 0, inputs));
}

/* Fills PLAIN, and RUN with the same in physical units.  Or with BACK, turns
   PLAIN's results into what RUN's should be.  */
static void
convert (struct run *plain, struct run *run, bool standardize, bool gaps,
         bool back)
{
  struct trial_random random = { 1 };
  for (int t = 0; t < TOKENS; t++)
    {
      for (int c = 0; c < INPUTS; c++)
        {
          double value = (double)trial_integer (&random, -64, 64) / 32;
          double scale = standardize && input_scale[c] ? input_scale[c] : 1;
          bool missing = trial_chance (&random, 0.3) && gaps;
          plain->x[t][c] = missing ? 0 : value;
          plain->x[t][INPUTS + c] = missing;
          run->x[t][c]
              = missing ? NAN : value * scale + standardize * input_mean[c];
          plain->dx[t][INPUTS + c] = 0;
          if (back)
            plain->dx[t][c] = missing ? 0 : plain->dx[t][c] / scale;
        }
      for (int c = 0; c < OUTPUTS; c++)
        {
          double scale = standardize ? output_scale[c] : 1;
          plain->dy[t][c] = (double)trial_integer (&random, -64, 64) / 32;
          run->dy[t][c] = plain->dy[t][c] / scale;
          if (back && standardize)
            run->y[t][c] = (run->y[t][c] - output_mean[c]) / scale;
        }
    }
}

#define NEAR(got, want, allowed)                                              \
  (trial_error (*(got), *(want), sizeof (got) / sizeof (double)) <= (allowed))

static bool
agrees (seqmix_context *context, seqmix_context *oracle, seqmix_dtype dtype,
        bool standardize, bool gaps)
{
  seqmix_module *model
      = model_with (context, dtype, INPUTS, standardize, gaps);
  seqmix_module *twin = model_with (oracle, SEQMIX_F64, 2L * INPUTS, 0, 0);
  double stem[WIDTH][2 * INPUTS];
  struct trial_random random = { 2 };
  for (int i = 0; i < WIDTH * 2 * INPUTS; i++)
    stem[i % WIDTH][i / WIDTH] = (double)trial_integer (&random, -8, 8) / 16;
  set (oracle, twin, "input_proj.weight", columns_of (stem, 0, 2L * INPUTS));
  set (context, model, "input_proj.weight", columns_of (stem, 0, INPUTS));
  if (gaps)
    set (context, model, "missing_proj.weight",
         columns_of (stem, INPUTS, INPUTS));
  seqmix_tensor bias
      = smx_dense (stem, SEQMIX_HOST, SEQMIX_F64, 1, SHAPE (WIDTH));
  set (oracle, twin, "input_proj.bias", bias);
  set (context, model, "input_proj.bias", bias);

  struct run got = { 0 }, want = { 0 };
  convert (&want, &got, standardize, gaps, false);
  run_model (context, model, smx_wide_dtype (dtype), INPUTS, &got);
  run_model (oracle, twin, SEQMIX_F64, 2L * INPUTS, &want);
  if (gaps)
    read_gradient (context, model, "missing_proj.weight",
                   columns_of (got.d_stem, INPUTS, INPUTS));
  convert (&want, &got, standardize, gaps, true);
  seqmix_module_destroy (model);
  seqmix_module_destroy (twin);
  const struct smx_operator *scan = &smx_mamba2_scan_operator;
  double allowed = trial_module_tolerance (scan, dtype, true, TOKENS);
  return NEAR (got.y, want.y,
               trial_module_tolerance (scan, dtype, false, TOKENS))
         && NEAR (got.dx, want.dx, allowed)
         && NEAR (got.d_stem, want.d_stem, allowed);
}

static bool
has_statistics (seqmix_context *context, const seqmix_module *model)
{
  seqmix_tensor view;
  REQUIRE (seqmix_module_parameter (context, model, "input_mean", &view));
  double *means = fetch (context, &view);
  bool same = means[0] == input_mean[0] && means[2] == input_mean[2];
  free (means);
  return same;
}

static void
test_life (seqmix_context *context, const seqmix_device_info *device)
{
  seqmix_dtype dtype
      = supports (device, SEQMIX_BF16) ? SEQMIX_BF16 : SEQMIX_F32;
  seqmix_module *model = model_with (context, dtype, INPUTS, true, true);
  struct run run = { 0 }, plain = { 0 };
  convert (&plain, &run, true, true, false);
  REQUIRE (seqmix_module_set_trainable (context, model, "input_", true));
  run_model (context, model, SEQMIX_F32, INPUTS, &run);
  seqmix_tensor gradient;
  REQUIRE (seqmix_module_gradient (context, model, "input_mean", &gradient));
  fill (context, &gradient, 1);
  seqmix_optimizer *optimizer;
  seqmix_adamw_config adamw = { sizeof adamw, 0.5, 0.9, 0.9, 1e-8, 0.5 };
  REQUIRE (seqmix_optimizer_create (context, model, &optimizer));
  REQUIRE (seqmix_adamw_step (context, model, optimizer, &adamw));
  seqmix_optimizer_destroy (optimizer);
  tap_ok (has_statistics (context, model),
          "%s: a step with gaps is taken, and leaves the means", device->name);
  DEVICE_REFUSES (
      seqmix_module_set_trainable (context, model, "input_scale", true),
      "input_scale cannot be trained");

  seqmix_module *loaded, *copy;
  REQUIRE (seqmix_module_save (context, model, file));
  REQUIRE (seqmix_module_load (context, file, NULL, &loaded));
  REQUIRE (seqmix_module_for_inference (context, loaded, &copy));
  remove (file);
  run_model (context, model, SEQMIX_F32, INPUTS, &run);
  plain = run;
  run_model (context, loaded, SEQMIX_F32, INPUTS, &run);
  tap_ok (NEAR (run.y, plain.y, 0) && has_statistics (context, copy),
          "%s: they are saved, and copied for inference", device->name);
  seqmix_module_destroy (copy);
  seqmix_module_destroy (loaded);
  seqmix_module_destroy (model);

  model = model_with (context, dtype, INPUTS, true, false);
  run_model (context, model, SEQMIX_F32, INPUTS, &run);
  tap_ok (isnan (run.y[T - 1][0]), "%s: unasked, a NaN is no gap",
          device->name);
  seqmix_module_destroy (model);

  struct recipe tokens = with_extras (plain_recipe (SEQMIX_F32, 1), 2);
  tokens.model.standardize = 1;
  DEVICE_REFUSES (create_module (context, &tokens, &model),
                  "a model with a vocabulary has no standardize");
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  seqmix_context *oracle = tap_context ("oracle");
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    if (supports (device, dtype))
      tap_ok (agrees (context, oracle, dtype, true, true)
                  && agrees (context, oracle, dtype, true, false)
                  && agrees (context, oracle, dtype, false, true),
              "%s %s: physical units and gaps, both ways", device->name,
              seqmix_dtype_name (dtype));
  test_life (context, device);
  seqmix_context_destroy (oracle);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
