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

/* What both Mambas have.  Returns E.  */
static int64_t
configure_mamba (const struct job *job, seqmix_layer_config *config)
{
  const int64_t *out_proj = job_shape (job, "out_proj.weight", 2);
  int64_t E = out_proj[1], H = job_shape (job, "dt_bias", 1)[0];
  if (H < 1 || E % H != 0)
    JOB_FAIL (job,
              "in.dt_bias has %" PRId64 " heads, which does not divide the "
              "%" PRId64 " columns of in.out_proj.weight",
              H, E);
  config->width = out_proj[0];
  config->heads = H;
  config->head_size = E / H;
  config->d_per_channel = job_shape (job, "D", 1)[0] != H;
  config->in_proj_bias = job_peek (job, "in_proj.bias") != NULL;
  config->out_proj_bias = job_peek (job, "out_proj.bias") != NULL;
  return E;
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
  int64_t E = configure_mamba (job, config), G = config->groups;
  const int64_t *conv = job_shape (job, "conv1d.weight", 3);
  if (G < 1 || conv[0] <= E || (conv[0] - E) % (2 * G) != 0)
    JOB_FAIL (job,
              "in.conv1d.weight has %" PRId64 " channels, which is not E+2GN "
              "with E = %" PRId64 " and groups = %" PRId64,
              conv[0], E, G);
  config->mixer = SEQMIX_MIXER_MAMBA2;
  config->state_size = (conv[0] - E) / (2 * G);
  config->conv_width = conv[2];
  config->conv_bias = job_peek (job, "conv1d.bias") != NULL;
}

static void
configure_mamba3 (const struct job *job, seqmix_layer_config *config)
{
  static const struct smx_attribute_spec attributes[] = {
    ATTRIBUTE (groups, SMX_INTEGER),
    ATTRIBUTE (a_activation, SMX_ACTIVATION),
    ATTRIBUTE (a_floor, SMX_REAL),
    ATTRIBUTE (eps, SMX_REAL),
  };
  job_take_attributes (job, attributes, SMX_COUNT_OF (attributes), config);
  int64_t E = configure_mamba (job, config), G = config->groups;
  int64_t N = job_shape (job, "B_norm.weight", 1)[0];
  int64_t rows = job_shape (job, "in_proj.weight", 2)[0];
  /* An empty tensor may state any length, which could overflow an integer.  */
  double R = (double)rows - 2 * (double)E - 2 * (double)G * (double)N
             - 3 * (double)config->heads;
  if (R < 0 || 2 * R > (double)N)
    JOB_FAIL (job,
              "in.in_proj.weight has %" PRId64 " rows, which is not "
              "2E+2GN+3H+R for any R up to N/2, with E = %" PRId64
              ", N = %" PRId64 ", H = %" PRId64 " and groups = %" PRId64,
              rows, E, N, config->heads, G);
  config->mixer = SEQMIX_MIXER_MAMBA3;
  config->state_size = N;
  config->rotary_pairs = (int64_t)R;
  config->output_norm = job_peek (job, "norm.weight") != NULL;
}

static void
configure_kdn (const struct job *job, seqmix_layer_config *config)
{
  static const struct smx_attribute_spec attributes[] = {
    ATTRIBUTE (omega_min, SMX_REAL),  ATTRIBUTE (r_min, SMX_REAL),
    ATTRIBUTE (info_scale, SMX_REAL), ATTRIBUTE (scale, SMX_REAL),
    ATTRIBUTE (eps, SMX_REAL),
  };
  job_take_attributes (job, attributes, SMX_COUNT_OF (attributes), config);
  config->mixer = SEQMIX_MIXER_KDN;
  config->width = job_shape (job, "o_proj.weight", 2)[0];
  config->heads = job_shape (job, "A_log", 1)[0];
  config->head_size = job_shape (job, "o_norm.weight", 1)[0];
  config->conv_width = job_shape (job, "q_conv1d.weight", 3)[2];
}

const struct layer layers[] = {
  { "mamba2_layer", configure_mamba2 },
  { "mamba3_layer", configure_mamba3 },
  { "kdn_layer", configure_kdn },
  { NULL, NULL },
};
