/* The delta rule's step, after

     u = u / sqrt (sum (u^2) + qk_norm_eps)    for q and k, if qk_norm_eps > 0
     beta = beta_max sigmoid (beta)            if beta_max > 0
     kappa = beta k                            if beta is given

   and, if a_log is given, with u = log_decay + dt_bias,

     log_decay = -exp (a_log) softplus (u)
     log_decay = -decay_bound sigmoid (exp (a_log) u)    if decay_bound > 0  */

#include "oracle/delta_rule.h"

struct delta_scan
{
  struct delta delta;
  const seqmix_delta_scan_args *args, *grads;
  int64_t group_size;
  int64_t decays;        /* of a head: K or 1 */
  double q_norm, k_norm; /* the current token's */
};

/* A gate's value, and its derivatives by its input and by a_log.  */
struct gate_value
{
  double value, slope, a_log_slope;
};

static struct gate_value
log_decay_of (const struct delta_scan *scan, int64_t i)
{
  const seqmix_delta_scan_args *args = scan->args;
  int64_t h = scan->delta.h;
  double u = get (&args->log_decay, here (&scan->delta, i));
  if (!smx_present (&args->a_log))
    return (struct gate_value){ u, 1, 0 };
  u += get (&args->dt_bias, AT (h, i));
  double rate = exp (get (&args->a_log, AT (h))), bound = args->decay_bound;
  if (bound == 0)
    return (struct gate_value){ -rate * softplus (u), -rate * sigmoid (u),
                                -rate * softplus (u) };
  double slope = -bound * rate * sigmoid (rate * u) * sigmoid (-rate * u);
  return (struct gate_value){ -bound * sigmoid (rate * u), slope,
                              slope == 0 ? 0 : slope * u };
}

static struct gate_value
beta_of (const struct delta_scan *scan)
{
  double u = get (&scan->args->beta, here (&scan->delta, 0));
  double most = scan->args->beta_max;
  if (most == 0)
    return (struct gate_value){ u, 1, 0 };
  return (struct gate_value){ most * sigmoid (u),
                              most * sigmoid (u) * sigmoid (-u), 0 };
}

static void
log_decay_backward (const struct delta_scan *scan, int64_t i, double d)
{
  struct gate_value gate = log_decay_of (scan, i);
  int64_t h = scan->delta.h;
  put (&scan->grads->log_decay, here (&scan->delta, i), d * gate.slope);
  add (&scan->grads->dt_bias, AT (h, i), d * gate.slope);
  /* A decay of zero has no slope, though its logarithm is infinite.  */
  if (d != 0)
    add (&scan->grads->a_log, AT (h), d * gate.a_log_slope);
}

static struct index
in_group (const struct delta_scan *scan, int64_t i)
{
  return with (here (&scan->delta, i), 2, scan->delta.h / scan->group_size);
}

/* One of q and k, which a group's heads share.  Returns its norm.  */
static double
read_shared (const struct delta_scan *scan, double *u,
             const seqmix_tensor *from)
{
  int64_t K = scan->delta.K;
  get_along (u, from, in_group (scan, 0), 3, K);
  double norm = sqrt (dot (u, u, K) + scan->args->qk_norm_eps);
  if (scan->args->qk_norm_eps > 0)
    divide (u, norm, K);
  return norm;
}

static void
read_shared_backward (const struct delta_scan *scan,
                      const seqmix_tensor *gradient, double *d_u,
                      const double *u, double norm)
{
  if (scan->args->qk_norm_eps > 0)
    normalize_backward (d_u, u, norm, scan->delta.K);
  for (int64_t i = 0; i < scan->delta.K; i++)
    add (gradient, in_group (scan, i), d_u[i]);
}

static void
read_token (struct delta *delta)
{
  struct delta_scan *scan = (struct delta_scan *)delta;
  const seqmix_delta_scan_args *args = scan->args;
  const struct delta_token *token = &delta->token;
  scan->q_norm = read_shared (scan, token->q, &args->q);
  scan->k_norm = read_shared (scan, token->k, &args->k);
  get_row (delta, token->v, &args->v, delta->V);
  for (int64_t i = 0; i < delta->K; i++)
    token->log_decay[i] = i < scan->decays ? log_decay_of (scan, i).value
                                           : token->log_decay[0];
  if (smx_present (&args->kappa))
    get_row (delta, token->kappa, &args->kappa, delta->K);
  else
    {
      double beta = beta_of (scan).value;
      for (int64_t i = 0; i < delta->K; i++)
        token->kappa[i] = beta * token->k[i];
    }
}

static void
read_backward (struct delta *delta)
{
  const struct delta_scan *scan = (struct delta_scan *)delta;
  const seqmix_delta_scan_args *args = scan->args, *grads = scan->grads;
  const struct delta_token *token = &delta->token, *d = &delta->d;
  int64_t K = delta->K;
  if (smx_present (&args->kappa))
    put_row (delta, &grads->kappa, d->kappa, K);
  else
    {
      struct gate_value beta = beta_of (scan);
      put (&grads->beta, here (delta, 0),
           dot (d->kappa, token->k, K) * beta.slope);
      for (int64_t i = 0; i < K; i++)
        d->k[i] += d->kappa[i] * beta.value;
    }
  for (int64_t i = scan->decays; i < K; i++)
    d->log_decay[0] += d->log_decay[i];
  for (int64_t i = 0; i < scan->decays; i++)
    log_decay_backward (scan, i, d->log_decay[i]);
  put_row (delta, &grads->v, d->v, delta->V);
  read_shared_backward (scan, &grads->q, d->q, token->q, scan->q_norm);
  read_shared_backward (scan, &grads->k, d->k, token->k, scan->k_norm);
}

static struct delta_tensors
tensors_of (const seqmix_delta_scan_args *args)
{
  return (struct delta_tensors){ .output = &args->y,
                                 .state_in = &args->state_in,
                                 .state_out = &args->state_out };
}

void
smx_oracle_delta_scan (struct smx_call *call)
{
  static const struct delta_operator op = { .has_delta_rule = true,
                                            .read = read_token,
                                            .read_backward = read_backward };
  const struct smx_sizes *sizes = &call->sizes;
  const seqmix_delta_scan_args *args = call->args, *grads = call->grads;
  struct delta_scan scan = {
    .delta = { .op = &op,
               .args = tensors_of (args),
               .scale = smx_query_scale (args->scale, sizes),
               .least_log_decay = -INFINITY },
    .args = args,
    .grads = grads,
    .group_size = sizes->H / sizes->G,
    .decays = args->log_decay.rank == 4 ? sizes->K : 1,
  };
  if (grads)
    scan.delta.grads = tensors_of (grads);
  smx_oracle_delta (&scan.delta, call);
}
