/* Gradients of Mamba-3 in bf16 that are small differences of large
   numbers.  */

#include "../trials.h"

/* The slope of tanh is 4.5e-7 at 8, and 1 - tanh^2 in f32 has two bits of
   it.  Large steps and gates lift the gradient above the tolerance's floor. */
static void
test_saturated_angles (seqmix_context *context,
                       const seqmix_device_info *device)
{
  static const double angles[] = { 6, 8, -9, 12 };
  struct tally tally = { 0 };
  struct trial_problem problem
      = typical_problem (&smx_mamba3_scan_operator, SEQMIX_BF16, true, 1, 70);
  for (size_t i = 0; i < SMX_COUNT_OF (angles); i++)
    {
      struct trial trial;
      problem.seed = i;
      start_trial (&trial, context, &problem);
      set_all (context, *field_of (&trial, "angle"), angles[i]);
      set_all (context, *field_of (&trial, "a"), -20);
      set_all (context, *field_of (&trial, "dt"), 10);
      set_all (context, *field_of (&trial, "z"), 100);
      finish_trial (&tally, &trial, check_trial (&trial));
    }
  report_tally (&tally, device, "mamba3_scan: saturated angles");
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_saturated_angles);
  return tap_done ();
}
