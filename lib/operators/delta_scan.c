/* delta_scan: the delta rule, with a gain for each channel.  */

#include <float.h>
#include <stdio.h>

#include "operators/operator.h"

#define ARGS seqmix_delta_scan_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (q, SMX_INPUT, SMX_CALL_TYPE, "BTGK"),
  SMX_REQUIRED (k, SMX_INPUT, SMX_CALL_TYPE, "BTGK"),
  SMX_REQUIRED (v, SMX_INPUT, SMX_CALL_TYPE, "BTHV"),
  SMX_REQUIRED (log_decay, SMX_INPUT, SMX_CALL_OR_F32, "BTHK|BTH"),
  SMX_OPTIONAL (kappa, SMX_INPUT, SMX_CALL_OR_F32, "BTHK"),
  SMX_OPTIONAL (beta, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_PACKING,
  SMX_STATE (state, "SHKV"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTHV"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (scale, SMX_REAL, NAN, -FLT_MAX, FLT_MAX),
  SMX_NUMBER (qk_norm_eps, SMX_REAL, 0, 0, FLT_MAX),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  const ARGS *scan = args;
  if (smx_present (&scan->kappa) == smx_present (&scan->beta))
    {
      snprintf (problem, capacity,
                "exactly one of kappa and beta is required");
      return false;
    }
  return smx_groups_divide_heads ("q", sizes, problem, capacity);
}

const struct smx_operator smx_delta_scan_operator = {
  .name = "delta_scan",
  .id = SMX_DELTA_SCAN,
  .has_backward = true,
  .args_size = sizeof (ARGS),
  .tensors = tensors,
  .tensor_count = SMX_COUNT_OF (tensors),
  .attributes = attributes,
  .attribute_count = SMX_COUNT_OF (attributes),
  .relate = relate,
};
