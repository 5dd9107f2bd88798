/* SSD on matrix units, backward, once mma_scan.cl has found dx and kept the
   states and their gradients.  These kernels take all chunks in parallel, and
   give the gradients of q and k, of the weights and the log decay, and in
   variant 1 of the phase.  backward.cl and qk_backward.h have the formulas.

   A work-group takes a slice of a group's heads, one after another.  G, the
   scores' gradient, is [B,T,heads,64]: for each head in variant 1, and else
   summed over each slice.  */

#define VARIANTS 2

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/ssd/fragments.h"

#include "cl/common/activations.h"
#include "cl/mma/scores.h"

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

FUNCTION struct matrix
phase_rows (GLOBAL const real *phases, struct smx_ssd_shape shape,
            struct slice at)
{
  return dense_rows (phases, shape.phases.offset, shape.chunks, at.chunk,
                     shape.H, at.head, shape.R);
}

/* As prefetch_row, in the slice's next head, whose M lies STRIDE further on. A
   work-group is too large for others to hide its wait for memory.  */
FUNCTION void
prefetch_next (struct matrix m, int64_t stride, struct slice at, int row,
               int column)
{
  m.offset += stride;
  if (row >= 0 && at.head + 1 < at.end)
    prefetch_row (m, row, column);
}

/* Of q and of k.  */
struct biases
{
  real at[2][SMX_MMA_STATE_COLUMNS];
};

/* A work-item's share of those.  */
#define OWN_BIASES ((SMX_MMA_STATE_COLUMNS + ITEMS - 1) / ITEMS)

struct own_biases
{
  real at[2][OWN_BIASES];
};

FUNCTION struct own_biases
load_biases (GLOBAL const real *q_bias, struct smx_view q_view,
             GLOBAL const real *k_bias, struct smx_view k_view, int64_t head,
             int64_t N)
{
  struct own_biases own = { { { 0 } } };
  if (ROTATED)
    EACH (i, OWN_BIASES)
      {
        own.at[0][i] = bias_of (q_bias, q_view, head, ITEMS * i + LOCAL_ID, N);
        own.at[1][i] = bias_of (k_bias, k_view, head, ITEMS * i + LOCAL_ID, N);
      }
  return own;
}

FUNCTION void
put_biases (LOCAL struct biases *biases, struct own_biases own)
{
  EACH (i, OWN_BIASES)
    if (ITEMS * i + LOCAL_ID < SMX_MMA_STATE_COLUMNS)
      EACH (side, 2)
        biases->at[side][ITEMS * i + LOCAL_ID] = own.at[side][i];
}

/* SUMS = Q K^T, with the biases added and then the PHASES applied.  */
FUNCTION void
find_rotated_scores (struct fragment *sums, LOCAL struct score_stage *stage,
                     struct matrix q, struct matrix k, struct matrix phases,
                     struct own_biases own, LOCAL struct biases *biases)
{
  EACH (i, OWN_SCORES)
    sums[i] = fragment_of (0);
  int column = 0;
  do
    {
      struct fragment left[4], right[4], angles[4];
      EACH (j, 4)
        {
          left[j] = load_fragment (q, SUBGROUP_ID, column + j);
          right[j] = load_fragment (k, SUBGROUP_ID, column + j);
          angles[j] = load_phases (phases, SUBGROUP_ID, column + j);
        }
      if (column == 0)
        put_biases (biases, own);
      BARRIER ();
      EACH (j, 4)
        {
          left[j] = biased (left[j], biases->at[0], column + j);
          right[j] = biased (right[j], biases->at[1], column + j);
          if (8 * (column + j) < phases.columns)
            rotate_both (&left[j], &right[j], angles[j]);
        }
      EACH (j, 2)
        add_scores (sums, stage, left + 2 * j, right + 2 * j);
    }
  while (16 * (column += 4) < q.columns);
}

union score_space
{
  struct score_stage stage;
  real terms[TILE][TILE + 1];
};

/* Adds to *SUM the subgroup's fragment number N of G, which is DY_X times the
   decays and the weights.  F, which has the SCORES in place of the weights,
   goes to TERMS.  */
FUNCTION void
add_masked (struct fragment *sum, struct fragment dy_x, struct fragment scores,
            int n, int length, LOCAL const struct token_weights *tokens,
            LOCAL real (*terms)[TILE + 1])
{
  if (!has_score (n))
    return;
  EACH (i, ENTRIES)
    {
      int t = 16 * score_row (n) + fragment_row (i);
      int u = 16 * score_column (n) + fragment_column (i);
      struct token_weights of_u = tokens[u];
      real pair = quick_exp (log_decay_between (of_u, tokens[t])) * dy_x.at[i];
      pair = u <= t && t < length ? pair : 0;
      terms[t][u] = pair * scores.at[i];
      sum->at[i] += pair * (u == t ? of_u.own : of_u.past);
    }
}

/* From F, in the lower triangle of TERMS, the chunk's own terms of the
   weights' gradients.  */
FUNCTION void
store_own_terms (GLOBAL real *grads, int64_t field, int length,
                 LOCAL real (*terms)[TILE + 1],
                 LOCAL const struct token_weights *tokens)
{
  if (LOCAL_ID < length)
    {
      int u = LOCAL_ID;
      real sum = 0, weight = tokens[u].past;
      EACH (i, TILE - 1)
        {
          int t = TILE - 1 - i;
          sum += t > u ? terms[t][u] : 0;
          if (t > u)
            terms[t][u] = sum * weight;
        }
      grads[SMX_PAST_WEIGHT * field + u] = sum;
      grads[SMX_OWN_WEIGHT * field + u] = terms[u][u];
    }
  BARRIER ();
  if (LOCAL_ID < length)
    {
      int t = LOCAL_ID;
      real sum = 0;
      EACH (u, TILE - 1)
        sum += u < t ? terms[t][u] : 0;
      grads[SMX_LOG_DECAY * field + t] = sum;
    }
}

/* G, and the terms of the weights' gradients that hold no state.  A work-group
   owns a slice's chunk.  */
KERNEL_OF_SIZE (ssd_score_grads, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *phases, GLOBAL const void *q, GLOBAL const real *q_bias,
 GLOBAL const void *k, GLOBAL const real *k_bias, GLOBAL const element *x,
 GLOBAL const void *dy, GLOBAL void *score_grads, GLOBAL real *grads,
 struct smx_ssd_score_grad_params p)
{
  LOCAL_ARRAY union score_space space;
  LOCAL_ARRAY struct token_weights tokens[TILE];
  LOCAL_ARRAY struct biases biases;
  struct slice at = find_slice (p.shape, p.slices, table, GROUP_ID);
  struct matrix q_rows = group_rows (q, p.q.rows, p.shape, at);
  struct matrix k_rows = group_rows (k, p.k.rows, p.shape, at);
  struct fragment scores[OWN_SCORES], sums[OWN_SCORES], dy_x[OWN_SCORES];
  EACH (i, OWN_SCORES)
    sums[i] = fragment_of (0);
  if (!ROTATED)
    find_scores (scores, &space.stage, q_rows, k_rows);
  do
    {
      struct token_weights token
          = weights_of (weights, p.shape.weights, at.chunk, at.head, LOCAL_ID);
      struct matrix dy_rows
          = as_values (token_rows (dy, p.dy, at.chunk, at.head, p.shape.P));
      struct matrix x_rows
          = as_elements (token_rows (x, p.x, at.chunk, at.head, p.shape.P));
      prefetch_next (dy_rows, p.dy.stride[2], at, LOCAL_ID, 0);
      prefetch_next (x_rows, p.x.stride[2], at, LOCAL_ID - TILE, 0);
      if (ROTATED)
        {
          struct matrix angles = phase_rows (phases, p.shape, at);
          prefetch_next (angles, p.shape.R, at, LOCAL_ID, 0);
          find_rotated_scores (scores, &space.stage, q_rows, k_rows, angles,
                               load_biases (q_bias, p.q.bias, k_bias, p.k.bias,
                                            at.head, p.shape.N),
                               &biases);
        }
      find_scores (dy_x, &space.stage, dy_rows, x_rows);
      if (LOCAL_ID < TILE)
        tokens[LOCAL_ID] = token;
      BARRIER ();
      EACH (n, OWN_SCORES)
        {
          if (ROTATED)
            sums[n] = fragment_of (0);
          add_masked (&sums[n], dy_x[n], scores[n], n, at.chunk.length, tokens,
                      space.terms);
        }
      if (ROTATED || at.head + 1 == at.end)
        store_scores (
            score_grads_of (score_grads, p.score_grads, p.shape, p.slices, at),
            sums);
      BARRIER ();
      store_own_terms (
          grads + AT3 (p.grads, at.chunk.batch, at.chunk.start, at.head),
          p.grads.stride[3], at.chunk.length, space.terms, tokens);
    }
  while (++at.head < at.end);
}

struct key_space
{
  union
  {
    struct block blocks[4][4]; /* of a state, or of the other side's keys */
    struct
    {
      real grads[TILE][TILE + 4], crosses[TILE][TILE / 2 + 1];
    } terms;
  } large;
  struct block score_grads[10];
  struct biases biases;
  /* The lanes' parts of the two sums of smx_ssd_dot that a side finds.  */
  real dots[2][TILE][4];
  real edge[TILE], past[TILE];
  real decay; /* over the chunk */
};

/* What a work-group of ssd_qk_grads owns: the side of q, or in REVERSE that of
   k, in four blocks of columns.  */
struct key_tile
{
  struct slice at;
  bool reverse;
  int column;                /* the first block */
  int pairs;                 /* that are rotated, from there on */
  struct matrix own, others; /* q and k, or k and q */
};

/* The states between chunks, and at one end of the sequences.  */
struct state_data
{
  GLOBAL const void *between;
  GLOBAL const real *edge;
};

/* What passes from the product with the state to the rest.  */
struct state_terms
{
  struct fragment grads[4];
  /* In reverse, the terms of S . dS, and of each pair's cross product.  */
  real through[RUNS];
  struct fragment crosses[4];
};

FUNCTION void
add_dots (real *dots, struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES)
    dots[i / 4] += a.at[i] * b.at[i];
}

/* SUMS, with each pair's cross product added to its first entry.  */
FUNCTION struct fragment
add_crosses (struct fragment sums, struct fragment a, struct fragment b)
{
  EACH (i, ENTRIES / 2)
    sums.at[2 * i] += cross_of (pair_in (&a, i), pair_in (&b, i));
  return sums;
}

/* The subgroup's fragments of the state before the chunk, or of the gradient
   of that AFTER it, from block ROW on.  At the end of a sequence they are
   zero.  */
FUNCTION void
load_kept (struct fragment *f, GLOBAL const void *between, int64_t offset,
           struct smx_ssd_shape shape, struct key_tile s, bool after, int row)
{
  struct chunk chunk = s.at.chunk;
  struct matrix m
      = kept_state (between, offset, shape, chunk, s.at.head, after);
  if (after ? chunk.last || !s.reverse : chunk.first)
    m.rows = 0;
  EACH (j, 4)
    f[j] = load_fragment (m, row + SUBGROUP_ID, s.column + j);
}

/* Replaces those zeros, if there is a state there.  */
FUNCTION void
load_edge (struct fragment *f, GLOBAL const real *edge, struct smx_view view,
           struct smx_ssd_shape shape, struct key_tile s, bool after, int row)
{
  struct chunk chunk = s.at.chunk;
  if (!view.dtype || !chunk.length
      || !(after ? chunk.last && s.reverse : chunk.first))
    return;
  NO_UNROLL
  for (int j = 0; j < 4; j++)
    shift_in (f, 4,
              gather_fragment (
                  edge_matrix (edge, view, shape, chunk.sequence, s.at.head),
                  row + SUBGROUP_ID, s.column + j));
}

/* What a work-item brings of a head, and leaves in local memory only when the
   larger loads are under way.  */
struct head_inputs
{
  struct token_weights token, last;
  struct own_biases biases;
};

/* The decay between each token and the side's state, the token's w, and the
   biases.  */
FUNCTION void
put_head_inputs (LOCAL struct key_space *space, struct head_inputs in,
                 struct key_tile s)
{
  int t = LOCAL_ID;
  if (ROTATED)
    put_biases (&space->biases, in.biases);
  if (t >= TILE)
    return;
  real edge
      = s.reverse ? decay_between (in.token, in.last) : decay_to (in.token);
  space->edge[t] = t < s.at.chunk.length ? edge : 0;
  space->past[t] = in.token.past;
  if (t == 0)
    space->decay = decay_to (in.last);
}

/* dy S, or x dS, for VALUES that are dy or x.  */
FUNCTION void
multiply_by_state (struct state_terms *terms, struct matrix values,
                   struct head_inputs inputs, struct state_data states,
                   struct state_data state_grads,
                   struct smx_ssd_qk_grad_params p, struct key_tile s,
                   LOCAL struct key_space *space,
                   LOCAL struct mma_scratch *scratch)
{
  EACH (j, 4)
    {
      terms->grads[j] = fragment_of (0);
      terms->crosses[j] = fragment_of (0);
    }
  EACH (run, RUNS)
    terms->through[run] = 0;
  int row = 0;
  do
    {
      struct fragment state[4], grad[4], rows[4];
      load_kept (state, states.between, p.between, p.shape, s, false, row);
      load_kept (grad, state_grads.between, p.between_grads, p.shape, s, true,
                 row);
      EACH (j, 4)
        rows[j] = load_fragment (values, SUBGROUP_ID, row + j);
      if (row == 0)
        put_head_inputs (space, inputs, s);
      load_edge (state, states.edge, p.initial, p.shape, s, false, row);
      load_edge (grad, state_grads.edge, p.final_grad, p.shape, s, true, row);
      BARRIER ();
      if (s.reverse)
        EACH (j, 4)
          {
            add_dots (terms->through, state[j], grad[j]);
            if (ROTATED)
              terms->crosses[j]
                  = add_crosses (terms->crosses[j], state[j], grad[j]);
            put_block (&space->large.blocks[SUBGROUP_ID][j], grad[j]);
          }
      else
        EACH (j, 4)
          put_block (&space->large.blocks[SUBGROUP_ID][j], state[j]);
      BARRIER ();
      EACH (i, 4)
        {
          struct operand left = operand_of (rows[i], LEFT, scratch);
          EACH (j, 4)
            multiply_add (&terms->grads[j], left,
                          get_block (&space->large.blocks[i][j], RIGHT, true));
        }
    }
  while (16 * (row += 4) < p.shape.P);
}

FUNCTION void
put_dots (LOCAL real (*to)[4], const real *dots)
{
  EACH (run, RUNS)
    to[16 * SUBGROUP_ID + fragment_row (4 * run)]
      [fragment_column (4 * run) / 4]
        = dots[run];
}

/* Applies those factors, and leaves the dot products with the KEYS in SPACE.
 */
FUNCTION void
weigh_state_terms (struct state_terms *terms, const struct fragment *keys,
                   struct key_tile s, LOCAL struct key_space *space)
{
  real dots[RUNS] = { 0 };
  EACH (j, 4)
    {
      terms->grads[j]
          = scaled_rows (terms->grads[j], space->edge + 16 * SUBGROUP_ID);
      add_dots (dots, keys[j], terms->grads[j]);
    }
  put_dots (space->dots[0], dots);
  put_dots (space->dots[1], terms->through);
  if (s.reverse)
    EACH (j, 4)
      {
        terms->grads[j]
            = scaled_rows (terms->grads[j], space->past + 16 * SUBGROUP_ID);
        if (ROTATED)
          terms->crosses[j] = add_crosses (
              product_of (terms->crosses[j], fragment_of (space->decay)),
              keys[j], terms->grads[j]);
      }
}

/* After a barrier, adds those up.  TO is the head's part of the terms.  */
FUNCTION void
store_dots (GLOBAL real *to, bool reverse, LOCAL const struct key_space *space)
{
  NO_UNROLL
  for (int i = LOCAL_ID; i < (reverse ? 2 : 1) * TILE; i += ITEMS)
    to[(reverse ? SMX_K_DOT : SMX_Q_DOT) * TILE + i]
        = sum_run (space->dots[i / TILE][i % TILE], 4);
}

/* A subgroup brings its own block on G's diagonal, and up to two below it.  */
FUNCTION void
load_score_grads (struct fragment *f, struct matrix grads)
{
  f[0] = load_fragment (grads, SUBGROUP_ID, SUBGROUP_ID);
  f[1] = load_fragment (grads, 3, SUBGROUP_ID < 3 ? SUBGROUP_ID : 4);
  f[2] = load_fragment (grads, SUBGROUP_ID ? 2 : 1, SUBGROUP_ID / 2);
}

FUNCTION LOCAL struct block *
score_block (LOCAL struct key_space *space, int t, int u)
{
  return &space->score_grads[t * (t + 1) / 2 + u];
}

FUNCTION void
put_score_grads (LOCAL struct key_space *space, const struct fragment *f)
{
  put_block (score_block (space, SUBGROUP_ID, SUBGROUP_ID), f[0]);
  if (SUBGROUP_ID < 3)
    {
      put_block (score_block (space, 3, SUBGROUP_ID), f[1]);
      put_block (score_block (space, SUBGROUP_ID ? 2 : 1, SUBGROUP_ID / 2),
                 f[2]);
    }
}

FUNCTION void
add_key_block (struct fragment *sums, struct operand left, int u,
               LOCAL const struct key_space *space)
{
  EACH (j, 4)
    multiply_add (&sums[j], left,
                  get_block (&space->large.blocks[u][j], RIGHT, true));
}

/* Adds G, or in REVERSE its transpose, times the other side's keys.  */
FUNCTION void
add_intra_chunk_term (struct fragment *sums, bool reverse,
                      LOCAL struct key_space *space)
{
  NO_UNROLL
  for (int u = 0; u < 4; u++)
    if (reverse ? u >= SUBGROUP_ID : u <= SUBGROUP_ID)
      add_key_block (
          sums,
          reverse
              ? get_block (score_block (space, u, SUBGROUP_ID), LEFT, true)
              : get_block (score_block (space, SUBGROUP_ID, u), LEFT, false),
          u, space);
}

/* Returns F's diagonal, and leaves the rest.  */
FUNCTION struct fragment
take_diagonal (struct fragment *f)
{
  struct fragment diagonal = fragment_of (0);
  EACH (i, ENTRIES)
    if (fragment_row (i) == fragment_column (i))
      {
        diagonal.at[i] = f->at[i];
        f->at[i] = 0;
      }
  return diagonal;
}

/* Stores the first entry of each pair, in a matrix of pairs.  */
FUNCTION void
store_crosses (struct matrix to, int column, struct fragment crosses)
{
  int pair = 8 * column + fragment_column (0) / 2;
  struct lane_view view = pair_view_of (to, SUBGROUP_ID);
  EACH (i, ENTRIES)
    if (i % 2 == 0 && ROW_DISTANCE (i) < view.rows
        && COLUMN_DISTANCE (i) / 2 < to.columns - pair)
      ((GLOBAL real *)lane_entry (view, i) + pair)[COLUMN_DISTANCE (i) / 2]
          = crosses.at[i];
}

/* The sums over the chunk's rows: of the gradients for the bias, and of the
   crosses.  */
FUNCTION void
store_column_sums (GLOBAL real *bias_terms, int columns, GLOBAL real *totals,
                   int pairs, const struct state_terms *terms,
                   LOCAL struct key_space *space)
{
  BARRIER ();
  EACH (j, 4)
    EACH (run, RUNS)
      {
        int t = 16 * SUBGROUP_ID + fragment_row (4 * run);
        int n = 16 * j + fragment_column (4 * run);
        const real *crosses = terms->crosses[j].at + 4 * run;
        *(LOCAL real4 *)&space->large.terms.grads[t][n]
            = pack4 (terms->grads[j].at + 4 * run);
        if (pairs > 0)
          EACH (i, 2)
            space->large.terms.crosses[t][n / 2 + i] = crosses[2 * i];
      }
  BARRIER ();
  NO_UNROLL
  for (int n = LOCAL_ID; n < TILE + TILE / 2; n += ITEMS)
    {
      real sums[2] = { 0, 0 };
      if (n < min (columns, TILE))
        {
          EACH (t, TILE)
            sums[t % 2] += space->large.terms.grads[t][n];
          bias_terms[n] = sums[0] + sums[1];
        }
      else if (n >= TILE && n - TILE < pairs)
        {
          EACH (t, TILE)
            sums[t % 2] += space->large.terms.crosses[t][n - TILE];
          totals[n - TILE] = sums[0] + sums[1];
        }
    }
}

/* What a head of variant 1 has of its own.  */
struct rotated_head
{
  struct matrix phases, score_grads;
  struct matrix last_grad; /* of the sequence's last k */
  struct matrix crosses;   /* of the keys with their gradients; written */
};

/* Completes the head's gradients in TERMS, and rotates them back.  G's
   diagonal comes only after the cross products, in which its terms would
   cancel.  */
FUNCTION void
finish_rotated (struct state_terms *terms, struct rotated_head head,
                struct key_tile s, LOCAL struct key_space *space,
                LOCAL struct mma_scratch *scratch)
{
  struct fragment keys[4], others[4], rotations[4], score_grads[3];
  load_score_grads (score_grads, head.score_grads);
  EACH (j, 4)
    {
      rotations[j] = load_phases (head.phases, SUBGROUP_ID, s.column + j);
      keys[j] = load_fragment (s.own, SUBGROUP_ID, s.column + j);
      others[j] = load_fragment (s.others, SUBGROUP_ID, s.column + j);
    }
  BARRIER ();
  struct fragment diagonal = take_diagonal (&score_grads[0]);
  put_score_grads (space, score_grads);
  EACH (j, 4)
    {
      keys[j] = biased (keys[j], space->biases.at[s.reverse], s.column + j);
      others[j]
          = biased (others[j], space->biases.at[!s.reverse], s.column + j);
      if (8 * j < s.pairs)
        {
          rotations[j] = rotations_of (rotations[j]);
          keys[j] = rotated (keys[j], rotations[j], false);
          others[j] = rotated (others[j], rotations[j], false);
        }
      put_block (&space->large.blocks[SUBGROUP_ID][j], others[j]);
      keys[j] = as_multiplied (keys[j]);
    }
  weigh_state_terms (terms, keys, s, space);
  BARRIER ();
  add_intra_chunk_term (terms->grads, s.reverse, space);
  if (s.pairs > 0)
    EACH (j, 4)
      store_crosses (head.crosses, s.column + j,
                     add_crosses (fragment_of (0), keys[j], terms->grads[j]));
  add_key_block (terms->grads, operand_of (diagonal, LEFT, scratch),
                 SUBGROUP_ID, space);
  NO_UNROLL
  for (int j = 0; j < 4 && s.reverse && head.last_grad.rows; j++)
    shift_in (terms->grads, 4,
              with_last_row (terms->grads[0], head.last_grad,
                             s.at.chunk.length - 1 - 16 * SUBGROUP_ID,
                             s.column + j));
  EACH (j, 4)
    if (8 * j < s.pairs)
      terms->grads[j] = rotated (terms->grads[j], rotations[j], true);
}

/* dq, or dk, summed over a slice, and the terms of the other gradients that
   hold a state.  A work-group owns 64 of the N columns of one of the two, for
   a slice's chunk, and a subgroup 16 tokens.  Neighbours take the two sides,
   so that the state is still in the cache when that of k reads it too.

   TERMS has the dense workspaces of smx_ssd_key_terms.  */
KERNEL_OF_SIZE (ssd_qk_grads, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *phases, GLOBAL const void *q, GLOBAL const real *q_bias,
 GLOBAL const void *k, GLOBAL const real *k_bias, GLOBAL const element *x,
 GLOBAL const void *dy, GLOBAL const void *score_grads,
 GLOBAL const real *initial, GLOBAL const void *between,
 GLOBAL const real *final_grad, GLOBAL const void *between_grads,
 GLOBAL const real *last_grad, GLOBAL void *dq, GLOBAL void *dk,
 GLOBAL real *q_crosses, GLOBAL real *k_crosses, GLOBAL real *terms,
 struct smx_ssd_qk_grad_params p)
{
  LOCAL_ARRAY struct key_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  struct key_tile s;
  int64_t rest = GROUP_ID;
  s.reverse = peel (&rest, 2);
  int panels = tiles_in (p.shape.N), panel = (int)peel (&rest, panels);
  s.column = 4 * panel;
  s.pairs = (int)p.shape.R - 8 * s.column;
  s.at = find_slice (p.shape, p.slices, table, rest);
  struct chunk chunk = s.at.chunk;
  struct matrix q_rows = group_rows (q, p.q.rows, p.shape, s.at);
  struct matrix k_rows = group_rows (k, p.k.rows, p.shape, s.at);
  s.own = either (s.reverse, k_rows, q_rows);
  s.others = either (s.reverse, q_rows, k_rows);
  struct state_data states = { between, initial };
  struct state_data state_grads = { between_grads, final_grad };
  struct fragment sums[4], keys[4];
  EACH (j, 4)
    {
      sums[j] = fragment_of (0);
      if (!ROTATED)
        keys[j] = load_fragment (s.own, SUBGROUP_ID, s.column + j);
    }
  do
    {
      int64_t head = s.at.head, place = s.at.index * p.shape.H + head;
      struct head_inputs inputs = {
        weights_of (weights, p.shape.weights, chunk, head, LOCAL_ID),
        weights_of (weights, p.shape.weights, chunk, head, chunk.length - 1),
        load_biases (q_bias, p.q.bias, k_bias, p.k.bias, head, p.shape.N)
      };
      struct matrix values = as_values (
          either (s.reverse, token_rows (x, p.x, chunk, head, p.shape.P),
                  token_rows (dy, p.dy, chunk, head, p.shape.P)));
      /* The two sides and the panels share what they fetch.  */
      if (panel == 0)
        prefetch_next (values, s.reverse ? p.x.stride[2] : p.dy.stride[2],
                       s.at, LOCAL_ID - TILE, 0);
      if (!(s.reverse ? chunk.last : chunk.first))
        prefetch_next (kept_state (s.reverse ? between_grads : between,
                                   s.reverse ? p.between_grads : p.between,
                                   p.shape, chunk, head, s.reverse),
                       p.shape.P * p.shape.N, s.at, LOCAL_ID, 16 * s.column);
      if (ROTATED && panel == 0)
        prefetch_next (either (s.reverse, phase_rows (phases, p.shape, s.at),
                               score_grads_of (score_grads, p.score_grads,
                                               p.shape, p.slices, s.at)),
                       s.reverse ? p.shape.R : TILE, s.at, LOCAL_ID, 0);
      struct state_terms own;
      multiply_by_state (&own, values, inputs, states, state_grads, p, s,
                         &space, &scratch);
      if (ROTATED)
        {
          struct rotated_head rotated_head
              = { phase_rows (phases, p.shape, s.at),
                  score_grads_of (score_grads, p.score_grads, p.shape,
                                  p.slices, s.at),
                  last_row (last_grad, p.last_grad, chunk, head, p.shape.N),
                  dense_rows (s.reverse ? k_crosses : q_crosses,
                              s.reverse ? p.k_crosses : p.q_crosses,
                              p.shape.chunks, chunk, p.shape.H, head,
                              p.shape.R) };
          finish_rotated (&own, rotated_head, s, &space, &scratch);
          store_column_sums (
              terms + (s.reverse ? p.terms.k_bias : p.terms.q_bias)
                  + place * p.shape.N + 16 * s.column,
              (int)p.shape.N - 16 * s.column,
              terms + p.terms.crosses + place * p.shape.R + 8 * s.column,
              s.reverse ? s.pairs : 0, &own, &space);
        }
      else
        {
          weigh_state_terms (&own, keys, s, &space);
          BARRIER ();
        }
      store_dots (terms + p.terms.dots
                      + (place * panels + panel) * SMX_SSD_DOTS * TILE,
                  s.reverse, &space);
      EACH (j, 4)
        sums[j] = sum_of (sums[j], own.grads[j]);
    }
  while (++s.at.head < s.at.end);

  BARRIER ();
  if (!ROTATED)
    {
      struct fragment grads[3];
      load_score_grads (grads, score_grads_of (score_grads, p.score_grads,
                                               p.shape, p.slices, s.at));
      EACH (j, 4)
        put_block (&space.large.blocks[SUBGROUP_ID][j],
                   load_fragment (s.others, SUBGROUP_ID, s.column + j));
      put_score_grads (&space, grads);
      BARRIER ();
      add_intra_chunk_term (sums, s.reverse, &space);
    }
  struct matrix out = either (
      s.reverse, token_rows (dk, p.dk, chunk, s.at.number, p.shape.N),
      token_rows (dq, p.dq, chunk, s.at.number, p.shape.N));
  EACH (j, 4)
    store_fragment (out, SUBGROUP_ID, s.column + j, sums[j]);
}

#if !ROTATED

/* As ssd_gate_grads, for aligned rows: a work-item owns four columns.  */
KERNEL (ssd_aligned_gate_grads)
(GLOBAL const element *RESTRICT x, GLOBAL const element *RESTRICT z,
 GLOBAL const element *RESTRICT dy, GLOBAL void *RESTRICT gated,
 GLOBAL real *RESTRICT d_terms, struct smx_ssd_gate_params p)
{
  int64_t rest = GLOBAL_ID;
  int64_t column = 4 * peel (&rest, p.P / 4), head = peel (&rest, p.H);
  int64_t first = rest * SMX_SSD_GATE_RUN, batch = first,
          t = peel (&batch, p.T);
  int count = (int)min (p.B * p.T - first, (int64_t)SMX_SSD_GATE_RUN);
  real sums[4] = { 0, 0, 0, 0 };
  /* Elsewhere a conversion may be a call, which forbids this.  */
#if HAS_PTX
#pragma unroll 4
#endif
  for (int n = 0; n < count; n++)
    {
      real inputs[4], grads[4] = { 0, 0, 0, 0 }, gates[4];
      load4 (x, AT3 (p.x, batch, t, head) + column, inputs);
      if (p.dy.dtype)
        load4 (dy, AT3 (p.dy, batch, t, head) + column, grads);
      if (p.z.dtype)
        load4 (z, AT3 (p.z, batch, t, head) + column, gates);
      EACH (i, 4)
        {
          if (p.z.dtype)
            grads[i] *= gates[i] * quick_sigmoid (gates[i]);
          sums[i] += grads[i] * inputs[i];
        }
      int64_t index
          = p.gated.offset + ((first + n) * p.H + head) * p.P + column;
      if (TYPE == SMX_BF16 && p.gated.dtype)
        store4 ((GLOBAL element *)gated, index, grads);
      else if (p.gated.dtype)
        store_reals4 ((GLOBAL real *)gated + index, grads);
      if (++t == p.T)
        t = 0, batch++;
    }
  if (p.d_terms.dtype && count > 0)
    store_reals4 (d_terms + p.d_terms.offset + 4 * GLOBAL_ID, sums);
}

/* Adds the terms that hold a state to the weights' gradients.  A work-group
   owns one head's chunk.  */
KERNEL_OF_SIZE (ssd_state_terms, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *terms, GLOBAL real *grads, struct smx_ssd_term_params p)
{
  LOCAL_ARRAY real dots[SMX_SSD_DOTS][TILE];
  int64_t index = GROUP_ID, head = peel (&index, p.shape.H);
  struct chunk chunk = find_chunk (p.shape.chunks, table, index);
  int panels = tiles_in (p.shape.N);
  int64_t field = p.grads.stride[3];
  terms += p.terms.dots + GROUP_ID * panels * SMX_SSD_DOTS * TILE;
  grads += AT3 (p.grads, chunk.batch, chunk.start, head);
  NO_UNROLL
  for (int i = LOCAL_ID; i < SMX_SSD_DOTS * TILE; i += ITEMS)
    {
      int t = i % TILE;
      real sum = terms[i] + (panels > 1 ? terms[SMX_SSD_DOTS * TILE + i] : 0);
      if (i / TILE == SMX_K_DOT && t < chunk.length)
        {
          grads[SMX_PAST_WEIGHT * field + t] += sum;
          sum *= weights_of (weights, p.shape.weights, chunk, head, t).past;
        }
      dots[i / TILE][t]
          = i / TILE == SMX_STATE_DOT || t < chunk.length ? sum : 0;
    }
  BARRIER ();
  if (LOCAL_ID < chunk.length)
    {
      int r = LOCAL_ID;
      real sum = sum_run (dots[SMX_STATE_DOT], TILE)
                 * decay_to (weights_of (weights, p.shape.weights, chunk, head,
                                         chunk.length - 1));
      EACH (t, TILE)
        // NOLINTNEXTLINE(clang-analyzer-core.*): other work-items wrote them
        sum += dots[t < r ? SMX_K_DOT : SMX_Q_DOT][t];
      grads[SMX_LOG_DECAY * field + r] += sum;
    }
}

#else

/* Every term of the phase's gradient at a token holds that token's decay.  If
   that is below this, only their rounding is left.  */
#define LEAST_SPANNED_LOG_DECAY (-16)
#define RUN 16

/* What ssd_phase_grads defines, in place of q's cross products:

     the sum from t on of the cross products of q with dq and of k with dk
     - the chunk's sum of k_cross - exp (gamma_last) cross (S, dS)

   A work-item owns one pair of one head's chunk.  */
KERNEL (ssd_phase_sums)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *terms, GLOBAL real *grads, GLOBAL const real *k_crosses,
 struct smx_ssd_term_params p)
{
  int64_t index = GLOBAL_ID;
  int64_t pair = peel (&index, p.shape.R), head = peel (&index, p.shape.H);
  if (index >= p.shape.chunks.count)
    return;
  struct chunk chunk = find_chunk (p.shape.chunks, table, index);
  int64_t first = AT4 (p.grads, chunk.batch, chunk.start, head, pair);
  int64_t stride = p.grads.stride[1];
  grads += first;
  k_crosses += first - p.grads.offset + p.k_crosses;
  weights
      += AT4 (p.shape.weights, chunk.batch, chunk.start, head, SMX_LOG_DECAY);
  real sum = -terms[p.terms.crosses + GLOBAL_ID];
  for (int end = chunk.length; end > 0; end -= RUN)
    {
      real crosses[RUN], log_decays[RUN];
      EACH (i, RUN)
        {
          int t = max (end - 1 - i, 0);
          crosses[i] = grads[t * stride] + k_crosses[t * stride];
          log_decays[i] = weights[t];
        }
      EACH (i, RUN)
        if (i < end)
          {
            sum += crosses[i];
            grads[(end - 1 - i) * stride]
                = log_decays[i] < LEAST_SPANNED_LOG_DECAY ? 0 * sum : sum;
          }
    }
}

#endif

#endif
