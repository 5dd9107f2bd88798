/* SSD, backward, once states.cl has found the states and their gradients.  The
   kernels give the gradients of z and d, of x, of the weights and the log
   decay, of q and k, and for Mamba-3 (from variant 1) of the phase.  Each
   takes all chunks in parallel.  Here dy is the gradient of the output before
   its gate, S the state before a chunk, and dS the gradient of the state after
   it. outputs.h defines the decay mask M.  */

#define VARIANTS 3

#include "cl/ssd/outputs.h"
#include "cl/ssd/qk_backward.h"

#if !(RANKED && IS_16_BIT)

/* The rows of a chunk that a work-item holds at once.  */
#define BAND 16
#define PHASE_BAND                                                            \
  (LEAN && TYPE == SMX_F64 ? 4 : SMX_FEW_REGISTERS (SMX_DEVICE_CLASS) ? 8 : 16)

#if !ROTATED

/* gated = dy silu (z), in the wide type, and the terms of d's gradient, which
   are sums of gated x.  A work-item owns one of the H P columns for
   SMX_SSD_GATE_RUN of the B T tokens.  */
KERNEL (ssd_gate_grads)
(GLOBAL const element *RESTRICT x, GLOBAL const element *RESTRICT z,
 GLOBAL const element *RESTRICT dy, GLOBAL real *RESTRICT gated,
 GLOBAL real *RESTRICT d_terms, struct smx_ssd_gate_params p)
{
  int64_t rest = GLOBAL_ID;
  int64_t column = peel (&rest, p.P), head = peel (&rest, p.H);
  int64_t batch = rest * SMX_SSD_GATE_RUN;
  int64_t t = peel (&batch, p.T);
  if (batch >= p.B)
    return;
  real sum = 0;
  for (int i = 0; i < SMX_SSD_GATE_RUN && batch < p.B; i++)
    {
      real grad
          = p.dy.dtype ? load (dy, AT4 (p.dy, batch, t, head, column)) : 0;
      real input
          = p.d_terms.dtype ? load (x, AT4 (p.x, batch, t, head, column)) : 0;
      if (p.z.dtype)
        grad *= silu (load (z, AT4 (p.z, batch, t, head, column)));
      sum += grad * input;
      gated[AT4 (p.gated, batch, t, head, column)] = grad;
      if (++t == p.T)
        t = 0, batch++;
    }
  if (p.d_terms.dtype)
    d_terms[p.d_terms.offset + GLOBAL_ID] = sum;
}

#endif

/* Each token's dot product of the tile with PARTNER, to [B,T,H,tiles].  */
FUNCTION void
store_dots (const struct tile *tile, LOCAL struct stage *stage,
            struct smx_view view, struct output_place place,
            struct matrix partner, GLOBAL real *dots)
{
  real dot = row_dots (tile, stage, partner);
  if (LOCAL_ID < place.chunk.length)
    dots[AT4 (view, place.chunk.batch, place.chunk.start + LOCAL_ID,
              place.head, place.column / TILE)]
        = dot;
}

/* q_dot_t = exp (gamma_t) dy_t . S q_t, and if it is wanted, the gradient of
   z, for which the output is recomputed.  The layout is that of outputs.h.  */
KERNEL_OF_SIZE (ssd_output_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL const real *between, GLOBAL const void *q,
 GLOBAL const element *x, GLOBAL const real *scores, GLOBAL const real *d,
 GLOBAL element *dz, GLOBAL const real *bias, GLOBAL const real *phases,
 GLOBAL const element *z, GLOBAL const real *dy, GLOBAL real *q_dots,
 GLOBAL const element *ungated, struct smx_ssd_output_params p)
{
  LOCAL_ARRAY struct output_space space;
  struct output_place place = find_output_place (p.shape, table);
  struct tile tile;
  struct key_data keys = { q, bias, phases };
  inter_chunk_term (&tile, &space, p, place, weights, keys, initial, between,
                    false);
  store_dots (&tile, &space.stage, p.dots, place,
              as_reals (value_rows (dy, p.partner, p.shape, place)), q_dots);
  struct matrix values
      = as_elements (value_rows (x, p.values, p.shape, place));
  intra_chunk_term (&tile, &space, p, place, scores, values, false);
  if (!p.out.dtype)
    return;
  add_skip (&tile, p.d, place, d, values);

  struct matrix gates = as_elements (value_rows (z, p.z, p.shape, place));
  struct matrix grads
      = as_elements (value_rows (ungated, p.dy, p.shape, place));
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    if (own_row (i) < gates.rows)
      {
        real gate[SPAN], grad[SPAN];
        load_row (gates, i, gate);
        load_row (grads, i, grad);
        UNROLL_ON_GPU
        for (int j = 0; j < SPAN; j++)
          tile.at[i][j] *= grad[j] * silu_slope (gate[j]);
      }
  store_tile (as_elements (value_rows (dz, p.out, p.shape, place)), &tile);
}

/* k_dot_u = exp (gamma_last - gamma_u) x_u . dS k_u, and if it is wanted, the
   dx of outputs.h plus d dy, plus LAST_GRAD at a sequence's last token.  The
   layout is that of outputs.h.  */
KERNEL_OF_SIZE (ssd_input_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL const real *between, GLOBAL const void *k,
 GLOBAL const real *dy, GLOBAL const real *scores, GLOBAL const real *d,
 GLOBAL element *dx, GLOBAL const real *bias, GLOBAL const real *phases,
 GLOBAL const element *x, GLOBAL real *k_dots, GLOBAL const real *last_grad,
 struct smx_ssd_output_params p)
{
  LOCAL_ARRAY struct output_space space;
  struct output_place place = find_output_place (p.shape, table);
  struct tile tile;
  struct key_data keys = { k, bias, phases };
  inter_chunk_term (&tile, &space, p, place, weights, keys, initial, between,
                    true);
  store_dots (&tile, &space.stage, p.dots, place,
              as_elements (value_rows (x, p.partner, p.shape, place)), k_dots);
  scale_rows (&tile, space.past);
  struct matrix values = as_reals (value_rows (dy, p.values, p.shape, place));
  intra_chunk_term (&tile, &space, p, place, scores, values, true);
  add_skip (&tile, p.d, place, d, values);
  if (VARIANT == 1)
    add_to_row (&tile, place.chunk.length - 1,
                from_column (last_row (last_grad, p.last_grad, place.chunk,
                                       place.head, p.shape.P),
                             place.column));
  store_tile (as_elements (value_rows (dx, p.out, p.shape, place)), &tile);
}

#if !ROTATED

/* This work-item's part of the sum of the products of matching entries.  */
FUNCTION real
part_of_inner_product (struct matrix a, struct matrix b)
{
  int rows = a.rows < b.rows ? a.rows : b.rows;
  real sum = 0;
  for (int column = LOCAL_ID; column < a.columns; column += THREADS)
    for (int row = 0; row < rows; row++)
      sum += load_entry (a, entry_at (a, row, column), true)
             * load_entry (b, entry_at (b, row, column), true);
  return sum;
}

/* Token LOCAL_ID's sum over the tiles of what store_dots wrote.  */
FUNCTION real
whole_dot (GLOBAL const real *dots, struct smx_view view, struct chunk chunk,
           int64_t head, int tiles)
{
  real sum = 0;
  if (LOCAL_ID < chunk.length)
    for (int i = 0; i < tiles; i++)
      sum += dots[AT4 (view, chunk.batch, chunk.start + LOCAL_ID, head, i)];
  return sum;
}

/* What token u = LOCAL_ID has gathered from the tokens after it.  */
struct column
{
  real past_grad, own_grad; /* of w and e */
  real q_dot;
};

/* Takes the rows from FIRST + BAND - 1 down to FIRST.  Each row of TERMS gets
   what u gives to that token's log decay.  */
FUNCTION void
band_backward (struct column *column, LOCAL const struct token_weights *tokens,
               struct matrix scores, struct matrix dy_x, int first,
               LOCAL real *terms)
{
  int u = LOCAL_ID, start = u & ~dy_x.row_mask, last = u | dy_x.row_mask;
  struct token_weights own = tokens[u];
  real score[BAND], pair[BAND];
  UNROLL_ON_GPU
  for (int i = 0, t = first; i < BAND; i++, t++)
    {
      bool inside = start <= t && t < dy_x.rows;
      score[i] = load_entry (scores, entry_at (scores, t, u), inside);
      pair[i] = load_entry (dy_x, entry_at (dy_x, t, u), inside);
    }
  UNROLL_ON_GPU
  for (int i = BAND - 1, t = first + i; i >= 0; i--, t--)
    if (t < dy_x.rows)
      {
        real score_grad = 0;
        if (last < t)
          {
            real decayed = decay_between (own, tokens[t]) * pair[i];
            column->past_grad += decayed * score[i];
            score_grad = decayed * own.past;
          }
        else if (start <= t)
          {
            column->own_grad += pair[i] * score[i];
            score_grad = pair[i] * own.own;
          }
        terms[i * (TILE + 1) + u]
            = last < t ? column->past_grad * own.past : column->q_dot;
        if (u < dy_x.columns)
          *(GLOBAL real *)entry_at (dy_x, t, u) = score_grad;
      }
}

/* With F[t,u] = exp (gamma_t - gamma_u) (q_t.k_u) (dy_t.x_u),

     de_u = F[u,u]      dw_u = k_dot_u + sum over t > u of F[t,u]

   The gradient of the log decay of token r is the sum of just the terms that
   hold that decay, so that nothing cancels:

     sum over u < r of w_u (k_dot_u + sum over t >= r of F[t,u])
     + sum over t >= r of q_dot_t + exp (gamma_last) S . dS

   DY_X holds dy_t.x_u, and becomes the scores' gradient, M[t,u] dy_t.x_u.  A
   work-group owns one head's chunk, and a work-item one u.  If a token has
   several rows, the first gets the gradient of its log decay, and each a share
   of those of w and e.  */
KERNEL_OF_SIZE (ssd_weight_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL const real *between,
 GLOBAL const real *final_grad, GLOBAL const real *between_grad,
 GLOBAL const real *scores, GLOBAL real *dy_x, GLOBAL const real *q_dots,
 GLOBAL const real *k_dots, GLOBAL real *grads, struct smx_ssd_weight_params p)
{
  LOCAL_ARRAY struct token_weights tokens[TILE];
  LOCAL_ARRAY real terms[BAND * (TILE + 1)];
  int64_t rest = GROUP_ID;
  int64_t head = peel (&rest, p.shape.H);
  struct chunk chunk = find_chunk (p.shape.chunks, table, rest);
  int id = LOCAL_ID, tiles = tiles_in (p.shape.P);
  if (id < TILE)
    tokens[id] = weights_of (weights, p.shape.weights, chunk, head, id);
  real through = part_of_inner_product (
      state_matrix (initial, p.states.initial, between, p.states.between,
                    p.shape, chunk, head, false),
      state_matrix (final_grad, p.state_grads.initial, between_grad,
                    p.state_grads.between, p.shape, chunk, head, true));
  int last = chunk.length ? chunk.length - 1 : 0;
  through = group_sum (through, terms);
  through *= decay_to (tokens[last]);

  struct column column = { whole_dot (k_dots, p.k_dots, chunk, head, tiles), 0,
                           whole_dot (q_dots, p.q_dots, chunk, head, tiles) };
  struct matrix score_matrix = chunk_matrix (
      scores, p.scores, chunk, quotient (head, p.shape.score_heads), false);
  struct matrix dy_x_rows = chunk_matrix (dy_x, p.dy_x, chunk, head, false);
  /* The sum over heads reads whole rows, so those of a short chunk are filled
     out with zeros.  */
  dy_x_rows.columns = (int)p.dy_x.stride[2];
  dy_x_rows.row_mask = row_mask_of (p.shape);
  grads += AT3 (p.grads, chunk.batch, chunk.start, head);
  int64_t field = p.grads.stride[3];
  int first = last / BAND * BAND;
  do
    {
      if (id < TILE)
        band_backward (&column, tokens, score_matrix, dy_x_rows, first, terms);
      BARRIER ();
      if (id < BAND && first + id < chunk.length)
        {
          real sum = through;
          for (int u = 0; u < chunk.length; u++)
            sum += terms[id * (TILE + 1) + u];
          grads[SMX_LOG_DECAY * field + first + id] = sum;
        }
      BARRIER ();
    }
  while ((first -= BAND) >= 0);
  if (id < chunk.length)
    {
      grads[SMX_PAST_WEIGHT * field + id] = column.past_grad;
      grads[SMX_OWN_WEIGHT * field + id] = column.own_grad;
    }
}

#endif

/* qk_backward.h defines these two.  */

KERNEL_OF_SIZE (ssd_query_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL const real *between, GLOBAL const real *dy,
 GLOBAL const void *k, GLOBAL const real *score_grads, GLOBAL void *dq,
 GLOBAL const real *phases, GLOBAL const real *k_bias, GLOBAL const void *q,
 GLOBAL const real *q_bias, GLOBAL real *crosses, GLOBAL real *bias_terms,
 GLOBAL const real *last_grad, struct smx_ssd_key_params p)
{
  LOCAL_ARRAY struct stage stage;
  LOCAL_ARRAY real factors[TILE];
  struct key_buffers buffers = { weights,
                                 initial,
                                 between,
                                 score_grads,
                                 last_grad,
                                 dy,
                                 { k, k_bias, phases },
                                 { q, q_bias, phases },
                                 dq,
                                 crosses,
                                 bias_terms };
  qk_backward (&stage, factors, table, buffers, p, false);
}

KERNEL_OF_SIZE (ssd_key_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL const real *between,
 GLOBAL const element *x, GLOBAL const void *q, GLOBAL const real *score_grads,
 GLOBAL void *dk, GLOBAL const real *phases, GLOBAL const real *q_bias,
 GLOBAL const void *k, GLOBAL const real *k_bias, GLOBAL real *crosses,
 GLOBAL real *bias_terms, GLOBAL const real *last_grad,
 struct smx_ssd_key_params p)
{
  LOCAL_ARRAY struct stage stage;
  LOCAL_ARRAY real factors[TILE];
  struct key_buffers buffers = { weights,
                                 initial,
                                 between,
                                 score_grads,
                                 last_grad,
                                 x,
                                 { q, q_bias, phases },
                                 { k, k_bias, phases },
                                 dk,
                                 crosses,
                                 bias_terms };
  qk_backward (&stage, factors, table, buffers, p, true);
}

#if ROTATED

/* A work-item loads this many tokens before it stores any, so that their waits
   overlap.  */
#define RUN 4

/* A work-item's pair in a tensor [B,T,H,R].  */
struct pair_column
{
  GLOBAL real *data;
  int64_t stride;
  int length;
};

FUNCTION void
load_run (struct pair_column column, int first, int count, real *values)
{
  UNROLL_ON_GPU
  for (int i = 0; i < count; i++)
    values[i] = first + i < column.length
                    ? column.data[(first + i) * column.stride]
                    : 0;
}

FUNCTION void
store_run (struct pair_column column, int first, int count, const real *values)
{
  UNROLL_ON_GPU
  for (int i = 0; i < count; i++)
    if (first + i < column.length)
      column.data[(first + i) * column.stride] = values[i];
}

/* Adds to each GRADS[t] the sum over u < t <= v of G[v,u] cross (q_v, k_u),
   for the PHASE_BAND tokens u from FIRST.  */
FUNCTION void
add_band_crosses (struct pair_column grads, struct matrix score_grads,
                  struct matrix q, struct matrix k, int n, int first)
{
  struct pair keys[PHASE_BAND];
  real sums[PHASE_BAND];
  UNROLL_ON_GPU
  for (int i = 0; i < PHASE_BAND; i++)
    {
      keys[i] = rotated_pair (k, first + i, n);
      sums[i] = 0;
    }
  for (int start = (q.rows - 1) / RUN * RUN; start >= first; start -= RUN)
    {
      real totals[RUN], rows[RUN][PHASE_BAND];
      struct pair queries[RUN];
      load_run (grads, start, RUN, totals);
      UNROLL_ON_GPU
      for (int j = 0, v = start; j < RUN; j++, v++)
        {
          GLOBAL const real *row
              = (GLOBAL const real *)entry_at (score_grads, v, first);
          int earlier = v < q.rows ? v - first : 0;
          UNROLL_ON_GPU
          for (int i = 0; i < PHASE_BAND; i++)
            rows[j][i] = i < earlier ? row[i] : 0;
          queries[j] = rotated_pair (q, v, n);
        }
      UNROLL_ON_GPU
      for (int j = RUN - 1; j >= 0; j--)
        {
          UNROLL_ON_GPU
          for (int i = 0; i < PHASE_BAND; i++)
            {
              sums[i] += rows[j][i] * cross_of (queries[j], keys[i]);
              totals[j] += first + i < start + j ? sums[i] : 0;
            }
        }
      store_run (grads, start, RUN, totals);
    }
}

/* GRADS[t] = the sum of GRADS from t on - BEFORE - that of CROSSES before t.
 */
FUNCTION void
sum_both_ways (struct pair_column grads, real before,
               struct pair_column crosses)
{
  real after = 0, values[PHASE_BAND], terms[PHASE_BAND];
  for (int first = (grads.length - 1) / PHASE_BAND * PHASE_BAND; first >= 0;
       first -= PHASE_BAND)
    {
      load_run (grads, first, PHASE_BAND, values);
      UNROLL_ON_GPU
      for (int i = PHASE_BAND - 1; i >= 0; i--)
        values[i] = after += values[i];
      store_run (grads, first, PHASE_BAND, values);
    }
  for (int first = 0; first < grads.length; first += PHASE_BAND)
    {
      load_run (grads, first, PHASE_BAND, values);
      load_run (crosses, first, PHASE_BAND, terms);
      UNROLL_ON_GPU
      for (int i = 0; i < PHASE_BAND; i++)
        {
          values[i] -= before;
          before += terms[i];
        }
      store_run (grads, first, PHASE_BAND, values);
    }
}

/* The gradient of an angle that rotates token t and all after it, and with
   them the final state and the last k, is what their gradients give, plus

     sum over u < t <= v of G[v,u] cross (q_v, k_u)
     + sum over v >= t of q_cross_v - sum over u < t of k_cross_u
     - exp (gamma_last) cross (S, dS)

   As for the log decay, these are just the terms that hold the angle, so
   nothing cancels.  The cross products are those of qk_backward.h, and the
   result replaces q's, in GRADS.  A work-item owns one pair of one head's
   chunk.  */
KERNEL (ssd_phase_grads)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL const real *between,
 GLOBAL const real *final_grad, GLOBAL const real *between_grad,
 GLOBAL const real *phases, GLOBAL const void *q, GLOBAL const real *q_bias,
 GLOBAL const void *k, GLOBAL const real *k_bias,
 GLOBAL const real *score_grads, GLOBAL real *grads, GLOBAL real *k_crosses,
 struct smx_ssd_phase_params p)
{
  int64_t rest = GLOBAL_ID;
  int pair = (int)peel (&rest, p.shape.R);
  int64_t head = peel (&rest, p.shape.H);
  if (rest >= p.shape.chunks.count)
    return;
  struct chunk chunk = find_chunk (p.shape.chunks, table, rest);
  struct pair_column column
      = { grads + AT4 (p.grads, chunk.batch, chunk.start, head, pair),
          p.grads.stride[1], chunk.length };
  struct pair_column crosses
      = { k_crosses + AT4 (p.k_crosses, chunk.batch, chunk.start, head, pair),
          p.k_crosses.stride[1], chunk.length };
  real before = cross_of_rows (
      state_matrix (initial, p.states.initial, between, p.states.between,
                    p.shape, chunk, head, false),
      state_matrix (final_grad, p.state_grads.initial, between_grad,
                    p.state_grads.between, p.shape, chunk, head, true),
      2 * pair);
  before *= decay_to (
      weights_of (weights, p.shape.weights, chunk, head, chunk.length - 1));
  sum_both_ways (column, before, crosses);

  struct key_data queries = { q, q_bias, phases },
                  keys = { k, k_bias, phases };
  for (int first = 0; first < chunk.length - 1; first += PHASE_BAND)
    add_band_crosses (
        column, chunk_matrix (score_grads, p.score_grads, chunk, head, false),
        key_rows (queries, p.q, p.shape, chunk, head, 0),
        key_rows (keys, p.k, p.shape, chunk, head, 0), 2 * pair, first);
}

#endif

#endif
