/* A safetensors file whose header has been read, and whose data is fetched as
   it is needed.  */

#ifndef SMX_SAFETENSORS_SOURCE_H
#define SMX_SAFETENSORS_SOURCE_H

#include "formats/safetensors_header.h"

#define SMX_CONVERSION_ADVICE                                                 \
  "\"info seqmix Converting\" shows how to convert a PyTorch checkpoint"

struct smx_source
{
  struct smx_path *path;
  FILE *stream;
  json_object *header;
  struct smx_header_entry *entries; /* in the order of their data */
  size_t count;
  struct smx_safetensors metadata; /* with no tensors */
  int64_t data_start, position;    /* in the stream */
};

/* Close SOURCE even if these fail.  PATH and DATA must outlive it.  */
seqmix_status smx_source_open (struct smx_path *path,
                               struct smx_source *source);
seqmix_status smx_source_open_memory (struct smx_path *path, const void *data,
                                      size_t bytes, struct smx_source *source);
void smx_source_close (struct smx_source *source);

/* BYTES of ENTRY's data, from START.  A pipe must be read in order.  */
seqmix_status smx_source_fetch (struct smx_source *source,
                                const struct smx_header_entry *entry,
                                int64_t start, int64_t bytes, void *data);

#endif
