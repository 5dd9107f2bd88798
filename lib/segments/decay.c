/* A segment of Mamba-1 or Mamba-2 takes the state to

     decay state + its state from zero

   The decay is the last state from ones, where x is zero.  In Mamba-2 a head
   has only one, so a small head stands for it.  */

#include "segments/segment.h"

static bool
has_heads (const struct smx_segment *segment)
{
  return segment->op->id == SMX_MAMBA2_SCAN;
}

static int64_t
transition_size (const struct smx_segment *segment)
{
  const struct smx_sizes *sizes = &segment->sizes;
  return has_heads (segment) ? sizes->H : smx_product (sizes->C, sizes->N);
}

static seqmix_status
prepare_mamba1 (struct smx_probe *probe, const struct smx_round *round)
{
  seqmix_mamba1_scan_args *args = (void *)&probe->segment.args;
  return smx_prepare_probe (probe, round, &args->x);
}

static seqmix_status
prepare_mamba2 (struct smx_probe *probe, const struct smx_round *round)
{
  seqmix_mamba2_scan_args *args = (void *)&probe->segment.args;
  probe->segment.sizes.P = probe->segment.sizes.N = SMX_PROBED_SIZE;
  SMX_TRY (smx_prepare_probe (probe, round, &args->x));
  args->b = args->c = smx_slice (args->x, 2, 0, 1);
  args->d = args->z = (seqmix_tensor){ 0 };
  return SEQMIX_OK;
}

static seqmix_status
extend (const struct smx_segment *segment, const struct smx_round *round,
        const struct smx_summary *summary)
{
  struct smx_probe probe = { .segment = *segment };
  SMX_TRY (has_heads (segment) ? prepare_mamba2 (&probe, round)
                               : prepare_mamba1 (&probe, round));
  int64_t elements = probe.in.all.shape[0];
  int64_t decays = summary->transition.shape[0];
  for (int64_t i = 0; i < elements; i++)
    smx_put (&probe.in.all, i, 1);
  SMX_TRY (smx_run_probe (&probe));
  for (int64_t i = 0; i < decays; i++)
    {
      double before
          = smx_has_tokens (summary) ? smx_get (&summary->transition, i) : 1;
      smx_put (&summary->transition, i,
               before * smx_get (&probe.out.all, i * (elements / decays)));
    }
  return smx_run_from_zero (segment, round, summary);
}

static void
add_decayed (const seqmix_tensor *to, const seqmix_tensor *decays,
             const seqmix_tensor *from)
{
  int64_t size = to->shape[0] / decays->shape[0];
  for (int64_t j = 0; j < decays->shape[0]; j++)
    smx_add_multiple (to, j * size, smx_get (decays, j), from, j * size, size);
}

static seqmix_status
apply (const struct smx_segment *segment, const struct smx_summary *summary,
       const struct smx_host_states *in, const struct smx_host_states *out)
{
  (void)segment;
  add_decayed (&out->all, &summary->transition, &in->all);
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
  return apply (segment, summary, d_out, d_in);
}

const struct smx_round smx_decay_round
    = { 0, 1, transition_size, extend, apply, apply_backward, NULL };
