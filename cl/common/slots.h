/* Where a step finds a sequence's states, and where it leaves snapshots of
   them.  A slot is negative if there is none.  */

#ifndef SMX_CL_COMMON_SLOTS_H
#define SMX_CL_COMMON_SLOTS_H

#include "cl/common/kernel.h"

#include "cl/common/tiling.h"

FUNCTION int
existing_slot (struct smx_slots slots, int64_t slot)
{
  return slot >= 0 && slot < slots.count ? (int)slot : -1;
}

FUNCTION int
slot_of (GLOBAL const void *indices, struct smx_slots slots, int64_t s)
{
  if (!slots.dtype)
    return (int)s;
  return existing_slot (slots, load_index (indices, slots.dtype,
                                           slots.offset + s * slots.stride));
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

/* For the states after token T.  */
FUNCTION int
snapshot_slot (GLOBAL const void *snapshots, struct smx_slots slots, int64_t s,
               int t)
{
  if (!slots.snapshot_dtype)
    return -1;
  return existing_slot (slots, load_index (snapshots, slots.snapshot_dtype,
                                           AT2 (slots.snapshots, s, t)));
}

/* Whether a work-group whose sequence has no slot may return at once.  Before
   a barrier, that crashes the compiler of PoCL 7.1, so on a CPU the group goes
   on with nothing to do.  */
#define MAY_LEAVE (SMX_DEVICE_CLASS != SMX_CPU)

#endif
