/* column_sum: the gradient of a bias.  */

#include "operators/operator.h"
#include "operators/primitives.h"

#define ARGS smx_column_sum_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "MC"),
  SMX_REQUIRED (sum, SMX_UPDATED, SMX_WIDE_TYPE, "C"),
};

const struct smx_operator smx_column_sum_operator = {
  .name = "column_sum",
  .id = SMX_COLUMN_SUM,
  .args_size = sizeof (ARGS),
  .tensors = tensors,
  .tensor_count = SMX_COUNT_OF (tensors),
};
