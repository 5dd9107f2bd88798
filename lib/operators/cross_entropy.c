/* cross_entropy: the loss of a token model.  */

#include "operators/operator.h"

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

const struct smx_operator smx_cross_entropy_operator = {
  .name = "cross_entropy",
  .id = SMX_CROSS_ENTROPY,
  .has_backward = true,
  .args_size = sizeof (ARGS),
  .tensors = tensors,
  .tensor_count = SMX_COUNT_OF (tensors),
  .attributes = attributes,
  .attribute_count = SMX_COUNT_OF (attributes),
  .relate = relate,
};
