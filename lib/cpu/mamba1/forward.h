/* mamba1_scan, forward.  */

#ifndef SMX_CPU_MAMBA1_FORWARD_H
#define SMX_CPU_MAMBA1_FORWARD_H

#include "cpu/mamba1/worker.h"

/* y replaces x in the worker.  */
static void
mamba1_forward_chunk (const struct mamba1_worker *worker, struct tile state)
{
  const seqmix_mamba1_scan_args *args = worker->args;
  for (int64_t t = 0; t < worker->tokens.length; t++)
    {
      mamba1_prefetch (worker, &args->x, MAMBA1_CHUNK + t);
      mamba1_prefetch (worker, &args->dt, MAMBA1_CHUNK + t);
      mamba1_prefetch (worker, &args->z, MAMBA1_CHUNK + t);
      mamba1_prefetch (worker, &args->y, t);
      for (int64_t j = 0; j < worker->block.count; j += LANES)
        {
          struct tile own = { state.data + j, state.pitch };
          vec y = mamba1_advance (worker, t, j, own, own, true);
          if (smx_present (&args->z))
            y *= activate (load (at (worker->z, t) + j),
                           SEQMIX_ACTIVATION_SILU)
                     .value;
          store (at (worker->x, t) + j, y);
        }
    }
  mamba1_store_tokens (worker, &args->y, worker->x);
}

static void
mamba1_forward_task (const void *job, int64_t first, int64_t end,
                     struct smx_scratch *scratch)
{
  struct mamba1_worker worker = mamba1_worker (job, scratch);
  const seqmix_mamba1_scan_args *args = worker.args;
  struct tile state = take_tile (scratch, worker.N, worker.width);
  for (int64_t item = first; item < end; item++)
    {
      mamba1_begin_item (&worker, item);
      load_tile (state, mamba1_states (&worker, &args->state_in), worker.N,
                 worker.block.count);
      for (int64_t chunk = 0; chunk * MAMBA1_CHUNK < worker.sequence.length;
           chunk++)
        if (worker.job->call->states_only)
          mamba1_pass_state (&worker, chunk, state.data, state.data);
        else
          {
            mamba1_load_chunk (&worker, chunk, true);
            mamba1_forward_chunk (&worker, state);
          }
      store_tile (mamba1_states (&worker, &args->state_out), state, worker.N,
                  worker.block.count);
    }
}

#endif
