/* clip and adamw, as primitives.h defines them.  An item is a run of the flat
   arrays.  */

#ifndef SMX_CPU_TRAINING_OPTIMIZER_H
#define SMX_CPU_TRAINING_OPTIMIZER_H

#include "cpu/common/tiles.h"

enum
{
  OPTIMIZER_RUN = 4096
};

struct clip
{
  struct smx_row gradient;
  struct smx_parts parts;
  double *squares; /* for each part */
  real factor;
};

/* In double, where the square of no float overflows.  */
static void
clip_measure (const void *data, int64_t first, int64_t end,
              struct smx_scratch *scratch)
{
  (void)scratch;
  typedef double doubles __attribute__ ((vector_size (LANE_COUNT * 8)));
  const struct clip *job = data;
  for (int64_t part = first; part < end; part++)
    {
      int64_t stop = smx_part_end (&job->parts, part);
      doubles sums = { 0 };
      for (int64_t i = part * job->parts.each; i < stop; i += LANES)
        {
          doubles value = __builtin_convertvector(
              fetch (job->gradient, i, stop), doubles);
          sums += value * value;
        }
      job->squares[part] = 0;
      for (int i = 0; i < LANES; i++)
        job->squares[part] += sums[i];
    }
}

static void
clip_scale (const void *data, int64_t first, int64_t end,
            struct smx_scratch *scratch)
{
  (void)scratch;
  const struct clip *job = data;
  int64_t stop = smx_part_end (&job->parts, end - 1);
  for (int64_t i = first * job->parts.each; i < stop; i += LANES)
    deposit (job->gradient, i, stop,
             job->factor > 0 ? job->factor * fetch (job->gradient, i, stop)
                             : splat (0));
}

/* For doubles whose squares overflow.  */
static double
slow_norm (struct smx_row row, int64_t count)
{
  double norm = 0;
  for (int64_t i = 0; i < count && isfinite (norm); i++)
    norm = hypot (norm, first_of (row_from (row, i)));
  return norm;
}

static struct smx_loop
clip_loop (const struct smx_device *device, const struct clip *job,
           const seqmix_tensor *values)
{
  struct smx_loop loop
      = smx_plan_loop (device, job->parts.count,
                       (double)values->shape[0] * SMX_ELEMENT_WORK / 2);
  loop.keep_denormals = true;
  return loop;
}

static void
smx_cpu_clip (const struct smx_device *device, struct smx_call *call)
{
  const smx_clip_args *args = call->args;
  const seqmix_tensor *measured
      = smx_present (&args->measured) ? &args->measured : &args->gradient;
  struct clip job
      = { .gradient = row_of (measured, 0, 0, 0, 0),
          .parts = smx_parts_of (measured->shape[0], OPTIMIZER_RUN) };
  seqmix_tensor squares
      = smx_take (&call->scratch, SEQMIX_F64, 1, &job.parts.count);
  if (call->measuring)
    return;
  job.squares = smx_data (&squares);
  struct smx_loop loop = clip_loop (device, &job, measured);
  smx_parallel_for (&loop, clip_measure, &job);

  double sum = 0;
  for (int64_t part = 0; part < job.parts.count; part++)
    sum += job.squares[part];
  double norm = isinf (sum) ? slow_norm (job.gradient, measured->shape[0])
                            : sqrt (sum);
  if (smx_present (&args->norm))
    smx_store (smx_data (&args->norm), args->norm.dtype, 0, norm);
  if (smx_present (&args->not_finite) && !isfinite (norm))
    smx_store (smx_data (&args->not_finite), args->not_finite.dtype, 0, 1);
  if (args->measure_only || (isfinite (norm) && norm <= args->max_norm))
    return;
  job.factor = isfinite (norm) ? (real)(args->max_norm / norm) : 0;
  job.gradient = row_of (&args->gradient, 0, 0, 0, 0);
  job.parts = smx_parts_of (call->sizes.C, OPTIMIZER_RUN);
  loop = clip_loop (device, &job, &args->gradient);
  smx_parallel_for (&loop, clip_scale, &job);
}

static void
adamw_range (const smx_adamw_args *args, int64_t first, int64_t end,
             real weight_decay)
{
  struct smx_row parameters = row_of (&args->parameter, 0, 0, 0, 0);
  struct smx_row gradients = row_of (&args->gradient, 0, 0, 0, 0);
  struct smx_row means = row_of (&args->mean, 0, 0, 0, 0);
  struct smx_row squares = row_of (&args->square, 0, 0, 0, 0);
  real beta1 = (real)args->beta1, rest1 = (real)(1 - args->beta1);
  real beta2 = (real)args->beta2, rest2 = (real)(1 - args->beta2);
  real unbias1 = (real)(1 / (1 - pow (args->beta1, (double)args->step)));
  real unbias2 = (real)(1 / (1 - pow (args->beta2, (double)args->step)));
  real rate = (real)args->learning_rate, eps = (real)args->eps;
  for (int64_t i = first; i < end; i += LANES)
    {
      vec gradient = fetch (gradients, i, end);
      vec parameter = fetch (parameters, i, end);
      vec mean = beta1 * fetch (means, i, end) + rest1 * gradient;
      vec square
          = beta2 * fetch (squares, i, end) + rest2 * gradient * gradient;
      vec direction = mean * unbias1 / (square_root (square * unbias2) + eps);
      deposit (means, i, end, mean);
      deposit (squares, i, end, square);
      deposit (parameters, i, end,
               parameter - rate * (weight_decay * parameter + direction));
    }
}

static void
adamw_task (const void *data, int64_t first, int64_t end,
            struct smx_scratch *scratch)
{
  (void)scratch;
  const struct smx_call *call = data;
  const smx_adamw_args *args = call->args;
  int64_t start = first * OPTIMIZER_RUN;
  int64_t stop = smx_min (end * OPTIMIZER_RUN, call->sizes.C);
  adamw_range (args, start, smx_min (stop, args->decayed),
               (real)args->weight_decay);
  adamw_range (args, smx_max (start, args->decayed), stop, 0);
}

static void
smx_cpu_adamw (const struct smx_device *device, struct smx_call *call)
{
  struct smx_loop loop
      = smx_plan_loop (device, smx_ceil_div (call->sizes.C, OPTIMIZER_RUN),
                       (double)call->sizes.C * 2 * SMX_ELEMENT_WORK);
  if (!call->measuring)
    smx_parallel_for (&loop, adamw_task, call);
}

#endif
