/* The JSON header of a safetensors file, for the reader and the writer.  */

#ifndef SMX_SAFETENSORS_HEADER_H
#define SMX_SAFETENSORS_HEADER_H

#include "formats/safetensors.h"
#include "formats/strict_json.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "safetensors data is read and written without swapping bytes"
#endif

#define SMX_METADATA_KEY "__metadata__"
#define SMX_TRAILING_DATA "data follows the last tensor"

/* What a header says of one tensor.  */
struct smx_header_entry
{
  const char *name, *type; /* borrowed from the header */
  seqmix_tensor form;      /* with no data; of dtype 0 if seqmix lacks TYPE */
  int64_t begin, end;      /* bytes from the header's end */
};

/* "F32" for f32, and so on.  */
const char *smx_header_dtype_name (int dtype);

/* Checks HEADER, and adds its metadata to CONTENT.  ENTRIES, which has room
   for each member of HEADER, gets the tensors in the order of their data.  */
seqmix_status smx_decode_header (struct smx_path *path, json_object *header,
                                 struct smx_safetensors *content,
                                 struct smx_header_entry *entries,
                                 size_t *count);

#endif
