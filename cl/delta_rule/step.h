/* The activations of one token in a step of delta_scan or kdn_scan.  q, k and
   kappa are kept without their factors, which follow from a few sums over the
   channels.  */

#ifndef SMX_CL_DELTA_RULE_STEP_H
#define SMX_CL_DELTA_RULE_STEP_H

#include "cl/common/activations.h"

#include "cl/delta_rule/params.h"

struct inputs
{
  GLOBAL const element *q, *k;
  GLOBAL const void *log_decay, *omega, *r;
  GLOBAL const real *a_log, *dt_bias, *log_info_scale, *precision, *variance;
};

/* Moves the tensors that have channels to channel C of token T.  */
FUNCTION struct inputs
channel_inputs_at (struct smx_delta_step_params p, struct inputs from,
                   uint32_t batch, uint32_t t, uint32_t head, uint32_t c)
{
  uint32_t group = head / (uint32_t)p.group_heads;
  from.q += AT4 (p.q, batch, t, group, c);
  from.k += AT4 (p.in.k, batch, t, group, c);
  from.log_decay = either_entry (from.log_decay, p.in.log_decay.dtype,
                                 AT4 (p.in.log_decay, batch, t, head, c));
  if (p.in.omega.dtype)
    from.omega = either_entry (from.omega, p.in.omega.dtype,
                               AT4 (p.in.omega, batch, t, head, c));
  if (p.in.a_log.dtype)
    from.a_log += AT1 (p.in.a_log, head);
  if (p.in.dt_bias.dtype)
    from.dt_bias += AT2 (p.in.dt_bias, head, c);
  if (p.precision.dtype)
    from.precision += AT1 (p.precision, head);
  return from;
}

/* What a channel has for one token, and for all.  */

struct token_inputs
{
  fetched q, k, log_decay, omega;
};

struct channel_values
{
  real a_log, dt_bias, precision, variance;
};

FUNCTION struct token_inputs
fetch_token (struct smx_delta_step_params p, struct inputs at)
{
  struct token_inputs given
      = { *at.q, *at.k, fetch_bits (at.log_decay, p.in.log_decay.dtype, 0),
          0 };
  if (p.in.omega.dtype)
    given.omega = fetch_bits (at.omega, p.in.omega.dtype, 0);
  return given;
}

/* AT's variance is the channel's, or null.  */
FUNCTION struct channel_values
fetch_values (struct smx_delta_step_params p, struct inputs at)
{
  struct channel_values values = { p.in.a_log.dtype ? *at.a_log : 0,
                                   p.in.dt_bias.dtype ? *at.dt_bias : 0,
                                   p.precision.dtype ? *at.precision : 0,
                                   at.variance ? *at.variance : 0 };
  return values;
}

FUNCTION real
old_variance (struct smx_delta_step_params p, struct channel_values values)
{
  return !p.variance_in.dtype || (p.zero_is_new && values.variance == 0)
             ? first_variance (values.precision)
             : values.variance;
}

struct __attribute__ ((aligned (16))) channel
{
  real q, k, kappa, decay;
};

/* In kdn_scan, kappa is as yet the process noise.  */
FUNCTION struct channel
activate (struct smx_delta_step_params p, struct token_inputs given,
          struct channel_values values)
{
  struct channel channel;
  channel.q = value_of (given.q, TYPE);
  channel.k = value_of (given.k, TYPE);
  real log_decay = value_of (given.log_decay, p.in.log_decay.dtype);
  real omega = value_of (given.omega, p.in.omega.dtype);
  channel.kappa = p.in.omega.dtype ? omega : channel.k;
  if (p.in.a_log.dtype)
    log_decay
        = gate_of (log_decay + values.dt_bias, decay_rate_of (values.a_log),
                   real_of (p.decay_limit));
  if (p.has_gain)
    channel.kappa = real_of (p.in.omega_min) + sloped_softplus (omega).value;
  channel.decay = quick_exp (log_decay);
  return channel;
}

/* Finishes a CHANNEL of kdn_scan, and returns its prior variance.  */
FUNCTION real
apply_gain (struct channel *channel, real variance)
{
  real prior = channel->decay * channel->decay * variance + channel->kappa;
  channel->kappa = prior * channel->k;
  channel->decay = clamped (channel->decay, LEAST_DECAY, 1);
  return prior;
}

/* The sums over the channels.  */
enum
{
  Q_Q,
  K_K,
  K_KAPPA,
  Q_KAPPA
};

FUNCTION void
add_dots (real *dots, struct channel channel)
{
  dots[Q_Q] += channel.q * channel.q;
  dots[K_K] += channel.k * channel.k;
  dots[K_KAPPA] += channel.k * channel.kappa;
  dots[Q_KAPPA] += channel.q * channel.kappa;
}

struct head_inputs
{
  fetched r;
  real log_info_scale;
};

FUNCTION struct head_inputs
fetch_head (struct smx_delta_step_params p, struct inputs from, uint32_t batch,
            uint32_t t, uint32_t head)
{
  struct head_inputs given = { 0, 0 };
  if (p.in.r.dtype)
    given.r = fetch_bits (from.r, p.in.r.dtype, AT3 (p.in.r, batch, t, head));
  if (p.in.log_info_scale.dtype)
    given.log_info_scale
        = from.log_info_scale[AT1 (p.in.log_info_scale, head)];
  return given;
}

struct factors
{
  real q, k, kappa;
  real info; /* s / r */
};

FUNCTION struct factors
find_factors (struct smx_delta_step_params p, struct head_inputs head,
              const real *dots)
{
  struct factors factors = { real_of (p.scale), 1, 1, 0 };
  real r = value_of (head.r, p.in.r.dtype), eps = real_of (p.eps);
  if (p.has_gain || eps > 0)
    {
      factors.q *= norm_factor (dots[Q_Q], eps);
      factors.k = norm_factor (dots[K_K], eps);
    }
  if (p.has_gain)
    {
      r = real_of (p.in.r_min) + sloped_softplus (r).value;
      factors.kappa
          = factors.k
            * quick_inverse (r + dots[K_KAPPA] * factors.k * factors.k);
      factors.info = real_of (p.in.info_scale)
                     * quick_exp (head.log_info_scale) * quick_inverse (r);
    }
  else if (p.in.r.dtype)
    {
      real most = real_of (p.beta_max);
      factors.kappa = (most != 0 ? gate_of (r, 1, most) : r) * factors.k;
    }
  return factors;
}

/* It needs no factor that depends on kappa.  */
FUNCTION real
next_variance (struct smx_delta_step_params p, struct factors factors, real k,
               real prior)
{
  real key = k * factors.k;
  return last_variance (
      prior * quick_inverse (1 + factors.info * key * key * prior),
      p.zero_is_new);
}

#endif
