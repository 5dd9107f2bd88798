/* A bad argument on one of 3 ranks is refused on all of them.  */

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ranks.h"

static seqmix_module *layer;

static void
refused (seqmix_status status, const char *words)
{
  ranks_ok (failed_alike (context, status, SEQMIX_ERROR_ARGUMENT, words), "%s",
            words);
}

static seqmix_status
broadcast (seqmix_module *module, int root)
{
  return seqmix_mpi_broadcast (context, &module, root, WORLD);
}

static seqmix_status
reduce (seqmix_module *module, double weight)
{
  return seqmix_mpi_allreduce_gradients (context, module, weight, WORLD);
}

static void
test_arguments (void)
{
  refused (broadcast (rank == 1 ? NULL : layer, 1),
           "mpi_broadcast: rank 1: module is null");
  refused (seqmix_mpi_broadcast (context, rank == 2 ? NULL : &layer, 0, WORLD),
           "rank 2: module's address is null");
  refused (broadcast (layer, 3), "rank 0: root is 3, not from 0 to 2");
  refused (broadcast (layer, rank == 1 ? -1 : 0), "rank 1: root is -1");
  refused (broadcast (layer, rank / 2), "rank 2: root is 1, but 0 on rank 0");
  refused (reduce (rank == 2 ? NULL : layer, 1),
           "mpi_allreduce_gradients: rank 2: module is null");
  refused (reduce (layer, rank == 1 ? -1 : 1), "rank 1: weight is -1");
  refused (reduce (layer, rank > 0 ? NAN : 1), "rank 1: weight is nan");
  refused (reduce (layer, rank == 0 ? INFINITY : 1), "rank 0: weight is inf");
  refused (reduce (layer, DBL_MAX), "the sum of the weights overflows");

  seqmix_status status = rank == 1 ? broadcast (layer, 0) : reduce (layer, 1);
  ranks_ok (
      status == SEQMIX_ERROR_ARGUMENT
          && strstr (seqmix_last_error (context),
                     "rank 1: it called mpi_broadcast, but rank 0 called "
                     "mpi_allreduce_gradients"),
      "ranks that call different functions are refused");
}

/* Rank 1 has a layer of the config ODD.  */
static void
test_mismatch (seqmix_layer_config odd, const char *words)
{
  seqmix_module *other = create_layer (odd);
  seqmix_module *own = rank == 1 ? other : layer;
  refused (reduce (own, 1), words);
  seqmix_module *filled = rank == 2 ? NULL : own;
  seqmix_status status = seqmix_mpi_broadcast (context, &filled, 0, WORLD);
  ranks_ok (failed_alike (context, status, SEQMIX_ERROR_ARGUMENT, words)
                && filled == (rank == 2 ? NULL : own),
            "a broadcast is refused too, and creates nothing");
  seqmix_module_destroy (other);
}

static void
test_mismatches (void)
{
  seqmix_layer_config odd = small_layer (SEQMIX_MIXER_MAMBA2, SEQMIX_BF16);
  test_mismatch (odd,
                 "rank 1: the modules differ: layer.dtype is bf16, but f32 on "
                 "rank 0");
  odd.dtype = SEQMIX_F32;
  odd.dt_min = 0.5;
  test_mismatch (odd, "layer.dt_min is 0.5, but 0 on rank 0");
  odd.width = 13;
  test_mismatch (odd, "layer.width is 13, but 12 on rank 0");
}

static void
test_contexts (void)
{
  seqmix_status status = seqmix_mpi_allreduce_gradients (
      rank == 1 ? NULL : context, layer, 1, WORLD);
  ranks_ok (status == SEQMIX_ERROR_ARGUMENT
                && (rank == 1
                    || strstr (seqmix_last_error (context),
                               "rank 1: context is null")),
            "a null context is refused");

  seqmix_context *other;
  seqmix_context_create (rank == 2 ? "abacus" : "cpu", &other);
  seqmix_module *module = rank == 0 ? layer : NULL;
  status = seqmix_mpi_broadcast (other, &module, 0, WORLD);
  ranks_ok (failed_alike (other, status, SEQMIX_ERROR_NO_DEVICE,
                          "rank 2: the device \"abacus\""),
            "so is one that has no device");
  seqmix_context_destroy (other);

  other = tap_context (rank == 1 ? "oracle" : "cpu");
  status = seqmix_mpi_allreduce_gradients (other, layer, 1, WORLD);
  ranks_ok (failed_alike (other, status, SEQMIX_ERROR_ARGUMENT,
                          "module is on cpu, but the context is on oracle"),
            "so is one on another device than the module");
  seqmix_context_destroy (other);
}

static void
test_communicators (void)
{
  refused (seqmix_mpi_broadcast (context, &layer, 0, MPI_COMM_NULL),
           "the communicator is null");
  refused (seqmix_mpi_allreduce_gradients_f (context, layer, 1,
                                             MPI_Comm_c2f (MPI_COMM_NULL)),
           "the communicator is null");
  MPI_Comm group, both;
  MPI_Comm_split (WORLD, rank == 0, 0, &group);
  MPI_Intercomm_create (group, 0, WORLD, rank == 0, 0, &both);
  refused (seqmix_mpi_allreduce_gradients (context, layer, 1, both),
           "the communicator is an intercommunicator");
  MPI_Comm_free (&both);
  MPI_Comm_free (&group);
}

static bool
refused_without_mpi (void)
{
  seqmix_context *failed;
  seqmix_module *none = NULL;
  bool right
      = seqmix_mpi_context_create_f ("cpu", NULL, 0, &failed)
            == SEQMIX_ERROR_ARGUMENT
        && seqmix_mpi_broadcast (failed, &none, 0, WORLD)
               == SEQMIX_ERROR_ARGUMENT
        && seqmix_mpi_allreduce_gradients (failed, none, 1, WORLD)
               == SEQMIX_ERROR_ARGUMENT
        && strstr (seqmix_last_error (failed), "MPI is not initialised");
  seqmix_context_destroy (failed);
  return right;
}

static double
own_gradient (int64_t index)
{
  return (double)(index + rank);
}

int
main (void)
{
  bool refused_early = refused_without_mpi ();
  ranks_start ();
  if (ranks != 3)
    return EXIT_FAILURE;
  ranks_ok (refused_early, "calls before MPI_Init are refused");
  layer = create_layer (small_layer (SEQMIX_MIXER_MAMBA2, SEQMIX_F32));
  set_gradients (layer, own_gradient);
  struct values parameters = parameters_of (layer);
  struct values gradients = gradients_of (layer);

  test_arguments ();
  test_mismatches ();
  test_contexts ();
  test_communicators ();

  ranks_ok (values_equal (parameters, parameters_of (layer)),
            "no refusal wrote a parameter");
  ranks_ok (values_equal (gradients, gradients_of (layer)), "or a gradient");
  must (broadcast (layer, 0));
  ranks_ok (values_same_as_first (parameters_of (layer)),
            "the next call works");
  seqmix_module_destroy (layer);

  seqmix_context_destroy (context);
  MPI_Finalize ();
  bool refused_late = refused_without_mpi ();
  if (rank != 0)
    return refused_late ? EXIT_SUCCESS : EXIT_FAILURE;
  tap_ok (refused_late, "calls after MPI_Finalize are refused");
  return tap_done ();
}
