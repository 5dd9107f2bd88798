/* The delta rule in chunks, first stage: the operands of each chunk's WY
   representation, for all chunks in parallel.  kappa is the gain, beta k in
   Gated DeltaNet.  With gamma the cumulative sum of the chunk's log decays,
   for each channel i,

       M[t,u] = sum over i of k_ti kappa_ui exp (gamma_ti - gamma_ui),  u < t
       Q[t,u] = the same with q,                                       u <= t
       Qhat = q exp (gamma)         Kcheck = kappa exp (gamma_last - gamma)
       W = -(I + M)^-1 (k exp (gamma))         U0 = (I + M)^-1 V

   ut_transform.cl applies (I + M)^-1.  The results are dense,
   [B,T,H,columns].  */

#include "cl/delta_rule/chunk.h"

/* LANES channels of a chunk: q and k times the decay from their block's start,
   and kappa times that to its block's end.  */
struct channels
{
  real4 qk[2][LANES][TILE / 4 + 1], kappas[LANES][TILE / 4 + 1];
  real log_decays[LANES][LANES]; /* over each block */
};

FUNCTION void
put_column (LOCAL real4 *channel, int block, struct column entries)
{
  UNROLL
  for (int i = 0; i < SPAN / 4; i++)
    channel[block + LANES * i] = pack4 (entries.at + 4 * i);
}

FUNCTION struct column
get_column (LOCAL const real4 *channel, int block)
{
  struct column entries;
  UNROLL
  for (int i = 0; i < SPAN / 4; i++)
    unpack4 (channel[block + LANES * i], entries.at + 4 * i);
  return entries;
}

/* Over the blocks [FIRST, END).  Summing the segment itself keeps small terms
   after a huge one.  */
FUNCTION real
decay_over (LOCAL const real *log_decays, int first, int end)
{
  real sum = 0;
  UNROLL_ON_GPU
  for (int block = 0; block < LANES; block++)
    {
      real term = log_decays[block];
      sum += block >= first && block < end ? term : 0;
    }
  return exp (sum);
}

/* One channel's terms for two tokens of the same block: M below the tile's
   diagonal, and Q, transposed, on and above it.  */
FUNCTION void
add_diagonal_block (struct tile *diagonal, struct column q, struct column k,
                    struct column kappa, struct column decays)
{
  UNROLL_ON_GPU
  for (int u = 0; u < SPAN; u++)
    {
      real decayed_kappa = kappa.at[u];
      diagonal->at[u][u] += q.at[u] * decayed_kappa;
      UNROLL_ON_GPU
      for (int t = 0; t < SPAN; t++)
        if (t > u)
          {
            decayed_kappa *= decays.at[t];
            diagonal->at[t][u] += k.at[t] * decayed_kappa;
            diagonal->at[u][t] += q.at[t] * decayed_kappa;
          }
    }
}

/* The pair of blocks that a work-item owns.  Those below the diagonal of the
   work-group's square have M, and those above it Q.  */
struct block_pair
{
  int t_block, u_block;
  bool of_m, exists;
};

FUNCTION struct block_pair
find_block_pair (struct chunk chunk)
{
  int row = own_row (0), column = own_column (0);
  struct block_pair pair
      = { max (row, column), min (row, column), row > column, false };
  pair.exists = row != column && pair.t_block * SPAN < chunk.length;
  return pair;
}

FUNCTION void
add_off_diagonal_block (struct tile *off_diagonal, struct block_pair pair,
                        LOCAL const struct channels *staged, int count)
{
  for (int c = 0; c < count; c++)
    {
      real between
          = decay_over (staged->log_decays[c], pair.u_block + 1, pair.t_block);
      struct column qk = get_column (staged->qk[pair.of_m][c], pair.t_block);
      struct column kappas = get_column (staged->kappas[c], pair.u_block);
      UNROLL_ON_GPU
      for (int t = 0; t < SPAN; t++)
        {
          real factor = qk.at[t] * between;
          UNROLL
          for (int u = 0; u < SPAN; u++)
            off_diagonal->at[t][u] += factor * kappas.at[u];
        }
    }
}

FUNCTION void
store_off_diagonal_block (GLOBAL real *data, struct smx_view view,
                          struct place place, struct block_pair pair,
                          const struct tile *off_diagonal)
{
  UNROLL_ON_GPU
  for (int i = 0, t = pair.t_block * SPAN; i < SPAN; i++, t++)
    if (t < place.chunk.length)
      {
        UNROLL
        for (int u = 0; u < SPAN; u += 4)
          store_reals4 (
              data + matrix_index (view, place, t, pair.u_block * SPAN) + u,
              off_diagonal->at[i] + u);
      }
}

/* Adds up the tiles of a block's work-items, a row at a time, and writes both
   diagonal blocks whole.  PARTS has a row for each work-item.  */
FUNCTION void
store_diagonal_blocks (GLOBAL real *m, GLOBAL real *q,
                       struct smx_delta_matrices views, struct place place,
                       const struct tile *diagonal,
                       LOCAL real (*parts)[SPAN + 1])
{
  int j = own_column (0), column = place.first + j;
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    {
      BARRIER ();
      UNROLL_ON_GPU
      for (int u = 0; u < SPAN; u++)
        parts[LOCAL_ID][u] = diagonal->at[i][u];
      BARRIER ();
      real sum = 0;
      for (int lane = 0; lane < LANES; lane++)
        sum += parts[LOCAL_ID - j + lane][j % SPAN];
      int row = place.first + i;
      if (j < SPAN && row < place.chunk.length)
        m[matrix_index (views.m, place, row, column)] = j < i ? sum : 0;
      if (j < SPAN && column < place.chunk.length)
        q[matrix_index (views.q, place, column, row)] = j < i ? 0 : sum;
    }
}

/* M, Q, Qhat, Kcheck, the right-hand side of W, the decay over the chunk and,
   if wanted, each token's.  A work-group owns one head's chunk, and takes
   LANES channels at a time.  A work-item loads one column, and finds its terms
   of the diagonal blocks of M and Q directly.  Between tokens of different
   blocks, the decay is the product of three, none above 1: to the end of u's
   block, over the blocks between, and from the start of t's.  So the rest of M
   and Q are plain products, of which a work-item owns one block.  */
KERNEL_OF_SIZE (delta_wy, THREADS)
(GLOBAL const int64_t *table, GLOBAL const element *q_in,
 GLOBAL const element *k_in, GLOBAL const real *q_factor,
 GLOBAL const real *k_factor, GLOBAL const void *kappa_in,
 GLOBAL const void *beta, GLOBAL const void *log_decay,
 GLOBAL const real *a_log, GLOBAL const real *dt_bias, GLOBAL real *m_matrix,
 GLOBAL real *q_matrix, GLOBAL real *q_hat, GLOBAL real *w,
 GLOBAL real *k_check, GLOBAL real *token_decays, GLOBAL real *chunk_decays,
 struct smx_delta_wy_params p)
{
  LOCAL_ARRAY struct channels staged;
  LOCAL_ARRAY real parts[THREADS][SPAN + 1];
  int block = own_row (0), lane = own_column (0), K = (int)p.shape.K;
  int64_t index = GROUP_ID, head = peel (&index, p.shape.H);
  struct place place = { find_chunk (p.shape.chunks, table, index), head,
                         block * SPAN, lane, K };
  struct inputs in
      = { q_in,     k_in, q_factor,  k_factor,
          kappa_in, beta, p.vectors, quotient (head, p.shape.group_heads) };
  struct decay_inputs decay = { log_decay, a_log, dt_bias, p.log_decays };
  struct block_pair pair = find_block_pair (place.chunk);
  chunk_decays
      += chunk_decays_at (p.chunk_decays_offset, p.shape, index, head);

  struct tile diagonal, off_diagonal;
  clear_tile (&diagonal);
  clear_tile (&off_diagonal);
  int first = 0;
  do
    {
      place.channel = first + lane;
      struct column logs
          = load_either_column (log_decay, p.log_decays.log_decay, place);
      struct column q = load_q (in, place), k = load_k (in, place);
      struct column kappa = load_kappa (in, place);
      logs = activated (logs, decay, place);
      struct column decays = exponentials (logs);
      if (p.decays.dtype)
        store_column (token_decays, p.decays, place, decays);
      if (tokens_at (place) > 0)
        add_diagonal_block (&diagonal, q, k, kappa, decays);

      real rising = 1, falling = 1;
      struct column from_start = decays_from_start (decays, &rising);
      q = times (q, from_start);
      k = times (k, from_start);
      kappa = times (kappa, decays_to_end (decays, &falling));
      BARRIER ();
      put_column (staged.qk[0][lane], block, q);
      put_column (staged.qk[1][lane], block, k);
      put_column (staged.kappas[lane], block, kappa);
      staged.log_decays[lane][block] = add_dot (0, logs, column_of (1));
      BARRIER ();

      real before = decay_over (staged.log_decays[lane], 0, block);
      real after = decay_over (staged.log_decays[lane], block + 1, LANES);
      store_column (q_hat, p.q_hat, place, times (q, column_of (before)));
      store_column (w, p.w, place, times (k, column_of (-before)));
      store_column (k_check, p.k_check, place,
                    times (kappa, column_of (after)));
      if (block == 0 && place.channel < K)
        chunk_decays[place.channel]
            = decay_over (staged.log_decays[lane], 0, LANES);
      if (pair.exists)
        add_off_diagonal_block (&off_diagonal, pair, &staged,
                                min (K - first, LANES));
    }
  while ((first += LANES) < K);

  if (pair.exists && pair.of_m)
    store_off_diagonal_block (m_matrix, p.matrices.m, place, pair,
                              &off_diagonal);
  else if (pair.exists)
    store_off_diagonal_block (q_matrix, p.matrices.q, place, pair,
                              &off_diagonal);
  store_diagonal_blocks (m_matrix, q_matrix, p.matrices, place, &diagonal,
                         parts);
}
