/* One step of mamba3_scan.  */

#include "gpu/ssd/mamba3.h"

/* Of a view [B,T,H,...].  */
static struct smx_slim_view
without_time (struct smx_view view)
{
  return (struct smx_slim_view){
    view.offset, { view.stride[0], view.stride[2], view.stride[3] }
  };
}

static struct smx_slim_view
token_view (const seqmix_tensor *tensor)
{
  return without_time (smx_gpu_view (tensor));
}

static struct smx_slim_view
state_view (const seqmix_tensor *tensor)
{
  struct smx_view view = smx_gpu_view (tensor);
  return (struct smx_slim_view){
    view.offset, { view.stride[0], view.stride[1], view.stride[2] }
  };
}

/* Of a tensor [H,...], as the same for every sequence.  */
static struct smx_slim_view
parameter_view (const seqmix_tensor *tensor)
{
  struct smx_view view = smx_gpu_view (tensor);
  return (struct smx_slim_view){ view.offset,
                                 { 0, view.stride[0], view.stride[1] } };
}

static struct smx_mamba3_step_params
params_of (const struct smx_call *call, int64_t size)
{
  const seqmix_mamba3_scan_args *args = call->args;
  return (struct smx_mamba3_step_params){
    .shape = smx_gpu_step_shape (call, &args->state_in, &args->state_out, size,
                                 SMX_MAMBA3_STEP_ROWS),
    .activation = smx_gpu_mamba3_activation (args, call->dtype),
    .b = token_view (&args->b),
    .c = token_view (&args->c),
    .x = token_view (&args->x),
    .z = token_view (&args->z),
    .y = token_view (&args->y),
    .dt = token_view (&args->dt),
    .a = token_view (&args->a),
    .trap = token_view (&args->trap),
    .angle = without_time (smx_gpu_mamba3_angle (&args->angle)),
    .dt_bias = parameter_view (&args->dt_bias),
    .b_bias = parameter_view (&args->b_bias),
    .c_bias = parameter_view (&args->c_bias),
    .d = parameter_view (&args->d),
    .phase_in = state_view (&args->phase_in),
    .last_k_in = state_view (&args->last_k_in),
    .last_x_in = state_view (&args->last_x_in),
    .phase_out = state_view (&args->phase_out),
    .last_k_out = state_view (&args->last_k_out),
    .last_x_out = state_view (&args->last_x_out),
    .dt_type = args->dt.dtype,
    .a_type = args->a.dtype,
    .trap_type = args->trap.dtype,
    .angle_type = args->angle.dtype,
    .R = call->sizes.R
  };
}

int64_t
smx_gpu_mamba3_step_threads (const struct smx_gpu *gpu,
                             const struct smx_call *call)
{
  /* A head has one work-group, which is quickest if it holds all of it.  */
  int64_t items = smx_ceil_div (call->sizes.P, SMX_MAMBA3_STEP_ROWS)
                  * smx_ceil_div (call->sizes.N, 4);
  int64_t size
      = smx_gpu_group_size (gpu, SMX_MAMBA3_STEP_THREADS (call->dtype));
  if (items <= SMX_STEP_THREADS || !gpu->limits.is_gpu)
    size = smx_min (size, SMX_STEP_THREADS);
  return size;
}

seqmix_status
smx_gpu_mamba3_step (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_mamba3_scan_args *args = call->args;
  int64_t size = smx_gpu_mamba3_step_threads (gpu, call);
  struct smx_mamba3_step_params p = params_of (call, size);
  struct smx_launch launch
      = { .kernel = "mamba3_step",
          .dtype = call->dtype,
          .groups = call->sizes.B * call->sizes.H,
          .group_size = size,
          .buffers = { &args->state_in,  &args->state_out,  &args->b,
                       &args->c,         &args->x,          &args->z,
                       &args->y,         &args->dt,         &args->a,
                       &args->trap,      &args->angle,      &args->dt_bias,
                       &args->b_bias,    &args->c_bias,     &args->d,
                       &args->phase_in,  &args->last_k_in,  &args->last_x_in,
                       &args->phase_out, &args->last_k_out, &args->last_x_out,
                       &call->indices },
          SMX_PARAMS (p) };
  launch.variant = smx_gpu_step_variant (&launch, 2);
  call->path = "step";
  return smx_gpu_launch (gpu, call, &launch);
}
