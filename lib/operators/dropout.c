/* dropout: zeroes a random share of the elements, in place.  */

#include "operators/table.h"

#define ARGS smx_dropout_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_UPDATED, SMX_CALL_TYPE, "BTC"),
  SMX_OPTIONAL (counters, SMX_INDICES, SMX_INDEX_TYPE, "BT"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (rate, SMX_REAL, 0.5, 0, SMX_MOST_DROPOUT),
  SMX_NUMBER (key, SMX_INTEGER, 0, -INFINITY, INFINITY),
  SMX_NUMBER (first, SMX_INTEGER, 0, 0, INFINITY),
};

const struct smx_operator smx_dropout_operator
    = { SMX_TABLE (dropout, DROPOUT), SMX_ATTRIBUTES };
