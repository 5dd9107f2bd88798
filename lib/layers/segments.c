#include "layers/segments.h"

#include <stdlib.h>

#include "layers/staging.h"

static seqmix_status
check_forward (seqmix_context *context, const struct smx_request *request)
{
  const struct smx_batch *batch = &request->batch;
  if (smx_present (&batch->indices) || smx_present (&batch->snapshots)
      || request->args.last_only)
    return SMX_REFUSE (context, "a segment takes none of state_indices, "
                                "snapshot_indices and last_only");
  if (context->device->options.batch_invariant)
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "a segment cannot be batch_invariant");
  if (batch->dropout.seed && !smx_present (&batch->dropout.counters)
      && batch->B * batch->T > 0)
    return SMX_REFUSE (context, "a segment's dropout needs dropout_counters, "
                                "or all segments would repeat one mask");
  return smx_check_segment_offsets (context, &batch->offsets);
}

seqmix_status
smx_join_chain (seqmix_context *context, const seqmix_neighbors *neighbors,
                seqmix_tape *tape, struct smx_request *request,
                struct smx_chain *chain)
{
  *chain = (struct smx_chain){ .backward = request->backward };
  if (neighbors)
    SMX_TRY (smx_import_neighbors (context, neighbors, &chain->neighbors));
  bool has_previous = chain->neighbors.has_previous;
  bool has_next = chain->neighbors.has_next;
  if (request->backward)
    {
      chain->recorded = request->tape->summaries;
      if (chain->recorded.has_previous != has_previous
          || chain->recorded.has_next != has_next)
        return SMX_REFUSE (context, "tape was recorded with other neighbors");
    }
  else if (has_previous || has_next)
    SMX_TRY (check_forward (context, request));
  if (tape)
    {
      chain->recording = &tape->summaries;
      *chain->recording = (struct smx_summaries){ tape->summaries.buffer, 0,
                                                  has_previous, has_next };
    }
  if (has_previous || has_next)
    {
      request->chain = chain;
      request->has_state = true;
    }
  return SEQMIX_OK;
}

seqmix_status
smx_own_states (struct smx_pass *pass, struct smx_states *states)
{
  if (!pass->chain)
    return SEQMIX_OK;
  struct smx_states given = *states;
  *states = smx_take_states (pass, &pass->temporary, pass->batch.S);
  return pass->phase == SMX_RUNNING
             ? smx_copy_states (pass->context, pass->plan, states, &given)
             : SEQMIX_OK;
}

/* Makes room for BYTES more, and keeps what is there.  */
static seqmix_status
grow (seqmix_context *context, struct smx_summaries *summaries, int64_t bytes)
{
  struct smx_host_buffer old = summaries->buffer, larger = { 0 };
  if (bytes <= old.bytes - summaries->bytes)
    return SEQMIX_OK;
  SMX_TRY (smx_host_reserve (context, &larger,
                             smx_min (bytes, SMX_TOO_MUCH) + 2 * old.bytes));
  if (old.data)
    memcpy (larger.data, old.data, (size_t)summaries->bytes);
  free (old.data);
  summaries->buffer = larger;
  return SEQMIX_OK;
}

static seqmix_status
find_summary (struct smx_chain *chain, const struct smx_segment *segment,
              seqmix_tensor *summary)
{
  seqmix_context *context = segment->context;
  *summary = smx_dense (NULL, SEQMIX_HOST, smx_wide_dtype (segment->dtype), 1,
                        (int64_t[]){ smx_summary_size (segment) });
  int64_t bytes = smx_bytes (summary);
  if (chain->backward)
    {
      summary->handle = chain->recorded.buffer.data;
      summary->offset = chain->recorded.bytes -= bytes;
    }
  else if (chain->recording)
    {
      SMX_TRY (grow (context, chain->recording, bytes));
      summary->handle = chain->recording->buffer.data;
      summary->offset = chain->recording->bytes;
      chain->recording->bytes += bytes;
    }
  else
    {
      SMX_TRY (smx_host_reserve (context, &context->summary, bytes));
      summary->handle = context->summary.data;
    }
  return SEQMIX_OK;
}

static seqmix_status
visit_in_sweep (struct smx_pass *pass, const struct smx_operator *op,
                const void *args)
{
  struct smx_sweep *sweep = pass->sweep;
  struct smx_segment part;
  if (!smx_round_of (op, 0) || pass->phase != SMX_RUNNING
      || sweep->passed++ < sweep->target)
    return SEQMIX_OK;
  sweep->passed = 0;
  pass->phase = SMX_COUNTING;
  SMX_TRY (smx_open_segment (pass->context, op, args, NULL, true, &part));
  SMX_TRY (smx_extend_summary (&part, sweep->round, sweep->summary));
  return smx_run_earlier_rounds (&part, sweep->round);
}

seqmix_status
smx_exchange_for (struct smx_pass *pass, const struct smx_operator *op,
                  const void *args, const void *grads)
{
  struct smx_chain *chain = pass->chain;
  if (pass->sweep)
    return visit_in_sweep (pass, op, args);
  /* What backward runs forward again has its first states already.  */
  if (!chain || !smx_round_of (op, 0) || chain->backward != (grads != NULL)
      || (pass->phase != SMX_RUNNING && pass->phase != SMX_RELAYING))
    return SEQMIX_OK;
  struct smx_segment segment;
  seqmix_tensor summary = { 0 };
  SMX_TRY (smx_open_segment (pass->context, op, args, grads, true, &segment));
  if (smx_is_crossed (&segment, &chain->neighbors))
    SMX_TRY (find_summary (chain, &segment, &summary));
  SMX_TRY (smx_exchange_states (&segment, &chain->neighbors, &summary,
                                chain->tokens));
  chain->exchanges++;
  return SEQMIX_OK;
}

seqmix_status
smx_relay_states (struct smx_pass *pass)
{
  if (!pass->chain || pass->batch.B == 0)
    return SEQMIX_OK;
  const struct smx_plan *plan = pass->plan;
  enum smx_phase phase = pass->phase;
  pass->phase = phase == SMX_RUNNING ? SMX_RELAYING : SMX_COUNTING;
  seqmix_tensor x = smx_take_rows (pass, &pass->temporary, plan->dtype,
                                   smx_inputs_of (plan));
  seqmix_tensor y = smx_take_rows (pass, &pass->temporary, plan->dtype,
                                   smx_outputs_of (plan));
  seqmix_status status = pass->chain->backward
                             ? smx_network_backward (pass, x, y, x)
                             : smx_network_forward (pass, x, y);
  pass->phase = phase;
  return status;
}
