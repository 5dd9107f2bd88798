/* SSD, backward, for every Mamba: the chunks (chunk_backward.h), last first,
   from recomputed states.  An item is a block of heads in one segment of a
   sequence.  It sums the parameters' gradients over that segment, and those
   parts are added in order afterwards.  */

#ifndef SMX_CPU_SSD_BACKWARD_H
#define SMX_CPU_SSD_BACKWARD_H

#include "cpu/ssd/chunk_backward.h"
#include "cpu/ssd/states.h"

struct mamba_backward_job
{
  struct mamba_job forward;
  struct mamba_tensors grads;
  struct smx_loop loop;
  struct tile dstarts; /* to the states' gradients what `ends' is to them */
  /* For each of a token's inputs.  */
  seqmix_tensor db_slices[SMX_MOST_MIMO_RANK], dc_slices[SMX_MOST_MIMO_RANK];
  struct shared_gradient db[SMX_MOST_MIMO_RANK], dc[SMX_MOST_MIMO_RANK];
  int64_t parts;
  struct tile ddt_bias; /* [parts,H] */
  struct tile dd;       /* [parts,H*d_size] */
  int64_t d_size;       /* a head's: 1 or P, or 0 if not wanted */
};

struct mamba_backward_worker;

/* In the order of their calls.  */
struct mamba_backward_kind
{
  /* Converts dstates from the caller's.  SPARE has room for the block's
     states.  May be null.  */
  void (*leave_sequence) (struct mamba_backward_worker *back, real *spare);
  void (*begin_chunk) (struct mamba_backward_worker *back);
  /* Sets dy, and writes dz.  A first pass has no STATE, and wants only dy.  */
  void (*gate) (struct mamba_backward_worker *back, int64_t h,
                const struct tile *state);
  /* Runs ssd_backward, and takes its results to the kind's own inputs.  */
  void (*head) (struct mamba_backward_worker *back, int64_t i,
                struct tile state, struct tile dstate);
  void (*store_dx) (struct mamba_backward_worker *back, int64_t i);
  /* Ends with mamba_store_keys.  */
  void (*end_chunk) (struct mamba_backward_worker *back);
  /* Converts DSTATE, that of the first STATE, to the caller's.  May be
     null.  */
  void (*enter_sequence) (struct mamba_backward_worker *back, int64_t i,
                          struct tile state, struct tile dstate);
};

struct mamba_backward_worker
{
  const struct mamba_backward_kind *kind;
  const struct mamba_backward_job *job;
  struct mamba_worker *worker;
  struct mamba_tensors grads;
  struct ssd_gradients g;
  real *dstates;
};

static int64_t
mamba_part (const struct mamba_worker *worker)
{
  return worker->block.s * worker->job->blocks.segments
         + worker->block.segment;
}

/* Loads dy, and takes it back through the gate.  Only dz needs the output
   again, and is left out unless there is a STATE.  */
static void
mamba_through_gate (struct mamba_backward_worker *back, int64_t h,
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
    ssd_output (&worker->chunk, *state);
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
mamba_through_skip (const struct mamba_backward_worker *back, int64_t h)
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
}

static void
mamba_store_dx (struct mamba_backward_worker *back, int64_t i)
{
  const struct mamba_worker *worker = back->worker;
  store_tile (mamba_rows (worker, back->grads.x, worker->block.first_head + i),
              back->g.dx, worker->tokens, worker->chunk.P);
}

/* The chunk's gradients of c and b, summed over the block.  */
static void
mamba_store_keys (const struct mamba_backward_worker *back, struct tile dc,
                  struct tile db)
{
  const struct mamba_worker *worker = back->worker;
  const struct mamba_backward_job *job = back->job;
  for (int64_t m = 0; m < job->forward.M; m++)
    for (int is_b = 0; is_b < 2; is_b++)
      store_keys (shared_gradient_rows (&(is_b ? job->db : job->dc)[m],
                                        &worker->block, worker->start),
                  mamba_input_rows (worker, is_b ? db : dc, m), worker->tokens,
                  worker->chunk.N, job->forward.halves);
}

static void
mamba_recompute (void *data, int64_t index, real *to, real *from)
{
  mamba_advance (((struct mamba_backward_worker *)data)->worker, index, to,
                 from);
}

static void
mamba_chunk_backward (void *data, int64_t index, real *states)
{
  struct mamba_backward_worker *back = data;
  struct mamba_worker *worker = back->worker;
  const seqmix_tensor *streams[]
      = { worker->args.x, back->grads.y, worker->args.z,
          back->grads.x,  back->grads.z, NULL };
  mamba_enter_chunk (worker, index, true);
  back->kind->begin_chunk (back);
  for (int64_t i = 0; i < worker->block.heads; i++)
    {
      int64_t h = worker->block.first_head + i;
      struct tile state = mamba_state (worker, states, i);
      struct tile dstate = mamba_state (worker, back->dstates, i);
      mamba_enter_head (worker, h, true);
      mamba_prefetch (worker, i, -1, streams);
      ssd_mask_scores (&worker->chunk);
      back->kind->gate (back, h, &state);
      rotate_rows (dstate, worker->chunk_phase, worker->R, FORWARD);
      back->kind->head (back, i, state, dstate);
      mamba_through_skip (back, h);
      back->kind->store_dx (back, i);
    }
  back->kind->end_chunk (back);
}

/* Takes DSTATES, and no other gradient, back through the segment.  */
static void
mamba_retreat (struct mamba_backward_worker *back, real *dstates)
{
  struct mamba_worker *worker = back->worker;
  const struct ssd_chunk *chunk = &worker->chunk;
  const seqmix_tensor *streams[]
      = { worker->args.x, back->grads.y, worker->args.z, NULL };
  for (int64_t index = worker->block.chunks - 1; index >= 0; index--)
    {
      mamba_enter_chunk (worker, index, true);
      for (int64_t i = 0; i < worker->block.heads; i++)
        {
          int64_t h = worker->block.first_head + i;
          struct tile dstate = mamba_state (worker, dstates, i);
          mamba_enter_head (worker, h, true);
          mamba_prefetch (worker, i, -1, streams);
          back->kind->gate (back, h, NULL);
          rotate_rows (dstate, worker->chunk_phase, worker->R, FORWARD);
          flip_tile (back->g.q_t, chunk->q, chunk->N, chunk->length);
          ssd_write_state (chunk, dstate, dstate, back->g.q_t,
                           chunk->from_start, back->g.dy);
        }
    }
}

static void
mamba_backward_block (struct mamba_backward_worker *back,
                      const struct checkpoints *checkpoints)
{
  struct mamba_worker *worker = back->worker;
  const struct head_block *block = &worker->block;
  real *first = checkpoints->spans.data;
  bool states_only = worker->job->call->states_only && !worker->args.in_order;
  if (states_only && block->segment > 0)
    return;
  mamba_load_states (worker, back->dstates, back->grads.state_out);
  if (back->kind->leave_sequence)
    back->kind->leave_sequence (back, first);
  mamba_seek (worker, first, block->segment);
  for (int64_t later = block->segments - 1; later > block->segment; later--)
    mamba_apply_transition (worker, back->dstates, later, back->job->dstarts,
                            FORWARD);
  if (states_only)
    mamba_retreat (back, back->dstates);
  else
    backward_from_checkpoints (checkpoints, back, block->chunks);
  if (block->segment > 0)
    return;
  for (int64_t i = 0; back->kind->enter_sequence && i < block->heads; i++)
    back->kind->enter_sequence (back, i, mamba_state (worker, first, i),
                                mamba_state (worker, back->dstates, i));
  mamba_store_states (worker, back->grads.state_in, back->dstates);
}

/* The body of a task.  BACK has its kind, its job and its worker.  */
static void
mamba_backward_items (struct mamba_backward_worker *back, int64_t first,
                      int64_t end, struct smx_scratch *scratch)
{
  struct mamba_worker *worker = back->worker;
  const struct mamba_job *job = worker->job;
  int64_t P = worker->chunk.P, N = worker->chunk.N;
  struct checkpoints checkpoints
      = { .advance = mamba_recompute, .backward = mamba_chunk_backward };
  back->grads = back->job->grads;
  ssd_take_gradients (&back->g, scratch, mamba_chunk_rows (job), P, N);
  back->dstates = mamba_take_states (job, scratch);
  take_checkpoints (
      &checkpoints, scratch, job->blocks.segment_chunks,
      smx_product (smx_product (job->blocks.heads, N), padded (P)));
  for (int64_t item = first; item < end; item++)
    {
      if (!mamba_enter_item (worker, item))
        continue;
      if (!job->first_pass)
        mamba_backward_block (back, &checkpoints);
      else if (worker->block.segments > 1)
        {
          mamba_first_pass (worker);
          if (worker->block.segment > 0)
            mamba_retreat (
                back, mamba_clear_segment_states (worker, back->job->dstarts));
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

/* Input number M of b, c or a gradient of theirs, as [B,T,G,N].  */
static seqmix_tensor
mamba_key_slice (const seqmix_tensor *keys, int64_t m)
{
  seqmix_tensor slice = smx_slice (*keys, 4, m, 0);
  slice.rank = smx_present (keys) ? 4 : 0;
  return slice;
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
  const struct head_blocks *blocks = &job->forward.blocks;
  job->dstarts = mamba_take_segment_states (call, &job->forward);
  for (int64_t m = 0; m < job->forward.M; m++)
    {
      job->db_slices[m] = mamba_key_slice (grads.b, m);
      job->dc_slices[m] = mamba_key_slice (grads.c, m);
      job->db[m]
          = take_shared_gradient (call, blocks->in_group, &job->db_slices[m]);
      job->dc[m]
          = take_shared_gradient (call, blocks->in_group, &job->dc_slices[m]);
    }
  job->parts = sizes->S * blocks->segments;
  if (smx_present (grads.d))
    job->d_size = grads.d->rank == 2 ? sizes->P : 1;
  job->ddt_bias = mamba_take_parts (call, job, 1);
  job->dd = mamba_take_parts (call, job, job->d_size);
  job->loop
      = smx_plan_loop (device, blocks->count, 3 * mamba_work (&job->forward));
  smx_take_loop_scratch (&job->loop, call, task, job);
}

static void
mamba_finish_backward (const struct smx_device *device,
                       const struct mamba_backward_job *job)
{
  for (int64_t m = 0; m < job->forward.M; m++)
    {
      sum_shared_gradient (device, &job->db[m]);
      sum_shared_gradient (device, &job->dc[m]);
    }
  mamba_sum_parts (job, job->grads.dt_bias, job->ddt_bias, 1);
  mamba_sum_parts (job, job->grads.d, job->dd, job->d_size);
}

#endif
