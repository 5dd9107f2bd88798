/* A segment of the delta rule takes each head's state to

     M state + its state from zero

   The K by K transition M is the last state from the identity, where v is
   zero.  The columns of a state do not mix, so one run with K more of them
   gives both.  */

#include "segments/segment.h"

static int64_t
transition_size (const struct smx_segment *segment)
{
  const struct smx_sizes *sizes = &segment->sizes;
  return smx_product (smx_product (sizes->H, sizes->K), sizes->K);
}

static seqmix_tensor *
values_of (struct smx_segment *segment)
{
  seqmix_delta_scan_args *delta = (void *)&segment->args;
  seqmix_kdn_scan_args *kdn = (void *)&segment->args;
  return segment->op->id == SMX_KDN_SCAN ? &kdn->v : &delta->v;
}

/* Copies from SUMMARY to the probe's states WIDE, or BACK.  */
static seqmix_status
copy_columns (const struct smx_segment *segment,
              const struct smx_summary *summary, const seqmix_tensor *wide,
              bool back)
{
  const seqmix_tensor *arrays[]
      = { &summary->from_zero.all, &summary->transition };
  int64_t edges[] = { 0, segment->sizes.V, wide->shape[3] };
  for (int i = 0; i < 2; i++)
    {
      seqmix_tensor columns
          = smx_slice (*wide, 3, edges[i], edges[i + 1] - edges[i]);
      seqmix_tensor own = smx_dense (smx_data (arrays[i]), SEQMIX_HOST,
                                     wide->dtype, 4, columns.shape);
      SMX_TRY (smx_copy (segment->context, back ? &own : &columns,
                         back ? &columns : &own));
    }
  return SEQMIX_OK;
}

static seqmix_status
extend (const struct smx_segment *segment, const struct smx_round *round,
        const struct smx_summary *summary)
{
  struct smx_probe probe = { .segment = *segment };
  int64_t K = segment->sizes.K, V = segment->sizes.V;
  seqmix_tensor *values = values_of (&probe.segment), v = *values;
  probe.segment.sizes.V = V + K;
  SMX_TRY (smx_prepare_probe (&probe, round, values));
  seqmix_tensor own = smx_slice (*values, 3, 0, V);
  SMX_TRY (smx_copy (segment->context, &own, &v));
  if (smx_has_tokens (summary))
    SMX_TRY (copy_columns (segment, summary, probe.in.of, false));
  else
    for (int64_t row = 0; row < probe.in.all.shape[0] / (V + K); row++)
      smx_put (&probe.in.all, row * (V + K) + V + row % K, 1);
  SMX_TRY (smx_run_probe (&probe));
  return copy_columns (segment, summary, probe.out.of, true);
}

static seqmix_tensor
matrix_of (const seqmix_tensor *array, int64_t head, int64_t rows,
           int64_t columns)
{
  seqmix_tensor matrix = smx_dense (array->handle, SEQMIX_HOST, array->dtype,
                                    2, (int64_t[]){ rows, columns });
  matrix.offset = array->offset + head * smx_bytes (&matrix);
  return matrix;
}

/* TO += M FROM, or with M TRANSPOSED.  The device multiplies.  */
static seqmix_status
add_products (const struct smx_segment *segment, const seqmix_tensor *to,
              const seqmix_tensor *M, bool transposed,
              const seqmix_tensor *from)
{
  int64_t K = segment->sizes.K, V = segment->sizes.V;
  for (int64_t head = 0; head < segment->sizes.S * segment->sizes.H; head++)
    {
      smx_gemm_args product = { .size = sizeof product,
                                .a = matrix_of (M, head, K, K),
                                .b = matrix_of (from, head, K, V),
                                .c = matrix_of (to, head, K, V),
                                .accumulate = 1 };
      product.a.strides[0] = transposed ? 1 : K;
      product.a.strides[1] = transposed ? K : 1;
      SMX_TRY (
          smx_run_quietly (segment->context, &smx_gemm_operator, &product));
    }
  return SEQMIX_OK;
}

static seqmix_status
apply (const struct smx_segment *segment, const struct smx_summary *summary,
       const struct smx_host_states *in, const struct smx_host_states *out)
{
  return add_products (segment, &out->all, &summary->transition, false,
                       &in->all);
}

static seqmix_status
apply_backward (const struct smx_segment *segment,
                const struct smx_summary *summary,
                const struct smx_host_states *in,
                const struct smx_host_states *d_out,
                const struct smx_host_states *d_in)
{
  (void)in;
  return add_products (segment, &d_in->all, &summary->transition, true,
                       &d_out->all);
}

const struct smx_round smx_delta_rule_round
    = { 0, 1, transition_size, extend, apply, apply_backward, NULL };
