/* swiglu: the gate in an MLP.  */

#include "operators/table.h"

#define ARGS smx_swiglu_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (z, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTC"),
};

const struct smx_operator smx_swiglu_operator
    = { SMX_TABLE (swiglu, SWIGLU), .has_backward = true };
