/* Takes the Kalman gain (chunk.h) through a sequence.  An item is one segment
   of one head's sequence.  With enough heads and sequences that is the whole
   of it.  Otherwise time is cut up too, and scanned: a first pass finds each
   segment's Moebius map, and an item applies those before its own to learn
   where it starts.  Backward, another pass finds the affine maps likewise.

   This file handles kappa and its gradient.  An operator supplies the inputs,
   and takes their gradients.  */

#ifndef SMX_CPU_KALMAN_WORKER_H
#define SMX_CPU_KALMAN_WORKER_H

#include "cpu/common/head_blocks.h"
#include "cpu/kalman/chunk.h"

enum gain_pass
{
  GAIN_MOEBIUS,
  GAIN_FORWARD,
  GAIN_AFFINE,
  GAIN_BACKWARD
};

struct gain_worker;

struct gain_job
{
  /* From the operator.  */
  const struct smx_call *call;
  const seqmix_tensor *kappa, *dkappa; /* either may be absent */
  /* Fills the chunk's k, variance_decay, omega and r.  */
  void (*pack) (struct gain_worker *worker);
  /* Runs gain_backward, once dkappa is in place, and stores the results.  */
  void (*unpack) (struct gain_worker *worker);

  /* From gain_cut_time and gain_plan.  */
  int64_t L, segments, segment_length;
  struct tile moebius, affine; /* a map for each item */
  struct smx_loop loop;
  smx_task *task;
  enum gain_pass pass; /* the current one */
};

/* The first member of an operator's own worker.  */
struct gain_worker
{
  const struct gain_job *job;
  int64_t item, s, h, segment, chunks;
  struct smx_sequence segment_tokens,
      tokens; /* the segment's, and the chunk's */
  struct gain_chunk gain;
  struct gain_gradients g;
  struct checkpoints checkpoints;
  real *variance, *dvariance;
};

static struct tile
gain_map_of (struct tile maps, int64_t item)
{
  return tile_from (maps, item * MAP_ROWS);
}

static struct grid
gain_rows (const struct gain_worker *worker, const seqmix_tensor *tensor)
{
  return token_rows (tensor, &worker->tokens, worker->h);
}

static bool
gain_in_last_segment (const struct gain_worker *worker)
{
  return worker->segment == worker->job->segments - 1;
}

/* The item's place among all the segments of its head.  */
static int64_t
gain_run_of (const struct gain_worker *worker)
{
  return worker->s * worker->job->segments + worker->segment;
}

static void
gain_enter_chunk (struct gain_worker *worker, int64_t index)
{
  worker->tokens = token_range (worker->segment_tokens, index, worker->job->L);
  worker->gain.length = worker->tokens.length;
  worker->job->pack (worker);
}

/* Takes the variance from the sequence's start to the segment's.  */
OUTLINE void
gain_find_start (const struct gain_worker *worker)
{
  for (int64_t item = worker->item - worker->segment; item < worker->item;
       item++)
    gain_apply_moebius (worker->variance,
                        gain_map_of (worker->job->moebius, item),
                        worker->gain.K);
}

static void
gain_moebius_pass (struct gain_worker *worker)
{
  if (gain_in_last_segment (worker))
    return;
  struct tile map = gain_map_of (worker->job->moebius, worker->item);
  gain_begin_map (map, worker->gain.K);
  for (int64_t index = 0; index < worker->chunks; index++)
    {
      gain_enter_chunk (worker, index);
      gain_extend_moebius (&worker->gain, map);
    }
}

static void
gain_advance (void *data, int64_t index, real *to, real *from)
{
  struct gain_worker *worker = data;
  gain_enter_chunk (worker, index);
  gain_forward (&worker->gain, to, from);
}

static void
gain_forward_pass (struct gain_worker *worker)
{
  const struct gain_chunk *gain = &worker->gain;
  if (!smx_present (worker->job->kappa) && !gain_in_last_segment (worker))
    return;
  gain_find_start (worker);
  for (int64_t index = 0; index < worker->chunks; index++)
    {
      gain_advance (worker, index, worker->variance, worker->variance);
      store_tile (gain_rows (worker, worker->job->kappa), gain->kappa,
                  gain->length, gain->K);
    }
}

static void
gain_load_dkappa (const struct gain_worker *worker)
{
  load_tile (worker->g.dkappa, gain_rows (worker, worker->job->dkappa),
             worker->gain.length, worker->gain.K);
}

/* The segments' maps alone give the gradient of the first variance.  */
static bool
gain_needs_only_maps (const struct gain_job *job)
{
  return job->call->states_only && job->segments > 1;
}

static void
gain_affine_pass (struct gain_worker *worker)
{
  if (worker->segment == 0 && !gain_needs_only_maps (worker->job))
    return;
  struct tile map = gain_map_of (worker->job->affine, worker->item);
  gain_begin_map (map, worker->gain.K);
  gain_find_start (worker);
  for (int64_t index = 0; index < worker->chunks; index++)
    {
      gain_advance (worker, index, worker->variance, worker->variance);
      gain_load_dkappa (worker);
      gain_extend_affine (&worker->gain, worker->g.dkappa, map);
    }
}

static void
gain_chunk_backward (void *data, int64_t index, real *variance)
{
  struct gain_worker *worker = data;
  gain_advance (worker, index, variance, variance);
  gain_load_dkappa (worker);
  worker->job->unpack (worker);
}

static void
gain_backward_pass (struct gain_worker *worker)
{
  const struct gain_job *job = worker->job;
  gain_find_start (worker);
  for (int64_t item = worker->item - worker->segment + job->segments - 1;
       item > worker->item; item--)
    gain_apply_affine (worker->dvariance, gain_map_of (job->affine, item),
                       worker->gain.K);
  if (gain_needs_only_maps (job))
    gain_apply_affine (worker->dvariance,
                       gain_map_of (job->affine, worker->item),
                       worker->gain.K);
  else
    backward_from_checkpoints (&worker->checkpoints, worker, worker->chunks);
}

OUTLINE void
gain_take_worker (struct gain_worker *worker, const struct gain_job *job,
                  struct smx_scratch *scratch)
{
  int64_t L = job->L, K = job->call->sizes.K;
  *worker = (struct gain_worker){ .job = job };
  gain_take (&worker->gain, scratch, L, K);
  worker->gain.k = take_skewed_tile (scratch, L, K);
  worker->gain.kappa = take_skewed_tile (scratch, L, K);
  if (!job->call->grads)
    {
      worker->variance = take_reals (scratch, K);
      return;
    }
  worker->g.dkappa = take_skewed_tile (scratch, L, K);
  worker->g.dk = take_skewed_tile (scratch, L, K);
  worker->g.dlog_decay = take_skewed_tile (scratch, L, K);
  worker->g.domega = take_skewed_tile (scratch, L, K);
  worker->checkpoints
      = (struct checkpoints){ .advance = gain_advance,
                              .backward = gain_chunk_backward };
  take_checkpoints (&worker->checkpoints, scratch,
                    smx_ceil_div (job->segment_length, L), K);
  worker->variance = worker->checkpoints.spans.data;
  worker->dvariance = take_reals (scratch, K);
}

static void
gain_enter_item (struct gain_worker *worker, int64_t item)
{
  const struct gain_job *job = worker->job;
  worker->item = item;
  worker->segment = item % job->segments;
  worker->h = item / job->segments % job->call->sizes.H;
  worker->s = item / job->segments / job->call->sizes.H;
  worker->segment_tokens = token_range (smx_sequence_of (job->call, worker->s),
                                        worker->segment, job->segment_length);
  worker->chunks = smx_ceil_div (worker->segment_tokens.length, job->L);
}

/* The item's share of the current pass.  The operator has set the info scale,
   and the sequence's first variance.  GAIN_FORWARD leaves the one at the
   segment's end.  GAIN_BACKWARD takes dvariance from the sequence's end to the
   segment's start.  */
OUTLINE void
gain_walk (struct gain_worker *worker)
{
  static void (*const passes[]) (struct gain_worker *)
      = { [GAIN_MOEBIUS] = gain_moebius_pass,
          [GAIN_FORWARD] = gain_forward_pass,
          [GAIN_AFFINE] = gain_affine_pass,
          [GAIN_BACKWARD] = gain_backward_pass };
  passes[worker->job->pass](worker);
}

/* The maps nearly double the work, so they must bring many more items, unless
   the call WANTS_MAPS.  */
static void
gain_cut_time (struct gain_job *job, bool wants_maps)
{
  const int64_t enough_heads = 8, wanted_items = 32, shortest = 128;
  const struct smx_sizes *sizes = &job->call->sizes;
  int64_t heads = sizes->S * sizes->H, longest = longest_sequence (job->call);
  int64_t wanted
      = heads < enough_heads ? wanted_items / heads : 1 + wants_maps;
  job->segment_length
      = smx_min (longest, smx_max (shortest, smx_ceil_div (longest, wanted)));
  job->segments = smx_ceil_div (longest, job->segment_length);
}

/* After that, takes the scratch.  JOB is what TASK is given.  */
OUTLINE void
gain_plan (struct gain_job *job, const struct smx_device *device,
           struct smx_call *call, smx_task *task)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t items = sizes->S * job->segments * sizes->H;
  job->L = call->step ? 1 : DELTA_LONGEST_CHUNK;
  job->task = task;
  if (job->segments > 1)
    job->moebius = take_tile (&call->scratch, items * MAP_ROWS, sizes->K);
  if (job->segments > 1 && call->grads)
    job->affine = take_tile (&call->scratch, items * MAP_ROWS, sizes->K);
  double rows = (double)sizes->B * (double)sizes->T * (double)sizes->H;
  job->loop = smx_plan_loop (device, items,
                             rows * (double)sizes->K * 4 * SMX_ELEMENT_WORK);
  smx_take_loop_scratch (&job->loop, call, task, job);
}

/* Every other pass follows GAIN_MOEBIUS, and GAIN_BACKWARD follows
   GAIN_AFFINE.  */
static void
gain_run (struct gain_job *job, enum gain_pass pass)
{
  job->pass = pass;
  if (job->segments > 1 || pass == GAIN_FORWARD || pass == GAIN_BACKWARD)
    smx_parallel_for (&job->loop, job->task, job);
}

#endif
