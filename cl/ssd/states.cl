/* SSD, the chunked algorithm of Mamba-2: the states between chunks.  The
   paper's B and C are k and q here, and w is a token's weight, Delta in
   Mamba-2.  With gamma the cumulative sum of a chunk's log decays, a chunk
   takes the P x N state S to

       exp (gamma_last) S
       + sum over u of exp (gamma_last - gamma_u) w_u x_u (x) k_u

   ssd_chunk_cumsum finds gamma and ssd_chunk_states the sum, for all chunks of
   TILE tokens in parallel.  ssd_state_passing then runs from chunk to chunk.
   The backward pass runs the last two in reverse as well, on dy and q.  The
   states are dense, [boundaries,H,P,N].  Variants 1 and 2 rotate q and k, for
   Mamba-3.  */

#define VARIANTS 3

#include "cl/ssd/chunk.h"
#include "cl/ssd/phase_steps.h"

#if !(RANKED && IS_16_BIT)

#if !ROTATED

/* Its exponential is zero, and unlike -inf it can be subtracted again.  */
#define LOG_OF_ZERO (TYPE == SMX_F64 ? -1024 : -128)

FUNCTION struct twofold
with_term (struct twofold sum, real high, real low)
{
  struct twofold exact = exact_sum (sum.high, high);
  return twofold_of (exact.high, sum.low + low + exact.low);
}

/* gamma_t = the sum of the chunk's log decays up to token t, as a rounded sum
   and the sum of its rounding errors.  A work-group owns one head's chunk, and
   a work-item a token.  */
KERNEL_OF_SIZE (ssd_chunk_cumsum, THREADS)
(GLOBAL const int64_t *table, GLOBAL real *weights, struct smx_ssd_shape p)
{
  LOCAL_ARRAY real terms[THREADS];
  LOCAL_ARRAY struct twofold runs[LANES];
  int64_t head = GROUP_ID, index = peel (&head, p.chunks.count);
  struct chunk chunk = find_chunk (p.chunks, table, index);
  int64_t field = p.weights.stride[3];
  int t = LOCAL_ID, run = t / LANES;
  weights += AT3 (p.weights, chunk.batch, chunk.start + t, head);
  real term = t < chunk.length ? weights[SMX_LOG_DECAY * field] : 0;
  terms[t] = term < LOG_OF_ZERO ? LOG_OF_ZERO : term;
  BARRIER ();
  /* First within runs of LANES tokens.  */
  struct twofold own = { 0, 0 }, sum = { 0, 0 };
  UNROLL_ON_GPU
  for (int u = 0; u < LANES; u++)
    own = with_term (own, u <= t % LANES ? terms[LANES * run + u] : 0, 0);
  if (t % LANES == LANES - 1)
    runs[run] = own;
  BARRIER ();
  UNROLL_ON_GPU
  for (int earlier = 0; earlier < LANES - 1; earlier++)
    if (earlier < run)
      sum = with_term (sum, runs[earlier].high, runs[earlier].low);
  sum = with_term (sum, own.high, own.low);
  if (t >= chunk.length)
    return;
  weights[SMX_GAMMA_HIGH * field] = sum.high;
  weights[SMX_GAMMA_LOW * field] = sum.low;
}

#endif

/* What a chunk adds to the state after it, or in reverse to the gradient of
   the state before it:

     sum over u of exp (gamma_last - gamma_u) w_u x_u (x) k_u
     sum over t of exp (gamma_t) dy_t (x) q_t

   A work-group owns one tile of one head's P x N, for one chunk.  */
KERNEL_OF_SIZE (ssd_chunk_states, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const void *values, GLOBAL const void *keys, GLOBAL real *between,
 GLOBAL real *final, GLOBAL const real *bias, GLOBAL const real *phases,
 struct smx_ssd_states_params p)
{
  LOCAL_ARRAY struct stage stage;
  LOCAL_ARRAY real factors[TILE];
  int64_t rest = GROUP_ID;
  int column = (int)peel (&rest, tiles_in (p.shape.N)) * TILE;
  int row = (int)peel (&rest, tiles_in (p.shape.P)) * TILE;
  int64_t head = peel (&rest, p.shape.H);
  struct chunk chunk = find_chunk (p.shape.chunks, table, rest);
  struct matrix state
      = state_matrix (final, p.final, between, p.states.between, p.shape,
                      chunk, head, !p.reverse);
  if (state.rows == 0)
    chunk.length = 0;

  if (LOCAL_ID < TILE)
    factors[LOCAL_ID] = edge_factor (weights, p.shape.weights, chunk, head,
                                     !p.reverse, true);
  BARRIER ();
  struct matrix left = token_rows (values, p.values, chunk, head, p.shape.P);
  struct key_data data = { keys, bias, phases };
  struct matrix right = key_rows (data, p.keys, p.shape, chunk, head, column);
  struct tile tile;
  clear_tile (&tile);
  multiply_scaled (&tile, &stage, transposed (from_column (left, row)),
                   factors, false, transposed (right));
  store_tile (from_column (from_row (state, row), column), &tile);
}

#if !ROTATED

/* The decay over the whole of a sequence's chunk number INDEX.  */
FUNCTION real
chunk_decay (GLOBAL const real *weights, struct smx_view view,
             struct sequence sequence, int64_t head, int64_t index)
{
  int64_t left = sequence.length - index * TILE;
  struct chunk chunk = { 0 };
  chunk.batch = sequence.batch;
  chunk.start = sequence.start + index * TILE;
  chunk.length = left < TILE ? (int)left : TILE;
  return decay_to (weights_of (weights, view, chunk, head, chunk.length - 1));
}

/* Of element number AT of a head's state, whose rows are N long.  */
FUNCTION int64_t
element_index (struct smx_view view, int64_t s, int64_t head, int at, int N)
{
  int row = at / N;
  return AT4 (view, s, head, row, at - row * N);
}

/* state = exp (gamma_last) state + what the chunk adds, from chunk to chunk,
   in place.  A work-item owns SMX_SSD_PASS_RUN elements of one head's state,
   THREADS apart, for a whole sequence.  */
KERNEL_OF_SIZE (ssd_state_passing, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *weights,
 GLOBAL const real *initial, GLOBAL real *between, GLOBAL real *final,
 struct smx_ssd_states_params p)
{
  const int run = SMX_SSD_PASS_RUN * THREADS;
  int N = (int)p.shape.N, size = (int)p.shape.P * N;
  int64_t rest = GROUP_ID;
  int first = (int)peel (&rest, (size + run - 1) / run) * run + LOCAL_ID;
  int64_t head = peel (&rest, p.shape.H), s = rest;
  if (first >= size)
    return;
  struct sequence sequence = find_sequence (p.shape.chunks, table, s);
  int64_t boundaries = sequence.length ? (sequence.length - 1) / TILE : 0;

  real state[SMX_SSD_PASS_RUN], added[SMX_SSD_PASS_RUN];
  UNROLL
  for (int i = 0, at = first; i < SMX_SSD_PASS_RUN; i++, at += THREADS)
    state[i] = p.states.initial.dtype && at < size
                   ? initial[element_index (p.states.initial, s, head, at, N)]
                   : 0;
  for (int64_t step = 0; step < boundaries; step++)
    {
      int64_t index = p.reverse ? boundaries - step : step;
      int64_t boundary = sequence.first_boundary + index - p.reverse;
      GLOBAL real *slot = between + AT2 (p.states.between, boundary, head);
      UNROLL
      for (int i = 0, at = first; i < SMX_SSD_PASS_RUN; i++, at += THREADS)
        added[i] = at < size ? slot[at] : 0;
      real decay
          = chunk_decay (weights, p.shape.weights, sequence, head, index);
      UNROLL
      for (int i = 0, at = first; i < SMX_SSD_PASS_RUN; i++, at += THREADS)
        if (at < size)
          slot[at] = state[i] = decay * state[i] + added[i];
    }
  if (!p.final.dtype)
    return;
  real decay = chunk_decay (weights, p.shape.weights, sequence, head,
                            p.reverse ? 0 : boundaries);
  UNROLL
  for (int i = 0, at = first; i < SMX_SSD_PASS_RUN; i++, at += THREADS)
    if (at < size)
      final[element_index (p.final, s, head, at, N)] += decay * state[i];
}

#endif

#endif
