/* One chunk of the delta rule, for one head.  With D[t,u] each channel's decay
   after token u up to token t, and S the state before the chunk,

     M[t,u] = sum_i k[t,i] D[t,u,i] kappa[u,i]      u < t
     Q[t,u] = sum_i q[t,i] D[t,u,i] kappa[u,i]      u <= t
     U  = (I + M)^-1 (v - (k D[.,-1]) S)
     y  = (q D[.,-1]) S + Q U
     S' = diag (D[last,-1]) S + (kappa D[last,.])^T U

   A D is a product of decays, or the exponential of a sum, and never a ratio,
   so none overflows or cancels.  The inverse comes from substitution, which
   correlated keys do not upset.  States are held as [K,V].  */

#ifndef SMX_CPU_DELTA_CHUNK_H
#define SMX_CPU_DELTA_CHUNK_H

#include "cpu/kernels/functions.h"
#include "cpu/kernels/pieces.h"
#include "cpu/kernels/product.h"

struct delta_chunk
{
  int64_t K, V, length;

  /* Inputs.  q includes the scale.  q, k and kappa are padded with zeros, and
     the decays with finite numbers.  */
  struct tile q, k, kappa, log_decay, decay; /* [length,K] */
  struct tile v;                             /* [length,V]; spoilt */

  struct tile reading, erasing; /* q D[.,-1] and -k D[.,-1] */
  struct tile writing;          /* kappa D[last,.] */
  real *whole;                  /* D[last,-1] */
  struct tile m, mix, inverse;  /* M, Q and (I + M)^-1: lower parts */
  struct tile u, y;             /* [length,V] */
  struct upcoming *upcoming;    /* the operator's, or null */
};

enum
{
  /* Their entries in a row of M and of Q fill one vector.  */
  DELTA_SOURCES = LANE_COUNT / 2
};

/* Work inside a chunk grows with its length, and pays only beside a large
   state.  */
static int64_t
delta_chunk_length (int64_t K, int64_t V)
{
  return smx_product (K, V) > 4096 ? LONGEST_PIECE : LONGEST_PIECE / 2;
}

/* All that a step needs.  */
static void
delta_take_ends (struct delta_chunk *chunk, struct smx_scratch *scratch,
                 int64_t L)
{
  chunk->q = take_skewed_tile (scratch, L, chunk->K);
  chunk->k = take_skewed_tile (scratch, L, chunk->K);
  chunk->kappa = take_skewed_tile (scratch, L, chunk->K);
  chunk->log_decay = take_skewed_tile (scratch, L, chunk->K);
  chunk->decay = take_skewed_tile (scratch, L, chunk->K);
  chunk->v = take_skewed_tile (scratch, L, chunk->V);
  chunk->y = take_skewed_tile (scratch, L, chunk->V);
}

/* The inverse and u are left to the caller, who may want to keep them.  */
static void
delta_take_middle (struct delta_chunk *chunk, struct smx_scratch *scratch,
                   int64_t L)
{
  chunk->reading = take_skewed_tile (scratch, L, chunk->K);
  chunk->erasing = take_skewed_tile (scratch, L, chunk->K);
  chunk->writing = take_skewed_tile (scratch, L, chunk->K);
  chunk->whole = take_reals (scratch, chunk->K);
  chunk->m = take_tile (scratch, L, L);
  chunk->mix = take_tile (scratch, L, L);
}

/* The whole chunk's decay acts on the state again and again, so it comes from
   the sum, which is rounded less often than the product.  */
static void
delta_decay_from_start (const struct delta_chunk *chunk, struct tile q)
{
  struct delta_chunk c = *chunk;
  for (int64_t i = 0; i < c.K; i += LANES)
    {
      vec product = splat (1), sum = { 0 };
      for (int64_t t = 0; t < c.length; t++)
        {
          product *= load (at (c.decay, t) + i);
          sum += load (at (c.log_decay, t) + i);
          store (at (c.reading, t) + i, product * load (at (q, t) + i));
          store (at (c.erasing, t) + i, -product * load (at (c.k, t) + i));
        }
      store (c.whole + i, exponential (sum));
    }
}

/* Brings some rows of writing, from U on, up to token T, and enters their
   products with its key and its query in M and Q.  */
INLINE void
delta_meet_sources (const struct delta_chunk *c, const real *q, int64_t t,
                    int64_t u)
{
  const real *k = at (c->k, t), *decay = at (c->decay, t);
  vec sums[LANE_COUNT];
  UNROLL
  for (int j = 0; j < LANES; j++)
    sums[j] = splat (0);
  for (int64_t i = 0; i < c->K; i += LANES)
    {
      vec key = load (k + i), query = load (q + i), factor = load (decay + i);
      UNROLL
      for (int j = 0; j < DELTA_SOURCES; j++)
        {
          real *source = at (c->writing, u + j) + i;
          vec decayed = factor * load (source);
          store (source, decayed);
          sums[j] += key * decayed;
          sums[DELTA_SOURCES + j] += query * decayed;
        }
    }
  real both[LANE_COUNT];
  store (both, sum_lanes_of_each (sums));
  memcpy (at (c->m, t) + u, both, sizeof both / 2);
  memcpy (at (c->mix, t) + u, both + DELTA_SOURCES, sizeof both / 2);
}

/* M, Q and writing, whose row u is kappa[u] D[t,u] as t advances.  */
static void
delta_pair_tokens (const struct delta_chunk *chunk, struct tile q)
{
  struct delta_chunk c = *chunk;
  clear_tile (c.writing, smx_round_up (c.length, DELTA_SOURCES));
  for (int64_t t = 0; t < c.length; t++)
    {
      for (int64_t u = 0; u < t; u += DELTA_SOURCES)
        {
          upcoming_prefetch (c.upcoming);
          delta_meet_sources (&c, at (q, t), t, u);
        }
      vec diagonal = { 0 };
      for (int64_t i = 0; i < c.K; i += LANES)
        {
          vec kappa = load (at (c.kappa, t) + i);
          store (at (c.writing, t) + i, kappa);
          diagonal += kappa * load (at (q, t) + i);
        }
      at (c.mix, t)[t] = sum_lanes (diagonal);
    }
}

static void
delta_invert (struct tile inverse, struct tile m, int64_t length)
{
  for (int64_t t = 0; t < length; t++)
    for (int64_t left = 0; left <= t; left += LANES)
      {
        vec row = only (lane_numbers () == (real)(t - left), splat (1));
        for (int64_t u = left; u < t; u++)
          row -= at (m, t)[u] * load (at (inverse, u) + left);
        store (at (inverse, t) + left, row);
      }
}

/* TO = KEYS STATE, or with ADD, TO += that.  */
static void
delta_recall (const struct delta_chunk *chunk, struct tile to,
              struct tile keys, struct tile state, bool add)
{
  multiply (&(struct product){ .rows = chunk->length,
                               .columns = chunk->V,
                               .depth = chunk->K,
                               .a = keys,
                               .b = state,
                               .c = to,
                               .base = add ? to.data : NULL,
                               .upcoming = chunk->upcoming });
}

/* Likewise for LOWER VALUES, or if TRANSPOSED, with LOWER's transpose.  */
static void
delta_blend (const struct delta_chunk *chunk, struct tile to,
             struct tile lower, bool transposed, struct tile values, bool add)
{
  multiply (
      &(struct product){ .rows = chunk->length,
                         .columns = chunk->V,
                         .depth = chunk->length,
                         .a = lower,
                         .a_transposed = transposed,
                         .part = transposed ? UPPER_TRIANGLE : LOWER_TRIANGLE,
                         .b = values,
                         .c = to,
                         .base = add ? to.data : NULL });
}

/* TO = diag (DECAY) FROM + KEYS^T VALUES.  TO may be FROM, and DECAY null.  */
static void
delta_imprint (const struct delta_chunk *chunk, struct tile to,
               const real *decay, struct tile from, struct tile keys,
               struct tile values)
{
  multiply (&(struct product){ .rows = chunk->K,
                               .columns = chunk->V,
                               .depth = chunk->length,
                               .a = keys,
                               .a_transposed = true,
                               .b = values,
                               .c = to,
                               .base = from.data,
                               .scale = decay,
                               .scale_by_row = true,
                               .upcoming = chunk->upcoming });
}

/* All that follows from the inputs other than v.  The next state alone needs
   no q: then k stands in, and Q means nothing.  */
OUTLINE void
delta_accept_keys (const struct delta_chunk *chunk, bool with_q)
{
  struct tile q = with_q ? chunk->q : chunk->k;
  delta_decay_from_start (chunk, q);
  delta_pair_tokens (chunk, q);
}

/* After that, finds the inverse and U.  */
OUTLINE void
delta_solve (const struct delta_chunk *chunk, struct tile state)
{
  delta_invert (chunk->inverse, chunk->m, chunk->length);
  delta_recall (chunk, chunk->v, chunk->erasing, state, true);
  delta_blend (chunk, chunk->u, chunk->inverse, false, chunk->v, false);
}

static void
delta_output (const struct delta_chunk *chunk, struct tile state)
{
  delta_recall (chunk, chunk->y, chunk->reading, state, false);
  delta_blend (chunk, chunk->y, chunk->mix, false, chunk->u, true);
}

/* TO may be FROM.  */
static void
delta_advance (const struct delta_chunk *chunk, struct tile to,
               struct tile from)
{
  delta_imprint (chunk, to, chunk->whole, from, chunk->writing, chunk->u);
}

#endif
