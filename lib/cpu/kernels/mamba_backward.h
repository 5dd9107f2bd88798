/* The gradients of mamba_forward.h.  An item sums the parameters' gradients
   over its own segment, and those parts are added in order afterwards.  */

#ifndef SMX_CPU_MAMBA_BACKWARD_H
#define SMX_CPU_MAMBA_BACKWARD_H

#include "cpu/kernels/decay_backward.h"
#include "cpu/kernels/mamba_segments.h"

struct mamba_backward_job
{
  struct mamba_job forward;
  struct mamba_tensors grads;
  struct smx_team team;
  struct tile dstarts; /* to the states' gradients what `ends' is to them */
  struct shared_gradient db, dc;
  int64_t parts;
  struct tile ddt_bias; /* [parts,H] */
  struct tile dd;       /* [parts,H*d_size] */
  int64_t d_size;       /* a head's: 1 or P, or 0 if not wanted */
};

struct mamba_rewinder;

/* In the order of their calls.  */
struct mamba_backward_kind
{
  /* Converts dstates from the caller's.  SPARE has room for the crew's
     states.  May be null.  */
  void (*leave_sequence) (struct mamba_rewinder *back, real *spare);
  void (*begin_chunk) (struct mamba_rewinder *back);
  /* Runs decay_backward, and takes its results to the kind's own inputs.  */
  void (*head) (struct mamba_rewinder *back, int64_t i, struct tile state,
                struct tile dstate);
  /* Ends with mamba_store_keys.  */
  void (*end_chunk) (struct mamba_rewinder *back);
  /* Converts DSTATE, that of the first STATE, to the caller's.  May be
     null.  */
  void (*enter_sequence) (struct mamba_rewinder *back, int64_t i,
                          struct tile state, struct tile dstate);
};

struct mamba_rewinder
{
  const struct mamba_backward_kind *kind;
  const struct mamba_backward_job *job;
  struct mamba_worker *worker;
  struct mamba_tensors grads;
  struct decay_gradients g;
  real *dstates;
};

static int64_t
mamba_part (const struct mamba_worker *worker)
{
  return worker->crew.s * worker->job->crews.segments + worker->crew.segment;
}

/* Loads dy, and takes it back through the gate.  Only dz needs the output
   again, and is left out unless there is a STATE.  */
static void
mamba_through_gate (struct mamba_rewinder *back, int64_t h,
                    const struct tile *state)
{
  const struct mamba_worker *worker = back->worker;
  struct grid zs = mamba_rows (worker, worker->args.z, h);
  struct grid dzs = mamba_rows (worker, back->grads.z, h);
  int64_t P = worker->chunk.P;
  load_tile (back->g.dy, mamba_rows (worker, back->grads.y, h),
             worker->chunk.length, P);
  if (!state)
    dzs.row.data = NULL;
  else if (dzs.row.data)
    decay_output (&worker->chunk, *state);
  for (int64_t t = 0; zs.row.data && t < worker->chunk.length; t++)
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
                         * mamba_ungated (worker, t, p));
          store (dy + p, load (dy + p) * gate.value);
        }
    }
}

/* Completes dx, and adds to d's gradient.  */
static void
mamba_through_skip (const struct mamba_rewinder *back, int64_t h)
{
  const struct mamba_worker *worker = back->worker;
  const struct mamba_backward_job *job = back->job;
  struct tile x = worker->chunk.x, dx = back->g.dx, dy = back->g.dy;
  int64_t P = worker->chunk.P, length = worker->chunk.length;
  real *dd = at (job->dd, mamba_part (worker)) + h * job->d_size;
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
  store_tile (mamba_rows (worker, back->grads.x, h), dx, length, P);
}

/* The chunk's gradients of c and b, summed over the crew.  */
static void
mamba_store_keys (const struct mamba_rewinder *back, struct tile dc,
                  struct tile db)
{
  const struct mamba_worker *worker = back->worker;
  const struct decay_chunk *chunk = &worker->chunk;
  store_tile (
      shared_gradient_rows (&back->job->dc, &worker->crew, worker->start), dc,
      chunk->length, chunk->N);
  store_tile (
      shared_gradient_rows (&back->job->db, &worker->crew, worker->start), db,
      chunk->length, chunk->N);
}

static void
mamba_replay (void *data, int64_t index, real *to, real *from)
{
  mamba_advance (((struct mamba_rewinder *)data)->worker, index, to, from);
}

static void
mamba_retreat (void *data, int64_t index, real *states)
{
  struct mamba_rewinder *back = data;
  struct mamba_worker *worker = back->worker;
  const seqmix_tensor *streams[]
      = { worker->args.x, back->grads.y, worker->args.z,
          back->grads.x,  back->grads.z, NULL };
  mamba_enter_chunk (worker, index, true);
  back->kind->begin_chunk (back);
  for (int64_t i = 0; i < worker->crew.heads; i++)
    {
      int64_t h = worker->crew.first_head + i;
      struct tile state = mamba_state (worker, states, i);
      struct tile dstate = mamba_state (worker, back->dstates, i);
      mamba_enter_head (worker, h, true);
      mamba_look_ahead (worker, i, -1, streams);
      decay_form_mix (&worker->chunk);
      mamba_through_gate (back, h, &state);
      turn_rows (dstate, worker->gains, worker->R, ONWARD);
      back->kind->head (back, i, state, dstate);
      mamba_through_skip (back, h);
    }
  back->kind->end_chunk (back);
}

/* What the segment's own y adds to the gradient of the states before it.  */
static void
mamba_survey_backward (struct mamba_rewinder *back)
{
  struct mamba_worker *worker = back->worker;
  const struct decay_chunk *chunk = &worker->chunk;
  const seqmix_tensor *streams[]
      = { worker->args.x, back->grads.y, worker->args.z, NULL };
  real *dstates = mamba_begin_survey (worker, back->job->dstarts);
  for (int64_t index = worker->crew.chunks - 1; index >= 0; index--)
    {
      mamba_enter_chunk (worker, index, true);
      for (int64_t i = 0; i < worker->crew.heads; i++)
        {
          int64_t h = worker->crew.first_head + i;
          struct tile dstate = mamba_state (worker, dstates, i);
          mamba_enter_head (worker, h, true);
          mamba_look_ahead (worker, i, -1, streams);
          mamba_through_gate (back, h, NULL);
          turn_rows (dstate, worker->gains, worker->R, ONWARD);
          flip_tile (back->g.q_t, chunk->q, chunk->N, chunk->length);
          decay_write (chunk, dstate, dstate, back->g.q_t, chunk->from_start,
                       back->g.dy);
        }
    }
}

static void
mamba_backward_crew (struct mamba_rewinder *back, const struct rewind *walk)
{
  struct mamba_worker *worker = back->worker;
  const struct crew *crew = &worker->crew;
  real *first = walk->spans.data;
  mamba_load_states (worker, back->dstates, back->grads.state_out);
  if (back->kind->leave_sequence)
    back->kind->leave_sequence (back, first);
  mamba_seek (worker, first, crew->segment);
  for (int64_t later = crew->segments - 1; later > crew->segment; later--)
    mamba_leap (worker, back->dstates, later, back->job->dstarts, ONWARD);
  rewind_run (walk, back, crew->chunks);
  if (crew->segment > 0)
    return;
  for (int64_t i = 0; back->kind->enter_sequence && i < crew->heads; i++)
    back->kind->enter_sequence (back, i, mamba_state (worker, first, i),
                                mamba_state (worker, back->dstates, i));
  mamba_store_states (worker, back->grads.state_in, back->dstates);
}

/* The body of a task.  BACK has its kind, its job and its worker.  */
static void
mamba_backward_items (struct mamba_rewinder *back, int64_t first, int64_t end,
                      struct smx_scratch *scratch)
{
  struct mamba_worker *worker = back->worker;
  const struct mamba_job *job = worker->job;
  int64_t P = worker->chunk.P, N = worker->chunk.N;
  struct rewind walk = { .advance = mamba_replay, .retreat = mamba_retreat };
  back->grads = back->job->grads;
  decay_take_gradients (&back->g, scratch, job->crews.chunk_length, P, N);
  back->dstates = mamba_take_states (job, scratch);
  rewind_take (&walk, scratch, job->crews.segment_chunks,
               smx_product (smx_product (job->crews.heads, N), padded (P)));
  for (int64_t item = first; item < end; item++)
    {
      if (!mamba_enter_item (worker, item))
        continue;
      if (!job->surveying)
        mamba_backward_crew (back, &walk);
      else if (worker->crew.segments > 1)
        {
          mamba_survey (worker);
          if (worker->crew.segment > 0)
            mamba_survey_backward (back);
        }
    }
}

/* Room for each part's sum of SIZE numbers for every head, cleared.  */
static struct tile
mamba_take_parts (struct smx_call *call, const struct mamba_backward_job *job,
                  int64_t size)
{
  struct tile parts = take_tile (&call->scratch, job->parts,
                                 smx_product (call->sizes.H, size));
  if (!call->measuring && parts.data)
    clear_tile (parts, job->parts);
  return parts;
}

/* Adds them up into TOTAL, which is [H] or [H,SIZE].  */
static void
mamba_sum_parts (const struct mamba_backward_job *job,
                 const seqmix_tensor *total, struct tile parts, int64_t size)
{
  int64_t H = job->forward.call->sizes.H;
  if (total->rank == 1)
    sum_rows (row_of (total, 0, 0, 0, 0), as_grid (parts), job->parts, H,
              false);
  for (int64_t h = 0; total->rank == 2 && h < H; h++)
    sum_rows (row_of (total, 1, h, 0, 0),
              (struct grid){ as_row (parts.data + h * size), parts.pitch },
              job->parts, size, false);
}

/* JOB may begin a larger struct, which TASK is given.  */
static void
mamba_plan_backward (struct mamba_backward_job *job,
                     const struct smx_device *device, struct smx_call *call,
                     struct mamba_tensors args, struct mamba_tensors grads,
                     smx_task *task)
{
  const struct smx_sizes *sizes = &call->sizes;
  *job = (struct mamba_backward_job){ .forward = mamba_plan (call, args),
                                      .grads = grads };
  const struct crews *crews = &job->forward.crews;
  job->dstarts = mamba_take_surveyed (call, &job->forward);
  job->db = take_shared_gradient (call, crews->in_group, grads.b);
  job->dc = take_shared_gradient (call, crews->in_group, grads.c);
  job->parts = sizes->S * crews->segments;
  if (smx_present (grads.d))
    job->d_size = grads.d->rank == 2 ? sizes->P : 1;
  job->ddt_bias = mamba_take_parts (call, job, 1);
  job->dd = mamba_take_parts (call, job, job->d_size);
  job->team = smx_team_for (device, crews->count, 3 * mamba_work (sizes));
  smx_team_equip (&job->team, call, task, job);
}

static void
mamba_finish_backward (const struct smx_device *device,
                       const struct mamba_backward_job *job)
{
  sum_shared_gradient (device, &job->db);
  sum_shared_gradient (device, &job->dc);
  mamba_sum_parts (job, job->grads.dt_bias, job->ddt_bias, 1);
  mamba_sum_parts (job, job->grads.d, job->dd, job->d_size);
}

#endif
