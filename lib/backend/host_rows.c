/* move_rows in host memory, as one of the backend's copies for each row.
   Indices there have been checked, so only SEQMIX_SKIP names no row.  */

#include <string.h>

#include "backend/host.h"

static int64_t
entry_of (const seqmix_tensor *indices, int64_t i)
{
  seqmix_tensor matrix = smx_as_index_matrix (*indices);
  return smx_index_at (&matrix, 0, i);
}

/* Absent if there is no such row.  */
static seqmix_tensor
row_of (const seqmix_tensor *table, int64_t index)
{
  return smx_present (table) && index >= 0 && index < table->shape[0]
             ? smx_slice (*table, 0, index, 1)
             : (seqmix_tensor){ 0 };
}

/* What sequence S copies.  *TO is absent if nothing.  */
static void
find_ends (const struct smx_move *move, int64_t s, seqmix_tensor *to,
           seqmix_tensor *from)
{
  bool packed = smx_present (&move->offsets);
  int64_t start = packed ? entry_of (&move->offsets, s) : 0;
  int64_t end = packed ? entry_of (&move->offsets, s + 1) : 0;
  int64_t index
      = move->kind == SMX_LAST ? end - 1 : entry_of (&move->indices, s);
  seqmix_tensor none = { 0 }, own = row_of (&move->rows, s);
  *to = own;
  *from = row_of (&move->table, index);
  if (move->kind == SMX_LAST && start == end)
    *from = smx_host_nans (to);
  if (move->kind == SMX_SCATTER)
    {
      seqmix_tensor guard
          = smx_present (&move->guard)
                ? row_of (&move->table, entry_of (&move->guard, s))
                : *from;
      *to = smx_present (&guard) ? *from : none;
      *from = own;
    }
  if (move->kind == SMX_MASK && packed)
    *to = smx_slice (move->rows, 1, start, end - start);
}

/* Of one row of TENSOR; 0 unless that is dense.  */
static int64_t
dense_row_bytes (const seqmix_tensor *tensor)
{
  seqmix_tensor row = smx_slice (*tensor, 0, 0, 1);
  return smx_is_dense (&row) ? smx_bytes (&row) : 0;
}

/* A copy through the backend costs far more than a short row does.  */
static void
gather_bytes (const struct smx_move *move, int64_t first, int64_t end,
              int64_t bytes)
{
  const seqmix_tensor *table = &move->table, *rows = &move->rows;
  int64_t size = smx_dtype_size (rows->dtype);
  for (int64_t s = first; s < end; s++)
    {
      int64_t index = entry_of (&move->indices, s);
      char *to = (char *)smx_data (rows) + s * rows->strides[0] * size;
      if (index < 0 || index >= table->shape[0])
        memset (to, 0, (size_t)bytes);
      else
        memcpy (to,
                (char *)smx_data (table) + index * table->strides[0] * size,
                (size_t)bytes);
    }
}

void
smx_host_move_some (struct smx_device *device, const struct smx_move *move,
                    int64_t first, int64_t end)
{
  if (move->kind == SMX_GATHER && move->table.dtype == move->rows.dtype
      && dense_row_bytes (&move->table) && dense_row_bytes (&move->rows))
    {
      gather_bytes (move, first, end, dense_row_bytes (&move->rows));
      return;
    }
  for (int64_t s = first; s < end; s++)
    {
      if (move->kind == SMX_MASK && entry_of (&move->indices, s) >= 0)
        continue;
      seqmix_tensor to, from;
      find_ends (move, s, &to, &from);
      if (smx_present (&to) && smx_elements (&to) > 0)
        device->backend->copy (device, &to, &from, false);
    }
}

seqmix_status
smx_host_move_rows (struct smx_device *device, const struct smx_move *move)
{
  smx_host_move_some (device, move, 0, smx_moved_sequences (move));
  return SEQMIX_OK;
}
