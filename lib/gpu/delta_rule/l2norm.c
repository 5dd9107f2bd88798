/* What the portable delta rule does round chunked.c: the L2 norms before it,
   and the inputs' gradients after it.  */

#include "gpu/delta_rule/chunked.h"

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
  const struct smx_delta *delta;
};

/* The gradients that delta_input_grads writes.  */
struct row_grads
{
  seqmix_tensor q, k, kappa, beta, decay, head_decay;
};

static struct smx_delta_row_params
row_params (const struct plan *plan, int64_t most_lanes)
{
  const struct smx_sizes *sizes = &plan->call->sizes;
  const struct smx_delta *delta = plan->delta;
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
    .normalised = delta->normalised,
    .q_factor = smx_gpu_offset (&delta->q_factor),
    .k_factor = smx_gpu_offset (&delta->k_factor),
    .eps = smx_gpu_real (plan->call->dtype, delta->eps)
  };
}

/* The launch's first ROW_BUFFERS buffers are moved four entries at a time.  */
static seqmix_status
launch_rows (const struct plan *plan, const struct smx_delta_row_params *p,
             struct smx_launch *launch, int row_buffers)
{
  int64_t size = smx_max (
      smx_gpu_group_size (plan->gpu, SMX_DELTA_ROW_THREADS), GRAD_LANES);
  launch->dtype = plan->call->dtype;
  launch->variant = smx_gpu_aligned_variant (launch, row_buffers);
  launch->group_size = size;
  launch->groups = smx_ceil_div (p->rows, size >> p->lane_bits);
  return smx_gpu_launch (plan->gpu, plan->call, launch);
}

seqmix_status
smx_gpu_delta_l2norm (struct smx_gpu *gpu, struct smx_call *call,
                      struct smx_delta *delta)
{
  const struct smx_sizes *sizes = &call->sizes;
  const struct plan *plan = &(struct plan){ gpu, call, delta };
  delta->q_factor = SMX_TAKE_WIDE (call, sizes->B, sizes->T, sizes->G);
  delta->k_factor = SMX_TAKE_WIDE (call, sizes->B, sizes->T, sizes->G);
  struct smx_delta_row_params p = row_params (plan, NORM_LANES);
  struct smx_launch launch
      = { .kernel = "delta_l2norm",
          .buffers
          = { &delta->q, &delta->k, &delta->q_factor, &delta->k_factor },
          SMX_PARAMS (p) };
  return launch_rows (plan, &p, &launch, 2);
}

static seqmix_status
finish_rows (const struct plan *plan, const struct smx_delta_grads *head_grads,
             const struct row_grads *grads)
{
  const struct smx_call *call = plan->call;
  const struct smx_delta *delta = plan->delta;
  struct smx_delta_row_grad_params p
      = { .rows = row_params (plan, GRAD_LANES),
          .beta = smx_gpu_view (&delta->beta),
          .q_grad = smx_gpu_view (&grads->q),
          .k_grad = smx_gpu_view (&grads->k),
          .kappa_grad = smx_gpu_view (&grads->kappa),
          .beta_grad = smx_gpu_view (&grads->beta),
          .decay_grad = smx_gpu_view (&grads->decay),
          .head_decay_grad = smx_gpu_view (&grads->head_decay),
          .head_dq = smx_gpu_offset (&head_grads->q),
          .head_dk = smx_gpu_offset (&head_grads->k),
          .head_dkappa = smx_gpu_offset (&head_grads->kappa),
          .head_ddecay = smx_gpu_offset (&head_grads->log_decay),
          .group_heads = call->sizes.H / call->sizes.G,
          .scale = smx_gpu_real (call->dtype, delta->scale) };
  if (!smx_present (&grads->k) && !smx_present (&grads->beta))
    p.rows.k.dtype = 0; /* it need not be read */
  struct smx_launch launch
      = { .kernel = "delta_input_grads",
          .buffers
          = { &delta->q, &delta->k, &grads->q, &grads->k, &grads->kappa,
              &grads->decay, &head_grads->q, &head_grads->k,
              &head_grads->kappa, &head_grads->log_decay, &delta->q_factor,
              &delta->k_factor, &delta->beta, &grads->beta,
              &grads->head_decay },
          SMX_PARAMS (p) };
  return launch_rows (plan, &p.rows, &launch, 10);
}

/* A dense, wide [B,T,H,K]: GIVEN, if the gain wants it.  */
static seqmix_tensor
vector_grads (const struct plan *plan, const seqmix_tensor *given)
{
  return given && plan->delta->has_gain
             ? *given
             : smx_gpu_take_rows (plan->call, plan->call->sizes.K);
}

static seqmix_status
backward (const struct plan *plan, const struct smx_delta_grads *grads)
{
  struct smx_delta_grads head_grads = *grads;
  head_grads.q = vector_grads (plan, NULL);
  head_grads.k = vector_grads (plan, &grads->k);
  head_grads.kappa = vector_grads (plan, &grads->kappa);
  head_grads.log_decay = vector_grads (plan, &grads->log_decay);
  const struct smx_delta *delta = plan->delta;
  bool finishes_decay
      = !delta->has_gain && !delta->one_decay
        && smx_gpu_delta_suits_mma (plan->gpu, plan->call, delta, &head_grads);
  if (finishes_decay)
    head_grads.finished_log_decay = grads->log_decay;
  SMX_TRY (
      smx_gpu_delta_chunks (plan->gpu, plan->call, plan->delta, &head_grads));
  struct row_grads rows = { .q = grads->q };
  if (plan->delta->has_gain)
    return smx_present (&rows.q) ? finish_rows (plan, &head_grads, &rows)
                                 : SEQMIX_OK;
  rows.k = grads->k;
  rows.kappa = grads->kappa;
  rows.beta = grads->beta;
  if (!finishes_decay)
    *(plan->delta->one_decay ? &rows.head_decay : &rows.decay)
        = grads->log_decay;
  return finish_rows (plan, &head_grads, &rows);
}

seqmix_status
smx_gpu_delta_portable (struct smx_gpu *gpu, struct smx_call *call,
                        const struct smx_delta *given,
                        const struct smx_delta_grads *grads)
{
  struct smx_delta delta = *given;
  if (delta.normalised && !smx_present (&delta.k_factor))
    SMX_TRY (smx_gpu_delta_l2norm (gpu, call, &delta));
  return grads ? backward (&(struct plan){ gpu, call, &delta }, grads)
               : smx_gpu_delta_chunks (gpu, call, &delta, NULL);
}
