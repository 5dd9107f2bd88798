/* gated_norm: root-mean-square norm over groups of channels, with a gate.  */

#include "operators/table.h"

#define ARGS seqmix_gated_norm_args

static const struct smx_tensor_spec tensors[] = {
  SMX_REQUIRED (x, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_OPTIONAL (z, SMX_INPUT, SMX_CALL_TYPE, "BTC"),
  SMX_REQUIRED (weight, SMX_INPUT, SMX_WIDE_TYPE, "K"),
  SMX_REQUIRED (y, SMX_OUTPUT, SMX_CALL_TYPE, "BTC"),
};

static const struct smx_attribute_spec attributes[] = {
  SMX_NUMBER (groups, SMX_INTEGER, 1, 1, INT32_MAX),
  SMX_NUMBER (gate_first, SMX_INTEGER, 0, 0, 1),
  SMX_CHOICE (activation, SEQMIX_ACTIVATION_SILU, SEQMIX_ACTIVATION_SIGMOID),
  SMX_NUMBER (eps, SMX_REAL, 1e-5, 0, FLT_MAX),
};

static bool
relate (const void *args, struct smx_sizes *sizes, char *problem,
        size_t capacity)
{
  sizes->G = ((const ARGS *)args)->groups;
  if (sizes->C % sizes->G != 0)
    snprintf (problem, capacity,
              "groups is %" PRId64 ", which does not divide the %" PRId64
              " channels of x",
              sizes->G, sizes->C);
  else if (sizes->K != sizes->C && sizes->K != sizes->C / sizes->G)
    snprintf (problem, capacity,
              "weight has %" PRId64 " elements, but x has %" PRId64
              " channels, %" PRId64 " in a group",
              sizes->K, sizes->C, sizes->C / sizes->G);
  else
    return true;
  return false;
}

const struct smx_operator smx_gated_norm_operator
    = { SMX_TABLE (gated_norm, GATED_NORM), SMX_ATTRIBUTES,
        .has_backward = true, .relate = relate };
