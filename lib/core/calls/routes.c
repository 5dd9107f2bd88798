/* Runs a call whose states lie in chosen slots, or in 16 bits.  A backend's
   step may take those as they are, and snapshots too.  Otherwise the states
   are gathered into wide copies, the call runs on those, and they are
   scattered back.  For snapshots it is cut in time, and they are scattered
   after each piece too. */

#include "core/calls/routes.h"

struct state
{
  const struct smx_tensor_spec *spec; /* of its input */
  seqmix_tensor in, out;              /* the call's */
  seqmix_tensor latest, spare;        /* the copies; the first may be absent */
  seqmix_tensor unused;               /* until LATEST is there */
};

struct router
{
  seqmix_context *context;
  struct smx_call *call;
  const struct smx_routes *routes;
  seqmix_tensor indices; /* in the backend's memory */
  seqmix_tensor column;  /* room there for one token's snapshot_indices */
  struct state states[SMX_MOST_STATES];
  int state_count;
  int64_t peak; /* of the scratch */
};

static bool
has_narrow_state (const struct smx_call *call)
{
  for (size_t i = 0; i < call->op->tensor_count; i++)
    if (call->op->tensors[i].may_be_narrow
        && smx_is_16_bit (
            smx_tensor_in (call->args, &call->op->tensors[i])->dtype))
      return true;
  return false;
}

static bool
continues_state (const struct smx_call *call)
{
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      const seqmix_tensor *tensor = smx_tensor_in (call->args, spec);
      if (spec->role == SMX_STATE_IN && smx_present (tensor)
          && smx_elements (tensor) > 0)
        return true;
    }
  return false;
}

/* With no state to read, several tokens are quicker as one chunk.  */
bool
smx_is_step (seqmix_context *context, const struct smx_call *call)
{
  struct smx_device *device = context->device;
  int64_t T = call->sizes.T;
  if (call->grads || call->offsets || smx_present (&call->device_offsets)
      || T < 1 || T > SMX_MOST_STEP_TOKENS
      || (T > 1 && !continues_state (call)))
    return false;
  return device->backend->takes_step
             ? device->backend->takes_step (device, call)
             : T == 1;
}

bool
smx_copies_states (seqmix_context *context, const struct smx_call *call,
                   const struct smx_routes *routes)
{
  struct smx_device *device = context->device;
  if (!smx_present (&routes->indices) && !has_narrow_state (call))
    return false;
  return !call->step || !device->backend->steps_in_place
         || !device->backend->steps_in_place (
             device, call, smx_present (&routes->snapshots));
}

static seqmix_status
move (const struct router *router, struct smx_move move)
{
  return router->call->measuring ? SEQMIX_OK
                                 : smx_move_rows (router->context, &move);
}

static seqmix_status
copy (const struct router *router, const seqmix_tensor *to,
      const seqmix_tensor *from)
{
  return router->call->measuring ? SEQMIX_OK
                                 : smx_copy (router->context, to, from);
}

/* *INDICES goes to ROOM if it is in the wrong memory.  */
static seqmix_status
send (const struct router *router, seqmix_tensor *indices,
      const seqmix_tensor *room)
{
  seqmix_tensor given = *indices;
  if (!smx_needs_staging (router->context, &given))
    return SEQMIX_OK;
  *indices = *room;
  return router->call->measuring
             ? smx_prepare_sending (router->context, smx_elements (&given))
             : smx_send_indices (router->context, room, &given);
}

/* For COUNT indices like INDICES; absent if they need none.  */
static seqmix_tensor
take_room (const struct router *router, const seqmix_tensor *indices,
           int64_t count)
{
  return smx_needs_staging (router->context, indices)
             ? smx_take (&router->call->scratch, SEQMIX_I64, 1, &count)
             : (seqmix_tensor){ 0 };
}

static seqmix_status
gather_states (struct router *router)
{
  struct smx_call *call = router->call;
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      if (spec->role != SMX_STATE_IN)
        continue;
      struct state *state = &router->states[router->state_count++];
      *state = (struct state){ .spec = spec,
                               .in = *smx_tensor_in (call->args, spec),
                               .out = *smx_tensor_in (call->args,
                                                      smx_other_side (spec)),
                               .unused = smx_take_for_row (call, spec) };
      state->spare
          = call->step ? state->unused : smx_take_for_row (call, spec);
      if (!smx_present (&state->in))
        continue;
      state->latest = state->unused;
      SMX_TRY (
          smx_present (&router->indices)
              ? move (router, (struct smx_move){ .kind = SMX_GATHER,
                                                 .table = state->in,
                                                 .rows = state->latest,
                                                 .indices = router->indices })
              : copy (router, &state->latest, &state->in));
    }
  return SEQMIX_OK;
}

/* To the slots that INDICES has, but for sequences that have none of their
   own.  */
static seqmix_status
scatter_states (const struct router *router, seqmix_tensor indices)
{
  for (int i = 0; i < router->state_count; i++)
    {
      const struct state *state = &router->states[i];
      if (!smx_present (&state->out))
        continue;
      SMX_TRY (
          smx_present (&indices)
              ? move (router, (struct smx_move){ .kind = SMX_SCATTER,
                                                 .table = state->out,
                                                 .rows = state->latest,
                                                 .indices = indices,
                                                 .guard = router->indices })
              : copy (router, &state->out, &state->latest));
    }
  return SEQMIX_OK;
}

static seqmix_status
run_piece (struct router *router, int64_t start, int64_t length)
{
  struct smx_call *call = router->call;
  struct smx_args args;
  struct smx_call piece = smx_piece_of (call, start, length, &args);
  piece.step = smx_is_step (router->context, &piece);
  for (int i = 0; i < router->state_count; i++)
    {
      struct state *state = &router->states[i];
      seqmix_tensor before = state->latest;
      if (!smx_present (&before))
        state->latest = state->unused;
      else if (!piece.step)
        {
          state->latest = state->spare;
          state->spare = before;
        }
      *smx_tensor_in (&args, state->spec) = before;
      *smx_tensor_in (&args, smx_other_side (state->spec)) = state->latest;
    }
  SMX_TRY (smx_run_in_stretches (router->context, &piece));
  call->path = piece.path;
  call->scratch.largest = piece.scratch.largest;
  router->peak = smx_max (router->peak, piece.scratch.used);
  return SEQMIX_OK;
}

/* Whether any sequence may want a snapshot after token T.  */
static bool
is_marked (const struct router *router, int64_t t)
{
  const seqmix_tensor *snapshots = &router->routes->snapshots;
  if (snapshots->memory != SEQMIX_HOST)
    return true;
  for (int64_t b = 0; b < snapshots->shape[0]; b++)
    if (smx_index_at (snapshots, b, t) != SEQMIX_SKIP)
      return true;
  return false;
}

static seqmix_status
run_on_copies (struct router *router)
{
  const seqmix_tensor *snapshots = &router->routes->snapshots;
  int64_t T = router->call->sizes.T, start = 0;
  router->column = take_room (router, snapshots, router->call->sizes.B);
  SMX_TRY (gather_states (router));
  for (int64_t t = 0; smx_present (snapshots) && t < T; t++)
    {
      if (!is_marked (router, t))
        continue;
      seqmix_tensor column = smx_slice (*snapshots, 1, t, 1);
      column.rank = 1;
      SMX_TRY (run_piece (router, start, t + 1 - start));
      SMX_TRY (send (router, &column, &router->column));
      SMX_TRY (scatter_states (router, column));
      start = t + 1;
    }
  if (start < T)
    SMX_TRY (run_piece (router, start, T - start));
  return scatter_states (router, router->indices);
}

static seqmix_status
mask_outputs (const struct router *router)
{
  struct smx_call *call = router->call;
  struct smx_move mask = { .kind = SMX_MASK,
                           .indices = router->indices,
                           .offsets = call->device_offsets,
                           .slots = router->routes->slots };
  if (call->offsets)
    {
      int64_t count = call->sizes.S + 1;
      mask.offsets
          = smx_dense (call->offsets, SEQMIX_HOST, SEQMIX_I64, 1, &count);
      seqmix_tensor room = take_room (router, &mask.offsets, count);
      SMX_TRY (send (router, &mask.offsets, &room));
    }
  for (size_t i = 0; i < call->op->tensor_count; i++)
    if (call->op->tensors[i].role == SMX_OUTPUT)
      {
        mask.rows = *smx_tensor_in (call->args, &call->op->tensors[i]);
        SMX_TRY (move (router, mask));
      }
  return SEQMIX_OK;
}

static bool
may_lack_slots (const seqmix_tensor *indices)
{
  for (int64_t s = 0; indices->memory == SEQMIX_HOST && s < indices->shape[0];
       s++)
    if (smx_offset_at (indices, s) == SEQMIX_SKIP)
      return true;
  return smx_present (indices) && indices->memory != SEQMIX_HOST;
}

/* The backend's step finds the slots itself.  */
static seqmix_status
run_in_place (const struct router *router)
{
  struct smx_call *call = router->call;
  seqmix_tensor snapshots = router->routes->snapshots, room = { 0 };
  if (smx_needs_staging (router->context, &snapshots))
    room = smx_take (&call->scratch, SEQMIX_I64, 2, snapshots.shape);
  SMX_TRY (send (router, &snapshots, &room));
  call->indices = smx_simplified (router->indices);
  call->snapshots = smx_simplified (snapshots);
  return router->context->device->backend->run (router->context->device, call);
}

seqmix_status
smx_run_routed (seqmix_context *context, struct smx_call *call,
                const struct smx_routes *routes, bool masks)
{
  bool copies = smx_copies_states (context, call, routes);
  if (!copies && !smx_present (&routes->indices))
    return smx_run_in_stretches (context, call);
  struct router router = { context, call, routes, .indices = routes->indices };
  seqmix_tensor room = take_room (&router, &routes->indices, call->sizes.S);
  SMX_TRY (send (&router, &router.indices, &room));
  SMX_TRY (copies ? run_on_copies (&router) : run_in_place (&router));
  if (masks && may_lack_slots (&routes->indices))
    SMX_TRY (mask_outputs (&router));
  call->scratch.used = smx_max (call->scratch.used, router.peak);
  return SEQMIX_OK;
}
