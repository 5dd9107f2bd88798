/* One decoding step of the delta rule, for delta_scan or kdn_scan.  With S for
   the decayed state,

       u = v - k^T S       state = S + kappa u^T
       y = q^T S + (q . kappa) u

   so both products with the state come from one pass over it, which stays in
   registers until it is written.  q, k and kappa enter the sums without their
   factors, which are found alongside: that leaves two barriers.

   A work-group owns bands of one head's columns.  A band's rows are cut into
   blocks of ROWS, and a work-item owns four columns of one.  An element of the
   state has one work-item, so it may be updated in place.  So may the
   variance, if the head has one work-group.  */

#define VARIANTS 3

#include "cl/common/activations.h"
#include "cl/common/states.h"

#include "cl/delta_rule/params.h"

#define ROWS SMX_DELTA_STEP_ROWS
#define THREADS SMX_DELTA_STEP_THREADS (TYPE)

/* Unrolled, the strided variant would be slow to compile.  */
#if ALIGNED
#define UNROLL_ROWS UNROLL
#else
#define UNROLL_ROWS _Pragma ("unroll 1")
#endif

struct place
{
  uint32_t batch, head, group, split;
  int row_block, row_blocks, lane, lanes;
  uint32_t slot;
};

FUNCTION struct place
find_place (struct smx_delta_step_params p)
{
  struct place at;
  uint32_t unit = (uint32_t)GROUP_ID / (uint32_t)p.splits;
  at.split = (uint32_t)GROUP_ID - unit * (uint32_t)p.splits;
  at.batch = unit / (uint32_t)p.H;
  at.slot = at.batch;
  at.head = unit - at.batch * (uint32_t)p.H;
  at.group = at.head / (uint32_t)p.group_heads;
  at.lanes = 1 << p.lane_bits;
  at.lane = LOCAL_ID & (at.lanes - 1);
  at.row_block = LOCAL_ID >> p.lane_bits;
  at.row_blocks = ((int)p.K + ROWS - 1) / ROWS;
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
                         AT3 (p.in.r, at.batch, 0, at.head));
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
  given.q = fetch_bits (from.q, TYPE, AT4 (p.q, at.batch, 0, at.group, c));
  given.k = fetch_bits (from.k, TYPE, AT4 (p.in.k, at.batch, 0, at.group, c));
  given.log_decay = fetch_bits (from.log_decay, p.in.log_decay.dtype,
                                AT4 (p.in.log_decay, at.batch, 0, at.head, c));
  if (p.in.omega.dtype)
    given.omega = fetch_bits (from.omega, p.in.omega.dtype,
                              AT4 (p.in.omega, at.batch, 0, at.head, c));
  if (p.in.dt_bias.dtype)
    given.dt_bias = from.dt_bias[AT2 (p.in.dt_bias, at.head, c)];
  if (p.variance_in.dtype)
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
  if (p.variance_in.dtype)
    PREFETCH (from.variance + AT3 (p.variance_in, at.slot, at.head, c));
}

/* Without their factors.  */
struct __attribute__ ((aligned (16))) channel
{
  real q, k, kappa, decay;
};

/* *PRIOR is set in kdn_scan.  */
FUNCTION struct channel
activate (struct smx_delta_step_params p, struct head_inputs head,
          struct channel_inputs given, real *prior)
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
      real variance
          = is_new ? first_variance (head.precision) : given.variance;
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

/* A work-item's rows and columns.  Those past the state's edges are zero.  */
struct tile
{
  struct held4 rows[ROWS];
  int64_t column;
  int row_count, column_count; /* that are inside */
};

/* Returns the index of its first element in state_in.  */
FUNCTION int64_t
place_tile (struct tile *tile, struct smx_delta_step_params p, struct place at,
            int64_t band)
{
  tile->column = band + 4 * at.lane;
  int64_t left = p.V - tile->column;
  tile->column_count = left > 4 ? 4 : (int)left;
  tile->row_count = left > 0 ? (int)p.K - at.row_block * ROWS : 0;
  return AT3 (p.state_in, at.slot, at.head, at.row_block * ROWS)
         + tile->column * (ALIGNED ? 1 : p.state_in.stride[3]);
}

FUNCTION void
prefetch_tile (struct smx_delta_step_params p, struct place at, int64_t band,
               GLOBAL const stored *state)
{
  struct tile tile;
  state += place_tile (&tile, p, at, band);
  int rows = p.state_in.dtype ? tile.row_count : 0;
  UNROLL_ROWS
  for (int i = 0; i < ROWS; i++, state += p.state_in.stride[2])
    if (i < rows)
      PREFETCH (state);
}

FUNCTION void
load_tile (struct tile *tile, struct smx_delta_step_params p, struct place at,
           int64_t band, GLOBAL const stored *state)
{
  state += place_tile (tile, p, at, band);
  int rows = p.state_in.dtype ? tile->row_count : 0;
  UNROLL_ROWS
  for (int i = 0; i < ROWS; i++, state += p.state_in.stride[2])
    {
      tile->rows[i] = held_zeros ();
      if (i < rows)
        tile->rows[i] = load_stored4 (state, 0, p.state_in.stride[3],
                                      tile->column_count);
    }
}

/* A work-item's terms of k^T S and q^T S, and its row block's of the dots.  */
struct __attribute__ ((aligned (16))) parts
{
  real by_k[4 * THREADS], by_q[4 * THREADS];
  real dots[4 * SMX_DELTA_STEP_K / ROWS];
};

FUNCTION struct vec4
decayed (struct held4 held, int64_t dtype, real decay)
{
  struct vec4 row = widen_held4 (held, dtype);
  UNROLL
  for (int j = 0; j < 4; j++)
    row.at[j] *= decay;
  return row;
}

FUNCTION void
read_tile (const struct tile *tile, int64_t dtype, struct place at,
           LOCAL const struct channel *channels, LOCAL struct parts *parts)
{
  struct vec4 by_k = vec4_of (0), by_q = vec4_of (0), dots = vec4_of (0);
  UNROLL_ROWS
  for (int i = 0; i < ROWS; i++)
    {
      struct channel channel = channels[at.row_block * ROWS + i];
      struct vec4 row = decayed (tile->rows[i], dtype, channel.decay);
      by_k = add_product (by_k, row, vec4_of (channel.k));
      by_q = add_product (by_q, row, vec4_of (channel.q));
      add_dots (dots.at, channel);
    }
  UNROLL
  for (int j = 0; j < 4; j++)
    {
      parts->by_k[4 * LOCAL_ID + j] = by_k.at[j];
      parts->by_q[4 * LOCAL_ID + j] = by_q.at[j];
      if (at.lane == 0)
        parts->dots[4 * at.row_block + j] = dots.at[j];
    }
}

/* The sum over the row blocks, for a work-item's columns.  */
FUNCTION struct vec4
sum_row_blocks (LOCAL const real *parts, struct place at)
{
  struct vec4 sum;
  sum_fours (parts + 4 * at.lane, 4 * at.row_blocks, 4 * at.lanes, sum.at);
  return sum;
}

/* U has kappa's factor.  */
FUNCTION void
store_tile (const struct tile *tile, struct smx_delta_step_params p,
            struct place at, LOCAL const struct channel *channels,
            struct vec4 u, GLOBAL stored *state)
{
  int rows = p.state_out.dtype ? tile->row_count : 0;
  state += AT3 (p.state_out, at.slot, at.head, at.row_block * ROWS)
           + tile->column * (ALIGNED ? 1 : p.state_out.stride[3]);
  channels += at.row_block * ROWS;
  UNROLL_ROWS
  for (int i = 0; i < ROWS; i++, state += p.state_out.stride[2])
    {
      struct vec4 row = add_product (
          decayed (tile->rows[i], p.state_in.dtype, channels[i].decay), u,
          vec4_of (channels[i].kappa));
      if (i < rows)
        store_stored4 (state, p.state_out.dtype, 0, p.state_out.stride[3],
                       tile->column_count, row);
    }
}

#if HAS_STEP

/* Loads come before the arithmetic that needs none of them, so that their
   waits overlap.  */
KERNEL_PREFETCHING (delta_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const element *q, GLOBAL const element *k, GLOBAL const element *v,
 GLOBAL const void *log_decay, GLOBAL const void *omega, GLOBAL const void *r,
 GLOBAL const real *a_log, GLOBAL const real *dt_bias,
 GLOBAL const real *log_info_scale, GLOBAL const real *precision,
 GLOBAL const real *variance_in, GLOBAL real *variance_out, GLOBAL element *y,
 GLOBAL const void *indices, struct smx_delta_step_params p)
{
  LOCAL_ARRAY struct channel channels[SMX_DELTA_STEP_K];
  LOCAL_ARRAY real priors[SMX_DELTA_STEP_K];
  LOCAL_ARRAY struct parts parts;
  struct inputs from
      = { q,     k,       log_decay,      omega,     r,
          a_log, dt_bias, log_info_scale, precision, variance_in };
  struct place at = find_place (p);
  int slot = find_slot (indices, p.slots, at.batch);
  if (MAY_LEAVE && slot < 0)
    return;
  at.slot = (uint32_t)slot;
  int64_t width = 4 * at.lanes, first = at.split * width;
  if (!MAY_LEAVE && slot < 0)
    {
      at.slot = 0;
      first = p.V;
    }
  prefetch_tile (p, at, first, state_in);
  prefetch_channel (p, from, at, LOCAL_ID);
  AWAIT_EARLIER_KERNELS ();

  struct channel_inputs given = fetch_channel (p, from, at, LOCAL_ID);
  struct head_inputs head = fetch_head (p, from, at);
  for (int64_t band = first; band < p.V; band += p.splits * width)
    {
      struct tile tile;
      load_tile (&tile, p, at, band, state_in);
      fetched values[4];
      GLOBAL const element *value
          = v + AT4 (p.v, at.batch, 0, at.head, tile.column);
      UNROLL
      for (int j = 0; j < 4; j++, value += p.v.stride[3])
        values[j] = j < tile.column_count ? *value : 0;
      int count = band == first ? at.row_blocks * ROWS : 0;
      for (int c = LOCAL_ID; c < count; c += LOCAL_SIZE)
        {
          if (c > LOCAL_ID)
            given = fetch_channel (p, from, at, c);
          real prior = 0;
          struct channel channel = { 0, 0, 0, 0 };
          if (c < p.K)
            channel = activate (p, head, given, &prior);
          channels[c] = channel;
          priors[c] = prior;
        }
      BARRIER ();
      if (at.row_block < at.row_blocks)
        read_tile (&tile, p.state_in.dtype, at, channels, &parts);
      BARRIER ();

      real dots[4];
      sum_fours (parts.dots, 4 * at.row_blocks, 4, dots);
      struct factors factors = find_factors (p, head, dots);
      struct vec4 u = sum_row_blocks (parts.by_k, at);
      UNROLL
      for (int j = 0; j < 4; j++)
        u.at[j] = factors.kappa
                  * (value_of (values[j], TYPE) - factors.k * u.at[j]);
      if (at.row_block < at.row_blocks)
        store_tile (&tile, p, at, channels, u, state_out);
      if (at.row_block == 0)
        {
          struct vec4 out = add_product (sum_row_blocks (parts.by_q, at), u,
                                         vec4_of (dots[Q_KAPPA]));
          GLOBAL element *to
              = y + AT4 (p.y, at.batch, 0, at.head, tile.column);
          UNROLL
          for (int j = 0; j < 4; j++, to += p.y.stride[3])
            if (j < tile.column_count)
              *to = narrow (factors.q * out.at[j]);
        }
      count = band == 0 && p.variance_out.dtype ? (int)p.K : 0;
      for (int c = LOCAL_ID; c < count; c += LOCAL_SIZE)
        variance_out[AT3 (p.variance_out, at.slot, at.head, c)]
            = next_variance (p, factors, channels[c].k, priors[c]);
    }
}

#endif
#if VARIANT == 0

/* The same where K is too large for local memory.  A work-group owns a head,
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
              activate (p, head, fetch_channel (p, from, at, c), &prior));
  struct factors factors = find_factors (p, head, dots);
  for (int64_t column = LOCAL_ID; column < p.V; column += LOCAL_SIZE)
    {
      real by_k = 0, u = 0, out = 0;
      for (int pass = 0; pass < 2; pass++)
        {
          for (int c = 0; c < p.K; c++)
            {
              struct channel channel
                  = activate (p, head, fetch_channel (p, from, at, c), &prior);
              real entry = p.state_in.dtype
                               ? channel.decay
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
              if (p.state_out.dtype)
                state_out[AT4 (p.state_out, at.batch, at.head, c, column)]
                    = entry;
            }
          u = factors.kappa
              * (load (v, AT4 (p.v, at.batch, 0, at.head, column))
                 - factors.k * by_k);
        }
      store (y, AT4 (p.y, at.batch, 0, at.head, column), factors.q * out);
    }
  GLOBAL_BARRIER (); /* all have read the variance */
  for (int c = LOCAL_ID; c < p.K && p.variance_out.dtype; c += LOCAL_SIZE)
    {
      struct channel channel
          = activate (p, head, fetch_channel (p, from, at, c), &prior);
      variance_out[AT3 (p.variance_out, at.batch, at.head, c)]
          = next_variance (p, factors, channel.k, prior);
    }
}

#endif
