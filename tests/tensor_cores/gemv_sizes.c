/* gemv on tensor cores, at the edges of its slices, tiles and tokens.  */

#include "../trials.h"

static const struct smx_sizes sizes[] = {
  { .M = 2, .K = 8, .N = 1, .V = 1 },
  { .M = 2, .K = 768, .N = 203, .V = 227 },
  { .M = 3, .K = 264, .N = 9000, .V = 9001 },
  { .M = 8, .K = 3336, .N = 40, .V = 45 },
  { .M = 9, .K = 248, .N = 1100, .V = 1100 },
  { .M = 19, .K = 64, .N = 5, .V = 16 },
  /* Shared memory holds fewer tokens of this.  */
  { .M = 7, .K = 24584, .N = 9, .V = 12 },
};

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  if (!has_tensor_path (device))
    {
      tap_skip (device->name, "it has no tensor cores");
      return;
    }
  struct tally tally = { 0 };
  struct seeds seeds = sweep_seeds (4);
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++)
    for (size_t i = 0; i < SMX_COUNT_OF (sizes); i++)
      {
        struct trial_problem problem
            = trial_plain_problem (&smx_gemv_operator, SEQMIX_BF16, sizes[i]);
        problem.seed = seed * SMX_COUNT_OF (sizes) + i;
        trial_randomize (&problem);
        /* Other layouts take the portable kernel.  */
        for (size_t j = 0; j < smx_gemv_operator.tensor_count; j++)
          problem.tensors[j].layout = TRIAL_DENSE;
        struct trial trial;
        start_trial (&trial, context, &problem);
        finish_trial (&tally, &trial,
                      trial_check (&trial)
                          && strcmp (trial.forward_path, "tensor-core") == 0);
      }
  report_tally (&tally, device, "gemv on tensor cores");
}

int
main (void)
{
  tap_each_device ("cuda", test_device);
  return tap_done ();
}
