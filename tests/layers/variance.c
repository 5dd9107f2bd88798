/* Where the variance of a KDN layer starts.  */

#include "rig.h"

static struct array *
named (struct bundle *bundle, const char *name)
{
  struct array *array = bundle->items;
  while (strcmp (array->name, name) != 0)
    array++;
  return array;
}

/* Zeroes the states of the first COUNT sequences.  */
static void
renew (struct rig *rig, int64_t count)
{
  for (int i = 1; i <= rig->states; i++)
    {
      struct array *state = &rig->inputs.items[i];
      for (int64_t j = 0; j < count * state->view.strides[0]; j++)
        state->values[j] = 0;
    }
}

static bool
zeros_are_no_state (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *rig = rig_create (context, recipe);
  renew (rig, rig->inputs.items[1].view.shape[0]);
  rig_forward (rig, true);
  rig_backward (rig);

  struct rig *want = rig_create (context, recipe);
  seqmix_module_args args = want->args;
  args.state_in = NULL;
  rig_put_inputs (want);
  tap_require (context, seqmix_module_forward (context, want->module, &args,
                                               want->tape));
  rig_get_outputs (want);
  rig_backward (want);
  bool good = bundles_equal (&rig->outputs, &want->outputs)
              && bundles_equal (&rig->d_inputs, &want->d_inputs);
  rig_destroy (want);
  rig_destroy (rig);
  return good;
}

/* Against a run that is given the first sequence's variance by its formula,
   and the chain rule.  */
static bool
one_is_new (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *rig = rig_create (context, recipe);
  renew (rig, 1);
  rig_forward (rig, true);
  rig_backward (rig);

  const char *name = "initial_precision_param";
  struct rig *want = rig_create (context, recipe);
  const struct array *precision = named (&want->inputs, name);
  double *variance = named (&want->inputs, "variance")->values;
  int64_t K = recipe->layer.head_size;
  renew (want, 1);
  for (int64_t i = 0; i < precision->count * K; i++)
    variance[i] = 1 / (0.1 + log1p (exp (precision->values[i / K])));
  rig_forward (want, true);
  rig_backward (want);
  const double *d_variance = named (&want->d_inputs, "variance")->values;
  double *d_precision = named (&want->d_inputs, name)->values;
  for (int64_t i = 0; i < precision->count * K; i++)
    d_precision[i / K] -= d_variance[i] * pow (variance[i], 2)
                          / (1 + exp (-precision->values[i / K]));

  bool good
      = bundles_agree (&rig->outputs, &want->outputs, SEQMIX_F32, false)
        && bundles_agree (&rig->d_inputs, &want->d_inputs, SEQMIX_F32, true);
  rig_destroy (want);
  rig_destroy (rig);
  return good;
}

/* With a total decay and no process noise, the variance underflows.  */
static bool
never_looks_new (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *rig = rig_create (context, recipe);
  const struct array *step = named (&rig->inputs, "dt_bias");
  const struct array *noise = named (&rig->inputs, "omega_proj.1.bias");
  for (int64_t i = 0; i < step->count; i++)
    {
      step->values[i] = 1000;
      noise->values[i] = -1000;
    }
  rig_forward (rig, false);
  const struct array *variance = named (&rig->outputs, "variance");
  bool good = true;
  for (int64_t i = 0; i < variance->count; i++)
    good &= variance->values[i] > 0 && variance->values[i] < 1e-30;
  rig_destroy (rig);
  return good;
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = plain_recipe_of (SEQMIX_MIXER_KDN, SEQMIX_F32, 0);
  for (recipe.T = 1; recipe.T <= 9; recipe.T += 8)
    {
      const char *call = recipe.T == 1 ? "step" : "scan";
      tap_ok (zeros_are_no_state (context, &recipe),
              "%s %s: a state of zeros gives the bits that none gives",
              device->name, call);
      tap_ok (one_is_new (context, &recipe),
              "%s %s: one sequence starts anew, and the other goes on",
              device->name, call);
      tap_ok (never_looks_new (context, &recipe),
              "%s %s: a variance that underflows is not left at 0",
              device->name, call);
    }
  recipe.B = 1;
  recipe.packed = 2;
  recipe.T = recipe.offsets[2] = 5;
  tap_ok (zeros_are_no_state (context, &recipe)
              && one_is_new (context, &recipe),
          "%s: an empty packed sequence can be new", device->name);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
