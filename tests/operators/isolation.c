/* What must not reach a result: later tokens, other sequences, an old state,
   earlier runs, the number of threads, and the caller's floating-point
   modes.  */

#include <fenv.h>

#include "../trials.h"

/* COUNT indices from START on AXIS of dense A and B, for each index of the
   axis before it.  */
static bool
same_part (const seqmix_tensor *a, const seqmix_tensor *b, int axis,
           int64_t start, int64_t count)
{
  for (int64_t batch = 0; batch < (axis ? a->shape[0] : 1); batch++)
    {
      seqmix_tensor parts[2] = { *a, *b };
      for (int i = 0; i < 2; i++)
        parts[i]
            = smx_slice (axis ? smx_slice (parts[i], 0, batch, 1) : parts[i],
                         axis, start, count);
      if (!same_bits (&parts[0], &parts[1]))
        return false;
    }
  return true;
}

/* VALUE, or one like it where FIELD has a sign or a size to keep.  */
static double
legal_value (const struct trial_problem *problem, const char *field,
             double value)
{
  if (problem->op->id == SMX_ISOTROPIC_GAIN)
    return strcmp (field, "variance_in") == 0 ? fabs (value) : value;
  if (problem->op->id != SMX_KALMAN_GAIN && problem->op->id != SMX_DELTA_SCAN)
    return value;
  if (strcmp (field, "log_decay") == 0)
    return -fabs (value);
  if (strcmp (field, "k") == 0 || strcmp (field, "kappa") == 0)
    return tanh (value) / sqrt ((double)problem->sizes.K);
  return strcmp (field, "beta") == 0 ? tanh (fabs (value)) : fabs (value);
}

static void
check_causality (struct tally *tally, seqmix_context *context,
                 const struct trial_problem *problem, int64_t kept,
                 double future)
{
  const struct smx_operator *op = problem->op;
  struct trial trial;
  start_trial (&trial, context, problem);
  struct trial_snapshot before = run_and_capture (&trial);
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    if (!slot.is_gradient && slot.read && is_per_token (slot.spec)
        && smx_present (TRIAL_TENSOR (&trial, slot)))
      set_all (context,
               seqmix_slice (TRIAL_TENSOR (&trial, slot), 1, kept,
                             problem->sizes.T - kept),
               legal_value (problem, slot.spec->field, future));
  struct trial_snapshot after = run_and_capture (&trial);
  bool passed = true;
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    if (!slot.is_gradient && slot.written && is_per_token (slot.spec))
      {
        const seqmix_tensor *a = TRIAL_TENSOR (&before, slot);
        const seqmix_tensor *b = TRIAL_TENSOR (&after, slot);
        passed &= same_part (a, b, 1, 0, kept) && !same_bits (a, b);
      }
  trial_free_snapshot (op, &before);
  trial_free_snapshot (op, &after);
  finish_trial (tally, &trial, passed);
}

static void
causality (struct tally *tally, seqmix_context *context,
           struct trial_problem problem)
{
  if (trial_index (problem.op, "loss") >= 0)
    return;
  problem.backward = false;
  check_causality (tally, context, &problem, 8, 0.25);
  check_causality (tally, context, &problem, 8, 60);
  check_causality (tally, context, &problem, 71, -60);
}

/* Sets the inputs and incoming gradients of one packed sequence.  */
static void
spoil_sequence (struct trial *trial, int64_t s)
{
  const int64_t *offsets = trial->offsets;
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    {
      const seqmix_tensor *view = TRIAL_TENSOR (trial, slot);
      if (!smx_present (view))
        continue;
      if (slot.read && is_per_token (slot.spec))
        set_all (
            trial->context,
            seqmix_slice (view, 1, offsets[s], offsets[s + 1] - offsets[s]),
            NAN);
      else if (slot.read && smx_is_state (slot.spec))
        set_all (trial->context, seqmix_slice (view, 0, s, 1), NAN);
    }
}

static bool
same_sequence (const struct trial *trial, const struct trial_snapshot *a,
               const struct trial_snapshot *b, int64_t s)
{
  const int64_t *offsets = trial->offsets;
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    {
      const seqmix_tensor *x = TRIAL_TENSOR (a, slot);
      const seqmix_tensor *y = TRIAL_TENSOR (b, slot);
      if (!smx_present (x))
        continue;
      if (is_per_token (slot.spec)
              ? !same_part (x, y, 1, offsets[s], offsets[s + 1] - offsets[s])
              : smx_is_state (slot.spec) && !same_part (x, y, 0, s, 1))
        {
          tap_note ("%s%s of sequence %jd has changed",
                    slot.is_gradient ? "the gradient of " : "",
                    slot.spec->field, (intmax_t)s);
          return false;
        }
    }
  return true;
}

static void
packed_nan (struct tally *tally, seqmix_context *context,
            struct trial_problem problem)
{
  static const int64_t offsets[] = { 0, 3, 3, 4, 70, 75 };
  const int64_t sequences = SMX_COUNT_OF (offsets) - 1;
  if (!has_states (problem.op))
    return;
  pack_problem (&problem, offsets, sequences);
  struct trial trial;
  start_trial (&trial, context, &problem);
  bool passed = check_trial (&trial);
  struct trial_snapshot clean = run_and_capture (&trial);
  /* Spare chunks follow the last.  */
  for (int64_t spoilt = problem.device_offsets ? sequences - 1 : 0;
       spoilt < sequences; spoilt++)
    {
      require_trial (&trial, trial_fill (&trial));
      spoil_sequence (&trial, spoilt);
      struct trial_snapshot got = run_and_capture (&trial);
      for (int64_t s = 0; s < sequences; s++)
        passed &= s == spoilt || same_sequence (&trial, &clean, &got, s);
      trial_free_snapshot (problem.op, &got);
    }
  trial_free_snapshot (problem.op, &clean);
  finish_trial (tally, &trial, passed);
}

static void
packed_nan_on_device (struct tally *tally, seqmix_context *context,
                      struct trial_problem problem)
{
  problem.device_offsets = true;
  packed_nan (tally, context, problem);
}

/* Whether each output is NaN where the oracle's is, and elsewhere either NaN
   or within tolerance.  Spoils both snapshots.  */
static bool
has_no_wrong_number (const struct trial_problem *problem,
                     struct trial_snapshot *got, struct trial_snapshot *want)
{
  const struct smx_operator *op = problem->op;
  bool passed = true;
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    {
      if (slot.is_gradient || !slot.written)
        continue;
      double *a = smx_data (TRIAL_TENSOR (got, slot));
      double *b = smx_data (TRIAL_TENSOR (want, slot));
      int64_t count = smx_elements (TRIAL_TENSOR (got, slot));
      for (int64_t i = 0; i < count; i++)
        if (isnan (a[i]))
          a[i] = b[i] = 0;
        else if (trial_is_circular (op, slot))
          a[i] = b[i] + remainder (a[i] - b[i], 2 * M_PI);
      if (trial_error (a, b, count)
          <= trial_tolerance (op, problem->dtype, false, count))
        continue;
      tap_note ("%s has a wrong number", slot.spec->field);
      passed = false;
    }
  return passed;
}

/* A phase that is kept as an integer could lose a NaN.  */
static void
nan_in_phase (struct tally *tally, seqmix_context *context,
              struct trial_problem problem)
{
  static const int64_t offsets[] = { 0, 3, 140, 145 };
  static const char *const fields[] = { "angle", "dt", "phase_in" };
  if (!has_phase (problem.op))
    return;
  for (size_t i = 0; i < 2 * SMX_COUNT_OF (fields); i++)
    {
      struct trial_problem variant = problem;
      bool step = i % 2;
      if (step)
        variant.sizes.T = 1;
      else
        pack_problem (&variant, offsets, 3);
      struct trial trial;
      start_trial (&trial, context, &variant);
      struct trial_snapshot want, clean = run_and_capture (&trial);
      /* One element of sequence 1.  */
      seqmix_tensor view = *field_of (&trial, fields[i / 2]);
      bool at_token = !step && strcmp (fields[i / 2], "phase_in") != 0;
      view = seqmix_slice (&view, at_token, at_token ? 10 : 1, 1);
      set_all (context, seqmix_slice (&view, 2, 1, 1), NAN);
      require_trial (&trial, trial_expect (&trial, &want));
      struct trial_snapshot got = run_and_capture (&trial);
      bool passed = step
                    || (same_sequence (&trial, &clean, &got, 0)
                        && same_sequence (&trial, &clean, &got, 2));
      passed &= has_no_wrong_number (&variant, &got, &want);
      if (!passed)
        tap_note ("with NaN in %s", fields[i / 2]);
      trial_free_snapshot (problem.op, &clean);
      trial_free_snapshot (problem.op, &want);
      trial_free_snapshot (problem.op, &got);
      finish_trial (tally, &trial, passed);
    }
}

/* A step on a state full of NaN, then on the same memory, reset.  */
static void
stale_state (struct tally *tally, seqmix_context *context,
             struct trial_problem problem)
{
  if (!has_states (problem.op))
    return;
  problem.sizes.T = 1;
  problem.in_place = true;
  problem.backward = false;
  struct trial trial;
  start_trial (&trial, context, &problem);
  bool passed = true;
  for (int reset = 0; reset < 2; reset++)
    {
      for (struct trial_slot slot = { 0 };
           trial_next_slot (problem.op, &slot);)
        if (!slot.is_gradient && slot.spec->role == SMX_STATE_IN)
          set_all (context, *TRIAL_TENSOR (&trial, slot), reset ? 0 : NAN);
      passed &= reset ? check_trial (&trial) : trial_run (&trial);
    }
  finish_trial (tally, &trial, passed);
}

/* The primitives of training change their inputs.  */
static void
restore_inputs (struct trial *trial)
{
  if (!trial->problem.op->has_backward)
    require_trial (trial, trial_fill (trial));
}

/* Whether TRIAL, run now, gives the bits of FIRST.  */
static bool
repeats (struct trial *trial, const struct trial_snapshot *first)
{
  const struct smx_operator *op = trial->problem.op;
  struct trial_snapshot again = run_and_capture (trial);
  bool same = same_snapshots (op, first, &again);
  trial_free_snapshot (op, &again);
  return same;
}

static void
repeated_runs (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  struct trial trial;
  start_trial (&trial, context, &problem);
  struct trial_snapshot first = run_and_capture (&trial);
  bool passed = true;
  for (int run = 1; run < 20; run++)
    {
      restore_inputs (&trial);
      passed &= repeats (&trial, &first);
    }
  trial_free_snapshot (problem.op, &first);
  finish_trial (tally, &trial, passed);
}

static void
thread_counts (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  static const int counts[] = { 1, 2, 5 };
  if (strcmp (device_of (context).name, "cpu") != 0)
    return;
  problem.sizes.T = 1100;
  struct trial trial;
  start_trial (&trial, context, &problem);
  struct trial_snapshot first = run_and_capture (&trial);
  bool passed = true;
  for (size_t i = 0; i < SMX_COUNT_OF (counts); i++)
    {
      trial.context = tap_cpu_context (counts[i]);
      passed &= repeats (&trial, &first);
      seqmix_context_destroy (trial.context);
    }
  trial.context = context;
  trial_free_snapshot (problem.op, &first);
  finish_trial (tally, &trial, passed);
}

/* A trap would end the program.  */
static void
callers_modes (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  struct trial trial;
  start_trial (&trial, context, &problem);
  struct trial_snapshot first = run_and_capture (&trial);
  restore_inputs (&trial);
  fenv_t usual;
  feholdexcept (&usual);
  /* Some processors cannot trap, and then none is reported as enabled.  */
  feenableexcept (FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
  int traps = fegetexcept ();
  fesetround (FE_UPWARD);
  bool passed = repeats (&trial, &first) && fegetexcept () == traps
                && fegetround () == FE_UPWARD && !fetestexcept (FE_ALL_EXCEPT);
  fesetenv (&usual);
  trial_free_snapshot (problem.op, &first);
  finish_trial (tally, &trial, passed);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "the future changes no bit", causality);
  each_typical (context, device, "NaN stays in its sequence", packed_nan);
  if (device->is_gpu || is_slow (device))
    each_typical (context, device, "likewise with device offsets",
                  packed_nan_on_device);
  each_typical (context, device, "one NaN gives no wrong number",
                nan_in_phase);
  each_typical (context, device, "a reset state is a new one", stale_state);
  each_operator (context, device, "20 runs give the same bits", repeated_runs);
  each_typical (context, device, "1, 2 and 5 threads give the same bits",
                thread_counts);
  each_operator (context, device, "traps and rounding are the caller's own",
                 callers_modes);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
