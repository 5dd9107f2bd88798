/* kdn_scan: the delta rule of worker.h, with the Kalman gain as kappa.  With
   enough heads and sequences, packing a chunk runs the gain too, so neither
   the decay nor kappa leaves the caches, and the variance is the row that
   travels with the state.  Otherwise the gain is scanned before the delta
   rule, and its gradient after it, by kdn_gain.h.  */

#ifndef SMX_CPU_DELTA_RULE_KDN_SCAN_H
#define SMX_CPU_DELTA_RULE_KDN_SCAN_H

#include "cpu/delta_rule/kdn_gain.h"
#include "cpu/delta_rule/plan.h"

struct kdn_job
{
  struct delta_job delta;
  struct kdn_gain_job gain;
  bool scanned;
};

struct kdn_worker
{
  struct delta_worker walker;
  struct kdn_head head;
  struct gain_chunk gain;
  struct gain_gradients g;
};

static void
kdn_pack (struct delta_worker *walker, real *to, const real *from)
{
  struct kdn_worker *worker = (struct kdn_worker *)walker;
  const struct kdn_job *job = (const struct kdn_job *)walker->job;
  const struct delta_chunk *chunk = &walker->chunk;
  kdn_pack_decay (&worker->head, chunk);
  if (job->scanned)
    {
      load_tile (chunk->kappa, delta_rows (walker, &job->gain.kappa),
                 chunk->length, chunk->K);
      return;
    }
  worker->gain.length = chunk->length;
  kdn_pack_noises (&worker->head);
  if (job->delta.call->step)
    kdn_step_gains (&worker->head, to);
  else
    gain_forward (&worker->gain, to, from);
}

static void
kdn_unpack (struct delta_worker *walker)
{
  const struct kdn_job *job = (const struct kdn_job *)walker->job;
  if (!job->scanned)
    {
      kdn_unpack_gain (&((struct kdn_worker *)walker)->head, walker->dstate);
      return;
    }
  const struct delta_gradients *g = &walker->g;
  int64_t length = walker->chunk.length, K = walker->chunk.K;
  store_tile (delta_rows (walker, &job->gain.dkappa), g->dkappa, length, K);
  if (g->dkappa_only)
    return;
  store_tile (delta_rows (walker, &job->gain.dk), g->dk, length, K);
  store_tile (delta_rows (walker, &job->gain.dlog_decay), g->dlog_decay,
              length, K);
}

/* The gain works in the delta rule's own tiles where they meet.  */
static void
kdn_take (struct kdn_worker *worker, const struct delta_job *job,
          struct smx_scratch *scratch)
{
  struct delta_worker *walker = &worker->walker;
  int64_t L = job->L, K = job->call->sizes.K;
  delta_take (walker, job, scratch);
  gain_take (&worker->gain, scratch, L, K);
  worker->gain.k = walker->chunk.k;
  worker->gain.kappa = walker->chunk.kappa;
  worker->head = (struct kdn_head){ .tokens = &walker->tokens,
                                    .gain = &worker->gain,
                                    .g = &worker->g };
  kdn_take_head (&worker->head, job->call, scratch, L);
  if (job->call->grads)
    worker->g = (struct gain_gradients){ .dkappa = walker->g.dkappa,
                                         .dk = walker->g.dk,
                                         .dlog_decay = walker->g.dlog_decay,
                                         .domega
                                         = take_skewed_tile (scratch, L, K) };
}

/* Takes the gain and the delta rule through a sequence together.  */
static void
kdn_walk_both (struct kdn_worker *worker, const struct kdn_sums *sums)
{
  struct delta_worker *walker = &worker->walker;
  struct kdn_head *head = &worker->head;
  if (!head->grads)
    {
      delta_walk (walker);
      kdn_store_variance (head, walker->state);
      return;
    }
  kdn_begin_run (head, sums, head->s, walker->dstate);
  delta_walk (walker);
  kdn_end_run (head, sums, head->s);
  kdn_end_sequence (head, sums, head->s, walker->dstate, walker->state);
}

static void
kdn_task (const void *data, int64_t first, int64_t end,
          struct smx_scratch *scratch)
{
  const struct kdn_job *job = data;
  struct kdn_worker worker;
  struct delta_worker *walker = &worker.walker;
  kdn_take (&worker, &job->delta, scratch);
  for (int64_t item = first; item < end; item++)
    {
      delta_enter_head (walker, item);
      kdn_enter_head (&worker.head, walker->block.s, walker->h, walker->state);
      if (job->scanned || job->delta.call->step)
        delta_walk (walker);
      else
        kdn_walk_both (&worker, &job->gain.sums);
    }
}

static void
smx_cpu_kdn_scan (const struct smx_device *device, struct smx_call *call)
{
  static const seqmix_tensor absent;
  const seqmix_kdn_scan_args *args = call->args, *grads = call->grads;
  struct kdn_job job
      = { .delta
          = { .call = call,
              .args = DELTA_TENSORS (args),
              .q_norm = { .scale = smx_query_scale (args->scale, &call->sizes),
                          .least = KDN_LEAST_NORM },
              .k_norm = kdn_key_norm,
              .streams = { &args->retention, &args->omega },
              .pack = kdn_pack,
              .unpack = kdn_unpack } };
  if (grads)
    job.delta.grads = DELTA_TENSORS (grads);
  job.scanned = kdn_plan_gain (&job.gain, device, call);
  job.delta.has_row = !job.scanned;
  if (job.scanned)
    {
      job.delta.streams[1] = &job.gain.kappa;
      job.delta.grads.k = &absent; /* the gain finishes it */
      job.delta.only_dstate = smx_kdn_wants_only_dstate (call);
    }
  bool has_delta = !job.scanned || !smx_kdn_wants_only_variance (call);
  if (has_delta)
    delta_plan (&job.delta, device, call, kdn_task);
  if (call->measuring)
    return;

  if (job.scanned)
    gain_run (&job.gain.scan, GAIN_MOEBIUS);
  if (job.scanned && (has_delta || !grads))
    gain_run (&job.gain.scan, GAIN_FORWARD);
  if (has_delta)
    smx_parallel_for (&job.delta.loop, kdn_task, &job);
  if (!grads || job.delta.only_dstate)
    return;
  if (job.scanned)
    {
      gain_run (&job.gain.scan, GAIN_AFFINE);
      gain_run (&job.gain.scan, GAIN_BACKWARD);
    }
  kdn_add_sums (call, &job.gain.sums);
}

#endif
