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

/* A work-item owns one of a head's phases, and the first its weights too.  */
KERNEL (mimo_step_controls)
(GLOBAL const void *dt, GLOBAL const void *a, GLOBAL const void *trap,
 GLOBAL const real *dt_bias, GLOBAL const void *angle,
 GLOBAL const real *phase_in, GLOBAL real *phase_out, GLOBAL real *controls,
 GLOBAL const void *indices, GLOBAL const void *snapshots,
 struct smx_mimo_control_params p)
{
  int64_t unit = GLOBAL_ID, i = peel (&unit, p.R ? p.R : 1);
  int64_t batch = unit, head = peel (&batch, p.H);
  int slot = batch < p.B ? slot_of (indices, p.slots, batch) : -1;
  if (slot < 0)
    return;
  int64_t count = SMX_MIMO_ROTATIONS + 2 * p.R;
  controls += p.controls + unit * p.slots.tokens * count;
  real bias = dt_bias ? dt_bias[AT1 (p.dt_bias, head)] : 0;
  real phase = phase_in ? phase_in[AT3 (p.phase_in, slot, head, i)] : 0;
  for (int t = 0; t < p.slots.tokens; t++, controls += count)
    {
      real theta = p.R ? load_either (angle, p.angle.dtype,
                                      AT4 (p.angle, batch, t, head, i))
                       : 0;
      struct rates rates = find_rates (
          p.activation,
          load_either (dt, p.rates.dt.dtype, AT3 (p.rates.dt, batch, t, head))
              + bias,
          load_either (a, p.rates.a.dtype, AT3 (p.rates.a, batch, t, head)),
          load_either (trap, p.rates.trap.dtype,
                       AT3 (p.rates.trap, batch, t, head)));
      if (i == 0)
        {
          real decay = exp (rates.log_decay);
          controls[SMX_MIMO_DECAY] = decay;
          controls[SMX_MIMO_X_WEIGHT] = rates.lambda * rates.delta;
          controls[SMX_MIMO_LAST_X_WEIGHT] = decay * rates.rest * rates.delta;
        }
      if (!p.R)
        continue;
      real turns
          = wrapped (turns_of (phase) + phase_step (theta, rates.delta));
      struct pair by = cos_sin (turns);
      controls[SMX_MIMO_ROTATIONS + 2 * i] = by.x;
      controls[SMX_MIMO_ROTATIONS + 2 * i + 1] = by.y;
      phase = radians_of (turns);
      int marked = snapshot_slot (snapshots, p.slots, batch, t);
      if (marked >= 0 && phase_out)
        phase_out[AT3 (p.phase_out, marked, head, i)] = phase;
    }
  if (phase_out)
    phase_out[AT3 (p.phase_out, slot, head, i)] = phase;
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

/* Of one rank.  INPUT and LAST are the weighted v and last_v.  The row's y is
   the sum over the ranks of O times FACTOR and the norm's scale.  */
struct __attribute__ ((aligned (16))) row
{
  real input, last, o, factor;
};

struct __attribute__ ((aligned (16))) stage
{
  real keys[SMX_MIMO_STEP_KEYS (THREADS)];         /* [M,3,pitch] */
  struct row rows[SMX_MIMO_STEP_INPUTS (THREADS)]; /* [M,padded_rows] */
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
          struct row staged
              = { x_weight * v, last_weight * mimo_x[j] * last,
                  from.d ? d * v : 0, gate * mimo_o[j] * weight };
          stage->rows[min (first + j, p.M - 1) * padded_rows (p.shape) + row]
              = staged;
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
  struct row zeros = { 0, 0, 0, 0 };
  NO_UNROLL
  for (int m = 0; m < p.M; m++)
    stage->rows[m * padded_rows (p.shape) + row] = zeros;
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
  real k[WIDTH], last_k[WIDTH];
  load_key (k, stage->keys + k_start (p, m, t), p, at);
  load_key (last_k, stage->keys + k_start (p, m, t - 1), p, at);
  LOCAL const struct row *rows
      = stage->rows + m * padded_rows (p) + at.top + at.first;
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      real input = rows[i].input, last = rows[i].last;
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        state->at[i][j] = state->at[i][j] + last * last_k[j] + input * k[j];
    }
}

/* Updates and stores HELD, and adds its products with q to the rows' o.  The
   whole group calls this.  */
FUNCTION void
update_tile (struct held *held, struct smx_mimo_step_params p, struct place at,
             LOCAL struct stage *stage, int t, int marked,
             GLOBAL stored *state_out)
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
  UNROLL
  for (int i = 0; i < ROWS; i++)
    held[i] = held_of (state.at[i]);
  store_state (held, p.shape, at, t, marked, state_out);

  int m = 0, row = at.top + LOCAL_ID;
  do
    {
      real q[WIDTH], sums[ROWS] = { 0 };
      if (is_inside)
        {
          load_key (q, stage->keys + q_start (p.shape, m), p.shape, at);
          UNROLL
          for (int i = 0; i < ROWS; i++)
            sums[i] = dot_part (state.at[i], q, p.shape, at);
        }
      share_parts (stage->parts, sums, p.shape, at);
      BARRIER ();
      if (LOCAL_ID < tile_height (p.shape) && row < p.shape.P)
        stage->rows[m * padded_rows (p.shape) + row].o
            += add_parts (stage->parts, p.shape, LOCAL_ID);
      BARRIER ();
    }
  while (++m < p.M);
}

FUNCTION real
scale_of (LOCAL const struct stage *stage, struct smx_mimo_step_params p,
          int m)
{
  LOCAL const struct row *rows = stage->rows + m * padded_rows (p.shape);
  real squares = 0;
  for (int row = 0; row < p.shape.P; row++)
    squares += rows[row].o * rows[row].o;
  return quick_inverse_root (squares / (real)p.shape.P + real_of (p.eps));
}

FUNCTION real
output_of (LOCAL const struct stage *stage, struct smx_mimo_step_params p,
           int row)
{
  real sum = 0;
  NO_UNROLL
  for (int m = 0; m < p.M; m++)
    {
      LOCAL const struct row *own
          = stage->rows + m * padded_rows (p.shape) + row;
      sum += own->o * stage->scales[m] * own->factor;
    }
  return sum;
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
          update_tile (state, p, at, &stage, t, marked, state_out);
          at.top += tile_height (p.shape);
        }
      while (at.top < p.shape.P);
      if (LOCAL_ID < p.M)
        stage.scales[LOCAL_ID]
            = norm_weight ? scale_of (&stage, p, LOCAL_ID) : 1;
      BARRIER ();
      NO_UNROLL
      for (int row = LOCAL_ID; row < p.shape.P; row += LOCAL_SIZE)
        store (y, AT4 (p.y, at.batch, (uint32_t)t, at.head, (uint32_t)row),
               output_of (&stage, p, row));
      BARRIER ();
      from.controls += count;
    }
  while (++t < T);
}

#endif
