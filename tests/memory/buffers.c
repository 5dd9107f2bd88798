/* A workspace or a tape that is larger than any buffer of the device.  The
   limit rises from one that is refused to one that holds everything, so the
   seams fall between different tensors.  No result may change a bit.  */

#include "../layers/rig.h"
#include "../trials.h"
#include "arenas.h"
#include "layers/module.h"

static int64_t
next_limit (int64_t bytes)
{
  return smx_round_up (bytes + bytes / 4, SMX_SCRATCH_ALIGNMENT);
}

static bool
lacks_room (seqmix_context *context, seqmix_status status)
{
  return refused_with (context, status, SEQMIX_ERROR_MEMORY, "device");
}

static void
operator_keeps_bits (struct tally *tally, seqmix_context *context,
                     struct trial_problem problem)
{
  /* A GPU stages it, which moves the other tensors along.  */
  problem.tensors[0].on_host = true;
  struct trial trial;
  start_trial (&trial, context, &problem);
  struct trial_snapshot whole = run_and_capture (&trial);
  trial_destroy (&trial);
  bool done = false;
  for (int64_t limit = SMX_SCRATCH_ALIGNMENT; !done;
       limit = next_limit (limit))
    {
      start_trial (&trial, context, &problem);
      int64_t usual = limit_buffers (context, limit);
      bool ran = trial_run (&trial);
      done = ran && seqmix_workspace_held (context) <= limit;
      limit_buffers (context, usual);
      bool passed = ran || lacks_room (context, trial.status);
      if (ran)
        {
          struct trial_snapshot split;
          require_trial (&trial, trial_capture (&trial, &split));
          passed = same_snapshots (problem.op, &split, &whole);
          trial_free_snapshot (problem.op, &split);
        }
      finish_trial (tally, &trial, passed);
      done |= !passed;
    }
  trial_free_snapshot (problem.op, &whole);
}

struct outcome
{
  bool right, ran;
  bool divided; /* the tape, or without one the module's own space */
};

/* WHOLE has made the same calls without a LIMIT.  */
static struct outcome
run_limited (const struct rig *whole, int64_t limit, bool taped)
{
  seqmix_context *context = whole->context;
  struct rig *rig = rig_create (context, &whole->recipe);
  seqmix_tensor gradients;
  RIG_REQUIRE (
      seqmix_module_gradient (context, rig->module, NULL, &gradients));
  rig_put_inputs (rig);
  rig_put_d_outputs (rig);

  int64_t usual = limit_buffers (context, limit);
  seqmix_status status = seqmix_module_forward (
      context, rig->module, &rig->args, taped ? rig->tape : NULL);
  const struct tokens *written = &rig->y;
  if (status == SEQMIX_OK && taped)
    {
      status = seqmix_module_backward (context, rig->module, rig->tape,
                                       &rig->grads);
      written = &rig->dx;
    }
  const struct smx_arena *kept
      = taped ? &rig->tape->arena : &context->module_space;
  struct outcome outcome
      = { .ran = status == SEQMIX_OK, .divided = kept->bytes > limit };
  limit_buffers (context, usual);

  if (outcome.ran)
    {
      rig_get_outputs (rig);
      rig_get_d_inputs (rig);
      outcome.right
          = bundles_equal (&rig->outputs, &whole->outputs)
            && (!taped || bundles_equal (&rig->d_inputs, &whole->d_inputs));
    }
  else
    outcome.right = lacks_room (context, status)
                    && tokens_written (context, written) == 0;
  rig_destroy (rig);
  return outcome;
}

static void
test_model (seqmix_context *context, const char *device, seqmix_mixer mixer,
            bool taped)
{
  /* Large beside the operators' own tensors.  But OpenCL would cut a product
     with a side over 128 into pieces, which changes its rounding.  */
  struct recipe recipe = plain_recipe_of (mixer, SEQMIX_F32, 2);
  recipe.T = 64;
  if (mixer != SEQMIX_MIXER_MAMBA1)
    recipe.layer.head_size = recipe.layer.width;
  if (recipe.layer.mimo_rank)
    {
      recipe.layer.mimo_rank = 2;
      recipe.layer.heads = 1;
    }
  recipe.model.mlp_width = 64;
  struct rig *whole = rig_create (context, &recipe);
  rig_forward (whole, taped);
  if (taped)
    rig_backward (whole);
  int divisions = 0;
  struct outcome outcome;
  for (int64_t limit = SMX_SCRATCH_ALIGNMENT;; limit = next_limit (limit))
    {
      outcome = run_limited (whole, limit, taped);
      if (!outcome.right || (outcome.ran && !outcome.divided))
        break;
      divisions += outcome.ran;
    }
  tap_ok (outcome.right && divisions > 0,
          "%s: a %s model %s a tape, in %d divisions of its memory", device,
          mixer_name (mixer), taped ? "with" : "without", divisions);
  rig_destroy (whole);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_operator (context, device, "small buffers change no bit",
                 operator_keeps_bits);
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    for (int taped = 0; taped < 2; taped++)
      test_model (context, device->name, mixer, taped);
}

/* The CPU has no limit, but the sanitizers see its buffers.  Many threads'
   scratch would dwarf the other tensors.  */
static void
test_cpu (seqmix_context *usual, const seqmix_device_info *device)
{
  (void)usual;
  seqmix_context *context = tap_cpu_context (2);
  test_device (context, device);
  seqmix_context_destroy (context);
}

int
main (void)
{
  tap_each_device ("cpu", test_cpu);
  tap_each_device ("opencl", test_device);
  return tap_done ();
}
