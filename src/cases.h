/* The benchmark's cases.  */

#ifndef SRC_CASES_H
#define SRC_CASES_H

#include "trial/trial.h"

/* Where a case runs by default.  */
enum
{
  ON_CPU = 1,
  ON_GPU = 2
};

struct bench_case
{
  const char *name;
  const struct smx_operator *op;
  const char *optional_tensors;
  double (*flops) (const struct smx_sizes *sizes); /* forward */
  struct smx_sizes sizes;                          /* T = 1 is a step */
  int suits;
};

/* Ends with a null name.  */
extern const struct bench_case bench_cases[];

static inline bool
is_step (const struct bench_case *bench_case)
{
  return bench_case->sizes.T == 1;
}

/* A step has its states in place, and anything else its gradients.  */
struct trial_problem case_problem (const struct bench_case *bench_case,
                                   seqmix_dtype dtype, struct smx_sizes sizes);

#endif
