/* The layers that `seqmix apply' knows: their attributes, and how their sizes
   follow from their parameters' shapes.  */

#include <inttypes.h>

#include "apply.h"

/* The library has the defaults, and checks the ranges.  */
#define ATTRIBUTE(field, attribute_kind)                                      \
  {                                                                           \
    .name = #field, .position = offsetof (seqmix_layer_config, field),        \
    .kind = (attribute_kind)                                                  \
  }

static void
configure_mamba2 (const struct job *job, seqmix_layer_config *config)
{
  static const struct smx_attribute_spec attributes[] = {
    ATTRIBUTE (groups, SMX_INTEGER),      ATTRIBUTE (gate_first, SMX_INTEGER),
    ATTRIBUTE (norm_groups, SMX_INTEGER), ATTRIBUTE (eps, SMX_REAL),
    ATTRIBUTE (dt_min, SMX_REAL),         ATTRIBUTE (dt_max, SMX_REAL),
  };
  job_take_attributes (job, attributes, SMX_COUNT_OF (attributes), config);
  const int64_t *out_proj = job_shape (job, "out_proj.weight", 2);
  const int64_t *conv = job_shape (job, "conv1d.weight", 3);
  int64_t E = out_proj[1], H = job_shape (job, "A_log", 1)[0];
  int64_t G = config->groups;
  if (H < 1 || E % H != 0)
    JOB_FAIL (job,
              "in.A_log has %" PRId64 " heads, which does not divide the "
              "%" PRId64 " columns of in.out_proj.weight",
              H, E);
  if (G < 1 || conv[0] <= E || (conv[0] - E) % (2 * G) != 0)
    JOB_FAIL (job,
              "in.conv1d.weight has %" PRId64 " channels, which is not E+2GN "
              "with E = %" PRId64 " and groups = %" PRId64,
              conv[0], E, G);
  config->mixer = SEQMIX_MIXER_MAMBA2;
  config->width = out_proj[0];
  config->heads = H;
  config->head_size = E / H;
  config->state_size = (conv[0] - E) / (2 * G);
  config->conv_width = conv[2];
  config->d_per_channel = job_shape (job, "D", 1)[0] != H;
  config->conv_bias = job_peek (job, "conv1d.bias") != NULL;
  config->in_proj_bias = job_peek (job, "in_proj.bias") != NULL;
  config->out_proj_bias = job_peek (job, "out_proj.bias") != NULL;
}

const struct layer layers[] = {
  { "mamba2_layer", configure_mamba2 },
  { NULL, NULL },
};
