/* scale: multiplies a matrix by a constant, in place.  */

#include "operators/table.h"

#define ARGS smx_scale_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_UPDATED, SMX_CALL_TYPE, "MC"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (factor, SMX_REAL, 1, -FLT_MAX, FLT_MAX),
};

const struct smx_operator smx_scale_operator
    = { SMX_TABLE (scale, SCALE), SMX_ATTRIBUTES };
