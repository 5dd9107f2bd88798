/* Takes the delta rule through a sequence: forward, backward or by one step.
   An item is one head of one sequence, whose state stays in scratch.  This
   file handles q, k, v, y and the state.  An operator supplies the gain and
   the decay, and may carry a row of K of its own from chunk to chunk.  */

#ifndef SMX_CPU_DELTA_WALK_H
#define SMX_CPU_DELTA_WALK_H

#include "cpu/kernels/delta_backward.h"
#include "cpu/kernels/delta_step.h"
#include "cpu/kernels/scan.h"
#include "cpu/kernels/unit_rows.h"

struct delta_tensors
{
  const seqmix_tensor *q, *k, *v, *y, *state_in, *state_out;
};

/* From either operator's arguments or gradients.  */
#define DELTA_TENSORS(args)                                                   \
  ((struct delta_tensors){ &(args)->q, &(args)->k, &(args)->v, &(args)->y,    \
                           &(args)->state_in, &(args)->state_out })

struct delta_worker;

struct delta_job
{
  /* From the operator.  */
  const struct smx_call *call;
  struct delta_tensors args, grads;
  struct unit_rule q_rule, k_rule;
  /* Its own [B,T,H,K] inputs, and their gradients, to prefetch.  */
  const seqmix_tensor *streams[2], *dstreams[2];
  /* Fills the chunk's kappa, log_decay and decay, once k is in place, and
     takes the operator's row from FROM to TO, which may be the same.  */
  void (*pack) (struct delta_worker *worker, real *to, const real *from);
  /* Takes dkappa and dlog_decay back through that, and adds to dk.  */
  void (*unpack) (struct delta_worker *worker);

  /* From delta_plan.  */
  struct crews crews; /* of one head each */
  int64_t L, most_chunks;
  struct shared_gradient dq, dk;
  struct smx_team team;
};

/* The first member of an operator's own worker.  */
struct delta_worker
{
  const struct delta_job *job;
  struct crew crew;
  int64_t h;
  struct smx_sequence piece; /* the chunk's tokens */
  struct delta_chunk chunk;
  struct delta_gradients g;
  struct rewind walk;
  real *state, *dstate; /* the operator's row, and then the memory */
  struct upcoming upcoming;
};

static struct tile
delta_memory (const struct delta_worker *worker, real *state)
{
  return (struct tile){ state + padded (worker->chunk.K),
                        skewed_pitch (worker->chunk.V) };
}

/* The chunk's rows of a [B,T,H,K] or [B,T,H,V] tensor.  */
static struct grid
delta_rows (const struct delta_worker *worker, const seqmix_tensor *tensor)
{
  return piece_rows (tensor, &worker->piece, worker->h);
}

static struct grid
delta_head_state (const struct delta_worker *worker,
                  const seqmix_tensor *states)
{
  return grid_of (states, 2, 3, worker->crew.s, worker->h, 0);
}

static void
delta_load_memory (const struct delta_worker *worker, real *state,
                   const seqmix_tensor *from)
{
  if (smx_present (from))
    load_tile (delta_memory (worker, state), delta_head_state (worker, from),
               worker->chunk.K, worker->chunk.V);
  else
    clear_tile (delta_memory (worker, state), worker->chunk.K);
}

static void
delta_store_memory (const struct delta_worker *worker, const seqmix_tensor *to,
                    real *state)
{
  store_tile (delta_head_state (worker, to), delta_memory (worker, state),
              worker->chunk.K, worker->chunk.V);
}

OUTLINE void
delta_expect (struct delta_worker *worker, const seqmix_tensor *tensor,
              const struct smx_sequence *piece)
{
  if (!tensor || !smx_present (tensor) || tensor->rank != 4)
    return;
  int64_t index = tensor->shape[2] > worker->job->call->sizes.G
                      ? worker->h
                      : worker->crew.group;
  upcoming_add (&worker->upcoming, piece_rows (tensor, piece, index), 0,
                piece->length, tensor->shape[3]);
}

/* Lists for prefetching what chunk NEXT reads, and what this one writes.  */
static void
delta_look_ahead (struct delta_worker *worker, int64_t next, bool with_q,
                  bool backward)
{
  const struct delta_job *job = worker->job;
  if (!worker->chunk.upcoming)
    return;
  worker->upcoming.next = worker->upcoming.count = 0;
  const seqmix_tensor *written[]
      = { job->grads.v, job->dstreams[0], job->dstreams[1], job->grads.q };
  if (backward)
    for (size_t i = 0; i < SMX_COUNT_OF (written); i++)
      delta_expect (worker, written[i], &worker->piece);
  else if (with_q)
    delta_expect (worker, job->args.y, &worker->piece);
  if (next < 0)
    return;
  struct smx_sequence piece = piece_of (worker->crew.sequence, next, job->L);
  const seqmix_tensor *read[] = { backward ? job->grads.y : NULL,
                                  with_q ? job->args.q : NULL,
                                  job->args.k,
                                  job->streams[0],
                                  job->streams[1],
                                  job->args.v };
  for (size_t i = 0; piece.length > 0 && i < SMX_COUNT_OF (read); i++)
    delta_expect (worker, read[i], &piece);
}

OUTLINE void
delta_enter_chunk (struct delta_worker *worker, int64_t index, real *to,
                   const real *from, bool with_q)
{
  const struct delta_job *job = worker->job;
  struct delta_chunk *chunk = &worker->chunk;
  const struct smx_sequence *piece = &worker->piece;
  int64_t group = worker->crew.group;
  worker->piece = piece_of (worker->crew.sequence, index, job->L);
  chunk->length = piece->length;
  load_unit_rows (chunk->k, piece_rows (job->args.k, piece, group),
                  chunk->length, chunk->K, &job->k_rule);
  job->pack (worker, to, from);
  if (with_q)
    load_unit_rows (chunk->q, piece_rows (job->args.q, piece, group),
                    chunk->length, chunk->K, &job->q_rule);
  load_tile (chunk->v, delta_rows (worker, job->args.v), chunk->length,
             chunk->V);
}

static void
delta_store_y (const struct delta_worker *worker)
{
  store_tile (delta_rows (worker, worker->job->args.y), worker->chunk.y,
              worker->chunk.length, worker->chunk.V);
}

static void
delta_walk_step (struct delta_worker *worker)
{
  const struct delta_tensors *args = &worker->job->args;
  delta_enter_chunk (worker, 0, worker->state, worker->state, true);
  delta_step (&worker->chunk, delta_head_state (worker, args->state_out),
              delta_head_state (worker, args->state_in));
  delta_store_y (worker);
}

static void
delta_walk_forward (struct delta_worker *worker, int64_t chunks)
{
  const struct delta_tensors *args = &worker->job->args;
  struct tile memory = delta_memory (worker, worker->state);
  delta_load_memory (worker, worker->state, args->state_in);
  for (int64_t index = 0; index < chunks; index++)
    {
      delta_enter_chunk (worker, index, worker->state, worker->state, true);
      delta_look_ahead (worker, index + 1, true, false);
      delta_solve (&worker->chunk, memory, true);
      delta_output (&worker->chunk, memory);
      if (index < chunks - 1 || smx_present (args->state_out))
        delta_advance (&worker->chunk, memory, memory);
      delta_store_y (worker);
    }
  delta_store_memory (worker, args->state_out, worker->state);
}

static void
delta_replay (void *data, int64_t index, real *to, real *from)
{
  struct delta_worker *worker = data;
  delta_enter_chunk (worker, index, to, from, false);
  delta_look_ahead (worker, index + 1, false, false);
  delta_solve (&worker->chunk, delta_memory (worker, from), false);
  delta_advance (&worker->chunk, delta_memory (worker, to),
                 delta_memory (worker, from));
}

static void
delta_retreat (void *data, int64_t index, real *state)
{
  struct delta_worker *worker = data;
  const struct delta_job *job = worker->job;
  const struct delta_chunk *chunk = &worker->chunk;
  const struct delta_gradients *g = &worker->g;
  const struct smx_sequence *piece = &worker->piece;
  const struct crew *crew = &worker->crew;
  delta_enter_chunk (worker, index, state, state, true);
  load_tile (g->dy, delta_rows (worker, job->grads.y), chunk->length,
             chunk->V);
  delta_look_ahead (worker, index - 1, true, true);
  delta_solve (chunk, delta_memory (worker, state), true);
  delta_backward (chunk, g, delta_memory (worker, state),
                  delta_memory (worker, worker->dstate));
  store_tile (delta_rows (worker, job->grads.v), g->dv, chunk->length,
              chunk->V);
  job->unpack (worker);
  store_unit_gradient (shared_gradient_rows (&job->dq, crew, piece->start),
                       g->dq, piece_rows (job->args.q, piece, crew->group),
                       chunk->q, chunk->length, chunk->K, &job->q_rule);
  store_unit_gradient (shared_gradient_rows (&job->dk, crew, piece->start),
                       g->dk, piece_rows (job->args.k, piece, crew->group),
                       chunk->k, chunk->length, chunk->K, &job->k_rule);
}

static void
delta_walk_backward (struct delta_worker *worker, int64_t chunks)
{
  const struct delta_job *job = worker->job;
  delta_load_memory (worker, worker->state, job->args.state_in);
  delta_load_memory (worker, worker->dstate, job->grads.state_out);
  rewind_run (&worker->walk, worker, chunks);
  delta_store_memory (worker, job->grads.state_in, worker->dstate);
}

OUTLINE void
delta_take (struct delta_worker *worker, const struct delta_job *job,
            struct smx_scratch *scratch)
{
  const struct smx_call *call = job->call;
  int64_t K = call->sizes.K, V = call->sizes.V;
  worker->job = job;
  worker->chunk = (struct delta_chunk){ .K = K, .V = V };
  delta_take_ends (&worker->chunk, scratch, job->L);
  if (call->step)
    {
      worker->state = take_reals (scratch, K);
      return;
    }
  delta_take_middle (&worker->chunk, scratch, job->L);
  /* A small head's products are too short to hide anything behind.  */
  if (smx_product (K, V) >= 4096)
    worker->chunk.upcoming = &worker->upcoming;
  /* No memory holds a state of that limit, and the sum cannot overflow.  */
  int64_t size = padded (K)
                 + smx_min (smx_product (K, skewed_pitch (V)), INT64_MAX / 4);
  if (!call->grads)
    {
      worker->state = take_reals (scratch, size);
      return;
    }
  delta_take_gradients (&worker->g, scratch, job->L, K, V);
  worker->walk
      = (struct rewind){ .advance = delta_replay, .retreat = delta_retreat };
  rewind_take (&worker->walk, scratch, job->most_chunks, size);
  worker->state = worker->walk.spans.data;
  worker->dstate = take_reals (scratch, size);
}

static void
delta_enter_head (struct delta_worker *worker, int64_t item)
{
  worker->crew = crew_at (worker->job->call, &worker->job->crews, item);
  worker->h = worker->crew.first_head;
}

/* Takes the operator's row in state from the sequence's start to its end, or
   backward, the one in dstate from its end to its start.  */
OUTLINE void
delta_walk (struct delta_worker *worker)
{
  const struct delta_job *job = worker->job;
  int64_t chunks = smx_ceil_div (worker->crew.sequence.length, job->L);
  if (job->call->step)
    delta_walk_step (worker);
  else if (job->call->grads)
    delta_walk_backward (worker, chunks);
  else
    delta_walk_forward (worker, chunks);
}

static double
delta_work (const struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  double for_channel = call->step ? SMX_ELEMENT_WORK / 2 : 6;
  return (double)sizes->B * (double)sizes->T * (double)sizes->H
         * (double)padded (sizes->K) * (call->grads ? 4 : 1)
         * (for_channel * (double)padded (sizes->V) + 8 * SMX_ELEMENT_WORK);
}

/* Completes JOB, which is what TASK is given, and takes its scratch.  */
OUTLINE void
delta_plan (struct delta_job *job, const struct smx_device *device,
            struct smx_call *call, smx_task *task)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t group_heads = sizes->H / sizes->G;
  call->path = call->step ? "step" : "chunked";
  job->crews = (struct crews){ .group_heads = group_heads,
                               .heads = 1,
                               .in_group = group_heads,
                               .count = sizes->S * sizes->H };
  job->L = call->step ? 1 : delta_chunk_length (sizes->K, sizes->V);
  if (call->grads)
    {
      job->most_chunks = smx_ceil_div (longest_sequence (call), job->L);
      job->dq = take_shared_gradient (call, &job->crews, job->grads.q);
      job->dk = take_shared_gradient (call, &job->crews, job->grads.k);
    }
  job->team = smx_team_for (device, job->crews.count, delta_work (call));
  smx_team_equip (&job->team, call, task, job);
}

#endif
