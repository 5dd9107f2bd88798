/* squared_error: the regression loss, which skips missing targets.  */

#include "operators/operator.h"

#define ARGS seqmix_squared_error_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (prediction, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (target, SMX_INPUT, SMX_CALL_OR_F32, "BTC"),
  SMX_REQUIRED (loss, SMX_OUTPUT, SMX_WIDE_TYPE, ""),
};

const struct smx_operator smx_squared_error_operator = {
  .name = "squared_error",
  .id = SMX_SQUARED_ERROR,
  .has_backward = true,
  .args_size = sizeof (ARGS),
  .tensors = tensors,
  .tensor_count = SMX_COUNT_OF (tensors),
};
