/* A run that is saved and restored goes on as if it had not stopped, and
   its files serve no other model.  */

#include <stdlib.h>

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

static int64_t
lineage_of (seqmix_context *context, const seqmix_module *module)
{
  int64_t lineage;
  REQUIRE (seqmix_module_lineage (context, module, &lineage));
  return lineage;
}

/* Also destroys MODULE.  */
static int64_t
last_lineage_of (seqmix_context *context, seqmix_module *module)
{
  int64_t lineage = lineage_of (context, module);
  seqmix_module_destroy (module);
  return lineage;
}

/* Whether both files give MODULE that STATUS.  */
static bool
files_give (seqmix_context *context, const seqmix_module *module,
            const seqmix_load_options *options, seqmix_status status)
{
  seqmix_optimizer *optimizer;
  seqmix_state *state;
  const char *text = status == SEQMIX_OK ? "" : "another model";
  bool good
      = refused_with (context,
                      seqmix_optimizer_load_with (context, module, files[1],
                                                  options, &optimizer),
                      status, text)
        & refused_with (context,
                        seqmix_state_load_with (context, module, files[2],
                                                options, &state),
                        status, text);
  good &= !optimizer == (status != SEQMIX_OK) && !state == !optimizer;
  seqmix_optimizer_destroy (optimizer);
  seqmix_state_destroy (state);
  return good;
}

static void
test_strangers (seqmix_context *context, const char *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 2);
  recipe.in_place = true;
  struct run run = start (context, &recipe);
  int64_t first = lineage_of (context, run.rig->module);
  advance (&run);
  save (&run);

  seqmix_load_options options;
  seqmix_load_options_init (&options, sizeof options);
  options.dtype = SEQMIX_BF16;
  seqmix_module *cast = load (context, files[0], &options), *other;
  tap_ok (files_give (context, cast, NULL, SEQMIX_OK)
              && last_lineage_of (context, cast) == first,
          "%s: a lineage lasts through training, saving and casting", device);

  seqmix_module *layers[2];
  REQUIRE (seqmix_layer_load (context, files[0], "backbone.layers.0.mixer",
                              NULL, NULL, &layers[0]));
  REQUIRE (seqmix_layer_load (context, files[0], "backbone.layers.1.mixer.",
                              NULL, NULL, &layers[1]));
  int64_t lower = last_lineage_of (context, layers[0]);
  advance (&run);
  save (&run);
  REQUIRE (seqmix_layer_load (context, files[0], "backbone.layers.0.mixer.",
                              NULL, NULL, &layers[0]));
  tap_ok ((lower == last_lineage_of (context, layers[0]))
              & (lower != last_lineage_of (context, layers[1])),
          "%s: each layer of a model keeps one of its own", device);

  recipe.layer.seed++;
  REQUIRE (create_module (context, &recipe, &other));
  tap_ok (files_give (context, other, NULL, SEQMIX_ERROR_FORMAT),
          "%s: another model's files are refused", device);
  seqmix_load_options_init (&options, sizeof options);
  options.any_lineage = 1;
  tap_ok (files_give (context, other, &options, SEQMIX_OK),
          "%s: unless they are asked for", device);

  /* The state and the optimiser pass to the other model.  */
  seqmix_module_destroy (run.rig->module);
  run.rig->module = other;
  advance (&run);
  save (&run);
  tap_ok (files_give (context, other, NULL, SEQMIX_OK),
          "%s: files belong to the model that last wrote them", device);
  finish (&run);
}

/* That of a new layer, one of whose weights is then set, unless WEIGHT is
   null.  */
static int64_t
new_lineage (seqmix_context *context, seqmix_dtype dtype, const float *weight)
{
  struct recipe recipe = plain_recipe (dtype, 0);
  seqmix_module *module;
  seqmix_tensor flat;
  REQUIRE (create_module (context, &recipe, &module));
  REQUIRE (seqmix_module_parameter (context, module, NULL, &flat));
  seqmix_tensor one = seqmix_slice (&flat, 0, 5, 1);
  if (weight)
    fill (context, &one, *weight);
  return last_lineage_of (context, module);
}

static void
test_first_weights (seqmix_context *context, const seqmix_device_info *device)
{
  int64_t plain = new_lineage (context, SEQMIX_F32, NULL);
  bool same = true;
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    same &= !supports (device, dtype)
            || new_lineage (context, dtype, NULL) == plain;
  tap_ok (same, "%s: a seed gives one lineage in every type", device->name);
  tap_ok (new_lineage (context, SEQMIX_F32, &(float){ 3 }) != plain,
          "%s: one weight set by hand gives another", device->name);

  /* Users' restart files depend on this value.  */
  char *path = under ("top_srcdir", "tests/checkpoints/soil");
  tap_ok (last_lineage_of (context, load (context, path, NULL))
              == (int64_t)0x6da38cb153dfc9fb,
          "%s: a checkpoint without a lineage gets the same in every release",
          device->name);
  free (path);
}

/* Replaces the lineage in the state's file by TEXT, of 16 characters.  */
static void
edit_lineage (const char *text)
{
  static const char key[] = "\"seqmix.lineage\":\"";
  size_t bytes;
  char *data = read_bytes (files[2], &bytes);
  const char *found = strstr (data + sizeof (uint64_t), key);
  FILE *file = fopen (files[2], "r+b");
  must (found && file
            && fseek (file, found - data + (long)strlen (key), SEEK_SET) == 0
            && fputs (text, file) >= 0 && fclose (file) == 0,
        "edit the lineage");
  free (data);
}

static void
test_spellings (void)
{
  seqmix_context *context = tap_context ("cpu");
  struct recipe recipe = plain_recipe (SEQMIX_F32, 0);
  seqmix_module *module;
  seqmix_state *state;
  REQUIRE (create_module (context, &recipe, &module));
  REQUIRE (seqmix_module_set_lineage (context, module, 0xabc));
  REQUIRE (seqmix_state_create (context, module, 1, &state));
  REQUIRE (seqmix_state_save (context, state, files[2]));
  seqmix_state_destroy (state);
  edit_lineage ("0x00000000000abc");
  REFUSES (seqmix_state_load (context, module, files[2], &state),
           SEQMIX_ERROR_FORMAT, "seqmix.lineage is not 16 hexadecimal digits");
  edit_lineage ("0000000000000ABC");
  tap_ok (seqmix_state_load (context, module, files[2], &state) == SEQMIX_OK,
          "a lineage may be in capitals");
  seqmix_state_destroy (state);
  seqmix_module_destroy (module);
  seqmix_context_destroy (context);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  /* OpenCL on a CPU takes long to compile each type's kernels.  */
  bool slow = !device->is_gpu && strncmp (device->name, "opencl", 6) == 0;
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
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
  test_strangers (context, device->name);
  test_first_weights (context, device);
}

int
main (void)
{
  char scratch[] = "scratch-XXXXXX";
  enter_scratch (scratch);
  tap_each_device (NULL, test_device);
  test_spellings ();
  for (size_t i = 0; i < SMX_COUNT_OF (files); i++)
    unlink (files[i]);
  leave_scratch (scratch);
  return tap_done ();
}
