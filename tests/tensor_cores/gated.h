/* delta_scan in bf16 with beta and one decay a head, as Gated DeltaNet has it,
   which has tensor-core kernels of its own.  */

#ifndef SMX_TESTS_GATED_H
#define SMX_TESTS_GATED_H

#include "../trials.h"

static inline struct trial_problem
gated_problem (struct smx_sizes sizes, uint64_t seed, bool randomized)
{
  const struct smx_operator *op = &smx_delta_scan_operator;
  struct trial_problem problem = full_problem (op, SEQMIX_BF16, sizes);
  problem.seed = seed;
  if (randomized)
    trial_randomize (&problem);
  use_beta (&problem);
  problem.tensors[trial_index (op, "log_decay")].form = 1;
  return problem;
}

static inline bool
on_tensor_cores (const char *path)
{
  return !path || strcmp (path, "tensor-core") == 0;
}

static inline void
finish_gated (struct tally *tally, struct trial *trial,
              const seqmix_device_info *device)
{
  bool passed = trial_check (trial);
  if (!strstr (device->description, "(sm_7"))
    passed &= (took_step (trial) || on_tensor_cores (trial->forward_path))
              && (on_tensor_cores (trial->backward_path)
                  || has_lone_rate (&trial->problem));
  finish_trial (tally, trial, passed);
}

#endif
