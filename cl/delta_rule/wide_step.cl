/* One token of the delta rule, where K is too large for step.cl.  A work-group
   owns a head, and a work-item whole columns, which it reads twice.  It finds
   the head's vectors for itself.  */

#include "cl/delta_rule/step.h"

/* In kdn_scan it sets *PRIOR.  */
FUNCTION struct channel
find_channel (struct smx_delta_step_params p, struct inputs from,
              uint32_t batch, uint32_t head, uint32_t c, real *prior)
{
  from = channel_inputs_at (p, from, batch, 0, head, c);
  if (from.variance)
    from.variance += AT3 (p.variance_in, batch, head, c);
  struct channel_values values = fetch_values (p, from);
  struct channel channel = activate (p, fetch_token (p, from), values);
  if (p.has_gain)
    *prior = apply_gain (&channel, old_variance (p, values));
  return channel;
}

KERNEL (delta_wide_step)
(GLOBAL const real *state_in, GLOBAL real *state_out, GLOBAL const element *q,
 GLOBAL const element *k, GLOBAL const element *v,
 GLOBAL const void *log_decay, GLOBAL const void *omega, GLOBAL const void *r,
 GLOBAL const real *a_log, GLOBAL const real *dt_bias,
 GLOBAL const real *log_info_scale, GLOBAL const real *precision,
 GLOBAL const real *variance_in, GLOBAL real *variance_out, GLOBAL element *y,
 struct smx_delta_step_params p)
{
  struct inputs from
      = { q,     k,       log_decay,      omega,     r,
          a_log, dt_bias, log_info_scale, precision, variance_in };
  int64_t unit = GROUP_ID;
  uint32_t head = (uint32_t)peel (&unit, p.H), batch = (uint32_t)unit;
  real dots[4] = { 0, 0, 0, 0 }, prior = 0;
  for (int c = 0; c < p.K; c++)
    add_dots (dots, find_channel (p, from, batch, head, c, &prior));
  struct factors factors
      = find_factors (p, fetch_head (p, from, batch, 0, head), dots);
  for (int64_t column = LOCAL_ID; column < p.V; column += LOCAL_SIZE)
    {
      real by_k = 0, u = 0, out = 0;
      for (int pass = 0; pass < 2; pass++)
        {
          for (int c = 0; c < p.K; c++)
            {
              struct channel channel
                  = find_channel (p, from, batch, head, c, &prior);
              real entry = state_in ? channel.decay
                                          * state_in[AT4 (p.state_in, batch,
                                                          head, c, column)]
                                    : 0;
              if (pass == 0)
                {
                  by_k += channel.k * entry;
                  continue;
                }
              entry += channel.kappa * u;
              out += channel.q * entry;
              if (state_out)
                state_out[AT4 (p.state_out, batch, head, c, column)] = entry;
            }
          u = factors.kappa
              * (load (v, AT4 (p.v, batch, 0, head, column))
                 - factors.k * by_k);
        }
      store (y, AT4 (p.y, batch, 0, head, column), factors.q * out);
    }
  GLOBAL_BARRIER (); /* all have read the variance */
  for (int c = LOCAL_ID; c < p.K && p.variance_out.dtype; c += LOCAL_SIZE)
    {
      struct channel channel = find_channel (p, from, batch, head, c, &prior);
      variance_out[AT3 (p.variance_out, batch, head, c)]
          = next_variance (p, factors, channel.k, prior);
    }
}
