/* seqmix check: a quick comparison of a device with the oracle.  */

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "cases.h"
#include "tool.h"

enum
{
  RANDOM_PROBLEMS = 4,
  /* The benchmark's cases are cut down to these.  */
  FEW_HEADS = 2,
  FEW_TOKENS = 150,   /* over two chunks */
  MANY_TOKENS = 4200, /* a scan of one head is cut into segments */
  FEW_VALUES = 16,    /* of that head, to spare the oracle */
  FEW_ROWS = 40,      /* of thousands of channels */
  /* From here on, the CPU gives each thread whole heads.  */
  MANY_HEADS_ON_CPU = 8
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

/* Of a large problem, only the end is compared.  */
static void
try_problem (seqmix_context *context, struct trial_problem problem,
             struct tally *tally)
{
  struct trial trial;
  tally->problems++;
  if (!trial_create (&trial, context, &problem)
      || !(problem.large ? trial_check_sample (&trial, 1)
                         : trial_check (&trial)))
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

static struct trial_problem
cut_case (const struct bench_case *bench_case, seqmix_dtype dtype, int64_t B,
          int64_t T, int64_t H)
{
  struct smx_sizes sizes = bench_case->sizes;
  sizes.B = smx_min (sizes.B, B);
  sizes.T = smx_min (sizes.T, T);
  sizes.H = smx_min (sizes.H, H);
  sizes.G = smx_min (sizes.G, H);
  /* Only a large problem can be columns of a projection.  */
  struct bench_case dense = *bench_case;
  dense.projected[0] = NULL;
  dense.projection_width = 0;
  return case_problem (&dense, dtype, sizes);
}

/* A BLAS changes its kernel with M N K: CLBlast at up to 1984^3.  It has
   further kernels to pad matrices that are not whole tiles.  */
static void
try_products (seqmix_context *context, const struct bench_case *bench_case,
              seqmix_dtype dtype, struct tally *tally)
{
  static const struct smx_sizes sizes[]
      = { { .M = 8192, .N = 1024, .K = 1024 },
          { .M = 8191, .N = 1021, .K = 1019 } };
  for (size_t i = 0; i < SMX_COUNT_OF (sizes); i++)
    {
      struct trial_problem problem
          = case_problem (bench_case, dtype, sizes[i]);
      problem.large = true;
      try_problem (context, problem, tally);
    }
}

/* A scan cuts a long sequence into segments if it has few heads to share out.
   A GPU needs hundreds of heads before it takes the paths of training.  */
static struct trial_problem
sampled_scan (seqmix_context *context, const struct bench_case *bench_case,
              seqmix_dtype dtype)
{
  int64_t B = bench_case->sizes.B, H = bench_case->sizes.H;
  struct trial_problem problem;
  if (B == 1)
    {
      problem = cut_case (bench_case, dtype, 1, MANY_TOKENS, 1);
      problem.sizes.P = smx_min (problem.sizes.P, FEW_VALUES);
      problem.sizes.V = smx_min (problem.sizes.V, FEW_VALUES);
    }
  else if (device_of (context).is_gpu)
    problem = cut_case (bench_case, dtype, B, FEW_TOKENS, H);
  else
    problem = cut_case (bench_case, dtype, 2, FEW_TOKENS, MANY_HEADS_ON_CPU);
  problem.large = true;
  return problem;
}

static void
try_case (seqmix_context *context, const struct bench_case *bench_case,
          seqmix_dtype dtype, struct tally *tally)
{
  const struct smx_sizes *sizes = &bench_case->sizes;
  if (bench_case->op->id == SMX_GEMM)
    try_products (context, bench_case, dtype, tally);
  else if (!sizes->H)
    try_problem (context, cut_case (bench_case, dtype, 1, FEW_ROWS, 0), tally);
  else if (bench_case->suits & ON_CPU)
    try_problem (context,
                 cut_case (bench_case, dtype, sizes->B, FEW_TOKENS, FEW_HEADS),
                 tally);
  else
    try_problem (context, sampled_scan (context, bench_case, dtype), tally);
}

/* For an operator with no case: enough that threads share its sums.  */
static struct trial_problem
batch_problem (const struct smx_operator *op, seqmix_dtype dtype)
{
  struct smx_sizes sizes = { .B = 2,
                             .T = 300,
                             .M = 600,
                             .C = 512,
                             .H = 2,
                             .K = 128,
                             .N = 128,
                             .R = 32,
                             .V = 1000 };
  int rank;
  smx_shape_form (&op->tensors[0], 0, &rank);
  if (rank == 1)
    sizes.C *= sizes.M;
  struct trial_problem problem = trial_plain_problem (op, dtype, sizes);
  trial_include_gradients (&problem);
  return problem;
}

/* Random sizes seldom reach the kernels that real models run on.  */
static void
try_model_sizes (seqmix_context *context, const struct smx_operator *op,
                 seqmix_dtype dtype, struct tally *tally)
{
  struct bench_case cases[MOST_CASES];
  list_cases (cases);
  int before = tally->problems;
  for (const struct bench_case *each = cases; each->op; each++)
    if (each->op == op && each->suits && !each->mixer)
      try_case (context, each, dtype, tally);
  if (tally->problems == before)
    try_problem (context, batch_problem (op, dtype), tally);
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
  /* The oracle has one path for every size, and would take minutes.  */
  if (strcmp (device_of (context).name, "oracle") != 0)
    try_model_sizes (context, op, dtype, &tally);
  printf ("%-14s %-5s %-7s %11.1f%%  %s\n", op->name,
          seqmix_dtype_name (dtype), tally.failures ? "FAILED" : "ok",
          100 * tally.worst, tally.paths);
  fflush (stdout);
  return tally;
}

static bool
is_wanted (const struct command_line *line, const struct smx_operator *op,
           seqmix_dtype dtype)
{
  bool named = line->operand_count == 0;
  for (int i = 0; i < line->operand_count; i++)
    named |= fnmatch (line->operands[i], op->name, 0) == 0;
  return named && smx_takes_dtype (op, dtype)
         && (!line->dtype || line->dtype == dtype);
}

static void
require_match (const char *pattern, seqmix_dtype dtype)
{
  char known[SMX_OPERATOR_COUNT * 32] = "", *end = known;
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    {
      if (!smx_takes_dtype (smx_operators[id], dtype))
        continue;
      if (fnmatch (pattern, smx_operators[id]->name, 0) == 0)
        return;
      end = stpcpy (stpcpy (end, "\n  "), smx_operators[id]->name);
    }
  fail_usage ("unknown operator '%s'; the operators%s are%s", pattern,
              dtype ? " of that type" : "", known);
}

int
run_check (const struct command_line *line)
{
  for (int i = 0; i < line->operand_count; i++)
    require_match (line->operands[i], line->dtype);
  if (line->report)
    report_system ();
  seqmix_context *context = open_device (line->device, line->dtype);
  seqmix_device_info device = device_of (context);
  printf ("%s: %s\n\n%-14s %-5s %-7s %12s  %s\n", device.name,
          device.description, "operator", "type", "result", "of tolerance",
          "paths");
  int problems = 0, failures = 0;
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    for (int dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
      if ((device.dtypes & SEQMIX_DTYPE_BIT (dtype))
          && is_wanted (line, smx_operators[id], dtype))
        {
          struct tally tally
              = check_operator (context, smx_operators[id], dtype);
          problems += tally.problems;
          failures += tally.failures;
        }
  printf ("\n%d of %d problems agree with the oracle\n", problems - failures,
          problems);
  seqmix_context_destroy (context);
  if (line->report && report_speed (line, &device) != EXIT_SUCCESS)
    return EXIT_FAILURE;
  return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
