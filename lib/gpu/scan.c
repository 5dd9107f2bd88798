/* The scalar-decay scan, forward.  */

#include <inttypes.h>

#include "gpu/scan.h"

seqmix_tensor
smx_gpu_scan_take_by_head (struct smx_call *call, int64_t fields)
{
  const struct smx_sizes *sizes = &call->sizes;
  seqmix_tensor dense
      = SMX_TAKE_WIDE (call, fields, sizes->H, sizes->B, sizes->T);
  return smx_gpu_permute (&dense, (int[]){ 2, 3, 1, 0 });
}

seqmix_status
smx_gpu_scan_check (struct smx_gpu *gpu, const struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  if (smx_product (sizes->P, sizes->N) > INT32_MAX / 2)
    return SMX_FAIL (&gpu->device, SEQMIX_ERROR_UNSUPPORTED,
                     "a head's state of %" PRId64 " by %" PRId64
                     " is too large for this backend",
                     sizes->P, sizes->N);
  return SEQMIX_OK;
}

struct smx_step_shape
smx_gpu_step_shape (const struct smx_call *call, const seqmix_tensor *state_in,
                    const seqmix_tensor *state_out, int64_t size, int64_t rows)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t most = smx_min (size / 2, SMX_STEP_LANES);
  int64_t lanes
      = smx_max (smx_gpu_lanes (smx_ceil_div (sizes->N, 4), most), rows);
  return (struct smx_step_shape){
    .state_in = smx_gpu_view (state_in),
    .state_out = smx_gpu_view (state_out),
    .H = sizes->H,
    .P = sizes->P,
    .N = sizes->N,
    .group_heads = sizes->H / sizes->G,
    .lane_bits = __builtin_ctzll ((uint64_t)lanes),
    .bands = smx_ceil_div (sizes->P, size / lanes * rows)
  };
}

seqmix_status
smx_gpu_scan_begin (struct smx_gpu_scan *scan)
{
  struct smx_call *call = scan->call;
  const struct smx_sizes *sizes = &call->sizes;
  call->path = "chunked";
  SMX_TRY (smx_gpu_cut (scan->gpu, call, smx_gpu_tile (scan->gpu, call->dtype),
                        &scan->cuts));
  scan->weights = smx_gpu_scan_take_by_head (call, SMX_SCAN_WEIGHTS);
  int64_t group_heads = sizes->H / scan->args.k->shape[2];
  scan->shape
      = (struct smx_scan_shape){ .chunks = scan->cuts.chunks,
                                 .weights = smx_gpu_view (&scan->weights),
                                 .phases = smx_gpu_view (&scan->args.phases),
                                 .H = sizes->H,
                                 .P = sizes->P,
                                 .N = sizes->N,
                                 .R = scan->turned ? sizes->R : 0,
                                 .group_heads = group_heads,
                                 .score_heads
                                 = scan->turned ? 1 : group_heads };
  return SEQMIX_OK;
}

struct smx_gpu_scan_keys
smx_gpu_scan_keys_of (const struct smx_gpu_scan *scan, bool q)
{
  const seqmix_tensor *rows = q ? scan->args.q : scan->args.k;
  const seqmix_tensor *bias = q ? &scan->args.q_bias : &scan->args.k_bias;
  return (struct smx_gpu_scan_keys){
    rows, bias, { smx_gpu_view (rows), smx_gpu_view (bias) }
  };
}

seqmix_status
smx_gpu_scan_launch_groups (const struct smx_gpu_scan *scan,
                            struct smx_launch *launch, int64_t groups)
{
  launch->dtype = scan->call->dtype;
  launch->groups = groups;
  launch->group_size = SMX_SCAN_THREADS;
  return smx_gpu_launch (scan->gpu, scan->call, launch);
}

seqmix_status
smx_gpu_scan_launch (const struct smx_gpu_scan *scan,
                     struct smx_launch *launch, int64_t each)
{
  return smx_gpu_scan_launch_groups (
      scan, launch, smx_product (scan->cuts.chunks.count, each));
}

seqmix_status
smx_gpu_scan_scores (const struct smx_gpu_scan *scan,
                     const seqmix_tensor *left, const seqmix_tensor *right,
                     bool turned, seqmix_tensor *scores)
{
  const int64_t *shape = left->shape;
  const struct smx_gpu_scan_tensors *args = &scan->args;
  int64_t heads = turned ? scan->shape.H : shape[2];
  *scores = SMX_TAKE_WIDE (scan->call, shape[0], shape[1], heads,
                           scan->cuts.longest);
  struct smx_scan_scores_params p
      = { .shape = scan->shape,
          .left = { smx_gpu_view (left), smx_gpu_view (&args->q_bias) },
          .right = { smx_gpu_view (right), smx_gpu_view (&args->k_bias) },
          .scores = smx_gpu_view (scores),
          .heads = heads,
          .depth = shape[3] };
  struct smx_launch launch
      = { .kernel = "scan_scores",
          .variant = turned,
          .buffers = { &scan->cuts.table, left, right, scores, &args->q_bias,
                       &args->k_bias, &args->phases },
          SMX_PARAMS (p) };
  return smx_gpu_scan_launch (scan, &launch, p.heads);
}

seqmix_status
smx_gpu_scan_carry (const struct smx_gpu_scan *scan,
                    const seqmix_tensor *values, bool reverse,
                    struct smx_gpu_scan_states *states,
                    const seqmix_tensor *final)
{
  const struct smx_scan_shape *shape = &scan->shape;
  struct smx_gpu_scan_keys keys = smx_gpu_scan_keys_of (scan, reverse);
  int64_t sequences = shape->chunks.sequences;
  states->between = SMX_TAKE_WIDE (scan->call, shape->chunks.count - sequences,
                                   shape->H, shape->P, shape->N);
  states->views = (struct smx_scan_states){ smx_gpu_view (states->initial),
                                            smx_gpu_view (&states->between) };
  if (!smx_present (&states->between) && !smx_present (final))
    return SEQMIX_OK;

  struct smx_scan_states_params p = { .shape = *shape,
                                      .states = states->views,
                                      .values = smx_gpu_view (values),
                                      .keys = keys.views,
                                      .final = smx_gpu_view (final),
                                      .reverse = reverse };
  struct smx_launch add
      = { .kernel = "scan_chunk_states",
          .variant = scan->turned,
          .buffers
          = { &scan->cuts.table, &scan->weights, values, keys.rows,
              &states->between, final, keys.bias, &scan->args.phases },
          SMX_PARAMS (p) };
  SMX_TRY (smx_gpu_scan_launch (scan, &add,
                                shape->H * smx_gpu_scan_tiles (scan, shape->P)
                                    * smx_gpu_scan_tiles (scan, shape->N)));
  struct smx_launch pass
      = { .kernel = "scan_pass",
          .buffers = { &scan->cuts.table, &scan->weights, states->initial,
                       &states->between, final },
          SMX_PARAMS (p) };
  int64_t runs = smx_ceil_div (shape->P * shape->N,
                               (int64_t)SMX_SCAN_PASS_RUN * SMX_SCAN_THREADS);
  return smx_gpu_scan_launch_groups (scan, &pass,
                                     smx_product (sequences, shape->H * runs));
}

seqmix_status
smx_gpu_scan_prepare (const struct smx_gpu_scan *scan,
                      struct smx_gpu_scan_states *states,
                      seqmix_tensor *scores)
{
  const struct smx_gpu_scan_tensors *args = &scan->args;
  struct smx_launch sums = { .kernel = "scan_decay_sums",
                             .buffers = { &scan->cuts.table, &scan->weights },
                             SMX_PARAMS (scan->shape) };
  SMX_TRY (smx_gpu_launch_items (
      scan->gpu, scan->call, &sums,
      smx_product (scan->shape.chunks.count, scan->shape.H)));
  SMX_TRY (smx_gpu_scan_scores (scan, args->q, args->k, scan->turned, scores));
  states->initial = args->state_in;
  return smx_gpu_scan_carry (scan, args->x, false, states, args->state_out);
}

void
smx_gpu_scan_bind_mix (const struct smx_gpu_scan *scan,
                       const struct smx_gpu_scan_states *states,
                       const seqmix_tensor *scores, bool reverse,
                       const seqmix_tensor *values, const seqmix_tensor *out,
                       struct smx_launch *launch,
                       struct smx_scan_mix_params *p)
{
  struct smx_gpu_scan_keys keys = smx_gpu_scan_keys_of (scan, !reverse);
  *p = (struct smx_scan_mix_params){ .shape = scan->shape,
                                     .states = states->views,
                                     .keys = keys.views,
                                     .values = smx_gpu_view (values),
                                     .scores = smx_gpu_view (scores),
                                     .d = smx_gpu_view (scan->args.d),
                                     .z = smx_gpu_view (scan->args.z),
                                     .out = smx_gpu_view (out) };
  *launch = (struct smx_launch){
    .variant = scan->turned,
    .buffers = { &scan->cuts.table, &scan->weights, states->initial,
                 &states->between, keys.rows, values, scores, scan->args.d,
                 out, keys.bias, &scan->args.phases },
    SMX_PARAMS (*p)
  };
}

seqmix_status
smx_gpu_scan_forward (const struct smx_gpu_scan *scan)
{
  const struct smx_gpu_scan_tensors *args = &scan->args;
  struct smx_gpu_scan_states states;
  seqmix_tensor scores;
  SMX_TRY (smx_gpu_scan_prepare (scan, &states, &scores));

  struct smx_launch launch;
  struct smx_scan_mix_params p;
  smx_gpu_scan_bind_mix (scan, &states, &scores, false, args->x, args->y,
                         &launch, &p);
  launch.kernel = "scan_outputs";
  launch.buffers[SMX_SCAN_MIX_BUFFERS] = args->z;
  return smx_gpu_scan_launch (
      scan, &launch, p.shape.H * smx_gpu_scan_tiles (scan, p.shape.P));
}
