/* kdn_scan: the Diagonal Kalman Delta Network, from raw projections.  */

#include "operators/table.h"

#define ARGS seqmix_kdn_scan_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (q, SMX_INPUT, SMX_CALL_TYPE, "BTHK"),
  SMX_REQUIRED (k, SMX_INPUT, SMX_CALL_TYPE, "BTHK"),
  SMX_REQUIRED (v, SMX_INPUT, SMX_CALL_TYPE, "BTHV"),
  SMX_REQUIRED (retention, SMX_INPUT, SMX_CALL_OR_F32, "BTHK"),
  SMX_REQUIRED (omega, SMX_INPUT, SMX_CALL_OR_F32, "BTHK"),
  SMX_REQUIRED (r, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_REQUIRED (a_log, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_REQUIRED (dt_bias, SMX_INPUT, SMX_WIDE_TYPE, "HK"),
  SMX_OPTIONAL (precision, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_OPTIONAL (log_info_scale, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_PACKING,
  SMX_NARROW_STATE (state, "SHKV"),
  SMX_STATE (variance, "SHK"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTHV"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (omega_min, SMX_REAL, 0, 0, FLT_MAX),
  SMX_NUMBER (r_min, SMX_REAL, 0.01, 0, FLT_MAX),
  SMX_NUMBER (info_scale, SMX_REAL, NAN, 0, FLT_MAX),
  SMX_NUMBER (scale, SMX_REAL, NAN, -FLT_MAX, FLT_MAX),
  SMX_NUMBER (zero_is_new, SMX_INTEGER, 0, 0, 1),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  const ARGS *scan = args;
  sizes->G = sizes->H;
  if (smx_present (&scan->precision)
      || (smx_present (&scan->variance_in) && !scan->zero_is_new))
    return true;
  snprintf (problem, capacity, "precision is required %s",
            scan->zero_is_new ? "with zero_is_new" : "without variance_in");
  return false;
}

const struct smx_operator smx_kdn_scan_operator
    = { SMX_TABLE (kdn_scan, KDN_SCAN), SMX_ATTRIBUTES, .has_backward = true,
        .relate = relate };
