/* adamw: one step of the optimiser over flat arrays.  */

#include "operators/table.h"

#define ARGS smx_adamw_args

/* The largest beta that is still below 1 in f32.  */
#define BELOW_ONE (1 - FLT_EPSILON)

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (parameter, SMX_UPDATED, SMX_WIDE_TYPE, "C"),
  SMX_REQUIRED (gradient, SMX_INPUT, SMX_WIDE_TYPE, "C"),
  SMX_REQUIRED (mean, SMX_UPDATED, SMX_WIDE_TYPE, "C"),
  SMX_REQUIRED (square, SMX_UPDATED, SMX_WIDE_TYPE, "C"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (step, SMX_INTEGER, 1, 1, INFINITY),
  SMX_NUMBER (decayed, SMX_INTEGER, 0, 0, INFINITY),
  SMX_NUMBER (learning_rate, SMX_REAL, 1e-3, 0, FLT_MAX),
  SMX_NUMBER (beta1, SMX_REAL, 0.9, 0, BELOW_ONE),
  SMX_NUMBER (beta2, SMX_REAL, 0.999, 0, BELOW_ONE),
  SMX_NUMBER (eps, SMX_REAL, 1e-8, FLT_MIN, FLT_MAX),
  SMX_NUMBER (weight_decay, SMX_REAL, 0.01, 0, FLT_MAX),
};

const struct smx_operator smx_adamw_operator
    = { SMX_TABLE (adamw, ADAMW), SMX_ATTRIBUTES };
