/* One step of mimo_scan.  */

#include "gpu/ssd/mimo.h"

/* Of b or c, as [B,G,N,M].  */
static struct smx_view
key_view (const seqmix_tensor *keys)
{
  seqmix_tensor timeless = smx_axis_to_end (*keys, 1);
  return smx_gpu_view (&timeless);
}

static seqmix_status
find_keys (struct smx_gpu *gpu, const struct smx_call *call,
           const seqmix_tensor *keys, const seqmix_tensor *weights)
{
  const struct smx_sizes *sizes = &call->sizes;
  seqmix_mamba3_scan_args args = smx_mamba3_of_mimo (call->args);
  struct smx_mimo_key_params p
      = { .activation = smx_gpu_mamba3_activation (&args, call->dtype),
          .rates = smx_gpu_mamba3_rates (&args),
          .dt_bias = smx_gpu_view (&args.dt_bias),
          .angle = smx_gpu_mamba3_angle (&args.angle),
          .b = key_view (&args.b),
          .c = key_view (&args.c),
          .b_bias = smx_gpu_view (&args.b_bias),
          .c_bias = smx_gpu_view (&args.c_bias),
          .phase_in = smx_gpu_view (&args.phase_in),
          .phase_out = smx_gpu_view (&args.phase_out),
          .last_k_in = smx_gpu_view (&args.last_k_in),
          .last_k_out = smx_gpu_view (&args.last_k_out),
          .keys = smx_gpu_offset (keys),
          .weights = smx_gpu_offset (weights),
          .slots = smx_gpu_slots (call),
          .B = sizes->B,
          .H = sizes->H,
          .M = sizes->M,
          .N = sizes->N,
          .R = sizes->R,
          .group_heads = sizes->H / sizes->G };
  struct smx_launch launch
      = { .kernel = "mimo_step_keys",
          .buffers
          = { &args.dt, &args.a, &args.trap, &args.dt_bias, &args.angle,
              &args.b, &args.c, &args.b_bias, &args.c_bias, &args.phase_in,
              &args.phase_out, &args.last_k_in, &args.last_k_out, keys,
              weights, &call->indices },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (gpu, call, &launch,
                               smx_product (p.B * p.H, p.N / 2));
}

seqmix_status
smx_gpu_mimo_step (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_mimo_scan_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  int64_t heads = sizes->B * sizes->H, M = sizes->M;
  seqmix_tensor keys = SMX_TAKE_WIDE (call, heads, SMX_MIMO_KEYS, M, sizes->N);
  seqmix_tensor weights = SMX_TAKE_WIDE (call, heads, SMX_MIMO_WEIGHTS);
  seqmix_tensor rows = SMX_TAKE_WIDE (call, heads, M, sizes->P);
  call->path = "step";
  SMX_TRY (find_keys (gpu, call, &keys, &weights));

  int64_t size = smx_gpu_mamba3_step_threads (gpu, call);
  struct smx_mimo_step_params p
      = { .shape = smx_gpu_step_shape (call, &args->state_in, &args->state_out,
                                       size, SMX_MAMBA3_STEP_ROWS),
          .output = smx_gpu_mimo_output (call, &args->y),
          .x = smx_gpu_view (&args->x),
          .mimo_x = smx_gpu_view (&args->mimo_x),
          .d = smx_gpu_view (&args->d),
          .last_x_in = smx_gpu_view (&args->last_x_in),
          .last_x_out = smx_gpu_view (&args->last_x_out),
          .keys = smx_gpu_offset (&keys),
          .weights = smx_gpu_offset (&weights),
          .rows = smx_gpu_offset (&rows),
          .M = M };
  struct smx_launch launch
      = { .kernel = "mimo_step",
          .dtype = call->dtype,
          .groups = heads,
          .group_size = size,
          .buffers
          = { &args->state_in, &args->state_out, &keys, &weights, &args->x,
              &args->mimo_x, &args->d, &args->last_x_in, &args->last_x_out,
              &rows, &args->z, &args->mimo_z, &args->mimo_o,
              &args->norm_weight, &args->y, &call->indices },
          SMX_PARAMS (p) };
  launch.variant = smx_gpu_step_variant (&launch, 3);
  return smx_gpu_launch (gpu, call, &launch);
}
