/* The trials themselves: they must notice each kind of wrong result, and the
   benchmark's large problems must pass on a sample.  */

#include "../trials.h"

/* Runs a scan, sets one element of FIELD to VALUE, and expects a complaint.
   INDEX counts from the view's first element.  */
static void
test_notices (seqmix_context *context, const char *field, int64_t index,
              double value, const char *complaint)
{
  struct trial_problem problem
      = typical_problem (&smx_mamba3_scan_operator, SEQMIX_F32, false, 2, 9);
  struct trial trial;
  struct trial_snapshot want;
  start_trial (&trial, context, &problem);
  require_trial (&trial, trial_expect (&trial, &want) && trial_run (&trial)
                             && trial_compare (&trial, &want));
  smx_store (smx_data (field_of (&trial, field)), SEQMIX_F32, index, value);
  tap_ok (!trial_compare (&trial, &want) && strstr (trial.report, complaint),
          "%s[%jd] = %g is noticed", field, (intmax_t)index, value);
  trial_free_snapshot (problem.op, &want);
  trial_destroy (&trial);
}

static void
test_oracle (seqmix_context *context, const seqmix_device_info *device)
{
  (void)device;
  test_notices (context, "y", 7, 0, "y has error");
  test_notices (context, "state_out", 8, NAN, "at [0,0,1,1]");
  test_notices (context, "phase_out", 1, 0, "phase_out has error");
  test_notices (context, "phase_out", 1, NAN, "phase_out has error");
  test_notices (context, "phase_out", 1, 2 * M_PI, "outside [0, 2 pi)");
  test_notices (context, "x", 3, 0, "x is only read");
  test_notices (context, "y", -1, NAN, "beside y");
  test_notices (context, "dt_bias", 6, 0, "beside dt_bias");
}

static void
test_rule (void)
{
  const struct smx_operator *op = &smx_mamba2_scan_operator;
  const double want[] = { 3, 4, 0, 0 }, got[] = { 3, 4, 0.5, 0 };
  tap_ok (fabs (trial_error (got, want, 4) - 0.1) < 1e-15
              && fabs (trial_error (got + 2, want + 2, 1) - 50) < 1e-12,
          "the error is relative, with a floor");
  tap_ok (trial_tolerance (op, SEQMIX_F64, false, 1) == 1e-9
              && trial_tolerance (op, SEQMIX_F32, true, 100) == 1e-4
              && trial_tolerance (op, SEQMIX_F16, false, 1) == 1e-2
              && trial_tolerance (op, SEQMIX_BF16, true, 100) == 2e-2
              && trial_tolerance (op, SEQMIX_BF16, true, 99) == 8e-2,
          "the tolerances are the manual's");
  op = &smx_kdn_scan_operator;
  tap_ok (trial_tolerance (op, SEQMIX_F32, false, 1) == 1e-4
              && trial_tolerance (op, SEQMIX_F16, false, 1) == 1.5e-2
              && trial_tolerance (op, SEQMIX_BF16, true, 100) == 3e-2,
          "the delta family's are wider in 16 bits alone");
}

static void
check_samples (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  problem.large = true;
  struct trial trial;
  bool passed = trial_create (&trial, context, &problem)
                && trial_check_sample (&trial, 0.4)
                && trial_check_sample (&trial, 1);
  finish_trial (tally, &trial, passed);
}

/* Long enough for the values to repeat.  */
static void
large_problems (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  seqmix_device_info device = device_of (context);
  /* There, another type would only compile the same kernels again.  */
  if (problem.dtype != SEQMIX_F32 && !device.is_gpu && is_slow (&device))
    return;
  struct trial_problem step = problem;
  step.sizes.B = 20;
  step.sizes.T = 1;
  step.in_place = true;
  problem.sizes.T = problem.sizes.P < 64 ? 7000 : 1100;
  if (is_brief (context))
    problem.sizes.B = problem.sizes.H = problem.sizes.G = 1;
  check_samples (tally, context, problem);
  check_samples (tally, context, step);
}

/* Without states, only a run of so many tokens is compared.  */
static void
long_problems (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  const struct smx_operator *op = problem.op;
  if (problem.sizes.P >= 64)
    return;
  for (size_t i = 0; i < op->tensor_count; i++)
    if (smx_is_state (&op->tensors[i]) && op->tensors[i].optional)
      problem.tensors[i].present = problem.gradients[i].present = false;
  problem.long_memory = true;
  problem.sizes.T = 6000;
  check_samples (tally, context, problem);
  problem.sizes.B = 1;
  problem.sizes.S = 12;
  if (trial_include (&problem, "offsets"))
    check_samples (tally, context, problem);
}

static void
test_runs (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "runs of long problems", long_problems);
}

static void
test_samples (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "samples of large problems", large_problems);
  struct tally tally = { 0 };
  struct smx_sizes sizes = { .M = 600, .K = 500, .N = 30 };
  check_samples (&tally, context,
                 trial_plain_problem (&smx_gemm_operator, SEQMIX_F32, sizes));
  report_tally (&tally, device, "rows of a large product");
}

int
main (void)
{
  test_rule ();
  tap_each_device ("oracle", test_oracle);
  tap_each_device ("cpu", test_runs);
  tap_each_device ("cpu,opencl,cuda", test_samples);
  return tap_done ();
}
