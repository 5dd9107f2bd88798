/* rotary: rotates pairs of q and k by given angles.  */

#include "operators/table.h"

#define ARGS seqmix_rotary_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (q, SMX_INPUT, SMX_CALL_TYPE, "BTHN"),
  SMX_REQUIRED (k, SMX_INPUT, SMX_CALL_TYPE, "BTHN"),
  SMX_REQUIRED (angle, SMX_INPUT, SMX_CALL_OR_F32, "BTHR"),
  SMX_TENSOR (q, q_out, SMX_OUTPUT, SMX_CALL_TYPE, "BTHN", false),
  SMX_TENSOR (k, k_out, SMX_OUTPUT, SMX_CALL_TYPE, "BTHN", false),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  (void)args;
  return smx_pairs_fit (sizes, problem, capacity);
}

const struct smx_operator smx_rotary_operator
    = { SMX_TABLE (rotary, ROTARY), .has_backward = true, .relate = relate };
