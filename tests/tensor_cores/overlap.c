/* Scans whose kernels run side by side.  One that read a chunk too soon would
   find what the call before had left in the workspace, so each problem runs
   again after another, and must keep its bits.  */

#include <stdlib.h>

#include "gated.h"

static void
check_twice (struct tally *tally, seqmix_context *context,
             struct trial_problem problem)
{
  struct trial trial, other;
  problem.large = true;
  start_trial (&trial, context, &problem);
  problem.seed++;
  start_trial (&other, context, &problem);
  bool passed = trial_check_sample (&trial, 0.7);
  struct trial_snapshot first = run_and_capture (&trial);
  require_trial (&other, trial_run (&other));
  struct trial_snapshot second = run_and_capture (&trial);
  passed &= same_snapshots (problem.op, &first, &second);
  trial_free_snapshot (problem.op, &first);
  trial_free_snapshot (problem.op, &second);
  trial_destroy (&other);
  finish_trial (tally, &trial, passed);
}

/* A tensor in host memory has no address yet while a call is measured.  These
   lengths pass the one from which overlap gains.  */
static void
test_host_rates (seqmix_context *context, const seqmix_device_info *device)
{
  const struct smx_operator *op = &smx_kdn_scan_operator;
  struct smx_sizes sizes = { .B = 1, .H = 4, .G = 4, .K = 128, .V = 128 };
  struct tally tally = { 0 };
  for (sizes.T = 3584; sizes.T <= 5120; sizes.T += 256)
    {
      struct trial_problem problem
          = trial_plain_problem (op, SEQMIX_BF16, sizes);
      trial_include (&problem, "precision");
      problem.tensors[trial_index (op, "a_log")].on_host = true;
      problem.large = true;
      struct trial trial;
      start_trial (&trial, context, &problem);
      finish_trial (&tally, &trial, trial_run (&trial));
    }
  report_tally (&tally, device, "a_log in host memory");
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  struct smx_sizes sizes = { .B = 1, .T = 3000, .H = 18, .K = 128, .V = 128 };
  if (is_slow (device))
    sizes = (struct smx_sizes){ .B = 1, .T = 4200, .H = 2, .K = 32, .V = 16 };
  sizes.G = sizes.H;
  struct tally tally = { 0 };
  struct trial_problem problem
      = full_problem (&smx_kdn_scan_operator, SEQMIX_BF16, sizes);
  check_twice (&tally, context, problem);
  report_tally (&tally, device, "a decay for each channel");

  const int64_t offsets[] = { 0, 70, 70, sizes.T - 1, sizes.T };
  pack_problem (&problem, offsets, SMX_COUNT_OF (offsets) - 1);
  problem.device_offsets = true;
  check_twice (&tally, context, problem);
  report_tally (&tally, device, "spare chunks");

  /* The reverse pass takes these in waves, of which the last is smaller.  */
  struct smx_sizes many = { .B = 7, .T = 600, .H = 11, .K = 128, .V = 128 };
  if (is_slow (device))
    many = (struct smx_sizes){ .B = 3, .T = 70, .H = 3, .K = 72, .V = 72 };
  many.G = many.H;
  check_twice (&tally, context,
               full_problem (&smx_delta_scan_operator, SEQMIX_BF16, many));
  report_tally (&tally, device, "more heads than run at a time");

  if (!is_slow (device))
    sizes.T = 4100, sizes.H = 32, sizes.V = 72;
  sizes.G = sizes.H / 2;
  check_twice (&tally, context, gated_problem (sizes, 1, false));
  report_tally (&tally, device, "one decay a head");
  if (!is_slow (device))
    test_host_rates (context, device);
}

int
main (void)
{
  /* Few heads then keep it as busy as many do a real GPU.  */
  setenv ("SEQMIX_EMULATOR_MULTIPROCESSORS", "8", 0);
  tap_each_device ("cuda", test_device);
  return tap_done ();
}
