/* A flat array of parameters or states.  It is one buffer, unless that would
   pass the device's largest.  Then it is cut between entries, and never inside
   a stack.  */

#ifndef SMX_FLAT_H
#define SMX_FLAT_H

#include "core/checks/check.h"

struct smx_table;

struct smx_flat_part
{
  int64_t start; /* the elements before it */
  seqmix_tensor buffer;
};

/* All zeros is an absent array.  */
struct smx_flat
{
  seqmix_tensor first; /* buffer: all of it, if there are no CUTS */
  int64_t cuts;
  struct smx_flat_part *rest; /* one for each */
};

/* Which of a table's arrays it is.  */
enum smx_flat_kind
{
  SMX_WIDE_ENTRIES,
  SMX_NARROW_ENTRIES,
  SMX_WORKING_COPY
};

/* Zeros, with room for COPIES of each entry.  On failure it is absent.  */
seqmix_status smx_flat_allocate (seqmix_context *context,
                                 const struct smx_table *table,
                                 enum smx_flat_kind kind, int64_t copies,
                                 int dtype, struct smx_flat *flat);
void smx_flat_free (seqmix_context *context, struct smx_flat *flat);

/* INDEX is from 0 to the cuts.  */
static inline struct smx_flat_part
smx_flat_part (const struct smx_flat *flat, int64_t index)
{
  return index ? flat->rest[index - 1]
               : (struct smx_flat_part){ 0, flat->first };
}

/* From element START to the end of its buffer.  */
seqmix_tensor smx_flat_run (const struct smx_flat *flat, int64_t start);
/* A dense tensor from element START.  Absent if FLAT is.  */
seqmix_tensor smx_flat_view (const struct smx_flat *flat, int64_t start,
                             int rank, const int64_t *shape);
bool smx_overlaps_flat (seqmix_context *context, const seqmix_tensor *tensor,
                        const struct smx_flat *flat);

#endif
