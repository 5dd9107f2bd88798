/* Frozen parameters: backward, clipping and AdamW leave them alone, and treat
   the rest as before.  */

#include <stdlib.h>

#include "../memory/arenas.h"
#include "rig.h"

static const seqmix_adamw_config adamw
    = { sizeof adamw, 0.05, 0.8, 0.95, 1e-3, 0.5 };

/* The backend's own, while count_call stands in for it.  */
static const struct smx_backend *backend;
static int products;

static seqmix_status
count_call (struct smx_device *device, struct smx_call *call)
{
  products += strcmp (call->op->name, "gemm") == 0 && !call->measuring;
  return backend->run (device, call);
}

/* The matrix products of a backward pass.  */
static int
count_products (struct rig *rig)
{
  struct smx_device *device = rig->context->device;
  struct smx_backend counting = *(backend = device->backend);
  counting.run = count_call;
  device->backend = &counting;
  products = 0;
  rig_backward (rig);
  device->backend = backend;
  return products;
}

static double *
fetch_parameter (struct rig *rig, const char *name)
{
  seqmix_tensor view;
  RIG_REQUIRE (
      seqmix_module_parameter (rig->context, rig->module, name, &view));
  return fetch (rig->context, &view);
}

static void
fill_gradient (struct rig *rig, const char *name, double value)
{
  seqmix_tensor view;
  RIG_REQUIRE (
      seqmix_module_gradient (rig->context, rig->module, name, &view));
  fill (rig->context, &view, value);
}

static double
norm_of (struct rig *rig, double max_norm)
{
  float value = -1;
  seqmix_tensor norm = seqmix_host_tensor (&value, SEQMIX_F32, 0, NULL);
  RIG_REQUIRE (seqmix_module_clip_gradients (rig->context, rig->module,
                                             max_norm, &norm));
  return value;
}

/* Whether two steps, the second with some frozen, leave RIG's other parameters
   as they do PLAIN's, which only zeroes those gradients.  */
static bool
steps_agree (struct rig *rig, struct rig *plain, const bool *frozen)
{
  seqmix_context *context = rig->context;
  struct rig *rigs[] = { rig, plain };
  seqmix_optimizer *optimizers[2];
  double *before[SMX_COUNT_OF (rig->inputs.items)] = { NULL }, norms[2];
  const struct array *parameters = rig->inputs.items + rig->states + 1;
  int count = rig->inputs.count - rig->states - 1;
  REQUIRE (seqmix_module_set_trainable (context, rig->module, NULL, true));
  for (int i = 0; i < 2; i++)
    {
      REQUIRE (
          seqmix_optimizer_create (context, rigs[i]->module, &optimizers[i]));
      for (int j = 0; j < count; j++)
        fill_gradient (rigs[i], parameters[j].name, 0.5);
      REQUIRE (
          seqmix_adamw_step (context, rigs[i]->module, optimizers[i], &adamw));
    }
  for (int i = 0; i < count; i++)
    {
      const char *name = parameters[i].name;
      before[i] = fetch_parameter (rig, name);
      REQUIRE (seqmix_module_set_trainable (context, rig->module, name,
                                            !frozen[i]));
      fill_gradient (rig, name, frozen[i] ? NAN : i + 1.0);
      fill_gradient (plain, name, frozen[i] ? 0 : i + 1.0);
    }
  for (int i = 0; i < 2; i++)
    {
      norms[i] = norm_of (rigs[i], 3);
      REQUIRE (
          seqmix_adamw_step (context, rigs[i]->module, optimizers[i], &adamw));
      seqmix_optimizer_destroy (optimizers[i]);
    }
  bool good = fabs (norms[0] - norms[1]) <= 1e-5 * norms[1];
  for (int i = 0; i < count; i++)
    {
      double *got = fetch_parameter (rig, parameters[i].name);
      double *want = fetch_parameter (plain, parameters[i].name);
      size_t bytes = (size_t)parameters[i].count * sizeof *got;
      good &= frozen[i] ? memcmp (got, before[i], bytes) == 0
                        : trial_error (got, want, parameters[i].count) < 1e-5;
      free (got);
      free (want);
      free (before[i]);
    }
  return good;
}

/* Freezes every PERIOD-th parameter from FIRST, between the two passes.  */
static bool
freezes (seqmix_context *context, struct recipe recipe, int first, int period)
{
  struct rig *rig = rig_create (context, &recipe);
  struct rig *plain = rig_create (context, &recipe);
  bool frozen[SMX_COUNT_OF (rig->inputs.items)] = { false }, good = true;
  rig_forward (plain, true);
  rig_backward (plain);
  rig_forward (rig, true);
  const char *name;
  for (int i = 0; (name = seqmix_module_parameter_name (rig->module, i)); i++)
    {
      const struct array *gradient
          = &plain->d_inputs.items[rig->states + 1 + i];
      frozen[i] = i % period == first;
      REQUIRE (seqmix_module_set_trainable (context, rig->module, name,
                                            !frozen[i]));
      good &= seqmix_module_trainable (rig->module, i) == !frozen[i];
      if (frozen[i])
        memset (gradient->values, 0,
                (size_t)gradient->count * sizeof (double));
    }
  rig_backward (rig);
  good &= bundles_agree (&rig->d_inputs, &plain->d_inputs,
                         (seqmix_dtype)recipe.layer.dtype, true);
  good &= steps_agree (rig, plain, frozen);
  rig_destroy (rig);
  rig_destroy (plain);
  return good;
}

static void
test_prefixes (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 2);
  struct rig *rig = rig_create (context, &recipe);
  seqmix_module *module = rig->module, *copy;
  rig_forward (rig, true);
  int all = count_products (rig);
  REQUIRE (seqmix_module_set_trainable (context, module, "", false));
  seqmix_tensor flat;
  REQUIRE (seqmix_module_gradient (context, module, NULL, &flat));
  double *gradients = fetch (context, &flat), sum = 0;
  for (int64_t i = 0; i < flat.shape[0]; i++)
    sum += fabs (gradients[i]);
  free (gradients);
  tap_ok (sum == 0, "%s: freezing zeroes the gradients", device->name);
  int none = count_products (rig);
  REQUIRE (
      seqmix_module_set_trainable (context, module, "output_proj.", true));
  /* Each of six maps has a product for its input and one for its weight.  */
  tap_ok (all == 12 && none == 6 && count_products (rig) == 7,
          "%s: a frozen weight has no product", device->name);
  DEVICE_REFUSES (seqmix_module_set_trainable (context, module, "proj", false),
                  "no parameter's name starts with \"proj\"");
  DEVICE_REFUSES (seqmix_module_set_trainable (context, NULL, NULL, false),
                  "module is null");
  REQUIRE (seqmix_module_for_inference (context, module, &copy));
  DEVICE_REFUSES (seqmix_module_set_trainable (context, copy, NULL, true),
                  "for inference");
  tap_ok (!seqmix_module_trainable (copy, 0)
              && !seqmix_module_trainable (NULL, 0)
              && !seqmix_module_trainable (module, -1)
              && !seqmix_module_trainable (module, 1000),
          "%s: what is no trainable parameter gives 0", device->name);
  seqmix_module_destroy (copy);
  rig_destroy (rig);
}

static void
test_cut (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 6);
  int64_t usual = context->device->largest_buffer;
  limit_buffers (context, 8192);
  struct rig *rig = rig_create (context, &recipe);
  seqmix_tensor flat;
  bool is_cut = seqmix_module_gradient (context, rig->module, NULL, &flat)
                == SEQMIX_ERROR_UNSUPPORTED;
  limit_buffers (context, usual);
  struct rig *plain = rig_create (context, &recipe);
  bool frozen[SMX_COUNT_OF (rig->inputs.items)];
  for (size_t i = 0; i < SMX_COUNT_OF (frozen); i++)
    frozen[i] = i >= 20 && i < 30;
  rig_put_inputs (rig);
  rig_put_inputs (plain);
  tap_ok (is_cut && steps_agree (rig, plain, frozen),
          "%s: in a module of several buffers", device->name);
  rig_destroy (rig);
  rig_destroy (plain);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  test_prefixes (context, device);
  test_cut (context, device);
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    for (int narrow = 0; narrow <= supports (device, SEQMIX_BF16); narrow++)
      {
        seqmix_dtype dtype = narrow ? SEQMIX_BF16 : SEQMIX_F32;
        struct recipe layer = plain_recipe_of (mixer, dtype, 0);
        struct recipe model
            = with_extras (plain_recipe_of (mixer, dtype, 1), (int)mixer - 1);
        tap_ok (freezes (context, layer, 0, 2)
                    && freezes (context, layer, 1, 2)
                    && freezes (context, model, 0, 3)
                    && freezes (context, model, 1, 2)
                    && freezes (context, model, 0, 1),
                "%s %s: %s, with some frozen or all", device->name,
                seqmix_dtype_name (dtype), mixer_name (mixer));
      }
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
