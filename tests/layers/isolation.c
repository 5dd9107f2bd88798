/* What must not reach a module's results: later tokens, other sequences,
   earlier runs and the number of threads.  */

#include <stdio.h>

#include "rig.h"

/* Whether A and B have the same bits in the tokens [START, END) of the first
   batch entry.  */
static bool
same_tokens (const struct array *a, const struct array *b, int64_t start,
             int64_t end)
{
  int64_t width = a->view.shape[2];
  return memcmp (a->values + start * width, b->values + start * width,
                 (size_t)((end - start) * width) * sizeof *a->values)
         == 0;
}

/* Runs two rigs that differ in x alone, which in the second is VALUE in the
   tokens [START, END).  Only those may change in y, and if BACKWARD, in dx. */
static bool
confines (seqmix_context *context, const struct recipe *recipe, int64_t start,
          int64_t end, double value, bool backward)
{
  struct rig *rigs[]
      = { rig_create (context, recipe), rig_create (context, recipe) };
  const struct array *x = rigs[1]->inputs.items;
  for (int64_t i = start * x->view.shape[2]; i < end * x->view.shape[2]; i++)
    x->values[i] = value;
  for (int i = 0; i < 2; i++)
    {
      rig_forward (rigs[i], backward);
      if (backward)
        rig_backward (rigs[i]);
    }
  bool good = true;
  for (int pass = 0; pass <= backward; pass++)
    {
      const struct array *a
          = pass ? rigs[0]->d_inputs.items : rigs[0]->outputs.items;
      const struct array *b
          = pass ? rigs[1]->d_inputs.items : rigs[1]->outputs.items;
      good &= same_tokens (a, b, 0, start) && !same_tokens (a, b, start, end)
              && same_tokens (a, b, end, recipe->T);
    }
  rig_destroy (rigs[0]);
  rig_destroy (rigs[1]);
  return good;
}

static bool
confines_packed_nan (seqmix_context *context, struct recipe recipe)
{
  static const int64_t offsets[] = { 0, 3, 3, 4, 70 };
  recipe.packed = 4;
  memcpy (recipe.offsets, offsets, sizeof offsets);
  return confines (context, &recipe, 0, 3, NAN, true)
         && confines (context, &recipe, 3, 4, NAN, true)
         && confines (context, &recipe, 4, 70, NAN, true);
}

static bool
repeats (seqmix_context *context, const struct rig *first, int runs)
{
  struct rig *rig = rig_create (context, &first->recipe);
  rig_forward (rig, true);
  bool good = bundles_equal (&rig->outputs, &first->outputs);
  for (int run = 0; run < runs; run++)
    {
      tap_require (context,
                   seqmix_module_zero_gradients (context, rig->module));
      rig_backward (rig);
      good &= bundles_equal (&rig->d_inputs, &first->d_inputs);
    }
  rig_destroy (rig);
  return good;
}

static bool
repeats_with_threads (int threads, const struct rig *first)
{
  seqmix_context *context = tap_cpu_context (threads);
  bool good = repeats (context, first, 1);
  seqmix_context_destroy (context);
  return good;
}

/* With tokens and an MLP, a model uses every primitive of its passes.  */
static bool
is_repeatable (seqmix_context *context, struct recipe recipe, bool threaded)
{
  recipe = with_extras (recipe, 7);
  if (threaded)
    recipe.T = 2000;
  struct rig *first = rig_create (context, &recipe);
  rig_forward (first, true);
  rig_backward (first);
  bool good = threaded ? repeats_with_threads (1, first)
                             && repeats_with_threads (2, first)
                             && repeats_with_threads (5, first)
                       : repeats (context, first, 20);
  rig_destroy (first);
  return good;
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    {
      struct recipe recipe = plain_recipe_of (mixer, SEQMIX_F32, 1);
      recipe.B = 1;
      recipe.T = 70;
      char title[64];
      snprintf (title, sizeof title, "%s %s", device->name,
                mixer_name (mixer));
      tap_ok (confines (context, &recipe, 8, recipe.T, 60, false),
              "%s: the future changes no bit", title);
      tap_ok (confines_packed_nan (context, recipe),
              "%s: NaN stays in its packed sequence", title);
      tap_ok (is_repeatable (context, recipe, false),
              "%s: 20 backward passes give the same bits", title);
      if (strcmp (device->name, "cpu") == 0)
        tap_ok (is_repeatable (context, recipe, true),
                "%s: 1, 2 and 5 threads give the same bits", title);
    }
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
