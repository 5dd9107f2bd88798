/* The delta rule on matrix units: the scan from sub-chunk to sub-chunk, with
   the state in registers.  In the terms of mma_wy.cl, with S as K x V and
   a = exp (gamma_last),

       R = V - Khat S      Y = Qhat S + P R      S <- diag (a) S + Kbar^T R

   For the backward pass it keeps U = T R, and the states between chunks, in
   place of Y.  In reverse it finds and keeps their gradients:

       dR = P^T dY + Kbar dS      dS <- diag (a) dS + Qhat^T dY - Khat^T dR

   and dR is also the gradient of V.  A work-group owns 64 of a head's V
   channels for a whole sequence, 16 to a subgroup.  They are the rows of its
   fragments, so all of the above is transposed.  Each sub-chunk's loads are
   under way during the one before.  */

#define VARIANTS 3

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/delta_rule/fragments.h"

#define OUTPUTS (VARIANT == SMX_DELTA_OUTPUTS)
#define REVERSE (VARIANT == SMX_DELTA_REVERSE)
#define OWN_DECAYS ((SMX_MMA_STATE_COLUMNS + ITEMS - 1) / ITEMS)

enum vector
{
  MINUS_K_HAT,
  K_BAR,
  Q_HAT,
  VECTORS = VARIANT == SMX_DELTA_STATES ? 2 : 3
};

struct scan_space
{
  struct block vectors[3][STATE_BLOCKS];
  struct block square; /* P, or for U, T */
  real decays[SMX_MMA_STATE_COLUMNS];
};

struct scan_buffers
{
  GLOBAL const real *vectors[3], *p_and_t, *decays;
  GLOBAL const element *values;
};

/* A subgroup's part of a sub-chunk's operands.  */
struct share
{
  struct fragment vectors[3][STATE_BLOCKS / SUBGROUPS], square, values;
  real decays[OWN_DECAYS];
};

/* Sub-chunk N of a sequence, which has no tokens if there is none.  */
FUNCTION struct chunk
sub_chunk_of (struct sequence sequence, int64_t n)
{
  struct chunk tokens = { 0, sequence.batch, sequence.start + SPAN * n };
  if (n >= 0)
    tokens.length = (int)min (sequence.length - SPAN * n, (int64_t)SPAN);
  return tokens;
}

/* NUMBER counts the sub-chunks of all sequences.  */
FUNCTION void
fetch_share (struct share *share, struct scan_buffers b,
             struct smx_delta_mma_scan_params p, struct chunk tokens,
             int64_t number, int64_t head, int row)
{
  int K = (int)p.shape.K;
  int64_t offsets[] = { p.in.minus_k_hat, p.in.k_bar, p.in.q_hat };
  EACH (v, VECTORS)
    EACH (j, STATE_BLOCKS / SUBGROUPS)
      share->vectors[v][j] = load_fragment (
          head_rows (b.vectors[v], offsets[v], p.shape, tokens, head, K), 0,
          SUBGROUPS * j + SUBGROUP_ID);
  share->square = load_fragment (
      head_rows (b.p_and_t, p.in.p_and_t, p.shape, tokens, head, 2 * SPAN), 0,
      SUBGROUP_ID ? 2 : VARIANT == SMX_DELTA_STATES);
  share->values
      = gather_fragment (transposed (as_elements (token_rows (
                             b.values, p.values, tokens, head, p.shape.V))),
                         row, 0);
  GLOBAL const real *decays
      = b.decays + chunk_decays_at (p.in.decays, p.shape, number, head);
  EACH (i, OWN_DECAYS)
    share->decays[i] = tokens.length > 0 && ITEMS * i + LOCAL_ID < K
                           ? decays[ITEMS * i + LOCAL_ID]
                           : 1;
}

FUNCTION void
put_share (LOCAL struct scan_space *space, const struct share *share)
{
  EACH (v, VECTORS)
    EACH (j, STATE_BLOCKS / SUBGROUPS)
      put_block (&space->vectors[v][SUBGROUPS * j + SUBGROUP_ID],
                 share->vectors[v][j]);
  if (SUBGROUP_ID == 0)
    put_block (&space->square, share->square);
  EACH (i, OWN_DECAYS)
    if (ITEMS * i + LOCAL_ID < SMX_MMA_STATE_COLUMNS)
      space->decays[ITEMS * i + LOCAL_ID] = share->decays[i];
}

/* Adds VALUES times the transpose of the lower triangular SQUARE to *SUM.  */
FUNCTION void
add_causal_product (struct fragment *sum, struct fragment values,
                    LOCAL const struct block *square,
                    LOCAL struct mma_scratch *scratch)
{
  struct packed words = { { 0 } };
  flag_non_finite (&values, &words);
  struct mma_operand flags = mma_operand_of (words, false, scratch);
  struct mma_operand ones
      = mma_operand_of (packed_ones (false), true, scratch);
  struct fragment counts = fragment_of (0);
  mma (&counts, &flags, &ones);
  multiply_add (sum, operand_of (values, LEFT, scratch),
                get_block (square, RIGHT, false));
  *sum = nan_where (*sum, counts);
}

/* Takes the state through a sub-chunk, and returns Y, U or dR.  */
FUNCTION struct fragment
advance (struct fragment *state, struct fragment values,
         LOCAL const struct scan_space *space,
         LOCAL struct mma_scratch *scratch)
{
  /* Two sums of each halve the wait for the matrix unit.  */
  struct fragment r[2]
      = { REVERSE ? fragment_of (0) : values, fragment_of (0) };
  struct fragment y[2] = { fragment_of (0), fragment_of (0) };
  struct operand dy;
  if (REVERSE)
    {
      dy = operand_of (values, LEFT, scratch);
      multiply_add (&r[0], dy, get_block (&space->square, RIGHT, true));
    }
  EACH (j, STATE_BLOCKS)
    {
      struct operand part = operand_of (state[j], LEFT, scratch);
      multiply_add (
          &r[j % 2], part,
          get_block (&space->vectors[REVERSE ? K_BAR : MINUS_K_HAT][j], RIGHT,
                     false));
      if (OUTPUTS)
        multiply_add (&y[j % 2], part,
                      get_block (&space->vectors[Q_HAT][j], RIGHT, false));
    }
  r[0] = sum_of (r[0], r[1]);
  struct operand written = operand_of (r[0], LEFT, scratch);
  y[0] = sum_of (y[0], y[1]);
  if (OUTPUTS)
    add_causal_product (&y[0], r[0], &space->square, scratch);
  else if (!REVERSE)
    multiply_add (&y[0], written, get_block (&space->square, RIGHT, false));
  EACH (j, STATE_BLOCKS)
    {
      struct fragment kept = scaled_columns (state[j], space->decays + 16 * j);
      struct fragment sum = begin_update (kept);
      if (REVERSE)
        multiply_add (&sum, dy,
                      get_block (&space->vectors[Q_HAT][j], RIGHT, true));
      multiply_add (
          &sum, written,
          get_block (&space->vectors[REVERSE ? MINUS_K_HAT : K_BAR][j], RIGHT,
                     true));
      state[j] = end_update (kept, sum);
    }
  return REVERSE ? r[0] : y[0];
}

KERNEL_OF_SIZE (delta_mma_scan, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *q_hat,
 GLOBAL const real *minus_k_hat, GLOBAL const real *k_bar,
 GLOBAL const real *p_and_t, GLOBAL const real *decays,
 GLOBAL const real *initial, GLOBAL real *between, GLOBAL real *final,
 GLOBAL const element *values, GLOBAL element *out, GLOBAL real *kept,
 struct smx_delta_mma_scan_params p)
{
  LOCAL_ARRAY struct scan_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  struct scan_buffers b
      = { { minus_k_hat, k_bar, q_hat }, p_and_t, decays, values };
  /* For state_at: the whole sequence, and then its chunks.  */
  struct chunk chunk = { GROUP_ID };
  int row = (int)peel (&chunk.sequence, tiles_in (p.shape.V)) * SUBGROUPS
            + SUBGROUP_ID;
  int64_t head = peel (&chunk.sequence, p.shape.H);
  struct sequence sequence
      = find_sequence (p.shape.chunks, table, chunk.sequence);
  int64_t first = SUB_CHUNKS * (sequence.first_boundary + chunk.sequence);
  int64_t last = max (sequence.length - 1, (int64_t)0) / SPAN;
  int64_t n = REVERSE ? last : 0;
  struct share share;
  fetch_share (&share, b, p, sub_chunk_of (sequence, n), first + n, head, row);
  struct fragment state[STATE_BLOCKS];
  chunk.first = true;
  gather_state (state,
                state_at (initial, p.states.initial, between, p.states.between,
                          p.shape, chunk, head, false),
                row);
  do
    {
      struct chunk tokens = sub_chunk_of (sequence, n);
      struct fragment own_values = share.values;
      BARRIER ();
      put_share (&space, &share);
      BARRIER ();
      n += REVERSE ? -1 : 1;
      fetch_share (&share, b, p, sub_chunk_of (sequence, n), first + n, head,
                   row);
      struct fragment result = advance (state, own_values, &space, &scratch);
      if (OUTPUTS || REVERSE)
        scatter_fragment (transposed (as_elements (token_rows (
                              out, p.out, tokens, head, p.shape.V))),
                          row, 0, result);
      if (!OUTPUTS)
        scatter_fragment (transposed (head_rows (kept, p.kept, p.shape, tokens,
                                                 head, p.shape.V)),
                          row, 0, result);
      int64_t passed = n + REVERSE;
      chunk.next_boundary = sequence.first_boundary + passed / SUB_CHUNKS;
      chunk.first = false;
      if (!OUTPUTS && passed % SUB_CHUNKS == 0 && passed > 0 && passed <= last)
        EACH (j, STATE_BLOCKS)
          store_fragment (state_at (initial, p.states.initial, between,
                                    p.states.between, p.shape, chunk, head,
                                    false),
                          row, j, state[j]);
    }
  while (n >= 0 && n <= last);

  chunk.first = true;
  BARRIER ();
  scatter_state (state_at (final, p.final, between, p.states.between, p.shape,
                           chunk, head, false),
                 row, state);
}

#endif
