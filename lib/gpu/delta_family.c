/* delta_scan and kdn_scan: the norms and the gain before the memory, and the
   inputs' gradients after it.  */

#include <float.h>

#include "gpu/delta.h"
#include "gpu/kalman.h"

#include "cl/delta_family.h"

/* The most work-items that share a row.  The gradients are read twice, so
   their rows are spread wide: fewer are then open at once, and the cache
   keeps them.  */
enum
{
  NORM_LANES = 8,
  GRAD_LANES = 32
};

struct plan
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  smx_delta_memory *memory;
  struct smx_delta delta;
  bool normalised;
  double eps;
};

/* The gradients that delta_row_grads writes.  */
struct row_grads
{
  seqmix_tensor q, k, kappa, beta, decay, head_decay;
};

static struct smx_delta_row_params
row_params (const struct plan *plan, int64_t most_lanes)
{
  const struct smx_sizes *sizes = &plan->call->sizes;
  const struct smx_delta *delta = &plan->delta;
  int64_t lanes
      = smx_max (smx_gpu_lanes (smx_ceil_div (sizes->K, 4), most_lanes), 4);
  return (struct smx_delta_row_params){
    .q = smx_gpu_view (&delta->q),
    .k = smx_gpu_view (&delta->k),
    .rows = sizes->B * sizes->T * sizes->G,
    .T = sizes->T,
    .G = sizes->G,
    .K = sizes->K,
    .lane_bits = __builtin_ctzll ((uint64_t)lanes),
    .normalised = plan->normalised,
    .q_factor = smx_gpu_offset (&delta->q_factor),
    .k_factor = smx_gpu_offset (&delta->k_factor),
    .eps = smx_gpu_real (plan->call->dtype, plan->eps)
  };
}

/* The launch's first ROW_BUFFERS buffers are moved in quads.  */
static seqmix_status
launch_rows (const struct plan *plan, const struct smx_delta_row_params *p,
             struct smx_launch *launch, int row_buffers)
{
  int64_t size = smx_max (
      smx_gpu_group_size (plan->gpu, SMX_DELTA_ROW_THREADS), GRAD_LANES);
  launch->dtype = plan->call->dtype;
  launch->variant = smx_gpu_quad_variant (launch, row_buffers);
  launch->group_size = size;
  launch->groups = smx_ceil_div (p->rows, size >> p->lane_bits);
  return smx_gpu_launch (plan->gpu, plan->call, launch);
}

static seqmix_status
find_norms (struct plan *plan)
{
  if (!plan->normalised)
    return SEQMIX_OK;
  const struct smx_sizes *sizes = &plan->call->sizes;
  struct smx_delta *delta = &plan->delta;
  delta->q_factor = SMX_TAKE_WIDE (plan->call, sizes->B, sizes->T, sizes->G);
  delta->k_factor = SMX_TAKE_WIDE (plan->call, sizes->B, sizes->T, sizes->G);
  struct smx_delta_row_params p = row_params (plan, NORM_LANES);
  struct smx_launch launch
      = { .kernel = "delta_norms",
          .buffers
          = { &delta->q, &delta->k, &delta->q_factor, &delta->k_factor },
          SMX_PARAMS (p) };
  return launch_rows (plan, &p, &launch, 2);
}

static seqmix_status
finish_rows (const struct plan *plan, const struct smx_delta_grads *memory,
             const struct row_grads *grads)
{
  const struct smx_call *call = plan->call;
  const struct smx_delta *delta = &plan->delta;
  struct smx_delta_row_grad_params p
      = { .rows = row_params (plan, GRAD_LANES),
          .beta = smx_gpu_view (&delta->beta),
          .q_grad = smx_gpu_view (&grads->q),
          .k_grad = smx_gpu_view (&grads->k),
          .kappa_grad = smx_gpu_view (&grads->kappa),
          .beta_grad = smx_gpu_view (&grads->beta),
          .decay_grad = smx_gpu_view (&grads->decay),
          .head_decay_grad = smx_gpu_view (&grads->head_decay),
          .memory_q = smx_gpu_offset (&memory->q),
          .memory_k = smx_gpu_offset (&memory->k),
          .memory_kappa = smx_gpu_offset (&memory->kappa),
          .memory_decay = smx_gpu_offset (&memory->log_decay),
          .group_heads = call->sizes.H / call->sizes.G,
          .scale = smx_gpu_real (call->dtype, delta->scale) };
  if (!smx_present (&grads->k) && !smx_present (&grads->beta))
    p.rows.k.dtype = 0; /* it need not be read */
  struct smx_launch launch
      = { .kernel = "delta_row_grads",
          .buffers
          = { &delta->q, &delta->k, &grads->q, &grads->k, &grads->kappa,
              &grads->decay, &memory->q, &memory->k, &memory->kappa,
              &memory->log_decay, &delta->q_factor, &delta->k_factor,
              &delta->beta, &grads->beta, &grads->head_decay },
          SMX_PARAMS (p) };
  return launch_rows (plan, &p.rows, &launch, 10);
}

/* A dense, wide [B,T,H,K].  */
static seqmix_tensor
take_vectors (struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  return SMX_TAKE_WIDE (call, sizes->B, sizes->T, sizes->H, sizes->K);
}

static seqmix_status
memory_forward (const struct plan *plan)
{
  return plan->memory (plan->gpu, plan->call, &plan->delta, NULL);
}

/* Takes the gradients of the memory's four vectors from the scratch.  */
static seqmix_status
memory_backward (const struct plan *plan, struct smx_delta_grads *grads)
{
  grads->q = take_vectors (plan->call);
  grads->k = take_vectors (plan->call);
  grads->kappa = take_vectors (plan->call);
  grads->log_decay = take_vectors (plan->call);
  return plan->memory (plan->gpu, plan->call, &plan->delta, grads);
}

static seqmix_status
delta_scan_backward (const struct plan *plan)
{
  const seqmix_delta_scan_args *grads = plan->call->grads;
  struct smx_delta_grads memory = { .y = grads->y,
                                    .state_out = grads->state_out,
                                    .v = grads->v,
                                    .state_in = grads->state_in };
  SMX_TRY (memory_backward (plan, &memory));
  struct row_grads rows = {
    .q = grads->q, .k = grads->k, .kappa = grads->kappa, .beta = grads->beta
  };
  *(grads->log_decay.rank == 3 ? &rows.head_decay : &rows.decay)
      = grads->log_decay;
  return finish_rows (plan, &memory, &rows);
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
                                    .state_in = args->state_in,
                                    .y = args->y,
                                    .state_out = args->state_out };
  if (args->log_decay.rank == 3)
    {
      plan->delta.log_decay.rank = 4;
      plan->delta.log_decay.shape[3] = call->sizes.K;
      plan->delta.log_decay.strides[3] = 0;
    }
  /* An eps must not round to zero.  */
  plan->normalised = args->qk_norm_eps > 0;
  if (plan->normalised)
    plan->eps = fmax (args->qk_norm_eps,
                      call->dtype == SEQMIX_F64 ? DBL_MIN : FLT_MIN);

  if (call->step)
    return smx_gpu_delta_step (plan->gpu, call, &plan->delta, NULL, plan->eps);
  SMX_TRY (find_norms (plan));
  return call->grads ? delta_scan_backward (plan) : memory_forward (plan);
}

static struct smx_gain_tensors
gain_tensors (const seqmix_kdn_scan_args *args)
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

static seqmix_status
kdn_scan_backward (const struct plan *plan, struct smx_gpu_gain *gain)
{
  const seqmix_kdn_scan_args *grads = plan->call->grads;
  struct smx_delta_grads memory = { .y = grads->y,
                                    .state_out = grads->state_out,
                                    .v = grads->v,
                                    .state_in = grads->state_in };
  SMX_TRY (memory_backward (plan, &memory));
  if (smx_present (&grads->q))
    SMX_TRY (
        finish_rows (plan, &memory, &(struct row_grads){ .q = grads->q }));
  struct smx_gain_tensors gain_grads = gain_tensors (grads);
  gain_grads.kappa = memory.kappa;
  gain->memory_k = memory.k;
  gain->memory_log_decay = memory.log_decay;
  return smx_gpu_gain_backward (gain, &gain_grads);
}

static seqmix_status
kdn_scan (struct plan *plan)
{
  struct smx_call *call = plan->call;
  const seqmix_kdn_scan_args *args = call->args;
  plan->normalised = true;
  plan->delta = (struct smx_delta){ .q = args->q,
                                    .k = args->k,
                                    .scale = smx_query_scale (args->scale,
                                                              &call->sizes),
                                    .v = args->v,
                                    .log_decay = args->retention,
                                    .a_log = args->a_log,
                                    .dt_bias = args->dt_bias,
                                    .state_in = args->state_in,
                                    .y = args->y,
                                    .state_out = args->state_out };
  struct smx_gpu_gain gain
      = { .gpu = plan->gpu,
          .call = call,
          .args = gain_tensors (args),
          .omega_min = args->omega_min,
          .r_min = args->r_min,
          .zero_is_new = args->zero_is_new,
          .info_scale = smx_info_scale (args->info_scale, &call->sizes) };
  if (call->step)
    return smx_gpu_delta_step (plan->gpu, call, &plan->delta, &gain, 0);
  SMX_TRY (find_norms (plan));
  gain.k_factor = plan->delta.k_factor;
  gain.args.kappa = plan->delta.kappa = take_vectors (call);
  SMX_TRY (smx_gpu_gain_forward (&gain));
  return call->grads ? kdn_scan_backward (plan, &gain) : memory_forward (plan);
}

seqmix_status
smx_gpu_delta_family (struct smx_gpu *gpu, struct smx_call *call,
                      smx_delta_memory *memory)
{
  struct plan plan = { .gpu = gpu, .call = call, .memory = memory };
  return call->op->id == SMX_KDN_SCAN ? kdn_scan (&plan) : delta_scan (&plan);
}
