#include "rig.h"

#include <stdlib.h>

static const struct
{
  const char *name;
  const struct smx_operator *scan;
} mixers[] = {
  [SEQMIX_MIXER_MAMBA2] = { "mamba2", &smx_mamba2_scan_operator },
  [SEQMIX_MIXER_MAMBA3] = { "mamba3", &smx_mamba3_scan_operator },
  [SEQMIX_MIXER_KDN] = { "kdn", &smx_kdn_scan_operator },
  [SEQMIX_MIXER_GDN] = { "gdn", &smx_delta_scan_operator },
  [SEQMIX_MIXER_KDA] = { "kda", &smx_delta_scan_operator },
  [SEQMIX_MIXER_MAMBA1] = { "mamba1", &smx_mamba1_scan_operator },
  [RIG_MIMO] = { "mimo", NULL },
  [RIG_ISOTROPIC] = { "isotropic", NULL },
};

const char *
mixer_name (seqmix_mixer mixer)
{
  return mixers[mixer].name;
}

struct recipe
plain_recipe (seqmix_dtype dtype, int64_t blocks)
{
  return plain_recipe_of (SEQMIX_MIXER_MAMBA2, dtype, blocks);
}

struct recipe
plain_recipe_of (seqmix_mixer mixer, seqmix_dtype dtype, int64_t blocks)
{
  struct recipe recipe = { .B = 2, .T = 9, .carried = true };
  seqmix_layer_config_init (&recipe.layer, sizeof recipe.layer);
  recipe.layer.mimo_rank = (int)mixer == RIG_MIMO ? 3 : 0;
  recipe.layer.isotropic = (int)mixer == RIG_ISOTROPIC;
  if (mixer > RIG_LAST_MIXER)
    mixer = recipe.layer.isotropic ? SEQMIX_MIXER_KDN : SEQMIX_MIXER_MAMBA3;
  recipe.layer.mixer = mixer;
  recipe.layer.dtype = dtype;
  recipe.layer.width = 12;
  if (mixer != SEQMIX_MIXER_MAMBA1)
    recipe.layer.head_size = 6;
  if (!is_delta_mixer (mixer))
    recipe.layer.state_size = recipe.layer.mimo_rank ? 6 : 5;
  seqmix_model_config_init (&recipe.model, sizeof recipe.model);
  recipe.model.blocks = blocks;
  recipe.model.inputs = 3;
  recipe.model.outputs = 2;
  return recipe;
}

static void
draw_mamba1 (struct trial_random *random, seqmix_layer_config *layer)
{
  layer->inner_size = trial_integer (random, 9, 40);
  layer->state_size = trial_integer (random, 5, 20);
  layer->dt_rank = trial_integer (random, 5, 9);
  layer->conv_width = trial_integer (random, 1, 5);
  layer->conv_bias = trial_chance (random, 0.5);
  layer->in_proj_bias = trial_chance (random, 0.5);
  layer->out_proj_bias = trial_chance (random, 0.5);
  int64_t norms = trial_integer (random, 0, 2);
  layer->inner_eps = norms ? trial_log_uniform (random, 1e-4, 1e-1) : 0;
  layer->inner_norm_weights = norms == 2;
}

static void
draw_mamba2 (struct trial_random *random, seqmix_layer_config *layer)
{
  layer->conv_width = trial_integer (random, 1, 5);
  layer->conv_bias = trial_chance (random, 0.5);
  int64_t convention = trial_integer (random, 0, 2);
  layer->norm_groups = convention > 0;
  layer->gate_first = convention < 2;
}

static void
draw_mamba3 (struct trial_random *random, seqmix_layer_config *layer)
{
  /* The norm of fewer numbers magnifies their rounding when all are small.  */
  layer->state_size += 3;
  layer->rotary_pairs = trial_integer (random, -1, layer->state_size / 2);
  layer->output_norm = trial_chance (random, 0.5);
  if (trial_chance (random, 0.5))
    layer->a_activation = SEQMIX_ACTIVATION_HEAVY_TAIL;
  if (trial_chance (random, 0.5))
    return;
  layer->mimo_rank = trial_integer (random, 1, 4);
  layer->state_size += layer->state_size % 2;
}

static void
draw_kdn (struct trial_random *random, seqmix_layer_config *layer)
{
  layer->heads = trial_integer (random, 1, 3);
  layer->head_size = trial_integer (random, 5, 12);
  layer->conv_width = trial_integer (random, 1, 5);
  /* A head's first output is q.kappa times v.  Where that product is near 0,
     a norm with a smaller eps magnifies its rounding.  */
  layer->eps = trial_log_uniform (random, 1e-3, 1e-1);
  layer->isotropic = trial_chance (random, 0.4);
  if (trial_chance (random, 0.5))
    layer->value_size = trial_integer (random, 5, 12);
  if (trial_chance (random, 0.5))
    return;
  layer->omega_min = trial_log_uniform (random, 0.01, 1);
  layer->r_min = trial_log_uniform (random, 0.01, 1);
  layer->info_scale = trial_log_uniform (random, 0.5, 20);
  layer->scale = trial_log_uniform (random, 0.1, 1);
}

static void
draw_deltanet (struct trial_random *random, seqmix_layer_config *layer)
{
  bool is_kda = layer->mixer == SEQMIX_MIXER_KDA;
  layer->key_heads = trial_integer (random, 1, 2);
  layer->heads = layer->key_heads * trial_integer (random, 1, 2);
  layer->head_size = trial_integer (random, 5, 12);
  layer->value_size = trial_integer (random, 5, 12);
  layer->eps = trial_log_uniform (random, 1e-3, 1e-1); /* as for KDN */
  layer->beta_max = (double)trial_integer (random, 1, 2);
  layer->layout = trial_integer (random, 0, 2);
  if (is_kda && layer->layout)
    layer->layout += SEQMIX_LAYOUT_KIMI_LINEAR - 1;
  layer->converted = (is_kda || !layer->layout) && trial_chance (random, 0.3);
  layer->omit_conv = !layer->layout && trial_chance (random, 0.3);
  if (!layer->omit_conv)
    layer->conv_width = trial_integer (random, 1, 5);
  if (is_kda && trial_chance (random, 0.5))
    layer->decay_bound = trial_uniform (random, 1, 5);
  if (!is_kda && trial_chance (random, 0.3))
    layer->gate_activation = SEQMIX_ACTIVATION_SIGMOID;
  layer->omit_gate = !is_kda && !layer->layout && trial_chance (random, 0.3);
}

static void
draw_layer (struct trial_random *random, seqmix_layer_config *layer)
{
  layer->width = trial_integer (random, 7, 20);
  if (layer->mixer == SEQMIX_MIXER_MAMBA1)
    {
      draw_mamba1 (random, layer);
      return;
    }
  if (is_delta_mixer ((seqmix_mixer)layer->mixer))
    {
      (layer->mixer == SEQMIX_MIXER_KDN ? draw_kdn : draw_deltanet) (random,
                                                                     layer);
      return;
    }
  layer->groups = trial_integer (random, 1, 2);
  layer->heads = layer->groups * trial_integer (random, 2, 3);
  layer->head_size = trial_integer (random, 4, 9);
  layer->state_size = trial_integer (random, 1, 9);
  layer->in_proj_bias = trial_chance (random, 0.5);
  layer->out_proj_bias = trial_chance (random, 0.5);
  layer->d_per_channel = trial_chance (random, 0.5);
  layer->eps = trial_log_uniform (random, 1e-6, 1e-2);
  if (layer->mixer == SEQMIX_MIXER_MAMBA2)
    draw_mamba2 (random, layer);
  else
    draw_mamba3 (random, layer);
}

struct recipe
random_recipe (seqmix_mixer mixer, seqmix_dtype dtype, uint64_t seed,
               int64_t most_tokens)
{
  struct trial_random random = { seed };
  struct recipe recipe = plain_recipe_of (mixer, dtype, (int64_t)(seed % 3));
  recipe.layer.seed = (int64_t)seed;
  draw_layer (&random, &recipe.layer);
  recipe.model.inputs = trial_integer (&random, 1, 9);
  recipe.model.outputs = trial_integer (&random, 1, 9);
  recipe.B = trial_integer (&random, 1, 3);
  recipe.T = trial_chance (&random, 0.15)
                 ? 1
                 : trial_integer (&random, 2, most_tokens);
  if (recipe.B == 1 && trial_chance (&random, 0.7))
    {
      recipe.packed = trial_integer (&random, 1, 5);
      for (int64_t s = 1; s < recipe.packed; s++)
        recipe.offsets[s]
            = trial_integer (&random, recipe.offsets[s - 1], recipe.T);
      recipe.offsets[recipe.packed] = recipe.T;
      recipe.device_offsets = seed % 2;
    }
  recipe.carried = trial_chance (&random, 0.7);
  recipe.in_place = trial_chance (&random, 0.5);
  recipe.on_host = trial_chance (&random, 0.3);
  recipe.layout = (enum rig_layout) (seed % RIG_LAYOUTS);
  return recipe;
}

struct recipe
with_extras (struct recipe recipe, int variant)
{
  seqmix_model_config *model = &recipe.model;
  model->blocks = smx_max (model->blocks, 1);
  model->mlp_width = variant & 1 ? 9 + recipe.layer.seed % 10 : 0;
  if (variant & 2)
    {
      model->inputs = model->outputs = 0;
      model->vocabulary = 7 + recipe.layer.seed % 30;
      model->tied_head = variant >> 2 & 1;
    }
  return recipe;
}

void
note_recipe (const struct recipe *recipe)
{
  const seqmix_layer_config *layer = &recipe->layer;
  tap_note (
      "%s, seed %d: blocks %d, B %d, T %d, D %d, H %d, P %d, N %d, G %d, "
      "W %d, R %d, packed %d, carried %d, layout %d",
      mixer_name ((seqmix_mixer)layer->mixer), (int)layer->seed,
      (int)recipe->model.blocks, (int)recipe->B, (int)recipe->T,
      (int)layer->width, (int)layer->heads, (int)layer->head_size,
      (int)layer->state_size, (int)layer->groups, (int)layer->conv_width,
      (int)layer->rotary_pairs, (int)recipe->packed, recipe->carried,
      recipe->layout);
}

seqmix_status
create_module (seqmix_context *context, const struct recipe *recipe,
               seqmix_module **module)
{
  if (recipe->model.blocks == 0)
    return seqmix_layer_create (context, &recipe->layer, module);
  if (recipe->model.mixers == 0)
    return seqmix_model_create (context, &recipe->model, &recipe->layer,
                                module);
  const seqmix_layer_config layers[]
      = { recipe->layer, recipe->others[0], recipe->others[1] };
  return seqmix_model_create_mixed (context, &recipe->model, layers, module);
}

/* Adds an array shaped LIKE to a bundle and to that of its gradients.  */
static void
add_array (struct bundle *bundle, struct bundle *gradients, const char *name,
           const seqmix_tensor *like)
{
  if (bundle->count == SMX_COUNT_OF (bundle->items))
    tap_bail_out ("the model has more arrays than a bundle holds");
  struct bundle *both[] = { bundle, gradients };
  for (int i = 0; i < 2; i++)
    {
      double *values = zeroed (smx_elements (like), sizeof *values);
      both[i]->items[both[i]->count++]
          = (struct array){ name,
                            seqmix_host_tensor (values, SEQMIX_F64, like->rank,
                                                like->shape),
                            smx_elements (like),
                            values,
                            false,
                            0 };
    }
}

/* Multiples of 2^-20 with 8 bits are exact in f16 too.  */
static void
add_noise (const struct rig *rig, struct array *array, double deviation,
           struct trial_random *random)
{
  for (int64_t i = 0; i < array->count; i++)
    {
      double value = array->values[i] + deviation * trial_normal (random);
      value = round (value * 0x1p20) * 0x1p-20;
      array->values[i] = rig->recipe.f16_values
                             ? smx_from_f16 (smx_to_f16 ((float)value))
                             : smx_from_bf16 (smx_to_bf16 ((float)value));
    }
}

static void
add_states (struct rig *rig)
{
  const struct recipe *recipe = &rig->recipe;
  int64_t S = recipe->packed ? recipe->packed : recipe->B;
  seqmix_module_args *both[] = { &rig->args, &rig->grads };
  for (int i = 0; i < 2; i++)
    {
      RIG_REQUIRE (seqmix_state_create (rig->context, rig->module, S,
                                        &both[i]->state_in));
      both[i]->state_out = both[i]->state_in;
      if (!recipe->in_place)
        RIG_REQUIRE (seqmix_state_create (rig->context, rig->module, S,
                                          &both[i]->state_out));
    }
  const char *name;
  for (; (name = seqmix_state_name (rig->args.state_in, rig->states));
       rig->states++)
    {
      seqmix_tensor view;
      RIG_REQUIRE (
          seqmix_state_tensor (rig->context, rig->args.state_in, name, &view));
      add_array (&rig->inputs, &rig->d_inputs, name, &view);
      add_array (&rig->outputs, &rig->d_outputs, name, &view);
      rig->outputs.items[rig->outputs.count - 1].on_circle
          = strstr (name, "phase") != NULL;
    }
}

/* The initial values are moved, since many of them are 1.  */
static void
add_parameters (struct rig *rig, struct trial_random *random)
{
  const char *name;
  for (int i = 0; (name = seqmix_module_parameter_name (rig->module, i)); i++)
    {
      seqmix_tensor view;
      RIG_REQUIRE (
          seqmix_module_parameter (rig->context, rig->module, name, &view));
      add_array (&rig->inputs, &rig->d_inputs, name, &view);
      struct array *array = &rig->inputs.items[rig->inputs.count - 1];
      RIG_REQUIRE (seqmix_copy (rig->context, &array->view, &view));
      /* Not the last bits, which differ between f32 and f64.  */
      for (int64_t j = 0; j < array->count; j++)
        array->values[j] = round ((float)array->values[j] * 256.0) / 256;
      add_noise (rig, array,
                 view.rank == 1 || strstr (name, "_bias") ? 0.2 : 0.01,
                 random);
    }
}

/* A variance of 0 would mean a new sequence, and has no slope.  */
static void
make_positive (struct array *variance)
{
  for (int64_t i = 0; i < variance->count; i++)
    variance->values[i] = fmax (fabs (variance->values[i]), 0.125);
}

void
rig_put_offsets (struct rig *rig)
{
  seqmix_tensor offsets = seqmix_host_tensor (rig->recipe.offsets, SEQMIX_I64,
                                              1, rig->args.offsets.shape);
  if (rig->recipe.packed)
    RIG_REQUIRE (seqmix_copy (rig->context, &rig->args.offsets, &offsets));
}

struct rig *
rig_create (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *rig = zeroed (1, sizeof *rig);
  rig->context = context;
  rig->recipe = *recipe;
  rig->outputs.scan = rig->d_inputs.scan = mixers[recipe->layer.mixer].scan;
  RIG_REQUIRE (create_module (context, recipe, &rig->module));
  RIG_REQUIRE (seqmix_tape_create (context, &rig->tape));
  seqmix_module_args_init (&rig->args, sizeof rig->args);
  seqmix_module_args_init (&rig->grads, sizeof rig->grads);
  if (recipe->packed)
    rig->args.offsets = seqmix_host_tensor (rig->recipe.offsets, SEQMIX_I64, 1,
                                            (int64_t[]){ recipe->packed + 1 });
  if (recipe->packed && recipe->device_offsets)
    {
      RIG_REQUIRE (seqmix_tensor_allocate (context, SEQMIX_I64, 1,
                                           (int64_t[]){ recipe->packed + 1 },
                                           &rig->args.offsets));
      rig_put_offsets (rig);
    }

  bool model = recipe->model.blocks > 0;
  int64_t inputs = model ? recipe->model.inputs : recipe->layer.width;
  int64_t outputs = model ? recipe->model.outputs + recipe->model.vocabulary
                          : recipe->layer.width;
  rig->args.x = (rig->x = tokens_create (context, recipe, inputs)).view;
  rig->args.y = (rig->y = tokens_create (context, recipe, outputs)).view;
  rig->grads.x = (rig->dx = tokens_create (context, recipe, inputs)).view;
  rig->grads.y = (rig->dy = tokens_create (context, recipe, outputs)).view;
  add_array (&rig->inputs, &rig->d_inputs, "x", &rig->args.x);
  add_array (&rig->outputs, &rig->d_outputs, "y", &rig->args.y);
  if (recipe->model.vocabulary)
    {
      rig->ids = zeroed (recipe->B * recipe->T, sizeof *rig->ids);
      rig->args.x
          = seqmix_host_tensor (rig->ids, SEQMIX_I64, 2, rig->x.view.shape);
      rig->grads.x = (seqmix_tensor){ 0 };
    }
  if (recipe->carried)
    add_states (rig);

  struct trial_random random = { (uint64_t)recipe->layer.seed + 1 };
  add_parameters (rig, &random);
  for (int i = 0; i <= rig->states; i++)
    {
      add_noise (rig, &rig->inputs.items[i], i == 0 ? 1 : 0.5, &random);
      add_noise (rig, &rig->d_outputs.items[i], i == 0 ? 1 : 0.5, &random);
      if (strstr (rig->inputs.items[i].name, "variance"))
        make_positive (&rig->inputs.items[i]);
    }
  return rig;
}

void
rig_destroy (struct rig *rig)
{
  struct bundle *bundles[]
      = { &rig->inputs, &rig->outputs, &rig->d_inputs, &rig->d_outputs };
  struct tokens *tokens[] = { &rig->x, &rig->y, &rig->dx, &rig->dy };
  for (int i = 0; i < 4; i++)
    {
      for (int j = 0; j < bundles[i]->count; j++)
        free (bundles[i]->items[j].values);
      tokens_destroy (rig->context, tokens[i]);
    }
  if (rig->recipe.device_offsets)
    RIG_REQUIRE (seqmix_tensor_free (rig->context, &rig->args.offsets));
  seqmix_module_destroy (rig->module);
  seqmix_tape_destroy (rig->tape);
  if (!rig->recipe.in_place)
    {
      seqmix_state_destroy (rig->args.state_out);
      seqmix_state_destroy (rig->grads.state_out);
    }
  seqmix_state_destroy (rig->args.state_in);
  seqmix_state_destroy (rig->grads.state_in);
  free (rig->ids);
  free (rig);
}

/* Moves the first array of BUNDLE, and its states.  */
static void
transfer (struct rig *rig, struct bundle *bundle, seqmix_tensor view,
          const seqmix_state *state, bool to_device)
{
  for (int i = 0; i <= rig->states; i++)
    {
      const struct array *array = &bundle->items[i];
      if (i > 0)
        RIG_REQUIRE (
            seqmix_state_tensor (rig->context, state, array->name, &view));
      RIG_REQUIRE (to_device
                       ? seqmix_copy (rig->context, &view, &array->view)
                       : seqmix_copy (rig->context, &array->view, &view));
    }
}

void
rig_put_inputs (struct rig *rig)
{
  transfer (rig, &rig->inputs, rig->x.view, rig->args.state_in, true);
  struct trial_random random = { (uint64_t)rig->recipe.layer.seed };
  for (int64_t i = 0; rig->ids && i < smx_elements (&rig->args.x); i++)
    rig->ids[i] = trial_integer (&random, 0, rig->recipe.model.vocabulary - 1);
  for (int i = rig->states + 1; i < rig->inputs.count; i++)
    RIG_REQUIRE (seqmix_module_set_parameter (rig->context, rig->module,
                                              rig->inputs.items[i].name,
                                              &rig->inputs.items[i].view));
}

void
rig_get_outputs (struct rig *rig)
{
  transfer (rig, &rig->outputs, rig->y.view, rig->args.state_out, false);
}

void
rig_put_d_outputs (struct rig *rig)
{
  transfer (rig, &rig->d_outputs, rig->dy.view, rig->grads.state_out, true);
}

void
rig_get_d_inputs (struct rig *rig)
{
  transfer (rig, &rig->d_inputs, rig->dx.view, rig->grads.state_in, false);
  for (int i = rig->states + 1; i < rig->inputs.count; i++)
    {
      const struct array *array = &rig->d_inputs.items[i];
      seqmix_tensor view;
      RIG_REQUIRE (seqmix_module_gradient (rig->context, rig->module,
                                           array->name, &view));
      RIG_REQUIRE (seqmix_copy (rig->context, &array->view, &view));
    }
}

void
rig_forward (struct rig *rig, bool taped)
{
  rig_put_inputs (rig);
  RIG_REQUIRE (seqmix_module_forward (rig->context, rig->module, &rig->args,
                                      taped ? rig->tape : NULL));
  rig_get_outputs (rig);
}

void
rig_backward (struct rig *rig)
{
  rig_put_d_outputs (rig);
  RIG_REQUIRE (seqmix_module_backward (rig->context, rig->module, rig->tape,
                                       &rig->grads));
  rig_get_d_inputs (rig);
}

double
value_near (const struct array *array, const struct array *other, int64_t i)
{
  double value = array->values[i], anchor = other->values[i];
  return array->on_circle ? anchor + remainder (value - anchor, 2 * M_PI)
                          : value;
}

static double
error_of (const struct array *got, const struct array *want)
{
  double *nearest = zeroed (got->count, sizeof *nearest);
  for (int64_t i = 0; i < got->count; i++)
    nearest[i] = value_near (got, want, i);
  double error = trial_error (nearest, want->values, got->count);
  free (nearest);
  return error;
}

/* Moves each value to a random one of the numbers that round to it.  */
static void
unround (struct array *array, seqmix_dtype dtype, struct trial_random *random)
{
  int bits = dtype == SEQMIX_BF16 ? 8 : 11;
  for (int64_t i = 0; i < array->count; i++)
    if (array->values[i] != 0)
      array->values[i] += ldexp (trial_uniform (random, -1, 1),
                                 ilogb (array->values[i]) - bits);
}

void
rig_measure_rounding (struct rig *rig, seqmix_dtype dtype)
{
  const int draws = 16;
  struct trial_random random = { (uint64_t)rig->recipe.layer.seed };
  for (int draw = 0; draw < draws; draw++)
    {
      struct rig *moved = rig_create (rig->context, &rig->recipe);
      unround (moved->inputs.items, dtype, &random);
      unround (moved->d_outputs.items, dtype, &random);
      for (int i = rig->states + 1; i < rig->inputs.count; i++)
        if (moved->inputs.items[i].view.rank == 2
            && strstr (moved->inputs.items[i].name, "weight"))
          unround (&moved->inputs.items[i], dtype, &random);
      rig_forward (moved, true);
      rig_backward (moved);
      for (int i = 0; i < rig->d_inputs.count; i++)
        {
          struct array *exact = &rig->d_inputs.items[i];
          exact->rounding_error
              = fmax (exact->rounding_error,
                      error_of (&moved->d_inputs.items[i], exact));
        }
      rig_destroy (moved);
    }
}

bool
bundles_agree (const struct bundle *got, const struct bundle *want,
               seqmix_dtype dtype, bool are_gradients)
{
  bool agree = got->count == want->count;
  for (int i = 0; i < got->count && i < want->count; i++)
    {
      const struct array *array = &got->items[i];
      if (array->count == 0)
        continue;
      double error = error_of (array, &want->items[i]);
      double allowed = trial_module_tolerance (got->scan, dtype, are_gradients,
                                               array->count);
      if (error <= fmax (allowed, want->items[i].rounding_error))
        continue;
      tap_note ("%s%s: error %.3g, allowed %.3g",
                are_gradients ? "the gradient of " : "", array->name, error,
                allowed);
      agree = false;
    }
  return agree;
}

bool
bundles_equal (const struct bundle *a, const struct bundle *b)
{
  bool equal = a->count == b->count;
  for (int i = 0; equal && i < a->count; i++)
    for (int64_t j = 0; j < a->items[i].count; j++)
      equal &= a->items[i].values[j] == b->items[i].values[j];
  return equal;
}
