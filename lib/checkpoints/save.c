/* Writes seqmix's own files, a piece at a time, and a module as one.  */

#include "checkpoints/save.h"

#include <stdlib.h>

#include "checkpoints/lineage.h"
#include "layers/stages.h"

struct download
{
  seqmix_context *context;
  char *piece;
  seqmix_status status; /* of the device */
};

static bool
emit_tensor (FILE *stream, const seqmix_tensor *tensor, void *data)
{
  struct download *download = data;
  int64_t length = smx_elements (tensor);
  int64_t most = SMX_PIECE_BYTES / sizeof (double);
  for (int64_t start = 0; start < length; start += most)
    {
      seqmix_tensor part
          = smx_run_of (tensor, start, smx_min (most, length - start));
      seqmix_tensor piece = smx_dense (download->piece, SEQMIX_HOST,
                                       part.dtype, 1, part.shape);
      download->status = smx_copy (download->context, &piece, &part);
      if (download->status != SEQMIX_OK
          || fwrite (download->piece, (size_t)smx_bytes (&piece), 1, stream)
                 != 1)
        return false;
    }
  return true;
}

static seqmix_status
write_content (struct download *download, const char *file, const char *kind,
               struct smx_safetensors *content, bool complete)
{
  SMX_TRY (smx_check_path (download->context, file));
  /* transformers reads only files whose format is "pt".  */
  if (!complete || !download->piece
      || !smx_safetensors_add_metadatum (content, "format", "pt")
      || !smx_safetensors_add_metadatum (content, SMX_VERSION_KEY,
                                         SMX_FORMAT_VERSION)
      || !smx_safetensors_add_metadatum (content, SMX_CONTENT_KEY, kind))
    return SMX_NO_MEMORY_IN (download, file);
  struct smx_path path = { .name = file };
  seqmix_status status
      = smx_safetensors_write_through (&path, content, emit_tensor, download);
  SMX_TRY (download->status);
  return smx_relay (download->context, &path, status);
}

seqmix_status
smx_save (seqmix_context *context, const char *path, const char *kind,
          int64_t lineage, struct smx_safetensors *content, bool complete)
{
  complete = complete && smx_write_lineage (content, lineage);
  struct download download = { context, malloc (SMX_PIECE_BYTES), SEQMIX_OK };
  seqmix_status status
      = write_content (&download, path, kind, content, complete);
  free (download.piece);
  smx_safetensors_clear (content);
  return status;
}

static const char *
saved_name (const seqmix_module *module, const struct smx_entry *entry)
{
  return module->stored_embedding && entry == smx_stem_of (module->held.plan)
             ? module->stored_embedding
             : entry->name;
}

static seqmix_status
save_module (seqmix_context *context, const seqmix_module *module,
             const char *path)
{
  SMX_TRY (smx_check_module (context, module));
  const struct smx_plan *plan = module->held.plan;
  int64_t lineage;
  SMX_TRY (smx_lineage_of (context, module, &lineage));
  struct smx_safetensors content = { 0 };
  bool complete = smx_write_own_config (plan, &content);
  for (size_t i = 0; complete && i < module->metadata.count; i++)
    {
      const struct smx_metadatum *item = &module->metadata.items[i];
      complete
          = smx_safetensors_add_metadatum (&content, item->key, item->value);
    }
  for (int64_t i = 0; complete && i < plan->parameters.count; i++)
    {
      const struct smx_entry *entry = &plan->parameters.entries[i];
      seqmix_tensor view = smx_stored_view (module, entry);
      if (entry->kind != SMX_OMITTED)
        complete = smx_safetensors_borrow (&content,
                                           saved_name (module, entry), &view);
    }
  return smx_save (context, path, "module", lineage, &content, complete);
}

seqmix_status
seqmix_module_save (seqmix_context *context, const seqmix_module *module,
                    const char *path)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_save", &callers));
  return smx_leave (context, &callers, save_module (context, module, path));
}
