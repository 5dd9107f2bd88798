/* SSD: the gradients of q and k.  With G the scores' gradient, a head gives

     dq_t = exp (gamma_t) dy_t S + sum over u <= t of G[t,u] k_u
     dk_u = exp (gamma_last - gamma_u) w_u x_u dS
            + sum over t >= u of G[t,u] q_t

   the second in REVERSE.  A work-group owns the chunk of a slice of a group's
   heads, and TILE of the N columns; it writes their sum to OUT,
   [B,T,slices,N].  Heads that share q and k take the second term at once, from
   the sum of their G.  Rotated heads take it one by one, and are rotated back
   before they are added; they also write the cross products of q or k with the
   first term, and the chunk's term of the bias's gradient.  */

#ifndef SMX_CL_SSD_QK_BACKWARD_H
#define SMX_CL_SSD_QK_BACKWARD_H

#include "cl/ssd/chunk.h"

struct key_buffers
{
  GLOBAL const real *weights, *initial, *between, *score_grads, *last_grad;
  GLOBAL const void *values;
  struct key_data keys, own;
  GLOBAL void *out;
  GLOBAL real *crosses, *bias_terms;
};

struct key_place
{
  struct chunk chunk;
  int64_t index, slice, head; /* the first is the chunk's */
  int column;
};

FUNCTION void
add_inter_chunk_term (struct tile *tile, LOCAL struct stage *stage,
                      LOCAL real *factors, struct key_buffers buffers,
                      struct smx_ssd_key_params p, struct key_place at,
                      bool reverse)
{
  if (LOCAL_ID < TILE)
    factors[LOCAL_ID] = edge_factor (buffers.weights, p.shape.weights,
                                     at.chunk, at.head, reverse, true);
  BARRIER ();
  struct matrix state
      = state_matrix (buffers.initial, p.states.initial, buffers.between,
                      p.states.between, p.shape, at.chunk, at.head, reverse);
  state.paired = ROTATED;
  struct matrix left
      = token_rows (buffers.values, p.values, at.chunk, at.head, state.rows);
  multiply_scaled (tile, stage, reverse ? as_elements (left) : as_reals (left),
                   factors, true, transposed (from_column (state, at.column)));
}

FUNCTION void
add_intra_chunk_term (struct tile *tile, LOCAL struct stage *stage,
                      struct key_buffers buffers, struct smx_ssd_key_params p,
                      struct key_place at, bool reverse)
{
  struct matrix others
      = key_rows (buffers.keys, p.keys, p.shape, at.chunk, at.head, at.column);
  others.paired = ROTATED;
  struct matrix score_grads
      = chunk_matrix (buffers.score_grads, p.score_grads, at.chunk,
                      ROTATED ? at.head : at.slice, reverse);
  score_grads.row_mask = ROW_MASK (p.shape);
  multiply (tile, stage, score_grads, transposed (others),
            reverse ? K_FROM_ROW : K_UP_TO_ROW);
}

FUNCTION struct pair
tile_pair (const struct tile *tile, int i, int j)
{
  struct pair u = { tile->at[i][j], tile->at[i][j + 1] };
  return u;
}

/* The cross products of the pairs of OWN with those of the tile.  */
FUNCTION void
store_crosses (const struct tile *tile, struct matrix own,
               struct matrix crosses)
{
  UNROLL_ON_GPU
  for (int j = 0; j < SPAN; j += 2)
    if (has_phase (own, paired_column (j)))
      {
        int n = paired_column (j);
        real values[SPAN];
        UNROLL_ON_GPU
        for (int i = 0; i < SPAN; i++)
          values[i] = cross_of (rotated_pair (own, own_row (i), n),
                                tile_pair (tile, i, j));
        UNROLL_ON_GPU
        for (int i = 0; i < SPAN; i++)
          if (own_row (i) < own.rows)
            *(GLOBAL real *)entry_at (crosses, own_row (i), n / 2) = values[i];
      }
}

FUNCTION void
rotate_tile_back (struct tile *tile, struct matrix own)
{
  UNROLL_ON_GPU
  for (int j = 0; j < SPAN; j += 2)
    if (has_phase (own, paired_column (j)))
      {
        UNROLL_ON_GPU
        for (int i = 0; i < SPAN; i++)
          {
            real phase = phase_at (own, own_row (i), paired_column (j));
            struct pair u = rotate (tile_pair (tile, i, j), cos_sin (-phase));
            tile->at[i][j] = u.x;
            tile->at[i][j + 1] = u.y;
          }
      }
}

/* Stores a paired tile in OUT, whose rows are contiguous, or adds it.  */
FUNCTION void
store_paired (struct matrix out, const struct tile *tile, bool add)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    {
      GLOBAL real *row = (GLOBAL real *)entry_at (out, own_row (i), 0);
      int columns = own_row (i) < out.rows ? out.columns : 0;
      real sums[SPAN];
      UNROLL_ON_GPU
      for (int j = 0; j < SPAN; j++)
        sums[j]
            = add && paired_column (j) < columns ? row[paired_column (j)] : 0;
      UNROLL_ON_GPU
      for (int j = 0; j < SPAN; j++)
        if (paired_column (j) < columns)
          row[paired_column (j)] = sums[j] + tile->at[i][j];
    }
}

/* Work-item c, below TILE, gets the sum of the first ROWS entries of column c
   of a paired tile; only of those that are row M of their token.  */
FUNCTION real
paired_column_sums (const struct tile *tile, LOCAL struct stage *stage,
                    int rows, int row_mask, int m)
{
  BARRIER ();
  UNROLL_ON_GPU
  for (int j = 0; j < SPAN; j++)
    {
      real sum = 0;
      UNROLL_ON_GPU
      for (int i = 0; i < SPAN; i++)
        sum += own_row (i) < rows && (own_row (i) & row_mask) == m
                   ? tile->at[i][j]
                   : 0;
      ((LOCAL real *)stage->left.at[own_row (0)])[paired_column (j)] = sum;
    }
  return sum_lanes (stage);
}

/* Takes a rotated head from its first term to OUT, and clears the tile.  */
FUNCTION void
finish_rotated (struct tile *tile, LOCAL struct stage *stage,
                struct key_buffers buffers, struct smx_ssd_key_params p,
                struct key_place at, bool reverse)
{
  struct matrix own
      = key_rows (buffers.own, p.own, p.shape, at.chunk, at.head, at.column);
  struct matrix crosses
      = token_rows (buffers.crosses, p.crosses, at.chunk, at.head, p.shape.R);
  store_crosses (tile, own, as_reals (from_column (crosses, at.column / 2)));
  add_intra_chunk_term (tile, stage, buffers, p, at, reverse);
  struct matrix last = last_row (buffers.last_grad, p.last_grad, at.chunk,
                                 at.head, p.shape.N);
  last.paired = true;
  int mask = ROW_MASK (p.shape), m = 0;
  for (int i = 0; reverse && i <= mask; i++, last.offset += last.row_stride)
    add_to_row (tile, at.chunk.length - 1 - mask + i,
                from_column (last, at.column));
  rotate_tile_back (tile, own);

  struct matrix out
      = token_rows (buffers.out, p.out, at.chunk, at.slice, p.shape.N);
  store_paired (as_reals (from_column (out, at.column)), tile,
                at.head > at.slice * p.slice_heads);
  do
    {
      real sum = paired_column_sums (tile, stage, at.chunk.length, mask, m);
      if (LOCAL_ID < TILE && LOCAL_ID < own.columns)
        buffers.bias_terms[AT4 (p.bias_terms, at.index, at.head,
                                at.column + LOCAL_ID, m)]
            = sum;
    }
  while (m++ < mask);
  clear_tile (tile);
}

FUNCTION void
qk_backward (LOCAL struct stage *stage, LOCAL real *factors,
             GLOBAL const int64_t *table, struct key_buffers buffers,
             struct smx_ssd_key_params p, bool reverse)
{
  struct key_place at;
  int64_t rest = GROUP_ID;
  at.column = (int)peel (&rest, tiles_in (p.shape.N)) * TILE;
  at.slice = peel (&rest, quotient (p.shape.H, p.slice_heads));
  at.index = rest;
  at.chunk = find_chunk (p.shape.chunks, table, rest);
  at.head = at.slice * p.slice_heads;
  struct tile tile;
  clear_tile (&tile);
  do
    {
      if (ROTATED)
        {
          FORGET_ON_AMD (at.column);
          FORGET_ON_AMD (at.chunk.start);
          FORGET_ON_AMD (at.chunk.length);
          FORGET_ON_AMD (p.own.rows.stride[1]);
          FORGET_ON_AMD (p.shape.phases.stride[1]);
          FORGET_ON_AMD (p.crosses.stride[1]);
          FORGET_ON_AMD (p.out.stride[1]);
        }
      if (RANKED)
        {
          FORGET_ON_AMD (p.shape.row_bits);
          FORGET_ON_AMD (p.own.bias.stride[2]);
        }
      add_inter_chunk_term (&tile, stage, factors, buffers, p, at, reverse);
      if (ROTATED)
        finish_rotated (&tile, stage, buffers, p, at, reverse);
    }
  while (++at.head < (at.slice + 1) * p.slice_heads);
  if (ROTATED)
    return;

  at.head--;
  add_intra_chunk_term (&tile, stage, buffers, p, at, reverse);
  store_tile (from_column (token_rows (buffers.out, p.out, at.chunk, at.slice,
                                       p.shape.N),
                           at.column),
              &tile);
}

#endif
