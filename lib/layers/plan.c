/* Lays out parameters and states, and finds them again.  */

#include "layers/plan.h"

#include <stdlib.h>

int64_t
smx_entry_elements (const struct smx_entry *entry)
{
  int64_t count = entry->kind != SMX_OMITTED;
  for (int axis = 0; axis < entry->rank; axis++)
    count = smx_product (count, entry->shape[axis]);
  return count;
}

static seqmix_status
check_total (seqmix_context *context, const struct smx_table *table)
{
  int64_t left = SMX_MOST_ELEMENTS;
  for (int64_t i = 0; i < table->count; i++)
    {
      const struct smx_entry *entry = &table->entries[i];
      left -= smx_entry_elements (entry);
      if (left < 0)
        return SMX_REFUSE (context,
                           "the sizes overflow: %s, of shape %s, takes the "
                           "module past 2^53 elements",
                           entry->name,
                           smx_shape_text (entry->rank, entry->shape).text);
    }
  return SEQMIX_OK;
}

/* Appends the parameters with weight decay, or those without.  The flat array
   has no gaps, so those whose size would misalign the next come last.
   smx_join_linears relies on neighbours of one shape staying together.  */
static void
place_parameters (struct smx_table *table, bool decayed)
{
  for (int ragged = 0; ragged <= 1; ragged++)
    for (int64_t i = 0; i < table->count; i++)
      {
        struct smx_entry *entry = &table->entries[i];
        int64_t count = smx_entry_elements (entry);
        if ((entry->kind != SMX_VECTOR) == decayed
            && (count % SMX_ROW_GRAIN != 0) == ragged)
          {
            entry->start = table->elements;
            table->elements += count;
          }
      }
}

static void
place_working_copy (struct smx_plan *plan)
{
  for (int64_t i = 0; i < plan->parameters.count; i++)
    {
      struct smx_entry *entry = &plan->parameters.entries[i];
      entry->working_start = plan->working_elements;
      if (entry->kind == SMX_MATRIX)
        plan->working_elements
            += entry->shape[0] * smx_round_up (entry->shape[1], SMX_ROW_GRAIN);
    }
}

static void
place_states (struct smx_table *table)
{
  for (int64_t i = 0; i < table->count; i++)
    {
      table->entries[i].start = table->elements;
      table->elements += smx_round_up (smx_entry_elements (&table->entries[i]),
                                       SMX_ROW_GRAIN);
    }
}

static seqmix_status
lay_out (seqmix_context *context, struct smx_plan *plan)
{
  smx_declare_entries (plan);
  SMX_TRY (check_total (context, &plan->parameters));
  SMX_TRY (check_total (context, &plan->states));
  place_parameters (&plan->parameters, true);
  plan->decayed = plan->parameters.elements;
  place_parameters (&plan->parameters, false);
  if (smx_is_16_bit (plan->dtype))
    place_working_copy (plan);
  place_states (&plan->states);
  return SEQMIX_OK;
}

seqmix_status
smx_plan_create (seqmix_context *context, const struct smx_plan *draft,
                 struct smx_plan **plan)
{
  struct smx_plan counted = *draft;
  smx_count_entries (&counted);
  struct
  {
    struct smx_plan plan;
    struct smx_entry entries[];
  } *whole = calloc (
      1, sizeof *whole
             + (size_t)(counted.parameters.count + counted.states.count)
                   * sizeof (struct smx_entry));
  if (!whole)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "no host memory for the list of parameters");
  whole->plan = counted;
  atomic_init (&whole->plan.references, 1);
  whole->plan.parameters.entries = whole->entries;
  whole->plan.states.entries = whole->entries + counted.parameters.count;
  seqmix_status status = lay_out (context, &whole->plan);
  if (status == SEQMIX_OK)
    *plan = &whole->plan;
  else
    free (whole);
  return status;
}

struct smx_plan *
smx_plan_retain (struct smx_plan *plan)
{
  if (plan)
    atomic_fetch_add (&plan->references, 1);
  return plan;
}

void
smx_plan_release (struct smx_plan *plan)
{
  if (plan && atomic_fetch_sub (&plan->references, 1) == 1)
    free (plan);
}

const char *
smx_entry_name (const struct smx_table *table, int64_t index)
{
  for (int64_t i = 0; i < table->count && index >= 0; i++)
    if (table->entries[i].kind != SMX_OMITTED && index-- == 0)
      return table->entries[i].name;
  return NULL;
}

seqmix_status
smx_find_entry (seqmix_context *context, const struct smx_table *table,
                const char *noun, const char *name,
                const struct smx_entry **entry)
{
  if (!name)
    return SMX_REFUSE (context, "name is null");
  for (int64_t i = 0; i < table->count; i++)
    {
      *entry = &table->entries[i];
      if ((*entry)->kind != SMX_OMITTED && strcmp ((*entry)->name, name) == 0)
        return SEQMIX_OK;
    }
  return SMX_REFUSE (context, "the module has no %s called '%.200s'", noun,
                     name);
}

seqmix_status
smx_check_fit (seqmix_context *context, const char *name,
               const struct smx_table *ours, const struct smx_table *theirs)
{
  if (ours == theirs)
    return SEQMIX_OK;
  if (ours->count != theirs->count)
    return SMX_REFUSE (context,
                       "%s does not fit the module: it was made for one with "
                       "other layers",
                       name);
  for (int64_t i = 0; i < ours->count; i++)
    {
      const struct smx_entry *a = &ours->entries[i], *b = &theirs->entries[i];
      if (a->kind != b->kind || strcmp (a->name, b->name) != 0
          || memcmp (a->shape, b->shape, sizeof a->shape) != 0)
        return SMX_REFUSE (context,
                           "%s does not fit the module: it was made for one "
                           "that differs in %s",
                           name, b->name);
    }
  return SEQMIX_OK;
}

static seqmix_tensor
view_in (const seqmix_tensor *flat, int64_t start, int rank,
         const int64_t *shape)
{
  if (!smx_present (flat))
    return (seqmix_tensor){ 0 };
  seqmix_tensor view
      = smx_dense (flat->handle, flat->memory, flat->dtype, rank, shape);
  view.offset = flat->offset + start * smx_dtype_size (flat->dtype);
  return view;
}

seqmix_tensor
smx_parameter_view (const seqmix_tensor *flat, const struct smx_entry *entry)
{
  if (entry->kind == SMX_OMITTED)
    return (seqmix_tensor){ 0 };
  return view_in (flat, entry->start, entry->rank, entry->shape);
}

seqmix_tensor
smx_state_view (const seqmix_tensor *flat, const struct smx_entry *entry,
                int64_t sequences)
{
  int64_t shape[SEQMIX_MAX_RANK] = { sequences };
  memcpy (shape + 1, entry->shape, sizeof entry->shape);
  return view_in (flat, smx_present (flat) ? entry->start * sequences : 0,
                  entry->rank + 1, shape);
}

seqmix_tensor
smx_state_rows (const seqmix_tensor *flat, const struct smx_entry *entry,
                int64_t sequences)
{
  return view_in (flat, entry->start * sequences, 2,
                  (int64_t[]){ sequences, smx_entry_elements (entry) });
}

seqmix_tensor
smx_working_view (const seqmix_tensor *working, const struct smx_entry *entry)
{
  seqmix_tensor view
      = view_in (working, entry->working_start, 2, entry->shape);
  view.strides[0] = smx_round_up (entry->shape[1], SMX_ROW_GRAIN);
  return view;
}
