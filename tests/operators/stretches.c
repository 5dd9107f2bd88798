/* Under a watchdog, a long sequence runs in stretches.  Here those are short,
   and the device's results must still be the oracle's.  */

#include "../trials.h"
#include "core/context/context.h"

enum
{
  STRETCH = 20
};

static const struct smx_backend *real_backend;
static int64_t longest_seen;

static seqmix_status
note_and_run (struct smx_device *device, struct smx_call *call)
{
  for (int64_t s = 0; s < call->sizes.S; s++)
    longest_seen = smx_max (longest_seen, smx_sequence_of (call, s).length);
  return real_backend->run (device, call);
}

static void
check_cut (struct tally *tally, seqmix_context *context,
           const struct trial_problem *problem)
{
  struct trial trial;
  start_trial (&trial, context, problem);
  longest_seen = 0;
  bool passed = check_trial (&trial);
  finish_trial (tally, &trial, passed && longest_seen == STRETCH);
}

static void
check_without_states (struct tally *tally, seqmix_context *context,
                      struct trial_problem problem)
{
  exclude_states (&problem);
  /* It has no default variance.  */
  if (problem.op->id != SMX_KALMAN_GAIN)
    check_cut (tally, context, &problem);
}

static void
in_rows (struct tally *tally, seqmix_context *context,
         struct trial_problem problem)
{
  if (!has_states (problem.op))
    return;
  resize_problem (&problem, 2, 3 * STRETCH + 1);
  check_cut (tally, context, &problem);
  resize_problem (&problem, 1, STRETCH + STRETCH);
  problem.in_place = true;
  check_cut (tally, context, &problem);
  problem.in_place = false;
  check_without_states (tally, context, problem);
}

/* Empty sequences lie on either side of long ones, and of short ones.  */
static void
packed (struct tally *tally, seqmix_context *context,
        struct trial_problem problem)
{
  static const int64_t offsets[]
      = { 0, 0, 45, 45, 48, 68, 68, 70, 91, 116, 116 };
  if (!has_states (problem.op))
    return;
  pack_problem (&problem, offsets, SMX_COUNT_OF (offsets) - 1);
  check_cut (tally, context, &problem);
  check_without_states (tally, context, problem);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  real_backend = context->device->backend;
  struct smx_backend noting = *real_backend;
  noting.run = note_and_run;
  context->device->backend = &noting;
  context->device->longest_stretch = STRETCH;
  each_typical (context, device, "long rows run in stretches", in_rows);
  each_typical (context, device, "so do long packed sequences", packed);
  context->device->backend = real_backend;
}

int
main (void)
{
  tap_each_device ("cpu,opencl", test_device);
  return tap_done ();
}
