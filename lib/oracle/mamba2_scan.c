/* delta = clamp (softplus (dt + dt_bias), dt_min, dt_max)
   state = exp (-exp (a_log) delta) state + delta x (outer) b
   y = (state c + d x) silu (z)  */

#include "oracle/scan.h"

struct mamba2
{
  struct scan scan;
  const seqmix_mamba2_scan_args *args, *grads;
  double *d_a_log; /* [H] */
};

struct token
{
  double delta, rate, decay;
  bool clamped;
};

static struct token
current_token (const struct scan *scan)
{
  const seqmix_mamba2_scan_args *args = ((const struct mamba2 *)scan)->args;
  struct token token = { .delta = softplus (scan->raw_step),
                         .rate = exp (get (&args->a_log, AT (scan->h))) };
  token.clamped = token.delta < args->dt_min || token.delta > args->dt_max;
  if (token.clamped)
    token.delta = token.delta < args->dt_min ? args->dt_min : args->dt_max;
  token.decay = exp (-token.rate * token.delta);
  return token;
}

static void
load (struct scan *scan, double *state, bool gradient)
{
  const struct mamba2 *mamba = (struct mamba2 *)scan;
  load_head (scan, state,
             gradient ? &mamba->grads->state_out : &mamba->args->state_in,
             scan->P, scan->N);
}

static void
store (struct scan *scan, double *state, bool gradient)
{
  const struct mamba2 *mamba = (struct mamba2 *)scan;
  store_head (scan,
              gradient ? &mamba->grads->state_in : &mamba->args->state_out,
              state, scan->P, scan->N);
}

static void
advance (struct scan *scan, double *after, double *before)
{
  struct token token = current_token (scan);
  int64_t N = scan->N;
  for (int64_t p = 0; p < scan->P; p++)
    {
      double delta_x = token.delta * scan->x[p];
      for (int64_t n = 0; n < N; n++)
        after[p * N + n]
            = token.decay * before[p * N + n] + delta_x * scan->b[n];
    }
}

static void
set_query (struct scan *scan, double *after)
{
  (void)after;
  memcpy (scan->q, scan->c, (size_t)scan->N * sizeof (double));
}

static void
retreat (struct scan *scan, double *after, double *before)
{
  (void)after;
  struct token token = current_token (scan);
  int64_t N = scan->N, t = scan->t;
  double d_delta = 0, d_decay = 0;
  for (int64_t p = 0; p < scan->P; p++)
    {
      double x = scan->x[p], d_delta_x = 0;
      for (int64_t n = 0; n < N; n++)
        {
          double d_after = scan->d_state[p * N + n];
          scan->d_b[t * N + n] += d_after * token.delta * x;
          d_delta_x += d_after * scan->b[n];
          d_decay += d_after * before[p * N + n];
          scan->d_state[p * N + n] = d_after * token.decay;
        }
      d_delta += d_delta_x * x;
      scan->d_x[p] += d_delta_x * token.delta;
    }
  for (int64_t n = 0; n < N; n++)
    scan->d_c[t * N + n] += scan->d_q[n];
  /* A decay of zero has no slope, though its logarithm may be infinite.  */
  if (token.decay != 0)
    {
      double slope = -d_decay * token.decay * token.rate;
      d_delta += slope;
      ((struct mamba2 *)scan)->d_a_log[scan->h] += slope * token.delta;
    }
  if (!token.clamped)
    scan->d_delta += d_delta;
}

void
smx_oracle_mamba2_scan (struct smx_call *call)
{
  static const struct recurrence recurrence
      = { load, store, advance, set_query, retreat };
  const struct smx_sizes *sizes = &call->sizes;
  struct mamba2 mamba = { .args = call->args, .grads = call->grads };
  mamba.scan.recurrence = &recurrence;
  mamba.scan.args = SCAN_TENSORS (mamba.args);
  mamba.scan.state_size = smx_product (sizes->P, sizes->N);
  if (mamba.grads)
    {
      mamba.scan.grads = SCAN_TENSORS (mamba.grads);
      mamba.d_a_log = take_zeros (call, 1, sizes->H);
    }
  smx_oracle_scan (&mamba.scan, call);
  if (mamba.grads && !call->measuring)
    for (int64_t h = 0; h < sizes->H; h++)
      put (&mamba.grads->a_log, AT (h), mamba.d_a_log[h]);
}
