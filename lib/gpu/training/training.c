/* Plans the small operators that training needs.  Sums are split by shape
   alone and added in a fixed order, and their results stay on the device.  */

#include "gpu/common/planning.h"
#include "operators/regression.h"

#include "cl/training/params.h"

enum
{
  MOST_PARTS = 1024,
  ELEMENTS_PER_ITEM = 8, /* before a sum takes another work-group */
  MOST_COLUMN_PARTS = 256,
  LEAST_PART_ROWS = 32
};

static int64_t
group_size (const struct smx_gpu *gpu)
{
  return smx_gpu_group_size (gpu, SMX_MAX_GROUP_SIZE);
}

/* The work-groups that share a sum over ELEMENTS.  */
static int64_t
parts_of (const struct smx_gpu *gpu, int64_t elements)
{
  return smx_min (
      smx_ceil_div (elements, group_size (gpu) * ELEMENTS_PER_ITEM),
      MOST_PARTS);
}

static seqmix_tensor
take_sums (struct smx_call *call, int64_t rows, int64_t columns)
{
  return smx_take (&call->scratch, smx_wide_dtype (call->dtype), 2,
                   (int64_t[]){ rows, columns });
}

static seqmix_status
launch (struct smx_gpu *gpu, const struct smx_call *call,
        struct smx_launch what, const void *params, size_t params_size)
{
  what.dtype = call->dtype;
  what.group_size = group_size (gpu);
  what.params = params;
  what.params_size = params_size;
  return smx_gpu_launch (gpu, call, &what);
}

/* The rest are the buffers.  */
#define LAUNCH(name, count, params, ...)                                      \
  launch (gpu, call,                                                          \
          (struct smx_launch){ .kernel = (name),                              \
                               .groups = (count),                             \
                               .buffers = { __VA_ARGS__ } },                  \
          &(params), sizeof (params))

static seqmix_status
regression (struct smx_gpu *gpu, struct smx_call *call, int term)
{
  struct smx_regression args = smx_regression_of (call->op, call->args);
  struct smx_regression grads = smx_regression_of (call->op, call->grads);
  int64_t elements = smx_elements (&args.prediction);
  int64_t parts = parts_of (gpu, elements);
  seqmix_tensor partial = take_sums (call, 2, parts);
  struct smx_regression_params p
      = { .prediction = smx_gpu_view (&args.prediction),
          .target = smx_gpu_view (&args.target),
          .parameter = smx_gpu_view (&args.parameter),
          .weight = smx_gpu_view (&args.weight),
          .loss = smx_gpu_view (call->grads ? &grads.loss : &args.loss),
          .dprediction = smx_gpu_view (&grads.prediction),
          .dtarget = smx_gpu_view (&grads.target),
          .dparameter = smx_gpu_view (&grads.parameter),
          .dweight = smx_gpu_view (&grads.weight),
          .T = call->sizes.T,
          .C = call->sizes.C,
          .elements = elements,
          .partial = smx_gpu_offset (&partial),
          .parts = parts,
          .term = term,
          .level = smx_gpu_real (call->dtype, args.level) };
  SMX_TRY (LAUNCH ("regression_partial", parts, p, &args.prediction,
                   &args.target, &args.parameter, &args.weight, &partial));
  if (!call->grads)
    return LAUNCH ("regression_loss", 1, p, &partial, &args.loss);
  return LAUNCH ("regression_backward", parts, p, &args.prediction,
                 &args.target, &args.parameter, &args.weight, &partial,
                 &grads.loss, &grads.prediction, &grads.target,
                 &grads.parameter, &grads.weight);
}

seqmix_status
smx_gpu_squared_error (struct smx_gpu *gpu, struct smx_call *call)
{
  return regression (gpu, call, SMX_SQUARED_TERM);
}

seqmix_status
smx_gpu_gaussian_nll (struct smx_gpu *gpu, struct smx_call *call)
{
  return regression (gpu, call, SMX_GAUSSIAN_TERM);
}

seqmix_status
smx_gpu_quantile_loss (struct smx_gpu *gpu, struct smx_call *call)
{
  return regression (gpu, call, SMX_QUANTILE_TERM);
}

seqmix_status
smx_gpu_cross_entropy (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_cross_entropy_args *args = call->args, *grads = call->grads;
  const seqmix_tensor absent = { 0 };
  const seqmix_tensor *loss = grads ? &grads->loss : &args->loss;
  const seqmix_tensor *dlogits = grads ? &grads->logits : &absent;
  int64_t tokens = call->sizes.B * call->sizes.T;
  seqmix_tensor terms = take_sums (call, 1, grads ? 1 : tokens);
  struct smx_cross_entropy_params p = { .logits = smx_gpu_view (&args->logits),
                                        .target = smx_gpu_view (&args->target),
                                        .loss = smx_gpu_view (loss),
                                        .dlogits = smx_gpu_view (dlogits),
                                        .T = call->sizes.T,
                                        .C = call->sizes.C,
                                        .tokens = tokens,
                                        .ignore_index = args->ignore_index,
                                        .terms = smx_gpu_offset (&terms),
                                        .backward = grads != NULL };
  if (grads)
    SMX_TRY (LAUNCH ("cross_entropy_mean", 1, p, &args->target, &terms, loss));
  SMX_TRY (LAUNCH ("cross_entropy_tokens", tokens, p, &args->logits,
                   &args->target, &terms, dlogits));
  return grads ? SEQMIX_OK
               : LAUNCH ("cross_entropy_mean", 1, p, &args->target, &terms,
                         loss);
}

seqmix_status
smx_gpu_dropout (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_dropout_args *args = call->args;
  struct smx_dropout_params p
      = { .x = smx_gpu_view (&args->x),
          .counters = smx_gpu_view (&args->counters),
          .T = call->sizes.T,
          .C = call->sizes.C,
          .tokens = call->sizes.B * call->sizes.T,
          .key = (uint64_t)args->key,
          .first = (uint64_t)args->first,
          .threshold = smx_dropout_threshold (args->rate),
          .factor = smx_gpu_real (call->dtype, 1 / (1 - args->rate)) };
  return LAUNCH ("dropout",
                 smx_ceil_div (smx_elements (&args->x), group_size (gpu)), p,
                 &args->x, &args->counters);
}

/* SUM is [parts,C].  */
static seqmix_status
sum_parts (struct smx_gpu *gpu, const struct smx_call *call,
           const seqmix_tensor *x, const seqmix_tensor *sum, bool add)
{
  struct smx_column_sum_params p
      = { .x = smx_gpu_view (x),
          .sum = smx_gpu_view (sum),
          .M = x->shape[0],
          .C = x->shape[1],
          .rows = smx_ceil_div (x->shape[0], sum->shape[0]),
          .parts = sum->shape[0],
          .add = add };
  return LAUNCH ("column_sum", smx_ceil_div (p.parts * p.C, group_size (gpu)),
                 p, x, sum);
}

seqmix_status
smx_gpu_column_sum (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_column_sum_args *args = call->args;
  seqmix_tensor row = args->sum;
  row.rank = 2;
  row.shape[1] = row.shape[0];
  row.strides[1] = row.strides[0];
  row.shape[0] = 1;
  int64_t parts = smx_min (call->sizes.M / LEAST_PART_ROWS, MOST_COLUMN_PARTS);
  if (parts <= 1)
    return sum_parts (gpu, call, &args->x, &row, true);
  seqmix_tensor partial = take_sums (call, parts, call->sizes.C);
  SMX_TRY (sum_parts (gpu, call, &args->x, &partial, false));
  return sum_parts (gpu, call, &partial, &row, true);
}

seqmix_status
smx_gpu_clip (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_clip_args *args = call->args;
  const seqmix_tensor *measured
      = smx_present (&args->measured) ? &args->measured : &args->gradient;
  int64_t parts = parts_of (gpu, measured->shape[0]);
  seqmix_tensor partial = take_sums (call, SMX_CLIP_SCALES, parts);
  struct smx_clip_params p
      = { .gradient = smx_gpu_view (measured),
          .norm = smx_gpu_view (&args->norm),
          .not_finite = smx_gpu_view (&args->not_finite),
          .C = measured->shape[0],
          .measure_only = args->measure_only,
          .partial = smx_gpu_offset (&partial),
          .parts = parts,
          .max_norm = smx_gpu_real (call->dtype, args->max_norm) };
  SMX_TRY (LAUNCH ("clip_partial", parts, p, measured, &partial));
  p.gradient = smx_gpu_view (&args->gradient);
  p.C = call->sizes.C;
  return LAUNCH ("clip_scale", parts_of (gpu, p.C), p, &args->gradient,
                 &partial, &args->norm, &args->not_finite);
}

seqmix_status
smx_gpu_adamw (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_adamw_args *args = call->args;
  seqmix_dtype type = call->dtype;
  double step = (double)args->step;
  struct smx_adamw_params p = {
    .parameter = smx_gpu_view (&args->parameter),
    .gradient = smx_gpu_view (&args->gradient),
    .mean = smx_gpu_view (&args->mean),
    .square = smx_gpu_view (&args->square),
    .C = call->sizes.C,
    .decayed = args->decayed,
    .beta1 = smx_gpu_real (type, args->beta1),
    .rest1 = smx_gpu_real (type, 1 - args->beta1),
    .correction1 = smx_gpu_real (type, 1 / (1 - pow (args->beta1, step))),
    .beta2 = smx_gpu_real (type, args->beta2),
    .rest2 = smx_gpu_real (type, 1 - args->beta2),
    .correction2 = smx_gpu_real (type, 1 / (1 - pow (args->beta2, step))),
    .learning_rate = smx_gpu_real (type, args->learning_rate),
    .eps = smx_gpu_real (type, args->eps),
    .weight_decay = smx_gpu_real (type, args->weight_decay),
  };
  return LAUNCH ("adamw", smx_ceil_div (p.C, group_size (gpu)), p,
                 &args->parameter, &args->gradient, &args->mean,
                 &args->square);
}
