/* The gradient of a chunk's phase steps, where step t turns every q and k
   from token t on, and the state after the chunk is turned back by them all.

   A term of decay_backward.h depends on step t only if its source is before t
   and its sink is not.  Just those terms are added up.  The others would
   cancel, but a huge Delta would multiply what rounding left of them.  */

#ifndef SMX_CPU_DECAY_PHASES_H
#define SMX_CPU_DECAY_PHASES_H

#include "cpu/kernels/decay_backward.h"
#include "cpu/kernels/turns.h"

enum
{
  SINK_ROWS = VECTOR_REGISTERS / 4
};

/* Adds the terms from a token to the ROWS sinks from FIRST on, for one vector
   of q and k.  `dq' has the sources up to u.  */
INLINE void
cross_to_sinks (const struct decay_chunk *chunk, struct tile dqk,
                struct tile crosses, int64_t n, int64_t first, int rows)
{
  struct tile keys = chunk->k;
  vec across[SINK_ROWS], dq[SINK_ROWS];
  UNROLL
  for (int i = 0; i < rows; i++)
    {
      across[i] = perpendicular (load (at (chunk->q, first + i) + n));
      dq[i] = splat (0);
    }
  for (int64_t u = 0; u < first + rows - 1; u++)
    {
      vec k = load (at (keys, u) + n), sum = load (at (crosses, u + 1) + n);
      UNROLL
      for (int i = 0; i < rows; i++)
        if (u < first || u < first + i)
          {
            dq[i] += at (dqk, first + i)[u] * k;
            sum += across[i] * dq[i];
          }
      store (at (crosses, u + 1) + n, sum);
    }
}

/* Between decay_collect_keys and decay_end_keys.  The first R pairs of row t
   of CROSSES will add up to the gradients of step t, but for the term from
   state to state, which is the same for every t.  */
OUTLINE void
decay_cross_steps (const struct decay_chunk *chunk,
                   const struct decay_gradients *g, struct tile crosses,
                   int64_t R)
{
  int64_t length = chunk->length;
  for (int64_t n = 0; n < 2 * R; n += LANES)
    {
      vec from_state = { 0 }, to_state = { 0 };
      for (int64_t t = length - 1; t >= 0; t--)
        {
          from_state += perpendicular (load (at (chunk->q, t) + n))
                        * load (at (g->dq, t) + n);
          store (at (crosses, t) + n, from_state);
        }
      for (int64_t t = 1; t < length; t++)
        {
          to_state -= perpendicular (load (at (chunk->k, t - 1) + n))
                      * load (at (g->dk, t - 1) + n);
          add_to (at (crosses, t) + n, to_state);
        }
      int64_t first = 0;
      for (; first + SINK_ROWS <= length; first += SINK_ROWS)
        cross_to_sinks (chunk, g->dqk, crosses, n, first, SINK_ROWS);
      for (; first < length; first++)
        cross_to_sinks (chunk, g->dqk, crosses, n, first, 1);
    }
}

#endif
