/* delta_scan and kdn_scan, as the delta rule and, for the latter, the Kalman
   gain.  */

#include <float.h>

#include "gpu/delta_rule/delta_rule.h"
#include "gpu/kalman/kalman.h"

struct plan
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  smx_delta_planner *chunked;
  struct smx_delta delta;
};

static seqmix_status
run_chunked (const struct plan *plan, const struct smx_delta_grads *grads)
{
  return plan->chunked (plan->gpu, plan->call, &plan->delta, grads);
}

static struct smx_delta_gate
decay_gate (const seqmix_delta_scan_args *args)
{
  return (struct smx_delta_gate){ args->log_decay, args->a_log, args->dt_bias,
                                  -args->decay_bound };
}

static struct smx_delta_gate
beta_gate (const seqmix_delta_scan_args *args)
{
  return (struct smx_delta_gate){ .raw = args->beta, .limit = args->beta_max };
}

static seqmix_status
delta_scan_backward (const struct plan *plan)
{
  struct smx_call *call = plan->call;
  const seqmix_delta_scan_args *args = call->args, *grads = call->grads;
  struct smx_delta_grads delta_grads = { .y = grads->y,
                                         .state_out = grads->state_out,
                                         .v = grads->v,
                                         .state_in = grads->state_in,
                                         .q = grads->q,
                                         .beta = grads->beta,
                                         .k = grads->k,
                                         .kappa = grads->kappa,
                                         .log_decay = grads->log_decay };
  const struct
  {
    bool is_raw;
    struct smx_delta_gate gate, grads;
    seqmix_tensor *incoming;
  } gates[] = { { smx_present (&args->a_log), decay_gate (args),
                  decay_gate (grads), &delta_grads.log_decay },
                { args->beta_max > 0, beta_gate (args), beta_gate (grads),
                  &delta_grads.beta } };
  for (size_t i = 0; i < SMX_COUNT_OF (gates); i++)
    if (gates[i].is_raw)
      *gates[i].incoming
          = smx_gpu_delta_gate_grads (call, &gates[i].gate, &gates[i].grads);
  SMX_TRY (run_chunked (plan, &delta_grads));
  for (size_t i = 0; i < SMX_COUNT_OF (gates); i++)
    if (gates[i].is_raw)
      SMX_TRY (smx_gpu_delta_gate_backward (plan->gpu, call, &gates[i].gate,
                                            gates[i].incoming,
                                            &gates[i].grads));
  return SEQMIX_OK;
}

/* The chunked kernels activate only a decay for each channel.  A number for
   each head is too small for a pass of its own to matter.  */
static seqmix_status
activate_gates (struct plan *plan)
{
  const seqmix_delta_scan_args *args = plan->call->args;
  struct smx_delta *delta = &plan->delta;
  struct smx_delta_gate decay = decay_gate (args), beta = beta_gate (args);
  if (smx_present (&args->a_log) && delta->one_decay)
    {
      delta->a_log = delta->dt_bias = (seqmix_tensor){ 0 };
      SMX_TRY (smx_gpu_delta_gate (plan->gpu, plan->call, &decay,
                                   &delta->log_decay));
    }
  if (args->beta_max > 0)
    SMX_TRY (smx_gpu_delta_gate (plan->gpu, plan->call, &beta, &delta->beta));
  return SEQMIX_OK;
}

static seqmix_status
delta_scan (struct plan *plan)
{
  struct smx_call *call = plan->call;
  const seqmix_delta_scan_args *args = call->args;
  plan->delta = (struct smx_delta){ .q = args->q,
                                    .k = args->k,
                                    .scale = smx_query_scale (args->scale,
                                                              &call->sizes),
                                    .v = args->v,
                                    .kappa = args->kappa,
                                    .beta = args->beta,
                                    .log_decay = args->log_decay,
                                    .one_decay = args->log_decay.rank == 3,
                                    .decay_bound = args->decay_bound,
                                    .beta_max = args->beta_max,
                                    .a_log = args->a_log,
                                    .dt_bias = args->dt_bias,
                                    .state_in = args->state_in,
                                    .y = args->y,
                                    .state_out = args->state_out };
  if (!call->step)
    SMX_TRY (activate_gates (plan));
  if (plan->delta.one_decay)
    {
      plan->delta.log_decay.rank = 4;
      plan->delta.log_decay.shape[3] = call->sizes.K;
      plan->delta.log_decay.strides[3] = 0;
    }
  /* An eps must not round to zero.  */
  plan->delta.normalised = args->qk_norm_eps > 0;
  if (plan->delta.normalised)
    plan->delta.eps = fmax (args->qk_norm_eps,
                            call->dtype == SEQMIX_F64 ? DBL_MIN : FLT_MIN);

  if (call->step)
    return smx_gpu_delta_step (plan->gpu, call, &plan->delta, NULL);
  return call->grads ? delta_scan_backward (plan) : run_chunked (plan, NULL);
}

struct smx_gain_tensors
smx_gpu_kdn_gain_tensors (const seqmix_kdn_scan_args *args)
{
  return (struct smx_gain_tensors){ .k = args->k,
                                    .log_decay = args->retention,
                                    .omega = args->omega,
                                    .r = args->r,
                                    .a_log = args->a_log,
                                    .dt_bias = args->dt_bias,
                                    .precision = args->precision,
                                    .log_info_scale = args->log_info_scale,
                                    .variance_in = args->variance_in,
                                    .variance_out = args->variance_out };
}

struct smx_gpu_gain
smx_gpu_kdn_gain (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_kdn_scan_args *args = call->args;
  return (struct smx_gpu_gain){ .gpu = gpu,
                                .call = call,
                                .args = smx_gpu_kdn_gain_tensors (args),
                                .omega_min = args->omega_min,
                                .r_min = args->r_min,
                                .zero_is_new = args->zero_is_new,
                                .info_scale = smx_info_scale (args->info_scale,
                                                              &call->sizes) };
}

struct smx_delta
smx_gpu_kdn_delta (const struct smx_call *call)
{
  const seqmix_kdn_scan_args *args = call->args;
  return (struct smx_delta){ .q = args->q,
                             .k = args->k,
                             .scale
                             = smx_query_scale (args->scale, &call->sizes),
                             .normalised = true,
                             .has_gain = true,
                             .v = args->v,
                             .log_decay = args->retention,
                             .a_log = args->a_log,
                             .dt_bias = args->dt_bias,
                             .state_in = args->state_in,
                             .y = args->y,
                             .state_out = args->state_out };
}

struct smx_delta_grads
smx_gpu_kdn_delta_grads (struct smx_call *call, bool narrow)
{
  const seqmix_kdn_scan_args *grads = call->grads;
  const struct smx_sizes *sizes = &call->sizes;
  int64_t shape[] = { sizes->B, sizes->T, sizes->H, sizes->K };
  seqmix_tensor kappa = smx_gpu_take_rows (call, sizes->K);
  int terms = narrow ? (int)call->dtype : (int)kappa.dtype;
  return (struct smx_delta_grads){
    .y = grads->y,
    .state_out = grads->state_out,
    .v = grads->v,
    .state_in = grads->state_in,
    .q = grads->q,
    .k = smx_take (&call->scratch, terms, 4, shape),
    .kappa = kappa,
    .log_decay = smx_take (&call->scratch, terms, 4, shape)
  };
}

static seqmix_status
kdn_scan_backward (const struct plan *plan, struct smx_gpu_gain *gain)
{
  struct smx_delta_grads delta_grads
      = smx_gpu_kdn_delta_grads (plan->call, false);
  SMX_TRY (run_chunked (plan, &delta_grads));
  if (smx_kdn_wants_only_dstate (plan->call))
    return SEQMIX_OK;
  struct smx_gain_tensors gain_grads
      = smx_gpu_kdn_gain_tensors (plan->call->grads);
  gain_grads.kappa = delta_grads.kappa;
  gain->delta_dk = delta_grads.k;
  gain->delta_dlog_decay = delta_grads.log_decay;
  return smx_gpu_gain_backward (gain, &gain_grads);
}

static seqmix_status
scan_variance (struct smx_gpu_gain *gain)
{
  SMX_TRY (smx_gpu_gain_forward (gain));
  if (!gain->call->grads)
    return SEQMIX_OK;
  struct smx_gain_tensors grads = smx_gpu_kdn_gain_tensors (gain->call->grads);
  return smx_gpu_gain_backward (gain, &grads);
}

static seqmix_status
kdn_scan (struct plan *plan)
{
  struct smx_call *call = plan->call;
  plan->delta = smx_gpu_kdn_delta (call);
  struct smx_gpu_gain gain = smx_gpu_kdn_gain (plan->gpu, call);
  if (call->step)
    return smx_gpu_delta_step (plan->gpu, call, &plan->delta, &gain);
  SMX_TRY (smx_gpu_delta_l2norm (plan->gpu, call, &plan->delta));
  gain.k_factor = plan->delta.k_factor;
  if (smx_kdn_wants_only_variance (call))
    return scan_variance (&gain);
  gain.args.kappa = plan->delta.kappa
      = smx_gpu_take_rows (call, call->sizes.K);
  SMX_TRY (smx_gpu_gain_forward (&gain));
  return call->grads ? kdn_scan_backward (plan, &gain)
                     : run_chunked (plan, NULL);
}

seqmix_status
smx_gpu_delta_rule (struct smx_gpu *gpu, struct smx_call *call,
                    smx_delta_planner *chunked)
{
  struct plan plan = { .gpu = gpu, .call = call, .chunked = chunked };
  return call->op->id == SMX_KDN_SCAN ? kdn_scan (&plan) : delta_scan (&plan);
}

seqmix_status
smx_gpu_delta_scan (struct smx_gpu *gpu, struct smx_call *call)
{
  return smx_gpu_delta_rule (gpu, call, smx_gpu_delta_portable);
}

seqmix_status
smx_gpu_kdn_scan (struct smx_gpu *gpu, struct smx_call *call)
{
  return smx_gpu_delta_rule (gpu, call, smx_gpu_delta_portable);
}
