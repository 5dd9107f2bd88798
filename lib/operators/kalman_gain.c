/* kalman_gain: the gain of a diagonal Kalman filter.  */

#include "operators/table.h"

#define ARGS seqmix_kalman_gain_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (k, SMX_INPUT, SMX_CALL_TYPE, "BTHK"),
  SMX_REQUIRED (log_decay, SMX_INPUT, SMX_CALL_OR_F32, "BTHK"),
  SMX_REQUIRED (omega, SMX_INPUT, SMX_CALL_OR_F32, "BTHK"),
  SMX_REQUIRED (r, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_OPTIONAL (log_info_scale, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_PACKING,
  SMX_TENSOR (variance, variance_in, SMX_STATE_IN, SMX_WIDE_TYPE, "SHK",
              false),
  SMX_TENSOR (variance, variance_out, SMX_STATE_OUT, SMX_WIDE_TYPE, "SHK",
              true),
  SMX_REQUIRED (kappa, SMX_OUTPUT, SMX_CALL_OR_F32, "BTHK"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (info_scale, SMX_REAL, NAN, 0, FLT_MAX),
};

const struct smx_operator smx_kalman_gain_operator
    = { SMX_TABLE (kalman_gain, KALMAN_GAIN), SMX_ATTRIBUTES,
        .has_backward = true };
