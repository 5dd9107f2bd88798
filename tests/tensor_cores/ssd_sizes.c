/* Both Mambas on tensor cores where N takes several launches, and where P and
   N are no multiples of 16; and Mamba-2's backward pass over pairs of chunks.
 */

#include "../trials.h"

static const struct smx_sizes wide[] = {
  { .B = 2, .T = 130, .H = 2, .G = 1, .P = 128, .N = 256, .R = 64 },
  { .B = 1, .T = 70, .H = 4, .G = 2, .P = 16, .N = 256, .R = 128 },
  { .B = 1, .T = 70, .H = 2, .G = 2, .P = 48, .N = 144, .R = 16 },
  { .B = 1, .T = 70, .H = 2, .G = 1, .P = 64, .N = 128, .R = 64 },
  /* Long enough for three segments.  */
  { .B = 1, .T = 1540, .H = 1, .G = 1, .P = 16, .N = 192, .R = 70 },
};

static const struct smx_sizes odd[] = {
  { .B = 2, .T = 67, .H = 2, .G = 1, .P = 60, .N = 100, .R = 25 },
  { .B = 1, .T = 67, .H = 6, .G = 2, .P = 17, .N = 19, .R = 9 },
  { .B = 1, .T = 67, .H = 2, .G = 1, .P = 65, .N = 129, .R = 64 },
  { .B = 1, .T = 67, .H = 3, .G = 3, .P = 3, .N = 255, .R = 0 },
  { .B = 1, .T = 67, .H = 2, .G = 1, .P = 257, .N = 1, .R = 0 },
};

/* One chunk, a pair, a pair and a half, and several segments.  */
static const struct smx_sizes paired[] = {
  { .B = 2, .T = 50, .H = 2, .G = 1, .P = 64, .N = 128 },
  { .B = 1, .T = 128, .H = 5, .G = 1, .P = 72, .N = 40 },
  { .B = 2, .T = 150, .H = 4, .G = 2, .P = 24, .N = 200 },
  { .B = 1, .T = 1200, .H = 1, .G = 1, .P = 16, .N = 100 },
};

/* Whether the device has tensor cores for a head of the usual size.  */
static void
check_on_tensor_cores (struct tally *tally, seqmix_context *context,
                       const struct trial_problem *problem)
{
  struct trial trial;
  start_trial (&trial, context, problem);
  bool passed = trial_check (&trial)
                && strcmp (trial.forward_path, "tensor-core") == 0
                && (!problem->backward
                    || strcmp (trial.backward_path, "tensor-core") == 0);
  finish_trial (tally, &trial, passed);
}

/* Each with all tensors, and with a random choice of tensors, layouts and
   packing in the other type.  */
static void
check_sizes (struct tally *tally, seqmix_context *context,
             const struct smx_operator *op, const struct smx_sizes *sizes,
             size_t count)
{
  struct seeds seeds = sweep_seeds (1);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++)
    for (size_t i = 0; i < count; i++)
      {
        bool f16 = (seed + i) % 2;
        struct trial_problem problem
            = full_problem (op, f16 ? SEQMIX_F16 : SEQMIX_BF16, sizes[i]);
        problem.seed = seed * count + i;
        check_on_tensor_cores (tally, context, &problem);
        problem = trial_plain_problem (op, f16 ? SEQMIX_BF16 : SEQMIX_F16,
                                       sizes[i]);
        problem.seed = seed * count + i;
        trial_randomize (&problem);
        check_on_tensor_cores (tally, context, &problem);
      }
}

/* Only bf16 without a gate takes that kernel.  */
static void
check_pairs (struct tally *tally, seqmix_context *context)
{
  struct seeds seeds = sweep_seeds (2);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++)
    for (size_t i = 0; i < SMX_COUNT_OF (paired); i++)
      {
        struct trial_problem problem
            = full_problem (&smx_mamba2_scan_operator, SEQMIX_BF16, paired[i]);
        problem.seed = seed * SMX_COUNT_OF (paired) + i;
        if (seed > 1)
          trial_randomize (&problem);
        problem.long_memory = seed % 2;
        exclude_tensor (&problem, "z");
        check_on_tensor_cores (tally, context, &problem);
      }
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  if (!has_tensor_path (device))
    {
      tap_skip (device->name, "it has no tensor cores");
      return;
    }
  for (int mamba = 2; mamba <= 3; mamba++)
    {
      const struct smx_operator *op
          = mamba == 2 ? &smx_mamba2_scan_operator : &smx_mamba3_scan_operator;
      struct tally tally = { 0 };
      check_sizes (&tally, context, op, wide, SMX_COUNT_OF (wide));
      report_tally (&tally, device, "%s: N up to 256", op->name);
      check_sizes (&tally, context, op, odd, SMX_COUNT_OF (odd));
      report_tally (&tally, device, "%s: sizes that need padding", op->name);
    }
  struct tally tally = { 0 };
  check_pairs (&tally, context);
  report_tally (&tally, device, "mamba2_scan: chunks in pairs");
}

int
main (void)
{
  tap_each_device ("cuda", test_device);
  return tap_done ();
}
