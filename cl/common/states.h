/* What the steps' kernels share: finding a sequence's slot, and moving its
   large state.  In variant 2 of a file, that is aligned as in variant 1 and
   has 16 bits, and its view says of which type.  */

#ifndef SMX_CL_COMMON_STATES_H
#define SMX_CL_COMMON_STATES_H

#include "cl/common/vec4.h"

#include "cl/common/tiling.h"

/* Negative if the sequence has none.  */
FUNCTION int
slot_of (GLOBAL const void *indices, struct smx_slots slots, int64_t s)
{
  if (!slots.dtype)
    return (int)s;
  int64_t slot
      = load_index (indices, slots.dtype, slots.offset + s * slots.stride);
  return slot >= 0 && slot < slots.count ? (int)slot : -1;
}

/* The same before a kernel has waited for the one before it, which may write
   the indices.  */
FUNCTION int
find_slot (GLOBAL const void *indices, struct smx_slots slots, int64_t s)
{
  if (slots.dtype)
    AWAIT_EARLIER_KERNELS ();
  return slot_of (indices, slots, s);
}

/* Whether a work-group whose sequence has no slot may return at once.  Before
   a barrier, that crashes the compiler of PoCL 7.1, so on a CPU the group goes
   on with nothing to do.  */
#define MAY_LEAVE (SMX_DEVICE_CLASS != SMX_CPU)

/* No call in f64 has such a state.  */
#define HAS_STEP (VARIANT < SMX_NARROW_VARIANT || TYPE != SMX_F64)

/* `stored' is an entry of the state.  A struct held4 is four that have been
   loaded: converting them at once would wait for that.  */
#if VARIANT == SMX_NARROW_VARIANT && HAS_STEP

typedef uint16_t stored;

struct held4
{
  uint64_t bits;
};

FUNCTION struct held4
load_stored4 (GLOBAL const stored *data, int64_t index, int64_t stride,
              int64_t left)
{
  struct held4 held = { *(GLOBAL const uint64_t *)(data + index) };
  (void)stride, (void)left;
  return held;
}

FUNCTION struct vec4
widen_held4 (struct held4 held, int64_t dtype)
{
  struct vec4 vector;
  UNROLL
  for (int i = 0; i < 4; i++)
    {
      stored bits = (stored)(held.bits >> SHIFT_OF (i));
      vector.at[i] = dtype == SMX_F16 ? from_f16 (bits) : from_bf16 (bits);
    }
  return vector;
}

FUNCTION void
store_stored4 (GLOBAL stored *data, int64_t dtype, int64_t index,
               int64_t stride, int64_t left, struct vec4 vector)
{
  uint64_t bits = 0;
  UNROLL
  for (int i = 0; i < 4; i++)
    bits |= (uint64_t)(dtype == SMX_F16 ? to_f16 (vector.at[i])
                                        : to_bf16 (vector.at[i]))
            << SHIFT_OF (i);
  *(GLOBAL uint64_t *)(data + index) = bits;
  (void)stride, (void)left;
}

FUNCTION struct held4
held_zeros (void)
{
  struct held4 held = { 0 };
  return held;
}

#else

typedef real stored;

struct held4
{
  struct vec4 vector;
};

FUNCTION struct held4
load_stored4 (GLOBAL const stored *data, int64_t index, int64_t stride,
              int64_t left)
{
  struct held4 held = { load_wide_vec4 (data, index, stride, left) };
  return held;
}

FUNCTION struct vec4
widen_held4 (struct held4 held, int64_t dtype)
{
  (void)dtype;
  return held.vector;
}

FUNCTION void
store_stored4 (GLOBAL stored *data, int64_t dtype, int64_t index,
               int64_t stride, int64_t left, struct vec4 vector)
{
  (void)dtype;
  store_wide_vec4 (data, index, stride, left, vector);
}

FUNCTION struct held4
held_zeros (void)
{
  struct held4 held = { vec4_of (0) };
  return held;
}

#endif

#endif
