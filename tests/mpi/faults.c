/* Fails each call that the library makes, in turn, on each rank in turn.  The
   program has its own copy of the library, compiled after faulty.h.  */

#include <stdio.h>

#include "faulty.h"
#include "ranks.h"

/* Counts down to the call that fails.  */
static int calls_left;

bool
fault_is_due (void)
{
  return calls_left > 0 && --calls_left == 0;
}

static seqmix_module *layer;

static seqmix_status
broadcast (bool *tidy)
{
  seqmix_module *module = rank == 2 ? NULL : layer;
  seqmix_status status = seqmix_mpi_broadcast (context, &module, 1, WORLD);
  if (rank != 2)
    *tidy = module == layer;
  else
    {
      *tidy = (module != NULL) == (status == SEQMIX_OK);
      seqmix_module_destroy (module);
    }
  return status;
}

static seqmix_status
reduce (bool *tidy)
{
  *tidy = true;
  return seqmix_mpi_allreduce_gradients (context, layer, 1, WORLD);
}

static void
sweep (const char *name, seqmix_status (*call) (bool *tidy), int victim)
{
  char words[32];
  snprintf (words, sizeof words, "rank %d: ", victim);
  bool right = true;
  int faults = 0;
  for (;; faults++)
    {
      bool tidy;
      calls_left = rank == victim ? faults + 1 : 0;
      seqmix_status status = call (&tidy);
      right &= tidy;
      int unspent = calls_left;
      MPI_Bcast (&unspent, 1, MPI_INT, victim, WORLD);
      if (unspent)
        {
          right &= status == SEQMIX_OK;
          break;
        }
      right &= failed_alike (context, status, SEQMIX_ERROR_MEMORY, words);
    }
  calls_left = 0;
  ranks_ok (right && faults > 4,
            "%s: all hear of each of %d faults on rank %d", name, faults,
            victim);
}

/* MPI lets a program replace its functions.  */
static bool network_is_down;

int
MPI_Alltoall (const void *from, int sent, MPI_Datatype sent_type, void *to,
              int received, MPI_Datatype received_type, MPI_Comm comm)
{
  return network_is_down ? MPI_ERR_OTHER
                         : PMPI_Alltoall (from, sent, sent_type, to, received,
                                          received_type, comm);
}

int
main (void)
{
  ranks_start ();
  if (ranks != 3)
    return EXIT_FAILURE;
  layer = create_layer (small_layer (SEQMIX_MIXER_MAMBA2, SEQMIX_F32));
  for (int victim = 0; victim < ranks; victim++)
    {
      sweep ("broadcast", broadcast, victim);
      sweep ("all-reduce", reduce, victim);
    }
  network_is_down = true;
  seqmix_status status
      = seqmix_mpi_allreduce_gradients (context, layer, 1, WORLD);
  ranks_ok (
      failed_alike (context, status, SEQMIX_ERROR_DEVICE, "MPI failed: "),
      "an error that MPI returns is passed on");
  seqmix_module_destroy (layer);
  return ranks_done ();
}
