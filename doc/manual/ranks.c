/* Shares a layer between the ranks, and averages one of its gradients.  */

#include <stdio.h>

#include <seqmix-mpi.h>

static seqmix_context *context;

static void
check (seqmix_status status)
{
  if (status == SEQMIX_OK)
    return;
  fprintf (stderr, "%s\n", seqmix_last_error (context));
  MPI_Abort (MPI_COMM_WORLD, 1);
}

int
main (void)
{
  int provided, rank;
  MPI_Init_thread (NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank (MPI_COMM_WORLD, &rank);
  check (seqmix_mpi_context_create ("auto", NULL, MPI_COMM_WORLD, &context));

  seqmix_module *layer = NULL;
  if (rank == 0)
    {
      seqmix_layer_config config;
      seqmix_layer_config_init (&config, sizeof config);
      config.width = 32; /* so one head, and D is one number */
      check (seqmix_layer_create (context, &config, &layer));
    }
  check (seqmix_mpi_broadcast (context, &layer, 0, MPI_COMM_WORLD));

  /* In place of a backward pass over 10 targets on rank 0, 30 on rank 1.  */
  int targets = 10 + 20 * rank;
  float value = rank == 0 ? 8 : 4;
  seqmix_tensor gradient, host;
  check (seqmix_module_gradient (context, layer, "D", &gradient));
  host = seqmix_host_tensor (&value, SEQMIX_F32, 1, gradient.shape);
  check (seqmix_copy (context, &gradient, &host));

  check (seqmix_mpi_allreduce_gradients (context, layer, targets,
                                         MPI_COMM_WORLD));
  check (seqmix_copy (context, &host, &gradient));
  printf ("mean %.2f\n", value);

  seqmix_module_destroy (layer);
  seqmix_context_destroy (context);
  return MPI_Finalize ();
}
