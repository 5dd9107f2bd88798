/* On the oracle: gradients against central differences, and the model against
   its formula, written here with lone layers.  */

#include <stdio.h>
#include <stdlib.h>

#include "rig.h"

/* The sum of each output times its gradient.  A phase is taken in the turn
   nearest to its value in CENTRE, so that it does not jump.  */
static double
objective (struct rig *rig, const struct bundle *centre)
{
  rig_forward (rig, false);
  double sum = 0;
  for (int i = 0; i < rig->outputs.count; i++)
    for (int64_t j = 0; j < rig->outputs.items[i].count; j++)
      sum += value_near (&rig->outputs.items[i], &centre->items[i], j)
             * rig->d_outputs.items[i].values[j];
  return sum;
}

static double
slope_at (struct rig *rig, const struct bundle *centre, double *value,
          double step)
{
  const double start = *value;
  *value = start + step;
  double above = objective (rig, centre);
  *value = start - step;
  double below = objective (rig, centre);
  *value = start;
  return (above - below) / (2 * step);
}

static bool
is_close (double got, double want)
{
  return fabs (got - want) <= 1e-6 * fmax (fabs (want), 0.1);
}

/* Tries the two ends of every input, and elements spread between them.  */
static bool
gradients_match (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *rig = rig_create (context, recipe);
  struct rig *centre = rig_create (context, recipe);
  rig->args.dropout_seed = centre->args.dropout_seed = 1;
  rig_forward (rig, true);
  rig_backward (rig);
  rig_forward (centre, false);
  bool good = true;
  for (int i = 0; i < rig->inputs.count; i++)
    {
      const struct array *input = &rig->inputs.items[i];
      int64_t tries = smx_min (input->count, 12);
      for (int64_t k = 0; k < tries; k++)
        {
          int64_t j = k * (input->count - 1) / smx_max (tries - 1, 1);
          double *value = &input->values[j];
          double want = slope_at (rig, &centre->outputs, value, 1e-5);
          double got = rig->d_inputs.items[i].values[j];
          /* Richardson's extrapolation, for where the curvature is high.  */
          if (!is_close (got, want))
            want += (want - slope_at (rig, &centre->outputs, value, 2e-5)) / 3;
          if (is_close (got, want))
            continue;
          tap_note ("%s[%d]: %.9g, but the slope is %.9g", input->name, (int)j,
                    got, want);
          good = false;
        }
    }
  if (!good)
    note_recipe (recipe);
  rig_destroy (centre);
  rig_destroy (rig);
  return good;
}

static const double *
input_named (const struct rig *rig, const char *prefix, const char *name)
{
  char whole[160];
  snprintf (whole, sizeof whole, "%s%s", prefix, name);
  for (int i = 0; i < rig->inputs.count; i++)
    if (strcmp (rig->inputs.items[i].name, whole) == 0)
      return rig->inputs.items[i].values;
  tap_note ("the model lacks %s", whole);
  exit (EXIT_FAILURE);
}

static void
project (const struct rig *model, const char *name, const double *x,
         int64_t inputs, double *y, int64_t outputs)
{
  const double *weight = input_named (model, name, ".weight");
  const double *bias = input_named (model, name, ".bias");
  for (int64_t t = 0; t < model->recipe.B * model->recipe.T; t++)
    for (int64_t o = 0; o < outputs; o++)
      {
        y[t * outputs + o] = bias[o];
        for (int64_t i = 0; i < inputs; i++)
          y[t * outputs + o] += weight[o * inputs + i] * x[t * inputs + i];
      }
}

static void
normalize (const struct recipe *recipe, const double *h, const double *weight,
           double *normed)
{
  int64_t D = recipe->layer.width;
  for (int64_t t = 0; t < recipe->B * recipe->T; t++, h += D, normed += D)
    {
      double mean_square = 0;
      for (int64_t d = 0; d < D; d++)
        mean_square += h[d] * h[d] / (double)D;
      for (int64_t d = 0; d < D; d++)
        normed[d] = h[d] / sqrt (mean_square + recipe->layer.eps) * weight[d];
    }
}

static bool
model_follows_formula (seqmix_context *context, struct recipe recipe)
{
  struct rig *model = rig_create (context, &recipe);
  rig_forward (model, false);
  recipe.model.blocks = 0;
  struct rig *layer = rig_create (context, &recipe);
  struct array *x = &layer->inputs.items[0], *y = &model->outputs.items[0];
  double *h = zeroed (x->count, sizeof *h);
  double *want = zeroed (y->count, sizeof *want);

  project (model, "input_proj", input_named (model, "", "x"),
           recipe.model.inputs, h, recipe.layer.width);
  for (int block = 0; block < model->recipe.model.blocks; block++)
    {
      char prefix[48];
      snprintf (prefix, sizeof prefix, "backbone.layers.%d.", block);
      normalize (&recipe, h, input_named (model, prefix, "norm.weight"),
                 x->values);
      snprintf (prefix, sizeof prefix, "backbone.layers.%d.mixer.", block);
      for (struct array *to = x + 1; to < x + layer->inputs.count; to++)
        memcpy (to->values, input_named (model, prefix, to->name),
                (size_t)to->count * sizeof (double));
      rig_forward (layer, false);
      for (int64_t i = 0; i < x->count; i++)
        h[i] += layer->outputs.items[0].values[i];
    }
  normalize (&recipe, h, input_named (model, "backbone.", "norm_f.weight"),
             x->values);
  project (model, "output_proj", x->values, recipe.layer.width, want,
           recipe.model.outputs);

  bool good = trial_error (y->values, want, y->count) < 1e-12;
  free (h);
  free (want);
  rig_destroy (layer);
  rig_destroy (model);
  return good;
}

static void
test_recipe (seqmix_context *oracle, seqmix_mixer mixer, uint64_t seed)
{
  struct recipe recipe = random_recipe (mixer, SEQMIX_F64, seed, 7);
  if (seed % 4 == 0 && mixer == SEQMIX_MIXER_MAMBA2)
    {
      recipe.layer.dt_min = 0.004;
      recipe.layer.dt_max = 0.03;
    }
  else if (seed % 4 == 0 && mixer == SEQMIX_MIXER_MAMBA3)
    recipe.layer.a_floor = 0.7;
  tap_ok (gradients_match (oracle, &recipe),
          "seed %d: a %s %s's gradients are its slopes", (int)seed,
          mixer_name (mixer), recipe.model.blocks ? "model" : "layer");
  if (recipe.model.blocks)
    tap_ok (model_follows_formula (oracle, recipe),
            "seed %d: the %s model follows its formula", (int)seed,
            mixer_name (mixer));
}

int
main (void)
{
  seqmix_context *oracle = tap_context ("oracle");
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_MIXER; mixer++)
    for (uint64_t seed = 0; seed < (mixer <= SEQMIX_MIXER_KDN ? 18 : 6);
         seed++)
      test_recipe (oracle, mixer, seed);
  for (int variant = 1; variant < 8; variant += variant == 3 ? 3 : 1)
    {
      struct recipe recipe = with_extras (
          random_recipe (1 + variant % RIG_LAST_MIXER, SEQMIX_F64,
                         3 * (uint64_t)variant + 2, 7),
          variant);
      recipe.model.dropout = variant % 2 * 0.25;
      tap_ok (gradients_match (oracle, &recipe),
              "the gradients of a model of %s%s%s are its slopes",
              recipe.model.vocabulary ? "tokens" : "series",
              recipe.model.tied_head ? ", tied" : "",
              recipe.model.mlp_width ? ", with MLPs and dropout" : "");
    }
  seqmix_context_destroy (oracle);
  return tap_done ();
}
