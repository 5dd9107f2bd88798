/* Without tokens, states pass through and other results are zero, with one
   exception: the variance that kdn_scan starts from its precision.  That is
   too rare a call for kernels, so every device gets the oracle's formula.  */

#include <float.h>

#include "context.h"
#include "oracle/oracle.h"

/* A call's numbers, in host memory.  */
struct copies
{
  double *precision;             /* [H] */
  double *variance, *d_variance; /* [S,H,K]; the first is 0 where it is new */
  int64_t H, K, count;
};

/* Replaces the variance that enters with the one that leaves.  */
static void
apply_forward (const struct copies *copies, double least)
{
  for (int64_t i = 0; i < copies->count; i++)
    {
      double x = copies->variance[i];
      if (x == 0)
        x = first_variance (copies->precision[i / copies->K % copies->H]);
      copies->variance[i] = x < least ? least : x;
    }
}

/* Replaces the precision with its gradient.  */
static void
apply_backward (const struct copies *copies)
{
  int64_t H = copies->H, K = copies->K;
  for (int64_t h = 0; h < H; h++)
    {
      double sum = 0;
      for (int64_t row = h * K; row < copies->count; row += H * K)
        for (int64_t i = row; i < row + K; i++)
          sum += copies->variance[i] == 0 ? copies->d_variance[i] : 0;
      copies->precision[h] = sum * first_variance_slope (copies->precision[h]);
    }
}

seqmix_status
smx_first_variance (seqmix_context *context, const struct smx_call *call,
                    const seqmix_tensor **result, seqmix_tensor *value)
{
  const seqmix_kdn_scan_args *args = call->args, *grads = call->grads;
  *result = NULL;
  if (call->op->id != SMX_KDN_SCAN
      || (smx_present (&args->variance_in) && !args->zero_is_new))
    return SEQMIX_OK;
  const seqmix_tensor *last = &(grads ? grads : args)->variance_out;
  if (!smx_present (last) || (grads && !smx_present (&grads->precision)))
    return SEQMIX_OK;

  struct copies copies = { .H = call->sizes.H,
                           .K = call->sizes.K,
                           .count = smx_elements (last) };
  /* The precision is no larger than a variance.  */
  SMX_TRY (smx_host_reserve (context, &context->first_variance,
                             smx_product (copies.count, 3 * sizeof (double))));
  copies.variance = context->first_variance.data;
  copies.d_variance = copies.variance + copies.count;
  copies.precision = copies.d_variance + copies.count;
  seqmix_tensor precision
      = smx_dense (copies.precision, SEQMIX_HOST, SEQMIX_F64, 1, &copies.H);
  seqmix_tensor variance
      = smx_dense (copies.variance, SEQMIX_HOST, SEQMIX_F64, 3, last->shape);
  SMX_TRY (smx_copy (context, &precision, &args->precision));
  SMX_TRY (smx_copy (context, &variance, &args->variance_in));
  if (grads)
    {
      variance.handle = copies.d_variance;
      SMX_TRY (smx_copy (context, &variance, last));
      apply_backward (&copies);
    }
  else
    apply_forward (&copies, args->zero_is_new ? FLT_MIN : 0);
  *result = grads ? &grads->precision : last;
  *value = grads ? precision : variance;
  return SEQMIX_OK;
}
