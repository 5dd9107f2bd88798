/* cross_entropy: the loss of a token model.  */

#include "operators/table.h"

#define ARGS seqmix_cross_entropy_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (logits, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_INDEX (target),
  SMX_REQUIRED (loss, SMX_OUTPUT, SMX_WIDE_TYPE, ""),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (ignore_index, SMX_INTEGER, -100, INT32_MIN, INT32_MAX),
};

static bool
relate (const void *data, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  const ARGS *args = data;
  return smx_indices_fit ("target", &args->target, sizes->C,
                          &args->ignore_index, problem, capacity);
}

const struct smx_operator smx_cross_entropy_operator
    = { SMX_TABLE (cross_entropy, CROSS_ENTROPY), SMX_ATTRIBUTES,
        .has_backward = true, .relate = relate };
