/* One head's chunk of the scalar-decay scan: its matrices and its decays.  */

#ifndef SMX_CL_SCAN_CHUNK_H
#define SMX_CL_SCAN_CHUNK_H

#include "tile.h"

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

/* Every product takes q and k from here.  */
FUNCTION struct matrix
key_rows (GLOBAL const void *data, struct smx_view view,
          struct smx_scan_shape shape, struct chunk chunk, int64_t head)
{
  return token_rows (data, view, chunk, quotient (head, shape.group_heads),
                     shape.N);
}

/* [t][u], for two of the chunk's tokens; in REVERSE, [u][t].  */
FUNCTION struct matrix
pair_matrix (GLOBAL const real *data, struct smx_view view, struct chunk chunk,
             int64_t head, bool reverse)
{
  struct matrix m
      = as_reals (token_rows (data, view, chunk, head, chunk.length));
  m.column_stride = 1;
  return reverse ? transposed (m) : m;
}

/* The P x N state before the chunk or AFTER it.  At the end of a sequence that
   is in EDGE; if this is absent, the matrix is 0 x 0.  */
FUNCTION struct matrix
state_matrix (GLOBAL const real *edge, struct smx_view edge_view,
              GLOBAL const real *between, struct smx_view between_view,
              struct smx_scan_shape shape, struct chunk chunk, int64_t head,
              bool after)
{
  struct matrix m
      = { between,      AT2 (between_view, chunk.next_boundary - !after, head),
          shape.N,      1,
          (int)shape.P, (int)shape.N,
          true,         true };
  if (after ? chunk.last : chunk.first)
    {
      m.data = edge;
      m.offset = AT2 (edge_view, chunk.sequence, head);
      m.row_stride = edge_view.stride[2];
      m.column_stride = edge_view.stride[3];
      if (!edge_view.dtype)
        m.rows = m.columns = 0;
    }
  return m;
}

struct token_weights
{
  real high, low, past, own;
};

/* Zeros for a token T outside the chunk.  */
FUNCTION struct token_weights
weights_of (GLOBAL const real *weights, struct smx_view view,
            struct chunk chunk, int64_t head, int t)
{
  struct token_weights token = { 0, 0, 0, 0 };
  if (t >= 0 && t < chunk.length)
    {
      weights += AT3 (view, chunk.batch, chunk.start + t, head);
      token.high = weights[SMX_GAMMA_HIGH * view.stride[3]];
      token.low = weights[SMX_GAMMA_LOW * view.stride[3]];
      token.past = weights[SMX_PAST_WEIGHT * view.stride[3]];
      token.own = weights[SMX_OWN_WEIGHT * view.stride[3]];
    }
  return token;
}

/* exp (gamma_t - gamma_u), for u <= t.  */
FUNCTION real
decay_between (struct token_weights u, struct token_weights t)
{
  return exp ((t.high - u.high) + (t.low - u.low));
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
