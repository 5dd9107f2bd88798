/* squared_error: the regression loss, which skips missing targets.  */

#include "operators/table.h"

#define ARGS seqmix_squared_error_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (prediction, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (target, SMX_INPUT, SMX_CALL_OR_F32, "BTC"),
  SMX_REQUIRED (loss, SMX_OUTPUT, SMX_WIDE_TYPE, ""),
};

const struct smx_operator smx_squared_error_operator
    = { SMX_TABLE (squared_error, SQUARED_ERROR), .has_backward = true };
