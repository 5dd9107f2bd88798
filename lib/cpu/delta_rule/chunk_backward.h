/* The delta rule: the gradients of one chunk of one head (chunk.h).  With dS
   that of the state after the chunk,

     dv  = (I + M)^-T (Q^T dy + k_check dS)
     dQ  = dy U^T                 dM = -dv U^T
     dS' = diag (D[last,-1]) dS + q_hat^T dy + minus_k_hat^T dv

   A token's log decay gets every term that starts before it and ends at or
   after it.  Q's diagonal never enters those sums: it holds no decay, and
   would drown the terms that do.  */

#ifndef SMX_CPU_DELTA_RULE_CHUNK_BACKWARD_H
#define SMX_CPU_DELTA_RULE_CHUNK_BACKWARD_H

#include "cpu/delta_rule/chunk.h"

/* A name that ends in _t is a transpose.  */
struct delta_gradients
{
  struct tile dy, dv;                     /* input and output, [length,V] */
  struct tile dq, dk, dkappa, dlog_decay; /* outputs, padded with zeros */
  struct tile du, u_t, state_t, dstate_t;
  struct tile dq_matrix, minus_dm; /* lower parts */
  struct tile
      dkappa_intra; /* kappa's gradient through M, and Q below its diagonal */
  bool dkappa_only; /* then dq, dk and dlog_decay may hold anything */
};

enum
{
  DELTA_VECTORS = VECTOR_REGISTERS / 8
};

static void
delta_take_gradients (struct delta_gradients *g, struct smx_scratch *scratch,
                      int64_t L, int64_t K, int64_t V)
{
  g->dy = take_skewed_tile (scratch, L, V);
  g->dv = take_skewed_tile (scratch, L, V);
  g->dq = take_skewed_tile (scratch, L, K);
  g->dk = take_skewed_tile (scratch, L, K);
  g->dkappa = take_skewed_tile (scratch, L, K);
  g->dlog_decay = take_skewed_tile (scratch, L, K);
  g->du = take_skewed_tile (scratch, L, V);
  g->u_t = take_tile (scratch, V, L);
  g->state_t = take_skewed_tile (scratch, V, K);
  g->dstate_t = take_skewed_tile (scratch, V, K);
  g->dq_matrix = take_tile (scratch, L, L);
  g->minus_dm = take_tile (scratch, L, L);
  g->dkappa_intra = take_skewed_tile (scratch, L, K);
}

/* TO = VALUES STATE_T.  */
static void
delta_times_state_t (const struct delta_chunk *chunk, struct tile to,
                     struct tile values, struct tile state_t)
{
  multiply (&(struct product){ .rows = chunk->length,
                               .columns = chunk->K,
                               .depth = chunk->V,
                               .a = values,
                               .b = state_t,
                               .c = to,
                               .upcoming = chunk->upcoming });
}

/* Turns the gradients of q_hat and minus_k_hat into their shares of dq and dk.
   Starts dlog_decay with the terms that end in the next state.  */
INLINE void
delta_from_states (const struct delta_chunk *c,
                   const struct delta_gradients *g, int64_t i)
{
  vec overlap = { 0 };
  for (int64_t j = 0; j < c->V; j++)
    overlap += load (at (g->state_t, j) + i) * load (at (g->dstate_t, j) + i);
  vec passing = overlap * load (c->whole + i), from_start = splat (1);
  for (int64_t t = 0; t < c->length; t++)
    {
      real *dq = at (g->dq, t) + i, *dk = at (g->dk, t) + i;
      from_start *= load (at (c->decay, t) + i);
      store (dq, from_start * load (dq));
      store (dk, -from_start * load (dk));
      store (at (g->dlog_decay, t) + i, passing);
      passing += load (at (c->k_check, t) + i) * load (at (g->dkappa, t) + i);
    }
}

/* Adds to dq and dk what earlier tokens' kappa give them, for VECTORS of
   channels from I on.  That count is a constant.  */
INLINE void
delta_intra_dq_dk (const struct delta_chunk *c,
                   const struct delta_gradients *g, int64_t i, int vectors)
{
  vec decayed_kappa[DELTA_LONGEST_CHUNK][DELTA_VECTORS];
  for (int64_t t = 0; t < c->length; t++)
    {
      const real *dq_matrix = at (g->dq_matrix, t),
                 *minus_dm = at (g->minus_dm, t);
      vec decay[DELTA_VECTORS], dq[DELTA_VECTORS], dk[DELTA_VECTORS];
      UNROLL
      for (int j = 0; j < vectors; j++)
        {
          decay[j] = load (at (c->decay, t) + i + j * LANES);
          dq[j] = load (at (g->dq, t) + i + j * LANES);
          dk[j] = load (at (g->dk, t) + i + j * LANES);
          decayed_kappa[t][j] = load (at (c->kappa, t) + i + j * LANES);
        }
      for (int64_t u = 0; u < t; u++)
        {
          vec to_q = splat (dq_matrix[u]), to_k = splat (minus_dm[u]);
          UNROLL
          for (int j = 0; j < vectors; j++)
            {
              decayed_kappa[u][j] *= decay[j];
              dq[j] += to_q * decayed_kappa[u][j];
              dk[j] -= to_k * decayed_kappa[u][j];
            }
        }
      UNROLL
      for (int j = 0; j < vectors; j++)
        {
          store (at (g->dq, t) + i + j * LANES, dq[j]);
          store (at (g->dk, t) + i + j * LANES, dk[j]);
        }
      upcoming_prefetch (c->upcoming);
    }
}

/* Likewise adds to dkappa_intra what later tokens' queries and keys give
   it.  */
INLINE void
delta_intra_dkappa (const struct delta_chunk *c,
                    const struct delta_gradients *g, int64_t i, int vectors)
{
  for (int64_t t = c->length - 1; t > 0; t--)
    {
      const real *dq_matrix = at (g->dq_matrix, t),
                 *minus_dm = at (g->minus_dm, t);
      vec decay[DELTA_VECTORS], q[DELTA_VECTORS], k[DELTA_VECTORS];
      UNROLL
      for (int j = 0; j < vectors; j++)
        {
          decay[j] = load (at (c->decay, t) + i + j * LANES);
          q[j] = load (at (c->q, t) + i + j * LANES);
          k[j] = load (at (c->k, t) + i + j * LANES);
        }
      for (int64_t u = 0; u < t; u++)
        {
          vec from_q = splat (dq_matrix[u]), from_k = splat (minus_dm[u]);
          UNROLL
          for (int j = 0; j < vectors; j++)
            {
              real *intra = at (g->dkappa_intra, u) + i + j * LANES;
              store (intra,
                     decay[j]
                         * (load (intra) + from_q * q[j] - from_k * k[j]));
            }
        }
      upcoming_prefetch (c->upcoming);
    }
}

/* Completes dlog_decay, and only then adds Q's diagonal.  Turns the gradient
   of k_check into dkappa.  */
INLINE void
delta_complete_keys (const struct delta_chunk *c,
                     const struct delta_gradients *g, int64_t i)
{
  vec passing = { 0 }, to_end = splat (1);
  for (int64_t t = c->length - 1; t >= 0; t--)
    {
      real diagonal = at (g->dq_matrix, t)[t], *dkappa = at (g->dkappa, t) + i;
      vec q = load (at (c->q, t) + i), dq = load (at (g->dq, t) + i);
      vec k = load (at (c->k, t) + i), dk = load (at (g->dk, t) + i);
      vec kappa = load (at (c->kappa, t) + i);
      vec intra = load (at (g->dkappa_intra, t) + i);
      passing += q * dq + k * dk - kappa * intra;
      add_to (at (g->dlog_decay, t) + i, passing);
      store (at (g->dq, t) + i, dq + diagonal * kappa);
      store (dkappa, to_end * load (dkappa) + intra + diagonal * q);
      to_end *= load (at (c->decay, t) + i);
    }
}

INLINE void
delta_through_channels (const struct delta_chunk *c,
                        const struct delta_gradients *g, int64_t i,
                        int vectors)
{
  if (!g->dkappa_only)
    {
      for (int j = 0; j < vectors; j++)
        delta_from_states (c, g, i + j * LANES);
      delta_intra_dq_dk (c, g, i, vectors);
    }
  delta_intra_dkappa (c, g, i, vectors);
  for (int j = 0; j < vectors; j++)
    delta_complete_keys (c, g, i + j * LANES);
}

OUTLINE void
delta_through_decays (const struct delta_chunk *chunk,
                      const struct delta_gradients *gradients)
{
  struct delta_chunk c = *chunk;
  struct delta_gradients g = *gradients;
  clear_tile (g.dkappa_intra, c.length);
  int64_t i = 0;
  for (; i + DELTA_VECTORS * LANES <= padded (c.K); i += DELTA_VECTORS * LANES)
    delta_through_channels (&c, &g, i, DELTA_VECTORS);
  for (; i < c.K; i += LANES)
    delta_through_channels (&c, &g, i, 1);
}

/* Finds dv, once dy and the inverse are in place.  DSTATE goes from after the
   chunk to before it.  */
static void
delta_backward_values (const struct delta_chunk *chunk,
                       const struct delta_gradients *g, struct tile dstate)
{
  delta_read_state (chunk, g->du, chunk->k_check, dstate, false);
  delta_multiply_lower (chunk, g->du, chunk->q_matrix, true, g->dy, true);
  delta_multiply_lower (chunk, g->dv, chunk->inverse, true, g->du, false);
  delta_write_state (chunk, dstate, chunk->whole, dstate, chunk->q_hat, g->dy);
  delta_write_state (chunk, dstate, NULL, dstate, chunk->minus_k_hat, g->dv);
}

/* Then the other gradients, which need U, state_t and dstate_t.  */
static void
delta_backward_keys (const struct delta_chunk *chunk,
                     const struct delta_gradients *g)
{
  flip_tile (g->u_t, chunk->u, chunk->V, chunk->length);
  multiply_to_diagonal (g->dq_matrix, g->dy, g->u_t, chunk->length, chunk->V);
  multiply_to_diagonal (g->minus_dm, g->dv, g->u_t, chunk->length, chunk->V);
  if (!g->dkappa_only)
    {
      delta_times_state_t (chunk, g->dq, g->dy, g->state_t);
      delta_times_state_t (chunk, g->dk, g->dv, g->state_t);
    }
  delta_times_state_t (chunk, g->dkappa, chunk->u, g->dstate_t);
  delta_through_decays (chunk, g);
}

#endif
