/* A step of mimo_scan.  */

#include "gpu/ssd/mimo.h"
#include "gpu/ssd/step.h"

static seqmix_status
find_controls (struct smx_gpu *gpu, const struct smx_call *call,
               const seqmix_mamba3_scan_args *args,
               const seqmix_tensor *controls)
{
  struct smx_mimo_control_params p
      = { .activation = smx_gpu_mamba3_activation (args, call->dtype),
          .rates = smx_gpu_mamba3_rates (args),
          .dt_bias = smx_gpu_view (&args->dt_bias),
          .angle = smx_gpu_mamba3_angle (&args->angle),
          .phase_in = smx_gpu_view (&args->phase_in),
          .phase_out = smx_gpu_view (&args->phase_out),
          .slots = smx_gpu_slots (call),
          .controls = smx_gpu_offset (controls),
          .B = call->sizes.B,
          .H = call->sizes.H,
          .R = call->sizes.R,
          .token_bits = smx_gpu_bits (call->sizes.T) };
  struct smx_launch launch
      = { .kernel = "mimo_step_controls",
          .buffers = { &args->dt, &args->a, &args->trap, &args->dt_bias,
                       &args->angle, &args->phase_in, &args->phase_out,
                       controls, &call->indices, &call->snapshots },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (
      gpu, call, &launch,
      smx_product (p.B * p.H, smx_max (p.R, 1) << p.token_bits));
}

seqmix_status
smx_gpu_mimo_step (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_mimo_scan_args *mimo = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  seqmix_mamba3_scan_args args = smx_mamba3_of_mimo (mimo);
  seqmix_tensor controls = SMX_TAKE_WIDE (call, sizes->B, sizes->H, sizes->T,
                                          SMX_MIMO_ROTATIONS + 2 * sizes->R);
  SMX_TRY (find_controls (gpu, call, &args, &controls));

  struct smx_mimo_step_params p
      = { .b = SMX_VIEW5 (args.b),
          .c = SMX_VIEW5 (args.c),
          .last_k_in = SMX_VIEW4 (args.last_k_in),
          .last_k_out = SMX_VIEW4 (args.last_k_out),
          .x = SMX_VIEW4 (args.x),
          .z = SMX_VIEW4 (args.z),
          .y = SMX_VIEW4 (args.y),
          .b_bias = SMX_VIEW3 (args.b_bias),
          .c_bias = SMX_VIEW3 (args.c_bias),
          .mimo_x = SMX_VIEW3 (mimo->mimo_x),
          .mimo_z = SMX_VIEW3 (mimo->mimo_z),
          .mimo_o = SMX_VIEW3 (mimo->mimo_o),
          .last_x_in = SMX_VIEW3 (args.last_x_in),
          .last_x_out = SMX_VIEW3 (args.last_x_out),
          .d = SMX_VIEW2 (args.d),
          .norm_weight = SMX_VIEW2 (mimo->norm_weight),
          .controls = smx_gpu_offset (&controls),
          .eps = smx_gpu_real (call->dtype, mimo->eps),
          .M = (int32_t)sizes->M,
          .R = (int32_t)sizes->R };
  struct smx_launch launch
      = { .kernel = "mimo_step",
          .buffers = { &args.state_in,   &args.state_out, &controls,
                       &args.b,          &args.c,         &args.x,
                       &args.z,          &args.y,         &args.b_bias,
                       &args.c_bias,     &mimo->mimo_x,   &mimo->mimo_z,
                       &mimo->mimo_o,    &args.d,         &mimo->norm_weight,
                       &args.last_k_in,  &args.last_x_in, &args.last_k_out,
                       &args.last_x_out, &call->indices,  &call->snapshots },
          SMX_PARAMS (p) };
  launch.variant = smx_gpu_state_variant (&launch, 2);
  return smx_gpu_ssd_launch_step (gpu, call, &launch, &p.shape);
}
