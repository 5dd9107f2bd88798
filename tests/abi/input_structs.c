/* Every function that takes a struct treats an older program's as a whole one
   with the defaults in the rest, and reads no further.  The operators are in
   operator_structs.c.  */

#include "../tool/scratch.h"
#include "cut.h"

#define LAYER_FILE "layer.safetensors"
#define STATE_FILE "state.safetensors"
#define OPTIMIZER_FILE "optimizer.safetensors"

enum
{
  WIDTH = 32,
  TOKENS = 3,
  MOST_WORDS = 128
};

static seqmix_context *context;
static seqmix_layer_config small_layer;
static seqmix_model_config small_model;

/* A hash of what the latest call has produced.  */
static uint64_t effects;

static void
observe (const void *data, size_t bytes)
{
  for (size_t i = 0; i < bytes; i++)
    effects = (effects + ((const unsigned char *)data)[i] + 1) * 0x100000001B3;
}

static void
observe_dense (const seqmix_tensor *tensor)
{
  size_t bytes = seqmix_dtype_size (tensor->dtype);
  for (int axis = 0; axis < tensor->rank; axis++)
    bytes *= (size_t)tensor->shape[axis];
  observe ((const char *)tensor->handle + tensor->offset, bytes);
}

/* Also destroys *MODULE.  Returns STATUS.  */
static seqmix_status
observe_module (seqmix_status status, seqmix_module **module)
{
  seqmix_model_config model = small_model;
  seqmix_layer_config layer = small_layer;
  seqmix_tensor all;
  if (!*module)
    return status;
  REQUIRE (seqmix_module_config (context, *module, &model, &layer));
  observe (&model, sizeof model);
  observe (&layer, sizeof layer);
  REQUIRE (seqmix_module_parameter (context, *module, NULL, &all));
  observe_dense (&all);
  seqmix_module_destroy (*module);
  return status;
}

struct outcome
{
  seqmix_status status;
  uint64_t effects;
};

typedef seqmix_status taker (const void *given);

static struct outcome
outcome_of (taker *take, const void *given)
{
  effects = 0;
  seqmix_status status = take (given);
  return (struct outcome){ status, effects };
}

static bool
alike (struct outcome a, struct outcome b)
{
  return a.status == b.status && a.effects == b.effects;
}

/* Whether SIZE ends inside a tensor of the struct that TABLE describes.  */
static bool
splits_tensor (const char *table, int64_t size)
{
  seqmix_field_info field;
  seqmix_field_info_init (&field, sizeof field);
  for (int i = 0; seqmix_field_query (table, i, &field) == SEQMIX_OK; i++)
    if (field.kind == SEQMIX_FIELD_TENSOR && size > field.offset
        && size < field.offset + (int64_t)sizeof (seqmix_tensor))
      return true;
  return false;
}

/* Cuts SAMPLE at each size.  If it has tensors, which may not be cut in two,
   TABLE describes it.  So that the test means something, some size must work,
   and give another outcome than the whole.  */
static void
test (const char *name, taker *take, const void *sample, const void *defaults,
      const char *table)
{
  const size_t whole_size = (size_t)((const int64_t *)sample)[0];
  struct outcome whole = outcome_of (take, sample);
  bool passed = true, telling = false;
  for (size_t size = 8; size < whole_size; size += 8)
    {
      int64_t completed[MOST_WORDS];
      must (whole_size <= sizeof completed, "hold the struct");
      memcpy (completed, defaults, whole_size);
      memcpy (completed, sample, size);
      void *shorter = cut (sample, size);
      struct outcome got = outcome_of (take, shorter);
      free_cut (shorter, size);
      bool splits = splits_tensor (table, (int64_t)size);
      if (splits ? got.status != SEQMIX_ERROR_ARGUMENT
                 : !alike (got, outcome_of (take, completed)))
        {
          tap_note ("at %zu bytes: %s", size, seqmix_status_name (got.status));
          passed = false;
        }
      telling |= got.status == SEQMIX_OK && !alike (got, whole);
    }
  tap_ok (passed && telling, "%s takes each shorter struct", name);
}

/* Contexts.  */

static seqmix_status
create_context (const void *options)
{
  seqmix_context *created;
  seqmix_status status = seqmix_context_create_with ("cpu", options, &created);
  seqmix_context_destroy (created);
  return status;
}

static void
test_context_options (void)
{
  seqmix_context_options defaults;
  seqmix_context_options_init (&defaults, sizeof defaults);
  seqmix_context_options sample = defaults;
  sample.threads = 1;
  /* Refused, which is all that a caller can see of it.  */
  sample.poison_workspace = 2;
  test ("seqmix_context_create_with", create_context, &sample, &defaults,
        NULL);
}

/* Configs.  */

static seqmix_status
create_layer (const void *layer)
{
  seqmix_module *module;
  return observe_module (seqmix_layer_create (context, layer, &module),
                         &module);
}

static seqmix_status
create_model_of_layer (const void *layer)
{
  seqmix_module *module;
  return observe_module (
      seqmix_model_create (context, &small_model, layer, &module), &module);
}

static seqmix_status
create_model (const void *model)
{
  seqmix_module *module;
  return observe_module (
      seqmix_model_create (context, model, &small_layer, &module), &module);
}

static seqmix_status
load_layer_with_config (const void *layer)
{
  seqmix_module *module;
  return observe_module (
      seqmix_layer_load (context, LAYER_FILE, "", layer, NULL, &module),
      &module);
}

static void
test_configs (void)
{
  seqmix_layer_config defaults;
  seqmix_layer_config_init (&defaults, sizeof defaults);
  seqmix_layer_config mamba2 = small_layer, mamba3 = small_layer,
                      kdn = small_layer;
  mamba2.gate_first = 0;
  mamba2.dt_max = 5;
  mamba3.mixer = SEQMIX_MIXER_MAMBA3;
  mamba3.a_floor = 0.5;
  kdn.mixer = SEQMIX_MIXER_KDN;
  kdn.state_size = defaults.state_size;
  kdn.scale = 0.5;
  test ("seqmix_layer_create, of Mamba-2,", create_layer, &mamba2, &defaults,
        NULL);
  test ("seqmix_layer_create, of Mamba-3,", create_layer, &mamba3, &defaults,
        NULL);
  test ("seqmix_layer_create, of KDN,", create_layer, &kdn, &defaults, NULL);
  test ("seqmix_model_create, for the layer,", create_model_of_layer, &mamba2,
        &defaults, NULL);
  test ("seqmix_layer_load, for the config,", load_layer_with_config, &mamba2,
        &defaults, NULL);

  seqmix_model_config model_defaults;
  seqmix_model_config_init (&model_defaults, sizeof model_defaults);
  test ("seqmix_model_create, for the model,", create_model, &small_model,
        &model_defaults, NULL);
}

/* Checkpoints.  */

static seqmix_status
load_module (const void *options)
{
  seqmix_module *module;
  return observe_module (
      seqmix_module_load (context, LAYER_FILE, options, &module), &module);
}

static seqmix_status
load_memory (const void *options)
{
  static char data[1 << 16];
  FILE *file = fopen (LAYER_FILE, "rb");
  must (file, "open the layer");
  size_t bytes = fread (data, 1, sizeof data, file);
  must (feof (file) && fclose (file) == 0, "read the layer");
  seqmix_module *module;
  return observe_module (
      seqmix_module_load_memory (context, data, bytes, NULL, options, &module),
      &module);
}

static seqmix_status
load_layer (const void *options)
{
  seqmix_module *module;
  return observe_module (
      seqmix_layer_load (context, LAYER_FILE, "", NULL, options, &module),
      &module);
}

static seqmix_module *restarted;

static seqmix_status
load_state (const void *options)
{
  seqmix_state *state;
  seqmix_status status = seqmix_state_load_with (context, restarted,
                                                 STATE_FILE, options, &state);
  seqmix_state_destroy (state);
  return status;
}

static seqmix_status
load_optimizer (const void *options)
{
  seqmix_optimizer *optimizer;
  seqmix_status status = seqmix_optimizer_load_with (
      context, restarted, OPTIMIZER_FILE, options, &optimizer);
  seqmix_optimizer_destroy (optimizer);
  return status;
}

static void
test_restart_options (void)
{
  seqmix_state *state;
  seqmix_optimizer *optimizer;
  REQUIRE (seqmix_layer_create (context, &small_layer, &restarted));
  REQUIRE (seqmix_state_create (context, restarted, 1, &state));
  REQUIRE (seqmix_optimizer_create (context, restarted, &optimizer));
  REQUIRE (seqmix_state_save (context, state, STATE_FILE));
  REQUIRE (seqmix_optimizer_save (context, optimizer, OPTIMIZER_FILE));
  seqmix_load_options defaults;
  seqmix_load_options_init (&defaults, sizeof defaults);
  seqmix_load_options sample = defaults;
  /* Refused, so that the whole struct differs from one that works.  */
  sample.any_lineage = 2;
  test ("seqmix_state_load_with", load_state, &sample, &defaults, NULL);
  test ("seqmix_optimizer_load_with", load_optimizer, &sample, &defaults,
        NULL);
  seqmix_optimizer_destroy (optimizer);
  seqmix_state_destroy (state);
  seqmix_module_destroy (restarted);
  unlink (STATE_FILE);
  unlink (OPTIMIZER_FILE);
}

static void
test_load_options (void)
{
  seqmix_load_options defaults;
  seqmix_load_options_init (&defaults, sizeof defaults);
  seqmix_load_options sample = defaults;
  sample.dtype = SEQMIX_F64;
  sample.norm_groups = 2;
  sample.gate_first = 0;
  test ("seqmix_module_load", load_module, &sample, &defaults, NULL);
  test ("seqmix_module_load_memory", load_memory, &sample, &defaults, NULL);
  test ("seqmix_layer_load, for the options,", load_layer, &sample, &defaults,
        NULL);
}

/* Passes and steps.  */

static seqmix_module *layer;
static seqmix_tape *tape;
static seqmix_state *carried, *written;
static float input[TOKENS * WIDTH], output[TOKENS * WIDTH];

/* Also clears them, for the next call.  Returns STATUS.  */
static seqmix_status
observe_outputs (seqmix_status status)
{
  seqmix_tensor view;
  const char *name;
  observe (output, sizeof output);
  for (int i = 0; (name = seqmix_state_name (written, i)); i++)
    {
      REQUIRE (seqmix_state_tensor (context, written, name, &view));
      observe_dense (&view);
    }
  REQUIRE (seqmix_module_gradient (context, layer, NULL, &view));
  observe_dense (&view);
  memset (output, 0, sizeof output);
  REQUIRE (seqmix_state_reset (context, written));
  REQUIRE (seqmix_module_zero_gradients (context, layer));
  return status;
}

static seqmix_status
forward (const void *args)
{
  return observe_outputs (seqmix_module_forward (context, layer, args, NULL));
}

static seqmix_status
backward (const void *grads)
{
  return observe_outputs (
      seqmix_module_backward (context, layer, tape, grads));
}

static void
test_module_args (void)
{
  REQUIRE (seqmix_state_create (context, layer, 1, &carried));
  REQUIRE (seqmix_state_create (context, layer, 1, &written));
  REQUIRE (seqmix_tape_create (context, &tape));
  for (int i = 0; i < TOKENS * WIDTH; i++)
    input[i] = (float)(i % 7 - 3);
  seqmix_module_args defaults;
  seqmix_module_args_init (&defaults, sizeof defaults);
  seqmix_module_args args = defaults, grads = defaults;
  args.x = grads.y
      = seqmix_host_tensor (input, SEQMIX_F32, 3, SHAPE (1, TOKENS, WIDTH));
  args.y = grads.x
      = seqmix_host_tensor (output, SEQMIX_F32, 3, SHAPE (1, TOKENS, WIDTH));
  args.state_in = args.state_out = grads.state_out = carried;
  REQUIRE (
      observe_outputs (seqmix_module_forward (context, layer, &args, tape)));
  args.state_out = grads.state_in = written;
  test ("seqmix_module_forward", forward, &args, &defaults, "module_args");
  test ("seqmix_module_backward", backward, &grads, &defaults, "module_args");
  seqmix_tape_destroy (tape);
  seqmix_state_destroy (written);
  seqmix_state_destroy (carried);
}

static seqmix_status
create_state (const void *options)
{
  seqmix_state *state;
  seqmix_tensor view;
  seqmix_status status
      = seqmix_state_create_with (context, layer, 1, options, &state);
  REQUIRE (seqmix_state_tensor (context, state, "state", &view));
  observe (&view.dtype, sizeof view.dtype);
  seqmix_state_destroy (state);
  return status;
}

static void
test_state_options (void)
{
  seqmix_state_options defaults;
  seqmix_state_options_init (&defaults, sizeof defaults);
  seqmix_state_options sample = defaults;
  sample.dtype = SEQMIX_BF16;
  sample.capacity = 3;
  test ("seqmix_state_create_with", create_state, &sample, &defaults, NULL);
}

/* The betas show only when the gradient changes.  */
static seqmix_status
take_two_steps (const void *config)
{
  seqmix_module *module;
  seqmix_optimizer *optimizer;
  seqmix_tensor gradient;
  REQUIRE (seqmix_layer_create (context, &small_layer, &module));
  REQUIRE (seqmix_optimizer_create (context, module, &optimizer));
  REQUIRE (seqmix_module_gradient (context, module, NULL, &gradient));
  seqmix_status status = SEQMIX_OK;
  for (int step = 0; step < 2 && status == SEQMIX_OK; step++)
    {
      *(float *)((char *)gradient.handle + gradient.offset) = step ? 3 : 1;
      status = seqmix_adamw_step (context, module, optimizer, config);
    }
  seqmix_optimizer_destroy (optimizer);
  return observe_module (status, &module);
}

static void
test_adamw (void)
{
  seqmix_adamw_config defaults;
  seqmix_adamw_config_init (&defaults, sizeof defaults);
  seqmix_adamw_config sample = defaults;
  sample.learning_rate = sample.eps = sample.weight_decay = 0.1;
  sample.beta1 = sample.beta2 = 0.5;
  test ("seqmix_adamw_step", take_two_steps, &sample, &defaults, NULL);
}

int
main (void)
{
  char scratch[] = "scratch-XXXXXX";
  enter_scratch (scratch);
  context = tap_context ("cpu");
  seqmix_layer_config_init (&small_layer, sizeof small_layer);
  small_layer.seed = 1;
  small_layer.width = WIDTH;
  small_layer.head_size = small_layer.state_size = 8;
  seqmix_model_config_init (&small_model, sizeof small_model);
  small_model.blocks = small_model.inputs = small_model.outputs = 2;
  small_model.mlp_width = 8;
  REQUIRE (seqmix_layer_create (context, &small_layer, &layer));
  REQUIRE (seqmix_module_save (context, layer, LAYER_FILE));

  test_context_options ();
  test_configs ();
  test_load_options ();
  test_restart_options ();
  test_module_args ();
  test_state_options ();
  test_adamw ();

  seqmix_module_destroy (layer);
  seqmix_context_destroy (context);
  unlink (LAYER_FILE);
  leave_scratch (scratch);
  return tap_done ();
}
