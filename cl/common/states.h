/* How a step moves its large state: WIDTH neighbouring entries at a time.
   Variants 0 and 1 of a file are those of vec4.h.  In the next two the state
   is aligned too, and has 16 bits.  The last is variant 1 for one token
   without snapshots, whose time is that of its instructions one after another.

   A struct held is such entries in their own type.  They stay so between
   tokens, so a 16-bit state takes half the registers, and is rounded just as
   by single steps.  */

#ifndef SMX_CL_COMMON_STATES_H
#define SMX_CL_COMMON_STATES_H

#define WIDTH SMX_STEP_WIDTH (VARIANT)
#define VECTOR_WIDTH WIDTH
#define IS_NARROW SMX_IS_NARROW (VARIANT)
#define ONE_TOKEN (VARIANT == SMX_ONE_TOKEN)
/* f64 has only the first two variants.  */
#define HAS_STEP (VARIANT < 2 || TYPE != SMX_F64)

#include "cl/common/raw_vector.h"
#include "cl/common/slots.h"

/* FORGET (x) keeps the compiler from finding ahead of a loop, and holding in
   registers, all that follows from the int X.  */
#if HAS_PTX
#include "cl/mma/ptx.h"
#else
#define FORGET(x) ((void)(x))
#endif

/* Shows the compiler what the variant knows of SLOTS.  */
FUNCTION struct smx_slots
known_slots (struct smx_slots slots)
{
  slots.tokens = ONE_TOKEN ? 1 : slots.tokens;
  slots.snapshot_dtype = ONE_TOKEN ? 0 : slots.snapshot_dtype;
  return slots;
}

/* INDEX, which the compiler must find here, and not where it is used.  Before
   the wait for earlier kernels, that costs no time.  */
FUNCTION int64_t
found_early (int64_t index)
{
  uint32_t low = (uint32_t)index, high = (uint32_t)((uint64_t)index >> 32);
  FORGET (low);
  FORGET (high);
  return (int64_t)((uint64_t)high << 32 | low);
}

/* DATA + INDEX, unless DATA is null.  */
FUNCTION GLOBAL const real *
prefetched (GLOBAL const real *data, int64_t index)
{
  if (!data)
    return data;
  PREFETCH (data + index);
  return data + index;
}

/* A work-item's share of a table [tokens,entries] that its group stages: one
   ENTRY, of every STEP'th token from TOKEN on.  */
struct share
{
  int entry, token, step;
};

/* For work-item ID, of 2^BITS entries.  The group has at least as many.  */
FUNCTION struct share
share_of (int id, int bits)
{
  struct share share
      = { id & ((1 << bits) - 1), id >> bits, LOCAL_SIZE >> bits };
  return share;
}

/* The same if only COUNT of them exist.  The others have no token.  */
FUNCTION struct share
share_below (int id, int bits, int count)
{
  struct share share = share_of (id, bits);
  share.token = share.entry < count ? share.token : SMX_STEP_TOKENS;
  return share;
}

/* The one after T.  Where there can be none, the compiler sees that.  */
FUNCTION int
later_token (struct share share, int t)
{
  return ONE_TOKEN ? SMX_STEP_TOKENS : t + share.step;
}

#if IS_NARROW && HAS_STEP

typedef uint16_t stored;

struct held
{
  uint32_t pairs[WIDTH / 2];
};

/* Only the first LEFT entries exist, and the rest read as zero.  */
FUNCTION struct held
load_held (GLOBAL const stored *from, int64_t stride, int left)
{
  struct held held = { { 0 } };
  if (left > 0)
    {
      uint4 bits = *(GLOBAL const uint4 *)from;
      held.pairs[0] = bits.x;
      held.pairs[1] = bits.y;
      held.pairs[2] = bits.z;
      held.pairs[3] = bits.w;
    }
  (void)stride;
  return held;
}

FUNCTION void
store_held (GLOBAL stored *to, int64_t stride, int left, struct held held)
{
  if (left > 0)
    store_pairs (to, held.pairs);
  (void)stride;
}

FUNCTION real
held_entry (struct held held, int i)
{
  uint32_t pair = held.pairs[i / 2];
  if (VARIANT == SMX_BF16_STATE)
    return AS_FLOAT (PAIR_SHIFT (i) ? pair & 0xffff0000 : pair << 16);
  return from_f16 ((stored)(pair >> PAIR_SHIFT (i)));
}

FUNCTION uint32_t
held_pair (real first, real second)
{
#if VARIANT == SMX_BF16_STATE && HAS_SM_80
  return ptx_bf16_pair (first, second);
#elif VARIANT == SMX_BF16_STATE
  return (uint32_t)to_bf16 (first) << PAIR_SHIFT (0)
         | (uint32_t)to_bf16 (second) << PAIR_SHIFT (1);
#else
  return (uint32_t)to_f16 (first) << PAIR_SHIFT (0)
         | (uint32_t)to_f16 (second) << PAIR_SHIFT (1);
#endif
}

FUNCTION struct held
held_of (const real *entries)
{
  struct held held;
  UNROLL
  for (int i = 0; i < WIDTH; i += 2)
    held.pairs[i / 2] = held_pair (entries[i], entries[i + 1]);
  return held;
}

/* Keeps the compiler from holding on to the entries that it has widened.  */
FUNCTION void
forget_widened (struct held *held)
{
  UNROLL
  for (int i = 0; i < WIDTH / 2; i++)
    FORGET (held->pairs[i]);
}

#else

typedef real stored;

struct held
{
  real at[WIDTH];
};

FUNCTION struct held
load_held (GLOBAL const stored *from, int64_t stride, int left)
{
  struct held held;
  load_wide_vector (from, 0, stride, left, held.at);
  return held;
}

FUNCTION void
store_held (GLOBAL stored *to, int64_t stride, int left, struct held held)
{
  store_wide_vector (to, 0, stride, left, held.at);
}

FUNCTION real
held_entry (struct held held, int i)
{
  return held.at[i];
}

FUNCTION struct held
held_of (const real *entries)
{
  struct held held;
  UNROLL
  for (int i = 0; i < WIDTH; i++)
    held.at[i] = entries[i];
  return held;
}

FUNCTION void
forget_widened (struct held *held)
{
  (void)held;
}

#endif

/* A work-item's part of a matrix: some rows, of which ROWS exist, and in each,
   WIDTH entries, of which COLUMNS do.  Either count may be past its range.  */
struct patch
{
  int64_t first; /* the index of its first entry */
  int64_t pitch, stride;
  int rows, columns;
};

/* In these three, STATE may be null.  */

FUNCTION void
prefetch_patch (GLOBAL const stored *state, struct patch patch, int count)
{
  int rows = state && patch.columns > 0 ? patch.rows : 0;
  state += patch.first;
  UNROLL
  for (int i = 0; i < count; i++, state += patch.pitch)
    if (i < rows)
      PREFETCH (state);
}

FUNCTION void
load_patch (struct held *held, GLOBAL const stored *state, struct patch patch,
            int count)
{
  int rows = state && patch.columns > 0 ? patch.rows : 0;
  state += patch.first;
  UNROLL
  for (int i = 0; i < count; i++, state += patch.pitch)
    held[i] = load_held (state, patch.stride,
                         i >= rows ? 0
                         : ALIGNED ? WIDTH
                                   : patch.columns);
}

FUNCTION void
store_patch (const struct held *held, GLOBAL stored *state, struct patch patch,
             int count)
{
  int rows = state && patch.columns > 0 ? patch.rows : 0;
  state += patch.first;
  UNROLL
  for (int i = 0; i < count; i++, state += patch.pitch)
    if (i < rows)
      store_held (state, patch.stride, ALIGNED ? WIDTH : patch.columns,
                  held[i]);
}

/* Of a state [slots,H,HEIGHT,LENGTH].  It is empty if SLOT is negative.  */
FUNCTION struct patch
patch_of (struct smx_view4 state, int slot, uint32_t head, int row, int column,
          int height, int length)
{
  struct patch patch
      = { AT3 (state, (uint32_t)slot, head, (uint32_t)row)
              + (uint32_t)column * (ALIGNED ? 1 : state.stride[3]),
          state.stride[2], state.stride[3], slot < 0 ? 0 : height - row,
          length - column };
  return patch;
}

/* The same part of the STATE so many SLOTS further on.  */
FUNCTION struct patch
moved_patch (struct patch patch, struct smx_view4 state, int slots)
{
  patch.first += slots * state.stride[0];
  return patch;
}

#endif
