/* Each rank trains one model on its share, with the others, and a second on
   the whole batch, alone.  The two must match.  */

#include <math.h>
#include <stdlib.h>

#include "ranks.h"

enum
{
  BATCH = 7,
  TIME = 19,
  INPUTS = 5,
  OUTPUTS = 2,
  STEPS = 5
};

static double inputs[BATCH][TIME][INPUTS], targets[BATCH][TIME][OUTPUTS];

/* Later sequences lack more targets, so a share's weight is not its size.  */
static void
make_batch (int step)
{
  for (int b = 0; b < BATCH; b++)
    for (int t = 0; t < TIME; t++)
      {
        for (int i = 0; i < INPUTS; i++)
          inputs[b][t][i] = sin (step + 1.7 * b + 0.3 * t * (i + 1));
        for (int i = 0; i < OUTPUTS; i++)
          targets[b][t][i] = t < 2 * b ? NAN : cos (step + 2.3 * b + i * t);
      }
}

/* COUNT sequences of the batch from FIRST, in the device's memory.  */
static seqmix_tensor
upload (const void *batch, int width, int first, int count, seqmix_dtype dtype)
{
  seqmix_tensor whole
      = seqmix_host_tensor (batch, SEQMIX_F64, 3, SHAPE (BATCH, TIME, width));
  seqmix_tensor from = seqmix_slice (&whole, 0, first, count), to;
  must (seqmix_tensor_allocate (context, dtype, 3, from.shape, &to));
  must (seqmix_copy (context, &to, &from));
  return to;
}

/* Of the mean loss of those sequences.  Returns their count of targets.  */
static int
find_gradients (seqmix_module *model, seqmix_dtype dtype, int first, int count)
{
  seqmix_module_args args, grads;
  seqmix_module_args_init (&args, sizeof args);
  seqmix_module_args_init (&grads, sizeof grads);
  seqmix_squared_error_args error, d_error;
  seqmix_squared_error_init (&error, sizeof error);
  seqmix_squared_error_init (&d_error, sizeof d_error);
  args.x = upload (inputs, INPUTS, first, count, dtype);
  error.target = upload (targets, OUTPUTS, first, count, dtype);
  must (
      seqmix_tensor_allocate (context, dtype, 3, error.target.shape, &args.y));
  must (seqmix_tensor_allocate (context, dtype, 3, args.y.shape, &grads.y));
  error.prediction = args.y;
  d_error.prediction = grads.y;
  double one = 1;
  seqmix_tensor unit = seqmix_host_tensor (&one, SEQMIX_F64, 0, NULL);
  must (seqmix_tensor_allocate (context, dtype, 0, NULL, &d_error.loss));
  must (seqmix_copy (context, &d_error.loss, &unit));

  seqmix_tape *tape;
  must (seqmix_tape_create (context, &tape));
  must (seqmix_module_forward (context, model, &args, tape));
  must (seqmix_squared_error_backward (context, &error, &d_error));
  must (seqmix_module_zero_gradients (context, model));
  must (seqmix_module_backward (context, model, tape, &grads));
  seqmix_tape_destroy (tape);
  must (seqmix_tensor_free (context, &args.x));
  must (seqmix_tensor_free (context, &args.y));
  must (seqmix_tensor_free (context, &grads.y));
  must (seqmix_tensor_free (context, &error.target));
  must (seqmix_tensor_free (context, &d_error.loss));

  int known = 0;
  for (int b = first; b < first + count; b++)
    for (int t = 0; t < TIME; t++)
      for (int i = 0; i < OUTPUTS; i++)
        known += !isnan (targets[b][t][i]);
  return known;
}

/* The norm of GOT - WANTED, over that of WANTED - START, which may be null.
   Frees the first two.  */
static double
relative_error (struct values got, struct values wanted, const double *start)
{
  double errors = 0, squares = 0;
  for (int64_t i = 0; i < wanted.count; i++)
    {
      errors += pow (got.at[i] - wanted.at[i], 2);
      squares += pow (wanted.at[i] - (start ? start[i] : 0), 2);
    }
  free (got.at);
  free (wanted.at);
  return sqrt (errors / squares);
}

static seqmix_module *
create_model (seqmix_mixer mixer, seqmix_dtype dtype)
{
  seqmix_layer_config layer = small_layer (mixer, dtype);
  layer.seed = 7;
  seqmix_model_config config;
  seqmix_model_config_init (&config, sizeof config);
  config.blocks = 2;
  config.inputs = INPUTS;
  config.outputs = OUTPUTS;
  seqmix_module *model;
  must (seqmix_model_create (context, &config, &layer, &model));
  return model;
}

/* Rank r has the sequences from CUTS[r] to CUTS[r + 1].  */
static void
test_training (const char *name, seqmix_mixer mixer, seqmix_dtype dtype,
               const int *cuts)
{
  /* Only rounding differs.  AdamW divides by the gradient's size, which
     magnifies the errors of the smallest.  */
  double gradient_bound = dtype == SEQMIX_F64 ? 1e-13 : 1e-5;
  double parameter_bound = 100 * gradient_bound;
  int first = cuts[rank], count = cuts[rank + 1] - first;

  seqmix_module *alone = create_model (mixer, dtype);
  seqmix_module *shared = rank == 0 ? create_model (mixer, dtype) : NULL;
  must (seqmix_mpi_broadcast (context, &shared, 0, WORLD));
  struct values start = parameters_of (alone);
  seqmix_module *models[] = { alone, shared };
  seqmix_optimizer *optimizers[2];
  for (int i = 0; i < 2; i++)
    must (seqmix_optimizer_create (context, models[i], &optimizers[i]));
  seqmix_adamw_config adamw;
  seqmix_adamw_config_init (&adamw, sizeof adamw);

  double gradient_error = NAN;
  bool same_bits = true;
  for (int step = 0; step < STEPS; step++)
    {
      make_batch (step);
      find_gradients (alone, dtype, 0, BATCH);
      int weight = count ? find_gradients (shared, dtype, first, count) : 0;
      must (seqmix_mpi_allreduce_gradients (context, shared, weight, WORLD));
      if (step == 0)
        gradient_error = relative_error (gradients_of (shared),
                                         gradients_of (alone), NULL);
      same_bits &= values_same_as_first (gradients_of (shared));
      for (int i = 0; i < 2; i++)
        {
          must (seqmix_module_clip_gradients (context, models[i], 0.5, NULL));
          must (seqmix_adamw_step (context, models[i], optimizers[i], &adamw));
        }
      same_bits &= values_same_as_first (parameters_of (shared));
    }
  double parameter_error = relative_error (parameters_of (shared),
                                           parameters_of (alone), start.at);

  const char *type = seqmix_dtype_name (dtype);
  ranks_ok (gradient_error <= gradient_bound,
            "%s in %s: the gradients are one process's, within %.1e", name,
            type, gradient_error);
  ranks_ok (parameter_error <= parameter_bound,
            "%s in %s: so is the change from %d steps of AdamW, within %.1e",
            name, type, STEPS, parameter_error);
  ranks_ok (same_bits, "%s in %s: all have the same bits at every step", name,
            type);
  free (start.at);
  for (int i = 0; i < 2; i++)
    {
      seqmix_optimizer_destroy (optimizers[i]);
      seqmix_module_destroy (models[i]);
    }
}

int
main (void)
{
  static const int uneven[][4] = { { 0, 2, BATCH }, { 0, 4, 5, BATCH } };
  static const int idle[][4] = { { 0, 0, BATCH }, { 0, 5, 5, BATCH } };
  ranks_start ();
  if (ranks != 2 && ranks != 3)
    return EXIT_FAILURE;
  for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F32; dtype++)
    {
      test_training ("mamba2", SEQMIX_MIXER_MAMBA2, dtype, uneven[ranks - 2]);
      test_training ("mamba3", SEQMIX_MIXER_MAMBA3, dtype, uneven[ranks - 2]);
      test_training ("kdn", SEQMIX_MIXER_KDN, dtype, uneven[ranks - 2]);
    }
  test_training ("mamba2 with an idle rank", SEQMIX_MIXER_MAMBA2, SEQMIX_F64,
                 idle[ranks - 2]);
  return ranks_done ();
}
