/* What the two planners of the portable delta rule share: chunked.c, and mma.c
   for matrix units.  */

#ifndef SMX_GPU_DELTA_RULE_CHUNKED_H
#define SMX_GPU_DELTA_RULE_CHUNKED_H

#include "gpu/common/planning.h"
#include "gpu/delta_rule/delta_rule.h"

#include "cl/delta_rule/params.h"

static inline struct smx_delta_vectors
smx_gpu_delta_vectors (const struct smx_call *call, const struct smx_delta *in)
{
  return (struct smx_delta_vectors){ .q = smx_gpu_view (&in->q),
                                     .k = smx_gpu_view (&in->k),
                                     .q_factor = smx_gpu_view (&in->q_factor),
                                     .k_factor = smx_gpu_view (&in->k_factor),
                                     .kappa = smx_gpu_view (&in->kappa),
                                     .beta = smx_gpu_view (&in->beta),
                                     .scale
                                     = smx_gpu_real (call->dtype, in->scale) };
}

static inline struct smx_delta_decays
smx_gpu_delta_decays (const struct smx_call *call, const struct smx_delta *in)
{
  return (struct smx_delta_decays){ .log_decay = smx_gpu_view (&in->log_decay),
                                    .a_log = smx_gpu_view (&in->a_log),
                                    .dt_bias = smx_gpu_view (&in->dt_bias),
                                    .limit = smx_gpu_real (call->dtype,
                                                           -in->decay_bound),
                                    .has_gain = in->has_gain };
}

/* The buffers that go with those two.  */
#define SMX_DELTA_VECTOR_BUFFERS(in)                                          \
  &(in)->q, &(in)->k, &(in)->q_factor, &(in)->k_factor, &(in)->kappa,         \
      &(in)->beta
#define SMX_DELTA_DECAY_BUFFERS(in)                                           \
  &(in)->log_decay, &(in)->a_log, &(in)->dt_bias

/* mma.c: as smx_gpu_delta_chunks, for the calls that suit it.  */
bool smx_gpu_delta_suits_mma (const struct smx_gpu *gpu,
                              const struct smx_call *call,
                              const struct smx_delta *in,
                              const struct smx_delta_grads *grads);
smx_delta_planner smx_gpu_delta_mma;

#endif
