/* A scan's work-group walks its whole sequence, and a driver's watchdog ends a
   kernel that takes too long.  So for such a device a long sequence is run in
   stretches, which hand on its states.  Backward first runs forward to the
   start of each stretch, and then takes them last first.  */

#include "core/calls/routes.h"

/* Of each of the operator's states, in the order of its table.  */
struct states
{
  seqmix_tensor of[SMX_MOST_STATES];
};

/* COUNT sequences from FIRST, which lie in the tokens [START, END).  Either
   one is long and the others are empty, or none is long, or the call is not
   packed.  */
struct group
{
  int64_t first, count, start, end;
  int64_t stretch; /* its tokens, but for the last */
};

struct walk
{
  seqmix_context *context;
  struct smx_call *call;
  struct group group;
  bool has_sums; /* the parameters' gradients have been written once */
  int64_t peak;  /* of the scratch */
};

/* A stretch's call.  */
struct piece
{
  struct smx_call call;
  struct smx_args args, grads;
};

static bool
is_long (const struct walk *walk, int64_t s)
{
  return smx_sequence_of (walk->call, s).length
         > walk->context->device->longest_stretch;
}

static struct group
group_from (const struct walk *walk, int64_t first)
{
  const struct smx_call *call = walk->call;
  int64_t most = walk->context->device->longest_stretch;
  if (!call->offsets)
    return (struct group){ 0, call->sizes.S, 0, call->sizes.T, most };
  const int64_t *offsets = call->offsets;
  int64_t next = first;
  while (offsets[next + 1] == offsets[first])
    next++;
  bool has_long = is_long (walk, next++);
  while (next < call->sizes.S
         && (has_long ? offsets[next + 1] == offsets[next]
                      : !is_long (walk, next)))
    next++;
  return (struct group){ first, next - first, offsets[first], offsets[next],
                         has_long ? most : offsets[next] - offsets[first] };
}

static void
narrow (const struct walk *walk, void *to, const void *from, int64_t start,
        int64_t length)
{
  const struct smx_operator *op = walk->call->op;
  memcpy (to, from, op->args_size);
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      seqmix_tensor *tensor = smx_tensor_in (to, &op->tensors[i]);
      if (smx_is_state (&op->tensors[i]))
        *tensor = smx_slice (*tensor, 0, walk->group.first, walk->group.count);
      else if (smx_is_per_token (&op->tensors[i]))
        *tensor = smx_slice (*tensor, 1, start, length);
      *tensor = smx_simplified (*tensor);
    }
}

/* Stretch INDEX of the group, as yet with the caller's states.  */
static void
begin_piece (const struct walk *walk, int64_t index, struct piece *piece)
{
  const struct smx_call *whole = walk->call;
  const struct group *group = &walk->group;
  int64_t start = group->start + index * group->stretch;
  int64_t length = smx_min (group->stretch, group->end - start);
  piece->call = *whole;
  piece->call.args = &piece->args;
  piece->call.sizes.T = length;
  piece->call.sizes.S = group->count;
  narrow (walk, &piece->args, whole->args, start, length);
  if (whole->grads)
    {
      piece->call.grads = &piece->grads;
      narrow (walk, &piece->grads, whole->grads, start, length);
    }
  if (!whole->offsets)
    return;
  int64_t *offsets = walk->context->window.data;
  for (int64_t s = 0; s <= group->count; s++)
    offsets[s] = smx_min (
        smx_max (whole->offsets[group->first + s] - start, 0), length);
  piece->call.offsets = offsets;
}

static seqmix_status
run_piece (struct walk *walk, struct smx_call *piece)
{
  struct smx_device *device = walk->context->device;
  piece->step = smx_is_step (walk->context, piece);
  SMX_TRY (device->backend->run (device, piece));
  walk->call->path = piece->step ? walk->call->path : piece->path;
  walk->call->scratch.largest = piece->scratch.largest;
  walk->peak = smx_max (walk->peak, piece->scratch.used);
  return SEQMIX_OK;
}

/* Room for the group's states, so many TIMES over.  */
static struct states
take_states (const struct walk *walk, int64_t times)
{
  struct smx_call sized = *walk->call;
  struct states states = { 0 };
  sized.sizes.S = walk->group.count * times;
  for (size_t i = 0, count = 0; i < sized.op->tensor_count; i++)
    if (sized.op->tensors[i].role == SMX_STATE_IN)
      states.of[count++] = smx_take_for_row (&sized, &sized.op->tensors[i]);
  walk->call->scratch = sized.scratch;
  return states;
}

/* Gives the rows of ARGS that have ROLE copy INDEX of STATES.  */
static void
put_states (const struct walk *walk, void *args, enum smx_role role,
            const struct states *states, int64_t index)
{
  const struct smx_operator *op = walk->call->op;
  int64_t rows = walk->group.count;
  for (size_t i = 0, count = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == role)
      *smx_tensor_in (args, &op->tensors[i]) = smx_simplified (
          smx_slice (states->of[count++], 0, index * rows, rows));
}

static seqmix_status
walk_forward (struct walk *walk, int64_t stretches)
{
  struct states carried = take_states (walk, smx_min (stretches - 1, 2));
  for (int64_t i = 0; i < stretches; i++)
    {
      struct piece piece;
      begin_piece (walk, i, &piece);
      if (i > 0)
        put_states (walk, &piece.args, SMX_STATE_IN, &carried, (i - 1) % 2);
      if (i < stretches - 1)
        put_states (walk, &piece.args, SMX_STATE_OUT, &carried, i % 2);
      SMX_TRY (run_piece (walk, &piece.call));
    }
  return SEQMIX_OK;
}

/* Runs stretch INDEX forward, only for its states.  */
static seqmix_status
save_states (struct walk *walk, const struct states *saved, int64_t index)
{
  const struct smx_operator *op = walk->call->op;
  struct piece piece;
  begin_piece (walk, index, &piece);
  piece.call.grads = NULL;
  put_states (walk, &piece.args, SMX_STATE_OUT, saved, index);
  if (index > 0)
    put_states (walk, &piece.args, SMX_STATE_IN, saved, index - 1);
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_OUTPUT)
      *smx_tensor_in (&piece.args, &op->tensors[i])
          = smx_take_for_row (&piece.call, &op->tensors[i]);
  return run_piece (walk, &piece.call);
}

/* The first piece writes the parameters' gradients, and the others add.  */
static seqmix_status
run_backward_piece (struct walk *walk, struct piece *piece)
{
  const struct smx_operator *op = walk->call->op;
  bool adds = walk->has_sums;
  walk->has_sums = true;
  for (size_t i = 0; adds && i < op->tensor_count; i++)
    {
      seqmix_tensor *term = smx_tensor_in (&piece->grads, &op->tensors[i]);
      if (smx_is_shared (&op->tensors[i]) && smx_present (term))
        *term = smx_simplified (smx_take (&piece->call.scratch, term->dtype,
                                          term->rank, term->shape));
    }
  SMX_TRY (run_piece (walk, &piece->call));
  for (size_t i = 0; adds && !piece->call.measuring && i < op->tensor_count;
       i++)
    {
      const seqmix_tensor *term
          = smx_tensor_in (&piece->grads, &op->tensors[i]);
      if (smx_is_shared (&op->tensors[i]) && smx_present (term))
        SMX_TRY (smx_add (walk->context,
                          smx_tensor_in (walk->call->grads, &op->tensors[i]),
                          term));
    }
  return SEQMIX_OK;
}

static seqmix_status
walk_backward (struct walk *walk, int64_t stretches)
{
  struct states saved = take_states (walk, stretches - 1);
  struct states gradients = take_states (walk, smx_min (stretches - 1, 2));
  for (int64_t i = 0; i < stretches - 1; i++)
    SMX_TRY (save_states (walk, &saved, i));
  for (int64_t i = stretches - 1; i >= 0; i--)
    {
      struct piece piece;
      begin_piece (walk, i, &piece);
      if (i < stretches - 1)
        put_states (walk, &piece.grads, SMX_STATE_OUT, &gradients, i % 2);
      if (i > 0)
        {
          put_states (walk, &piece.args, SMX_STATE_IN, &saved, i - 1);
          put_states (walk, &piece.grads, SMX_STATE_IN, &gradients,
                      (i - 1) % 2);
        }
      SMX_TRY (run_backward_piece (walk, &piece));
    }
  return SEQMIX_OK;
}

/* Offsets in the device's memory cannot be seen without a wait.  A call whose
   staged tensors alone pass the memory is about to be refused.  */
static bool
needs_stretches (const struct walk *walk)
{
  const struct smx_call *call = walk->call;
  if (!smx_slots_row (call->op) || smx_present (&call->device_offsets)
      || call->scratch.used > walk->context->device->memory_bytes)
    return false;
  for (int64_t s = 0; s < (call->offsets ? call->sizes.S : 1); s++)
    if (is_long (walk, s))
      return true;
  return false;
}

seqmix_status
smx_run_in_stretches (seqmix_context *context, struct smx_call *call)
{
  struct smx_device *device = context->device;
  struct walk walk = { .context = context, .call = call };
  if (!device->longest_stretch || !needs_stretches (&walk))
    return device->backend->run (device, call);
  if (call->offsets)
    SMX_TRY (
        smx_host_reserve (context, &context->window,
                          smx_product (call->sizes.S + 1, sizeof (int64_t))));
  int64_t used = call->scratch.used;
  for (int64_t s = 0; s < call->sizes.S; s += walk.group.count)
    {
      walk.group = group_from (&walk, s);
      int64_t stretches = smx_ceil_div (walk.group.end - walk.group.start,
                                        walk.group.stretch);
      SMX_TRY (
          (call->grads ? walk_backward : walk_forward) (&walk, stretches));
      call->scratch.used = used;
    }
  call->scratch.used = walk.peak;
  return SEQMIX_OK;
}
