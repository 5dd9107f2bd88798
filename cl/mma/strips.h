/* Operands on their way to local memory.  In 16 bits, a fragment has only 32
   bytes of each row, and the caches take as long over those as over a whole
   line.  So blocks of one part come as `strips' of 4 rows by 64 columns, which
   have as many entries.  With more parts, a strip is a fragment.  */

#ifndef SMX_CL_MMA_STRIPS_H
#define SMX_CL_MMA_STRIPS_H

#include "cl/mma/lane_view.h"

#define STRIP_BLOCKS (PARTS == 1 ? 4 : 1)
#define STRIP_ROWS (16 / STRIP_BLOCKS)

/* Where a lane's entry I lies.  */

FUNCTION int
strip_row (int i)
{
  return STRIP_BLOCKS == 1 ? fragment_row (i)
                           : LANE / 16 + SUBGROUP / 16 * (i / 4);
}

FUNCTION int
strip_column (int i)
{
  return STRIP_BLOCKS == 1 ? fragment_column (i) : LANE % 16 * 4 + i % 4;
}

/* As aligned_view_of, but ROW counts in entries.  */
FUNCTION struct lane_view
strip_view_of (struct matrix m, int row, int column)
{
  struct lane_view view = view_from (m, row + strip_row (0),
                                     16 * column + strip_column (0), true);
  view.run_rows = STRIP_BLOCKS == 1 ? 0 : SUBGROUP / 16;
  return view;
}

/* Where strip N of a row of blocks starts: its row, and its block.  */

FUNCTION int
row_of_strip (int n)
{
  return n % STRIP_BLOCKS * STRIP_ROWS;
}

FUNCTION int
block_of_strip (int n)
{
  return n - n % STRIP_BLOCKS;
}

/* These put a strip in the BLOCKS, from their ROW on.  */

FUNCTION void
put_strip_words (LOCAL struct block *blocks, int row, struct packed words)
{
  EACH (run, RUNS)
    mma_put_run (blocks[strip_column (0) / 16].part, row + strip_row (4 * run),
                 strip_column (0) % 16, words.at + 2 * run);
}

FUNCTION void
put_strip (LOCAL struct block *blocks, int row, struct fragment strip)
{
  if (STRIP_BLOCKS == 1)
    put_block (blocks, strip);
  else
    put_strip_words (blocks, row, take_part (&strip));
}

FUNCTION void
put_raw_strip (LOCAL struct block *blocks, int row, struct raw_fragment raw)
{
  if (STRIP_BLOCKS == 1)
    put_raw (blocks, raw);
  else
    put_strip_words (blocks, row, words_of (raw));
}

/* Each row is the ENTRIES.  */
FUNCTION struct fragment
repeated_strip_row (LOCAL const float *entries)
{
  struct fragment strip;
  EACH (run, RUNS)
    unpack4 (*(LOCAL const real4 *)(entries + strip_column (4 * run)),
             strip.at + 4 * run);
  return strip;
}

#endif
