/* Cuts flat arrays to fit the device's buffers, and finds their elements.  */

#include <inttypes.h>
#include <stdlib.h>

#include "layers/plan.h"

struct layout
{
  const struct smx_table *table;
  enum smx_flat_kind kind;
  int64_t copies, element_bytes;
};

static int64_t
length_of (const struct layout *layout)
{
  const struct smx_table *table = layout->table;
  return layout->copies
         * (layout->kind == SMX_WORKING_COPY     ? table->working_elements
            : layout->kind == SMX_NARROW_ENTRIES ? table->narrow_elements
                                                 : table->elements);
}

/* Entry INDEX in the order of the array, and its *START.  Null if it is in
   another array.  */
static const struct smx_entry *
entry_at (const struct layout *layout, int64_t index, int64_t *start)
{
  if (layout->kind == SMX_WORKING_COPY)
    {
      const struct smx_entry *entry = layout->table->in_order[index];
      *start = entry->working_start;
      return entry->kind == SMX_MATRIX ? entry : NULL;
    }
  const struct smx_entry *entry = layout->table->by_start[index];
  *start = entry->start * layout->copies;
  return entry->narrow == (layout->kind == SMX_NARROW_ENTRIES) ? entry : NULL;
}

/* Fills each buffer in turn as far as it can.  Counts FLAT's cuts, and notes
   them if it has room for that.  */
static seqmix_status
find_cuts (seqmix_context *context, const struct layout *layout,
           struct smx_flat *flat)
{
  int64_t largest = context->device->largest_buffer;
  int64_t buffer_start = 0, stack_start = 0;
  const char *stack_name = "";
  flat->cuts = 0;
  for (int64_t i = 0; i <= layout->table->listed; i++)
    {
      int64_t end = length_of (layout);
      const struct smx_entry *next = NULL;
      if (i < layout->table->listed)
        {
          next = entry_at (layout, i, &end);
          if (!next || next->joined)
            continue;
        }
      int64_t bytes = (end - stack_start) * layout->element_bytes;
      if (bytes > largest)
        return smx_fail (context, SEQMIX_ERROR_MEMORY,
                         "%s needs %" PRId64 " bytes in one buffer, but the "
                         "device allows at most %" PRId64,
                         stack_name, bytes, largest);
      if ((end - buffer_start) * layout->element_bytes > largest)
        {
          buffer_start = stack_start;
          if (flat->rest)
            flat->rest[flat->cuts].start = buffer_start;
          flat->cuts++;
        }
      stack_start = end;
      stack_name = next ? next->name : "";
    }
  return SEQMIX_OK;
}

static seqmix_status
cut (seqmix_context *context, const struct layout *layout,
     struct smx_flat *flat)
{
  struct smx_flat counted = { 0 };
  int64_t bytes = length_of (layout) * layout->element_bytes;
  /* A driver may hand out buffers that it cannot back.  */
  if (bytes > context->device->memory_bytes)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "%" PRId64
                     " bytes are needed, but the device has %" PRId64,
                     bytes, context->device->memory_bytes);
  SMX_TRY (find_cuts (context, layout, &counted));
  flat->rest = calloc ((size_t)counted.cuts + 1, sizeof *flat->rest);
  return flat->rest ? find_cuts (context, layout, flat)
                    : smx_fail (context, SEQMIX_ERROR_MEMORY,
                                "no host memory for the list of buffers");
}

seqmix_status
smx_flat_allocate (seqmix_context *context, const struct smx_table *table,
                   enum smx_flat_kind kind, int64_t copies, int dtype,
                   struct smx_flat *flat)
{
  struct layout layout = { table, kind, copies, smx_dtype_size (dtype) };
  int64_t end = length_of (&layout);
  *flat = (struct smx_flat){ 0 };
  seqmix_status status = SEQMIX_OK;
  if (end * layout.element_bytes > context->device->largest_buffer)
    status = cut (context, &layout, flat);
  for (int64_t i = flat->cuts; i >= 0 && status == SEQMIX_OK; i--)
    {
      int64_t length = end - smx_flat_part (flat, i).start;
      status = smx_allocate (context, dtype, 1, &length,
                             i ? &flat->rest[i - 1].buffer : &flat->first);
      end -= length;
    }
  if (status != SEQMIX_OK)
    smx_flat_free (context, flat);
  return status;
}

void
smx_flat_free (seqmix_context *context, struct smx_flat *flat)
{
  smx_free (context, &flat->first);
  for (int64_t i = 0; i < flat->cuts; i++)
    smx_free (context, &flat->rest[i].buffer);
  free (flat->rest);
  *flat = (struct smx_flat){ 0 };
}

/* The buffer that holds element *START, which is then counted from there.  */
static const seqmix_tensor *
buffer_at (const struct smx_flat *flat, int64_t *start)
{
  for (int64_t i = flat->cuts - 1; i >= 0; i--)
    if (flat->rest[i].start <= *start)
      {
        *start -= flat->rest[i].start;
        return &flat->rest[i].buffer;
      }
  return &flat->first;
}

seqmix_tensor
smx_flat_run (const struct smx_flat *flat, int64_t start)
{
  const seqmix_tensor *buffer = buffer_at (flat, &start);
  return smx_run_of (buffer, start, buffer->shape[0] - start);
}

seqmix_tensor
smx_flat_view (const struct smx_flat *flat, int64_t start, int rank,
               const int64_t *shape)
{
  if (!smx_present (&flat->first))
    return (seqmix_tensor){ 0 };
  const seqmix_tensor *buffer = buffer_at (flat, &start);
  seqmix_tensor view
      = smx_dense (buffer->handle, buffer->memory, buffer->dtype, rank, shape);
  view.offset = buffer->offset + start * smx_dtype_size (buffer->dtype);
  return view;
}

bool
smx_overlaps_flat (seqmix_context *context, const seqmix_tensor *tensor,
                   const struct smx_flat *flat)
{
  seqmix_tensor room;
  tensor = smx_in_root_buffer (context, tensor, &room);
  for (int64_t i = 0; i < flat->cuts; i++)
    if (smx_overlap (tensor, &flat->rest[i].buffer))
      return true;
  return smx_overlap (tensor, &flat->first);
}
