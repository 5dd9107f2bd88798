/* A tape that recomputes gives the same bits, and holds one h for each
   block.  */

#include "../memory/arenas.h"
#include "layers/module.h"
#include "rig.h"

static bool
changes_no_bit (seqmix_context *context, const struct recipe *recipe)
{
  struct rig *rigs[2];
  for (int i = 0; i < 2; i++)
    {
      struct rig *rig = rigs[i] = rig_create (context, recipe);
      rig->args.recompute = i;
      rig->args.dropout_seed = 5;
      rig_forward (rig, true);
      /* The tape, and not the context, must hold what backward needs.  */
      drop_workspace (context);
      fill (context, &rig->x.view, NAN);
      rig_backward (rig);
      rig_backward (rig);
    }
  bool same = bundles_equal (&rigs[0]->outputs, &rigs[1]->outputs)
              && bundles_equal (&rigs[0]->d_inputs, &rigs[1]->d_inputs);
  if (!same)
    note_recipe (recipe);
  rig_destroy (rigs[0]);
  rig_destroy (rigs[1]);
  return same;
}

static void
test_bits (seqmix_context *context, const seqmix_device_info *device,
           seqmix_dtype dtype)
{
  bool good = true;
  for (int i = 0; i < 3 * RIG_LAST_FORM; i++)
    {
      struct recipe recipe = plain_recipe_of (1 + i / 3, dtype, i % 3);
      if (i % 3)
        recipe = with_extras (recipe, i);
      recipe.model.dropout = i % 2 * 0.25;
      recipe.in_place = i % 4 == 0;
      good &= changes_no_bit (context, &recipe);
    }
  /* On OpenCL, other sizes are other kernels to build.  */
  for (int i = 0; i < (strstr (device->name, "opencl") ? 0 : 36); i++)
    {
      struct recipe recipe
          = random_recipe (1 + i / 6, dtype, (uint64_t)i, 150);
      good &= changes_no_bit (context, &recipe);
    }
  tap_ok (good, "%s %s: recomputing changes no bit", device->name,
          seqmix_dtype_name (dtype));
}

/* What the tape and the context hold after both passes.  */
static void
count_bytes (seqmix_context *context, int64_t blocks, int64_t *tape,
             int64_t *workspace)
{
  struct recipe recipe = with_extras (plain_recipe (SEQMIX_F32, blocks), 1);
  recipe.layer.width = 24;
  recipe.B = 2;
  recipe.T = 32;
  recipe.carried = false;
  struct rig *rig = rig_create (context, &recipe);
  drop_workspace (context);
  rig->args.recompute = 1;
  rig_forward (rig, true);
  rig_backward (rig);
  *tape = rig->tape->arena.bytes;
  *workspace = seqmix_workspace_held (context);
  rig_destroy (rig);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  test_bits (context, device, SEQMIX_F32);
  if (supports (device, SEQMIX_BF16))
    test_bits (context, device, SEQMIX_BF16);
  int64_t tapes[2], workspaces[2];
  count_bytes (context, 2, &tapes[0], &workspaces[0]);
  count_bytes (context, 5, &tapes[1], &workspaces[1]);
  tap_ok (tapes[1] - tapes[0] == 3 * (int64_t)sizeof (float[2][32][24])
              && workspaces[1] == workspaces[0],
          "%s: a block costs one h", device->name);

  /* CUDA's buffers have no limit, and cuBLAS needs a large one.  */
  if (strncmp (device->name, "cuda", 4) == 0)
    return;
  struct recipe recipe = plain_recipe (SEQMIX_F32, 6);
  recipe.B = 8;
  recipe.T = 40;
  int64_t usual = limit_buffers (context, 3 << 16);
  tap_ok (changes_no_bit (context, &recipe), "%s: also in small buffers",
          device->name);
  limit_buffers (context, usual);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
