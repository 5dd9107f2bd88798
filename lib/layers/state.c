/* The recurrent states of a module, for some number of sequences.  */

#include <inttypes.h>

#include "layers/repeats.h"

void
seqmix_state_options_init (seqmix_state_options *options, size_t size)
{
  static const seqmix_state_options defaults;
  smx_export_struct (options, size, &defaults, sizeof defaults);
}

static int64_t
most_sequences (const struct smx_plan *plan)
{
  return SMX_MOST_ELEMENTS
         / (plan->states.elements + plan->states.narrow_elements);
}

static seqmix_status
check_count (seqmix_context *context, const struct smx_plan *plan,
             const char *name, int64_t count)
{
  if (count < 0)
    return SMX_REFUSE (context, "%s is negative", name);
  if (count > most_sequences (plan))
    return SMX_REFUSE (context,
                       "%s is %" PRId64
                       ", which takes the states past 2^53 elements",
                       name, count);
  return SEQMIX_OK;
}

/* STATES has its capacity, and gets zeros.  */
static seqmix_status
allocate (seqmix_context *context, const struct smx_plan *plan, int dtype,
          struct smx_states *states)
{
  SMX_TRY (smx_flat_allocate (context, &plan->states, SMX_WIDE_ENTRIES,
                              states->capacity, plan->wide, &states->values));
  return smx_flat_allocate (context, &plan->states, SMX_NARROW_ENTRIES,
                            states->capacity, dtype, &states->matrices);
}

static seqmix_status
read_options (seqmix_context *context, const struct smx_plan *plan,
              const seqmix_state_options *given, seqmix_state_options *options)
{
  seqmix_state_options_init (options, sizeof *options);
  if (given)
    SMX_TRY (smx_import_struct (context, "options", options, sizeof *options,
                                given));
  bool may_narrow = plan->wide == SEQMIX_F32;
  if (options->dtype == 0)
    options->dtype = plan->wide;
  if (options->dtype != plan->wide
      && !(may_narrow
           && (options->dtype == SEQMIX_BF16 || options->dtype == SEQMIX_F16)))
    return SMX_REFUSE (context, "dtype must be %s for this module's states",
                       may_narrow ? "f32, bf16 or f16" : "f64");
  return check_count (context, plan, "capacity", options->capacity);
}

seqmix_status
smx_state_create (seqmix_context *context, const seqmix_module *module,
                  int64_t sequences, const seqmix_state_options *options,
                  seqmix_state **state)
{
  if (!state)
    return SMX_REFUSE (context, "state is null");
  SMX_TRY (smx_check_module (context, module));
  struct smx_plan *plan = module->held.plan;
  seqmix_state_options chosen;
  SMX_TRY (check_count (context, plan, "sequences", sequences));
  SMX_TRY (read_options (context, plan, options, &chosen));
  int64_t lineage;
  SMX_TRY (smx_lineage_of (context, module, &lineage));
  seqmix_state *created = smx_object_create (context, plan, sizeof *created);
  if (!created)
    return SEQMIX_ERROR_MEMORY;
  created->all.count = sequences;
  created->all.capacity = smx_max (sequences, chosen.capacity);
  created->lineage = lineage;
  seqmix_status status
      = allocate (context, plan, (int)chosen.dtype, &created->all);
  if (status == SEQMIX_OK)
    *state = created;
  else
    seqmix_state_destroy (created);
  return status;
}

seqmix_status
seqmix_state_create_with (seqmix_context *context, const seqmix_module *module,
                          int64_t sequences,
                          const seqmix_state_options *options,
                          seqmix_state **state)
{
  fenv_t callers;
  if (state)
    *state = NULL;
  SMX_TRY (smx_enter (context, "state_create", &callers));
  return smx_leave (
      context, &callers,
      smx_state_create (context, module, sequences, options, state));
}

seqmix_status
seqmix_state_create (seqmix_context *context, const seqmix_module *module,
                     int64_t sequences, seqmix_state **state)
{
  return seqmix_state_create_with (context, module, sequences, NULL, state);
}

void
seqmix_state_destroy (seqmix_state *state)
{
  if (!state)
    return;
  struct smx_flat *arrays[] = { &state->all.values, &state->all.matrices };
  smx_forget_repeats (state);
  smx_object_destroy (&state->held, arrays, SMX_COUNT_OF (arrays));
}

/* Whether they are all that two buffers hold.  */
static bool
is_whole (const struct smx_states *states)
{
  return states->count == states->capacity && !states->scattered
         && states->values.cuts == 0 && states->matrices.cuts == 0;
}

seqmix_status
smx_copy_states (seqmix_context *context, const struct smx_plan *plan,
                 const struct smx_states *to, const struct smx_states *from)
{
  if (is_whole (to) && is_whole (from))
    {
      SMX_TRY (smx_copy (context, &to->values.first, &from->values.first));
      return smx_copy (context, &to->matrices.first, &from->matrices.first);
    }
  for (int64_t i = 0; i < plan->states.count; i++)
    {
      seqmix_tensor target = smx_state_rows (to, &plan->states.entries[i]);
      seqmix_tensor source = smx_state_rows (from, &plan->states.entries[i]);
      SMX_TRY (smx_copy (context, &target, &source));
    }
  return SEQMIX_OK;
}

/* Spare room must not take a tensor past the device's largest buffer.  */
static int64_t
most_with_room (const seqmix_context *context, const struct smx_plan *plan)
{
  int64_t longest = 0;
  for (int64_t i = 0; i < plan->states.count; i++)
    longest = smx_max (longest, smx_entry_elements (&plan->states.entries[i]));
  int64_t bytes
      = smx_round_up (longest, SMX_ROW_GRAIN) * smx_dtype_size (plan->wide);
  return smx_min (context->device->largest_buffer / smx_max (bytes, 1),
                  most_sequences (plan));
}

static seqmix_status
move_to_more_room (seqmix_context *context, seqmix_state *state,
                   int64_t sequences)
{
  const struct smx_plan *plan = state->held.plan;
  struct smx_states *old = &state->all, grown = { .count = old->count };
  grown.capacity
      = smx_max (sequences, smx_min (old->capacity + old->capacity / 2,
                                     most_with_room (context, plan)));
  seqmix_status status
      = allocate (context, plan, old->matrices.first.dtype, &grown);
  if (status == SEQMIX_OK)
    status = smx_copy_states (context, plan, &grown, old);
  struct smx_states *dropped = status == SEQMIX_OK ? old : &grown;
  smx_flat_free (context, &dropped->values);
  smx_flat_free (context, &dropped->matrices);
  if (status == SEQMIX_OK)
    *old = grown;
  return status;
}

static seqmix_status
resize (seqmix_context *context, seqmix_state *state, int64_t sequences)
{
  SMX_TRY (smx_check_lone_state (context, "state", state));
  const struct smx_plan *plan = state->held.plan;
  SMX_TRY (check_count (context, plan, "sequences", sequences));
  struct smx_states added = state->all;
  added.first = added.count;
  added.count = sequences - added.first;
  if (sequences > added.capacity)
    SMX_TRY (move_to_more_room (context, state, sequences));
  else if (added.count > 0)
    SMX_TRY (
        smx_copy_states (context, plan, &added, &(struct smx_states){ 0 }));
  state->all.count = sequences;
  return SEQMIX_OK;
}

seqmix_status
seqmix_state_resize (seqmix_context *context, seqmix_state *state,
                     int64_t sequences)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "state_resize", &callers));
  return smx_leave (context, &callers, resize (context, state, sequences));
}

seqmix_status
smx_check_lone_state (seqmix_context *context, const char *name,
                      const seqmix_state *state)
{
  if (!state)
    return SMX_REFUSE (context, "%s is null", name);
  return smx_check_device (context, name, &state->held,
                           &state->all.matrices.first);
}

seqmix_status
smx_check_state_for (seqmix_context *context, const char *name,
                     const seqmix_state *state, const struct smx_plan *plan)
{
  SMX_TRY (smx_check_lone_state (context, name, state));
  SMX_TRY (
      smx_check_fit (context, name, &state->held.plan->states, &plan->states));
  if (state->held.plan->wide != plan->wide)
    return SMX_REFUSE (context, "%s is %s, but the module's states are %s",
                       name, seqmix_dtype_name (state->held.plan->wide),
                       seqmix_dtype_name (plan->wide));
  return SEQMIX_OK;
}

seqmix_status
smx_check_state (seqmix_context *context, const char *name,
                 const seqmix_state *state, const seqmix_module *module,
                 int64_t sequences)
{
  if (!state)
    return SEQMIX_OK;
  SMX_TRY (smx_check_state_for (context, name, state, module->held.plan));
  if (sequences >= 0 && state->all.count != sequences)
    return SMX_REFUSE (
        context, "%s holds %" PRId64 " sequences, but the call has %" PRId64,
        name, state->all.count, sequences);
  return SEQMIX_OK;
}

int64_t
seqmix_state_sequences (const seqmix_state *state)
{
  return state ? state->all.count : 0;
}

seqmix_status
seqmix_state_reset (seqmix_context *context, seqmix_state *state)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "state_reset", &callers));
  seqmix_status status = smx_check_lone_state (context, "state", state);
  if (status == SEQMIX_OK)
    status = smx_copy_states (context, state->held.plan, &state->all,
                              &(struct smx_states){ 0 });
  return smx_leave (context, &callers, status);
}

const char *
seqmix_state_name (const seqmix_state *state, int64_t index)
{
  return state ? smx_entry_name (&state->held.plan->states, index) : NULL;
}

static seqmix_status
find_tensor (seqmix_context *context, const seqmix_state *state,
             const char *name, seqmix_tensor *view)
{
  const struct smx_entry *entry = NULL;
  SMX_TRY (smx_check_lone_state (context, "state", state));
  if (!view)
    return SMX_REFUSE (context, "view is null");
  SMX_TRY (smx_find_entry (context, &state->held.plan->states, "state", name,
                           &entry));
  *view = smx_state_view (&state->all, entry);
  return SEQMIX_OK;
}

seqmix_status
seqmix_state_tensor (seqmix_context *context, const seqmix_state *state,
                     const char *name, seqmix_tensor *view)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "state_tensor", &callers));
  return smx_leave (context, &callers,
                    find_tensor (context, state, name, view));
}
