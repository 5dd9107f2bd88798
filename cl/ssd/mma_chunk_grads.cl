/* SSD on matrix units, backward, once the scans have kept the states and
   their gradients: dq and dk, summed over a slice, and the terms of the other
   gradients that hold a state.  backward.cl and qk_backward.h have the
   formulas.  */

#define VARIANTS 2

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/ssd/mma_rotated_grads.h"

#include "cl/common/activations.h"

/* The state before the chunk, or the gradient of that AFTER it.  It has no
   rows at the end of a sequence.  */
FUNCTION struct matrix
inner_state (GLOBAL const void *between, int64_t offset,
             struct smx_ssd_shape shape, struct slice at, bool after)
{
  struct matrix m
      = kept_state (between, offset, shape, at.chunk, at.head, after);
  m.rows = (after ? at.chunk.last : at.chunk.first) ? 0 : m.rows;
  return m;
}

FUNCTION struct state_data
state_data_of (struct matrix inner, GLOBAL const real *end,
               struct smx_view end_view, struct slice at, int column)
{
  struct state_data data
      = { aligned_view_of (inner, SUBGROUP_ID, column),
          !inner.rows && at.chunk.length ? end : 0, end_view };
  return data;
}

FUNCTION void
to_next_head (struct head_data *h, struct smx_ssd_chunk_grad_params p)
{
  h->at.head++;
  h->weights += p.shape.weights.stride[2];
  move_view (&h->values[Q_SIDE], p.dy.stride[2]);
  move_view (&h->values[K_SIDE], p.x.stride[2]);
  move_view (&h->states[Q_SIDE].between, p.shape.P * p.shape.N);
  move_view (&h->states[K_SIDE].between, p.shape.P * p.shape.N);
  move_view (&h->angles, p.shape.R);
  move_view (&h->score_grads, ROTATED ? TILE : 0);
}

/* A if FIRST, or else B.  */
FUNCTION struct prefetch
either (bool first, struct prefetch a, struct prefetch b)
{
  b.line = first ? a.line : b.line;
  b.stride = first ? a.stride : b.stride;
  b.exists = first ? a.exists : b.exists;
  return b;
}

FUNCTION struct prefetch
state_prefetch_of (struct matrix state, struct matrix grad,
                   struct smx_ssd_shape shape, int column)
{
  int64_t size = shape.P * shape.N;
  return either (LOCAL_ID < TILE,
                 prefetch_of (state, size, LOCAL_ID, 16 * column),
                 prefetch_of (grad, size, LOCAL_ID % TILE, 16 * column));
}

/* A chunk's work-groups share out the tensors that all of them read.  */
FUNCTION struct prefetch
shared_prefetch_of (struct matrix dy, struct matrix x, struct matrix phases,
                    struct matrix g, struct smx_ssd_chunk_grad_params p,
                    int panel)
{
  if (ROTATED && panel >= 2)
    return either (panel % 2, token_prefetch_of (g, TILE),
                   token_prefetch_of (phases, p.shape.R));
  struct prefetch ahead
      = either (panel % 2, token_prefetch_of (x, p.x.stride[2]),
                token_prefetch_of (dy, p.dy.stride[2]));
  ahead.exists &= panel < 2;
  return ahead;
}

/* Heads that share their KEYS take the terms within the chunk at once, from
   the sum of their G.  */
FUNCTION void
add_shared_terms (struct sides *sums, struct sides keys, struct lane_view g,
                  LOCAL struct key_space *space)
{
  struct raw_fragment grads[3];
  fetch_score_grads (grads, g);
  put_keys (space, &keys);
  put_score_grads (space, grads);
  BARRIER ();
  add_intra_chunk_terms (sums, space);
}

/* q and k, as they lie in memory.  */
struct raw_sides
{
  struct raw_fragment at[2][2];
};

FUNCTION struct sides
widened_sides (struct raw_sides *raw)
{
  struct sides sides;
  EACH (side, 2)
    EACH (j, 2)
      {
        /* Or they would be held at twice the size.  */
        EACH (i, IS_16_BIT ? ENTRIES / 2 : 0)
          FORGET (raw->at[side][j].words[i]);
        sides.at[side][j] = widened (raw->at[side][j]);
      }
  return sides;
}

FUNCTION void
fetch_keys (struct raw_sides *raw, const struct lane_view *views)
{
  EACH (side, 2)
    EACH (j, 2)
      raw->at[side][j] = fetch_aligned (view_at (views[side], 0, j));
}

/* A work-group owns COLUMNS of the N, for a slice's chunk, and a subgroup 16
   tokens.  TERMS has the dense workspaces of smx_ssd_key_terms.  */
KERNEL_OF_SIZE (ssd_chunk_grads, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *phases, GLOBAL const void *q, GLOBAL const real *q_bias,
 GLOBAL const void *k, GLOBAL const real *k_bias, GLOBAL const element *x,
 GLOBAL const void *dy, GLOBAL const void *score_grads,
 GLOBAL const real *initial, GLOBAL const void *between,
 GLOBAL const real *final_grad, GLOBAL const void *between_grads,
 GLOBAL const real *last_grad, GLOBAL void *dq, GLOBAL void *dk,
 GLOBAL real *phase_grads, GLOBAL real *terms,
 struct smx_ssd_chunk_grad_params p)
{
  LOCAL_ARRAY struct key_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  int64_t rest = GROUP_ID;
  int N = (int)p.shape.N, panels = (N + COLUMNS - 1) / COLUMNS;
  int panel = (int)peel (&rest, panels), column = 2 * panel;
  struct slice at = find_slice (p.shape, p.slices, table, rest);
  struct matrix dy_rows = value_rows (dy, p.dy, p.shape, at);
  struct matrix x_rows = as_elements (value_rows (x, p.x, p.shape, at));
  struct matrix state = inner_state (between, p.between, p.shape, at, false);
  struct matrix state_grad
      = inner_state (between_grads, p.between_grads, p.shape, at, true);
  struct matrix angle_rows
      = phase_rows (phases, p.shape.phases.offset, p.shape, at);
  struct matrix g_rows
      = score_grads_of (score_grads, p.score_grads, p.shape, p.slices, at);
  struct head_data h
      = { at,
          column,
          { aligned_view_of (dy_rows, SUBGROUP_ID, 0),
            aligned_view_of (x_rows, SUBGROUP_ID, 0) },
          { state_data_of (state, initial, p.initial, at, column),
            state_data_of (state_grad, final_grad, p.final_grad, at, column) },
          chunk_weights (weights, p.shape, at),
          phase_view_of (angle_rows, SUBGROUP_ID, column),
          aligned_view_of (g_rows, 0, 0) };
  struct prefetch own_ahead
      = state_prefetch_of (state, state_grad, p.shape, column);
  struct prefetch shared_ahead
      = shared_prefetch_of (dy_rows, x_rows, angle_rows, g_rows, p, panel);
  struct lane_view key_views[]
      = { aligned_view_of (group_rows (q, p.q.rows, p.shape, at), SUBGROUP_ID,
                           column),
          aligned_view_of (group_rows (k, p.k.rows, p.shape, at), SUBGROUP_ID,
                           column) };
  if (ROTATED)
    put_biases (space.biases[0][0], q_bias, p.q.bias, k_bias, p.k.bias, N, at,
                COLUMNS * panel, COLUMNS);
  int64_t place = at.index * p.shape.H + at.head;
  GLOBAL real *dots
      = terms + p.terms.dots + (place * panels + panel) * SMX_SSD_DOTS * TILE;
  GLOBAL real *bias_terms = terms + place * N + COLUMNS * panel;
  /* There may not be registers enough to hold them with the rotations.  */
  bool holds_keys = !ROTATED | ((PARTS == 1) & !SAVES_REGISTERS);
  struct raw_sides keys;
  if (holds_keys)
    fetch_keys (&keys, key_views);
  struct sides sums = { { { { { 0 } } } } };
  do
    {
      struct state_terms own;
      struct rotated_share share;
      prefetch_weights (h.weights, p.shape, h.at);
      prefetch_next (&own_ahead, h.at);
      prefetch_next (&shared_ahead, h.at);
      if (ROTATED && PAIRS * panel < p.shape.R)
        EACH (j, 2)
          share.phases[j] = load_phases (h.angles, 0, j);
      if (ROTATED && holds_keys)
        fetch_score_grads (share.score_grads, h.score_grads);
      multiply_by_states (&own, &h, p.shape, &space, &scratch);
      if (!holds_keys)
        {
          fetch_keys (&keys, key_views);
          fetch_score_grads (share.score_grads, h.score_grads);
        }
      struct sides wide_keys = widened_sides (&keys);
      if (ROTATED)
        {
          struct matrix angle_grads = from_column (
              phase_rows (phase_grads, p.phase_grads, p.shape, h.at),
              PAIRS * panel);
          bool has_pairs = angle_grads.columns > 0;
          struct fragment crosses[2];
          finish_rotated (
              &own, crosses, wide_keys, share,
              space.biases[h.at.head - at.head],
              last_row (last_grad, p.last_grad, at.chunk, h.at.head, N), &h,
              has_pairs, &space, &scratch);
          sum_stretches (&space.large.terms, &own, crosses, has_pairs);
          store_bias_terms (bias_terms + p.terms.q_bias,
                            bias_terms + p.terms.k_bias, N - COLUMNS * panel,
                            &space.large.terms);
          store_phase_grads (angle_grads, space.log_decays,
                             &space.large.terms);
          bias_terms += N;
        }
      else
        {
          weigh_state_terms (&own, &wide_keys, &space);
          BARRIER ();
        }
      store_dots (dots, &space);
      dots += panels * SMX_SSD_DOTS * TILE;
      EACH (side, 2)
        EACH (j, 2)
          sums.at[side][j] = sum_of (sums.at[side][j], own.grads.at[side][j]);
      to_next_head (&h, p);
    }
  while (h.at.head < at.end);

  if (!ROTATED)
    add_shared_terms (&sums, widened_sides (&keys), h.score_grads, &space);
  EACH (j, 2)
    {
      store_fragment (token_rows (dq, p.dq, at.chunk, at.number, N),
                      SUBGROUP_ID, column + j, sums.at[Q_SIDE][j]);
      store_fragment (token_rows (dk, p.dk, at.chunk, at.number, N),
                      SUBGROUP_ID, column + j, sums.at[K_SIDE][j]);
    }
}

#if !ROTATED

/* Adds the terms that hold a state to the weights' gradients.  A work-group
   owns one head's chunk, and a work-item a token.  */
KERNEL_OF_SIZE (ssd_state_terms, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *terms, GLOBAL real *grads, struct smx_ssd_term_params p)
{
  LOCAL_ARRAY real dots[SMX_SSD_DOTS][TILE];
  int64_t index = GROUP_ID, head = peel (&index, p.shape.H);
  struct chunk chunk = find_chunk (p.shape.chunks, table, index);
  int panels = ((int)p.shape.N + COLUMNS - 1) / COLUMNS, r = LOCAL_ID;
  int64_t field = p.grads.stride[3];
  terms += p.dots + GROUP_ID * panels * SMX_SSD_DOTS * TILE;
  grads += AT3 (p.grads, chunk.batch, chunk.start + r, head);
  real sums[SMX_SSD_DOTS] = { 0 };
  EACH (panel, SMX_MMA_STATE_COLUMNS / COLUMNS)
    EACH (i, SMX_SSD_DOTS)
      sums[i]
          += panel < panels ? terms[(SMX_SSD_DOTS * panel + i) * TILE + r] : 0;
  bool exists = r < chunk.length;
  real past = weights_of (weights, p.shape.weights, chunk, head, r).past;
  real decay = decay_to (
      weights_of (weights, p.shape.weights, chunk, head, chunk.length - 1));
  if (exists)
    grads[SMX_PAST_WEIGHT * field] += sums[SMX_K_DOT];
  dots[SMX_Q_DOT][r] = exists ? sums[SMX_Q_DOT] : 0;
  dots[SMX_K_DOT][r] = exists ? sums[SMX_K_DOT] * past : 0;
  dots[SMX_STATE_DOT][r] = sums[SMX_STATE_DOT];
  BARRIER ();
  if (!exists)
    return;
  real sum = sum_run (dots[SMX_STATE_DOT], TILE) * decay;
  EACH (t, TILE)
    // NOLINTNEXTLINE(clang-analyzer-core.*): other work-items wrote them
    sum += dots[t < r ? SMX_K_DOT : SMX_Q_DOT][t];
  grads[SMX_LOG_DECAY * field] += sum;
}

#endif

#endif
