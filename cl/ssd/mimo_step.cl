/* A decoding step of mimo_scan.  For each token, with v[m] = mimo_x[m] x, and
   likewise last_v from last_x,

       state = alpha (state + (1 - lambda) Delta sum_m last_v[m] (x) last_k[m])
               + lambda Delta sum_m v[m] (x) k[m]
       o[m]  = state . q[m] + d v[m]

   and y follows as in mimo.cl.  One kernel finds the weights and the
   rotations, and a second streams the state.  */

#define VARIANTS 4
#define RESIDENT_GROUPS 2
#define ROWS SMX_MIMO_STEP_ROWS
/* The ranks whose loads are issued together.  */
#define RANKS 4

#include "cl/common/fetched.h"
#include "cl/common/quick_math.h"
#include "cl/ssd/mamba3_discretize.h"
#include "cl/ssd/step.h"

#if !ALIGNED

/* A work-item owns one token of one of a head's phases, and the first phase's
   its weights too.  A group has all the tokens of its phases.  */
KERNEL (mimo_step_controls)
(GLOBAL const void *dt, GLOBAL const void *a, GLOBAL const void *trap,
 GLOBAL const real *dt_bias, GLOBAL const void *angle,
 GLOBAL const real *phase_in, GLOBAL real *phase_out, GLOBAL real *controls,
 GLOBAL const void *indices, GLOBAL const void *snapshots,
 struct smx_mimo_control_params p)
{
  LOCAL_ARRAY real steps[SMX_MAX_GROUP_SIZE];
  int bits = (int)p.token_bits, t = LOCAL_ID & ((1 << bits) - 1);
  int64_t unit = GLOBAL_ID >> bits, i = peel (&unit, p.R ? p.R : 1);
  int64_t batch = unit, head = peel (&batch, p.H);
  int slot = batch < p.B && t < p.slots.tokens
                 ? slot_of (indices, p.slots, batch)
                 : -1;
  bool rotates = slot >= 0 && p.R;
  controls += p.controls
              + (unit * p.slots.tokens + t) * (SMX_MIMO_ROTATIONS + 2 * p.R);
  real phase = rotates && t == 0 && phase_in
                   ? phase_in[AT3 (p.phase_in, slot, head, i)]
                   : 0;
  real theta = rotates ? load_either (angle, p.angle.dtype,
                                      AT4 (p.angle, batch, t, head, i))
                       : 0;
  if (slot >= 0)
    {
      struct rates rates = find_rates (
          p.activation,
          load_either (dt, p.rates.dt.dtype, AT3 (p.rates.dt, batch, t, head))
              + (dt_bias ? dt_bias[AT1 (p.dt_bias, head)] : 0),
          load_either (a, p.rates.a.dtype, AT3 (p.rates.a, batch, t, head)),
          load_either (trap, p.rates.trap.dtype,
                       AT3 (p.rates.trap, batch, t, head)));
      steps[LOCAL_ID] = turns_of (phase) + phase_step (theta, rates.delta);
      if (i == 0)
        {
          real decay = exp (rates.log_decay);
          controls[SMX_MIMO_DECAY] = decay;
          controls[SMX_MIMO_X_WEIGHT] = rates.lambda * rates.delta;
          controls[SMX_MIMO_LAST_X_WEIGHT] = decay * rates.rest * rates.delta;
        }
    }
  GLOBAL_BARRIER (); /* the old phase has been read too */
  if (!rotates)
    return;

  real turns = phase_after (steps + LOCAL_ID - t, 1, t);
  struct pair by = cos_sin (turns);
  controls[SMX_MIMO_ROTATIONS + 2 * i] = by.x;
  controls[SMX_MIMO_ROTATIONS + 2 * i + 1] = by.y;
  int marked = snapshot_slot (snapshots, p.slots, batch, t);
  if (phase_out && marked >= 0)
    phase_out[AT3 (p.phase_out, marked, head, i)] = radians_of (turns);
  if (phase_out && t == p.slots.tokens - 1)
    phase_out[AT3 (p.phase_out, slot, head, i)] = radians_of (turns);
}

#endif
#if HAS_STEP

struct tensors
{
  GLOBAL const element *b, *c, *x, *z;
  GLOBAL const real *controls; /* the token's */
  GLOBAL const real *b_bias, *c_bias, *mimo_x, *mimo_z, *mimo_o, *d;
  GLOBAL const real *norm_weight, *last_k_in, *last_x_in;
  GLOBAL real *last_k_out, *last_x_out;
};

#define INPUTS SMX_MIMO_STEP_INPUTS (THREADS)

struct __attribute__ ((aligned (16))) stage
{
  real keys[SMX_MIMO_STEP_KEYS (THREADS)]; /* [M,3,pitch] */
  /* These are [M,padded_rows].  V and LAST_V are weighted.  A row's y is the
     sum over the ranks of O times FACTORS and the norm's scale.  */
  real v[INPUTS], last_v[INPUTS], o[INPUTS], factors[INPUTS];
  real parts[ROWS * THREADS];
  real scales[SMX_MIMO_MOST_RANK];
  real decay;
};

/* Where a rank's keys start.  k and last_k change places at each token.  */

FUNCTION int
q_start (struct smx_step_shape p, int m)
{
  return 3 * m * p.pitch;
}

FUNCTION int
k_start (struct smx_step_shape p, int m, int t)
{
  return (3 * m + 1 + (t & 1)) * p.pitch;
}

FUNCTION int
padded_rows (struct smx_step_shape p)
{
  return (p.P + ROWS - 1) & -ROWS;
}

/* The first work-items stage the entries I and I + N/2 of the keys, and the
   last ones a row.  They alone read and write those of the small states.  */

struct pair_inputs
{
  fetched b[2], c[2];
  real b_bias[2], c_bias[2], last_k[2];
};

/* Where entry I of rank 0 lies, or null.  */
struct pair_sources
{
  GLOBAL const element *b, *c;
  GLOBAL const real *b_bias, *c_bias, *last_k;
};

FUNCTION struct pair_inputs
fetch_pair (struct smx_mimo_step_params p, struct pair_sources from,
            uint32_t m)
{
  struct pair_inputs given = { { 0 } };
  UNROLL
  for (int j = 0; j < 2; j++)
    {
      uint32_t i = j * ((uint32_t)p.shape.N / 2);
      given.b[j] = from.b[i * p.b.stride[3] + m * p.b.stride[4]];
      given.c[j] = from.c[i * p.c.stride[3] + m * p.c.stride[4]];
      if (from.b_bias)
        given.b_bias[j]
            = from.b_bias[i * p.b_bias.stride[1] + m * p.b_bias.stride[2]];
      if (from.c_bias)
        given.c_bias[j]
            = from.c_bias[i * p.c_bias.stride[1] + m * p.c_bias.stride[2]];
      if (from.last_k)
        given.last_k[j] = from.last_k[i * p.last_k_in.stride[2]
                                      + m * p.last_k_in.stride[3]];
    }
  return given;
}

FUNCTION struct pair
biased (const fetched *given, const real *bias)
{
  struct pair pair = { value_of (given[0], TYPE) + bias[0],
                       value_of (given[1], TYPE) + bias[1] };
  return pair;
}

FUNCTION void
stage_pairs (LOCAL real *keys, struct smx_mimo_step_params p,
             struct tensors from, struct place at, uint32_t t, uint32_t i)
{
  struct pair_sources sources
      = { from.b + AT4 (p.b, at.batch, t, at.group, i),
          from.c + AT4 (p.c, at.batch, t, at.group, i),
          from.b_bias + AT2 (p.b_bias, at.head, i),
          from.c_bias + AT2 (p.c_bias, at.head, i), 0 };
  if (t == 0 && has_slot (at))
    sources.last_k
        = from.last_k_in + AT3 (p.last_k_in, (uint32_t)at.slot, at.head, i);
  bool rotates = (int)i < p.R && has_slot (at);
  struct pair by = { 1, 0 };
  if (rotates)
    {
      by.x = from.controls[SMX_MIMO_ROTATIONS + 2 * i];
      by.y = from.controls[SMX_MIMO_ROTATIONS + 2 * i + 1];
    }
  LOCAL real *low = keys + key_index (p.shape, (int)i);
  LOCAL real *high = keys + key_index (p.shape, (int)i + p.shape.N / 2);
  NO_UNROLL
  for (int first = 0; first < p.M; first += RANKS)
    {
      struct pair_inputs given[RANKS];
      UNROLL
      for (int j = 0; j < RANKS; j++)
        given[j] = fetch_pair (p, sources, min (first + j, p.M - 1));
      UNROLL
      for (int j = 0; j < RANKS; j++)
        {
          int m = min (first + j, p.M - 1);
          struct pair k = biased (given[j].b, given[j].b_bias);
          struct pair q = biased (given[j].c, given[j].c_bias);
          k = rotates ? rotate (k, by) : k;
          q = rotates ? rotate (q, by) : q;
          low[q_start (p.shape, m)] = q.x;
          high[q_start (p.shape, m)] = q.y;
          low[k_start (p.shape, m, (int)t)] = k.x;
          high[k_start (p.shape, m, (int)t)] = k.y;
          if (t > 0)
            continue;
          low[k_start (p.shape, m, -1)] = given[j].last_k[0];
          high[k_start (p.shape, m, -1)] = given[j].last_k[1];
        }
    }
}

/* From what the work-item has staged.  */
FUNCTION void
store_last_k (LOCAL const real *keys, struct smx_mimo_step_params p,
              struct tensors from, struct place at, int t, uint32_t i,
              int slot)
{
  if (slot < 0 || !from.last_k_out)
    return;
  GLOBAL real *to
      = from.last_k_out + AT3 (p.last_k_out, (uint32_t)slot, at.head, i);
  int64_t far = (uint32_t)p.shape.N / 2 * p.last_k_out.stride[2];
  LOCAL const real *low = keys + key_index (p.shape, (int)i);
  LOCAL const real *high = keys + key_index (p.shape, (int)i + p.shape.N / 2);
  NO_UNROLL
  for (int m = 0; m < p.M; m++, to += p.last_k_out.stride[3])
    {
      to[0] = low[k_start (p.shape, m, t)];
      to[far] = high[k_start (p.shape, m, t)];
    }
}

FUNCTION void
store_last_x (struct smx_mimo_step_params p, struct tensors from,
              struct place at, uint32_t row, int slot, real x)
{
  if (slot >= 0 && from.last_x_out)
    from.last_x_out[AT3 (p.last_x_out, (uint32_t)slot, at.head, row)] = x;
}

/* Returns x.  */
FUNCTION real
stage_rows (LOCAL struct stage *stage, struct smx_mimo_step_params p,
            struct tensors from, struct place at, uint32_t t, uint32_t row)
{
  GLOBAL const element *own_x = from.x + AT4 (p.x, at.batch, t, at.head, row);
  fetched x = *own_x, earlier_x = t > 0 ? own_x[-p.x.stride[1]] : 0;
  fetched z = from.z ? from.z[AT4 (p.z, at.batch, t, at.head, row)] : 0;
  if ((int)t + 1 < p.shape.slots.tokens)
    PREFETCH (own_x + p.x.stride[1]);
  real last_x = t == 0 && from.last_x_in ? from.last_x_in[AT3 (
                    p.last_x_in, (uint32_t)at.slot, at.head, row)]
                                         : 0;
  real d = from.d ? from.d[AT2 (p.d, at.head, row)] : 0;
  real weight = from.norm_weight
                    ? from.norm_weight[AT2 (p.norm_weight, at.head, row)]
                    : 1;
  real decay = from.controls[SMX_MIMO_DECAY];
  real x_weight = from.controls[SMX_MIMO_X_WEIGHT];
  real last_weight = from.controls[SMX_MIMO_LAST_X_WEIGHT];
  from.mimo_x += AT3 (p.mimo_x, at.head, 0, row);
  from.mimo_z += AT3 (p.mimo_z, at.head, 0, row);
  from.mimo_o += AT3 (p.mimo_o, at.head, 0, row);
  int first = 0;
  NO_UNROLL
  do
    {
      real mimo_x[RANKS], mimo_z[RANKS], mimo_o[RANKS];
      UNROLL
      for (int j = 0; j < RANKS; j++)
        {
          uint32_t m = min (first + j, p.M - 1);
          mimo_x[j] = from.mimo_x[m * p.mimo_x.stride[1]];
          mimo_z[j] = from.mimo_z ? from.mimo_z[m * p.mimo_z.stride[1]] : 1;
          mimo_o[j] = from.mimo_o[m * p.mimo_o.stride[1]];
        }
      real last = t > 0 ? value_of (earlier_x, TYPE) : last_x;
      UNROLL
      for (int j = 0; j < RANKS; j++)
        {
          real v = mimo_x[j] * value_of (x, TYPE);
          real gate = mimo_z[j] * value_of (z, TYPE);
          gate = from.z ? gate * quick_sigmoid (gate) : 1;
          int i = min (first + j, p.M - 1) * padded_rows (p.shape) + (int)row;
          stage->v[i] = x_weight * v;
          stage->last_v[i] = last_weight * mimo_x[j] * last;
          stage->o[i] = from.d ? d * v : 0;
          stage->factors[i] = gate * mimo_o[j] * weight;
        }
      first += RANKS;
    }
  while (first < p.M);
  if (row == 0)
    stage->decay = decay;
  return value_of (x, TYPE);
}

/* For a row that is only padding, or of a sequence without a slot.  */
FUNCTION void
clear_rows (LOCAL struct stage *stage, struct smx_mimo_step_params p, int row)
{
  NO_UNROLL
  for (int i = row; i < p.M * padded_rows (p.shape);
       i += padded_rows (p.shape))
    stage->v[i] = stage->last_v[i] = stage->o[i] = stage->factors[i] = 0;
  if (row == 0)
    stage->decay = 0;
}

/* Also stores the small states in the slots MARKED and ENDING.  */
FUNCTION void
stage_token (LOCAL struct stage *stage, struct smx_mimo_step_params p,
             struct tensors from, struct place at, int t, int marked,
             int ending)
{
  NO_UNROLL
  for (int i = LOCAL_ID; i < p.shape.N / 2; i += LOCAL_SIZE)
    {
      forget_place (&at);
      stage_pairs (stage->keys, p, from, at, t, i);
      store_last_k (stage->keys, p, from, at, t, i, marked);
      store_last_k (stage->keys, p, from, at, t, i, ending);
    }
  NO_UNROLL
  for (int row = LOCAL_SIZE - 1 - LOCAL_ID; row < padded_rows (p.shape);
       row += LOCAL_SIZE)
    if (row < p.shape.P && has_slot (at))
      {
        forget_place (&at);
        real x = stage_rows (stage, p, from, at, t, row);
        store_last_x (p, from, at, row, marked, x);
        store_last_x (p, from, at, row, ending, x);
      }
    else
      clear_rows (stage, p, row);
  int padding = ALIGNED ? 0 : p.shape.pitch - p.shape.N;
  for (int key = LOCAL_ID; key < 3 * p.M; key += LOCAL_SIZE)
    for (int i = 0; i < padding; i++)
      stage->keys[key * p.shape.pitch + p.shape.N + i] = 0;
}

/* A work-item's part of the state, widened.  */
struct entries
{
  real at[ROWS][WIDTH];
};

FUNCTION void
add_outer_products (struct entries *state, struct smx_step_shape p,
                    struct place at, LOCAL const struct stage *stage, int m,
                    int t)
{
  real k[WIDTH], last_k[WIDTH], v[ROWS], last_v[ROWS];
  load_key (k, stage->keys + k_start (p, m, t), p, at);
  load_key (last_k, stage->keys + k_start (p, m, t - 1), p, at);
  load_rows (v, stage->v + m * padded_rows (p) + at.top, at);
  load_rows (last_v, stage->last_v + m * padded_rows (p) + at.top, at);
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        state->at[i][j]
            = state->at[i][j] + last_v[i] * last_k[j] + v[i] * k[j];
    }
}

/* Adds to SUMS the lane's parts of the products with rank M's q; if WEIGHS,
   times their factors.  */
FUNCTION void
add_products (real *sums, const struct entries *state, struct smx_step_shape p,
              struct place at, LOCAL const struct stage *stage, int m,
              bool weighs)
{
  real q[WIDTH], factors[ROWS];
  load_key (q, stage->keys + q_start (p, m), p, at);
  UNROLL
  for (int i = 0; i < ROWS; i++)
    factors[i] = 1;
  if (weighs)
    load_rows (factors, stage->factors + m * padded_rows (p) + at.top, at);
  UNROLL
  for (int i = 0; i < ROWS; i++)
    sums[i] += factors[i] * dot_part (state->at[i], q, p, at);
}

FUNCTION real
output_of (LOCAL const struct stage *stage, struct smx_mimo_step_params p,
           int row, bool has_norm)
{
  real sum = 0;
  NO_UNROLL
  for (int m = 0; m < p.M; m++, row += padded_rows (p.shape))
    sum += stage->o[row] * (has_norm ? stage->scales[m] : 1)
           * stage->factors[row];
  return sum;
}

/* Stores STATE wherever it is wanted after token T.  */
FUNCTION void
store_state (const struct held *state, struct smx_step_shape p,
             struct place at, int t, int marked, GLOBAL stored *state_out)
{
  if (marked >= 0)
    store_patch (state, state_out, own_patch (p, p.state_out, at, marked),
                 ROWS);
  if (t == p.slots.tokens - 1)
    store_patch (state, state_out, own_patch (p, p.state_out, at, at.slot),
                 ROWS);
}

/* Updates and stores HELD.  With a norm, it adds each rank's products with q
   to the rows' o.  Without one a lane first adds up its ranks, and the tile's
   rows of Y are written.  The whole group calls this.  */
FUNCTION void
update_tile (struct held *held, struct smx_mimo_step_params p, struct place at,
             LOCAL struct stage *stage, int t, int marked, bool has_norm,
             GLOBAL stored *state_out, GLOBAL element *y)
{
  bool is_inside = has_columns (p.shape, at) && at.top + at.first < p.shape.P;
  struct entries state;
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        // NOLINTNEXTLINE(clang-analyzer-core.*): another work-item wrote it
        state.at[i][j] = stage->decay * held_entry (held[i], j);
    }
  NO_UNROLL
  for (int m = 0; is_inside && m < p.M; m++)
    add_outer_products (&state, p.shape, at, stage, m, t);

  int first = 0, row = at.top + LOCAL_ID;
  do
    {
      int end = has_norm ? first + 1 : p.M;
      real sums[ROWS] = { 0 };
      NO_UNROLL
      for (int m = first; is_inside && m < end; m++)
        add_products (sums, &state, p.shape, at, stage, m, !has_norm);
      share_parts (stage->parts, sums, p.shape, at);
      BARRIER ();
      if (LOCAL_ID < tile_height (p.shape) && row < p.shape.P)
        {
          real sum = add_parts (stage->parts, p.shape, LOCAL_ID);
          if (has_norm)
            stage->o[first * padded_rows (p.shape) + row] += sum;
          else
            store (y, AT4 (p.y, at.batch, (uint32_t)t, at.head, (uint32_t)row),
                   sum + output_of (stage, p, row, false));
        }
      BARRIER ();
      first = end;
    }
  while (first < p.M);
  UNROLL
  for (int i = 0; i < ROWS; i++)
    held[i] = held_of (state.at[i]);
  store_state (held, p.shape, at, t, marked, state_out);
}

FUNCTION real
scale_of (LOCAL const struct stage *stage, struct smx_mimo_step_params p,
          int m)
{
  LOCAL const real *o = stage->o + m * padded_rows (p.shape);
  real squares = 0;
  for (int row = 0; row < p.shape.P; row++)
    squares += o[row] * o[row];
  return quick_inverse_root (squares / (real)p.shape.P + real_of (p.eps));
}

/* A work-group owns a head, and takes it in the tiles of step.h.  With more
   than one token, there is only one.  */
KERNEL_PREFETCHING (mimo_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const real *controls, GLOBAL const element *b, GLOBAL const element *c,
 GLOBAL const element *x, GLOBAL const element *z, GLOBAL element *y,
 GLOBAL const real *b_bias, GLOBAL const real *c_bias,
 GLOBAL const real *mimo_x, GLOBAL const real *mimo_z,
 GLOBAL const real *mimo_o, GLOBAL const real *d,
 GLOBAL const real *norm_weight, GLOBAL const real *last_k_in,
 GLOBAL const real *last_x_in, GLOBAL real *last_k_out,
 GLOBAL real *last_x_out, GLOBAL const void *indices,
 GLOBAL const void *snapshots, struct smx_mimo_step_params p)
{
  LOCAL_ARRAY struct stage stage;
  int T = p.shape.slots.tokens, count = SMX_MIMO_ROTATIONS + 2 * p.R, t = 0;
  struct tensors from = { b,
                          c,
                          x,
                          z,
                          controls + p.controls + GROUP_ID * T * count,
                          b_bias,
                          c_bias,
                          mimo_x,
                          mimo_z,
                          mimo_o,
                          d,
                          norm_weight,
                          last_k_in,
                          last_x_in,
                          last_k_out,
                          last_x_out };
  struct place at = find_place (p.shape, indices, (uint32_t)GROUP_ID);
  if (MAY_LEAVE && at.slot < 0)
    return;
  prefetch_patch (state_in, own_patch (p.shape, p.shape.state_in, at, at.slot),
                  ROWS);
  AWAIT_EARLIER_KERNELS ();

  struct held state[ROWS];
  load_patch (state, state_in,
              own_patch (p.shape, p.shape.state_in, at, at.slot), ROWS);
  do
    {
      forget_place (&at);
      int marked = marked_slot (p.shape, at, snapshots, t);
      int ending = t == T - 1 ? at.slot : -1;
      stage_token (&stage, p, from, at, t, marked, ending);
      BARRIER ();
      at.top = 0;
      do
        {
          forget_place (&at);
          if (at.top > 0)
            load_patch (state, state_in,
                        own_patch (p.shape, p.shape.state_in, at, at.slot),
                        ROWS);
          update_tile (state, p, at, &stage, t, marked, norm_weight, state_out,
                       y);
          at.top += tile_height (p.shape);
        }
      while (at.top < p.shape.P);
      if (norm_weight && LOCAL_ID < p.M)
        stage.scales[LOCAL_ID] = scale_of (&stage, p, LOCAL_ID);
      BARRIER ();
      NO_UNROLL
      for (int row = LOCAL_ID; norm_weight && row < p.shape.P;
           row += LOCAL_SIZE)
        store (y, AT4 (p.y, at.batch, (uint32_t)t, at.head, (uint32_t)row),
               output_of (&stage, p, row, true));
      BARRIER ();
      from.controls += count;
    }
  while (++t < T);
}

#endif
