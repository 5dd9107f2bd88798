/* With one head, the gradient of a_log is one sum of terms of both signs.  In
   bf16, a device may add no more error to it than rounding the inputs has.  */

#include "../trials.h"

static double
a_log_gradient (const struct smx_operator *op,
                const struct trial_snapshot *snapshot)
{
  return *(const double *)smx_data (smx_tensor_in (
      &snapshot->grads, &op->tensors[trial_index (op, "a_log")]));
}

/* Moves each of TRIAL's bf16 inputs, in SNAPSHOT, to a random one of the
   numbers that round to it.  */
static void
unround_inputs (struct trial *trial, struct trial_snapshot *snapshot)
{
  struct trial_random random = { trial->problem.seed };
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    {
      const seqmix_tensor *copy = TRIAL_TENSOR (snapshot, slot);
      if (!slot.read || !smx_present (copy)
          || TRIAL_TENSOR (trial, slot)->dtype != SEQMIX_BF16)
        continue;
      double *values = smx_data (copy);
      for (int64_t i = 0; i < smx_elements (copy); i++)
        if (values[i] != 0)
          values[i]
              += ldexp (trial_uniform (&random, -1, 1), ilogb (values[i]) - 8);
    }
}

/* If it MUST_HIT, no problem may miss the tolerance either.  */
static void
check_errors (seqmix_context *context, const seqmix_device_info *device,
              struct trial_problem problem, int count, bool must_hit)
{
  const struct smx_operator *op = problem.op;
  double allowed = trial_tolerance (op, SEQMIX_BF16, true, 1);
  /* The device's, and the inputs'.  */
  double errors[2] = { 0 };
  int misses[2] = { 0 };
  struct seeds seeds = sweep_seeds (count);
  for (problem.seed = seeds.first; problem.seed < seeds.end; problem.seed++)
    {
      struct trial trial;
      struct trial_snapshot want;
      problem.long_memory = problem.seed % 2;
      start_trial (&trial, context, &problem);
      require_trial (&trial, trial_expect (&trial, &want));
      struct trial_snapshot got = run_and_capture (&trial);
      double exact = a_log_gradient (op, &want);
      unround_inputs (&trial, &want);
      require_trial (&trial, trial_consult_oracle (&trial, &want));
      for (int i = 0; i < 2; i++)
        {
          double value = a_log_gradient (op, i ? &want : &got);
          errors[i] += fabs (value - exact);
          misses[i] += !(trial_error (&value, &exact, 1) <= allowed);
        }
      trial_free_snapshot (op, &want);
      trial_free_snapshot (op, &got);
      trial_destroy (&trial);
    }
  tap_ok (errors[0] <= errors[1] && !(must_hit && misses[0] > 0),
          "%s: %s, T %d: %.2g of the inputs' error (misses: %d and %d)",
          device->name, op->name, (int)problem.sizes.T, errors[0] / errors[1],
          misses[0], misses[1]);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  struct smx_sizes sizes
      = { .B = 1, .T = 150, .H = 1, .G = 1, .P = 16, .N = 16 };
  struct trial_problem problem
      = full_problem (&smx_mamba2_scan_operator, SEQMIX_BF16, sizes);
  check_errors (context, device, problem, 100, false);
  /* PoCL would only build more kernels for the rest.  */
  if (!device->is_gpu && strcmp (device->name, "cpu") != 0)
    return;
  int count = is_slow (device) ? 20 : 400;
  /* Without a gate, tensor cores have other kernels.  */
  problem.sizes.T = 100;
  exclude_tensor (&problem, "z");
  check_errors (context, device, problem, count, false);

  sizes = (struct smx_sizes){
    .B = 1, .T = 19, .H = 1, .G = 1, .K = 32, .V = 32
  };
  check_errors (context, device,
                full_problem (&smx_kdn_scan_operator, SEQMIX_BF16, sizes),
                count, true);
  problem = full_problem (&smx_delta_scan_operator, SEQMIX_BF16, sizes);
  use_raw_gates (&problem, 0);
  check_errors (context, device, problem, count, true);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
