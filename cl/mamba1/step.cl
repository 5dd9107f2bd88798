/* One decoding step of Mamba-1:

       state = exp (A Delta) state + Delta x b
       y = (state . c + d x) silu (z)

   A few neighbouring work-items, its lanes, share one channel of as many
   sequences, so that A and the indices are worked out once for several.  They
   take four states each at a time, and each finishes one sequence's y.  An
   element is read and written by one work-item, so it may be updated in
   place.  */

#define VARIANTS 3
#define LANES SMX_MAMBA1_STEP_LANES

#include "cl/common/states.h"
#include "cl/mamba1/decay.h"

/* Four of A's columns, and of each sequence's state, b and c.  */
struct columns
{
  struct held4 held[LANES]; /* the states, as loaded */
  struct vec4 a, state[LANES], b[LANES], c[LANES];
};

/* A work-item's sequences.  Their slots are read at each use, which is cheaper
   than the registers to hold them.  */
struct chosen
{
  GLOBAL const void *indices;
  int64_t first;
};

/* Those from N on, for COUNT sequences.  The pointers are at the first one's
   rows, and STATE at the first slot's.  */
FUNCTION void
load_columns (struct columns *to, struct smx_mamba1_step_params p, int64_t n,
              int count, struct chosen chosen, GLOBAL const stored *state,
              GLOBAL const real *a, GLOBAL const element *b,
              GLOBAL const element *c)
{
  int64_t left = p.N - n;
  count = left > 0 ? count : 0;
  to->a = vec4_of (0);
  if (count > 0)
    to->a = load_wide_vec4 (a, n * p.a.stride[1], p.a.stride[1], left);
  state += n * p.state_in.stride[2];
  b += n * p.b.stride[3];
  c += n * p.c.stride[3];
  UNROLL
  for (int s = 0; s < LANES; s++)
    {
      to->b[s] = to->c[s] = vec4_of (0);
      to->held[s] = held_zeros ();
      int slot = s < count
                     ? slot_of (chosen.indices, p.slots, chosen.first + s)
                     : -1;
      if (slot >= 0 && p.state_in.dtype)
        to->held[s] = load_stored4 (state, slot * p.state_in.stride[0],
                                    p.state_in.stride[2], left);
    }
  UNROLL
  for (int s = 0; s < LANES; s++)
    if (s < count)
      {
        to->b[s] = load_vec4 (b, s * p.b.stride[0], p.b.stride[3], left);
        to->c[s] = load_vec4 (c, s * p.c.stride[0], p.c.stride[3], left);
      }
}

/* Advances the states, of which LEFT exist, and adds their products with c to
 * SUMS.  */
FUNCTION void
advance_columns (struct columns *own, real *sums, int64_t left, int64_t flags,
                 LOCAL const real *deltas, LOCAL const real *inputs)
{
  UNROLL
  for (int i = 0; i < 4; i++)
    {
      real rate = ALIGNED || i < left ? rate_of (own->a.at[i], flags) : 0;
      UNROLL
      for (int s = 0; s < LANES; s++)
        {
          own->state[s].at[i]
              = decay_and_add (deltas[s] * rate, own->state[s].at[i],
                               inputs[s] * own->b[s].at[i]);
          sums[s] += own->state[s].at[i] * own->c[s].at[i];
        }
    }
}

#if HAS_STEP

KERNEL_PREFETCHING (mamba1_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out, GLOBAL const real *a,
 GLOBAL const element *b, GLOBAL const element *c, GLOBAL const element *x,
 GLOBAL const void *dt, GLOBAL const real *dt_bias, GLOBAL const real *d,
 GLOBAL const element *z, GLOBAL element *y, GLOBAL const void *indices,
 struct smx_mamba1_step_params p)
{
  LOCAL_ARRAY real deltas[SMX_MAX_GROUP_SIZE], inputs[SMX_MAX_GROUP_SIZE];
  LOCAL_ARRAY real parts[SMX_MAX_GROUP_SIZE][LANES];
  int lane = LOCAL_ID % LANES, first_lane = LOCAL_ID - lane;
  int64_t first = GLOBAL_ID / LANES, channel = peel (&first, p.C);
  first *= LANES;
  int64_t group = quotient (channel, p.group_channels), n = 4 * lane;
  int count = p.B - first < LANES ? (int)(p.B - first) : LANES;
  bool finishes = lane < count;
  struct chosen chosen = { indices, first };
  state_in += AT2 (p.state_in, 0, channel);
  state_out += AT2 (p.state_out, 0, channel);
  a += AT1 (p.a, channel);
  b += AT3 (p.b, first, 0, group);
  c += AT3 (p.c, first, 0, group);
  if (finishes)
    {
      PREFETCH (a);
      if (p.state_in.dtype && !p.slots.dtype)
        PREFETCH (state_in + (first + lane) * p.state_in.stride[0]);
    }
  AWAIT_EARLIER_KERNELS ();

  element input = 0, gate = 0;
  fetched raw = 0;
  real bias = 0, skip = 0, sums[LANES] = { 0 };
  if (finishes)
    {
      input = x[AT3 (p.x, first + lane, 0, channel)];
      raw = fetch_bits (dt, p.dt.dtype, AT3 (p.dt, first + lane, 0, channel));
      bias = p.dt_bias.dtype ? dt_bias[AT1 (p.dt_bias, channel)] : 0;
      skip = p.d.dtype ? d[AT1 (p.d, channel)] : 0;
      if (p.z.dtype)
        gate = z[AT3 (p.z, first + lane, 0, channel)];
    }
  struct columns own;
  load_columns (&own, p, n, count, chosen, state_in, a, b, c);
  real delta = delta_of (value_of (raw, p.dt.dtype) + bias, p.flags);
  deltas[LOCAL_ID] = delta;
  inputs[LOCAL_ID] = delta * widen (input);
  BARRIER ();
  while (n < p.N)
    {
      UNROLL
      for (int s = 0; s < LANES; s++)
        own.state[s] = widen_held4 (own.held[s], p.state_in.dtype);
      advance_columns (&own, sums, p.N - n, p.flags, deltas + first_lane,
                       inputs + first_lane);
      UNROLL
      for (int s = 0; s < LANES; s++)
        {
          int slot = s < count ? slot_of (indices, p.slots, first + s) : -1;
          if (slot >= 0 && p.state_out.dtype)
            store_stored4 (state_out, p.state_out.dtype,
                           slot * p.state_out.stride[0]
                               + n * p.state_out.stride[2],
                           p.state_out.stride[2], p.N - n, own.state[s]);
        }
      n += 4 * LANES;
      if (n < p.N)
        load_columns (&own, p, n, count, chosen, state_in, a, b, c);
    }
  UNROLL
  for (int s = 0; s < LANES; s++)
    parts[first_lane + s][lane] = sums[s];
  BARRIER ();
  if (!finishes)
    return;
  real out = skip * widen (input);
  UNROLL
  for (int i = 0; i < LANES; i++)
    out += parts[LOCAL_ID][i];
  if (p.z.dtype)
    out *= widen (gate) * quick_sigmoid (widen (gate));
  store (y, AT3 (p.y, first + lane, 0, channel), out);
}

#endif
