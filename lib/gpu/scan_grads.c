/* The scalar-decay scan, backward.  cl/scan_grads.cl defines the terms.  */

#include "gpu/scan.h"

/* The heads whose gradients of q and k one work-group adds up.  More would
   leave too few work-groups.  */
enum
{
  MOST_SLICE_HEADS = 8
};

struct backward
{
  const struct smx_gpu_scan *scan;
  const struct smx_gpu_scan_tensors *grads;
  struct smx_gpu_scan_states states, state_grads;
  seqmix_tensor scores, pairs, gated, sinks, sources;
  int64_t slices;
  /* The sum of the pairs over each slice, unless the scan is turned.  */
  seqmix_tensor score_grads;
  seqmix_tensor parts; /* [B,T,slices,N], or absent if none are needed */
  seqmix_tensor k_crosses, bias_terms;
};

/* Fills in the gated dy, and writes the gradient of d.  */
static seqmix_status
undo_gate (struct backward *pass)
{
  const struct smx_gpu_scan *scan = pass->scan;
  const seqmix_tensor *dd = pass->grads->d;
  struct smx_call *call = scan->call;
  int64_t B = call->sizes.B, T = call->sizes.T;
  int64_t H = scan->shape.H, P = scan->shape.P;
  int64_t runs = smx_ceil_div (B * T, SMX_SCAN_GATE_RUN);
  pass->gated = smx_gpu_take_rows (call, P);
  seqmix_tensor terms = SMX_TAKE_WIDE (call, smx_present (dd), runs, H, P);
  struct smx_scan_gate_params p = { .x = smx_gpu_view (scan->args.x),
                                    .z = smx_gpu_view (scan->args.z),
                                    .dy = smx_gpu_view (pass->grads->y),
                                    .gated = smx_gpu_view (&pass->gated),
                                    .d_terms = smx_gpu_view (&terms),
                                    .B = B,
                                    .T = T,
                                    .H = H,
                                    .P = P };
  struct smx_launch launch
      = { .kernel = "scan_gate_grads",
          .buffers = { scan->args.x, scan->args.z, pass->grads->y,
                       &pass->gated, &terms },
          SMX_PARAMS (p) };
  SMX_TRY (smx_gpu_launch_items (scan->gpu, call, &launch, runs * H * P));
  if (dd->rank != 1)
    return smx_gpu_sum (scan->gpu, call, dd, &terms, runs, H * P);
  seqmix_tensor columns = SMX_TAKE_WIDE (call, H, P);
  SMX_TRY (smx_gpu_sum (scan->gpu, call, &columns, &terms, runs, H * P));
  return smx_gpu_sum (scan->gpu, call, dd, &columns, P, 1);
}

/* Fills in the sinks, and writes dz.  */
static seqmix_status
find_output_grads (struct backward *pass)
{
  const struct smx_gpu_scan *scan = pass->scan;
  int64_t tiles = smx_gpu_scan_tiles (scan, scan->shape.P);
  pass->sinks = smx_gpu_scan_take_by_head (scan->call, tiles);
  struct smx_launch launch;
  struct smx_scan_mix_params p;
  smx_gpu_scan_bind_mix (scan, &pass->states, &pass->scores, false,
                         scan->args.x, pass->grads->z, &launch, &p);
  launch.kernel = "scan_output_grads";
  const seqmix_tensor *more[]
      = { scan->args.z, &pass->gated, &pass->sinks, pass->grads->y };
  memcpy (launch.buffers + SMX_SCAN_MIX_BUFFERS, more, sizeof more);
  p.partner = smx_gpu_view (&pass->gated);
  p.dots = smx_gpu_view (&pass->sinks);
  p.dy = smx_gpu_view (pass->grads->y);
  return smx_gpu_scan_launch (scan, &launch, p.shape.H * tiles);
}

/* Fills in the sources, and writes dx.  */
static seqmix_status
find_input_grads (struct backward *pass)
{
  const struct smx_gpu_scan *scan = pass->scan;
  int64_t tiles = smx_gpu_scan_tiles (scan, scan->shape.P);
  pass->sources = smx_gpu_scan_take_by_head (scan->call, tiles);
  struct smx_launch launch;
  struct smx_scan_mix_params p;
  smx_gpu_scan_bind_mix (scan, &pass->state_grads, &pass->scores, true,
                         &pass->gated, pass->grads->x, &launch, &p);
  launch.kernel = "scan_input_grads";
  const seqmix_tensor *more[]
      = { scan->args.x, &pass->sources, &pass->grads->last_x };
  memcpy (launch.buffers + SMX_SCAN_MIX_BUFFERS, more, sizeof more);
  p.partner = smx_gpu_view (scan->args.x);
  p.dots = smx_gpu_view (&pass->sources);
  p.last_grad = smx_gpu_view (&pass->grads->last_x);
  return smx_gpu_scan_launch (scan, &launch, p.shape.H * tiles);
}

/* Fills in the pairs, which end as the scores' gradient, and *GRADS.  */
static seqmix_status
find_weight_grads (struct backward *pass, seqmix_tensor *grads)
{
  const struct smx_gpu_scan *scan = pass->scan;
  SMX_TRY (smx_gpu_scan_scores (scan, &pass->gated, scan->args.x, false,
                                &pass->pairs));
  *grads = smx_gpu_scan_take_by_head (scan->call, SMX_SCAN_WEIGHT_GRADS);
  struct smx_scan_weight_params p = { .shape = scan->shape,
                                      .states = pass->states.views,
                                      .state_grads = pass->state_grads.views,
                                      .scores = smx_gpu_view (&pass->scores),
                                      .pairs = smx_gpu_view (&pass->pairs),
                                      .sinks = smx_gpu_view (&pass->sinks),
                                      .sources = smx_gpu_view (&pass->sources),
                                      .grads = smx_gpu_view (grads) };
  struct smx_launch launch
      = { .kernel = "scan_weight_grads",
          .buffers = { &scan->cuts.table, &scan->weights, pass->states.initial,
                       &pass->states.between, pass->state_grads.initial,
                       &pass->state_grads.between, &pass->scores, &pass->pairs,
                       &pass->sinks, &pass->sources, grads },
          SMX_PARAMS (p) };
  return smx_gpu_scan_launch (scan, &launch, p.shape.H);
}

static seqmix_status
launch_gather (const struct backward *pass, const seqmix_tensor *out,
               bool reverse)
{
  const struct smx_gpu_scan *scan = pass->scan;
  const struct smx_gpu_scan_states *states
      = reverse ? &pass->state_grads : &pass->states;
  const seqmix_tensor *values = reverse ? scan->args.x : &pass->gated;
  const seqmix_tensor *crosses
      = reverse ? &pass->k_crosses : &pass->grads->phases;
  struct smx_gpu_scan_keys keys = smx_gpu_scan_keys_of (scan, reverse);
  struct smx_gpu_scan_keys own = smx_gpu_scan_keys_of (scan, !reverse);
  struct smx_scan_key_params p
      = { .shape = scan->shape,
          .states = states->views,
          .keys = keys.views,
          .values = smx_gpu_view (values),
          .score_grads = smx_gpu_view (&pass->score_grads),
          .out = smx_gpu_view (out),
          .slice_heads = scan->shape.H / pass->slices,
          .own = own.views,
          .crosses = smx_gpu_view (crosses),
          .bias_terms = smx_gpu_view (&pass->bias_terms),
          .last_grad = smx_gpu_view (&pass->grads->last_k) };
  struct smx_launch launch
      = { .kernel = reverse ? "scan_key_grads" : "scan_query_grads",
          .variant = scan->turned,
          .buffers = { &scan->cuts.table, &scan->weights, states->initial,
                       &states->between, values, keys.rows, &pass->score_grads,
                       out, &scan->args.phases, keys.bias, own.rows, own.bias,
                       crosses, &pass->bias_terms, &pass->grads->last_k },
          SMX_PARAMS (p) };
  return smx_gpu_scan_launch (
      scan, &launch, pass->slices * smx_gpu_scan_tiles (scan, p.shape.N));
}

/* Writes dq and the gradient of its bias, or in REVERSE those of k.  */
static seqmix_status
gather_keys (const struct backward *pass, bool reverse)
{
  const struct smx_gpu_scan *scan = pass->scan;
  const struct smx_scan_shape *shape = &scan->shape;
  const struct smx_gpu_scan_tensors *grads = pass->grads;
  const seqmix_tensor *grad = reverse ? grads->k : grads->q;
  if (!smx_present (grad) && !scan->turned)
    return SEQMIX_OK;
  if (!smx_present (&pass->parts))
    return launch_gather (pass, grad, reverse);
  SMX_TRY (launch_gather (pass, &pass->parts, reverse));
  SMX_TRY (smx_gpu_sum (
      scan->gpu, scan->call, reverse ? &grads->k_bias : &grads->q_bias,
      &pass->bias_terms, shape->chunks.count, shape->H * shape->N));
  return smx_gpu_sum (scan->gpu, scan->call, grad, &pass->parts,
                      pass->slices / scan->args.k->shape[2], shape->N);
}

static seqmix_status
find_key_grads (struct backward *pass)
{
  const struct smx_gpu_scan *scan = pass->scan;
  const struct smx_scan_shape *shape = &scan->shape;
  struct smx_call *call = scan->call;
  if (!smx_present (pass->grads->q) && !smx_present (pass->grads->k)
      && !scan->turned)
    return SEQMIX_OK;
  int64_t heads = MOST_SLICE_HEADS;
  while (shape->group_heads % heads)
    heads--;
  int64_t B = call->sizes.B, T = call->sizes.T;
  pass->slices = shape->H / heads;
  pass->score_grads = pass->pairs;
  if (scan->turned)
    {
      pass->k_crosses = smx_gpu_take_rows (call, shape->R);
      pass->bias_terms
          = SMX_TAKE_WIDE (call, shape->chunks.count, shape->H, shape->N);
    }
  else if (heads > 1)
    {
      pass->score_grads
          = SMX_TAKE_WIDE (call, B, T, pass->slices, scan->cuts.longest);
      SMX_TRY (smx_gpu_sum (scan->gpu, call, &pass->score_grads, &pass->pairs,
                            heads, scan->cuts.longest));
    }
  if (heads < shape->group_heads || scan->turned)
    pass->parts = SMX_TAKE_WIDE (call, B, T, pass->slices, shape->N);
  SMX_TRY (gather_keys (pass, false));
  return gather_keys (pass, true);
}

static seqmix_status
find_phase_grads (const struct backward *pass)
{
  const struct smx_gpu_scan *scan = pass->scan;
  const struct smx_scan_shape *shape = &scan->shape;
  struct smx_gpu_scan_keys q = smx_gpu_scan_keys_of (scan, true);
  struct smx_gpu_scan_keys k = smx_gpu_scan_keys_of (scan, false);
  struct smx_scan_phase_params p
      = { .shape = *shape,
          .states = pass->states.views,
          .state_grads = pass->state_grads.views,
          .q = q.views,
          .k = k.views,
          .score_grads = smx_gpu_view (&pass->pairs),
          .grads = smx_gpu_view (&pass->grads->phases),
          .k_crosses = smx_gpu_view (&pass->k_crosses) };
  struct smx_launch launch
      = { .kernel = "scan_phase_grads",
          .variant = 1,
          .buffers = { &scan->cuts.table, &scan->weights, pass->states.initial,
                       &pass->states.between, pass->state_grads.initial,
                       &pass->state_grads.between, &scan->args.phases, q.rows,
                       q.bias, k.rows, k.bias, &pass->pairs,
                       &pass->grads->phases, &pass->k_crosses },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (
      scan->gpu, scan->call, &launch,
      smx_product (shape->chunks.count, shape->H * shape->R));
}

seqmix_status
smx_gpu_scan_backward (const struct smx_gpu_scan *scan,
                       const struct smx_gpu_scan_tensors *grads,
                       seqmix_tensor *weight_grads)
{
  struct backward pass = { .scan = scan,
                           .grads = grads,
                           .state_grads.initial = grads->state_out };
  SMX_TRY (smx_gpu_scan_prepare (scan, &pass.states, &pass.scores));
  SMX_TRY (undo_gate (&pass));
  SMX_TRY (smx_gpu_scan_carry (scan, &pass.gated, true, &pass.state_grads,
                               grads->state_in));
  SMX_TRY (find_output_grads (&pass));
  SMX_TRY (find_input_grads (&pass));
  SMX_TRY (find_weight_grads (&pass, weight_grads));
  SMX_TRY (find_key_grads (&pass));
  return scan->shape.R ? find_phase_grads (&pass) : SEQMIX_OK;
}
