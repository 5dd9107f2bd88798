/* Copies a module for inference.  */

#include "layers/module.h"

static seqmix_status
fill_copy (seqmix_context *context, const seqmix_module *module,
           seqmix_module *copy)
{
  const struct smx_table *own = &module->held.plan->parameters;
  const struct smx_table *copied = &copy->held.plan->parameters;
  for (int64_t i = 0; i < own->listed; i++)
    {
      seqmix_tensor from = smx_stored_view (module, own->in_order[i]);
      seqmix_tensor to = smx_stored_view (copy, copied->in_order[i]);
      SMX_TRY (smx_copy (context, &to, &from));
    }
  int64_t lineage;
  SMX_TRY (smx_lineage_of (context, module, &lineage));
  copy->lineage = lineage;
  copy->stored_embedding = module->stored_embedding;
  if (!smx_merge_metadata (&copy->metadata, module->metadata.items,
                           module->metadata.count))
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "no host memory for the metadata");
  return SEQMIX_OK;
}

/* On failure the caller destroys *COPY.  */
static seqmix_status
make_copy (seqmix_context *context, const seqmix_module *module,
           seqmix_module **copy)
{
  struct smx_plan *plan = NULL;
  SMX_TRY (smx_check_module (context, module));
  SMX_TRY (smx_plan_for_inference (context, module->held.plan, &plan));
  seqmix_status status = smx_module_create (context, plan, copy);
  smx_plan_release (plan);
  return status == SEQMIX_OK ? fill_copy (context, module, *copy) : status;
}

seqmix_status
seqmix_module_for_inference (seqmix_context *context,
                             const seqmix_module *module, seqmix_module **copy)
{
  fenv_t callers;
  seqmix_module *made = NULL;
  if (copy)
    *copy = NULL;
  SMX_TRY (smx_enter (context, "module_for_inference", &callers));
  seqmix_status status = copy ? make_copy (context, module, &made)
                              : SMX_REFUSE (context, "copy is null");
  if (status == SEQMIX_OK)
    *copy = made;
  else
    seqmix_module_destroy (made);
  return smx_leave (context, &callers, status);
}
