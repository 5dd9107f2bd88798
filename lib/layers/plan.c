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

/* Of parameter FIRST and those that are joined to it.  */
static int64_t
stack_elements (const struct smx_table *table, int64_t first)
{
  int64_t count = smx_entry_elements (&table->entries[first]);
  for (int64_t i = first + 1; i < table->count && table->entries[i].joined;
       i++)
    count += smx_entry_elements (&table->entries[i]);
  return count;
}

/* Appends the parameters with weight decay, or those without.  The flat array
   has no gaps, so those whose size would misalign the next come last.  */
static void
place_parameters (struct smx_table *table, bool decayed)
{
  int64_t count = 0;
  for (int ragged = 0; ragged <= 1; ragged++)
    for (int64_t i = 0; i < table->count; i++)
      {
        struct smx_entry *entry = &table->entries[i];
        if (!entry->joined)
          count = stack_elements (table, i);
        if ((entry->kind != SMX_VECTOR) == decayed
            && (count % SMX_ROW_GRAIN != 0) == ragged)
          {
            int64_t *used
                = entry->narrow ? &table->narrow_elements : &table->elements;
            entry->start = *used;
            *used += smx_entry_elements (entry);
          }
      }
}

static void
narrow_matrices (struct smx_table *table)
{
  for (int64_t i = 0; i < table->count; i++)
    table->entries[i].narrow = table->entries[i].kind == SMX_MATRIX
                               || table->entries[i].kind == SMX_LOOKUP;
}

static void
complete_block_plans (struct smx_plan *plan)
{
  for (int64_t i = 0; plan->block_plans && i < plan->model.mixers; i++)
    {
      struct smx_plan *block = &plan->block_plans[i];
      block->dtype = plan->dtype;
      block->parameters = plan->parameters;
      block->states = plan->states;
    }
}

static void
place_working_copy (struct smx_table *table)
{
  for (int64_t i = 0; i < table->count; i++)
    {
      struct smx_entry *entry = &table->entries[i];
      entry->working_start = table->working_elements;
      if (entry->kind == SMX_MATRIX)
        table->working_elements
            += entry->shape[0] * smx_round_up (entry->shape[1], SMX_ROW_GRAIN);
    }
}

static void
place_states (struct smx_table *table)
{
  for (int64_t i = 0; i < table->count; i++)
    {
      struct smx_entry *entry = &table->entries[i];
      int64_t *used
          = entry->narrow ? &table->narrow_elements : &table->elements;
      entry->start = *used;
      *used += smx_round_up (smx_entry_elements (entry), SMX_ROW_GRAIN);
    }
}

static int
by_name (const void *first, const void *second)
{
  const struct smx_entry *const *a = first, *const *b = second;
  return strcmp ((*a)->name, (*b)->name);
}

static int
has_name (const void *name, const void *candidate)
{
  const struct smx_entry *const *entry = candidate;
  return strcmp (name, (*entry)->name);
}

static int
by_start (const void *first, const void *second)
{
  const struct smx_entry *const *a = first, *const *b = second;
  return ((*a)->start > (*b)->start) - ((*a)->start < (*b)->start);
}

enum
{
  LISTS = 3, /* of a table */
  LINK_SIZE = sizeof (const struct smx_entry *)
};

/* ROOM holds LISTS pointers for each entry.  */
static void
list_entries (struct smx_table *table, const struct smx_entry **room)
{
  table->in_order = room;
  table->by_name = room + table->count;
  table->by_start = room + 2 * table->count;
  for (int64_t i = 0; i < table->count; i++)
    if (table->entries[i].kind != SMX_OMITTED)
      {
        int64_t place = table->listed++;
        table->in_order[place] = table->by_name[place] = table->by_start[place]
            = &table->entries[i];
      }
  qsort (table->by_name, (size_t)table->listed, LINK_SIZE, by_name);
  qsort (table->by_start, (size_t)table->listed, LINK_SIZE, by_start);
}

static seqmix_status
lay_out (seqmix_context *context, struct smx_plan *plan)
{
  smx_declare_entries (plan);
  SMX_TRY (check_total (context, &plan->parameters));
  SMX_TRY (check_total (context, &plan->states));
  if (plan->inference && smx_is_16_bit ((int)plan->layer.dtype))
    narrow_matrices (&plan->parameters);
  place_parameters (&plan->parameters, true);
  plan->decayed = plan->parameters.elements;
  place_parameters (&plan->parameters, false);
  if (smx_is_16_bit (plan->dtype) && !plan->inference)
    place_working_copy (&plan->parameters);
  place_states (&plan->states);
  /* The lists follow the entries in the plan's memory.  */
  void *end = plan->states.entries + plan->states.count;
  const struct smx_entry **room = end;
  list_entries (&plan->parameters, room);
  list_entries (&plan->states, room + LISTS * plan->parameters.count);
  complete_block_plans (plan);
  return SEQMIX_OK;
}

seqmix_status
smx_plan_create (seqmix_context *context, const struct smx_plan *draft,
                 struct smx_plan **plan)
{
  struct smx_plan counted = *draft;
  /* Almost any activation can pass 65504 while the results fit: what a norm
     takes, a gradient where q or k is zero, a state on tensor cores.  bf16 has
     the range, but on such data its gradients miss the tolerance.  */
  if (counted.dtype == SEQMIX_F16)
    counted.dtype = SEQMIX_F32;
  smx_count_entries (&counted);
  struct
  {
    struct smx_plan plan;
    struct smx_entry entries[];
  } *whole = calloc (
      1, sizeof *whole
             + (size_t)(counted.parameters.count + counted.states.count)
                   * (sizeof (struct smx_entry) + (size_t)LISTS * LINK_SIZE));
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

seqmix_status
smx_plan_for_inference (seqmix_context *context, const struct smx_plan *plan,
                        struct smx_plan **copy)
{
  struct smx_plan draft = { .layer = plan->layer,
                            .model = plan->model,
                            .mixer = plan->mixer,
                            .dtype = plan->dtype,
                            .wide = plan->wide,
                            .inference = true };
  size_t bytes = (size_t)plan->model.mixers * sizeof draft;
  if (plan->block_plans)
    {
      draft.block_plans = malloc (bytes);
      if (!draft.block_plans)
        return smx_fail (context, SEQMIX_ERROR_MEMORY,
                         "no host memory for the blocks' configs");
      memcpy (draft.block_plans, plan->block_plans, bytes);
    }
  seqmix_status status = smx_plan_create (context, &draft, copy);
  if (status != SEQMIX_OK)
    free (draft.block_plans);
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
  if (!plan || atomic_fetch_sub (&plan->references, 1) > 1)
    return;
  free (plan->block_plans);
  free (plan);
}

const char *
smx_entry_name (const struct smx_table *table, int64_t index)
{
  return index >= 0 && index < table->listed ? table->in_order[index]->name
                                             : NULL;
}

seqmix_status
smx_find_entry (seqmix_context *context, const struct smx_table *table,
                const char *noun, const char *name,
                const struct smx_entry **entry)
{
  if (!name)
    return SMX_REFUSE (context, "name is null");
  const struct smx_entry **found = bsearch (
      name, table->by_name, (size_t)table->listed, LINK_SIZE, has_name);
  if (!found)
    return SMX_REFUSE (context, "the module has no %s called '%.200s'", noun,
                       name);
  *entry = *found;
  return SEQMIX_OK;
}

int64_t
smx_first_entry_after (const struct smx_table *table, int64_t element)
{
  int64_t low = 0, high = table->listed;
  while (low < high)
    {
      int64_t middle = (low + high) / 2;
      const struct smx_entry *entry = table->by_start[middle];
      if (entry->start + smx_entry_elements (entry) > element)
        high = middle;
      else
        low = middle + 1;
    }
  return low;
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

seqmix_tensor
smx_parameter_view (const struct smx_flat *flat, const struct smx_entry *entry)
{
  if (entry->kind == SMX_OMITTED)
    return (seqmix_tensor){ 0 };
  return smx_flat_view (flat, entry->start, entry->rank, entry->shape);
}

/* Repeats what smx_take_states took.  */
static seqmix_tensor
scattered_view (const struct smx_states *states, const struct smx_entry *entry,
                int rank, const int64_t *shape)
{
  struct smx_scratch scratch = states->from;
  int dtype = states->matrices.first.dtype;
  for (const struct smx_entry *each = states->scattered; each < entry; each++)
    smx_take (&scratch, dtype, 2,
              (int64_t[]){ states->capacity, smx_entry_elements (each) });
  return smx_take (&scratch, dtype, rank, shape);
}

static seqmix_tensor
view_of_state (const struct smx_states *states, const struct smx_entry *entry,
               int rank, const int64_t *shape)
{
  seqmix_tensor all
      = states->scattered
            ? scattered_view (states, entry, rank, shape)
            : smx_flat_view (entry->narrow ? &states->matrices
                                           : &states->values,
                             entry->start * states->capacity, rank, shape);
  return smx_present (&all) ? smx_slice (all, 0, states->first, states->count)
                            : all;
}

seqmix_tensor
smx_state_view (const struct smx_states *states, const struct smx_entry *entry)
{
  int64_t shape[SEQMIX_MAX_RANK] = { states->capacity };
  memcpy (shape + 1, entry->shape, sizeof entry->shape);
  return view_of_state (states, entry, entry->rank + 1, shape);
}

seqmix_tensor
smx_state_rows (const struct smx_states *states, const struct smx_entry *entry)
{
  return view_of_state (
      states, entry, 2,
      (int64_t[]){ states->capacity, smx_entry_elements (entry) });
}

seqmix_tensor
smx_working_view (const struct smx_flat *working,
                  const struct smx_entry *entry)
{
  seqmix_tensor view
      = smx_flat_view (working, entry->working_start, 2, entry->shape);
  view.strides[0] = smx_round_up (entry->shape[1], SMX_ROW_GRAIN);
  return view;
}
