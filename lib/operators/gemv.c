/* gemv: a linear map of a few rows, and the norm before it.  */

#include "operators/table.h"

#define ARGS smx_gemv_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (weight, SMX_INPUT, SMX_CALL_TYPE, "VK"),
  SMX_OPTIONAL (bias, SMX_INPUT, SMX_WIDE_TYPE, "V"),
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_OR_F32, "MK"),
  SMX_OPTIONAL (z, SMX_INPUT, SMX_CALL_TYPE, "MK"),
  SMX_OPTIONAL (norm_weight, SMX_INPUT, SMX_WIDE_TYPE, "K"),
  SMX_REQUIRED (y, SMX_UPDATED, SMX_CALL_OR_F32, "MN"),
  SMX_OPTIONAL (tail, SMX_OUTPUT, SMX_WIDE_TYPE, "MR"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (accumulate, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (gate_first, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (weight_is_settled, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (eps, SMX_REAL, 1e-5, 0, FLT_MAX),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  (void)args;
  sizes->R = sizes->V - sizes->N;
  if (sizes->R < 0)
    snprintf (problem, capacity, "y has more columns than weight has rows");
  return sizes->R >= 0;
}

const struct smx_operator smx_gemv_operator
    = { SMX_TABLE (gemv, GEMV), SMX_ATTRIBUTES, .relate = relate };
