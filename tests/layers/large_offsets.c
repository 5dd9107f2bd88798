/* Five tokens in host memory, whose rows are 2^30 elements apart, give what
   dense ones give.  Only a few pages are touched.  */

#include <sys/mman.h>

#include "rig.h"

enum
{
  TOKENS = 5,
  STRIDE = 1 << 30,
  ROOM = 1024 /* elements, for each of x, y and their gradients */
};

static float *space;

static bool
agrees_with_dense (seqmix_context *context, struct recipe recipe)
{
  recipe.B = 1;
  recipe.T = TOKENS;
  struct rig *dense = rig_create (context, &recipe);
  struct rig *rig = rig_create (context, &recipe);
  struct tokens *tokens[] = { &rig->x, &rig->y, &rig->dx, &rig->dy };
  seqmix_tensor *fields[]
      = { &rig->args.x, &rig->args.y, &rig->grads.x, &rig->grads.y };
  for (size_t i = 0; i < SMX_COUNT_OF (tokens); i++)
    {
      seqmix_tensor far = seqmix_host_tensor (space + i * ROOM, SEQMIX_F32, 3,
                                              fields[i]->shape);
      far.strides[1] = STRIDE;
      fill (context, &far, NAN);
      tokens[i]->view = *fields[i] = far;
    }
  rig_forward (dense, true);
  rig_backward (dense);
  rig_forward (rig, true);
  rig_backward (rig);
  bool good
      = bundles_agree (&rig->outputs, &dense->outputs, SEQMIX_F32, false)
        && bundles_agree (&rig->d_inputs, &dense->d_inputs, SEQMIX_F32, true);
  rig_destroy (rig);
  rig_destroy (dense);
  return good;
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (seqmix_mixer mixer = 1; mixer <= RIG_LAST_FORM; mixer++)
    for (int blocks = 0; blocks < 2; blocks++)
      tap_ok (agrees_with_dense (context,
                                 plain_recipe_of (mixer, SEQMIX_F32, blocks)),
              "%s: a %s %s with rows 2^30 apart", device->name,
              mixer_name (mixer), blocks ? "model" : "layer");
}

int
main (void)
{
  size_t bytes = (size_t)TOKENS * STRIDE * sizeof *space;
  space = mmap (NULL, bytes, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (space == MAP_FAILED)
    tap_skip ("rows 2^30 apart", "20 GiB of addresses cannot be mapped");
  else
    tap_each_device (NULL, test_device);
  return tap_done ();
}
