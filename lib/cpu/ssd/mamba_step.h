/* What both Mambas do round step.h: y = (y + d x) silu (z).  An item is a few
   heads of one sequence, whose weights and decays are found together, in the
   lanes of a vector.  */

#ifndef SMX_CPU_SSD_MAMBA_STEP_H
#define SMX_CPU_SSD_MAMBA_STEP_H

#include "cpu/ssd/step.h"
#include "cpu/ssd/worker.h"

enum
{
  STEP_HEADS = LANE_COUNT < 4 ? LANE_COUNT : 4
};

/* The heads [first, end) of sequence S.  */
struct step_heads
{
  int64_t s, first, end;
};

static struct step_heads
step_heads_at (const struct smx_sizes *sizes, int64_t item)
{
  int64_t runs = smx_ceil_div (sizes->H, STEP_HEADS);
  int64_t first = item % runs * STEP_HEADS;
  return (struct step_heads){ item / runs, first,
                              smx_min (first + STEP_HEADS, sizes->H) };
}

/* Their elements of a [B,1,H] tensor.  */
INLINE vec
step_tokens (const seqmix_tensor *tensor, struct step_heads heads)
{
  return fetch (row_of (tensor, 2, heads.s, 0, 0), heads.first, heads.end);
}

/* And of an [H] tensor.  */
INLINE vec
step_parameters (const seqmix_tensor *tensor, struct step_heads heads)
{
  return fetch (row_of (tensor, 0, 0, 0, 0), heads.first, heads.end);
}

/* The same heads' inputs in a later sequence.  In a wide projection they lie
   far apart.  */
INLINE void
step_prefetch (const struct mamba_tensors *args, struct step_heads heads)
{
  int64_t s = heads.s + ROWS_AHEAD, count = heads.end - heads.first;
  if (s >= args->x->shape[0])
    return;
  prefetch_row (row_of (args->dt, 2, s, 0, heads.first), count);
  prefetch_row (row_of (args->x, 3, s, 0, heads.first),
                count * args->x->shape[3]);
  prefetch_row (row_of (args->z, 3, s, 0, heads.first),
                count * args->x->shape[3]);
  prefetch_row (row_of (args->b, 3, s, 0, 0), args->b->shape[3]);
  prefetch_row (row_of (args->c, 3, s, 0, 0), args->b->shape[3]);
}

/* With STEP's keys and decay in place.  LAST_X is weighted already, and null
   where STEP has no last_k.  */
static void
mamba_step_head (const struct smx_call *call, const struct mamba_tensors *args,
                 struct ssd_step *step, int64_t s, int64_t h, real weight,
                 const real *last_x)
{
  int64_t P = args->x->shape[3];
  struct smx_row xs = row_of (args->x, 3, s, 0, h);
  struct smx_row zs = row_of (args->z, 3, s, 0, h);
  struct smx_row ys = row_of (args->y, 3, s, 0, h);
  struct smx_row skip = mamba_skip (args->d, h);
  vec head_skip = splat (args->d->rank == 1 ? *(const real *)skip.data : 0);
  prefetch_state (call, args->state_in, s + ROWS_AHEAD, h);
  step->from = state_grid (args->state_in, 2, 3, slot_of (call, s), h, 0);
  step->to = state_grid (args->state_out, 2, 3, slot_of (call, s), h, 0);
  for (int64_t p = 0; p < P; p += LANES)
    {
      vec x = fetch (xs, p, P);
      vec y = (args->d->rank == 1 ? head_skip : fetch (skip, p, P)) * x;
      y += ssd_step (step, p, smx_min (LANES, P - p), weight * x,
                     last_x ? load (last_x + p) : splat (0));
      if (zs.data)
        y *= activate (fetch (zs, p, P), SEQMIX_ACTIVATION_SILU).value;
      deposit (ys, p, P, y);
    }
}

/* TASK is given the call.  */
static void
mamba_step (const struct smx_device *device, struct smx_call *call,
            smx_task *task)
{
  const struct smx_sizes *sizes = &call->sizes;
  struct smx_loop loop
      = smx_plan_loop (device, sizes->S * smx_ceil_div (sizes->H, STEP_HEADS),
                       (double)sizes->S * (double)sizes->H * (double)sizes->P
                           * (double)padded (sizes->N) * SMX_ELEMENT_WORK / 2);
  smx_take_loop_scratch (&loop, call, task, call);
  if (!call->measuring)
    smx_parallel_for (&loop, task, call);
}

#endif
