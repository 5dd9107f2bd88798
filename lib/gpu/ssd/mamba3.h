/* What the planners of mamba3_scan, its step and mimo_scan share.  */

#ifndef SMX_GPU_MAMBA3_H
#define SMX_GPU_MAMBA3_H

#include "gpu/ssd/ssd.h"

static inline struct smx_mamba3_activation
smx_gpu_mamba3_activation (const seqmix_mamba3_scan_args *args,
                           seqmix_dtype dtype)
{
  return (struct smx_mamba3_activation){
    .heavy_tail = args->a_activation == SEQMIX_ACTIVATION_HEAVY_TAIL,
    .floor = smx_gpu_real (dtype, args->a_floor),
    .activated = args->activated
  };
}

static inline struct smx_mamba3_rates
smx_gpu_mamba3_rates (const seqmix_mamba3_scan_args *args)
{
  return (struct smx_mamba3_rates){ smx_gpu_view (&args->dt),
                                    smx_gpu_view (&args->a),
                                    smx_gpu_view (&args->trap) };
}

/* As [B,T,H,R], in either form.  */
static inline struct smx_view
smx_gpu_mamba3_angle (const seqmix_tensor *angle)
{
  struct smx_view view = smx_gpu_view (angle);
  if (angle->rank == 3)
    {
      view.stride[3] = view.stride[2];
      view.stride[2] = 0;
    }
  return view;
}

/* The chunked scan, along CUTS.  If those give a token several rows, then x,
   y, b and c have a row of time for each, and last_x has them last, as the
   biases and last_k do.  There is then no z and no last_x_out.  */
seqmix_status smx_gpu_mamba3_rows (struct smx_gpu *gpu, struct smx_call *call,
                                   const struct smx_gpu_cuts *cuts);

smx_gpu_planner smx_gpu_mamba3_step;

#endif
