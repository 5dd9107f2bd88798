/* A module's lineage: a hash of its first weights, which tells the states and
   optimisers of one model from those of another of the same shape.

   Files hold it, so a checkpoint without one must hash to the same value in
   every release.  It depends on the parameters' names and their values in f32,
   and not on their order, the module's type or the device.  */

#include <stdlib.h>

#include "layers/module.h"
#include "layers/splitmix.h"

enum
{
  PIECE = 1 << 18 /* elements in host memory at a time */
};

/* Zero stands for none.  */
static int64_t
lineage_from (uint64_t hash)
{
  return hash ? (int64_t)hash : 1;
}

/* Each is the next number of the name's stream, mixed with the element's
   bits.  */
uint64_t
smx_lineage_terms (const char *name, int64_t first, const float *values,
                   int64_t count)
{
  uint64_t stream = smx_stream_for (0, name), terms = 0;
  stream += (uint64_t)first * SMX_STREAM_STEP;
  for (int64_t i = 0; i < count; i++)
    terms += smx_mix_bits (smx_advance (&stream) ^ smx_float_bits (values[i]));
  return terms;
}

static seqmix_status
add_terms (seqmix_context *context, const seqmix_module *module,
           const struct smx_entry *entry, float *piece, uint64_t *sum)
{
  seqmix_tensor view = smx_stored_view (module, entry);
  int64_t total = smx_entry_elements (entry);
  for (int64_t done = 0; done < total; done += PIECE)
    {
      int64_t count = smx_min (PIECE, total - done);
      seqmix_tensor from = smx_run_of (&view, done, count);
      seqmix_tensor to = smx_dense (piece, SEQMIX_HOST, SEQMIX_F32, 1, &count);
      SMX_TRY (smx_copy (context, &to, &from));
      *sum += smx_lineage_terms (entry->name, done, piece, count);
    }
  return SEQMIX_OK;
}

/* Adds the parameters' terms to *HASH; the narrow ones' only if ALL.  */
static seqmix_status
hash_weights (seqmix_context *context, const seqmix_module *module, bool all,
              uint64_t *hash)
{
  const struct smx_table *table = &module->held.plan->parameters;
  int64_t length = smx_min (PIECE, table->elements + table->narrow_elements);
  float *piece = malloc ((size_t)length * sizeof *piece);
  if (!piece)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "no host memory to work out the module's lineage");
  seqmix_status status = SEQMIX_OK;
  for (int64_t i = 0; i < table->listed && status == SEQMIX_OK; i++)
    if (all || !table->in_order[i]->narrow)
      status = add_terms (context, module, table->in_order[i], piece, hash);
  free (piece);
  return status;
}

seqmix_status
smx_lineage_of (seqmix_context *context, const seqmix_module *module,
                int64_t *lineage)
{
  *lineage = module->lineage;
  if (*lineage)
    return SEQMIX_OK;
  if (smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "the weights cannot be read while a graph is captured");
  uint64_t hash = 0;
  SMX_TRY (hash_weights (context, module, true, &hash));
  /* Threads that share the module all store the same value.  */
  ((seqmix_module *)module)->lineage = *lineage = lineage_from (hash);
  return SEQMIX_OK;
}

seqmix_status
smx_settle_lineage (seqmix_context *context, seqmix_module *module,
                    uint64_t narrow_terms)
{
  SMX_TRY (hash_weights (context, module, false, &narrow_terms));
  module->lineage = lineage_from (narrow_terms);
  return SEQMIX_OK;
}

int64_t
smx_lineage_of_part (int64_t whole, const char *prefix)
{
  return *prefix ? lineage_from (smx_stream_for (whole, prefix)) : whole;
}

seqmix_status
seqmix_module_lineage (seqmix_context *context, const seqmix_module *module,
                       int64_t *lineage)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_lineage", &callers));
  seqmix_status status = smx_check_module (context, module);
  if (status == SEQMIX_OK)
    status = lineage ? smx_lineage_of (context, module, lineage)
                     : SMX_REFUSE (context, "lineage is null");
  return smx_leave (context, &callers, status);
}

seqmix_status
seqmix_module_set_lineage (seqmix_context *context, seqmix_module *module,
                           int64_t lineage)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_set_lineage", &callers));
  seqmix_status status = smx_check_module (context, module);
  if (status == SEQMIX_OK)
    module->lineage = lineage;
  return smx_leave (context, &callers, status);
}
