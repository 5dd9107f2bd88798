/* What describes a stored module: seqmix's own metadata, or a config.json.  */

#ifndef SMX_CONFIGS_H
#define SMX_CONFIGS_H

#include "checkpoints/checkpoint.h"

/* json_keys.c: the members of one JSON object.  A key that is absent or null
   gives FALLBACK.  So does any after a failure, whose message stays.  */

struct smx_keys
{
  seqmix_context *context;
  const char *file;
  const char *scope; /* what precedes a key in messages: "ssm_cfg." */
  json_object *object;
  seqmix_status status;
};

/* A fallback that makes a key required.  */
#define SMX_NEEDED INT64_MIN

json_object *smx_key (const struct smx_keys *keys, const char *key);
int64_t smx_key_integer (struct smx_keys *keys, const char *key,
                         int64_t fallback);
/* From 1 to 2^24, so that products of two do not overflow.  */
int64_t smx_key_size (struct smx_keys *keys, const char *key,
                      int64_t fallback);
double smx_key_real (struct smx_keys *keys, const char *key, double fallback);
bool smx_key_flag (struct smx_keys *keys, const char *key, bool fallback);
const char *smx_key_text (struct smx_keys *keys, const char *key,
                          const char *fallback);
/* A list of two numbers.  The fallbacks are what the two hold.  */
void smx_key_range (struct smx_keys *keys, const char *key, double *least,
                    double *most);
/* Fails with "KEY is VALUE, " and then REASON.  */
void smx_refuse_key (struct smx_keys *keys, seqmix_status status,
                     const char *key, const char *reason);

/* own_config.c.  These keys of the metadata are a format: the manual has it.
 */

#define SMX_FORMAT_VERSION "1"
#define SMX_VERSION_KEY "seqmix.version"
#define SMX_CONTENT_KEY "seqmix.content"
#define SMX_CONFIG_KEY "seqmix.config"
#define SMX_STEPS_KEY "seqmix.steps"

/* Null unless CHECKPOINT is one file, which has it.  */
const char *smx_metadatum_of (const struct smx_checkpoint *checkpoint,
                              const char *key);
/* Refuses all but a file of a known version, with that CONTENT.  */
seqmix_status smx_check_own_file (const struct smx_checkpoint *checkpoint,
                                  const char *content);
/* Adds PLAN's configs to the metadata.  False if memory ran out.  */
bool smx_write_own_config (const struct smx_plan *plan,
                           struct smx_safetensors *content);

/* These two overlay configs that hold their defaults.  */

seqmix_status smx_read_own_config (const struct smx_checkpoint *checkpoint,
                                   seqmix_model_config *model,
                                   seqmix_layer_config *layer);
/* foreign_config.c.  MODEL is null if only a layer is wanted.  If it is
   OPTIONAL, a config of another kind is passed over.  */
seqmix_status smx_read_foreign_config (const struct smx_checkpoint *checkpoint,
                                       seqmix_model_config *model,
                                       seqmix_layer_config *layer,
                                       bool optional);

static inline bool
smx_has_foreign_config (const struct smx_checkpoint *checkpoint)
{
  return checkpoint->config_text || checkpoint->config_file;
}

#endif
