/* The delta rule's gradients between two tokens of one block, for one channel.
   backward.cl has the formulas.  */

#ifndef SMX_CL_DELTA_RULE_DIAGONAL_BLOCK_H
#define SMX_CL_DELTA_RULE_DIAGONAL_BLOCK_H

#include "cl/delta_rule/chunk.h"

/* The gradients of a column.  That of k is negated, as the products are.  */
struct column_grads
{
  struct column q, minus_k, kappa;
};

/* For each token, the terms that span it among those that enter the block or
   leave it for a later one.  *LEAVING gets the sum of the latter.  */
FUNCTION struct column
crossing_terms (const struct column_grads *d, struct column q, struct column k,
                struct column kappa, real *leaving)
{
  struct column spanning;
  real entering = 0;
  UNROLL_ON_GPU
  for (int t = SPAN - 1; t >= 0; t--)
    spanning.at[t] = entering
        += q.at[t] * d->q.at[t] - k.at[t] * d->minus_k.at[t];
  *leaving = 0;
  UNROLL_ON_GPU
  for (int t = 0; t < SPAN; t++)
    {
      spanning.at[t] += *leaving;
      *leaving += kappa.at[t] * d->kappa.at[t];
    }
  return spanning;
}

/* Adds the terms from the block's kappas to its token T, whose Q and K these
   are, and its rows of dQ and -dM.  SPANNING gets those that span each
   token.  */
FUNCTION void
add_own_token (struct column_grads *d, struct column *spanning, int t, real q,
               real k, struct column dq, struct column minus_dm,
               const struct column *kappa, const struct column *decays)
{
  struct column dkappa = column_of (0); /* from token t alone */
  real decay = 1, from_before = 0;
  UNROLL_ON_GPU
  for (int u = SPAN - 2; u >= 0; u--)
    if (u < t)
      {
        decay *= decays->at[u + 1];
        real decayed_kappa = decay * kappa->at[u];
        d->q.at[t] += dq.at[u] * decayed_kappa;
        d->minus_k.at[t] += minus_dm.at[u] * decayed_kappa;
        dkappa.at[u] = decay * (dq.at[u] * q - minus_dm.at[u] * k);
      }
  UNROLL_ON_GPU
  for (int u = 0; u < SPAN - 1; u++)
    if (u < t)
      {
        d->kappa.at[u] += dkappa.at[u];
        from_before += kappa->at[u] * dkappa.at[u];
        spanning->at[u + 1] += from_before;
      }
  d->q.at[t] += dq.at[t] * kappa->at[t];
  d->kappa.at[t] += dq.at[t] * q;
}

#endif
