/* The backend's move_rows, as lib/backend/backend.h defines it.  A sequence
   has a few work-groups, which stride through its elements together.  The f32
   build serves every type but f64.  */

#include "cl/common/any_type.h"

#include "cl/common/params.h"

#if !IS_16_BIT

FUNCTION int64_t
entry_of (GLOBAL const void *data, struct smx_view view, int64_t i)
{
  return load_index (data, view.dtype, AT1 (view, i));
}

FUNCTION bool
is_below (int64_t index, int64_t limit)
{
  return index >= 0 && index < limit;
}

KERNEL (move_chosen_rows)
(GLOBAL void *table, GLOBAL void *rows, GLOBAL const void *indices,
 GLOBAL const void *guard, GLOBAL const void *offsets,
 struct smx_move_params p)
{
  int64_t s = GROUP_ID, part = peel (&s, p.parts), start = 0, end = p.shape[1];
  if (p.offsets.dtype)
    {
      start = entry_of (offsets, p.offsets, s);
      end = entry_of (offsets, p.offsets, s + 1);
    }
  int64_t index = p.kind != SMX_MOVE_LAST ? entry_of (indices, p.indices, s)
                  : end > start           ? end - 1
                                          : -1;
  bool exists = is_below (index, p.slots);
  if (p.guard.dtype)
    exists = exists && is_below (entry_of (guard, p.guard, s), p.slots);
  if (p.kind == SMX_MOVE_MASK ? exists : p.kind == SMX_MOVE_SCATTER && !exists)
    return;
  real missing
      = p.kind == SMX_MOVE_LAST || (p.kind == SMX_MOVE_MASK && index != -1)
            ? NAN
            : 0;
  int64_t count = p.shape[1], row = AT1 (p.rows, s);
  if (p.kind == SMX_MOVE_MASK && p.offsets.dtype)
    {
      /* Offsets in the device's memory may be anything.  */
      if (start < 0 || end < start || end > p.shape[1])
        return;
      count = end - start;
      row = AT2 (p.rows, 0, start);
    }
  count *= p.shape[2] * p.shape[3];
  for (int64_t n = part * LOCAL_SIZE + LOCAL_ID; n < count;
       n += p.parts * LOCAL_SIZE)
    {
      int64_t i = 0, j = 0, k = n;
      if (count > p.shape[3])
        {
          i = n;
          k = peel (&i, p.shape[3]);
          j = peel (&i, p.shape[2]);
        }
      int64_t own = row + i * p.rows.stride[1] + j * p.rows.stride[2]
                    + k * p.rows.stride[3];
      int64_t slot = exists ? AT4 (p.table, index, i, j, k) : 0;
      if (p.kind == SMX_MOVE_SCATTER)
        store_any (table, p.table.dtype, slot,
                   p.rows.dtype ? load_any (rows, p.rows.dtype, own) : 0);
      else
        store_any (rows, p.rows.dtype, own,
                   exists ? load_any (table, p.table.dtype, slot) : missing);
    }
}

FUNCTION int64_t
clipped_offset (int64_t offset, struct smx_clip_params p)
{
  return offset < p.start             ? 0
         : offset < p.start + p.count ? offset - p.start
                                      : p.count;
}

/* A work-item owns an offset.  */
KERNEL (clip_offsets)
(GLOBAL const void *offsets, GLOBAL int64_t *clipped, GLOBAL int64_t *indices,
 struct smx_clip_params p)
{
  int64_t s = GLOBAL_ID;
  if (s > p.sequences)
    return;
  int64_t own = entry_of (offsets, p.offsets, s);
  bool is_last = s == p.sequences;
  int64_t next = is_last ? own : entry_of (offsets, p.offsets, s + 1);
  bool is_good
      = own <= next && (s > 0 || own == 0) && (!is_last || own == p.tokens);
  clipped[AT1 (p.clipped, s)] = is_good ? clipped_offset (own, p) : -1;
  if (!is_last)
    indices[AT1 (p.indices, s)]
        = clipped_offset (own, p) < clipped_offset (next, p) ? s : -1;
}

#endif
