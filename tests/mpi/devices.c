/* The contexts that 3 ranks get on this machine's devices.  */

#include <stdlib.h>
#include <string.h>

#include "ranks.h"

/* MPI lets a program replace its functions.  This one can pretend that rank 0
   is on a node by itself.  */
static bool two_nodes;

int
MPI_Comm_split_type (MPI_Comm comm, int type, int key, MPI_Info info,
                     MPI_Comm *node)
{
  return two_nodes && type == MPI_COMM_TYPE_SHARED
             ? PMPI_Comm_split (comm, rank > 0, key, node)
             : PMPI_Comm_split_type (comm, type, key, info, node);
}

static seqmix_device_info
local_device (const char *device, MPI_Comm comm)
{
  seqmix_context *local;
  seqmix_status status
      = seqmix_mpi_context_create (device, NULL, comm, &local);
  tap_require (local, status);
  seqmix_device_info info = device_of (local);
  seqmix_context_destroy (local);
  return info;
}

static bool
gets (const char *device, const char *expected)
{
  return strcmp (local_device (device, WORLD).name, expected) == 0;
}

static void
test_names (void)
{
  seqmix_context *probed = tap_context ("auto");
  ranks_ok (
      strcmp (local_device (NULL, MPI_COMM_SELF).name, device_of (probed).name)
          == 0,
      "a rank by itself gets the probe's device");
  ranks_ok (local_device ("auto", WORLD).is_gpu == device_of (probed).is_gpu,
            "with auto, all get a GPU if the probe does, and else none");
  seqmix_context_destroy (probed);
  const char *own = rank == 1 ? "oracle" : "cpu";
  ranks_ok (gets (own, own), "ranks may name different devices");
  setenv ("SEQMIX_DEVICE", "oracle", 1);
  ranks_ok (gets ("auto", "oracle"), "SEQMIX_DEVICE replaces auto");
  ranks_ok (gets ("cpu", "cpu"), "but not a name");
  unsetenv ("SEQMIX_DEVICE");
}

static void
test_failure (const char *device, const seqmix_context_options *options,
              seqmix_status expected, const char *words)
{
  seqmix_context *failed;
  seqmix_status status
      = seqmix_mpi_context_create (device, options, WORLD, &failed);
  seqmix_device_info info;
  seqmix_device_info_init (&info, sizeof info);
  ranks_ok (failed_alike (failed, status, expected, words)
                && seqmix_context_device (failed, &info)
                       == SEQMIX_ERROR_NO_DEVICE,
            "no rank has a device after: %s", words);
  seqmix_context_destroy (failed);
}

static void
test_failures (void)
{
  test_failure (rank == 2 ? "cuda:999" : "cpu", NULL, SEQMIX_ERROR_NO_DEVICE,
                "mpi_context_create: rank 2: cuda");
  test_failure (rank == 1 ? "abacus" : "cpu", NULL, SEQMIX_ERROR_NO_DEVICE,
                "rank 1: the device \"abacus\"");
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.threads = rank == 1 ? -1 : 1;
  test_failure ("auto", &options, SEQMIX_ERROR_ARGUMENT,
                "rank 1: threads is -1");

  seqmix_context *failed = NULL;
  seqmix_status status = seqmix_mpi_context_create (
      "cpu", NULL, WORLD, rank == 0 ? NULL : &failed);
  ranks_ok (status == SEQMIX_ERROR_ARGUMENT
                && (rank == 0
                    || strstr (seqmix_last_error (failed),
                               "rank 0: context's address is null")),
            "a null address is refused");
  seqmix_context_destroy (failed);
}

static double
own_gradient (int64_t index)
{
  return (double)(index + rank);
}

/* Dense copies in f32 need no kernel, so this compiles none.  */
static void
test_staging (const char *backend)
{
  seqmix_context *cpu = context;
  if (rank != 1)
    context = tap_context (backend);
  seqmix_module *layer
      = create_layer (small_layer (SEQMIX_MIXER_MAMBA2, SEQMIX_F32));
  must (seqmix_mpi_broadcast (context, &layer, 0, WORLD));
  bool right = values_same_as_first (parameters_of (layer));
  set_gradients (layer, own_gradient);
  must (seqmix_mpi_allreduce_gradients (context, layer, rank == 1 ? 2 : 1,
                                        WORLD));
  struct values got = gradients_of (layer);
  for (int64_t i = 0; i < got.count; i++)
    right &= got.at[i] == (double)(i + 1);
  ranks_ok (right, "ranks on %s and on cpu exchange parameters and gradients",
            backend);
  free (got.at);
  seqmix_module_destroy (layer);
  if (rank != 1)
    seqmix_context_destroy (context);
  context = cpu;
}

/* How many devices of the backend are of the same kind as FIRST.  */
static int
count_alike (const char *backend, const seqmix_device_info *first)
{
  int count = 0;
  seqmix_device_info info;
  seqmix_device_info_init (&info, sizeof info);
  for (int i = 0; seqmix_device_query (i, &info) == SEQMIX_OK; i++)
    count += info.usable && info.is_gpu == first->is_gpu
             && strncmp (info.name, backend, strlen (backend)) == 0;
  return count;
}

static void
test_backend (const char *backend)
{
  if (!tap_is_wanted (backend))
    return;
  seqmix_context *plain;
  seqmix_status status = seqmix_context_create (backend, &plain);
  if (status != SEQMIX_OK)
    {
      test_failure (backend, NULL, status, backend);
      if (tap_is_required (backend))
        ranks_ok (false, "%s is required", backend);
      else if (rank == 0)
        tap_skip (backend, seqmix_last_error (plain));
      seqmix_context_destroy (plain);
      return;
    }
  seqmix_device_info first = device_of (plain);
  seqmix_context_destroy (plain);

  int devices = count_alike (backend, &first);
  seqmix_device_info own = local_device (backend, WORLD);
  char names[3][sizeof own.name];
  MPI_Allgather (own.name, sizeof own.name, MPI_CHAR, names, sizeof own.name,
                 MPI_CHAR, WORLD);
  bool right = devices > 0 && strcmp (names[0], first.name) == 0;
  for (int other = 0; other < 3 && right; other++)
    right = (strcmp (names[other], own.name) == 0)
            == (other % devices == rank % devices);
  ranks_ok (right, "of %d devices, the ranks get %s, %s and %s", devices,
            names[0], names[1], names[2]);
  two_nodes = true;
  ranks_ok (gets (backend, names[rank == 2]), "each node starts at its first");
  two_nodes = false;
  setenv ("SEQMIX_DEVICE", backend, 1);
  ranks_ok (gets ("auto", own.name), "SEQMIX_DEVICE may name the backend");
  unsetenv ("SEQMIX_DEVICE");
  ranks_ok (gets (first.name, first.name), "all get %s if they name it",
            first.name);
  test_staging (backend);
}

int
main (void)
{
  ranks_start ();
  if (ranks != 3)
    return EXIT_FAILURE;
  test_names ();
  test_failures ();
  test_backend ("cuda");
  test_backend ("opencl");
  return ranks_done ();
}
