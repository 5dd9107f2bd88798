/* SSD's operands as fragments, for the kernels on matrix units.  */

#ifndef SMX_CL_SSD_FRAGMENTS_H
#define SMX_CL_SSD_FRAGMENTS_H

/* Two parts hold an f16 exactly, and a state that is beyond its range.  */
#define PARTS (TYPE == SMX_BF16 ? 1 : TYPE == SMX_F16 ? 2 : 3)

#include "cl/common/quick_math.h"
#include "cl/mma/strips.h"
#include "cl/ssd/chunk.h"

/* In the workspace, only bf16 is not widened.  */
#define KEEPS_WIDE (TYPE != SMX_BF16)

FUNCTION struct matrix
as_kept (struct matrix m)
{
  m.wide = KEEPS_WIDE;
  return m;
}

/* For x, dy, or dy after the gate, which is in the workspace.  */
FUNCTION bool
has_wide_values (struct smx_view view)
{
  return TYPE == SMX_F16 && view.dtype != TYPE;
}

/* The state at one end of the chunk's sequence.  */
FUNCTION struct matrix
end_state (GLOBAL const real *data, struct smx_view view,
           struct smx_ssd_shape shape, struct chunk chunk, int64_t head)
{
  struct matrix m = edge_matrix (data, view, shape, chunk.sequence, head);
  m.rows = chunk.spare ? 0 : m.rows;
  return m;
}

/* The state at a boundary inside a sequence, before the chunk or AFTER it.  */
FUNCTION struct matrix
kept_state (GLOBAL const void *between, int64_t offset,
            struct smx_ssd_shape shape, struct chunk chunk, int64_t head,
            bool after)
{
  int64_t index = (chunk.next_boundary - !after) * shape.H + head;
  struct matrix m = { between,      offset + index * shape.P * shape.N,
                      shape.N,      1,
                      (int)shape.P, (int)shape.N };
  return as_kept (m);
}

/* The phases that go with a fragment of q or k.  They have a column for each
   pair, so a block is eight.  */
FUNCTION struct lane_view
phase_view_of (struct matrix phases, int row, int column)
{
  return shifted_view (aligned_view_of (as_reals (phases), row, 0), 0,
                       8 * column - fragment_column (0) / 2);
}

/* The same for strip_view_of.  */
FUNCTION struct lane_view
phase_strip_view_of (struct matrix phases, int row, int column)
{
  return shifted_view (strip_view_of (as_reals (phases), row, 0), 0,
                       8 * column - strip_column (0) / 2);
}

/* Each pair's phase, in its first entry, from so many ROWS of entries and
   COLUMNS of blocks further on.  */
FUNCTION struct fragment
load_phases (struct lane_view view, int rows, int columns)
{
  struct fragment f = fragment_of (0);
  if (ROTATED)
    EACH (i, ENTRIES / 2)
      {
        struct lane_view pair = shifted_view (
            shifted_view (view, rows, 8 * columns), row_distance (view, 2 * i),
            column_distance (view, 2 * i) / 2);
        if (has_entry (pair, 0))
          f.at[2 * i] = *(GLOBAL const real *)pair.first;
      }
  return f;
}

/* In 16 bits, six digits are ample.  */
FUNCTION struct pair
quick_cos_sin (real turns)
{
#if HAS_PTX && IS_16_BIT
  struct pair by;
  real angle = turns * REAL (6.28318531);
  asm("cos.approx.ftz.f32 %0, %1;" : "=f"(by.x) : "f"(angle));
  asm("sin.approx.ftz.f32 %0, %1;" : "=f"(by.y) : "f"(angle));
  return by;
#else
  return cos_sin (turns);
#endif
}

/* From load_phases, each pair's cosine and sine.  */
FUNCTION struct fragment
rotations_of (struct fragment phases)
{
  EACH (i, ENTRIES / 2)
    {
      struct pair by = quick_cos_sin (phases.at[2 * i]);
      phases.at[2 * i] = by.x;
      phases.at[2 * i + 1] = by.y;
    }
  return phases;
}

FUNCTION struct pair
pair_in (const struct fragment *f, int i)
{
  struct pair u = { f->at[2 * i], f->at[2 * i + 1] };
  return u;
}

FUNCTION struct fragment
rotated (struct fragment f, struct fragment rotations, bool back)
{
  EACH (i, ENTRIES / 2)
    {
      struct pair by = pair_in (&rotations, i);
      by.y = back ? -by.y : by.y;
      struct pair u = rotate (pair_in (&f, i), by);
      f.at[2 * i] = u.x;
      f.at[2 * i + 1] = u.y;
    }
  return f;
}

/* Entry N of a head's bias; zero past the end, or if there is none.  */
FUNCTION real
bias_of (GLOBAL const real *bias, struct smx_view view, int64_t head, int n,
         int64_t N)
{
  return view.dtype && n < N ? bias[AT2 (view, head, n)] : 0;
}

/* A strip of q or k, from that block of columns, with its BIAS.  Rows past
   the end get it too, and are multiplied by zero.  */
FUNCTION struct fragment
biased (struct fragment f, LOCAL const real *bias, int column)
{
  return sum_of (f, repeated_strip_row (bias + 16 * column));
}

/* F, with that block of columns of LAST's only row added to its ROW.  */
FUNCTION struct fragment
with_last_row (struct fragment f, struct matrix last, int row, int column)
{
  FORGET (row);
  FORGET (column);
  EACH (i, ENTRIES)
    {
      int n = 16 * column + fragment_column (i);
      f.at[i] += load_entry (last, entry_at (last, 0, n),
                             last.rows && fragment_row (i) == row
                                 && n < last.columns);
    }
  return f;
}

/* Rotates matching strips of q and k.  */
FUNCTION void
rotate_both (struct fragment *a, struct fragment *b, struct fragment phases)
{
  struct fragment rotations = rotations_of (phases);
  *a = rotated (*a, rotations, false);
  *b = rotated (*b, rotations, false);
}

#endif
