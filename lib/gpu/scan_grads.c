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
  pass->gated = SMX_TAKE_WIDE (call, B, T, H, P);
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
  smx_gpu_scan_bind_mix (scan, &pass->states, &pass->scores, scan->args.q,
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
  smx_gpu_scan_bind_mix (scan, &pass->state_grads, &pass->scores, scan->args.k,
                         &pass->gated, pass->grads->x, &launch, &p);
  launch.kernel = "scan_input_grads";
  const seqmix_tensor *more[] = { scan->args.x, &pass->sources };
  memcpy (launch.buffers + SMX_SCAN_MIX_BUFFERS, more, sizeof more);
  p.partner = smx_gpu_view (scan->args.x);
  p.dots = smx_gpu_view (&pass->sources);
  return smx_gpu_scan_launch (scan, &launch, p.shape.H * tiles);
}

/* Fills in the pairs, which end as the scores' gradient, and *GRADS.  */
static seqmix_status
find_weight_grads (struct backward *pass, seqmix_tensor *grads)
{
  const struct smx_gpu_scan *scan = pass->scan;
  SMX_TRY (
      smx_gpu_scan_scores (scan, &pass->gated, scan->args.x, &pass->pairs));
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

/* Writes dq, or in REVERSE dk.  PARTS has a row for each slice, or is absent
   if a slice is a whole group.  */
static seqmix_status
gather_keys (const struct backward *pass, const seqmix_tensor *score_grads,
             const seqmix_tensor *parts, bool reverse)
{
  const struct smx_gpu_scan *scan = pass->scan;
  const struct smx_gpu_scan_states *states
      = reverse ? &pass->state_grads : &pass->states;
  const seqmix_tensor *values = reverse ? scan->args.x : &pass->gated;
  const seqmix_tensor *keys = reverse ? scan->args.q : scan->args.k;
  const seqmix_tensor *grad = reverse ? pass->grads->k : pass->grads->q;
  const seqmix_tensor *out = smx_present (parts) ? parts : grad;
  if (!smx_present (grad))
    return SEQMIX_OK;
  int64_t slices = score_grads->shape[2], N = scan->shape.N;
  struct smx_scan_key_params p = { .shape = scan->shape,
                                   .states = states->views,
                                   .values = smx_gpu_view (values),
                                   .keys = smx_gpu_view (keys),
                                   .score_grads = smx_gpu_view (score_grads),
                                   .out = smx_gpu_view (out),
                                   .slice_heads = scan->shape.H / slices };
  struct smx_launch launch
      = { .kernel = reverse ? "scan_key_grads" : "scan_query_grads",
          .buffers = { &scan->cuts.table, &scan->weights, states->initial,
                       &states->between, values, keys, score_grads, out },
          SMX_PARAMS (p) };
  SMX_TRY (smx_gpu_scan_launch (scan, &launch,
                                slices * smx_gpu_scan_tiles (scan, N)));
  if (out == grad)
    return SEQMIX_OK;
  return smx_gpu_sum (scan->gpu, scan->call, grad, parts,
                      slices / grad->shape[2], N);
}

static seqmix_status
find_key_grads (const struct backward *pass)
{
  const struct smx_gpu_scan *scan = pass->scan;
  struct smx_call *call = scan->call;
  if (!smx_present (pass->grads->q) && !smx_present (pass->grads->k))
    return SEQMIX_OK;
  int64_t heads = MOST_SLICE_HEADS;
  while (scan->shape.group_heads % heads)
    heads--;
  int64_t B = call->sizes.B, T = call->sizes.T, slices = scan->shape.H / heads;

  seqmix_tensor score_grads = pass->pairs, parts = { 0 };
  if (heads > 1)
    {
      score_grads = SMX_TAKE_WIDE (call, B, T, slices, scan->cuts.longest);
      SMX_TRY (smx_gpu_sum (scan->gpu, call, &score_grads, &pass->pairs, heads,
                            scan->cuts.longest));
    }
  if (heads < scan->shape.group_heads)
    parts = SMX_TAKE_WIDE (call, B, T, slices, scan->shape.N);
  SMX_TRY (gather_keys (pass, &score_grads, &parts, false));
  return gather_keys (pass, &score_grads, &parts, true);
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
  return find_key_grads (&pass);
}
