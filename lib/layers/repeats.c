/* Remembers a state's recent decoding calls, and replays them.  */

#include "layers/repeats.h"

#include "core/context/backends.h"

enum
{
  MOST_TOKENS = 8, /* of a sequence */
  /* With more, the device's work hides the cost of queueing it.  */
  MOST_RECORDED_ROWS = 1024,
  /* A recording costs a few plain calls, so one that may not come back gets
     none.  */
  PLAIN_RUNS = 2
};

static void
describe_tensor (int64_t **next, const seqmix_tensor *tensor)
{
  const int64_t words[] = { tensor->memory, tensor->dtype, tensor->strides[0],
                            tensor->strides[1], tensor->strides[2] };
  *next = mempcpy (*next, words, sizeof words);
}

/* Memory that was freed and came back at the same address is as good.  */
static void
describe_states (int64_t **next, struct smx_states states)
{
  const int64_t words[]
      = { (intptr_t)states.values.first.handle,
          (intptr_t)states.matrices.first.handle, states.matrices.first.dtype,
          states.capacity, states.count };
  *next = mempcpy (*next, words, sizeof words);
}

static void
describe (int64_t key[SMX_REPEAT_KEY], const seqmix_context *context,
          const struct smx_request *request)
{
  const seqmix_module_args *args = &request->args;
  const int64_t words[]
      = { context->serial, request->module->serial, request->batch.B,
          request->batch.T, args->last_only };
  int64_t *next = mempcpy (key, words, sizeof words);
  describe_tensor (&next, &args->x);
  describe_tensor (&next, &args->y);
  describe_tensor (&next, &args->state_indices);
  describe_tensor (&next, &args->snapshot_indices);
  describe_states (&next, smx_states_of (args->state_in));
  describe_states (&next, smx_states_of (args->state_out));
}

static void
forget (const seqmix_state *state, struct smx_repeat *repeat)
{
  struct smx_device *device = state->held.owner->device;
  if (repeat->recording && !smx_driver_is_inherited (device))
    device->backend->forget (device, repeat->recording);
  *repeat = (struct smx_repeat){ 0 };
}

void
smx_forget_repeats (seqmix_state *state)
{
  for (int i = 0; i < SMX_REPEATS; i++)
    forget (state, &state->repeats[i]);
}

struct smx_repeat *
smx_find_repeat (const seqmix_context *context,
                 const struct smx_request *request)
{
  const struct smx_batch *batch = &request->batch;
  seqmix_state *state = request->args.state_out;
  bool records = context->device->backend->record
                 && batch->B * batch->T <= MOST_RECORDED_ROWS;
  /* Unless they are copied, the values of snapshot_indices shape the work.  */
  if (!state || request->tape || request->chain || request->most_tokens
      || request->drops_skipped || batch->T == 0 || batch->T > MOST_TOKENS
      || smx_present (&batch->offsets) || batch->dropout.seed
      || (smx_present (&batch->snapshots) && !records))
    return NULL;
  int64_t key[SMX_REPEAT_KEY];
  describe (key, context, request);
  struct smx_repeat *found = NULL, *oldest = state->repeats;
  for (struct smx_repeat *each = state->repeats;
       !found && each < state->repeats + SMX_REPEATS; each++)
    {
      found = memcmp (each->key, key, sizeof key) == 0 ? each : NULL;
      oldest = each->latest < oldest->latest ? each : oldest;
    }
  if (!found)
    {
      forget (state, found = oldest);
      memcpy (found->key, key, sizeof key);
      found->records = records;
    }
  found->latest = ++state->calls;
  return found;
}

/* Unlike the caller's graphs, a recording is dropped when the workspace moves,
   so that need not be kept for it.  */
static seqmix_status
record (struct smx_pass *pass, seqmix_status (*work) (void *), void *data)
{
  seqmix_context *context = pass->context;
  struct smx_device *device = context->device;
  bool in_graph = context->workspace.in_graph;
  seqmix_status status
      = device->backend->record (device, work, data, &pass->repeat->recording);
  context->workspace.in_graph = in_graph;
  pass->repeat->path = pass->path;
  return status;
}

seqmix_status
smx_run_or_replay (struct smx_pass *pass, seqmix_status (*work) (void *),
                   void *data)
{
  seqmix_context *context = pass->context;
  struct smx_device *device = context->device;
  struct smx_repeat *repeat = pass->repeat;
  if (!pass->copies_all || pass->phase != SMX_RUNNING
      || smx_capturing (context))
    return work (data);
  if (repeat->workspace_at != context->workspace.buffers[0]
      || repeat->module_space_at != context->module_space.buffers[0])
    {
      if (repeat->recording)
        device->backend->forget (device, repeat->recording);
      repeat->recording = NULL;
      repeat->runs = 0;
      repeat->workspace_at = context->workspace.buffers[0];
      repeat->module_space_at = context->module_space.buffers[0];
    }
  if (!repeat->recording && repeat->runs++ < PLAIN_RUNS)
    return work (data);
  if (!repeat->recording)
    SMX_TRY (record (pass, work, data));
  pass->path = repeat->path;
  return device->backend->replay (device, repeat->recording);
}
