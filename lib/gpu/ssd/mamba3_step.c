/* A step of mamba3_scan.  */

#include "gpu/ssd/mamba3.h"
#include "gpu/ssd/step.h"

seqmix_status
smx_gpu_mamba3_step (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_mamba3_scan_args *args = call->args;
  struct smx_mamba3_step_params p
      = { .activation = smx_gpu_mamba3_activation (args, call->dtype),
          .angle = smx_gpu_mamba3_angle (&args->angle),
          .b = SMX_VIEW4 (args->b),
          .c = SMX_VIEW4 (args->c),
          .x = SMX_VIEW4 (args->x),
          .z = SMX_VIEW4 (args->z),
          .y = SMX_VIEW4 (args->y),
          .dt = SMX_VIEW3 (args->dt),
          .a = SMX_VIEW3 (args->a),
          .trap = SMX_VIEW3 (args->trap),
          .dt_bias = SMX_VIEW1 (args->dt_bias),
          .b_bias = SMX_VIEW2 (args->b_bias),
          .c_bias = SMX_VIEW2 (args->c_bias),
          .d = SMX_VIEW2 (args->d),
          .phase_in = SMX_VIEW3 (args->phase_in),
          .last_k_in = SMX_VIEW3 (args->last_k_in),
          .last_x_in = SMX_VIEW3 (args->last_x_in),
          .phase_out = SMX_VIEW3 (args->phase_out),
          .last_k_out = SMX_VIEW3 (args->last_k_out),
          .last_x_out = SMX_VIEW3 (args->last_x_out),
          .dt_type = (int32_t)args->dt.dtype,
          .a_type = (int32_t)args->a.dtype,
          .trap_type = (int32_t)args->trap.dtype,
          .R = (int32_t)call->sizes.R,
          .phase_bits = smx_gpu_bits (call->sizes.R) };
  struct smx_launch launch
      = { .kernel = "mamba3_step",
          .buffers = { &args->state_in,  &args->state_out,  &args->b,
                       &args->c,         &args->x,          &args->z,
                       &args->y,         &args->dt,         &args->a,
                       &args->trap,      &args->angle,      &args->dt_bias,
                       &args->b_bias,    &args->c_bias,     &args->d,
                       &args->phase_in,  &args->last_k_in,  &args->last_x_in,
                       &args->phase_out, &args->last_k_out, &args->last_x_out,
                       &call->indices,   &call->snapshots },
          SMX_PARAMS (p) };
  launch.variant = smx_gpu_step_variant (gpu, call, &launch, 2);
  p.pair_bits = smx_gpu_bits (
      smx_round_up (call->sizes.N, SMX_STEP_WIDTH (launch.variant)) / 2);
  return smx_gpu_ssd_launch_step (gpu, call, &launch, &p.shape);
}
