/* One head's chunk of SSD: its tokens and states as matrices, and the decays
   between its tokens.  The delta rule uses the same matrices.  */

#ifndef SMX_CL_SSD_CHUNK_H
#define SMX_CL_SSD_CHUNK_H

#include "cl/common/tile.h"

#include "cl/ssd/params.h"

/* One less than a token's rows.  */
FUNCTION int
row_mask_of (struct smx_ssd_shape shape)
{
  return (1 << shape.row_bits) - 1;
}

/* The same, but a constant in the variants that allow it.  */
#define ROW_MASK(shape) (RANKED ? row_mask_of (shape) : 0)

FUNCTION int
tiles_in (int64_t size)
{
  return (int)((size + TILE - 1) / TILE);
}

/* The chunk's rows of one head or group of a tensor [B,T,heads,columns].  It
   has none if the tensor is absent.  */
FUNCTION struct matrix
token_rows (GLOBAL const void *data, struct smx_view view, struct chunk chunk,
            int64_t head, int64_t columns)
{
  struct matrix m = { data,
                      AT3 (view, chunk.batch, chunk.start, head),
                      view.stride[1],
                      view.stride[3],
                      view.dtype ? chunk.length : 0,
                      (int)columns,
                      view.dtype != TYPE,
                      true };
  return m;
}

/* The same for a dense, wide [B,T,HEADS,WIDTH] at OFFSET.  */
FUNCTION struct matrix
dense_rows (GLOBAL const void *data, int64_t offset, struct smx_chunks chunks,
            struct chunk chunk, int64_t heads, int64_t head, int64_t width)
{
  int64_t token = chunk.batch * chunks.tokens + chunk.start;
  struct matrix m = { data,          offset + (token * heads + head) * width,
                      heads * width, 1,
                      chunk.length,  (int)width,
                      true };
  return m;
}

/* That tensor as a view, without a type.  */
FUNCTION struct smx_view
dense_view (int64_t offset, struct smx_chunks chunks, int64_t heads,
            int64_t width)
{
  struct smx_view view = {
    0, offset, { chunks.tokens * heads * width, heads * width, width, 1 }
  };
  return view;
}

/* The buffers of q or k.  */
struct key_data
{
  GLOBAL const void *rows;
  GLOBAL const real *bias, *phases;
};

/* One head's q or k from COLUMN on, which is even, with its bias and
   rotation.  */
FUNCTION struct matrix
rotated_rows (struct key_data data, struct smx_ssd_keys keys,
              struct smx_ssd_shape shape, struct chunk chunk, int64_t head,
              int column)
{
  struct matrix m
      = from_column (token_rows (data.rows, keys.rows, chunk,
                                 quotient (head, shape.group_heads), shape.N),
                     column);
  struct rotation rotation
      = { data.bias + AT2 (keys.bias, head, column),
          data.phases
              + AT4 (shape.phases, chunk.batch, chunk.start, head, column / 2),
          keys.bias.stride[1],
          shape.phases.stride[1],
          keys.bias.dtype ? m.columns : 0,
          (int)shape.R - column / 2,
          keys.bias.stride[2] };
  m.row_mask = row_mask_of (shape);
  m.rotated = true;
  m.rotation = rotation;
  return as_elements (m);
}

/* Every product takes q and k from here.  */
FUNCTION struct matrix
key_rows (struct key_data data, struct smx_ssd_keys keys,
          struct smx_ssd_shape shape, struct chunk chunk, int64_t head,
          int column)
{
  if (ROTATED)
    {
      struct matrix m = rotated_rows (data, keys, shape, chunk, head, column);
      m.row_mask = ROW_MASK (shape);
      return m;
    }
  return from_column (token_rows (data.rows, keys.rows, chunk,
                                  quotient (head, shape.group_heads), shape.N),
                      column);
}

/* One head's row of a tensor [S,H,columns]?, if the chunk ends a sequence.  A
   last axis gives it one for each row of a token.  */
FUNCTION struct matrix
last_row (GLOBAL const real *data, struct smx_view view, struct chunk chunk,
          int64_t head, int64_t columns)
{
  struct matrix m = { data,
                      AT2 (view, chunk.sequence, head),
                      view.stride[3],
                      view.stride[2],
                      view.dtype && chunk.last && !chunk.spare,
                      (int)columns,
                      true,
                      true };
  return m;
}

/* [t][u], for two of the chunk's tokens; in REVERSE, [u][t].  */
FUNCTION struct matrix
chunk_matrix (GLOBAL const real *data, struct smx_view view,
              struct chunk chunk, int64_t head, bool reverse)
{
  struct matrix m
      = as_reals (token_rows (data, view, chunk, head, chunk.length));
  m.column_stride = 1;
  return reverse ? transposed (m) : m;
}

/* One head's P x N of a tensor [S,H,P,N], or 0 x 0 if that is absent.  */
FUNCTION struct matrix
edge_matrix (GLOBAL const real *data, struct smx_view view,
             struct smx_ssd_shape shape, int64_t sequence, int64_t head)
{
  struct matrix m = { data,
                      AT2 (view, sequence, head),
                      view.stride[2],
                      view.stride[3],
                      view.dtype ? (int)shape.P : 0,
                      view.dtype ? (int)shape.N : 0,
                      true,
                      true };
  return m;
}

/* The state before the chunk or AFTER it.  At the end of a sequence that is in
   EDGE.  */
FUNCTION struct matrix
state_matrix (GLOBAL const real *edge, struct smx_view edge_view,
              GLOBAL const real *between, struct smx_view between_view,
              struct smx_ssd_shape shape, struct chunk chunk, int64_t head,
              bool after)
{
  struct matrix m
      = { between,      AT2 (between_view, chunk.next_boundary - !after, head),
          shape.N,      1,
          (int)shape.P, (int)shape.N,
          true,         true };
  if (after ? chunk.last : chunk.first)
    m = edge_matrix (edge, edge_view, shape, chunk.sequence, head);
  if (chunk.spare)
    m.rows = m.columns = 0;
  return m;
}

/* The sum of the cross products of pair N / 2 in the rows of A with that in
   B's.  */
FUNCTION real
cross_of_rows (struct matrix a, struct matrix b, int n)
{
  real sum = 0;
  int rows = min (a.rows, b.rows);
  for (int first = 0; first < rows; first += SPAN)
    {
      UNROLL_ON_GPU
      for (int i = 0, row = first; i < SPAN; i++, row++)
        sum += cross_of (pair_at (a, row, n, row < rows),
                         pair_at (b, row, n, row < rows));
    }
  return sum;
}

struct token_weights
{
  real high, low, past, own;
};

/* FIELD is the last stride.  */
FUNCTION struct token_weights
weights_at (GLOBAL const real *token, int64_t field)
{
  struct token_weights weights
      = { token[SMX_GAMMA_HIGH * field], token[SMX_GAMMA_LOW * field],
          token[SMX_PAST_WEIGHT * field], token[SMX_OWN_WEIGHT * field] };
  return weights;
}

/* Zeros for a token T outside the chunk.  */
FUNCTION struct token_weights
weights_of (GLOBAL const real *weights, struct smx_view view,
            struct chunk chunk, int64_t head, int t)
{
  struct token_weights token = { 0, 0, 0, 0 };
  if (t >= 0 && t < chunk.length)
    token
        = weights_at (weights + AT3 (view, chunk.batch, chunk.start + t, head),
                      view.stride[3]);
  return token;
}

/* gamma_t - gamma_u.  */
FUNCTION real
log_decay_between (struct token_weights u, struct token_weights t)
{
  return (t.high - u.high) + (t.low - u.low);
}

/* For u <= t.  */
FUNCTION real
decay_between (struct token_weights u, struct token_weights t)
{
  return exp (log_decay_between (u, t));
}

/* From before the chunk to token T.  */
FUNCTION real
decay_to (struct token_weights t)
{
  return exp (t.high + t.low);
}

/* The decay between token LOCAL_ID and the state before the chunk, or that
   AFTER it; with WEIGHTED, the latter times w.  */
FUNCTION real
edge_factor (GLOBAL const real *weights, struct smx_view view,
             struct chunk chunk, int64_t head, bool after, bool weighted)
{
  struct token_weights own = weights_of (weights, view, chunk, head, LOCAL_ID);
  struct token_weights last
      = weights_of (weights, view, chunk, head, chunk.length - 1);
  if (LOCAL_ID >= chunk.length)
    return 0;
  if (!after)
    return decay_to (own);
  return decay_between (own, last) * (weighted ? own.past : 1);
}

#endif
