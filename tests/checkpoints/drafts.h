/* Checkpoints that a test edits, from those among the known answers.  */

#ifndef TESTS_DRAFTS_H
#define TESTS_DRAFTS_H

#include "../layers/rig.h"
#include "../tool/scratch.h"
#include "formats/safetensors.h"

#define REFUSES(call, status, text)                                           \
  tap_ok (refused_with (context, call, status, text), "%s", text)

/* Where a draft is written, in the scratch folder.  */
#define DRAFT "draft"

struct draft
{
  char config[2048];
  struct smx_safetensors weights;
};

/* The folder model-NAME of the known answers.  To be freed.  */
char *known_folder (const char *name);
/* From such a folder that has one file of weights.  */
struct draft draft_from (const char *name);
/* Replaces the first OLD in the config, which must be there.  */
void draft_edit (struct draft *draft, const char *old, const char *new);
const seqmix_tensor *draft_tensor (const struct draft *draft,
                                   const char *name);
/* A null TO drops the tensor.  */
void draft_rename (struct draft *draft, const char *from, const char *to);
/* Adds a copy of FROM, in DTYPE.  */
const seqmix_tensor *draft_copy (struct smx_safetensors *to, const char *name,
                                 const seqmix_tensor *from, int dtype);
/* Makes DRAFT anew, and frees the draft.  */
void draft_write (struct draft *draft);
void draft_remove (void);

void write_text (const char *path, const char *text);
void write_tensors (const char *path, const struct smx_safetensors *content);
/* With a null character after its *BYTES.  To be freed.  */
char *read_bytes (const char *path, size_t *bytes);

/* Bails out if it cannot.  */
seqmix_module *load (seqmix_context *context, const char *path,
                     const seqmix_load_options *options);
/* Whether they have the same configs and parameters.  */
bool same_modules (seqmix_context *context, const seqmix_module *a,
                   const seqmix_module *b);

struct configs
{
  seqmix_model_config model;
  seqmix_layer_config layer;
};

struct configs configs_of (seqmix_context *context,
                           const seqmix_module *module);

#endif
