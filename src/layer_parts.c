/* The operators inside a layer, as their own benchmarks would have them: on
   dense tensors, and with the gates already activated.  What the layer takes
   beyond these and its matrix products is its overhead.  */

#include "cases.h"

void
list_deltanet_parts (const struct bench_case *layer, seqmix_dtype dtype,
                     struct trial_problem parts[LAYER_PARTS])
{
  const struct smx_sizes *sizes = &layer->sizes;
  int64_t B = sizes->B, T = sizes->T, values = sizes->H * sizes->V;
  bool like_kda = layer->mixer != SEQMIX_MIXER_GDN;
  struct trial_problem *conv = &parts[0], *scan = &parts[1], *norm = &parts[2];

  *conv = trial_plain_problem (
      &smx_conv_operator, dtype,
      (struct smx_sizes){
          .B = B, .T = T, .C = 2 * sizes->G * sizes->K + values, .W = 4 });

  *scan = trial_plain_problem (layer->op, dtype, *sizes);
  scan->tensors[trial_index (scan->op, "log_decay")].form = !like_kda;
  ((seqmix_delta_scan_args *)(void *)&scan->attributes)->qk_norm_eps = 1e-6;

  *norm = trial_plain_problem (
      &smx_gated_norm_operator, dtype,
      (struct smx_sizes){ .B = B, .T = T, .C = values, .K = sizes->V });
  trial_include (norm, "z");
  seqmix_gated_norm_args *attributes = (void *)&norm->attributes;
  attributes->groups = sizes->H;
  if (like_kda)
    attributes->activation = SEQMIX_ACTIVATION_SIGMOID;
  if (layer->mixer == SEQMIX_MIXER_KDN)
    parts[3]
        = trial_plain_problem (&smx_isotropic_gain_operator, dtype, *sizes);
}

void
list_mamba1_parts (const struct bench_case *layer, seqmix_dtype dtype,
                   struct trial_problem parts[LAYER_PARTS])
{
  struct smx_sizes sizes = layer->sizes;
  sizes.C *= 2;
  sizes.W = 4;
  parts[0] = trial_plain_problem (&smx_conv_operator, dtype, sizes);
  trial_include (&parts[0], "bias");
  parts[1] = trial_plain_problem (layer->op, dtype, sizes);
  trial_include (&parts[1], "z d dt_bias");
}

void
list_mimo_parts (const struct bench_case *layer, seqmix_dtype dtype,
                 struct trial_problem parts[LAYER_PARTS])
{
  struct smx_sizes sizes = layer->sizes;
  sizes.G = 1;
  sizes.R = sizes.N / 4;
  parts[0] = trial_plain_problem (layer->op, dtype, sizes);
  trial_include (&parts[0], "z mimo_z d dt_bias b_bias c_bias");
  sizes.C = sizes.M * sizes.N;
  sizes.K = sizes.N;
  parts[1] = trial_plain_problem (&smx_gated_norm_operator, dtype, sizes);
  ((seqmix_gated_norm_args *)(void *)&parts[1].attributes)->groups = sizes.M;
  parts[2] = parts[1];
}
