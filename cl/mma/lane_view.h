/* Fragments on their way from and to global memory.  Rows and columns count in
   blocks of 16.  */

#ifndef SMX_CL_MMA_LANE_VIEW_H
#define SMX_CL_MMA_LANE_VIEW_H

#include "cl/common/matrix.h"
#include "cl/mma/fragment.h"

/* A lane's part of a fragment of a matrix.  Its other entries are at distances
   from the first that are known when compiling.  Those within the matrix count
   in 32 bits, which the planners see to: 64 would take a third of the
   instructions.  So that a loop does no more arithmetic on addresses than it
   must, make its views ahead of it, and move them.  */
struct lane_view
{
  GLOBAL char *first;
  int row_stride, column_stride, bytes;
  int rows, columns;   /* from the first on */
  bool aligned, fresh; /* constants: see aligned_view_of and fresh_view */
  /* A constant.  Unless it is 0, the lane's runs lie below each other, so many
     rows apart, and not as in a fragment.  */
  int run_rows;
};

/* From the lane's first entry to entry I.  */

FUNCTION int
row_distance (struct lane_view view, int i)
{
  return view.run_rows ? i / 4 * view.run_rows : ROW_DISTANCE (i);
}

FUNCTION int
column_distance (struct lane_view view, int i)
{
  return view.run_rows ? i % 4 : COLUMN_DISTANCE (i);
}

/* Were a loop to assign a whole view, NVIDIA's compiler would no longer see
   which of its members are constants.  */
FUNCTION void
move_view (struct lane_view *view, int64_t entries)
{
  view->first += entries * view->bytes;
}

/* That many ROWS and COLUMNS of entries further on.  */
FUNCTION struct lane_view
shifted_view (struct lane_view view, int rows, int columns)
{
  view.first = address_after (view.first, view.row_stride, rows * view.bytes);
  view.first = view.aligned ? view.first + columns * view.bytes
                            : address_after (view.first, view.column_stride,
                                             columns * view.bytes);
  view.rows -= rows;
  view.columns -= columns;
  return view;
}

FUNCTION struct lane_view
view_at (struct lane_view view, int row, int column)
{
  return shifted_view (view, 16 * row, 16 * column);
}

/* For a lane whose first entry is at ROW and COLUMN, which count in entries.
 */
FUNCTION struct lane_view
view_from (struct matrix m, int row, int column, bool aligned)
{
  struct lane_view view = { entry_at (m, 0, 0),
                            (int)m.row_stride,
                            aligned ? 1 : (int)m.column_stride,
                            (int)entry_bytes (m),
                            m.rows,
                            m.columns };
  view = shifted_view (view, row, column);
  view.aligned = aligned;
  return view;
}

FUNCTION struct lane_view
lane_view_of (struct matrix m, int row, int column)
{
  return view_from (m, 16 * row + fragment_row (0),
                    16 * column + fragment_column (0), false);
}

/* For an M whose rows are contiguous, in whole, aligned fours.  */
FUNCTION struct lane_view
aligned_view_of (struct matrix m, int row, int column)
{
  return view_from (m, 16 * row + fragment_row (0),
                    16 * column + fragment_column (0), true);
}

FUNCTION GLOBAL char *
lane_entry (struct lane_view view, int i)
{
  if (view.fresh)
    return view.first
           + (int64_t)view.row_stride * (row_distance (view, i) * view.bytes)
           + (int64_t)view.column_stride
                 * (column_distance (view, i) * view.bytes);
  return shifted_view (view, row_distance (view, i), column_distance (view, i))
      .first;
}

FUNCTION bool
has_entry (struct lane_view view, int i)
{
  return (row_distance (view, i) < view.rows)
         & (column_distance (view, i) < view.columns);
}

FUNCTION bool
is_wide (struct lane_view view)
{
  return !IS_16_BIT || view.bytes == 4;
}

/* A fragment as it was loaded: converting it at once would wait for that.
   Unless it is wide, the first half of the words hold it all.  */
struct raw_fragment
{
  uint32_t words[ENTRIES];
  bool wide;
};

/* These two need an aligned view.  */

FUNCTION struct raw_fragment
fetch_aligned (struct lane_view view)
{
  struct raw_fragment raw = { { 0 }, is_wide (view) };
  EACH (run, RUNS)
    {
      GLOBAL const char *entry = lane_entry (view, 4 * run);
      if (!has_entry (view, 4 * run))
        continue;
      if (raw.wide)
        {
          real values[4];
          unpack4 (*(GLOBAL const real4 *)entry, values);
          EACH (i, 4)
            raw.words[4 * run + i] = AS_UINT (values[i]);
        }
      else
        {
          uint2 pairs = *(GLOBAL const uint2 *)entry;
          raw.words[2 * run] = pairs.x;
          raw.words[2 * run + 1] = pairs.y;
        }
    }
  return raw;
}

FUNCTION void
store_aligned (struct lane_view view, struct fragment f)
{
  EACH (run, RUNS)
    {
      GLOBAL char *entry = lane_entry (view, 4 * run);
      const float *from = f.at + 4 * run;
      if (!has_entry (view, 4 * run))
        continue;
      if (is_wide (view))
        store_reals4 ((GLOBAL real *)entry, from);
      else if (TYPE == SMX_BF16)
        *(GLOBAL uint64_t *)entry = bf16_pair (from[0], from[1])
                                    | (uint64_t)bf16_pair (from[2], from[3])
                                          << 32;
      else
        store4 ((GLOBAL element *)entry, 0, from);
    }
}

FUNCTION float
half_of (uint32_t pair, bool high)
{
  return TYPE == SMX_BF16 ? AS_FLOAT (high ? pair & 0xffff0000 : pair << 16)
                          : from_f16 ((uint16_t)(pair >> 16 * high));
}

FUNCTION struct fragment
widened (struct raw_fragment raw)
{
  struct fragment f;
  EACH (i, ENTRIES)
    f.at[i] = !IS_16_BIT || raw.wide ? AS_FLOAT (raw.words[i])
                                     : half_of (raw.words[i / 2], i % 2);
  return f;
}

/* With one part, a fragment in bf16 is an operand as it is.  */

FUNCTION struct packed
words_of (struct raw_fragment raw)
{
  struct packed words;
  EACH (i, ENTRIES / 2)
    words.at[i] = raw.words[i];
  return words;
}

FUNCTION void
put_raw (LOCAL struct block *block, struct raw_fragment raw)
{
  if (PARTS == 1)
    mma_put (block->part, words_of (raw));
  else
    put_block (block, widened (raw));
}

/* The whole work-group must call this.  */
FUNCTION struct operand
raw_operand (struct raw_fragment raw, enum side side,
             LOCAL struct mma_scratch *scratch)
{
  if (PARTS > 1)
    return operand_of (widened (raw), side, scratch);
  struct operand operand
      = { { mma_operand_of (words_of (raw), side == RIGHT, scratch) } };
  return operand;
}

/* These two take any strides.  */

FUNCTION struct fragment
gather_view (struct lane_view view)
{
  struct fragment f;
  struct matrix type = { 0 };
  type.wide = is_wide (view);
  EACH (i, ENTRIES)
    f.at[i] = load_entry (type, lane_entry (view, i), has_entry (view, i));
  return f;
}

FUNCTION void
scatter_view (struct lane_view view, struct fragment f)
{
  int64_t dtype = is_wide (view) ? SMX_F32 : TYPE;
  /* A test for each entry takes longer than its store.  */
  if (!view.fresh && has_entry (view, ENTRIES - 1))
    EACH (i, ENTRIES)
      store_either (lane_entry (view, i), dtype, 0, f.at[i]);
  else
    EACH (i, ENTRIES)
      if (has_entry (view, i))
        store_either (lane_entry (view, i), dtype, 0, f.at[i]);
}

/* Asks the cache for the line in ROW of the view's fragment, so many COLUMNS
   after the lane's own, if there is one.  */
FUNCTION void
prefetch_entry (struct lane_view view, int row, int columns)
{
  view = shifted_view (view, row - fragment_row (0), columns);
  prefetch_line (view.first, has_entry (view, 0));
}

/* The rest are for code that runs rarely, or has no registers to spare for
   views.  They make one for each fragment.  */

FUNCTION struct lane_view
fresh_view (struct matrix m, int row, int column, bool aligned)
{
  struct lane_view view = { entry_at (m, 0, 0),
                            (int)m.row_stride,
                            aligned ? 1 : (int)m.column_stride,
                            (int)entry_bytes (m),
                            m.rows - fragment_row (0) - 16 * row,
                            m.columns - fragment_column (0) - 16 * column,
                            aligned,
                            true };
  FORGET (view.row_stride);
  view.first += (int64_t)((16 * row + fragment_row (0)) * view.row_stride
                          + fragment_column (0) * view.column_stride)
                * view.bytes;
  view.first += (int64_t)(16 * column * view.column_stride) * view.bytes;
  return view;
}

FUNCTION struct fragment
load_fragment (struct matrix m, int row, int column)
{
  return widened (fetch_aligned (fresh_view (m, row, column, true)));
}

FUNCTION void
store_fragment (struct matrix m, int row, int column, struct fragment f)
{
  store_aligned (fresh_view (m, row, column, true), f);
}

FUNCTION struct fragment
gather_fragment (struct matrix m, int row, int column)
{
  return gather_view (fresh_view (m, row, column, false));
}

FUNCTION void
scatter_fragment (struct matrix m, int row, int column, struct fragment f)
{
  scatter_view (fresh_view (m, row, column, false), f);
}

/* A kernel that never transposes its fragments may number their rows as it
   likes.  Where a lane has two, these make them neighbours, which move
   together if the matrix's columns are contiguous.  */

#define HAS_ROW_PAIRS (SMX_MMA == SMX_MMA_SYNC)

FUNCTION int
paired_row (int i)
{
  return HAS_ROW_PAIRS ? LANE / 4 * 2 + i / 4 : fragment_row (i);
}

FUNCTION struct lane_view
paired_view (struct matrix m, int row, int column)
{
  struct lane_view view = fresh_view (m, row, column, false);
  int shift = paired_row (0) - fragment_row (0);
  view.first += shift * view.row_stride * view.bytes;
  view.rows -= shift;
  view.run_rows = HAS_ROW_PAIRS;
  return view;
}

/* These two need a wide M with contiguous columns, in whole, aligned pairs. */

FUNCTION struct fragment
load_paired (struct matrix m, int row, int column)
{
  struct lane_view view = paired_view (m, row, column);
  if (!HAS_ROW_PAIRS)
    return gather_view (view);
  struct fragment f = fragment_of (0);
  EACH (i, ENTRIES / 2)
    if (has_entry (view, i))
      {
        float2 pair = *(GLOBAL const float2 *)lane_entry (view, i);
        f.at[i] = pair.x;
        f.at[ENTRIES / 2 + i] = pair.y;
      }
  return f;
}

FUNCTION void
store_paired (struct matrix m, int row, int column, struct fragment f)
{
  struct lane_view view = paired_view (m, row, column);
  if (!HAS_ROW_PAIRS)
    scatter_view (view, f);
  else
    EACH (i, ENTRIES / 2)
      if (has_entry (view, i))
        *(GLOBAL uint64_t *)lane_entry (view, i)
            = AS_UINT (f.at[i])
              | (uint64_t)AS_UINT (f.at[ENTRIES / 2 + i]) << 32;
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
  prefetch_line (entry, true);
  if (entry_bytes (m) == 4 && column + 32 < m.columns)
    prefetch_line (entry + 128, true);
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
