/* What Mamba-2 adds to SSD, forward and backward: w = e = Delta.  */

#include "cl/ssd/mamba2_rates.h"

/* log decay = -exp (a_log) delta, and w = e = delta.  A work-item owns one
   token of one head; neighbours own neighbouring tokens.  */
KERNEL (mamba2_weights)
(GLOBAL const void *dt, GLOBAL const real *dt_bias, GLOBAL const real *a_log,
 GLOBAL real *weights, struct smx_mamba2_weight_params p)
{
  int64_t head = GLOBAL_ID;
  int64_t t = peel (&head, p.T), batch = peel (&head, p.B);
  if (head >= p.H)
    return;
  struct rates rates = find_rates (
      p.rates, load_rates (p.rates, dt, dt_bias, a_log, batch, t, head));
  int64_t field = p.weights.stride[3];
  weights += AT3 (p.weights, batch, t, head);
  weights[SMX_LOG_DECAY * field] = -rates.decay_rate * rates.delta;
  weights[SMX_PAST_WEIGHT * field] = rates.delta;
  weights[SMX_OWN_WEIGHT * field] = rates.delta;
}

/* The same backward.  It writes the gradient of dt, and replaces the first
   two of the weights' GRADS with the token's terms of those of a_log and
   dt_bias.  */
KERNEL (mamba2_weight_grads)
(GLOBAL const void *dt, GLOBAL const real *dt_bias, GLOBAL const real *a_log,
 GLOBAL real *grads, GLOBAL void *dt_grad, struct smx_mamba2_weight_params p)
{
  int64_t head = GLOBAL_ID;
  int64_t t = peel (&head, p.T), batch = peel (&head, p.B);
  if (head >= p.H)
    return;
  struct rates rates = find_rates (
      p.rates, load_rates (p.rates, dt, dt_bias, a_log, batch, t, head));
  int64_t field = p.weights.stride[3];
  grads += AT3 (p.weights, batch, t, head);
  real by_decay = -grads[SMX_LOG_DECAY * field];
  real by_weights
      = grads[SMX_PAST_WEIGHT * field] + grads[SMX_OWN_WEIGHT * field];
  /* The rate may be huge: multiplying it by the small factors first avoids
     overflow.  */
  real slope = rates.at_limit         ? 0
               : p.rates.dt_activated ? 1
                                      : sigmoid (rates.raw);
  real raw_grad = by_decay * (rates.decay_rate * slope) + by_weights * slope;
  real by_a = p.rates.a_activated
                  ? -rates.delta
                  : clamped (rates.decay_rate * rates.delta, 0, LARGEST_REAL);
  grads[0] = by_decay * by_a;
  grads[field] = raw_grad;
  if (p.dt_grad.dtype)
    store_either (dt_grad, p.dt_grad.dtype, AT3 (p.dt_grad, batch, t, head),
                  raw_grad);
}
