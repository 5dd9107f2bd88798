/* kalman_gain on the chunk of gain_chunk.h.  An item is one segment of one
   head's sequence.  With enough heads and sequences that is the whole of it.
   Otherwise time is cut up too, and scanned: a first pass finds each segment's
   Moebius map, and an item applies those before its own to learn where it
   starts.  Backward, a second pass finds the affine maps likewise.  */

#ifndef SMX_CPU_KALMAN_GAIN_H
#define SMX_CPU_KALMAN_GAIN_H

#include "cpu/kernels/gain_chunk.h"
#include "cpu/kernels/scan.h"

struct gain_worker;

struct gain_job
{
  const struct smx_call *call;
  int64_t L, segments, segment_length;
  struct tile moebius, affine; /* a map for each item */
  struct tile dlog_info;       /* [S*segments,H] */
  void (*pass) (struct gain_worker *worker);
};

struct gain_worker
{
  const struct gain_job *job;
  const seqmix_kalman_gain_args *args, *grads;
  int64_t item, s, h, segment, chunks;
  struct smx_sequence tokens, piece; /* the segment's, and the chunk's */
  struct gain_chunk gain;
  struct gain_gradients g;
  struct rewind walk;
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
  return piece_rows (tensor, &worker->piece, worker->h);
}

static struct smx_row
gain_head_state (const struct gain_worker *worker, const seqmix_tensor *states)
{
  return row_of (states, 2, worker->s, worker->h, 0);
}

OUTLINE void
gain_enter_chunk (struct gain_worker *worker, int64_t index)
{
  const seqmix_kalman_gain_args *args = worker->args;
  struct gain_chunk *gain = &worker->gain;
  worker->piece = piece_of (worker->tokens, index, worker->job->L);
  int64_t length = gain->length = worker->piece.length, K = gain->K;
  struct tile fade = gain->fade;
  load_tile (gain->k, gain_rows (worker, &args->k), length, K);
  load_tile (gain->omega, gain_rows (worker, &args->omega), length, K);
  load_tile (fade, gain_rows (worker, &args->log_decay), length, K);
  load_row (gain->r, piece_scalars (&args->r, &worker->piece, worker->h),
            length);
  for (int64_t t = 0; t < length; t++)
    for (int64_t i = 0; i < K; i += LANES)
      store (at (fade, t) + i, exponential (2 * load (at (fade, t) + i)));
}

/* The variance at the segment's start.  */
OUTLINE void
gain_find_start (const struct gain_worker *worker)
{
  int64_t K = worker->gain.K;
  load_row (worker->variance,
            gain_head_state (worker, &worker->args->variance_in), K);
  for (int64_t item = worker->item - worker->segment; item < worker->item;
       item++)
    gain_apply_moebius (worker->variance,
                        gain_map_of (worker->job->moebius, item), K);
}

static bool
gain_in_last_segment (const struct gain_worker *worker)
{
  return worker->segment == worker->job->segments - 1;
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
gain_replay (void *data, int64_t index, real *to, real *from)
{
  struct gain_worker *worker = data;
  gain_enter_chunk (worker, index);
  gain_forward (&worker->gain, to, from);
}

static void
gain_forward_pass (struct gain_worker *worker)
{
  const struct gain_chunk *gain = &worker->gain;
  gain_find_start (worker);
  for (int64_t index = 0; index < worker->chunks; index++)
    {
      gain_replay (worker, index, worker->variance, worker->variance);
      store_tile (gain_rows (worker, &worker->args->kappa), gain->kappa,
                  gain->length, gain->K);
    }
  if (gain_in_last_segment (worker))
    store_row (gain_head_state (worker, &worker->args->variance_out),
               worker->variance, gain->K);
}

static void
gain_load_dkappa (const struct gain_worker *worker)
{
  load_tile (worker->g.dkappa, gain_rows (worker, &worker->grads->kappa),
             worker->gain.length, worker->gain.K);
}

static void
gain_affine_pass (struct gain_worker *worker)
{
  if (worker->segment == 0)
    return;
  struct tile map = gain_map_of (worker->job->affine, worker->item);
  gain_begin_map (map, worker->gain.K);
  gain_find_start (worker);
  for (int64_t index = 0; index < worker->chunks; index++)
    {
      gain_replay (worker, index, worker->variance, worker->variance);
      gain_load_dkappa (worker);
      gain_extend_affine (&worker->gain, worker->g.dkappa, map);
    }
}

static void
gain_retreat (void *data, int64_t index, real *variance)
{
  struct gain_worker *worker = data;
  const seqmix_kalman_gain_args *grads = worker->grads;
  struct gain_gradients *g = &worker->g;
  gain_replay (worker, index, variance, variance);
  int64_t length = worker->gain.length, K = worker->gain.K;
  gain_load_dkappa (worker);
  clear_tile (g->dk, length);
  clear_tile (g->dlog_decay, length);
  gain_backward (&worker->gain, g, worker->dvariance);
  store_tile (gain_rows (worker, &grads->k), g->dk, length, K);
  store_tile (gain_rows (worker, &grads->log_decay), g->dlog_decay, length, K);
  store_tile (gain_rows (worker, &grads->omega), g->domega, length, K);
  store_row (piece_scalars (&grads->r, &worker->piece, worker->h), g->dr,
             length);
}

static void
gain_backward_pass (struct gain_worker *worker)
{
  const struct gain_job *job = worker->job;
  int64_t K = worker->gain.K;
  gain_find_start (worker);
  load_row (worker->dvariance,
            gain_head_state (worker, &worker->grads->variance_out), K);
  for (int64_t item = worker->item - worker->segment + job->segments - 1;
       item > worker->item; item--)
    gain_apply_affine (worker->dvariance, gain_map_of (job->affine, item), K);
  worker->g.dlog_info = 0;
  rewind_run (&worker->walk, worker, worker->chunks);
  at (job->dlog_info, worker->s * job->segments + worker->segment)[worker->h]
      = (real)worker->g.dlog_info;
  if (worker->segment == 0)
    store_row (gain_head_state (worker, &worker->grads->variance_in),
               worker->dvariance, K);
}

static void
gain_take_worker (struct gain_worker *worker, struct smx_scratch *scratch)
{
  int64_t L = worker->job->L, K = worker->job->call->sizes.K;
  gain_take (&worker->gain, scratch, L, K);
  worker->gain.k = take_skewed_tile (scratch, L, K);
  worker->gain.kappa = take_skewed_tile (scratch, L, K);
  if (!worker->grads)
    {
      worker->variance = take_reals (scratch, K);
      return;
    }
  worker->g.dkappa = take_skewed_tile (scratch, L, K);
  worker->g.dk = take_skewed_tile (scratch, L, K);
  worker->g.dlog_decay = take_skewed_tile (scratch, L, K);
  worker->g.domega = take_skewed_tile (scratch, L, K);
  worker->walk
      = (struct rewind){ .advance = gain_replay, .retreat = gain_retreat };
  rewind_take (&worker->walk, scratch,
               smx_ceil_div (worker->job->segment_length, L), K);
  worker->variance = worker->walk.spans.data;
  worker->dvariance = take_reals (scratch, K);
}

static void
gain_task (const void *data, int64_t first, int64_t end,
           struct smx_scratch *scratch)
{
  const struct gain_job *job = data;
  const struct smx_call *call = job->call;
  struct gain_worker worker
      = { .job = job, .args = call->args, .grads = call->grads };
  gain_take_worker (&worker, scratch);
  for (int64_t item = first; item < end; item++)
    {
      worker.item = item;
      worker.segment = item % job->segments;
      worker.h = item / job->segments % call->sizes.H;
      worker.s = item / job->segments / call->sizes.H;
      worker.tokens = piece_of (smx_sequence_of (call, worker.s),
                                worker.segment, job->segment_length);
      worker.chunks = smx_ceil_div (worker.tokens.length, job->L);
      worker.gain.info
          = gain_info (worker.args->info_scale, &worker.args->log_info_scale,
                       worker.h, &call->sizes);
      job->pass (&worker);
    }
}

/* The maps nearly double the work, so they must bring many more items.  */
static void
gain_cut_time (struct gain_job *job)
{
  const int64_t enough_heads = 8, wanted_items = 32, shortest = 128;
  const struct smx_sizes *sizes = &job->call->sizes;
  int64_t heads = sizes->S * sizes->H, longest = longest_sequence (job->call);
  int64_t wanted = heads < enough_heads ? wanted_items / heads : 1;
  job->segment_length
      = smx_min (longest, smx_max (shortest, smx_ceil_div (longest, wanted)));
  job->segments = smx_ceil_div (longest, job->segment_length);
}

static void
gain_run_pass (const struct smx_team *team, struct gain_job *job,
               void (*pass) (struct gain_worker *worker))
{
  job->pass = pass;
  smx_team_run (team, gain_task, job);
}

static void
kalman_gain (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_kalman_gain_args *args = call->args, *grads = call->grads;
  const struct smx_sizes *sizes = &call->sizes;
  struct gain_job job = { .call = call, .L = call->step ? 1 : LONGEST_PIECE };
  call->path = call->step ? "step" : "chunked";
  gain_cut_time (&job);
  int64_t runs = sizes->S * job.segments, items = runs * sizes->H;
  bool scanned = job.segments > 1;
  if (scanned)
    job.moebius = take_tile (&call->scratch, items * MAP_ROWS, sizes->K);
  if (scanned && grads)
    job.affine = take_tile (&call->scratch, items * MAP_ROWS, sizes->K);
  if (grads)
    job.dlog_info = take_tile (&call->scratch, runs, sizes->H);
  struct smx_team team = smx_team_for (
      device, items, (double)smx_elements (&args->k) * 4 * SMX_ELEMENT_WORK);
  smx_team_equip (&team, call, gain_task, &job);
  if (call->measuring)
    return;

  if (scanned)
    gain_run_pass (&team, &job, gain_moebius_pass);
  if (scanned && grads)
    gain_run_pass (&team, &job, gain_affine_pass);
  gain_run_pass (&team, &job, grads ? gain_backward_pass : gain_forward_pass);
  if (grads)
    sum_rows (row_of (&grads->log_info_scale, 0, 0, 0, 0),
              as_grid (job.dlog_info), runs, sizes->H, false);
}

#endif
