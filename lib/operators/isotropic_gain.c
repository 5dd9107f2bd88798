/* isotropic_gain: the scalar gain of the Isotropic Kalman Delta Network, from
   raw projections.  */

#include "operators/table.h"

#define ARGS seqmix_isotropic_gain_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (retention, SMX_INPUT, SMX_CALL_TYPE, "BTHK"),
  SMX_REQUIRED (omega, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_REQUIRED (r, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_REQUIRED (a_log, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_REQUIRED (dt_bias, SMX_INPUT, SMX_WIDE_TYPE, "HK"),
  SMX_REQUIRED (precision, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_PACKING,
  SMX_STATE (variance, "SH"),
  SMX_REQUIRED (beta, SMX_OUTPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (omega_min, SMX_REAL, 0, 0, FLT_MAX),
  SMX_NUMBER (r_min, SMX_REAL, 0.01, 0, FLT_MAX),
  SMX_NUMBER (info_scale, SMX_REAL, NAN, 0, FLT_MAX),
};

const struct smx_operator smx_isotropic_gain_operator
    = { SMX_TABLE (isotropic_gain, ISOTROPIC_GAIN), SMX_ATTRIBUTES,
        .has_backward = true };
