/* One decoding step of SSD, for both Mambas:

       state = decay state + input (x) k      y = state q

   A work-item holds four columns at a time of ROWS rows of the P x N state;
   the including file defines ROWS.  The work-items that share those rows are
   their lanes.  An element is read and written by one work-item, so it may be
   updated in place.  */

#ifndef SMX_CL_SSD_STEP_H
#define SMX_CL_SSD_STEP_H

#include "cl/common/states.h"

#include "cl/ssd/params.h"

/* Where a work-item's next four columns lie in the first of its rows.  */
struct cursor
{
  int64_t state_in, state_out;
  int rows, columns; /* that are left */
};

FUNCTION void
advance (struct cursor *at, struct smx_step_shape p, int columns)
{
  at->state_in += columns * (ALIGNED ? 1 : p.state_in.stride[3]);
  at->state_out += columns * (ALIGNED ? 1 : p.state_out.stride[3]);
  at->columns -= columns;
}

FUNCTION struct cursor
cursor_at (struct smx_step_shape p, uint32_t slot, uint32_t head, uint32_t row,
           int column)
{
  struct cursor at
      = { AT3 (p.state_in, slot, head, row),
          AT3 (p.state_out, slot, head, row), (int)p.P - (int)row, (int)p.N };
  advance (&at, p, column);
  return at;
}

FUNCTION void
prefetch_state (struct smx_step_shape p, struct cursor at,
                GLOBAL const stored *state_in)
{
  int rows = p.state_in.dtype && at.columns > 0 ? at.rows : 0;
  UNROLL
  for (int i = 0; i < ROWS; i++, at.state_in += p.state_in.stride[2])
    if (i < rows)
      PREFETCH (state_in + at.state_in);
}

FUNCTION void
load_state (struct held4 *state, struct smx_step_shape p, struct cursor at,
            GLOBAL const stored *state_in)
{
  int rows = p.state_in.dtype && at.columns > 0 ? at.rows : 0;
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      state[i] = held_zeros ();
      if (i < rows)
        state[i] = load_stored4 (state_in, at.state_in, p.state_in.stride[3],
                                 at.columns);
      at.state_in += p.state_in.stride[2];
    }
}

FUNCTION void
widen_state (struct vec4 *state, struct smx_step_shape p,
             const struct held4 *held)
{
  UNROLL
  for (int i = 0; i < ROWS; i++)
    state[i] = widen_held4 (held[i], p.state_in.dtype);
}

/* Stores DECAY STATE + INPUTS (x) K, and adds its products with Q to SUMS.  */
FUNCTION void
update_state (const struct vec4 *state, struct smx_step_shape p,
              struct cursor at, real decay, const real *inputs, struct vec4 k,
              struct vec4 q, real *sums, GLOBAL stored *state_out)
{
  int rows = p.state_out.dtype ? at.rows : 0;
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      struct vec4 row = state[i];
      UNROLL
      for (int j = 0; j < 4; j++)
        {
          row.at[j] = decay * row.at[j] + inputs[i] * k.at[j];
          if (ALIGNED || j < at.columns)
            sums[i] += row.at[j] * q.at[j];
        }
      if (i < rows)
        store_stored4 (state_out, p.state_out.dtype, at.state_out,
                       p.state_out.stride[3], at.columns, row);
      at.state_out += p.state_out.stride[2];
    }
}

/* The sum of the lanes' PARTS of a row's product.  Neighbouring rows start at
   different places, and so in different banks.  */
FUNCTION real
add_parts (LOCAL const real *parts, int lanes, int row)
{
  real sum = 0;
  _Pragma ("unroll 8") for (int i = 0; i < lanes; i += 4)
  {
    real4 four = *(LOCAL const real4 *)(parts + ((i + 4 * row) & (lanes - 1)));
    sum += (four.x + four.y) + (four.z + four.w);
  }
  return sum;
}

#endif
