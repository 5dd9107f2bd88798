/* The forward pass of both Mambas: the chunks' y, then y = (y + d x) silu (z).
 */

#ifndef SMX_CPU_MAMBA_FORWARD_H
#define SMX_CPU_MAMBA_FORWARD_H

#include "cpu/kernels/mamba_segments.h"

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

static void
mamba_forward_crew (struct mamba_worker *worker, real *states, bool is_last)
{
  const struct mamba_tensors *args = &worker->args;
  const struct crew *crew = &worker->crew;
  const seqmix_tensor *streams[] = { args->x, args->z, args->y, NULL };
  bool leaves_state = is_last && smx_present (args->state_out);
  mamba_seek (worker, states, crew->segment);
  for (int64_t index = 0; index < crew->chunks; index++)
    {
      mamba_enter_chunk (worker, index, true);
      for (int64_t i = 0; i < crew->heads; i++)
        {
          struct tile state = mamba_state (worker, states, i);
          mamba_enter_head (worker, crew->first_head + i, true);
          mamba_look_ahead (worker, i, 1, streams);
          decay_form_mix (&worker->chunk);
          decay_output (&worker->chunk, state);
          mamba_store_y (worker, crew->first_head + i);
          if (index < crew->chunks - 1 || leaves_state)
            mamba_advance_head (worker, state, state);
          mamba_pass_chunk (worker, i);
        }
    }
  if (!is_last)
    return;
  for (int64_t i = 0; worker->kind->leave_sequence && i < crew->heads; i++)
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
        bool is_last = worker->crew.segment == worker->crew.segments - 1;
        if (!worker->job->surveying)
          mamba_forward_crew (worker, states, is_last);
        else if (!is_last)
          mamba_survey (worker);
      }
}

static void
mamba_forward (const struct smx_device *device, struct smx_call *call,
               struct mamba_tensors args, smx_task *task)
{
  struct mamba_job job = mamba_plan (call, args);
  struct smx_team team
      = smx_team_for (device, job.crews.count, mamba_work (&call->sizes));
  smx_team_equip (&team, call, task, &job);
  if (!call->measuring)
    mamba_run (&team, task, &job);
}

#endif
