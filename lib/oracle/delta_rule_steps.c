/* One token of the gain, element by element over K:

     prior = exp (2 log_decay) variance + omega
     kappa = prior k / (r + sum (prior k^2))
     variance = prior / (1 + s k^2 prior / r)

   and of the delta rule:

     state = diag (exp (log_decay)) state
     state = state + kappa (outer) (v - k^T state)
     y = scale q^T state  */

#include "oracle/delta_rule.h"

/* The part of the prior that comes from the variance.  */
static double
kept_variance (const struct delta *delta, const double *variance, int64_t i)
{
  return exp (2 * delta->token.log_decay[i]) * variance[i];
}

static double
prior_of (const struct delta *delta, const double *variance, int64_t i)
{
  return kept_variance (delta, variance, i) + delta->token.omega[i];
}

static double
innovation_variance (const struct delta *delta, const double *variance)
{
  const double *k = delta->token.k;
  double sum = delta->token.r;
  for (int64_t i = 0; i < delta->K; i++)
    sum += prior_of (delta, variance, i) * k[i] * k[i];
  return sum;
}

void
smx_oracle_gain_step (struct delta *delta, double *after, const double *before)
{
  const struct delta_token *token = &delta->token;
  double s = delta->head_info_scale;
  double total = innovation_variance (delta, before);
  for (int64_t i = 0; i < delta->K; i++)
    {
      double prior = prior_of (delta, before, i), k = token->k[i];
      token->kappa[i] = prior * k / total;
      after[i] = prior / (1 + s * k * k * prior / token->r);
    }
}

void
smx_oracle_gain_step_backward (struct delta *delta, const double *before,
                               double *d_variance)
{
  const struct delta_token *token = &delta->token;
  struct delta_token *d = &delta->d;
  double total = innovation_variance (delta, before);
  double d_total = -dot (d->kappa, token->kappa, delta->K) / total;
  double weight = delta->head_info_scale / token->r, d_log_weight = 0;
  for (int64_t i = 0; i < delta->K; i++)
    {
      double prior = prior_of (delta, before, i), k = token->k[i];
      double shrink = 1 / (1 + weight * k * k * prior);
      double d_shrunk = d_variance[i] * shrink * shrink;
      double d_information = -d_shrunk * prior * prior; /* of weight k^2 */
      double d_prior = d->kappa[i] * k / total + d_total * k * k + d_shrunk;
      d->k[i] += d->kappa[i] * prior / total
                 + 2 * k * (d_total * prior + d_information * weight);
      d_log_weight += d_information * weight * k * k;
      d->omega[i] += d_prior;
      d->log_decay[i] += 2 * d_prior * kept_variance (delta, before, i);
      d_variance[i] = d_prior * exp (2 * token->log_decay[i]);
    }
  d->r += d_total - d_log_weight / token->r;
  add (delta->grads.log_info_scale, AT (delta->h), d_log_weight);
}

static bool
is_floored (const struct delta *delta, int64_t i)
{
  return delta->token.log_decay[i] < delta->least_log_decay;
}

static double
decay_of (const struct delta *delta, int64_t i)
{
  return exp (is_floored (delta, i) ? delta->least_log_decay
                                    : delta->token.log_decay[i]);
}

static void
set_residual (struct delta *delta, const double *before)
{
  int64_t V = delta->V;
  memcpy (delta->residual, delta->token.v, (size_t)V * sizeof (double));
  for (int64_t i = 0; i < delta->K; i++)
    {
      double decayed_k = delta->token.k[i] * decay_of (delta, i);
      for (int64_t j = 0; j < V; j++)
        delta->residual[j] -= decayed_k * before[i * V + j];
    }
}

void
smx_oracle_delta_rule_step (struct delta *delta, double *after,
                            const double *before)
{
  const struct delta_token *token = &delta->token;
  int64_t V = delta->V;
  set_residual (delta, before);
  memset (token->y, 0, (size_t)V * sizeof (double));
  for (int64_t i = 0; i < delta->K; i++)
    {
      double decay = decay_of (delta, i), kappa = token->kappa[i];
      double q = delta->scale * token->q[i];
      for (int64_t j = 0; j < V; j++)
        {
          after[i * V + j]
              = decay * before[i * V + j] + kappa * delta->residual[j];
          token->y[j] += q * after[i * V + j];
        }
    }
}

void
smx_oracle_delta_rule_step_backward (struct delta *delta, const double *after,
                                     const double *before, double *d_state)
{
  const struct delta_token *token = &delta->token, *d = &delta->d;
  int64_t V = delta->V;
  set_residual (delta, before);
  /* v's gradient is the residual's.  */
  for (int64_t i = 0; i < delta->K; i++)
    {
      double q = delta->scale * token->q[i], kappa = token->kappa[i];
      double *d_row = d_state + i * V;
      for (int64_t j = 0; j < V; j++)
        {
          d_row[j] += q * d->y[j];
          d->v[j] += kappa * d_row[j];
        }
      d->q[i] += delta->scale * dot (d->y, after + i * V, V);
      d->kappa[i] += dot (d_row, delta->residual, V);
    }
  for (int64_t i = 0; i < delta->K; i++)
    {
      double decay = decay_of (delta, i), k = token->k[i];
      double *d_row = d_state + i * V;
      for (int64_t j = 0; j < V; j++)
        d_row[j] = decay * (d_row[j] - k * d->v[j]);
      d->k[i] -= decay * dot (d->v, before + i * V, V);
      if (!is_floored (delta, i))
        d->log_decay[i] += dot (d_row, before + i * V, V);
    }
}
