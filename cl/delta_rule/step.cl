/* A decoding step of the delta rule, for delta_scan or kdn_scan.  For each
   token, with S for the decayed state,

       u = v - k^T S       state = S + kappa u^T
       y = q^T S + (q . kappa) u

   so both products with the state come from one pass over it.  It stays in
   registers until the last token.  All that does not involve it is staged
   beforehand, for a run of as many tokens as local memory holds.

   A work-group owns bands of one head's columns.  A band's rows are cut into
   blocks of ROWS, and a work-item owns WIDTH columns of one.  An element of
   the state has one work-item, so it may be updated in place.  So may the
   variance, if the head has one work-group.  In the variant for one token, a
   group has one band, and a work-item one channel.  */

#define VARIANTS 5
#define RESIDENT_GROUPS 2

#include "cl/common/states.h"
#include "cl/delta_rule/step.h"

#define ROWS SMX_DELTA_STEP_ROWS
#define THREADS SMX_DELTA_STEP_THREADS (TYPE, VARIANT)
#define CHANNELS SMX_DELTA_STEP_CHANNELS (SMX_DEVICE_CLASS, TYPE)

#if HAS_STEP

struct place
{
  uint32_t batch, head;
  int slot;
  int band;         /* its first column */
  int first, count; /* the run's tokens */
};

FUNCTION int
row_blocks (struct smx_delta_step_params p)
{
  return (p.K + ROWS - 1) / ROWS;
}

FUNCTION int
band_width (struct smx_delta_step_params p)
{
  return WIDTH << p.lane_bits;
}

FUNCTION int
own_block (struct smx_delta_step_params p)
{
  return LOCAL_ID >> p.lane_bits;
}

FUNCTION int
own_column (struct smx_delta_step_params p)
{
  return WIDTH * LOCAL_ID & (band_width (p) - 1);
}

FUNCTION struct patch
own_patch (struct smx_delta_step_params p, struct smx_view4 state,
           struct place at)
{
  return patch_of (state, at.slot, at.head, own_block (p) * ROWS,
                   at.band + own_column (p), p.K, p.V);
}

struct token
{
  struct factors factors;
  real q_kappa;
  int marked; /* the slot of its snapshot */
};

struct __attribute__ ((aligned (16))) stage
{
  /* These two are [tokens,blocks,...].  */
  struct channel channels[CHANNELS];
  real dots[CHANNELS / ROWS * 4];
  /* The blocks' terms of k^T S and q^T S, as [blocks,the band's columns].  */
  real by_k[WIDTH * THREADS], by_q[WIDTH * THREADS];
  real u[THREADS];
  real variances[SMX_DELTA_STEP_K]; /* in a run, its first token's priors */
  struct token tokens[SMX_STEP_TOKENS];
};

FUNCTION int
staged_mark (LOCAL const struct stage *stage, int t)
{
  // NOLINTNEXTLINE(clang-analyzer-core.*): another work-item wrote it
  return ONE_TOKEN ? -1 : stage->tokens[t].marked;
}

/* Reads one channel, for its share of a run's tokens.  */
struct reader
{
  struct inputs at;
  struct share share;
};

FUNCTION struct reader
next_token (struct reader reader, struct smx_delta_step_params p)
{
  uint32_t step = reader.share.step;
  reader.share.token = later_token (reader.share, reader.share.token);
  reader.at.q += step * p.q.stride[1];
  reader.at.k += step * p.in.k.stride[1];
  reader.at.log_decay
      = either_entry (reader.at.log_decay, p.in.log_decay.dtype,
                      step * p.in.log_decay.stride[1]);
  reader.at.omega = either_entry (reader.at.omega, p.in.omega.dtype,
                                  step * p.in.omega.stride[1]);
  return reader;
}

FUNCTION bool
has_token (struct smx_delta_step_params p, struct place at, struct share share)
{
  return share.token < at.count && share.entry < p.K;
}

/* It prefetches what the kernel before is unlikely to have left in the cache,
   and the later tokens, whose loads could not wait for memory.  */
FUNCTION struct reader
start_reading (struct smx_delta_step_params p, struct inputs from,
               struct place at, struct share share)
{
  struct reader reader = { from, share };
  if (!has_token (p, at, share))
    return reader;
  uint32_t c = share.entry;
  reader.at = channel_inputs_at (p, from, at.batch, at.first + share.token,
                                 at.head, c);
  reader.at.variance = prefetched (
      at.first + share.token == 0 && at.slot >= 0 ? from.variance : 0,
      AT3 (p.variance_in, (uint32_t)at.slot, at.head, c));
  if (p.in.a_log.dtype)
    PREFETCH (reader.at.a_log);
  if (p.in.dt_bias.dtype)
    PREFETCH (reader.at.dt_bias);
  if (p.precision.dtype)
    PREFETCH (reader.at.precision);
  struct reader later = reader;
  NO_UNROLL
  while (later_token (share, later.share.token) < at.count)
    {
      later = next_token (later, p);
      PREFETCH (later.at.q);
      PREFETCH (later.at.k);
      PREFETCH (later.at.log_decay);
      if (p.in.omega.dtype)
        PREFETCH (later.at.omega);
    }
  return reader;
}

struct channel_inputs
{
  struct token_inputs token;
  struct channel_values values;
};

FUNCTION struct channel_inputs
read_first (struct smx_delta_step_params p, struct place at,
            struct reader reader)
{
  struct channel_inputs given = { { 0 } };
  if (has_token (p, at, reader.share))
    {
      given.token = fetch_token (p, reader.at);
      given.values = fetch_values (p, reader.at);
    }
  return given;
}

FUNCTION void
stage_channel (LOCAL struct stage *stage, struct smx_delta_step_params p,
               struct place at, struct reader reader,
               struct channel_inputs given)
{
  int c = reader.share.entry;
  NO_UNROLL
  while (reader.share.token < at.count)
    {
      int t = reader.share.token;
      struct token_inputs next = { 0, 0, 0, 0 };
      reader = next_token (reader, p);
      if (has_token (p, at, reader.share))
        next = fetch_token (p, reader.at);
      struct channel channel = { 0, 0, 0, 0 };
      if (c < p.K)
        channel = activate (p, given.token, given.values);
      if (c < p.K && p.has_gain && t == 0)
        stage->variances[c] = apply_gain (
            &channel, at.first == 0 ? old_variance (p, given.values)
                                    : stage->variances[c]);
      stage->channels[t * row_blocks (p) * ROWS + c] = channel;
      given.token = next;
    }
}

/* READER and GIVEN are of the work-item's first channel.  */
FUNCTION void
stage_channels (LOCAL struct stage *stage, struct smx_delta_step_params p,
                struct inputs from, struct place at, struct reader reader,
                struct channel_inputs given)
{
  struct share share = reader.share;
  NO_UNROLL
  for (; share.entry < row_blocks (p) * ROWS; share.entry += LOCAL_SIZE)
    {
      if (!ONE_TOKEN && share.entry >= LOCAL_SIZE)
        {
          reader = start_reading (p, from, at, share);
          given = read_first (p, at, reader);
        }
      stage_channel (stage, p, at, reader, given);
      if (ONE_TOKEN)
        break;
    }
}

/* Neighbouring blocks start at different rows, and so in different banks.  */
FUNCTION void
find_dots (LOCAL struct stage *stage, struct smx_delta_step_params p,
           struct place at)
{
  NO_UNROLL
  for (int block = LOCAL_ID; block < at.count * row_blocks (p);
       block += LOCAL_SIZE)
    {
      real dots[4] = { 0 };
      UNROLL
      for (int i = 0; i < ROWS; i++)
        add_dots (dots, stage->channels[block * ROWS + (i ^ (block & 7))]);
      *(LOCAL real4 *)(stage->dots + 4 * block) = pack4 (dots);
    }
}

/* Takes each channel's variance through the run, and finishes the tokens after
   its first.  VARIANCE may be null.  */
FUNCTION void
apply_gains (LOCAL struct stage *stage, struct smx_delta_step_params p,
             struct place at, GLOBAL real *variance)
{
  NO_UNROLL
  for (int c = LOCAL_ID; c < p.K; c += LOCAL_SIZE)
    {
      int64_t index = AT3 (p.variance_out, 0, at.head, (uint32_t)c);
      real latest = stage->variances[c];
      NO_UNROLL
      for (int t = 0; t < at.count; t++)
        {
          LOCAL struct channel *staged
              = &stage->channels[t * row_blocks (p) * ROWS + c];
          struct channel channel = *staged;
          if (t > 0)
            {
              latest = apply_gain (&channel, latest);
              staged->kappa = channel.kappa;
              staged->decay = channel.decay;
            }
          latest
              = next_variance (p, stage->tokens[t].factors, channel.k, latest);
          int marked = staged_mark (stage, t);
          if (variance && marked >= 0)
            variance[index + marked * p.variance_out.stride[0]] = latest;
        }
      stage->variances[c] = latest;
      if (variance && at.slot >= 0 && at.first + at.count == p.slots.tokens)
        variance[index + at.slot * p.variance_out.stride[0]] = latest;
    }
}

/* The token of the run whose factors the work-item finds.  */
FUNCTION int
own_token (void)
{
  return LOCAL_SIZE - 1 - LOCAL_ID;
}

/* A gain needs the norm of the k before, and changes the other sums: so
   several tokens of kdn_scan take two rounds.  The whole group calls this.  */
FUNCTION void
stage_factors (LOCAL struct stage *stage, struct smx_delta_step_params p,
               struct place at, struct head_inputs head, int marked,
               GLOBAL real *variance)
{
  int rounds = p.has_gain && at.count > 1 ? 2 : 1, round = 0, t = own_token ();
  do
    {
      BARRIER ();
      find_dots (stage, p, at);
      BARRIER ();
      if (t < at.count)
        {
          real dots[4];
          sum_fours (stage->dots + 4 * t * row_blocks (p), 4 * row_blocks (p),
                     4, dots);
          stage->tokens[t].factors = find_factors (p, head, dots);
          stage->tokens[t].q_kappa = dots[Q_KAPPA];
          stage->tokens[t].marked = marked;
        }
      BARRIER ();
      if (p.has_gain && round == 0)
        apply_gains (stage, p, at, variance);
    }
  while (++round < rounds);
}

/* In these two, CHANNELS are those of the work-item's rows.  */

FUNCTION void
read_state (const struct held *state, LOCAL const struct channel *channels,
            LOCAL struct stage *stage)
{
  real by_k[WIDTH] = { 0 }, by_q[WIDTH] = { 0 };
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      struct channel channel = channels[i];
      real k = channel.k * channel.decay, q = channel.q * channel.decay;
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        {
          by_k[j] += k * held_entry (state[i], j);
          by_q[j] += q * held_entry (state[i], j);
        }
    }
  UNROLL
  for (int j = 0; j < WIDTH; j += 4)
    {
      *(LOCAL real4 *)(stage->by_k + WIDTH * LOCAL_ID + j) = pack4 (by_k + j);
      *(LOCAL real4 *)(stage->by_q + WIDTH * LOCAL_ID + j) = pack4 (by_q + j);
    }
}

FUNCTION void
update_state (struct held *state, LOCAL const struct channel *channels,
              LOCAL const real *own_u)
{
  real u[WIDTH];
  UNROLL
  for (int j = 0; j < WIDTH; j += 4)
    unpack4 (*(LOCAL const real4 *)(own_u + j), u + j);
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      real entries[WIDTH], decay = channels[i].decay,
                           kappa = channels[i].kappa;
      forget_widened (&state[i]);
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        entries[j] = decay * held_entry (state[i], j) + kappa * u[j];
      state[i] = held_of (entries);
    }
}

FUNCTION void
store_state (const struct held *state, struct smx_delta_step_params p,
             struct place at, int slot, GLOBAL stored *state_out)
{
  at.slot = slot;
  FORGET (at.band);
  store_patch (state, state_out, own_patch (p, p.state_out, at), ROWS);
}

/* Finds u, with kappa's factor, for the band's column LOCAL_ID, and returns
   its y.  */
FUNCTION real
finish_column (LOCAL struct stage *stage, struct smx_delta_step_params p,
               int t, real value)
{
  real by_k = 0, by_q = 0;
  struct factors factors = stage->tokens[t].factors;
  _Pragma ("unroll 8") for (int i = 0; i < row_blocks (p); i++)
  {
    by_k += stage->by_k[i * band_width (p) + LOCAL_ID];
    by_q += stage->by_q[i * band_width (p) + LOCAL_ID];
  }
  real u = factors.kappa * (value - factors.k * by_k);
  stage->u[LOCAL_ID] = u;
  return factors.q * (by_q + stage->tokens[t].q_kappa * u);
}

/* The first work-items own a column of the band each.  */
struct column
{
  bool exists;
  GLOBAL const element *v;
  GLOBAL element *y;
};

FUNCTION struct column
find_column (struct smx_delta_step_params p, struct place at,
             GLOBAL const element *v, GLOBAL element *y)
{
  uint32_t t = at.first, i = at.band + LOCAL_ID;
  struct column column = { LOCAL_ID < band_width (p) && (int)i < p.V, v, y };
  if (!column.exists)
    return column;
  column.v += found_early (AT4 (p.v, at.batch, t, at.head, i));
  column.y += found_early (AT4 (p.y, at.batch, t, at.head, i));
  NO_UNROLL
  for (int later = 1; later < at.count; later++)
    PREFETCH (column.v + later * p.v.stride[1]);
  return column;
}

/* VALUE is the column's first v.  The whole group calls this.  */
FUNCTION void
take_tokens (struct held *state, LOCAL struct stage *stage,
             struct smx_delta_step_params p, struct place at,
             struct column column, fetched value, GLOBAL stored *state_out)
{
  bool has_rows = own_block (p) < row_blocks (p);
  int t = 0;
  do
    {
      LOCAL const struct channel *channels
          = stage->channels + (t * row_blocks (p) + own_block (p)) * ROWS;
      column.v += p.v.stride[1];
      fetched next
          = column.exists && t + 1 < at.count ? *column.v : (element)0;
      if (has_rows)
        read_state (state, channels, stage);
      BARRIER ();
      if (column.exists)
        store (column.y, 0,
               finish_column (stage, p, t, value_of (value, TYPE)));
      column.y += p.y.stride[1];
      value = next;
      BARRIER ();
      if (has_rows)
        update_state (state, channels, stage->u + own_column (p));
      int marked = staged_mark (stage, t);
      if (marked >= 0)
        store_state (state, p, at, marked, state_out);
    }
  while (++t < at.count);
}

/* The work-items find their addresses while earlier kernels run, and load
   before any arithmetic, so that their waits overlap.  */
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
  p.slots = known_slots (p.slots);
  struct place at;
  uint32_t unit = (uint32_t)GROUP_ID / (uint32_t)p.splits;
  at.batch = unit / (uint32_t)p.H;
  at.head = unit - at.batch * (uint32_t)p.H;
  at.slot = find_slot (indices, p.slots, at.batch);
  at.band = (int)((uint32_t)GROUP_ID - unit * p.splits) * band_width (p);
  at.first = 0;
  if (MAY_LEAVE && at.slot < 0)
    return;
  struct held state[ROWS];
  do
    {
      FORGET (at.batch);
      FORGET (at.head);
      FORGET (at.slot);
      at.count = ONE_TOKEN ? 1 : min (p.run_tokens, p.slots.tokens - at.first);
      struct patch in = own_patch (p, p.state_in, at);
      prefetch_patch (state_in, in, ROWS);
      struct reader reader
          = start_reading (p, from, at, share_of (LOCAL_ID, p.channel_bits));
      struct column column = find_column (p, at, v, y);
      AWAIT_EARLIER_KERNELS ();

      struct channel_inputs given = read_first (p, at, reader);
      fetched value = column.exists ? *column.v : (element)0;
      struct head_inputs head = { 0, 0 };
      int marked = -1, token = at.first + own_token ();
      if (own_token () < at.count)
        head = fetch_head (p, from, at.batch, token, at.head);
      if (own_token () < at.count && at.slot >= 0)
        marked = snapshot_slot (snapshots, p.slots, at.batch, token);
      if (at.first == 0)
        load_patch (state, state_in, in, ROWS);

      stage.u[LOCAL_ID] = 0; /* for the columns past V */
      stage_channels (&stage, p, from, at, reader, given);
      /* Every band starts from the old variance.  */
      stage_factors (&stage, p, at, head, marked,
                     at.band + band_width (p) >= p.V ? variance_out : 0);
      take_tokens (state, &stage, p, at, column, value, state_out);
      at.first += at.count;
      if (at.first == p.slots.tokens)
        {
          store_state (state, p, at, at.slot, state_out);
          at.first = 0;
          at.band += p.splits * band_width (p);
        }
      BARRIER ();
    }
  while (!ONE_TOKEN && at.band < p.V);
}

#endif
