/* mamba3_scan: the trapezoidal, rotating recurrence of Mamba-3.  */

#include "operators/table.h"

#define ARGS seqmix_mamba3_scan_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_REQUIRED (dt, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_OPTIONAL (dt_bias, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_REQUIRED (a, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_REQUIRED (trap, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_REQUIRED (angle, SMX_INPUT, SMX_CALL_OR_F32, "BTR|BTHR"),
  SMX_REQUIRED (b, SMX_INPUT, SMX_CALL_TYPE, "BTGN"),
  SMX_REQUIRED (c, SMX_INPUT, SMX_CALL_TYPE, "BTGN"),
  SMX_OPTIONAL (b_bias, SMX_INPUT, SMX_WIDE_TYPE, "HN"),
  SMX_OPTIONAL (c_bias, SMX_INPUT, SMX_WIDE_TYPE, "HN"),
  SMX_OPTIONAL (d, SMX_INPUT, SMX_WIDE_TYPE, "H|HP"),
  SMX_OPTIONAL (z, SMX_INPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_PACKING,
  SMX_NARROW_STATE (state, "SHPN"),
  SMX_STATE (phase, "SHR"),
  SMX_STATE (last_k, "SHN"),
  SMX_STATE (last_x, "SHP"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_CHOICE (a_activation, SEQMIX_ACTIVATION_SOFTPLUS,
              SEQMIX_ACTIVATION_HEAVY_TAIL),
  SMX_NUMBER (a_floor, SMX_REAL, 1e-4, 0, FLT_MAX),
  SMX_NUMBER (activated, SMX_INTEGER, 0, 0, 1),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  (void)args;
  return smx_groups_divide_heads ("b", sizes, problem, capacity)
         && smx_pairs_fit (sizes, problem, capacity);
}

const struct smx_operator smx_mamba3_scan_operator
    = { SMX_TABLE (mamba3_scan, MAMBA3_SCAN), SMX_ATTRIBUTES,
        .has_backward = true, .relate = relate };
