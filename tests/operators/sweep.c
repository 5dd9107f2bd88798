/* Random problems for every operator, type and device, against the oracle.
   Arguments, if any, name the operators to run; --training stands for the
   losses and the primitives other than gemm.  */

#include "../trials.h"

static char **wanted;

static bool
is_wanted (const struct smx_operator *op)
{
  if (*wanted && strcmp (*wanted, "--training") == 0)
    return !belongs_to_mixers (op) && op->id != SMX_GEMM;
  return is_named_in (op, wanted);
}

static int
usual_cases (const seqmix_device_info *device, const struct smx_operator *op)
{
  if (is_slow (device) && in_delta_family (op))
    return 4;
  if (is_slow (device))
    return is_scan (op) && !tap_is_full () ? 8 : 16;
  return is_scan (op) ? 40 : 16;
}

static void
sweep (seqmix_context *context, const seqmix_device_info *device,
       const struct smx_operator *op, seqmix_dtype dtype)
{
  struct seeds seeds = sweep_seeds (usual_cases (device, op));
  struct tally tally = { 0 };
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++)
    {
      /* Each type meets other shapes.  */
      struct trial_problem problem
          = trial_random_problem (op, dtype, seed + 1000000 * (uint64_t)dtype,
                                  is_scan (op) ? 4e6 : 1e6);
      int failures = tally.failures;
      check_problem (&tally, context, &problem);
      if (tally.failures > failures)
        tap_note ("  repeat with SEQMIX_TEST_SEED=%ju SEQMIX_TEST_CASES=1",
                  (uintmax_t)seed);
    }
  report_tally (&tally, device, "%s in %s", op->name,
                seqmix_dtype_name (dtype));
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    for (seqmix_dtype dtype = SEQMIX_F64; dtype <= SEQMIX_F16; dtype++)
      {
        const struct smx_operator *op = smx_operators[id];
        if (is_wanted (op) && supports (device, dtype)
            && smx_takes_dtype (op, dtype))
          sweep (context, device, op, dtype);
      }
}

int
main (int argc, char **argv)
{
  wanted = argv + (argc > 0);
  tap_each_device (NULL, test_device);
  return tap_done ();
}
