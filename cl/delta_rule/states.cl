/* The delta rule in chunks, third stage: state passing.  From chunk to chunk,
   with the values in place,

       values += readers state
       state = diag (exp (gamma_last)) state + writers^T values

   Forward, the values go from U0 to U, the readers are W and the writers
   Kcheck, all of wy.cl.  In reverse those two change places, the values are
   dU, and the new state is added to what delta_output_grads left in its place.

   Only this stage is sequential, so its tiles are narrow, to make many
   work-groups.  One owns WIDTH of the V channels of a head, for a whole
   sequence.  The state passes through global memory, so K may have any size.
   Each round's loads are under way during the round before.  */

#include "cl/delta_rule/chunk.h"

#define WIDTH SMX_DELTA_PASS_WIDTH
#define ITEMS SMX_PASS_THREADS (SMX_DEVICE_CLASS)
/* A work-item owns four channels, CHANNEL_LANES apart, and of the values every
   ROW_LANES-th token, or of the state every ROW_LANES-th key.  */
#define CHANNEL_LANES (WIDTH / 4)
#define ROW_LANES (ITEMS / CHANNEL_LANES)
#define OWN_TOKENS (TILE / ROW_LANES)
#define OWN_KEYS 8
/* What a round sums over.  */
#define ROUND_KEYS (ITEMS / 4)
#define ROUND_TOKENS (ITEMS / 8)

/* For a round's sums.  Unrolled, all of their terms would be loaded first.  */
#if LEAN
#define UNROLL_ROUND NO_UNROLL
#else
#define UNROLL_ROUND UNROLL_ON_GPU
#endif

/* The extra slot spreads the rows over the banks.  */
struct key_row
{
  real4 at[ROUND_KEYS / 4 + 1];
};

union pass_space
{
  struct
  {
    struct key_row readers[TILE], state[WIDTH];
  } reading;
  /* Each four are a work-item's.  */
  struct
  {
    real4 values[TILE][CHANNEL_LANES];
    real4 writers[ROUND_TOKENS * 2 * ROW_LANES];
  } writing;
};

/* COUNT entries of a column of M, STEP rows apart.  */
FUNCTION void
load_down (struct matrix m, int row, int column, int step, int count,
           real *values)
{
  if (LEAN)
    FORGET_ON_AMD (row);
  GLOBAL const char *entry = entry_at (m, row, column);
  int reach = column < m.columns ? m.rows - row : 0;
  UNROLL_ON_GPU
  for (int i = 0; i < count; i++, entry += step * m.row_stride * sizeof (real))
    values[i] = load_entry (m, entry, i * step < reach);
}

FUNCTION void
load_along (struct matrix m, int row, int column, int step, int count,
            real *values)
{
  load_down (transposed (m), column, row, step, count, values);
}

FUNCTION void
store_along (struct matrix m, int row, int column, int step, int count,
             const real *values)
{
  GLOBAL real *entry = (GLOBAL real *)entry_at (m, row, column);
  int reach = row < m.rows ? m.columns - column : 0;
  UNROLL_ON_GPU
  for (int i = 0; i < count; i++, entry += step * m.column_stride)
    if (i * step < reach)
      *entry = values[i];
}

/* A work-item brings every fourth row of one of a round's keys.  */

FUNCTION void
fetch_keys (struct matrix m, int first, int rows, real *share)
{
  load_down (m, LOCAL_ID / ROUND_KEYS, first + LOCAL_ID % ROUND_KEYS, 4,
             rows / 4, share);
}

FUNCTION void
put_keys (LOCAL struct key_row *to, int rows, const real *share)
{
  to += LOCAL_ID / ROUND_KEYS;
  UNROLL_ON_GPU
  for (int i = 0; i < rows / 4; i++)
    ((LOCAL real *)to[4 * i].at)[LOCAL_ID % ROUND_KEYS] = share[i];
}

FUNCTION void
add_readings (real (*sums)[4], LOCAL const union pass_space *space)
{
  int token = LOCAL_ID / CHANNEL_LANES, channel = LOCAL_ID % CHANNEL_LANES;
  UNROLL_ROUND
  for (int k = 0; k < ROUND_KEYS / 4; k++)
    {
      real state[4][4];
      UNROLL
      for (int j = 0; j < 4; j++)
        unpack4 (space->reading.state[channel + CHANNEL_LANES * j].at[k],
                 state[j]);
      UNROLL_ON_GPU
      for (int i = 0; i < OWN_TOKENS; i++)
        {
          real reader[4];
          unpack4 (space->reading.readers[token + ROW_LANES * i].at[k],
                   reader);
          UNROLL
          for (int n = 0; n < 16; n++)
            sums[i][n % 4] += reader[n / 4] * state[n % 4][n / 4];
        }
    }
}

/* Also leaves the new values in SPACE.  */
FUNCTION void
update_values (struct matrix values, struct matrix readers,
               struct matrix state, LOCAL union pass_space *space)
{
  int token = LOCAL_ID / CHANNEL_LANES, channel = LOCAL_ID % CHANNEL_LANES;
  real sums[OWN_TOKENS][4], reader_share[TILE / 4], state_share[WIDTH / 4];
  fetch_keys (readers, 0, TILE, reader_share);
  fetch_keys (state, 0, WIDTH, state_share);
  UNROLL_ON_GPU
  for (int i = 0; i < OWN_TOKENS; i++)
    load_along (values, token + ROW_LANES * i, channel, CHANNEL_LANES, 4,
                sums[i]);
  int first = 0;
  do
    {
      put_keys (space->reading.readers, TILE, reader_share);
      put_keys (space->reading.state, WIDTH, state_share);
      BARRIER ();
      first += ROUND_KEYS;
      fetch_keys (readers, first, TILE, reader_share);
      fetch_keys (state, first, WIDTH, state_share);
      add_readings (sums, space);
      BARRIER ();
    }
  while (first < readers.columns);
  UNROLL_ON_GPU
  for (int i = 0; i < OWN_TOKENS; i++, token += ROW_LANES)
    {
      store_along (values, token, channel, CHANNEL_LANES, 4, sums[i]);
      /* Past the end, an infinite state would have left NaN.  */
      real zeros[4] = { 0, 0, 0, 0 };
      space->writing.values[token][channel]
          = token < values.rows ? pack4 (sums[i]) : pack4 (zeros);
    }
}

/* A work-item brings four keys of every fourth of a round's tokens.  */

FUNCTION void
fetch_writers (struct matrix writers, int first, real (*share)[4])
{
  int key = LOCAL_ID % ROW_LANES + LOCAL_ID / ROW_LANES % 2 * 4 * ROW_LANES;
  first += LOCAL_ID / (2 * ROW_LANES);
  UNROLL_ON_GPU
  for (int i = 0; i < ROUND_TOKENS / 4; i++)
    load_along (writers, first + 4 * i, key, ROW_LANES, 4, share[i]);
}

FUNCTION void
put_writers (LOCAL union pass_space *space, real (*share)[4])
{
  UNROLL_ON_GPU
  for (int i = 0; i < ROUND_TOKENS / 4; i++)
    space->writing.writers[LOCAL_ID + ITEMS * i] = pack4 (share[i]);
}

FUNCTION void
add_writings (real (*sums)[OWN_KEYS], LOCAL const union pass_space *space,
              int first)
{
  int key = LOCAL_ID % ROW_LANES;
  UNROLL_ROUND
  for (int t = 0; t < ROUND_TOKENS; t++)
    {
      real values[4], keys[OWN_KEYS];
      unpack4 (space->writing.values[first + t][LOCAL_ID / ROW_LANES], values);
      unpack4 (space->writing.writers[2 * t * ROW_LANES + key], keys);
      unpack4 (space->writing.writers[(2 * t + 1) * ROW_LANES + key],
               keys + 4);
      UNROLL
      for (int n = 0; n < 4 * OWN_KEYS; n++)
        sums[n / OWN_KEYS][n % OWN_KEYS]
            += values[n / OWN_KEYS] * keys[n % OWN_KEYS];
    }
}

/* The first ITEMS keys of TO, from those of FROM and the values in SPACE.  */
FUNCTION void
update_state (struct matrix to, bool add, struct matrix from,
              struct matrix decays, struct matrix writers,
              LOCAL union pass_space *space)
{
  int channel = LOCAL_ID / ROW_LANES, key = LOCAL_ID % ROW_LANES;
  FORGET_ON_AMD (channel);
  FORGET_ON_AMD (key);
  real sums[4][OWN_KEYS], factors[OWN_KEYS], share[ROUND_TOKENS / 4][4];
  fetch_writers (writers, 0, share);
  load_along (decays, 0, key, ROW_LANES, OWN_KEYS, factors);
  struct matrix seeds = to;
  seeds.rows = add ? to.rows : 0;
  UNROLL_ON_GPU
  for (int j = 0, row = channel; j < 4; j++, row += CHANNEL_LANES)
    {
      real old[OWN_KEYS];
      load_along (from, row, key, ROW_LANES, OWN_KEYS, old);
      load_along (seeds, row, key, ROW_LANES, OWN_KEYS, sums[j]);
      UNROLL_ON_GPU
      for (int n = 0; n < OWN_KEYS; n++)
        sums[j][n] += factors[n] * old[n];
    }
  int first = 0;
  do
    {
      put_writers (space, share);
      BARRIER ();
      fetch_writers (writers, first + ROUND_TOKENS, share);
      add_writings (sums, space, first);
      BARRIER ();
    }
  while ((first += ROUND_TOKENS) < writers.rows);
  UNROLL_ON_GPU
  for (int j = 0; j < 4; j++)
    store_along (to, channel + CHANNEL_LANES * j, key, ROW_LANES, OWN_KEYS,
                 sums[j]);
}

KERNEL_OF_SIZE (delta_state_passing, ITEMS)
(GLOBAL const int64_t *table, GLOBAL const real *initial, GLOBAL real *between,
 GLOBAL real *final, GLOBAL const real *readers, GLOBAL const real *writers,
 GLOBAL real *values, GLOBAL const real *chunk_decays,
 struct smx_delta_pass_params p)
{
  LOCAL_ARRAY union pass_space space;
  int K = (int)p.shape.K;
  int64_t s = GROUP_ID;
  int channel = (int)peel (&s, (p.shape.V + WIDTH - 1) / WIDTH) * WIDTH;
  int64_t head = peel (&s, p.shape.H);
  struct sequence sequence = find_sequence (p.shape.chunks, table, s);
  int64_t left = sequence.length ? (sequence.length - 1) / TILE : 0;
  int64_t index = sequence.first_boundary + s + (p.reverse ? left : 0);
  do
    {
      struct chunk chunk = find_chunk (p.shape.chunks, table, index);
      struct matrix from = from_row (
          state_at (initial, p.states.initial, between, p.states.between,
                    p.shape, chunk, head, p.reverse),
          channel);
      update_values (
          from_column (wide_rows (values, p.values, chunk, head, p.shape.V),
                       channel),
          wide_rows (readers, p.readers, chunk, head, K), from, &space);

      struct matrix to
          = from_row (state_at (final, p.final, between, p.states.between,
                                p.shape, chunk, head, !p.reverse),
                      channel);
      struct matrix keys = wide_rows (writers, p.writers, chunk, head, K);
      struct matrix decays
          = { chunk_decays,
              chunk_decays_at (p.chunk_decays_offset, p.shape, index, head),
              0,
              1,
              1,
              K,
              true,
              true };
      int first = 0;
      do
        update_state (from_column (to, first), p.reverse,
                      from_column (from, first), from_column (decays, first),
                      from_column (keys, first), &space);
      while ((first += ITEMS) < to.columns);
      GLOBAL_BARRIER ();
      index += p.reverse ? -1 : 1;
    }
  while (left-- > 0);
}
