/* Cuts a head's state into the tiles of cl/ssd/step.h.  */

#include "gpu/ssd/step.h"

enum
{
  LEAST_ITEMS = 32,
  LEAST_LANES = 4 /* their sums are read in fours */
};

struct tiling
{
  int64_t items, lanes, height, pitch, pass_tokens;
};

static int64_t
most_threads (const struct smx_gpu *gpu, const struct smx_call *call)
{
  return SMX_STEP_THREADS (smx_gpu_class (gpu), call->dtype);
}

/* The height is 0 if a row does not fit.  */
static struct tiling
tiling_of (const struct smx_gpu *gpu, const struct smx_call *call, int variant)
{
  int64_t threads = most_threads (gpu, call), width = SMX_STEP_WIDTH (variant);
  int64_t rows = SMX_MIMO_STEP_ROWS, height = threads;
  int64_t parts = rows * threads;
  int64_t most_items = threads, least_items = LEAST_ITEMS;
  struct tiling tiling = { .pitch = smx_round_up (call->sizes.N, width) };
  if (call->op->id == SMX_MAMBA2_SCAN)
    {
      rows = SMX_MAMBA2_STEP_ROWS (variant);
      height = SMX_MAMBA2_STEP_HEIGHT (threads, rows);
      most_items = SMX_MAMBA2_STEP_ITEMS (threads);
      parts = SMX_MAMBA2_STEP_PARTS (threads);
    }
  else if (call->op->id == SMX_MAMBA3_SCAN)
    {
      rows = SMX_MAMBA3_STEP_ROWS;
      height = SMX_MAMBA3_STEP_HEIGHT (threads);
      parts = SMX_MAMBA3_STEP_PARTS (threads, variant);
      /* Each pair of columns needs one.  */
      least_items = smx_max (least_items, tiling.pitch / 2);
    }
  most_items = smx_gpu_group_size (gpu, most_items);
  /* A CPU's driver compiles a kernel again for each size of group.  */
  if (gpu->limits.is_cpu)
    least_items = smx_max (least_items, most_items);
  if (smx_max (least_items, tiling.pitch / width) > most_items)
    return tiling;
  tiling.lanes = smx_max (smx_gpu_lanes (tiling.pitch / width, most_items),
                          smx_max (rows, LEAST_LANES));
  /* Work-items that hold no rows would need room for them.  */
  while (height / rows * tiling.lanes < least_items)
    tiling.lanes *= 2;
  int64_t blocks = smx_ceil_div (smx_min (call->sizes.P, height), rows);
  tiling.items = smx_gpu_lanes (smx_max (blocks * tiling.lanes, least_items),
                                most_items);
  tiling.height = tiling.items / tiling.lanes * rows;
  /* A work-item adds up one row of one token.  */
  tiling.pass_tokens = smx_min (parts / tiling.items, tiling.lanes) / rows;
  return tiling;
}

bool
smx_gpu_ssd_takes_step (const struct smx_gpu *gpu, const struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t threads = most_threads (gpu, call);
  /* Wide states take the most tiles, and narrow ones the most padding.  */
  int64_t height = tiling_of (gpu, call, 0).height;
  int64_t pitch = smx_round_up (sizes->N, SMX_STEP_WIDTH (SMX_BF16_STATE));
  if (height == 0)
    return false;
  if (call->op->id != SMX_MIMO_SCAN)
    return (2 * sizes->T + 1) * pitch <= SMX_STEP_KEYS (threads);
  return 3 * sizes->M * pitch <= SMX_MIMO_STEP_KEYS (threads)
         && smx_product (smx_round_up (sizes->P, SMX_MIMO_STEP_ROWS), sizes->M)
                <= SMX_MIMO_STEP_INPUTS (threads)
         && (sizes->T == 1 || sizes->P <= height);
}

seqmix_status
smx_gpu_ssd_launch_step (struct smx_gpu *gpu, struct smx_call *call,
                         struct smx_launch *launch,
                         struct smx_step_shape *shape)
{
  const struct smx_sizes *sizes = &call->sizes;
  struct tiling tiling = tiling_of (gpu, call, launch->variant);
  *shape
      = (struct smx_step_shape){ .state_in = SMX_VIEW4 (*launch->buffers[0]),
                                 .state_out = SMX_VIEW4 (*launch->buffers[1]),
                                 .slots = smx_gpu_slots (call),
                                 .H = (int32_t)sizes->H,
                                 .P = (int32_t)sizes->P,
                                 .N = (int32_t)sizes->N,
                                 .group_heads = (int32_t)(sizes->H / sizes->G),
                                 .lane_bits = smx_gpu_bits (tiling.lanes),
                                 .height_bits = smx_gpu_bits (tiling.height),
                                 .pitch = (int32_t)tiling.pitch,
                                 .pass_tokens = (int32_t)tiling.pass_tokens };
  /* Mamba-3's has one tile, and asks for the state late, which slows a batch
     that fills the device.  */
  if (launch->variant == SMX_ONE_TOKEN && call->op->id == SMX_MAMBA3_SCAN
      && (sizes->P > tiling.height
          || sizes->B * sizes->H > 2 * gpu->limits.compute_units))
    launch->variant = 1;
  launch->dtype = call->dtype;
  launch->group_size = tiling.items;
  /* Only Mamba-2 has no small states, which a head's rows would share.  */
  launch->groups = smx_product (sizes->B * sizes->H,
                                call->op->id == SMX_MAMBA2_SCAN
                                    ? smx_ceil_div (sizes->P, tiling.height)
                                    : 1);
  call->path = "step";
  return smx_gpu_launch (gpu, call, launch);
}
