/* seqmix bench: checks a sample of each case's results, then times it.  */

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "measure.h"
#include "tool.h"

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

static double *
cost_of (struct bench *bench, const struct bench_case *bench_case,
         bool backward)
{
  return &bench->costs[bench_case - bench->cases][backward];
}

/* What follows the columns that --tsv has.  */
static void
print_details (struct bench *bench, const struct bench_case *bench_case,
               const struct measurement *measured, bool backward)
{
  const struct bench_case *plain = bench_case->plain;
  if (measured->least_traffic)
    printf (" %6.1f%%", 100 * (double)measured->least_traffic / measured->ms
                            / bench->copy_rate);
  else
    printf ("%8s", "");
  printf ("  %s", measured->path);
  if (bench_case->blocks)
    printf (", %.1f GB/s of weights",
            (double)measured->weight_bytes / measured->ms / 1e6);
  else if (bench_case->mixer)
    printf (", %.0f%% in GEMM", 100 * measured->gemm_ms / measured->ms);
  if (measured->parts_ms > 0)
    printf (", %.2f times its parts",
            measured->ms / (measured->gemm_ms + measured->parts_ms));
  if (plain && *cost_of (bench, plain, backward) > 0)
    printf (", %.2f times %s",
            *cost_of (bench, bench_case, backward)
                / *cost_of (bench, plain, backward),
            strchr (plain->name, '/'));
}

static void
report (struct bench *bench, const struct bench_case *bench_case,
        const struct measurement *measured, bool backward)
{
  const struct smx_sizes *sizes = &bench_case->sizes;
  *cost_of (bench, bench_case, backward)
      = measured->ms
        / (double)smx_max (sizes->B * sizes->T * smx_max (sizes->H, 1), 1);
  printf (bench->tsv ? "%s\t%s\t%.6f\t%.1f\t%.1f"
                     : "%-24s %-7s %10.4f %9.1f %7.1f",
          bench_case->name, backward ? "fwd+bwd" : "fwd", measured->ms,
          measured->flops / measured->ms / 1e6,
          (double)measured->bytes / (1 << 20));
  if (!bench->tsv)
    print_details (bench, bench_case, measured, backward);
  putchar ('\n');
  fflush (stdout);
}

static bool
run_case (struct bench *bench, const struct bench_case *bench_case)
{
  struct measurement passes[2];
  int count = (bench_case->blocks  ? measure_model
               : bench_case->mixer ? measure_layer
                                   : measure_operator) (
      &bench->watch, bench_case, bench->dtype, passes);
  for (int pass = 0; pass < count; pass++)
    report (bench, bench_case, &passes[pass], pass > 0);
  if (count == 0)
    fprintf (stderr, "seqmix: %s failed its check, so it has no times\n",
             bench_case->name);
  return count > 0;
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
