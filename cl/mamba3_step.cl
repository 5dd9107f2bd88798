/* One step of Mamba-3.  */

#define VARIANTS 2

#include "mamba3_rates.h"
#include "step_rows.h"

/* One head's row of a tensor.  It is all zeros if that is absent.  */
struct row
{
  GLOBAL const void *data;
  int64_t offset, stride;
};

FUNCTION struct row
row_of (GLOBAL const void *data, struct smx_slim_view view, uint32_t batch,
        uint32_t head)
{
  struct row row = { data, AT2 (view, batch, head), view.stride[2] };
  return row;
}

/* Four entries from FIRST, of which LEFT exist.  */

FUNCTION struct quad
wide_entries (struct row row, int first, int left)
{
  return gather_quad ((GLOBAL const real *)row.data,
                      row.offset + first * row.stride, row.stride,
                      row.data ? left : 0);
}

FUNCTION struct quad
entries (struct row row, int first, int left)
{
  GLOBAL const element *data = (GLOBAL const element *)row.data;
  struct quad quad;
  UNROLL
  for (int i = 0; i < 4; i++)
    quad.at[i] = widen (i < left ? data[row.offset + (first + i) * row.stride]
                                 : (element)0);
  return quad;
}

FUNCTION void
store_entries (struct row row, int first, int left, struct quad quad)
{
  scatter_quad ((GLOBAL real *)row.data, row.offset + first * row.stride,
                row.stride, row.data ? left : 0, quad);
}

struct key_rows
{
  struct row b, c, b_bias, c_bias, angle, phase, last_k;
};

/* A work-item's four columns, which are two pairs.  */
struct keys
{
  struct quad k, q, last_k, phase;
  real angle[2];
};

FUNCTION int
pairs_left (struct smx_mamba3_step_params p, int column)
{
  int left = (int)p.R - column / 2;
  return left < 2 ? left : 2;
}

FUNCTION struct keys
load_keys (struct smx_mamba3_step_params p, struct key_rows rows, int column)
{
  int left = (int)p.shape.N - column, pairs = pairs_left (p, column);
  struct keys keys;
  keys.k = add_product (wide_entries (rows.b_bias, column, left),
                        entries (rows.b, column, left), quad_of (1));
  keys.q = add_product (wide_entries (rows.c_bias, column, left),
                        entries (rows.c, column, left), quad_of (1));
  keys.last_k = wide_entries (rows.last_k, column, left);
  keys.phase = wide_entries (rows.phase, column / 2, pairs);
  UNROLL
  for (int i = 0; i < 2; i++)
    keys.angle[i]
        = i < pairs ? load_either (rows.angle.data, p.angle_type,
                                   rows.angle.offset
                                       + (column / 2 + i) * rows.angle.stride)
                    : 0;
  return keys;
}

FUNCTION void
turn_in_quad (struct quad *quad, int i, struct pair by)
{
  struct pair u = { quad->at[2 * i], quad->at[2 * i + 1] };
  u = turn (u, by);
  quad->at[2 * i] = u.x;
  quad->at[2 * i + 1] = u.y;
}

/* Moves the phase on, and turns k and q by it.  */
FUNCTION struct keys
turn_keys (struct keys keys, int pairs, real delta)
{
  UNROLL
  for (int i = 0; i < 2; i++)
    if (i < pairs)
      {
        real turns = wrapped (turns_of (keys.phase.at[i])
                              + phase_step (keys.angle[i], delta));
        struct pair by = direction_of (turns);
        turn_in_quad (&keys.k, i, by);
        turn_in_quad (&keys.q, i, by);
        keys.phase.at[i] = radians_of (turns);
      }
  return keys;
}

/* What a work-item needs to start on a band of rows.  */
struct band
{
  struct cursor at;
  struct quad state[SMX_STEP_ROWS], x, last_x;
};

FUNCTION void
load_band (struct band *band, struct smx_step_shape shape, struct cursor at,
           GLOBAL const real *state_in, struct row x, struct row last_x)
{
  int first = (int)shape.P - at.rows;
  band->at = at;
  if (at.columns <= 0)
    at.rows = 0;
  load_state (band->state, shape, at, state_in);
  band->x = entries (x, first, band->at.rows);
  band->last_x = wide_entries (last_x, first, band->at.rows);
}

FUNCTION void
update_band (struct band *band, struct smx_step_shape shape,
             struct rates rates, real decay, struct keys keys, real *sums,
             GLOBAL real *state_out)
{
  real inputs[SMX_STEP_ROWS];
  UNROLL
  for (int i = 0; i < SMX_STEP_ROWS; i++)
    {
      inputs[i] = rates.lambda * rates.delta * band->x.at[i];
      band->state[i] = add_product (
          band->state[i], keys.last_k,
          quad_of (rates.rest * rates.delta * band->last_x.at[i]));
    }
  update_state (band->state, shape, band->at, decay, inputs, keys.k, keys.q,
                sums, state_out);
}

/* state = alpha (state + (1 - lambda) Delta last_x (x) last_k)
           + lambda Delta x (x) k

   and y = (state . q + d x) silu (z), with the layout of step_rows.h.  Every
   row needs the old phase and last_k, which may be replaced in place, so a
   work-group owns a whole head, takes its bands in turn, and writes those two
   at the end.  A band's loads start before the previous one is summed.  */
KERNEL (mamba3_step)
(GLOBAL const real *state_in, GLOBAL real *state_out, GLOBAL const element *b,
 GLOBAL const element *c, GLOBAL const element *x, GLOBAL const element *z,
 GLOBAL element *y, GLOBAL const void *dt, GLOBAL const void *a,
 GLOBAL const void *trap, GLOBAL const void *angle, GLOBAL const real *dt_bias,
 GLOBAL const real *b_bias, GLOBAL const real *c_bias, GLOBAL const real *d,
 GLOBAL const real *phase_in, GLOBAL const real *last_k_in,
 GLOBAL const real *last_x_in, GLOBAL real *phase_out, GLOBAL real *last_k_out,
 GLOBAL real *last_x_out, struct smx_mamba3_step_params p)
{
  LOCAL_ARRAY real parts[SMX_STEP_ROWS][SMX_MAX_GROUP_SIZE + 1];
  int lanes = 1 << p.shape.lane_bits, lane = LOCAL_ID & (lanes - 1);
  int N = (int)p.shape.N,
      height = (LOCAL_SIZE >> p.shape.lane_bits) * SMX_STEP_ROWS;
  uint32_t H = (uint32_t)p.shape.H;
  uint32_t batch = (uint32_t)GROUP_ID / H, head = (uint32_t)GROUP_ID % H;
  uint32_t group = head / (uint32_t)p.shape.group_heads;
  struct key_rows rows = { row_of (b, p.b, batch, group),
                           row_of (c, p.c, batch, group),
                           row_of (b_bias, p.b_bias, 0, head),
                           row_of (c_bias, p.c_bias, 0, head),
                           row_of (angle, p.angle, batch, head),
                           row_of (phase_in, p.phase_in, batch, head),
                           row_of (last_k_in, p.last_k_in, batch, head) };
  struct row inputs = row_of (x, p.x, batch, head);
  struct row last_inputs = row_of (last_x_in, p.last_x_in, batch, head);

  int first = (LOCAL_ID >> p.shape.lane_bits) * SMX_STEP_ROWS;
  struct band band;
  load_band (&band, p.shape, cursor_at (p.shape, batch, head, first, 4 * lane),
             state_in, inputs, last_inputs);
  struct keys keys = load_keys (p, rows, 4 * lane);
  real bias = dt_bias ? dt_bias[AT2 (p.dt_bias, 0, head)] : 0;
  struct rates rates = find_rates (
      p.activation,
      load_either (dt, p.dt_type, AT2 (p.dt, batch, head)) + bias,
      load_either (a, p.a_type, AT2 (p.a, batch, head)),
      load_either (trap, p.trap_type, AT2 (p.trap, batch, head)));
  real decay = exp (-rates.speed * rates.delta);
  keys = turn_keys (keys, pairs_left (p, 4 * lane), rates.delta);
  /* Otherwise a work-item keeps its keys throughout.  */
  bool reloads = N > 4 * lanes;

  int bands = (int)p.shape.bands;
  do
    {
      /* The first lanes finish a row each.  */
      int row = first + lane;
      bool finishes = lane < SMX_STEP_ROWS && row < p.shape.P;
      real input = entries (inputs, row, finishes).at[0];
      real skip = finishes && d ? d[AT3 (p.d, 0, head, row)] : 0;
      element gate
          = finishes && z ? z[AT3 (p.z, batch, head, row)] : (element)0;

      real sums[SMX_STEP_ROWS] = { 0 };
      while (band.at.columns > 0)
        {
          int column = N - band.at.columns;
          if (reloads)
            keys = turn_keys (load_keys (p, rows, column),
                              pairs_left (p, column), rates.delta);
          update_band (&band, p.shape, rates, decay, keys, sums, state_out);
          advance (&band.at, p.shape, 4 * lanes);
          if (band.at.columns > 0)
            load_state (band.state, p.shape, band.at, state_in);
        }
      first += height;
      load_band (&band, p.shape,
                 cursor_at (p.shape, batch, head, first, 4 * lane), state_in,
                 inputs, last_inputs);

      BARRIER ();
      UNROLL
      for (int i = 0; i < SMX_STEP_ROWS; i++)
        parts[i][LOCAL_ID] = sums[i];
      GLOBAL_BARRIER ();
      if (finishes)
        {
          real out = add_parts (d ? skip * input : 0,
                                parts[lane] + LOCAL_ID - lane, lanes);
          store (y, AT3 (p.y, batch, head, row),
                 z ? out * silu (widen (gate)) : out);
          if (last_x_out)
            last_x_out[AT3 (p.last_x_out, batch, head, row)] = input;
        }
    }
  while (--bands > 0);

  for (int column = 4 * LOCAL_ID; column < N && LOCAL_ID < lanes;
       column += 4 * lanes)
    {
      int pairs = pairs_left (p, column);
      if (reloads)
        keys = turn_keys (load_keys (p, rows, column), pairs, rates.delta);
      store_entries (row_of (phase_out, p.phase_out, batch, head), column / 2,
                     pairs, keys.phase);
      store_entries (row_of (last_k_out, p.last_k_out, batch, head), column,
                     N - column, keys.k);
    }
}
