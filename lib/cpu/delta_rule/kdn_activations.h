/* What kdn_scan puts round the gain of chunk.h, for one head: the activations,
   the first variance, and the gradients of both.  A walk sums the parameters'
   gradients over its own run of tokens, and those sums are added in order
   afterwards.  */

#ifndef SMX_CPU_DELTA_RULE_KDN_ACTIVATIONS_H
#define SMX_CPU_DELTA_RULE_KDN_ACTIVATIONS_H

#include <float.h>

#include "cpu/common/sums.h"
#include "cpu/delta_rule/chunk.h"
#include "cpu/kalman/chunk.h"

#define KDN_LEAST_NORM 1e-12
#define KDN_LEAST_PRECISION ((real)0.1)
/* The floor of the state's decay, and its logarithm.  The gain has none.  */
#define KDN_LEAST_DECAY ((real)1e-6)
#define KDN_LEAST_LOG_DECAY ((real)(-6 * M_LN10))

struct kdn_sums
{
  int64_t runs;
  struct tile da_log, dprecision, dlog_info; /* [runs,H] */
  struct tile ddt_bias;                      /* [runs*H,K] */
};

struct kdn_head
{
  /* From the walk.  */
  const struct smx_sequence *tokens; /* the chunk's tokens */
  struct gain_chunk *gain;
  struct gain_gradients *g;

  const struct smx_call *call;
  const seqmix_kdn_scan_args *args, *grads;
  int64_t s, h;
  real rate; /* the head's exp (a_log) */
  real first_variance;
  real *dt_bias;                 /* its row */
  struct tile biased, log_decay; /* retention + dt_bias; without the floor */
  struct tile raw_omega;         /* forward: the gain's omega */
  real raw_r[DELTA_LONGEST_CHUNK];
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
  return (struct tile){ data, DELTA_LONGEST_CHUNK };
}

static struct grid
kdn_rows (const struct kdn_head *head, const seqmix_tensor *tensor)
{
  return token_rows (tensor, head->tokens, head->h);
}

/* Fills the gain's variance_decay, and the decays of CHUNK unless that is
   null.  In two loops, since one would be too long a chain for the processor
   to overlap its iterations.  */
OUTLINE void
kdn_pack_decay (const struct kdn_head *head, const struct delta_chunk *chunk)
{
  struct delta_chunk c = chunk ? *chunk : (struct delta_chunk){ 0 };
  struct tile biased = head->biased, log_decay = head->log_decay;
  struct tile variance_decay = head->gain->variance_decay;
  int64_t length = head->tokens->length, K = head->gain->K;
  const real *dt_bias = head->dt_bias;
  real rate = head->rate;
  load_tile (biased, kdn_rows (head, &head->args->retention), length, K);
  for (int64_t t = 0; t < length; t++)
    for (int64_t i = 0; i < K; i += LANES)
      {
        vec sum = load (at (biased, t) + i) + load (dt_bias + i);
        store (at (biased, t) + i, sum);
        /* Finite, so that a gradient of zero can multiply it.  */
        store (at (log_decay, t) + i,
               at_least (-rate * softplus (sum), -REAL_MAX));
      }
  for (int64_t t = 0; t < length; t++)
    for (int64_t i = 0; i < K; i += LANES)
      {
        vec g = load (at (log_decay, t) + i), decay = exponential (g);
        store (at (variance_decay, t) + i, decay * decay);
        if (!chunk)
          continue;
        store (at (c.log_decay, t) + i, at_least (g, KDN_LEAST_LOG_DECAY));
        store (at (c.decay, t) + i, at_least (decay, KDN_LEAST_DECAY));
      }
}

/* Fills the gain's omega and r.  */
OUTLINE void
kdn_pack_noises (struct kdn_head *head)
{
  const seqmix_kdn_scan_args *args = head->args;
  struct gain_chunk *gain = head->gain;
  load_tile (head->raw_omega, kdn_rows (head, &args->omega), gain->length,
             gain->K);
  load_row (head->raw_r, token_scalars (&args->r, head->tokens, head->h),
            gain->length);
  kdn_make_positive (gain->omega, head->raw_omega, gain->length, gain->K,
                     (real)args->omega_min);
  kdn_make_positive (kdn_scalars (gain->r), kdn_scalars (head->raw_r), 1,
                     gain->length,
                     (real)smx_least_r (args->r_min, REAL_DTYPE));
}

static void
kdn_unpack_decay (struct kdn_head *head)
{
  struct tile d = head->g->dlog_decay;
  int64_t length = head->gain->length, K = head->gain->K;
  for (int64_t i = 0; i < K; i += LANES)
    {
      vec da_log = { 0 }, ddt_bias = { 0 };
      for (int64_t t = 0; t < length; t++)
        {
          vec dlog_decay = load (at (d, t) + i);
          vec dbiased = -head->rate * dlog_decay
                        * sigmoid (load (at (head->biased, t) + i));
          store (at (d, t) + i, dbiased);
          da_log += dlog_decay * load (at (head->log_decay, t) + i);
          ddt_bias += dbiased;
        }
      head->da_log += sum_lanes (da_log);
      add_to (head->ddt_bias + i, ddt_bias);
    }
  store_tile (kdn_rows (head, &head->grads->retention), d, length, K);
}

/* Takes the delta rule's gradients back through the gain, and DVARIANCE from
   after the chunk to before it.  Stores all but dk.  */
OUTLINE void
kdn_unpack_gain (struct kdn_head *head, real *dvariance)
{
  const seqmix_kdn_scan_args *grads = head->grads;
  struct gain_gradients *g = head->g;
  int64_t length = head->gain->length, K = head->gain->K;
  for (int64_t t = 0; t < length; t++)
    for (int64_t i = 0; i < K; i += LANES)
      {
        real *d = at (g->dlog_decay, t) + i;
        vec log_decay = load (at (head->log_decay, t) + i);
        store (d, only (~(log_decay < KDN_LEAST_LOG_DECAY), load (d)));
      }
  gain_backward (head->gain, g, dvariance);
  kdn_unpack_decay (head);
  kdn_through_softplus (g->domega, head->raw_omega, length, K);
  kdn_through_softplus (kdn_scalars (g->dr), kdn_scalars (head->raw_r), 1,
                        length);
  store_tile (kdn_rows (head, &grads->omega), g->domega, length, K);
  store_row (token_scalars (&grads->r, head->tokens, head->h), g->dr, length);
}

static struct smx_row
kdn_variance (const struct kdn_head *head, const seqmix_tensor *states)
{
  return state_row (states, 2, slot_of (head->call, head->s), head->h, 0);
}

/* The variance that stands in for an absent one, and its derivative.  */
OUTLINE struct activated
kdn_first_variance (const struct kdn_head *head)
{
  vec precision
      = splat (first_of (row_of (&head->args->precision, 0, head->h, 0, 0)));
  vec variance = 1 / (KDN_LEAST_PRECISION + softplus (precision));
  return (struct activated){ variance,
                             -variance * variance * sigmoid (precision) };
}

/* Loads variance_in, with zeros if it is absent.  Returns whether zeros start
   from the precision.  */
static bool
kdn_load_variance (const struct kdn_head *head, real *variance)
{
  const seqmix_tensor *given = &head->args->variance_in;
  load_row (variance, kdn_variance (head, given), head->gain->K);
  return !smx_present (given) || head->args->zero_is_new;
}

static void
kdn_store_variance (const struct kdn_head *head, real *variance)
{
  int64_t K = head->gain->K;
  if (head->args->zero_is_new)
    for (int64_t i = 0; i < K; i += LANES)
      store (variance + i, at_least (load (variance + i), FLT_MIN));
  store_row (kdn_variance (head, &head->args->variance_out), variance, K);
}

static void
kdn_start_variance (const struct kdn_head *head, real *variance)
{
  if (!kdn_load_variance (head, variance))
    return;
  for (int64_t i = 0; i < head->gain->K; i += LANES)
    store (variance + i,
           pick (load (variance + i) == 0, splat (head->first_variance),
                 load (variance + i)));
}

/* VARIANCE gets the sequence's first.  */
OUTLINE void
kdn_enter_head (struct kdn_head *head, int64_t s, int64_t h, real *variance)
{
  const seqmix_kdn_scan_args *args = head->args;
  int64_t K = head->gain->K;
  head->s = s;
  head->h = h;
  head->rate
      = exponential (splat (first_of (row_of (&args->a_log, 0, h, 0, 0))))[0];
  head->gain->info = gain_info (args->info_scale, &args->log_info_scale, h,
                                &head->call->sizes);
  load_row (head->dt_bias, row_of (&args->dt_bias, 1, h, 0, 0), K);
  head->first_variance = kdn_first_variance (head).value[0];
  kdn_start_variance (head, variance);
}

/* The gains of a step's sequences.  VARIANCE is a row to work in.  */
static void
kdn_step_gains (struct kdn_head *head, real *variance)
{
  for (int64_t t = 0; t < head->tokens->length; t++)
    {
      head->s = head->tokens->batch + t;
      kdn_start_variance (head, variance);
      gain_through_token (head->gain, t, variance, variance);
      kdn_store_variance (head, variance);
    }
}

/* DVARIANCE gets that of the sequence's end.  */
OUTLINE void
kdn_begin_run (struct kdn_head *head, const struct kdn_sums *sums, int64_t run,
               real *dvariance)
{
  struct tile row
      = tile_from (sums->ddt_bias, run * head->call->sizes.H + head->h);
  load_row (dvariance, kdn_variance (head, &head->grads->variance_out),
            head->gain->K);
  head->da_log = head->g->dlog_info = 0;
  head->ddt_bias = row.data;
  clear_tile (row, 1);
}

static void
kdn_end_run (const struct kdn_head *head, const struct kdn_sums *sums,
             int64_t run)
{
  at (sums->dprecision, run)[head->h] = 0;
  at (sums->da_log, run)[head->h] = (real)head->da_log;
  at (sums->dlog_info, run)[head->h] = (real)head->g->dlog_info;
}

/* After that, for a sequence's first run.  SPARE is a row to work in.  */
OUTLINE void
kdn_end_sequence (const struct kdn_head *head, const struct kdn_sums *sums,
                  int64_t run, const real *dvariance, real *spare)
{
  int64_t K = head->gain->K;
  store_row (kdn_variance (head, &head->grads->variance_in), dvariance, K);
  if (!kdn_load_variance (head, spare))
    return;
  real sum = 0;
  for (int64_t i = 0; i < K; i++)
    sum += spare[i] == 0 ? dvariance[i] : 0;
  at (sums->dprecision, run)[head->h]
      = sum * kdn_first_variance (head).slope[0];
}

/* Once the walk has set its members, and taken the gain's tiles.  */
static void
kdn_take_head (struct kdn_head *head, const struct smx_call *call,
               struct smx_scratch *scratch, int64_t L)
{
  int64_t K = call->sizes.K;
  head->call = call;
  head->args = call->args;
  head->grads = call->grads;
  head->dt_bias = take_reals (scratch, K);
  head->biased = take_skewed_tile (scratch, L, K);
  head->log_decay = take_skewed_tile (scratch, L, K);
  head->raw_omega
      = call->grads ? take_skewed_tile (scratch, L, K) : head->gain->omega;
}

static struct kdn_sums
kdn_take_sums (struct smx_call *call, int64_t runs)
{
  int64_t H = call->sizes.H;
  struct kdn_sums sums = { .runs = runs };
  sums.da_log = take_tile (&call->scratch, runs, H);
  sums.dprecision = take_tile (&call->scratch, runs, H);
  sums.dlog_info = take_tile (&call->scratch, runs, H);
  sums.ddt_bias = take_tile (&call->scratch, runs * H, call->sizes.K);
  return sums;
}

static void
kdn_add_sums (const struct smx_call *call, const struct kdn_sums *sums)
{
  const seqmix_kdn_scan_args *grads = call->grads;
  int64_t runs = sums->runs, H = call->sizes.H;
  sum_rows (row_of (&grads->a_log, 0, 0, 0, 0), as_grid (sums->da_log), runs,
            H, false);
  sum_rows (row_of (&grads->precision, 0, 0, 0, 0), as_grid (sums->dprecision),
            runs, H, false);
  sum_rows (row_of (&grads->log_info_scale, 0, 0, 0, 0),
            as_grid (sums->dlog_info), runs, H, false);
  for (int64_t h = 0; h < H; h++)
    sum_rows (row_of (&grads->dt_bias, 1, h, 0, 0),
              (struct grid){ as_row (at (sums->ddt_bias, h)),
                             H * sums->ddt_bias.pitch },
              runs, call->sizes.K, false);
}

#endif
