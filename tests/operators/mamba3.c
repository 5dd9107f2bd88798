/* What is particular to mamba3_scan and mimo_scan: the relation to
   mamba2_scan, and the accuracy of the phase over long sequences.  */

#include "../trials.h"

/* Puts in TO the tensors and gradients of FROM that have the same names.  */
static void
borrow_tensors (struct trial_snapshot *to, const struct trial *from)
{
  const struct smx_operator *op = &smx_mamba3_scan_operator;
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    {
      struct trial_slot theirs = slot;
      int row = trial_index (from->problem.op, slot.spec->field);
      if (row < 0)
        continue;
      theirs.spec = &from->problem.op->tensors[row];
      *TRIAL_TENSOR (to, slot) = *TRIAL_TENSOR (from, theirs);
    }
}

/* The device runs mamba3_scan on the tensors of a trial of mamba2_scan, and is
   judged by the oracle's mamba2_scan.  */
static void
reduces_to_mamba2 (struct tally *tally, seqmix_context *context,
                   struct trial_problem problem)
{
  if (problem.op->id != SMX_MAMBA2_SCAN)
    return;
  problem.gradients[trial_index (problem.op, "a_log")].present = false;
  struct trial_problem general = trial_plain_problem (
      &smx_mamba3_scan_operator, problem.dtype, problem.sizes);
  struct trial two, three;
  start_trial (&two, context, &problem);
  start_trial (&three, context, &general);
  set_all (context, *field_of (&two, "a_log"), log (log1p (exp (-1))));
  set_all (context, *field_of (&three, "a"), -1);
  set_all (context, *field_of (&three, "trap"), INFINITY);
  set_all (context, *field_of (&three, "angle"), 0);
  struct trial_snapshot want, call = { three.args, three.grads };
  require_trial (&two, trial_expect (&two, &want));
  borrow_tensors (&call, &two);
  const void *args = &call.args, *grads = &call.grads;
  tap_require (context, seqmix_mamba3_scan (context, args));
  tap_require (context, seqmix_mamba3_scan_backward (context, args, grads));
  bool passed = trial_compare (&two, &want);
  trial_free_snapshot (problem.op, &want);
  trial_destroy (&three);
  finish_trial (tally, &two, passed);
}

/* In radians; NaN if there is one.  */
static double
phase_error (const struct smx_operator *op, const struct trial_snapshot *got,
             const struct trial_snapshot *want)
{
  const struct smx_tensor_spec *spec
      = &op->tensors[trial_index (op, "phase_out")];
  const seqmix_tensor *ours = smx_tensor_in (&got->args, spec);
  const double *a = ours->handle,
               *b = smx_tensor_in (&want->args, spec)->handle;
  double worst = 0;
  for (int64_t i = 0; i < smx_elements (ours); i++)
    {
      double error = fabs (remainder (a[i] - b[i], 2 * M_PI));
      if (isnan (error) || error > worst)
        worst = error;
    }
  return worst;
}

/* TOKENS in calls of PIECE each.  A slow device gets a share of the tokens,
   and the same share of the limit.  */
static void
test_drift (seqmix_context *context, const seqmix_device_info *device,
            const struct smx_operator *op, int64_t tokens, int64_t piece)
{
  int share = is_slow (device) ? 16 : 1;
  tokens /= share;
  piece = smx_min (piece, tokens);
  struct trial_problem problem = trial_plain_problem (
      op, SEQMIX_F32,
      (struct smx_sizes){
          .B = 1, .T = tokens, .H = 1, .P = 1, .N = 7, .R = 2, .M = 1 });
  fit_mimo (&problem);
  trial_include (&problem, "phase_in phase_out");
  problem.in_place = true;
  struct trial trial;
  struct trial_snapshot got, want;
  start_trial (&trial, context, &problem);
  require_trial (&trial, trial_expect (&trial, &want));
  for (int64_t t = 0; t < tokens; t += piece)
    {
      struct trial_snapshot call = { trial.args, trial.grads };
      slice_tokens (problem.op, &call, (int64_t[]){ t, t + piece });
      tap_require (context, seqmix_call (context, op->name, &call.args, NULL));
    }
  require_trial (&trial, trial_capture (&trial, &got));
  double error = phase_error (op, &got, &want);
  tap_ok (
      error < 0.01 / share,
      "%s: %s: the phase after %jd tokens, %jd at a time (off by %.2g rad)",
      device->name, op->name, (intmax_t)tokens, (intmax_t)piece, error);
  trial_free_snapshot (problem.op, &got);
  trial_free_snapshot (problem.op, &want);
  trial_destroy (&trial);
}

/* A step from 0 to just below it, where f32's nearest value exceeds 2 pi.  */
static void
phase_stays_in_range (struct tally *tally, seqmix_context *context,
                      struct trial_problem problem)
{
  if (!has_phase (problem.op))
    return;
  problem.backward = false;
  for (problem.sizes.T = 1; problem.sizes.T <= 2; problem.sizes.T++)
    {
      struct trial trial;
      start_trial (&trial, context, &problem);
      set_all (context, *field_of (&trial, "phase_in"), 0);
      set_all (context, *field_of (&trial, "angle"), -0x1p-23);
      finish_trial (tally, &trial, check_trial (&trial));
    }
}

/* Each token's share of the phase's gradient cancels against later ones, so
   roundings that do not cancel grow with the length.  */
static void
test_long_gradient (seqmix_context *context, const seqmix_device_info *device,
                    const struct smx_operator *op, int64_t tokens)
{
  struct trial_problem problem = trial_plain_problem (
      op, SEQMIX_BF16,
      (struct smx_sizes){
          .B = 1, .T = tokens, .H = 1, .P = 64, .N = 64, .R = 16, .M = 4 });
  trial_include (&problem, "z d dt_bias b_bias c_bias");
  trial_include_gradients (&problem);
  struct tally tally = { 0 };
  check_problem (&tally, context, &problem);
  report_tally (&tally, device, "%s: gradients over %jd tokens in bf16",
                op->name, (intmax_t)tokens);
}

/* With steps of several turns, rounding each to f32 would move the last phase
   by more than the tolerance.  The last state has that error, and its gradient
   gives it to those of every dt and angle.  If all tokens are alike, their
   errors do not even cancel in part.  */
static void
fast_rotation (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  if (!has_phase (problem.op) || problem.dtype != SEQMIX_F32)
    return;
  problem.sizes = (struct smx_sizes){
    .B = 1, .T = 20000, .H = 1, .G = 1, .P = 4, .N = 4, .R = 2, .M = 2
  };
  uint64_t first = is_brief (context) ? 2 : 0;
  for (problem.seed = first; problem.seed < 3; problem.seed++)
    {
      struct trial trial;
      problem.long_memory = problem.seed == 1;
      start_trial (&trial, context, &problem);
      set_all (context, *field_of (&trial, "dt_bias"), 10.3);
      if (problem.seed == 2)
        {
          set_all (context, *field_of (&trial, "dt"), -8.1);
          set_all (context, *field_of (&trial, "angle"), 0.7);
        }
      finish_trial (tally, &trial, check_trial (&trial));
    }
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "a special case of mamba3_scan",
                reduces_to_mamba2);
  each_typical (context, device, "the phase stays below 2 pi",
                phase_stays_in_range);
  each_typical (context, device, "long and fast rotation", fast_rotation);
  for (int mimo = 0; mimo < 2; mimo++)
    {
      const struct smx_operator *op
          = mimo ? &smx_mimo_scan_operator : &smx_mamba3_scan_operator;
      test_drift (context, device, op, 1 << 20, 1 << 20);
      test_drift (context, device, op, 1 << 16, 1);
      if (device->is_gpu || strcmp (device->name, "cpu") == 0)
        test_long_gradient (context, device, op, mimo ? 4096 : 32768);
    }
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
