/* Plans gather_rows, scatter_rows, swiglu, scale and standardize.  */

#include "gpu/common/planning.h"

#include "cl/elementwise/params.h"

enum
{
  ITEMS_PER_UNIT = 1024 /* that keep a GPU's compute unit busy */
};

static seqmix_status
move_rows (struct smx_gpu *gpu, struct smx_call *call, bool scattering)
{
  const smx_rows_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  bool adding = scattering && args->accumulate;
  /* Each class reads all the indices, so there are no more than help.  */
  int64_t items = gpu->limits.compute_units
                  * (gpu->limits.is_gpu ? ITEMS_PER_UNIT : SMX_MAX_GROUP_SIZE);
  struct smx_rows_params p
      = { .table = smx_gpu_view (&args->table),
          .index = smx_gpu_view (&args->index),
          .rows = smx_gpu_view (&args->rows),
          .B = sizes->B,
          .T = sizes->T,
          .C = sizes->C,
          .V = sizes->V,
          .scattering = scattering,
          .classes
          = smx_gpu_lanes (smx_min (items / sizes->C, sizes->V), 1024) };
  struct smx_launch launch
      = { .kernel = adding ? "add_rows" : "move_rows",
          .buffers = { &args->table, &args->index, &args->rows },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (
      gpu, call, &launch,
      smx_product (adding ? p.classes : sizes->B * sizes->T, sizes->C));
}

seqmix_status
smx_gpu_gather_rows (struct smx_gpu *gpu, struct smx_call *call)
{
  return move_rows (gpu, call, false);
}

seqmix_status
smx_gpu_scatter_rows (struct smx_gpu *gpu, struct smx_call *call)
{
  return move_rows (gpu, call, true);
}

seqmix_status
smx_gpu_swiglu (struct smx_gpu *gpu, struct smx_call *call)
{
  static const smx_swiglu_args none;
  const smx_swiglu_args *args = call->args;
  const smx_swiglu_args *grads = call->grads ? call->grads : &none;
  const seqmix_tensor *y = call->grads ? &grads->y : &args->y;
  struct smx_swiglu_params p = { .x = smx_gpu_view (&args->x),
                                 .z = smx_gpu_view (&args->z),
                                 .y = smx_gpu_view (y),
                                 .dx = smx_gpu_view (&grads->x),
                                 .dz = smx_gpu_view (&grads->z),
                                 .B = call->sizes.B,
                                 .T = call->sizes.T,
                                 .C = call->sizes.C,
                                 .backward = call->grads != NULL };
  struct smx_launch launch
      = { .kernel = "swiglu",
          .buffers = { &args->x, &args->z, y, &grads->x, &grads->z },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (gpu, call, &launch, smx_elements (&args->x));
}

seqmix_status
smx_gpu_scale (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_scale_args *args = call->args;
  struct smx_scale_params p
      = { .x = smx_gpu_view (&args->x),
          .M = call->sizes.M,
          .C = call->sizes.C,
          .factor = smx_gpu_real (call->dtype, args->factor) };
  struct smx_launch launch
      = { .kernel = "scale", .buffers = { &args->x }, SMX_PARAMS (p) };
  return smx_gpu_launch_items (gpu, call, &launch, smx_elements (&args->x));
}

seqmix_status
smx_gpu_standardize (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_standardize_args *args = call->args;
  struct smx_standardize_params p = { .x = smx_gpu_view (&args->x),
                                      .mean = smx_gpu_view (&args->mean),
                                      .scale = smx_gpu_view (&args->scale),
                                      .gaps = smx_gpu_view (&args->gaps),
                                      .y = smx_gpu_view (&args->y),
                                      .missing = smx_gpu_view (&args->missing),
                                      .M = call->sizes.M,
                                      .C = call->sizes.C,
                                      .inverse = args->inverse };
  struct smx_launch launch
      = { .kernel = "standardize",
          .buffers = { &args->x, &args->mean, &args->scale, &args->gaps,
                       &args->y, &args->missing },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (gpu, call, &launch, smx_elements (&args->x));
}
