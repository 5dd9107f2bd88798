/* What Mamba-2 adds to SSD, forward and backward, and its decoding step:

       Delta = clamp (softplus (dt + dt_bias), dt_min, dt_max)
       log decay = -exp (a_log) Delta      w = e = Delta

   dt_activated leaves out the softplus.  With a_activated, a_log stands for
   all of -exp (a_log).  */

#define VARIANTS 3
#if VARIANT == 2
#define RESIDENT_GROUPS 3
#endif
#define ROWS SMX_MAMBA2_STEP_ROWS (VARIANT)

#include "cl/common/fetched.h"
#include "cl/ssd/step.h"

#if TYPE == SMX_F64
#define LARGEST_REAL REAL (1.7976931348623157e308)
#else
#define LARGEST_REAL REAL (3.40282346e38)
#endif

struct rates
{
  real raw;        /* dt + dt_bias */
  real delta;      /* clamp (softplus (raw)) */
  real decay_rate; /* exp (a_log), but finite: zero times it is zero */
  bool at_limit;
};

struct rate_inputs
{
  real a_log, dt_bias;
  fetched dt;
};

FUNCTION struct rate_inputs
load_rates (struct smx_mamba2_rates p, GLOBAL const void *dt,
            GLOBAL const real *dt_bias, GLOBAL const real *a_log,
            int64_t batch, int64_t t, int64_t head)
{
  struct rate_inputs given = { a_log[AT1 (p.a_log, head)], 0, 0 };
  if (p.dt_bias.dtype)
    given.dt_bias = dt_bias[AT1 (p.dt_bias, head)];
  given.dt = fetch_bits (dt, p.dt.dtype, AT3 (p.dt, batch, t, head));
  return given;
}

FUNCTION struct rates
find_rates (struct smx_mamba2_rates p, struct rate_inputs given)
{
  struct rates rates;
  rates.raw = value_of (given.dt, p.dt.dtype) + given.dt_bias;
  real free = p.dt_activated ? rates.raw : softplus (rates.raw);
  rates.delta = clamped (free, real_of (p.dt_min), real_of (p.dt_max));
  rates.at_limit = free < rates.delta || free > rates.delta;
  rates.decay_rate = clamped (p.a_activated ? -given.a_log : exp (given.a_log),
                              -LARGEST_REAL, LARGEST_REAL);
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

#endif

#if HAS_STEP

/* What a work-item holds of the state, b and c.  */
struct tile
{
  struct held4 state[ROWS];
  struct vec4 b, c;
};

/* B and C start at the group's row.  */
FUNCTION void
load_tile (struct tile *tile, struct smx_mamba2_step_params p,
           struct cursor at, GLOBAL const stored *state_in,
           GLOBAL const element *b, GLOBAL const element *c)
{
  if (at.columns <= 0)
    return;
  load_state (tile->state, p.shape, at, state_in);
  int64_t column = (int)p.shape.N - at.columns;
  tile->b = load_vec4 (b, column * (ALIGNED ? 1 : p.b.stride[3]),
                       p.b.stride[3], at.columns);
  tile->c = load_vec4 (c, column * (ALIGNED ? 1 : p.c.stride[3]),
                       p.c.stride[3], at.columns);
}

/* state = exp (log decay) state + delta x (x) b, and y = (state . c + d x)
   silu (z).  A work-group owns a band of one head's rows; step.h has the
   layout.  Loads come before the arithmetic that needs none of them, so that
   their waits overlap.  */
KERNEL_PREFETCHING (mamba2_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const element *b, GLOBAL const element *c, GLOBAL const element *x,
 GLOBAL const void *dt, GLOBAL const real *dt_bias, GLOBAL const real *a_log,
 GLOBAL const real *d, GLOBAL const element *z, GLOBAL element *y,
 GLOBAL const void *indices, struct smx_mamba2_step_params p)
{
  LOCAL_ARRAY real parts[ROWS][SMX_STEP_THREADS];
  int lanes = 1 << p.shape.lane_bits, lane = LOCAL_ID & (lanes - 1);
  uint32_t bands = (uint32_t)p.shape.bands, H = (uint32_t)p.shape.H;
  uint32_t unit = (uint32_t)GROUP_ID / bands, batch = unit / H;
  uint32_t band = (uint32_t)GROUP_ID - unit * bands, head = unit - batch * H;
  uint32_t group = head / (uint32_t)p.shape.group_heads;
  uint32_t first
      = ((band * LOCAL_SIZE + LOCAL_ID) >> p.shape.lane_bits) * ROWS;
  int slot = find_slot (indices, p.shape.slots, batch);
  if (MAY_LEAVE && slot < 0)
    return;
  struct cursor at = cursor_at (p.shape, slot, head, first, 4 * lane);
  if (!MAY_LEAVE && slot < 0)
    at.rows = 0;
  b += AT3 (p.b, batch, 0, group);
  c += AT3 (p.c, batch, 0, group);

  /* The first lanes finish a row each.  */
  uint32_t row = first + lane;
  bool finishes = lane < ROWS && lane < at.rows;
  int64_t index = AT4 (p.x, batch, 0, head, first);
  prefetch_state (p.shape, at, state_in);
  if (finishes)
    {
      PREFETCH (a_log + AT1 (p.rates.a_log, head));
      if (dt_bias)
        PREFETCH (dt_bias + AT1 (p.rates.dt_bias, head));
      if (d)
        PREFETCH (d + AT2 (p.d, head, row));
    }
  AWAIT_EARLIER_KERNELS ();

  element raw[ROWS], gate = 0;
  UNROLL
  for (int i = 0; i < ROWS; i++, index += p.x.stride[3])
    raw[i] = i < at.rows ? x[index] : (element)0;
  real skip = finishes && p.d.dtype ? d[AT2 (p.d, head, row)] : 0;
  if (finishes && p.z.dtype)
    gate = z[AT4 (p.z, batch, 0, head, row)];
  struct rate_inputs given
      = load_rates (p.rates, dt, dt_bias, a_log, batch, 0, head);
  struct tile tile;
  load_tile (&tile, p, at, state_in, b, c);

  struct rates rates = find_rates (p.rates, given);
  real decay = exp (-rates.decay_rate * rates.delta);
  real inputs[ROWS], sums[ROWS], out = 0;
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      inputs[i] = rates.delta * widen (raw[i]);
      sums[i] = 0;
      if (i == lane && p.d.dtype)
        out = skip * widen (raw[i]);
    }
  while (at.columns > 0)
    {
      struct vec4 state[ROWS];
      widen_state (state, p.shape, tile.state);
      update_state (state, p.shape, at, decay, inputs, tile.b, tile.c, sums,
                    state_out);
      advance (&at, p.shape, 4 * lanes);
      load_tile (&tile, p, at, state_in, b, c);
    }

  UNROLL
  for (int i = 0; i < ROWS; i++)
    parts[i][LOCAL_ID] = sums[i];
  BARRIER ();
  if (!finishes)
    return;
  out += add_parts (parts[lane] + LOCAL_ID - lane, lanes, lane);
  store (y, AT4 (p.y, batch, 0, head, row),
         p.z.dtype ? out * silu (widen (gate)) : out);
}

#endif
