/* SSD on matrix units, backward: G, and the terms of the weights' gradients
   that hold no state.  backward.cl has the formulas.  A work-group owns a
   slice's chunk.  */

#define VARIANTS 2

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/ssd/mma_slice.h"

#include "cl/mma/scores.h"

/* The extra columns spread the rows over the banks.  */
#define PITCH (TILE + 4)

/* Whether there are registers to fetch x and dy during the head before.  */
#define VALUES_AHEAD (!ROTATED || PARTS == 1)

union score_space
{
  struct score_stage stage;
  real terms[TILE][PITCH];
};

/* The same columns of q, k and the phases.  */
struct rotated_share
{
  struct score_share keys;
  struct fragment phases[SHARE_BLOCKS];
};

FUNCTION void
fetch_rotated_share (struct rotated_share *share, struct lane_view q,
                     struct lane_view k, struct lane_view phases, int column,
                     int pairs)
{
  share->keys = fetch_score_share (q, k, column);
  if (8 * column < pairs)
    EACH (j, SHARE_BLOCKS)
      share->phases[j] = load_phases (phases, row_of_strip (j),
                                      column + block_of_strip (j));
}

/* As find_scores, with the BIASES added and then the PHASES applied.  */
FUNCTION void
find_rotated_scores (struct fragment *sums, LOCAL struct score_stage *stage,
                     struct rotated_share *share, struct lane_view q,
                     struct lane_view k, struct lane_view phases,
                     LOCAL const real (*biases)[SMX_MMA_STATE_COLUMNS],
                     struct smx_ssd_shape shape)
{
  EACH (i, OWN_SCORES)
    sums[i] = fragment_of (0);
  int column = 0;
  NO_UNROLL
  do
    {
      UNROLL
      for (int first = 0; first < SHARE_BLOCKS; first += STAGE_BLOCKS)
        {
          BARRIER ();
          EACH (j, STAGE_BLOCKS)
            {
              int n = first + j, block = column + block_of_strip (n);
              struct fragment left
                  = biased (widened (share->keys.left[n]), biases[0], block);
              struct fragment right
                  = biased (widened (share->keys.right[n]), biases[1], block);
              if (8 * block < (int)shape.R)
                rotate_both (&left, &right, share->phases[n]);
              put_strip (&stage->left[SUBGROUP_ID][block_of_strip (j)],
                         row_of_strip (j), left);
              put_strip (&stage->right[SUBGROUP_ID][block_of_strip (j)],
                         row_of_strip (j), right);
            }
          if (first + STAGE_BLOCKS == SHARE_BLOCKS
              && 16 * (column + SHARE_BLOCKS) < shape.N)
            fetch_rotated_share (share, q, k, phases, column + SHARE_BLOCKS,
                                 (int)shape.R);
          BARRIER ();
          add_scores (sums, stage);
        }
    }
  while (16 * (column += SHARE_BLOCKS) < shape.N);
}

/* Adds to *SUM the subgroup's fragment number N of G, which is DY_X times the
   decays and the weights.  F, which has the SCORES in place of the weights,
   goes to TERMS, with zeros above the diagonal.  */
FUNCTION void
add_masked (struct fragment *sum, struct fragment dy_x, struct fragment scores,
            int n, int length, LOCAL const struct token_weights *tokens,
            LOCAL real (*terms)[PITCH])
{
  if (!has_score (n))
    return;
  /* With these inside it, NVIDIA's OpenCL does not unroll the loop.  */
  int row = 16 * score_row (n), column = 16 * score_column (n);
  EACH (i, ENTRIES)
    {
      int t = row + fragment_row (i), u = column + fragment_column (i);
      struct token_weights of_u = tokens[u];
      real pair = quick_exp (log_decay_between (of_u, tokens[t])) * dy_x.at[i];
      bool counts = u <= (t < length ? t : -1);
      scores.at[i] = counts ? pair * scores.at[i] : 0;
      sum->at[i] += counts ? pair * (u == t ? of_u.own : of_u.past) : 0;
    }
  put_entries (&terms[row][column], PITCH, scores);
}

/* Column U of F becomes w_u times its sums from each row on.  Returns the
   whole sum.  */
FUNCTION real
sum_column (LOCAL real (*terms)[PITCH], int u, real weight)
{
  real sum = 0;
  NO_UNROLL
  for (int first = TILE - 16; first + 16 > u; first -= 16)
    {
      real entries[16];
      EACH (i, 16)
        entries[i] = terms[first + i][u];
      EACH (back, 16)
        {
          sum += entries[15 - back];
          terms[first + 15 - back][u] = sum * weight;
        }
    }
  return sum;
}

/* Of the first COUNT entries.  */
FUNCTION real
sum_row (LOCAL const real *row, int count)
{
  real sums[4] = { 0, 0, 0, 0 }, entries[4];
  EACH (four, TILE / 4 - 1)
    {
      unpack4 (((LOCAL const real4 *)row)[four], entries);
      EACH (i, 4)
        sums[i] = four < count / 4 ? sums[i] + entries[i] : sums[i];
    }
  unpack4 (((LOCAL const real4 *)row)[count / 4], entries);
  EACH (i, 3)
    sums[i] += i < count % 4 ? entries[i] : 0;
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* From F, the chunk's own terms of the weights' gradients.  */
FUNCTION void
store_own_terms (GLOBAL real *grads, int64_t field, int length,
                 LOCAL real (*terms)[PITCH],
                 LOCAL const struct token_weights *tokens)
{
  int t = LOCAL_ID;
  if (t < length)
    {
      grads[SMX_OWN_WEIGHT * field + t] = terms[t][t];
      terms[t][t] = 0;
      grads[SMX_PAST_WEIGHT * field + t]
          = sum_column (terms, t, tokens[t].past);
    }
  BARRIER ();
  if (t < length)
    grads[SMX_LOG_DECAY * field + t] = sum_row (terms[t], t);
}

KERNEL_OF_SIZE (ssd_score_grads, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *phases, GLOBAL const void *q, GLOBAL const real *q_bias,
 GLOBAL const void *k, GLOBAL const real *k_bias, GLOBAL const element *x,
 GLOBAL const void *dy, GLOBAL void *score_grads, GLOBAL real *grads,
 struct smx_ssd_score_grad_params p)
{
  LOCAL_ARRAY /* Whether there are registers to fetch x and dy during the head
                 before.  */
#define VALUES_AHEAD (!ROTATED || PARTS == 1)

      union score_space space;
  LOCAL_ARRAY struct token_weights tokens[TILE];
  LOCAL_ARRAY real
      biases[ROTATED ? SMX_SSD_MOST_SLICE_HEADS : 1][2][SMX_MMA_STATE_COLUMNS];
  struct slice at = find_slice (p.shape, p.slices, table, GROUP_ID);
  struct matrix dy_rows = value_rows (dy, p.dy, p.shape, at);
  struct matrix x_rows = as_elements (value_rows (x, p.x, p.shape, at));
  struct matrix angle_rows
      = phase_rows (phases, p.shape.phases.offset, p.shape, at);
  struct prefetch ahead[] = { token_prefetch_of (dy_rows, p.dy.stride[2]),
                              token_prefetch_of (x_rows, p.x.stride[2]),
                              token_prefetch_of (angle_rows, p.shape.R) };
  struct lane_view q_view
      = share_view_of (group_rows (q, p.q.rows, p.shape, at));
  struct lane_view k_view
      = share_view_of (group_rows (k, p.k.rows, p.shape, at));
  struct lane_view angles
      = phase_strip_view_of (angle_rows, 16 * SUBGROUP_ID, 0);
  struct lane_view dy_view = share_view_of (dy_rows);
  struct lane_view x_view = share_view_of (x_rows);
  struct lane_view out = aligned_view_of (
      score_grads_of (score_grads, p.score_grads, p.shape, p.slices, at), 0,
      0);
  weights = chunk_weights (weights, p.shape, at);
  grads += AT3 (p.grads, at.chunk.batch, at.chunk.start, at.head);
  struct fragment scores[OWN_SCORES], sums[OWN_SCORES], dy_x[OWN_SCORES];
  EACH (i, OWN_SCORES)
    sums[i] = fragment_of (0);
  if (!ROTATED)
    find_scores (scores, &space.stage, fetch_score_share (q_view, k_view, 0),
                 q_view, k_view, (int)p.shape.N);
  else
    put_biases (biases[0][0], q_bias, p.q.bias, k_bias, p.k.bias, p.shape.N,
                at, 0, SMX_MMA_STATE_COLUMNS);
  /* What a head needs first is fetched during the one before.  */
  struct token_weights token = token_at (weights, p.shape, at, LOCAL_ID);
  struct rotated_share keys = { 0 };
  struct score_share values;
  if (ROTATED)
    fetch_rotated_share (&keys, q_view, k_view, angles, 0, (int)p.shape.R);
  if (VALUES_AHEAD)
    values = fetch_score_share (dy_view, x_view, 0);
  int member = 0;
  do
    {
      prefetch_weights (weights, p.shape, at);
      EACH (i, 2 + ROTATED)
        prefetch_next (&ahead[i], at);
      if (ROTATED)
        {
          find_rotated_scores (scores, &space.stage, &keys, q_view, k_view,
                               angles, biases[member++], p.shape);
          if (!VALUES_AHEAD)
            values = fetch_score_share (dy_view, x_view, 0);
        }
      find_scores (dy_x, &space.stage, values, dy_view, x_view,
                   (int)p.shape.P);
      if (LOCAL_ID < TILE)
        tokens[LOCAL_ID] = token;
      if (has_next (at))
        {
          weights += p.shape.weights.stride[2];
          move_view (&dy_view, p.dy.stride[2]);
          move_view (&x_view, p.x.stride[2]);
          move_view (&angles, p.shape.R);
        }
      token = token_at (weights, p.shape, at, LOCAL_ID);
      if (ROTATED)
        fetch_rotated_share (&keys, q_view, k_view, angles, 0, (int)p.shape.R);
      if (VALUES_AHEAD)
        values = fetch_score_share (dy_view, x_view, 0);
      BARRIER ();
      EACH (n, OWN_SCORES)
        {
          if (ROTATED)
            sums[n] = fragment_of (0);
          add_masked (&sums[n], dy_x[n], scores[n], n, at.chunk.length, tokens,
                      space.terms);
        }
      if (ROTATED || !has_next (at))
        store_scores (out, sums);
      BARRIER ();
      store_own_terms (grads, p.grads.stride[3], at.chunk.length, space.terms,
                       tokens);
      grads += p.grads.stride[2];
      move_view (&out, ROTATED ? TILE : 0);
    }
  while (++at.head < at.end);
}

#endif
