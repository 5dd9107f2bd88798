/* Mamba-1's scan, backward, once forward.cl has left its checkpoints.  With
   d_y taken through the gate, and g the gradient of the state after a token:

       g += d_y c                     d_c = sum over channels of d_y state
       d_input = g . b                d_b = sum over channels of g Delta x
       g *= decay                     d_log_decay = g (the state before)
       d_x = d_input Delta + d_y d    d_A += d_log_decay Delta
       d_Delta = d_input x + d_log_decay . A

   block.h says who owns what.  A work-group takes the chunks last first.  It
   recomputes a chunk's states into registers, and then walks back through
   them.  After each round of a few tokens, what the work-items left in local
   memory is summed in a fixed order: over the lanes for x and dt, and over the
   pairs for b and c.  The planner adds up the work-groups' terms.  */

#define VARIANTS 2

#include "cl/mamba1/chunk.h"

#define FORWARD_ROUND 8
#define BACKWARD_ROUND 4

/* The history is the state before each token, in registers.  A LEAN kernel has
   too few.  It fetches nothing ahead, keeps only the state before each round,
   in local memory, and finds the others again.  */
#if LEAN
#define HISTORY_STEP BACKWARD_ROUND
#else
#define HISTORY_STEP 1
#endif

/* The next chunk is fetched once half of the history's registers are free.
   AMD's compiler needs them all.  */
#ifdef __AMDGCN__
#define FETCHING_ROUND 0
#else
#define FETCHING_ROUND (CHUNK / 2)
#endif

/* A token's terms of b or c in local memory are [PAIRS,STATES], and those of x
   and dt [4 lanes,PAIRS,4].  The padding avoids bank conflicts.  */
#define ROW_PITCH (PAIRS * STATES + 16)
#define LANE_PITCH (4 * PAIRS + 8)
#define CELL_TERMS (BACKWARD_ROUND * ROW_PITCH)
#define ALL_TERMS (CELL_TERMS + BACKWARD_ROUND * 4 * LANE_PITCH)

/* A chunk on its way from global memory.  */
struct upcoming
{
  struct raw_cells x, dt, z, d_y;
  fetched b[ROW_SHARE], c[ROW_SHARE];
  struct tile state;
};

struct sources
{
  GLOBAL const element *x, *b, *c, *z, *d_y;
  GLOBAL const void *dt;
  GLOBAL const real *checkpoints;
};

/* The chunk in local memory.  */
struct staged
{
  LOCAL real *inputs; /* each cell's Delta and x, and then their gradients */
  LOCAL real *d_y, *b, *c, *terms;
  LOCAL const real *biases, *skips;
};

FUNCTION void
fetch_chunk (struct upcoming *next, struct smx_mamba1_params p,
             struct block block, int start, struct sources from)
{
  struct share share = find_share (p, block, start);
  fetch_cells (&next->x, from.x, TYPE, p.x, block, share);
  fetch_dt (&next->dt, from.dt, p, block, share);
  fetch_cells (&next->z, from.z, TYPE, p.z, block, share);
  fetch_cells (&next->d_y, from.d_y, TYPE, p.d_y, block, share);
  fetch_rows (next->b, from.b, p.b, p, block, share);
  fetch_rows (next->c, from.c, p.c, p, block, share);
  struct block saved = block;
  saved.channels = share.tokens > 0 ? block.channels : 0;
  next->state = load_saved (p, saved, from.checkpoints + p.checkpoints,
                            checkpoint_slot (p, block, start));
}

FUNCTION void
stage_chunk (struct staged chunk, const struct upcoming *next,
             struct smx_mamba1_params p, struct share share)
{
  real deltas[SHARE], x[SHARE], d_y[SHARE];
  widen_cells (d_y, &next->d_y);
  apply_gate (d_y, p, share, &next->z);
  find_deltas (deltas, p, share, &next->dt, chunk.biases);
  widen_cells (x, &next->x);
  put_double_cells (chunk.inputs, share, deltas, x);
  put_cells (chunk.d_y, share, d_y);
  stage_rows (chunk.b, next->b);
  stage_rows (chunk.c, next->c);
}

/* What a work-item reads for one token.  It reads a token ahead, as the
   compiler would not move that above the writing of this one's terms.  */
struct token
{
  real cells[4]; /* as advance takes them */
  real d_y[2], b[4], c[4];
};

FUNCTION struct token
read_token (struct staged chunk, int t)
{
  struct token token;
  get4 (chunk.inputs + 2 * t * PITCH + 4 * PAIR, token.cells);
  token.cells[1] *= token.cells[0];
  token.cells[3] *= token.cells[2];
  get2 (chunk.d_y + t * PITCH + 2 * PAIR, token.d_y);
  get4 (chunk.b + t * STATES + 4 * LANE, token.b);
  get4 (chunk.c + t * STATES + 4 * LANE, token.c);
  return token;
}

/* Leaves the terms of c, as the round's token number PLACE.  */
FUNCTION void
recompute_token (struct tile *state, struct tile rates, struct staged chunk,
                 struct token token, int place)
{
  advance (state, rates, token.cells, token.b);
  real d_c[4];
  UNROLL
  for (int n = 0; n < 4; n++)
    d_c[n] = token.d_y[0] * state->at[0][n] + token.d_y[1] * state->at[1][n];
  put4 (chunk.terms + place * ROW_PITCH + PAIR * STATES + 4 * LANE, d_c);
}

/* The states BEFORE the tokens of the round from FIRST, which starts
   with STATE.  */
FUNCTION void
recall_round (struct tile *before, struct tile state, struct tile rates,
              struct staged chunk, int first)
{
  before[0] = state;
  UNROLL
  for (int i = 1; i < BACKWARD_ROUND; i++)
    {
      struct token token = read_token (chunk, first + i - 1);
      before[i] = before[i - 1];
      advance (&before[i], rates, token.cells, token.b);
    }
}

/* Leaves the terms of b, x and dt, as recompute_token does.  */
FUNCTION void
token_backward (struct tile *d_state, struct tile *d_rates, struct tile rates,
                struct tile before, struct staged chunk, struct token token,
                int place)
{
  /* Each channel's d_log_decay . rate, and d_input.  */
  real sums[4] = { -REAL (0.0), -REAL (0.0), -REAL (0.0), -REAL (0.0) };
  real d_b[4] = { -REAL (0.0), -REAL (0.0), -REAL (0.0), -REAL (0.0) };
  UNROLL
  for (int i = 0; i < 2; i++)
    {
      real delta = token.cells[2 * i];
      UNROLL
      for (int n = 0; n < 4; n++)
        {
          real g = d_state->at[i][n] + token.d_y[i] * token.c[n];
          d_b[n] += g * token.cells[2 * i + 1];
          sums[2 * i + 1] += g * token.b[n];
          g = decayed (delta * rates.at[i][n], g);
          d_state->at[i][n] = g;
          real d_log_decay = g * before.at[i][n];
          sums[2 * i] += d_log_decay * rates.at[i][n];
          d_rates->at[i][n] += d_log_decay * delta;
          FORGET_ON_AMD (d_rates->at[i][n]);
        }
    }
  put4 (chunk.terms + place * ROW_PITCH + PAIR * STATES + 4 * LANE, d_b);
  put4 (chunk.terms + CELL_TERMS + (4 * place + LANE) * LANE_PITCH + 4 * PAIR,
        sums);
}

/* Sums the terms of b or c for the COUNT tokens from FIRST, into the
   work-group's part of TO, which starts at the segment's first token.  The
   first WORKERS work-items share this.  */
FUNCTION void
sum_rows (GLOBAL real *to, struct smx_mamba1_params p, struct share share,
          LOCAL const real *terms, int first, int count, int workers)
{
  int id = LOCAL_ID;
  FORGET_ON_AMD (id);
  id &= 1023; /* as LOCAL_ID is */
  UNROLL
  for (int i = 0; i < (count * STATES + workers - 1) / workers; i++)
    {
      int place = (i * workers + id) / STATES;
      int n = (i * workers + id) % STATES;
      bool exists = n < (int)p.states && first + place < share.tokens;
      if (!COMPUTES (exists))
        continue;
      LOCAL const real *own = terms + place * ROW_PITCH + n;
      real sums[4];
      UNROLL
      for (int pair = 0; pair < PAIRS; pair++)
        sums[pair % 4] = pair < 4 ? own[pair * STATES]
                                  : sums[pair % 4] + own[pair * STATES];
      if (exists)
        to[(share.start + first + place) * p.row_pitch + n]
            = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}

/* A pair's sums over the tokens that a work-item finishes.  */
struct channel_sums
{
  real dt_bias[2], d[2];
};

/* Replaces token T's Delta and x with the gradients of dt and x, for PAIR.  */
FUNCTION void
finish_cells (struct channel_sums *totals, struct smx_mamba1_params p,
              struct share share, struct staged chunk, int t, int place,
              int pair)
{
  real sums[4], cells[4], d_y[2], skips[2];
  LOCAL const real *terms
      = chunk.terms + CELL_TERMS + 4 * place * LANE_PITCH + 4 * pair;
  get4 (terms, sums);
  UNROLL
  for (int lane = 1; lane < 4; lane++)
    {
      real more[4];
      get4 (terms + lane * LANE_PITCH, more);
      UNROLL
      for (int i = 0; i < 4; i++)
        sums[i] += more[i];
    }
  get4 (chunk.inputs + 2 * t * PITCH + 4 * pair, cells);
  get2 (chunk.d_y + t * PITCH + 2 * pair, d_y);
  get2 (chunk.skips + channel_of_pair (pair), skips);
  UNROLL
  for (int i = 0; i < 2; i++)
    {
      real delta = cells[2 * i], x = cells[2 * i + 1];
      real d_input = sums[2 * i + 1], slope = softplus_slope (delta);
      slope = p.flags & SMX_MAMBA1_SOFTPLUS ? slope : t < share.tokens ? 1 : 0;
      /* Under a huge rate, that of a step of zero may be infinite.  */
      real d_delta = sums[2 * i] * LN_2 + d_input * x;
      cells[2 * i] = slope == 0 ? 0 : d_delta * slope;
      cells[2 * i + 1] = d_input * delta + d_y[i] * skips[i];
      totals->dt_bias[i] += cells[2 * i];
      totals->d[i] += d_y[i] * x;
    }
  put4 (chunk.inputs + 2 * t * PITCH + 4 * pair, cells);
}

/* Half of the work-items take b, and the others x and dt.  Each of those keeps
   to one pair, and to every second token.  */
FUNCTION void
finish_round (struct channel_sums *totals, GLOBAL real *b_terms,
              struct smx_mamba1_params p, struct share share,
              struct staged chunk, int first)
{
  if (LOCAL_ID < THREADS / 2)
    {
      sum_rows (b_terms, p, share, chunk.terms, first, BACKWARD_ROUND,
                THREADS / 2);
      return;
    }
  UNROLL
  for (int i = 0; i < BACKWARD_ROUND; i += 2)
    {
      int place = i + (LOCAL_ID / PAIRS & 1);
      if (COMPUTES (first + place < share.tokens))
        finish_cells (totals, p, share, chunk, first + place, place,
                      LOCAL_ID % PAIRS);
    }
}

FUNCTION void
store_chunk (GLOBAL element *d_x, GLOBAL void *d_dt, GLOBAL real *carry,
             struct smx_mamba1_backward_params params, struct block block,
             struct share share, LOCAL const real *gradients)
{
  real of_dt[SHARE], of_x[SHARE];
  get_double_cells (gradients, share, of_dt, of_x);
  carry_cells (of_x, carry, SMX_MAMBA1_CARRY_X, params.scan, block, share);
  carry_cells (of_dt, carry, SMX_MAMBA1_CARRY_DT, params.scan, block, share);
  store_cells (d_x, TYPE, params.d_x, block, share, of_x);
  if (is_wider (params.d_dt))
    store_cells (d_dt, SMX_F32, params.d_dt, block, share, of_dt);
  else
    store_cells (d_dt, TYPE, params.d_dt, block, share, of_dt);
}

FUNCTION void
store_rate_terms (GLOBAL real *terms, struct smx_mamba1_params p,
                  struct block block, struct tile d_rates, struct tile rates)
{
  UNROLL
  for (int i = 0; i < 2; i++)
    {
      UNROLL
      for (int n = 0; n < 4; n++)
        if (p.flags & SMX_MAMBA1_A_IS_LOG)
          d_rates.at[i][n] *= rates.at[i][n] * LN_2;
    }
  store_tile (p, block, terms + block.segment_index * p.C * p.states, p.states,
              1, d_rates);
}

/* The later slices of N add to the terms of dt_bias.  */
FUNCTION void
store_channel_terms (GLOBAL real *terms, struct smx_mamba1_params p,
                     struct block block, struct channel_sums totals)
{
  int channel = channel_of_pair (LOCAL_ID % PAIRS);
  int64_t plane = p.segments.count * SMX_MAMBA1_CHANNEL_TERMS * p.C;
  int64_t term = block.segment_index * SMX_MAMBA1_CHANNEL_TERMS
                 + (LOCAL_ID / PAIRS & 1);
  terms += term * p.C + block.first_channel + channel;
  UNROLL
  for (int i = 0; i < 2; i++)
    if (LOCAL_ID >= THREADS / 2 && channel + i < block.channels)
      {
        terms[i] = totals.dt_bias[i]
                   + (p.flags & SMX_MAMBA1_FIRST_SLICE ? 0 : terms[i]);
        terms[plane + i] = totals.d[i];
      }
}

#if HAS_KERNELS

KERNEL_OF_SIZE (mamba1_backward, THREADS)
(GLOBAL const element *RESTRICT x, GLOBAL const void *RESTRICT dt,
 GLOBAL const real *dt_bias, GLOBAL const real *a,
 GLOBAL const element *RESTRICT b, GLOBAL const element *RESTRICT c,
 GLOBAL const real *d, GLOBAL const element *RESTRICT z,
 GLOBAL const element *RESTRICT d_y, GLOBAL const int64_t *table,
 GLOBAL const real *RESTRICT checkpoints, GLOBAL real *carry,
 GLOBAL element *d_x, GLOBAL void *d_dt, GLOBAL real *d_state_in,
 GLOBAL const real *d_state_out, GLOBAL const real *d_boundaries,
 GLOBAL real *row_terms, GLOBAL real *rate_terms, GLOBAL real *channel_terms,
 struct smx_mamba1_backward_params params)
{
  LOCAL_ARRAY real inputs[2 * CELLS], gated_d_y[CELLS], terms[ALL_TERMS];
  LOCAL_ARRAY real b_rows[CHUNK * STATES], c_rows[CHUNK * STATES];
  LOCAL_ARRAY real biases[CHANNELS], skips[CHANNELS];
#if LEAN
  LOCAL_ARRAY struct tile histories[THREADS][CHUNK / HISTORY_STEP];
  LOCAL struct tile *history = histories[LOCAL_ID];
#else
  struct tile history[CHUNK];
#endif
  struct smx_mamba1_params p = params.scan;
  struct staged chunk
      = { inputs, gated_d_y, b_rows, c_rows, terms, biases, skips };
  struct sources from = { x, b, c, z, d_y, dt, checkpoints };
  struct block block = find_block (p, table);
  int start = (block.segment.length + CHUNK - 1) / CHUNK * CHUNK - CHUNK;
  struct upcoming next;
  if (!LEAN)
    fetch_chunk (&next, p, block, start, from);
  stage_channels (biases, dt_bias, p.dt_bias, block);
  stage_channels (skips, d, p.d, block);
  struct tile rates = load_rates (p, block, a), d_rates = { { { 0 } } };
  struct tile d_state;
  if (block.segment.last)
    d_state = load_states (p, block, d_state_out, params.d_state_out);
  else
    d_state = load_saved (p, block, d_boundaries + params.d_boundaries,
                          block.segment.next_boundary);
  struct channel_sums totals = { { 0, 0 }, { 0, 0 } };
  row_terms
      += params.row_terms
         + (block.segment.batch * p.segments.tokens + block.segment.start)
               * p.row_pitch
         + (block.group * p.blocks + block.index) * p.states;
  BARRIER ();

  for (; start >= 0; start -= CHUNK)
    {
      struct share share = find_share (p, block, start);
      if (LEAN)
        fetch_chunk (&next, p, block, start, from);
      struct tile state = next.state;
      stage_chunk (chunk, &next, p, share);
      BARRIER ();
      UNROLL_UNLESS_LEAN
      for (int first = 0; first < CHUNK; first += FORWARD_ROUND)
        {
          struct token ahead = read_token (chunk, first);
          UNROLL
          for (int i = 0;
               i < FORWARD_ROUND && COMPUTES (first + i < share.tokens); i++)
            {
              if (i % HISTORY_STEP == 0)
                history[(first + i) / HISTORY_STEP] = state;
              struct token token
                  = LEAN ? read_token (chunk, first + i) : ahead;
              if (i + 1 < FORWARD_ROUND)
                ahead = read_token (chunk, first + i + 1);
              recompute_token (&state, rates, chunk, token, i);
            }
          BARRIER ();
          sum_rows (row_terms + params.row_plane, p, share, terms, first,
                    FORWARD_ROUND, THREADS);
          BARRIER ();
        }
      UNROLL_UNLESS_LEAN
      for (int first = CHUNK - BACKWARD_ROUND; first >= 0;
           first -= BACKWARD_ROUND)
        {
#if LEAN
          struct tile before[BACKWARD_ROUND];
          recall_round (before, history[first / HISTORY_STEP], rates, chunk,
                        first);
#else
          const struct tile *before = history + first;
#endif
          struct token ahead = read_token (chunk, first + BACKWARD_ROUND - 1);
          UNROLL
          for (int i = BACKWARD_ROUND - 1; i >= 0; i--)
            {
              struct token token
                  = LEAN ? read_token (chunk, first + i) : ahead;
              if (i > 0)
                ahead = read_token (chunk, first + i - 1);
              if (COMPUTES (first + i < share.tokens))
                token_backward (&d_state, &d_rates, rates, before[i], chunk,
                                token, i);
            }
          if (!LEAN && first == FETCHING_ROUND)
            fetch_chunk (&next, p, block, start - CHUNK, from);
          BARRIER ();
          finish_round (&totals, row_terms, p, share, chunk, first);
          BARRIER ();
        }
      store_chunk (d_x, d_dt, carry, params, block,
                   find_share (p, block, start), inputs);
    }

  if (block.segment.first)
    store_states (p, block, d_state_in, params.d_state_in, d_state);
  store_rate_terms (rate_terms + params.rate_terms, p, block, d_rates, rates);
  store_channel_terms (channel_terms + params.channel_terms, p, block, totals);
}

#endif
