/* The layout of SSD's decoding steps.  A work-group holds a tile of the P x N
   state in registers: some rows, whole.  A work-item has WIDTH columns of ROWS
   rows; the including file defines ROWS.  The work-items that share those rows
   are their lanes.  An element is read and written by one work-item, so it may
   be updated in place.  */

#ifndef SMX_CL_SSD_STEP_H
#define SMX_CL_SSD_STEP_H

#include "cl/common/states.h"

#include "cl/ssd/step_params.h"

#define THREADS SMX_STEP_THREADS (SMX_DEVICE_CLASS, TYPE)

struct place
{
  uint32_t batch, head, group;
  int slot;
  int top;         /* the tile's first row */
  int lane, first; /* the second is the work-item's first row in the tile */
};

/* Of head number UNIT of all the sequences' heads.  */
FUNCTION struct place
find_place (struct smx_step_shape p, GLOBAL const void *indices, uint32_t unit)
{
  struct place at;
  at.batch = unit / (uint32_t)p.H;
  at.head = unit - at.batch * (uint32_t)p.H;
  at.group = at.head / (uint32_t)p.group_heads;
  at.slot = find_slot (indices, p.slots, at.batch);
  at.top = 0;
  at.lane = LOCAL_ID & ((1 << p.lane_bits) - 1);
  at.first = (LOCAL_ID >> p.lane_bits) * ROWS;
  return at;
}

FUNCTION int
tile_height (struct smx_step_shape p)
{
  return 1 << p.height_bits;
}

FUNCTION void
forget_place (struct place *at)
{
  FORGET (at->batch);
  FORGET (at->head);
  FORGET (at->group);
  FORGET (at->slot);
  FORGET (at->top);
  FORGET (at->lane);
  FORGET (at->first);
}

FUNCTION bool
has_slot (struct place at)
{
  return MAY_LEAVE || at.slot >= 0;
}

/* Negative unless the states after token T have a snapshot.  */
FUNCTION int
marked_slot (struct smx_step_shape p, struct place at,
             GLOBAL const void *snapshots, int t)
{
  return has_slot (at) ? snapshot_slot (snapshots, p.slots, at.batch, t) : -1;
}

FUNCTION struct patch
own_patch (struct smx_step_shape p, struct smx_view4 state, struct place at,
           int slot)
{
  return patch_of (state, slot, at.head, at.top + at.first, WIDTH * at.lane,
                   p.P, p.N);
}

/* A key is a row of p.pitch numbers in local memory, padded with zeros.  The
   lanes' first four entries lie side by side, and then any second four, so
   that they are in different banks.  */
FUNCTION int
key_index (struct smx_step_shape p, int column)
{
  if (WIDTH == 4)
    return column;
  return (column >> 3 << 2) + (column & 3)
         + (column & 4 ? p.pitch >> 3 << 2 : 0);
}

FUNCTION void
load_key (real *entries, LOCAL const real *key, struct smx_step_shape p,
          struct place at)
{
  UNROLL
  for (int i = 0; i < WIDTH; i += 4)
    unpack4 (*(LOCAL const real4 *)(key + 4 * at.lane + i * (p.pitch >> 3)),
             entries + i);
}

/* The work-item's entries of a tile's COLUMN in local memory.  */
FUNCTION void
load_rows (real *entries, LOCAL const real *column, struct place at)
{
  UNROLL
  for (int i = 0; i < ROWS; i += 4)
    unpack4 (*(LOCAL const real4 *)(column + at.first + i), entries + i);
}

FUNCTION bool
has_columns (struct smx_step_shape p, struct place at)
{
  return WIDTH * at.lane < p.N;
}

/* A lane's part of a ROW's product with Q.  */
FUNCTION real
dot_part (const real *row, const real *q, struct smx_step_shape p,
          struct place at)
{
  real sum = 0;
  UNROLL
  for (int j = 0; j < WIDTH; j++)
    if (ALIGNED || WIDTH * at.lane + j < p.N)
      sum += row[j] * q[j];
  return sum;
}

/* PARTS is [the tile's rows,lanes].  */
FUNCTION void
share_parts (LOCAL real *parts, const real *sums, struct smx_step_shape p,
             struct place at)
{
  parts += (at.first << p.lane_bits) + at.lane;
  UNROLL
  for (int i = 0; i < ROWS; i++, parts += 1 << p.lane_bits)
    *parts = sums[i];
}

/* Neighbouring rows start at different places, and so in different banks.  */
FUNCTION real
add_parts (LOCAL const real *parts, struct smx_step_shape p, int row)
{
  int lanes = 1 << p.lane_bits;
  real sum = 0;
  parts += row << p.lane_bits;
  _Pragma ("unroll 4") for (int i = 0; i < lanes; i += 4)
  {
    real4 four = *(LOCAL const real4 *)(parts + ((i + 4 * row) & (lanes - 1)));
    sum += (four.x + four.y) + (four.z + four.w);
  }
  return sum;
}

#endif
