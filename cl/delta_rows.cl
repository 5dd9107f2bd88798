/* What the delta family does to whole rows of q and k: their norms before the
   memory, and their gradients after it.  A team of work-items owns one token
   of one group, and takes four channels each at a time.  */

#define VARIANTS 2

#include "delta_math.h"
#include "quads.h"

#include "delta_family.h"

/* Of a row of partial sums.  The padding spreads the rows over the banks.  */
#define PITCH (SMX_DELTA_ROW_THREADS + 4)

struct team
{
  int64_t row, batch, t, group;
  int64_t channels; /* 0 past the last row */
  int lane, lanes;
};

FUNCTION struct team
find_team (struct smx_delta_row_params p)
{
  struct team team;
  team.lanes = 1 << p.lane_bits;
  team.lane = LOCAL_ID & (team.lanes - 1);
  team.batch = team.row = GLOBAL_ID >> p.lane_bits;
  team.group = peel (&team.batch, p.G);
  team.t = peel (&team.batch, p.T);
  team.channels = team.row < p.rows ? p.K : 0;
  return team;
}

FUNCTION struct quad
load_row (GLOBAL const element *data, struct smx_view view, struct team team,
          int64_t channel)
{
  return load_quad (data,
                    AT3 (view, team.batch, team.t, team.group)
                        + channel * (ALIGNED ? 1 : view.stride[3]),
                    view.stride[3], team.channels - channel);
}

/* To a tensor of either type, whose third index is HEAD, unless it is
   absent.  */
FUNCTION void
store_row (GLOBAL void *data, struct smx_view view, struct team team,
           int64_t head, int64_t channel, struct quad quad)
{
  int64_t index = AT3 (view, team.batch, team.t, head)
                  + channel * (ALIGNED ? 1 : view.stride[3]);
  int64_t left = team.channels - channel;
  if (view.dtype == TYPE)
    store_quad ((GLOBAL element *)data, index, view.stride[3], left, quad);
  else if (IS_16_BIT && view.dtype)
    store_wide_quad ((GLOBAL real *)data, index, view.stride[3], left, quad);
}

FUNCTION real
add_dot (real sum, struct quad a, struct quad b)
{
  UNROLL
  for (int i = 0; i < 4; i++)
    sum += a.at[i] * b.at[i];
  return sum;
}

/* The factors that normalise q and k.  */
KERNEL (delta_norms)
(GLOBAL const element *q, GLOBAL const element *k, GLOBAL real *q_factor,
 GLOBAL real *k_factor, struct smx_delta_row_params p)
{
  LOCAL_ARRAY real parts[2][PITCH];
  struct team team = find_team (p);
  real q_squares = 0, k_squares = 0;
  for (int64_t c = 4 * team.lane; c < team.channels; c += 4 * team.lanes)
    {
      struct quad query = load_row (q, p.q, team, c);
      struct quad key = load_row (k, p.k, team, c);
      q_squares = add_dot (q_squares, query, query);
      k_squares = add_dot (k_squares, key, key);
    }
  parts[0][LOCAL_ID] = q_squares;
  parts[1][LOCAL_ID] = k_squares;
  BARRIER ();
  if (team.lane >= 2 || !team.channels)
    return;
  real factor = norm_factor (
      sum_run (parts[team.lane] + LOCAL_ID - team.lane, team.lanes),
      real_of (p.eps));
  if (team.lane == 0)
    q_factor[p.q_factor + team.row] = factor;
  else
    k_factor[p.k_factor + team.row] = factor;
}

/* The memory's gradients for four channels of one head.  Those that no wanted
   gradient needs are zero.  */
struct brought
{
  struct quad q, k, kappa, decay;
};

struct memory
{
  GLOBAL const real *q, *k, *kappa, *decay;
};

FUNCTION struct brought
load_brought (struct smx_delta_row_grad_params g, struct memory from,
              struct team team, int64_t member, int64_t channel)
{
  int64_t index = (team.row * g.group_heads + member) * g.rows.K + channel;
  int64_t left = team.channels - channel;
  struct brought brought;
  brought.q = brought.k = brought.kappa = brought.decay = quad_of (0);
  if (g.q_grad.dtype)
    brought.q = load_wide_quad (from.q, g.memory_q + index, 1, left);
  if (g.k_grad.dtype)
    brought.k = load_wide_quad (from.k, g.memory_k + index, 1, left);
  if (g.kappa_grad.dtype || g.beta.dtype)
    brought.kappa
        = load_wide_quad (from.kappa, g.memory_kappa + index, 1, left);
  if (g.decay_grad.dtype || g.head_decay_grad.dtype)
    brought.decay
        = load_wide_quad (from.decay, g.memory_decay + index, 1, left);
  return brought;
}

FUNCTION real
load_beta (struct smx_delta_row_grad_params g, GLOBAL const void *beta,
           struct team team, int64_t head)
{
  if (!g.beta.dtype || !team.channels)
    return 0;
  return load_either (beta, g.beta.dtype,
                      AT3 (g.beta, team.batch, team.t, head));
}

/* A head's sums over the channels, one for each of a team's first lanes.  */
enum
{
  Q_ALONG,     /* dq q, with q as it was given */
  K_ALONG,     /* dk k */
  KAPPA_ALONG, /* dkappa k */
  DECAY_SUM
};

/* Takes four channels of a row's gradient back through its norm.  */
FUNCTION struct quad
through_norm (struct smx_delta_row_params p, struct quad grad,
              struct quad given, real along, real factor)
{
  UNROLL
  for (int i = 0; i < 4; i++)
    grad.at[i] = norm_grad (grad.at[i], given.at[i] * factor, along * factor,
                            factor, real_of (p.eps), p.K);
  return grad;
}

/* From the memory's gradients to delta_scan's, and to kdn_scan's of q.  The
   team first finishes what belongs to each of the group's heads.  Then it
   adds up the heads' gradients of q and k, which the cache still has, and
   takes them through the norms.  */
KERNEL (delta_row_grads)
(GLOBAL const element *q, GLOBAL const element *k, GLOBAL element *q_grad,
 GLOBAL element *k_grad, GLOBAL void *kappa_grad, GLOBAL void *decay_grad,
 GLOBAL const real *memory_q, GLOBAL const real *memory_k,
 GLOBAL const real *memory_kappa, GLOBAL const real *memory_decay,
 GLOBAL const real *q_factors, GLOBAL const real *k_factors,
 GLOBAL const void *beta, GLOBAL void *beta_grad, GLOBAL void *head_decay_grad,
 struct smx_delta_row_grad_params g)
{
  LOCAL_ARRAY real parts[4][PITCH];
  LOCAL_ARRAY real totals[SMX_DELTA_ROW_THREADS];
  struct smx_delta_row_params p = g.rows;
  struct memory from = { memory_q, memory_k, memory_kappa, memory_decay };
  struct team team = find_team (p);
  int leader = LOCAL_ID - team.lane;
  bool normalised = p.normalised && team.channels;
  real q_factor = normalised ? q_factors[p.q_factor + team.row] : 1;
  real k_factor = normalised ? k_factors[p.k_factor + team.row] : 1;
  real q_along = 0, k_along = 0;
  for (int64_t member = 0; member < g.group_heads; member++)
    {
      int64_t head = team.group * g.group_heads + member;
      real sums[4] = { 0, 0, 0, 0 };
      for (int64_t c = 4 * team.lane; c < team.channels; c += 4 * team.lanes)
        {
          struct brought brought = load_brought (g, from, team, member, c);
          struct quad query = load_row (q, p.q, team, c), key = quad_of (0);
          if (p.k.dtype)
            key = load_row (k, p.k, team, c);
          sums[Q_ALONG] = add_dot (sums[Q_ALONG], brought.q, query);
          sums[K_ALONG] = add_dot (sums[K_ALONG], brought.k, key);
          sums[KAPPA_ALONG] = add_dot (sums[KAPPA_ALONG], brought.kappa, key);
          sums[DECAY_SUM]
              = add_dot (sums[DECAY_SUM], brought.decay, quad_of (1));
          store_row (kappa_grad, g.kappa_grad, team, head, c, brought.kappa);
          store_row (decay_grad, g.decay_grad, team, head, c, brought.decay);
        }
      real weight = load_beta (g, beta, team, head);
      UNROLL
      for (int n = 0; n < 4; n++)
        parts[n][LOCAL_ID] = sums[n];
      BARRIER ();
      if (team.lane < 4)
        totals[LOCAL_ID] = sum_run (parts[team.lane] + leader, team.lanes);
      BARRIER ();
      LOCAL const real *total = totals + leader;
      q_along += total[Q_ALONG];
      k_along += total[K_ALONG];
      if (g.beta.dtype)
        k_along += weight * total[KAPPA_ALONG];
      bool leads = team.lane == 0 && team.channels;
      if (leads && g.beta_grad.dtype)
        store_either (beta_grad, g.beta_grad.dtype,
                      AT3 (g.beta_grad, team.batch, team.t, head),
                      k_factor * total[KAPPA_ALONG]);
      if (leads && g.head_decay_grad.dtype)
        store_either (head_decay_grad, g.head_decay_grad.dtype,
                      AT3 (g.head_decay_grad, team.batch, team.t, head),
                      total[DECAY_SUM]);
    }

  real scale = real_of (g.scale);
  for (int64_t c = 4 * team.lane; c < team.channels; c += 4 * team.lanes)
    {
      struct quad q_sum = quad_of (0), k_sum = quad_of (0);
      for (int64_t member = 0; member < g.group_heads; member++)
        {
          struct brought brought = load_brought (g, from, team, member, c);
          real weight
              = load_beta (g, beta, team, team.group * g.group_heads + member);
          q_sum = add_product (q_sum, brought.q, quad_of (scale));
          k_sum = add_product (k_sum, brought.k, quad_of (1));
          if (g.beta.dtype)
            k_sum = add_product (k_sum, brought.kappa, quad_of (weight));
        }
      if (normalised)
        q_sum = through_norm (p, q_sum, load_row (q, p.q, team, c),
                              scale * q_along, q_factor);
      if (normalised && p.k.dtype)
        k_sum = through_norm (p, k_sum, load_row (k, p.k, team, c), k_along,
                              k_factor);
      store_row (q_grad, g.q_grad, team, team.group, c, q_sum);
      store_row (k_grad, g.k_grad, team, team.group, c, k_sum);
    }
}
