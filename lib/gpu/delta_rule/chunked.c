/* The delta rule in chunks, on the portable kernels: the WY representation,
   the UT transform, state passing and the outputs.  cl/delta_rule/wy.cl and
   outputs.cl have the formulas.  */

#include <inttypes.h>

#include "gpu/delta_rule/chunked.h"

/* The states at the chunks' edges, or their gradients, as [S,H,V,K].  */
struct states
{
  seqmix_tensor initial, between, final;
};

struct plan
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  const struct smx_delta *in;
  struct smx_gpu_cuts cuts;
  struct smx_delta_shape shape;
  int64_t blocks; /* in the longest chunk */
  struct states states;

  /* From the scratch.  */
  seqmix_tensor m_matrix, q_matrix;
  seqmix_tensor q_hat, w, k_check, u;
  seqmix_tensor chunk_decays;
  seqmix_tensor decays; /* each token's; backward only */
};

static struct states
take_states (const struct plan *plan, const seqmix_tensor *initial,
             const seqmix_tensor *final)
{
  static const int values_first[] = { 0, 1, 3, 2 };
  const struct smx_delta_shape *shape = &plan->shape;
  int64_t boundaries = shape->chunks.count - shape->chunks.sequences;
  return (struct states){ smx_gpu_permute (initial, values_first),
                          SMX_TAKE_WIDE (plan->call, boundaries, shape->H,
                                         shape->V, shape->K),
                          smx_gpu_permute (final, values_first) };
}

static struct smx_ssd_states
state_views (const seqmix_tensor *edge, const struct states *states)
{
  return (struct smx_ssd_states){ smx_gpu_view (edge),
                                  smx_gpu_view (&states->between) };
}

static struct smx_delta_matrices
matrix_views (const struct plan *plan)
{
  return (struct smx_delta_matrices){ smx_gpu_view (&plan->m_matrix),
                                      smx_gpu_view (&plan->q_matrix) };
}

static int64_t
tiles_in (const struct plan *plan, int64_t size)
{
  return smx_ceil_div (size, smx_gpu_tile (plan->gpu, plan->call->dtype));
}

/* EACH work-groups for every head of COUNT chunks or sequences.  */
static seqmix_status
launch_groups (const struct plan *plan, struct smx_launch *launch,
               int64_t count, int64_t each)
{
  launch->dtype = plan->call->dtype;
  launch->groups = smx_product (smx_product (count, plan->shape.H), each);
  if (!launch->group_size)
    launch->group_size = SMX_TILE_THREADS;
  return smx_gpu_launch (plan->gpu, plan->call, launch);
}

/* EACH work-items for every head of every chunk.  */
static seqmix_status
launch_items (const struct plan *plan, struct smx_launch *launch, int64_t each)
{
  int64_t heads = smx_product (plan->shape.chunks.count, plan->shape.H);
  return smx_gpu_launch_items (plan->gpu, plan->call, launch,
                               smx_product (heads, each));
}

static seqmix_status
begin (struct plan *plan, bool backward)
{
  struct smx_call *call = plan->call;
  const struct smx_sizes *sizes = &call->sizes;
  if (smx_max (sizes->K, sizes->V) > INT32_MAX / 2)
    return SMX_FAIL (&plan->gpu->device, SEQMIX_ERROR_UNSUPPORTED,
                     "a head of %" PRId64
                     " channels is too large for this backend",
                     smx_max (sizes->K, sizes->V));
  int64_t length = smx_gpu_tile (plan->gpu, call->dtype);
  int64_t block = length / SMX_DELTA_BLOCKS;
  SMX_TRY (smx_gpu_cut (plan->gpu, call, length, &plan->cuts));
  plan->shape = (struct smx_delta_shape){ .chunks = plan->cuts.chunks,
                                          .H = sizes->H,
                                          .V = sizes->V,
                                          .K = sizes->K,
                                          .group_heads = sizes->H / sizes->G };
  plan->blocks = smx_ceil_div (plan->cuts.longest, block);
  plan->states = take_states (plan, &plan->in->state_in, &plan->in->state_out);
  plan->m_matrix = smx_gpu_take_rows (call, plan->blocks * block);
  plan->q_matrix = smx_gpu_take_rows (call, plan->blocks * block);
  plan->q_hat = smx_gpu_take_rows (call, sizes->K);
  plan->w = smx_gpu_take_rows (call, sizes->K);
  plan->k_check = smx_gpu_take_rows (call, sizes->K);
  plan->u = smx_gpu_take_rows (call, sizes->V);
  plan->chunk_decays
      = SMX_TAKE_WIDE (call, plan->cuts.chunks.count, sizes->H, sizes->K);
  if (backward)
    plan->decays = smx_gpu_take_rows (call, sizes->K);
  return SEQMIX_OK;
}

static seqmix_status
wy (const struct plan *plan)
{
  const struct smx_delta *in = plan->in;
  struct smx_delta_wy_params p
      = { .shape = plan->shape,
          .vectors = smx_gpu_delta_vectors (plan->call, in),
          .log_decays = smx_gpu_delta_decays (plan->call, in),
          .matrices = matrix_views (plan),
          .q_hat = smx_gpu_view (&plan->q_hat),
          .w = smx_gpu_view (&plan->w),
          .k_check = smx_gpu_view (&plan->k_check),
          .decays = smx_gpu_view (&plan->decays),
          .chunk_decays_offset = smx_gpu_offset (&plan->chunk_decays) };
  struct smx_launch launch
      = { .kernel = "delta_wy",
          .buffers = { &plan->cuts.table, SMX_DELTA_VECTOR_BUFFERS (in),
                       SMX_DELTA_DECAY_BUFFERS (in), &plan->m_matrix,
                       &plan->q_matrix, &plan->q_hat, &plan->w, &plan->k_check,
                       &plan->decays, &plan->chunk_decays },
          SMX_PARAMS (p) };
  return launch_groups (plan, &launch, p.shape.chunks.count, 1);
}

static seqmix_status
ut_transform (const struct plan *plan, const seqmix_tensor *to,
              const seqmix_tensor *from, bool reverse)
{
  struct smx_delta_ut_params p = { .shape = plan->shape,
                                   .m = smx_gpu_view (&plan->m_matrix),
                                   .from = smx_gpu_view (from),
                                   .to = smx_gpu_view (to),
                                   .columns = to->shape[3],
                                   .reverse = reverse };
  struct smx_launch launch
      = { .kernel = "delta_ut_transform",
          .buffers = { &plan->cuts.table, &plan->m_matrix, from, to },
          SMX_PARAMS (p) };
  int64_t width = (int64_t)SMX_TILE_THREADS
                  * SMX_SOLVE_COLUMNS (smx_gpu_class (plan->gpu));
  return launch_groups (plan, &launch, p.shape.chunks.count,
                        smx_ceil_div (p.columns, width));
}

static seqmix_status
pass_states (const struct plan *plan, const struct states *states,
             const seqmix_tensor *values, bool reverse)
{
  const seqmix_tensor *readers = reverse ? &plan->k_check : &plan->w;
  const seqmix_tensor *writers = reverse ? &plan->w : &plan->k_check;
  struct smx_delta_pass_params p
      = { .shape = plan->shape,
          .states = state_views (&states->initial, states),
          .final = smx_gpu_view (&states->final),
          .readers = smx_gpu_view (readers),
          .writers = smx_gpu_view (writers),
          .values = smx_gpu_view (values),
          .chunk_decays_offset = smx_gpu_offset (&plan->chunk_decays),
          .reverse = reverse };
  struct smx_launch launch
      = { .kernel = "delta_state_passing",
          .group_size = SMX_PASS_THREADS (smx_gpu_class (plan->gpu)),
          .buffers
          = { &plan->cuts.table, &states->initial, &states->between,
              &states->final, readers, writers, values, &plan->chunk_decays },
          SMX_PARAMS (p) };
  return launch_groups (plan, &launch, p.shape.chunks.sequences,
                        smx_ceil_div (p.shape.V, SMX_DELTA_PASS_WIDTH));
}

/* Y from the states and U, or in REVERSE, the start of their gradients from
   that of Y.  */
static seqmix_status
read_out (const struct plan *plan, const struct states *states,
          const seqmix_tensor *u, const seqmix_tensor *y, bool reverse)
{
  const seqmix_tensor *edge = reverse ? &states->final : &states->initial;
  struct smx_delta_output_params p
      = { .shape = plan->shape,
          .states = state_views (edge, states),
          .q_hat = smx_gpu_view (&plan->q_hat),
          .q_matrix = smx_gpu_view (&plan->q_matrix),
          .u = smx_gpu_view (u),
          .y = smx_gpu_view (y) };
  struct smx_launch launch
      = { .kernel = reverse ? "delta_output_grads" : "delta_outputs",
          .buffers = { &plan->cuts.table, edge, &states->between, &plan->q_hat,
                       &plan->q_matrix, u, y },
          SMX_PARAMS (p) };
  int64_t products = reverse ? 1 + tiles_in (plan, p.shape.K) : 1;
  return launch_groups (plan, &launch, p.shape.chunks.count,
                        products * tiles_in (plan, p.shape.V));
}

/* MATRICES = VALUES U^T.  */
static seqmix_status
multiply_by_u (const struct plan *plan, const seqmix_tensor *matrices,
               const seqmix_tensor *values)
{
  struct smx_delta_u_product_params p = { .shape = plan->shape,
                                          .values = smx_gpu_view (values),
                                          .u = smx_gpu_view (&plan->u),
                                          .out = smx_gpu_view (matrices) };
  struct smx_launch launch
      = { .kernel = "delta_u_product",
          .buffers = { &plan->cuts.table, values, &plan->u, matrices },
          SMX_PARAMS (p) };
  return launch_groups (plan, &launch, p.shape.chunks.count, 1);
}

/* OUT = VALUES S^T, for the STATES before each chunk or AFTER it.  */
static seqmix_status
multiply_by_states (const struct plan *plan, const seqmix_tensor *out,
                    const seqmix_tensor *values, const struct states *states,
                    bool after)
{
  struct smx_delta_state_product_params p
      = { .shape = plan->shape,
          .states = state_views (&states->initial, states),
          .values = smx_gpu_view (values),
          .out = smx_gpu_view (out),
          .after = after };
  struct smx_launch launch
      = { .kernel = "delta_state_product",
          .buffers = { &plan->cuts.table, &states->initial, &states->between,
                       values, out },
          SMX_PARAMS (p) };
  return launch_groups (plan, &launch, p.shape.chunks.count,
                        tiles_in (plan, p.shape.K));
}

static seqmix_status
vector_grads (const struct plan *plan, const struct smx_delta_grads *grads,
              const seqmix_tensor *k_check_terms,
              const seqmix_tensor *leaving_terms)
{
  const struct smx_delta *in = plan->in;
  struct smx_delta_vector_grads_params p
      = { .shape = plan->shape,
          .vectors = smx_gpu_delta_vectors (plan->call, in),
          .matrices = matrix_views (plan),
          .decays = smx_gpu_view (&plan->decays),
          .dq = smx_gpu_view (&grads->q),
          .dk = smx_gpu_view (&grads->k),
          .dkappa = smx_gpu_view (&grads->kappa),
          .dgamma = smx_gpu_view (&grads->log_decay),
          .k_check_terms = smx_gpu_view (k_check_terms),
          .leaving_terms = smx_gpu_view (leaving_terms),
          .blocks = plan->blocks };
  struct smx_launch launch
      = { .kernel = "delta_vector_grads",
          .buffers = { &plan->cuts.table, SMX_DELTA_VECTOR_BUFFERS (in),
                       &plan->m_matrix, &plan->q_matrix, &plan->decays,
                       &grads->q, &grads->k, &grads->kappa, &grads->log_decay,
                       k_check_terms, leaving_terms },
          SMX_PARAMS (p) };
  return launch_items (plan, &launch, p.blocks * p.shape.K);
}

static seqmix_status
decay_grads (const struct plan *plan, const struct states *state_grads,
             const seqmix_tensor *k_check_terms,
             const seqmix_tensor *leaving_terms, const seqmix_tensor *out)
{
  const struct states *states = &plan->states;
  struct smx_delta_decay_grads_params p
      = { .shape = plan->shape,
          .states = state_views (&states->initial, states),
          .state_grads = state_views (&state_grads->initial, state_grads),
          .k_check_terms = smx_gpu_view (k_check_terms),
          .leaving_terms = smx_gpu_view (leaving_terms),
          .out = smx_gpu_view (out),
          .chunk_decays_offset = smx_gpu_offset (&plan->chunk_decays) };
  struct smx_launch launch
      = { .kernel = "delta_decay_grads",
          .buffers
          = { &plan->cuts.table, &states->initial, &states->between,
              &state_grads->initial, &state_grads->between,
              &plan->chunk_decays, k_check_terms, leaving_terms, out },
          SMX_PARAMS (p) };
  return launch_items (plan, &launch, p.shape.K);
}

static seqmix_status
backward (const struct plan *plan, const struct smx_delta_grads *grads)
{
  const struct states *states = &plan->states;
  struct states state_grads
      = take_states (plan, &grads->state_out, &grads->state_in);
  seqmix_tensor dv = smx_gpu_take_rows (plan->call, plan->shape.V);
  SMX_TRY (read_out (plan, &state_grads, &dv, &grads->y, true));
  SMX_TRY (pass_states (plan, &state_grads, &dv, true));
  SMX_TRY (ut_transform (plan, &dv, &dv, true));
  SMX_TRY (smx_gpu_assign (plan->gpu, plan->call, &grads->v, &dv, false));

  /* M, Q, W and Qhat are no longer needed, so their scratch is used again.  */
  SMX_TRY (multiply_by_u (plan, &plan->m_matrix, &dv));
  SMX_TRY (multiply_by_u (plan, &plan->q_matrix, &grads->y));
  SMX_TRY (multiply_by_states (plan, &grads->q, &grads->y, states, false));
  SMX_TRY (multiply_by_states (plan, &grads->k, &dv, states, false));
  SMX_TRY (
      multiply_by_states (plan, &grads->kappa, &plan->u, &state_grads, true));
  SMX_TRY (vector_grads (plan, grads, &plan->w, &plan->q_hat));
  return decay_grads (plan, &state_grads, &plan->w, &plan->q_hat,
                      &grads->log_decay);
}

seqmix_status
smx_gpu_delta_chunks (struct smx_gpu *gpu, struct smx_call *call,
                      const struct smx_delta *delta,
                      const struct smx_delta_grads *grads)
{
  if (smx_gpu_delta_suits_mma (gpu, call, delta, grads))
    return smx_gpu_delta_mma (gpu, call, delta, grads);
  struct plan plan = { .gpu = gpu, .call = call, .in = delta };
  call->path = "chunked";
  SMX_TRY (begin (&plan, grads != NULL));
  SMX_TRY (wy (&plan));
  SMX_TRY (ut_transform (&plan, &plan.w, &plan.w, false));
  SMX_TRY (ut_transform (&plan, &plan.u, &delta->v, false));
  SMX_TRY (pass_states (&plan, &plan.states, &plan.u, false));
  if (grads)
    return backward (&plan, grads);
  return read_out (&plan, &plan.states, &plan.u, &delta->y, false);
}
