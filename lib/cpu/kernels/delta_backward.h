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

/* For the channels from I on, forward in time.  Turns the gradients of reading
   and erasing into dq, without the diagonal, and dk.  Starts dlog_decay with
   the terms that end in the next state.  */
INLINE void
delta_gather_sources (const struct delta_chunk *c,
                      const struct delta_gradients *g, int64_t i)
{
  vec overlap = { 0 };
  for (int64_t j = 0; j < c->V; j++)
    overlap += load (at (g->state_t, j) + i) * load (at (g->dstate_t, j) + i);
  vec passing = overlap * load (c->whole + i), from_start = splat (1);
  vec sources[LONGEST_PIECE];
  for (int64_t t = 0; t < c->length; t++)
    {
      const real *dmix = at (g->dmix, t), *minus_dm = at (g->minus_dm, t);
      vec decay = load (at (c->decay, t) + i);
      from_start *= decay;
      vec dq = from_start * load (at (g->dq, t) + i);
      vec minus_dk = from_start * load (at (g->dk, t) + i);
      for (int64_t u = 0; u < t; u++)
        {
          sources[u] *= decay;
          dq += dmix[u] * sources[u];
          minus_dk += minus_dm[u] * sources[u];
        }
      sources[t] = load (at (c->kappa, t) + i);
      store (at (g->dq, t) + i, dq);
      store (at (g->dk, t) + i, -minus_dk);
      store (at (g->dlog_decay, t) + i, passing);
      passing += load (at (c->writing, t) + i) * load (at (g->dkappa, t) + i);
    }
}

/* Then back in time.  Turns the gradient of writing into dkappa, and completes
   dq and dlog_decay.  */
INLINE void
delta_gather_sinks (const struct delta_chunk *c,
                    const struct delta_gradients *g, int64_t i)
{
  vec passing = { 0 }, to_end = splat (1), sinks[LONGEST_PIECE];
  for (int64_t t = 0; t < c->length; t++)
    sinks[t] = splat (0);
  for (int64_t t = c->length - 1; t >= 0; t--)
    {
      const real *dmix = at (g->dmix, t), *minus_dm = at (g->minus_dm, t);
      vec q = load (at (c->q, t) + i), k = load (at (c->k, t) + i);
      vec kappa = load (at (c->kappa, t) + i);
      vec decay = load (at (c->decay, t) + i), dq = load (at (g->dq, t) + i);
      real *dkappa = at (g->dkappa, t) + i;
      passing += q * dq + k * load (at (g->dk, t) + i) - kappa * sinks[t];
      add_to (at (g->dlog_decay, t) + i, passing);
      store (at (g->dq, t) + i, dq + dmix[t] * kappa);
      store (dkappa, to_end * load (dkappa) + sinks[t] + dmix[t] * q);
      to_end *= decay;
      for (int64_t u = 0; u < t; u++)
        sinks[u] = decay * (sinks[u] + dmix[u] * q - minus_dm[u] * k);
    }
}

OUTLINE void
delta_through_decays (const struct delta_chunk *chunk,
                      const struct delta_gradients *gradients)
{
  struct delta_chunk c = *chunk;
  struct delta_gradients g = *gradients;
  for (int64_t i = 0; i < c.K; i += LANES)
    {
      delta_gather_sources (&c, &g, i);
      delta_gather_sinks (&c, &g, i);
    }
}

/* After delta_solve, once dy is in place.  STATE is the one before the chunk.
   DSTATE goes from after the chunk to before it.  */
static void
delta_backward (const struct delta_chunk *chunk,
                const struct delta_gradients *g, struct tile state,
                struct tile dstate)
{
  int64_t K = chunk->K, V = chunk->V, length = chunk->length;
  flip_tile (g->state_t, state, V, K);
  delta_recall (chunk, g->du, chunk->writing, dstate, false);
  delta_blend (chunk, g->du, chunk->mix, true, g->dy, true);
  delta_blend (chunk, g->dv, chunk->inverse, true, g->du, false);

  flip_tile (g->dstate_t, dstate, V, K);
  delta_imprint (chunk, dstate, chunk->whole, dstate, chunk->reading, g->dy);
  delta_imprint (chunk, dstate, NULL, dstate, chunk->erasing, g->dv);

  flip_tile (g->u_t, chunk->u, V, length);
  multiply_to_diagonal (g->dmix, g->dy, g->u_t, length, V);
  multiply_to_diagonal (g->minus_dm, g->dv, g->u_t, length, V);
  delta_recall_keys (chunk, g->dq, g->dy, g->state_t);
  delta_recall_keys (chunk, g->dk, g->dv, g->state_t);
  delta_recall_keys (chunk, g->dkappa, chunk->u, g->dstate_t);
  delta_through_decays (chunk, g);
}

#endif
