/* The public functions on an operator's segments.  */

#include <inttypes.h>

#include "segments/segment.h"

/* The arguments that they have between them.  */
struct request
{
  int64_t round, *size;
  const seqmix_tensor *summary;
  const seqmix_neighbors *neighbors;
};

static seqmix_status
check_summary (const struct smx_segment *segment, const seqmix_tensor *summary)
{
  seqmix_context *context = segment->context;
  int64_t size = smx_summary_size (segment);
  seqmix_dtype dtype = smx_wide_dtype (segment->dtype);
  if (!summary || !smx_present (summary))
    return SMX_REFUSE (context, "summary is required");
  SMX_TRY (smx_check_tensor (context, "summary", summary, true));
  if (summary->memory != SEQMIX_HOST || summary->dtype != (int)dtype
      || summary->rank != 1 || summary->shape[0] != size
      || !smx_is_dense (summary))
    return SMX_REFUSE (context,
                       "summary must be %" PRId64
                       " contiguous numbers of %s, in host memory",
                       size, seqmix_dtype_name (dtype));
  return SEQMIX_OK;
}

static seqmix_status
find_round (const struct smx_segment *segment, const struct request *request,
            const struct smx_round **round)
{
  *round = smx_round_of (segment->op, request->round);
  if (!*round)
    return SMX_REFUSE (segment->context, "it has no round %" PRId64,
                       request->round);
  if (smx_present (smx_offsets_of (segment)))
    return SMX_REFUSE (segment->context,
                       "a summary takes no offsets: pass the tokens of the "
                       "sequence that crosses");
  return check_summary (segment, request->summary);
}

static seqmix_status
measure (const struct smx_segment *segment, const struct request *request)
{
  if (!request->size)
    return SMX_REFUSE (segment->context, "size is null");
  *request->size = smx_summary_size (segment);
  return SEQMIX_OK;
}

static seqmix_status
summarize (const struct smx_segment *segment, const struct request *request)
{
  const struct smx_round *round;
  SMX_TRY (find_round (segment, request, &round));
  return smx_summarize (segment, round, request->summary);
}

static seqmix_status
apply (const struct smx_segment *segment, const struct request *request)
{
  const struct smx_round *round;
  struct smx_host_states sets[3], *in = sets, *out = sets + 1,
                                  *d_in = sets + 2;
  const void *args = &segment->args, *grads = &segment->grads;
  SMX_TRY (find_round (segment, request, &round));
  SMX_TRY (smx_take_host_states (segment, round, &segment->context->exchanged,
                                 sets, 3));
  SMX_TRY (smx_read_states (segment, round, args, SMX_STATE_IN, in));
  if (!segment->backward)
    {
      SMX_TRY (smx_apply_summary (segment, round, request->summary, in, out));
      return smx_write_states (segment, round, args, SMX_STATE_OUT, out);
    }
  SMX_TRY (smx_read_states (segment, round, grads, SMX_STATE_OUT, out));
  SMX_TRY (smx_apply_summary_backward (segment, round, request->summary, in,
                                       out, d_in));
  return smx_write_states (segment, round, grads, SMX_STATE_IN, d_in);
}

static seqmix_status
exchange (const struct smx_segment *segment, const struct request *request)
{
  seqmix_neighbors neighbors;
  SMX_TRY (
      smx_import_neighbors (segment->context, request->neighbors, &neighbors));
  if (smx_is_crossed (segment, &neighbors))
    SMX_TRY (check_summary (segment, request->summary));
  return smx_exchange_states (segment, &neighbors, request->summary,
                              (struct smx_token_source){ 0 });
}

static seqmix_status
serve (seqmix_context *context, const char *name, const void *args,
       const void *grads,
       seqmix_status (*work) (const struct smx_segment *,
                              const struct request *),
       struct request request)
{
  const struct smx_operator *op;
  struct smx_segment segment;
  fenv_t callers;
  SMX_TRY (smx_find_named (context, name, &op));
  SMX_TRY (smx_enter (context, op->name, &callers));
  seqmix_status status
      = smx_open_segment (context, op, args, grads, false, &segment);
  return smx_leave (context, &callers,
                    status == SEQMIX_OK ? work (&segment, &request) : status);
}

seqmix_status
seqmix_summary_size (seqmix_context *context, const char *name,
                     const void *args, int64_t *size)
{
  return serve (context, name, args, NULL, measure,
                (struct request){ .size = size });
}

seqmix_status
seqmix_summarize (seqmix_context *context, const char *name, const void *args,
                  int64_t round, const seqmix_tensor *summary)
{
  return serve (context, name, args, NULL, summarize,
                (struct request){ .round = round, .summary = summary });
}

seqmix_status
seqmix_apply_summary (seqmix_context *context, const char *name,
                      const void *args, const void *grads, int64_t round,
                      const seqmix_tensor *summary)
{
  return serve (context, name, args, grads, apply,
                (struct request){ .round = round, .summary = summary });
}

seqmix_status
seqmix_exchange_states (seqmix_context *context, const char *name,
                        const void *args, const void *grads,
                        const seqmix_neighbors *neighbors,
                        const seqmix_tensor *summary)
{
  return serve (
      context, name, args, grads, exchange,
      (struct request){ .summary = summary, .neighbors = neighbors });
}
