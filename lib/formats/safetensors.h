/* Safetensors files: the header's length in 8 bytes, a JSON header, and the
   tensors' data with no gaps, all little-endian.  */

#ifndef SMX_SAFETENSORS_H
#define SMX_SAFETENSORS_H

#include "formats/file.h"

struct smx_stored_tensor
{
  char *name;
  seqmix_tensor tensor; /* dense and aligned, in host memory unless borrowed */
  bool borrowed;
};

struct smx_metadatum
{
  char *key, *value;
};

/* A file's content, which owns all that it has not borrowed.  All zeros is
   empty.  */
struct smx_safetensors
{
  struct smx_stored_tensor *tensors;
  size_t tensor_count;
  struct smx_metadatum *metadata;
  size_t metadata_count;
};

/* On failure, CONTENT is left empty.  PATH may name a pipe.  */
seqmix_status smx_safetensors_read (struct smx_path *path,
                                    struct smx_safetensors *content);
/* As smx_replace_file.  */
seqmix_status smx_safetensors_write (struct smx_path *path,
                                     const struct smx_safetensors *content);
/* Writes TENSOR's data to STREAM, as an smx_emitter does.  */
typedef bool smx_tensor_emitter (FILE *stream, const seqmix_tensor *tensor,
                                 void *data);
/* Likewise, for tensors that only EMIT can reach.  */
seqmix_status
smx_safetensors_write_through (struct smx_path *path,
                               const struct smx_safetensors *content,
                               smx_tensor_emitter *emit, void *data);
void smx_safetensors_clear (struct smx_safetensors *content);

/* Both return null if there is none.  Adding a tensor moves the views, but
   not their data.  */
const seqmix_tensor *
smx_safetensors_tensor (const struct smx_safetensors *content,
                        const char *name);
const char *smx_safetensors_metadatum (const struct smx_safetensors *content,
                                       const char *key);

/* Adds a tensor of zeros.  Null if memory ran out.  */
const seqmix_tensor *
smx_safetensors_add_tensor (struct smx_safetensors *content, const char *name,
                            int dtype, int rank, const int64_t *shape);
/* These two are false if memory ran out.  */
bool smx_safetensors_borrow (struct smx_safetensors *content, const char *name,
                             const seqmix_tensor *tensor);
bool smx_safetensors_add_metadatum (struct smx_safetensors *content,
                                    const char *key, const char *value);

#endif
