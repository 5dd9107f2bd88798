/* mamba1_scan: Mamba-1's selective scan.  */

#include "operators/table.h"

#define ARGS seqmix_mamba1_scan_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (dt, SMX_INPUT, SMX_CALL_OR_F32, "BTC"),
  SMX_OPTIONAL (dt_bias, SMX_INPUT, SMX_WIDE_TYPE, "C"),
  SMX_REQUIRED (a_log, SMX_INPUT, SMX_WIDE_TYPE, "CN"),
  SMX_REQUIRED (b, SMX_INPUT, SMX_CALL_TYPE, "BTGN"),
  SMX_REQUIRED (c, SMX_INPUT, SMX_CALL_TYPE, "BTGN"),
  SMX_OPTIONAL (d, SMX_INPUT, SMX_WIDE_TYPE, "C"),
  SMX_OPTIONAL (z, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_PACKING,
  SMX_NARROW_STATE (state, "SCN"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTC"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (dt_activated, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (a_activated, SMX_INTEGER, 0, 0, 1),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  (void)args;
  if (sizes->C % sizes->G == 0)
    return true;
  snprintf (problem, capacity,
            "b has %" PRId64 " groups, which does not divide %" PRId64
            " channels",
            sizes->G, sizes->C);
  return false;
}

const struct smx_operator smx_mamba1_scan_operator
    = { SMX_TABLE (mamba1_scan, MAMBA1_SCAN), SMX_ATTRIBUTES,
        .has_backward = true, .relate = relate };
