/* kalman_gain on the scan of worker.h, with its inputs as they are given.  */

#ifndef SMX_CPU_KALMAN_KALMAN_GAIN_H
#define SMX_CPU_KALMAN_KALMAN_GAIN_H

#include "cpu/kalman/worker.h"

struct kalman_job
{
  struct gain_job scan;
  struct tile dlog_info; /* [S*segments,H] */
};

static struct smx_row
kalman_variance (const struct gain_worker *worker, const seqmix_tensor *states)
{
  return state_row (states, 2, slot_of (worker->job->call, worker->s),
                    worker->h, 0);
}

static void
kalman_pack (struct gain_worker *worker)
{
  const seqmix_kalman_gain_args *args = worker->job->call->args;
  struct gain_chunk *gain = &worker->gain;
  int64_t length = gain->length, K = gain->K;
  struct tile variance_decay = gain->variance_decay;
  load_tile (gain->k, gain_rows (worker, &args->k), length, K);
  load_tile (gain->omega, gain_rows (worker, &args->omega), length, K);
  load_tile (variance_decay, gain_rows (worker, &args->log_decay), length, K);
  load_row (gain->r, token_scalars (&args->r, &worker->tokens, worker->h),
            length);
  for (int64_t t = 0; t < length; t++)
    for (int64_t i = 0; i < K; i += LANES)
      store (at (variance_decay, t) + i,
             exponential (2 * load (at (variance_decay, t) + i)));
}

static void
kalman_unpack (struct gain_worker *worker)
{
  const seqmix_kalman_gain_args *grads = worker->job->call->grads;
  struct gain_gradients *g = &worker->g;
  int64_t length = worker->gain.length, K = worker->gain.K;
  clear_tile (g->dk, length);
  clear_tile (g->dlog_decay, length);
  gain_backward (&worker->gain, g, worker->dvariance);
  store_tile (gain_rows (worker, &grads->k), g->dk, length, K);
  store_tile (gain_rows (worker, &grads->log_decay), g->dlog_decay, length, K);
  store_tile (gain_rows (worker, &grads->omega), g->domega, length, K);
  store_row (token_scalars (&grads->r, &worker->tokens, worker->h), g->dr,
             length);
}

static void
kalman_backward_item (struct gain_worker *worker, const struct kalman_job *job)
{
  const seqmix_kalman_gain_args *grads = job->scan.call->grads;
  int64_t K = worker->gain.K;
  load_row (worker->dvariance, kalman_variance (worker, &grads->variance_out),
            K);
  worker->g.dlog_info = 0;
  gain_walk (worker);
  at (job->dlog_info, gain_run_of (worker))[worker->h]
      = (real)worker->g.dlog_info;
  if (worker->segment == 0)
    store_row (kalman_variance (worker, &grads->variance_in),
               worker->dvariance, K);
}

static void
kalman_task (const void *data, int64_t first, int64_t end,
             struct smx_scratch *scratch)
{
  const struct kalman_job *job = data;
  const struct smx_call *call = job->scan.call;
  const seqmix_kalman_gain_args *args = call->args;
  struct gain_worker worker;
  gain_take_worker (&worker, &job->scan, scratch);
  for (int64_t item = first; item < end; item++)
    {
      gain_enter_item (&worker, item);
      worker.gain.info = gain_info (args->info_scale, &args->log_info_scale,
                                    worker.h, &call->sizes);
      load_row (worker.variance, kalman_variance (&worker, &args->variance_in),
                worker.gain.K);
      if (job->scan.pass == GAIN_BACKWARD)
        kalman_backward_item (&worker, job);
      else
        gain_walk (&worker);
      if (job->scan.pass == GAIN_FORWARD && gain_in_last_segment (&worker))
        store_row (kalman_variance (&worker, &args->variance_out),
                   worker.variance, worker.gain.K);
    }
}

static void
smx_cpu_kalman_gain (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_kalman_gain_args *args = call->args, *grads = call->grads;
  struct kalman_job job = { .scan = { .call = call,
                                      .kappa = &args->kappa,
                                      .dkappa = grads ? &grads->kappa : NULL,
                                      .pack = kalman_pack,
                                      .unpack = kalman_unpack } };
  call->path = call->step ? "step" : "chunked";
  gain_cut_time (&job.scan, call->states_only);
  int64_t runs = call->sizes.S * job.scan.segments, H = call->sizes.H;
  if (grads)
    job.dlog_info = take_tile (&call->scratch, runs, H);
  gain_plan (&job.scan, device, call, kalman_task);
  if (call->measuring)
    return;

  gain_run (&job.scan, GAIN_MOEBIUS);
  if (!grads)
    {
      gain_run (&job.scan, GAIN_FORWARD);
      return;
    }
  gain_run (&job.scan, GAIN_AFFINE);
  gain_run (&job.scan, GAIN_BACKWARD);
  sum_rows (row_of (&grads->log_info_scale, 0, 0, 0, 0),
            as_grid (job.dlog_info), runs, H, false);
}

#endif
