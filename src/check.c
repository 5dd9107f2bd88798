/* seqmix check: a quick comparison of a device with the oracle.  */

#include <stdio.h>
#include <stdlib.h>

#include "cases.h"
#include "tool.h"

enum
{
  RANDOM_PROBLEMS = 4,
  /* The benchmark's cases are cut down to these.  */
  MOST_HEADS = 2,
  MOST_TOKENS = 150
};

static const double random_work = 3e5;

struct tally
{
  int problems, failures;
  double worst;
  char paths[128];
};

static void
note_path (struct tally *tally, const char *path)
{
  size_t used = strlen (tally->paths);
  if (path && !strstr (tally->paths, path))
    snprintf (tally->paths + used, sizeof tally->paths - used, "%s%s",
              used ? ", " : "", path);
}

static void
try_problem (seqmix_context *context, struct trial_problem problem,
             struct tally *tally)
{
  struct trial trial;
  tally->problems++;
  if (!trial_create (&trial, context, &problem) || !trial_check (&trial))
    {
      tally->failures++;
      fflush (stdout);
      fprintf (stderr, "seqmix: %s\n%s", trial_describe (&problem).text,
               trial.report);
    }
  tally->worst = fmax (tally->worst, trial.worst);
  note_path (tally, trial.forward_path);
  if (problem.backward)
    note_path (tally, trial.backward_path);
  trial_destroy (&trial);
}

/* Random sizes seldom reach the kernels that real models run on.  */
static void
try_model_sizes (seqmix_context *context, const struct smx_operator *op,
                 seqmix_dtype dtype, struct tally *tally)
{
  struct bench_case cases[MOST_CASES];
  list_cases (cases);
  for (const struct bench_case *each = cases; each->op; each++)
    if (each->op == op && op->has_backward && !each->mixer
        && (each->suits & ON_CPU))
      {
        struct smx_sizes sizes = each->sizes;
        sizes.H = smx_min (sizes.H, MOST_HEADS);
        sizes.G = smx_min (sizes.G, MOST_HEADS);
        sizes.T = smx_min (sizes.T, MOST_TOKENS);
        try_problem (context, case_problem (each, dtype, sizes), tally);
      }
}

static struct tally
check_operator (seqmix_context *context, const struct smx_operator *op,
                seqmix_dtype dtype)
{
  struct tally tally = { 0 };
  for (int i = 0; i < RANDOM_PROBLEMS; i++)
    {
      uint64_t seed = (uint64_t)dtype * RANDOM_PROBLEMS + (uint64_t)i;
      try_problem (context,
                   trial_random_problem (op, dtype, seed, random_work),
                   &tally);
    }
  try_model_sizes (context, op, dtype, &tally);
  printf ("%-14s %-5s %-7s %11.1f%%  %s\n", op->name,
          seqmix_dtype_name (dtype), tally.failures ? "FAILED" : "ok",
          100 * tally.worst, tally.paths);
  fflush (stdout);
  return tally;
}

int
run_check (const struct command_line *line)
{
  seqmix_context *context = open_device (line->device, 0);
  seqmix_device_info device = device_of (context);
  printf ("%s: %s\n\n%-14s %-5s %-7s %12s  %s\n", device.name,
          device.description, "operator", "type", "result", "of tolerance",
          "paths");
  int problems = 0, failures = 0;
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    for (int dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
      if ((device.dtypes & SEQMIX_DTYPE_BIT (dtype))
          && smx_takes_dtype (smx_operators[id], dtype))
        {
          struct tally tally
              = check_operator (context, smx_operators[id], dtype);
          problems += tally.problems;
          failures += tally.failures;
        }
  printf ("\n%d of %d problems agree with the oracle\n", problems - failures,
          problems);
  seqmix_context_destroy (context);
  return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
