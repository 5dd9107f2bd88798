/* mamba2_scan: Mamba-2's recurrence, which SSD computes in chunks.  */

#include "operators/table.h"

#define ARGS seqmix_mamba2_scan_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_REQUIRED (dt, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_OPTIONAL (dt_bias, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_REQUIRED (a_log, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_REQUIRED (b, SMX_INPUT, SMX_CALL_TYPE, "BTGN"),
  SMX_REQUIRED (c, SMX_INPUT, SMX_CALL_TYPE, "BTGN"),
  SMX_OPTIONAL (d, SMX_INPUT, SMX_WIDE_TYPE, "H|HP"),
  SMX_OPTIONAL (z, SMX_INPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_PACKING,
  SMX_NARROW_STATE (state, "SHPN"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTHP"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (dt_min, SMX_REAL, 0, 0, FLT_MAX),
  SMX_NUMBER (dt_max, SMX_REAL, INFINITY, 0, INFINITY),
  SMX_NUMBER (dt_activated, SMX_INTEGER, 0, 0, 1),
  SMX_NUMBER (a_activated, SMX_INTEGER, 0, 0, 1),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  const ARGS *scan = args;
  if (scan->dt_min > scan->dt_max)
    {
      snprintf (problem, capacity, "dt_min is %g, above dt_max, %g",
                scan->dt_min, scan->dt_max);
      return false;
    }
  return smx_groups_divide_heads ("b", sizes, problem, capacity);
}

const struct smx_operator smx_mamba2_scan_operator
    = { SMX_TABLE (mamba2_scan, MAMBA2_SCAN), SMX_ATTRIBUTES,
        .has_backward = true, .relate = relate };
