/* mimo_scan: Mamba-3 with M inputs and outputs for each token and head.  */

#include "operators/mimo.h"
#include "operators/table.h"

#define ARGS seqmix_mimo_scan_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_REQUIRED (dt, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_OPTIONAL (dt_bias, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_REQUIRED (a, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_REQUIRED (trap, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_REQUIRED (angle, SMX_INPUT, SMX_CALL_OR_F32, "BTR|BTHR"),
  SMX_REQUIRED (b, SMX_INPUT, SMX_CALL_TYPE, "BTMGN"),
  SMX_REQUIRED (c, SMX_INPUT, SMX_CALL_TYPE, "BTMGN"),
  SMX_OPTIONAL (b_bias, SMX_INPUT, SMX_WIDE_TYPE, "HMN"),
  SMX_OPTIONAL (c_bias, SMX_INPUT, SMX_WIDE_TYPE, "HMN"),
  SMX_REQUIRED (mimo_x, SMX_INPUT, SMX_WIDE_TYPE, "HMP"),
  SMX_OPTIONAL (mimo_z, SMX_INPUT, SMX_WIDE_TYPE, "HMP"),
  SMX_REQUIRED (mimo_o, SMX_INPUT, SMX_WIDE_TYPE, "HMP"),
  SMX_OPTIONAL (norm_weight, SMX_INPUT, SMX_WIDE_TYPE, "HP"),
  SMX_OPTIONAL (d, SMX_INPUT, SMX_WIDE_TYPE, "H|HP"),
  SMX_OPTIONAL (z, SMX_INPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_PACKING,
  SMX_NARROW_STATE (state, "SHPN"),
  SMX_STATE (phase, "SHR"),
  SMX_STATE (last_k, "SMHN"),
  SMX_STATE (last_x, "SHP"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_CHOICE (a_activation, SEQMIX_ACTIVATION_SOFTPLUS,
              SEQMIX_ACTIVATION_HEAVY_TAIL),
  SMX_NUMBER (a_floor, SMX_REAL, 1e-4, 0, FLT_MAX),
  SMX_NUMBER (activated, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (eps, SMX_REAL, 1e-5, 0, FLT_MAX),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  (void)args;
  if (sizes->M < 1 || sizes->M > SMX_MOST_MIMO_RANK)
    snprintf (problem, capacity,
              "b has the rank M = %" PRId64 ", not from 1 to %d", sizes->M,
              SMX_MOST_MIMO_RANK);
  else if (sizes->N % 2)
    snprintf (problem, capacity,
              "b has N = %" PRId64 ", but the rotation needs two equal halves",
              sizes->N);
  else
    return smx_groups_divide_heads ("b", sizes, problem, capacity)
           && smx_pairs_fit (sizes, problem, capacity);
  return false;
}

const struct smx_operator smx_mimo_scan_operator
    = { SMX_TABLE (mimo_scan, MIMO_SCAN), SMX_ATTRIBUTES, .has_backward = true,
        .relate = relate };
