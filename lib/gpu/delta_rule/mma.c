/* The delta rule on matrix units.  cl/delta_rule/mma_*.cl have the formulas.
 */

#include "gpu/common/mma.h"
#include "gpu/delta_rule/chunked.h"

enum
{
  SUB_CHUNKS = SMX_MMA_CHUNK / SMX_DELTA_SUB_CHUNK
};

struct plan
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  const struct smx_delta *in;
  struct smx_gpu_cuts cuts;
  struct smx_delta_shape shape;
  int64_t chunk_heads; /* the chunks of all heads */

  /* From the scratch.  */
  seqmix_tensor q_hat, minus_k_hat, k_bar, k_check, p_and_t, decays;
  struct smx_delta_sub_chunks offsets;
};

/* One direction of the scan.  States are [S,H,V,K].  */
struct pass
{
  seqmix_tensor initial, between, final;
  seqmix_tensor kept; /* U or dR */
};

/* These are the tensors that are moved as fragments, or their gradients.  */
static bool
reaches (const seqmix_tensor *v, const seqmix_tensor *y,
         const seqmix_tensor *state_in, const seqmix_tensor *state_out,
         int64_t K)
{
  return smx_gpu_mma_reaches (v, 1, SMX_MMA_CHUNK)
         && smx_gpu_mma_reaches (y, 1, SMX_MMA_CHUNK)
         && smx_gpu_mma_reaches (state_in, 2, K)
         && smx_gpu_mma_reaches (state_out, 2, K);
}

/* In f32 the scan is no quicker than plain state passing, and only the other
   stages gain.  So it needs heads enough that those count.  */
static bool
fills (const struct smx_gpu *gpu, const struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  if (smx_min (sizes->K, sizes->V) < SMX_MMA_CHUNK)
    return false;
  int64_t groups = smx_product (smx_product (sizes->S, sizes->H),
                                smx_ceil_div (sizes->V, SMX_MMA_CHUNK));
  return smx_is_16_bit (call->dtype)
         || (sizes->K > SMX_MMA_CHUNK
             && groups >= gpu->limits.compute_units / 4);
}

bool
smx_gpu_delta_suits_mma (const struct smx_gpu *gpu,
                         const struct smx_call *call,
                         const struct smx_delta *in,
                         const struct smx_delta_grads *grads)
{
  int64_t K = call->sizes.K;
  if (grads
      && !(smx_gpu_rows_aligned (&grads->y, 4)
           && reaches (&grads->v, &grads->y, &grads->state_in,
                       &grads->state_out, K)))
    return false;
  return smx_gpu_mma_scans (gpu, call, call->sizes.V, K, fills (gpu, call))
         && reaches (&in->v, &in->y, &in->state_in, &in->state_out, K);
}

static seqmix_tensor
take_by_sub_chunk (const struct plan *plan)
{
  return SMX_TAKE_WIDE (plan->call, plan->chunk_heads, SUB_CHUNKS,
                        plan->shape.K);
}

static seqmix_status
begin (struct plan *plan)
{
  struct smx_call *call = plan->call;
  const struct smx_sizes *sizes = &call->sizes;
  SMX_TRY (smx_gpu_cut (plan->gpu, call, SMX_MMA_CHUNK, &plan->cuts));
  plan->shape = (struct smx_delta_shape){ .chunks = plan->cuts.chunks,
                                          .H = sizes->H,
                                          .V = sizes->V,
                                          .K = sizes->K,
                                          .group_heads = sizes->H / sizes->G };
  plan->chunk_heads = smx_product (plan->cuts.chunks.count, sizes->H);
  plan->q_hat = smx_gpu_take_rows (call, sizes->K);
  plan->minus_k_hat = smx_gpu_take_rows (call, sizes->K);
  plan->p_and_t = smx_gpu_take_rows (call, (int64_t)2 * SMX_DELTA_SUB_CHUNK);
  plan->decays = take_by_sub_chunk (plan);
  return SEQMIX_OK;
}

/* As cl/delta_rule/sub_chunk.h has it.  */
static seqmix_status
launch_sub_chunks (const struct plan *plan, struct smx_launch *launch)
{
  launch->dtype = plan->call->dtype;
  launch->groups = smx_product (plan->chunk_heads, SUB_CHUNKS);
  launch->group_size = SMX_MMA_STATE_COLUMNS;
  return smx_gpu_launch (plan->gpu, plan->call, launch);
}

/* Needs k_bar, and backward k_check.  */
static seqmix_status
wy (struct plan *plan)
{
  const struct smx_delta *in = plan->in;
  plan->offsets = (struct smx_delta_sub_chunks){
    smx_gpu_offset (&plan->q_hat),   smx_gpu_offset (&plan->minus_k_hat),
    smx_gpu_offset (&plan->k_bar),   smx_gpu_offset (&plan->k_check),
    smx_gpu_offset (&plan->p_and_t), smx_gpu_offset (&plan->decays)
  };
  struct smx_delta_mma_wy_params p
      = { .shape = plan->shape,
          .vectors = smx_gpu_delta_vectors (plan->call, in),
          .log_decays = smx_gpu_delta_decays (plan->call, in),
          .out = plan->offsets,
          .backward = smx_present (&plan->k_check) };
  struct smx_launch launch
      = { .kernel = "delta_mma_wy",
          .buffers
          = { &plan->cuts.table, SMX_DELTA_VECTOR_BUFFERS (in),
              SMX_DELTA_DECAY_BUFFERS (in), &plan->q_hat, &plan->minus_k_hat,
              &plan->k_bar, &plan->k_check, &plan->p_and_t, &plan->decays },
          SMX_PARAMS (p) };
  return launch_sub_chunks (plan, &launch);
}

static struct pass
pass_of (const seqmix_tensor *initial, const seqmix_tensor *final)
{
  static const int values_first[] = { 0, 1, 3, 2 };
  return (struct pass){ .initial = smx_gpu_permute (initial, values_first),
                        .final = smx_gpu_permute (final, values_first) };
}

/* With room for what the backward pass keeps.  */
static struct pass
take_pass (const struct plan *plan, const seqmix_tensor *initial,
           const seqmix_tensor *final)
{
  const struct smx_delta_shape *shape = &plan->shape;
  struct pass pass = pass_of (initial, final);
  pass.between = SMX_TAKE_WIDE (plan->call,
                                shape->chunks.count - shape->chunks.sequences,
                                shape->H, shape->V, shape->K);
  pass.kept = smx_gpu_take_rows (plan->call, shape->V);
  return pass;
}

static struct smx_ssd_states
state_views (const struct pass *pass)
{
  return (struct smx_ssd_states){ smx_gpu_view (&pass->initial),
                                  smx_gpu_view (&pass->between) };
}

static struct smx_delta_mma_pass
pass_views (const struct pass *pass, const seqmix_tensor *values,
            const seqmix_tensor *out)
{
  return (struct smx_delta_mma_pass){
    state_views (pass), smx_gpu_view (&pass->final), smx_gpu_view (values),
    smx_gpu_view (out), smx_gpu_offset (&pass->kept)
  };
}

/* Finds the outputs, or with GRADS, what both passes keep.  */
static seqmix_status
scan (const struct plan *plan, const struct pass *forward,
      const struct pass *reverse, const struct smx_delta_grads *grads)
{
  const struct smx_delta *in = plan->in;
  const struct smx_delta_shape *shape = &plan->shape;
  struct smx_delta_mma_scan_params p
      = { .shape = *shape,
          .in = plan->offsets,
          .forward = pass_views (forward, &in->v, &in->y),
          .groups
          = smx_product (smx_product (shape->chunks.sequences, shape->H),
                         smx_ceil_div (shape->V, SMX_MMA_CHUNK)) };
  struct smx_launch launch
      = { .kernel = "delta_mma_scan",
          .buffers = { &plan->cuts.table, &plan->q_hat, &plan->minus_k_hat,
                       &plan->k_bar, &plan->p_and_t, &plan->decays,
                       &forward->initial, &forward->final, &in->v, &in->y },
          SMX_PARAMS (p) };
  if (!grads)
    return smx_gpu_mma_launch (plan->gpu, plan->call, &launch, p.groups);
  const int shared_buffers = 9;
  const seqmix_tensor *kept[]
      = { &forward->between, &forward->kept, &reverse->initial,
          &reverse->final,   &grads->y,      &grads->v,
          &reverse->between, &reverse->kept };
  memcpy (launch.buffers + shared_buffers, kept, sizeof kept);
  launch.kernel = "delta_mma_states";
  p.reverse = pass_views (reverse, &grads->y, &grads->v);
  return smx_gpu_mma_launch (plan->gpu, plan->call, &launch,
                             smx_product (p.groups, 2));
}

/* What the last stages pass on.  */
struct score_grads
{
  seqmix_tensor minus_dm, dq, passing;
};

static seqmix_status
chunk_grads (const struct plan *plan, const struct pass *forward,
             const struct pass *reverse, const struct score_grads *scores,
             const struct smx_delta_grads *grads)
{
  struct smx_delta_mma_grad_params p
      = { .shape = plan->shape,
          .in = plan->offsets,
          .states = state_views (forward),
          .state_grads = state_views (reverse),
          .dy = smx_gpu_view (&grads->y),
          .u = smx_gpu_offset (&forward->kept),
          .dr = smx_gpu_offset (&reverse->kept),
          .minus_dm = smx_gpu_offset (&scores->minus_dm),
          .dq_matrix = smx_gpu_offset (&scores->dq),
          .dq = smx_gpu_offset (&grads->q),
          .dk = smx_gpu_offset (&grads->k),
          .dkappa = smx_gpu_offset (&grads->kappa),
          .passing = smx_gpu_offset (&scores->passing) };
  struct smx_launch first
      = { .kernel = "delta_score_grads",
          .buffers = { &plan->cuts.table, &grads->y, &reverse->kept,
                       &forward->kept, &scores->minus_dm, &scores->dq },
          SMX_PARAMS (p) };
  SMX_TRY (
      smx_gpu_mma_launch (plan->gpu, plan->call, &first, plan->chunk_heads));
  struct smx_launch second
      = { .kernel = "delta_chunk_grads",
          .buffers
          = { &plan->cuts.table, &grads->y, &reverse->kept, &forward->kept,
              &scores->minus_dm, &scores->dq, &forward->initial,
              &forward->between, &reverse->initial, &reverse->between,
              &plan->q_hat, &plan->minus_k_hat, &plan->k_check, &plan->decays,
              &grads->q, &grads->k, &grads->kappa, &scores->passing },
          SMX_PARAMS (p) };
  return smx_gpu_mma_launch (
      plan->gpu, plan->call, &second,
      smx_product (plan->chunk_heads,
                   smx_ceil_div (p.shape.K, SMX_MMA_CHUNK)));
}

static seqmix_status
sub_chunk_grads (const struct plan *plan, const struct score_grads *scores,
                 const struct smx_delta_grads *grads)
{
  const struct smx_delta *in = plan->in;
  const seqmix_tensor *dgamma = smx_present (&grads->finished_log_decay)
                                    ? &grads->finished_log_decay
                                    : &grads->log_decay;
  struct smx_delta_sub_chunk_grad_params p
      = { .shape = plan->shape,
          .vectors = smx_gpu_delta_vectors (plan->call, in),
          .log_decays = smx_gpu_delta_decays (plan->call, in),
          .minus_dm = smx_gpu_offset (&scores->minus_dm),
          .dq_matrix = smx_gpu_offset (&scores->dq),
          .dq = smx_gpu_view (&grads->q),
          .dk = smx_gpu_view (&grads->k),
          .dkappa = smx_gpu_view (&grads->kappa),
          .dgamma = smx_gpu_view (dgamma),
          .lead = plan->gpu->limits.compute_units,
          .passing = smx_gpu_offset (&scores->passing) };
  struct smx_launch launch
      = { .kernel = "delta_sub_chunk_grads",
          .buffers
          = { &plan->cuts.table, SMX_DELTA_VECTOR_BUFFERS (in),
              SMX_DELTA_DECAY_BUFFERS (in), &scores->minus_dm, &scores->dq,
              &scores->passing, &grads->q, &grads->k, &grads->kappa, dgamma },
          SMX_PARAMS (p) };
  return launch_sub_chunks (plan, &launch);
}

static seqmix_status
backward (struct plan *plan, const struct smx_delta_grads *grads)
{
  const struct smx_delta *in = plan->in;
  /* These two gradients are written only when the operands are done with.  */
  plan->k_bar = grads->q;
  plan->k_check = grads->log_decay;
  SMX_TRY (wy (plan));
  struct pass forward = take_pass (plan, &in->state_in, &in->state_out);
  struct pass reverse = take_pass (plan, &grads->state_out, &grads->state_in);
  SMX_TRY (scan (plan, &forward, &reverse, grads));
  struct score_grads scores;
  scores.minus_dm = smx_gpu_take_rows (plan->call, SMX_MMA_CHUNK);
  scores.dq = smx_gpu_take_rows (plan->call, SMX_MMA_CHUNK);
  scores.passing = take_by_sub_chunk (plan);
  SMX_TRY (chunk_grads (plan, &forward, &reverse, &scores, grads));
  return sub_chunk_grads (plan, &scores, grads);
}

seqmix_status
smx_gpu_delta_mma (struct smx_gpu *gpu, struct smx_call *call,
                   const struct smx_delta *delta,
                   const struct smx_delta_grads *grads)
{
  struct plan plan = { .gpu = gpu, .call = call, .in = delta };
  SMX_TRY (begin (&plan));
  if (grads)
    return backward (&plan, grads);
  plan.k_bar = smx_gpu_take_rows (call, call->sizes.K);
  SMX_TRY (wy (&plan));
  struct pass pass = pass_of (&delta->state_in, &delta->state_out);
  return scan (&plan, &pass, NULL, NULL);
}
