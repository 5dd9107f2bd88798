/* clip: limits the norm of a flat gradient.  */

#include "operators/table.h"

#define ARGS smx_clip_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (gradient, SMX_UPDATED, SMX_WIDE_TYPE, "C"),
  SMX_OPTIONAL (norm, SMX_OUTPUT, SMX_WIDE_TYPE, ""),
  SMX_OPTIONAL (not_finite, SMX_UPDATED, SMX_WIDE_TYPE, ""),
  SMX_OPTIONAL (measured, SMX_INPUT, SMX_WIDE_TYPE, "N"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (max_norm, SMX_REAL, 1, 0, INFINITY),
  SMX_NUMBER (measure_only, SMX_INTEGER, 0, 0, 1),
};

const struct smx_operator smx_clip_operator
    = { SMX_TABLE (clip, CLIP), SMX_ATTRIBUTES };
