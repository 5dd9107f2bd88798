/* kdn_scan's gain on the scan of worker.h, apart from the delta rule, for when
   there are too few heads to occupy the threads, or a segment's summary needs
   only one of the two.  */

#ifndef SMX_CPU_DELTA_RULE_KDN_GAIN_H
#define SMX_CPU_DELTA_RULE_KDN_GAIN_H

#include "cpu/delta_rule/kdn_activations.h"
#include "cpu/delta_rule/l2norm.h"
#include "cpu/kalman/worker.h"

static const struct l2norm kdn_key_norm
    = { .scale = 1, .least = KDN_LEAST_NORM };

struct kdn_gain_job
{
  struct gain_job scan;
  /* [B,T,H,K]: what the gain and the delta rule hand each other.  */
  seqmix_tensor kappa, dkappa, dk, dlog_decay;
  struct kdn_sums sums;
};

struct kdn_gain_worker
{
  struct gain_worker scanner;
  struct kdn_head head;
  struct tile raw_k; /* forward: the chunk's k */
};

static void
kdn_gain_pack (struct gain_worker *scanner)
{
  struct kdn_gain_worker *worker = (struct kdn_gain_worker *)scanner;
  const struct gain_chunk *gain = &scanner->gain;
  load_normalised (gain->k, worker->raw_k,
                   gain_rows (scanner, &worker->head.args->k), gain->length,
                   gain->K, &kdn_key_norm);
  kdn_pack_decay (&worker->head, NULL);
  kdn_pack_noises (&worker->head);
}

static void
kdn_gain_unpack (struct gain_worker *scanner)
{
  struct kdn_gain_worker *worker = (struct kdn_gain_worker *)scanner;
  const struct kdn_gain_job *job = (const struct kdn_gain_job *)scanner->job;
  const struct gain_gradients *g = &scanner->g;
  int64_t length = scanner->gain.length, K = scanner->gain.K;
  load_tile (g->dk, gain_rows (scanner, &job->dk), length, K);
  load_tile (g->dlog_decay, gain_rows (scanner, &job->dlog_decay), length, K);
  kdn_unpack_gain (&worker->head, scanner->dvariance);
  store_l2norm_gradient (gain_rows (scanner, &worker->head.grads->k), g->dk,
                         worker->raw_k, length, K, &kdn_key_norm);
}

static void
kdn_gain_backward_item (struct kdn_gain_worker *worker,
                        const struct kdn_sums *sums)
{
  struct gain_worker *scanner = &worker->scanner;
  int64_t run = gain_run_of (scanner);
  kdn_begin_run (&worker->head, sums, run, scanner->dvariance);
  gain_walk (scanner);
  kdn_end_run (&worker->head, sums, run);
  if (scanner->segment == 0)
    kdn_end_sequence (&worker->head, sums, run, scanner->dvariance,
                      scanner->variance);
}

static void
kdn_gain_task (const void *data, int64_t first, int64_t end,
               struct smx_scratch *scratch)
{
  const struct kdn_gain_job *job = data;
  const struct smx_call *call = job->scan.call;
  struct kdn_gain_worker worker;
  struct gain_worker *scanner = &worker.scanner;
  gain_take_worker (scanner, &job->scan, scratch);
  worker.head = (struct kdn_head){ .tokens = &scanner->tokens,
                                   .gain = &scanner->gain,
                                   .g = &scanner->g };
  kdn_take_head (&worker.head, call, scratch, job->scan.L);
  worker.raw_k = call->grads
                     ? take_skewed_tile (scratch, job->scan.L, call->sizes.K)
                     : scanner->gain.k;
  for (int64_t item = first; item < end; item++)
    {
      gain_enter_item (scanner, item);
      kdn_enter_head (&worker.head, scanner->s, scanner->h, scanner->variance);
      if (job->scan.pass == GAIN_BACKWARD)
        kdn_gain_backward_item (&worker, &job->sums);
      else
        gain_walk (scanner);
      if (job->scan.pass == GAIN_FORWARD && !call->grads
          && gain_in_last_segment (scanner))
        kdn_store_variance (&worker.head, scanner->variance);
    }
}

/* Whether time is cut up.  If so, JOB is ready to run; if not, only its sums
   are, for a walk of whole sequences.  */
static bool
kdn_plan_gain (struct kdn_gain_job *job, const struct smx_device *device,
               struct smx_call *call)
{
  const seqmix_kdn_scan_args *args = call->args;
  job->scan = (struct gain_job){ .call = call,
                                 .kappa = &job->kappa,
                                 .dkappa = &job->dkappa,
                                 .pack = kdn_gain_pack,
                                 .unpack = kdn_gain_unpack };
  bool alone = smx_kdn_wants_only_variance (call);
  bool only_dstate = smx_kdn_wants_only_dstate (call);
  gain_cut_time (&job->scan, alone || only_dstate);
  if (call->grads)
    job->sums = kdn_take_sums (call, call->sizes.S * job->scan.segments);
  if (job->scan.segments == 1)
    return false;
  if (!alone)
    job->kappa = smx_take (&call->scratch, REAL_DTYPE, 4, args->k.shape);
  if (call->grads && !alone && !only_dstate)
    job->dkappa = smx_take (&call->scratch, REAL_DTYPE, 4, args->k.shape);
  if (call->grads && !call->states_only)
    {
      job->dk = smx_take (&call->scratch, REAL_DTYPE, 4, args->k.shape);
      job->dlog_decay
          = smx_take (&call->scratch, REAL_DTYPE, 4, args->k.shape);
    }
  gain_plan (&job->scan, device, call, kdn_gain_task);
  return true;
}

#endif
