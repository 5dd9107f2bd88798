/* Which of a module's parameters are frozen.  */

#include <stdlib.h>

#include "layers/module.h"

struct smx_range
smx_trainable_range (const seqmix_module *module, int64_t first, int64_t end)
{
  const struct smx_table *table = &module->held.plan->parameters;
  struct smx_range range = { first, end };
  if (!module->frozen)
    return range;
  range.start = end;
  for (int64_t i = smx_first_entry_after (table, first);
       i < table->listed && table->by_start[i]->start < range.end; i++)
    {
      int64_t start = smx_max (table->by_start[i]->start, first);
      if (!module->frozen[table->by_start[i] - table->entries])
        range.start = smx_min (range.start, start);
      else if (range.start < end)
        range.end = start;
    }
  return range;
}

bool
smx_next_trainable_rows (const seqmix_module *module,
                         const struct smx_entry *entry, struct smx_range *rows)
{
  if (entry->kind == SMX_OMITTED || rows->end == entry->shape[0])
    return false;
  int64_t elements = smx_entry_elements (entry);
  int64_t row = elements / entry->shape[0];
  struct smx_range range = smx_trainable_range (
      module, entry->start + rows->end * row, entry->start + elements);
  *rows = (struct smx_range){ (range.start - entry->start) / row,
                              (range.end - entry->start) / row };
  return rows->start < rows->end;
}

bool
smx_next_trainable_run (const seqmix_module *module, struct smx_range *run)
{
  int64_t elements = module->held.plan->parameters.elements;
  *run = smx_trainable_range (module, run->end, elements);
  if (run->start == elements)
    return false;
  seqmix_tensor rest = smx_flat_run (&module->parameters, run->start);
  run->end = smx_min (run->end, run->start + rest.shape[0]);
  return true;
}

static seqmix_status
need_flags (seqmix_context *context, seqmix_module *module)
{
  size_t count = (size_t)module->held.plan->parameters.count;
  if (!module->frozen)
    module->frozen = calloc (count, sizeof *module->frozen);
  return module->frozen
             ? SEQMIX_OK
             : smx_fail (context, SEQMIX_ERROR_MEMORY,
                         "no host memory for the list of frozen parameters");
}

seqmix_status
smx_freeze_fixed (seqmix_context *context, seqmix_module *module)
{
  const struct smx_table *table = &module->held.plan->parameters;
  for (int64_t i = 0; i < table->count; i++)
    if (table->entries[i].fixed)
      {
        SMX_TRY (need_flags (context, module));
        module->frozen[i] = true;
      }
  return SEQMIX_OK;
}

static bool
starts_with (const struct smx_entry *entry, const char *prefix)
{
  return strncmp (entry->name, prefix, strlen (prefix)) == 0;
}

static seqmix_status
set_trainable (seqmix_context *context, seqmix_module *module,
               const char *prefix, bool trainable)
{
  SMX_TRY (smx_check_module (context, module));
  SMX_TRY (smx_check_trainable (context, module));
  const struct smx_table *table = &module->held.plan->parameters;
  int64_t first = 0;
  while (first < table->listed
         && !starts_with (table->in_order[first], prefix))
    first++;
  if (first == table->listed)
    return SMX_REFUSE (context, "no parameter's name starts with \"%.200s\"",
                       prefix);
  /* The fixed ones are listed last.  */
  if (trainable && table->in_order[first]->fixed)
    return SMX_REFUSE (context, "%s cannot be trained",
                       table->in_order[first]->name);
  SMX_TRY (need_flags (context, module));
  for (int64_t i = first; i < table->listed; i++)
    {
      const struct smx_entry *entry = table->in_order[i];
      if (entry->fixed || !starts_with (entry, prefix))
        continue;
      seqmix_tensor gradient = smx_parameter_view (&module->gradients, entry);
      if (!trainable && smx_present (&gradient))
        SMX_TRY (smx_copy (context, &gradient, &(seqmix_tensor){ 0 }));
      module->frozen[entry - table->entries] = !trainable;
    }
  return SEQMIX_OK;
}

seqmix_status
seqmix_module_set_trainable (seqmix_context *context, seqmix_module *module,
                             const char *prefix, int flag)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_set_trainable", &callers));
  return smx_leave (
      context, &callers,
      set_trainable (context, module, prefix ? prefix : "", flag != 0));
}

int
seqmix_module_trainable (const seqmix_module *module, int64_t index)
{
  if (!seqmix_module_parameter_name (module, index)
      || module->held.plan->inference)
    return 0;
  const struct smx_table *table = &module->held.plan->parameters;
  return !module->frozen
         || !module->frozen[table->in_order[index] - table->entries];
}
