/* Strided copies that convert, in rows as long as the layouts allow.  */

#include <inttypes.h>

#include "backend/host.h"
#include "cpu/cpu.h"

/* The most elements of a row that one item copies.  */
enum
{
  ITEM_ELEMENTS = 16384
};

struct axis
{
  int64_t length, to_stride, from_stride;
};

struct copy
{
  const struct smx_cpu_kernels *kernels;
  const seqmix_tensor *to, *from;
  bool add;
  int rank;
  struct axis axes[SEQMIX_MAX_RANK]; /* the fastest first */
  int64_t row_items;                 /* of a row */
};

/* In the order of the destination's memory, without those of length 1.  */
static void
sort_axes (struct copy *copy)
{
  for (int i = 0; i < copy->to->rank; i++)
    {
      struct axis axis
          = { copy->to->shape[i], copy->to->strides[i],
              smx_present (copy->from) ? copy->from->strides[i] : 0 };
      if (axis.length == 1)
        continue;
      int place = copy->rank++;
      for (; place > 0
             && imaxabs (copy->axes[place - 1].to_stride)
                    > imaxabs (axis.to_stride);
           place--)
        copy->axes[place] = copy->axes[place - 1];
      copy->axes[place] = axis;
    }
  if (copy->rank == 0)
    copy->axes[copy->rank++] = (struct axis){ 1, 1, 1 };
}

static void
merge_axes (struct copy *copy)
{
  int kept = 1;
  for (int i = 1; i < copy->rank; i++)
    {
      struct axis *last = &copy->axes[kept - 1], next = copy->axes[i];
      if (next.to_stride == last->to_stride * last->length
          && next.from_stride == last->from_stride * last->length)
        last->length *= next.length;
      else
        copy->axes[kept++] = next;
    }
  copy->rank = kept;
}

static struct smx_row
row_from (const seqmix_tensor *tensor, int64_t position, int64_t stride)
{
  char *data = smx_data (tensor);
  if (data)
    data += position * smx_dtype_size (tensor->dtype);
  return (struct smx_row){ data, stride, tensor->dtype };
}

static void
copy_item (const struct copy *copy, int64_t item)
{
  const struct axis *along = &copy->axes[0];
  int64_t start = item % copy->row_items * ITEM_ELEMENTS,
          rest = item / copy->row_items;
  int64_t to_at = start * along->to_stride;
  int64_t from_at = start * along->from_stride;
  for (int i = 1; i < copy->rank; i++)
    {
      const struct axis *axis = &copy->axes[i];
      to_at += rest % axis->length * axis->to_stride;
      from_at += rest % axis->length * axis->from_stride;
      rest /= axis->length;
    }
  struct smx_row to = row_from (copy->to, to_at, along->to_stride);
  struct smx_row from = row_from (copy->from, from_at, along->from_stride);
  int64_t count = smx_min (ITEM_ELEMENTS, along->length - start);
  if (!copy->add && to.data && from.data && to.dtype == from.dtype
      && to.stride == 1 && from.stride == 1)
    memmove (to.data, from.data, (size_t)(count * smx_dtype_size (to.dtype)));
  else
    copy->kernels->copy_row (to, from, count, copy->add);
}

static void
copy_task (const void *job, int64_t first, int64_t end,
           struct smx_scratch *scratch)
{
  (void)scratch;
  for (int64_t item = first; item < end; item++)
    copy_item (job, item);
}

seqmix_status
smx_cpu_copy (struct smx_device *device, const seqmix_tensor *to,
              const seqmix_tensor *from, bool add)
{
  if (!smx_is_float (to->dtype))
    return smx_host_copy (device, to, from, add);
  int widest = from->dtype == SEQMIX_F64 ? SEQMIX_F64 : to->dtype;
  struct copy copy = { .kernels = smx_cpu_kernels_for (device, widest),
                       .to = to,
                       .from = from,
                       .add = add };
  sort_axes (&copy);
  merge_axes (&copy);
  int64_t elements = smx_elements (to), length = copy.axes[0].length;
  copy.row_items = smx_ceil_div (length, ITEM_ELEMENTS);
  struct smx_loop loop
      = smx_plan_loop (device, elements / length * copy.row_items,
                       (double)elements * SMX_ELEMENT_WORK / 2);
  loop.keep_denormals = true;
  smx_parallel_for (&loop, copy_task, &copy);
  return SEQMIX_OK;
}

struct moving
{
  struct smx_device *device;
  const struct smx_move *move;
};

static void
move_task (const void *data, int64_t first, int64_t end,
           struct smx_scratch *scratch)
{
  (void)scratch;
  const struct moving *job = data;
  smx_host_move_some (job->device, job->move, first, end);
}

seqmix_status
smx_cpu_move_rows (struct smx_device *device, const struct smx_move *move)
{
  int64_t sequences = smx_moved_sequences (move);
  seqmix_tensor row = move->table;
  row.shape[0] = 1;
  struct smx_loop loop = smx_plan_loop (
      device, sequences,
      (double)sequences * (double)smx_elements (&row) * SMX_ELEMENT_WORK / 2);
  loop.keep_denormals = true;
  smx_parallel_for (&loop, move_task, &(struct moving){ device, move });
  return SEQMIX_OK;
}
