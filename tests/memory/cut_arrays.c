/* Parameters, gradients, moments and states that are larger than any buffer of
   the device.  The limit rises from one that is refused to one that holds each
   array, so the cuts fall between different entries.  */

#include <stdlib.h>

#include "../layers/rig.h"
#include "../tool/scratch.h"
#include "arenas.h"
#include "layers/module.h"

static bool
fits (const struct smx_flat *flat, int64_t limit)
{
  for (int64_t i = 0; i <= flat->cuts; i++)
    {
      seqmix_tensor buffer = smx_flat_part (flat, i).buffer;
      if (smx_bytes (&buffer) > limit)
        return false;
    }
  return true;
}

/* A cut may align a parameter anew, and changes the order of the norm's sum.
 */
static bool
alike (const struct rig *rig, const struct bundle *got,
       const struct bundle *want, bool are_gradients)
{
  return bundles_agree (got, want, (seqmix_dtype)rig->recipe.layer.dtype,
                        are_gradients);
}

struct trained
{
  struct rig *rig;
  seqmix_optimizer *optimizer;
  double norm;
};

static struct trained
create (seqmix_context *context, const struct recipe *recipe)
{
  struct trained made = { rig_create (context, recipe), NULL, 0 };
  REQUIRE (seqmix_module_zero_gradients (context, made.rig->module));
  REQUIRE (
      seqmix_optimizer_create (context, made.rig->module, &made.optimizer));
  return made;
}

/* The last pass shows the new weights, in 16 bits by the working copy.  */
static void
train (struct trained *trained)
{
  struct rig *rig = trained->rig;
  seqmix_context *context = rig->context;
  seqmix_adamw_config config;
  seqmix_adamw_config_init (&config, sizeof config);
  config.learning_rate = config.eps = 0.05;
  config.weight_decay = 2;
  rig_forward (rig, true);
  rig_backward (rig);
  float norm = 0;
  seqmix_tensor view = seqmix_host_tensor (&norm, SEQMIX_F32, 0, NULL);
  REQUIRE (seqmix_module_clip_gradients (context, rig->module, 1, &view));
  trained->norm = norm;
  REQUIRE (
      seqmix_adamw_step (context, rig->module, trained->optimizer, &config));
  REQUIRE (seqmix_module_forward (context, rig->module, &rig->args, NULL));
  rig_get_outputs (rig);
}

static void
destroy (struct trained *trained)
{
  seqmix_optimizer_destroy (trained->optimizer);
  rig_destroy (trained->rig);
}

/* Whether the module and its states can be made; *RIGHT if not for the limit.
 */
static bool
can_create (seqmix_context *context, const struct recipe *recipe, bool *right)
{
  seqmix_module *module;
  seqmix_state *state = NULL;
  seqmix_status status = create_module (context, recipe, &module);
  if (status == SEQMIX_OK)
    status = seqmix_state_create (context, module, recipe->B, &state);
  *right = status == SEQMIX_OK
           || (refused_with (context, status, SEQMIX_ERROR_MEMORY,
                             "in one buffer")
               && strstr (seqmix_last_error (context), "layers."));
  seqmix_state_destroy (state);
  seqmix_module_destroy (module);
  return status == SEQMIX_OK;
}

static void
test_training (seqmix_context *context, const char *device, seqmix_mixer mixer,
               seqmix_dtype dtype)
{
  struct recipe recipe = with_extras (plain_recipe_of (mixer, dtype, 3), 1);
  recipe.B = 6;
  struct trained whole = create (context, &recipe);
  train (&whole);
  int64_t usual = context->device->largest_buffer;
  int divisions = 0;
  bool right = true, is_cut = true;
  for (int64_t limit = 1024; right && is_cut; limit += limit / 2 / 256 * 256)
    {
      limit_buffers (context, limit);
      if (!can_create (context, &recipe, &right))
        continue;
      struct trained cut = create (context, &recipe);
      limit_buffers (context, usual);
      const seqmix_module *module = cut.rig->module;
      const struct smx_states *states = &cut.rig->args.state_in->all;
      seqmix_tensor flat;
      seqmix_status status
          = seqmix_module_parameter (context, module, NULL, &flat);
      is_cut = smx_bytes (&whole.rig->module->parameters.first) > limit;
      divisions += is_cut;
      train (&cut);
      right
          = fits (&module->parameters, limit)
            && fits (&module->gradients, limit)
            && fits (&module->working, limit)
            && fits (&cut.optimizer->square, limit)
            && fits (&states->values, limit) && fits (&states->matrices, limit)
            && status == (is_cut ? SEQMIX_ERROR_UNSUPPORTED : SEQMIX_OK)
            && whole.norm > 1 && fabs (cut.norm / whole.norm - 1) < 1e-5
            && alike (cut.rig, &cut.rig->d_inputs, &whole.rig->d_inputs, true)
            && alike (cut.rig, &cut.rig->outputs, &whole.rig->outputs, false);
      destroy (&cut);
    }
  limit_buffers (context, usual);
  tap_ok (right && divisions > 1,
          "%s: a %s model trains in %s, cut in %d ways", device,
          mixer_name (mixer), seqmix_dtype_name (dtype), divisions);
  destroy (&whole);
}

/* A tape copies the incoming states, and here the limit binds that too.  */
static void
test_taped_states (seqmix_context *context, const char *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 8);
  recipe.layer.state_size = 32;
  recipe.B = 64;
  recipe.T = 2;
  struct rig *rigs[2];
  int64_t usual = context->device->largest_buffer;
  for (int i = 0; i < 2; i++)
    {
      rigs[i] = rig_create (context, &recipe);
      rig_forward (rigs[i], true);
      rig_backward (rigs[i]);
      int64_t bytes = smx_bytes (&rigs[0]->args.state_in->all.matrices.first);
      limit_buffers (context, i ? usual : bytes / 3 / 256 * 512);
    }
  tap_ok (rigs[1]->args.state_in->all.matrices.cuts > 0
              && bundles_equal (&rigs[1]->outputs, &rigs[0]->outputs)
              && bundles_equal (&rigs[1]->d_inputs, &rigs[0]->d_inputs),
          "%s: cut states go through a tape with the same bits", device);
  rig_destroy (rigs[0]);
  rig_destroy (rigs[1]);
}

/* Removes both.  */
static bool
same_files (const char *a, const char *b)
{
  FILE *files[] = { fopen (a, "rb"), fopen (b, "rb") };
  int byte = 0;
  bool same = files[0] && files[1];
  while (same && byte != EOF)
    same = (byte = getc (files[0])) == getc (files[1]);
  for (int i = 0; i < 2; i++)
    if (files[i])
      fclose (files[i]);
  return remove (a) == 0 && remove (b) == 0 && same;
}

/* Loads the files of a whole run, and saves them again.  */
static void
test_files (seqmix_context *context, const char *device, int64_t limit,
            const struct trained *whole)
{
  seqmix_module *module, *light;
  seqmix_optimizer *optimizer;
  seqmix_state *state;
  REQUIRE (seqmix_module_save (context, whole->rig->module, "module"));
  REQUIRE (seqmix_optimizer_save (context, whole->optimizer, "optimizer"));
  REQUIRE (seqmix_state_save (context, whole->rig->args.state_out, "state"));
  int64_t usual = limit_buffers (context, limit);
  REQUIRE (seqmix_module_load (context, "module", NULL, &module));
  REQUIRE (seqmix_optimizer_load (context, module, "optimizer", &optimizer));
  REQUIRE (seqmix_state_load (context, module, "state", &state));
  REQUIRE (seqmix_state_resize (context, state, whole->rig->recipe.B + 1));
  REQUIRE (seqmix_state_resize (context, state, whole->rig->recipe.B));
  REQUIRE (seqmix_module_for_inference (context, module, &light));
  REQUIRE (seqmix_module_save (context, module, "module 2"));
  REQUIRE (seqmix_optimizer_save (context, optimizer, "optimizer 2"));
  REQUIRE (seqmix_state_save (context, state, "state 2"));
  REQUIRE (seqmix_module_save (context, light, "light 2"));
  bool is_cut = optimizer->mean.cuts > 0 && state->all.matrices.cuts > 0
                && light->parameters.cuts + light->matrices.cuts > 0;
  seqmix_module_destroy (light);
  limit_buffers (context, usual);
  REQUIRE (seqmix_module_for_inference (context, whole->rig->module, &light));
  REQUIRE (seqmix_module_save (context, light, "light"));
  tap_ok (is_cut && same_files ("module", "module 2")
              && same_files ("optimizer", "optimizer 2")
              && same_files ("state", "state 2")
              && same_files ("light", "light 2"),
          "%s: cut objects load, grow and save as whole ones do", device);
  seqmix_state_destroy (state);
  seqmix_optimizer_destroy (optimizer);
  seqmix_module_destroy (module);
  seqmix_module_destroy (light);
}

/* The gradient of a norm's weight lies in the last buffer.  */
static void
test_refusals (seqmix_context *context, const char *device, int64_t limit,
               const struct recipe *recipe)
{
  int64_t usual = limit_buffers (context, limit);
  struct trained cut = create (context, recipe);
  seqmix_module *module = cut.rig->module;
  seqmix_tensor last, flat;
  tap_ok (refused_with (context,
                        seqmix_module_gradient (context, module, NULL, &flat),
                        SEQMIX_ERROR_UNSUPPORTED, "no flat array"),
          "%s: the flat array is refused by name", device);
  int64_t memory = context->device->memory_bytes;
  context->device->memory_bytes = 2 * limit;
  seqmix_module *other;
  tap_ok (refused_with (context, create_module (context, recipe, &other),
                        SEQMIX_ERROR_MEMORY, "but the device has"),
          "%s: so is a model that passes the whole memory", device);
  context->device->memory_bytes = memory;
  limit_buffers (context, usual);

  REQUIRE (seqmix_module_gradient (context, module, "backbone.norm_f.weight",
                                   &last));
  seqmix_tensor norm = last;
  norm.rank = 0;
  tap_ok (
      refused_with (context,
                    seqmix_module_clip_gradients (context, module, 1, &norm),
                    SEQMIX_ERROR_ARGUMENT, "overlaps"),
      "%s: a norm among the gradients is refused", device);
  fill (context, &last, NAN);
  bool found = seqmix_module_check_gradients (context, module)
               == SEQMIX_ERROR_NOT_FINITE;
  REQUIRE (seqmix_module_clip_gradients (context, module, 1, NULL));
  double *clipped = fetch (context, &last);
  tap_ok (found && clipped[0] == 0
              && refused_with (context,
                               seqmix_module_check_gradients (context, module),
                               SEQMIX_ERROR_NOT_FINITE, "clipping zeroed"),
          "%s: a NaN in the last buffer is found, zeroed and remembered",
          device);
  free (clipped);
  destroy (&cut);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  seqmix_dtype dtype
      = supports (device, SEQMIX_BF16) ? SEQMIX_BF16 : SEQMIX_F32;
  bool is_cpu = strcmp (device->name, "cpu") == 0;
  for (seqmix_mixer mixer = 1; mixer <= (is_cpu ? RIG_LAST_FORM : 1); mixer++)
    {
      test_training (context, device->name, mixer, SEQMIX_F32);
      if (dtype != SEQMIX_F32)
        test_training (context, device->name, mixer, dtype);
    }
  test_taped_states (context, device->name);
  struct recipe recipe = plain_recipe (dtype, 4);
  recipe.B = 6;
  struct trained whole = create (context, &recipe);
  train (&whole);
  test_files (context, device->name, 4096, &whole);
  test_refusals (context, device->name, 4096, &recipe);
  destroy (&whole);
}

/* The CPU has no limit, but the sanitizers see its buffers.  */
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
  char scratch[] = "cut-XXXXXX";
  enter_scratch (scratch);
  tap_each_device ("cpu", test_cpu);
  tap_each_device ("opencl", test_device);
  leave_scratch (scratch);
  return tap_done ();
}
