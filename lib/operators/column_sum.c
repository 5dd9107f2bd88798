/* column_sum: the gradient of a bias.  */

#include "operators/table.h"

#define ARGS smx_column_sum_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "MC"),
  SMX_REQUIRED (sum, SMX_UPDATED, SMX_WIDE_TYPE, "C"),
};

const struct smx_operator smx_column_sum_operator
    = { SMX_TABLE (column_sum, COLUMN_SUM) };
