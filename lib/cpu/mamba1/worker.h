/* Mamba-1's scan, token by token: it has no matrix form.

   An item is a block of one group's channels, through one sequence.  A
   vector's lanes are channels, so the state and A are held as [N,width], and
   the sum over N needs no shuffle.  */

#ifndef SMX_CPU_MAMBA1_WORKER_H
#define SMX_CPU_MAMBA1_WORKER_H

#include "cpu/common/chunks.h"
#include "cpu/common/prefetch.h"
#include "cpu/mamba1/decay.h"

enum
{
  MAMBA1_CHUNK = 32,
  MAMBA1_WIDEST_BLOCK = 64,
  MAMBA1_ENOUGH_ITEMS = 16,
  MAMBA1_STATE_WORK = 32 /* for an element of the state, at each token */
};

struct mamba1_job
{
  const struct smx_call *call;
  int64_t width;  /* of a block: whole vectors */
  int64_t blocks; /* in a group */
};

/* The channels [first, first + count), which are block INDEX of their
   group.  */
struct mamba1_block
{
  int64_t group, index, first, count;
};

static struct mamba1_job
mamba1_job (const struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t channels = sizes->C / sizes->G, width = MAMBA1_WIDEST_BLOCK;
  int64_t groups = smx_product (sizes->S, sizes->G);
  while (width > LANES
         && (width / 2 >= channels
             || smx_product (groups, smx_ceil_div (channels, width))
                    < MAMBA1_ENOUGH_ITEMS))
    width /= 2;
  return (struct mamba1_job){ call, width, smx_ceil_div (channels, width) };
}

/* NUMBER counts through all groups.  */
static struct mamba1_block
mamba1_block (const struct mamba1_job *job, int64_t number)
{
  int64_t channels = job->call->sizes.C / job->call->sizes.G;
  int64_t group = number / job->blocks, index = number % job->blocks;
  return (struct mamba1_block){
    group, index, group * channels + index * job->width,
    smx_min (job->width, channels - index * job->width)
  };
}

static struct smx_loop
mamba1_plan_loop (const struct smx_device *device,
                  const struct mamba1_job *job, double passes)
{
  const struct smx_sizes *sizes = &job->call->sizes;
  return smx_plan_loop (device, smx_product (sizes->S, sizes->G * job->blocks),
                        passes * MAMBA1_STATE_WORK * (double)sizes->B
                            * (double)sizes->T * (double)sizes->C
                            * (double)sizes->N);
}

struct mamba1_worker
{
  const struct mamba1_job *job;
  const seqmix_mamba1_scan_args *args;
  int64_t N, width;

  /* The item's.  */
  int64_t s;
  struct smx_sequence sequence;
  struct mamba1_block block;
  struct tile rate; /* [N,width] */
  real *dt_bias, *d;

  /* The chunk's.  */
  struct smx_sequence tokens;
  struct tile x, dt, delta, z; /* [tokens,width] */
  struct tile b, c;            /* [tokens,N] */
};

static struct mamba1_worker
mamba1_worker (const struct mamba1_job *job, struct smx_scratch *scratch)
{
  int64_t N = job->call->sizes.N, width = job->width;
  struct mamba1_worker worker
      = { .job = job, .args = job->call->args, .N = N, .width = width };
  worker.rate = take_tile (scratch, N, width);
  worker.dt_bias = take_reals (scratch, width);
  worker.d = take_reals (scratch, width);
  worker.x = take_tile (scratch, MAMBA1_CHUNK, width);
  worker.dt = take_tile (scratch, MAMBA1_CHUNK, width);
  worker.delta = take_tile (scratch, MAMBA1_CHUNK, width);
  worker.z = take_tile (scratch, MAMBA1_CHUNK, width);
  worker.b = take_tile (scratch, MAMBA1_CHUNK, N);
  worker.c = take_tile (scratch, MAMBA1_CHUNK, N);
  return worker;
}

/* The chunk's part of a tensor [B,T,C].  */
static struct grid
mamba1_tokens (const struct mamba1_worker *worker, const seqmix_tensor *tensor)
{
  return grid_of (tensor, 1, 2, worker->tokens.batch, worker->tokens.start,
                  worker->block.first);
}

/* The item's part of a tensor [S,C,N], as [N,channels].  */
static struct grid
mamba1_states (const struct mamba1_worker *worker, const seqmix_tensor *tensor)
{
  return grid_of (tensor, 2, 1, worker->s, worker->block.first, 0);
}

static void
mamba1_begin_item (struct mamba1_worker *worker, int64_t item)
{
  const seqmix_mamba1_scan_args *args = worker->args;
  const struct mamba1_job *job = worker->job;
  int64_t blocks = job->call->sizes.G * job->blocks;
  worker->s = item / blocks;
  worker->sequence = smx_sequence_of (job->call, worker->s);
  worker->block = mamba1_block (job, item % blocks);
  int64_t first = worker->block.first, count = worker->block.count;
  load_row (worker->dt_bias, row_of (&args->dt_bias, 0, first, 0, 0), count);
  load_row (worker->d, row_of (&args->d, 0, first, 0, 0), count);
  load_tile (worker->rate, grid_of (&args->a_log, 1, 0, first, 0, 0),
             worker->N, count);
  for (int64_t n = 0; n < worker->N; n++)
    for (int64_t j = 0; j < count; j += LANES)
      store (at (worker->rate, n) + j,
             mamba1_rate (args, load (at (worker->rate, n) + j)));
}

static void
mamba1_load_tokens (const struct mamba1_worker *worker, struct tile to,
                    const seqmix_tensor *from)
{
  load_tile (to, mamba1_tokens (worker, from), worker->tokens.length,
             worker->block.count);
}

static void
mamba1_store_tokens (const struct mamba1_worker *worker,
                     const seqmix_tensor *to, struct tile from)
{
  store_tile (mamba1_tokens (worker, to), from, worker->tokens.length,
              worker->block.count);
}

/* Loads what the state needs, and with READS_OUT also c and z.  */
static void
mamba1_load_chunk (struct mamba1_worker *worker, int64_t chunk, bool reads_out)
{
  const seqmix_mamba1_scan_args *args = worker->args;
  worker->tokens = token_range (worker->sequence, chunk, MAMBA1_CHUNK);
  int64_t length = worker->tokens.length, group = worker->block.group;
  mamba1_load_tokens (worker, worker->x, &args->x);
  mamba1_load_tokens (worker, worker->dt, &args->dt);
  load_tile (worker->b, token_rows (&args->b, &worker->tokens, group), length,
             worker->N);
  if (reads_out)
    load_tile (worker->c, token_rows (&args->c, &worker->tokens, group),
               length, worker->N);
  if (reads_out && smx_present (&args->z))
    mamba1_load_tokens (worker, worker->z, &args->z);
  for (int64_t t = 0; t < length; t++)
    for (int64_t j = 0; j < worker->block.count; j += LANES)
      {
        vec raw = load (at (worker->dt, t) + j) + load (worker->dt_bias + j);
        store (at (worker->dt, t) + j, raw);
        store (at (worker->delta, t) + j, mamba1_delta (args, raw));
      }
}

/* Asks for the row of TENSOR that is ROWS after the chunk's first.  */
INLINE void
mamba1_prefetch (const struct mamba1_worker *worker,
                 const seqmix_tensor *tensor, int64_t rows)
{
  int64_t row = worker->tokens.start + rows;
  if (row >= 0 && row < tensor->shape[1])
    prefetch_row (
        row_of (tensor, 2, worker->tokens.batch, row, worker->block.first),
        worker->block.count);
}

/* Takes the vector of channels at J through token T, from the state in FROM
   to that in TO, which may be the same.  With READS_OUT, returns y before the
   gate.  */
INLINE vec
mamba1_advance (const struct mamba1_worker *worker, int64_t t, int64_t j,
                struct tile to, struct tile from, bool reads_out)
{
  vec delta = load (at (worker->delta, t) + j);
  vec x = load (at (worker->x, t) + j), input = delta * x;
  vec y = load (worker->d + j) * x;
  const real *b = at (worker->b, t), *c = at (worker->c, t);
  struct tile rate = { worker->rate.data + j, worker->rate.pitch };
  for (int64_t n = 0, N = worker->N; n < N; n++)
    {
      vec state = decay_and_add (split_decay (delta * load (at (rate, n))),
                                 load (at (from, n)), input * b[n]);
      store (at (to, n), state);
      if (reads_out)
        y += state * c[n];
    }
  return y;
}

/* Takes the worker OWNER's state through CHUNK, without the outputs.  */
static void
mamba1_pass_state (void *owner, int64_t chunk, real *to, real *from)
{
  struct mamba1_worker *worker = owner;
  mamba1_load_chunk (worker, chunk, false);
  for (int64_t t = 0; t < worker->tokens.length; t++, from = to)
    {
      mamba1_prefetch (worker, &worker->args->x, MAMBA1_CHUNK + t);
      mamba1_prefetch (worker, &worker->args->dt, MAMBA1_CHUNK + t);
      for (int64_t j = 0; j < worker->block.count; j += LANES)
        mamba1_advance (worker, t, j, (struct tile){ to + j, worker->width },
                        (struct tile){ from + j, worker->width }, false);
    }
}

#endif
