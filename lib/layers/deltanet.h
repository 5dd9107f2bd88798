/* What the Gated DeltaNet and KDA layers share.  One product reads x:

     Gated DeltaNet:  q, k, v, z, b, a = in_proj (x)
     KDA:             q, k, v, f, g, b = in_proj (x)
                      a = f_up (f)      z = g_up (g)

     u = delta_scan (conv (q, k, v), log_decay = a, beta = b)
     y = out_proj (gated_norm (u, z))

   Checkpoints cut in_proj and the filter into pieces, each in its own way. The
   parameters are those pieces, which lie side by side.  */

#ifndef SMX_DELTANET_H
#define SMX_DELTANET_H

#include "layers/mixer.h"

enum
{
  SMX_IN_PIECES = 6, /* at most */
  SMX_FILTER_PIECES = 3
};

enum smx_deltanet_parameter
{
  SMX_DELTANET_IN_PROJ = 0,
  SMX_DELTANET_FILTER = SMX_DELTANET_IN_PROJ + SMX_IN_PIECES,
  SMX_DELTANET_F_UP = SMX_DELTANET_FILTER + SMX_FILTER_PIECES,
  SMX_DELTANET_G_UP = SMX_DELTANET_F_UP + SMX_LINEAR_ENTRIES,
  SMX_DELTANET_A_LOG = SMX_DELTANET_G_UP + SMX_LINEAR_ENTRIES,
  SMX_DELTANET_DT_BIAS,
  SMX_DELTANET_NORM,
  SMX_DELTANET_OUT_PROJ,
  SMX_DELTANET_PARAMETERS = SMX_DELTANET_OUT_PROJ + SMX_LINEAR_ENTRIES
};

enum smx_deltanet_state
{
  SMX_DELTANET_HISTORY,
  SMX_DELTANET_STATE,
  SMX_DELTANET_STATES
};

/* Rows of both mixers' tables.  ARGS is seqmix_layer_config.  */
/* clang-format off */
#define SMX_DELTANET_FIELDS                                                   \
  { SMX_CONV_WIDTH_FIELD },                                                   \
  { SMX_EPS_FIELD (SMX_CALLER) },                                             \
  { SMX_SIZE_FIELD (value_size, 0, 0), .newer = true },                       \
  { SMX_REAL_FIELD (beta_max, 0, 0, 2, SMX_CALLER) },                         \
  { SMX_FLAG_FIELD (omit_conv, 0) },                                          \
  { .spec = SMX_NUMBER (layout, SMX_INTEGER, 0, 0,                            \
                        SEQMIX_LAYOUT_GLM5_NEXT) },                           \
  { SMX_FLAG_FIELD (converted, 0) }
/* clang-format on */

/* The channels of q, and of k.  */
static inline int64_t
smx_deltanet_keys (const seqmix_layer_config *config)
{
  return config->key_heads * config->head_size;
}

static inline int64_t
smx_deltanet_values (const seqmix_layer_config *config)
{
  return config->heads * config->value_size;
}

/* Those of q, k and v together.  */
static inline int64_t
smx_deltanet_filtered (const seqmix_layer_config *config)
{
  return 2 * smx_deltanet_keys (config) + smx_deltanet_values (config);
}

/* For read_shapes.  Sets omit_conv and conv_width, given the layout.  */
void smx_deltanet_read_filter (struct smx_shapes *shapes,
                               seqmix_layer_config *config);
/* WHOLE / PARTS.  Complains if that leaves a remainder.  WHOLE counts the rows
   of the parameter NAME that are for NOUN.  */
int64_t smx_deltanet_divide (struct smx_shapes *shapes, const char *name,
                             const char *noun, int64_t whole, int64_t parts);

/* The layout must be flash-linear-attention's, or from FIRST to LAST.  */
seqmix_status smx_deltanet_complete (seqmix_context *context,
                                     seqmix_layer_config *config,
                                     seqmix_layout first, seqmix_layout last);
/* Declares the filter and the states.  */
void smx_deltanet_declare (const seqmix_layer_config *config,
                           struct smx_entry *parameters,
                           struct smx_entry *states);

void smx_deltanet_take_activations (struct smx_pass *pass,
                                    struct smx_region *region,
                                    seqmix_tensor *rows);
void smx_deltanet_build_graph (const struct smx_graph *graph);

#endif
