/* Each mixer's operator at sizes that a simulator can afford: a few tokens
   with every tensor and gradient, and a step.  conv also gets offsets in
   device memory; with SEQMIX_TEST_FULL all do, which takes minutes.  */

#include "../trials.h"

/* Offsets that leave a chunk spare, and then bad ones.  */
static void
check_packed (struct tally *tally, seqmix_context *context,
              struct trial_problem problem)
{
  static const int64_t good[] = { 0, 33, 66 }, bad[] = { 0, 1000, 66 };
  pack_problem (&problem, good, 2);
  problem.device_offsets = true;
  struct trial trial;
  start_trial (&trial, context, &problem);
  bool passed = check_trial (&trial);
  set_offsets (&trial, bad);
  require_trial (&trial, trial_run (&trial));
  finish_trial (tally, &trial, passed && results_are_nan (&trial));
}

static void
test_operator (seqmix_context *context, const seqmix_device_info *device,
               const struct smx_operator *op)
{
  struct tally tally = { 0 };
  struct smx_sizes sizes = { .B = 1,
                             .T = 10,
                             .H = 1,
                             .G = 1,
                             .C = 6,
                             .W = 3,
                             .P = 3,
                             .N = 5,
                             .R = 2,
                             .K = 6,
                             .V = 3 };
  struct trial_problem problem = full_problem (op, SEQMIX_F32, sizes);
  check_problem (&tally, context, &problem);
  if (has_states (op))
    {
      if (op->id == SMX_CONV || tap_is_full ())
        check_packed (&tally, context, problem);
      sizes.T = 1;
      problem = full_problem (op, SEQMIX_BF16, sizes);
      problem.backward = false;
      problem.in_place = true;
      check_problem (&tally, context, &problem);
    }
  report_tally (&tally, device, "%s", op->name);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    if (belongs_to_mixers (smx_operators[id]))
      test_operator (context, device, smx_operators[id]);
}

int
main (void)
{
  tap_each_device ("opencl", test_device);
  return tap_done ();
}
