/* Writes, reads and compares the lineages in files.  */

#include "checkpoints/lineage.h"

#include <inttypes.h>
#include <stdlib.h>

#include "checkpoints/own_config.h"

#define LINEAGE_KEY "seqmix.lineage"
#define LINEAGE_FORMAT "%016" PRIx64

enum
{
  DIGITS = 16
};

bool
smx_write_lineage (struct smx_safetensors *content, int64_t lineage)
{
  char text[DIGITS + 1];
  snprintf (text, sizeof text, LINEAGE_FORMAT, (uint64_t)lineage);
  return !lineage
         || smx_safetensors_add_metadatum (content, LINEAGE_KEY, text);
}

/* Gives 0 if CHECKPOINT has none.  */
static seqmix_status
read_lineage (const struct smx_checkpoint *checkpoint, int64_t *lineage)
{
  const char *text = smx_metadatum_of (checkpoint, LINEAGE_KEY);
  *lineage = 0;
  if (!text)
    return SEQMIX_OK;
  if (strspn (text, "0123456789abcdefABCDEF") != DIGITS || text[DIGITS])
    return SMX_BAD_FILE (checkpoint, checkpoint->name,
                         "the metadata's %s is not %d hexadecimal digits",
                         LINEAGE_KEY, DIGITS);
  *lineage = (int64_t)strtoull (text, NULL, 16);
  return SEQMIX_OK;
}

seqmix_status
smx_load_lineage (const struct smx_checkpoint *checkpoint, const char *prefix,
                  seqmix_module *module, uint64_t narrow_terms)
{
  int64_t lineage;
  SMX_TRY (read_lineage (checkpoint, &lineage));
  if (!lineage)
    return smx_settle_lineage (checkpoint->context, module, narrow_terms);
  module->lineage = smx_lineage_of_part (lineage, prefix);
  return SEQMIX_OK;
}

seqmix_status
smx_check_lineage (const struct smx_checkpoint *checkpoint,
                   const seqmix_module *module)
{
  int64_t saved, own;
  SMX_TRY (read_lineage (checkpoint, &saved));
  SMX_TRY (smx_lineage_of (checkpoint->context, module, &own));
  if (!saved || saved == own)
    return SEQMIX_OK;
  return SMX_BAD_FILE (checkpoint, checkpoint->name,
                       "it was saved for another model: its lineage "
                       "is " LINEAGE_FORMAT ", but the module's "
                       "is " LINEAGE_FORMAT "; the load option any_lineage "
                       "accepts it all the same",
                       (uint64_t)saved, (uint64_t)own);
}
