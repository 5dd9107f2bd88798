/* Trains the forecaster on several ranks, each with a share of the batch.  It
   takes the same options, and ends with the same model but for rounding.

   cc forecast-mpi.c $(pkg-config --cflags --libs seqmix-mpi) -lcsv -lm
   OMP_NUM_THREADS=1 mpirun -n 3 ./a.out  */

#define WITHOUT_MAIN
#include "forecast.c" /* NOLINT(bugprone-suspicious-include) */

#include <seqmix-mpi.h>

/* The mean loss of the whole batch, from that of this rank's TARGETS.  */
static double
pool_loss (double loss, int targets)
{
  double own[] = { loss * targets, targets }, all[2];
  MPI_Allreduce (own, all, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return all[1] > 0 ? all[0] / all[1] : 0;
}

int
main (int argc, char **argv)
{
  setvbuf (stdout, NULL, _IOLBF, 0);
  struct settings settings = read_settings (argc, argv);

  /* seqmix has threads, but only this one calls MPI.  */
  int provided, rank, ranks;
  MPI_Init_thread (NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank (MPI_COMM_WORLD, &rank);
  MPI_Comm_size (MPI_COMM_WORLD, &ranks);
  require (ranks <= BATCH, "too many ranks", "each needs a sequence");
  int first = BATCH * rank / ranks, count = BATCH * (rank + 1) / ranks - first;

  seqmix_context_options wanted;
  seqmix_context_options_init (&wanted, sizeof wanted);
  wanted.required_dtypes = SEQMIX_DTYPE_BIT (settings.dtype);
  check (seqmix_mpi_context_create (settings.device, &wanted, MPI_COMM_WORLD,
                                    &context));
  printf ("rank %d has %d of %d sequences; ", rank, count, BATCH);
  report_device (settings.dtype);
  /* From here on, rank 0 speaks for all.  */
  if (rank != 0)
    require (freopen ("/dev/null", "w", stdout) != NULL, "/dev/null",
             "cannot be written");
  prepare_data (&settings);

  seqmix_module *model = rank == 0 ? create_model (&settings) : NULL;
  check (seqmix_mpi_broadcast (context, &model, 0, MPI_COMM_WORLD));

  struct trainer trainer = start_training (model, &settings, first, count);
  for (int update = 1; update <= data.updates; update++)
    {
      int targets = load_batch (&trainer, update);
      find_gradients (&trainer, update);
      /* Before clipping, which needs the norm of the whole batch's.  */
      check (seqmix_mpi_allreduce_gradients (context, model, targets,
                                             MPI_COMM_WORLD));
      update_parameters (&trainer, update);
      report_progress (update,
                       pool_loss (download (&trainer.error.loss), targets));
    }
  finish_training (&trainer);

  if (rank == 0)
    evaluate (model, &settings);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);
  MPI_Finalize ();
  return EXIT_SUCCESS;
}
