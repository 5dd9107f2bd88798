/* Runs of a segment's operator that are only for its states.  */

#include "segments/segment.h"

/* A convolution's history meets only the tokens at one end.  */
static void
drop_far_tokens (struct smx_segment *segment)
{
  int64_t near = segment->sizes.M, T = segment->sizes.T;
  if (segment->op->id != SMX_CONV || T <= near)
    return;
  smx_narrow_segment (segment, segment->backward ? 0 : T - near, near);
}

/* Backends may write the output, so it needs room, though it is not wanted. */
static seqmix_status
take_output (struct smx_segment *segment, seqmix_tensor *zeros)
{
  seqmix_context *context = segment->context;
  const struct smx_tensor_spec *output = segment->op->tensors;
  while (output->role != SMX_OUTPUT)
    output++;
  struct smx_call call = { .dtype = segment->dtype,
                           .sizes = segment->sizes,
                           .scratch = smx_counting_scratch (context->device) };
  for (int i = 0; i < (zeros ? 2 : 1); i++)
    smx_take_for_row (&call, output);
  SMX_TRY (smx_arena_reserve (context, &context->probe_space,
                              call.scratch.used, &call.scratch));
  *smx_tensor_in (&segment->args, output) = smx_take_for_row (&call, output);
  if (!zeros)
    return SEQMIX_OK;
  *zeros = smx_take_for_row (&call, output);
  return smx_copy (context, zeros, &(seqmix_tensor){ 0 });
}

/* Clears all that a run would write.  */
static void
drop_results (struct smx_segment *segment)
{
  const struct smx_operator *op = segment->op;
  for (size_t i = 0; i < op->tensor_count; i++)
    *smx_tensor_in (smx_is_output (&op->tensors[i]) ? &segment->args
                                                    : &segment->grads,
                    &op->tensors[i])
        = (seqmix_tensor){ 0 };
}

static seqmix_status
run (const struct smx_segment *segment)
{
  return smx_run_for_states (segment->context, segment->op, &segment->args,
                             segment->backward ? &segment->grads : NULL);
}

seqmix_status
smx_prepare_probe (struct smx_probe *probe, const struct smx_round *round,
                   seqmix_tensor *zeros)
{
  struct smx_segment *segment = &probe->segment;
  const struct smx_round later = { .count = round->first };
  struct smx_host_states sets[2];
  SMX_TRY (smx_take_host_states (segment, round, &segment->context->probed,
                                 sets, 2));
  probe->in = sets[0];
  probe->out = sets[1];
  drop_results (segment);
  smx_bind_states (segment, &later, &segment->args, SMX_STATE_IN, NULL);
  smx_bind_states (segment, round, &segment->args, SMX_STATE_IN, &probe->in);
  smx_bind_states (segment, round, &segment->args, SMX_STATE_OUT, &probe->out);
  return take_output (segment, zeros);
}

seqmix_status
smx_run_probe (const struct smx_probe *probe)
{
  return run (&probe->segment);
}

seqmix_status
smx_run_from_zero (const struct smx_segment *segment,
                   const struct smx_round *round,
                   const struct smx_summary *summary)
{
  struct smx_probe probe = { .segment = *segment };
  drop_far_tokens (&probe.segment);
  SMX_TRY (smx_prepare_probe (&probe, round, NULL));
  smx_bind_states (segment, round, &probe.segment.args, SMX_STATE_IN,
                   &summary->from_zero);
  smx_bind_states (segment, round, &probe.segment.args, SMX_STATE_OUT,
                   &summary->from_zero);
  return smx_run_probe (&probe);
}

seqmix_status
smx_find_far_states (const struct smx_segment *segment,
                     const struct smx_round *round,
                     const struct smx_host_states *states)
{
  if (segment->sizes.T == 0)
    return segment->backward ? smx_read_states (
               segment, round, &segment->grads, SMX_STATE_OUT, states)
                             : smx_read_states (segment, round, &segment->args,
                                                SMX_STATE_IN, states);
  struct smx_segment part = *segment;
  drop_results (&part);
  drop_far_tokens (&part);
  if (part.sizes.T < segment->sizes.T)
    smx_bind_states (&part, round, &part.grads, SMX_STATE_OUT, NULL);
  if (part.backward)
    smx_bind_states (&part, round, &part.grads, SMX_STATE_IN, states);
  else
    {
      smx_bind_states (&part, round, &part.args, SMX_STATE_OUT, states);
      SMX_TRY (take_output (&part, NULL));
    }
  return run (&part);
}

seqmix_status
smx_run_earlier_rounds (const struct smx_segment *segment,
                        const struct smx_round *round)
{
  const struct smx_round *each;
  for (int i = 0; (each = smx_round_of (segment->op, i)) != round; i++)
    {
      const struct smx_round later = { .count = each->first };
      struct smx_segment own = *segment;
      struct smx_host_states last;
      for (int j = 0; j < each->count; j++)
        last.of[j] = *smx_state_of (own.op, &own.args, each->first + j,
                                    SMX_STATE_OUT);
      smx_bind_states (&own, &later, &own.args, SMX_STATE_IN, NULL);
      SMX_TRY (smx_find_far_states (&own, each, &last));
    }
  return SEQMIX_OK;
}
