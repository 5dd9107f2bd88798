/* A model's whole life under a caller that traps on invalid operations,
   division by zero and overflow, and rounds upward.  A trap would end the
   program.  Drivers start and compile under those modes too.  */

#include <fenv.h>

#include "drafts.h"

enum
{
  B = 2,
  T = 9,
  MOST_VOCABULARY = 256
};

static const char *const files[] = { "module", "optimizer", "state" };

struct modes
{
  int traps, rounding;
};

static struct modes callers;
static bool modes_kept;

/* The test does no arithmetic meanwhile, so a raised flag is the library's. */
static void
check_modes (const char *call)
{
  if (fegetexcept () == callers.traps && fegetround () == callers.rounding
      && !fetestexcept (FE_ALL_EXCEPT))
    return;
  tap_note ("%s changed the modes or raised a flag", call);
  feclearexcept (FE_ALL_EXCEPT);
  modes_kept = false;
}

#define CALL(call) (REQUIRE (call), check_modes (#call))

struct life
{
  seqmix_module *module;
  seqmix_optimizer *optimizer;
  seqmix_state *state;
  float logits[B * T * MOST_VOCABULARY], norm, loss;
};

static void
train (seqmix_context *context, struct life *life, int64_t tokens)
{
  static const int64_t ids[B * T + 1] = { 1, 4, 2, 6, 0, 3, 5, 1, 1, 2, 6, 4 };
  static const float one = 1;
  static float d_logits[B * T * MOST_VOCABULARY];
  seqmix_model_config model;
  seqmix_model_config_init (&model, sizeof model);
  CALL (seqmix_module_config (context, life->module, &model, NULL));
  must (model.vocabulary <= MOST_VOCABULARY, "hold the logits");
  const int64_t shape[] = { B, tokens, model.vocabulary };

  seqmix_module_args args, grads;
  seqmix_module_args_init (&args, sizeof args);
  grads = args;
  args.x = seqmix_host_tensor (ids, SEQMIX_I64, 2, shape);
  args.y = seqmix_host_tensor (life->logits, SEQMIX_F32, 3, shape);
  args.state_in = args.state_out = life->state;
  grads.y = seqmix_host_tensor (d_logits, SEQMIX_F32, 3, shape);
  seqmix_cross_entropy_args loss, d_loss;
  seqmix_cross_entropy_init (&loss, sizeof loss);
  d_loss = loss;
  loss.logits = args.y;
  loss.target = seqmix_host_tensor (ids + 1, SEQMIX_I64, 2, shape);
  loss.loss = seqmix_host_tensor (&life->loss, SEQMIX_F32, 0, NULL);
  d_loss.logits = grads.y;
  d_loss.loss = seqmix_host_tensor (&one, SEQMIX_F32, 0, NULL);
  seqmix_tensor norm = seqmix_host_tensor (&life->norm, SEQMIX_F32, 0, NULL);
  seqmix_adamw_config adamw;
  seqmix_adamw_config_init (&adamw, sizeof adamw);

  seqmix_tape *tape;
  CALL (seqmix_tape_create (context, &tape));
  CALL (seqmix_module_zero_gradients (context, life->module));
  CALL (seqmix_module_forward (context, life->module, &args, tape));
  CALL (seqmix_cross_entropy (context, &loss));
  CALL (seqmix_cross_entropy_backward (context, &loss, &d_loss));
  CALL (seqmix_module_backward (context, life->module, tape, &grads));
  CALL (seqmix_module_clip_gradients (context, life->module, 0.5, &norm));
  CALL (seqmix_adamw_step (context, life->module, life->optimizer, &adamw));
  seqmix_tape_destroy (tape);
}

static void
destroy (const struct life *life)
{
  seqmix_module_destroy (life->module);
  seqmix_optimizer_destroy (life->optimizer);
  seqmix_state_destroy (life->state);
  check_modes ("destroying");
}

static void
restart (seqmix_context *context, struct life *life)
{
  CALL (seqmix_module_save (context, life->module, files[0]));
  CALL (seqmix_optimizer_save (context, life->optimizer, files[1]));
  CALL (seqmix_state_save (context, life->state, files[2]));
  destroy (life);
  CALL (seqmix_module_load (context, files[0], NULL, &life->module));
  CALL (seqmix_optimizer_load (context, life->module, files[1],
                               &life->optimizer));
  CALL (seqmix_state_load (context, life->module, files[2], &life->state));
  for (size_t i = 0; i < SMX_COUNT_OF (files); i++)
    remove (files[i]);
}

/* Through f16, which rounds.  */
static void
move_states (seqmix_context *context, const struct life *life)
{
  const int64_t second = 1, shape[] = { B, seqmix_state_size (life->module) };
  seqmix_tensor array = seqmix_host_tensor (
      zeroed (B * shape[1], sizeof (uint16_t)), SEQMIX_F16, 2, shape);
  CALL (seqmix_state_export (context, life->state, &array));
  CALL (seqmix_state_import (context, life->state, &array));
  CALL (seqmix_state_reset_sequences (context, life->state, &second, 1));
  free (array.handle);
}

/* From the checkpoint in FOLDER, or if that is null, a new model of KDN.  */
static void
live (seqmix_context *context, const char *folder, struct life *life)
{
  struct recipe recipe
      = with_extras (plain_recipe_of (SEQMIX_MIXER_KDN, SEQMIX_F32, 1), 7);
  if (folder)
    CALL (seqmix_module_load (context, folder, NULL, &life->module));
  else
    CALL (create_module (context, &recipe, &life->module));
  CALL (seqmix_optimizer_create (context, life->module, &life->optimizer));
  CALL (seqmix_state_create (context, life->module, B, &life->state));
  train (context, life, T);
  restart (context, life);
  move_states (context, life);
  train (context, life, 1);
  destroy (life);
}

static void
adopt_modes (int traps, int rounding)
{
  fesetenv (FE_DFL_ENV);
  /* Some processors cannot trap, and then none is reported as enabled.  */
  feenableexcept (traps);
  fesetround (rounding);
  callers = (struct modes){ fegetexcept (), rounding };
}

static void
adopt_strict_modes (void)
{
  adopt_modes (FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW, FE_UPWARD);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  /* The first has an infinity in its config.  */
  static const char *const names[] = { "hf-mamba2", "mamba3", NULL };
  for (size_t i = 0; i < SMX_COUNT_OF (names); i++)
    {
      static struct life trapped, usual;
      char *folder = names[i] ? known_folder (names[i]) : NULL;
      modes_kept = true;
      live (context, folder, &trapped);
      adopt_modes (0, FE_TONEAREST);
      live (context, folder, &usual);
      bool same = trapped.loss == usual.loss && trapped.norm == usual.norm;
      for (size_t j = 0; j < SMX_COUNT_OF (usual.logits); j++)
        same &= trapped.logits[j] == usual.logits[j];
      tap_ok (modes_kept && same && usual.norm > 0,
              "%s: traps and rounding neither matter nor change, for %s",
              device->name, folder ? names[i] : "a new kdn model");
      free (folder);
      adopt_strict_modes ();
    }
}

int
main (void)
{
  char scratch[] = "traps.XXXXXX";
  enter_scratch (scratch);
  adopt_strict_modes ();
  tap_each_device (NULL, test_device);
  leave_scratch (scratch);
  return tap_done ();
}
