/* The delta rule on matrix units, first stage: the WY representation and the
   UT transform, for each sub-chunk of 16 tokens.  With gamma, M and Q as in
   wy.cl, but over the sub-chunk, and T = (I + M)^-1,

       Qhat = q exp (gamma)                       Khat = k exp (gamma)
       Kcheck = kappa exp (gamma_last - gamma)
       Kbar = T^T Kcheck                          P = Q T

   This stage is plain f32 arithmetic.  The decay between two tokens is a
   running product, so it may be of any strength.

   A work-group owns one head's sub-chunk, and a work-item one channel.  */

#if TYPE == 2 || (TYPE != 1 && !defined __CUDACC__)

#include "cl/delta_rule/sub_chunk.h"

/* For M and Q, a work-item takes the columns u and u + HALF, for one of SLICES
   shares of the channels.  Of the second it needs only the lower rows.  */
#define HALF (SPAN / 2)
#define SLICES (CHANNELS / HALF)
#define OWN_ENTRIES (SPAN + HALF)

/* The extra slots spread the rows over the banks.  */
struct token_vector
{
  real4 at[CHANNELS / 4 + 1];
};

union wy_space
{
  struct
  {
    struct token_vector q[SPAN], k[SPAN], kappa[SPAN], decays[SPAN];
  } vectors;
  real parts[2 * OWN_ENTRIES][HALF][SLICES + 4];
};

FUNCTION void
put_channel (LOCAL struct token_vector *to, struct column entries)
{
  EACH (t, SPAN)
    ((LOCAL real *)to[t].at)[LOCAL_ID] = entries.at[t];
}

/* Adds four channels' terms to the work-item's entries of Q and then of M.
   Those above the diagonal mean nothing.  */
FUNCTION void
add_channels (real *sums, LOCAL const union wy_space *space, int four)
{
  int u = LOCAL_ID % HALF;
  real decayed[2][4];
  EACH (side, 2)
    unpack4 (space->vectors.kappa[u + HALF * side].at[four], decayed[side]);
  EACH (t, SPAN)
    {
      real q[4], k[4], decays[4];
      unpack4 (space->vectors.q[t].at[four], q);
      unpack4 (space->vectors.k[t].at[four], k);
      unpack4 (space->vectors.decays[t].at[four], decays);
      EACH (side, 2)
        if (t >= HALF * side)
          EACH (i, 4)
            {
              if (t > u + HALF * side)
                decayed[side][i] *= decays[i];
              sums[t + HALF * side] += q[i] * decayed[side][i];
              sums[OWN_ENTRIES + t + HALF * side] += k[i] * decayed[side][i];
            }
    }
}

/* From the vectors in SPACE, the lower triangles of Q and M.  */
FUNCTION void
find_scores (LOCAL real (*scores)[SPAN][SPAN], LOCAL union wy_space *space,
             int channels)
{
  real sums[2 * OWN_ENTRIES];
  EACH (i, 2 * OWN_ENTRIES)
    sums[i] = 0;
  for (int four = LOCAL_ID / HALF; 4 * four < channels; four += SLICES)
    add_channels (sums, space, four);
  BARRIER ();
  EACH (i, 2 * OWN_ENTRIES)
    space->parts[i][LOCAL_ID % HALF][LOCAL_ID / HALF] = sums[i];
  BARRIER ();
  EACH (round, 2 * OWN_ENTRIES / SLICES)
    {
      int i = SLICES * round + LOCAL_ID / HALF, u = LOCAL_ID % HALF;
      int t = i % OWN_ENTRIES, shift = t < SPAN ? 0 : HALF;
      scores[i / OWN_ENTRIES][t - shift][u + shift]
          = sum_run (space->parts[i][u], SLICES);
    }
  BARRIER ();
}

/* T^T X, by substitution.  X is zero after LAST, and those rows of M are
   skipped, so that not even a NaN comes from a later token.  */
FUNCTION struct column
substitute_back (struct column x, LOCAL const real (*m)[SPAN], int last)
{
  EACH (step, SPAN - 1)
    {
      int t = SPAN - 1 - step;
      struct column row = local_column (m[t]);
      EACH (u, SPAN - 1)
        if (u < t && t <= last)
          x.at[u] -= row.at[u] * x.at[t];
    }
  return x;
}

/* The first work-items each find a row of P, and the next a row of T.  */
FUNCTION void
store_p_and_t (struct matrix to, LOCAL const real (*scores)[SPAN][SPAN])
{
  int t = LOCAL_ID % SPAN, side = LOCAL_ID / SPAN;
  if (side >= 2 || t >= to.rows)
    return;
  struct column row;
  EACH (u, SPAN)
    row.at[u] = u > t ? 0 : side ? u == t : scores[0][t][u];
  row = substitute_back (row, scores[1], t);
  EACH (i, SPAN / 4)
    store_reals4 ((GLOBAL real *)entry_at (to, t, SPAN * side + 4 * i),
                  row.at + 4 * i);
}

KERNEL_OF_SIZE (delta_mma_wy, CHANNELS)
(GLOBAL const int64_t *table, GLOBAL const element *q_in,
 GLOBAL const element *k_in, GLOBAL const real *q_factor,
 GLOBAL const real *k_factor, GLOBAL const void *kappa_in,
 GLOBAL const void *beta, GLOBAL const void *log_decay,
 GLOBAL const real *a_log, GLOBAL const real *dt_bias, GLOBAL real *q_hat,
 GLOBAL real *minus_k_hat, GLOBAL real *k_bar, GLOBAL real *k_check,
 GLOBAL real *p_and_t, GLOBAL real *sub_chunk_decays,
 struct smx_delta_mma_wy_params p)
{
  LOCAL_ARRAY union wy_space space;
  LOCAL_ARRAY real scores[2][SPAN][SPAN];
  LOCAL_ARRAY struct token_factors factors;
  struct place place = find_sub_chunk (p.shape, table, GROUP_ID);
  if (place.first >= place.chunk.length)
    return;
  struct inputs in = { q_in,      k_in,
                       q_factor,  k_factor,
                       kappa_in,  beta,
                       p.vectors, quotient (place.head, p.shape.group_heads) };
  struct decay_inputs decay = { log_decay, a_log, dt_bias, p.log_decays };
  struct channel c = load_channel (in, decay, place, &factors);
  struct column decays = exponentials (c.log_decays);
  put_channel (space.vectors.q, c.q);
  put_channel (space.vectors.k, c.k);
  put_channel (space.vectors.kappa, c.kappa);
  put_channel (space.vectors.decays, decays);

  real rising = 1, falling = 1;
  struct column from_start = decays_from_start (decays, &rising);
  store_channel (q_hat, p.out.q_hat, p.shape, place, times (c.q, from_start));
  store_channel (minus_k_hat, p.out.minus_k_hat, p.shape, place,
                 times (times (c.k, from_start), column_of (-1)));
  struct column kappa = times (c.kappa, decays_to_end (decays, &falling));
  if (p.backward)
    store_channel (k_check, p.out.k_check, p.shape, place, kappa);
  if (place.channel < place.channels)
    sub_chunk_decays[p.out.decays + GROUP_ID * p.shape.K + place.channel]
        = exp (add_dot (0, c.log_decays, column_of (1)));
  BARRIER ();

  find_scores (scores, &space, place.channels);
  store_channel (k_bar, p.out.k_bar, p.shape, place,
                 substitute_back (kappa, scores[1], SPAN - 1));
  store_p_and_t (from_row (head_rows (p_and_t, p.out.p_and_t, p.shape,
                                      place.chunk, place.head, 2 * SPAN),
                           place.first),
                 scores);
}

#endif
