/* kdn_scan on the walk of delta_walk.h.  Packing a chunk applies the
   activations and runs the gain of gain_chunk.h, so neither the decay nor
   kappa leaves the caches.  The variance is the row that travels with the
   memory.  An item sums the parameters' gradients over its own sequence, and
   those sums are added in order afterwards.  */

#ifndef SMX_CPU_KDN_SCAN_H
#define SMX_CPU_KDN_SCAN_H

#include <float.h>

#include "cpu/kernels/delta_walk.h"
#include "cpu/kernels/gain_chunk.h"

#define KDN_LEAST_NORM 1e-12
#define KDN_LEAST_PRECISION ((real)0.1)
/* The memory's floor, and its logarithm.  The gain has none.  */
#define KDN_LEAST_DECAY ((real)1e-6)
#define KDN_LEAST_LOG_DECAY ((real)(-6 * M_LN10))

struct kdn_job
{
  struct delta_job delta;
  struct tile da_log, dprecision, dlog_info; /* [S,H] */
  struct tile ddt_bias;                      /* [S*H,K] */
};

struct kdn_worker
{
  struct delta_worker walker;
  const seqmix_kdn_scan_args *args, *grads;
  struct gain_chunk gain;
  struct gain_gradients g;
  real rate;                     /* the head's exp (a_log) */
  real *dt_bias;                 /* its row */
  struct tile biased, log_decay; /* retention + dt_bias; without the floor */
  struct tile raw_omega;         /* forward: the gain's omega */
  real raw_r[LONGEST_PIECE];
  double da_log;
  real *ddt_bias;
};

/* TO = LEAST + softplus (RAW).  */
OUTLINE void
kdn_make_positive (struct tile to, struct tile raw, int64_t rows,
                   int64_t columns, real least)
{
  for (int64_t t = 0; t < rows; t++)
    for (int64_t i = 0; i < columns; i += LANES)
      store (at (to, t) + i, least + softplus (load (at (raw, t) + i)));
}

/* Turns the result's gradient D into that of RAW.  */
OUTLINE void
kdn_through_softplus (struct tile d, struct tile raw, int64_t rows,
                      int64_t columns)
{
  for (int64_t t = 0; t < rows; t++)
    for (int64_t i = 0; i < columns; i += LANES)
      store (at (d, t) + i,
             load (at (d, t) + i) * sigmoid (load (at (raw, t) + i)));
}

/* A number for each token, as a tile of one row.  */
static struct tile
kdn_scalars (real *data)
{
  return (struct tile){ data, LONGEST_PIECE };
}

/* In two loops, since one would be too long a chain for the processor to
   overlap its turns.  */
static void
kdn_pack_decay (const struct kdn_worker *worker)
{
  struct delta_chunk c = worker->walker.chunk;
  struct tile biased = worker->biased, log_decay = worker->log_decay;
  struct tile fade = worker->gain.fade;
  const real *dt_bias = worker->dt_bias;
  real rate = worker->rate;
  load_tile (biased, delta_rows (&worker->walker, &worker->args->retention),
             c.length, c.K);
  for (int64_t t = 0; t < c.length; t++)
    for (int64_t i = 0; i < c.K; i += LANES)
      {
        vec sum = load (at (biased, t) + i) + load (dt_bias + i);
        store (at (biased, t) + i, sum);
        /* Finite, so that a gradient of zero can multiply it.  */
        store (at (log_decay, t) + i,
               at_least (-rate * softplus (sum), -REAL_MAX));
      }
  for (int64_t t = 0; t < c.length; t++)
    for (int64_t i = 0; i < c.K; i += LANES)
      {
        vec g = load (at (log_decay, t) + i), decay = exponential (g);
        store (at (fade, t) + i, decay * decay);
        store (at (c.log_decay, t) + i, at_least (g, KDN_LEAST_LOG_DECAY));
        store (at (c.decay, t) + i, at_least (decay, KDN_LEAST_DECAY));
      }
}

static void
kdn_pack (struct delta_worker *walker, real *to, const real *from)
{
  struct kdn_worker *worker = (struct kdn_worker *)walker;
  const seqmix_kdn_scan_args *args = worker->args;
  struct gain_chunk *gain = &worker->gain;
  gain->length = walker->chunk.length;
  kdn_pack_decay (worker);
  load_tile (worker->raw_omega, delta_rows (walker, &args->omega),
             gain->length, gain->K);
  load_row (worker->raw_r, piece_scalars (&args->r, &walker->piece, walker->h),
            gain->length);
  kdn_make_positive (gain->omega, worker->raw_omega, gain->length, gain->K,
                     (real)args->omega_min);
  kdn_make_positive (kdn_scalars (gain->r), kdn_scalars (worker->raw_r), 1,
                     gain->length, (real)args->r_min);
  gain_forward (gain, to, from);
}

static void
kdn_unpack_decay (struct kdn_worker *worker)
{
  struct tile d = worker->g.dlog_decay;
  int64_t length = worker->gain.length, K = worker->gain.K;
  for (int64_t i = 0; i < K; i += LANES)
    {
      vec da_log = { 0 }, ddt_bias = { 0 };
      for (int64_t t = 0; t < length; t++)
        {
          vec dlog_decay = load (at (d, t) + i);
          vec dbiased = -worker->rate * dlog_decay
                        * sigmoid (load (at (worker->biased, t) + i));
          store (at (d, t) + i, dbiased);
          da_log += dlog_decay * load (at (worker->log_decay, t) + i);
          ddt_bias += dbiased;
        }
      worker->da_log += sum_lanes (da_log);
      add_to (worker->ddt_bias + i, ddt_bias);
    }
  store_tile (delta_rows (&worker->walker, &worker->grads->retention), d,
              length, K);
}

static void
kdn_unpack (struct delta_worker *walker)
{
  struct kdn_worker *worker = (struct kdn_worker *)walker;
  const seqmix_kdn_scan_args *grads = worker->grads;
  struct gain_gradients *g = &worker->g;
  int64_t length = worker->gain.length, K = worker->gain.K;
  for (int64_t t = 0; t < length; t++)
    for (int64_t i = 0; i < K; i += LANES)
      {
        real *d = at (g->dlog_decay, t) + i;
        vec log_decay = load (at (worker->log_decay, t) + i);
        store (d, only (~(log_decay < KDN_LEAST_LOG_DECAY), load (d)));
      }
  gain_backward (&worker->gain, g, walker->dstate);
  kdn_unpack_decay (worker);
  kdn_through_softplus (g->domega, worker->raw_omega, length, K);
  kdn_through_softplus (kdn_scalars (g->dr), kdn_scalars (worker->raw_r), 1,
                        length);
  store_tile (delta_rows (walker, &grads->omega), g->domega, length, K);
  store_row (piece_scalars (&grads->r, &walker->piece, walker->h), g->dr,
             length);
}

static struct smx_row
kdn_head_variance (const struct delta_worker *walker,
                   const seqmix_tensor *states)
{
  return row_of (states, 2, walker->crew.s, walker->h, 0);
}

/* The variance that stands in for an absent one, and its derivative.  */
OUTLINE struct activated
kdn_first_variance (const struct kdn_worker *worker)
{
  vec precision = splat (
      first_of (row_of (&worker->args->precision, 0, worker->walker.h, 0, 0)));
  vec variance = 1 / (KDN_LEAST_PRECISION + softplus (precision));
  return (struct activated){ variance,
                             -variance * variance * sigmoid (precision) };
}

/* Loads variance_in, with zeros if it is absent.  Returns whether zeros start
   from the precision.  */
static bool
kdn_load_variance (struct kdn_worker *worker)
{
  const seqmix_tensor *given = &worker->args->variance_in;
  load_row (worker->walker.state, kdn_head_variance (&worker->walker, given),
            worker->gain.K);
  return !smx_present (given) || worker->args->zero_is_new;
}

static void
kdn_store_variance (struct kdn_worker *worker)
{
  real *variance = worker->walker.state;
  int64_t K = worker->gain.K;
  if (worker->args->zero_is_new)
    for (int64_t i = 0; i < K; i++)
      variance[i] = variance[i] < FLT_MIN ? FLT_MIN : variance[i];
  store_row (kdn_head_variance (&worker->walker, &worker->args->variance_out),
             variance, K);
}

static void
kdn_enter_head (struct kdn_worker *worker)
{
  const struct delta_worker *walker = &worker->walker;
  const seqmix_kdn_scan_args *args = worker->args;
  int64_t K = worker->gain.K, h = walker->h;
  worker->rate
      = exponential (splat (first_of (row_of (&args->a_log, 0, h, 0, 0))))[0];
  worker->gain.info = gain_info (args->info_scale, &args->log_info_scale, h,
                                 &walker->job->call->sizes);
  load_row (worker->dt_bias, row_of (&args->dt_bias, 1, h, 0, 0), K);
  if (!kdn_load_variance (worker))
    return;
  real first = kdn_first_variance (worker).value[0], *variance = walker->state;
  for (int64_t i = 0; i < K; i++)
    variance[i] = variance[i] == 0 ? first : variance[i];
}

static void
kdn_backward_head (struct kdn_worker *worker, const struct kdn_job *job,
                   int64_t item)
{
  struct delta_worker *walker = &worker->walker;
  const seqmix_kdn_scan_args *grads = worker->grads;
  int64_t K = worker->gain.K, s = walker->crew.s, h = walker->h;
  real *dvariance = walker->dstate, dprecision = 0;
  load_row (dvariance, kdn_head_variance (walker, &grads->variance_out), K);
  worker->da_log = worker->g.dlog_info = 0;
  worker->ddt_bias = at (job->ddt_bias, item);
  clear_tile (tile_from (job->ddt_bias, item), 1);

  delta_walk (walker);

  store_row (kdn_head_variance (walker, &grads->variance_in), dvariance, K);
  if (kdn_load_variance (worker))
    {
      for (int64_t i = 0; i < K; i++)
        dprecision += walker->state[i] == 0 ? dvariance[i] : 0;
      dprecision *= kdn_first_variance (worker).slope[0];
    }
  at (job->dprecision, s)[h] = dprecision;
  at (job->da_log, s)[h] = (real)worker->da_log;
  at (job->dlog_info, s)[h] = (real)worker->g.dlog_info;
}

/* The gain works in the memory's own tiles where they meet.  */
static void
kdn_take (struct kdn_worker *worker, const struct delta_job *job,
          struct smx_scratch *scratch)
{
  struct delta_worker *walker = &worker->walker;
  int64_t L = job->L, K = job->call->sizes.K;
  worker->args = job->call->args;
  worker->grads = job->call->grads;
  delta_take (walker, job, scratch);
  gain_take (&worker->gain, scratch, L, K);
  worker->gain.k = walker->chunk.k;
  worker->gain.kappa = walker->chunk.kappa;
  worker->dt_bias = take_reals (scratch, K);
  worker->biased = take_skewed_tile (scratch, L, K);
  worker->log_decay = take_skewed_tile (scratch, L, K);
  worker->raw_omega
      = worker->grads ? take_skewed_tile (scratch, L, K) : worker->gain.omega;
  if (worker->grads)
    worker->g = (struct gain_gradients){ .dkappa = walker->g.dkappa,
                                         .dk = walker->g.dk,
                                         .dlog_decay = walker->g.dlog_decay,
                                         .domega
                                         = take_skewed_tile (scratch, L, K) };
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
      kdn_enter_head (&worker);
      if (worker.grads)
        kdn_backward_head (&worker, job, item);
      else
        {
          delta_walk (walker);
          kdn_store_variance (&worker);
        }
    }
}

static void
kdn_sum_parameters (const struct kdn_job *job)
{
  const seqmix_kdn_scan_args *grads = job->delta.call->grads;
  const struct smx_sizes *sizes = &job->delta.call->sizes;
  int64_t S = sizes->S, H = sizes->H;
  sum_rows (row_of (&grads->a_log, 0, 0, 0, 0), as_grid (job->da_log), S, H,
            false);
  sum_rows (row_of (&grads->precision, 0, 0, 0, 0), as_grid (job->dprecision),
            S, H, false);
  sum_rows (row_of (&grads->log_info_scale, 0, 0, 0, 0),
            as_grid (job->dlog_info), S, H, false);
  for (int64_t h = 0; h < H; h++)
    sum_rows (row_of (&grads->dt_bias, 1, h, 0, 0),
              (struct grid){ as_row (at (job->ddt_bias, h)),
                             H * job->ddt_bias.pitch },
              S, sizes->K, false);
}

static void
kdn_scan (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_kdn_scan_args *args = call->args, *grads = call->grads;
  const struct smx_sizes *sizes = &call->sizes;
  struct kdn_job job
      = { .delta = { .call = call,
                     .args = DELTA_TENSORS (args),
                     .q_rule = { .scale = smx_query_scale (args->scale, sizes),
                                 .least = KDN_LEAST_NORM },
                     .k_rule = { .scale = 1, .least = KDN_LEAST_NORM },
                     .streams = { &args->retention, &args->omega },
                     .pack = kdn_pack,
                     .unpack = kdn_unpack } };
  if (grads)
    {
      job.delta.grads = DELTA_TENSORS (grads);
      job.da_log = take_tile (&call->scratch, sizes->S, sizes->H);
      job.dprecision = take_tile (&call->scratch, sizes->S, sizes->H);
      job.dlog_info = take_tile (&call->scratch, sizes->S, sizes->H);
      job.ddt_bias = take_tile (&call->scratch, sizes->S * sizes->H, sizes->K);
    }
  delta_plan (&job.delta, device, call, kdn_task);
  if (call->measuring)
    return;
  smx_team_run (&job.delta.team, kdn_task, &job);
  if (grads)
    kdn_sum_parameters (&job);
}

#endif
