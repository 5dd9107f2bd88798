/* SSD, forward, for every Mamba: each chunk's y (chunk.h), then y = (y + d x)
   silu (z).  An item is a block of heads in one segment of a sequence.  */

#ifndef SMX_CPU_SSD_FORWARD_H
#define SMX_CPU_SSD_FORWARD_H

#include "cpu/ssd/states.h"

static void
mamba_store_y (const struct mamba_worker *worker, int64_t h)
{
  struct grid ys = mamba_rows (worker, worker->args.y, h);
  struct grid zs = mamba_rows (worker, worker->args.z, h);
  int64_t P = worker->chunk.P;
  for (int64_t t = 0; t < worker->chunk.length; t++)
    {
      struct smx_row y = row_in (ys, t), z = row_in (zs, t);
      for (int64_t p = 0; p < P; p += LANES)
        {
          vec value = mamba_ungated (worker, t, p);
          if (z.data)
            value *= activate (fetch (z, p, P), SEQMIX_ACTIVATION_SILU).value;
          deposit (y, p, P, value);
        }
    }
}

/* The states after the segment are complete only if LEAVES_STATE.  */
static void
mamba_write_segment (struct mamba_worker *worker, real *states,
                     bool leaves_state)
{
  const struct mamba_tensors *args = &worker->args;
  const struct head_block *block = &worker->block;
  const seqmix_tensor *streams[] = { args->x, args->z, args->y, NULL };
  for (int64_t index = 0; index < block->chunks; index++)
    {
      mamba_enter_chunk (worker, index, true);
      for (int64_t i = 0; i < block->heads; i++)
        {
          struct tile state = mamba_state (worker, states, i);
          mamba_enter_head (worker, block->first_head + i, true);
          mamba_prefetch (worker, i, 1, streams);
          ssd_mask_scores (&worker->chunk);
          ssd_output (&worker->chunk, state);
          worker->kind->store_y (worker, block->first_head + i);
          if (index < block->chunks - 1 || leaves_state)
            mamba_advance_head (worker, state, state);
          mamba_append_chunk (worker, i);
        }
    }
}

static void
mamba_forward_block (struct mamba_worker *worker, real *states, bool is_last)
{
  const struct mamba_tensors *args = &worker->args;
  const struct head_block *block = &worker->block;
  if (!worker->job->call->states_only)
    {
      mamba_seek (worker, states, block->segment);
      mamba_write_segment (worker, states,
                           is_last && smx_present (args->state_out));
    }
  else if (is_last)
    mamba_seek_end (worker, states);
  if (!is_last)
    return;
  for (int64_t i = 0; worker->kind->leave_sequence && i < block->heads; i++)
    worker->kind->leave_sequence (worker, i, mamba_state (worker, states, i));
  mamba_store_states (worker, args->state_out, states);
}

/* The body of a task.  */
static void
mamba_forward_items (struct mamba_worker *worker, int64_t first, int64_t end,
                     struct smx_scratch *scratch)
{
  real *states = mamba_take_states (worker->job, scratch);
  for (int64_t item = first; item < end; item++)
    if (mamba_enter_item (worker, item))
      {
        bool is_last = worker->block.segment == worker->block.segments - 1;
        if (!worker->job->first_pass)
          mamba_forward_block (worker, states, is_last);
        else if (!is_last || worker->job->call->states_only)
          mamba_first_pass (worker);
      }
}

static void
mamba_forward (const struct smx_device *device, struct smx_call *call,
               struct mamba_tensors args, smx_task *task)
{
  struct mamba_job job = mamba_plan (call, args);
  struct smx_loop loop
      = smx_plan_loop (device, job.blocks.count, mamba_work (&job));
  smx_take_loop_scratch (&loop, call, task, &job);
  if (!call->measuring)
    mamba_run (&loop, task, &job);
}

#endif
