/* For each channel, element by element over N:

     delta = softplus (dt + dt_bias)      A = -exp (a_log)
     state = exp (A delta) state + delta x b
     y = (state . c + d x) silu (z)  */

#include "oracle/history.h"

struct mamba1
{
  const seqmix_mamba1_scan_args *args, *grads;
  int64_t N, s, g, channel;
  struct smx_sequence sequence;
  double *state, *A; /* [N] */

  /* For backward.  */
  struct history history;
  double *d_state; /* [N] */
};

struct token
{
  struct index index; /* in x */
  double x, delta;
  double delta_slope; /* by dt */
};

static struct token
token_at (const struct mamba1 *scan, int64_t t)
{
  const seqmix_mamba1_scan_args *args = scan->args;
  struct index index
      = AT (scan->sequence.batch, scan->sequence.start + t, scan->channel);
  double raw
      = get (&args->dt, index) + get (&args->dt_bias, AT (scan->channel));
  if (args->dt_activated)
    return (struct token){ index, get (&args->x, index), raw, 1 };
  return (struct token){ index, get (&args->x, index), softplus (raw),
                         sigmoid (raw) };
}

/* In b or c.  */
static struct index
of_group (const struct mamba1 *scan, int64_t t, int64_t n)
{
  return AT (scan->sequence.batch, scan->sequence.start + t, scan->g, n);
}

static void
advance (void *owner, int64_t t, double *after, double *before)
{
  const struct mamba1 *scan = owner;
  struct token token = token_at (scan, t);
  for (int64_t n = 0; n < scan->N; n++)
    after[n] = exp (scan->A[n] * token.delta) * before[n]
               + token.delta * token.x
                     * get (&scan->args->b, of_group (scan, t, n));
}

/* y before the gate.  */
static double
read_out (const struct mamba1 *scan, int64_t t, const double *state)
{
  double sum = 0;
  for (int64_t n = 0; n < scan->N; n++)
    sum += state[n] * get (&scan->args->c, of_group (scan, t, n));
  return sum + get (&scan->args->d, AT (scan->channel)) * token_at (scan, t).x;
}

static void
forward (struct mamba1 *scan)
{
  const seqmix_mamba1_scan_args *args = scan->args;
  for (int64_t t = 0; t < scan->sequence.length; t++)
    {
      struct index index = token_at (scan, t).index;
      advance (scan, t, scan->state, scan->state);
      put (&args->y, index,
           read_out (scan, t, scan->state)
               * gate (&args->z, index, SEQMIX_ACTIVATION_SILU));
    }
  put_along (&args->state_out, AT (scan->s, scan->channel), 2, scan->state,
             scan->N);
}

static void
step_backward (void *owner, int64_t t, double *after, double *before)
{
  const struct mamba1 *scan = owner;
  const seqmix_mamba1_scan_args *args = scan->args, *grads = scan->grads;
  int64_t N = scan->N, channel = scan->channel;
  struct token token = token_at (scan, t);
  double d_y = get (&grads->y, token.index);
  put (&grads->z, token.index,
       d_y * read_out (scan, t, after)
           * activation_slope (SEQMIX_ACTIVATION_SILU,
                               get (&args->z, token.index)));
  d_y *= gate (&args->z, token.index, SEQMIX_ACTIVATION_SILU);

  double d_delta_x = 0, d_delta = 0;
  for (int64_t n = 0; n < N; n++)
    {
      double d_after
          = scan->d_state[n] + d_y * get (&args->c, of_group (scan, t, n));
      add (&grads->c, of_group (scan, t, n), d_y * after[n]);
      add (&grads->b, of_group (scan, t, n), d_after * token.delta * token.x);
      d_delta_x += d_after * get (&args->b, of_group (scan, t, n));
      double decay = exp (scan->A[n] * token.delta);
      scan->d_state[n] = d_after * decay;
      /* A decay of zero has no slope, though its logarithm may be
         infinite.  */
      if (decay == 0)
        continue;
      double d_log_decay = scan->d_state[n] * before[n];
      d_delta += d_log_decay * scan->A[n];
      add (&grads->a_log, AT (channel, n),
           d_log_decay * token.delta * (args->a_activated ? 1 : scan->A[n]));
    }
  double d_dt = (d_delta + d_delta_x * token.x) * token.delta_slope;
  put (&grads->dt, token.index, d_dt);
  put (&grads->x, token.index,
       d_delta_x * token.delta + d_y * get (&args->d, AT (channel)));
  add (&grads->dt_bias, AT (channel), d_dt);
  add (&grads->d, AT (channel), d_y * token.x);
}

static void
backward (struct mamba1 *scan)
{
  struct index at = AT (scan->s, scan->channel);
  get_along (scan->d_state, &scan->grads->state_out, at, 2, scan->N);
  smx_oracle_backward_pass (&scan->history, scan, advance, step_backward,
                            scan->state, scan->sequence.length);
  put_along (&scan->grads->state_in, at, 2, scan->d_state, scan->N);
}

static void
scan_channel (struct mamba1 *scan)
{
  const seqmix_mamba1_scan_args *args = scan->args;
  get_along (scan->A, &args->a_log, AT (scan->channel), 1, scan->N);
  for (int64_t n = 0; n < scan->N && !args->a_activated; n++)
    scan->A[n] = -exp (scan->A[n]);
  get_along (scan->state, &args->state_in, AT (scan->s, scan->channel), 2,
             scan->N);
  (scan->grads ? backward : forward) (scan);
}

void
smx_oracle_mamba1_scan (struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t C = sizes->C, N = sizes->N;
  struct mamba1 scan = { .args = call->args, .grads = call->grads, .N = N };
  scan.state = take_zeros (call, 1, N);
  scan.A = take_zeros (call, 1, N);
  if (scan.grads)
    {
      scan.history = smx_oracle_take_history (call, N);
      scan.d_state = take_zeros (call, 1, N);
    }
  if (call->measuring)
    return;
  for (scan.s = 0; scan.s < sizes->S; scan.s++)
    for (scan.channel = 0; scan.channel < C; scan.channel++)
      {
        scan.sequence = smx_sequence_of (call, scan.s);
        scan.g = scan.channel / (C / sizes->G);
        scan_channel (&scan);
      }
}
