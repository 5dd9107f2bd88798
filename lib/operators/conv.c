/* conv: causal depthwise convolution.  */

#include "operators/table.h"

#define ARGS seqmix_conv_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (weight, SMX_INPUT, SMX_WIDE_TYPE, "CW"),
  SMX_OPTIONAL (bias, SMX_INPUT, SMX_WIDE_TYPE, "C"),
  SMX_PACKING,
  SMX_NARROW_STATE (history, "SMC"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTC"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_CHOICE (activation, SEQMIX_ACTIVATION_SILU, SEQMIX_ACTIVATION_NONE),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  (void)args, (void)problem, (void)capacity;
  sizes->M = sizes->W - 1;
  return true;
}

const struct smx_operator smx_conv_operator
    = { SMX_TABLE (conv, CONV), SMX_ATTRIBUTES, .has_backward = true,
        .relate = relate };
