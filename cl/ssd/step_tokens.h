/* What the steps of Mamba-2 and Mamba-3 share.  They stage all their tokens in
   local memory, and then for each in turn,

       state = decay (state + last (x) last_k) + input (x) k
       y = (state . q + skip) gate

   The including file defines HAS_LAST, which says whether there is a last;
   HEIGHT, the most rows of a tile; and ITEMS, the most work-items.  */

#ifndef SMX_CL_SSD_STEP_TOKENS_H
#define SMX_CL_SSD_STEP_TOKENS_H

#include "cl/ssd/step.h"

struct __attribute__ ((aligned (16))) row
{
  real input, last, skip, gate;
};

struct __attribute__ ((aligned (16))) stage
{
  real keys[SMX_STEP_KEYS (THREADS)]; /* last_k, then each token's q and k */
  struct row rows[SMX_STEP_TOKENS][HEIGHT];
  real parts[ROWS * ITEMS];
  real decays[SMX_STEP_TOKENS];
};

/* Where token T's keys start.  The k before the first is last_k.  */

FUNCTION int
q_start (struct smx_step_shape p, int t)
{
  return (2 * t + 1) * p.pitch;
}

FUNCTION int
k_start (struct smx_step_shape p, int t)
{
  return (2 * t + 2) * p.pitch;
}

FUNCTION void
update_rows (struct held *state, real *sums, struct smx_step_shape p,
             struct place at, LOCAL const struct stage *stage, int t)
{
  real last_k[WIDTH], k[WIDTH], q[WIDTH];
  // NOLINTNEXTLINE(clang-analyzer-core.*): other work-items wrote it
  real decay = stage->decays[t];
  if (HAS_LAST)
    load_key (last_k, stage->keys + k_start (p, t - 1), p, at);
  load_key (k, stage->keys + k_start (p, t), p, at);
  load_key (q, stage->keys + q_start (p, t), p, at);
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      LOCAL const struct row *row = &stage->rows[t][at.first + i];
      real entries[WIDTH];
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        {
          real entry = held_entry (state[i], j);
          if (HAS_LAST)
            entry += row->last * last_k[j];
          entries[j] = decay * entry + row->input * k[j];
        }
      sums[i] = dot_part (entries, q, p, at);
      state[i] = held_of (entries);
    }
}

/* The whole group calls this, and STAGE is free again on return.  */
FUNCTION void
take_tokens (struct held *state, struct smx_step_shape p, struct place at,
             LOCAL struct stage *stage, GLOBAL const void *snapshots,
             GLOBAL stored *state_out, GLOBAL element *y,
             struct smx_view4 y_view)
{
  int t = 0;
  BARRIER ();
  do
    {
      forget_place (&at);
      int marked = marked_slot (p, at, snapshots, t), row = at.top + LOCAL_ID;
      real sums[ROWS] = { 0 };
      if (has_columns (p, at))
        update_rows (state, sums, p, at, stage, t);
      share_parts (stage->parts, sums, p, at);
      store_state (state, p, at, t, marked, state_out);
      BARRIER ();
      if (LOCAL_ID < tile_height (p) && row < p.P)
        {
          LOCAL const struct row *own = &stage->rows[t][LOCAL_ID];
          store (
              y, AT4 (y_view, at.batch, (uint32_t)t, at.head, (uint32_t)row),
              (add_parts (stage->parts, p, LOCAL_ID) + own->skip) * own->gate);
        }
      BARRIER ();
    }
  while (++t < p.slots.tokens);
}

#endif
