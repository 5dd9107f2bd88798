/* Which calls the steps' kernels take, and in which variant.  */

#include "gpu/ssd/step.h"

#include "cl/delta_rule/params.h"
#include "cl/elementwise/params.h"
#include "cl/mamba1/params.h"

_Static_assert(SMX_STEP_TOKENS == SMX_MOST_STEP_TOKENS,
               "the kernels have room for every step");

/* The others take one token, and no snapshot.  */
static bool
walks_tokens (const struct smx_call *call)
{
  switch (call->op->id)
    {
    case SMX_CONV:
      return call->sizes.W <= SMX_CONV_WINDOW;
    case SMX_MAMBA1_SCAN:
      return call->sizes.N <= SMX_MAMBA1_STATES;
    case SMX_DELTA_SCAN:
    case SMX_KDN_SCAN:
      return call->sizes.K <= SMX_DELTA_STEP_K;
    default:
      return false;
    }
}

static bool
is_ssd (const struct smx_call *call)
{
  return call->op->id == SMX_MAMBA2_SCAN || call->op->id == SMX_MAMBA3_SCAN
         || call->op->id == SMX_MIMO_SCAN;
}

static bool
is_delta_rule (const struct smx_call *call)
{
  return call->op->id == SMX_DELTA_SCAN || call->op->id == SMX_KDN_SCAN;
}

bool
smx_gpu_takes_step (struct smx_device *device, const struct smx_call *call)
{
  if (is_ssd (call))
    return smx_gpu_ssd_takes_step ((struct smx_gpu *)device, call);
  /* Its kernels count in 32 bits.  */
  if (is_delta_rule (call)
      && smx_max (call->sizes.K, call->sizes.V) > INT32_MAX / 2)
    return false;
  return call->sizes.T == 1 || walks_tokens (call);
}

/* The type of a state that has the same on both sides, or is absent on one. */
static seqmix_dtype
common_type (const seqmix_tensor *in, const seqmix_tensor *out)
{
  if (!smx_present (in))
    return out->dtype;
  return !smx_present (out) || in->dtype == out->dtype ? in->dtype : 0;
}

int
smx_gpu_state_variant (const struct smx_launch *launch, int count)
{
  /* Without a state, nothing shows that its rows are whole vectors.  */
  if (!smx_present (launch->buffers[0]) && !smx_present (launch->buffers[1]))
    return 0;
  seqmix_dtype dtype = common_type (launch->buffers[0], launch->buffers[1]);
  return dtype == SEQMIX_BF16  ? SMX_BF16_STATE
         : dtype == SEQMIX_F16 ? SMX_F16_STATE
                               : smx_gpu_aligned_variant (launch, count);
}

/* A CPU would gain less from that variant than it takes to build.  Planners
   give it up for some batches, and it may round otherwise.  */
int
smx_gpu_step_variant (const struct smx_gpu *gpu, const struct smx_call *call,
                      const struct smx_launch *launch, int count)
{
  int variant = smx_gpu_state_variant (launch, count);
  return variant == 1 && call->sizes.T == 1 && !smx_present (&call->snapshots)
                 && call->dtype != SEQMIX_F64 && !gpu->limits.is_cpu
                 && !gpu->device.options.batch_invariant
             ? SMX_ONE_TOKEN
             : variant;
}

/* Whether TENSOR moves in the vectors of a 16-bit state.  */
static bool
suits_narrow_state (const seqmix_tensor *tensor)
{
  return smx_gpu_rows_aligned (tensor, smx_is_16_bit (tensor->dtype)
                                           ? SMX_STEP_WIDTH (SMX_BF16_STATE)
                                           : 4);
}

/* These move in vectors beside the state.  */
static bool
has_aligned_companions (const struct smx_call *call)
{
  const seqmix_mamba1_scan_args *mamba1 = call->args;
  const seqmix_mamba2_scan_args *mamba2 = call->args;
  if (call->op->id == SMX_MAMBA1_SCAN)
    return suits_narrow_state (&mamba1->a_log)
           && suits_narrow_state (&mamba1->b)
           && suits_narrow_state (&mamba1->c);
  return call->op->id != SMX_MAMBA2_SCAN
         || (suits_narrow_state (&mamba2->b)
             && suits_narrow_state (&mamba2->c));
}

/* The history holds inputs, so their own type rounds nothing.  */
static bool
has_exact_history (const struct smx_call *call)
{
  const seqmix_conv_args *args = call->args;
  seqmix_dtype dtype = common_type (&args->history_in, &args->history_out);
  return dtype == call->dtype || dtype == SEQMIX_F32
         || (!args->history_in.dtype && !args->history_out.dtype);
}

/* The gains' states are too small for copies of them to matter.  */
bool
smx_gpu_steps_in_place (struct smx_device *device, const struct smx_call *call,
                        bool has_snapshots)
{
  (void)device;
  const struct smx_tensor_spec *spec = call->op->tensors;
  if (call->sizes.L > INT32_MAX
      || (has_snapshots && !is_ssd (call) && !walks_tokens (call)))
    return false;
  if (call->op->id == SMX_CONV)
    return has_exact_history (call);
  if (call->op->id == SMX_KALMAN_GAIN || call->op->id == SMX_ISOTROPIC_GAIN
      || call->sizes.K > SMX_DELTA_STEP_K)
    return false;
  while (!spec->may_be_narrow)
    spec++;
  const seqmix_tensor *in = smx_tensor_in (call->args, spec);
  const seqmix_tensor *out = smx_tensor_in (call->args, smx_other_side (spec));
  if (!smx_is_16_bit (in->dtype) && !smx_is_16_bit (out->dtype))
    return true;
  /* The kernels round it after each token, which a call in f32 would show.  */
  return (call->sizes.T == 1 || smx_is_16_bit (call->dtype))
         && common_type (in, out) && suits_narrow_state (in)
         && suits_narrow_state (out) && has_aligned_companions (call);
}
