/* Without tokens, states pass through and other results are zero, with one
   exception: the variance that kdn_scan starts from its precision.  That is
   too rare a call for kernels, so every device gets the oracle's formula.  */

#include "context.h"
#include "oracle/oracle.h"

static void
apply_to_heads (double *precision, int64_t H)
{
  for (int64_t h = 0; h < H; h++)
    precision[h] = first_variance (precision[h]);
}

/* Replaces PRECISION [H] with its gradient, given D_VARIANCE [S,H,K].  */
static void
apply_backward (double *precision, const seqmix_tensor *d_variance)
{
  for (int64_t h = 0; h < d_variance->shape[1]; h++)
    {
      double sum = 0;
      for (int64_t s = 0; s < d_variance->shape[0]; s++)
        for (int64_t i = 0; i < d_variance->shape[2]; i++)
          sum += get (d_variance, AT (s, h, i));
      precision[h] = sum * first_variance_slope (precision[h]);
    }
}

seqmix_status
smx_first_variance (seqmix_context *context, const struct smx_call *call,
                    const seqmix_tensor **result, seqmix_tensor *value)
{
  const seqmix_kdn_scan_args *args = call->args, *grads = call->grads;
  *result = NULL;
  if (call->op->id != SMX_KDN_SCAN || smx_present (&args->variance_in))
    return SEQMIX_OK;
  const seqmix_tensor *last = &(grads ? grads : args)->variance_out;
  if (!smx_present (last) || (grads && !smx_present (&grads->precision)))
    return SEQMIX_OK;

  int64_t H = call->sizes.H;
  /* Backward, precision and then the gradient of LAST, which is no smaller. */
  int64_t count = grads ? smx_product (smx_elements (last), 2) : H;
  SMX_TRY (smx_host_reserve (context, &context->first_variance,
                             smx_product (count, sizeof (double))));
  double *heads = context->first_variance.data;
  seqmix_tensor precision = smx_dense (heads, SEQMIX_HOST, SEQMIX_F64, 1, &H);
  seqmix_tensor variance
      = smx_dense (heads, SEQMIX_HOST, SEQMIX_F64, 3, last->shape);
  SMX_TRY (smx_copy (context, &precision, &args->precision));
  if (grads)
    {
      variance.handle = heads + H;
      SMX_TRY (smx_copy (context, &variance, last));
      apply_backward (heads, &variance);
    }
  else
    {
      apply_to_heads (heads, H);
      memcpy (variance.strides, (int64_t[]){ 0, 1, 0 }, 3 * sizeof (int64_t));
    }
  *result = grads ? &grads->precision : last;
  *value = grads ? precision : variance;
  return SEQMIX_OK;
}
