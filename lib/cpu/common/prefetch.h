/* Software prefetching.  A head's rows are short and far apart, which
   processors do not foresee.  */

#ifndef SMX_CPU_COMMON_PREFETCH_H
#define SMX_CPU_COMMON_PREFETCH_H

#include "cpu/common/tiles.h"

enum
{
  CACHE_LINE = 64,
  PREFETCH_BYTES = 256, /* bytes */
  MOST_UPCOMING = 512,
  ROWS_AHEAD = 4 /* for a kernel that spends little on each */
};

/* Into the second-level cache.  A request for a bad address is ignored.  */
INLINE void
prefetch_lines (const char *start)
{
  UNROLL
  for (int i = 0; i < PREFETCH_BYTES; i += CACHE_LINE)
    __builtin_prefetch (start + i, 0, 2);
  __builtin_prefetch (start + PREFETCH_BYTES - 1, 0, 2);
}

/* The start of a row of COUNT.  The processor foresees the rest of a long
   one.  */
INLINE void
prefetch_row (struct smx_row row, int64_t count)
{
  if (!row.data || row.stride != 1)
    return;
  int64_t bytes = smx_min (count * smx_dtype_size (row.dtype),
                           (int64_t)4 * PREFETCH_BYTES);
  for (int64_t i = 0; i < bytes; i += CACHE_LINE)
    __builtin_prefetch (row.data + i, 0, 2);
  __builtin_prefetch (row.data + bytes - 1, 0, 2);
}

/* A small head's state in sequence S, if there is one and it is dense.  A step
   has too little work between two states for its loads to run ahead.  */
INLINE void
prefetch_state (const struct smx_call *call, const seqmix_tensor *states,
                int64_t s, int64_t h)
{
  if (s < call->sizes.S && states->strides[2] == states->shape[3])
    prefetch_row (state_row (states, 3, slot_of (call, s), h, 0),
                  states->shape[2] * states->shape[3]);
}

/* Addresses that will be needed soon.  Asking for many at once would stall, so
   products ask for one now and then as they work.  */
struct upcoming
{
  int64_t next, count;
  const char *addresses[MOST_UPCOMING];
};

static void
upcoming_add (struct upcoming *upcoming, struct grid grid, int64_t first_row,
              int64_t end_row, int64_t columns)
{
  if (!grid.row.data || grid.row.stride != 1)
    return;
  int64_t element = smx_dtype_size (grid.row.dtype);
  int64_t bytes = columns * element, pitch = grid.pitch * element;
  int64_t count = upcoming->count;
  for (int64_t row = first_row; row < end_row; row++)
    for (int64_t i = 0; i < bytes && count < MOST_UPCOMING;
         i += PREFETCH_BYTES)
      upcoming->addresses[count++] = grid.row.data + row * pitch + i;
  upcoming->count = count;
}

INLINE void
upcoming_prefetch (struct upcoming *upcoming)
{
  if (upcoming && upcoming->next < upcoming->count)
    prefetch_lines (upcoming->addresses[upcoming->next++]);
}

#endif
