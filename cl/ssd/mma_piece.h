/* How the work-groups of mma_segment.h walk through the tokens.  One takes a
   segment, which is a run of chunks in the scan's order.  What a segment has
   of one sequence is a piece, and a piece is taken in steps.  Tokens and
   chunks count in 32 bits here.  */

#ifndef SMX_CL_SSD_MMA_PIECE_H
#define SMX_CL_SSD_MMA_PIECE_H

#include "cl/ssd/fragments.h"

#define STEP 32

struct scan_buffers
{
  GLOBAL const int64_t *table;
  GLOBAL const real *weights, *initial;
  GLOBAL void *between;
  GLOBAL real *final, *segments;
  GLOBAL const void *values;
  struct key_data writers;
  GLOBAL const element *z, *dy;
  GLOBAL void *gated;
  GLOBAL real *d_terms;
  struct key_data readers;
  GLOBAL const real *d, *last_grad;
  GLOBAL element *out;
  GLOBAL const real *scores;
};

/* What a work-group does throughout.  */
struct task
{
  struct scan_buffers b;
  int64_t segment, head, group;
  int row; /* the subgroup's block of P */
  bool reverse;
};

/* POSITION counts in the scan's order.  */
FUNCTION struct chunk
chunk_at (struct smx_ssd_mma_scan_params p, GLOBAL const int64_t *table,
          int64_t position)
{
  return find_chunk (p.shape.chunks, table,
                     p.reverse ? p.shape.chunks.count - 1 - position
                               : position);
}

struct piece
{
  struct chunk chunk;  /* its first in the scan's order */
  int position;        /* of that chunk */
  int origin;          /* the position at which the scan enters the sequence */
  int start, length;   /* its tokens */
  bool enters, leaves; /* it begins, or ends, the scan of the sequence */
};

/* The piece from POSITION on, in a segment that ends before END.  */
FUNCTION struct piece
find_piece (struct smx_ssd_mma_scan_params p, GLOBAL const int64_t *table,
            int position, int end)
{
  struct piece piece = { chunk_at (p, table, position), position };
  struct chunk chunk = piece.chunk;
  struct sequence sequence = { 0, chunk.start };
  if (!chunk.spare)
    sequence = find_sequence (p.shape.chunks, table, chunk.sequence);
  int before = (int)(chunk.start - sequence.start);
  int after = (int)sequence.length - before - chunk.length;
  int passed = ((p.reverse ? after : before) + TILE - 1) / TILE;
  int ahead = p.reverse ? before : after;
  int taken = (int)min ((int64_t)ahead, (int64_t)(end - position - 1) * TILE);
  piece.origin = position - passed;
  piece.start = (int)chunk.start - (p.reverse ? taken : 0);
  piece.length = chunk.length + taken;
  piece.enters = passed == 0;
  piece.leaves = taken == ahead;
  return piece;
}

/* An empty piece has one.  */
FUNCTION int
chunks_in (struct piece piece)
{
  return max (tiles_in (piece.length), 1);
}

/* A piece's tokens, counted in the scan's order.  A step is half a chunk, and
   one past the end has no tokens.  */
struct step
{
  int first, length;
};

FUNCTION struct step
first_step (struct piece piece, bool reverse)
{
  struct step step = { 0, min (piece.length, STEP) };
  if (reverse && piece.length % STEP)
    step.length = piece.length % STEP;
  return step;
}

FUNCTION struct step
next_step (struct step step, struct piece piece)
{
  step.first += step.length;
  step.length = min (piece.length - step.first, STEP);
  return step;
}

/* The step's first token in time, counted from the piece's.  */
FUNCTION int
earliest_of (struct step step, struct piece piece, bool reverse)
{
  return reverse ? piece.length - step.first - step.length : step.first;
}

/* One head or group of a tensor [B,T,heads,COLUMNS]: a whole step's rows, in
   the scan's order, from the piece's first.  */
FUNCTION struct matrix
piece_rows (GLOBAL const void *data, struct smx_view view, int64_t head,
            int64_t columns, struct piece piece, bool reverse)
{
  int token = piece.start + (reverse ? piece.length - 1 : 0);
  int stride = (int)view.stride[1];
  struct matrix m = { data,
                      AT3 (view, piece.chunk.batch, token, head),
                      reverse ? -stride : stride,
                      1,
                      STEP,
                      (int)columns };
  return m;
}

/* A view of those, moved to the STEP.  */
FUNCTION struct lane_view
in_step (struct lane_view view, struct step step)
{
  int rows = view.rows - (STEP - step.length);
  view = shifted_view (view, step.first, 0);
  view.rows = rows;
  return view;
}

#endif
