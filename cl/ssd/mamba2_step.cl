/* A decoding step of Mamba-2.  For each token,

       state = exp (log decay) state + Delta x (x) b
       y = (state . c + d x) silu (z)

   A work-group owns one tile of step.h.  Loads come before the arithmetic that
   needs none of them, so that their waits overlap.  */

#define VARIANTS 4
#define RESIDENT_GROUPS (VARIANT >= SMX_BF16_STATE ? 2 : 4)
#define ROWS SMX_MAMBA2_STEP_ROWS (VARIANT)
#define HEIGHT SMX_MAMBA2_STEP_HEIGHT (THREADS, ROWS)
#define ITEMS SMX_MAMBA2_STEP_ITEMS (THREADS)
#define HAS_LAST false

#include "cl/common/quick_math.h"
#include "cl/ssd/mamba2_rates.h"
#include "cl/ssd/step_tokens.h"

#if HAS_STEP

/* The first work-items stage a row each, and the last ones a vector of the
   keys.  Those that have the same row or vector share out the tokens.  They
   find their addresses while earlier kernels run.  */

struct row_reader
{
  GLOBAL const element *x, *z;
  GLOBAL const char *dt;
  int token;
  bool is_inside;
};

struct row_inputs
{
  fetched x, z, dt;
};

struct key_reader
{
  GLOBAL const element *b, *c;
  int token, left;
};

struct key_inputs
{
  struct raw_vector b, c;
};

FUNCTION int
dt_size (struct smx_mamba2_step_params p)
{
  return p.rates.dt.dtype == TYPE ? sizeof (element) : sizeof (real);
}

FUNCTION struct row_inputs
read_row (struct smx_mamba2_step_params p, struct row_reader from)
{
  struct row_inputs given = { 0, 0, 0 };
  if (from.token >= p.shape.slots.tokens)
    return given;
  given.dt = fetch_bits (from.dt, p.rates.dt.dtype, 0);
  if (from.is_inside)
    given.x = *from.x;
  if (from.is_inside && from.z)
    given.z = *from.z;
  return given;
}

FUNCTION void
advance_row (struct row_reader *reader, struct smx_mamba2_step_params p)
{
  uint32_t by = LOCAL_SIZE >> p.shape.height_bits;
  reader->token += (int)by;
  reader->x += by * p.x.stride[1];
  reader->z += by * p.z.stride[1];
  reader->dt += by * dt_size (p) * p.rates.dt.stride[1];
}

FUNCTION struct key_inputs
read_keys (struct smx_mamba2_step_params p, struct key_reader from)
{
  int left = from.token < p.shape.slots.tokens ? from.left : 0;
  struct key_inputs given = { load_vector (from.b, 0, p.b.stride[3], left),
                              load_vector (from.c, 0, p.c.stride[3], left) };
  return given;
}

FUNCTION void
advance_keys (struct key_reader *reader, struct smx_mamba2_step_params p)
{
  uint32_t by = LOCAL_SIZE >> p.shape.lane_bits;
  reader->token += (int)by;
  reader->b += by * p.b.stride[1];
  reader->c += by * p.c.stride[1];
}

FUNCTION void
stage_vector (LOCAL real *key, struct smx_step_shape p, int column,
              struct raw_vector vector)
{
  UNROLL
  for (int i = 0; i < WIDTH; i += 4)
    {
      real four[4] = { entry_of (vector, i), entry_of (vector, i + 1),
                       entry_of (vector, i + 2), entry_of (vector, i + 3) };
      *(LOCAL real4 *)(key + key_index (p, column + i)) = pack4 (four);
    }
}

FUNCTION void
stage_keys (LOCAL real *keys, struct smx_mamba2_step_params p, int column,
            struct key_reader reader, struct key_inputs given)
{
  NO_UNROLL
  while (reader.token < p.shape.slots.tokens && reader.left > 0)
    {
      stage_vector (keys + k_start (p.shape, reader.token), p.shape, column,
                    given.b);
      stage_vector (keys + q_start (p.shape, reader.token), p.shape, column,
                    given.c);
      advance_keys (&reader, p);
      given = read_keys (p, reader);
    }
}

/* HEAD has all but dt.  */
FUNCTION void
stage_rows (LOCAL struct stage *stage, struct smx_mamba2_step_params p,
            int own, struct row_reader reader, struct row_inputs given,
            struct rate_inputs head, bool has_skip, real skip)
{
  NO_UNROLL
  while (reader.token < p.shape.slots.tokens)
    {
      int t = reader.token;
      real x = value_of (given.x, TYPE), z = value_of (given.z, TYPE);
      head.dt = given.dt;
      advance_row (&reader, p);
      given = read_row (p, reader);
      struct rates rates = find_rates (p.rates, head);
      struct row row = { rates.delta * x, 0, has_skip ? skip * x : 0,
                         reader.z ? z * quick_sigmoid (z) : 1 };
      stage->rows[t][own] = row;
      real decay = exp (-rates.decay_rate * rates.delta);
      if (own == 0)
        stage->decays[t] = decay;
    }
}

KERNEL_PREFETCHING (mamba2_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const element *b, GLOBAL const element *c, GLOBAL const element *x,
 GLOBAL const void *dt, GLOBAL const real *dt_bias, GLOBAL const real *a_log,
 GLOBAL const real *d, GLOBAL const element *z, GLOBAL element *y,
 GLOBAL const void *indices, GLOBAL const void *snapshots,
 struct smx_mamba2_step_params p)
{
  LOCAL_ARRAY struct stage stage;
  uint32_t unit = (uint32_t)GROUP_ID / (uint32_t)p.shape.tiles;
  struct place at = find_place (p.shape, indices, unit);
  if (MAY_LEAVE && at.slot < 0)
    return;
  at.top = (int)((uint32_t)GROUP_ID - unit * p.shape.tiles)
           << p.shape.height_bits;
  struct patch patch = own_patch (p.shape, p.shape.state_in, at, at.slot);
  prefetch_patch (state_in, patch, ROWS);

  int own = LOCAL_ID & (tile_height (p.shape) - 1), column = WIDTH * at.lane;
  struct row_reader rows
      = { x, z, (GLOBAL const char *)dt, LOCAL_ID >> p.shape.height_bits,
          at.top + own < p.shape.P };
  struct key_reader keys
      = { b, c, (LOCAL_SIZE - 1 - LOCAL_ID) >> p.shape.lane_bits,
          p.shape.N - column };
  bool has_row = rows.token < p.shape.slots.tokens;
  bool has_skip = d && has_row && rows.is_inside;
  if (has_row)
    {
      uint32_t t = rows.token, row = at.top + own;
      rows.x += AT4 (p.x, at.batch, t, at.head, row);
      rows.z += AT4 (p.z, at.batch, t, at.head, row);
      rows.dt += dt_size (p) * AT3 (p.rates.dt, at.batch, t, at.head);
      a_log += AT1 (p.rates.a_log, at.head);
      dt_bias += AT1 (p.rates.dt_bias, at.head);
      d += AT2 (p.d, at.head, row);
      PREFETCH (a_log);
      if (dt_bias)
        PREFETCH (dt_bias);
      if (has_skip)
        PREFETCH (d);
    }
  if (keys.token < p.shape.slots.tokens)
    {
      uint32_t t = keys.token, first = column;
      keys.b += AT3 (p.b, at.batch, t, at.group)
                + first * (ALIGNED ? 1 : p.b.stride[3]);
      keys.c += AT3 (p.c, at.batch, t, at.group)
                + first * (ALIGNED ? 1 : p.c.stride[3]);
    }
  AWAIT_EARLIER_KERNELS ();

  struct row_inputs row_given = read_row (p, rows);
  struct rate_inputs head
      = { has_row ? *a_log : 0, has_row && dt_bias ? *dt_bias : 0, 0 };
  real skip = has_skip ? *d : 0;
  struct key_inputs key_given = read_keys (p, keys);
  struct held state[ROWS];
  load_patch (state, state_in, patch, ROWS);
  stage_keys (stage.keys, p, column, keys, key_given);
  stage_rows (&stage, p, own, rows, row_given, head, has_skip, skip);
  take_tokens (state, p.shape, at, &stage, snapshots, state_out, y, p.y);
}

#endif
