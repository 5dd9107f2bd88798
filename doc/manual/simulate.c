/* Usage: simulate MODEL RESTART FIRST-HOUR LAST-HOUR
   Steps a model of one input and one output over many cells.  */

#include <stdio.h>
#include <stdlib.h>

#include <seqmix.h>

enum
{
  CELLS = 4000
};

static seqmix_context *context;

static void
check (seqmix_status status)
{
  if (status == SEQMIX_OK)
    return;
  fprintf (stderr, "%s\n", seqmix_last_error (context));
  exit (EXIT_FAILURE);
}

int
main (int argc, char **argv)
{
  if (argc != 5)
    return EXIT_FAILURE;
  long first = strtol (argv[3], NULL, 10), last = strtol (argv[4], NULL, 10);
  seqmix_module *model;
  seqmix_state *state;
  check (seqmix_context_create ("auto", &context));
  check (seqmix_module_load (context, argv[1], NULL, &model));
  check (first == 0 ? seqmix_state_create (context, model, CELLS, &state)
                    : seqmix_state_load (context, model, argv[2], &state));

  static float rain[CELLS], moisture[CELLS];
  const int64_t shape[] = { CELLS, 1, 1 };
  seqmix_module_args args;
  seqmix_module_args_init (&args, sizeof args);
  args.x = seqmix_host_tensor (rain, SEQMIX_F32, 3, shape);
  args.y = seqmix_host_tensor (moisture, SEQMIX_F32, 3, shape);
  args.state_in = args.state_out = state;
  for (long hour = first; hour <= last; hour++)
    {
      for (int cell = 0; cell < CELLS; cell++)
        rain[cell] = (float)((cell + 3 * hour) % 7) / 7;
      check (seqmix_module_forward (context, model, &args, NULL));
      printf ("hour %ld: %.9g\n", hour, moisture[CELLS - 1]);
    }

  check (seqmix_state_save (context, state, argv[2]));
  seqmix_state_destroy (state);
  seqmix_module_destroy (model);
  seqmix_context_destroy (context);
  return EXIT_SUCCESS;
}
