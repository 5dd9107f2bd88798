/* One decoding step of mimo_scan.  With v[m] = mimo_x[m] x, and likewise
   last_v from last_x,

       state = alpha (state + (1 - lambda) Delta sum_m last_v[m] (x) last_k[m])
               + lambda Delta sum_m v[m] (x) k[m]
       o[m]  = state . q[m] + d v[m]

   and y follows as in mimo.cl.  One kernel finds the keys and the weights, and
   a second streams the state.  */

#define VARIANTS 3
#define ROWS SMX_MAMBA3_STEP_ROWS
#define THREADS SMX_MAMBA3_STEP_THREADS (TYPE)

#include "cl/ssd/mamba3_discretize.h"
#include "cl/ssd/mimo_output.h"
#include "cl/ssd/step.h"

#if !ALIGNED

FUNCTION real
real_at (GLOBAL const real *data, struct smx_view view, int64_t index)
{
  return view.dtype ? data[index] : 0;
}

/* A work-item owns the entries i and i + N/2 of one head's keys, and alone
   reads and writes those of the small states.  */
KERNEL (mimo_step_keys)
(GLOBAL const void *dt, GLOBAL const void *a, GLOBAL const void *trap,
 GLOBAL const real *dt_bias, GLOBAL const void *angle, GLOBAL const element *b,
 GLOBAL const element *c, GLOBAL const real *b_bias, GLOBAL const real *c_bias,
 GLOBAL const real *phase_in, GLOBAL real *phase_out,
 GLOBAL const real *last_k_in, GLOBAL real *last_k_out, GLOBAL real *keys,
 GLOBAL real *weights, GLOBAL const void *indices,
 struct smx_mimo_key_params p)
{
  int64_t item = GLOBAL_ID, i = peel (&item, p.N / 2), j = i + p.N / 2;
  int64_t batch = item, head = peel (&batch, p.H);
  if (batch >= p.B)
    return;
  int slot = find_slot (indices, p.slots, batch);
  if (slot < 0)
    return;
  struct rates rates = find_rates (
      p.activation,
      load_either (dt, p.rates.dt.dtype, AT3 (p.rates.dt, batch, 0, head))
          + real_at (dt_bias, p.dt_bias, AT1 (p.dt_bias, head)),
      load_either (a, p.rates.a.dtype, AT3 (p.rates.a, batch, 0, head)),
      load_either (trap, p.rates.trap.dtype,
                   AT3 (p.rates.trap, batch, 0, head)));
  if (i == 0)
    {
      weights += p.weights + item * SMX_MIMO_WEIGHTS;
      weights[SMX_MIMO_DECAY] = exp (rates.log_decay);
      weights[SMX_MIMO_X_WEIGHT] = rates.lambda * rates.delta;
      weights[SMX_MIMO_LAST_X_WEIGHT]
          = exp (rates.log_decay) * rates.rest * rates.delta;
    }
  real phase = 0;
  if (i < p.R)
    {
      real theta = load_either (angle, p.angle.dtype,
                                AT4 (p.angle, batch, 0, head, i));
      real before
          = real_at (phase_in, p.phase_in, AT3 (p.phase_in, slot, head, i));
      phase = wrapped (turns_of (before) + phase_step (theta, rates.delta));
      if (p.phase_out.dtype)
        phase_out[AT3 (p.phase_out, slot, head, i)] = radians_of (phase);
    }
  struct pair by = cos_sin (phase);
  int64_t group = quotient (head, p.group_heads), part = p.M * p.N;
  keys += p.keys + item * SMX_MIMO_KEYS * part;
  for (int m = 0; m < p.M; m++, keys += p.N)
    {
      struct pair q
          = { load (c, AT4 (p.c, batch, group, i, m))
                  + real_at (c_bias, p.c_bias, AT3 (p.c_bias, head, i, m)),
              load (c, AT4 (p.c, batch, group, j, m))
                  + real_at (c_bias, p.c_bias, AT3 (p.c_bias, head, j, m)) };
      struct pair k
          = { load (b, AT4 (p.b, batch, group, i, m))
                  + real_at (b_bias, p.b_bias, AT3 (p.b_bias, head, i, m)),
              load (b, AT4 (p.b, batch, group, j, m))
                  + real_at (b_bias, p.b_bias, AT3 (p.b_bias, head, j, m)) };
      struct pair last = {
        real_at (last_k_in, p.last_k_in, AT4 (p.last_k_in, slot, head, i, m)),
        real_at (last_k_in, p.last_k_in, AT4 (p.last_k_in, slot, head, j, m))
      };
      if (i < p.R)
        {
          q = rotate (q, by);
          k = rotate (k, by);
        }
      keys[SMX_MIMO_Q * part + i] = q.x;
      keys[SMX_MIMO_Q * part + j] = q.y;
      keys[SMX_MIMO_K * part + i] = k.x;
      keys[SMX_MIMO_K * part + j] = k.y;
      keys[SMX_MIMO_LAST_K * part + i] = last.x;
      keys[SMX_MIMO_LAST_K * part + j] = last.y;
      if (!p.last_k_out.dtype)
        continue;
      last_k_out[AT4 (p.last_k_out, slot, head, i, m)] = k.x;
      last_k_out[AT4 (p.last_k_out, slot, head, j, m)] = k.y;
    }
}

#endif

/* What a tile's rows give the state: mimo_x[m] times the weighted x, or
   last_x.  */
struct __attribute__ ((aligned (16))) tile
{
  real input[THREADS], last[THREADS];
  real parts[ROWS * THREADS]; /* [rows,lanes] */
};

FUNCTION void
add_outer (struct vec4 *state, LOCAL const real *values, struct vec4 key)
{
  UNROLL
  for (int i = 0; i < ROWS; i += 4)
    {
      struct vec4 four;
      unpack4 (*(LOCAL const real4 *)(values + i), four.at);
      UNROLL
      for (int j = 0; j < 4; j++)
        state[i + j] = add_product (state[i + j], key, vec4_of (four.at[j]));
    }
}

#if HAS_STEP

/* A work-group owns a head, and takes it in the tiles of step.h.  Its first
   work-items also own a row each, whose o they gather in ROWS, [B,H,M,P].  */
KERNEL (mimo_step)
(GLOBAL const stored *state_in, GLOBAL stored *state_out,
 GLOBAL const real *keys, GLOBAL const real *weights, GLOBAL const element *x,
 GLOBAL const real *mimo_x, GLOBAL const real *d, GLOBAL const real *last_x_in,
 GLOBAL real *last_x_out, GLOBAL real *rows, GLOBAL const element *z,
 GLOBAL const real *mimo_z, GLOBAL const real *mimo_o,
 GLOBAL const real *norm_weight, GLOBAL element *y, GLOBAL const void *indices,
 struct smx_mimo_step_params p)
{
  LOCAL_ARRAY struct tile tile;
  LOCAL_ARRAY real scales[SMX_MIMO_MOST_RANK];
  int P = (int)p.shape.P, N = (int)p.shape.N, M = (int)p.M;
  int lane_bits = (int)p.shape.lane_bits, lanes = 1 << lane_bits;
  int lane = LOCAL_ID & (lanes - 1), first = (LOCAL_ID >> lane_bits) * ROWS;
  int height = (LOCAL_SIZE >> lane_bits) * ROWS, top = 0, left = 0;
  int64_t batch = GROUP_ID, head = peel (&batch, p.shape.H);
  int slot = find_slot (indices, p.shape.slots, batch);
  /* A return before these barriers would be miscompiled by PoCL 3.1.  */
  P = slot < 0 ? 0 : P;
  int64_t part = (int64_t)M * N;
  int64_t head_keys = p.keys + GROUP_ID * SMX_MIMO_KEYS * part;
  weights += p.weights + GROUP_ID * SMX_MIMO_WEIGHTS;
  rows += p.rows + GROUP_ID * M * P;
  do
    {
      int row = top + LOCAL_ID, m = 0;
      bool has_row = LOCAL_ID < height && row < P;
      struct cursor at = cursor_at (p.shape, slot, (uint32_t)head, top + first,
                                    left + 4 * lane);
      at.rows = P - top - first;
      int64_t own_keys = head_keys + left + 4 * lane;
      struct held4 held[ROWS];
      load_state (held, p.shape, at, state_in);
      real input = has_row ? load (x, AT4 (p.x, batch, 0, head, row)) : 0;
      real last = has_row && p.last_x_in.dtype
                      ? last_x_in[AT3 (p.last_x_in, slot, head, row)]
                      : 0;
      struct vec4 state[ROWS];
      widen_state (state, p.shape, held);
      UNROLL
      for (int i = 0; i < ROWS; i++)
        state[i] = add_product (vec4_of (0), state[i],
                                vec4_of (weights[SMX_MIMO_DECAY]));
      do
        {
          real up = has_row ? mimo_x[AT3 (p.mimo_x, head, m, row)] : 0;
          tile.input[LOCAL_ID] = up * weights[SMX_MIMO_X_WEIGHT] * input;
          tile.last[LOCAL_ID] = up * weights[SMX_MIMO_LAST_X_WEIGHT] * last;
          if (has_row && left == 0)
            rows[m * P + row]
                = p.d.dtype ? d[AT2 (p.d, head, row)] * up * input : 0;
          BARRIER ();
          int64_t key = own_keys + (int64_t)m * N;
          if (at.columns > 0)
            {
              add_outer (state, tile.input + first,
                         load_wide_vec4 (keys, key + SMX_MIMO_K * part, 1,
                                         at.columns));
              add_outer (state, tile.last + first,
                         load_wide_vec4 (keys, key + SMX_MIMO_LAST_K * part, 1,
                                         at.columns));
            }
          BARRIER ();
        }
      while (++m < M);
      UNROLL
      for (int i = 0; i < ROWS; i++)
        if (p.shape.state_out.dtype && i < at.rows && at.columns > 0)
          store_stored4 (state_out, p.shape.state_out.dtype,
                         at.state_out + i * p.shape.state_out.stride[2],
                         p.shape.state_out.stride[3], at.columns, state[i]);
      m = 0;
      do
        {
          struct vec4 q = vec4_of (0);
          if (at.columns > 0)
            q = load_wide_vec4 (keys,
                                own_keys + SMX_MIMO_Q * part + (int64_t)m * N,
                                1, at.columns);
          UNROLL
          for (int i = 0; i < ROWS; i++)
            {
              real sum = 0;
              UNROLL
              for (int j = 0; j < 4; j++)
                sum += j < at.columns ? state[i].at[j] * q.at[j] : 0;
              tile.parts[((first + i) << lane_bits) + lane] = sum;
            }
          BARRIER ();
          if (has_row)
            rows[m * P + row] += add_parts (
                tile.parts + (LOCAL_ID << lane_bits), lanes, LOCAL_ID);
          BARRIER ();
        }
      while (++m < M);
      left += 4 * lanes;
      if (left >= N)
        left = 0, top += height;
    }
  while (top < P);

  GLOBAL_BARRIER ();
  if (LOCAL_ID < M)
    {
      real squares = 0;
      for (int row = 0; p.output.norm_weight.dtype && row < P; row++)
        squares += rows[LOCAL_ID * P + row] * rows[LOCAL_ID * P + row];
      scales[LOCAL_ID]
          = p.output.norm_weight.dtype ? norm_scale (p.output, squares, P) : 1;
    }
  BARRIER ();
  struct output_data data = { z, mimo_z, mimo_o, norm_weight };
  for (int row = LOCAL_ID; row < P; row += LOCAL_SIZE)
    {
      real sum = 0;
      for (int m = 0; m < M; m++)
        {
          struct factors f
              = factors_at (p.output, data, batch, 0, head, m, row);
          sum += rows[m * P + row] * scales[m] * f.gate * f.down * f.weight;
        }
      store (y, AT4 (p.output.y, batch, 0, head, row), sum);
      if (p.last_x_out.dtype)
        last_x_out[AT3 (p.last_x_out, slot, head, row)]
            = load (x, AT4 (p.x, batch, 0, head, row));
    }
}

#endif
