/* Products of f32 fragments, for the scans.  An operand is the sum of PARTS
   numbers in bf16, which the file defines.  One is plain bf16; two have 16
   bits, and take three tile products; three hold any f32 exactly, and take
   six, which leave out less than f32 rounds away.  All have the range of f32.

   Fragments are loaded from a struct matrix, and count rows and columns in
   blocks of 16.  */

#ifndef SMX_CL_MMA_FRAGMENT_H
#define SMX_CL_MMA_FRAGMENT_H

#include "cl/common/matrix.h"
#include "cl/mma/mma.h"

/* The runs of four that a lane holds.  */
#define RUNS (ENTRIES / 4)

/* A fragment in local memory.  */
struct block
{
  union plane part[PARTS];
};

struct operand
{
  struct mma_operand part[PARTS];
};

/* Takes the leading part out of REST.  Cutting off bits is cheaper than
   rounding, and cannot overflow, but is unbiased only if nothing is left.  */
FUNCTION struct packed
take_part (struct fragment *rest)
{
  struct packed words;
  EACH (i, ENTRIES / 2)
    {
      float *pair = rest->at + 2 * i;
      uint32_t low = AS_UINT (pair[0]), high = AS_UINT (pair[1]);
      if (PARTS == 3)
        words.at[i] = upper_halves (low, high);
      else
        {
          high = words.at[i] = bf16_pair (pair[0], pair[1]);
          low = high << 16;
        }
      pair[0] -= AS_FLOAT (low & 0xffff0000);
      pair[1] -= AS_FLOAT (high & 0xffff0000);
    }
  return words;
}

/* F as a product sees it, if that is much coarser than f32.  */
FUNCTION struct fragment
as_multiplied (struct fragment f)
{
  if (PARTS == 1)
    EACH (i, ENTRIES / 2)
      {
        uint32_t pair = bf16_pair (f.at[2 * i], f.at[2 * i + 1]);
        f.at[2 * i] = AS_FLOAT (pair << 16);
        f.at[2 * i + 1] = AS_FLOAT (pair & 0xffff0000);
      }
  return f;
}

FUNCTION void
put_block (LOCAL struct block *block, struct fragment f)
{
  EACH (i, PARTS)
    mma_put (&block->part[i], take_part (&f));
}

enum side
{
  LEFT,
  RIGHT
};

FUNCTION struct operand
get_block (LOCAL const struct block *block, enum side side, bool transposed)
{
  struct operand operand;
  EACH (i, PARTS)
    operand.part[i] = mma_get (&block->part[i], side == RIGHT, transposed);
  return operand;
}

/* The whole work-group must call this.  */
FUNCTION struct operand
operand_of (struct fragment f, enum side side,
            LOCAL struct mma_scratch *scratch)
{
  struct operand operand;
  EACH (i, PARTS)
    operand.part[i] = mma_operand_of (take_part (&f), side == RIGHT, scratch);
  return operand;
}

/* SUM += LEFT RIGHT^T, smallest terms first.  */
FUNCTION void
multiply_add (struct fragment *sum, struct operand left, struct operand right)
{
  EACH (step, PARTS)
    EACH (i, PARTS)
      if (i < PARTS - step)
        mma (sum, &left.part[i], &right.part[PARTS - 1 - step - i]);
}

/* Matrix units round their sums towards zero, which in a state would add up.
   So in f32 its update is summed apart from what is KEPT of it.  These give
   the sum to start from, and then the new state.  */

FUNCTION struct fragment
begin_update (struct fragment kept)
{
  return PARTS == 3 ? fragment_of (0) : kept;
}

FUNCTION struct fragment
end_update (struct fragment kept, struct fragment sum)
{
  if (PARTS == 3)
    EACH (i, ENTRIES)
      sum.at[i] += kept.at[i];
  return sum;
}

/* F with each row times its one of 16 FACTORS.  */
FUNCTION struct fragment
scaled_rows (struct fragment f, LOCAL const float *factors)
{
  EACH (i, ENTRIES)
    f.at[i] *= factors[fragment_row (i)];
  return f;
}

/* Each row is the 16 ENTRIES.  */
FUNCTION struct fragment
repeated_row (LOCAL const float *entries)
{
  struct fragment f;
  EACH (run, RUNS)
    unpack4 (*(LOCAL const real4 *)(entries + fragment_column (4 * run)),
             f.at + 4 * run);
  return f;
}

FUNCTION struct fragment
sum_of (struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES)
    a.at[i] += b.at[i];
  return a;
}

FUNCTION struct fragment
product_of (struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES)
    a.at[i] *= b.at[i];
  return a;
}

FUNCTION struct fragment
scaled_columns (struct fragment f, LOCAL const float *factors)
{
  return product_of (f, repeated_row (factors));
}

/* A B + C, entry by entry.  */
FUNCTION struct fragment
fused (struct fragment a, struct fragment b, struct fragment c)
{
  EACH (i, ENTRIES)
    c.at[i] += a.at[i] * b.at[i];
  return c;
}

/* A causal mask is zeros in a product, and zero times a later token's NaN
   would reach an earlier token.  So entries that are not finite are taken out
   of *F, and become ones in *FLAGS.  A product with ones then counts those
   that each result should have met.  */
FUNCTION void
flag_non_finite (struct fragment *f, struct packed *flags)
{
  EACH (i, ENTRIES)
    if (!(fabs (f->at[i]) < INFINITY))
      {
        f->at[i] = 0;
        flags->at[i / 2] |= 0x3f80U << i % 2 * 16;
      }
}

/* Ones: everywhere, or else up to the diagonal.  */
FUNCTION struct packed
packed_ones (bool everywhere)
{
  struct packed words = { { 0 } };
  EACH (i, ENTRIES)
    if (everywhere || fragment_column (i) <= fragment_row (i))
      words.at[i / 2] |= 0x3f80U << i % 2 * 16;
  return words;
}

FUNCTION struct fragment
nan_where (struct fragment f, struct fragment counts)
{
  EACH (i, ENTRIES)
    f.at[i] = counts.at[i] > 0 ? NAN : f.at[i];
  return f;
}

/* A lane's part of a fragment of M.  Its other entries are at distances from
   the first that are known when compiling.  Those within M count in 32 bits,
   which the planners see to: 64 would take a third of the instructions.  */
struct lane_view
{
  GLOBAL char *first;
  int row_stride, column_stride, bytes;
  int rows, columns; /* from the first on */
};

FUNCTION struct lane_view
lane_view_of (struct matrix m, int row, int column)
{
  struct lane_view view = { entry_at (m, 0, 0),
                            (int)m.row_stride,
                            (int)m.column_stride,
                            (int)entry_bytes (m),
                            m.rows - fragment_row (0) - 16 * row,
                            m.columns - fragment_column (0) - 16 * column };
  FORGET (view.row_stride);
  view.first += (int64_t)((16 * row + fragment_row (0)) * view.row_stride
                          + fragment_column (0) * view.column_stride)
                * view.bytes;
  view.first += (int64_t)(16 * column * view.column_stride) * view.bytes;
  return view;
}

FUNCTION GLOBAL char *
lane_entry (struct lane_view view, int i)
{
  return view.first
         + (int64_t)view.row_stride * (ROW_DISTANCE (i) * view.bytes)
         + (int64_t)view.column_stride * (COLUMN_DISTANCE (i) * view.bytes);
}

FUNCTION bool
has_entry (struct lane_view view, int i)
{
  return (ROW_DISTANCE (i) < view.rows) & (COLUMN_DISTANCE (i) < view.columns);
}

/* These two need rows that are contiguous, in whole, aligned fours.  */

FUNCTION struct fragment
load_fragment (struct matrix m, int row, int column)
{
  struct fragment f = fragment_of (0);
  m.column_stride = 1;
  struct lane_view view = lane_view_of (m, row, column);
  EACH (run, RUNS)
    {
      bool inside = has_entry (view, 4 * run);
      GLOBAL const char *entry = lane_entry (view, 4 * run);
      float *to = f.at + 4 * run;
      if (!IS_16_BIT || m.wide)
        {
          if (inside)
            unpack4 (*(GLOBAL const real4 *)entry, to);
        }
      else
        {
          uint64_t bits = inside ? *(GLOBAL const uint64_t *)entry : 0;
          EACH (i, 4)
            to[i] = widen ((element)(bits >> SHIFT_OF (i)));
        }
    }
  return f;
}

FUNCTION void
store_fragment (struct matrix m, int row, int column, struct fragment f)
{
  m.column_stride = 1;
  struct lane_view view = lane_view_of (m, row, column);
  EACH (run, RUNS)
    {
      GLOBAL char *entry = lane_entry (view, 4 * run);
      const float *from = f.at + 4 * run;
      if (!has_entry (view, 4 * run))
        continue;
      if (!IS_16_BIT || m.wide)
        store_reals4 ((GLOBAL real *)entry, from);
      else if (TYPE == SMX_BF16)
        *(GLOBAL uint64_t *)entry = bf16_pair (from[0], from[1])
                                    | (uint64_t)bf16_pair (from[2], from[3])
                                          << 32;
      else
        store4 ((GLOBAL element *)entry, 0, from);
    }
}

/* These two take any strides.  */

FUNCTION struct fragment
gather_fragment (struct matrix m, int row, int column)
{
  struct fragment f;
  struct lane_view view = lane_view_of (m, row, column);
  EACH (i, ENTRIES)
    f.at[i] = load_entry (m, lane_entry (view, i), has_entry (view, i));
  return f;
}

FUNCTION void
scatter_fragment (struct matrix m, int row, int column, struct fragment f)
{
  struct lane_view view = lane_view_of (m, row, column);
  EACH (i, ENTRIES)
    if (has_entry (view, i))
      store_either (lane_entry (view, i), m.wide ? SMX_F32 : TYPE, 0, f.at[i]);
}

/* Asks the cache for 64 entries of a ROW of M from COLUMN on, if there are
   any.  Rows must be contiguous.  */
FUNCTION void
prefetch_row (struct matrix m, int row, int column)
{
  if (row >= m.rows || column >= m.columns)
    return;
  m.column_stride = 1;
  GLOBAL const char *entry
      = entry_at (m, 0, 0)
        + (int64_t)(row * (int)m.row_stride + column) * entry_bytes (m);
  prefetch_line (entry);
  if (entry_bytes (m) == 4 && column + 32 < m.columns)
    prefetch_line (entry + 128);
}

/* Moves COUNT fragments along by one.  So a loop over them need not be
   unrolled, which keeps rare code from costing a kernel registers.  */
FUNCTION void
shift_in (struct fragment *fragments, int count, struct fragment last)
{
  EACH (j, count - 1)
    EACH (i, ENTRIES)
      fragments[j].at[i] = fragments[j + 1].at[i];
  fragments[count - 1] = last;
}

/* A subgroup's 16 rows of a state, from block ROW, at the end of a sequence.
 */

#define STATE_BLOCKS (SMX_MMA_STATE_COLUMNS / 16)

FUNCTION void
gather_state (struct fragment *state, struct matrix m, int row)
{
  EACH (j, STATE_BLOCKS)
    state[j] = fragment_of (0);
  NO_UNROLL
  for (int j = 0; j < STATE_BLOCKS && m.rows; j++)
    shift_in (state, STATE_BLOCKS, gather_fragment (m, row, j));
}

FUNCTION void
scatter_state (struct matrix m, int row, struct fragment *state)
{
  NO_UNROLL
  for (int j = 0; j < STATE_BLOCKS && m.rows; j++)
    {
      scatter_fragment (m, row, j, state[0]);
      shift_in (state, STATE_BLOCKS, state[0]);
    }
}

#endif
