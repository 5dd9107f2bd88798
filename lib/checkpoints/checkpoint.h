/* The tensors of a file, a folder of shards or a buffer, by name.  Their data
   stays where it is until it is read.  */

#ifndef SMX_CHECKPOINT_H
#define SMX_CHECKPOINT_H

#include "formats/safetensors_source.h"
#include "layers/module.h"

/* The most that passes through host memory at once, to or from a file.  */
#define SMX_PIECE_BYTES ((int64_t)1 << 22)

#define SMX_HEAD_NAME "lm_head.weight"

struct smx_shard
{
  struct smx_shard *next;
  struct smx_path path;
  struct smx_source source;
  char name[];
};

struct smx_stored
{
  const struct smx_header_entry *entry;
  struct smx_shard *shard;
  bool used;
};

struct smx_checkpoint
{
  seqmix_context *context;
  const char *name;
  struct smx_shard *shards;
  struct smx_stored *tensors; /* sorted by name */
  size_t count;
  /* Its config.json, if it has one: the text, or else the file.  */
  const char *config_text;
  char *config_file;
  char *piece; /* SMX_PIECE_BYTES, once something has been read */
};

/* Each has the status as its value.  FILE is a name, and OWNER has a context.
 */
#define SMX_FILE_FAIL(owner, status, file, format, ...)                       \
  ((void)smx_fail ((owner)->context, status, "%s: " format, file,             \
                   __VA_ARGS__),                                              \
   status)
#define SMX_BAD_FILE(owner, ...)                                              \
  SMX_FILE_FAIL (owner, SEQMIX_ERROR_FORMAT, __VA_ARGS__)
#define SMX_NOT_COMPUTED(owner, ...)                                          \
  SMX_FILE_FAIL (owner, SEQMIX_ERROR_UNSUPPORTED, __VA_ARGS__)
#define SMX_NO_MEMORY_IN(owner, file)                                         \
  SMX_FILE_FAIL (owner, SEQMIX_ERROR_MEMORY, file, "%s", "out of host memory")

/* Unless STATUS is SEQMIX_OK, makes PATH's message the context's.  */
static inline seqmix_status
smx_relay (seqmix_context *context, const struct smx_path *path,
           seqmix_status status)
{
  if (status != SEQMIX_OK)
    smx_fail (context, status, "%s", path->message);
  return status;
}

/* folder.c */

/* A caller's, to load from or to save to.  */
seqmix_status smx_check_path (seqmix_context *context, const char *path);
/* Close CHECKPOINT even if these two fail.  */
seqmix_status smx_checkpoint_open (seqmix_context *context, const char *path,
                                   struct smx_checkpoint *checkpoint);
seqmix_status smx_checkpoint_open_memory (seqmix_context *context,
                                          const void *data, size_t bytes,
                                          const char *config,
                                          struct smx_checkpoint *checkpoint);
void smx_checkpoint_close (struct smx_checkpoint *checkpoint);

/* tensors.c.  A tensor's name is PREFIX and then NAME.  */

/* Lists the tensors of the shards.  */
seqmix_status smx_checkpoint_list (struct smx_checkpoint *checkpoint);
/* Null if there is none.  */
struct smx_stored *
smx_checkpoint_find (const struct smx_checkpoint *checkpoint,
                     const char *prefix, const char *name);
/* The name that a model's embedding is stored under, or null.  */
const char *smx_stored_embedding (const struct smx_checkpoint *checkpoint);
/* The first under PREFIX that has not been expected, or null.  */
const struct smx_stored *
smx_checkpoint_first_unused (const struct smx_checkpoint *checkpoint,
                             const char *prefix);
/* Refuses a tensor that is missing, or is not of floating-point numbers in the
   shape of FORM.  Otherwise it counts as used.  */
seqmix_status smx_checkpoint_expect (struct smx_checkpoint *checkpoint,
                                     const char *prefix, const char *name,
                                     const seqmix_tensor *form);
/* Refuses any other whose name starts with PREFIX: to pass over it would be to
   compute something else.  OWNER is what it is no part of.  */
seqmix_status smx_checkpoint_refuse_unused (struct smx_checkpoint *checkpoint,
                                            const char *prefix,
                                            const char *owner);
/* For tensors that were expected.  TO is dense.  */
seqmix_status smx_checkpoint_read (struct smx_checkpoint *checkpoint,
                                   const char *prefix, const char *name,
                                   const seqmix_tensor *to);
/* Likewise, where TO would round it.  Adds to *TERMS those that it has in a
   lineage, as the parameter called OWN_NAME.  */
seqmix_status smx_checkpoint_read_hashing (
    struct smx_checkpoint *checkpoint, const char *prefix, const char *name,
    const char *own_name, const seqmix_tensor *to, uint64_t *terms);
/* Whether two of one shape hold the same numbers.  */
seqmix_status smx_checkpoint_compare (struct smx_checkpoint *checkpoint,
                                      const char *first, const char *second,
                                      bool *equal);

#endif
