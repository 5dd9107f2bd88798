/* SSD, forward.  cl/ssd/states.cl and outputs.h have the formulas.  */

#include <inttypes.h>

#include "gpu/ssd/ssd.h"

seqmix_tensor
smx_gpu_ssd_take_by_head (struct smx_call *call, int64_t fields)
{
  const struct smx_sizes *sizes = &call->sizes;
  seqmix_tensor dense
      = SMX_TAKE_WIDE (call, fields, sizes->H, sizes->B, sizes->T);
  return smx_gpu_permute (&dense, (int[]){ 2, 3, 1, 0 });
}

seqmix_status
smx_gpu_ssd_check (struct smx_gpu *gpu, const struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  if (smx_product (sizes->P, sizes->N) > INT32_MAX / 2)
    return SMX_FAIL (&gpu->device, SEQMIX_ERROR_UNSUPPORTED,
                     "a head's state of %" PRId64 " by %" PRId64
                     " is too large for this backend",
                     sizes->P, sizes->N);
  return SEQMIX_OK;
}

void
smx_gpu_ssd_begin (struct smx_gpu_ssd *ssd)
{
  struct smx_call *call = ssd->call;
  const struct smx_sizes *sizes = &call->sizes;
  call->path = "chunked";
  ssd->weights = smx_gpu_ssd_take_by_head (call, SMX_SSD_WEIGHTS);
  int64_t group_heads = sizes->H / ssd->args.k->shape[2];
  ssd->shape
      = (struct smx_ssd_shape){ .chunks = ssd->cuts.chunks,
                                .weights = smx_gpu_view (&ssd->weights),
                                .phases = smx_gpu_view (&ssd->args.phases),
                                .H = sizes->H,
                                .P = sizes->P,
                                .N = sizes->N,
                                .R = ssd->rotated ? sizes->R : 0,
                                .group_heads = group_heads,
                                .score_heads = ssd->rotated ? 1 : group_heads,
                                .row_bits = ssd->cuts.row_bits };
}

struct smx_gpu_ssd_keys
smx_gpu_ssd_keys_of (const struct smx_gpu_ssd *ssd, bool q)
{
  const seqmix_tensor *rows = q ? ssd->args.q : ssd->args.k;
  const seqmix_tensor *bias = q ? &ssd->args.q_bias : &ssd->args.k_bias;
  return (struct smx_gpu_ssd_keys){
    rows, bias, { smx_gpu_view (rows), smx_gpu_view (bias) }
  };
}

seqmix_status
smx_gpu_ssd_launch_groups (const struct smx_gpu_ssd *ssd,
                           struct smx_launch *launch, int64_t groups)
{
  launch->dtype = ssd->call->dtype;
  launch->groups = groups;
  launch->group_size = SMX_TILE_THREADS;
  return smx_gpu_launch (ssd->gpu, ssd->call, launch);
}

seqmix_status
smx_gpu_ssd_launch (const struct smx_gpu_ssd *ssd, struct smx_launch *launch,
                    int64_t each)
{
  return smx_gpu_ssd_launch_groups (
      ssd, launch, smx_product (ssd->cuts.chunks.count, each));
}

seqmix_status
smx_gpu_ssd_scores (const struct smx_gpu_ssd *ssd, const seqmix_tensor *left,
                    const seqmix_tensor *right, bool rotated,
                    seqmix_tensor *scores)
{
  const int64_t *shape = left->shape;
  const struct smx_gpu_ssd_tensors *args = &ssd->args;
  int64_t heads = rotated ? ssd->shape.H : shape[2];
  *scores = SMX_TAKE_WIDE (ssd->call, shape[0], shape[1], heads,
                           ssd->cuts.longest);
  struct smx_ssd_scores_params p
      = { .shape = ssd->shape,
          .left = { smx_gpu_view (left), smx_gpu_view (&args->q_bias) },
          .right = { smx_gpu_view (right), smx_gpu_view (&args->k_bias) },
          .scores = smx_gpu_view (scores),
          .heads = heads,
          .depth = shape[3] };
  struct smx_launch launch
      = { .kernel = "ssd_scores",
          .variant = rotated ? smx_gpu_ssd_variant (ssd) : 0,
          .buffers = { &ssd->cuts.table, left, right, scores, &args->q_bias,
                       &args->k_bias, &args->phases },
          SMX_PARAMS (p) };
  return smx_gpu_ssd_launch (ssd, &launch, p.heads);
}

seqmix_status
smx_gpu_ssd_pass_states (const struct smx_gpu_ssd *ssd,
                         const seqmix_tensor *values, bool reverse,
                         struct smx_gpu_ssd_states *states,
                         const seqmix_tensor *final)
{
  const struct smx_ssd_shape *shape = &ssd->shape;
  struct smx_gpu_ssd_keys keys = smx_gpu_ssd_keys_of (ssd, reverse);
  int64_t sequences = shape->chunks.sequences;
  states->between = SMX_TAKE_WIDE (ssd->call, shape->chunks.count - sequences,
                                   shape->H, shape->P, shape->N);
  states->views = (struct smx_ssd_states){ smx_gpu_view (states->initial),
                                           smx_gpu_view (&states->between) };
  if (!smx_present (&states->between) && !smx_present (final))
    return SEQMIX_OK;

  struct smx_ssd_states_params p = { .shape = *shape,
                                     .states = states->views,
                                     .values = smx_gpu_view (values),
                                     .keys = keys.views,
                                     .final = smx_gpu_view (final),
                                     .reverse = reverse };
  struct smx_launch add
      = { .kernel = "ssd_chunk_states",
          .variant = smx_gpu_ssd_variant (ssd),
          .buffers = { &ssd->cuts.table, &ssd->weights, values, keys.rows,
                       &states->between, final, keys.bias, &ssd->args.phases },
          SMX_PARAMS (p) };
  SMX_TRY (smx_gpu_ssd_launch (ssd, &add,
                               shape->H * smx_gpu_ssd_tiles (ssd, shape->P)
                                   * smx_gpu_ssd_tiles (ssd, shape->N)));
  struct smx_launch pass
      = { .kernel = "ssd_state_passing",
          .buffers = { &ssd->cuts.table, &ssd->weights, states->initial,
                       &states->between, final },
          SMX_PARAMS (p) };
  int64_t runs = smx_ceil_div (shape->P * shape->N,
                               (int64_t)SMX_SSD_PASS_RUN * SMX_TILE_THREADS);
  return smx_gpu_ssd_launch_groups (ssd, &pass,
                                    smx_product (sequences, shape->H * runs));
}

seqmix_status
smx_gpu_ssd_cumsum (const struct smx_gpu_ssd *ssd)
{
  struct smx_launch sums = { .kernel = "ssd_chunk_cumsum",
                             .buffers = { &ssd->cuts.table, &ssd->weights },
                             SMX_PARAMS (ssd->shape) };
  return smx_gpu_ssd_launch (ssd, &sums, ssd->shape.H);
}

seqmix_status
smx_gpu_ssd_prepare (const struct smx_gpu_ssd *ssd,
                     struct smx_gpu_ssd_states *states, seqmix_tensor *scores)
{
  const struct smx_gpu_ssd_tensors *args = &ssd->args;
  SMX_TRY (smx_gpu_ssd_cumsum (ssd));
  SMX_TRY (smx_gpu_ssd_scores (ssd, args->q, args->k, ssd->rotated, scores));
  states->initial = args->state_in;
  return smx_gpu_ssd_pass_states (ssd, args->x, false, states,
                                  args->state_out);
}

void
smx_gpu_ssd_bind_outputs (const struct smx_gpu_ssd *ssd,
                          const struct smx_gpu_ssd_states *states,
                          const seqmix_tensor *scores, bool reverse,
                          const seqmix_tensor *values,
                          const seqmix_tensor *out, struct smx_launch *launch,
                          struct smx_ssd_output_params *p)
{
  struct smx_gpu_ssd_keys keys = smx_gpu_ssd_keys_of (ssd, !reverse);
  *p = (struct smx_ssd_output_params){ .shape = ssd->shape,
                                       .states = states->views,
                                       .keys = keys.views,
                                       .values = smx_gpu_view (values),
                                       .scores = smx_gpu_view (scores),
                                       .d = smx_gpu_view (ssd->args.d),
                                       .z = smx_gpu_view (ssd->args.z),
                                       .out = smx_gpu_view (out) };
  *launch = (struct smx_launch){
    .variant = smx_gpu_ssd_variant (ssd),
    .buffers = { &ssd->cuts.table, &ssd->weights, states->initial,
                 &states->between, keys.rows, values, scores, ssd->args.d, out,
                 keys.bias, &ssd->args.phases },
    SMX_PARAMS (*p)
  };
}

seqmix_status
smx_gpu_ssd_forward (const struct smx_gpu_ssd *ssd)
{
  if (smx_gpu_ssd_suits_mma (ssd, NULL))
    return smx_gpu_ssd_mma_forward (ssd);
  const struct smx_gpu_ssd_tensors *args = &ssd->args;
  struct smx_gpu_ssd_states states;
  seqmix_tensor scores;
  SMX_TRY (smx_gpu_ssd_prepare (ssd, &states, &scores));

  struct smx_launch launch;
  struct smx_ssd_output_params p;
  smx_gpu_ssd_bind_outputs (ssd, &states, &scores, false, args->x, args->y,
                            &launch, &p);
  launch.kernel = "ssd_outputs";
  launch.buffers[SMX_SSD_OUTPUT_BUFFERS] = args->z;
  return smx_gpu_ssd_launch (ssd, &launch,
                             p.shape.H * smx_gpu_ssd_tiles (ssd, p.shape.P));
}
