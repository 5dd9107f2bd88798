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

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/delta_rule/fragments.h"

#include "cl/common/fetched.h"

#define OWN_DECAYS ((SMX_MMA_STATE_COLUMNS + ITEMS - 1) / ITEMS)

/* Always a constant.  */
enum pass
{
  OUTPUTS,
  STATES,
  REVERSE
};

enum vector
{
  MINUS_K_HAT,
  K_BAR,
  Q_HAT,
  VECTORS
};

struct scan_space
{
  struct block vectors[3][STATE_BLOCKS];
  struct block square; /* P, or for U, T */
  real decays[SMX_MMA_STATE_COLUMNS];
};

/* The subgroup's part of the tensors, at the sequence's first sub-chunk.  The
   last three are transposed.  */
struct scan_views
{
  struct lane_view vectors[3], square, values, out, kept;
  GLOBAL const real *decays; /* the work-item's */
};

/* A subgroup's part of a sub-chunk's operands.  */
struct share
{
  struct fragment vectors[3][STATE_BLOCKS / SUBGROUPS], square;
  fetched values[ENTRIES];
  real decays[OWN_DECAYS];
};

/* A sequence's tokens from FIRST on.  Outside it there are none.  */
struct sub_chunk
{
  int first, length;
};

FUNCTION struct sub_chunk
sub_chunk_of (int n, int tokens)
{
  struct sub_chunk sub_chunk
      = { SPAN * n, n < 0 ? 0 : min (tokens - SPAN * n, SPAN) };
  return sub_chunk;
}

/* Moves a view there, whose tokens are its rows or its columns.  */

FUNCTION struct lane_view
at_rows (struct lane_view view, struct sub_chunk tokens)
{
  view = shifted_view (view, tokens.first, 0);
  view.rows = tokens.length - fragment_row (0);
  return view;
}

FUNCTION struct lane_view
at_columns (struct lane_view view, struct sub_chunk tokens)
{
  view = shifted_view (view, 0, tokens.first);
  view.columns = tokens.length - fragment_column (0);
  return view;
}

FUNCTION void
fetch_share (struct share *share, const struct scan_views *views,
             struct smx_delta_shape shape, struct sub_chunk tokens,
             enum pass pass)
{
  EACH (v, pass == STATES ? Q_HAT : VECTORS)
    EACH (j, STATE_BLOCKS / SUBGROUPS)
      share->vectors[v][j] = widened (fetch_aligned (
          view_at (at_rows (views->vectors[v], tokens), 0, SUBGROUPS * j)));
  share->square = widened (fetch_aligned (at_rows (views->square, tokens)));
  struct lane_view values = at_columns (views->values, tokens);
  EACH (i, ENTRIES)
    share->values[i] = has_entry (values, i)
                           ? fetch_bits (lane_entry (values, i), TYPE, 0)
                           : 0;
  GLOBAL const real *decays = (GLOBAL const real *)address_after (
      (GLOBAL char *)views->decays, tokens.first / SPAN,
      (int)(shape.H * shape.K * sizeof (real)));
  EACH (i, OWN_DECAYS)
    share->decays[i] = tokens.length > 0 && ITEMS * i + LOCAL_ID < shape.K
                           ? decays[ITEMS * i]
                           : 1;
}

FUNCTION void
put_share (LOCAL struct scan_space *space, const struct share *share,
           enum pass pass)
{
  EACH (v, pass == STATES ? Q_HAT : VECTORS)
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

/* These take two blocks of the state, and of the VECTORS, to two SUMS.  */

FUNCTION void
read_pair (struct fragment *sums, struct operand first, struct operand second,
           LOCAL const struct block *vectors)
{
  multiply_add_two (sums, first, get_block (vectors, RIGHT, false), second,
                    get_block (vectors + 1, RIGHT, false));
}

FUNCTION void
write_pair (struct fragment *sums, struct operand values,
            LOCAL const struct block *vectors)
{
  multiply_add_two (sums, values, get_block (vectors, RIGHT, true), values,
                    get_block (vectors + 1, RIGHT, true));
}

/* Takes the state through a sub-chunk, and returns Y, U or dR.  */
FUNCTION struct fragment
advance (struct fragment *state, struct fragment values, enum pass pass,
         LOCAL const struct scan_space *space,
         LOCAL struct mma_scratch *scratch)
{
  struct fragment r[2]
      = { pass == REVERSE ? fragment_of (0) : values, fragment_of (0) };
  struct fragment y[2] = { fragment_of (0), fragment_of (0) };
  struct operand dy;
  if (pass == REVERSE)
    {
      dy = operand_of (values, LEFT, scratch);
      multiply_add (&r[0], dy, get_block (&space->square, RIGHT, true));
    }
  EACH (pair, STATE_BLOCKS / 2)
    {
      int j = 2 * pair;
      struct operand first = operand_of (state[j], LEFT, scratch);
      struct operand second = operand_of (state[j + 1], LEFT, scratch);
      read_pair (r, first, second,
                 &space->vectors[pass == REVERSE ? K_BAR : MINUS_K_HAT][j]);
      if (pass == OUTPUTS)
        read_pair (y, first, second, &space->vectors[Q_HAT][j]);
    }
  r[0] = sum_of (r[0], r[1]);
  struct operand written = operand_of (r[0], LEFT, scratch);
  y[0] = sum_of (y[0], y[1]);
  if (pass == OUTPUTS)
    add_causal_product (&y[0], r[0], &space->square, scratch);
  else if (pass != REVERSE)
    multiply_add (&y[0], written, get_block (&space->square, RIGHT, false));
  EACH (pair, STATE_BLOCKS / 2)
    {
      int j = 2 * pair;
      struct fragment kept[2], sums[2];
      EACH (i, 2)
        {
          kept[i]
              = scaled_columns (state[j + i], space->decays + 16 * (j + i));
          sums[i] = begin_update (kept[i]);
        }
      if (pass == REVERSE)
        write_pair (sums, dy, &space->vectors[Q_HAT][j]);
      write_pair (sums, written,
                  &space->vectors[pass == REVERSE ? MINUS_K_HAT : K_BAR][j]);
      EACH (i, 2)
        state[j + i] = end_update (kept[i], sums[i]);
    }
  return pass == REVERSE ? r[0] : y[0];
}

/* What all passes read.  */
struct scan_inputs
{
  GLOBAL const int64_t *table;
  GLOBAL const real *q_hat, *minus_k_hat, *k_bar, *p_and_t, *decays;
};

/* The buffers of a struct smx_delta_mma_pass.  */
struct pass_buffers
{
  GLOBAL const real *initial;
  GLOBAL real *between, *final;
  GLOBAL const element *values;
  GLOBAL element *out;
  GLOBAL real *kept;
};

/* NUMBER is the work-group's among those of the PASS.  */
FUNCTION void
scan (LOCAL struct scan_space *space, LOCAL struct mma_scratch *scratch,
      struct scan_inputs in, struct pass_buffers b,
      struct smx_delta_mma_scan_params p, struct smx_delta_mma_pass own,
      enum pass pass, int64_t number)
{
  /* For state_at: the whole sequence, and then its chunks.  */
  struct chunk chunk = { number };
  int row = (int)peel (&chunk.sequence, tiles_in (p.shape.V)) * SUBGROUPS
            + SUBGROUP_ID;
  int64_t head = peel (&chunk.sequence, p.shape.H);
  struct sequence sequence
      = find_sequence (p.shape.chunks, in.table, chunk.sequence);
  struct chunk start = { 0, sequence.batch, sequence.start, 0, SPAN };
  int64_t K = p.shape.K, V = p.shape.V;
  struct scan_views views = {
    { aligned_view_of (head_rows (in.minus_k_hat, p.in.minus_k_hat, p.shape,
                                  start, head, K),
                       0, SUBGROUP_ID),
      aligned_view_of (
          head_rows (in.k_bar, p.in.k_bar, p.shape, start, head, K), 0,
          SUBGROUP_ID),
      aligned_view_of (
          head_rows (in.q_hat, p.in.q_hat, p.shape, start, head, K), 0,
          SUBGROUP_ID) },
    aligned_view_of (
        head_rows (in.p_and_t, p.in.p_and_t, p.shape, start, head, 2 * SPAN),
        0, SUBGROUP_ID ? 2 : pass == STATES),
    lane_view_of (transposed (as_elements (
                      token_rows (b.values, own.values, start, head, V))),
                  row, 0),
    lane_view_of (
        transposed (as_elements (token_rows (b.out, own.out, start, head, V))),
        row, 0),
    lane_view_of (
        transposed (head_rows (b.kept, own.kept, p.shape, start, head, V)),
        row, 0),
    in.decays + LOCAL_ID
        + chunk_decays_at (
            p.in.decays, p.shape,
            SUB_CHUNKS * (sequence.first_boundary + chunk.sequence), head)
  };
  /* An absent tensor has no channels.  */
  views.values.rows = own.values.dtype ? views.values.rows : 0;
  views.out.rows = own.out.dtype ? views.out.rows : 0;
  int length = (int)sequence.length;
  int last = max (length - 1, 0) / SPAN, n = pass == REVERSE ? last : 0;
  struct fragment state[STATE_BLOCKS];
  chunk.first = true;
  gather_state (state,
                state_at (b.initial, own.states.initial, b.between,
                          own.states.between, p.shape, chunk, head, false),
                row);
  chunk.first = false;
  chunk.next_boundary
      = sequence.first_boundary + (pass == REVERSE ? last / SUB_CHUNKS : 1);
  struct lane_view boundary = aligned_view_of (
      state_at (b.initial, own.states.initial, b.between, own.states.between,
                p.shape, chunk, head, false),
      row, 0);
  struct share share;
  fetch_share (&share, &views, p.shape, sub_chunk_of (n, length), pass);
  do
    {
      struct sub_chunk tokens = sub_chunk_of (n, length);
      struct fragment own_values;
      EACH (i, ENTRIES)
        own_values.at[i] = value_of (share.values[i], TYPE);
      BARRIER ();
      put_share (space, &share, pass);
      n += pass == REVERSE ? -1 : 1;
      fetch_share (&share, &views, p.shape, sub_chunk_of (n, length), pass);
      BARRIER ();
      struct fragment result
          = advance (state, own_values, pass, space, scratch);
      if (pass != STATES)
        scatter_view (at_columns (views.out, tokens), result);
      if (pass != OUTPUTS)
        scatter_view (at_columns (views.kept, tokens), result);
      int passed = n + (pass == REVERSE);
      if (pass != OUTPUTS && passed % SUB_CHUNKS == 0 && passed > 0
          && passed <= last)
        {
          EACH (j, STATE_BLOCKS)
            store_aligned (view_at (boundary, 0, j), state[j]);
          move_view (&boundary,
                     (pass == REVERSE ? -1 : 1) * p.shape.H * V * K);
        }
    }
  while (n >= 0 && n <= last);

  chunk.first = true;
  BARRIER ();
  scatter_state (state_at (b.final, own.final, b.between, own.states.between,
                           p.shape, chunk, head, false),
                 row, state);
  /* PoCL would take the whole work-group down one work-item's branches.  */
  BARRIER ();
}

KERNEL_OF_SIZE (delta_mma_scan, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *q_hat,
 GLOBAL const real *minus_k_hat, GLOBAL const real *k_bar,
 GLOBAL const real *p_and_t, GLOBAL const real *decays,
 GLOBAL const real *initial, GLOBAL real *final, GLOBAL const element *v,
 GLOBAL element *y, struct smx_delta_mma_scan_params p)
{
  LOCAL_ARRAY struct scan_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  struct scan_inputs in
      = { table, q_hat, minus_k_hat, k_bar, p_and_t, decays };
  struct pass_buffers forward = { initial, 0, final, v, y, 0 };
  scan (&space, &scratch, in, forward, p, p.forward, OUTPUTS, GROUP_ID);
}

/* The states and their gradients do not depend on each other, and few heads
   leave room for both.  The longer pass starts first.  */
KERNEL_OF_SIZE (delta_mma_states, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *q_hat,
 GLOBAL const real *minus_k_hat, GLOBAL const real *k_bar,
 GLOBAL const real *p_and_t, GLOBAL const real *decays,
 GLOBAL const real *initial, GLOBAL real *final, GLOBAL const element *v,
 GLOBAL real *between, GLOBAL real *u, GLOBAL const real *final_grad,
 GLOBAL real *initial_grad, GLOBAL const element *dy, GLOBAL element *dv,
 GLOBAL real *between_grads, GLOBAL real *dr,
 struct smx_delta_mma_scan_params p)
{
  LOCAL_ARRAY struct scan_space space;
  LOCAL_ARRAY struct mma_scratch scratch;
  struct scan_inputs in
      = { table, q_hat, minus_k_hat, k_bar, p_and_t, decays };
  struct pass_buffers forward = { initial, between, final, v, 0, u };
  struct pass_buffers reverse
      = { final_grad, between_grads, initial_grad, dy, dv, dr };
  if (GROUP_ID < p.groups)
    scan (&space, &scratch, in, reverse, p, p.reverse, REVERSE, GROUP_ID);
  else
    scan (&space, &scratch, in, forward, p, p.forward, STATES,
          GROUP_ID - p.groups);
}

#endif
