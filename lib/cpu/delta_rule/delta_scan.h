/* delta_scan, which covers Gated DeltaNet and KDA, on the delta rule of
   worker.h.  The gain is given, or is beta k; the decay is each channel's own,
   or one for the head.  */

#ifndef SMX_CPU_DELTA_RULE_DELTA_SCAN_H
#define SMX_CPU_DELTA_RULE_DELTA_SCAN_H

#include "cpu/delta_rule/gates.h"
#include "cpu/delta_rule/plan.h"

struct delta_scan_job
{
  struct delta_job delta;
  /* Backward with a_log: each chunk's terms of the parameters' gradients.  A
     head's splits share its chunks, so sums by item would depend on the
     threads.  */
  int64_t places;
  struct tile da_log;   /* [places,H] */
  struct tile ddt_bias; /* [places,H decays] */
};

struct delta_scan_worker
{
  struct delta_worker walker;
  struct delta_gate decay_gate, beta_gate; /* the head's */
  real beta[DELTA_LONGEST_CHUNK], head_log_decay[DELTA_LONGEST_CHUNK];
  real *ddt_bias; /* room for a row of K, or for one of a chunk's tokens */
};

static void
delta_scan_enter_head (struct delta_scan_worker *worker)
{
  const seqmix_delta_scan_args *args = worker->walker.job->call->args;
  int64_t h = worker->walker.h;
  worker->beta_gate = (struct delta_gate){ .is_raw = args->beta_max > 0,
                                           .rate = 1,
                                           .limit = (real)args->beta_max };
  struct delta_gate *gate = &worker->decay_gate;
  *gate = (struct delta_gate){ .is_raw = smx_present (&args->a_log),
                               .limit = (real)-args->decay_bound };
  if (!gate->is_raw)
    return;
  gate->rate
      = exponential (splat (first_of (row_of (&args->a_log, 0, h, 0, 0))))[0];
  struct smx_row biases = row_of (&args->dt_bias, 1, h, 0, 0);
  if (args->log_decay.rank == 4)
    gate->biases = biases;
  else
    gate->bias = first_of (biases);
}

static struct smx_row
delta_scalars (const struct delta_worker *worker, const seqmix_tensor *tensor)
{
  return token_scalars (tensor, &worker->tokens, worker->h);
}

static void
delta_scan_pack_head_decay (struct delta_scan_worker *worker,
                            struct smx_row from)
{
  const struct delta_chunk *chunk = &worker->walker.chunk;
  delta_load_gates (worker->head_log_decay, &worker->decay_gate, from,
                    chunk->length);
  for (int64_t first = 0; first < chunk->length; first += LANES)
    {
      vec log_decay = load (worker->head_log_decay + first);
      vec decay = exponential (log_decay);
      for (int64_t j = 0; j < LANES && first + j < chunk->length; j++)
        for (int64_t i = 0; i < chunk->K; i += LANES)
          {
            store (at (chunk->log_decay, first + j) + i, splat (log_decay[j]));
            store (at (chunk->decay, first + j) + i, splat (decay[j]));
          }
    }
}

static void
delta_scan_pack_channel_decays (const struct delta_scan_worker *worker,
                                struct grid from)
{
  struct delta_chunk c = worker->walker.chunk;
  if (worker->decay_gate.is_raw)
    for (int64_t t = 0; t < c.length; t++)
      delta_load_gates (at (c.log_decay, t), &worker->decay_gate,
                        row_in (from, t), c.K);
  else
    load_tile (c.log_decay, from, c.length, c.K);
  for (int64_t t = 0; t < c.length; t++)
    for (int64_t i = 0; i < c.K; i += LANES)
      store (at (c.decay, t) + i,
             exponential (load (at (c.log_decay, t) + i)));
}

static void
delta_scan_pack (struct delta_worker *walker, real *to, const real *from)
{
  (void)to;
  (void)from;
  struct delta_scan_worker *worker = (struct delta_scan_worker *)walker;
  const seqmix_delta_scan_args *args = walker->job->call->args;
  struct delta_chunk c = walker->chunk;
  if (args->log_decay.rank == 3)
    delta_scan_pack_head_decay (worker,
                                delta_scalars (walker, &args->log_decay));
  else
    delta_scan_pack_channel_decays (worker,
                                    delta_rows (walker, &args->log_decay));

  if (smx_present (&args->kappa))
    {
      load_tile (c.kappa, delta_rows (walker, &args->kappa), c.length, c.K);
      return;
    }
  const real *beta = worker->beta;
  delta_load_gates (worker->beta, &worker->beta_gate,
                    delta_scalars (walker, &args->beta), c.length);
  for (int64_t t = 0; t < c.length; t++)
    for (int64_t i = 0; i < c.K; i += LANES)
      store (at (c.kappa, t) + i, beta[t] * load (at (c.k, t) + i));
}

static int64_t
delta_scan_decays (const struct smx_call *call)
{
  const seqmix_delta_scan_args *args = call->args;
  return args->log_decay.rank == 4 ? call->sizes.K : 1;
}

static void
delta_scan_keep_sums (const struct delta_worker *walker,
                      const struct delta_gate_sums *sums)
{
  const struct delta_scan_job *job
      = (const struct delta_scan_job *)walker->job;
  const struct smx_call *call = job->delta.call;
  /* No two chunks have one place, as each sequence skips one.  */
  int64_t token = walker->tokens.batch * call->sizes.T + walker->tokens.start;
  int64_t place = token / job->delta.L + walker->block.s;
  int64_t decays = delta_scan_decays (call);
  at (job->da_log, place)[walker->h] = sums->log_rate;
  memcpy (at (job->ddt_bias, place) + walker->h * decays, sums->biases,
          (size_t)decays * sizeof (real));
}

static void
delta_scan_unpack_head_decay (const struct delta_scan_worker *worker,
                              struct delta_gate_sums *sums)
{
  const struct delta_worker *walker = &worker->walker;
  const seqmix_delta_scan_args *args = walker->job->call->args;
  const seqmix_delta_scan_args *grads = walker->job->call->grads;
  int64_t length = walker->chunk.length;
  real d[DELTA_LONGEST_CHUNK] = { 0 };
  for (int64_t t = 0; t < length; t++)
    {
      vec sum = { 0 };
      for (int64_t i = 0; i < walker->chunk.K; i += LANES)
        sum += load (at (walker->g.dlog_decay, t) + i);
      d[t] = sum_lanes (sum);
    }
  delta_gates_backward (d, &worker->decay_gate, worker->head_log_decay,
                        delta_scalars (walker, &args->log_decay), length,
                        sums);
  store_row (delta_scalars (walker, &grads->log_decay), d, length);
  for (int64_t t = 1; t < length; t++)
    sums->biases[0] += sums->biases[t];
}

static void
delta_scan_unpack_channel_decays (const struct delta_scan_worker *worker,
                                  struct delta_gate_sums *sums)
{
  const struct delta_worker *walker = &worker->walker;
  const seqmix_delta_scan_args *args = walker->job->call->args;
  const seqmix_delta_scan_args *grads = walker->job->call->grads;
  const struct delta_chunk *chunk = &walker->chunk;
  struct grid raw = delta_rows (walker, &args->log_decay);
  for (int64_t t = 0; worker->decay_gate.is_raw && t < chunk->length; t++)
    delta_gates_backward (at (walker->g.dlog_decay, t), &worker->decay_gate,
                          at (chunk->log_decay, t), row_in (raw, t), chunk->K,
                          sums);
  store_tile (delta_rows (walker, &grads->log_decay), walker->g.dlog_decay,
              chunk->length, chunk->K);
}

static int64_t
delta_scan_bias_room (const struct smx_call *call)
{
  return padded (smx_max (call->sizes.K, DELTA_LONGEST_CHUNK));
}

static void
delta_scan_unpack (struct delta_worker *walker)
{
  const struct delta_scan_worker *worker = (struct delta_scan_worker *)walker;
  const struct smx_call *call = walker->job->call;
  const seqmix_delta_scan_args *args = call->args, *grads = call->grads;
  const struct delta_gradients *g = &walker->g;
  int64_t length = walker->chunk.length, K = walker->chunk.K;
  struct delta_gate_sums sums = { .biases = worker->ddt_bias };
  memset (sums.biases, 0, (size_t)delta_scan_bias_room (call) * sizeof (real));
  if (args->log_decay.rank == 3)
    delta_scan_unpack_head_decay (worker, &sums);
  else
    delta_scan_unpack_channel_decays (worker, &sums);
  if (worker->decay_gate.is_raw)
    delta_scan_keep_sums (walker, &sums);

  if (smx_present (&args->kappa))
    {
      store_tile (delta_rows (walker, &grads->kappa), g->dkappa, length, K);
      return;
    }
  const real *beta = worker->beta;
  real dbeta[DELTA_LONGEST_CHUNK] = { 0 };
  for (int64_t t = 0; t < length; t++)
    {
      dbeta[t] = dot_rows (at (g->dkappa, t), at (walker->chunk.k, t), K);
      for (int64_t i = 0; i < K; i += LANES)
        add_to (at (g->dk, t) + i, beta[t] * load (at (g->dkappa, t) + i));
    }
  delta_gates_backward (dbeta, &worker->beta_gate, beta,
                        delta_scalars (walker, &args->beta), length, NULL);
  store_row (delta_scalars (walker, &grads->beta), dbeta, length);
}

static void
delta_scan_task (const void *job, int64_t first, int64_t end,
                 struct smx_scratch *scratch)
{
  struct delta_scan_worker worker;
  delta_take (&worker.walker, job, scratch);
  const struct smx_call *call = worker.walker.job->call;
  if (call->grads)
    worker.ddt_bias = take_reals (scratch, delta_scan_bias_room (call));
  for (int64_t item = first; item < end; item++)
    {
      delta_enter_head (&worker.walker, item);
      delta_scan_enter_head (&worker);
      delta_walk (&worker.walker);
    }
}

static void
delta_scan_take_sums (struct delta_scan_job *job, struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  job->places = sizes->B * sizes->T / job->delta.L + sizes->S;
  job->da_log = take_tile (&call->scratch, job->places, sizes->H);
  job->ddt_bias = take_tile (&call->scratch, job->places,
                             sizes->H * delta_scan_decays (call));
  if (call->measuring)
    return;
  clear_tile (job->da_log, job->places);
  clear_tile (job->ddt_bias, job->places);
}

static void
delta_scan_add_sums (const struct delta_scan_job *job)
{
  const struct smx_call *call = job->delta.call;
  const seqmix_delta_scan_args *grads = call->grads;
  int64_t decays = delta_scan_decays (call);
  sum_rows (row_of (&grads->a_log, 0, 0, 0, 0), as_grid (job->da_log),
            job->places, call->sizes.H, false);
  for (int64_t h = 0; h < call->sizes.H; h++)
    sum_rows (row_of (&grads->dt_bias, 1, h, 0, 0),
              (struct grid){ as_row (job->ddt_bias.data + h * decays),
                             job->ddt_bias.pitch },
              job->places, decays, false);
}

static void
smx_cpu_delta_scan (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_delta_scan_args *args = call->args, *grads = call->grads;
  struct delta_scan_job job
      = { .delta
          = { .call = call,
              .only_dstate = call->states_only,
              .args = DELTA_TENSORS (args),
              .q_norm = { .scale = smx_query_scale (args->scale, &call->sizes),
                          .eps = args->qk_norm_eps },
              .k_norm = { .scale = 1, .eps = args->qk_norm_eps },
              .streams = { &args->log_decay, &args->kappa },
              .pack = delta_scan_pack,
              .unpack = delta_scan_unpack } };
  bool has_sums = grads && smx_present (&args->a_log);
  if (grads)
    job.delta.grads = DELTA_TENSORS (grads);
  delta_plan (&job.delta, device, call, delta_scan_task);
  if (has_sums)
    delta_scan_take_sums (&job, call);
  if (call->measuring)
    return;
  smx_parallel_for (&job.delta.loop, delta_scan_task, &job);
  sum_shared_gradient (device, &job.delta.dq);
  sum_shared_gradient (device, &job.delta.dk);
  if (has_sums)
    delta_scan_add_sums (&job);
}

#endif
