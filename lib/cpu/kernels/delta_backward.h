/* The gradients of delta_chunk.h.  With dS that of the state after the chunk,

     dv  = (I + M)^-T (Q^T dy + writing dS)
     dQ  = dy U^T                 dM = -dv U^T
     dS' = diag (D[last,-1]) dS + reading^T dy + erasing^T dv

   A token's log decay gets every term that starts before it and ends at or
   after it.  Q's diagonal never enters those sums: it holds no decay, and
   would drown the terms that do.  */

#ifndef SMX_CPU_DELTA_BACKWARD_H
#define SMX_CPU_DELTA_BACKWARD_H

#include "cpu/kernels/delta_chunk.h"

/* A name that ends in _t is a transpose.  */
struct delta_gradients
{
  struct tile dy, dv;                     /* input and output, [length,V] */
  struct tile dq, dk, dkappa, dlog_decay; /* outputs, padded with zeros */
  struct tile du, u_t, state_t, dstate_t;
  struct tile dmix, minus_dm; /* lower parts */
  struct tile sinks; /* kappa's gradient through M, and Q below its diagonal */
};

enum
{
  DELTA_STRIP = VECTOR_REGISTERS / 8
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
  g->dmix = take_tile (scratch, L, L);
  g->minus_dm = take_tile (scratch, L, L);
  g->sinks = take_skewed_tile (scratch, L, K);
}

/* TO = VALUES STATE_T.  */
static void
delta_recall_keys (const struct delta_chunk *chunk, struct tile to,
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

/* Turns the gradients of reading and erasing into their shares of dq and dk.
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
      passing += load (at (c->writing, t) + i) * load (at (g->dkappa, t) + i);
    }
}

/* Adds to dq and dk what earlier tokens' gains give them, for VECTORS of
   channels from I on.  That count is a constant.  */
INLINE void
delta_gather_sources (const struct delta_chunk *c,
                      const struct delta_gradients *g, int64_t i, int vectors)
{
  vec sources[LONGEST_PIECE][DELTA_STRIP];
  for (int64_t t = 0; t < c->length; t++)
    {
      const real *dmix = at (g->dmix, t), *minus_dm = at (g->minus_dm, t);
      vec decay[DELTA_STRIP], dq[DELTA_STRIP], dk[DELTA_STRIP];
      UNROLL
      for (int j = 0; j < vectors; j++)
        {
          decay[j] = load (at (c->decay, t) + i + j * LANES);
          dq[j] = load (at (g->dq, t) + i + j * LANES);
          dk[j] = load (at (g->dk, t) + i + j * LANES);
          sources[t][j] = load (at (c->kappa, t) + i + j * LANES);
        }
      for (int64_t u = 0; u < t; u++)
        {
          vec to_q = splat (dmix[u]), to_k = splat (minus_dm[u]);
          UNROLL
          for (int j = 0; j < vectors; j++)
            {
              sources[u][j] *= decay[j];
              dq[j] += to_q * sources[u][j];
              dk[j] -= to_k * sources[u][j];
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

/* Likewise adds to sinks what later tokens' queries and keys give it.  */
INLINE void
delta_gather_sinks (const struct delta_chunk *c,
                    const struct delta_gradients *g, int64_t i, int vectors)
{
  for (int64_t t = c->length - 1; t > 0; t--)
    {
      const real *dmix = at (g->dmix, t), *minus_dm = at (g->minus_dm, t);
      vec decay[DELTA_STRIP], q[DELTA_STRIP], k[DELTA_STRIP];
      UNROLL
      for (int j = 0; j < vectors; j++)
        {
          decay[j] = load (at (c->decay, t) + i + j * LANES);
          q[j] = load (at (c->q, t) + i + j * LANES);
          k[j] = load (at (c->k, t) + i + j * LANES);
        }
      for (int64_t u = 0; u < t; u++)
        {
          vec from_q = splat (dmix[u]), from_k = splat (minus_dm[u]);
          UNROLL
          for (int j = 0; j < vectors; j++)
            {
              real *sink = at (g->sinks, u) + i + j * LANES;
              store (sink,
                     decay[j] * (load (sink) + from_q * q[j] - from_k * k[j]));
            }
        }
      upcoming_prefetch (c->upcoming);
    }
}

/* Completes dlog_decay, and only then adds Q's diagonal.  Turns the gradient
   of writing into dkappa.  */
INLINE void
delta_complete_keys (const struct delta_chunk *c,
                     const struct delta_gradients *g, int64_t i)
{
  vec passing = { 0 }, to_end = splat (1);
  for (int64_t t = c->length - 1; t >= 0; t--)
    {
      real diagonal = at (g->dmix, t)[t], *dkappa = at (g->dkappa, t) + i;
      vec q = load (at (c->q, t) + i), dq = load (at (g->dq, t) + i);
      vec k = load (at (c->k, t) + i), dk = load (at (g->dk, t) + i);
      vec kappa = load (at (c->kappa, t) + i);
      vec sink = load (at (g->sinks, t) + i);
      passing += q * dq + k * dk - kappa * sink;
      add_to (at (g->dlog_decay, t) + i, passing);
      store (at (g->dq, t) + i, dq + diagonal * kappa);
      store (dkappa, to_end * load (dkappa) + sink + diagonal * q);
      to_end *= load (at (c->decay, t) + i);
    }
}

INLINE void
delta_through_strip (const struct delta_chunk *c,
                     const struct delta_gradients *g, int64_t i, int vectors)
{
  for (int j = 0; j < vectors; j++)
    delta_from_states (c, g, i + j * LANES);
  delta_gather_sources (c, g, i, vectors);
  delta_gather_sinks (c, g, i, vectors);
  for (int j = 0; j < vectors; j++)
    delta_complete_keys (c, g, i + j * LANES);
}

OUTLINE void
delta_through_decays (const struct delta_chunk *chunk,
                      const struct delta_gradients *gradients)
{
  struct delta_chunk c = *chunk;
  struct delta_gradients g = *gradients;
  clear_tile (g.sinks, c.length);
  int64_t i = 0;
  for (; i + DELTA_STRIP * LANES <= padded (c.K); i += DELTA_STRIP * LANES)
    delta_through_strip (&c, &g, i, DELTA_STRIP);
  for (; i < c.K; i += LANES)
    delta_through_strip (&c, &g, i, 1);
}

/* Finds dv, once dy and the inverse are in place.  DSTATE goes from after the
   chunk to before it.  */
static void
delta_backward_values (const struct delta_chunk *chunk,
                       const struct delta_gradients *g, struct tile dstate)
{
  delta_recall (chunk, g->du, chunk->writing, dstate, false);
  delta_blend (chunk, g->du, chunk->mix, true, g->dy, true);
  delta_blend (chunk, g->dv, chunk->inverse, true, g->du, false);
  delta_imprint (chunk, dstate, chunk->whole, dstate, chunk->reading, g->dy);
  delta_imprint (chunk, dstate, NULL, dstate, chunk->erasing, g->dv);
}

/* Then the other gradients, which need U, state_t and dstate_t.  */
static void
delta_backward_keys (const struct delta_chunk *chunk,
                     const struct delta_gradients *g)
{
  flip_tile (g->u_t, chunk->u, chunk->V, chunk->length);
  multiply_to_diagonal (g->dmix, g->dy, g->u_t, chunk->length, chunk->V);
  multiply_to_diagonal (g->minus_dm, g->dv, g->u_t, chunk->length, chunk->V);
  delta_recall_keys (chunk, g->dq, g->dy, g->state_t);
  delta_recall_keys (chunk, g->dk, g->dv, g->state_t);
  delta_recall_keys (chunk, g->dkappa, chunk->u, g->dstate_t);
  delta_through_decays (chunk, g);
}

#endif
