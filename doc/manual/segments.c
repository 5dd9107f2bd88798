/* Learns to recall the input of three steps before, on one sequence that is
   cut across the ranks.  */

#include <stdio.h>

#include <seqmix-mpi.h>

enum
{
  TOKENS = 600,
  DELAY = 3
};

static seqmix_context *context;

static void
check (seqmix_status status)
{
  if (status == SEQMIX_OK)
    return;
  fprintf (stderr, "%s\n", seqmix_last_error (context));
  MPI_Abort (MPI_COMM_WORLD, 1);
}

static seqmix_tensor
series (float *values, int64_t count)
{
  return seqmix_host_tensor (values, SEQMIX_F32, 3,
                             (int64_t[]){ 1, count, 1 });
}

int
main (void)
{
  int provided, rank, ranks;
  MPI_Comm all = MPI_COMM_WORLD;
  MPI_Init_thread (NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank (all, &rank);
  MPI_Comm_size (all, &ranks);
  check (seqmix_mpi_context_create ("auto", NULL, all, &context));

  /* The same seed gives each rank the same model.  */
  seqmix_layer_config layer;
  seqmix_model_config config;
  seqmix_adamw_config adamw;
  seqmix_layer_config_init (&layer, sizeof layer);
  seqmix_model_config_init (&config, sizeof config);
  seqmix_adamw_config_init (&adamw, sizeof adamw);
  layer.width = layer.head_size = layer.state_size = 16;
  config.inputs = config.outputs = 1;
  adamw.learning_rate = 0.02;
  seqmix_module *model;
  seqmix_optimizer *optimizer;
  seqmix_tape *tape;
  check (seqmix_model_create (context, &config, &layer, &model));
  check (seqmix_optimizer_create (context, model, &optimizer));
  check (seqmix_tape_create (context, &tape));

  static float input[DELAY + TOKENS], y[TOKENS], dy[TOKENS];
  for (int t = 0; t < TOKENS; t++)
    input[DELAY + t] = (float)(t * t % 101) / 50 - 1;
  int start = TOKENS * rank / ranks;
  int count = TOKENS * (rank + 1) / ranks - start;
  seqmix_module_args args, grads;
  seqmix_module_args_init (&args, sizeof args);
  seqmix_module_args_init (&grads, sizeof grads);
  args.x = series (input + DELAY + start, count);
  args.y = series (y, count);
  grads.y = series (dy, count);

  for (int step = 0; step <= 60; step++)
    {
      check (seqmix_mpi_forward (context, model, &args, tape, all));
      /* This rank's terms of the mean over all the tokens.  */
      float own = 0, loss;
      for (int t = 0; t < count; t++)
        {
          float error = y[t] - input[start + t];
          own += error * error / TOKENS;
          dy[t] = 2 * error / TOKENS;
        }
      check (seqmix_module_zero_gradients (context, model));
      check (seqmix_mpi_backward (context, model, tape, &grads, all));
      check (seqmix_mpi_sum_gradients (context, model, all));
      check (seqmix_adamw_step (context, model, optimizer, &adamw));
      MPI_Reduce (&own, &loss, 1, MPI_FLOAT, MPI_SUM, 0, all);
      if (rank == 0 && step % 30 == 0)
        printf ("step %d: loss %.3f\n", step, loss);
    }

  seqmix_tape_destroy (tape);
  seqmix_optimizer_destroy (optimizer);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);
  return MPI_Finalize ();
}
