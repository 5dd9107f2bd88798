/* Reads a safetensors file from start to end, each tensor into memory of its
   own, which aligns it wherever it lay.  */

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "formats/safetensors_header.h"
#include "views.h"

struct source
{
  struct smx_path *path;
  FILE *stream;
  int64_t left; /* at most so many bytes: a pipe does not tell */
};

/* Files that are often taken for a checkpoint.  No header's length begins as
   these do, as it would pass the limit.  */
static const struct
{
  const char *start, *what;
} lookalikes[] = {
  { "version ", "a Git LFS pointer; \"git lfs pull\" fetches the real file" },
  { "PK\3\4", "a zip archive, such as torch.save and numpy.savez write" },
  { "GGUF", "a GGUF file" },
  { "\223NUMPY", "a NumPy array" },
};

static seqmix_status
truncated (struct source *source, const char *part)
{
  return SMX_MALFORMED (source->path, "truncated: it ends within %.200s",
                        part);
}

static seqmix_status
take (struct source *source, void *data, int64_t bytes, const char *part)
{
  source->left -= bytes;
  if (fread (data, 1, (size_t)bytes, source->stream) == (size_t)bytes)
    return SEQMIX_OK;
  return ferror (source->stream) ? SMX_CANNOT (source->path, "read")
                                 : truncated (source, part);
}

static seqmix_status
refuse_length (struct smx_path *path, uint64_t length)
{
  for (size_t i = 0; i < SMX_COUNT_OF (lookalikes); i++)
    if (!memcmp (&length, lookalikes[i].start, strlen (lookalikes[i].start)))
      return SMX_MALFORMED (path, "not a safetensors file, but %s",
                            lookalikes[i].what);
  return SMX_MALFORMED (path,
                        "not a safetensors file: its header would have "
                        "%" PRIu64 " bytes, and the limit is %d",
                        length, SMX_MAX_HEADER_BYTES);
}

static seqmix_status
read_header (struct source *source, json_object **header)
{
  uint64_t length;
  seqmix_status status
      = take (source, &length, sizeof length, "the header's length");
  if (status != SEQMIX_OK)
    return status;
  if (length > SMX_MAX_HEADER_BYTES)
    return refuse_length (source->path, length);
  char *text = calloc (1, length + 1);
  if (!text)
    return SMX_NO_MEMORY_FOR (source->path);
  status = take (source, text, (int64_t)length, "the header");
  if (status == SEQMIX_OK)
    status = smx_parse_json (source->path, text, (int)length, header);
  free (text);
  return status;
}

static seqmix_status
read_tensor (struct source *source, const struct smx_header_entry *entry,
             struct smx_safetensors *content)
{
  char part[200];
  snprintf (part, sizeof part, "tensor \"%.180s\"", entry->name);
  const seqmix_tensor *form = &entry->form;
  if (smx_bytes (form) > source->left)
    return truncated (source, part);
  const seqmix_tensor *tensor = smx_safetensors_add_tensor (
      content, entry->name, form->dtype, form->rank, form->shape);
  return tensor ? take (source, tensor->handle, smx_bytes (form), part)
                : SMX_NO_MEMORY_FOR (source->path);
}

static seqmix_status
read_tensors (struct source *source, json_object *header,
              struct smx_safetensors *content)
{
  size_t count = (size_t)json_object_object_length (header);
  struct smx_header_entry *entries = calloc (count + 1, sizeof *entries);
  if (!entries)
    return SMX_NO_MEMORY_FOR (source->path);
  seqmix_status status
      = smx_decode_header (source->path, header, content, entries, &count);
  for (size_t i = 0; i < count && status == SEQMIX_OK; i++)
    status = read_tensor (source, &entries[i], content);
  free (entries);
  if (status == SEQMIX_OK && getc (source->stream) != EOF)
    return SMX_MALFORMED (source->path, "data follows the last tensor");
  return status;
}

seqmix_status
smx_safetensors_read (struct smx_path *path, struct smx_safetensors *content)
{
  *content = (struct smx_safetensors){ 0 };
  struct source source = { path, fopen (path->name, "rbe"), INT64_MAX };
  if (!source.stream)
    return SMX_CANNOT (path, "open");
  struct stat about;
  if (fstat (fileno (source.stream), &about) == 0 && S_ISREG (about.st_mode))
    source.left = about.st_size;

  json_object *header = NULL;
  seqmix_status status = read_header (&source, &header);
  if (status == SEQMIX_OK)
    status = read_tensors (&source, header, content);
  json_object_put (header);
  fclose (source.stream);
  if (status != SEQMIX_OK)
    smx_safetensors_clear (content);
  return status;
}
