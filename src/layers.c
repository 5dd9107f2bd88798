/* The layers that `seqmix apply' knows, and their attributes.  */

#include "apply.h"

/* The library has the defaults, and checks the ranges.  */
#define ATTRIBUTE(field, attribute_kind)                                      \
  {                                                                           \
    .name = #field, .position = offsetof (seqmix_layer_config, field),        \
    .kind = (attribute_kind)                                                  \
  }

static const struct smx_attribute_spec mamba2[] = {
  ATTRIBUTE (groups, SMX_INTEGER),      ATTRIBUTE (gate_first, SMX_INTEGER),
  ATTRIBUTE (norm_groups, SMX_INTEGER), ATTRIBUTE (eps, SMX_REAL),
  ATTRIBUTE (dt_min, SMX_REAL),         ATTRIBUTE (dt_max, SMX_REAL),
};

static const struct smx_attribute_spec mamba3[] = {
  ATTRIBUTE (groups, SMX_INTEGER),
  ATTRIBUTE (a_activation, SMX_ACTIVATION),
  ATTRIBUTE (a_floor, SMX_REAL),
  ATTRIBUTE (eps, SMX_REAL),
};

static const struct smx_attribute_spec kdn[] = {
  ATTRIBUTE (omega_min, SMX_REAL),  ATTRIBUTE (r_min, SMX_REAL),
  ATTRIBUTE (info_scale, SMX_REAL), ATTRIBUTE (scale, SMX_REAL),
  ATTRIBUTE (eps, SMX_REAL),
};

const struct layer layers[] = {
  { "mamba2_layer", SEQMIX_MIXER_MAMBA2, mamba2, SMX_COUNT_OF (mamba2) },
  { "mamba3_layer", SEQMIX_MIXER_MAMBA3, mamba3, SMX_COUNT_OF (mamba3) },
  { "kdn_layer", SEQMIX_MIXER_KDN, kdn, SMX_COUNT_OF (kdn) },
  { 0 },
};
