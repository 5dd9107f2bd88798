/* gemm: the backend's matrix product.  */

#include "operators/table.h"

#define ARGS smx_gemm_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (a, SMX_INPUT, SMX_CALL_TYPE, "MK"),
  SMX_REQUIRED (b, SMX_INPUT, SMX_CALL_TYPE, "KN"),
  SMX_REQUIRED (c, SMX_UPDATED, SMX_CALL_OR_F32, "MN"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (accumulate, SMX_INTEGER, 0, 0, 1),
};

const struct smx_operator smx_gemm_operator
    = { SMX_TABLE (gemm, GEMM), SMX_ATTRIBUTES };
