/* delta_scan: the delta rule, with a gain for each channel.  */

#include "operators/table.h"

#define ARGS seqmix_delta_scan_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (q, SMX_INPUT, SMX_CALL_TYPE, "BTGK"),
  SMX_REQUIRED (k, SMX_INPUT, SMX_CALL_TYPE, "BTGK"),
  SMX_REQUIRED (v, SMX_INPUT, SMX_CALL_TYPE, "BTHV"),
  SMX_REQUIRED (log_decay, SMX_INPUT, SMX_CALL_OR_F32, "BTHK|BTH"),
  SMX_OPTIONAL (kappa, SMX_INPUT, SMX_CALL_OR_F32, "BTHK"),
  SMX_OPTIONAL (beta, SMX_INPUT, SMX_CALL_OR_F32, "BTH"),
  SMX_PACKING,
  SMX_NARROW_STATE (state, "SHKV"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTHV"),
  SMX_OPTIONAL (a_log, SMX_INPUT, SMX_WIDE_TYPE, "H"),
  SMX_OPTIONAL (dt_bias, SMX_INPUT, SMX_WIDE_TYPE, "HK|H"),
  SMX_ROUTES,
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (scale, SMX_REAL, NAN, -FLT_MAX, FLT_MAX),
  SMX_NUMBER (qk_norm_eps, SMX_REAL, 0, 0, FLT_MAX),
  SMX_NUMBER (decay_bound, SMX_REAL, 0, 0, FLT_MAX),
  SMX_NUMBER (beta_max, SMX_REAL, 0, 0, FLT_MAX),
};

/* Why the optional tensors and the attributes do not go together, or null.  */
static const char *
conflict_in (const ARGS *scan)
{
  if (smx_present (&scan->kappa) == smx_present (&scan->beta))
    return "exactly one of kappa and beta is required";
  /* In f32 these would round to 0, which means none.  */
  if (scan->beta_max > 0 && scan->beta_max < FLT_MIN)
    return "beta_max is above 0, but below FLT_MIN";
  if (scan->decay_bound > 0 && scan->decay_bound < FLT_MIN)
    return "decay_bound is above 0, but below FLT_MIN";
  if (scan->beta_max > 0 && !smx_present (&scan->beta))
    return "beta is required with beta_max";
  if (scan->decay_bound > 0 && !smx_present (&scan->a_log))
    return "a_log is required with decay_bound";
  if (!smx_present (&scan->dt_bias))
    return NULL;
  if (!smx_present (&scan->a_log))
    return "a_log is required with dt_bias";
  if (scan->dt_bias.rank == 1 && scan->log_decay.rank == 4)
    return "dt_bias must be [H,K] where log_decay is [B,T,H,K]";
  if (scan->dt_bias.rank == 2 && scan->log_decay.rank == 3)
    return "dt_bias must be [H] where log_decay is [B,T,H]";
  return NULL;
}

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  const char *conflict = conflict_in (args);
  if (conflict)
    {
      snprintf (problem, capacity, "%s", conflict);
      return false;
    }
  return smx_groups_divide_heads ("q", sizes, problem, capacity);
}

const struct smx_operator smx_delta_scan_operator
    = { SMX_TABLE (delta_scan, DELTA_SCAN), SMX_ATTRIBUTES,
        .has_backward = true, .relate = relate };
