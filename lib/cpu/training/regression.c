/* The regression losses, in double precision.  They are a sliver of any
   model's work, and often have one channel, so they use no vectors.  An item
   is a run of tokens.  */

#include "operators/regression.h"
#include "cpu/cpu.h"

struct total
{
  double terms, count;
};

/* With its derivatives.  The error is target - prediction.  */
struct term
{
  double value, by_error, by_parameter;
};

struct loss
{
  const struct smx_sizes *sizes;
  struct term (*term_of) (double error, double parameter);
  struct smx_regression args, grads;
  struct smx_parts tokens;
  struct total *totals; /* for each part; null while writing gradients */
  double d_term;        /* the gradient of a weighted term */
};

static int64_t
position (const seqmix_tensor *tensor, const int64_t index[3])
{
  return index[0] * tensor->strides[0] + index[1] * tensor->strides[1]
         + index[2] * tensor->strides[2];
}

/* OTHERWISE stands for an absent tensor.  */
static double
get (const seqmix_tensor *tensor, const int64_t index[3], double otherwise)
{
  const void *data = smx_data (tensor);
  return data ? smx_load (data, tensor->dtype, position (tensor, index))
              : otherwise;
}

static void
put (const seqmix_tensor *tensor, const int64_t index[3], double value)
{
  void *data = smx_data (tensor);
  if (data)
    smx_store (data, tensor->dtype, position (tensor, index), value);
}

static void
visit_token (const struct loss *loss, int64_t token, struct total *total)
{
  const struct smx_regression *args = &loss->args, *grads = &loss->grads;
  for (int64_t index[] = { token / loss->sizes->T, token % loss->sizes->T, 0 };
       index[2] < loss->sizes->C; index[2]++)
    {
      double target = get (&args->target, index, 0), weight = 0, d_term = 0;
      struct term term = { 0 };
      if (!isnan (target))
        {
          term = loss->term_of (target - get (&args->prediction, index, 0),
                                get (&args->parameter, index, args->level));
          weight = get (&args->weight, index, 1);
          d_term = loss->d_term;
          total->terms += weight * term.value;
          total->count++;
        }
      if (loss->totals)
        continue;
      put (&grads->prediction, index, 0 - d_term * weight * term.by_error);
      put (&grads->target, index, d_term * weight * term.by_error);
      put (&grads->parameter, index, d_term * weight * term.by_parameter);
      put (&grads->weight, index, d_term * term.value);
    }
}

static void
visit_parts (const void *job, int64_t first, int64_t end,
             struct smx_scratch *scratch)
{
  (void)scratch;
  const struct loss *loss = job;
  for (int64_t part = first; part < end; part++)
    {
      struct total total = { 0, 0 };
      for (int64_t token = part * loss->tokens.each;
           token < smx_part_end (&loss->tokens, part); token++)
        visit_token (loss, token, &total);
      if (loss->totals)
        loss->totals[part] = total;
    }
}

static void
run (const struct smx_device *device, struct smx_call *call,
     struct term (*term_of) (double, double))
{
  struct loss loss = { &call->sizes, term_of,
                       .args = smx_regression_of (call->op, call->args),
                       .grads = smx_regression_of (call->op, call->grads) };
  const struct smx_regression *args = &loss.args;
  loss.tokens = smx_parts_of (call->sizes.B * call->sizes.T, 256);
  seqmix_tensor totals = smx_take (&call->scratch, SEQMIX_F64, 2,
                                   (int64_t[]){ loss.tokens.count, 2 });
  call->path = "scalar";
  if (call->measuring)
    return;
  struct smx_loop loop = smx_plan_loop (device, loss.tokens.count,
                                        (double)smx_elements (&args->target)
                                            * 8 * SMX_ELEMENT_WORK);
  loop.keep_denormals = true;
  loss.totals = smx_data (&totals);
  smx_parallel_for (&loop, visit_parts, &loss);

  struct total all = { 0, 0 };
  for (int64_t part = 0; part < loss.tokens.count; part++)
    {
      all.terms += loss.totals[part].terms;
      all.count += loss.totals[part].count;
    }
  const int64_t origin[3] = { 0 };
  double count = fmax (all.count, 1);
  if (!call->grads)
    {
      put (&args->loss, origin, all.terms / count);
      return;
    }
  loss.d_term = get (&loss.grads.loss, origin, 0) / count;
  loss.totals = NULL;
  smx_parallel_for (&loop, visit_parts, &loss);
}

static struct term
squared_term (double error, double unused)
{
  (void)unused;
  return (struct term){ error * error, 2 * error, 0 };
}

static struct term
gaussian_term (double error, double log_scale)
{
  const double log_sqrt_2_pi = 0.91893853320467274;
  double precision = exp (-log_scale), z = error * precision;
  return (struct term){ log_sqrt_2_pi + log_scale + z * z / 2, z * precision,
                        1 - z * z };
}

static struct term
quantile_term (double error, double level)
{
  double slope = level - (error < 0);
  return (struct term){ slope * error,
                        error == 0 || isnan (error) ? error : slope, error };
}

void
smx_cpu_squared_error (const struct smx_device *device, struct smx_call *call)
{
  run (device, call, squared_term);
}

void
smx_cpu_gaussian_nll (const struct smx_device *device, struct smx_call *call)
{
  run (device, call, gaussian_term);
}

void
smx_cpu_quantile_loss (const struct smx_device *device, struct smx_call *call)
{
  run (device, call, quantile_term);
}
