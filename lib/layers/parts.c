/* Cuts a module's forward call into parts.  */

#include "layers/parts.h"

#include <inttypes.h>

enum
{
  /* A stretch is a multiple of every kernel's chunk.  */
  GRAIN = 64,
  /* With this many tokens, what does not grow with them is negligible.  */
  PROBED_TOKENS = 1 << 20,
  /* Skipped sequences are dropped if they are more than one in so many.  */
  DROPPED_SHARE = 16
};

/* A GPU needs more work at a time.  */
static int64_t
allowed_bytes (const seqmix_context *context)
{
  int64_t chosen = context->device->options.activation_bytes;
  return chosen ? chosen : (int64_t)(context->info.is_gpu ? 1024 : 128) << 20;
}

/* It does not depend on the batch, which must not choose a sequence's cuts. */
static seqmix_status
count_token_bytes (struct smx_pass probe, const struct smx_request *request,
                   int64_t *bytes)
{
  const struct smx_plan *plan = probe.plan;
  bool has_y = smx_present (&request->args.y) && !request->args.last_only;
  probe.batch = (struct smx_batch){ .B = 1, .T = PROBED_TOKENS, .S = 1 };
  probe.last_only = false;
  probe.kept.scratch.buffer_bytes = probe.temporary.scratch.buffer_bytes
      = SMX_TOO_MUCH;
  seqmix_tensor x
      = smx_take_rows (&probe, &probe.temporary, plan->dtype,
                       smx_takes_tokens (plan) ? 1 : smx_inputs_of (plan));
  seqmix_tensor y = { 0 };
  if (has_y)
    y = smx_take_rows (&probe, &probe.temporary, plan->wide,
                       smx_outputs_of (plan));
  SMX_TRY (smx_network_forward (&probe, x, y));
  *bytes = (probe.kept.peak + probe.temporary.peak) / PROBED_TOKENS;
  return SEQMIX_OK;
}

/* An operator may work on two copies of a layer's states.  */
static int64_t
sequence_bytes (const struct smx_plan *plan)
{
  int64_t largest = 0;
  for (int64_t i = 0; i < plan->states.count; i++)
    largest = smx_max (largest, smx_entry_elements (&plan->states.entries[i]));
  return 2 * largest * smx_dtype_size (plan->wide);
}

/* A segment that runs whole has a copy of all its sequences' states.  One in
   parts has it only of those at its ends.  */
static bool
has_too_many_sequences (const struct smx_plan *plan,
                        const struct smx_request *request, int64_t allowed)
{
  const struct smx_batch *batch = &request->batch;
  if (!request->chain)
    return batch->S > request->most_sequences;
  int64_t elements = plan->states.elements + plan->states.narrow_elements;
  int64_t bytes = smx_product (elements, smx_dtype_size (plan->wide));
  return smx_present (&batch->offsets)
         && smx_product (batch->S - 1, bytes) > allowed;
}

static seqmix_status
choose_limits (const struct smx_pass *pass, struct smx_request *request)
{
  seqmix_context *context = pass->context;
  const struct smx_batch *batch = &request->batch;
  bool packed = smx_present (&batch->offsets);
  bool is_step = batch->T == 1 && !packed;
  bool apart = context->device->options.batch_invariant && !is_step;
  int64_t allowed = allowed_bytes (context), token_bytes = 1;
  if (request->tape || batch->B == 0 || batch->T == 0
      || (!apart && batch->B * batch->T <= GRAIN && batch->S <= GRAIN))
    return SEQMIX_OK;
  SMX_TRY (count_token_bytes (*pass, request, &token_bytes));
  request->most_tokens = smx_max (allowed / token_bytes / GRAIN, 1) * GRAIN;
  request->most_sequences
      = is_step && !smx_present (&batch->snapshots) ? request->most_tokens
        : apart
            ? 1
            : smx_max (allowed / smx_max (sequence_bytes (pass->plan), 1), 1);
  if (!apart && batch->B * batch->T <= request->most_tokens
      && !has_too_many_sequences (pass->plan, request, allowed))
    request->most_tokens = request->most_sequences = 0;
  return SEQMIX_OK;
}

/* On a device, the copies would cost more than they save.  They would also
   leave dropout's counters behind.  */
static bool
gains_by_dropping (const seqmix_context *context,
                   const struct smx_batch *batch)
{
  if (!smx_present (&batch->indices) || smx_present (&batch->offsets)
      || smx_present (&batch->snapshots) || batch->dropout.seed
      || context->device->backend->memory != SEQMIX_HOST)
    return false;
  int64_t skipped = 0;
  for (int64_t s = 0; s < batch->S; s++)
    skipped += smx_offset_at (&batch->indices, s) == SEQMIX_SKIP;
  return skipped * DROPPED_SHARE > batch->S;
}

/* A window works on the states of all the sequences, and without a state_out
   it must carry them too.  */
static int64_t
window_state_bytes (const struct smx_plan *plan,
                    const struct smx_request *request)
{
  int64_t carried = request->args.state_out
                        ? 0
                        : plan->states.elements + plan->states.narrow_elements;
  return smx_product (request->batch.S,
                      sequence_bytes (plan)
                          + carried * smx_dtype_size (plan->wide));
}

/* The cuts follow from the offsets.  Waiting for them costs little beside a
   call of several parts, but a graph cannot, and takes windows.  */
static seqmix_status
fetch_offsets (const struct smx_pass *pass, struct smx_request *request)
{
  seqmix_context *context = pass->context;
  struct smx_batch *batch = &request->batch;
  if (!smx_present (&batch->offsets) || batch->offsets.memory == SEQMIX_HOST)
    return SEQMIX_OK;
  int64_t needed = window_state_bytes (pass->plan, request);
  if (context->device->backend->capturing && !request->chain
      && needed <= allowed_bytes (context))
    request->graph_offsets = batch->offsets;
  if (!smx_capturing (context))
    return smx_fetch_offsets (context, &batch->offsets, batch->T,
                              &context->fetched);
  request->in_windows = true;
  return smx_present (&request->graph_offsets)
             ? SEQMIX_OK
             : smx_fail (
                 context, SEQMIX_ERROR_UNSUPPORTED,
                 "with offsets in the device's memory, a graph works on "
                 "the states of all %" PRId64 " sequences at once, which "
                 "needs an activation_bytes of %" PRId64,
                 batch->S, needed);
}

seqmix_status
smx_choose_parts (const struct smx_pass *pass, struct smx_request *request)
{
  seqmix_context *context = pass->context;
  const struct smx_batch *batch = &request->batch;
  SMX_TRY (choose_limits (pass, request));
  if (request->most_tokens)
    SMX_TRY (fetch_offsets (pass, request));
  request->drops_skipped = gains_by_dropping (context, batch);
  int64_t sequences = request->most_tokens
                          ? smx_min (batch->S, request->most_sequences)
                          : batch->S;
  int64_t entries = request->drops_skipped ? 3 * sequences
                    : request->most_tokens && smx_present (&batch->offsets)
                        ? sequences + 1
                        : 0;
  return entries ? smx_host_reserve (context, &context->part_indices,
                                     entries * (int64_t)sizeof (int64_t))
                 : SEQMIX_OK;
}

/* The tokens before sequence S, as if all were packed.  */
static int64_t
tokens_before (const struct smx_batch *batch, int64_t s)
{
  return smx_present (&batch->offsets) ? smx_offset_at (&batch->offsets, s)
                                       : s * batch->T;
}

static int64_t
count_sequences (const struct smx_request *request, int64_t first)
{
  const struct smx_batch *batch = &request->batch;
  int64_t most = smx_min (batch->S - first, request->most_sequences);
  if (!smx_present (&batch->offsets))
    return smx_max (smx_min (request->most_tokens / batch->T, most), 1);
  int64_t count = 1, start = tokens_before (batch, first);
  while (count < most
         && tokens_before (batch, first + count + 1) - start
                <= request->most_tokens)
    count++;
  return count;
}

/* Of a TENSOR [B,T,...], which may be absent.  START counts from the part's
   first sequence.  */
static seqmix_tensor
tokens_in (const struct smx_request *request, const struct smx_part *part,
           int64_t start, seqmix_tensor tensor)
{
  if (!smx_present (&tensor))
    return tensor;
  if (smx_present (&request->batch.offsets))
    start += tokens_before (&request->batch, part->first);
  else
    tensor = smx_slice (tensor, 0, part->first, part->batch.B);
  return smx_slice (tensor, 1, start, part->batch.T);
}

static struct smx_states
states_in (const struct smx_part *part, const seqmix_state *state)
{
  struct smx_states states = smx_states_of (state);
  if (state && !smx_present (&part->batch.indices))
    {
      states.first = part->first;
      states.count = part->batch.S;
    }
  return states;
}

/* PART has its sizes and its first sequence.  */
static void
narrow_tensors (const struct smx_request *request, struct smx_part *part,
                int64_t start)
{
  const seqmix_module_args *args = &request->args;
  struct smx_batch *batch = &part->batch;
  part->x = tokens_in (request, part, start, args->x);
  part->stream = tokens_in (request, part, start, request->stream);
  batch->snapshots = tokens_in (request, part, start, batch->snapshots);
  batch->dropout.counters
      = tokens_in (request, part, start, batch->dropout.counters);
  batch->dropout.first = tokens_before (&request->batch, part->first) + start;
  if (smx_present (&batch->indices))
    batch->indices = smx_slice (batch->indices, 0, part->first, batch->S);
  part->y = !args->last_only ? tokens_in (request, part, start, args->y)
            : part->ends && smx_present (&args->y)
                ? smx_slice (args->y, 0, part->first, batch->S)
                : (seqmix_tensor){ 0 };
  part->in = states_in (part, args->state_in);
  part->out = states_in (part, args->state_out);
}

static void
renumber_offsets (seqmix_context *context, const struct smx_batch *whole,
                  struct smx_part *part)
{
  int64_t *offsets = context->part_indices.data, count = part->batch.S + 1;
  for (int64_t i = 0; i < count; i++)
    offsets[i] = tokens_before (whole, part->first + i)
                 - tokens_before (whole, part->first);
  part->batch.offsets
      = smx_dense (offsets, SEQMIX_HOST, SEQMIX_I64, 1, &count);
  part->batch.B = 1;
  part->batch.T = offsets[count - 1];
}

bool
smx_next_part (seqmix_context *context, const struct smx_request *request,
               struct smx_part *part)
{
  const struct smx_batch *whole = &request->batch;
  int64_t start = part->ends ? 0 : part->next_token;
  part->first += part->ends ? part->batch.S : 0;
  if (part->first >= whole->S)
    return false;
  part->batch = *whole;
  part->starts = start == 0;
  part->ends = true;
  if (request->most_tokens)
    {
      int64_t left = tokens_before (whole, part->first + 1)
                     - tokens_before (whole, part->first) - start;
      int64_t rows = request->chain ? whole->B : 1;
      int64_t longest = smx_max (request->most_tokens / rows, 1);
      part->batch.B = part->batch.S
          = start || rows > 1 ? rows : count_sequences (request, part->first);
      part->batch.T = smx_min (left, longest);
      part->batch.offsets = (seqmix_tensor){ 0 };
      part->ends = left <= longest;
      part->next_token = start + part->batch.T;
      if (part->batch.S > 1 && smx_present (&whole->offsets))
        renumber_offsets (context, whole, part);
      narrow_tensors (request, part, start);
      return true;
    }
  part->x = request->args.x;
  part->y = request->args.y;
  part->in = smx_states_of (request->args.state_in);
  part->out = smx_states_of (request->args.state_out);
  return true;
}

struct smx_selection
smx_select_unskipped (seqmix_context *context, const struct smx_batch *batch)
{
  int64_t S = batch->S, count = 0;
  int64_t *rows = context->part_indices.data;
  int64_t *slots = rows + S, *places = slots + S;
  for (int64_t s = 0; s < S; s++)
    {
      rows[count] = s;
      slots[count] = smx_offset_at (&batch->indices, s);
      places[s] = slots[count] == SEQMIX_SKIP ? SEQMIX_SKIP : count++;
    }
  return (struct smx_selection){
    smx_dense (rows, SEQMIX_HOST, SEQMIX_I64, 1, &count),
    smx_dense (slots, SEQMIX_HOST, SEQMIX_I64, 1, &count),
    smx_dense (places, SEQMIX_HOST, SEQMIX_I64, 1, &S)
  };
}
