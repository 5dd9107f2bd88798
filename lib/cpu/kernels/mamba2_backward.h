/* The gradients of mamba2_forward.h.  An item is a crew.  It sums the
   parameters' gradients over its own sequence, and those sums are added in
   order afterwards.  */

#ifndef SMX_CPU_MAMBA2_BACKWARD_H
#define SMX_CPU_MAMBA2_BACKWARD_H

#include "cpu/kernels/decay_backward.h"
#include "cpu/kernels/mamba2_forward.h"

struct mamba2_job
{
  const struct smx_call *call;
  struct crews crews;
  int64_t most_chunks;
  struct shared_gradient db, dc;
  struct tile da_log, ddt_bias; /* [S,H] */
  struct tile dd;               /* [S,H*d_size] */
  int64_t d_size;               /* a head's: 1 or P, or 0 if not wanted */
};

struct mamba2_rewinder
{
  struct mamba2_worker forward;
  const struct mamba2_job *job;
  const seqmix_mamba2_scan_args *grads;
  struct decay_gradients g;
  real *dstates;
};

static void
mamba2_advance (void *data, int64_t index, real *to, real *from)
{
  struct mamba2_worker *worker = &((struct mamba2_rewinder *)data)->forward;
  const seqmix_tensor *streams[] = { &worker->args->x, NULL };
  mamba2_enter_chunk (worker, index, false);
  for (int64_t i = 0; i < worker->crew.heads; i++)
    {
      mamba2_enter_head (worker, worker->crew.first_head + i);
      mamba2_look_ahead (worker, i, 1, streams);
      decay_advance (&worker->chunk, mamba2_state (worker, to, i),
                     mamba2_state (worker, from, i));
    }
}

/* Takes dy back through the gate.  Only dz needs the output again.  */
static void
mamba2_through_gate (struct mamba2_rewinder *back, int64_t h,
                     struct tile state)
{
  const struct mamba2_worker *worker = &back->forward;
  struct grid zs = mamba2_rows (worker, &worker->args->z, h);
  struct grid dzs = mamba2_rows (worker, &back->grads->z, h);
  int64_t P = worker->chunk.P;
  if (dzs.row.data)
    decay_output (&worker->chunk, state);
  for (int64_t t = 0; t < worker->chunk.length; t++)
    {
      struct smx_row z = row_in (zs, t), dz = row_in (dzs, t);
      real *dy = at (back->g.dy, t);
      for (int64_t p = 0; p < P; p += LANES)
        {
          struct activated gate
              = activate (fetch (z, p, P), SEQMIX_ACTIVATION_SILU);
          if (dz.data)
            deposit (dz, p, P,
                     load (dy + p) * gate.slope
                         * mamba2_ungated (worker, t, p));
          store (dy + p, load (dy + p) * gate.value);
        }
    }
}

/* Completes dx, and adds to d's gradient.  */
static void
mamba2_through_skip (const struct mamba2_rewinder *back, int64_t h)
{
  const struct mamba2_worker *worker = &back->forward;
  const struct mamba2_job *job = back->job;
  struct tile x = worker->chunk.x, dx = back->g.dx, dy = back->g.dy;
  int64_t P = worker->chunk.P, length = worker->chunk.length;
  real *dd = at (job->dd, worker->crew.s) + h * job->d_size;
  for (int64_t p = 0; p < P; p += LANES)
    {
      vec sum = { 0 }, skip = load (worker->skip + p);
      for (int64_t t = 0; t < length; t++)
        {
          vec gradient = load (at (dy, t) + p);
          sum += gradient * load (at (x, t) + p);
          add_to (at (dx, t) + p, skip * gradient);
        }
      if (job->d_size == 1)
        *dd += sum_lanes (sum);
      else if (job->d_size)
        deposit (as_row (dd), p, P, fetch (as_row (dd), p, P) + sum);
    }
  store_tile (mamba2_rows (worker, &back->grads->x, h), dx, length, P);
}

static void
mamba2_through_delta (const struct mamba2_rewinder *back, int64_t h)
{
  const struct mamba2_worker *worker = &back->forward;
  const struct decay_chunk *chunk = &worker->chunk;
  const struct decay_gradients *g = &back->g;
  struct smx_row ddt = row_of (&back->grads->dt, 1,
                               worker->crew.sequence.batch, worker->start, h);
  vec da_log = { 0 }, ddt_bias = { 0 };
  for (int64_t t = 0; t < chunk->length; t += LANES)
    {
      vec_mask inside = first_lanes (chunk->length - t);
      vec biased = load (worker->biased + t), unclamped = softplus (biased);
      vec clamped = mamba2_clamp (worker->args, unclamped);
      vec dlog_decay = load (g->dlog_decay + t);
      vec ddelta
          = load (g->dw + t) + load (g->de + t) - worker->rate * dlog_decay;
      vec dbiased
          = only (inside & ~((clamped < unclamped) | (clamped > unclamped)),
                  ddelta * sigmoid (biased));
      deposit (ddt, t, chunk->length, dbiased);
      ddt_bias += dbiased;
      da_log += only (inside, dlog_decay * load (chunk->log_decay + t));
    }
  at (back->job->da_log, worker->crew.s)[h] += sum_lanes (da_log);
  at (back->job->ddt_bias, worker->crew.s)[h] += sum_lanes (ddt_bias);
}

static void
mamba2_retreat (void *data, int64_t index, real *states)
{
  struct mamba2_rewinder *back = data;
  struct mamba2_worker *worker = &back->forward;
  struct decay_chunk *chunk = &worker->chunk;
  const struct crew *crew = &worker->crew;
  const seqmix_tensor *streams[]
      = { &worker->args->x, &back->grads->y, &worker->args->z,
          &back->grads->x,  &back->grads->z, NULL };
  mamba2_enter_chunk (worker, index, true);
  decay_begin_keys (chunk, &back->g);
  for (int64_t i = 0; i < crew->heads; i++)
    {
      int64_t h = crew->first_head + i;
      struct tile state = mamba2_state (worker, states, i);
      mamba2_enter_head (worker, h);
      mamba2_look_ahead (worker, i, -1, streams);
      decay_form_mix (chunk);
      load_tile (back->g.dy, mamba2_rows (worker, &back->grads->y, h),
                 chunk->length, chunk->P);
      if (smx_present (&worker->args->z))
        mamba2_through_gate (back, h, state);
      decay_backward (chunk, &back->g, state,
                      mamba2_state (worker, back->dstates, i));
      mamba2_through_skip (back, h);
      mamba2_through_delta (back, h);
    }
  decay_end_keys (chunk, &back->g);
  store_tile (shared_gradient_rows (&back->job->dc, crew, worker->start),
              back->g.dq, chunk->length, chunk->N);
  store_tile (shared_gradient_rows (&back->job->db, crew, worker->start),
              back->g.dk, chunk->length, chunk->N);
}

static void
mamba2_backward_task (const void *data, int64_t first, int64_t end,
                      struct smx_scratch *scratch)
{
  const struct mamba2_job *job = data;
  const struct smx_sizes *sizes = &job->call->sizes;
  struct mamba2_rewinder back = { .job = job, .grads = job->call->grads };
  struct mamba2_worker *worker = &back.forward;
  struct rewind walk
      = { .advance = mamba2_advance, .retreat = mamba2_retreat };
  mamba2_take (worker, job->call, scratch);
  decay_take_gradients (&back.g, scratch, sizes->P, sizes->N);
  back.dstates = mamba2_take_states (sizes, scratch);
  rewind_take (&walk, scratch, job->most_chunks,
               smx_product (smx_product (job->crews.heads, sizes->N),
                            padded (sizes->P)));
  for (int64_t item = first; item < end; item++)
    {
      worker->crew = crew_at (job->call, &job->crews, item);
      mamba2_load_states (worker, walk.spans.data, &worker->args->state_in);
      mamba2_load_states (worker, back.dstates, &back.grads->state_out);
      rewind_run (&walk, &back,
                  mamba2_chunks (sizes, worker->crew.sequence.length));
      mamba2_store_states (worker, &back.grads->state_in, back.dstates);
    }
}

static void
mamba2_sum_parameters (const struct mamba2_job *job)
{
  const seqmix_mamba2_scan_args *grads = job->call->grads;
  int64_t S = job->call->sizes.S, H = job->call->sizes.H;
  sum_rows (row_of (&grads->a_log, 0, 0, 0, 0), as_grid (job->da_log), S, H,
            false);
  sum_rows (row_of (&grads->dt_bias, 0, 0, 0, 0), as_grid (job->ddt_bias), S,
            H, false);
  for (int64_t h = 0; job->d_size && h < H; h++)
    sum_rows (mamba2_skip (&grads->d, h),
              (struct grid){ as_row (job->dd.data + h * job->d_size),
                             job->dd.pitch },
              S, job->d_size, false);
}

static void
mamba2_backward (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_mamba2_scan_args *grads = call->grads;
  const struct smx_sizes *sizes = &call->sizes;
  struct mamba2_job job
      = { .call = call,
          .crews = crews_of (sizes),
          .most_chunks = mamba2_chunks (sizes, longest_sequence (call)) };
  if (smx_present (&grads->d))
    job.d_size = grads->d.rank == 2 ? sizes->P : 1;
  job.db = take_shared_gradient (call, &job.crews, &grads->b);
  job.dc = take_shared_gradient (call, &job.crews, &grads->c);
  job.da_log = take_tile (&call->scratch, sizes->S, sizes->H);
  job.ddt_bias = take_tile (&call->scratch, sizes->S, sizes->H);
  job.dd = take_tile (&call->scratch, sizes->S, sizes->H * job.d_size);
  struct smx_team team
      = smx_team_for (device, job.crews.count, 3 * mamba2_work (sizes));
  smx_team_equip (&team, call, mamba2_backward_task, &job);
  if (call->measuring)
    return;
  clear_tile (job.da_log, sizes->S);
  clear_tile (job.ddt_bias, sizes->S);
  clear_tile (job.dd, sizes->S);
  smx_team_run (&team, mamba2_backward_task, &job);
  sum_shared_gradient (device, &job.db);
  sum_shared_gradient (device, &job.dc);
  mamba2_sum_parameters (&job);
}

#endif
