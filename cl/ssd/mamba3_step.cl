/* One decoding step of Mamba-3:

       state = alpha (state + (1 - lambda) Delta last_x (x) last_k)
               + lambda Delta x (x) k
       y = (state . q + d x) silu (z)

   Every row needs the old phase and last_k, which may be replaced in place, so
   a work-group owns a whole head.  It takes that in tiles, of the layout of
   step.h; usual sizes have only one.  While the state is on its way, the first
   work-items prepare a pair of columns each, and the last ones a row.  They
   alone read and write those entries of the small states.  */

#define VARIANTS 3
#define RESIDENT_GROUPS 2
#define ROWS SMX_MAMBA3_STEP_ROWS
#define THREADS SMX_MAMBA3_STEP_THREADS (TYPE)

#include "cl/common/fetched.h"
#include "cl/common/quick_math.h"
#include "cl/ssd/mamba3_discretize.h"
#include "cl/ssd/step.h"

struct tensors
{
  GLOBAL const element *b, *c, *x, *z;
  GLOBAL const void *dt, *a, *trap, *angle;
  GLOBAL const real *dt_bias, *b_bias, *c_bias, *d;
  GLOBAL const real *phase_in, *last_k_in, *last_x_in;
};

/* Of a tile.  */
struct place
{
  uint32_t batch, head;
  int row, column;
  uint32_t slot;
};

/* Where entry I of the head's row lies, or null if the tensor is absent.  */
#define ENTRY(data, view, at, i)                                              \
  ((data) ? (data) + AT3 (view, (at).batch, (at).head, i) : 0)

/* The same in a state.  */
#define STATE_ENTRY(data, view, at, i)                                        \
  ((data) ? (data) + AT3 (view, (at).slot, (at).head, i) : 0)

/* The same for a tensor of DTYPE, the call's type or the wide one.  */
FUNCTION GLOBAL const void *
either_entry (GLOBAL const void *data, int64_t dtype,
              struct smx_slim_view view, struct place at, int i)
{
  int size = dtype == TYPE ? sizeof (element) : sizeof (real);
  return (GLOBAL const char *)data + AT3 (view, at.batch, at.head, i) * size;
}

FUNCTION void
prefetch_present (GLOBAL const void *entry)
{
  if (entry)
    PREFETCH (entry);
}

FUNCTION real
real_or_zero (GLOBAL const real *entry)
{
  return entry ? *entry : 0;
}

/* The inputs of a pair of columns, and of a row.  */

struct pair_inputs
{
  fetched b[2], c[2], angle, dt;
  real b_bias[2], c_bias[2], last_k[2], phase, dt_bias;
};

struct row_inputs
{
  fetched x, z, dt, a, trap;
  real last_x, d, dt_bias;
};

/* Both of these find their addresses while earlier kernels run.  */

FUNCTION struct pair_inputs
fetch_pair (struct smx_mamba3_step_params p, struct tensors from,
            struct place at, int column)
{
  uint32_t group = at.head / (uint32_t)p.shape.group_heads;
  bool rotates = column / 2 < p.R, is_whole = column + 1 < p.shape.N;
  GLOBAL const element *b = from.b + AT3 (p.b, at.batch, group, column);
  GLOBAL const element *c = from.c + AT3 (p.c, at.batch, group, column);
  GLOBAL const real *b_bias = ENTRY (from.b_bias, p.b_bias, at, column);
  GLOBAL const real *c_bias = ENTRY (from.c_bias, p.c_bias, at, column);
  GLOBAL const real *last_k
      = STATE_ENTRY (from.last_k_in, p.last_k_in, at, column);
  GLOBAL const real *phase
      = STATE_ENTRY (from.phase_in, p.phase_in, at, column / 2);
  GLOBAL const real *dt_bias = ENTRY (from.dt_bias, p.dt_bias, at, 0);
  GLOBAL const void *dt = either_entry (from.dt, p.dt_type, p.dt, at, 0);
  GLOBAL const void *angle
      = either_entry (from.angle, p.angle_type, p.angle, at, column / 2);
  PREFETCH (b);
  PREFETCH (c);
  prefetch_present (b_bias);
  prefetch_present (c_bias);
  prefetch_present (last_k);
  if (rotates)
    {
      PREFETCH (dt);
      PREFETCH (angle);
      prefetch_present (phase);
      prefetch_present (dt_bias);
    }
  AWAIT_EARLIER_KERNELS ();

  struct pair_inputs given = { { 0 } };
  if (rotates)
    {
      given.dt = fetch_bits (dt, p.dt_type, 0);
      given.dt_bias = real_or_zero (dt_bias);
      given.angle = fetch_bits (angle, p.angle_type, 0);
      given.phase = real_or_zero (phase);
    }
  UNROLL
  for (int i = 0; i < 2; i++)
    if (i == 0 || is_whole)
      {
        given.b[i] = b[i * p.b.stride[2]];
        given.c[i] = c[i * p.c.stride[2]];
        given.b_bias[i] = b_bias ? b_bias[i * p.b_bias.stride[2]] : 0;
        given.c_bias[i] = c_bias ? c_bias[i * p.c_bias.stride[2]] : 0;
        given.last_k[i] = last_k ? last_k[i * p.last_k_in.stride[2]] : 0;
      }
  return given;
}

FUNCTION struct row_inputs
fetch_row (struct smx_mamba3_step_params p, struct tensors from,
           struct place at, int row)
{
  GLOBAL const element *x = from.x + AT3 (p.x, at.batch, at.head, row);
  GLOBAL const element *z = ENTRY (from.z, p.z, at, row);
  GLOBAL const real *last_x
      = STATE_ENTRY (from.last_x_in, p.last_x_in, at, row);
  GLOBAL const real *d = ENTRY (from.d, p.d, at, row);
  GLOBAL const real *dt_bias = ENTRY (from.dt_bias, p.dt_bias, at, 0);
  GLOBAL const void *dt = either_entry (from.dt, p.dt_type, p.dt, at, 0);
  GLOBAL const void *a = either_entry (from.a, p.a_type, p.a, at, 0);
  GLOBAL const void *trap
      = either_entry (from.trap, p.trap_type, p.trap, at, 0);
  PREFETCH (x);
  PREFETCH (dt);
  PREFETCH (a);
  PREFETCH (trap);
  prefetch_present (z);
  prefetch_present (last_x);
  prefetch_present (d);
  prefetch_present (dt_bias);
  AWAIT_EARLIER_KERNELS ();

  struct row_inputs given;
  given.dt = fetch_bits (dt, p.dt_type, 0);
  given.dt_bias = real_or_zero (dt_bias);
  given.a = fetch_bits (a, p.a_type, 0);
  given.trap = fetch_bits (trap, p.trap_type, 0);
  given.x = *x;
  given.last_x = real_or_zero (last_x);
  given.d = real_or_zero (d);
  given.z = z ? *z : 0;
  return given;
}

struct __attribute__ ((aligned (16))) tile
{
  real k[4 * SMX_STEP_LANES], q[4 * SMX_STEP_LANES];
  real last_k[4 * SMX_STEP_LANES];
  real x[THREADS], last_x[THREADS]; /* weighted */
  real parts[ROWS * THREADS];       /* [rows,lanes] */
  real decay;
};

/* k and q, rotated by the new phase.  */
struct keys
{
  struct pair k, q;
  real phase;
};

FUNCTION struct keys
find_keys (struct smx_mamba3_step_params p, struct pair_inputs given,
           bool rotates)
{
  struct keys keys = { { value_of (given.b[0], TYPE) + given.b_bias[0],
                         value_of (given.b[1], TYPE) + given.b_bias[1] },
                       { value_of (given.c[0], TYPE) + given.c_bias[0],
                         value_of (given.c[1], TYPE) + given.c_bias[1] },
                       0 };
  if (rotates)
    {
      real raw = value_of (given.dt, p.dt_type) + given.dt_bias;
      real delta = p.activation.activated ? raw : softplus (raw);
      real phase = wrapped (
          turns_of (given.phase)
          + phase_step (value_of (given.angle, p.angle_type), delta));
      struct pair by = cos_sin (phase);
      keys.k = rotate (keys.k, by);
      keys.q = rotate (keys.q, by);
      keys.phase = radians_of (phase);
    }
  return keys;
}

FUNCTION void
share_pair (LOCAL real *row, real first, real second)
{
  row[2 * LOCAL_ID] = first;
  row[2 * LOCAL_ID + 1] = second;
}

FUNCTION void
store_keys (struct smx_mamba3_step_params p, struct place at, int column,
            struct keys keys, GLOBAL real *phase, GLOBAL real *last_k)
{
  if (phase && column / 2 < p.R)
    phase[AT3 (p.phase_out, at.slot, at.head, column / 2)] = keys.phase;
  if (!last_k)
    return;
  last_k += AT3 (p.last_k_out, at.slot, at.head, column);
  last_k[0] = keys.k.x;
  if (column + 1 < p.shape.N)
    last_k[p.last_k_out.stride[2]] = keys.k.y;
}

FUNCTION void
share_row (struct smx_mamba3_step_params p, struct row_inputs given, int row,
           LOCAL struct tile *tile)
{
  real raw = value_of (given.dt, p.dt_type) + given.dt_bias;
  real delta = p.activation.activated ? raw : quick_softplus (raw);
  real a = value_of (given.a, p.a_type);
  real trap = value_of (given.trap, p.trap_type);
  real heavy_tail = a >= 0 ? 1 + a : quick_inverse (1 - a);
  real decay_rate = p.activation.heavy_tail ? heavy_tail : quick_softplus (a);
  decay_rate = clamped (decay_rate, real_of (p.activation.floor), INFINITY);
  tile->x[row] = quick_sigmoid (trap) * delta * value_of (given.x, TYPE);
  tile->last_x[row] = quick_sigmoid (-trap) * delta * given.last_x;
  real decay = quick_exp (p.activation.activated ? a : -decay_rate * delta);
  if (row == 0)
    tile->decay = decay;
}

FUNCTION struct vec4
shared_vec4 (LOCAL const real *entries)
{
  struct vec4 vector;
  unpack4 (*(LOCAL const real4 *)entries, vector.at);
  return vector;
}

/* A work-item's part, which starts at ROW and COLUMN of the tile.  */
FUNCTION void
update_tile (const struct held4 *held, struct smx_step_shape shape,
             struct cursor at, LOCAL const struct tile *tile, int row,
             int column, real *sums, GLOBAL stored *state_out)
{
  struct vec4 last_k = shared_vec4 (tile->last_k + column);
  struct vec4 state[ROWS];
  real inputs[ROWS];
  widen_state (state, shape, held);
  UNROLL
  for (int i = 0; i < ROWS; i += 4)
    {
      struct vec4 last_x = shared_vec4 (tile->last_x + row + i);
      unpack4 (*(LOCAL const real4 *)(tile->x + row + i), inputs + i);
      UNROLL
      for (int j = 0; j < 4; j++)
        state[i + j]
            = add_product (state[i + j], last_k, vec4_of (last_x.at[j]));
    }
  update_state (state, shape, at, tile->decay, inputs,
                shared_vec4 (tile->k + column), shared_vec4 (tile->q + column),
                sums, state_out);
}

#if HAS_STEP

KERNEL_PREFETCHING (mamba3_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const element *b, GLOBAL const element *c, GLOBAL const element *x,
 GLOBAL const element *z, GLOBAL element *y, GLOBAL const void *dt,
 GLOBAL const void *a, GLOBAL const void *trap, GLOBAL const void *angle,
 GLOBAL const real *dt_bias, GLOBAL const real *b_bias,
 GLOBAL const real *c_bias, GLOBAL const real *d, GLOBAL const real *phase_in,
 GLOBAL const real *last_k_in, GLOBAL const real *last_x_in,
 GLOBAL real *phase_out, GLOBAL real *last_k_out, GLOBAL real *last_x_out,
 GLOBAL const void *indices, struct smx_mamba3_step_params p)
{
  LOCAL_ARRAY struct tile tile;
  struct tensors from
      = { b,       c,      x,      z, dt,       a,         trap,     angle,
          dt_bias, b_bias, c_bias, d, phase_in, last_k_in, last_x_in };
  int P = (int)p.shape.P, N = (int)p.shape.N,
      lane_bits = (int)p.shape.lane_bits;
  int lanes = 1 << lane_bits, lane = LOCAL_ID & (lanes - 1);
  int width = 4 * lanes, height = (LOCAL_SIZE >> lane_bits) * ROWS;
  int first = (LOCAL_ID >> lane_bits) * ROWS;
  int own_column = 2 * LOCAL_ID, own_row = LOCAL_SIZE - 1 - LOCAL_ID;
  uint32_t H = (uint32_t)p.shape.H, batch = (uint32_t)GROUP_ID / H;
  int slot = find_slot (indices, p.shape.slots, batch);
  if (MAY_LEAVE && slot < 0)
    return;
  if (!MAY_LEAVE && slot < 0)
    P = N = 0;
  struct place at
      = { batch, (uint32_t)GROUP_ID - batch * H, 0, 0, (uint32_t)slot };
  real out = 0;
  do
    {
      int row = at.row + own_row, column = at.column + own_column;
      bool has_row = own_row < height && row < P;
      bool has_pair = own_column < width && column < N;
      bool ends_rows = at.column + width >= N;
      struct cursor cursor = cursor_at (p.shape, at.slot, at.head,
                                        at.row + first, at.column + 4 * lane);
      if (!MAY_LEAVE && slot < 0)
        cursor.columns = 0;
      prefetch_state (p.shape, cursor, state_in);
      struct pair_inputs pair_given = { { 0 } };
      struct row_inputs row_given = { 0 };
      if (has_pair)
        pair_given = fetch_pair (p, from, at, column);
      if (has_row)
        row_given = fetch_row (p, from, at, row);
      AWAIT_EARLIER_KERNELS ();
      struct held4 state[ROWS];
      load_state (state, p.shape, cursor, state_in);

      if (own_column < width)
        {
          struct keys keys = find_keys (p, pair_given, column / 2 < p.R);
          share_pair (tile.k, keys.k.x, keys.k.y);
          share_pair (tile.q, keys.q.x, keys.q.y);
          share_pair (tile.last_k, pair_given.last_k[0], pair_given.last_k[1]);
          if (has_pair && at.row + height >= P)
            store_keys (p, at, column, keys, phase_out, last_k_out);
        }
      if (own_row < height)
        share_row (p, row_given, own_row, &tile);
      BARRIER ();

      real sums[ROWS] = { 0 };
      if (cursor.columns > 0)
        update_tile (state, p.shape, cursor, &tile, first, 4 * lane, sums,
                     state_out);
      UNROLL
      for (int i = 0; i < ROWS; i++)
        tile.parts[((first + i) << lane_bits) + lane] = sums[i];
      BARRIER ();

      if (has_row)
        out += add_parts (tile.parts + (own_row << lane_bits), lanes, own_row);
      if (has_row && ends_rows)
        {
          real input = value_of (row_given.x, TYPE);
          real gate = value_of (row_given.z, TYPE);
          if (d)
            out += row_given.d * input;
          store (y, AT3 (p.y, at.batch, at.head, row),
                 z ? out * (gate * quick_sigmoid (gate)) : out);
          if (last_x_out)
            last_x_out[AT3 (p.last_x_out, at.slot, at.head, row)] = input;
          out = 0;
        }
      at.column = ends_rows ? 0 : at.column + width;
      at.row += ends_rows ? height : 0;
    }
  while (at.row < P);
}

#endif
