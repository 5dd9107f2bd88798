/* Sums of gradients, clipping, AdamW, and a loss that falls.  */

#include <stdio.h>
#include <stdlib.h>

#include "rig.h"

static double *
fetch_gradients (struct rig *rig, int64_t *count)
{
  seqmix_tensor flat;
  RIG_REQUIRE (
      seqmix_module_gradient (rig->context, rig->module, NULL, &flat));
  *count = flat.shape[0];
  return fetch (rig->context, &flat);
}

/* Whether the module's gradients are FACTOR times BASE.  */
static bool
gradients_are (struct rig *rig, double factor, const double *base,
               double tolerance)
{
  int64_t count;
  double *got = fetch_gradients (rig, &count);
  double *want = zeroed (count, sizeof *want);
  for (int64_t i = 0; i < count; i++)
    want[i] = factor * base[i];
  bool good = trial_error (got, want, count) <= tolerance;
  free (got);
  free (want);
  return good;
}

static void
test_sums (struct rig *rig, const double *once, const char *title)
{
  seqmix_module_args grads = rig->grads;
  grads.x = (seqmix_tensor){ 0 };
  grads.state_in = NULL;
  RIG_REQUIRE (
      seqmix_module_backward (rig->context, rig->module, rig->tape, &grads));
  tap_ok (gradients_are (rig, 2, once, 1e-5),
          "%s: a second backward, without the inputs' gradients, adds", title);

  seqmix_module_args_init (&grads, sizeof grads);
  RIG_REQUIRE (
      seqmix_module_backward (rig->context, rig->module, rig->tape, &grads));
  tap_ok (gradients_are (rig, 2, once, 1e-5),
          "%s: absent gradients of outputs are zero", title);

  int64_t held = seqmix_workspace_held (rig->context);
  double milliseconds;
  /* On CUDA these calls are captured in a graph, which then runs.  */
  RIG_REQUIRE (seqmix_timer_start (rig->context, SEQMIX_TIMER_GRAPH));
  RIG_REQUIRE (seqmix_module_zero_gradients (rig->context, rig->module));
  RIG_REQUIRE (seqmix_module_forward (rig->context, rig->module, &rig->args,
                                      rig->tape));
  RIG_REQUIRE (seqmix_module_backward (rig->context, rig->module, rig->tape,
                                       &rig->grads));
  RIG_REQUIRE (seqmix_timer_stop (rig->context, &milliseconds));
  tap_ok (gradients_are (rig, 1, once, 0)
              && seqmix_workspace_held (rig->context) == held,
          "%s: after zeroing, the same bits in the same memory", title);
}

static double
clip (struct rig *rig, double max_norm)
{
  float value = -1;
  seqmix_tensor norm = seqmix_host_tensor (&value, SEQMIX_F32, 0, NULL);
  RIG_REQUIRE (seqmix_module_clip_gradients (rig->context, rig->module,
                                             max_norm, &norm));
  return value;
}

static void
test_clipping (struct rig *rig, const double *once, int64_t count,
               const char *title)
{
  double norm = 0;
  for (int64_t i = 0; i < count; i++)
    norm = hypot (norm, once[i]);
  tap_ok (fabs (clip (rig, 2 * norm) / norm - 1) < 1e-5
              && gradients_are (rig, 1, once, 0),
          "%s: clipping leaves a small norm alone, and reports it", title);
  tap_ok (fabs (clip (rig, norm / 3) / norm - 1) < 1e-5
              && gradients_are (rig, 1.0 / 3, once, 1e-5),
          "%s: clipping scales a large norm down", title);
  seqmix_tensor bias;
  RIG_REQUIRE (seqmix_module_gradient (rig->context, rig->module,
                                       "output_proj.bias", &bias));
  double huge = bias.dtype == SEQMIX_F64 ? 1e200 : 1e30;
  fill (rig->context, &bias, huge);
  double found = clip (rig, 1) / huge / sqrt ((double)smx_elements (&bias));
  tap_ok (fabs (found - 1) < 1e-5 && fabs (clip (rig, 2) - 1) < 1e-5,
          "%s: and one whose square would overflow", title);
  fill (rig->context, &bias, INFINITY);
  tap_ok (!isfinite (clip (rig, 1)) && gradients_are (rig, 0, once, 0),
          "%s: clipping zeroes gradients that are not finite", title);
}

/* Brings the rig's own copy of a parameter through step STEP.  MOMENTS has the
   means, then the squares.  */
static void
adamw_by_formula (const seqmix_adamw_config *config, int step,
                  struct array *parameter, const double *gradient,
                  double *moments)
{
  const char *name = parameter->name;
  bool decays = (strstr (name, "weight") && !strstr (name, "norm"))
                || strstr (name, "mimo_");
  double decay = decays ? config->weight_decay : 0;
  for (int64_t i = 0; i < parameter->count; i++)
    {
      double *m = &moments[i], *v = &moments[parameter->count + i];
      *m = config->beta1 * *m + (1 - config->beta1) * gradient[i];
      *v = config->beta2 * *v + (1 - config->beta2) * pow (gradient[i], 2);
      double mean = *m / (1 - pow (config->beta1, step));
      double deviation = sqrt (*v / (1 - pow (config->beta2, step)));
      parameter->values[i] *= 1 - config->learning_rate * decay;
      parameter->values[i]
          -= config->learning_rate * mean / (deviation + config->eps);
    }
}

static bool
adamw_follows_formula (struct rig *rig)
{
  seqmix_context *context = rig->context;
  seqmix_adamw_config config = { sizeof config, 0.05, 0.8, 0.95, 1e-3, 0.5 };
  seqmix_optimizer *optimizer;
  RIG_REQUIRE (seqmix_optimizer_create (context, rig->module, &optimizer));
  double *moments[SMX_COUNT_OF (rig->inputs.items)];
  const int first = rig->states + 1, end = rig->inputs.count;
  for (int i = first; i < end; i++)
    moments[i] = zeroed (2 * rig->inputs.items[i].count, sizeof (double));
  for (int step = 1; step <= 3; step++)
    {
      RIG_REQUIRE (seqmix_module_zero_gradients (context, rig->module));
      RIG_REQUIRE (
          seqmix_module_forward (context, rig->module, &rig->args, rig->tape));
      rig_backward (rig);
      RIG_REQUIRE (
          seqmix_adamw_step (context, rig->module, optimizer, &config));
      for (int i = first; i < end; i++)
        adamw_by_formula (&config, step, &rig->inputs.items[i],
                          rig->d_inputs.items[i].values, moments[i]);
    }
  bool good = true;
  for (int i = first; i < end; i++)
    {
      const struct array *want = &rig->inputs.items[i];
      seqmix_tensor view;
      RIG_REQUIRE (
          seqmix_module_parameter (context, rig->module, want->name, &view));
      double *got = fetch (context, &view);
      good &= trial_error (got, want->values, want->count) < 1e-5;
      free (got);
      free (moments[i]);
    }
  seqmix_optimizer_destroy (optimizer);
  return good;
}

/* The target is the previous token's first input, so only the mixers can learn
   it.  The first token has none.  */
static bool
loss_falls (struct rig *rig)
{
  seqmix_context *context = rig->context;
  const struct array *x = &rig->inputs.items[0], *y = &rig->outputs.items[0];
  float *target = zeroed (y->count, sizeof *target), loss = NAN, one = 1;
  for (int64_t i = 0; i < y->count; i++)
    {
      int64_t token = i / y->view.shape[2];
      target[i] = token % rig->recipe.T == 0
                      ? NAN
                      : (float)x->values[(token - 1) * x->view.shape[2]];
    }
  seqmix_squared_error_args error, d_error;
  seqmix_squared_error_init (&error, sizeof error);
  seqmix_squared_error_init (&d_error, sizeof d_error);
  error.prediction = rig->args.y;
  error.target = seqmix_host_tensor (target, SEQMIX_F32, 3, y->view.shape);
  error.loss = seqmix_host_tensor (&loss, SEQMIX_F32, 0, NULL);
  d_error.prediction = rig->grads.y;
  d_error.loss = seqmix_host_tensor (&one, SEQMIX_F32, 0, NULL);

  seqmix_adamw_config config;
  seqmix_adamw_config_init (&config, sizeof config);
  config.learning_rate = 0.02;
  seqmix_optimizer *optimizer;
  RIG_REQUIRE (seqmix_optimizer_create (context, rig->module, &optimizer));
  rig_put_inputs (rig);
  float first = NAN;
  for (int step = 0; step < 40; step++)
    {
      RIG_REQUIRE (
          seqmix_module_forward (context, rig->module, &rig->args, rig->tape));
      RIG_REQUIRE (seqmix_squared_error (context, &error));
      RIG_REQUIRE (seqmix_squared_error_backward (context, &error, &d_error));
      RIG_REQUIRE (seqmix_module_zero_gradients (context, rig->module));
      RIG_REQUIRE (seqmix_module_backward (context, rig->module, rig->tape,
                                           &rig->grads));
      RIG_REQUIRE (
          seqmix_module_clip_gradients (context, rig->module, 1, NULL));
      RIG_REQUIRE (
          seqmix_adamw_step (context, rig->module, optimizer, &config));
      first = step == 0 ? loss : first;
    }
  tap_note ("loss %.3g, then %.3g", first, loss);
  seqmix_optimizer_destroy (optimizer);
  free (target);
  return loss < 0.1 * first;
}

static void
test_type (seqmix_context *context, const char *device, seqmix_dtype dtype)
{
  char title[64];
  snprintf (title, sizeof title, "%s %s", device, seqmix_dtype_name (dtype));
  struct recipe recipe = plain_recipe (dtype, 2);
  recipe.layer.in_proj_bias = recipe.layer.out_proj_bias = 1;
  struct rig *rig = rig_create (context, &recipe);
  rig_forward (rig, true);
  rig_backward (rig);
  int64_t count;
  double *once = fetch_gradients (rig, &count);
  test_sums (rig, once, title);
  test_clipping (rig, once, count, title);
  tap_ok (
      adamw_follows_formula (rig),
      "%s: AdamW follows its formula, and decays only matrices and filters",
      title);
  free (once);
  rig_destroy (rig);

  recipe = plain_recipe (dtype, 1);
  recipe.carried = false;
  recipe.T = 40;
  rig = rig_create (context, &recipe);
  tap_ok (loss_falls (rig), "%s: training cuts the loss to a tenth", title);
  rig_destroy (rig);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  test_type (context, device->name, SEQMIX_F32);
  test_type (context, device->name, SEQMIX_BF16);
  for (seqmix_mixer mixer = SEQMIX_MIXER_MAMBA3; mixer <= RIG_LAST_FORM;
       mixer++)
    {
      struct recipe recipe = plain_recipe_of (mixer, SEQMIX_F32, 1);
      struct rig *rig = rig_create (context, &recipe);
      rig_put_inputs (rig);
      tap_ok (adamw_follows_formula (rig),
              "%s f32: in %s, AdamW decays only matrices and filters",
              device->name, mixer_name (mixer));
      rig_destroy (rig);
    }
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
