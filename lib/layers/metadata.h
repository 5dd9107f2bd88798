/* Users' texts, by key, that go with a module and its file.  */

#ifndef SMX_METADATA_H
#define SMX_METADATA_H

#include "formats/safetensors.h"

/* All zeros is empty.  */
struct smx_metadata
{
  struct smx_metadatum *items; /* sorted by key */
  size_t count;
};

/* Adds the COUNT ITEMS, whose keys differ, but for those that are seqmix's own
   or are there already.  False if memory ran out.  */
bool smx_merge_metadata (struct smx_metadata *metadata,
                         const struct smx_metadatum *items, size_t count);
void smx_clear_metadata (struct smx_metadata *metadata);

#endif
