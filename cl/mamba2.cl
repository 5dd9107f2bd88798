/* What Mamba-2 adds to the scalar-decay scan, and its step.  */

#define VARIANTS 2

#include "quads.h"

#include "mamba2.h"

#if TYPE == SMX_F64
#define LARGEST_REAL REAL (1.7976931348623157e308)
#else
#define LARGEST_REAL REAL (3.40282346e38)
#endif

struct rates
{
  real raw;   /* dt + dt_bias */
  real delta; /* clamp (softplus (raw)) */
  real speed; /* exp (a_log), but finite: zero times it is zero */
  bool at_limit;
};

FUNCTION struct rates
find_rates (struct smx_mamba2_rates p, GLOBAL const void *dt,
            GLOBAL const real *dt_bias, GLOBAL const real *a_log,
            int64_t batch, int64_t t, int64_t head)
{
  real log_speed = a_log[AT1 (p.a_log, head)];
  real bias = p.dt_bias.dtype ? dt_bias[AT1 (p.dt_bias, head)] : 0;
  struct rates rates;
  rates.raw = load_either (dt, p.dt.dtype, AT3 (p.dt, batch, t, head)) + bias;
  real free = softplus (rates.raw);
  rates.delta = clamped (free, real_of (p.dt_min), real_of (p.dt_max));
  rates.at_limit = free < rates.delta || free > rates.delta;
  rates.speed = clamped (exp (log_speed), 0, LARGEST_REAL);
  return rates;
}

#if VARIANT == 0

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
  struct rates rates
      = find_rates (p.rates, dt, dt_bias, a_log, batch, t, head);
  int64_t field = p.weights.stride[3];
  weights += AT3 (p.weights, batch, t, head);
  weights[SMX_LOG_DECAY * field] = -rates.speed * rates.delta;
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
  struct rates rates
      = find_rates (p.rates, dt, dt_bias, a_log, batch, t, head);
  int64_t field = p.weights.stride[3];
  grads += AT3 (p.weights, batch, t, head);
  real by_decay = -rates.speed * grads[SMX_LOG_DECAY * field];
  real delta_grad = by_decay + grads[SMX_PAST_WEIGHT * field]
                    + grads[SMX_OWN_WEIGHT * field];
  real raw_grad = rates.at_limit ? 0 : delta_grad * sigmoid (rates.raw);
  grads[0] = by_decay * rates.delta;
  grads[field] = raw_grad;
  if (p.dt_grad.dtype)
    store_either (dt_grad, p.dt_grad.dtype, AT3 (p.dt_grad, batch, t, head),
                  raw_grad);
}

#endif

/* One head's step, and a work-item's place in it: it has SMX_STEP_ROWS rows
   from ROW.  */
struct step_place
{
  int64_t batch, head, group;
  int row;
};

/* Four columns of those rows, and of b and c.  */
struct strip
{
  struct quad state[SMX_STEP_ROWS], b, c;
};

FUNCTION void
load_strip (struct strip *strip, struct smx_mamba2_step_params p,
            struct step_place at, GLOBAL const real *state_in,
            GLOBAL const element *b, GLOBAL const element *c, int64_t n)
{
  int64_t left = p.N - n;
  if (left <= 0)
    return;
  UNROLL
  for (int i = 0; i < SMX_STEP_ROWS; i++)
    {
      strip->state[i] = quad_of (0);
      if (p.state_in.dtype && at.row + i < p.P)
        strip->state[i] = load_wide_quad (
            state_in, AT4 (p.state_in, at.batch, at.head, at.row + i, n),
            p.state_in.stride[3], left);
    }
  strip->b = load_quad (b, AT4 (p.b, at.batch, 0, at.group, n), p.b.stride[3],
                        left);
  strip->c = load_quad (c, AT4 (p.c, at.batch, 0, at.group, n), p.c.stride[3],
                        left);
}

/* state = exp (log decay) state + delta x (x) b, and
   y = (state . c + d x) silu (z).  A work-group owns a band of one head's
   rows; a team of its work-items shares SMX_STEP_ROWS of them, four columns
   each at a time.  An element of the state is read and written by one
   work-item, so it may be updated in place.  Loads come before the
   arithmetic that needs none of them, so that their waits overlap.  */
KERNEL (mamba2_step)
(GLOBAL const real *state_in, GLOBAL real *state_out, GLOBAL const element *b,
 GLOBAL const element *c, GLOBAL const element *x, GLOBAL const void *dt,
 GLOBAL const real *dt_bias, GLOBAL const real *a_log, GLOBAL const real *d,
 GLOBAL const element *z, GLOBAL element *y, struct smx_mamba2_step_params p)
{
  LOCAL_ARRAY real parts[SMX_STEP_ROWS][SMX_STEP_THREADS + 1];
  int lanes = 1 << p.lane_bits, lane = LOCAL_ID & (lanes - 1);
  struct step_place at;
  at.batch = GROUP_ID;
  int band = (int)peel (&at.batch, p.bands);
  at.row = ((band * LOCAL_SIZE + LOCAL_ID) >> p.lane_bits) * SMX_STEP_ROWS;
  at.head = peel (&at.batch, p.H);
  at.group = quotient (at.head, p.group_heads);

  struct strip strip;
  load_strip (&strip, p, at, state_in, b, c, 4 * lane);
  real input[SMX_STEP_ROWS], sum[SMX_STEP_ROWS];
  UNROLL
  for (int i = 0; i < SMX_STEP_ROWS; i++)
    {
      int64_t index = AT4 (p.x, at.batch, 0, at.head, at.row + i);
      input[i] = at.row + i < p.P ? load (x, index) : 0;
      sum[i] = 0;
    }
  /* The first lanes finish a row each.  */
  int row = at.row + lane;
  bool finishes = lane < SMX_STEP_ROWS && row < p.P;
  real own = finishes ? load (x, AT4 (p.x, at.batch, 0, at.head, row)) : 0;
  real skip = finishes && p.d.dtype ? d[AT2 (p.d, at.head, row)] : 0;
  real gate = finishes && p.z.dtype
                  ? load (z, AT4 (p.z, at.batch, 0, at.head, row))
                  : 0;
  struct rates rates
      = find_rates (p.rates, dt, dt_bias, a_log, at.batch, 0, at.head);
  real decay = exp (-rates.speed * rates.delta);

  for (int64_t n = 4 * lane; n < p.N;)
    {
      UNROLL
      for (int i = 0; i < SMX_STEP_ROWS; i++)
        {
          struct quad state = strip.state[i];
          UNROLL
          for (int j = 0; j < 4; j++)
            {
              state.at[j] = decay * state.at[j]
                            + rates.delta * input[i] * strip.b.at[j];
              if (ALIGNED || n + j < p.N)
                sum[i] += state.at[j] * strip.c.at[j];
            }
          if (p.state_out.dtype && at.row + i < p.P)
            store_wide_quad (
                state_out, AT4 (p.state_out, at.batch, at.head, at.row + i, n),
                p.state_out.stride[3], p.N - n, state);
        }
      n += 4 * lanes;
      load_strip (&strip, p, at, state_in, b, c, n);
    }

  UNROLL
  for (int i = 0; i < SMX_STEP_ROWS; i++)
    parts[i][LOCAL_ID] = sum[i];
  BARRIER ();
  if (!finishes)
    return;
  real out = p.d.dtype ? skip * own : 0;
  LOCAL const real *part = parts[lane] + LOCAL_ID - lane;
  for (int i = 0; i < lanes; i += 4)
    out += (part[i] + part[i + 1]) + (part[i + 2] + part[i + 3]);
  store (y, AT4 (p.y, at.batch, 0, at.head, row),
         p.z.dtype ? out * silu (gate) : out);
}
