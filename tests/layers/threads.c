/* Threads that share a module, and objects that outlive their context.  */

#include <pthread.h>
#include <stdlib.h>

#include "rig.h"

enum
{
  THREADS = 4,
  ROUNDS = 20
};

struct worker
{
  const seqmix_module *shared;
  struct rig *rig; /* for its context, tensors, states and tape */
  const struct bundle *want;
  bool good;
};

static void *
work (void *data)
{
  struct worker *worker = data;
  struct rig *rig = worker->rig;
  worker->good = true;
  for (int round = 0; round < ROUNDS; round++)
    {
      worker->good
          &= seqmix_module_forward (rig->context, worker->shared, &rig->args,
                                    round % 2 ? rig->tape : NULL)
             == SEQMIX_OK;
      rig_get_outputs (rig);
      worker->good
          &= bundles_agree (&rig->outputs, worker->want, SEQMIX_F32, false);
    }
  return NULL;
}

/* Each thread has inputs of its own, and parameters that it must not use.  */
static void
test_sharing (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 2);
  recipe.T = 70;
  seqmix_module *shared;
  tap_require (context, create_module (context, &recipe, &shared));
  struct worker workers[THREADS];
  struct rig *alone[THREADS];
  for (int i = 0; i < THREADS; i++)
    {
      recipe.layer.seed = i + 1;
      alone[i] = rig_create (context, &recipe);
      rig_put_inputs (alone[i]);
      tap_require (context, seqmix_module_forward (context, shared,
                                                   &alone[i]->args, NULL));
      rig_get_outputs (alone[i]);
      workers[i]
          = (struct worker){ shared,
                             rig_create (tap_context (device->name), &recipe),
                             &alone[i]->outputs, false };
      rig_put_inputs (workers[i].rig);
    }

  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    if (pthread_create (&threads[i], NULL, work, &workers[i]) != 0)
      abort ();
  bool good = true;
  for (int i = 0; i < THREADS; i++)
    {
      pthread_join (threads[i], NULL);
      good &= workers[i].good;
      seqmix_context *own = workers[i].rig->context;
      rig_destroy (workers[i].rig);
      seqmix_context_destroy (own);
      rig_destroy (alone[i]);
    }
  seqmix_module_destroy (shared);
  tap_ok (good, "%s: %d threads share a module", device->name, THREADS);
}

static void
test_outliving (seqmix_context *context, const seqmix_device_info *device)
{
  struct recipe recipe = plain_recipe (SEQMIX_F32, 1);
  struct rig *want = rig_create (context, &recipe);
  rig_forward (want, true);
  rig_backward (want);

  seqmix_context *maker = tap_context (device->name);
  struct rig *rig = rig_create (maker, &recipe);
  rig_forward (rig, true);
  seqmix_context_destroy (maker);
  rig->context = context;
  rig_backward (rig);
  tap_ok (bundles_equal (&rig->d_inputs, &want->d_inputs),
          "%s: a module, its states and its tape outlive their context",
          device->name);
  rig_destroy (rig);
  rig_destroy (want);
}

int
main (void)
{
  tap_each_device ("oracle,cpu", test_sharing);
  tap_each_device ("oracle,cpu", test_outliving);
  return tap_done ();
}
