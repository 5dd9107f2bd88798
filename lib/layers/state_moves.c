/* Moves the states of chosen sequences, within a state or between two.  */

#include <inttypes.h>

#include "layers/module.h"

/* One end of a move.  */
struct side
{
  const char *name, *indices_name;
  const seqmix_state *state; /* null: zeros */
  const int64_t *indices;    /* null: the first sequences */
  seqmix_tensor index;       /* the same, for the device */
};

struct move
{
  struct side to, from;
  int64_t count;
  /* Room for the longest entry's rows, unless they go straight across.  */
  seqmix_tensor between;
};

static seqmix_status
check_range (seqmix_context *context, const struct side *side, int64_t count)
{
  int64_t sequences = side->state->all.count;
  if (!side->indices && count > sequences)
    return SMX_REFUSE (
        context, "count is %" PRId64 ", but %s holds %" PRId64 " sequences",
        count, side->name, sequences);
  for (int64_t i = 0; side->indices && i < count; i++)
    if (side->indices[i] < 0 || side->indices[i] >= sequences)
      return SMX_REFUSE (
          context,
          "%s[%" PRId64 "] is %" PRId64 ", but %s holds %" PRId64 " sequences",
          side->indices_name, i, side->indices[i], side->name, sequences);
  return SEQMIX_OK;
}

static seqmix_status
check_repeats (seqmix_context *context, const struct side *side, int64_t count)
{
  if (!side->indices || count == 0)
    return SEQMIX_OK;
  SMX_TRY (
      smx_host_reserve (context, &context->chosen, side->state->all.count));
  char *taken = context->chosen.data;
  for (int64_t i = 0; i < count; i++)
    taken[side->indices[i]] = false;
  for (int64_t i = 0; i < count; i++)
    {
      if (taken[side->indices[i]])
        return SMX_REFUSE (context, "%s has %" PRId64 " twice",
                           side->indices_name, side->indices[i]);
      taken[side->indices[i]] = true;
    }
  return SEQMIX_OK;
}

static seqmix_status
check_move (seqmix_context *context, const struct move *move, bool resetting)
{
  SMX_TRY (smx_check_lone_state (context, move->to.name, move->to.state));
  if (move->count < 0)
    return SMX_REFUSE (context, "count is negative");
  SMX_TRY (check_range (context, &move->to, move->count));
  if (resetting)
    return SEQMIX_OK;
  SMX_TRY (smx_check_state_for (context, move->from.name, move->from.state,
                                move->to.state->held.plan));
  SMX_TRY (check_range (context, &move->from, move->count));
  return check_repeats (context, &move->to, move->count);
}

static void
take_room (struct move *move, struct smx_scratch *scratch)
{
  const struct smx_plan *plan = move->to.state->held.plan;
  int64_t longest = 0;
  move->to.index = smx_take (scratch, SEQMIX_I64, 1, &move->count);
  move->from.index = smx_take (scratch, SEQMIX_I64, 1, &move->count);
  for (int64_t i = 0; i < plan->states.count; i++)
    longest = smx_max (longest, smx_entry_elements (&plan->states.entries[i]));
  if ((move->to.indices && move->from.indices)
      || move->to.state == move->from.state)
    move->between = smx_take (scratch, plan->wide, 2,
                              (int64_t[]){ move->count, longest });
}

static seqmix_status
send_indices (seqmix_context *context, const struct side *side)
{
  if (!side->indices)
    return SEQMIX_OK;
  seqmix_tensor given = smx_dense (side->indices, SEQMIX_HOST, SEQMIX_I64, 1,
                                   side->index.shape);
  if (smx_needs_staging (context, &given))
    SMX_TRY (smx_prepare_transfer (context, side->indices_name, &given,
                                   SEQMIX_I64));
  return smx_copy (context, &side->index, &given);
}

/* Absent for a side of zeros.  */
static seqmix_tensor
table_of (const struct side *side, const struct smx_entry *entry)
{
  return side->state ? smx_state_rows (&side->state->all, entry)
                     : (seqmix_tensor){ 0 };
}

/* Gathers SIDE's chosen rows of ENTRY into ROWS, or scatters ROWS to them.  */
static seqmix_status
transfer (seqmix_context *context, enum smx_move_kind kind,
          const struct side *side, const struct smx_entry *entry,
          seqmix_tensor rows)
{
  seqmix_tensor table = table_of (side, entry);
  if (side->indices)
    return smx_move_rows (context,
                          &(struct smx_move){ .kind = kind,
                                              .table = table,
                                              .rows = rows,
                                              .indices = side->index });
  table.shape[0] = side->index.shape[0];
  return kind == SMX_GATHER ? smx_copy (context, &rows, &table)
                            : smx_copy (context, &table, &rows);
}

/* The first COUNT rows of SIDE, or with none there, zeros.  */
static seqmix_tensor
leading_rows (const struct side *side, const struct smx_entry *entry,
              int64_t count)
{
  seqmix_tensor rows = table_of (side, entry);
  return side->state ? smx_slice (rows, 0, 0, count) : rows;
}

static seqmix_status
move_entry (seqmix_context *context, const struct move *move,
            const struct smx_entry *entry)
{
  seqmix_tensor rows = move->between;
  if (!smx_present (&rows))
    return move->from.indices
               ? transfer (context, SMX_GATHER, &move->from, entry,
                           leading_rows (&move->to, entry, move->count))
               : transfer (context, SMX_SCATTER, &move->to, entry,
                           leading_rows (&move->from, entry, move->count));
  rows.shape[1] = rows.strides[0] = smx_entry_elements (entry);
  SMX_TRY (transfer (context, SMX_GATHER, &move->from, entry, rows));
  return transfer (context, SMX_SCATTER, &move->to, entry, rows);
}

static seqmix_status
run_move (seqmix_context *context, struct move *move, bool resetting)
{
  SMX_TRY (check_move (context, move, resetting));
  if (move->count == 0)
    return SEQMIX_OK;
  struct smx_scratch scratch = smx_counting_scratch (context->device);
  take_room (move, &scratch);
  SMX_TRY (smx_arena_reserve (context, &context->module_space, scratch.used,
                              &scratch));
  take_room (move, &scratch);
  SMX_TRY (send_indices (context, &move->to));
  SMX_TRY (send_indices (context, &move->from));
  const struct smx_table *table = &move->to.state->held.plan->states;
  for (int64_t i = 0; i < table->count; i++)
    if (smx_entry_elements (&table->entries[i]) > 0)
      SMX_TRY (move_entry (context, move, &table->entries[i]));
  return SEQMIX_OK;
}

/* A move from a side with no name is a reset.  */
static seqmix_status
enter_move (seqmix_context *context, const char *subject, struct side to,
            struct side from, int64_t count)
{
  fenv_t callers;
  struct move move = { .to = to, .from = from, .count = count };
  SMX_TRY (smx_enter (context, subject, &callers));
  return smx_leave (context, &callers, run_move (context, &move, !from.name));
}

#define SIDE(state_, indices_)                                                \
  ((struct side){ #state_, #indices_, (state_), (indices_), { 0 } })

seqmix_status
seqmix_state_reset_sequences (seqmix_context *context, seqmix_state *state,
                              const int64_t *indices, int64_t count)
{
  return enter_move (context, "state_reset_sequences", SIDE (state, indices),
                     (struct side){ 0 }, count);
}

seqmix_status
seqmix_state_copy (seqmix_context *context, seqmix_state *to,
                   const int64_t *to_indices, const seqmix_state *from,
                   const int64_t *from_indices, int64_t count)
{
  return enter_move (context, "state_copy", SIDE (to, to_indices),
                     SIDE (from, from_indices), count);
}

seqmix_status
seqmix_state_gather (seqmix_context *context, seqmix_state *to,
                     const seqmix_state *from, const int64_t *indices,
                     int64_t count)
{
  return enter_move (context, "state_gather", SIDE (to, NULL),
                     SIDE (from, indices), count);
}

seqmix_status
seqmix_state_scatter (seqmix_context *context, seqmix_state *to,
                      const seqmix_state *from, const int64_t *indices,
                      int64_t count)
{
  return enter_move (context, "state_scatter", SIDE (to, indices),
                     SIDE (from, NULL), count);
}
