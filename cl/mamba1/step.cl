/* A decoding step of Mamba-1.  For each token,

       state = exp (A Delta) state + Delta x b
       y = (state . c + d x) silu (z)

   A few neighbouring work-items, its lanes, share one channel of ROWS rows of
   x, so that A and the indices are worked out once for several.  The rows are
   sequences, or if those are few, tokens of one.  The lanes take WIDTH states
   each at a time, and share out the rows' x and y.  With more than one token,
   they hold all the states at once.  An element is read and written by one
   work-item, so it may be updated in place.  */

#define VARIANTS 5
#define RESIDENT_GROUPS 2
#define LANES SMX_MAMBA1_STEP_LANES (VARIANT)
#define ROWS SMX_MAMBA1_STEP_ROWS
/* The rows whose x and y a lane has.  */
#define OWN (ROWS / LANES)

#include "cl/common/states.h"
#include "cl/mamba1/decay.h"

#if HAS_STEP

struct place
{
  int64_t first, channel, group; /* the first is a sequence */
  uint32_t token;                /* the first row's */
  int count;                     /* of the rows that exist */
  int lane, slots[ROWS];         /* of tokens, only the first has one */
};

FUNCTION bool
rows_are_tokens (struct smx_mamba1_step_params p)
{
  return SMX_MAMBA1_TAKES_TOKEN_ROWS (VARIANT) && p.rows_are_tokens;
}

FUNCTION void
forget_rows (struct place *at)
{
  if (ONE_TOKEN)
    return;
  FORGET (at->token);
  FORGET (at->count);
  UNROLL
  for (int s = 0; s < ROWS; s++)
    FORGET (at->slots[s]);
}

/* From one row to the next, in a tensor [B,T,...].  */
FUNCTION int64_t
row_stride (struct smx_mamba1_step_params p, struct smx_view view)
{
  return rows_are_tokens (p) ? view.stride[1] : view.stride[0];
}

/* In a tensor [B,T,C].  */
FUNCTION int64_t
row_index (struct smx_mamba1_step_params p, struct smx_view view,
           struct place at, uint32_t row)
{
  return AT3 (view, at.first, at.token, at.channel)
         + row * row_stride (p, view);
}

struct inputs
{
  fetched x, dt, z;
};

/* What the lanes of a channel tell each other.  */
struct __attribute__ ((aligned (16))) stage
{
  real deltas[ROWS], inputs[ROWS];
  real parts[ROWS][LANES];
};

/* How many of the states from N on a work-item has.  */
FUNCTION int
left_from (struct smx_mamba1_step_params p, int64_t n)
{
  return n >= p.N ? 0 : ALIGNED || p.N - n > WIDTH ? WIDTH : (int)(p.N - n);
}

FUNCTION int64_t
state_index (struct smx_view state, struct place at, int slot, int64_t n)
{
  return AT2 (state, (uint32_t)slot, at.channel)
         + n * (ALIGNED ? 1 : state.stride[2]);
}

/* The states from N on, and their columns of A.  */
FUNCTION void
load_columns (struct held *state, real *a_values,
              struct smx_mamba1_step_params p, struct place at, int64_t n,
              GLOBAL const stored *state_in, GLOBAL const real *a)
{
  int left = left_from (p, n);
  load_wide_vector (a,
                    AT1 (p.a, at.channel) + n * (ALIGNED ? 1 : p.a.stride[1]),
                    p.a.stride[1], left, a_values);
  UNROLL
  for (int s = 0; s < ROWS; s++)
    state[s] = load_held (
        state_in + state_index (p.state_in, at, at.slots[s], n),
        p.state_in.stride[2], state_in && at.slots[s] >= 0 ? left : 0);
}

/* Sets STATE to the one after BEFORE, and returns its product with C.  */
FUNCTION real
advance (struct held *state, struct held before, const real *rates, int left,
         real delta, real input, struct raw_vector b, struct raw_vector c)
{
  real entries[WIDTH], sum = 0;
  UNROLL
  for (int i = 0; i < WIDTH; i++)
    {
      entries[i] = decay_and_add (delta * rates[i], held_entry (before, i),
                                  input * entry_of (b, i));
      if (ALIGNED || i < left)
        sum += entries[i] * entry_of (c, i);
    }
  *state = held_of (entries);
  return sum;
}

FUNCTION struct raw_vector
load_key (struct smx_mamba1_step_params p, GLOBAL const element *key,
          struct smx_view view, struct place at, int s, int64_t n, int left)
{
  return load_vector (key,
                      AT3 (view, at.first, at.token, at.group)
                          + n * (ALIGNED ? 1 : view.stride[3])
                          + s * row_stride (p, view),
                      view.stride[3], s < at.count ? left : 0);
}

FUNCTION void
store_columns (struct held state, struct smx_mamba1_step_params p,
               struct place at, int slot, int64_t n, GLOBAL stored *state_out)
{
  if (state_out && slot >= 0)
    store_held (state_out + state_index (p.state_out, at, slot, n),
                p.state_out.stride[2], left_from (p, n), state);
}

/* Where the states after row S go, as its sequence's last and as a snapshot.
   Negative for nowhere.  */

FUNCTION int
ending_slot (struct smx_mamba1_step_params p, struct place at, int s)
{
  int token = (int)at.token + (rows_are_tokens (p) ? s : 0);
  return token + 1 != p.slots.tokens ? -1
         : rows_are_tokens (p)       ? at.slots[0]
                                     : at.slots[s];
}

FUNCTION int
marked_slot (struct smx_mamba1_step_params p, struct place at,
             GLOBAL const void *snapshots, int s)
{
  if (s >= at.count || (rows_are_tokens (p) ? at.slots[0] : at.slots[s]) < 0)
    return -1;
  return rows_are_tokens (p)
             ? snapshot_slot (snapshots, p.slots, at.first, (int)at.token + s)
             : snapshot_slot (snapshots, p.slots, at.first + s, (int)at.token);
}

FUNCTION void
fetch_inputs (struct inputs *given, struct smx_mamba1_step_params p,
              struct place at, GLOBAL const element *x, GLOBAL const void *dt,
              GLOBAL const element *z)
{
  UNROLL
  for (int i = 0; i < OWN; i++)
    if (OWN * at.lane + i < at.count)
      {
        uint32_t s = OWN * at.lane + i;
        given[i].x = x[row_index (p, p.x, at, s)];
        given[i].dt = fetch_bits (dt, p.dt.dtype, row_index (p, p.dt, at, s));
        if (z)
          given[i].z = z[row_index (p, p.z, at, s)];
      }
}

FUNCTION void
store_outputs (GLOBAL element *y, struct smx_mamba1_step_params p,
               struct place at, LOCAL const struct stage *stage,
               const struct inputs *given, real skip, bool has_z)
{
  UNROLL
  for (int i = 0; i < OWN; i++)
    {
      int s = OWN * at.lane + i;
      real out = skip * value_of (given[i].x, TYPE);
      real gate = value_of (given[i].z, TYPE);
      UNROLL
      for (int lane = 0; lane < LANES; lane++)
        out += stage->parts[s][lane];
      if (s < at.count)
        store (y, row_index (p, p.y, at, s),
               has_z ? out * gate * quick_sigmoid (gate) : out);
    }
}

KERNEL_PREFETCHING (mamba1_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out, GLOBAL const real *a,
 GLOBAL const element *b, GLOBAL const element *c, GLOBAL const element *x,
 GLOBAL const void *dt, GLOBAL const real *dt_bias, GLOBAL const real *d,
 GLOBAL const element *z, GLOBAL element *y, GLOBAL const void *indices,
 GLOBAL const void *snapshots, struct smx_mamba1_step_params p)
{
  LOCAL_ARRAY struct stage stages[SMX_MAMBA1_STEP_THREADS / LANES];
  LOCAL struct stage *stage = stages + LOCAL_ID / LANES;
  p.slots = known_slots (p.slots);
  struct place at;
  at.first = GLOBAL_ID / LANES;
  at.channel = peel (&at.first, p.C);
  at.first *= rows_are_tokens (p) ? 1 : ROWS;
  at.group = quotient (at.channel, p.group_channels);
  at.count = p.B - at.first < ROWS ? (int)(p.B - at.first) : ROWS;
  at.count = rows_are_tokens (p) ? min (at.count, 1) : at.count;
  at.lane = LOCAL_ID & (LANES - 1);
  at.token = 0;
  int64_t start = WIDTH * at.lane;
  if (start < p.N)
    PREFETCH (a + AT2 (p.a, at.channel, start));
  UNROLL
  for (int s = 0; s < ROWS; s++)
    {
      at.slots[s]
          = s < at.count ? find_slot (indices, p.slots, at.first + s) : -1;
      if (state_in && at.slots[s] >= 0 && start < p.N)
        PREFETCH (state_in + state_index (p.state_in, at, at.slots[s], start));
    }
  AWAIT_EARLIER_KERNELS ();

  real bias = dt_bias ? dt_bias[AT1 (p.dt_bias, at.channel)] : 0;
  real skip = d ? d[AT1 (p.d, at.channel)] : 0, a_values[WIDTH];
  struct held state[ROWS];
  load_columns (state, a_values, p, at, start, state_in, a);
  do
    {
      forget_rows (&at);
      if (rows_are_tokens (p) && at.count > 0)
        at.count = min (p.slots.tokens - (int)at.token, ROWS);
      struct inputs given[OWN] = { { 0 } };
      fetch_inputs (given, p, at, x, dt, z);
      struct raw_vector b_values
          = load_key (p, b, p.b, at, 0, start, left_from (p, start));
      struct raw_vector c_values
          = load_key (p, c, p.c, at, 0, start, left_from (p, start));
      UNROLL
      for (int i = 0; i < OWN; i++)
        {
          real delta
              = delta_of (value_of (given[i].dt, p.dt.dtype) + bias, p.flags);
          stage->deltas[OWN * at.lane + i] = delta;
          stage->inputs[OWN * at.lane + i]
              = delta * value_of (given[i].x, TYPE);
        }
      BARRIER ();

      real sums[ROWS] = { 0 };
      NO_UNROLL
      for (int64_t n = start; n < p.N; n += WIDTH * LANES)
        {
          int left = left_from (p, n);
          forget_rows (&at);
          if (n > start)
            {
              load_columns (state, a_values, p, at, n, state_in, a);
              b_values = load_key (p, b, p.b, at, 0, n, left);
              c_values = load_key (p, c, p.c, at, 0, n, left);
            }
          real rates[WIDTH];
          UNROLL
          for (int i = 0; i < WIDTH; i++)
            rates[i] = rate_of (a_values[i], p.flags);
          UNROLL
          for (int s = 0; s < ROWS; s++)
            {
              int next_left = s + 1 < ROWS ? left : 0;
              struct raw_vector next_b
                  = load_key (p, b, p.b, at, s + 1, n, next_left);
              struct raw_vector next_c
                  = load_key (p, c, p.c, at, s + 1, n, next_left);
              bool follows = rows_are_tokens (p) && at.token + s > 0;
              sums[s] += advance (
                  &state[s], follows ? state[(s + ROWS - 1) % ROWS] : state[s],
                  rates, left, stage->deltas[s], stage->inputs[s], b_values,
                  c_values);
              store_columns (state[s], p, at, ending_slot (p, at, s), n,
                             state_out);
              b_values = next_b;
              c_values = next_c;
            }
        }
      UNROLL
      for (int s = 0; s < ROWS; s++)
        stage->parts[s][at.lane] = sums[s];
      if (snapshots)
        {
          UNROLL
          for (int s = 0; s < ROWS; s++)
            store_columns (state[s], p, at, marked_slot (p, at, snapshots, s),
                           start, state_out);
        }
      BARRIER ();

      store_outputs (y, p, at, stage, given, skip, z);
      at.token += rows_are_tokens (p) ? ROWS : 1;
    }
  while (at.token < (uint32_t)p.slots.tokens);
}

#endif
