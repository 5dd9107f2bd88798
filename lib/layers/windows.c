/* A long packed call in a graph, which must serve any offsets.  It is cut into
   windows of tokens, wherever the sequences begin.  The device clips the
   offsets to each window, and the sequences outside it are empty there, so
   their states pass through.  */

#include "layers/parts.h"

/* Of a TENSOR [1,T,...], which may be absent.  */
static seqmix_tensor
tokens_in (seqmix_tensor tensor, const struct smx_move *clip)
{
  return smx_present (&tensor)
             ? smx_slice (tensor, 1, clip->start, clip->count)
             : tensor;
}

static struct smx_part
window_of (const struct smx_request *request, const struct smx_move *clip)
{
  const seqmix_module_args *args = &request->args;
  struct smx_part part
      = { .batch = request->batch,
          .x = tokens_in (args->x, clip),
          .y = args->last_only ? args->y : tokens_in (args->y, clip),
          .in = smx_states_of (args->state_in),
          .out = smx_states_of (args->state_out),
          .starts = clip->start == 0,
          .ends = clip->start + clip->count == request->batch.T };
  part.batch.T = clip->count;
  part.batch.offsets = clip->rows;
  part.batch.dropout.counters = tokens_in (part.batch.dropout.counters, clip);
  part.batch.dropout.first = clip->start;
  return part;
}

seqmix_status
smx_forward_windows (struct smx_pass *pass, const struct smx_request *request)
{
  const struct smx_batch *whole = &request->batch;
  const seqmix_tensor *y = &request->args.y;
  struct smx_region *region = &pass->temporary;
  struct smx_move clip
      = { .kind = SMX_WINDOW, .offsets = whole->offsets, .slots = whole->T };
  clip.rows = smx_take_dense (region, SEQMIX_I64, 1, whole->offsets.shape);
  clip.indices = smx_take_dense (region, SEQMIX_I64, 1, &whole->S);
  /* After the first window, only those with tokens get a new last row.  */
  struct smx_move lasts
      = { .kind = SMX_SCATTER, .table = *y, .indices = clip.indices };
  if (request->args.last_only && smx_present (y))
    lasts.rows = smx_take_dense (region, y->dtype, y->rank, y->shape);
  for (; clip.start < whole->T; clip.start += clip.count)
    {
      clip.count = smx_min (request->most_tokens, whole->T - clip.start);
      struct smx_part part = window_of (request, &clip);
      bool scatters = smx_present (&lasts.rows) && !part.starts;
      part.y = scatters ? lasts.rows : part.y;
      SMX_TRY (smx_pass_move (pass, &clip));
      SMX_TRY (smx_forward_part (pass, part));
      SMX_TRY (scatters ? smx_pass_move (pass, &lasts) : SEQMIX_OK);
    }
  return SEQMIX_OK;
}
