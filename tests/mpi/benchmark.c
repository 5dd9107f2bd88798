/* Times one sequence through a layer, with backward and without, cut evenly
   across the ranks, against ranks that each run their segment as a sequence of
   its own.  A single rank plays one between two others that answer at once.

     mpirun -n 2 benchmark DEVICE TYPE TOKENS WIDTH RUNS [MIXER...]

   It prints the median seconds of the slowest rank, and their ratio.  */

#include <stdio.h>
#include <stdlib.h>

#include "../layers/rig.h"
#include "ranks.h"

struct layer
{
  seqmix_module *module;
  seqmix_tape *tape;
  seqmix_module_args args, grads;
};

/* With the authors' sizes of heads and states.  */
static seqmix_layer_config
config_of (seqmix_mixer form, seqmix_dtype dtype, int64_t width)
{
  seqmix_layer_config config = plain_recipe_of (form, dtype, 0).layer;
  config.width = width;
  config.mimo_rank = config.mimo_rank ? 4 : 0;
  config.head_size = is_delta_mixer ((seqmix_mixer)config.mixer) ? 128 : 64;
  config.state_size = config.mixer == SEQMIX_MIXER_MAMBA1 ? 16 : 128;
  return config;
}

static struct layer
layer_create (seqmix_layer_config config, int64_t tokens)
{
  struct layer layer = { .module = create_layer (config) };
  must (seqmix_tape_create (context, &layer.tape));
  seqmix_module_args_init (&layer.args, sizeof layer.args);
  layer.grads = layer.args;
  struct trial_random random = { (uint64_t)rank };
  /* Drawing every token would take longer than a GPU's run.  */
  const int64_t drawn = 1024;
  float *values = zeroed (drawn * config.width, sizeof *values);
  for (int64_t i = 0; i < drawn * config.width; i++)
    values[i] = (float)trial_uniform (&random, -1.7, 1.7);
  seqmix_tensor host = seqmix_host_tensor (values, SEQMIX_F32, 3,
                                           SHAPE (1, drawn, config.width));
  seqmix_tensor *all[]
      = { &layer.args.x, &layer.args.y, &layer.grads.x, &layer.grads.y };
  for (int i = 0; i < 4; i++)
    {
      must (seqmix_tensor_allocate (context, (seqmix_dtype)config.dtype, 3,
                                    SHAPE (1, tokens, config.width), all[i]));
      for (int64_t t = 0; t < tokens; t += drawn)
        {
          seqmix_tensor to
              = smx_slice (*all[i], 1, t, smx_min (drawn, tokens - t));
          seqmix_tensor from
              = smx_slice (t ? *all[i] : host, 1, 0, to.shape[1]);
          must (seqmix_copy (context, &to, &from));
        }
    }
  free (values);
  return layer;
}

static void
layer_destroy (struct layer *layer)
{
  seqmix_tensor *all[]
      = { &layer->args.x, &layer->args.y, &layer->grads.x, &layer->grads.y };
  for (int i = 0; i < 4; i++)
    must (seqmix_tensor_free (context, all[i]));
  seqmix_tape_destroy (layer->tape);
  seqmix_module_destroy (layer->module);
}

static int
send_nowhere (void *data, int side, const void *buffer, int64_t bytes)
{
  (void)data, (void)side, (void)buffer, (void)bytes;
  return 0;
}

static int
receive_zeros (void *data, int side, void *buffer, int64_t bytes)
{
  (void)data, (void)side;
  memset (buffer, 0, (size_t)bytes);
  return 0;
}

static void
run_as_middle (const struct layer *layer, seqmix_tape *tape)
{
  seqmix_neighbors neighbors;
  seqmix_neighbors_init (&neighbors, sizeof neighbors);
  neighbors.has_previous = neighbors.has_next = 1;
  neighbors.send = send_nowhere;
  neighbors.receive = receive_zeros;
  must (seqmix_segment_forward (context, layer->module, &layer->args, tape,
                                &neighbors));
  if (tape)
    must (seqmix_segment_backward (context, layer->module, tape, &layer->grads,
                                   &neighbors));
}

static void
run_on (MPI_Comm comm, const struct layer *layer, seqmix_tape *tape)
{
  must (seqmix_mpi_forward (context, layer->module, &layer->args, tape, comm));
  if (tape)
    must (seqmix_mpi_backward (context, layer->module, tape, &layer->grads,
                               comm));
}

static double
seconds_of (const struct layer *layer, seqmix_tape *tape, bool split)
{
  MPI_Barrier (WORLD);
  double start = MPI_Wtime ();
  if (split && ranks == 1)
    run_as_middle (layer, tape);
  else
    run_on (split ? WORLD : MPI_COMM_SELF, layer, tape);
  must (seqmix_synchronize (context));
  MPI_Barrier (WORLD);
  return MPI_Wtime () - start;
}

static int
by_value (const void *a, const void *b)
{
  return (*(const double *)a > *(const double *)b)
         - (*(const double *)a < *(const double *)b);
}

static void
measure (const char *name, const struct layer *layer, seqmix_tape *tape,
         int64_t runs)
{
  double *alone = zeroed (2 * runs, sizeof *alone), *split = alone + runs;
  seconds_of (layer, tape, true);
  for (int64_t i = 0; i < runs; i++)
    {
      alone[i] = seconds_of (layer, tape, false);
      split[i] = seconds_of (layer, tape, true);
    }
  qsort (alone, (size_t)runs, sizeof *alone, by_value);
  qsort (split, (size_t)runs, sizeof *split, by_value);
  if (rank == 0)
    printf ("%-10s %-9s alone %8.4f  split %8.4f  ratio %.2f\n", name,
            tape ? "training" : "inference", alone[runs / 2], split[runs / 2],
            split[runs / 2] / alone[runs / 2]);
  fflush (stdout);
  free (alone);
}

static bool
is_named (const char *name, char **names)
{
  bool found = !*names;
  for (; *names; names++)
    found |= strcmp (*names, name) == 0;
  return found;
}

int
main (int argc, char **argv)
{
  int64_t tokens = argc > 5 ? strtoll (argv[3], NULL, 10) : 0;
  int64_t runs = argc > 5 ? strtoll (argv[5], NULL, 10) : 0;
  if (tokens < 1 || runs < 1)
    tap_bail_out ("usage: benchmark DEVICE TYPE TOKENS WIDTH RUNS [MIXER...]");
  ranks_start ();
  seqmix_context_destroy (context);
  must (seqmix_mpi_context_create (argv[1], NULL, WORLD, &context));
  for (seqmix_mixer form = 1; form <= RIG_LAST_FORM; form++)
    if (is_named (mixer_name (form), argv + 6))
      {
        struct layer layer = layer_create (
            config_of (form, seqmix_dtype_from_name (argv[2]),
                       strtoll (argv[4], NULL, 10)),
            tokens * (rank + 1) / ranks - tokens * rank / ranks);
        measure (mixer_name (form), &layer, layer.tape, runs);
        measure (mixer_name (form), &layer, NULL, runs);
        layer_destroy (&layer);
      }
  seqmix_context_destroy (context);
  MPI_Finalize ();
  return EXIT_SUCCESS;
}
