/* The tile product as two mma.sync.m16n8k16, with the layouts of the PTX ISA's
   "Matrix Fragments for mma.m16n8k16".  An operand's registers are its four
   8 x 8 quarters: down and then along k for the left, and along k first for
   the right.  A plane holds each quarter in 128 bytes, in the hardware's
   order, for ldmatrix.  */

#ifndef SMX_CL_MMA_NVIDIA_H
#define SMX_CL_MMA_NVIDIA_H

#include "cl/mma/ptx.h"

#define MMA_KEEPS(right) true
#define SUBGROUP_BARRIER() ((void)0)

struct mma_operand
{
  uint32_t at[4];
};

FUNCTION int
octet_slot (int row, int side)
{
  return (row / 8 * 2 + side) * 8 + row % 8;
}

FUNCTION int
stored_index (int index)
{
  return index / 4 * 2 + index % 2 + index / 2 % 2 * 8;
}

FUNCTION struct mma_operand
mma_keep (struct packed words, bool right)
{
  struct mma_operand operand = { { words.at[0], words.at[right ? 1 : 2],
                                   words.at[right ? 2 : 1], words.at[3] } };
  return operand;
}

FUNCTION void
mma_put (LOCAL union plane *plane, struct packed words)
{
  EACH (i, 4)
    plane->pairs[4 * octet_slot (i / 2 * 8 + LANE / 4, i % 2) + LANE % 4]
        = words.at[i];
}

FUNCTION void
mma_put_run (LOCAL union plane *plane, int row, int column,
             const uint32_t *words)
{
  EACH (side, 2)
    plane->pairs[4 * octet_slot (stored_index (row), side) + column / 4]
        = words[side];
}

/* Which row of 16, and which half of it, a lane gives to ldmatrix.  */

FUNCTION int
lane_row (bool right, bool transposed)
{
  return (right != transposed ? LANE / 16 : LANE / 8 % 2) * 8 + LANE % 8;
}

FUNCTION int
lane_side (bool right, bool transposed)
{
  return right != transposed ? LANE / 8 % 2 : LANE / 16;
}

FUNCTION struct mma_operand
mma_get (LOCAL const union plane *plane, bool right, bool transposed)
{
  struct mma_operand operand;
  int slot = octet_slot (lane_row (right, transposed),
                         lane_side (right, transposed));
  ptx_ldmatrix (operand.at, &plane->octets[slot], transposed);
  return operand;
}

FUNCTION struct packed
mma_take (LOCAL const union plane *plane, bool transposed)
{
  struct mma_operand operand = mma_get (plane, true, transposed);
  struct packed words;
  EACH (i, 4)
    words.at[i] = operand.at[i];
  return words;
}

/* A panel is plain rows, with each 128 bytes swizzled against bank conflicts.
   cp.async is at half speed if neighbours leave those bytes.  */
FUNCTION int
panel_slot (int width, int row, int octet)
{
  return row * width
         + (octet ^ (width >= 8 ? row % 8 : row * width / 8 % width));
}

FUNCTION struct mma_operand
mma_get_staged (LOCAL const uint4 *panel, int width, int row, int column,
                bool right, bool transposed)
{
  struct mma_operand operand;
  int slot = panel_slot (width, lane_row (right, transposed),
                         2 * column + lane_side (right, transposed));
  ptx_ldmatrix (operand.at, panel + 16 * width * row + slot, transposed);
  return operand;
}

FUNCTION void
mma (struct fragment *sum, const struct mma_operand *left,
     const struct mma_operand *right)
{
  ptx_mma (sum->at, left->at, right->at);
  ptx_mma (sum->at + 2, left->at, right->at + 2);
}

#endif
