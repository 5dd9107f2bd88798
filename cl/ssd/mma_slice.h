/* For the kernels of SSD's backward pass on matrix units that take all chunks
   in parallel.  A work-group takes a slice of a group's heads, one after
   another.  G, the scores' gradient, is [B,T,heads,64]: for each head in
   variant 1, and else summed over each slice.  */

#ifndef SMX_CL_SSD_MMA_SLICE_H
#define SMX_CL_SSD_MMA_SLICE_H

#include "cl/ssd/fragments.h"

struct slice
{
  struct chunk chunk;
  int64_t index, number; /* the first is the chunk's */
  int64_t group, head, end;
};

FUNCTION struct slice
find_slice (struct smx_ssd_shape shape, struct smx_ssd_slices slices,
            GLOBAL const int64_t *table, int64_t rest)
{
  struct slice at;
  at.group = at.number = peel (&rest, slices.count);
  int64_t first = peel (&at.group, slices.in_group) * slices.heads;
  at.index = rest;
  at.chunk = find_chunk (shape.chunks, table, rest);
  at.head = at.group * shape.group_heads + first;
  at.end = at.head + min (slices.heads, shape.group_heads - first);
  return at;
}

/* Whether a head follows AT's.  */
FUNCTION bool
has_next (struct slice at)
{
  return at.head + 1 < at.end;
}

FUNCTION struct matrix
score_grads_of (GLOBAL const void *data, int64_t offset,
                struct smx_ssd_shape shape, struct smx_ssd_slices slices,
                struct slice at)
{
  struct matrix m = dense_rows (data, offset, shape.chunks, at.chunk,
                                ROTATED ? shape.H : slices.count,
                                ROTATED ? at.head : at.number, TILE);
  m.columns = m.rows;
  return as_kept (m);
}

/* q or k, without the bias and the rotation.  */
FUNCTION struct matrix
group_rows (GLOBAL const void *data, struct smx_view view,
            struct smx_ssd_shape shape, struct slice at)
{
  struct matrix m
      = as_elements (token_rows (data, view, at.chunk, at.group, shape.N));
  m.rows = at.chunk.length;
  return m;
}

/* x or dy.  */
FUNCTION struct matrix
value_rows (GLOBAL const void *data, struct smx_view view,
            struct smx_ssd_shape shape, struct slice at)
{
  struct matrix m = token_rows (data, view, at.chunk, at.head, shape.P);
  m.rows = at.chunk.length;
  m.wide = has_wide_values (view);
  return m;
}

/* The phases, or their gradients.  */
FUNCTION struct matrix
phase_rows (GLOBAL const real *data, int64_t offset,
            struct smx_ssd_shape shape, struct slice at)
{
  return dense_rows (data, offset, shape.chunks, at.chunk, shape.H, at.head,
                     shape.R);
}

/* A work-item's line of a tensor, which it asks the cache for a head ahead.  A
   work-group is too large for others to hide its wait for memory.  */
struct prefetch
{
  GLOBAL char *line;
  int64_t stride; /* in bytes */
  bool exists;
};

/* For the line at ROW and COLUMN of M, whose heads are STRIDE apart.  */
FUNCTION struct prefetch
prefetch_of (struct matrix m, int64_t stride, int row, int column)
{
  struct prefetch ahead
      = { entry_at (m, row, column), stride * entry_bytes (m),
          row < m.rows && column < m.columns };
  return ahead;
}

/* The same for the first two lines of each of the chunk's tokens.  */
FUNCTION struct prefetch
token_prefetch_of (struct matrix m, int64_t stride)
{
  return prefetch_of (m, stride, LOCAL_ID % TILE,
                      LOCAL_ID / TILE * 128 / (int)entry_bytes (m));
}

FUNCTION void
prefetch_next (struct prefetch *ahead, struct slice at)
{
  ahead->line += ahead->stride;
  prefetch_line (ahead->line, ahead->exists && has_next (at));
}

/* Of each of the slice's heads' q and k, in so many COLUMNS from FIRST on:
 * [heads,2,COLUMNS].
 */
FUNCTION void
put_biases (LOCAL real *to, GLOBAL const real *q_bias, struct smx_view q_view,
            GLOBAL const real *k_bias, struct smx_view k_view, int64_t N,
            struct slice at, int first, int columns)
{
  for (int i = LOCAL_ID; i < (int)(at.end - at.head) * columns; i += ITEMS)
    {
      int head = i / columns, n = i - head * columns;
      real of_q = bias_of (q_bias, q_view, at.head + head, first + n, N);
      real of_k = bias_of (k_bias, k_view, at.head + head, first + n, N);
      to[2 * head * columns + n] = of_q;
      to[(2 * head + 1) * columns + n] = of_k;
    }
}

/* The weights of the chunk's first token, which the others follow.  */
FUNCTION GLOBAL const real *
chunk_weights (GLOBAL const real *weights, struct smx_ssd_shape shape,
               struct slice at)
{
  return weights
         + AT3 (shape.weights, at.chunk.batch, at.chunk.start, at.head);
}

/* Asks the cache for the next head's, eight tokens to a work-item.  */
FUNCTION void
prefetch_weights (GLOBAL const real *weights, struct smx_ssd_shape shape,
                  struct slice at)
{
  int field = LOCAL_ID / 8, t = LOCAL_ID % 8 * 8;
  prefetch_line (
      weights + shape.weights.stride[2] + field * shape.weights.stride[3] + t,
      field < SMX_SSD_WEIGHTS && t < at.chunk.length && has_next (at));
}

/* Zeros for a token T outside the chunk.  */
FUNCTION struct token_weights
token_at (GLOBAL const real *weights, struct smx_ssd_shape shape,
          struct slice at, int t)
{
  struct token_weights token = { 0, 0, 0, 0 };
  if (t >= 0 && t < at.chunk.length)
    token = weights_at (weights + t, shape.weights.stride[3]);
  return token;
}

#endif
