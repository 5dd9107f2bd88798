/* isotropic_gain.  Nearly all the work is each token's contraction, the mean
   of its squared decays; the filter after it has one number for its state.  An
   item is one head of one sequence.  */

#ifndef SMX_CPU_KALMAN_ISOTROPIC_GAIN_H
#define SMX_CPU_KALMAN_ISOTROPIC_GAIN_H

#include "cpu/common/functions.h"
#include "cpu/common/sums.h"

struct isotropic_job
{
  const struct smx_call *call;
  real information, r_min; /* the first is info_scale / K */
  /* Backward, each item's part of the gradients of dt_bias, and in two more
     columns, of a_log and precision.  */
  struct tile parts;
};

struct isotropic_head
{
  const struct isotropic_job *job;
  const seqmix_isotropic_gain_args *args, *grads;
  struct smx_sequence tokens;
  int64_t h, K;
  real rate, *bias; /* exp (a_log) and dt_bias */
  /* Backward, for each token: the variance before it, and its contraction.  */
  real *variances, *contractions;
};

/* The head's tokens in a tensor [B,T,H].  */
static struct smx_row
isotropic_column (const struct isotropic_head *head,
                  const seqmix_tensor *tensor)
{
  return row_of (tensor, 1, head->tokens.batch, head->tokens.start, head->h);
}

/* Token T's row in one that is [B,T,H,K].  */
INLINE struct smx_row
isotropic_row (const struct isotropic_head *head, const seqmix_tensor *tensor,
               int64_t t)
{
  return row_of (tensor, 3, head->tokens.batch, head->tokens.start + t,
                 head->h);
}

INLINE vec
isotropic_log_decay (const struct isotropic_head *head, vec raw)
{
  return at_least (-head->rate * softplus (raw), -REAL_MAX / 2);
}

static real
isotropic_contraction (const struct isotropic_head *head, int64_t t)
{
  struct smx_row row = isotropic_row (head, &head->args->retention, t);
  vec sum = { 0 };
  for (int64_t i = 0, K = head->K; i < K; i += LANES)
    {
      vec raw = fetch (row, i, K) + load (head->bias + i);
      sum += only (first_lanes (K - i),
                   exponential (2 * isotropic_log_decay (head, raw)));
    }
  return sum_lanes (sum) / (real)head->K;
}

/* Of LANES tokens.  */
struct isotropic_noises
{
  vec omega, r;
};

static struct isotropic_noises
isotropic_noises_at (const struct isotropic_head *head, int64_t t)
{
  const seqmix_isotropic_gain_args *args = head->args;
  int64_t length = head->tokens.length;
  vec omega = fetch (isotropic_column (head, &args->omega), t, length);
  vec r = fetch (isotropic_column (head, &args->r), t, length);
  return (struct isotropic_noises){ (real)args->omega_min + softplus (omega),
                                    head->job->r_min + softplus (r) };
}

/* Returns the VARIANCE after the tokens.  */
static real
isotropic_filter (const struct isotropic_head *head, real variance)
{
  for (int64_t t = 0, length = head->tokens.length; t < length; t += LANES)
    {
      struct isotropic_noises noises = isotropic_noises_at (head, t);
      vec prior = { 0 };
      for (int64_t i = 0; i < smx_min (LANES, length - t); i++)
        {
          real contraction = isotropic_contraction (head, t + i);
          if (head->grads)
            {
              head->variances[t + i] = variance;
              head->contractions[t + i] = contraction;
            }
          prior[i] = contraction * variance + noises.omega[i];
          variance = prior[i]
                     * (noises.r[i]
                        / (noises.r[i] + head->job->information * prior[i]));
        }
      deposit (isotropic_column (head, &head->args->beta), t, length,
               prior / (noises.r + prior));
    }
  return variance;
}

/* Writes token T's gradient of retention, and adds to DBIAS.  Returns its term
   of that of a_log.  */
static real
isotropic_through_decays (const struct isotropic_head *head, int64_t t,
                          real dcontraction, real *dbias)
{
  struct smx_row row = isotropic_row (head, &head->args->retention, t);
  struct smx_row drow = isotropic_row (head, &head->grads->retention, t);
  vec da_log = { 0 };
  for (int64_t i = 0, K = head->K; i < K; i += LANES)
    {
      vec raw = fetch (row, i, K) + load (head->bias + i);
      vec g = isotropic_log_decay (head, raw);
      vec dg = only (first_lanes (K - i),
                     2 * dcontraction / (real)K * exponential (2 * g));
      vec draw = -dg * (head->rate * sigmoid (raw));
      deposit (drow, i, K, draw);
      add_to (dbias + i, draw);
      da_log += dg * g;
    }
  return sum_lanes (da_log);
}

/* Returns the gradient of the first variance, given that of the last.  */
static real
isotropic_filter_backward (const struct isotropic_head *head, real dvariance,
                           real *part)
{
  const seqmix_isotropic_gain_args *args = head->args, *grads = head->grads;
  int64_t length = head->tokens.length;
  real information = head->job->information;
  for (int64_t t = padded (length) - LANES; t >= 0; t -= LANES)
    {
      struct isotropic_noises noises = isotropic_noises_at (head, t);
      vec contraction = fetch (as_row (head->contractions), t, length);
      vec variance = fetch (as_row (head->variances), t, length);
      vec prior = contraction * variance + noises.omega;
      vec sum = noises.r + prior, scaled_sum = noises.r + information * prior;
      vec dsum
          = fetch (isotropic_column (head, &grads->beta), t, length) / sum;
      vec kept = noises.r / scaled_sum, lost = prior / scaled_sum;
      vec dprior = dsum * (noises.r / sum), dr = -dsum * (prior / sum);
      real da_log = 0;
      for (int64_t i = smx_min (LANES, length - t) - 1; i >= 0; i--)
        {
          dprior[i] += dvariance * kept[i] * kept[i];
          dr[i] += dvariance * (information * lost[i]) * lost[i];
          dvariance = dprior[i] * contraction[i];
          da_log += isotropic_through_decays (head, t + i,
                                              dprior[i] * variance[i], part);
        }
      part[padded (head->K)] += da_log;
      deposit (isotropic_column (head, &grads->omega), t, length,
               dprior
                   * sigmoid (fetch (isotropic_column (head, &args->omega), t,
                                     length)));
      deposit (
          isotropic_column (head, &grads->r), t, length,
          dr * sigmoid (fetch (isotropic_column (head, &args->r), t, length)));
    }
  return dvariance;
}

static void
isotropic_item (struct isotropic_head *head, int64_t item)
{
  const struct smx_call *call = head->job->call;
  const seqmix_isotropic_gain_args *args = head->args, *grads = head->grads;
  int64_t s = item / call->sizes.H, h = item % call->sizes.H;
  head->h = h;
  head->tokens = smx_sequence_of (call, s);
  head->rate
      = exponential (splat (first_of (row_of (&args->a_log, 0, h, 0, 0))))[0];
  load_row (head->bias, row_of (&args->dt_bias, 1, h, 0, 0), head->K);
  vec precision = splat (first_of (row_of (&args->precision, 0, h, 0, 0)));
  real given
      = first_of (state_row (&args->variance_in, 1, slot_of (call, s), h, 0));
  bool is_empty = head->tokens.length == 0, is_new = given == 0 && !is_empty;
  real first = is_new ? 1 / ((real)0.1 + softplus (precision)[0]) : given;
  vec last = splat (isotropic_filter (head, first));
  deposit (state_row (&args->variance_out, 1, slot_of (call, s), h, 0), 0, 1,
           is_empty ? last : at_least (last, FLT_MIN));
  if (!grads)
    return;
  real *part = at (head->job->parts, item);
  clear_tile (tile_from (head->job->parts, item), 1);
  real dfirst = isotropic_filter_backward (
      head, first_of (row_of (&grads->variance_out, 1, s, h, 0)), part);
  deposit (row_of (&grads->variance_in, 1, s, h, 0), 0, 1,
           splat (is_new ? 0 : dfirst));
  if (is_new)
    part[padded (head->K) + 1]
        = -dfirst * first * first * sigmoid (precision)[0];
}

static void
isotropic_task (const void *data, int64_t first, int64_t end,
                struct smx_scratch *scratch)
{
  const struct isotropic_job *job = data;
  const struct smx_call *call = job->call;
  struct isotropic_head head = {
    .job = job, .args = call->args, .grads = call->grads, .K = call->sizes.K
  };
  head.bias = take_reals (scratch, head.K);
  head.variances = take_reals (scratch, call->grads ? call->sizes.T : 0);
  head.contractions = take_reals (scratch, call->grads ? call->sizes.T : 0);
  for (int64_t item = first; item < end; item++)
    isotropic_item (&head, item);
}

static void
smx_cpu_isotropic_gain (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_isotropic_gain_args *args = call->args, *grads = call->grads;
  const struct smx_sizes *sizes = &call->sizes;
  int64_t H = sizes->H, K = sizes->K, items = smx_product (sizes->S, H);
  struct isotropic_job job
      = { .call = call,
          .information
          = (real)(smx_info_scale (args->info_scale, sizes) / (double)K),
          .r_min = (real)smx_least_r (args->r_min, call->dtype),
          .parts
          = take_tile (&call->scratch, grads ? items : 0, padded (K) + 2) };
  struct smx_loop loop = smx_plan_loop (device, items,
                                        (double)smx_elements (&args->retention)
                                            * 4 * SMX_ELEMENT_WORK);
  smx_take_loop_scratch (&loop, call, isotropic_task, &job);
  if (call->measuring)
    return;
  smx_parallel_for (&loop, isotropic_task, &job);
  for (int64_t h = 0; grads && h < H; h++)
    {
      const struct smx_row totals[]
          = { row_of (&grads->dt_bias, 1, h, 0, 0),
              row_of (&grads->a_log, 0, h, 0, 0),
              row_of (&grads->precision, 0, h, 0, 0) };
      for (int i = 0; i < 3; i++)
        sum_rows (totals[i],
                  (struct grid){ as_row (at (job.parts, h)
                                         + (i ? padded (K) + i - 1 : 0)),
                                 H * job.parts.pitch },
                  sizes->S, i ? 1 : K, false);
    }
}

#endif
