/* Finds, checks and reads the tensors of a checkpoint.  */

#include <stdlib.h>

#include "checkpoints/checkpoint.h"

struct key
{
  const char *prefix, *name;
};

static int
by_name (const void *first, const void *second)
{
  const struct smx_stored *a = first, *b = second;
  return strcmp (a->entry->name, b->entry->name);
}

static int
by_key (const void *wanted, const void *candidate)
{
  const struct key *key = wanted;
  const char *name = ((const struct smx_stored *)candidate)->entry->name;
  size_t length = strlen (key->prefix);
  int order = strncmp (key->prefix, name, length);
  return order ? order : strcmp (key->name, name + length);
}

seqmix_status
smx_checkpoint_list (struct smx_checkpoint *checkpoint)
{
  size_t count = 0;
  for (struct smx_shard *shard = checkpoint->shards; shard;
       shard = shard->next)
    count += shard->source.count;
  struct smx_stored *tensors = calloc (count + 1, sizeof *tensors);
  if (!tensors)
    return SMX_NO_MEMORY_IN (checkpoint, checkpoint->name);
  checkpoint->tensors = tensors;
  for (struct smx_shard *shard = checkpoint->shards; shard;
       shard = shard->next)
    for (size_t i = 0; i < shard->source.count; i++)
      tensors[checkpoint->count++]
          = (struct smx_stored){ &shard->source.entries[i], shard, false };
  qsort (tensors, count, sizeof *tensors, by_name);
  for (size_t i = 1; i < count; i++)
    if (by_name (&tensors[i - 1], &tensors[i]) == 0)
      return SMX_BAD_FILE (checkpoint, tensors[i].shard->name,
                           "%.200s is also in %s", tensors[i].entry->name,
                           tensors[i - 1].shard->name);
  return SEQMIX_OK;
}

struct smx_stored *
smx_checkpoint_find (const struct smx_checkpoint *checkpoint,
                     const char *prefix, const char *name)
{
  return bsearch (&(struct key){ prefix, name }, checkpoint->tensors,
                  checkpoint->count, sizeof *checkpoint->tensors, by_key);
}

const char *
smx_stored_embedding (const struct smx_checkpoint *checkpoint)
{
  static const char *const names[]
      = { "backbone.embedding.weight", "backbone.embeddings.weight",
          "model.embeddings.weight" };
  for (size_t i = 0; i < SMX_COUNT_OF (names); i++)
    if (smx_checkpoint_find (checkpoint, "", names[i]))
      return names[i];
  return NULL;
}

seqmix_status
smx_checkpoint_expect (struct smx_checkpoint *checkpoint, const char *prefix,
                       const char *name, const seqmix_tensor *form)
{
  struct smx_stored *stored = smx_checkpoint_find (checkpoint, prefix, name);
  if (!stored)
    return SMX_BAD_FILE (checkpoint, checkpoint->name, "%.200s%s is missing",
                         prefix, name);
  const struct smx_header_entry *entry = stored->entry;
  if (!smx_is_float (entry->form.dtype))
    return SMX_NOT_COMPUTED (
        checkpoint, stored->shard->name,
        "%.300s is %.20s, but must be F64, F32, BF16 or F16", entry->name,
        entry->type);
  if (!smx_same_shape (&entry->form, form))
    return SMX_BAD_FILE (
        checkpoint, stored->shard->name, "%.300s has shape %s, but must be %s",
        entry->name, smx_shape_text (entry->form.rank, entry->form.shape).text,
        smx_shape_text (form->rank, form->shape).text);
  stored->used = true;
  return SEQMIX_OK;
}

const struct smx_stored *
smx_checkpoint_first_unused (const struct smx_checkpoint *checkpoint,
                             const char *prefix)
{
  for (size_t i = 0; i < checkpoint->count; i++)
    {
      const struct smx_stored *stored = &checkpoint->tensors[i];
      if (!stored->used
          && strncmp (stored->entry->name, prefix, strlen (prefix)) == 0)
        return stored;
    }
  return NULL;
}

seqmix_status
smx_checkpoint_refuse_unused (struct smx_checkpoint *checkpoint,
                              const char *prefix, const char *owner)
{
  const struct smx_stored *unused
      = smx_checkpoint_first_unused (checkpoint, prefix);
  if (!unused)
    return SEQMIX_OK;
  return SMX_NOT_COMPUTED (checkpoint, unused->shard->name,
                           "%.300s is no part of %s", unused->entry->name,
                           owner);
}

/* Elements in a piece: two fit in the checkpoint's buffer.  */
static const int64_t piece_length = SMX_PIECE_BYTES / 2 / sizeof (double);

/* The piece of STORED from element START, into HALF 0 or 1 of the buffer.  */
static seqmix_status
fetch_piece (struct smx_checkpoint *checkpoint,
             const struct smx_stored *stored, int64_t start, int half,
             seqmix_tensor *piece)
{
  struct smx_shard *shard = stored->shard;
  const seqmix_tensor *form = &stored->entry->form;
  if (!checkpoint->piece)
    checkpoint->piece = malloc (SMX_PIECE_BYTES);
  if (!checkpoint->piece)
    return SMX_NO_MEMORY_IN (checkpoint, shard->name);
  int64_t count = smx_min (piece_length, smx_elements (form) - start);
  *piece = smx_dense (checkpoint->piece + half * SMX_PIECE_BYTES / 2,
                      SEQMIX_HOST, form->dtype, 1, &count);
  return smx_relay (checkpoint->context, &shard->path,
                    smx_source_fetch (&shard->source, stored->entry,
                                      start * smx_dtype_size (form->dtype),
                                      smx_bytes (piece), piece->handle));
}

seqmix_status
smx_checkpoint_read_hashing (struct smx_checkpoint *checkpoint,
                             const char *prefix, const char *name,
                             const char *own_name, const seqmix_tensor *to,
                             uint64_t *terms)
{
  const struct smx_stored *stored
      = smx_checkpoint_find (checkpoint, prefix, name);
  for (int64_t start = 0; start < smx_elements (to); start += piece_length)
    {
      seqmix_tensor piece;
      SMX_TRY (fetch_piece (checkpoint, stored, start, 0, &piece));
      seqmix_tensor part = smx_run_of (to, start, piece.shape[0]);
      SMX_TRY (smx_copy (checkpoint->context, &part, &piece));
      if (!terms)
        continue;
      seqmix_tensor wide = smx_dense (checkpoint->piece + SMX_PIECE_BYTES / 2,
                                      SEQMIX_HOST, SEQMIX_F32, 1, piece.shape);
      SMX_TRY (smx_copy (checkpoint->context, &wide, &piece));
      *terms
          += smx_lineage_terms (own_name, start, wide.handle, wide.shape[0]);
    }
  return SEQMIX_OK;
}

seqmix_status
smx_checkpoint_read (struct smx_checkpoint *checkpoint, const char *prefix,
                     const char *name, const seqmix_tensor *to)
{
  return smx_checkpoint_read_hashing (checkpoint, prefix, name, NULL, to,
                                      NULL);
}

static bool
hold_the_same (const seqmix_tensor *a, const seqmix_tensor *b)
{
  if (a->dtype == b->dtype
      && memcmp (a->handle, b->handle, (size_t)smx_bytes (a)) == 0)
    return true;
  for (int64_t i = 0; i < a->shape[0]; i++)
    if (smx_load (a->handle, a->dtype, i) != smx_load (b->handle, b->dtype, i))
      return false;
  return true;
}

seqmix_status
smx_checkpoint_compare (struct smx_checkpoint *checkpoint, const char *first,
                        const char *second, bool *equal)
{
  const struct smx_stored *a = smx_checkpoint_find (checkpoint, "", first);
  const struct smx_stored *b = smx_checkpoint_find (checkpoint, "", second);
  *equal = true;
  for (int64_t start = 0; *equal && start < smx_elements (&a->entry->form);
       start += piece_length)
    {
      seqmix_tensor left, right;
      SMX_TRY (fetch_piece (checkpoint, a, start, 0, &left));
      SMX_TRY (fetch_piece (checkpoint, b, start, 1, &right));
      *equal = hold_the_same (&left, &right);
    }
  return SEQMIX_OK;
}
