/* seqmix bench: checks a sample of each case's results, then times it.  */

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "cases.h"
#include "timing.h"
#include "tool.h"

/* Far from the first head and batch entry, which a wrong index would still
   get right.  */
static const double sample_position = 0.9;

struct bench
{
  struct stopwatch watch;
  seqmix_dtype dtype;
  bool tsv;
  double copy_rate;
  const struct bench_case *cases;
  /* Milliseconds for each token and head, by case and pass; 0 until timed.  */
  double costs[MOST_CASES][2];
};

static bool
is_named (const struct bench_case *bench_case, const char *pattern)
{
  return fnmatch (pattern, bench_case->name, 0) == 0;
}

static void
require_match (const struct bench_case *cases, const char *pattern)
{
  for (const struct bench_case *each = cases; each->op; each++)
    if (is_named (each, pattern))
      return;
  char known[MOST_CASES * (sizeof cases->name + 3)] = "", *end = known;
  for (const struct bench_case *each = cases; each->op; each++)
    end = stpcpy (stpcpy (end, "\n  "), each->name);
  fail_usage ("unknown case '%s'; the cases are%s", pattern, known);
}

/* Each pass reading its inputs and writing its outputs once.  */
static int64_t
least_traffic (const struct trial *trial, bool backward)
{
  const struct smx_operator *op = trial->problem.op;
  int64_t bytes = 0;
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i];
      int64_t own = smx_bytes (smx_tensor_in (&trial->args, spec));
      bytes += own;
      if (backward)
        bytes += smx_bytes (smx_tensor_in (&trial->grads, spec))
                 + (smx_is_output (spec) ? 0 : own);
    }
  return bytes;
}

static int64_t
workspace_bytes (const struct trial *trial, const void *grads)
{
  int64_t bytes;
  require (trial->context,
           seqmix_workspace_size (trial->context, trial->problem.op->name,
                                  &trial->args, grads, &bytes));
  return bytes;
}

static double
mebibytes (const struct trial *trial, bool backward)
{
  int64_t workspace = workspace_bytes (trial, NULL);
  if (backward)
    workspace = smx_max (workspace, workspace_bytes (trial, &trial->grads));
  return (double)(trial_written_bytes (trial, backward) + workspace)
         / (1 << 20);
}

static double *
cost_of (struct bench *bench, const struct bench_case *bench_case,
         bool backward)
{
  return &bench->costs[bench_case - bench->cases][backward];
}

static void
run_pass (struct bench *bench, const struct bench_case *bench_case,
          const struct trial *trial, bool backward)
{
  const struct smx_sizes *sizes = &bench_case->sizes;
  double ms = is_step (bench_case)
                  ? time_step (&bench->watch, trial)
                  : time_pass (&bench->watch, trial, backward);
  const char *pass = backward ? "fwd+bwd" : "fwd";
  const char *path = seqmix_last_path (trial->context);
  double gflops = bench_case->flops (sizes) * (backward ? 3 : 1) / ms / 1e6;
  double mib = mebibytes (trial, backward);
  double cost = ms / (double)smx_max (sizes->B * sizes->T * sizes->H, 1);
  *cost_of (bench, bench_case, backward) = cost;
  if (bench->tsv)
    printf ("%s\t%s\t%.6f\t%.1f\t%.1f", bench_case->name, pass, ms, gflops,
            mib);
  else
    printf ("%-24s %-7s %10.4f %9.1f %7.1f %6.1f%%  %s", bench_case->name,
            pass, ms, gflops, mib,
            100 * (double)least_traffic (trial, backward) / ms
                / bench->copy_rate,
            path);
  const struct bench_case *plain = bench_case->plain;
  if (!bench->tsv && plain && *cost_of (bench, plain, backward) > 0)
    printf (", %.2f times %s", cost / *cost_of (bench, plain, backward),
            strchr (plain->name, '/'));
  putchar ('\n');
  fflush (stdout);
}

static bool
run_case (struct bench *bench, const struct bench_case *bench_case)
{
  struct trial_problem problem
      = case_problem (bench_case, bench->dtype, bench_case->sizes);
  problem.large = true;
  struct trial trial;
  bool right = trial_create (&trial, bench->watch.context, &problem)
               && trial_check_sample (&trial, sample_position);
  if (right)
    run_pass (bench, bench_case, &trial, false);
  else
    fprintf (stderr, "seqmix: %s failed its check, so it was not timed:\n%s",
             bench_case->name, trial.report);
  if (right && problem.backward)
    run_pass (bench, bench_case, &trial, true);
  trial_destroy (&trial);
  return right;
}

/* The table compares a variant with its plain case, so it needs both.  */
static bool
run_matches (struct bench *bench, const char *pattern)
{
  bool right = true;
  for (const struct bench_case *each = bench->cases; each->op; each++)
    {
      if (!is_named (each, pattern))
        continue;
      if (!bench->tsv && each->plain
          && *cost_of (bench, each->plain, false) == 0)
        right &= run_case (bench, each->plain);
      right &= run_case (bench, each);
    }
  return right;
}

static void
print_heading (const struct bench *bench, const seqmix_device_info *device)
{
  printf ("%s: %s\n%s; a copy reads and writes %.1f GB/s\n\n", device->name,
          device->description, seqmix_dtype_name (bench->dtype),
          bench->copy_rate / 1e6);
  printf ("%-24s %-7s %10s %9s %7s %7s  %s\n", "case", "pass", "ms", "GFLOP/s",
          "MiB", "of copy", "path");
  fflush (stdout);
}

int
run_bench (const struct command_line *line)
{
  struct bench_case cases[MOST_CASES];
  list_cases (cases);
  for (int i = 0; i < line->operand_count; i++)
    require_match (cases, line->operands[i]);
  seqmix_context *context = open_device (line->device, line->dtype);
  seqmix_device_info device = device_of (context);
  struct bench bench = { .watch = stopwatch_create (context),
                         .dtype = line->dtype,
                         .tsv = line->tsv,
                         .cases = cases };
  if (!bench.dtype)
    bench.dtype
        = bench.watch.from.memory == SEQMIX_CUDA ? SEQMIX_BF16 : SEQMIX_F32;
  if (!bench.tsv)
    {
      bench.copy_rate = time_copy_rate (&bench.watch);
      print_heading (&bench, &device);
    }

  bool right = true;
  for (int i = 0; i < line->operand_count; i++)
    right &= run_matches (&bench, line->operands[i]);
  for (const struct bench_case *each = cases; each->op; each++)
    if (line->operand_count == 0
        && (each->suits & (device.is_gpu ? ON_GPU : ON_CPU)))
      right &= run_case (&bench, each);
  stopwatch_destroy (&bench.watch);
  seqmix_context_destroy (context);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
