/* Passes states along a chain of segments, or their gradients back along it.

   A segment does its long work before it waits for its neighbour.  If the
   sequence that leaves also starts in it, that work gives the very states to
   send.  Otherwise it gives a summary, and the states that arrive go on as
   soon as that is applied to them.  */

#include "segments/segment.h"

enum
{
  PREVIOUS = -1,
  NEXT = 1
};

void
seqmix_neighbors_init (seqmix_neighbors *neighbors, size_t size)
{
  static const seqmix_neighbors defaults;
  smx_export_struct (neighbors, size, &defaults, sizeof defaults);
}

seqmix_status
smx_import_neighbors (seqmix_context *context, const seqmix_neighbors *callers,
                      seqmix_neighbors *ours)
{
  seqmix_neighbors_init (ours, sizeof *ours);
  SMX_TRY (
      smx_import_struct (context, "neighbors", ours, sizeof *ours, callers));
  if ((ours->has_previous | ours->has_next) & ~1)
    return SMX_REFUSE (context, "has_previous or has_next is neither 0 nor 1");
  if ((ours->has_previous || ours->has_next) && !(ours->send && ours->receive))
    return SMX_REFUSE (context, "neighbors needs both send and receive");
  return SEQMIX_OK;
}

bool
smx_is_crossed (const struct smx_segment *segment,
                const seqmix_neighbors *neighbors)
{
  return neighbors->has_previous && neighbors->has_next
         && (!smx_present (smx_offsets_of (segment)) || segment->sizes.S == 1);
}

/* The sequences at SIDE: all of them, unless they are packed.  */
static void
find_end (const struct smx_segment *whole, int side, struct smx_segment *end)
{
  const struct smx_operator *op = whole->op;
  const seqmix_tensor *offsets = smx_offsets_of (whole);
  *end = *whole;
  if (!smx_present (offsets))
    return;
  int64_t s = side == NEXT ? whole->sizes.S - 1 : 0;
  int64_t start = smx_offset_at (offsets, s);
  *smx_offsets_of (end) = (seqmix_tensor){ 0 };
  smx_narrow_segment (end, start, smx_offset_at (offsets, s + 1) - start);
  end->sizes.S = 1;
  for (size_t i = 0; i < 2 * op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i / 2];
      seqmix_tensor *tensor
          = smx_tensor_in (i % 2 ? &end->grads : &end->args, spec);
      if (smx_is_state (spec) && smx_present (tensor))
        *tensor = smx_slice (*tensor, 0, s, 1);
    }
}

struct exchange
{
  const seqmix_neighbors *neighbors;
  const seqmix_tensor *summary; /* null unless a sequence crosses */
  struct smx_token_source more;
  /* Forward, states come from PREVIOUS and go to NEXT.  */
  int to;
  bool receives, sends;
  struct smx_segment entry, exit; /* where they arrive, and leave */
  /* Of all the operator's states.  */
  struct smx_host_states arriving, leaving, first;
};

/* ROUND's share of ALL.  */
static struct smx_host_states
share_of (const struct exchange *exchange, const struct smx_round *round,
          const struct smx_host_states *all)
{
  const struct smx_round before = { .count = round->first };
  return smx_states_at (&exchange->exit, round, &all->all,
                        smx_round_elements (&exchange->exit, &before));
}

static seqmix_status
transfer (const struct exchange *exchange, int side,
          const struct smx_host_states *states)
{
  const seqmix_neighbors *neighbors = exchange->neighbors;
  bool sends = side == exchange->to;
  void *data = smx_data (&states->all);
  int64_t bytes = smx_bytes (&states->all);
  if ((sends ? neighbors->send (neighbors->data, side, data, bytes)
             : neighbors->receive (neighbors->data, side, data, bytes))
      == 0)
    return SEQMIX_OK;
  return smx_fail (exchange->exit.context, SEQMIX_ERROR_DEVICE,
                   "states could not be %s the %s segment",
                   sends ? "sent to" : "received from",
                   side == NEXT ? "next" : "previous");
}

/* What the outputs and the later rounds give the gradient of ROUND's first
   states.  */
static seqmix_status
find_own_gradient (const struct smx_segment *segment,
                   const struct smx_round *round, const struct smx_round *all,
                   const struct smx_host_states *d_in)
{
  const struct smx_round pending
      = { .first = round->first, .count = all->count - round->first };
  struct smx_segment own = *segment;
  smx_bind_states (&own, &pending, &own.grads, SMX_STATE_OUT, NULL);
  return smx_find_far_states (&own, round, d_in);
}

static seqmix_status
run_round (const struct exchange *exchange, const struct smx_round *round,
           const struct smx_round *all)
{
  const struct smx_segment *segment = &exchange->entry;
  const seqmix_tensor *summary = exchange->summary;
  bool backward = segment->backward;
  struct smx_host_states in = share_of (exchange, round, &exchange->arriving);
  struct smx_host_states out = share_of (exchange, round, &exchange->leaving);
  struct smx_host_states first = share_of (exchange, round, &exchange->first);
  bool drops_marks
      = backward && round->drop_marks && exchange->exit.sizes.T > 0;
  if (backward && (summary || drops_marks))
    SMX_TRY (smx_read_states (&exchange->exit, round, &exchange->exit.args,
                              SMX_STATE_IN, &first));
  if (summary && backward)
    SMX_TRY (find_own_gradient (segment, round, all, &out));
  else if (summary)
    SMX_TRY (smx_summarize (segment, round, summary));
  if (summary && exchange->more.extend)
    SMX_TRY (
        exchange->more.extend (exchange->more.data, segment, round, summary));

  if (exchange->receives)
    SMX_TRY (transfer (exchange, -exchange->to, &in));
  if (summary)
    SMX_TRY (backward
                 ? smx_apply_summary_backward (segment, round, summary, &first,
                                               &in, &out)
                 : smx_apply_summary (segment, round, summary, &in, &out));
  if (drops_marks)
    round->drop_marks (&exchange->exit, &first, &out);
  if (exchange->sends)
    SMX_TRY (transfer (exchange, exchange->to, &out));

  if (!exchange->receives)
    return SEQMIX_OK;
  return backward ? smx_write_states (segment, round, &segment->grads,
                                      SMX_STATE_OUT, &in)
                  : smx_write_states (segment, round, &segment->args,
                                      SMX_STATE_IN, &in);
}

/* The tensors that the arriving states are written to.  */
static seqmix_status
check_destinations (const struct smx_segment *segment)
{
  const struct smx_operator *op = segment->op;
  enum smx_role role = segment->backward ? SMX_STATE_OUT : SMX_STATE_IN;
  for (const struct smx_tensor_spec *spec = op->tensors;
       spec < op->tensors + op->tensor_count; spec++)
    {
      const seqmix_tensor *tensor = smx_tensor_in (
          segment->backward ? &segment->grads : &segment->args, spec);
      if (spec->role != role)
        continue;
      if (!smx_present (tensor))
        return SMX_REFUSE (segment->context, "%s%s is required with has_%s",
                           segment->backward ? "the gradient of " : "",
                           spec->field,
                           segment->backward ? "next" : "previous");
      SMX_TRY (smx_check_tensor (segment->context, spec->field, tensor, true));
    }
  return SEQMIX_OK;
}

static seqmix_status
prepare (struct exchange *exchange, const struct smx_segment *segment,
         const struct smx_round *all)
{
  SMX_TRY (
      smx_check_segment_offsets (segment->context, smx_offsets_of (segment)));
  if (exchange->receives)
    SMX_TRY (check_destinations (segment));
  find_end (segment, -exchange->to, &exchange->entry);
  find_end (segment, exchange->to, &exchange->exit);
  struct smx_host_states sets[3];
  SMX_TRY (smx_take_host_states (&exchange->exit, all,
                                 &segment->context->exchanged, sets, 3));
  exchange->arriving = sets[0];
  exchange->leaving = sets[1];
  exchange->first = sets[2];
  return SEQMIX_OK;
}

seqmix_status
smx_exchange_states (const struct smx_segment *segment,
                     const seqmix_neighbors *neighbors,
                     const seqmix_tensor *summary,
                     struct smx_token_source more)
{
  bool backward = segment->backward;
  const struct smx_round *first = smx_round_of (segment->op, 0);
  const struct smx_round all = { .count = first->first + first->count };
  struct exchange exchange = {
    .neighbors = neighbors,
    .summary = smx_is_crossed (segment, neighbors) ? summary : NULL,
    .more = more,
    .to = backward ? PREVIOUS : NEXT,
    .receives = backward ? neighbors->has_next : neighbors->has_previous,
    .sends = backward ? neighbors->has_previous : neighbors->has_next,
  };
  SMX_TRY (prepare (&exchange, segment, &all));
  if (exchange.leaving.all.shape[0] == 0)
    return SEQMIX_OK;
  if (exchange.sends && !exchange.summary)
    SMX_TRY (smx_find_far_states (&exchange.exit, &all, &exchange.leaving));
  int rounds = 1;
  while (smx_round_of (segment->op, rounds))
    rounds++;
  for (int i = 0; i < rounds; i++)
    SMX_TRY (run_round (
        &exchange, smx_round_of (segment->op, backward ? rounds - 1 - i : i),
        &all));
  return SEQMIX_OK;
}
