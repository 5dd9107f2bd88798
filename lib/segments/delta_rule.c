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

/* Copies COUNT columns of each of the probe's last states, from FIRST, to the
   dense array TO.  */
static seqmix_status
copy_columns (const struct smx_probe *probe, const seqmix_tensor *to,
              int64_t first, int64_t count)
{
  seqmix_tensor from = smx_slice (probe->out.of[0], 3, first, count);
  seqmix_tensor shaped
      = smx_dense (smx_data (to), SEQMIX_HOST, to->dtype, 4, from.shape);
  return smx_copy (probe->segment.context, &shaped, &from);
}

static seqmix_status
summarize (const struct smx_segment *segment, const struct smx_round *round,
           const struct smx_summary *summary)
{
  struct smx_probe probe = { .segment = *segment };
  int64_t K = segment->sizes.K, V = segment->sizes.V;
  seqmix_tensor *values = values_of (&probe.segment), v = *values;
  probe.segment.sizes.V = V + K;
  SMX_TRY (smx_prepare_probe (&probe, round, values));
  seqmix_tensor own = smx_slice (*values, 3, 0, V);
  SMX_TRY (smx_copy (segment->context, &own, &v));
  for (int64_t row = 0; row < probe.in.all.shape[0] / (V + K); row++)
    smx_put (&probe.in.all, row * (V + K) + V + row % K, 1);
  SMX_TRY (smx_run_probe (&probe));
  SMX_TRY (copy_columns (&probe, &summary->from_zero.all, 0, V));
  return copy_columns (&probe, &summary->transition, V, K);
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

static seqmix_status
compose (const struct smx_segment *segment, const struct smx_summary *summary,
         const struct smx_summary *later)
{
  seqmix_context *context = segment->context;
  struct smx_segment square = *segment;
  struct smx_host_states product;
  square.sizes.V = square.sizes.K;
  SMX_TRY (smx_take_host_states (&square, &smx_delta_rule_round,
                                 &context->probed, &product, 1));
  SMX_TRY (add_products (&square, &product.all, &later->transition, false,
                         &summary->transition));
  return smx_copy (context, &summary->transition, &product.all);
}

const struct smx_round smx_delta_rule_round = {
  0, 1, transition_size, summarize, apply, apply_backward, compose, NULL
};
