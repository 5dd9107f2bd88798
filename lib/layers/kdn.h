/* What the two forms of the Kalman Delta Network layer share.  */

#ifndef SMX_KDN_H
#define SMX_KDN_H

#include "layers/mixer.h"

/* V.  A config keeps 0 for V = K, so that older releases open its file.  */
static inline int64_t
smx_kdn_value_size (const seqmix_layer_config *config)
{
  return config->value_size ? config->value_size : config->head_size;
}

/* From X to Y: each head's norm, gated by the sigmoid of Z.  */
static inline void
smx_kdn_add_norm (const struct smx_graph *graph, int weight, seqmix_tensor x,
                  seqmix_tensor z, seqmix_tensor y)
{
  seqmix_gated_norm_args norm = smx_norm_args (
      graph->pass, x, smx_use (graph, weight), y, graph->config->heads);
  norm.z = smx_tokens (graph->pass, z);
  norm.activation = SEQMIX_ACTIVATION_SIGMOID;
  smx_add_call (graph, &smx_gated_norm_operator, &norm);
}

/* isotropic_kdn.c: the graph and parameters of a KDN that is `isotropic'.  It
   has no more parameters or states than the diagonal form.  */
extern const struct smx_mixer smx_isotropic_kdn;

#define SMX_ISOTROPIC_FILTER "qkv_pack.convolution_weight"
#define SMX_KDN_PARAMETERS 32

#endif
