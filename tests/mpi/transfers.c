/* What broadcast and all-reduce deliver, on 3 ranks.  */

#include <fenv.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "memory/arenas.h"
#include "mpi/collective.h"
#include "ranks.h"

/* Collective.  In 16 bits, this shows the working copy.  */
static bool
same_outputs (const seqmix_module *layer, seqmix_dtype dtype)
{
  enum
  {
    WIDTH = 12
  };
  double values[WIDTH], x[WIDTH], y[WIDTH] = { 0 };
  for (int i = 0; i < WIDTH; i++)
    values[i] = sin (i);
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  args.x = seqmix_host_tensor (x, dtype, 3, SHAPE (1, 1, WIDTH));
  args.y = seqmix_host_tensor (y, dtype, 3, args.x.shape);
  seqmix_tensor from
      = seqmix_host_tensor (values, SEQMIX_F64, 3, args.x.shape);
  must (seqmix_copy (context, &args.x, &from));
  must (seqmix_module_forward (context, layer, &args, NULL));
  return same_as_first (y, sizeof y);
}

/* Rank 2 sends.  Rank 0 has a module already, and rank 1 has none.  */
static void
test_layer_broadcast (seqmix_dtype dtype)
{
  seqmix_layer_config config = small_layer (SEQMIX_MIXER_MAMBA2, dtype);
  config.eps = 0.25; /* which no parameter's shape tells */
  seqmix_module *given = rank == 1 ? NULL : create_layer (config);
  seqmix_module *layer = given;
  if (rank == 0)
    must (seqmix_module_set_lineage (context, layer, 7));
  if (given)
    must (seqmix_module_set_metadata (context, layer, rank ? "units" : "stale",
                                      "mm"));
  config.seed += 2 - rank;
  seqmix_module *roots = create_layer (config);
  must (seqmix_mpi_broadcast (context, &layer, 2, WORLD));
  int64_t lineage, wanted;
  must (seqmix_module_lineage (context, layer, &lineage));
  must (seqmix_module_lineage (context, roots, &wanted));
  ranks_ok (same_outputs (layer, dtype) && lineage == wanted
                && (!given || layer == given)
                && values_equal (parameters_of (layer), parameters_of (roots)),
            "%s: a new layer and an old one become the root's",
            seqmix_dtype_name (dtype));
  const char *units = seqmix_module_metadata (layer, "units");
  ranks_ok (units && strcmp (units, "mm") == 0
                && !seqmix_module_metadata_key (layer, 1),
            "and have its metadata alone");
  seqmix_module_destroy (layer);
  seqmix_module_destroy (roots);
}

/* Rank 0 sends.  The others have no module, and then one whose second mixer
   differs.  */
static void
test_mixed_broadcast (void)
{
  seqmix_layer_config layers[]
      = { small_layer (SEQMIX_MIXER_MAMBA2, SEQMIX_F32),
          small_layer (SEQMIX_MIXER_KDN, SEQMIX_F32) };
  seqmix_model_config config;
  seqmix_model_config_init (&config, sizeof config);
  config.inputs = config.outputs = layers->width;
  config.blocks = 3;
  config.mixers = 2;
  config.standardize = 1;
  layers[1].r_min = rank == 0 ? 0.5 : 0.25;
  seqmix_module *own;
  must (seqmix_model_create_mixed (context, &config, layers, &own));
  double mean = 3 + rank;
  seqmix_tensor means
      = seqmix_host_tensor (&mean, SEQMIX_F64, 1, &config.outputs);
  means.strides[0] = 0;
  must (seqmix_module_set_parameter (context, own, "output_mean", &means));
  seqmix_module *model = rank == 0 ? own : NULL;
  must (seqmix_mpi_broadcast (context, &model, 0, WORLD));
  ranks_ok (same_outputs (model, SEQMIX_F32),
            "a mixed model is broadcast, with its means");
  seqmix_status status = seqmix_mpi_broadcast (context, &own, 0, WORLD);
  ranks_ok (status == SEQMIX_ERROR_ARGUMENT
                && strstr (seqmix_last_error (context), "layers[1].r_min"),
            "and one whose second mixer differs is refused");
  if (model != own)
    seqmix_module_destroy (model);
  seqmix_module_destroy (own);
}

/* Small integers, so that the means below are exact.  */
static double
gradient_on (int owner, int64_t index)
{
  return (double)(index * (2 * owner + 3) % 1021) - 500;
}

static double
own_gradient (int64_t index)
{
  return gradient_on (rank, index);
}

static double
not_a_number (int64_t index)
{
  return index % 2 ? NAN : INFINITY;
}

/* The WEIGHTS add up to 8, or to 0.  */
static bool
averages (seqmix_module *module, const double weights[3])
{
  set_gradients (module, weights[rank] > 0 ? own_gradient : not_a_number);
  must (
      seqmix_mpi_allreduce_gradients (context, module, weights[rank], WORLD));
  struct values got = gradients_of (module);
  bool right = got.count > 0;
  for (int64_t i = 0; i < got.count; i++)
    right &= 8 * got.at[i]
             == weights[0] * gradient_on (0, i)
                    + weights[1] * gradient_on (1, i)
                    + weights[2] * gradient_on (2, i);
  free (got.at);
  return right;
}

static void
test_means (seqmix_dtype dtype)
{
  const char *type = seqmix_dtype_name (dtype);
  seqmix_module *layer = create_layer (small_layer (SEQMIX_MIXER_KDN, dtype));
  ranks_ok (averages (layer, (double[]){ 0.5, 5, 2.5 }),
            "%s: the gradients become their weighted mean", type);
  ranks_ok (averages (layer, (double[]){ 0, 5, 3 }),
            "%s: NaN of weight 0 adds nothing", type);
  ranks_ok (averages (layer, (double[]){ 0, 0, 0 }),
            "%s: with no weight at all, the mean is zero", type);
  seqmix_module_destroy (layer);
}

static void
test_frozen (void)
{
  seqmix_module *layer
      = create_layer (small_layer (SEQMIX_MIXER_MAMBA2, SEQMIX_F32));
  if (rank == 1)
    must (seqmix_module_set_trainable (context, layer, "in_proj.", false));
  ranks_ok (failed_alike (
                context,
                seqmix_mpi_allreduce_gradients (context, layer, 1, WORLD),
                SEQMIX_ERROR_ARGUMENT, "in_proj.weight is frozen, but not on"),
            "ranks that freeze differently are refused");
  for (int all = 0; all <= 1; all++)
    {
      seqmix_tensor flat, frozen;
      must (seqmix_module_set_trainable (context, layer, all ? "" : "in_proj.",
                                         false));
      must (seqmix_module_gradient (context, layer, NULL, &flat));
      must (
          seqmix_module_gradient (context, layer, "in_proj.weight", &frozen));
      int64_t first = (frozen.offset - flat.offset) / (int64_t)sizeof (float);
      int64_t end = first + frozen.shape[0] * frozen.shape[1];
      set_gradients (layer, own_gradient);
      must (seqmix_mpi_allreduce_gradients (context, layer, 1 + (rank == 1),
                                            WORLD));
      struct values got = gradients_of (layer);
      bool right = true;
      for (int64_t i = 0; i < got.count; i++)
        right &= all || (i >= first && i < end)
                     ? got.at[i] == own_gradient (i)
                     : 4 * got.at[i]
                           == gradient_on (0, i) + 2 * gradient_on (1, i)
                                  + gradient_on (2, i);
      free (got.at);
      ranks_ok (right, "with %s frozen, only the rest are averaged",
                all ? "all" : "some");
    }
  seqmix_module_destroy (layer);
}

static double
opposite_infinities (int64_t index)
{
  return index > 0 ? 1 : rank == 1 ? -INFINITY : INFINITY;
}

/* So that all ranks skip the step alike.  */
static void
test_overflow (void)
{
  seqmix_module *layer
      = create_layer (small_layer (SEQMIX_MIXER_MAMBA3, SEQMIX_F16));
  set_gradients (layer, opposite_infinities);
  feclearexcept (FE_ALL_EXCEPT);
  fesetround (FE_UPWARD);
  must (seqmix_mpi_allreduce_gradients (context, layer, 1, WORLD));
  bool untouched = !fetestexcept (FE_ALL_EXCEPT) && fegetround () == FE_UPWARD;
  fesetround (FE_TONEAREST);
  struct values got = gradients_of (layer);
  ranks_ok (isnan (got.at[0]) && got.at[1] == 1,
            "a gradient that is not finite reaches every rank");
  ranks_ok (untouched, "the caller's floating-point state is as it was");
  free (got.at);
  seqmix_module_destroy (layer);
}

/* Rank 1 has that WEIGHT and gradients that are not finite, which it may have
   CLIPPED.  Returns whether every rank's step has the status WANTED, and
   leaves the same weights.  */
static bool
steps_alike (double weight, bool clipped, seqmix_status wanted)
{
  seqmix_module *layer
      = create_layer (small_layer (SEQMIX_MIXER_KDN, SEQMIX_F32));
  seqmix_optimizer *optimizer;
  seqmix_adamw_config adamw;
  seqmix_adamw_config_init (&adamw, sizeof adamw);
  must (seqmix_mpi_broadcast (context, &layer, 0, WORLD));
  must (seqmix_optimizer_create (context, layer, &optimizer));
  set_gradients (layer, rank == 1 ? not_a_number : own_gradient);
  if (clipped)
    must (seqmix_module_clip_gradients (context, layer, 1, NULL));
  must (seqmix_mpi_allreduce_gradients (context, layer, rank == 1 ? weight : 1,
                                        WORLD));
  seqmix_status status = seqmix_adamw_step (context, layer, optimizer, &adamw);
  bool alike = values_same_as_first (parameters_of (layer));
  seqmix_optimizer_destroy (optimizer);
  seqmix_module_destroy (layer);
  return alike && status == wanted;
}

static void
test_skipping (void)
{
  for (int clipped = 0; clipped <= 1; clipped++)
    {
      const char *what = clipped ? "mark" : "NaN";
      ranks_ok (steps_alike (1, clipped, SEQMIX_ERROR_NOT_FINITE),
                "one rank's %s has all skip the step", what);
      ranks_ok (steps_alike (0, clipped, SEQMIX_OK),
                "with weight 0, its %s has none skip it", what);
    }
}

static void
test_large_model (void)
{
  seqmix_layer_config layer = small_layer (SEQMIX_MIXER_MAMBA3, SEQMIX_F64);
  seqmix_model_config config;
  seqmix_model_config_init (&config, sizeof config);
  config.blocks = 2;
  config.mlp_width = 5;
  /* A little over two parts, in the embedding and the head.  */
  config.vocabulary = SMX_MPI_STAGE_BYTES / 8 / layer.width + 1;
  seqmix_module *model = NULL;
  if (rank == 0)
    {
      /* Not what the others will create from the seed.  */
      seqmix_tensor values;
      must (seqmix_model_create (context, &config, &layer, &model));
      set_gradients (model, own_gradient);
      must (seqmix_module_gradient (context, model, NULL, &values));
      must (seqmix_module_set_parameter (context, model, NULL, &values));
    }
  must (seqmix_mpi_broadcast (context, &model, 0, WORLD));
  struct values got = parameters_of (model);
  bool right = got.count > 2 * SMX_MPI_STAGE_BYTES / 8;
  for (int64_t i = 0; i < got.count; i++)
    right &= got.at[i] == gradient_on (0, i);
  free (got.at);
  ranks_ok (right, "a token model of several parts is broadcast");
  ranks_ok (averages (model, (double[]){ 1, 4, 3 }),
            "its gradients are averaged");
  seqmix_module_destroy (model);
}

/* Ranks 0 and 2 make a pair, and rank 1 is alone.  */
static void
test_other_communicators (void)
{
  MPI_Comm group;
  MPI_Comm_split (WORLD, rank % 2, 0, &group);
  seqmix_module *layer
      = create_layer (small_layer (SEQMIX_MIXER_MAMBA2, SEQMIX_F32));
  set_gradients (layer, own_gradient);
  must (seqmix_mpi_allreduce_gradients (context, layer, 3, group));
  struct values got = gradients_of (layer);
  bool right = true;
  for (int64_t i = 0; i < got.count; i++)
    right &= got.at[i]
             == (rank == 1 ? gradient_on (1, i)
                           : (gradient_on (0, i) + gradient_on (2, i)) / 2);
  ranks_ok (right, "only the ranks of the communicator take part");
  free (got.at);
  seqmix_module_destroy (layer);
  MPI_Comm_free (&group);
}

/* Copies each parameter of FROM, or its gradient, to TO.  */
static void
copy_by_name (seqmix_module *to, seqmix_module *from, bool gradients)
{
  seqmix_module *modules[] = { to, from };
  const char *name;
  for (int i = 0; (name = seqmix_module_parameter_name (from, i)); i++)
    {
      seqmix_tensor views[2];
      for (int j = 0; j < 2; j++)
        must (gradients ? seqmix_module_gradient (context, modules[j], name,
                                                  &views[j])
                        : seqmix_module_parameter (context, modules[j], name,
                                                   &views[j]));
      must (seqmix_copy (context, &views[0], &views[1]));
    }
}

/* The devices of ranks 0 and 2 have small buffers, of two sizes.  */
static void
test_cut_modules (void)
{
  seqmix_layer_config config = small_layer (SEQMIX_MIXER_KDN, SEQMIX_BF16);
  seqmix_module *whole = create_layer (config), *seen = create_layer (config);
  int64_t usual = context->device->largest_buffer;
  limit_buffers (context, (int64_t[]){ 3584, usual, 5120 }[rank]);
  seqmix_module *cut = create_layer (config);
  seqmix_tensor flat;
  bool is_cut = seqmix_module_gradient (context, cut, NULL, &flat)
                == SEQMIX_ERROR_UNSUPPORTED;
  limit_buffers (context, usual);
  must (seqmix_mpi_broadcast (context, &whole, 2, WORLD));
  must (seqmix_mpi_broadcast (context, &cut, 2, WORLD));
  copy_by_name (seen, cut, false);
  ranks_ok (same_outputs (cut, SEQMIX_BF16) && is_cut == (rank != 1)
                && values_equal (parameters_of (seen), parameters_of (whole)),
            "modules that are cut into different buffers are broadcast");
  set_gradients (whole, own_gradient);
  copy_by_name (cut, whole, true);
  must (seqmix_mpi_allreduce_gradients (context, whole, 1 + rank, WORLD));
  must (seqmix_mpi_allreduce_gradients (context, cut, 1 + rank, WORLD));
  copy_by_name (seen, cut, true);
  ranks_ok (values_equal (gradients_of (seen), gradients_of (whole)),
            "and their gradients get the same mean as whole ones");
  seqmix_module_destroy (whole);
  seqmix_module_destroy (seen);
  seqmix_module_destroy (cut);
}

int
main (void)
{
  ranks_start ();
  if (ranks != 3)
    return EXIT_FAILURE;
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
    {
      test_layer_broadcast (dtype);
      test_means (dtype);
    }
  test_mixed_broadcast ();
  test_cut_modules ();
  test_frozen ();
  test_overflow ();
  test_skipping ();
  test_large_model ();
  test_other_communicators ();
  return ranks_done ();
}
