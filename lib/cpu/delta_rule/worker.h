/* Takes the delta rule through a sequence: forward, backward or by one step.
   A worker has one head at a time, whose state stays in scratch.  This file
   handles q, k, v, y and the state.  An operator supplies the gain and the
   decay, and may carry a row of K of its own from chunk to chunk.

   Backward goes through the sequence twice.  The first time, it keeps each
   chunk's state, inverse and U, in memory that the thread's next item uses
   again.  */

#ifndef SMX_CPU_DELTA_RULE_WORKER_H
#define SMX_CPU_DELTA_RULE_WORKER_H

#include "cpu/common/head_blocks.h"
#include "cpu/delta_rule/chunk_backward.h"
#include "cpu/delta_rule/l2norm.h"
#include "cpu/delta_rule/step.h"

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
  struct l2norm q_norm, k_norm;
  bool has_row;                    /* then a head has one split */
  bool only_dstate;                /* no other gradient is wanted */
  const seqmix_tensor *streams[2]; /* its [B,T,H,K] inputs, to prefetch */
  /* Fills the chunk's kappa, log_decay and decay, once k is in place, and
     takes the operator's row from FROM to TO, which may be the same.  */
  void (*pack) (struct delta_worker *worker, real *to, const real *from);
  /* Takes dkappa and dlog_decay back through that, and adds to dk.  */
  void (*unpack) (struct delta_worker *worker);

  /* From delta_plan.  */
  int64_t L, most_chunks, splits;
  struct shared_gradient dq, dk;
  struct smx_loop loop;
};

/* The first member of an operator's own worker.  */
struct delta_worker
{
  const struct delta_job *job;
  struct head_block block; /* of one head */
  int64_t h, split, first_column;
  struct smx_sequence tokens; /* the chunk's tokens */
  struct delta_chunk chunk;
  struct delta_gradients g;
  struct tile raw_q, raw_k;         /* forward: the chunk's q and k */
  struct tile inverses, us, states; /* backward: every chunk's */
  real *state, *dstate; /* the operator's row, and then the K x V state */
  struct upcoming upcoming;
};

static struct tile
delta_state (const struct delta_worker *worker, real *state)
{
  return (struct tile){ state + padded (worker->chunk.K),
                        skewed_pitch (worker->chunk.V) };
}

/* The chunk's rows of a [B,T,H,K] or [B,T,H,V] tensor.  */
static struct grid
delta_rows (const struct delta_worker *worker, const seqmix_tensor *tensor)
{
  return token_rows (tensor, &worker->tokens, worker->h);
}

/* From the split's first column on.  */
static struct grid
delta_columns (const struct delta_worker *worker, struct grid grid)
{
  grid.row = row_from (grid.row, worker->first_column);
  return grid;
}

static struct grid
delta_head_state (const struct delta_worker *worker,
                  const seqmix_tensor *states)
{
  return delta_columns (
      worker,
      state_grid (states, 2, 3, slot_of (worker->job->call, worker->block.s),
                  worker->h, 0));
}

static void
delta_load_state (const struct delta_worker *worker, real *state,
                  const seqmix_tensor *from)
{
  if (smx_present (from))
    load_tile (delta_state (worker, state), delta_head_state (worker, from),
               worker->chunk.K, worker->chunk.V);
  else
    clear_tile (delta_state (worker, state), worker->chunk.K);
}

static void
delta_store_state (const struct delta_worker *worker, const seqmix_tensor *to,
                   real *state)
{
  store_tile (delta_head_state (worker, to), delta_state (worker, state),
              worker->chunk.K, worker->chunk.V);
}

/* Lists for prefetching chunk INDEX of each of TENSORS, which may be null.  */
OUTLINE void
delta_prefetch (struct delta_worker *worker, int64_t index,
                const seqmix_tensor *const *tensors, size_t count)
{
  const struct delta_job *job = worker->job;
  if (!worker->chunk.upcoming || index < 0)
    return;
  struct smx_sequence tokens
      = token_range (worker->block.sequence, index, job->L);
  for (size_t i = 0; tokens.length > 0 && i < count; i++)
    if (tensors[i] && smx_present (tensors[i]) && tensors[i]->rank == 4)
      {
        bool grouped = tensors[i]->shape[2] < job->call->sizes.H;
        upcoming_add (&worker->upcoming,
                      token_rows (tensors[i], &tokens,
                                  grouped ? worker->block.group : worker->h),
                      0, tokens.length, tensors[i]->shape[3]);
      }
}

/* The inputs of chunk INDEX, with Q, which may be null, and VALUES: v or
   dy.  */
static void
delta_prefetch_inputs (struct delta_worker *worker, int64_t index,
                       const seqmix_tensor *q, const seqmix_tensor *values)
{
  const struct delta_job *job = worker->job;
  const seqmix_tensor *inputs[]
      = { job->args.k, job->streams[0], job->streams[1], q, values };
  delta_prefetch (worker, index, inputs, SMX_COUNT_OF (inputs));
}

/* What was kept of chunk INDEX.  */
static void
delta_prefetch_kept (struct delta_worker *worker, int64_t index)
{
  const struct delta_chunk *chunk = &worker->chunk;
  int64_t L = worker->job->L;
  if (!chunk->upcoming || index < 0)
    return;
  upcoming_add (chunk->upcoming, as_grid (worker->us), index * L,
                (index + 1) * L, chunk->V);
  upcoming_add (chunk->upcoming,
                as_grid (delta_state (worker, at (worker->states, index))), 0,
                chunk->K, chunk->V);
}

static void
delta_clear_prefetches (struct delta_worker *worker)
{
  worker->upcoming.next = worker->upcoming.count = 0;
}

/* Fills the chunk from the worker's tokens.  */
OUTLINE void
delta_pack_chunk (struct delta_worker *worker, real *to, const real *from,
                  bool with_q)
{
  const struct delta_job *job = worker->job;
  struct delta_chunk *chunk = &worker->chunk;
  const struct smx_sequence *tokens = &worker->tokens;
  int64_t group = worker->block.group;
  chunk->length = tokens->length;
  load_normalised (chunk->k, worker->raw_k,
                   token_rows (job->args.k, tokens, group), chunk->length,
                   chunk->K, &job->k_norm);
  job->pack (worker, to, from);
  if (with_q)
    load_normalised (chunk->q, worker->raw_q,
                     token_rows (job->args.q, tokens, group), chunk->length,
                     chunk->K, &job->q_norm);
}

OUTLINE void
delta_enter_chunk (struct delta_worker *worker, int64_t index, real *to,
                   const real *from, bool with_q)
{
  const struct delta_job *job = worker->job;
  struct delta_chunk *chunk = &worker->chunk;
  worker->tokens = token_range (worker->block.sequence, index, job->L);
  delta_pack_chunk (worker, to, from, with_q);
  if (job->call->grads)
    {
      chunk->inverse = tile_from (worker->inverses, index * job->L);
      chunk->u = tile_from (worker->us, index * job->L);
    }
}

static void
delta_load_v (const struct delta_worker *worker)
{
  load_tile (worker->chunk.v,
             delta_columns (worker, delta_rows (worker, worker->job->args.v)),
             worker->chunk.length, worker->chunk.V);
}

static void
delta_store_y (const struct delta_worker *worker)
{
  store_tile (delta_columns (worker, delta_rows (worker, worker->job->args.y)),
              worker->chunk.y, worker->chunk.length, worker->chunk.V);
}

/* What the head's step of sequence S reads.  */
INLINE void
delta_prefetch_step (const struct delta_worker *worker, int64_t s)
{
  const struct delta_job *job = worker->job;
  const struct smx_sizes *sizes = &job->call->sizes;
  if (s >= sizes->S)
    return;
  prefetch_state (job->call, job->args.state_in, s, worker->h);
  prefetch_row (row_of (job->args.q, 3, s, 0, worker->block.group), sizes->K);
  prefetch_row (row_of (job->args.k, 3, s, 0, worker->block.group), sizes->K);
  prefetch_row (row_of (job->args.v, 3, s, 0, worker->h), sizes->V);
  for (size_t i = 0; i < SMX_COUNT_OF (job->streams); i++)
    prefetch_row (row_of (job->streams[i], 3, s, 0, worker->h), sizes->K);
}

static void
delta_walk_step (struct delta_worker *worker)
{
  const struct delta_tensors *args = &worker->job->args;
  int64_t s = worker->block.s, left = worker->job->call->sizes.S - s;
  worker->tokens
      = (struct smx_sequence){ s, 0, smx_min (worker->job->L, left) };
  delta_pack_chunk (worker, worker->state, worker->state, true);
  delta_load_v (worker);
  for (int64_t t = 0; t < worker->tokens.length; t++, worker->block.s++)
    {
      delta_prefetch_step (worker, worker->block.s + worker->job->L);
      delta_step (&worker->chunk, t,
                  delta_head_state (worker, args->state_out),
                  delta_head_state (worker, args->state_in));
    }
  delta_store_y (worker);
}

static void
delta_walk_forward (struct delta_worker *worker, int64_t chunks)
{
  const struct delta_tensors *args = &worker->job->args;
  struct tile matrix = delta_state (worker, worker->state);
  bool with_y = !worker->job->call->states_only;
  delta_load_state (worker, worker->state, args->state_in);
  for (int64_t index = 0; index < chunks; index++)
    {
      delta_enter_chunk (worker, index, worker->state, worker->state, with_y);
      delta_load_v (worker);
      delta_clear_prefetches (worker);
      delta_prefetch (worker, index, &args->y, with_y);
      delta_prefetch_inputs (worker, index + 1, with_y ? args->q : NULL,
                             args->v);
      delta_wy (&worker->chunk, with_y);
      delta_ut_transform (&worker->chunk, matrix);
      if (with_y)
        delta_output (&worker->chunk, matrix);
      if (index < chunks - 1 || smx_present (args->state_out))
        delta_advance (&worker->chunk, matrix, matrix);
      if (with_y)
        delta_store_y (worker);
    }
  delta_store_state (worker, args->state_out, worker->state);
}

static void
delta_recompute (struct delta_worker *worker, int64_t index)
{
  real *from = at (worker->states, index);
  real *to = at (worker->states, index + 1);
  delta_enter_chunk (worker, index, to, from, false);
  delta_load_v (worker);
  delta_clear_prefetches (worker);
  delta_prefetch_inputs (worker, index + 1, NULL, worker->job->args.v);
  delta_wy (&worker->chunk, false);
  delta_ut_transform (&worker->chunk, delta_state (worker, from));
  delta_advance (&worker->chunk, delta_state (worker, to),
                 delta_state (worker, from));
}

/* Takes the state's gradient back through a chunk that is not the split's.  */
static void
delta_skip_back (struct delta_worker *worker, int64_t index)
{
  const struct delta_job *job = worker->job;
  const struct delta_chunk *chunk = &worker->chunk;
  delta_enter_chunk (worker, index, NULL, NULL, true);
  load_tile (worker->g.dy, delta_rows (worker, job->grads.y), chunk->length,
             chunk->V);
  delta_clear_prefetches (worker);
  delta_prefetch_inputs (worker, index - 1, job->args.q, job->grads.y);
  delta_wy (chunk, true);
  delta_invert (chunk->inverse, chunk->m, chunk->length);
  delta_backward_values (chunk, &worker->g,
                         delta_state (worker, worker->dstate));
}

/* The LAST chunk has not been recomputed.  */
static void
delta_chunk_backward (struct delta_worker *worker, int64_t index, bool last)
{
  real *state = at (worker->states, index);
  const struct delta_job *job = worker->job;
  const struct delta_chunk *chunk = &worker->chunk;
  const struct delta_gradients *g = &worker->g;
  const struct smx_sequence *tokens = &worker->tokens;
  const struct head_block *block = &worker->block;
  delta_enter_chunk (worker, index, state, state, true);
  load_tile (g->dy, delta_rows (worker, job->grads.y), chunk->length,
             chunk->V);
  delta_clear_prefetches (worker);
  delta_prefetch_kept (worker, index - 1);
  delta_wy (chunk, true);
  if (last)
    {
      delta_load_v (worker);
      delta_ut_transform (chunk, delta_state (worker, state));
    }
  struct tile dstate = delta_state (worker, worker->dstate);
  if (!g->dkappa_only)
    flip_tile (g->state_t, delta_state (worker, state), chunk->V, chunk->K);
  flip_tile (g->dstate_t, dstate, chunk->V, chunk->K);
  delta_backward_values (chunk, g, dstate);
  delta_clear_prefetches (worker);
  delta_prefetch_inputs (worker, index - 1, job->args.q, job->grads.y);
  delta_backward_keys (chunk, g);
  store_tile (delta_rows (worker, job->grads.v), g->dv, chunk->length,
              chunk->V);
  job->unpack (worker);
  if (g->dkappa_only)
    return;
  store_l2norm_gradient (shared_gradient_rows (&job->dq, block, tokens->start),
                         g->dq, worker->raw_q, chunk->length, chunk->K,
                         &job->q_norm);
  store_l2norm_gradient (shared_gradient_rows (&job->dk, block, tokens->start),
                         g->dk, worker->raw_k, chunk->length, chunk->K,
                         &job->k_norm);
}

static void
delta_walk_backward (struct delta_worker *worker, int64_t chunks)
{
  const struct delta_job *job = worker->job;
  int64_t owned = job->only_dstate ? 0 : chunks;
  int64_t first = smx_ceil_div (owned * worker->split, job->splits);
  int64_t end = smx_ceil_div (owned * (worker->split + 1), job->splits);
  if (first == end && worker->split > 0)
    return;
  delta_load_state (worker, worker->state, job->args.state_in);
  delta_load_state (worker, worker->dstate, job->grads.state_out);
  for (int64_t index = chunks - 1; index >= end; index--)
    delta_skip_back (worker, index);
  for (int64_t index = 0; index < end - 1; index++)
    delta_recompute (worker, index);
  for (int64_t index = end - 1; index >= first; index--)
    delta_chunk_backward (worker, index, index == end - 1);
  if (worker->split == 0)
    delta_store_state (worker, job->grads.state_in, worker->dstate);
}

INLINE bool
delta_has_large_heads (const struct smx_sizes *sizes)
{
  return smx_product (sizes->K, sizes->V) >= 4096;
}

OUTLINE void
delta_take (struct delta_worker *worker, const struct delta_job *job,
            struct smx_scratch *scratch)
{
  const struct smx_call *call = job->call;
  int64_t K = call->sizes.K, V = call->sizes.V;
  worker->job = job;
  worker->chunk = (struct delta_chunk){ .K = K, .V = V };
  delta_take_tokens (&worker->chunk, scratch, job->L);
  worker->raw_q
      = call->grads ? take_skewed_tile (scratch, job->L, K) : worker->chunk.q;
  worker->raw_k
      = call->grads ? take_skewed_tile (scratch, job->L, K) : worker->chunk.k;
  if (call->step)
    {
      worker->state = take_reals (scratch, K);
      return;
    }
  delta_take_wy (&worker->chunk, scratch, job->L);
  /* A small head's products are too short to hide anything behind.  */
  if (delta_has_large_heads (&call->sizes))
    worker->chunk.upcoming = &worker->upcoming;
  /* No memory holds a state of that limit, and the sum cannot overflow.  */
  int64_t size = padded (K)
                 + smx_min (smx_product (K, skewed_pitch (V)), INT64_MAX / 4);
  if (!call->grads)
    {
      worker->chunk.inverse = take_tile (scratch, job->L, job->L);
      worker->chunk.u = take_skewed_tile (scratch, job->L, V);
      worker->state = take_reals (scratch, size);
      return;
    }
  delta_take_gradients (&worker->g, scratch, job->L, K, V);
  worker->g.dkappa_only = call->states_only;
  worker->inverses = take_tile (scratch, job->most_chunks * job->L, job->L);
  worker->us = take_skewed_tile (scratch, job->most_chunks * job->L, V);
  worker->states = take_tile (scratch, job->most_chunks, size);
  worker->state = worker->states.data;
  worker->dstate = take_reals (scratch, size);
}

/* Takes the operator's row in state from the sequence's start to its end, or
   backward, the one in dstate from its end to its start.  */
OUTLINE void
delta_walk (struct delta_worker *worker)
{
  const struct delta_job *job = worker->job;
  int64_t chunks = smx_ceil_div (worker->block.sequence.length, job->L);
  if (job->call->step)
    delta_walk_step (worker);
  else if (job->call->grads)
    delta_walk_backward (worker, chunks);
  else
    delta_walk_forward (worker, chunks);
}

#endif
