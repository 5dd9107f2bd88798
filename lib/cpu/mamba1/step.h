/* mamba1_scan for one decoding step.  A vector's lanes are a channel's
   states here, as they lie in memory.  An item is a block of channels of one
   sequence, and neighbouring items share their A.  */

#ifndef SMX_CPU_MAMBA1_STEP_H
#define SMX_CPU_MAMBA1_STEP_H

#include "cpu/mamba1/worker.h"

struct mamba1_step
{
  const seqmix_mamba1_scan_args *args;
  int64_t N, slot; /* of the present sequence */
  struct mamba1_block block;
  struct tile rate; /* [width,N] */
  real *b, *c;      /* [N] */
};

static void
mamba1_step_rates (const struct mamba1_step *step)
{
  struct grid a = grid_of (&step->args->a_log, 0, 1, step->block.first, 0, 0);
  for (int64_t i = 0; i < step->block.count; i++)
    for (int64_t n = 0; n < step->N; n += LANES)
      store (at (step->rate, i) + n,
             mamba1_rate (step->args, fetch (row_in (a, i), n, step->N)));
}

/* The vector of channels at J of the block, in sequence S.  */
static void
mamba1_step_channels (const struct mamba1_step *step, int64_t s, int64_t j)
{
  const seqmix_mamba1_scan_args *args = step->args;
  int64_t N = step->N, first = step->block.first + j;
  int64_t count = smx_min (LANES, step->block.count - j);
  vec x = fetch (row_of (&args->x, 2, s, 0, first), 0, count);
  vec delta = mamba1_delta (
      args, fetch (row_of (&args->dt, 2, s, 0, first), 0, count)
                + fetch (row_of (&args->dt_bias, 0, first, 0, 0), 0, count));
  real deltas[LANE_COUNT], inputs[LANE_COUNT];
  store (deltas, delta);
  store (inputs, delta * x);
  struct grid from = state_grid (&args->state_in, 1, 2, step->slot, first, 0);
  struct grid to = state_grid (&args->state_out, 1, 2, step->slot, first, 0);
  vec sums[LANE_COUNT] = { 0 };
  for (int64_t n = 0; n < N; n += LANES)
    for (int64_t i = 0; i < count; i++)
      {
        vec state = decay_and_add (
            split_decay (deltas[i] * load (at (step->rate, j + i) + n)),
            fetch (row_in (from, i), n, N), inputs[i] * load (step->b + n));
        deposit (row_in (to, i), n, N, state);
        sums[i] += state * load (step->c + n);
      }
  vec y = sum_lanes_of_each (sums)
          + x * fetch (row_of (&args->d, 0, first, 0, 0), 0, count);
  if (smx_present (&args->z))
    y *= activate (fetch (row_of (&args->z, 2, s, 0, first), 0, count),
                   SEQMIX_ACTIVATION_SILU)
             .value;
  deposit (row_of (&args->y, 2, s, 0, first), 0, count, y);
}

static void
mamba1_step_task (const void *data, int64_t first, int64_t end,
                  struct smx_scratch *scratch)
{
  const struct mamba1_job *job = data;
  int64_t S = job->call->sizes.S, N = job->call->sizes.N;
  struct mamba1_step step = { .args = job->call->args, .N = N };
  step.rate = take_tile (scratch, job->width, N);
  step.b = take_reals (scratch, N);
  step.c = take_reals (scratch, N);
  for (int64_t item = first; item < end; item++)
    {
      int64_t s = item % S;
      step.slot = slot_of (job->call, s);
      if (item == first || s == 0)
        {
          step.block = mamba1_block (job, item / S);
          mamba1_step_rates (&step);
        }
      load_row (step.b, row_of (&step.args->b, 3, s, 0, step.block.group), N);
      load_row (step.c, row_of (&step.args->c, 3, s, 0, step.block.group), N);
      for (int64_t j = 0; j < step.block.count; j += LANES)
        mamba1_step_channels (&step, s, j);
    }
}

#endif
