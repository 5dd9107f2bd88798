/* Ranks that each have a segment of time get what the oracle gets from the
   whole, and fail together.  The argument, if any, names their device.  */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "../layers/rig.h"
#include "layers/module.h"
#include "ranks.h"

/* MPI lets a program put its own function in front of the library's.  */

static int64_t bytes_sent;
static int sends_left; /* counts down to the one that fails */

int
MPI_Send (const void *buffer, int count, MPI_Datatype type, int to, int tag,
          MPI_Comm comm)
{
  if (count > 0 && sends_left > 0 && --sends_left == 0)
    return MPI_ERR_OTHER;
  bytes_sent += count;
  return PMPI_Send (buffer, count, type, to, tag, comm);
}

/* A rank's part of a batch.  */
struct share
{
  MPI_Comm comm; /* of the ranks that have the same rows */
  int64_t row, rows, start, tokens;
  bool is_first, is_last;
};

/* Rank R of COMM has the tokens from CUTS[R] to CUTS[R + 1].  */
static struct share
share_of (MPI_Comm comm, const int64_t *cuts, int64_t row, int64_t rows)
{
  int own, size;
  MPI_Comm_rank (comm, &own);
  MPI_Comm_size (comm, &size);
  return (struct share){
    comm,           row, rows, cuts[own], cuts[own + 1] - cuts[own], own == 0,
    own == size - 1
  };
}

static struct share
even_share (MPI_Comm comm, int64_t T, int64_t row, int64_t rows)
{
  int size;
  MPI_Comm_size (comm, &size);
  int64_t *cuts = zeroed (size, sizeof *cuts);
  for (int i = 0; i <= size; i++)
    cuts[i] = T * i / size;
  struct share share = share_of (comm, cuts, row, rows);
  free (cuts);
  return share;
}

/* Segments are often empty, or shorter than a filter, or begin a sequence.  */
static struct share
random_share (const struct recipe *recipe, uint64_t seed)
{
  struct trial_random random = { seed };
  int64_t *cuts = zeroed (ranks, sizeof *cuts), T = recipe->T;
  for (int i = 1; i < ranks; i++)
    {
      int64_t longest = trial_chance (&random, 0.4) ? 2 : 2 * T / ranks;
      int64_t cut = cuts[i - 1] + trial_integer (&random, 0, longest);
      if (recipe->packed && trial_chance (&random, 0.3))
        cut = recipe->offsets[trial_integer (&random, 0, recipe->packed)];
      cuts[i] = smx_min (smx_max (cut, cuts[i - 1]), T);
    }
  cuts[ranks] = T;
  struct share share = share_of (WORLD, cuts, 0, recipe->B);
  free (cuts);
  return share;
}

static seqmix_module_args
narrowed (seqmix_module_args args, const struct share *share)
{
  seqmix_tensor *both[] = { &args.x, &args.y, &args.dropout_counters };
  for (int i = 0; i < 3; i++)
    if (smx_present (both[i]))
      *both[i] = smx_slice (smx_slice (*both[i], 0, share->row, share->rows),
                            1, share->start, share->tokens);
  return args;
}

static seqmix_status
forward (struct rig *rig, const struct share *share, bool taped)
{
  seqmix_module_args args = narrowed (rig->args, share);
  rig_put_inputs (rig);
  return seqmix_mpi_forward (context, rig->module, &args,
                             taped ? rig->tape : NULL, share->comm);
}

static seqmix_status
backward (struct rig *rig, const struct share *share)
{
  seqmix_module_args grads = narrowed (rig->grads, share);
  rig_put_d_outputs (rig);
  return seqmix_mpi_backward (context, rig->module, rig->tape, &grads,
                              share->comm);
}

/* Fills in GOT what other ranks have: their tokens, and the STATES.  */
static void
complete (struct bundle *got, const struct bundle *want,
          const struct share *share, int states)
{
  const int64_t *shape = want->items[0].view.shape;
  for (int64_t i = 0; i < want->items[0].count; i++)
    {
      int64_t t = i / shape[2] % shape[1] - share->start;
      int64_t b = i / shape[2] / shape[1] - share->row;
      if (t < 0 || t >= share->tokens || b < 0 || b >= share->rows)
        got->items[0].values[i] = want->items[0].values[i];
    }
  for (int i = 1; i <= states; i++)
    memcpy (got->items[i].values, want->items[i].values,
            (size_t)want->items[i].count * sizeof (double));
}

static bool
agrees (const struct recipe *recipe, const struct share *share, bool taped)
{
  seqmix_dtype dtype = (seqmix_dtype)recipe->layer.dtype;
  seqmix_context *oracle = tap_context ("oracle");
  struct recipe exact = *recipe;
  exact.layer.dtype = exact.others[0].dtype = SEQMIX_F64;
  struct rig *want = rig_create (oracle, &exact);
  struct rig *got = rig_create (context, recipe);
  int64_t *counters = zeroed (recipe->B * recipe->T, sizeof *counters);
  for (int64_t i = 0; i < recipe->B * recipe->T; i++)
    counters[i] = i;
  want->args.dropout_seed = got->args.dropout_seed = 1;
  if (share->rows < recipe->B)
    got->args.dropout_counters
        = seqmix_host_tensor (counters, SEQMIX_I64, 2, got->args.x.shape);
  got->args.recompute = recipe->model.dropout > 0;
  rig_forward (want, true);
  must (forward (got, share, taped));
  rig_get_outputs (got);
  complete (&got->outputs, &want->outputs, share,
            share->is_last ? 0 : got->states);
  bool right = bundles_agree (&got->outputs, &want->outputs, dtype, false);
  if (taped)
    {
      rig_backward (want);
      if (smx_is_16_bit (dtype))
        rig_measure_rounding (want, dtype);
      must (backward (got, share));
      must (seqmix_mpi_sum_gradients (context, got->module, WORLD));
      rig_get_d_inputs (got);
      complete (&got->d_inputs, &want->d_inputs, share,
                share->is_first ? 0 : got->states);
      right &= bundles_agree (&got->d_inputs, &want->d_inputs, dtype, true);
    }
  if (!right)
    {
      note_recipe (recipe);
      tap_note ("rank %d has %d tokens from %d", rank, (int)share->tokens,
                (int)share->start);
    }
  free (counters);
  rig_destroy (got);
  rig_destroy (want);
  seqmix_context_destroy (oracle);
  return right;
}

static uint64_t
count_cases (void)
{
  const char *given = getenv ("SEQMIX_TEST_CASES");
  return given ? strtoull (given, NULL, 10) : tap_is_full () ? 24 : 2;
}

static void
test_random (seqmix_mixer mixer, const seqmix_device_info *device)
{
  bool right = true;
  for (uint64_t i = 0; i < count_cases (); i++)
    {
      uint64_t seed = 1000 * (uint64_t)ranks + i;
      bool wide = i % 2 && supports (device, SEQMIX_F64);
      struct recipe recipe
          = random_recipe (mixer, wide ? SEQMIX_F64 : SEQMIX_F32, seed, 40);
      recipe.carried &= !recipe.packed;
      if (i % 4 == 3)
        recipe = with_extras (recipe, (int)(seed / 4 % 8));
      struct share share = random_share (&recipe, seed);
      right &= agrees (&recipe, &share, i % 5 != 4);
    }
  ranks_ok (right, "%s: random modules, randomly cut", mixer_name (mixer));
}

static void
test_form (seqmix_mixer form)
{
  const char *name = mixer_name (form);
  struct recipe recipe = plain_recipe_of (form, SEQMIX_F32, 0);
  recipe.T = (int64_t)150 * ranks;
  recipe.B = 1;
  struct share share = even_share (WORLD, recipe.T, 0, 1);
  ranks_ok (agrees (&recipe, &share, true), "%s: several chunks each", name);

  /* The first rank is empty, so the next one starts new sequences.  */
  recipe = plain_recipe_of (form, SEQMIX_F32, 2);
  recipe.carried = false;
  recipe.T = ranks - 1;
  share = even_share (WORLD, recipe.T, 0, recipe.B);
  ranks_ok (agrees (&recipe, &share, true), "%s: a token each, or none", name);

  recipe = with_extras (recipe, 1);
  recipe.model.standardize = recipe.model.nan_is_missing = 1;
  recipe.model.dropout = 0.25;
  ranks_ok (agrees (&recipe, &share, true),
            "%s: with dropout, physical units and recomputation", name);
  recipe = plain_recipe_of (form, SEQMIX_F32, 2);
  recipe.carried = false;

  /* Sequences cross the first boundary, start at the second, and span all the
     rest.  */
  recipe.B = 1;
  recipe.T = (int64_t)6 * ranks;
  recipe.packed = 5;
  memcpy (recipe.offsets, SHAPE (0, 4, 7, 12, 12, recipe.T),
          6 * sizeof (int64_t));
  share = even_share (WORLD, recipe.T, 0, 1);
  ranks_ok (agrees (&recipe, &share, true), "%s: packed sequences", name);

  /* Even and odd ranks each share one row.  */
  MPI_Comm group;
  MPI_Comm_split (WORLD, rank % 2, rank, &group);
  recipe = plain_recipe_of (form, SEQMIX_F32, 1);
  recipe.carried = false;
  recipe.model.dropout = 0.25;
  share = even_share (group, recipe.T, rank % 2, 1);
  ranks_ok (agrees (&recipe, &share, true), "%s: with data parallelism", name);
  MPI_Comm_free (&group);
}

/* Without a tape, in a context whose parts have 64 tokens.  Many rows share
   those, so that the first states are not forgotten within a part.  */
static void
test_parts (seqmix_mixer form)
{
  bool right = true;
  for (uint64_t i = 0; i < count_cases (); i++)
    {
      uint64_t seed = 1000 * (uint64_t)ranks + 50 * (uint64_t)form + i;
      struct recipe recipe = form <= RIG_LAST_MIXER
                                 ? random_recipe (form, SEQMIX_F32, seed, 40)
                                 : plain_recipe_of (form, SEQMIX_F32, 2);
      if (i % 4 >= 2)
        recipe = with_extras (recipe, (int)(seed / 4 % 8));
      recipe.model.dropout = seed % 5 == 0 ? 0.25 : 0;
      recipe.B = i % 2 ? 1 : 13 + 11 * (int64_t)(i % 8);
      recipe.T = (int64_t)(i % 2 ? 150 : 10) * ranks;
      recipe.packed = i % 2 ? 6 : 0;
      recipe.carried &= !recipe.packed;
      recipe.device_offsets &= recipe.packed > 0;
      memcpy (recipe.offsets,
              SHAPE (0, 5, 75, 75, 90, recipe.T - 70, recipe.T),
              7 * sizeof (int64_t));
      struct share share = i < 2 ? even_share (WORLD, recipe.T, 0, recipe.B)
                                 : random_share (&recipe, seed);
      right &= agrees (&recipe, &share, false);
    }
  ranks_ok (right, "%s: in parts", mixer_name (form));
}

/* At the sizes of tensor cores.  */
static void
test_bf16 (seqmix_mixer form, bool in_parts)
{
  struct recipe recipe = plain_recipe_of (form, SEQMIX_BF16, 0);
  recipe.B = 1;
  recipe.T = (int64_t)(in_parts ? 140 : 20) * ranks;
  recipe.layer.width = 32;
  if (recipe.layer.mixer != SEQMIX_MIXER_MAMBA1)
    recipe.layer.head_size = 32;
  if (!is_delta_mixer ((seqmix_mixer)recipe.layer.mixer))
    recipe.layer.state_size = 16;
  struct share share = even_share (WORLD, recipe.T, 0, 1);
  ranks_ok (agrees (&recipe, &share, !in_parts), "%s: in bf16%s",
            mixer_name (form), in_parts ? ", in parts" : "");
}

struct costs
{
  int64_t sent, held; /* bytes */
};

static struct costs
costs_of (MPI_Comm comm, int64_t T, int64_t sequences)
{
  struct recipe recipe = plain_recipe_of (SEQMIX_MIXER_GDN, SEQMIX_F32, 1);
  recipe.carried = false;
  recipe.B = 1;
  recipe.T = T;
  recipe.packed = sequences;
  for (int64_t s = 0; s <= sequences; s++)
    recipe.offsets[s] = T * s / sequences;
  struct rig *rig = rig_create (context, &recipe);
  struct share share = even_share (comm, T, 0, 1);
  must (seqmix_workspace_release (context));
  bytes_sent = 0;
  must (forward (rig, &share, true));
  must (backward (rig, &share));
  struct costs costs = { bytes_sent, seqmix_workspace_held (context)
                                         + rig->tape->arena.bytes };
  rig_destroy (rig);
  return costs;
}

static void
test_costs (void)
{
  struct costs brief = costs_of (WORLD, 20, 1);
  struct costs split = costs_of (WORLD, 4000, 7);
  struct costs whole = costs_of (MPI_COMM_SELF, 4000, 7);
  ranks_ok (brief.sent > 0 && split.sent == brief.sent,
            "traffic grows neither with the tokens nor with the sequences");
  /* Some memory does not depend on the tokens, such as cuBLAS's 32 MiB.  */
  if (rank == 0)
    tap_note ("bytes held: %" PRId64 " for few tokens, %" PRId64
              " for a share, %" PRId64 " for all",
              brief.held, split.held, whole.held);
  ranks_ok ((double)(split.held - brief.held)
                < 1.3 * (double)(whole.held - brief.held) / ranks,
            "memory falls with the number of ranks");
}

static int64_t
held_without_tape (int64_t blocks, int64_t tokens)
{
  struct recipe recipe
      = plain_recipe_of (SEQMIX_MIXER_GDN, SEQMIX_F32, blocks);
  recipe.B = 1;
  recipe.T = tokens * ranks;
  struct rig *rig = rig_create (context, &recipe);
  struct share share = even_share (WORLD, recipe.T, 0, 1);
  must (seqmix_workspace_release (context));
  must (forward (rig, &share, false));
  rig_destroy (rig);
  return seqmix_workspace_held (context);
}

static void
test_memory_of_parts (void)
{
  int64_t width = plain_recipe (SEQMIX_F32, 0).layer.width;
  ranks_ok (held_without_tape (0, 448) == held_without_tape (0, 192),
            "without a tape, a layer's memory does not grow with the tokens");
  ranks_ok (held_without_tape (2, 448) - held_without_tape (2, 192)
                == 256 * width * (int64_t)sizeof (float),
            "and a model's grows only by h");
}

static void
fails (seqmix_status status, seqmix_status expected, const char *words)
{
  ranks_ok (failed_alike (context, status, expected, words), "all report: %s",
            words);
}

/* Each of VICTIM's messages fails in turn, in both passes.  */
static void
test_broken_passes (struct rig *rig, const struct share *share, int victim)
{
  char words[32];
  snprintf (words, sizeof words, "rank %d: MPI failed", victim);
  bool right = true;
  int faults = 0;
  for (int unspent = 0; !unspent; faults += !unspent)
    {
      sends_left = rank == victim ? faults + 1 : 0;
      seqmix_status status = forward (rig, share, true);
      if (status == SEQMIX_OK)
        status = backward (rig, share);
      unspent = sends_left;
      MPI_Bcast (&unspent, 1, MPI_INT, victim, WORLD);
      right &= unspent ? status == SEQMIX_OK
                       : failed_alike (context, status, SEQMIX_ERROR_DEVICE,
                                       words);
    }
  sends_left = 0;
  ranks_ok (right && faults > 0, "all stop at each of %d faults of rank %d",
            faults, victim);
}

static void
test_failures (void)
{
  struct recipe recipe = plain_recipe_of (SEQMIX_MIXER_KDN, SEQMIX_F32, 2);
  recipe.B = 1;
  struct rig *rig = rig_create (context, &recipe);
  struct share share = even_share (WORLD, recipe.T, 0, 1);
  for (int victim = 0; victim < ranks; victim += 1 + (ranks > 3))
    test_broken_passes (rig, &share, victim);

  seqmix_module_args all = rig->args;
  rig->args.y.shape[2] -= rank == 1;
  fails (forward (rig, &share, true), SEQMIX_ERROR_ARGUMENT,
         "rank 1: segment_forward: y has shape");
  rig->args = all;
  must (forward (rig, &share, true));
  seqmix_module_args own = narrowed (all, &share);
  if (rank == 1)
    must (seqmix_module_forward (context, rig->module, &own, rig->tape));
  fails (backward (rig, &share), SEQMIX_ERROR_ARGUMENT,
         "rank 1: segment_backward: tape was recorded with other neighbors");
  fails (seqmix_mpi_forward (context, rank == 1 ? NULL : rig->module, &all,
                             NULL, WORLD),
         SEQMIX_ERROR_ARGUMENT, "rank 1: ");
  all.x.shape[0] -= rank == 1;
  fails (seqmix_mpi_forward (context, rig->module, &all, NULL, WORLD),
         SEQMIX_ERROR_ARGUMENT, "rank 1: B is 0, but 1 on rank 0");

  all = rig->args;
  int64_t offsets[] = { 0, rank == 1, recipe.T };
  all.offsets = seqmix_host_tensor (offsets, SEQMIX_I64, 1, SHAPE (3));
  fails (seqmix_mpi_forward (context, rig->module, &all, NULL, WORLD),
         SEQMIX_ERROR_UNSUPPORTED, "packed sequences take neither state_in");
  all.state_in = all.state_out = NULL;
  offsets[2] *= ranks;
  fails (seqmix_mpi_forward (context, rig->module, &all, NULL, WORLD),
         SEQMIX_ERROR_ARGUMENT, "rank 1: its offsets differ");
  offsets[1] = offsets[2] = recipe.T;
  fails (seqmix_mpi_forward (context, rig->module, &all, NULL, WORLD),
         SEQMIX_ERROR_ARGUMENT, "offsets end at 9, but the ranks have");
  rig_destroy (rig);
}

int
main (int argc, char **argv)
{
  ranks_start ();
  if (argc > 1)
    {
      seqmix_context_destroy (context);
      context = tap_context (argv[1]);
    }
  seqmix_device_info device = device_of (context);
  for (seqmix_mixer form = 1; form <= RIG_LAST_FORM; form++)
    {
      test_form (form);
      if (device.is_gpu || tap_is_full ())
        test_bf16 (form, false);
      if (form <= RIG_LAST_MIXER)
        test_random (form, &device);
    }
  test_costs ();
  test_failures ();

  seqmix_context_destroy (context);
  context = tap_context_with (
      device.name,
      (seqmix_context_options){ .size = sizeof (seqmix_context_options),
                                .activation_bytes = 1 });
  for (seqmix_mixer form = 1; form <= RIG_LAST_FORM; form++)
    {
      test_parts (form);
      if (device.is_gpu || tap_is_full ())
        test_bf16 (form, true);
    }
  test_memory_of_parts ();
  return ranks_done ();
}
