/* Runs of a sequence's tokens, and tiles to hold them, for the kernels that
   take one head at a time.  */

#ifndef SMX_CPU_PIECES_H
#define SMX_CPU_PIECES_H

#include "cpu/kernels/tiles.h"

enum
{
  LONGEST_PIECE = 32
};

/* Run number INDEX of LENGTH tokens, cut short or emptied by WHOLE's end.  */
INLINE struct smx_sequence
piece_of (struct smx_sequence whole, int64_t index, int64_t length)
{
  int64_t skipped = smx_min (index * length, whole.length);
  return (struct smx_sequence){ whole.batch, whole.start + skipped,
                                smx_min (length, whole.length - skipped) };
}

/* In a step, a piece is instead a run of sequences, from its batch on.  */
INLINE int
piece_axis (const seqmix_tensor *tensor)
{
  return tensor->shape[1] == 1 ? 0 : 1;
}

/* Of a tensor of rank 4, for one head or group.  */
static struct grid
piece_rows (const seqmix_tensor *tensor, const struct smx_sequence *piece,
            int64_t h)
{
  return grid_of (tensor, piece_axis (tensor), 3, piece->batch, piece->start,
                  h);
}

/* Of a [B,T,H] tensor.  */
static struct smx_row
piece_scalars (const seqmix_tensor *tensor, const struct smx_sequence *piece,
               int64_t h)
{
  return row_of (tensor, piece_axis (tensor), piece->batch, piece->start, h);
}

/* An odd number of vectors, so that a walk down a column spreads over all the
   sets of a cache.  */
INLINE int64_t
skewed_pitch (int64_t columns)
{
  return padded (columns) | LANES;
}

OUTLINE struct tile
take_skewed_tile (struct smx_scratch *scratch, int64_t rows, int64_t columns)
{
  return take_tile (scratch, rows, skewed_pitch (columns));
}

/* Of rows that are padded with zeros.  */
INLINE real
dot_rows (const real *a, const real *b, int64_t count)
{
  vec sum = { 0 };
  for (int64_t i = 0; i < count; i += LANES)
    sum += load (a + i) * load (b + i);
  return sum_lanes (sum);
}

#endif
