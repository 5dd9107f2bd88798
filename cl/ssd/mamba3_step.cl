/* A decoding step of Mamba-3.  For each token,

       state = alpha (state + (1 - lambda) Delta last_x (x) last_k)
               + lambda Delta x (x) k
       y = (state . q + d x) silu (z)

   Every row needs the old phase and last_k, which may be replaced in place, so
   a work-group owns a whole head.  It takes that in the tiles of step.h; usual
   sizes have only one.  While the state is on its way, the first work-items
   stage a pair of columns each, and the last ones a row.  They alone read and
   write those entries of the small states.  */

#define VARIANTS 4
#define RESIDENT_GROUPS 2
#define ROWS SMX_MAMBA3_STEP_ROWS
#define HEIGHT SMX_MAMBA3_STEP_HEIGHT (THREADS)
#define ITEMS THREADS
#define HAS_LAST true

#include "cl/common/fetched.h"
#include "cl/common/quick_math.h"
#include "cl/ssd/mamba3_discretize.h"
#include "cl/ssd/step_tokens.h"

#if HAS_STEP

struct tensors
{
  GLOBAL const element *b, *c, *x, *z;
  GLOBAL const void *dt, *a, *trap, *angle, *snapshots;
  GLOBAL const real *dt_bias, *b_bias, *c_bias, *d;
  GLOBAL const real *phase_in, *last_k_in, *last_x_in;
  GLOBAL real *phase_out, *last_k_out, *last_x_out;
};

/* Where entry I of the head's row lies, or null if the tensor is absent.  */
#define PARAMETER(name, i)                                                    \
  (from.name ? from.name + AT2 (p.name, at.head, i) : 0)
#define SMALL_STATE(name, slot, i)                                            \
  (from.name ? from.name + AT3 (p.name, (uint32_t)(slot), at.head, i) : 0)

/* In a tensor of DTYPE, the call's type or the wide one.  */
FUNCTION GLOBAL const void *
either_entry (GLOBAL const void *data, int64_t dtype, int64_t index)
{
  int size = dtype == TYPE ? sizeof (element) : sizeof (real);
  return (GLOBAL const char *)data + index * size;
}

FUNCTION void
prefetch_present (GLOBAL const void *entry)
{
  if (entry)
    PREFETCH (entry);
}

FUNCTION real
real_or_zero (GLOBAL const real *entry, int64_t index)
{
  return entry ? entry[index] : 0;
}

/* What a pair of columns needs of one token, and what it has for all.  */

struct pair_inputs
{
  fetched b[2], c[2], angle, dt;
};

struct pair_values
{
  real b_bias[2], c_bias[2], last_k[2], phase;
};

/* With WAITS, this and fetch_row find their addresses while earlier kernels
   run.  */
FUNCTION struct pair_inputs
fetch_pair (struct smx_mamba3_step_params p, struct tensors from,
            struct place at, uint32_t t, uint32_t column, bool waits)
{
  GLOBAL const element *b = from.b + AT4 (p.b, at.batch, t, at.group, column);
  GLOBAL const element *c = from.c + AT4 (p.c, at.batch, t, at.group, column);
  GLOBAL const void *dt
      = either_entry (from.dt, p.dt_type, AT3 (p.dt, at.batch, t, at.head));
  GLOBAL const void *angle
      = either_entry (from.angle, p.angle.dtype,
                      AT4 (p.angle, at.batch, t, at.head, column / 2));
  bool rotates = (int)column / 2 < p.R;
  if (waits)
    {
      PREFETCH (b);
      PREFETCH (c);
      PREFETCH (dt);
      if (rotates)
        PREFETCH (angle);
      AWAIT_EARLIER_KERNELS ();
    }
  struct pair_inputs given = { { 0 } };
  if (rotates)
    {
      given.dt = fetch_bits (dt, p.dt_type, 0);
      given.angle = fetch_bits (angle, p.angle.dtype, 0);
    }
  UNROLL
  for (int i = 0; i < 2; i++)
    if ((int)column + i < p.shape.N)
      {
        given.b[i] = b[i * p.b.stride[3]];
        given.c[i] = c[i * p.c.stride[3]];
      }
  return given;
}

/* *FIRST gets the first token's inputs.  */
FUNCTION struct pair_values
await_pair (struct smx_mamba3_step_params p, struct tensors from,
            struct place at, uint32_t column, struct pair_inputs *first)
{
  GLOBAL const real *b_bias = PARAMETER (b_bias, column);
  GLOBAL const real *c_bias = PARAMETER (c_bias, column);
  GLOBAL const real *last_k = SMALL_STATE (last_k_in, at.slot, column);
  GLOBAL const real *phase = (int)column / 2 < p.R
                                 ? SMALL_STATE (phase_in, at.slot, column / 2)
                                 : 0;
  prefetch_present (b_bias);
  prefetch_present (c_bias);
  prefetch_present (last_k);
  prefetch_present (phase);
  *first = fetch_pair (p, from, at, 0, column, true);

  struct pair_values values = { { 0 } };
  values.phase = real_or_zero (phase, 0);
  UNROLL
  for (int i = 0; i < 2; i++)
    if (i == 0 || ALIGNED || (int)column + i < p.shape.N)
      {
        values.b_bias[i] = real_or_zero (b_bias, i * p.b_bias.stride[1]);
        values.c_bias[i] = real_or_zero (c_bias, i * p.c_bias.stride[1]);
        values.last_k[i] = real_or_zero (last_k, i * p.last_k_in.stride[2]);
      }
  return values;
}

FUNCTION void
stage_pair (LOCAL real *key, struct pair pair)
{
  key[0] = pair.x;
  key[1] = pair.y;
}

FUNCTION void
store_pair (struct smx_mamba3_step_params p, struct tensors from,
            struct place at, int slot, uint32_t column, real phase,
            struct pair k)
{
  if (slot < 0 || (int)column >= p.shape.N)
    return;
  if (from.phase_out && (int)column / 2 < p.R)
    from.phase_out[AT3 (p.phase_out, (uint32_t)slot, at.head, column / 2)]
        = phase;
  GLOBAL real *last_k = SMALL_STATE (last_k_out, slot, column);
  if (last_k)
    last_k[0] = k.x;
  if (last_k && (int)column + 1 < p.shape.N)
    last_k[p.last_k_out.stride[2]] = k.y;
}

/* Every token's k and q, rotated by its phase.  GIVEN is of the first. Returns
 * the last phase.  */
FUNCTION real
stage_pairs (LOCAL real *keys, struct smx_mamba3_step_params p,
             struct tensors from, struct place at, uint32_t column,
             struct pair_values values, struct pair_inputs given, real dt_bias)
{
  struct pair k = { values.last_k[0], values.last_k[1] };
  keys += key_index (p.shape, (int)column);
  stage_pair (keys + k_start (p.shape, -1), k);
  NO_UNROLL
  for (int t = 0; t < p.shape.slots.tokens; t++)
    {
      forget_place (&at);
      FORGET (column);
      struct pair q = { value_of (given.c[0], TYPE) + values.c_bias[0],
                        value_of (given.c[1], TYPE) + values.c_bias[1] };
      k.x = value_of (given.b[0], TYPE) + values.b_bias[0];
      k.y = value_of (given.b[1], TYPE) + values.b_bias[1];
      real raw = value_of (given.dt, p.dt_type) + dt_bias;
      real angle = value_of (given.angle, p.angle.dtype);
      if (t + 1 < p.shape.slots.tokens)
        given = fetch_pair (p, from, at, t + 1, column, false);
      if ((int)column / 2 < p.R)
        {
          real delta = p.activation.activated ? raw : softplus (raw);
          real turns
              = wrapped (turns_of (values.phase) + phase_step (angle, delta));
          struct pair by = cos_sin (turns);
          k = rotate (k, by);
          q = rotate (q, by);
          values.phase = radians_of (turns);
        }
      stage_pair (keys + k_start (p.shape, t), k);
      stage_pair (keys + q_start (p.shape, t), q);
      store_pair (p, from, at, marked_slot (p.shape, at, from.snapshots, t),
                  column, values.phase, k);
    }
  return values.phase;
}

/* The same for a row.  */

struct row_inputs
{
  fetched x, z, dt, a, trap;
};

struct row_values
{
  real last_x, d;
};

FUNCTION struct row_inputs
fetch_row (struct smx_mamba3_step_params p, struct tensors from,
           struct place at, uint32_t t, uint32_t row, bool waits)
{
  GLOBAL const element *x = from.x + AT4 (p.x, at.batch, t, at.head, row);
  GLOBAL const element *z = from.z + AT4 (p.z, at.batch, t, at.head, row);
  GLOBAL const void *dt
      = either_entry (from.dt, p.dt_type, AT3 (p.dt, at.batch, t, at.head));
  GLOBAL const void *a
      = either_entry (from.a, p.a_type, AT3 (p.a, at.batch, t, at.head));
  GLOBAL const void *trap = either_entry (from.trap, p.trap_type,
                                          AT3 (p.trap, at.batch, t, at.head));
  if (waits)
    {
      PREFETCH (x);
      prefetch_present (z);
      PREFETCH (dt);
      PREFETCH (a);
      PREFETCH (trap);
      AWAIT_EARLIER_KERNELS ();
    }
  struct row_inputs given
      = { *x, from.z ? *z : (element)0, fetch_bits (dt, p.dt_type, 0),
          fetch_bits (a, p.a_type, 0), fetch_bits (trap, p.trap_type, 0) };
  return given;
}

FUNCTION struct row_values
await_row (struct smx_mamba3_step_params p, struct tensors from,
           struct place at, uint32_t row, struct row_inputs *first)
{
  GLOBAL const real *last_x = SMALL_STATE (last_x_in, at.slot, row);
  GLOBAL const real *d = PARAMETER (d, row);
  prefetch_present (last_x);
  prefetch_present (d);
  *first = fetch_row (p, from, at, 0, row, true);
  struct row_values values = { real_or_zero (last_x, 0), real_or_zero (d, 0) };
  return values;
}

FUNCTION void
store_last_x (struct smx_mamba3_step_params p, struct tensors from,
              struct place at, int slot, uint32_t row, real x)
{
  if (slot >= 0 && from.last_x_out)
    from.last_x_out[AT3 (p.last_x_out, (uint32_t)slot, at.head, row)] = x;
}

/* OWN counts from the tile's top.  Returns the last x.  */
FUNCTION real
stage_rows (LOCAL struct stage *stage, struct smx_mamba3_step_params p,
            struct tensors from, struct place at, int own,
            struct row_values values, struct row_inputs given, real dt_bias)
{
  uint32_t row = at.top + own;
  NO_UNROLL
  for (int t = 0; t < p.shape.slots.tokens; t++)
    {
      forget_place (&at);
      FORGET (row);
      real raw = value_of (given.dt, p.dt_type) + dt_bias;
      real a = value_of (given.a, p.a_type);
      real trap = value_of (given.trap, p.trap_type);
      real x = value_of (given.x, TYPE), z = value_of (given.z, TYPE);
      if (t + 1 < p.shape.slots.tokens)
        given = fetch_row (p, from, at, t + 1, row, false);
      real delta = p.activation.activated ? raw : quick_softplus (raw);
      real heavy_tail = a >= 0 ? 1 + a : quick_inverse (1 - a);
      real rate
          = clamped (p.activation.heavy_tail ? heavy_tail : quick_softplus (a),
                     real_of (p.activation.floor), INFINITY);
      struct row staged
          = { quick_sigmoid (trap) * delta * x,
              quick_sigmoid (-trap) * delta * values.last_x,
              from.d ? values.d * x : 0, from.z ? z * quick_sigmoid (z) : 1 };
      stage->rows[t][own] = staged;
      if (own == 0)
        stage->decays[t]
            = quick_exp (p.activation.activated ? a : -rate * delta);
      values.last_x = x;
      store_last_x (p, from, at, marked_slot (p.shape, at, from.snapshots, t),
                    row, x);
    }
  return values.last_x;
}

FUNCTION void
clear_rows (LOCAL struct stage *stage, struct smx_step_shape p, int own)
{
  struct row zeros = { 0, 0, 0, 0 };
  NO_UNROLL
  for (int t = 0; t < p.slots.tokens; t++)
    {
      stage->rows[t][own] = zeros;
      if (own == 0)
        stage->decays[t] = 0;
    }
}

KERNEL_PREFETCHING (mamba3_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const element *b, GLOBAL const element *c, GLOBAL const element *x,
 GLOBAL const element *z, GLOBAL element *y, GLOBAL const void *dt,
 GLOBAL const void *a, GLOBAL const void *trap, GLOBAL const void *angle,
 GLOBAL const real *dt_bias, GLOBAL const real *b_bias,
 GLOBAL const real *c_bias, GLOBAL const real *d, GLOBAL const real *phase_in,
 GLOBAL const real *last_k_in, GLOBAL const real *last_x_in,
 GLOBAL real *phase_out, GLOBAL real *last_k_out, GLOBAL real *last_x_out,
 GLOBAL const void *indices, GLOBAL const void *snapshots,
 struct smx_mamba3_step_params p)
{
  LOCAL_ARRAY struct stage stage;
  struct tensors from
      = { b,         c,         x,         z,          dt,        a, trap,
          angle,     snapshots, dt_bias,   b_bias,     c_bias,    d, phase_in,
          last_k_in, last_x_in, phase_out, last_k_out, last_x_out };
  struct place at = find_place (p.shape, indices, (uint32_t)GROUP_ID);
  if (MAY_LEAVE && at.slot < 0)
    return;
  int column = 2 * LOCAL_ID, own = LOCAL_SIZE - 1 - LOCAL_ID;
  if (dt_bias)
    {
      dt_bias += AT1 (p.dt_bias, at.head);
      PREFETCH (dt_bias);
    }
  do
    {
      forget_place (&at);
      FORGET (column);
      FORGET (own);
      struct patch patch = own_patch (p.shape, p.shape.state_in, at, at.slot);
      prefetch_patch (state_in, patch, ROWS);
      bool has_pair = at.top == 0 && column < p.shape.pitch;
      bool has_row = own < tile_height (p.shape) && at.top + own < p.shape.P
                     && has_slot (at);
      struct pair_values pair_values = { { 0 } };
      struct pair_inputs pair_given = { { 0 } };
      struct row_values row_values = { 0, 0 };
      struct row_inputs row_given = { 0 };
      if (has_pair && column < p.shape.N && has_slot (at))
        pair_values = await_pair (p, from, at, column, &pair_given);
      if (has_row)
        row_values = await_row (p, from, at, at.top + own, &row_given);
      AWAIT_EARLIER_KERNELS ();
      real bias = real_or_zero (dt_bias, 0);
      struct held state[ROWS];
      load_patch (state, state_in, patch, ROWS);

      real phase = 0, last_x = 0;
      if (has_pair)
        phase = stage_pairs (stage.keys, p, from, at, column, pair_values,
                             pair_given, bias);
      if (has_row)
        last_x = stage_rows (&stage, p, from, at, own, row_values, row_given,
                             bias);
      else if (own < tile_height (p.shape))
        clear_rows (&stage, p.shape, own);
      take_tokens (state, p.shape, at, &stage, snapshots, state_out, y, p.y);
      forget_place (&at);
      if (has_pair)
        {
          LOCAL const real *staged
              = stage.keys + key_index (p.shape, column)
                + k_start (p.shape, p.shape.slots.tokens - 1);
          struct pair k = { staged[0], staged[1] };
          store_pair (p, from, at, at.slot, column, phase, k);
        }
      if (has_row)
        store_last_x (p, from, at, at.slot, at.top + own, last_x);
      at.top += tile_height (p.shape);
    }
  while (at.top < p.shape.P);
}

#endif
