/* The gain's step and then the delta rule's, after

     q = q / max (|q|, 1e-12)               k = k / max (|k|, 1e-12)
     log_decay = -exp (a_log) softplus (retention + dt_bias)
     omega = omega_min + softplus (omega)   r = r_min + softplus (r)

   The state's log decay is at least ln 1e-6.  Without variance_in, the
   variance starts at 1 / (0.1 + softplus (precision)).  With zero_is_new, so
   does each 0 in variance_in.  */

#include <float.h>

#include "oracle/delta_rule.h"

static const double least_norm = 1e-12, least_decay = 1e-6;

struct kdn
{
  struct delta delta;
  const seqmix_kdn_scan_args *args, *grads;
  double q_norm, k_norm; /* the current token's */
};

static bool
is_new (const struct delta *delta, int64_t i)
{
  const seqmix_kdn_scan_args *args = ((const struct kdn *)delta)->args;
  return !smx_present (&args->variance_in)
         || (args->zero_is_new
             && get (&args->variance_in, AT (delta->s, delta->h, i)) == 0);
}

static void
start (struct delta *delta, double *variance)
{
  const seqmix_kdn_scan_args *args = ((struct kdn *)delta)->args;
  for (int64_t i = 0; i < delta->K; i++)
    if (is_new (delta, i))
      variance[i] = first_variance (get (&args->precision, AT (delta->h)));
}

static void
start_backward (struct delta *delta, const double *d_variance)
{
  const struct kdn *kdn = (struct kdn *)delta;
  double precision = get (&kdn->args->precision, AT (delta->h));
  for (int64_t i = 0; i < delta->K; i++)
    if (is_new (delta, i))
      add (&kdn->grads->precision, AT (delta->h),
           d_variance[i] * first_variance_slope (precision));
}

/* Returns the norm.  */
static double
read_unit (const struct delta *delta, double *unit, const seqmix_tensor *from)
{
  get_row (delta, unit, from, delta->K);
  double norm = sqrt (dot (unit, unit, delta->K));
  divide (unit, norm < least_norm ? least_norm : norm, delta->K);
  return norm;
}

static void
read_unit_backward (const struct delta *delta, const seqmix_tensor *gradient,
                    double *d_unit, const double *unit, double norm)
{
  if (norm < least_norm)
    divide (d_unit, least_norm, delta->K);
  else
    normalize_backward (d_unit, unit, norm, delta->K);
  put_row (delta, gradient, d_unit, delta->K);
}

static double
raw_step (const struct kdn *kdn, int64_t i)
{
  return get (&kdn->args->retention, here (&kdn->delta, i))
         + get (&kdn->args->dt_bias, AT (kdn->delta.h, i));
}

static void
read_token (struct delta *delta)
{
  struct kdn *kdn = (struct kdn *)delta;
  const seqmix_kdn_scan_args *args = kdn->args;
  struct delta_token *token = &delta->token;
  double rate = exp (get (&args->a_log, AT (delta->h)));
  kdn->q_norm = read_unit (delta, token->q, &args->q);
  kdn->k_norm = read_unit (delta, token->k, &args->k);
  get_row (delta, token->v, &args->v, delta->V);
  for (int64_t i = 0; i < delta->K; i++)
    {
      token->log_decay[i] = -rate * softplus (raw_step (kdn, i));
      token->omega[i]
          = args->omega_min + softplus (get (&args->omega, here (delta, i)));
    }
  token->r = smx_least_r (args->r_min, SEQMIX_F64)
             + softplus (get (&args->r, here (delta, 0)));
}

static void
read_backward (struct delta *delta)
{
  const struct kdn *kdn = (struct kdn *)delta;
  const seqmix_kdn_scan_args *args = kdn->args, *grads = kdn->grads;
  const struct delta_token *token = &delta->token, *d = &delta->d;
  double rate = exp (get (&args->a_log, AT (delta->h)));
  read_unit_backward (delta, &grads->q, d->q, token->q, kdn->q_norm);
  read_unit_backward (delta, &grads->k, d->k, token->k, kdn->k_norm);
  put_row (delta, &grads->v, d->v, delta->V);
  for (int64_t i = 0; i < delta->K; i++)
    {
      struct index index = here (delta, i);
      double d_step = -d->log_decay[i] * rate * sigmoid (raw_step (kdn, i));
      put (&grads->retention, index, d_step);
      add (&grads->dt_bias, AT (delta->h, i), d_step);
      /* A decay of zero has no slope, though its logarithm is infinite.  */
      if (d->log_decay[i] != 0)
        add (&grads->a_log, AT (delta->h),
             d->log_decay[i] * token->log_decay[i]);
      put (&grads->omega, index,
           d->omega[i] * sigmoid (get (&args->omega, index)));
    }
  put (&grads->r, here (delta, 0),
       d->r * sigmoid (get (&args->r, here (delta, 0))));
}

static struct delta_tensors
tensors_of (const seqmix_kdn_scan_args *args)
{
  return (struct delta_tensors){ &args->y,           &args->log_info_scale,
                                 &args->variance_in, &args->variance_out,
                                 &args->state_in,    &args->state_out };
}

void
smx_oracle_kdn_scan (struct smx_call *call)
{
  static const struct delta_operator op
      = { true, true, start, start_backward, read_token, read_backward };
  const struct smx_sizes *sizes = &call->sizes;
  const seqmix_kdn_scan_args *args = call->args;
  struct kdn kdn = {
    .delta = { .op = &op,
               .args = tensors_of (args),
               .info_scale = smx_info_scale (args->info_scale, sizes),
               .scale = smx_query_scale (args->scale, sizes),
               .least_log_decay = log (least_decay),
               .least_variance_out = args->zero_is_new ? FLT_MIN : 0 },
    .args = args,
    .grads = call->grads,
  };
  if (kdn.grads)
    kdn.delta.grads = tensors_of (kdn.grads);
  smx_oracle_delta (&kdn.delta, call);
}
