/* mamba2_scan: SSD between two small kernels, or a step.  */

#include "gpu/ssd/ssd.h"
#include "gpu/ssd/step.h"

static struct smx_mamba2_rates
rates_of (const struct smx_call *call)
{
  const seqmix_mamba2_scan_args *args = call->args;
  return (struct smx_mamba2_rates){ .dt = smx_gpu_view (&args->dt),
                                    .dt_bias = smx_gpu_view (&args->dt_bias),
                                    .a_log = smx_gpu_view (&args->a_log),
                                    .dt_min
                                    = smx_gpu_real (call->dtype, args->dt_min),
                                    .dt_max
                                    = smx_gpu_real (call->dtype, args->dt_max),
                                    .dt_activated = args->dt_activated,
                                    .a_activated = args->a_activated };
}

static seqmix_status
step (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_mamba2_scan_args *args = call->args;
  struct smx_mamba2_step_params p = { .rates = rates_of (call),
                                      .b = SMX_VIEW4 (args->b),
                                      .c = SMX_VIEW4 (args->c),
                                      .x = SMX_VIEW4 (args->x),
                                      .z = SMX_VIEW4 (args->z),
                                      .y = SMX_VIEW4 (args->y),
                                      .d = SMX_VIEW2 (args->d) };
  struct smx_launch launch
      = { .kernel = "mamba2_step",
          .buffers
          = { &args->state_in, &args->state_out, &args->b, &args->c, &args->x,
              &args->dt, &args->dt_bias, &args->a_log, &args->d, &args->z,
              &args->y, &call->indices, &call->snapshots },
          SMX_PARAMS (p) };
  launch.variant = smx_gpu_step_variant (gpu, call, &launch, 4);
  return smx_gpu_ssd_launch_step (gpu, call, &launch, &p.shape);
}

/* Writes the WEIGHTS; or with DT_GRAD, which may be absent, reads them as
   gradients.  */
static seqmix_status
launch_weights (struct smx_gpu *gpu, const struct smx_call *call,
                const seqmix_tensor *weights, const seqmix_tensor *dt_grad)
{
  const seqmix_mamba2_scan_args *args = call->args;
  struct smx_mamba2_weight_params p = { .rates = rates_of (call),
                                        .weights = smx_gpu_view (weights),
                                        .B = call->sizes.B,
                                        .T = call->sizes.T,
                                        .H = call->sizes.H };
  if (dt_grad)
    p.dt_grad = smx_gpu_view (dt_grad);
  struct smx_launch launch
      = { .kernel = dt_grad ? "mamba2_weight_grads" : "mamba2_weights",
          .buffers
          = { &args->dt, &args->dt_bias, &args->a_log, weights, dt_grad },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (gpu, call, &launch, smx_elements (&args->dt));
}

static struct smx_gpu_ssd_tensors
ssd_tensors (const seqmix_mamba2_scan_args *args)
{
  return (struct smx_gpu_ssd_tensors){ .q = &args->c,
                                       .k = &args->b,
                                       .x = &args->x,
                                       .z = &args->z,
                                       .y = &args->y,
                                       .d = &args->d,
                                       .state_in = &args->state_in,
                                       .state_out = &args->state_out };
}

static seqmix_status
backward (const struct smx_gpu_ssd *ssd)
{
  const struct smx_call *call = ssd->call;
  const seqmix_mamba2_scan_args *grads = call->grads;
  struct smx_gpu_ssd_tensors ssd_grads = ssd_tensors (grads);
  seqmix_tensor terms;
  SMX_TRY (smx_gpu_ssd_backward (ssd, &ssd_grads, &terms));
  SMX_TRY (launch_weights (ssd->gpu, call, &terms, &grads->dt));
  int64_t tokens = call->sizes.B * call->sizes.T;
  seqmix_tensor bias_terms = smx_slice (terms, 3, 1, 1);
  SMX_TRY (smx_gpu_sum (ssd->gpu, call, &grads->a_log, &terms, tokens, 1));
  return smx_gpu_sum (ssd->gpu, call, &grads->dt_bias, &bias_terms, tokens, 1);
}

seqmix_status
smx_gpu_mamba2_scan (struct smx_gpu *gpu, struct smx_call *call)
{
  SMX_TRY (smx_gpu_ssd_check (gpu, call));
  if (call->step)
    return step (gpu, call);
  struct smx_gpu_ssd ssd
      = { .gpu = gpu, .call = call, .args = ssd_tensors (call->args) };
  SMX_TRY (
      smx_gpu_cut (gpu, call, smx_gpu_tile (gpu, call->dtype), &ssd.cuts));
  smx_gpu_ssd_begin (&ssd);
  SMX_TRY (launch_weights (gpu, call, &ssd.weights, NULL));
  return call->grads ? backward (&ssd) : smx_gpu_ssd_forward (&ssd);
}
