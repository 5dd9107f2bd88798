/* Mamba-1's scan, forward:

       state = exp (A Delta) state + Delta x b
       y = (state . c + d x) silu (z)

   block.h says who owns what.  It is also the first half of the backward
   pass: variants 2 and 3 leave the state before each chunk in CHECKPOINTS, and
   their OUT is the gradient of z instead of y.  */

#define VARIANTS 4
#define FOR_BACKWARD (VARIANT >= 2)

#include "cl/mamba1/chunk.h"

/* Of the lanes' sums in local memory, so that they fall in different banks. */
#define LANE_PITCH (CELLS + 8)

/* A chunk on its way from global memory.  */
struct upcoming
{
  struct raw_cells x, dt, z, d_y;
  fetched b[ROW_SHARE], c[ROW_SHARE];
};

FUNCTION void
fetch_chunk (struct upcoming *next, struct smx_mamba1_params p,
             struct block block, int start, GLOBAL const element *x,
             GLOBAL const void *dt, GLOBAL const element *b,
             GLOBAL const element *c, GLOBAL const element *z,
             GLOBAL const element *d_y)
{
  struct share share = find_share (p, block, start);
  fetch_cells (&next->x, x, TYPE, p.x, block, share);
  fetch_dt (&next->dt, dt, p, block, share);
  fetch_cells (&next->z, z, TYPE, p.z, block, share);
  if (FOR_BACKWARD)
    fetch_cells (&next->d_y, d_y, TYPE, p.d_y, block, share);
  fetch_rows (next->b, b, p.b, p, block, share);
  fetch_rows (next->c, c, p.c, p, block, share);
}

FUNCTION struct tile
state_before_segment (struct smx_mamba1_params p, struct block block,
                      GLOBAL const real *state_in,
                      GLOBAL const real *boundaries)
{
  if (block.segment.first)
    return load_states (p, block, state_in, p.state_in);
  return load_saved (p, block, boundaries + p.boundaries,
                     block.segment.next_boundary - 1);
}

/* What multiplies state . c + d x in each cell of OUT.  */
FUNCTION void
find_factors (real *factors, const struct upcoming *next,
              struct smx_mamba1_params p, struct share share)
{
  UNROLL
  for (int i = 0; i < SHARE; i++)
    factors[i] = FOR_BACKWARD ? cell_value (&next->d_y, TYPE, i) : 1;
  if (!FOR_BACKWARD)
    apply_gate (factors, p, share, &next->z);
  else if (p.z.dtype)
    {
      UNROLL
      for (int i = 0; i < SHARE && COMPUTES (has_cell (share, i)); i++)
        {
          real z = cell_value (&next->z, TYPE, i), s = quick_sigmoid (z);
          factors[i] *= s * (1 + z * (1 - s));
        }
    }
}

/* What a work-item reads for one token.  */
struct token
{
  real cells[4], b[4], c[4];
};

FUNCTION struct token
read_token (LOCAL const real *inputs, LOCAL const real *b_rows,
            LOCAL const real *c_rows, int t)
{
  struct token token;
  get4 (inputs + 2 * t * PITCH + 4 * PAIR, token.cells);
  get4 (b_rows + t * STATES + 4 * LANE, token.b);
  get4 (c_rows + t * STATES + 4 * LANE, token.c);
  return token;
}

/* Takes STATE through a chunk, and leaves each lane's part of state . c in
   SUMS.  */
FUNCTION void
scan_chunk (struct tile *state, struct tile rates, LOCAL const real *inputs,
            LOCAL const real *b_rows, LOCAL const real *c_rows,
            LOCAL real *sums, int tokens)
{
  struct token next = read_token (inputs, b_rows, c_rows, 0);
  UNROLL_UNLESS_LEAN
  for (int t = 0; t < CHUNK && COMPUTES (t < tokens); t++)
    {
      /* The compiler would not move this read above the write to SUMS.  */
      struct token token = next;
      if (t + 1 < CHUNK)
        next = read_token (inputs, b_rows, c_rows, t + 1);
      advance (state, rates, token.cells, token.b);
      real y[2];
      UNROLL
      for (int i = 0; i < 2; i++)
        y[i] = state->at[i][0] * token.c[0] + state->at[i][1] * token.c[1]
               + state->at[i][2] * token.c[2] + state->at[i][3] * token.c[3];
      put2 (sums + LANE * LANE_PITCH + t * PITCH + 2 * PAIR, y[0], y[1]);
    }
}

#if HAS_KERNELS

/* Through a RESTRICT pointer, the compiler would put off fetching the next
   chunk until after the barriers.  */
KERNEL_OF_SIZE (mamba1_forward, THREADS)
(GLOBAL const element *x, GLOBAL const void *dt, GLOBAL const real *dt_bias,
 GLOBAL const real *a, GLOBAL const element *b, GLOBAL const element *c,
 GLOBAL const real *d, GLOBAL const element *z, GLOBAL const element *d_y,
 GLOBAL const int64_t *table, GLOBAL real *checkpoints, GLOBAL real *carry,
 GLOBAL const real *state_in, GLOBAL const real *boundaries,
 GLOBAL element *out, GLOBAL real *state_out,
 struct smx_mamba1_forward_params params)
{
  LOCAL_ARRAY real inputs[2 * CELLS]; /* Delta, and Delta x */
  LOCAL_ARRAY real b_rows[CHUNK * STATES], c_rows[CHUNK * STATES];
  LOCAL_ARRAY real sums[4 * LANE_PITCH];
  LOCAL_ARRAY real biases[CHANNELS], skips[CHANNELS];
  struct smx_mamba1_params p = params.scan;
  struct block block = find_block (p, table);
  struct upcoming next;
  if (!LEAN)
    fetch_chunk (&next, p, block, 0, x, dt, b, c, z, d_y);
  stage_channels (biases, dt_bias, p.dt_bias, block);
  stage_channels (skips, d, p.d, block);
  struct tile rates = load_rates (p, block, a);
  struct tile state = state_before_segment (p, block, state_in, boundaries);
  BARRIER ();

  for (int start = 0; start < block.segment.length; start += CHUNK)
    {
      struct share share = find_share (p, block, start);
      real y[SHARE], factors[SHARE], deltas[SHARE], scaled[SHARE];
      if (LEAN)
        fetch_chunk (&next, p, block, start, x, dt, b, c, z, d_y);
      find_factors (factors, &next, p, share);
      find_deltas (deltas, p, share, &next.dt, biases);
      widen_cells (scaled, &next.x);
      UNROLL
      for (int i = 0; i < SHARE; i++)
        {
          y[i] = skips[channel_of (share, i)] * scaled[i];
          scaled[i] *= deltas[i];
          FORGET_ON_AMD (y[i]);
          FORGET_ON_AMD (factors[i]);
          FORGET_ON_AMD (scaled[i]);
        }
      put_double_cells (inputs, share, deltas, scaled);
      stage_rows (b_rows, next.b);
      stage_rows (c_rows, next.c);
      if (!LEAN)
        fetch_chunk (&next, p, block, start + CHUNK, x, dt, b, c, z, d_y);
      if (FOR_BACKWARD)
        save_tile (p, block, checkpoints + p.checkpoints,
                   checkpoint_slot (p, block, start), state);
      BARRIER ();
      scan_chunk (&state, rates, inputs, b_rows, c_rows, sums, share.tokens);
      BARRIER ();

      UNROLL
      for (int lane = 0; lane < 4; lane++)
        {
          real terms[SHARE];
          get_cells (sums + lane * LANE_PITCH, share, terms);
          UNROLL
          for (int i = 0; i < SHARE; i++)
            y[i] += terms[i];
        }
      carry_cells (y, carry, SMX_MAMBA1_CARRY_Y, p, block, share);
      UNROLL
      for (int i = 0; i < SHARE; i++)
        y[i] *= factors[i];
      store_cells (out, TYPE, params.out, block, share, y);
    }
  if (block.segment.last)
    store_states (p, block, state_out, params.state_out, state);
}

#endif
