/* A forward call, part by part: from the caller's checked tensors to the
   network, and back.  */

#include "layers/ends.h"
#include "layers/parts.h"
#include "layers/repeats.h"
#include "layers/segments.h"
#include "layers/staging.h"

/* What lies between the copies in and out.  */
struct body
{
  struct smx_pass *pass;
  seqmix_tensor x, y;
  struct smx_move mask; /* of y; its indices are absent if there is none */
};

static seqmix_status
run_body (void *data)
{
  const struct body *body = data;
  SMX_TRY (smx_network_forward (body->pass, body->x, body->y));
  return smx_present (&body->mask.indices)
             ? smx_pass_move (body->pass, &body->mask)
             : SEQMIX_OK;
}

static seqmix_status
copy_states (struct smx_pass *pass, const struct smx_states *to,
             const struct smx_states *from)
{
  return pass->phase == SMX_RUNNING
             ? smx_copy_states (pass->context, pass->plan, to, from)
             : SEQMIX_OK;
}

/* Without tokens the states pass through, and there is no last token.  */
static seqmix_status
pass_through (struct smx_pass *pass, const struct smx_part *part)
{
  pass->state_in = part->in;
  SMX_TRY (smx_relay_states (pass));
  if (smx_has_states (&part->out) && !smx_present (&part->batch.indices))
    SMX_TRY (copy_states (pass, &part->out, &part->in));
  if (!pass->last_only || !smx_present (&part->y))
    return SEQMIX_OK;
  struct smx_staged y = { .copy = smx_host_nans (&part->y) };
  return smx_copy_out (pass, y, &part->y);
}

static seqmix_status
stage_input (struct smx_pass *pass, const struct smx_part *part,
             seqmix_tensor *x)
{
  const struct smx_plan *plan = pass->plan;
  bool has_state = smx_has_states (&part->in);
  *x = part->x;
  if (!pass->taped)
    SMX_TRY (smx_stage_indices (pass, &pass->batch.dropout.counters));
  if (!pass->taped && smx_takes_tokens (plan))
    return smx_stage_indices (pass, x);
  struct smx_staged staged
      = pass->taped
            ? smx_take_taped_inputs (pass, has_state)
            : smx_stage_rows (pass, &pass->batch, x, smx_x_dtype (plan),
                              smx_inputs_of (plan));
  if (pass->taped && has_state)
    SMX_TRY (copy_states (pass, &pass->state_in, &part->in));
  if (smx_present (&part->batch.offsets))
    SMX_TRY (smx_pass_copy (pass, pass->batch.offsets, part->batch.offsets));
  if (pass->taped && smx_present (&part->batch.dropout.counters))
    SMX_TRY (smx_pass_copy (pass, pass->batch.dropout.counters,
                            part->batch.dropout.counters));
  *x = staged.rows;
  return smx_copy_in (pass, staged, &part->x);
}

/* PART has tokens.  The y of a sequence without a slot is masked by INDICES,
   which are in the device's memory.  */
static seqmix_status
run_part (struct smx_pass *pass, const struct smx_part *part,
          seqmix_tensor indices, int64_t slots)
{
  const struct smx_batch last = { .B = part->batch.S, .T = 1 };
  const struct smx_batch *outputs = pass->last_only ? &last : &part->batch;
  struct body body = { .pass = pass };
  struct smx_staged y = { 0 };
  pass->batch = part->batch;
  pass->state_in = part->in;
  pass->state_out = part->out;
  pass->stream = part->stream;
  SMX_TRY (stage_input (pass, part, &body.x));
  /* Operators cut a call only at the snapshots that they can see.  */
  if (pass->copies_all)
    SMX_TRY (smx_stage_indices (pass, &pass->batch.snapshots));
  if (smx_present (&part->y))
    {
      y = smx_stage_rows (pass, outputs, &part->y,
                          part->y.dtype == SEQMIX_F32
                              ? SEQMIX_F32
                              : (int)smx_y_dtype (pass->plan),
                          part->y.shape[2]);
      body.y = y.rows;
      body.mask = (struct smx_move){ .kind = SMX_MASK,
                                     .rows = smx_tokens_of (outputs, y.rows),
                                     .indices = indices,
                                     .offsets = outputs->offsets,
                                     .slots = slots };
    }
  if (smx_present (&body.mask.indices))
    SMX_TRY (smx_stage_indices (pass, &body.mask.offsets));
  SMX_TRY (smx_run_or_replay (pass, run_body, &body));
  return smx_copy_out (pass, y, &part->y);
}

static seqmix_status
gather_states (struct smx_pass *pass, const struct smx_states *to,
               const struct smx_states *from, seqmix_tensor indices)
{
  const struct smx_table *table = &pass->plan->states;
  for (int64_t i = 0; i < table->count; i++)
    SMX_TRY (smx_pass_move (
        pass,
        &(struct smx_move){ .kind = SMX_GATHER,
                            .table = smx_state_view (from, &table->entries[i]),
                            .rows = smx_state_view (to, &table->entries[i]),
                            .indices = indices }));
  return SEQMIX_OK;
}

/* The stretches of a sequence hand its state on in the caller's state_out, or
   without one, in a temporary.  Each part takes that first, so it stays put.
 */
static seqmix_status
link_stretch (struct smx_pass *pass, struct smx_part *part,
              const struct smx_states *carry)
{
  if (!smx_has_states (carry))
    {
      part->in = part->starts ? part->in : part->out;
      return SEQMIX_OK;
    }
  bool gathers = part->starts && smx_present (&part->batch.indices);
  if (gathers)
    SMX_TRY (gather_states (pass, carry, &part->in, part->batch.indices));
  part->batch.indices = (seqmix_tensor){ 0 };
  part->in = part->starts && !gathers ? part->in : *carry;
  part->out = *carry;
  return SEQMIX_OK;
}

static seqmix_status
forward_part (struct smx_pass *pass, struct smx_part part)
{
  bool is_stretch = !part.starts || !part.ends;
  struct smx_states carry = { 0 };
  int64_t slots = part.in.count;
  SMX_TRY (smx_own_states (pass, &part.in));
  if (part.batch.B == 0 || part.batch.T == 0)
    return pass_through (pass, &part);
  if (is_stretch && !smx_has_states (&part.out))
    carry = smx_take_states (pass, &pass->temporary, part.batch.S);
  SMX_TRY (smx_stage_indices (pass, &part.batch.indices));
  seqmix_tensor indices = part.batch.indices;
  if (is_stretch)
    SMX_TRY (link_stretch (pass, &part, &carry));
  return run_part (pass, &part, indices, slots);
}

/* Like TENSOR, which may be absent, but for COUNT sequences.  */
static seqmix_tensor
take_fewer (struct smx_pass *pass, seqmix_tensor tensor, int64_t count)
{
  tensor.shape[0] = count;
  return smx_present (&tensor) ? smx_take_dense (
             &pass->temporary, tensor.dtype, tensor.rank, tensor.shape)
                               : tensor;
}

static seqmix_status
forward_unskipped (struct smx_pass *pass, struct smx_part part)
{
  struct smx_selection chosen
      = smx_select_unskipped (pass->context, &part.batch);
  int64_t count = chosen.rows.shape[0];
  struct smx_move in = { .kind = SMX_GATHER,
                         .table = part.x,
                         .rows = take_fewer (pass, part.x, count),
                         .indices = chosen.rows };
  struct smx_move out = { .kind = SMX_GATHER,
                          .table = take_fewer (pass, part.y, count),
                          .rows = part.y,
                          .indices = chosen.places };
  part.x = in.rows;
  part.y = out.table;
  part.batch.B = part.batch.S = count;
  part.batch.indices = chosen.slots;
  SMX_TRY (smx_pass_move (pass, &in));
  if (count > 0)
    SMX_TRY (forward_part (pass, part));
  SMX_TRY (smx_pass_move (pass, &out));
  return smx_copy_out (pass, (struct smx_staged){ 0 }, &out.rows);
}

static seqmix_status
run_and_release (struct smx_pass *pass, struct smx_part part, bool drops)
{
  int64_t kept = pass->kept.scratch.used;
  int64_t temporary = pass->temporary.scratch.used;
  SMX_TRY (drops ? forward_unskipped (pass, part) : forward_part (pass, part));
  pass->kept.scratch.used = kept;
  pass->temporary.scratch.used = temporary;
  return SEQMIX_OK;
}

seqmix_status
smx_forward_part (struct smx_pass *pass, struct smx_part part)
{
  return run_and_release (pass, part, false);
}

seqmix_status
smx_forward (struct smx_pass *pass, const struct smx_request *request)
{
  if (request->chain && request->most_tokens)
    return smx_forward_blockwise (pass, request);
  if (request->in_windows)
    return smx_forward_windows (pass, request);
  for (struct smx_part part = { 0 };
       smx_next_part (pass->context, request, &part);)
    {
      bool drops = request->drops_skipped && part.starts && part.ends
                   && part.batch.T > 0;
      SMX_TRY (run_and_release (pass, part, drops));
    }
  return SEQMIX_OK;
}
