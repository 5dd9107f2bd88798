/* isotropic_gain.  With g = -exp (a_log) softplus (retention + dt_bias), a
   token's contraction is the mean of exp (2 g), and

     prior    = contraction variance + omega
     beta     = prior / (r + prior)
     variance = prior r / (r + information prior)

   where omega and r have been through their softplus.  The contractions,
   [B,T,H], are nearly all the work, and are found in parallel.  */

#include "cl/common/kernel.h"

#include "cl/kalman/isotropic_params.h"

#define THREADS SMX_ISOTROPIC_THREADS
#define LANES SMX_ISOTROPIC_LANES
#define LEAST_VARIANCE REAL (1.1754943508222875e-38) /* FLT_MIN */

/* exp (a_log), kept finite so that a step of zero gives no decay.  */
FUNCTION real
rate_of (real a_log)
{
  return exp (clamped (a_log, -INFINITY, TYPE == SMX_F64 ? 708 : 87));
}

/* Its exponential is 0 at the floor, and its products are finite.  */
FUNCTION real
log_decay_of (real rate, real raw)
{
  return clamped (-rate * softplus (raw), -1024, 0);
}

/* LANES work-items share one head's token.  */
KERNEL_OF_SIZE (isotropic_contractions, THREADS)
(GLOBAL const element *retention, GLOBAL const real *a_log,
 GLOBAL const real *dt_bias, GLOBAL real *contractions,
 struct smx_isotropic_decay_params p)
{
  LOCAL_ARRAY real parts[THREADS];
  int64_t batch = GLOBAL_ID / LANES, head = peel (&batch, p.H);
  int64_t t = peel (&batch, p.T);
  real rate = rate_of (a_log[AT1 (p.a_log, head)]), sum = 0;
  for (int64_t i = LOCAL_ID % LANES; batch < p.B && i < p.K; i += LANES)
    sum += exp (
        2
        * log_decay_of (rate,
                        load (retention, AT4 (p.retention, batch, t, head, i))
                            + dt_bias[AT2 (p.dt_bias, head, i)]));
  parts[LOCAL_ID] = sum;
  BARRIER ();
  if (batch >= p.B || LOCAL_ID % LANES)
    return;
  for (int lane = 1; lane < LANES; lane++)
    sum += parts[LOCAL_ID + lane];
  contractions[AT3 (p.contractions, batch, t, head)] = sum / (real)p.K;
}

/* From the gradients of the CONTRACTIONS.  A work-item owns one channel of one
   head for SMX_ISOTROPIC_RUN tokens, and writes their terms of the gradients
   of dt_bias and a_log, which are dense.  */
KERNEL (isotropic_decay_grads)
(GLOBAL const element *retention, GLOBAL const real *a_log,
 GLOBAL const real *dt_bias, GLOBAL const real *contractions,
 GLOBAL element *retention_grad, GLOBAL real *bias_terms,
 GLOBAL real *rate_terms, struct smx_isotropic_decay_params p)
{
  int64_t batch = GLOBAL_ID, i = peel (&batch, p.K), head = peel (&batch, p.H);
  batch *= SMX_ISOTROPIC_RUN;
  int64_t t = peel (&batch, p.T);
  if (batch >= p.B)
    return;
  real rate = rate_of (a_log[AT1 (p.a_log, head)]);
  real bias = dt_bias[AT2 (p.dt_bias, head, i)], bias_sum = 0, rate_sum = 0;
  for (int n = 0; n < SMX_ISOTROPIC_RUN && batch < p.B; n++)
    {
      real raw = load (retention, AT4 (p.retention, batch, t, head, i)) + bias;
      real g = log_decay_of (rate, raw);
      real grad = contractions[AT3 (p.contractions, batch, t, head)] * 2
                  / (real)p.K * exp (2 * g);
      real raw_grad = -grad * (rate * sigmoid (raw));
      if (p.retention_grad.dtype)
        store (retention_grad, AT4 (p.retention_grad, batch, t, head, i),
               raw_grad);
      bias_sum += raw_grad;
      rate_sum += grad * g;
      if (++t == p.T)
        t = 0, batch++;
    }
  bias_terms[p.bias_terms.offset + GLOBAL_ID] = bias_sum;
  rate_terms[p.rate_terms.offset + GLOBAL_ID] = rate_sum;
}

/* A work-group owns one head of one sequence, and takes its tokens in rounds
   of THREADS.  Each work-item brings one, and the first runs the recurrence.
 */
struct token_round
{
  real contraction[THREADS], omega[THREADS], r[THREADS];
  real carried[THREADS]; /* the variance before each, or the gradient after */
};

/* The work-item's token in the round from FIRST.  */
#define OWN(view)                                                             \
  AT3 (view, tokens.batch, tokens.start + first + LOCAL_ID, head)

#define FILTER_BUFFERS                                                        \
  GLOBAL const int64_t *table, GLOBAL real *contractions,                     \
      GLOBAL const void *omega, GLOBAL const void *r,                         \
      GLOBAL const real *precision, GLOBAL const real *variance_in,           \
      GLOBAL void *beta, GLOBAL real *variance_out, GLOBAL real *variances

/* Writes beta and the last variance, or for a backward pass the VARIANCES
   before each token.  */
KERNEL_OF_SIZE (isotropic_filter, THREADS)
(FILTER_BUFFERS, struct smx_isotropic_filter_params p)
{
  LOCAL_ARRAY struct token_round run;
  int64_t s = GROUP_ID, head = peel (&s, p.H), first = 0;
  struct sequence tokens = find_sequence (p.chunks, table, s);
  int id = LOCAL_ID;
  real variance = p.variance_in.dtype && id == 0
                      ? variance_in[AT2 (p.variance_in, s, head)]
                      : 0;
  if (variance == 0 && tokens.length)
    variance
        = 1 / (REAL (0.1) + softplus (precision[AT1 (p.precision, head)]));
  do
    {
      int count = (int)min (tokens.length - first, (int64_t)THREADS);
      if (id < count)
        {
          run.contraction[id] = contractions[OWN (p.contractions)];
          run.omega[id]
              = real_of (p.omega_min)
                + softplus (load_either (omega, p.omega.dtype, OWN (p.omega)));
          run.r[id] = real_of (p.r_min)
                      + softplus (load_either (r, p.r.dtype, OWN (p.r)));
        }
      BARRIER ();
      for (int i = 0; id == 0 && i < count; i++)
        {
          /* Other work-items filled it.  */
          // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinary*)
          real prior = run.contraction[i] * variance + run.omega[i];
          run.carried[i] = variance;
          variance
              = prior
                * (run.r[i] / (run.r[i] + real_of (p.information) * prior));
        }
      BARRIER ();
      if (id < count && p.variances.dtype)
        variances[OWN (p.variances)] = run.carried[id];
      else if (id < count)
        {
          real prior = run.contraction[id] * run.carried[id] + run.omega[id];
          store_either (beta, p.beta.dtype, OWN (p.beta),
                        prior / (run.r[id] + prior));
        }
    }
  while ((first += THREADS) < tokens.length);
  if (id == 0 && p.variance_out.dtype && !p.variances.dtype)
    variance_out[AT2 (p.variance_out, s, head)]
        = tokens.length && variance < LEAST_VARIANCE ? LEAST_VARIANCE
                                                     : variance;
}

/* Replaces the CONTRACTIONS with their gradients.  The variance's gradient is
   affine in the next one's: `omega' and `r' of the round hold that map.  */
KERNEL_OF_SIZE (isotropic_filter_grads, THREADS)
(FILTER_BUFFERS, GLOBAL void *omega_grad, GLOBAL void *r_grad,
 GLOBAL real *variance_grad, GLOBAL real *precision_terms,
 struct smx_isotropic_filter_params p)
{
  LOCAL_ARRAY struct token_round run;
  int64_t s = GROUP_ID, head = peel (&s, p.H);
  struct sequence tokens = find_sequence (p.chunks, table, s);
  int64_t first = tokens.length ? (tokens.length - 1) / THREADS * THREADS : 0;
  int id = LOCAL_ID;
  real grad = p.variance_out.dtype && id == 0
                  ? variance_out[AT2 (p.variance_out, s, head)]
                  : 0;
  do
    {
      int count = (int)min (tokens.length - first, (int64_t)THREADS);
      real variance = 0, raw_omega = 0, raw_r = 0, kept = 0, lost = 0;
      real prior_grad = 0, noise_grad = 0;
      if (id < count)
        {
          real contraction = contractions[OWN (p.contractions)];
          variance = variances[OWN (p.variances)];
          raw_omega = load_either (omega, p.omega.dtype, OWN (p.omega));
          raw_r = load_either (r, p.r.dtype, OWN (p.r));
          real noise = real_of (p.r_min) + softplus (raw_r);
          real prior = contraction * variance
                       + (real_of (p.omega_min) + softplus (raw_omega));
          real sum = noise + prior;
          real scaled_sum = noise + real_of (p.information) * prior;
          real sum_grad
              = p.beta.dtype
                    ? load_either (beta, p.beta.dtype, OWN (p.beta)) / sum
                    : 0;
          prior_grad = sum_grad * (noise / sum);
          noise_grad = -sum_grad * (prior / sum);
          kept = noise / scaled_sum;
          lost = prior / scaled_sum;
          run.omega[id] = contraction * prior_grad;
          run.r[id] = contraction * kept * kept;
        }
      BARRIER ();
      for (int i = count - 1; id == 0 && i >= 0; i--)
        {
          run.carried[i] = grad;
          grad = run.omega[i] + run.r[i] * grad;
        }
      BARRIER ();
      if (id < count)
        {
          prior_grad += run.carried[id] * kept * kept;
          noise_grad
              += run.carried[id] * (real_of (p.information) * lost) * lost;
          contractions[OWN (p.contractions)] = prior_grad * variance;
          if (p.omega_grad.dtype)
            store_either (omega_grad, p.omega_grad.dtype, OWN (p.omega_grad),
                          prior_grad * sigmoid (raw_omega));
          if (p.r_grad.dtype)
            store_either (r_grad, p.r_grad.dtype, OWN (p.r_grad),
                          noise_grad * sigmoid (raw_r));
        }
    }
  while ((first -= THREADS) >= 0);
  if (id > 0)
    return;
  bool is_new = tokens.length
                && (!p.variance_in.dtype
                    || variance_in[AT2 (p.variance_in, s, head)] == 0);
  real raw = precision[AT1 (p.precision, head)];
  real start = 1 / (REAL (0.1) + softplus (raw));
  precision_terms[AT2 (p.precision_terms, s, head)]
      = is_new ? -grad * start * start * sigmoid (raw) : 0;
  if (p.variance_grad.dtype)
    variance_grad[AT2 (p.variance_grad, s, head)] = is_new ? 0 : grad;
}
