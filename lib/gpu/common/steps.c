/* Which steps take their states where they lie, and in which variant.  */

#include "gpu/common/planning.h"

#include "cl/delta_rule/params.h"

/* Whether the state has 16 bits on both sides, or is absent on one.  */
static bool
is_narrow (const seqmix_tensor *in, const seqmix_tensor *out)
{
  return (smx_is_16_bit (in->dtype) || !smx_present (in))
         && (smx_is_16_bit (out->dtype) || !smx_present (out))
         && (smx_present (in) || smx_present (out));
}

int
smx_gpu_step_variant (const struct smx_launch *launch, int count)
{
  return is_narrow (launch->buffers[0], launch->buffers[1])
             ? SMX_NARROW_VARIANT
             : smx_gpu_aligned_variant (launch, count);
}

/* These move in vectors beside the state.  */
static bool
has_aligned_companions (const struct smx_call *call)
{
  const seqmix_mamba1_scan_args *mamba1 = call->args;
  const seqmix_mamba2_scan_args *mamba2 = call->args;
  if (call->op->id == SMX_MAMBA1_SCAN)
    return smx_gpu_rows_aligned (&mamba1->a_log, 4)
           && smx_gpu_rows_aligned (&mamba1->b, 4)
           && smx_gpu_rows_aligned (&mamba1->c, 4);
  return call->op->id != SMX_MAMBA2_SCAN
         || (smx_gpu_rows_aligned (&mamba2->b, 4)
             && smx_gpu_rows_aligned (&mamba2->c, 4));
}

/* The gains' states are too small for copies of them to matter.  */
bool
smx_gpu_steps_in_place (struct smx_device *device, const struct smx_call *call)
{
  (void)device;
  const struct smx_tensor_spec *spec = call->op->tensors;
  if (call->sizes.L > INT32_MAX)
    return false;
  if (call->op->id == SMX_CONV)
    return true;
  if (call->op->id == SMX_KALMAN_GAIN || call->op->id == SMX_ISOTROPIC_GAIN
      || call->sizes.K > SMX_DELTA_STEP_K)
    return false;
  while (!spec->may_be_narrow)
    spec++;
  const seqmix_tensor *in = smx_tensor_in (call->args, spec);
  const seqmix_tensor *out = smx_tensor_in (call->args, smx_other_side (spec));
  if (!smx_is_16_bit (in->dtype) && !smx_is_16_bit (out->dtype))
    return true;
  return is_narrow (in, out) && smx_gpu_rows_aligned (in, 4)
         && smx_gpu_rows_aligned (out, 4) && has_aligned_companions (call);
}
