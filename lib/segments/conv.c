/* A segment shifts a convolution's history by its count of tokens.  Older rows
   survive only one that is shorter than the history.  */

#include "segments/segment.h"

static int64_t
transition_size (const struct smx_segment *segment)
{
  (void)segment;
  return 0;
}

/* Adds the rows that survive from OLD to NEW, or BACKWARD, the other way.  */
static void
shift (const struct smx_segment *segment, const struct smx_summary *summary,
       const seqmix_tensor *old, const seqmix_tensor *new, bool backward)
{
  const struct smx_sizes *sizes = &segment->sizes;
  int64_t size = sizes->M * sizes->C;
  int64_t dropped = (int64_t)fmax (
      fmin (smx_get (&summary->tokens, 0) * (double)sizes->C, (double)size),
      0);
  for (int64_t s = 0; s < sizes->S; s++)
    for (int64_t i = s * size; i < (s + 1) * size - dropped; i++)
      if (backward)
        smx_add_to (old, i + dropped, smx_get (new, i));
      else
        smx_add_to (new, i, smx_get (old, i + dropped));
}

static seqmix_status
apply (const struct smx_segment *segment, const struct smx_summary *summary,
       const struct smx_host_states *in, const struct smx_host_states *out)
{
  shift (segment, summary, &in->all, &out->all, false);
  return SEQMIX_OK;
}

static seqmix_status
apply_backward (const struct smx_segment *segment,
                const struct smx_summary *summary,
                const struct smx_host_states *in,
                const struct smx_host_states *d_out,
                const struct smx_host_states *d_in)
{
  (void)in;
  shift (segment, summary, &d_in->all, &d_out->all, true);
  return SEQMIX_OK;
}

const struct smx_round smx_conv_round = {
  0, 1, transition_size, smx_run_from_zero, apply, apply_backward, NULL
};
