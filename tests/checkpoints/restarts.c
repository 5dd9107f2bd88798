/* A run that is saved and restored goes on as if it had not stopped.  */

#include "drafts.h"

static const char *const files[] = { "module", "optimizer", "state" };

enum
{
  STEPS = 2
};

/* A rig that trains, and carries its state.  */
struct run
{
  struct rig *rig;
  seqmix_optimizer *optimizer;
};

static struct run
start (seqmix_context *context, const struct recipe *recipe)
{
  struct run run = { .rig = rig_create (context, recipe) };
  rig_put_inputs (run.rig);
  rig_put_d_outputs (run.rig);
  REQUIRE (seqmix_optimizer_create (context, run.rig->module, &run.optimizer));
  return run;
}

static void
advance (const struct run *run)
{
  struct rig *rig = run->rig;
  seqmix_context *context = rig->context;
  seqmix_module_args grads = rig->grads;
  grads.state_in = grads.state_out = NULL;
  seqmix_adamw_config adamw;
  seqmix_adamw_config_init (&adamw, sizeof adamw);
  /* So that gradients near zero do not magnify the devices' differences.  */
  adamw.eps = 0.1;
  adamw.learning_rate = 0.01;
  for (int step = 0; step < STEPS; step++)
    {
      REQUIRE (
          seqmix_module_forward (context, rig->module, &rig->args, rig->tape));
      REQUIRE (seqmix_module_zero_gradients (context, rig->module));
      REQUIRE (
          seqmix_module_backward (context, rig->module, rig->tape, &grads));
      REQUIRE (
          seqmix_adamw_step (context, rig->module, run->optimizer, &adamw));
    }
  rig_get_outputs (rig);
}

static void
save (const struct run *run)
{
  seqmix_context *context = run->rig->context;
  REQUIRE (seqmix_module_save (context, run->rig->module, files[0]));
  REQUIRE (seqmix_optimizer_save (context, run->optimizer, files[1]));
  REQUIRE (seqmix_state_save (context, run->rig->args.state_in, files[2]));
}

/* All but the inputs comes from the files.  */
static struct run
restore (seqmix_context *context, const struct recipe *recipe)
{
  struct run run = start (context, recipe);
  struct rig *rig = run.rig;
  /* The rig's names belong to its first module, which grads' state keeps.  */
  seqmix_optimizer_destroy (run.optimizer);
  seqmix_state_destroy (rig->args.state_in);
  seqmix_module_destroy (rig->module);
  rig->module = load (context, files[0], NULL);
  REQUIRE (
      seqmix_optimizer_load (context, rig->module, files[1], &run.optimizer));
  REQUIRE (
      seqmix_state_load (context, rig->module, files[2], &rig->args.state_in));
  rig->args.state_out = rig->args.state_in;
  return run;
}

static void
finish (const struct run *run)
{
  seqmix_optimizer_destroy (run->optimizer);
  rig_destroy (run->rig);
}

static void
test_recipe (seqmix_context *context, const char *device, struct recipe recipe)
{
  const char *mixer = mixer_name ((seqmix_mixer)recipe.layer.mixer);
  seqmix_dtype dtype = (seqmix_dtype)recipe.layer.dtype;
  recipe.in_place = true;
  struct run whole = start (context, &recipe);
  advance (&whole);
  save (&whole);
  advance (&whole);

  struct run same = restore (context, &recipe);
  advance (&same);
  tap_ok (bundles_equal (&same.rig->outputs, &whole.rig->outputs)
              && same_modules (context, same.rig->module, whole.rig->module)
              && seqmix_optimizer_steps (same.optimizer) == STEPS + STEPS,
          "%s %s %s: a restart continues bit for bit", device, mixer,
          seqmix_dtype_name (dtype));

  const char *elsewhere = strcmp (device, "cpu") == 0 ? "oracle" : "cpu";
  seqmix_context *other = tap_context (elsewhere);
  struct run moved = restore (other, &recipe);
  advance (&moved);
  tap_ok (
      bundles_agree (&moved.rig->outputs, &whole.rig->outputs, dtype, false),
      "%s %s %s: and within tolerance on %s", device, mixer,
      seqmix_dtype_name (dtype), elsewhere);
  finish (&moved);
  finish (&same);
  finish (&whole);
  seqmix_context_destroy (other);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  /* OpenCL on a CPU takes long to compile each type's kernels.  */
  bool slow = !device->is_gpu && strncmp (device->name, "opencl", 6) == 0;
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_MIXER; mixer++)
    for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
      if (dtype == SEQMIX_F32
          || (!slow && (device->dtypes & SEQMIX_DTYPE_BIT (dtype))))
        {
          /* Series, tokens and a lone layer take turns.  */
          int kind = (int)(mixer + dtype) % 3;
          struct recipe recipe = plain_recipe_of (mixer, dtype, kind ? 2 : 0);
          test_recipe (context, device->name,
                       kind == 2 ? with_extras (recipe, 7) : recipe);
        }
}

int
main (void)
{
  char scratch[] = "scratch-XXXXXX";
  enter_scratch (scratch);
  tap_each_device (NULL, test_device);
  for (size_t i = 0; i < SMX_COUNT_OF (files); i++)
    unlink (files[i]);
  leave_scratch (scratch);
  return tap_done ();
}
