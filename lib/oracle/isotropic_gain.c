/* g        = -exp (a_log) softplus (retention + dt_bias)
   prior    = mean (exp (2 g)) variance + omega_min + softplus (omega)
   noise    = r_min + softplus (r)
   beta     = prior / (noise + prior)
   variance = prior / (1 + info_scale / K prior / noise)

   A first variance of 0 is new, and starts from precision.  So the last is
   raised to FLT_MIN.  */

#include <float.h>

#include "oracle/oracle.h"

struct filter
{
  const seqmix_isotropic_gain_args *args, *grads;
  int64_t K;
  double information, r_min; /* the first is info_scale / K */
  double *variances;         /* [T+1], before each token */
};

struct token
{
  double contraction, prior, noise;
};

/* Of channel I of the token AT.  */
static double
raw_decay (const struct filter *filter, struct index at, int64_t i)
{
  at.on[3] = i;
  return get (&filter->args->retention, at)
         + get (&filter->args->dt_bias, AT (at.on[2], i));
}

static double
rate_at (const struct filter *filter, struct index at)
{
  return fmin (exp (get (&filter->args->a_log, AT (at.on[2]))), DBL_MAX);
}

static struct token
token_at (const struct filter *filter, struct index at, double variance)
{
  const seqmix_isotropic_gain_args *args = filter->args;
  struct token token = { 0 };
  for (int64_t i = 0; i < filter->K; i++)
    token.contraction += exp (-rate_at (filter, at)
                              * softplus (raw_decay (filter, at, i)) * 2)
                         / (double)filter->K;
  token.prior = token.contraction * variance + args->omega_min
                + softplus (get (&args->omega, at));
  token.noise = filter->r_min + softplus (get (&args->r, at));
  return token;
}

static void
decay_backward (const struct filter *filter, struct index at,
                double d_contraction)
{
  double rate = rate_at (filter, at);
  for (int64_t i = 0, h = at.on[2]; i < filter->K; i++)
    {
      double raw = raw_decay (filter, at, i), g = -rate * softplus (raw);
      double d_g = d_contraction * 2 * exp (2 * g) / (double)filter->K;
      at.on[3] = i;
      put (&filter->grads->retention, at, -d_g * rate * sigmoid (raw));
      add (&filter->grads->dt_bias, AT (h, i), -d_g * rate * sigmoid (raw));
      add (&filter->grads->a_log, AT (h), d_g == 0 ? 0 : d_g * g);
    }
}

/* Returns the gradient of the VARIANCE before the token.  */
static double
token_backward (const struct filter *filter, struct index at, double variance,
                double d_variance)
{
  const seqmix_isotropic_gain_args *args = filter->args;
  struct token token = token_at (filter, at, variance);
  double sum = token.noise + token.prior;
  double scaled_sum = token.noise + filter->information * token.prior;
  double d_beta = get (&filter->grads->beta, at);
  double d_prior = d_beta * token.noise / sum / sum
                   + d_variance * pow (token.noise / scaled_sum, 2);
  double d_noise
      = d_variance * filter->information * pow (token.prior / scaled_sum, 2)
        - d_beta * token.prior / sum / sum;
  put (&filter->grads->omega, at, d_prior * sigmoid (get (&args->omega, at)));
  put (&filter->grads->r, at, d_noise * sigmoid (get (&args->r, at)));
  decay_backward (filter, at, d_prior * variance);
  return d_prior * token.contraction;
}

static void
run_head (const struct filter *filter, int64_t s, struct smx_sequence tokens,
          int64_t h)
{
  const seqmix_isotropic_gain_args *args = filter->args;
  double *variances = filter->variances;
  double given = get (&args->variance_in, AT (s, h));
  double precision = get (&args->precision, AT (h));
  bool is_new = given == 0 && tokens.length > 0;
  variances[0] = is_new ? first_variance (precision) : given;
  for (int64_t t = 0; t < tokens.length; t++)
    {
      struct index at = AT (tokens.batch, tokens.start + t, h);
      struct token token = token_at (filter, at, variances[t]);
      put (&args->beta, at, token.prior / (token.noise + token.prior));
      variances[t + 1]
          = token.prior
            / (1 + filter->information * token.prior / token.noise);
    }
  double last = variances[tokens.length];
  put (&args->variance_out, AT (s, h),
       tokens.length > 0 && last < FLT_MIN ? FLT_MIN : last);
  if (!filter->grads)
    return;
  double d_variance = get (&filter->grads->variance_out, AT (s, h));
  for (int64_t t = tokens.length - 1; t >= 0; t--)
    d_variance
        = token_backward (filter, AT (tokens.batch, tokens.start + t, h),
                          variances[t], d_variance);
  put (&filter->grads->variance_in, AT (s, h), is_new ? 0 : d_variance);
  if (is_new)
    add (&filter->grads->precision, AT (h),
         d_variance * first_variance_slope (precision));
}

void
smx_oracle_isotropic_gain (struct smx_call *call)
{
  const seqmix_isotropic_gain_args *args = call->args, *grads = call->grads;
  int64_t H = call->sizes.H, K = call->sizes.K;
  struct filter filter
      = { .args = args,
          .grads = grads,
          .K = K,
          .information
          = smx_info_scale (args->info_scale, &call->sizes) / (double)K,
          .r_min = smx_least_r (args->r_min, call->dtype) };
  filter.variances = take_zeros (call, 1, call->sizes.T + 1);
  if (call->measuring)
    return;
  for (int64_t s = 0; s < call->sizes.S; s++)
    for (int64_t h = 0; h < H; h++)
      run_head (&filter, s, smx_sequence_of (call, s), h);
}
