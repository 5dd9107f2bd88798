/* SSD on matrix units.  cl/ssd/mma_*.cl say how.  */

#include "gpu/common/mma.h"
#include "gpu/ssd/ssd.h"

enum
{
  /* The work-groups that a compute unit has registers for.  */
  RESIDENT_GROUPS = 2,
  LEAST_SEGMENT_CHUNKS = 2,
  LEAST_SHARING_HEADS = 8,
  LEAST_STATE_SIZE = 2048,
  /* Slices are halved unless there are so many for each compute unit.  */
  ENOUGH_SLICES = 6
};

static const seqmix_tensor absent;

/* Whether the kernels can move these operands, or gradients, as fragments.  */
static bool
can_move (const struct smx_gpu_ssd *ssd, const struct smx_gpu_ssd_tensors *set)
{
  const seqmix_tensor *rows[] = { set->q, set->k, set->x, set->z, set->y };
  for (size_t i = 0; i < SMX_COUNT_OF (rows); i++)
    if (smx_present (rows[i])
        && !(rows[i]->dtype == (int)ssd->call->dtype
             && smx_gpu_rows_aligned (rows[i], 4)
             && smx_gpu_mma_reaches (rows[i], 1, SMX_MMA_CHUNK)))
      return false;
  return smx_gpu_mma_reaches (set->state_in, 2, ssd->shape.P)
         && smx_gpu_mma_reaches (set->state_out, 2, ssd->shape.P);
}

bool
smx_gpu_ssd_suits_mma (const struct smx_gpu_ssd *ssd,
                       const struct smx_gpu_ssd_tensors *grads)
{
  int64_t P = ssd->shape.P, N = ssd->shape.N;
  return !ssd->cuts.row_bits
         && smx_gpu_mma_scans (ssd->gpu, ssd->call, P, N,
                               P * N >= LEAST_STATE_SIZE)
         && can_move (ssd, &ssd->args) && (!grads || can_move (ssd, grads));
}

/* How the chunks are dealt out to the work-groups of a head.  */
struct segments
{
  int64_t chunks, count;
  seqmix_tensor states; /* absent if each starts a sequence */
};

/* Whole sequences, if they are equal and enough.  A segment's start takes in
   every earlier one, so there are not many more than each has chunks.  */
static struct segments
take_segments (const struct smx_gpu_ssd *ssd)
{
  const struct smx_ssd_shape *shape = &ssd->shape;
  const struct smx_chunks *chunks = &shape->chunks;
  int64_t units = ssd->gpu->limits.compute_units;
  int64_t groups
      = smx_product (shape->H, smx_ceil_div (shape->P, SMX_MMA_CHUNK));
  int64_t count = smx_max (RESIDENT_GROUPS * units / groups, 1);
  int64_t length
      = smx_max (smx_ceil_div (chunks->count, count), LEAST_SEGMENT_CHUNKS);
  while (4 * length * length < chunks->count)
    length++;
  if (chunks->per_sequence
      && (2 * chunks->per_sequence <= 3 * length
          || chunks->sequences >= smx_ceil_div (3 * units / 4, groups)))
    return (struct segments){ chunks->per_sequence, chunks->sequences,
                              absent };
  count = smx_ceil_div (chunks->count, length);
  return (struct segments){ length, count,
                            SMX_TAKE_WIDE (ssd->call, count - 1, shape->H,
                                           shape->P + 1, shape->N) };
}

/* What differs from one scan to another.  Each tensor may be absent.  */
struct scan
{
  bool reverse;
  seqmix_tensor initial, between, final;
  seqmix_tensor values, out, scores;
  seqmix_tensor z, dy, gated, d_terms, last_grad;
};

/* Absent if each head had better find its own.  */
static seqmix_status
share_scores (const struct smx_gpu_ssd *ssd, seqmix_tensor *scores)
{
  *scores = absent;
  if (!SMX_SSD_SHARES_SCORES (ssd->call->dtype)
      || ssd->shape.score_heads < LEAST_SHARING_HEADS)
    return SEQMIX_OK;
  return smx_gpu_ssd_scores (ssd, ssd->args.q, ssd->args.k, false, scores);
}

static seqmix_status
run_scan (const struct smx_gpu_ssd *ssd, const struct segments *segments,
          const struct scan *scan)
{
  struct smx_gpu_ssd_keys readers = smx_gpu_ssd_keys_of (ssd, !scan->reverse);
  struct smx_gpu_ssd_keys writers = smx_gpu_ssd_keys_of (ssd, scan->reverse);
  struct smx_ssd_mma_scan_params p
      = { .shape = ssd->shape,
          .readers = readers.views,
          .writers = writers.views,
          .initial = smx_gpu_view (&scan->initial),
          .final = smx_gpu_view (&scan->final),
          .values = smx_gpu_view (&scan->values),
          .d = smx_gpu_view (ssd->args.d),
          .z = smx_gpu_view (&scan->z),
          .dy = smx_gpu_view (&scan->dy),
          .out = smx_gpu_view (&scan->out),
          .last_grad = smx_gpu_view (&scan->last_grad),
          .between = smx_gpu_offset (&scan->between),
          .gated = smx_gpu_offset (&scan->gated),
          .d_terms = smx_gpu_offset (&scan->d_terms),
          .scores = smx_gpu_offset (&scan->scores),
          .score_width = scan->scores.shape[3],
          .score_stride = scan->scores.strides[1],
          .segment_chunks = segments->chunks,
          .segments_offset = smx_gpu_offset (&segments->states),
          .reverse = scan->reverse,
          .first_pass = true };
  struct smx_launch launch
      = { .kernel = "ssd_mma_states",
          .variant = ssd->rotated,
          .buffers = { &ssd->cuts.table, &ssd->weights, &scan->initial,
                       &segments->states, &scan->values, &ssd->args.phases,
                       writers.rows, writers.bias, &absent, &absent, &absent,
                       &absent, &absent, &absent },
          SMX_PARAMS (p) };
  const seqmix_tensor *for_states[]
      = { &scan->between, &scan->final, &scan->z,
          &scan->dy,      &scan->gated, &scan->d_terms };
  const seqmix_tensor *for_outputs[]
      = { readers.rows,     readers.bias, ssd->args.d,
          &scan->last_grad, &scan->out,   &scan->scores };
  const int for_first_pass = 8;
  int64_t groups
      = smx_product (p.shape.H, smx_ceil_div (p.shape.P, SMX_MMA_CHUNK));
  if (smx_present (&segments->states))
    SMX_TRY (smx_gpu_mma_launch (ssd->gpu, ssd->call, &launch,
                                 smx_product (segments->count - 1, groups)));
  p.first_pass = false;
  memcpy (launch.buffers + for_first_pass, for_states, sizeof for_states);
  if (smx_present (&scan->out))
    {
      launch.kernel = "ssd_mma_scan";
      memcpy (launch.buffers + for_first_pass + SMX_COUNT_OF (for_states),
              for_outputs, sizeof for_outputs);
    }
  return smx_gpu_mma_launch (ssd->gpu, ssd->call, &launch,
                             smx_product (segments->count, groups));
}

seqmix_status
smx_gpu_ssd_mma_forward (const struct smx_gpu_ssd *ssd)
{
  const struct smx_gpu_ssd_tensors *args = &ssd->args;
  struct segments segments = take_segments (ssd);
  struct scan scan = { .initial = *args->state_in,
                       .final = *args->state_out,
                       .values = *args->x,
                       .out = *args->y,
                       .z = *args->z };
  SMX_TRY (share_scores (ssd, &scan.scores));
  SMX_TRY (smx_gpu_ssd_cumsum (ssd));
  return run_scan (ssd, &segments, &scan);
}

struct backward
{
  const struct smx_gpu_ssd *ssd;
  const struct smx_gpu_ssd_tensors *grads;
  struct smx_ssd_slices slices;
  seqmix_tensor dy; /* after the gate */
  seqmix_tensor states, state_grads, score_grads, weight_grads;
  seqmix_tensor terms;
  struct smx_ssd_key_terms offsets;
};

/* Dense, in the type that cl/ssd/fragments.h keeps.  */
static seqmix_tensor
take_kept (struct smx_call *call, const int64_t *shape)
{
  seqmix_tensor tensor = smx_take (
      &call->scratch, call->dtype == SEQMIX_BF16 ? SEQMIX_BF16 : SEQMIX_F32, 4,
      shape);
  return smx_elements (&tensor) ? tensor : absent;
}

/* Keeps the states and their gradients, and writes dx and the gradients of z,
   d and the first state.  */
static seqmix_status
scan_both_ways (struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_gpu_ssd_tensors *args = &ssd->args, *grads = pass->grads;
  const struct smx_ssd_shape *shape = &ssd->shape;
  const int64_t states[] = { shape->chunks.count - shape->chunks.sequences,
                             shape->H, shape->P, shape->N };
  pass->states = take_kept (ssd->call, states);
  pass->state_grads = take_kept (ssd->call, states);
  struct segments segments = take_segments (ssd);
  struct scan forward = { .initial = *args->state_in,
                          .between = pass->states,
                          .final = *args->state_out,
                          .values = *args->x,
                          .z = *args->z };
  /* Without its own, dy is the gate's zeros.  */
  bool has_dy = smx_present (grads->y);
  if (smx_present (args->z) || !has_dy)
    forward.gated = take_kept (ssd->call, args->x->shape);
  if (smx_present (grads->d))
    forward.d_terms
        = SMX_TAKE_WIDE (ssd->call, segments.count, shape->H, shape->P);
  if (smx_present (args->z) || smx_present (grads->d))
    forward.dy = *grads->y;
  if (has_dy)
    forward.out = *grads->z;
  else
    SMX_TRY (smx_gpu_assign (ssd->gpu, ssd->call, grads->z, &absent, false));
  SMX_TRY (share_scores (ssd, &forward.scores));
  SMX_TRY (run_scan (ssd, &segments, &forward));
  SMX_TRY (
      smx_gpu_ssd_sum_d (ssd, grads->d, &forward.d_terms, segments.count));
  pass->dy = smx_present (&forward.gated) ? forward.gated : *grads->y;
  return run_scan (ssd, &segments,
                   &(struct scan){ .reverse = true,
                                   .initial = *grads->state_out,
                                   .between = pass->state_grads,
                                   .final = *grads->state_in,
                                   .values = pass->dy,
                                   .out = *grads->x,
                                   .scores = forward.scores,
                                   .last_grad = grads->last_x });
}

static seqmix_status
find_score_grads (struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_gpu_ssd_tensors *args = &ssd->args;
  const struct smx_sizes *sizes = &ssd->call->sizes;
  pass->score_grads = take_kept (
      ssd->call, (int64_t[]){ sizes->B, sizes->T,
                              ssd->rotated ? sizes->H : pass->slices.count,
                              SMX_MMA_CHUNK });
  pass->weight_grads
      = smx_gpu_ssd_take_by_head (ssd->call, SMX_SSD_WEIGHT_GRADS);
  struct smx_ssd_score_grad_params p
      = { .shape = ssd->shape,
          .slices = pass->slices,
          .q = smx_gpu_ssd_keys_of (ssd, true).views,
          .k = smx_gpu_ssd_keys_of (ssd, false).views,
          .x = smx_gpu_view (args->x),
          .dy = smx_gpu_view (&pass->dy),
          .grads = smx_gpu_view (&pass->weight_grads),
          .score_grads = smx_gpu_offset (&pass->score_grads) };
  struct smx_launch launch
      = { .kernel = "ssd_score_grads",
          .variant = ssd->rotated,
          .buffers = { &ssd->cuts.table, &ssd->weights, &args->phases, args->q,
                       &args->q_bias, args->k, &args->k_bias, args->x,
                       &pass->dy, &pass->score_grads, &pass->weight_grads },
          SMX_PARAMS (p) };
  return smx_gpu_mma_launch (
      ssd->gpu, ssd->call, &launch,
      smx_product (p.shape.chunks.count, p.slices.count));
}

static void
take_terms (struct backward *pass)
{
  const struct smx_ssd_shape *shape = &pass->ssd->shape;
  int64_t places = smx_product (shape->chunks.count, shape->H);
  int64_t dots = smx_ceil_div (shape->N, SMX_SSD_KEY_COLUMNS) * SMX_SSD_DOTS
                 * SMX_MMA_CHUNK;
  int64_t bias = pass->ssd->rotated ? shape->N : 0;
  pass->terms
      = SMX_TAKE_WIDE (pass->ssd->call, smx_product (places, dots + 2 * bias));
  uint64_t first = (uint64_t)smx_gpu_offset (&pass->terms);
  /* Unsigned, since a call that is only measured may be of any size.  */
  pass->offsets = (struct smx_ssd_key_terms){
    (int64_t)first, (int64_t)(first + (uint64_t)places * (uint64_t)dots),
    (int64_t)(first + (uint64_t)places * (uint64_t)(dots + bias))
  };
}

/* Adds up the slices' PARTS of GRAD, and the chunks' terms of BIAS_GRAD, which
   lie at OFFSET.  */
static seqmix_status
sum_key_grads (const struct backward *pass, const seqmix_tensor *grad,
               const seqmix_tensor *parts, const seqmix_tensor *bias_grad,
               int64_t offset)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_ssd_shape *shape = &ssd->shape;
  seqmix_tensor terms = pass->terms;
  if (!ssd->call->measuring)
    terms.offset = offset * smx_dtype_size (terms.dtype);
  SMX_TRY (smx_gpu_sum (ssd->gpu, ssd->call, bias_grad, &terms,
                        shape->chunks.count, shape->H * shape->N));
  return pass->slices.in_group == 1
             ? SEQMIX_OK
             : smx_gpu_sum (ssd->gpu, ssd->call, grad, parts,
                            pass->slices.in_group, shape->N);
}

/* Where ssd_chunk_grads puts GRAD, or the slices' parts of it.  */
static seqmix_tensor
take_parts (const struct backward *pass, const seqmix_tensor *grad)
{
  const struct smx_sizes *sizes = &pass->ssd->call->sizes;
  return pass->slices.in_group == 1 || !smx_present (grad)
             ? *grad
             : SMX_TAKE_WIDE (pass->ssd->call, sizes->B, sizes->T,
                              pass->slices.count, sizes->N);
}

static seqmix_status
find_chunk_grads (struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  const struct smx_gpu_ssd_tensors *args = &ssd->args, *grads = pass->grads;
  seqmix_tensor dq = take_parts (pass, grads->q);
  seqmix_tensor dk = take_parts (pass, grads->k);
  take_terms (pass);
  struct smx_ssd_chunk_grad_params p
      = { .shape = ssd->shape,
          .slices = pass->slices,
          .q = smx_gpu_ssd_keys_of (ssd, true).views,
          .k = smx_gpu_ssd_keys_of (ssd, false).views,
          .x = smx_gpu_view (args->x),
          .dy = smx_gpu_view (&pass->dy),
          .initial = smx_gpu_view (args->state_in),
          .final_grad = smx_gpu_view (grads->state_out),
          .last_grad = smx_gpu_view (&grads->last_k),
          .dq = smx_gpu_view (&dq),
          .dk = smx_gpu_view (&dk),
          .score_grads = smx_gpu_offset (&pass->score_grads),
          .between = smx_gpu_offset (&pass->states),
          .between_grads = smx_gpu_offset (&pass->state_grads),
          .phase_grads = smx_gpu_offset (&grads->phases),
          .terms = pass->offsets };
  struct smx_launch launch
      = { .kernel = "ssd_chunk_grads",
          .variant = ssd->rotated,
          .buffers
          = { &ssd->cuts.table, &ssd->weights, &args->phases, args->q,
              &args->q_bias, args->k, &args->k_bias, args->x, &pass->dy,
              &pass->score_grads, args->state_in, &pass->states,
              grads->state_out, &pass->state_grads, &grads->last_k, &dq, &dk,
              &grads->phases, &pass->terms },
          SMX_PARAMS (p) };
  int64_t each
      = smx_ceil_div (p.shape.N, SMX_SSD_KEY_COLUMNS) * p.slices.count;
  SMX_TRY (smx_gpu_mma_launch (ssd->gpu, ssd->call, &launch,
                               smx_product (p.shape.chunks.count, each)));
  SMX_TRY (
      sum_key_grads (pass, grads->q, &dq, &grads->q_bias, p.terms.q_bias));
  return sum_key_grads (pass, grads->k, &dk, &grads->k_bias, p.terms.k_bias);
}

/* Finishes the gradients of the weights.  */
static seqmix_status
add_terms (const struct backward *pass)
{
  const struct smx_gpu_ssd *ssd = pass->ssd;
  struct smx_ssd_term_params p = { .shape = ssd->shape,
                                   .grads = smx_gpu_view (&pass->weight_grads),
                                   .dots = pass->offsets.dots };
  struct smx_launch launch
      = { .kernel = "ssd_state_terms",
          .buffers = { &ssd->cuts.table, &ssd->weights, &pass->terms,
                       &pass->weight_grads },
          SMX_PARAMS (p) };
  return smx_gpu_ssd_launch (ssd, &launch, p.shape.H);
}

seqmix_status
smx_gpu_ssd_mma_backward (const struct smx_gpu_ssd *ssd,
                          const struct smx_gpu_ssd_tensors *grads,
                          seqmix_tensor *weight_grads)
{
  int64_t group_heads = ssd->shape.group_heads;
  int64_t most = SMX_SSD_MOST_SLICE_HEADS;
  if (smx_product (ssd->shape.chunks.count, ssd->shape.H) / most
      < ENOUGH_SLICES * ssd->gpu->limits.compute_units)
    most /= 2;
  int64_t in_group = smx_ceil_div (group_heads, most);
  struct backward pass
      = { .ssd = ssd,
          .grads = grads,
          .slices = { ssd->shape.H / group_heads * in_group, in_group,
                      smx_ceil_div (group_heads, in_group) } };
  SMX_TRY (smx_gpu_ssd_cumsum (ssd));
  SMX_TRY (scan_both_ways (&pass));
  SMX_TRY (find_score_grads (&pass));
  SMX_TRY (find_chunk_grads (&pass));
  *weight_grads = pass.weight_grads;
  return add_terms (&pass);
}
