/* What is particular to tokens: their range, the cross-entropy loss at its
   edges, and that a model learns from it.  */

#include <stdlib.h>

#include "rig.h"

/* A copy in the device's memory.  */
static seqmix_tensor
send (seqmix_context *context, const seqmix_tensor *host)
{
  seqmix_tensor copy;
  REQUIRE (seqmix_tensor_allocate (context, host->dtype, host->rank,
                                   host->shape, &copy));
  REQUIRE (seqmix_copy (context, &copy, host));
  return copy;
}

static bool
is_near (float got, double want)
{
  return fabs (got - want) < 1e-6;
}

static void
test_loss (seqmix_context *context, const seqmix_device_info *device)
{
  /* A masked class; a token that is ignored; logits far from zero.  */
  float logits[3][3] = { { 0, -INFINITY, logf (3) },
                         { NAN, NAN, NAN },
                         { 1e4F, 1e4F, -1e30F } };
  float gradient[3][3] = { { NAN }, { NAN }, { NAN } }, loss = NAN, one = 1;
  int32_t targets[] = { 2, -100, 0 };
  seqmix_cross_entropy_args args, grads;
  seqmix_cross_entropy_init (&args, sizeof args);
  seqmix_cross_entropy_init (&grads, sizeof grads);
  args.logits = seqmix_host_tensor (logits, SEQMIX_F32, 3, SHAPE (1, 3, 3));
  args.target = seqmix_host_tensor (targets, SEQMIX_I32, 2, SHAPE (1, 3));
  args.loss = seqmix_host_tensor (&loss, SEQMIX_F32, 0, NULL);
  grads.logits = seqmix_host_tensor (gradient, SEQMIX_F32, 3, SHAPE (1, 3, 3));
  grads.loss = seqmix_host_tensor (&one, SEQMIX_F32, 0, NULL);
  REQUIRE (seqmix_cross_entropy (context, &args));
  REQUIRE (seqmix_cross_entropy_backward (context, &args, &grads));
  const double slopes[3][3]
      = { { 0.125, 0, -0.125 }, { 0 }, { -0.25, 0.25, 0 } };
  bool good = is_near (loss, (log (4.0 / 3) + log (2)) / 2);
  for (int i = 0; i < 9; i++)
    good &= is_near (gradient[i / 3][i % 3], slopes[i / 3][i % 3]);
  tap_ok (good, "%s: a loss and gradient that were worked out on paper",
          device->name);

  targets[0] = targets[2] = -100;
  REQUIRE (seqmix_cross_entropy (context, &args));
  REQUIRE (seqmix_cross_entropy_backward (context, &args, &grads));
  tap_ok (loss == 0 && gradient[0][2] == 0,
          "%s: with every target ignored, the loss is 0", device->name);
  targets[1] = 0;
  REQUIRE (seqmix_cross_entropy (context, &args));
  tap_ok (isnan (loss), "%s: a NaN that counts reaches the loss",
          device->name);

  targets[1] = -100;
  targets[2] = 3;
  loss = 7;
  DEVICE_REFUSES (seqmix_cross_entropy (context, &args),
                  "target[0,2] is 3, not from 0 to 2");
  seqmix_cross_entropy_args wrong = grads;
  wrong.target = args.target;
  DEVICE_REFUSES (seqmix_cross_entropy_backward (context, &args, &wrong),
                  "target has no gradient");
  wrong = args;
  wrong.target.dtype = SEQMIX_F32;
  DEVICE_REFUSES (seqmix_cross_entropy (context, &wrong),
                  "target is f32, but must be i64 or i32");
  tap_ok (loss == 7, "%s: and the loss is untouched", device->name);

  args.target = send (context, &args.target);
  if (args.target.memory != SEQMIX_HOST)
    {
      REQUIRE (seqmix_cross_entropy (context, &args));
      REQUIRE (seqmix_cross_entropy_backward (context, &args, &grads));
      tap_ok (isnan (loss) && isnan (gradient[2][0]) && gradient[0][0] == 0,
              "%s: such a target in device memory gives NaN", device->name);
    }
  REQUIRE (seqmix_tensor_free (context, &args.target));
}

static void
test_range (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = with_extras (plain_recipe (SEQMIX_F32, 1), 6);
  recipe.B = 3;
  struct rig *rig = rig_create (context, &recipe);
  rig_forward (rig, true);
  struct array *y = &rig->outputs.items[0];
  int64_t each = y->count / recipe.B;
  double *want = fetch (context, &rig->y.view);
  seqmix_module_args args = rig->args, grads = rig->grads;
  grads.x = rig->y.view;
  DEVICE_REFUSES (
      seqmix_module_backward (context, rig->module, rig->tape, &grads),
      "tokens, which have no gradient");
  args.x = rig->dy.view;
  DEVICE_REFUSES (seqmix_module_forward (context, rig->module, &args, NULL),
                  "x is f32, but must be i64 or i32");
  args.x = seqmix_host_tensor (rig->ids, SEQMIX_I64, 1, &recipe.T);
  DEVICE_REFUSES (seqmix_module_forward (context, rig->module, &args, NULL),
                  "but must be tokens, [B,T]");

  rig->ids[0] = -1;
  rig->ids[2 * recipe.T] = (int64_t)1 << 40;
  DEVICE_REFUSES (
      seqmix_module_forward (context, rig->module, &rig->args, NULL),
      "x[0,0] is -1, not from 0 to 6");
  args.x = send (context, &rig->args.x);
  if (args.x.memory != SEQMIX_HOST)
    {
      REQUIRE (seqmix_module_forward (context, rig->module, &args, rig->tape));
      rig_get_outputs (rig);
      rig_backward (rig);
      bool good = isnan (y->values[0]) && isnan (y->values[2 * each]);
      for (int64_t i = each; i < 2 * each; i++)
        good &= y->values[i] == want[i];
      tap_ok (
          good,
          "%s: such tokens in device memory give NaN, in their own sequences",
          device->name);
    }
  REQUIRE (seqmix_tensor_free (context, &args.x));
  free (want);
  rig_destroy (rig);
}

/* Each target is the token before, which only the state can tell.  */
static void
test_learning (seqmix_context *context, const seqmix_device_info *device)
{
  enum
  {
    B = 4,
    T = 24,
    STEPS = 60
  };
  struct recipe recipe = with_extras (plain_recipe (SEQMIX_F32, 1), 7);
  recipe.B = B;
  recipe.T = T;
  recipe.carried = false;
  struct rig *rig = rig_create (context, &recipe);
  int32_t tokens[B][T], targets[B][T];
  float loss = NAN, one = 1;
  seqmix_cross_entropy_args entropy, d_entropy;
  seqmix_cross_entropy_init (&entropy, sizeof entropy);
  seqmix_cross_entropy_init (&d_entropy, sizeof d_entropy);
  rig->args.x = seqmix_host_tensor (tokens, SEQMIX_I32, 2, SHAPE (B, T));
  entropy.target = seqmix_host_tensor (targets, SEQMIX_I32, 2, SHAPE (B, T));
  entropy.logits = rig->args.y;
  entropy.loss = seqmix_host_tensor (&loss, SEQMIX_F32, 0, NULL);
  d_entropy.logits = rig->grads.y;
  d_entropy.loss = seqmix_host_tensor (&one, SEQMIX_F32, 0, NULL);
  seqmix_adamw_config adamw;
  seqmix_adamw_config_init (&adamw, sizeof adamw);
  adamw.learning_rate = 0.02;
  seqmix_optimizer *optimizer;
  REQUIRE (seqmix_optimizer_create (context, rig->module, &optimizer));
  struct trial_random random = { 1 };
  for (int step = 0; step < STEPS; step++)
    {
      for (int i = 0; i < B * T; i++)
        {
          int b = i / T, t = i % T;
          tokens[b][t] = (int32_t)trial_integer (&random, 0,
                                                 recipe.model.vocabulary - 1);
          targets[b][t] = t > 0 ? tokens[b][t - 1] : -100;
        }
      REQUIRE (
          seqmix_module_forward (context, rig->module, &rig->args, rig->tape));
      REQUIRE (seqmix_cross_entropy_backward (context, &entropy, &d_entropy));
      REQUIRE (seqmix_module_zero_gradients (context, rig->module));
      REQUIRE (seqmix_module_backward (context, rig->module, rig->tape,
                                       &rig->grads));
      REQUIRE (seqmix_adamw_step (context, rig->module, optimizer, &adamw));
    }
  REQUIRE (seqmix_cross_entropy (context, &entropy));
  double chance = log ((double)recipe.model.vocabulary);
  tap_ok (loss < chance / 4 && seqmix_optimizer_steps (optimizer) == STEPS,
          "%s: a model learns to recall a token: loss %.2f, chance %.2f",
          device->name, loss, chance);
  seqmix_optimizer_destroy (optimizer);
  rig_destroy (rig);
}

static void
test_config (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = with_extras (plain_recipe (SEQMIX_F32, 1), 2);
  recipe.model.vocabulary = 2000;
  seqmix_module *module;
  seqmix_tensor view;
  REQUIRE (create_module (context, &recipe, &module));
  REQUIRE (seqmix_module_parameter (context, module,
                                    "backbone.embedding.weight", &view));
  double *values = fetch (context, &view), squares = 0, within = 0;
  double count = (double)smx_elements (&view);
  for (int64_t i = 0; i < smx_elements (&view); i++)
    {
      squares += values[i] * values[i];
      within += fabs (values[i]) < 0.02;
    }
  tap_ok (fabs (sqrt (squares / count) - 0.02) < 5e-4
              && fabs (within / count - 0.683) < 0.015,
          "an embedding starts normal, with deviation 0.02");
  free (values);
  seqmix_module_destroy (module);

  recipe.model.outputs = 3;
  DEVICE_REFUSES (create_module (context, &recipe, &module),
                  "a model with a vocabulary has no outputs");
  recipe = plain_recipe (SEQMIX_F32, 1);
  recipe.model.tied_head = 1;
  DEVICE_REFUSES (create_module (context, &recipe, &module),
                  "tied_head needs a vocabulary");
}

int
main (void)
{
  tap_each_device (NULL, test_loss);
  tap_each_device (NULL, test_range);
  tap_each_device ("cpu,opencl,cuda", test_learning);
  tap_each_device ("cpu", test_config);
  return tap_done ();
}
