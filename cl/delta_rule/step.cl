/* A decoding step of the delta rule, for delta_scan or kdn_scan.  For each
   token, with S for the decayed state,

       u = v - k^T S       state = S + kappa u^T
       y = q^T S + (q . kappa) u

   so both products with the state come from one pass over it.  It stays in
   registers until the last token.  q, k and kappa enter the sums without their
   factors, which are found alongside.

   A work-group owns bands of one head's columns.  A band's rows are cut into
   blocks of ROWS, and a work-item owns WIDTH columns of one.  An element of
   the state has one work-item, so it may be updated in place.  So may the
   variance, if the head has one work-group.  */

#define VARIANTS 4
#define RESIDENT_GROUPS 2

#include "cl/common/activations.h"
#include "cl/common/states.h"

#include "cl/delta_rule/params.h"

#define ROWS SMX_DELTA_STEP_ROWS
#define THREADS SMX_DELTA_STEP_THREADS (TYPE, VARIANT)

struct place
{
  uint32_t batch, head, group, split;
  int row_block, row_blocks, lane, lanes;
  int slot;
  uint32_t token;
};

FUNCTION struct place
find_place (struct smx_delta_step_params p)
{
  struct place at;
  uint32_t unit = (uint32_t)GROUP_ID / (uint32_t)p.splits;
  at.split = (uint32_t)GROUP_ID - unit * (uint32_t)p.splits;
  at.batch = unit / (uint32_t)p.H;
  at.slot = (int)at.batch;
  at.token = 0;
  at.head = unit - at.batch * (uint32_t)p.H;
  at.group = at.head / (uint32_t)p.group_heads;
  at.lanes = 1 << p.lane_bits;
  at.lane = LOCAL_ID & (at.lanes - 1);
  at.row_block = LOCAL_ID >> p.lane_bits;
  at.row_blocks = (p.K + ROWS - 1) / ROWS;
  return at;
}

struct inputs
{
  GLOBAL const void *q, *k, *log_decay, *omega, *r;
  GLOBAL const real *a_log, *dt_bias, *log_info_scale, *precision, *variance;
};

struct head_inputs
{
  fetched r;
  real a_log, log_info_scale, precision;
};

struct channel_inputs
{
  fetched q, k, log_decay, omega;
  real dt_bias, variance;
};

FUNCTION struct head_inputs
fetch_head (struct smx_delta_step_params p, struct inputs from,
            struct place at)
{
  struct head_inputs head = { 0, 0, 0, 0 };
  if (p.in.r.dtype)
    head.r = fetch_bits (from.r, p.in.r.dtype,
                         AT3 (p.in.r, at.batch, at.token, at.head));
  if (p.in.a_log.dtype)
    head.a_log = from.a_log[AT1 (p.in.a_log, at.head)];
  if (p.in.log_info_scale.dtype)
    head.log_info_scale
        = from.log_info_scale[AT1 (p.in.log_info_scale, at.head)];
  if (p.precision.dtype)
    head.precision = from.precision[AT1 (p.precision, at.head)];
  return head;
}

FUNCTION struct channel_inputs
fetch_channel (struct smx_delta_step_params p, struct inputs from,
               struct place at, int c)
{
  struct channel_inputs given = { 0, 0, 0, 0, 0, 0 };
  if (c >= p.K)
    return given;
  given.q
      = fetch_bits (from.q, TYPE, AT4 (p.q, at.batch, at.token, at.group, c));
  given.k = fetch_bits (from.k, TYPE,
                        AT4 (p.in.k, at.batch, at.token, at.group, c));
  given.log_decay
      = fetch_bits (from.log_decay, p.in.log_decay.dtype,
                    AT4 (p.in.log_decay, at.batch, at.token, at.head, c));
  if (p.in.omega.dtype)
    given.omega
        = fetch_bits (from.omega, p.in.omega.dtype,
                      AT4 (p.in.omega, at.batch, at.token, at.head, c));
  if (p.in.dt_bias.dtype)
    given.dt_bias = from.dt_bias[AT2 (p.in.dt_bias, at.head, c)];
  if (p.variance_in.dtype && at.token == 0 && at.slot >= 0)
    given.variance = from.variance[AT3 (p.variance_in, at.slot, at.head, c)];
  return given;
}

/* What the kernel before is unlikely to have left in the cache.  */
FUNCTION void
prefetch_channel (struct smx_delta_step_params p, struct inputs from,
                  struct place at, int c)
{
  if (c >= p.K || !p.in.a_log.dtype)
    return;
  PREFETCH (from.a_log + AT1 (p.in.a_log, at.head));
  if (p.in.dt_bias.dtype)
    PREFETCH (from.dt_bias + AT2 (p.in.dt_bias, at.head, c));
  if (p.precision.dtype)
    PREFETCH (from.precision + AT1 (p.precision, at.head));
  if (p.variance_in.dtype && at.slot >= 0)
    PREFETCH (from.variance + AT3 (p.variance_in, at.slot, at.head, c));
}

/* Without their factors.  */
struct __attribute__ ((aligned (16))) channel
{
  real q, k, kappa, decay;
};

/* In kdn_scan it sets *PRIOR, which after the first token holds the variance
   on entry.  */
FUNCTION struct channel
activate (struct smx_delta_step_params p, struct place at,
          struct head_inputs head, struct channel_inputs given, real *prior)
{
  struct channel channel;
  channel.q = value_of (given.q, TYPE);
  channel.k = value_of (given.k, TYPE);
  real log_decay = value_of (given.log_decay, p.in.log_decay.dtype);
  real omega = value_of (given.omega, p.in.omega.dtype);
  channel.kappa = p.in.omega.dtype ? omega : channel.k;
  if (p.in.a_log.dtype)
    log_decay = gate_of (log_decay + given.dt_bias, decay_rate_of (head.a_log),
                         real_of (p.decay_limit));
  if (p.has_gain)
    {
      bool is_new
          = !p.variance_in.dtype || (p.zero_is_new && given.variance == 0);
      real variance = at.token > 0 ? *prior
                      : is_new     ? first_variance (head.precision)
                                   : given.variance;
      *prior = quick_exp (2 * log_decay) * variance
               + (real_of (p.in.omega_min) + sloped_softplus (omega).value);
      channel.kappa = *prior * channel.k;
      log_decay = clamped (log_decay, LEAST_LOG_DECAY, 0);
    }
  channel.decay = quick_exp (log_decay);
  return channel;
}

/* The sums over the channels that do not involve the state.  */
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

FUNCTION real
next_variance (struct smx_delta_step_params p, struct factors factors, real k,
               real prior)
{
  real key = k * factors.k;
  return last_variance (
      prior * quick_inverse (1 + factors.info * key * key * prior),
      p.zero_is_new);
}

#if HAS_STEP

/* The work-item's part of the band from column BAND.  */
FUNCTION struct patch
own_patch (struct smx_delta_step_params p, struct smx_view4 state,
           struct place at, int slot, int band)
{
  return patch_of (state, slot, at.head, at.row_block * ROWS,
                   band + WIDTH * at.lane, p.K, p.V);
}

struct __attribute__ ((aligned (16))) stage
{
  struct channel channels[SMX_DELTA_STEP_K];
  real priors[SMX_DELTA_STEP_K];
  /* The row blocks' terms of k^T S and q^T S, as [blocks,the band's columns],
     and of the dots.  The first block's by_k then becomes u.  */
  real by_k[WIDTH * THREADS], by_q[WIDTH * THREADS];
  real dots[4 * SMX_DELTA_STEP_K / ROWS];
};

/* GIVEN is that of the work-item's first channel.  */
FUNCTION void
stage_channels (LOCAL struct stage *stage, struct smx_delta_step_params p,
                struct inputs from, struct place at, struct head_inputs head,
                struct channel_inputs given)
{
  NO_UNROLL
  for (int c = LOCAL_ID; c < at.row_blocks * ROWS; c += LOCAL_SIZE)
    {
      if (c > LOCAL_ID)
        given = fetch_channel (p, from, at, c);
      real prior = at.token > 0 ? stage->priors[c] : 0;
      struct channel channel = { 0, 0, 0, 0 };
      if (c < p.K)
        channel = activate (p, at, head, given, &prior);
      stage->channels[c] = channel;
      stage->priors[c] = prior;
    }
}

FUNCTION void
read_state (const struct held *state, struct place at,
            LOCAL struct stage *stage)
{
  real by_k[WIDTH] = { 0 }, by_q[WIDTH] = { 0 }, dots[4] = { 0 };
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      struct channel channel = stage->channels[at.row_block * ROWS + i];
      real k = channel.k * channel.decay, q = channel.q * channel.decay;
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        {
          by_k[j] += k * held_entry (state[i], j);
          by_q[j] += q * held_entry (state[i], j);
        }
      add_dots (dots, channel);
    }
  UNROLL
  for (int j = 0; j < WIDTH; j += 4)
    {
      *(LOCAL real4 *)(stage->by_k + WIDTH * LOCAL_ID + j) = pack4 (by_k + j);
      *(LOCAL real4 *)(stage->by_q + WIDTH * LOCAL_ID + j) = pack4 (by_q + j);
    }
  if (at.lane == 0)
    *(LOCAL real4 *)(stage->dots + 4 * at.row_block) = pack4 (dots);
}

FUNCTION fetched
fetch_value (struct smx_delta_step_params p, GLOBAL const element *v,
             struct place at, int column)
{
  return column < p.V
             ? v[AT4 (p.v, at.batch, at.token, at.head, (uint32_t)column)]
             : 0;
}

/* Finds u, with kappa's factor, for the band's column OWN, and returns y.  */
FUNCTION real
finish_column (LOCAL struct stage *stage, struct place at, int own,
               struct factors factors, real q_kappa, real value)
{
  real by_k = 0, by_q = 0;
  _Pragma ("unroll 8") for (int i = 0; i < at.row_blocks; i++)
  {
    by_k += stage->by_k[i * WIDTH * at.lanes + own];
    by_q += stage->by_q[i * WIDTH * at.lanes + own];
  }
  real u = factors.kappa * (value - factors.k * by_k);
  stage->by_k[own] = u;
  return factors.q * (by_q + q_kappa * u);
}

FUNCTION void
update_state (struct held *state, struct place at,
              LOCAL const struct stage *stage)
{
  real u[WIDTH];
  UNROLL
  for (int j = 0; j < WIDTH; j += 4)
    unpack4 (*(LOCAL const real4 *)(stage->by_k + WIDTH * at.lane + j), u + j);
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      LOCAL const struct channel *channel
          = &stage->channels[at.row_block * ROWS + i];
      real entries[WIDTH], decay = channel->decay, kappa = channel->kappa;
      forget_widened (&state[i]);
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        entries[j] = decay * held_entry (state[i], j) + kappa * u[j];
      state[i] = held_of (entries);
    }
}

/* Turns the priors into variances, and stores them in two SLOTS.  */
FUNCTION void
update_variance (LOCAL struct stage *stage, struct smx_delta_step_params p,
                 struct place at, struct factors factors, const int *slots,
                 GLOBAL real *variance)
{
  for (int c = LOCAL_ID; p.has_gain && c < p.K; c += LOCAL_SIZE)
    {
      real next
          = next_variance (p, factors, stage->channels[c].k, stage->priors[c]);
      stage->priors[c] = next;
      UNROLL
      for (int i = 0; i < 2; i++)
        if (variance && slots[i] >= 0)
          variance[AT3 (p.variance_out, slots[i], at.head, c)] = next;
    }
}

/* Loads come before the arithmetic that needs none of them, so that their
   waits overlap.  */
KERNEL_PREFETCHING (delta_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const element *q, GLOBAL const element *k, GLOBAL const element *v,
 GLOBAL const void *log_decay, GLOBAL const void *omega, GLOBAL const void *r,
 GLOBAL const real *a_log, GLOBAL const real *dt_bias,
 GLOBAL const real *log_info_scale, GLOBAL const real *precision,
 GLOBAL const real *variance_in, GLOBAL real *variance_out, GLOBAL element *y,
 GLOBAL const void *indices, GLOBAL const void *snapshots,
 struct smx_delta_step_params p)
{
  LOCAL_ARRAY struct stage stage;
  struct inputs from
      = { q,     k,       log_decay,      omega,     r,
          a_log, dt_bias, log_info_scale, precision, variance_in };
  struct place at = find_place (p);
  at.slot = find_slot (indices, p.slots, at.batch);
  if (MAY_LEAVE && at.slot < 0)
    return;
  int width = WIDTH * at.lanes, band = (int)at.split * width;
  bool has_rows = at.row_block < at.row_blocks;
  struct patch first = own_patch (p, p.state_in, at, at.slot, band);
  prefetch_patch (state_in, first, ROWS);
  prefetch_channel (p, from, at, LOCAL_ID);
  AWAIT_EARLIER_KERNELS ();

  struct held state[ROWS];
  load_patch (state, state_in, first, ROWS);
  do
    {
      FORGET (at.head);
      FORGET (at.batch);
      struct channel_inputs given = fetch_channel (p, from, at, LOCAL_ID);
      struct head_inputs head = fetch_head (p, from, at);
      fetched value = fetch_value (p, v, at, band + LOCAL_ID);
      stage_channels (&stage, p, from, at, head, given);
      BARRIER ();
      if (has_rows)
        read_state (state, at, &stage);
      BARRIER ();

      bool is_last = at.token + 1 == (uint32_t)p.slots.tokens;
      int slots[2] = { at.slot < 0 ? -1
                                   : snapshot_slot (snapshots, p.slots,
                                                    at.batch, (int)at.token),
                       is_last ? at.slot : -1 };
      real dots[4];
      sum_fours (stage.dots, 4 * at.row_blocks, 4, dots);
      struct factors factors = find_factors (p, head, dots);
      NO_UNROLL
      for (int own = LOCAL_ID; own < width && band + own < p.V;
           own += LOCAL_SIZE)
        {
          if (own > LOCAL_ID)
            value = fetch_value (p, v, at, band + own);
          store (
              y,
              AT4 (p.y, at.batch, at.token, at.head, (uint32_t)(band + own)),
              finish_column (&stage, at, own, factors, dots[Q_KAPPA],
                             value_of (value, TYPE)));
        }
      BARRIER ();
      if (has_rows)
        update_state (state, at, &stage);
      NO_UNROLL
      for (int i = 0; i < 2; i++)
        {
          int slot = i == 0 ? slots[0] : slots[1];
          if (slot >= 0)
            store_patch (state, state_out,
                         own_patch (p, p.state_out, at, slot, band), ROWS);
        }
      /* Every band starts from the old variance.  */
      update_variance (&stage, p, at, factors, slots,
                       band + width >= p.V ? variance_out : 0);
      BARRIER ();
      at.token = is_last ? 0 : at.token + 1;
      band += is_last ? p.splits * width : 0;
      if (is_last && band < p.V)
        load_patch (state, state_in,
                    own_patch (p, p.state_in, at, at.slot, band), ROWS);
    }
  while (band < p.V);
}

#endif
#if VARIANT == 0

/* One token, where K is too large for local memory.  A work-group owns a head,
   and a work-item whole columns, which it reads twice.  It finds the head's
   vectors for itself.  */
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
  struct place at = find_place (p);
  struct head_inputs head = fetch_head (p, from, at);
  real dots[4] = { 0, 0, 0, 0 }, prior = 0;
  for (int c = 0; c < p.K; c++)
    add_dots (dots,
              activate (p, at, head, fetch_channel (p, from, at, c), &prior));
  struct factors factors = find_factors (p, head, dots);
  for (int64_t column = LOCAL_ID; column < p.V; column += LOCAL_SIZE)
    {
      real by_k = 0, u = 0, out = 0;
      for (int pass = 0; pass < 2; pass++)
        {
          for (int c = 0; c < p.K; c++)
            {
              struct channel channel = activate (
                  p, at, head, fetch_channel (p, from, at, c), &prior);
              real entry = state_in ? channel.decay
                                          * state_in[AT4 (p.state_in, at.batch,
                                                          at.head, c, column)]
                                    : 0;
              if (pass == 0)
                {
                  by_k += channel.k * entry;
                  continue;
                }
              entry += channel.kappa * u;
              out += channel.q * entry;
              if (state_out)
                state_out[AT4 (p.state_out, at.batch, at.head, c, column)]
                    = entry;
            }
          u = factors.kappa
              * (load (v, AT4 (p.v, at.batch, at.token, at.head, column))
                 - factors.k * by_k);
        }
      store (y, AT4 (p.y, at.batch, at.token, at.head, column),
             factors.q * out);
    }
  GLOBAL_BARRIER (); /* all have read the variance */
  for (int c = LOCAL_ID; c < p.K && p.variance_out.dtype; c += LOCAL_SIZE)
    {
      struct channel channel
          = activate (p, at, head, fetch_channel (p, from, at, c), &prior);
      variance_out[AT3 (p.variance_out, at.batch, at.head, c)]
          = next_variance (p, factors, channel.k, prior);
    }
}

#endif
