/* gather_rows and scatter_rows: embeddings, and chosen sequences' states.  */

#include "operators/table.h"

#define ARGS smx_rows_args

static const struct smx_tensor_spec gathered[] = {
  SMX_REQUIRED (table, SMX_INPUT, SMX_CALL_TYPE, "VC"),
  SMX_INDEX (index),
  SMX_REQUIRED (rows, SMX_OUTPUT, SMX_WIDE_TYPE, "BTC"),
};

static const struct smx_tensor_spec scattered[] = {
  SMX_REQUIRED (table, SMX_UPDATED, SMX_WIDE_TYPE, "VC"),
  SMX_INDEX (index),
  SMX_OPTIONAL (rows, SMX_INPUT, SMX_WIDE_TYPE, "BTC"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (accumulate, SMX_INTEGER, 0, 0, 1),
};

const struct smx_operator smx_gather_rows_operator = {
  .name = "gather_rows",
  .id = SMX_GATHER_ROWS,
  .args_size = offsetof (ARGS, accumulate),
  .tensors = gathered,
  .tensor_count = SMX_COUNT_OF (gathered),
};

const struct smx_operator smx_scatter_rows_operator = {
  .name = "scatter_rows",
  .id = SMX_SCATTER_ROWS,
  .args_size = sizeof (ARGS),
  .tensors = scattered,
  .tensor_count = SMX_COUNT_OF (scattered),
  .attributes = attributes,
  .attribute_count = SMX_COUNT_OF (attributes),
};
