/* States as plain arrays, with a row for each sequence.  */

#include <inttypes.h>

#include "layers/module.h"

static int64_t
row_length (const struct smx_plan *plan)
{
  int64_t length = 0;
  for (int64_t i = 0; i < plan->states.count; i++)
    length += smx_entry_elements (&plan->states.entries[i]);
  return length;
}

int64_t
seqmix_state_size (const seqmix_module *module)
{
  return module ? row_length (module->held.plan) : 0;
}

static seqmix_status
check_array (seqmix_context *context, const seqmix_state *state,
             const seqmix_tensor *array, bool written)
{
  SMX_TRY (smx_check_lone_state (context, "state", state));
  if (!array || !smx_present (array))
    return SMX_REFUSE (context, "array is required");
  SMX_TRY (smx_check_tensor (context, "array", array, written));
  if (!smx_is_float (array->dtype))
    return SMX_REFUSE (context,
                       "array is %s, but must have a floating-point type",
                       seqmix_dtype_name (array->dtype));
  int64_t length = row_length (state->held.plan);
  if (array->rank != 2 || array->shape[0] != state->all.count
      || array->shape[1] != length)
    return SMX_REFUSE (
        context, "array has shape %s, but must be [%" PRId64 ",%" PRId64 "]",
        smx_shape_text (array->rank, array->shape).text, state->all.count,
        length);
  if (smx_overlaps_flat (context, array, &state->all.values)
      || smx_overlaps_flat (context, array, &state->all.matrices))
    return SMX_REFUSE (context, "array overlaps state");
  return SEQMIX_OK;
}

/* The part of ARRAY for ENTRY, from *COLUMN, which moves past it.  */
static seqmix_tensor
next_columns (const seqmix_tensor *array, const struct smx_entry *entry,
              int64_t *column)
{
  int64_t count = smx_entry_elements (entry);
  *column += count;
  return smx_slice (*array, 1, *column - count, count);
}

static seqmix_status
exchange (seqmix_context *context, const seqmix_state *state,
          const seqmix_tensor *array, bool exporting)
{
  SMX_TRY (check_array (context, state, array, exporting));
  const struct smx_table *table = &state->held.plan->states;
  /* All memory is found first, so that a failure changes nothing.  */
  for (int64_t i = 0, column = 0; i < table->count; i++)
    {
      seqmix_tensor part = next_columns (array, &table->entries[i], &column);
      if (smx_needs_staging (context, array))
        SMX_TRY (smx_prepare_transfer (
            context, "array", &part,
            smx_state_rows (&state->all, &table->entries[i]).dtype));
    }
  for (int64_t i = 0, column = 0; i < table->count; i++)
    {
      seqmix_tensor part = next_columns (array, &table->entries[i], &column);
      seqmix_tensor rows = smx_state_rows (&state->all, &table->entries[i]);
      SMX_TRY (exporting ? smx_copy (context, &part, &rows)
                         : smx_copy (context, &rows, &part));
    }
  return exporting ? smx_note_write (context, array) : SEQMIX_OK;
}

seqmix_status
seqmix_state_export (seqmix_context *context, const seqmix_state *state,
                     const seqmix_tensor *array)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "state_export", &callers));
  return smx_leave (context, &callers, exchange (context, state, array, true));
}

seqmix_status
seqmix_state_import (seqmix_context *context, seqmix_state *state,
                     const seqmix_tensor *array)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "state_import", &callers));
  return smx_leave (context, &callers,
                    exchange (context, state, array, false));
}
