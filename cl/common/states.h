/* How a step moves its large state: WIDTH neighbouring entries at a time.
   Variants 0 and 1 of a file are those of vec4.h.  In the other two the state
   is aligned too, and has 16 bits.

   A struct held is such entries in their own type.  They stay so between
   tokens, so a 16-bit state takes half the registers, and is rounded just as
   by single steps.  */

#ifndef SMX_CL_COMMON_STATES_H
#define SMX_CL_COMMON_STATES_H

#define WIDTH SMX_STEP_WIDTH (VARIANT)
#define VECTOR_WIDTH WIDTH

#include "cl/common/raw_vector.h"
#include "cl/common/slots.h"

/* FORGET (x) keeps the compiler from finding ahead of a loop, and holding in
   registers, all that follows from the int X.  */
#if HAS_PTX
#include "cl/mma/ptx.h"
#else
#define FORGET(x) ((void)(x))
#endif

#define IS_NARROW (VARIANT >= SMX_BF16_STATE)

/* No call in f64 has such a state.  */
#define HAS_STEP (!IS_NARROW || TYPE != SMX_F64)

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

#endif
