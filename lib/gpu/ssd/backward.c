/* SSD, backward.  cl/ssd/backward.cl defines the terms.  */

#include "gpu/ssd/ssd.h"

/* The heads whose gradients of q and k one work-group adds up.  More would
   leave too few work-groups.  */
enum
{
  MOST_SLICE_HEADS = 8
};

struct backward
{
  const struct smx_gpu_ssd *ssd;
  const struct smx_gpu_ssd_tensors *grads;
  struct smx_gpu_ssd_states states, state_grads;
  seqmix_tensor scores, dy_x, gated, q_dots, k_dots;
  int64_t slices;
  /* The sum of dy_x over each slice, unless the scan is rotated.  */
  seqmix_tensor score_grads;
  seqmix_tensor parts; /* [B,T,slices,N], or absent if none are needed */
  seqmix_tensor k_crosses, bias_terms;
};

seqmix_status
smx_gpu_ssd_sum_d (const struct smx_gpu_ssd *ssd, const seqmix_tensor *dd,
                   const seqmix_tensor *terms, int64_t count)
{
  int64_t H = ssd->shape.H, P = ssd->shape.P;
  if (dd->rank != 1)
    return smx_gpu_sum (ssd->gpu, ssd->call, dd, terms, count, H * P);
  seqmix_tensor columns = SMX_TAKE_WIDE (ssd->call, H, P);
  SMX_TRY (smx_gpu_sum (ssd->gpu, ssd->call, &columns, terms, count, H * P));
  return smx_gpu_sum (ssd->gpu, ssd->call, dd, &columns, P, 1);
}

/* Fills in GATED, dy after the gate, and writes the gradient of d.  */
static seqmix_status
gate_backward (const struct smx_gpu_ssd *ssd,
               const struct smx_gpu_ssd_tensors *grads,
               const seqmix_tensor *gated)
{
  const seqmix_tensor *dd = grads->d;
  struct smx_call *call = ssd->call;
  int64_t B = call->sizes.B, T = call->sizes.T;
  int64_t H = ssd->shape.H, P = ssd->shape.P;
  int64_t runs = smx_ceil_div (B * T, SMX_SSD_GATE_RUN);
  seqmix_tensor terms = SMX_TAKE_WIDE (call, smx_present (dd), runs, H, P);
  struct smx_ssd_gate_params p = { .x = smx_gpu_view (ssd->args.x),
                                   .z = smx_gpu_view (ssd->args.z),
                                   .dy = smx_gpu_view (grads->y),
                                   .gated = smx_gpu_view (gated),
                                   .d_terms = smx_gpu_view (&terms),
                                   .B = B,
                                   .T = T,
                                   .H = H,
                                   .P = P };
  struct smx_launch launch
      = { .kernel = "ssd_gate_grads",
          .buffers = { ssd->args.x, ssd->args.z, grads->y, gated, &terms },
          SMX_PARAMS (p) };
  SMX_TRY (smx_gpu_launch_items (ssd->gpu, call, &launch, runs * H * P));
  return smx_gpu_ssd_sum_d (ssd, dd, &terms, runs);
}

/* Fills in q_dots, and writes dz.  */
static seqmix_status
find_output_grads (struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  int64_t tiles = smx_gpu_ssd_tiles (ssd, ssd->shape.P);
  pass->q_dots = smx_gpu_ssd_take_by_head (ssd->call, tiles);
  struct smx_launch launch;
  struct smx_ssd_output_params p;
  smx_gpu_ssd_bind_outputs (ssd, &pass->states, &pass->scores, false,
                            ssd->args.x, pass->grads->z, &launch, &p);
  launch.kernel = "ssd_output_grads";
  const seqmix_tensor *more[]
      = { ssd->args.z, &pass->gated, &pass->q_dots, pass->grads->y };
  memcpy (launch.buffers + SMX_SSD_OUTPUT_BUFFERS, more, sizeof more);
  p.partner = smx_gpu_view (&pass->gated);
  p.dots = smx_gpu_view (&pass->q_dots);
  p.dy = smx_gpu_view (pass->grads->y);
  return smx_gpu_ssd_launch (ssd, &launch, p.shape.H * tiles);
}

/* Fills in k_dots, and writes dx.  */
static seqmix_status
find_input_grads (struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  int64_t tiles = smx_gpu_ssd_tiles (ssd, ssd->shape.P);
  pass->k_dots = smx_gpu_ssd_take_by_head (ssd->call, tiles);
  struct smx_launch launch;
  struct smx_ssd_output_params p;
  smx_gpu_ssd_bind_outputs (ssd, &pass->state_grads, &pass->scores, true,
                            &pass->gated, pass->grads->x, &launch, &p);
  launch.kernel = "ssd_input_grads";
  const seqmix_tensor *more[]
      = { ssd->args.x, &pass->k_dots, &pass->grads->last_x };
  memcpy (launch.buffers + SMX_SSD_OUTPUT_BUFFERS, more, sizeof more);
  p.partner = smx_gpu_view (ssd->args.x);
  p.dots = smx_gpu_view (&pass->k_dots);
  p.last_grad = smx_gpu_view (&pass->grads->last_x);
  return smx_gpu_ssd_launch (ssd, &launch, p.shape.H * tiles);
}

/* Fills in dy_x, which ends as the scores' gradient, and *GRADS.  */
static seqmix_status
find_weight_grads (struct backward *pass, seqmix_tensor *grads)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  SMX_TRY (
      smx_gpu_ssd_scores (ssd, &pass->gated, ssd->args.x, false, &pass->dy_x));
  *grads = smx_gpu_ssd_take_by_head (ssd->call, SMX_SSD_WEIGHT_GRADS);
  struct smx_ssd_weight_params p = { .shape = ssd->shape,
                                     .states = pass->states.views,
                                     .state_grads = pass->state_grads.views,
                                     .scores = smx_gpu_view (&pass->scores),
                                     .dy_x = smx_gpu_view (&pass->dy_x),
                                     .q_dots = smx_gpu_view (&pass->q_dots),
                                     .k_dots = smx_gpu_view (&pass->k_dots),
                                     .grads = smx_gpu_view (grads) };
  struct smx_launch launch
      = { .kernel = "ssd_weight_grads",
          .buffers = { &ssd->cuts.table, &ssd->weights, pass->states.initial,
                       &pass->states.between, pass->state_grads.initial,
                       &pass->state_grads.between, &pass->scores, &pass->dy_x,
                       &pass->q_dots, &pass->k_dots, grads },
          SMX_PARAMS (p) };
  return smx_gpu_ssd_launch (ssd, &launch, p.shape.H);
}

static seqmix_status
launch_qk_backward (const struct backward *pass, const seqmix_tensor *out,
                    bool reverse)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_gpu_ssd_states *states
      = reverse ? &pass->state_grads : &pass->states;
  const seqmix_tensor *values = reverse ? ssd->args.x : &pass->gated;
  const seqmix_tensor *crosses
      = reverse ? &pass->k_crosses : &pass->grads->phases;
  struct smx_gpu_ssd_keys keys = smx_gpu_ssd_keys_of (ssd, reverse);
  struct smx_gpu_ssd_keys own = smx_gpu_ssd_keys_of (ssd, !reverse);
  struct smx_ssd_key_params p
      = { .shape = ssd->shape,
          .states = states->views,
          .keys = keys.views,
          .values = smx_gpu_view (values),
          .score_grads = smx_gpu_view (&pass->score_grads),
          .out = smx_gpu_view (out),
          .slice_heads = ssd->shape.H / pass->slices,
          .own = own.views,
          .crosses = smx_gpu_view (crosses),
          .bias_terms = smx_gpu_view (&pass->bias_terms),
          .last_grad = smx_gpu_view (&pass->grads->last_k) };
  struct smx_launch launch
      = { .kernel = reverse ? "ssd_key_grads" : "ssd_query_grads",
          .variant = smx_gpu_ssd_variant (ssd),
          .buffers = { &ssd->cuts.table, &ssd->weights, states->initial,
                       &states->between, values, keys.rows, &pass->score_grads,
                       out, &ssd->args.phases, keys.bias, own.rows, own.bias,
                       crosses, &pass->bias_terms, &pass->grads->last_k },
          SMX_PARAMS (p) };
  return smx_gpu_ssd_launch (
      ssd, &launch, pass->slices * smx_gpu_ssd_tiles (ssd, p.shape.N));
}

/* Writes dq and the gradient of its bias, or in REVERSE those of k.  */
static seqmix_status
qk_backward (const struct backward *pass, bool reverse)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_ssd_shape *shape = &ssd->shape;
  const struct smx_gpu_ssd_tensors *grads = pass->grads;
  const seqmix_tensor *grad = reverse ? grads->k : grads->q;
  if (!smx_present (grad) && !ssd->rotated)
    return SEQMIX_OK;
  if (!smx_present (&pass->parts))
    return launch_qk_backward (pass, grad, reverse);
  SMX_TRY (launch_qk_backward (pass, &pass->parts, reverse));
  SMX_TRY (smx_gpu_sum (ssd->gpu, ssd->call,
                        reverse ? &grads->k_bias : &grads->q_bias,
                        &pass->bias_terms, shape->chunks.count,
                        shape->H * shape->N << shape->row_bits));
  return smx_gpu_sum (ssd->gpu, ssd->call, grad, &pass->parts,
                      pass->slices / ssd->args.k->shape[2], shape->N);
}

static seqmix_status
find_key_grads (struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_ssd_shape *shape = &ssd->shape;
  struct smx_call *call = ssd->call;
  if (!smx_present (pass->grads->q) && !smx_present (pass->grads->k)
      && !ssd->rotated)
    return SEQMIX_OK;
  int64_t heads = MOST_SLICE_HEADS;
  while (shape->group_heads % heads)
    heads--;
  int64_t B = call->sizes.B, T = call->sizes.T;
  pass->slices = shape->H / heads;
  pass->score_grads = pass->dy_x;
  if (ssd->rotated)
    {
      pass->k_crosses = smx_gpu_take_rows (call, shape->R);
      pass->bias_terms = SMX_TAKE_WIDE (call, shape->chunks.count, shape->H,
                                        shape->N, 1 << shape->row_bits);
    }
  else if (heads > 1)
    {
      pass->score_grads
          = SMX_TAKE_WIDE (call, B, T, pass->slices, ssd->cuts.longest);
      SMX_TRY (smx_gpu_sum (ssd->gpu, call, &pass->score_grads, &pass->dy_x,
                            heads, ssd->cuts.longest));
    }
  if (heads < shape->group_heads || ssd->rotated)
    pass->parts = SMX_TAKE_WIDE (call, B, T, pass->slices, shape->N);
  SMX_TRY (qk_backward (pass, false));
  return qk_backward (pass, true);
}

static seqmix_status
find_phase_grads (const struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_ssd_shape *shape = &ssd->shape;
  struct smx_gpu_ssd_keys q = smx_gpu_ssd_keys_of (ssd, true);
  struct smx_gpu_ssd_keys k = smx_gpu_ssd_keys_of (ssd, false);
  struct smx_ssd_phase_params p
      = { .shape = *shape,
          .states = pass->states.views,
          .state_grads = pass->state_grads.views,
          .q = q.views,
          .k = k.views,
          .score_grads = smx_gpu_view (&pass->dy_x),
          .grads = smx_gpu_view (&pass->grads->phases),
          .k_crosses = smx_gpu_view (&pass->k_crosses) };
  struct smx_launch launch
      = { .kernel = "ssd_phase_grads",
          .variant = smx_gpu_ssd_variant (ssd),
          .buffers = { &ssd->cuts.table, &ssd->weights, pass->states.initial,
                       &pass->states.between, pass->state_grads.initial,
                       &pass->state_grads.between, &ssd->args.phases, q.rows,
                       q.bias, k.rows, k.bias, &pass->dy_x,
                       &pass->grads->phases, &pass->k_crosses },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (
      ssd->gpu, ssd->call, &launch,
      smx_product (shape->chunks.count, shape->H * shape->R));
}

seqmix_status
smx_gpu_ssd_backward (const struct smx_gpu_ssd *ssd,
                      const struct smx_gpu_ssd_tensors *grads,
                      seqmix_tensor *weight_grads)
{
  if (smx_gpu_ssd_suits_mma (ssd, grads))
    return smx_gpu_ssd_mma_backward (ssd, grads, weight_grads);
  struct backward pass = { .ssd = ssd,
                           .grads = grads,
                           .state_grads.initial = grads->state_out };
  SMX_TRY (smx_gpu_ssd_prepare (ssd, &pass.states, &pass.scores));
  pass.gated = smx_gpu_take_rows (ssd->call, ssd->shape.P);
  SMX_TRY (gate_backward (ssd, grads, &pass.gated));
  SMX_TRY (smx_gpu_ssd_pass_states (ssd, &pass.gated, true, &pass.state_grads,
                                    grads->state_in));
  SMX_TRY (find_output_grads (&pass));
  SMX_TRY (find_input_grads (&pass));
  SMX_TRY (find_weight_grads (&pass, weight_grads));
  SMX_TRY (find_key_grads (&pass));
  return ssd->shape.R ? find_phase_grads (&pass) : SEQMIX_OK;
}
