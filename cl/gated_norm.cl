/* gated_norm: y = u r weight, where u = x f (z), r = 1 / sqrt (mean (v^2) +
   eps), and v is u with gate_first, or else x.  A team of work-items shares
   one group of one token, four channels each at a time, and reads it twice;
   the cache serves the second.  A work-group holds one team or several.  */

#define VARIANTS 2

#include "quads.h"

#include "gated_norm.h"

#define LEADERS 16

struct sum_space
{
  real parts[SMX_MAX_GROUP_SIZE], leaders[SMX_MAX_GROUP_SIZE];
};

/* Every work-item calls this, and gets its team's sum.  */
FUNCTION real
team_sum (real value, int lanes, LOCAL struct sum_space *space)
{
  int lane = LOCAL_ID & (lanes - 1), team = LOCAL_ID - lane;
  space->parts[LOCAL_ID] = value;
  BARRIER ();
  if (lane < LEADERS)
    for (int other = lane + LEADERS; other < lanes; other += LEADERS)
      value += space->parts[team + other];
  space->leaders[LOCAL_ID] = value;
  BARRIER ();
  real sum = 0;
  for (int other = 0; other < lanes && other < LEADERS; other++)
    sum += space->leaders[team + other];
  return sum;
}

struct place
{
  int64_t batch, t, group;
  int64_t first, end; /* within the group; END is 0 past the last token */
};

/* Sets all that does not depend on the token, and returns what else
   GLOBAL_ID counts.  */
FUNCTION int64_t
find_group (struct place *at, struct smx_gated_norm_params p)
{
  int64_t rest = GLOBAL_ID;
  at->first = 4 * peel (&rest, p.lanes);
  at->group = peel (&rest, p.groups);
  return rest;
}

FUNCTION void
find_token (struct place *at, struct smx_gated_norm_params p, int64_t token)
{
  at->end = token < p.tokens ? p.width : 0;
  at->batch = token;
  at->t = peel (&at->batch, p.T);
}

FUNCTION int64_t
index_of (struct smx_view view, struct smx_gated_norm_params p,
          struct place at, int64_t k)
{
  return AT3 (view, at.batch, at.t, at.group * p.width + k);
}

FUNCTION struct quad
load_channels (GLOBAL const element *data, struct smx_view view,
               struct smx_gated_norm_params p, struct place at, int64_t k)
{
  return load_quad (data, index_of (view, p, at, k), view.stride[2],
                    p.width - k);
}

FUNCTION void
store_channels (GLOBAL element *data, struct smx_view view,
                struct smx_gated_norm_params p, struct place at, int64_t k,
                struct quad values)
{
  if (view.dtype)
    store_quad (data, index_of (view, p, at, k), view.stride[2], p.width - k,
                values);
}

FUNCTION struct quad
load_weights (GLOBAL const real *weight, struct smx_gated_norm_params p,
              struct place at, int64_t k)
{
  return load_wide_quad (weight, AT1 (p.weight, at.group * p.weight_step + k),
                         p.weight.stride[0], p.width - k);
}

/* f (z), and its slope.  */
struct gate
{
  real value, slope;
};

FUNCTION struct gate
gate_of (struct smx_gated_norm_params p, real z)
{
  struct gate gate = { 1, 0 };
  if (p.gated)
    {
      real s = sigmoid (z);
      gate.value = p.silu ? z * s : s;
      gate.slope = p.silu ? s * (1 + z * (1 - s)) : s * (1 - s);
    }
  return gate;
}

FUNCTION real
scale_of (struct smx_gated_norm_params p, real squares)
{
  return 1 / sqrt (squares / (real)p.width + real_of (p.eps));
}

KERNEL (gated_norm_outputs)
(GLOBAL const element *RESTRICT x, GLOBAL const element *RESTRICT z,
 GLOBAL const real *RESTRICT weight, GLOBAL element *RESTRICT y,
 struct smx_gated_norm_params p)
{
  LOCAL_ARRAY struct sum_space space;
  struct place at;
  int64_t token = find_group (&at, p);
  find_token (&at, p, token);
  real squares = 0;
  for (int64_t k = at.first; k < at.end; k += 4 * p.lanes)
    {
      struct quad v = load_channels (x, p.x, p, at, k);
      struct quad gates = load_channels (z, p.z, p, at, k);
      UNROLL
      for (int i = 0; i < 4; i++)
        if (p.gate_first)
          v.at[i] *= gate_of (p, gates.at[i]).value;
      UNROLL
      for (int i = 0; i < 4; i++)
        squares += v.at[i] * v.at[i];
    }
  real r = scale_of (p, team_sum (squares, (int)p.lanes, &space));
  for (int64_t k = at.first; k < at.end; k += 4 * p.lanes)
    {
      struct quad out = load_channels (x, p.x, p, at, k);
      struct quad gates = load_channels (z, p.z, p, at, k);
      struct quad weights = load_weights (weight, p, at, k);
      UNROLL
      for (int i = 0; i < 4; i++)
        out.at[i]
            = out.at[i] * gate_of (p, gates.at[i]).value * r * weights.at[i];
      store_channels (y, p.y, p, at, k, out);
    }
}

struct sources
{
  GLOBAL const element *x, *z, *dy;
  GLOBAL const real *weight;
};

struct channels
{
  struct quad x, z, dy, weight;
};

FUNCTION struct channels
load_sources (struct sources from, struct smx_gated_norm_params p,
              struct place at, int64_t k)
{
  struct channels in = { load_channels (from.x, p.x, p, at, k),
                         load_channels (from.z, p.z, p, at, k),
                         load_channels (from.dy, p.y, p, at, k),
                         load_weights (from.weight, p, at, k) };
  return in;
}

/* This work-item's parts of the sums of v^2 and of dy weight u.  */
FUNCTION void
sum_channels (struct sources from, struct smx_gated_norm_params p,
              struct place at, real *squares, real *dot)
{
  for (int64_t k = at.first; k < at.end; k += 4 * p.lanes)
    {
      struct channels in = load_sources (from, p, at, k);
      UNROLL
      for (int i = 0; i < 4; i++)
        {
          real u = in.x.at[i] * gate_of (p, in.z.at[i]).value;
          real v = p.gate_first ? u : in.x.at[i];
          *squares += v * v;
          *dot += in.dy.at[i] * in.weight.at[i] * u;
        }
    }
}

/* The output gives u the gradient dy weight r, and r gives v the gradient
   -v r^2 mean (dy y).  A team owns one group of a block of tokens, and adds
   up the block's terms of the weight's gradient, dy u r.  */
KERNEL (gated_norm_grads)
(GLOBAL const element *RESTRICT x, GLOBAL const element *RESTRICT z,
 GLOBAL const real *RESTRICT weight, GLOBAL const element *RESTRICT dy,
 GLOBAL element *RESTRICT dx, GLOBAL element *RESTRICT dz,
 GLOBAL real *RESTRICT weight_terms, struct smx_gated_norm_params p)
{
  LOCAL_ARRAY struct sum_space space;
  struct sources from = { x, z, dy, weight };
  struct place at;
  int64_t block = find_group (&at, p), done = 0;
  int64_t terms_row = AT2 (p.weight_terms, block, at.group * p.width);
  do
    {
      find_token (&at, p, block * p.block_tokens + done);
      real squares = 0, dot = 0;
      sum_channels (from, p, at, &squares, &dot);
      real r = scale_of (p, team_sum (squares, (int)p.lanes, &space));
      real mean = team_sum (dot, (int)p.lanes, &space) * r / (real)p.width;
      for (int64_t k = at.first; k < at.end; k += 4 * p.lanes)
        {
          struct channels in = load_sources (from, p, at, k);
          struct quad x_grad, z_grad, terms = quad_of (0);
          if (done > 0 && p.weight_terms.dtype)
            terms
                = load_wide_quad (weight_terms, terms_row + k, 1, p.width - k);
          UNROLL
          for (int i = 0; i < 4; i++)
            {
              struct gate gate = gate_of (p, in.z.at[i]);
              real u = in.x.at[i] * gate.value;
              real v_grad = -(p.gate_first ? u : in.x.at[i]) * r * mean * r;
              real u_grad = in.dy.at[i] * in.weight.at[i] * r
                            + (p.gate_first ? v_grad : 0);
              x_grad.at[i] = u_grad * gate.value + (p.gate_first ? 0 : v_grad);
              z_grad.at[i] = u_grad * in.x.at[i] * gate.slope;
              terms.at[i] += in.dy.at[i] * u * r;
            }
          store_channels (dx, p.x_grad, p, at, k, x_grad);
          store_channels (dz, p.z_grad, p, at, k, z_grad);
          if (p.weight_terms.dtype)
            store_wide_quad (weight_terms, terms_row + k, 1, p.width - k,
                             terms);
        }
    }
  while (++done < p.block_tokens);
}
