/* The delta rule in chunks: the gradients of q, k, kappa and the log decay,
   channel by channel.  With dR = (I + M^T)^-1 dU, which is that of v, they
   start from the products

     dQ = dY U^T           -dM = dR U^T
     dQhat = dY S0^T       -dKhat = dR S0^T       dKcheck = U dS^T

   Every term has a source, which is a token's kappa or S0, and a sink, which
   is a token's q or k, or S.  A token's log decay gets the terms whose source
   is before it and whose sink is not.  */

#include "delta_strips.h"

/* The gradients of a strip.  That of k is negated, as the products are.  */
struct strip_grads
{
  struct strip q, minus_k, kappa;
};

struct operands
{
  struct sources in;
  GLOBAL const real *minus_dm, *dq, *decays;
  struct smx_delta_pairs pairs;
  struct smx_view decays_view;
};

FUNCTION struct strip
load_decays (struct operands op, struct site site)
{
  return load_strip (op.decays, op.decays_view, site, 1);
}

/* Adds the terms whose sources are in earlier blocks, decayed to the start of
   the site's.  Returns the decay over those blocks.  */
FUNCTION real
add_earlier (struct strip_grads *d, struct operands op, struct site site)
{
  real decay = 1;
  for (int first = site.first - SPAN; first >= 0; first -= SPAN)
    {
      struct site other = at_token (site, first);
      struct strip sources
          = times (load_kappa (op.in, other),
                   decays_to_end (load_decays (op, other), &decay));
      UNROLL_ON_GPU
      for (int i = 0, t = site.first; i < SPAN; i++, t++)
        {
          d->q.at[i]
              = add_dot (d->q.at[i], sources,
                         load_pairs (op.dq, op.pairs.q, site, t, first));
          d->minus_k.at[i]
              = add_dot (d->minus_k.at[i], sources,
                         load_pairs (op.minus_dm, op.pairs.m, site, t, first));
        }
    }
  return decay;
}

/* The same for sinks in later blocks, from the end of the site's.  */
FUNCTION real
add_later (struct strip_grads *d, struct operands op, struct site site)
{
  real decay = 1;
  for (int first = site.first + SPAN; first < site.chunk.length; first += SPAN)
    {
      struct site other = at_token (site, first);
      struct strip factors
          = decays_from_start (load_decays (op, other), &decay);
      struct strip q = times (load_q (op.in, other), factors);
      struct strip k = times (load_k (op.in, other), factors);
      UNROLL_ON_GPU
      for (int i = 0, t = first; i < SPAN; i++, t++)
        {
          d->kappa = add_multiple (
              d->kappa, q.at[i],
              load_pairs (op.dq, op.pairs.q, site, t, site.first));
          d->kappa = add_multiple (
              d->kappa, -k.at[i],
              load_pairs (op.minus_dm, op.pairs.m, site, t, site.first));
        }
    }
  return decay;
}

/* Adds the terms within the site's block.  Returns, for each token, those that
   end there less those that start there.  Q's diagonal does both, and is left
   out: under a strong decay its rounding would swamp the rest.  */
FUNCTION struct strip
add_near (struct strip_grads *d, struct operands op, struct site site,
          struct strip kappa, struct strip decays)
{
  struct strip q = load_q (op.in, site), k = load_k (op.in, site);
  struct strip diagonal, arriving;
  UNROLL_ON_GPU
  for (int t = 0; t < SPAN; t++)
    {
      struct strip dq
          = load_pairs (op.dq, op.pairs.q, site, site.first + t, site.first);
      struct strip minus_dm = load_pairs (op.minus_dm, op.pairs.m, site,
                                          site.first + t, site.first);
      diagonal.at[t] = dq.at[t];
      real decay = 1;
      UNROLL_ON_GPU
      for (int u = SPAN - 2; u >= 0; u--)
        if (u < t)
          {
            decay *= decays.at[u + 1];
            real source = decay * kappa.at[u];
            d->q.at[t] += dq.at[u] * source;
            d->minus_k.at[t] += minus_dm.at[u] * source;
            d->kappa.at[u]
                += decay * (dq.at[u] * q.at[t] - minus_dm.at[u] * k.at[t]);
          }
    }
  UNROLL_ON_GPU
  for (int t = 0; t < SPAN; t++)
    {
      arriving.at[t] = q.at[t] * d->q.at[t] - k.at[t] * d->minus_k.at[t]
                       - kappa.at[t] * d->kappa.at[t];
      d->q.at[t] += diagonal.at[t] * kappa.at[t];
      d->kappa.at[t] += diagonal.at[t] * q.at[t];
    }
  return arriving;
}

/* Turns dQhat, -dKhat and dKcheck, in place, into the gradients of q, k and
   kappa.  For delta_decay_grads, it writes what add_near returns, and the
   terms that leave each token for S.  A work-item owns one strip.  */
KERNEL (delta_vector_grads)
(GLOBAL const int64_t *table, GLOBAL const element *q, GLOBAL const element *k,
 GLOBAL const real *q_factor, GLOBAL const real *k_factor,
 GLOBAL const void *kappa_in, GLOBAL const void *beta,
 GLOBAL const real *minus_dm, GLOBAL const real *dq_pairs,
 GLOBAL const real *token_decays, GLOBAL real *dq, GLOBAL real *dk,
 GLOBAL real *dkappa, GLOBAL real *arriving, GLOBAL real *leaving,
 struct smx_delta_vector_grads_params p)
{
  int64_t index;
  struct site site
      = find_site (p.shape, table, p.shape.K, (int)p.blocks, &index);
  if (tokens_at (site) <= 0)
    return;
  struct operands op = { { q, k, q_factor, k_factor, kappa_in, beta, p.vectors,
                           quotient (site.head, p.shape.group_heads) },
                         minus_dm,
                         dq_pairs,
                         token_decays,
                         p.pairs,
                         p.decays };
  struct strip_grads d = { strip_of (0), strip_of (0), strip_of (0) };
  real before = add_earlier (&d, op, site), after = add_later (&d, op, site);

  real rising = 1, falling = 1;
  struct strip decays = load_decays (op, site);
  struct strip from_start = decays_from_start (decays, &rising);
  struct strip to_end = decays_to_end (decays, &falling);
  d.q = times (add_multiple (d.q, before, load_strip (dq, p.dq, site, 0)),
               from_start);
  d.minus_k = times (
      add_multiple (d.minus_k, before, load_strip (dk, p.dk, site, 0)),
      from_start);
  d.kappa = times (d.kappa, to_end);
  struct strip through_state = times (load_strip (dkappa, p.dkappa, site, 0),
                                      times (to_end, strip_of (after)));

  struct strip kappa = load_kappa (op.in, site);
  store_strip (arriving, p.arriving, site,
               add_near (&d, op, site, kappa, decays));
  store_strip (leaving, p.leaving, site, times (kappa, through_state));
  store_strip (dq, p.dq, site, d.q);
  store_strip (dk, p.dk, site, times (d.minus_k, strip_of (-1)));
  store_strip (dkappa, p.dkappa, site,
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

/* The gradient of the log decay at t, in place of what arrives:

     the sum from t on of what arrives + the sum before t of what leaves
       + exp (gamma_last) sum over v of S0 dS

   A work-item owns one channel of a head's chunk.  */
KERNEL (delta_decay_grads)
(GLOBAL const int64_t *table, GLOBAL const real *initial,
 GLOBAL const real *between, GLOBAL const real *final_grad,
 GLOBAL const real *between_grads, GLOBAL const real *chunk_decays,
 GLOBAL const real *leaving, GLOBAL real *out,
 struct smx_delta_decay_grads_params p)
{
  int64_t index;
  struct site site = find_site (p.shape, table, p.shape.K, 1, &index);
  if (site.chunk.length == 0)
    return;
  real sum = 0;
  for (site.first = last_block_start (site.chunk); site.first >= 0;
       site.first -= SPAN)
    {
      struct strip terms = load_strip (out, p.out, site, 0);
      UNROLL_ON_GPU
      for (int t = SPAN - 1; t >= 0; t--)
        terms.at[t] = sum += terms.at[t];
      store_strip (out, p.out, site, terms);
    }

  struct matrix state
      = state_at (initial, p.states.initial, between, p.states.between,
                  p.shape, site.chunk, site.head, false);
  struct matrix state_grad
      = state_at (final_grad, p.state_grads.initial, between_grads,
                  p.state_grads.between, p.shape, site.chunk, site.head, true);
  chunk_decays
      += chunk_decays_at (p.chunk_decays_offset, p.shape, index, site.head);
  sum = chunk_decays[site.channel]
        * column_dot (state, state_grad, site.channel);
  for (site.first = 0; site.first < site.chunk.length; site.first += SPAN)
    {
      struct strip grads = load_strip (out, p.out, site, 0);
      struct strip terms = load_strip (leaving, p.leaving, site, 0);
      UNROLL_ON_GPU
      for (int t = 0; t < SPAN; t++)
        {
          grads.at[t] += sum;
          sum += terms.at[t];
        }
      store_strip (out, p.out, site, grads);
    }
}
