/* The delta rule in chunks: the gradients of q, k, kappa and the log decay,
   channel by channel.  With dR = (I + M^T)^-1 dU, which is that of v, they
   start from the products

     dQ = dY U^T           -dM = dR U^T
     dQhat = dY S0^T       -dKhat = dR S0^T       dKcheck = U dS^T

   Every term of the forward pass runs from a token's kappa, or S0, to a later
   token's q or k, or S.  The gradient of a token's log decay is the sum of the
   terms that span that token.  Under a strong decay those are tiny, so they
   are added up as they are wherever that is cheap, and not found as a
   difference of larger sums.  A work-item owns one channel, of a block of
   tokens (chunk.h) or of a chunk.  */

#include "cl/delta_rule/diagonal_block.h"

struct operands
{
  struct inputs in;
  GLOBAL const real *minus_dm, *dq, *decays;
  struct smx_delta_matrices matrices;
  struct smx_view decays_view;
};

FUNCTION struct column
load_decays (struct operands op, struct place place)
{
  return load_column (op.decays, op.decays_view, place, 1);
}

/* Adds the terms from the kappas of earlier blocks, decayed to the start of
   this one.  Returns the decay over those blocks.  */
FUNCTION real
add_earlier_blocks (struct column_grads *d, struct operands op,
                    struct place place)
{
  real decay = 1;
  for (int first = place.first - SPAN; first >= 0; first -= SPAN)
    {
      struct place other = at_token (place, first);
      struct column decayed_kappas
          = times (load_kappa (op.in, other),
                   decays_to_end (load_decays (op, other), &decay));
      UNROLL_ON_GPU
      for (int i = 0, t = place.first; i < SPAN; i++, t++)
        {
          d->q.at[i] = add_dot (
              d->q.at[i], decayed_kappas,
              load_matrix_row (op.dq, op.matrices.q, place, t, first));
          d->minus_k.at[i] = add_dot (
              d->minus_k.at[i], decayed_kappas,
              load_matrix_row (op.minus_dm, op.matrices.m, place, t, first));
        }
    }
  return decay;
}

/* The same for the q and k of later blocks, from the end of this one.  */
FUNCTION real
add_later_blocks (struct column_grads *d, struct operands op,
                  struct place place)
{
  real decay = 1;
  for (int first = place.first + SPAN; first < place.chunk.length;
       first += SPAN)
    {
      struct place other = at_token (place, first);
      struct column factors
          = decays_from_start (load_decays (op, other), &decay);
      struct column q = times (load_q (op.in, other), factors);
      struct column k = times (load_k (op.in, other), factors);
      UNROLL_ON_GPU
      for (int i = 0, t = first; i < SPAN; i++, t++)
        {
          d->kappa = add_multiple (
              d->kappa, q.at[i],
              load_matrix_row (op.dq, op.matrices.q, place, t, place.first));
          d->kappa = add_multiple (d->kappa, -k.at[i],
                                   load_matrix_row (op.minus_dm, op.matrices.m,
                                                    place, t, place.first));
        }
    }
  return decay;
}

/* Adds the terms within the block.  Returns, for each token, the terms that
   span it and have an end in the block, without Kcheck's.  */
FUNCTION struct column
add_own_block (struct column_grads *d, struct operands op, struct place place,
               struct column kappa, struct column decays, real *leaving)
{
  struct column q = load_q (op.in, place), k = load_k (op.in, place);
  struct column spanning = crossing_terms (d, q, k, kappa, leaving);
  UNROLL_ON_GPU
  for (int t = 0; t < SPAN; t++)
    add_own_token (d, &spanning, t, q.at[t], k.at[t],
                   load_matrix_row (op.dq, op.matrices.q, place,
                                    place.first + t, place.first),
                   load_matrix_row (op.minus_dm, op.matrices.m, place,
                                    place.first + t, place.first),
                   &kappa, &decays);
  return spanning;
}

/* Turns dQhat, -dKhat and dKcheck, in place, into the gradients of q, k and
   kappa.  For delta_decay_grads, it writes add_own_block's sums to DGAMMA, the
   terms Kcheck dKcheck, and at the block's first token, the sum of those that
   leave for later blocks.  A work-item owns one column.  */
KERNEL (delta_vector_grads)
(GLOBAL const int64_t *table, GLOBAL const element *q, GLOBAL const element *k,
 GLOBAL const real *q_factor, GLOBAL const real *k_factor,
 GLOBAL const void *kappa_in, GLOBAL const void *beta,
 GLOBAL const real *minus_dm, GLOBAL const real *dq_matrix,
 GLOBAL const real *token_decays, GLOBAL real *dq, GLOBAL real *dk,
 GLOBAL real *dkappa, GLOBAL real *dgamma, GLOBAL real *k_check_terms,
 GLOBAL real *leaving_terms, struct smx_delta_vector_grads_params p)
{
  int64_t index;
  struct place place
      = find_place (p.shape, table, p.shape.K, (int)p.blocks, &index);
  if (tokens_at (place) <= 0)
    return;
  struct operands op = { { q, k, q_factor, k_factor, kappa_in, beta, p.vectors,
                           quotient (place.head, p.shape.group_heads) },
                         minus_dm,
                         dq_matrix,
                         token_decays,
                         p.matrices,
                         p.decays };
  struct column_grads d = { column_of (0), column_of (0), column_of (0) };
  real before = add_earlier_blocks (&d, op, place),
       after = add_later_blocks (&d, op, place);

  real rising = 1, falling = 1;
  struct column decays = load_decays (op, place);
  struct column from_start = decays_from_start (decays, &rising);
  struct column to_end = decays_to_end (decays, &falling);
  d.q = times (add_multiple (d.q, before, load_column (dq, p.dq, place, 0)),
               from_start);
  d.minus_k = times (
      add_multiple (d.minus_k, before, load_column (dk, p.dk, place, 0)),
      from_start);
  d.kappa = times (d.kappa, to_end);
  struct column through_state
      = times (load_column (dkappa, p.dkappa, place, 0),
               times (to_end, column_of (after)));

  struct column kappa = load_kappa (op.in, place);
  real leaving;
  store_column (dgamma, p.dgamma, place,
                add_own_block (&d, op, place, kappa, decays, &leaving));
  leaving_terms[index_at (p.leaving_terms, place)] = leaving;
  store_column (k_check_terms, p.k_check_terms, place,
                times (kappa, through_state));
  store_column (dq, p.dq, place, d.q);
  store_column (dk, p.dk, place, times (d.minus_k, column_of (-1)));
  store_column (dkappa, p.dkappa, place,
                add_multiple (d.kappa, 1, through_state));
}

/* The dot product of one column of two states, either of which may be
   absent.  */
FUNCTION real
column_dot (struct matrix a, struct matrix b, int column)
{
  real sum = 0;
  int rows = min (a.rows, b.rows);
  for (int first = 0; first < rows; first += SPAN)
    {
      UNROLL_ON_GPU
      for (int i = 0, row = first; i < SPAN; i++, row++)
        sum += load_entry (a, entry_at (a, row, column), row < rows)
               * load_entry (b, entry_at (b, row, column), row < rows);
    }
  return sum;
}

/* A sum that is below this share of its terms' sizes is only their rounding.
 */
#define ROUNDING (TYPE == SMX_F64 ? REAL (0x1p-49) : REAL (0x1p-20))

/* The gradient of the log decay at t, in place of delta_vector_grads' part:

     that + the terms that pass over t's whole block to a later token
       + the sum before t of Kcheck dKcheck
       + exp (gamma_last) sum over v of S0 dS

   Those that pass over are all that enter later blocks, less all that leave
   this one and the later ones.  After a strong decay that difference is only
   rounding, and is dropped: a_log's gradient would multiply it by the log
   decay.  A work-item owns one channel of a head's chunk.  */
KERNEL (delta_decay_grads)
(GLOBAL const int64_t *table, GLOBAL const real *initial,
 GLOBAL const real *between, GLOBAL const real *final_grad,
 GLOBAL const real *between_grads, GLOBAL const real *chunk_decays,
 GLOBAL const real *k_check_terms, GLOBAL const real *leaving_terms,
 GLOBAL real *out, struct smx_delta_decay_grads_params p)
{
  int64_t index;
  struct place place = find_place (p.shape, table, p.shape.K, 1, &index);
  if (place.chunk.length == 0)
    return;
  real sum = 0, size = 0;
  for (place.first = last_block_start (place.chunk); place.first >= 0;
       place.first -= SPAN)
    {
      struct column terms = load_column (out, p.out, place, 0);
      real entering = terms.at[0];
      real leaving = leaving_terms[index_at (p.leaving_terms, place)];
      sum -= leaving;
      size += fabs (leaving);
      real passing = fabs (sum) < ROUNDING * size ? 0 : sum;
      store_column (out, p.out, place,
                    add_multiple (terms, passing, column_of (1)));
      sum += entering;
      size += fabs (entering);
    }

  struct matrix state
      = state_at (initial, p.states.initial, between, p.states.between,
                  p.shape, place.chunk, place.head, false);
  struct matrix state_grad = state_at (final_grad, p.state_grads.initial,
                                       between_grads, p.state_grads.between,
                                       p.shape, place.chunk, place.head, true);
  chunk_decays
      += chunk_decays_at (p.chunk_decays_offset, p.shape, index, place.head);
  sum = chunk_decays[place.channel]
        * column_dot (state, state_grad, place.channel);
  for (place.first = 0; place.first < place.chunk.length; place.first += SPAN)
    {
      struct column grads = load_column (out, p.out, place, 0);
      struct column terms
          = load_column (k_check_terms, p.k_check_terms, place, 0);
      UNROLL_ON_GPU
      for (int t = 0; t < SPAN; t++)
        {
          grads.at[t] += sum;
          sum += terms.at[t];
        }
      store_column (out, p.out, place, grads);
    }
}
