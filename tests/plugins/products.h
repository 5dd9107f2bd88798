/* Matrix products for the plugins' tests.  */

#ifndef TESTS_PLUGINS_PRODUCTS_H
#define TESTS_PLUGINS_PRODUCTS_H

#include "../trials.h"
#include "operators/primitives.h"

static inline struct trial_problem
product (seqmix_dtype dtype, int64_t rows, int64_t depth, int64_t columns)
{
  return trial_plain_problem (
      &smx_gemm_operator, dtype,
      (struct smx_sizes){ .M = rows, .K = depth, .N = columns });
}

/* Whether a small one agrees with the oracle.  Any thread may call this.  */
static inline bool
multiplies (seqmix_context *context)
{
  struct trial_problem problem = product (SEQMIX_F32, 9, 17, 5);
  struct trial trial;
  bool right
      = trial_create (&trial, context, &problem) && trial_check (&trial);
  if (!right)
    tap_note ("%s", trial.report);
  trial_destroy (&trial);
  return right;
}

#endif
