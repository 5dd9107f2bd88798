/* standardize: between a series model's physical units and its own.  */

#include "operators/table.h"

#define ARGS smx_standardize_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_WIDE_TYPE, "MC"),
  SMX_OPTIONAL (mean, SMX_INPUT, SMX_WIDE_TYPE, "C"),
  SMX_OPTIONAL (scale, SMX_INPUT, SMX_WIDE_TYPE, "C"),
  SMX_OPTIONAL (gaps, SMX_INPUT, SMX_WIDE_TYPE, "MC"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_WIDE_TYPE, "MC"),
  SMX_OPTIONAL (missing, SMX_OUTPUT, SMX_WIDE_TYPE, "MC"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (inverse, SMX_INTEGER, 0, 0, 1),
};

const struct smx_operator smx_standardize_operator
    = { SMX_TABLE (standardize, STANDARDIZE), SMX_ATTRIBUTES };
