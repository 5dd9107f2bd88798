/* A decoding step of Mamba-2.  For each token,

       state = exp (log decay) state + Delta x (x) b
       y = (state . c + d x) silu (z)

   A work-group owns one tile of step.h.  Its work-items find their addresses
   while earlier kernels run, and load before any arithmetic, so that their
   waits overlap.  */

#define VARIANTS 5
#define RESIDENT_GROUPS (SMX_IS_NARROW (VARIANT) ? 2 : 4)
#define ROWS SMX_MAMBA2_STEP_ROWS (VARIANT)
#define HEIGHT SMX_MAMBA2_STEP_HEIGHT (THREADS, ROWS)
#define PARTS SMX_MAMBA2_STEP_PARTS (THREADS)
#define HAS_LAST false

#include "cl/ssd/mamba2_rates.h"
#include "cl/ssd/step_tokens.h"

#if HAS_STEP

/* Reads a vector of b and c, for its share of the tokens.  */
struct key_reader
{
  GLOBAL const element *b, *c;
  struct share share;
};

struct key_inputs
{
  struct raw_vector b, c;
};

FUNCTION struct key_reader
start_keys (struct smx_mamba2_step_params p, struct place at,
            GLOBAL const element *b, GLOBAL const element *c)
{
  struct key_reader reader
      = { b, c, share_of (id_from (3), p.shape.lane_bits) };
  uint32_t t = reader.share.token, column = WIDTH * reader.share.entry;
  if ((int)column >= p.shape.N)
    reader.share.token = p.shape.slots.tokens;
  if (reader.share.token < p.shape.slots.tokens)
    {
      reader.b += found_early (AT3 (p.b, at.batch, t, at.group)
                               + column * (ALIGNED ? 1 : p.b.stride[3]));
      reader.c += found_early (AT3 (p.c, at.batch, t, at.group)
                               + column * (ALIGNED ? 1 : p.c.stride[3]));
    }
  return reader;
}

FUNCTION struct key_inputs
read_keys (struct smx_mamba2_step_params p, struct key_reader from)
{
  int left = from.share.token < p.shape.slots.tokens
                 ? p.shape.N - WIDTH * from.share.entry
                 : 0;
  struct key_inputs given = { load_vector (from.b, 0, p.b.stride[3], left),
                              load_vector (from.c, 0, p.c.stride[3], left) };
  return given;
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

/* GIVEN is of the reader's first token.  */
FUNCTION void
stage_keys (LOCAL real *keys, struct smx_mamba2_step_params p,
            struct key_reader reader, struct key_inputs given)
{
  NO_UNROLL
  while (reader.share.token < p.shape.slots.tokens)
    {
      int t = reader.share.token, column = WIDTH * reader.share.entry;
      reader.share.token = later_token (reader.share, reader.share.token);
      reader.b += (uint32_t)reader.share.step * p.b.stride[1];
      reader.c += (uint32_t)reader.share.step * p.c.stride[1];
      struct key_inputs next = read_keys (p, reader);
      stage_vector (keys + k_start (p.shape, t), p.shape, column, given.b);
      stage_vector (keys + q_start (p.shape, t), p.shape, column, given.c);
      given = next;
    }
}

FUNCTION void
stage_rows (LOCAL struct stage *stage, struct smx_mamba2_step_params p,
            struct row_reader reader, struct row_inputs given, bool has_z)
{
  NO_UNROLL
  while (reader.share.token < p.shape.slots.tokens)
    {
      struct share share = reader.share;
      reader = next_row (reader, p.x, p.z);
      struct row_inputs next = read_row (p.shape, reader, has_z);
      stage_row (stage, p.shape, share, given, has_z);
      given = next;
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
  p.shape.slots = known_slots (p.shape.slots);
  uint32_t tiles = ((p.shape.P - 1) >> p.shape.height_bits) + 1;
  uint32_t unit = (uint32_t)GROUP_ID / tiles;
  struct place at = find_place (p.shape, indices, unit);
  if (MAY_LEAVE && at.slot < 0)
    return;
  at.top = (int)((uint32_t)GROUP_ID - unit * tiles) << p.shape.height_bits;
  struct patch patch = own_patch (p.shape, p.shape.state_in, at, at.slot);
  prefetch_patch (state_in, patch, ROWS);

  struct row_reader rows = start_rows (p.shape, at, LOCAL_ID, x, p.x, z, p.z);
  struct key_reader keys = start_keys (p, at, b, c);
  struct results results = find_results (p.shape, at, state_out, y, p.y, d);
  bool has_d = d && rows.is_inside && rows.share.token == 0;
  if (has_d)
    {
      d += AT2 (p.d, at.head, (uint32_t)(at.top + LOCAL_ID));
      PREFETCH (d);
    }
  int token = id_from (2); /* whose weights it finds */
  bool weighs = token < p.shape.slots.tokens;
  if (weighs)
    {
      dt = either_entry (
          dt, p.rates.dt.dtype,
          found_early (AT3 (p.rates.dt, at.batch, (uint32_t)token, at.head)));
      a_log += AT1 (p.rates.a_log, at.head);
      PREFETCH (a_log);
      dt_bias = prefetched (dt_bias, AT1 (p.rates.dt_bias, at.head));
    }
  AWAIT_EARLIER_KERNELS ();

  struct rate_inputs rate_given = { 0, 0, 0 };
  struct weights weights = { 0, 0, 0, -1 };
  if (weighs)
    {
      rate_given.dt = fetch_bits (dt, p.rates.dt.dtype, 0);
      rate_given.a_log = *a_log;
      rate_given.dt_bias = dt_bias ? *dt_bias : 0;
      weights.marked = marked_slot (p.shape, at, snapshots, token);
    }
  struct row_inputs row_given = read_row (p.shape, rows, z);
  real skip = has_d ? *d : 0;
  struct key_inputs key_given = read_keys (p, keys);
  struct held state[ROWS];
  load_patch (state, state_in, patch, ROWS);

  stage_keys (stage.keys, p, keys, key_given);
  stage_rows (&stage, p, rows, row_given, z);
  if (has_d)
    stage.d[LOCAL_ID] = skip;
  if (weighs)
    {
      struct rates rates = find_rates (p.rates, rate_given);
      weights.decay = exp (-rates.decay_rate * rates.delta);
      weights.input = rates.delta;
      stage.weights[token] = weights;
    }
  take_tokens (state, p.shape, at, &stage, results);
}

#endif
