/* mamba2_scan on the scalar-decay chunk: q = c, k = b, w = e = delta and
   log_decay = -exp (a_log) delta, then y = (y + d x) silu (z).  An item is a
   crew, whose states stay in scratch from its first chunk to its last.  */

#ifndef SMX_CPU_MAMBA2_FORWARD_H
#define SMX_CPU_MAMBA2_FORWARD_H

#include "cpu/kernels/decay_chunk.h"
#include "cpu/kernels/scan.h"

struct mamba2_worker
{
  const struct smx_call *call;
  const seqmix_mamba2_scan_args *args;
  struct crew crew;
  int64_t start; /* the chunk's first token */
  struct decay_chunk chunk;
  struct upcoming upcoming;
  real rate;                  /* the head's exp (a_log) */
  real biased[LONGEST_CHUNK]; /* its dt + dt_bias */
  real *skip;                 /* its d, [P] */
};

INLINE vec
mamba2_clamp (const seqmix_mamba2_scan_args *args, vec delta)
{
  return at_most (at_least (delta, (real)args->dt_min),
                  args->dt_max > REAL_MAX ? INFINITY : (real)args->dt_max);
}

/* A d of rank 1 has a stride of 0 along P.  */
INLINE struct smx_row
mamba2_skip (const seqmix_tensor *d, int64_t h)
{
  return row_of (d, 1, h, 0, 0);
}

static void
mamba2_take (struct mamba2_worker *worker, const struct smx_call *call,
             struct smx_scratch *scratch)
{
  *worker = (struct mamba2_worker){ .call = call, .args = call->args };
  decay_take (&worker->chunk, scratch, call->sizes.P, call->sizes.N);
  worker->skip = take_reals (scratch, call->sizes.P);
  /* A small head's products are too short to hide anything behind.  */
  if (decay_chunk_length (call->sizes.P, call->sizes.N) == LONGEST_CHUNK)
    worker->chunk.upcoming = &worker->upcoming;
}

static int64_t
mamba2_chunks (const struct smx_sizes *sizes, int64_t tokens)
{
  return smx_ceil_div (tokens, decay_chunk_length (sizes->P, sizes->N));
}

/* The chunk's rows of a per-token tensor, for one head or group.  */
static struct grid
mamba2_rows (const struct mamba2_worker *worker, const seqmix_tensor *tensor,
             int64_t index)
{
  return grid_of (tensor, 1, 3, worker->crew.sequence.batch, worker->start,
                  index);
}

/* The state of the crew's head number I, among STATES.  */
static struct tile
mamba2_state (const struct mamba2_worker *worker, real *states, int64_t i)
{
  int64_t pitch = padded (worker->chunk.P);
  return (struct tile){ states + i * worker->chunk.N * pitch, pitch };
}

static void
mamba2_load_states (const struct mamba2_worker *worker, real *states,
                    const seqmix_tensor *from)
{
  const struct crew *crew = &worker->crew;
  for (int64_t i = 0; i < crew->heads; i++)
    if (smx_present (from))
      load_tile (mamba2_state (worker, states, i),
                 grid_of (from, 3, 2, crew->s, crew->first_head + i, 0),
                 worker->chunk.N, worker->chunk.P);
    else
      clear_tile (mamba2_state (worker, states, i), worker->chunk.N);
}

static void
mamba2_store_states (const struct mamba2_worker *worker,
                     const seqmix_tensor *to, real *states)
{
  const struct crew *crew = &worker->crew;
  for (int64_t i = 0; i < crew->heads; i++)
    store_tile (grid_of (to, 3, 2, crew->s, crew->first_head + i, 0),
                mamba2_state (worker, states, i), worker->chunk.N,
                worker->chunk.P);
}

static void
mamba2_enter_chunk (struct mamba2_worker *worker, int64_t index, bool with_q)
{
  struct decay_chunk *chunk = &worker->chunk;
  const struct crew *crew = &worker->crew;
  int64_t L = decay_chunk_length (chunk->P, chunk->N);
  worker->start = crew->sequence.start + index * L;
  chunk->length = smx_min (L, crew->sequence.length - index * L);
  load_tile (chunk->k, mamba2_rows (worker, &worker->args->b, crew->group),
             chunk->length, chunk->N);
  decay_accept_k (chunk);
  if (!with_q)
    return;
  load_tile (chunk->q, mamba2_rows (worker, &worker->args->c, crew->group),
             chunk->length, chunk->N);
  decay_accept_q (chunk);
}

static void
mamba2_enter_head (struct mamba2_worker *worker, int64_t h)
{
  const seqmix_mamba2_scan_args *args = worker->args;
  struct decay_chunk *chunk = &worker->chunk;
  load_tile (chunk->x, mamba2_rows (worker, &args->x, h), chunk->length,
             chunk->P);
  load_row (worker->skip, mamba2_skip (&args->d, h), chunk->P);
  real bias = first_of (row_of (&args->dt_bias, 0, h, 0, 0));
  real a_log = first_of (row_of (&args->a_log, 0, h, 0, 0));
  worker->rate = exponential (splat (a_log))[0];
  struct smx_row dt
      = row_of (&args->dt, 1, worker->crew.sequence.batch, worker->start, h);
  for (int64_t t = 0; t < chunk->length; t += LANES)
    {
      vec biased = fetch (dt, t, chunk->length) + bias;
      vec delta = mamba2_clamp (args, softplus (biased));
      store (worker->biased + t, biased);
      store (chunk->w + t, delta);
      store (chunk->e + t, delta);
      /* Finite, so that a gradient of zero can multiply it.  */
      store (chunk->log_decay + t,
             at_least (-worker->rate * delta, -REAL_MAX));
    }
  decay_accept_head (chunk);
}

/* Lists for prefetching what follows the crew's head number I: the next
   head's rows of TENSORS, and a share of the next chunk's keys.  DIRECTION is
   1, or -1 back through time.  */
static void
mamba2_look_ahead (struct mamba2_worker *worker, int64_t i, int direction,
                   const seqmix_tensor *const *tensors)
{
  const struct crew *crew = &worker->crew;
  struct upcoming *upcoming = worker->chunk.upcoming;
  if (!upcoming)
    return;
  upcoming->next = upcoming->count = 0;
  int64_t P = worker->chunk.P, N = worker->chunk.N, b = crew->sequence.batch;
  int64_t next = worker->start + direction * (int64_t)LONGEST_CHUNK;
  int64_t left = crew->sequence.start + crew->sequence.length - next;
  int64_t rows
      = next < crew->sequence.start ? 0 : smx_min (LONGEST_CHUNK, left);
  for (; *tensors; tensors++)
    if (i + 1 < crew->heads)
      upcoming_add (upcoming,
                    mamba2_rows (worker, *tensors, crew->first_head + i + 1),
                    0, worker->chunk.length, P);
    else if (rows > 0)
      upcoming_add (upcoming,
                    grid_of (*tensors, 1, 3, b, next, crew->first_head), 0,
                    rows, P);
  const seqmix_tensor *keys[] = { &worker->args->b, &worker->args->c };
  for (size_t j = 0; rows > 0 && j < SMX_COUNT_OF (keys); j++)
    upcoming_add (upcoming, grid_of (keys[j], 1, 3, b, next, crew->group),
                  rows * i / crew->heads, rows * (i + 1) / crew->heads, N);
}

/* The head's output before its gate.  */
INLINE vec
mamba2_ungated (const struct mamba2_worker *worker, int64_t t, int64_t p)
{
  return load (at (worker->chunk.y, t) + p)
         + load (worker->skip + p) * load (at (worker->chunk.x, t) + p);
}

static void
mamba2_store_y (const struct mamba2_worker *worker, int64_t h)
{
  struct grid ys = mamba2_rows (worker, &worker->args->y, h);
  struct grid zs = mamba2_rows (worker, &worker->args->z, h);
  int64_t P = worker->chunk.P;
  for (int64_t t = 0; t < worker->chunk.length; t++)
    {
      struct smx_row y = row_in (ys, t), z = row_in (zs, t);
      for (int64_t p = 0; p < P; p += LANES)
        {
          vec value = mamba2_ungated (worker, t, p);
          if (z.data)
            value *= activate (fetch (z, p, P), SEQMIX_ACTIVATION_SILU).value;
          deposit (y, p, P, value);
        }
    }
}

static void
mamba2_forward_crew (struct mamba2_worker *worker, real *states)
{
  const seqmix_mamba2_scan_args *args = worker->args;
  const struct crew *crew = &worker->crew;
  int64_t chunks = mamba2_chunks (&worker->call->sizes, crew->sequence.length);
  const seqmix_tensor *streams[] = { &args->x, &args->z, &args->y, NULL };
  mamba2_load_states (worker, states, &args->state_in);
  for (int64_t index = 0; index < chunks; index++)
    {
      mamba2_enter_chunk (worker, index, true);
      for (int64_t i = 0; i < crew->heads; i++)
        {
          struct tile state = mamba2_state (worker, states, i);
          mamba2_enter_head (worker, crew->first_head + i);
          mamba2_look_ahead (worker, i, 1, streams);
          decay_form_mix (&worker->chunk);
          decay_output (&worker->chunk, state);
          mamba2_store_y (worker, crew->first_head + i);
          if (index < chunks - 1 || smx_present (&args->state_out))
            decay_advance (&worker->chunk, state, state);
        }
    }
  mamba2_store_states (worker, &args->state_out, states);
}

/* Room for a crew's states.  */
static real *
mamba2_take_states (const struct smx_sizes *sizes, struct smx_scratch *scratch)
{
  return take_tile (scratch, smx_product (crews_of (sizes).heads, sizes->N),
                    sizes->P)
      .data;
}

static void
mamba2_forward_task (const void *data, int64_t first, int64_t end,
                     struct smx_scratch *scratch)
{
  const struct smx_call *call = data;
  struct crews crews = crews_of (&call->sizes);
  struct mamba2_worker worker;
  mamba2_take (&worker, call, scratch);
  real *states = mamba2_take_states (&call->sizes, scratch);
  for (int64_t item = first; item < end; item++)
    {
      worker.crew = crew_at (call, &crews, item);
      mamba2_forward_crew (&worker, states);
    }
}

/* The forward pass's work.  */
static double
mamba2_work (const struct smx_sizes *sizes)
{
  return (double)sizes->B * (double)sizes->T * (double)sizes->H
         * (double)padded (sizes->P)
         * (4 * (double)sizes->N + 4 * SMX_ELEMENT_WORK);
}

static void
mamba2_forward (const struct smx_device *device, struct smx_call *call)
{
  struct smx_team team = smx_team_for (device, crews_of (&call->sizes).count,
                                       mamba2_work (&call->sizes));
  smx_team_equip (&team, call, mamba2_forward_task, call);
  if (!call->measuring)
    smx_team_run (&team, mamba2_forward_task, call);
}

#endif
