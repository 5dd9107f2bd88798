/* What the steps of Mamba-2 and Mamba-3 share.  They stage all their tokens in
   local memory, side by side, and then for each in turn,

       state = decay state + x (x) input k + last_x (x) last last_k
       y = (state . q + d x) silu (z)

   The lanes' parts of y are added up after each pass over a few tokens.

   The including file defines HAS_LAST, which says whether there is a last_x;
   HEIGHT, the most rows of a tile; and PARTS, the room for a pass.  */

#ifndef SMX_CL_SSD_STEP_TOKENS_H
#define SMX_CL_SSD_STEP_TOKENS_H

#include "cl/common/fetched.h"
#include "cl/common/quick_math.h"
#include "cl/ssd/step.h"

struct __attribute__ ((aligned (16))) weights
{
  real decay, input, last;
  int marked; /* the slot of the token's snapshot */
};

struct __attribute__ ((aligned (16))) stage
{
  real keys[SMX_STEP_KEYS (THREADS)];  /* last_k, then each token's q and k */
  real x[1 + SMX_STEP_TOKENS][HEIGHT]; /* last_x, then each token's */
  real gates[SMX_STEP_TOKENS][HEIGHT], d[HEIGHT];
  real parts[PARTS];
  struct weights weights[SMX_STEP_TOKENS];
};

/* Where token T's keys start.  The k before the first is last_k.  */

FUNCTION int
q_start (struct smx_step_shape p, int t)
{
  return (2 * t + 1) * p.pitch;
}

FUNCTION int
k_start (struct smx_step_shape p, int t)
{
  return (2 * t + 2) * p.pitch;
}

/* LOCAL_ID, counted from so many QUARTERS into the group.  Each kind of input
   starts at its own, so that for one token they are staged at the same time.
 */
FUNCTION int
id_from (int quarters)
{
  return (LOCAL_ID - quarters * (LOCAL_SIZE >> 2)) & (LOCAL_SIZE - 1);
}

/* Reads one row's x and z, for its share of the tokens.  */
struct row_reader
{
  GLOBAL const element *x, *z;
  struct share share;
  bool is_inside;
};

struct row_inputs
{
  fetched x, z;
};

FUNCTION struct row_reader
start_rows (struct smx_step_shape p, struct place at, int id,
            GLOBAL const element *x, struct smx_view4 x_view,
            GLOBAL const element *z, struct smx_view4 z_view)
{
  struct row_reader reader = { x, z, share_of (id, p.height_bits), false };
  uint32_t t = reader.share.token, row = at.top + reader.share.entry;
  if (reader.share.token < p.slots.tokens && (int)row < p.P)
    {
      reader.is_inside = true;
      reader.x += found_early (AT4 (x_view, at.batch, t, at.head, row));
      reader.z += found_early (AT4 (z_view, at.batch, t, at.head, row));
    }
  return reader;
}

FUNCTION struct row_inputs
read_row (struct smx_step_shape p, struct row_reader from, bool has_z)
{
  struct row_inputs given = { 0, 0 };
  if (from.is_inside && from.share.token < p.slots.tokens)
    {
      given.x = *from.x;
      given.z = has_z ? *from.z : (element)0;
    }
  return given;
}

FUNCTION struct row_reader
next_row (struct row_reader reader, struct smx_view4 x, struct smx_view4 z)
{
  reader.share.token = later_token (reader.share, reader.share.token);
  reader.x += (uint32_t)reader.share.step * x.stride[1];
  reader.z += (uint32_t)reader.share.step * z.stride[1];
  return reader;
}

FUNCTION void
stage_row (LOCAL struct stage *stage, struct smx_step_shape p,
           struct share share, struct row_inputs given, bool has_z)
{
  if (share.token >= p.slots.tokens)
    return;
  real z = value_of (given.z, TYPE);
  stage->x[1 + share.token][share.entry] = value_of (given.x, TYPE);
  stage->gates[share.token][share.entry] = has_z ? z * quick_sigmoid (z) : 1;
}

FUNCTION int
staged_mark (LOCAL const struct stage *stage, int t)
{
  // NOLINTNEXTLINE(clang-analyzer-core.*): another work-item wrote it
  return ONE_TOKEN ? -1 : stage->weights[t].marked;
}

/* Where a work-item's results go.  */
struct results
{
  GLOBAL stored *state;
  struct patch patch;
  GLOBAL element *y;
  int64_t y_stride; /* between tokens */
  bool has_d;
};

FUNCTION struct results
find_results (struct smx_step_shape p, struct place at, GLOBAL stored *state,
              GLOBAL element *y, struct smx_view4 y_view, bool has_d)
{
  struct share own = share_of (LOCAL_ID, p.height_bits);
  struct results to = { state, own_patch (p, p.state_out, at, at.slot), y,
                        y_view.stride[1], has_d };
  to.patch.first = found_early (to.patch.first);
  if (own.token < p.slots.tokens)
    to.y += found_early (AT4 (y_view, at.batch, (uint32_t)own.token, at.head,
                              (uint32_t)(at.top + own.entry)));
  return to;
}

FUNCTION void
update_rows (struct held *state, real *sums, struct smx_step_shape p,
             struct place at, LOCAL const struct stage *stage, int t)
{
  real last_k[WIDTH], k[WIDTH], q[WIDTH], last_x[ROWS], x[ROWS];
  // NOLINTNEXTLINE(clang-analyzer-core.*): other work-items wrote it
  struct weights weights = stage->weights[t];
  load_key (k, stage->keys + k_start (p, t), p, at);
  load_key (q, stage->keys + q_start (p, t), p, at);
  load_rows (x, stage->x[1 + t], at);
  if (HAS_LAST)
    {
      load_key (last_k, stage->keys + k_start (p, t - 1), p, at);
      load_rows (last_x, stage->x[t], at);
    }
  UNROLL
  for (int i = 0; i < ROWS; i++)
    {
      real entries[WIDTH];
      UNROLL
      for (int j = 0; j < WIDTH; j++)
        {
          real entry = weights.decay * held_entry (state[i], j);
          if (HAS_LAST)
            entry = fma (last_x[i], weights.last * last_k[j], entry);
          entries[j] = fma (x[i], weights.input * k[j], entry);
        }
      sums[i] = dot_part (entries, q, p, at);
      state[i] = held_of (entries);
    }
}

/* The whole group calls this, once it has staged its part.  */
FUNCTION void
take_tokens (struct held *state, struct smx_step_shape p, struct place at,
             LOCAL struct stage *stage, struct results to)
{
  struct share own = share_of (LOCAL_ID, p.height_bits);
  int first = 0;
  do
    {
      int count = ONE_TOKEN ? 1 : min (p.pass_tokens, p.slots.tokens - first);
      if (HAS_LAST)
        GLOBAL_BARRIER (); /* the small states have been read too */
      else
        BARRIER ();
      NO_UNROLL
      for (int i = 0; i < count; i++)
        {
          real sums[ROWS] = { 0 };
          if (has_columns (p, at))
            update_rows (state, sums, p, at, stage, first + i);
          share_parts (stage->parts + i * ROWS * LOCAL_SIZE, sums, p, at);
          int marked = staged_mark (stage, first + i);
          if (marked >= 0)
            store_patch (state, to.state,
                         moved_patch (to.patch, p.state_out, marked - at.slot),
                         ROWS);
        }
      if (first + count == p.slots.tokens)
        store_patch (state, to.state, to.patch, ROWS);
      BARRIER ();
      if (own.token < count && at.top + own.entry < p.P)
        {
          int t = first + own.token;
          real sum = add_parts (stage->parts, p, LOCAL_ID);
          if (to.has_d)
            sum += stage->d[own.entry] * stage->x[1 + t][own.entry];
          store (to.y, (uint32_t)first * to.y_stride,
                 sum * stage->gates[t][own.entry]);
        }
      first += count;
    }
  while (first < p.slots.tokens);
}

#endif
