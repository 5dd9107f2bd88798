/* The delta rule on matrix units, last stage: turns what mma_chunk_grads.cl
   has found, in place, into the gradients of q, k and kappa, and writes that
   of the log decay.  This is plain f32 arithmetic.  A work-group owns one
   head's sub-chunk.  */

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/delta_rule/sub_chunk.h"

#include "cl/delta_rule/diagonal_block.h"

/* What a work-item prefetches for the work-group of that NUMBER, or the last:
   16 channels of one token.  */
FUNCTION struct place
find_lines (struct smx_delta_shape shape, GLOBAL const int64_t *table,
            int64_t number)
{
  struct place place
      = find_sub_chunk (shape, table, min (number, GROUP_COUNT - 1));
  place.first += LOCAL_ID / (CHANNELS / SPAN);
  place.channel = LOCAL_ID % (CHANNELS / SPAN) * SPAN;
  return place;
}

FUNCTION void
prefetch_place (GLOBAL const void *data, struct smx_view view,
                struct place place)
{
  int64_t bytes = view.dtype == SMX_F32 ? sizeof (real) : sizeof (element);
  prefetch_line ((GLOBAL const char *)data + index_at (view, place) * bytes,
                 view.dtype && tokens_at (place) > 0);
}

KERNEL_OF_SIZE (delta_sub_chunk_grads, CHANNELS)
(GLOBAL const int64_t *table, GLOBAL const element *q, GLOBAL const element *k,
 GLOBAL const real *q_factor, GLOBAL const real *k_factor,
 GLOBAL const void *kappa, GLOBAL const void *beta,
 GLOBAL const void *log_decay, GLOBAL const real *a_log,
 GLOBAL const real *dt_bias, GLOBAL const real *minus_dm,
 GLOBAL const real *dq_matrix, GLOBAL const real *passing_terms,
 GLOBAL real *dq, GLOBAL real *dk, GLOBAL real *dkappa, GLOBAL void *dgamma,
 struct smx_delta_sub_chunk_grad_params p)
{
  LOCAL_ARRAY struct token_factors factors;
  LOCAL_ARRAY real4 scores[2][SPAN][SPAN / 4];
  struct place place = find_sub_chunk (p.shape, table, GROUP_ID);
  if (place.first >= place.chunk.length)
    return;
  struct raw_column given[]
      = { fetch_column (dq, p.dq, SMX_F32, place),
          fetch_column (dk, p.dk, SMX_F32, place),
          fetch_column (dkappa, p.dkappa, SMX_F32, place) };
  real passing
      = place.channel < place.channels
            ? passing_terms[p.passing + GROUP_ID * p.shape.K + LOCAL_ID]
            : 0;
  /* A row past the end reads as the last, and is multiplied by zero.  */
  int of_m = LOCAL_ID / (CHANNELS / 2), row = LOCAL_ID / 4 % SPAN;
  struct matrix matrix = head_rows (of_m ? minus_dm : dq_matrix,
                                    of_m ? p.minus_dm : p.dq_matrix, p.shape,
                                    place.chunk, place.head, TILE);
  real4 four = *(GLOBAL const real4 *)entry_at (
      matrix, min (place.first + row, matrix.rows - 1),
      place.first + LOCAL_ID % 4 * 4);
  struct inputs in
      = { q,     k,    q_factor,  k_factor,
          kappa, beta, p.vectors, quotient (place.head, p.shape.group_heads) };
  struct decay_inputs decay = { log_decay, a_log, dt_bias, p.log_decays };
  struct channel c = load_channel (in, decay, place, &factors);
  scores[of_m][row][LOCAL_ID % 4] = four;
  /* There are too few work-groups at once to hide the wait for memory.  */
  struct place later = find_lines (p.shape, table, GROUP_ID + p.lead);
  prefetch_place (dq, p.dq, later);
  prefetch_place (dk, p.dk, later);
  prefetch_place (dkappa, p.dkappa, later);
  prefetch_place (kappa, p.vectors.kappa, later);
  prefetch_place (log_decay, p.log_decays.log_decay, later);
  later.head = quotient (later.head, p.shape.group_heads);
  prefetch_place (q, p.vectors.q, later);
  prefetch_place (k, p.vectors.k, later);

  struct column decays = exponentials (c.log_decays);
  real rising = 1, falling = 1, leaving;
  struct column from_start = decays_from_start (decays, &rising);
  struct column_grads d
      = { times (column_from (given[0], SMX_F32), from_start),
          times (column_from (given[1], SMX_F32), from_start),
          times (column_from (given[2], SMX_F32),
                 decays_to_end (decays, &falling)) };
  struct column spanning
      = add_multiple (crossing_terms (&d, c.q, c.k, c.kappa, &leaving),
                      passing, column_of (1));
  BARRIER ();
  EACH (t, SPAN)
    {
      add_own_token (&d, &spanning, t, c.q.at[t], c.k.at[t],
                     local_column ((LOCAL const real *)scores[0][t]),
                     local_column ((LOCAL const real *)scores[1][t]), &c.kappa,
                     &decays);
      /* Or AMD's compiler would hold all the terms of these sums.  */
      EACH (u, SPAN)
        {
          FORGET_ON_AMD (d.kappa.at[u]);
          FORGET_ON_AMD (spanning.at[u]);
        }
      FORGET_ON_AMD (d.q.at[t]);
      FORGET_ON_AMD (d.minus_k.at[t]);
    }
  if (place.channel >= place.channels)
    return;
  if (!IS_16_BIT || p.dgamma.dtype == SMX_F32)
    store_entries (dgamma, p.dgamma, SMX_F32, place, spanning);
  else
    store_entries (dgamma, p.dgamma, TYPE, place, spanning);
  store_channel (dq, p.dq.offset, p.shape, place, d.q);
  store_channel (dk, p.dk.offset, p.shape, place,
                 times (d.minus_k, column_of (-1)));
  store_channel (dkappa, p.dkappa.offset, p.shape, place, d.kappa);
}

#endif
