/* A lineage in the metadata of seqmix's own files: 16 hexadecimal digits.  */

#ifndef SMX_LINEAGE_H
#define SMX_LINEAGE_H

#include "checkpoints/checkpoint.h"

/* Adds LINEAGE to the metadata, unless it is 0.  False if memory ran out.  */
bool smx_write_lineage (struct smx_safetensors *content, int64_t lineage);

/* For a MODULE whose parameters were just read from under PREFIX: gives it the
   lineage that CHECKPOINT records, or else that of those weights.
   NARROW_TERMS is as for smx_settle_lineage.  */
seqmix_status smx_load_lineage (const struct smx_checkpoint *checkpoint,
                                const char *prefix, seqmix_module *module,
                                uint64_t narrow_terms);

/* Refuses a CHECKPOINT that records another lineage than MODULE's.  */
seqmix_status smx_check_lineage (const struct smx_checkpoint *checkpoint,
                                 const seqmix_module *module);

#endif
