/* Measures an operator, once a sample agrees with the oracle.  */

#include <stdio.h>

#include "measure.h"
#include "tool.h"

/* Far from the first head and batch entry, which a wrong index would still
   get right.  */
static const double sample_position = 0.9;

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

static struct measurement
measure_pass (const struct stopwatch *watch,
              const struct bench_case *bench_case, const struct trial *trial,
              bool backward)
{
  double ms = is_step (bench_case) ? time_step (watch, trial)
                                   : time_pass (watch, trial, backward);
  const char *path = seqmix_last_path (trial->context);
  int64_t workspace = workspace_bytes (trial, NULL);
  if (backward)
    workspace = smx_max (workspace, workspace_bytes (trial, &trial->grads));
  return (struct measurement){
    .ms = ms,
    .flops = bench_case->flops (&bench_case->sizes) * (backward ? 3 : 1),
    .bytes = trial_written_bytes (trial, backward) + workspace,
    .least_traffic = least_traffic (trial, backward),
    .path = path
  };
}

int
measure_operator (const struct stopwatch *watch,
                  const struct bench_case *bench_case, seqmix_dtype dtype,
                  struct measurement passes[2])
{
  struct trial_problem problem
      = case_problem (bench_case, dtype, bench_case->sizes);
  problem.large = true;
  struct trial trial;
  int count = 0;
  if (trial_create (&trial, watch->context, &problem)
      && trial_check_sample (&trial, sample_position))
    count = problem.backward ? 2 : 1;
  else
    fputs (trial.report, stderr);
  for (int pass = 0; pass < count; pass++)
    passes[pass] = measure_pass (watch, bench_case, &trial, pass > 0);
  trial_destroy (&trial);
  return count;
}
