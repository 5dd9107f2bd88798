/* What decoders and simulations ask of a module: chosen outputs, states in
   slots, snapshots, growth, 16-bit states, and the same call again and again.
   Each is compared with a plain taped call in f32 on one sequence, which takes
   none of those paths.  */

#include <inttypes.h>
#include <stdlib.h>

#include "rig.h"

enum
{
  SEQUENCES = 4,
  SLOTS = 9,
  MOST_TOKENS = 150
};

struct scene
{
  int64_t tokens;
  bool packed, on_device, slots, snapshots, last_only, only_reads, f32;
  seqmix_dtype state_dtype;
  seqmix_dtype dtype; /* of the module that is tested */
};

static const int64_t own_slots[SEQUENCES] = { 6, SEQMIX_SKIP, 0, 8 };
static const int64_t snapshot_slots[SEQUENCES] = { 1, 2, 3, 4 };

static int64_t
length_of (const struct rig *rig, int64_t s)
{
  const int64_t *offsets = rig->recipe.offsets;
  return rig->recipe.packed ? offsets[s + 1] - offsets[s] : rig->recipe.T;
}

static seqmix_tensor
tokens_of (const struct rig *rig, seqmix_tensor all, int64_t s, int64_t first,
           int64_t count)
{
  return rig->recipe.packed
             ? smx_slice (all, 1, rig->recipe.offsets[s] + first, count)
             : smx_slice (smx_slice (all, 0, s, 1), 1, first, count);
}

/* Row S of STATE, to be freed.  */
static double *
row_of (const struct rig *rig, const seqmix_state *state, int64_t s)
{
  int64_t shape[]
      = { seqmix_state_sequences (state), seqmix_state_size (rig->module) };
  double *rows = zeroed (shape[0] * shape[1], sizeof *rows);
  seqmix_tensor array = seqmix_host_tensor (rows, SEQMIX_F64, 2, shape);
  RIG_REQUIRE (seqmix_state_export (rig->context, state, &array));
  return memmove (rows, rows + s * shape[1], (size_t)shape[1] * sizeof *rows);
}

/* Frees both.  A phase may have wrapped in only one.  */
static bool
agree (const struct rig *rig, double *got, double *want, int64_t count,
       seqmix_dtype dtype)
{
  for (int64_t i = 0; i < count; i++)
    if (fabs (got[i] - want[i]) > 6 && fabs (got[i] - want[i]) < 6.3)
      got[i] = want[i] + remainder (got[i] - want[i], 2 * M_PI);
  double error = trial_error (got, want, count);
  free (got);
  free (want);
  double allowed
      = trial_module_tolerance (rig->outputs.scan, dtype, false, count);
  if (!(error <= allowed))
    tap_note ("%" PRId64 " values have error %.3g, above %.3g", count, error,
              allowed);
  return error <= allowed;
}

/* The plain call on COUNT tokens of sequence S.  It writes the rig's y, and
   returns the state after them, to be freed.  */
static double *
run_alone (struct rig *rig, int64_t s, int64_t count)
{
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  RIG_REQUIRE (
      seqmix_state_create (rig->context, rig->module, 1, &args.state_in));
  RIG_REQUIRE (seqmix_state_gather (rig->context, args.state_in,
                                    rig->args.state_in, &s, 1));
  args.state_out = args.state_in;
  args.x = tokens_of (rig, rig->args.x, s, 0, count);
  args.y = tokens_of (rig, rig->args.y, s, 0, count);
  RIG_REQUIRE (
      seqmix_module_forward (rig->context, rig->module, &args, rig->tape));
  double *row = row_of (rig, args.state_in, 0);
  seqmix_state_destroy (args.state_in);
  return row;
}

static seqmix_tensor
allocated (seqmix_context *context, int dtype, int rank, const int64_t *shape)
{
  seqmix_tensor tensor;
  REQUIRE (seqmix_tensor_allocate (context, dtype, rank, shape, &tensor));
  return tensor;
}

static seqmix_tensor
placed (seqmix_context *context, seqmix_tensor host, bool on_device)
{
  seqmix_tensor copy
      = on_device ? allocated (context, host.dtype, host.rank, host.shape)
                  : host;
  REQUIRE (seqmix_copy (context, &copy, &host));
  return copy;
}

static int64_t
slot_of (struct scene scene, int64_t s)
{
  return scene.slots ? own_slots[s] : s;
}

/* It grows to its size, and has the rig's states in their slots.  */
static seqmix_state *
make_pool (const struct rig *rig, struct scene scene)
{
  seqmix_state_options options;
  seqmix_state_options_init (&options, sizeof options);
  options.dtype = scene.state_dtype;
  options.capacity = scene.on_device ? 2 * SLOTS : 0;
  seqmix_state *pool;
  RIG_REQUIRE (seqmix_state_create_with (rig->context, rig->module, 0,
                                         &options, &pool));
  for (int64_t s = 0; s < SEQUENCES; s++)
    {
      int64_t slot = slot_of (scene, s);
      if (slot >= seqmix_state_sequences (pool))
        RIG_REQUIRE (seqmix_state_resize (rig->context, pool, slot + 1));
      if (slot == SEQMIX_SKIP)
        continue;
      RIG_REQUIRE (seqmix_state_copy (rig->context, pool, &slot,
                                      rig->args.state_in, &s, 1));
      RIG_REQUIRE (seqmix_state_copy (rig->context, rig->args.state_in, &s,
                                      pool, &slot, 1));
    }
  return pool;
}

static int64_t
snapshot_after (const struct rig *rig, int64_t s)
{
  return smx_max (length_of (rig, s) * (s + 1) / SEQUENCES, 1);
}

static bool
is_all (double *values, int64_t count, double value)
{
  bool good = true;
  for (int64_t i = 0; i < count; i++)
    good &= isnan (value) ? isnan (values[i]) : values[i] == value;
  free (values);
  return good;
}

/* The tolerance is for a whole y, so its sequences are collected.  */
struct outputs
{
  double *got, *want;
  int64_t count;
};

static void
collect (seqmix_context *context, struct outputs *all, seqmix_tensor got,
         seqmix_tensor want)
{
  double *values[] = { fetch (context, &got), fetch (context, &want) };
  size_t bytes = (size_t)smx_elements (&got) * sizeof (double);
  memcpy (all->got + all->count, values[0], bytes);
  memcpy (all->want + all->count, values[1], bytes);
  all->count += smx_elements (&got);
  free (values[0]);
  free (values[1]);
}

/* A 16-bit state is rounded between tokens too, if the call is cut there.  */
static seqmix_dtype
precision_of (struct scene scene)
{
  return scene.state_dtype ? scene.state_dtype : scene.dtype;
}

static bool
judge_sequence (struct rig *rig, struct scene scene,
                const seqmix_module_args *args, int64_t s, struct outputs *all)
{
  seqmix_context *context = rig->context;
  seqmix_dtype dtype = precision_of (scene);
  int64_t length = length_of (rig, s), size = seqmix_state_size (rig->module);
  int64_t shown = scene.last_only ? 1 : length, slot = slot_of (scene, s);
  int64_t spare = snapshot_slots[s];
  seqmix_tensor y = scene.last_only ? smx_slice (args->y, 0, s, 1)
                                    : tokens_of (rig, args->y, s, 0, length);
  if (slot == SEQMIX_SKIP)
    return is_all (fetch (context, &y), smx_elements (&y), 0)
           && is_all (row_of (rig, args->state_in, spare), size, 0);
  bool good = true;
  if (scene.snapshots && length > 0)
    good = agree (rig, row_of (rig, args->state_in, spare),
                  run_alone (rig, s, snapshot_after (rig, s)), size, dtype);
  good &= agree (rig, row_of (rig, args->state_in, slot),
                 run_alone (rig, s, scene.only_reads ? 0 : length), size,
                 dtype);
  if (length == 0)
    return good && is_all (fetch (context, &y), smx_elements (&y), NAN);
  free (run_alone (rig, s, length));
  collect (context, all, y,
           tokens_of (rig, rig->args.y, s, length - shown, shown));
  return good;
}

static bool
judge (struct rig *rig, struct scene scene, const seqmix_module_args *args)
{
  bool good = true;
  struct outputs all
      = { .got = zeroed (smx_elements (&args->y), sizeof (double)),
          .want = zeroed (smx_elements (&args->y), sizeof (double)) };
  for (int64_t s = 0; s < SEQUENCES; s++)
    good &= judge_sequence (rig, scene, args, s, &all);
  return agree (rig, all.got, all.want, all.count, precision_of (scene))
         && good;
}

static struct rig *
rig_for (seqmix_context *context, struct recipe recipe, struct scene scene,
         seqmix_dtype dtype)
{
  static const int64_t offsets[] = { 0, 9, 12, 12, MOST_TOKENS };
  recipe.layer.dtype = dtype;
  recipe.B = scene.packed ? 1 : SEQUENCES;
  recipe.T = scene.packed ? MOST_TOKENS : scene.tokens;
  recipe.packed = scene.packed ? SEQUENCES : 0;
  recipe.device_offsets = scene.packed && scene.on_device;
  recipe.on_host = !scene.on_device;
  memcpy (recipe.offsets, offsets, sizeof offsets);
  struct rig *rig = rig_create (context, &recipe);
  rig_put_inputs (rig);
  return rig;
}

static bool
plays (seqmix_context *context, const struct recipe *recipe,
       struct scene scene)
{
  scene.dtype = (seqmix_dtype)recipe->layer.dtype;
  struct rig *rig = rig_for (context, *recipe, scene, SEQMIX_F32);
  struct rig *tested = rig_for (context, *recipe, scene, scene.dtype);
  int64_t snapshots[SEQUENCES * MOST_TOKENS];
  memset (snapshots, 0xff, sizeof snapshots);
  for (int64_t s = 0, start = 0; s < SEQUENCES; start += length_of (rig, s++))
    if (length_of (rig, s) > 0)
      snapshots[start + snapshot_after (rig, s) - 1] = snapshot_slots[s];
  seqmix_module_args args = tested->args;
  args.state_in = make_pool (rig, scene);
  args.state_out = scene.only_reads ? NULL : args.state_in;
  args.last_only = scene.last_only;
  args.y = allocated (context, scene.f32 ? SEQMIX_F32 : args.y.dtype, 3,
                      scene.last_only ? SHAPE (SEQUENCES, 1, args.y.shape[2])
                                      : rig->args.y.shape);
  fill (context, &args.y, 7);
  if (scene.slots)
    args.state_indices = placed (
        context,
        seqmix_host_tensor (own_slots, SEQMIX_I64, 1, SHAPE (SEQUENCES)),
        scene.on_device);
  if (scene.snapshots)
    args.snapshot_indices = placed (
        context, seqmix_host_tensor (snapshots, SEQMIX_I64, 2, args.x.shape),
        scene.on_device);
  REQUIRE (seqmix_module_forward (context, tested->module, &args, NULL));
  bool good = judge (rig, scene, &args);
  seqmix_tensor *owned[]
      = { &args.y, &args.state_indices, &args.snapshot_indices };
  for (int i = 0; i < (scene.on_device ? 3 : 1); i++)
    REQUIRE (seqmix_tensor_free (context, owned[i]));
  seqmix_state_destroy (args.state_in);
  rig_destroy (tested);
  rig_destroy (rig);
  return good;
}

static const struct scene scenes[] = {
  { .tokens = 1, .slots = true },
  { .tokens = 1, .slots = true, .on_device = true, .last_only = true },
  { .tokens = 1, .state_dtype = SEQMIX_BF16, .f32 = true },
  { .tokens = 5, .slots = true, .last_only = true, .only_reads = true },
  { .tokens = 40, .slots = true, .f32 = true },
  { .tokens = 4, .slots = true, .snapshots = true, .on_device = true },
  { .tokens = 3, .slots = true, .snapshots = true, .state_dtype = SEQMIX_F16 },
  { .tokens = 150, .last_only = true, .f32 = true },
  { .tokens = 150, .last_only = true, .only_reads = true },
  { .tokens = 150, .slots = true, .only_reads = true, .on_device = true },
  { .tokens = 150, .slots = true, .snapshots = true },
  { .packed = true, .last_only = true, .f32 = true },
  { .packed = true, .slots = true, .last_only = true, .on_device = true },
  { .packed = true, .slots = true, .state_dtype = SEQMIX_BF16 },
  { .packed = true, .slots = true, .snapshots = true, .on_device = true },
};

/* Steps of a batch that changes its order, and now and then skips one, while
   the workspace and the state move.  On CUDA most are replays.  */
static bool
repeats (seqmix_context *context, const struct recipe *recipe)
{
  struct scene scene = { .tokens = 24, .slots = true, .on_device = true };
  scene.dtype = (seqmix_dtype)recipe->layer.dtype;
  struct rig *rig = rig_for (context, *recipe, scene, SEQMIX_F32);
  struct rig *tested = rig_for (context, *recipe, scene, scene.dtype);
  seqmix_module_args all = tested->args, args = all;
  all.state_in = args.state_in = args.state_out = make_pool (rig, scene);
  all.y = allocated (context, all.y.dtype, 3, all.y.shape);
  int64_t order[SEQUENCES];
  args.state_indices
      = seqmix_host_tensor (order, SEQMIX_I64, 1, SHAPE (SEQUENCES));
  for (int64_t call = 0; call < 2 * scene.tokens; call++)
    {
      /* Each token takes two calls, which have half of the sequences each.  */
      for (int64_t s = 0; s < SEQUENCES; s++)
        order[s] = (s + call / 2) % 2 == call % 2 ? own_slots[s] : SEQMIX_SKIP;
      args.x = smx_slice (all.x, 1, call / 2, 1);
      args.y = smx_slice (tested->args.y, 1, call % 2, 1);
      REQUIRE (seqmix_module_forward (context, tested->module, &args, NULL));
      for (int64_t s = 0; s < SEQUENCES; s++)
        {
          seqmix_tensor from = smx_slice (args.y, 0, s, 1);
          seqmix_tensor to = tokens_of (rig, all.y, s, call / 2, 1);
          if (order[s] != SEQMIX_SKIP)
            REQUIRE (seqmix_copy (context, &to, &from));
        }
      if (call == 11)
        REQUIRE (seqmix_workspace_release (context));
      if (call == 23)
        REQUIRE (
            seqmix_state_resize (context, args.state_in, INT64_C (3) * SLOTS));
    }
  bool good = true;
  good &= judge (rig, scene, &all);
  REQUIRE (seqmix_tensor_free (context, &all.y));
  seqmix_state_destroy (args.state_in);
  rig_destroy (tested);
  rig_destroy (rig);
  return good;
}

/* A lone layer, a model of series, or one of tokens.  */
static struct recipe
recipe_for (int form, seqmix_dtype dtype, size_t variant)
{
  struct recipe recipe = plain_recipe_of (form, dtype, variant % 3 ? 2 : 0);
  recipe.layer.width = recipe.model.outputs = 16;
  recipe.layer.eps = 1e-2; /* or the norm of a head magnifies its rounding */
  if (form != SEQMIX_MIXER_MAMBA1)
    recipe.layer.head_size = 8;
  if (!is_delta_mixer ((seqmix_mixer)recipe.layer.mixer))
    recipe.layer.state_size = 8;
  if (variant % 3 < 2)
    return recipe;
  recipe = with_extras (recipe, 7);
  recipe.model.vocabulary
      = 100; /* one token's logits are then a fair sample */
  return recipe;
}

static void
test_form (seqmix_context *const contexts[2], const seqmix_device_info *device,
           int form, seqmix_dtype dtype)
{
  bool good = true;
  for (size_t i = 0; i < 2 * SMX_COUNT_OF (scenes); i++)
    {
      struct recipe recipe = recipe_for (form, dtype, i + (size_t)form);
      bool played = plays (contexts[i % 2], &recipe, scenes[i / 2]);
      if (!played)
        tap_note ("scene %zu%s", i / 2, i % 2 ? ", in parts" : "");
      good &= played;
    }
  tap_ok (good, "%s %s %s: slots, snapshots and outputs, whole and in parts",
          device->name, seqmix_dtype_name (dtype), mixer_name (form));
  struct recipe recipe = recipe_for (form, dtype, (size_t)form);
  tap_ok (repeats (contexts[0], &recipe), "%s %s %s: repeated steps",
          device->name, seqmix_dtype_name (dtype), mixer_name (form));
}

/* A capture of the second, as a caller's graph, could not allocate.  */
static void
test_second_step (const seqmix_device_info *device)
{
  seqmix_context *context = tap_context (device->name);
  struct recipe recipe = plain_recipe_of (SEQMIX_MIXER_MAMBA2, SEQMIX_F32, 2);
  recipe.in_place = true;
  recipe.T = 2;
  recipe.layout = RIG_REVERSED; /* so that x and y are copied */
  struct rig *rig = rig_create (context, &recipe);
  rig_forward (rig, false);
  int64_t held = seqmix_workspace_held (context);
  rig_forward (rig, false);
  tap_ok (seqmix_workspace_held (context) == held,
          "%s: a second step needs no more workspace than the first",
          device->name);
  rig_destroy (rig);
  seqmix_context_destroy (context);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.activation_bytes = 1;
  seqmix_context *contexts[]
      = { context, tap_context_with (device->name, options) };
  /* Elsewhere, building each mixer's kernels takes long.  */
  bool is_quick = device->is_gpu || !strstr (device->name, "opencl");
  for (int form = 1; form <= (is_quick ? RIG_LAST_FORM : 1); form++)
    for (seqmix_dtype dtype = SEQMIX_F32; dtype <= SEQMIX_BF16; dtype++)
      if (supports (device, dtype))
        test_form (contexts, device, form, dtype);
  seqmix_context_destroy (contexts[1]);
  test_second_step (device);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
