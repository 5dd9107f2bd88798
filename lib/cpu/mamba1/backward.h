/* mamba1_scan, backward.  Each chunk's states are recomputed from a
   checkpoint, for one vector of channels at a time.  What is summed over
   items is left in parts, and added afterwards in a fixed order.  */

#ifndef SMX_CPU_MAMBA1_BACKWARD_H
#define SMX_CPU_MAMBA1_BACKWARD_H

#include "cpu/common/checkpoints.h"
#include "cpu/common/sums.h"
#include "cpu/mamba1/worker.h"

struct mamba1_gradient_job
{
  struct mamba1_job job;
  /* The parts, which are absent where the gradient is not wanted.  */
  seqmix_tensor d_b, d_c;       /* [B,T,G blocks,N] */
  seqmix_tensor d_a;            /* [S,C,N] */
  seqmix_tensor d_dt_bias, d_d; /* [S,C] */
};

struct mamba1_gradients
{
  struct mamba1_worker worker;
  const struct mamba1_gradient_job *parts;
  const seqmix_mamba1_scan_args *grads;
  struct tile d_state, d_rate; /* [N,width] */
  real *d_dt_bias, *d_d;       /* [width] */
  struct tile d_y;             /* [tokens,width]; through the gate */
  /* Each row is a vector of channels.  */
  struct tile history;      /* [tokens + 1,N]: the states */
  struct tile d_b, d_c;     /* [tokens,N]: sums over the block's vectors */
  struct tile chunk_d_rate; /* [N] */
};

/* Fills the history of the channels at J, from the chunk's first STATE, and
   takes d_y through the gate.  The gradient of z replaces z.  */
static void
mamba1_recompute (const struct mamba1_gradients *own, const real *state,
                  int64_t j)
{
  const struct mamba1_worker *worker = &own->worker;
  int64_t N = worker->N;
  for (int64_t n = 0; n < N; n++)
    store (at (own->history, n), load (state + n * worker->width + j));
  for (int64_t t = 0; t < worker->tokens.length; t++)
    {
      vec y = mamba1_advance (worker, t, j,
                              tile_from (own->history, (t + 1) * N),
                              tile_from (own->history, t * N), true);
      if (!smx_present (&worker->args->z))
        continue;
      real *z = at (worker->z, t) + j, *d_y = at (own->d_y, t) + j;
      struct activated gate = activate (load (z), SEQMIX_ACTIVATION_SILU);
      store (z, load (d_y) * y * gate.slope);
      store (d_y, load (d_y) * gate.value);
    }
}

/* Takes the channels at J back through token T.  The gradients of x and dt
   replace them.  */
INLINE void
mamba1_token_backward (const struct mamba1_gradients *own, int64_t t,
                       int64_t j)
{
  const struct mamba1_worker *worker = &own->worker;
  int64_t N = worker->N, width = worker->width;
  real *x = at (worker->x, t) + j, *dt = at (worker->dt, t) + j;
  vec delta = load (at (worker->delta, t) + j), input = delta * load (x);
  vec d_y = load (at (own->d_y, t) + j), d_input = { 0 }, d_delta = { 0 };
  const real *b = at (worker->b, t), *c = at (worker->c, t);
  const real *before = at (own->history, t * N), *after = before + N * LANES;
  const real *rates = worker->rate.data + j;
  real *d_state = own->d_state.data + j, *d_rate = own->chunk_d_rate.data;
  real *d_b = at (own->d_b, t * N), *d_c = at (own->d_c, t * N);
  for (int64_t n = 0; n < N; n++)
    {
      vec rate = load (rates + n * width);
      vec d_after = load (d_state + n * width) + d_y * c[n];
      add_to (d_c + n * LANES, d_y * load (after + n * LANES));
      add_to (d_b + n * LANES, d_after * input);
      d_input += d_after * b[n];
      struct split_decay decay = split_decay (delta * rate);
      vec d_before = decay.power * d_after + decay.rest * d_after;
      store (d_state + n * width, d_before);
      vec d_log_decay = d_before * load (before + n * LANES);
      d_delta += d_log_decay * rate;
      add_to (d_rate + n * LANES, d_log_decay * delta);
    }
  d_delta += d_input * load (x);
  if (!worker->args->dt_activated)
    {
      /* Under a huge rate, that of a step of zero may be infinite.  */
      vec slope = sigmoid (load (dt));
      d_delta = only (slope != 0, d_delta * slope);
    }
  store (dt, d_delta);
  store (x, d_input * delta + d_y * load (worker->d + j));
}

/* Sums the lanes of TERMS into the block's rows of PARTS.  */
static void
mamba1_store_part (const struct mamba1_worker *worker,
                   const seqmix_tensor *parts, struct tile terms)
{
  int64_t N = worker->N;
  struct grid to = token_rows (parts, &worker->tokens,
                               worker->block.group * worker->job->blocks
                                   + worker->block.index);
  for (int64_t t = 0; to.row.data && t < worker->tokens.length; t++)
    for (int64_t n = 0; n < N; n += LANES)
      {
        vec rows[LANE_COUNT];
        UNROLL
        for (int i = 0; i < LANES; i++)
          rows[i] = n + i < N ? load (at (terms, t * N + n + i)) : splat (0);
        deposit (row_in (to, t), n, N, sum_lanes_of_each (rows));
      }
}

static void
mamba1_chunk_backward (void *owner, int64_t chunk, real *state)
{
  struct mamba1_gradients *own = owner;
  struct mamba1_worker *worker = &own->worker;
  mamba1_load_chunk (worker, chunk, true);
  mamba1_load_tokens (worker, own->d_y, &own->grads->y);
  int64_t N = worker->N, length = worker->tokens.length;
  clear_tile (own->d_b, length * N);
  clear_tile (own->d_c, length * N);
  for (int64_t j = 0; j < worker->block.count; j += LANES)
    {
      mamba1_recompute (own, state, j);
      /* Short sums first keep the rounding of long ones small.  */
      vec d_dt_bias = { 0 }, d_d = { 0 };
      clear_tile (own->chunk_d_rate, N);
      for (int64_t t = length - 1; t >= 0; t--)
        {
          if (j == 0)
            {
              mamba1_prefetch (worker, &worker->args->z, t - MAMBA1_CHUNK);
              mamba1_prefetch (worker, &own->grads->y, t - MAMBA1_CHUNK);
            }
          d_d += load (at (own->d_y, t) + j) * load (at (worker->x, t) + j);
          mamba1_token_backward (own, t, j);
          d_dt_bias += load (at (worker->dt, t) + j);
        }
      add_to (own->d_dt_bias + j, d_dt_bias);
      add_to (own->d_d + j, d_d);
      for (int64_t n = 0; n < N; n++)
        add_to (at (own->d_rate, n) + j, load (at (own->chunk_d_rate, n)));
    }
  mamba1_store_tokens (worker, &own->grads->x, worker->x);
  mamba1_store_tokens (worker, &own->grads->dt, worker->dt);
  mamba1_store_tokens (worker, &own->grads->z, worker->z);
  mamba1_store_part (worker, &own->parts->d_b, own->d_b);
  mamba1_store_part (worker, &own->parts->d_c, own->d_c);
}

/* Takes d_state, and no other gradient, back through CHUNK.  */
static void
mamba1_retreat (struct mamba1_gradients *own, int64_t chunk)
{
  struct mamba1_worker *worker = &own->worker;
  mamba1_load_chunk (worker, chunk, true);
  mamba1_load_tokens (worker, own->d_y, &own->grads->y);
  for (int64_t t = worker->tokens.length - 1; t >= 0; t--)
    {
      const real *c = at (worker->c, t);
      mamba1_prefetch (worker, &worker->args->dt, t - MAMBA1_CHUNK);
      mamba1_prefetch (worker, &worker->args->z, t - MAMBA1_CHUNK);
      mamba1_prefetch (worker, &own->grads->y, t - MAMBA1_CHUNK);
      for (int64_t j = 0; j < worker->block.count; j += LANES)
        {
          vec delta = load (at (worker->delta, t) + j);
          vec d_y = load (at (own->d_y, t) + j);
          if (smx_present (&worker->args->z))
            d_y *= activate (load (at (worker->z, t) + j),
                             SEQMIX_ACTIVATION_SILU)
                       .value;
          struct tile d_state = { own->d_state.data + j, own->d_state.pitch };
          struct tile rate = { worker->rate.data + j, worker->rate.pitch };
          for (int64_t n = 0, N = worker->N; n < N; n++)
            {
              vec d_after = load (at (d_state, n)) + d_y * c[n];
              struct split_decay decay
                  = split_decay (delta * load (at (rate, n)));
              store (at (d_state, n),
                     decay.power * d_after + decay.rest * d_after);
            }
        }
    }
}

static void
mamba1_item_backward (struct mamba1_gradients *own,
                      const struct checkpoints *walk)
{
  const struct mamba1_worker *worker = &own->worker;
  const struct mamba1_gradient_job *parts = own->parts;
  int64_t N = worker->N, count = worker->block.count;
  load_tile ((struct tile){ walk->spans.data, worker->width },
             mamba1_states (worker, &worker->args->state_in), N, count);
  load_tile (own->d_state, mamba1_states (worker, &own->grads->state_out), N,
             count);
  clear_tile (own->d_rate, N);
  clear_tile ((struct tile){ own->d_dt_bias, worker->width }, 1);
  clear_tile ((struct tile){ own->d_d, worker->width }, 1);
  int64_t chunks = smx_ceil_div (worker->sequence.length, MAMBA1_CHUNK);
  if (worker->job->call->states_only)
    while (chunks-- > 0)
      mamba1_retreat (own, chunks);
  else
    backward_from_checkpoints (walk, own, chunks);

  for (int64_t n = 0; !worker->args->a_activated && n < N; n++)
    for (int64_t j = 0; j < count; j += LANES)
      store (at (own->d_rate, n) + j,
             load (at (own->d_rate, n) + j) * load (at (worker->rate, n) + j));
  store_tile (mamba1_states (worker, &own->grads->state_in), own->d_state, N,
              count);
  store_tile (mamba1_states (worker, &parts->d_a), own->d_rate, N, count);
  store_row (row_of (&parts->d_dt_bias, 1, worker->s, worker->block.first, 0),
             own->d_dt_bias, count);
  store_row (row_of (&parts->d_d, 1, worker->s, worker->block.first, 0),
             own->d_d, count);
}

static void
mamba1_backward_task (const void *job, int64_t first, int64_t end,
                      struct smx_scratch *scratch)
{
  const struct mamba1_gradient_job *parts = job;
  const struct smx_call *call = parts->job.call;
  int64_t N = call->sizes.N, width = parts->job.width;
  struct mamba1_gradients own = { .parts = parts, .grads = call->grads };
  own.worker = mamba1_worker (&parts->job, scratch);
  own.d_state = take_tile (scratch, N, width);
  own.d_rate = take_tile (scratch, N, width);
  own.d_dt_bias = take_reals (scratch, width);
  own.d_d = take_reals (scratch, width);
  own.d_y = take_tile (scratch, MAMBA1_CHUNK, width);
  own.history = take_tile (scratch, smx_product (MAMBA1_CHUNK + 1, N), LANES);
  own.d_b = take_tile (scratch, smx_product (MAMBA1_CHUNK, N), LANES);
  own.d_c = take_tile (scratch, smx_product (MAMBA1_CHUNK, N), LANES);
  own.chunk_d_rate = take_tile (scratch, N, LANES);
  struct checkpoints walk
      = { .advance = mamba1_pass_state, .backward = mamba1_chunk_backward };
  take_checkpoints (&walk, scratch, smx_ceil_div (call->sizes.T, MAMBA1_CHUNK),
                    smx_product (N, width));
  for (int64_t item = first; item < end; item++)
    {
      mamba1_begin_item (&own.worker, item);
      mamba1_item_backward (&own, &walk);
    }
}

/* An item is a row of b and c, or after those a channel of a.  */
static void
mamba1_sum_task (const void *job, int64_t first, int64_t end,
                 struct smx_scratch *scratch)
{
  (void)scratch;
  const struct mamba1_gradient_job *parts = job;
  const struct smx_sizes *sizes = &parts->job.call->sizes;
  const seqmix_mamba1_scan_args *grads = parts->job.call->grads;
  int64_t rows = sizes->B * sizes->T * sizes->G, blocks = parts->job.blocks;
  for (int64_t row = first; row < smx_min (end, rows); row++)
    {
      int64_t g = row % sizes->G, t = row / sizes->G % sizes->T;
      int64_t batch = row / sizes->G / sizes->T;
      sum_rows (row_of (&grads->b, 3, batch, t, g),
                grid_of (&parts->d_b, 2, 3, batch, t, g * blocks), blocks,
                sizes->N, false);
      sum_rows (row_of (&grads->c, 3, batch, t, g),
                grid_of (&parts->d_c, 2, 3, batch, t, g * blocks), blocks,
                sizes->N, false);
    }
  for (int64_t i = smx_max (first - rows, 0); i < end - rows; i++)
    sum_rows (row_of (&grads->a_log, 1, i, 0, 0),
              grid_of (&parts->d_a, 0, 2, 0, i, 0), sizes->S, sizes->N, false);
}

static seqmix_tensor
mamba1_take_parts (struct smx_call *call, const seqmix_tensor *gradient,
                   int rank, const int64_t *shape)
{
  return smx_present (gradient)
             ? smx_take (&call->scratch, REAL_DTYPE, rank, shape)
             : (seqmix_tensor){ 0 };
}

static void
mamba1_sum_channels (const void *job, int64_t first, int64_t end,
                     struct smx_scratch *scratch)
{
  (void)scratch;
  const struct mamba1_gradient_job *parts = job;
  const seqmix_mamba1_scan_args *grads = parts->job.call->grads;
  int64_t S = parts->job.call->sizes.S;
  sum_rows (row_of (&grads->dt_bias, 0, first, 0, 0),
            grid_of (&parts->d_dt_bias, 0, 1, 0, first, 0), S, end - first,
            false);
  sum_rows (row_of (&grads->d, 0, first, 0, 0),
            grid_of (&parts->d_d, 0, 1, 0, first, 0), S, end - first, false);
}

static void
mamba1_backward (const struct smx_device *device, struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  const seqmix_mamba1_scan_args *grads = call->grads;
  struct mamba1_gradient_job parts = { .job = mamba1_job (call) };
  int64_t rows[]
      = { sizes->B, sizes->T, sizes->G * parts.job.blocks, sizes->N };
  int64_t states[] = { sizes->S, sizes->C, sizes->N };
  parts.d_b = mamba1_take_parts (call, &grads->b, 4, rows);
  parts.d_c = mamba1_take_parts (call, &grads->c, 4, rows);
  parts.d_a = mamba1_take_parts (call, &grads->a_log, 3, states);
  parts.d_dt_bias = mamba1_take_parts (call, &grads->dt_bias, 2, states);
  parts.d_d = mamba1_take_parts (call, &grads->d, 2, states);
  struct smx_loop loop = mamba1_plan_loop (device, &parts.job, 4);
  smx_take_loop_scratch (&loop, call, mamba1_backward_task, &parts);
  if (call->measuring)
    return;
  smx_parallel_for (&loop, mamba1_backward_task, &parts);

  loop = smx_plan_loop (
      device, sizes->B * sizes->T * sizes->G + sizes->C,
      SMX_ELEMENT_WORK
          * (double)(smx_elements (&parts.d_b) + smx_elements (&parts.d_a)));
  smx_parallel_for (&loop, mamba1_sum_task, &parts);
  loop = smx_plan_loop (device, sizes->C,
                        SMX_ELEMENT_WORK * (double)(sizes->S * sizes->C));
  smx_parallel_for (&loop, mamba1_sum_channels, &parts);
}

#endif
