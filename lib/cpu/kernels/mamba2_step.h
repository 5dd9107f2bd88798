/* mamba2_scan for one token.  An item is a few heads of one sequence, whose
   deltas and decays are found together, in the lanes of a vector.  */

#ifndef SMX_CPU_MAMBA2_STEP_H
#define SMX_CPU_MAMBA2_STEP_H

#include "cpu/kernels/decay_step.h"
#include "cpu/kernels/mamba2_forward.h"

enum
{
  STEP_HEADS = LANE_COUNT < 4 ? LANE_COUNT : 4
};

static void
mamba2_step_head (const struct smx_call *call, struct decay_step *step,
                  int64_t s, int64_t h, real delta)
{
  const seqmix_mamba2_scan_args *args = call->args;
  int64_t P = call->sizes.P;
  struct smx_row xs = row_of (&args->x, 3, s, 0, h);
  struct smx_row zs = row_of (&args->z, 3, s, 0, h);
  struct smx_row ys = row_of (&args->y, 3, s, 0, h);
  struct smx_row skip = mamba2_skip (&args->d, h);
  step->from = grid_of (&args->state_in, 2, 3, s, h, 0);
  step->to = grid_of (&args->state_out, 2, 3, s, h, 0);
  for (int64_t p = 0; p < P; p += LANES)
    {
      vec x = fetch (xs, p, P);
      vec y = fetch (skip, p, P) * x;
      y += decay_step (step, p, smx_min (LANES, P - p), delta * x);
      if (zs.data)
        y *= activate (fetch (zs, p, P), SEQMIX_ACTIVATION_SILU).value;
      deposit (ys, p, P, y);
    }
}

static void
mamba2_step_heads (const struct smx_call *call, struct tile keys, int64_t s,
                   int64_t first)
{
  const seqmix_mamba2_scan_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  int64_t end = smx_min (first + STEP_HEADS, sizes->H);
  vec biased = fetch (row_of (&args->dt, 2, s, 0, 0), first, end)
               + fetch (row_of (&args->dt_bias, 0, 0, 0, 0), first, end);
  vec a_log = fetch (row_of (&args->a_log, 0, 0, 0, 0), first, end);
  vec delta = mamba2_clamp (args, softplus (biased));
  vec decay = exponential (-exponential (a_log) * delta);

  struct decay_step step
      = { .N = sizes->N, .q = at (keys, 0), .k = at (keys, 1) };
  int64_t group_heads = sizes->H / sizes->G, group_end = first;
  for (int64_t h = first; h < end; h++)
    {
      if (h == group_end)
        {
          int64_t g = h / group_heads;
          group_end = (g + 1) * group_heads;
          load_row (at (keys, 0), row_of (&args->c, 3, s, 0, g), sizes->N);
          load_row (at (keys, 1), row_of (&args->b, 3, s, 0, g), sizes->N);
        }
      step.decay = decay[h - first];
      mamba2_step_head (call, &step, s, h, delta[h - first]);
    }
}

static void
mamba2_step_task (const void *data, int64_t first, int64_t end,
                  struct smx_scratch *scratch)
{
  const struct smx_call *call = data;
  struct tile keys = take_tile (scratch, 2, call->sizes.N);
  int64_t runs = smx_ceil_div (call->sizes.H, STEP_HEADS);
  for (int64_t item = first; item < end; item++)
    mamba2_step_heads (call, keys, item / runs, item % runs * STEP_HEADS);
}

static void
mamba2_step (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_mamba2_scan_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  struct smx_team team
      = smx_team_for (device, sizes->S * smx_ceil_div (sizes->H, STEP_HEADS),
                      (double)smx_elements (&args->x)
                          * (double)padded (sizes->N) * SMX_ELEMENT_WORK / 2);
  smx_team_equip (&team, call, mamba2_step_task, call);
  if (!call->measuring)
    smx_team_run (&team, mamba2_step_task, call);
}

#endif
