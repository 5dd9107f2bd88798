/* The delta rule in chunks: all that does not depend on the state, for every
   chunk at once.  With gamma the sum of the chunk's log decays so far,

     M[t,u] = sum over i of k_ti kappa_ui exp (gamma_ti - gamma_ui), u < t
     Q[t,u] = the same with q, u <= t
     Qhat = q exp (gamma)      Kcheck = kappa exp (gamma_last - gamma)
     W = -(I + M)^-1 (k exp (gamma))      U0 = (I + M)^-1 V  */

#include "delta_math.h"
#include "delta_strips.h"

/* LANES channels of a chunk.  Sinks are q and k times the decay from their
   block's start, and sources are kappa times that to their block's end.  */
struct channels
{
  real4 sinks[2][LANES][TILE / 4 + 1], sources[LANES][TILE / 4 + 1];
  real log_decays[LANES][LANES]; /* over each block */
};

FUNCTION void
put_strip (LOCAL real4 *channel, int block, struct strip strip)
{
  UNROLL
  for (int i = 0; i < SPAN / 4; i++)
    channel[block + LANES * i] = pack4 (strip.at + 4 * i);
}

FUNCTION struct strip
get_strip (LOCAL const real4 *channel, int block)
{
  struct strip strip;
  UNROLL
  for (int i = 0; i < SPAN / 4; i++)
    unpack4 (channel[block + LANES * i], strip.at + 4 * i);
  return strip;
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

/* kdn_scan's log decays, for the first TOKENS.  */
FUNCTION struct strip
activated (struct strip retention, real speed, real bias, int tokens)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    {
      real g = -speed * sloped_softplus (retention.at[i] + bias).value;
      retention.at[i] = i >= tokens           ? 0
                        : g < LEAST_LOG_DECAY ? LEAST_LOG_DECAY
                                              : g;
    }
  return retention;
}

FUNCTION struct strip
exponentials (struct strip logs)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    logs.at[i] = exp (logs.at[i]);
  return logs;
}

/* One channel's terms for two tokens of the same block: M below the tile's
   diagonal, and Q, transposed, on and above it.  */
FUNCTION void
add_near_pairs (struct tile *near, struct strip q, struct strip k,
                struct strip kappa, struct strip decays)
{
  UNROLL_ON_GPU
  for (int u = 0; u < SPAN; u++)
    {
      real source = kappa.at[u];
      near->at[u][u] += q.at[u] * source;
      UNROLL_ON_GPU
      for (int t = 0; t < SPAN; t++)
        if (t > u)
          {
            source *= decays.at[t];
            near->at[t][u] += k.at[t] * source;
            near->at[u][t] += q.at[t] * source;
          }
    }
}

/* The pair of blocks that a work-item owns.  Those below the diagonal of the
   work-group's square have M, and those above it Q.  */
struct far_pair
{
  int sink, source;
  bool of_m, exists;
};

FUNCTION struct far_pair
find_far_pair (struct chunk chunk)
{
  int row = own_row (0), column = own_column (0);
  struct far_pair pair
      = { max (row, column), min (row, column), row > column, false };
  pair.exists = row != column && pair.sink * SPAN < chunk.length;
  return pair;
}

FUNCTION void
add_far_pairs (struct tile *far, struct far_pair pair,
               LOCAL const struct channels *staged, int count)
{
  for (int c = 0; c < count; c++)
    {
      real between
          = decay_over (staged->log_decays[c], pair.source + 1, pair.sink);
      struct strip sinks = get_strip (staged->sinks[pair.of_m][c], pair.sink);
      struct strip sources = get_strip (staged->sources[c], pair.source);
      UNROLL_ON_GPU
      for (int t = 0; t < SPAN; t++)
        {
          real sink = sinks.at[t] * between;
          UNROLL
          for (int u = 0; u < SPAN; u++)
            far->at[t][u] += sink * sources.at[u];
        }
    }
}

FUNCTION void
store_far_pairs (GLOBAL real *data, struct smx_view view, struct site site,
                 struct far_pair pair, const struct tile *far)
{
  UNROLL_ON_GPU
  for (int i = 0, t = pair.sink * SPAN; i < SPAN; i++, t++)
    if (t < site.chunk.length)
      {
        UNROLL
        for (int u = 0; u < SPAN; u += 4)
          store_reals4 (data + pair_index (view, site, t, pair.source * SPAN)
                            + u,
                        far->at[i] + u);
      }
}

/* Adds up the tiles of a block's work-items, a row at a time, and writes both
   diagonal blocks whole.  PARTS has a row for each work-item.  */
FUNCTION void
store_near_pairs (GLOBAL real *m, GLOBAL real *q, struct smx_delta_pairs views,
                  struct site site, const struct tile *near,
                  LOCAL real (*parts)[SPAN + 1])
{
  int j = own_column (0), column = site.first + j;
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    {
      BARRIER ();
      UNROLL_ON_GPU
      for (int u = 0; u < SPAN; u++)
        parts[LOCAL_ID][u] = near->at[i][u];
      BARRIER ();
      real sum = 0;
      for (int lane = 0; lane < LANES; lane++)
        sum += parts[LOCAL_ID - j + lane][j % SPAN];
      int row = site.first + i;
      if (j < SPAN && row < site.chunk.length)
        m[pair_index (views.m, site, row, column)] = j < i ? sum : 0;
      if (j < SPAN && column < site.chunk.length)
        q[pair_index (views.q, site, column, row)] = j < i ? 0 : sum;
    }
}

/* M, Q, Qhat, Kcheck, the right-hand side of W, the decay over the chunk and,
   if wanted, each token's.  A work-group owns one head's chunk, and takes
   LANES channels at a time.  A work-item brings one strip, and finds its pairs
   directly.  Between tokens of different blocks, the decay is the product of
   three, none above 1: to the end of the source's block, over the blocks
   between, and from the start of the sink's.  So the rest of M and Q are plain
   products, of which a work-item owns one block.  */
KERNEL_OF_SIZE (delta_prepare, THREADS)
(GLOBAL const int64_t *table, GLOBAL const element *q_in,
 GLOBAL const element *k_in, GLOBAL const real *q_factor,
 GLOBAL const real *k_factor, GLOBAL const void *kappa_in,
 GLOBAL const void *beta, GLOBAL const void *log_decay,
 GLOBAL const real *a_log, GLOBAL const real *dt_bias, GLOBAL real *m_pairs,
 GLOBAL real *q_pairs, GLOBAL real *q_hat, GLOBAL real *w,
 GLOBAL real *k_check, GLOBAL real *token_decays, GLOBAL real *chunk_decays,
 struct smx_delta_prepare_params p)
{
  LOCAL_ARRAY struct channels staged;
  LOCAL_ARRAY real parts[THREADS][SPAN + 1];
  int block = own_row (0), lane = own_column (0), K = (int)p.shape.K;
  int64_t index = GROUP_ID, head = peel (&index, p.shape.H);
  struct site site = { find_chunk (p.shape.chunks, table, index), head,
                       block * SPAN, lane, K };
  struct sources in
      = { q_in,     k_in, q_factor,  k_factor,
          kappa_in, beta, p.vectors, quotient (head, p.shape.group_heads) };
  struct far_pair pair = find_far_pair (site.chunk);
  real speed = p.a_log.dtype ? decay_speed (a_log[AT1 (p.a_log, head)]) : 0;
  chunk_decays
      += chunk_decays_at (p.chunk_decays_offset, p.shape, index, head);

  struct tile near, far;
  clear_tile (&near);
  clear_tile (&far);
  int first = 0;
  do
    {
      site.channel = first + lane;
      struct strip logs = load_either_strip (log_decay, p.log_decay, site);
      struct strip q = load_q (in, site), k = load_k (in, site);
      struct strip kappa = load_kappa (in, site);
      if (p.a_log.dtype && tokens_at (site) > 0)
        logs = activated (logs, speed,
                          dt_bias[AT2 (p.dt_bias, head, site.channel)],
                          tokens_at (site));
      struct strip decays = exponentials (logs);
      if (p.decays.dtype)
        store_strip (token_decays, p.decays, site, decays);
      if (tokens_at (site) > 0)
        add_near_pairs (&near, q, k, kappa, decays);

      real rising = 1, falling = 1;
      struct strip from_start = decays_from_start (decays, &rising);
      q = times (q, from_start);
      k = times (k, from_start);
      kappa = times (kappa, decays_to_end (decays, &falling));
      BARRIER ();
      put_strip (staged.sinks[0][lane], block, q);
      put_strip (staged.sinks[1][lane], block, k);
      put_strip (staged.sources[lane], block, kappa);
      staged.log_decays[lane][block] = add_dot (0, logs, strip_of (1));
      BARRIER ();

      real before = decay_over (staged.log_decays[lane], 0, block);
      real after = decay_over (staged.log_decays[lane], block + 1, LANES);
      store_strip (q_hat, p.q_hat, site, times (q, strip_of (before)));
      store_strip (w, p.w, site, times (k, strip_of (-before)));
      store_strip (k_check, p.k_check, site, times (kappa, strip_of (after)));
      if (block == 0 && site.channel < K)
        chunk_decays[site.channel]
            = decay_over (staged.log_decays[lane], 0, LANES);
      if (pair.exists)
        add_far_pairs (&far, pair, &staged, min (K - first, LANES));
    }
  while ((first += LANES) < K);

  if (pair.exists && pair.of_m)
    store_far_pairs (m_pairs, p.pairs.m, site, pair, &far);
  else if (pair.exists)
    store_far_pairs (q_pairs, p.pairs.q, site, pair, &far);
  store_near_pairs (m_pairs, q_pairs, p.pairs, site, &near, parts);
}
