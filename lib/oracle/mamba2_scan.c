/* delta = clamp (softplus (dt + dt_bias), dt_min, dt_max)
   state = exp (-exp (a_log) delta) state + delta x (outer) b
   y = (state c + d x) silu (z)

   One head of one sequence at a time.  Backward needs every token's state: it
   keeps the one before each span of about sqrt (T) tokens, and recomputes the
   others a span at a time.  */

#include "oracle/oracle.h"

struct scan
{
  const seqmix_mamba2_scan_args *args, *grads;
  int64_t P, N, s, h, g;
  struct smx_sequence sequence;
  double *state; /* [P,N] */
  double *b, *c; /* [N]; the current token's */

  /* For backward.  */
  int64_t span;
  double *checkpoints;         /* [spans,P,N] */
  double *states;              /* [span+1,P,N] */
  double *d_state;             /* [P,N] */
  double *d_b, *d_c;           /* [T,N]; sums over a group's heads */
  double *d_dt_bias, *d_a_log; /* [H] */
  double *d_d;                 /* [H,P] */
};

struct token
{
  int64_t batch, row;
  double delta, delta_slope, log_decay, decay;
};

/* Also loads the token's b and c.  */
static struct token
load_token (struct scan *scan, int64_t t)
{
  const seqmix_mamba2_scan_args *args = scan->args;
  struct token token
      = { .batch = scan->sequence.batch, .row = scan->sequence.start + t };
  double raw = get (&args->dt, AT (token.batch, token.row, scan->h))
               + get (&args->dt_bias, AT (scan->h));
  token.delta = softplus (raw);
  if (token.delta < args->dt_min)
    token.delta = args->dt_min;
  else if (token.delta > args->dt_max)
    token.delta = args->dt_max;
  else
    token.delta_slope = sigmoid (raw);
  token.log_decay = -exp (get (&args->a_log, AT (scan->h))) * token.delta;
  token.decay = exp (token.log_decay);
  for (int64_t n = 0; n < scan->N; n++)
    {
      scan->b[n] = get (&args->b, AT (token.batch, token.row, scan->g, n));
      scan->c[n] = get (&args->c, AT (token.batch, token.row, scan->g, n));
    }
  return token;
}

static struct index
channel (const struct scan *scan, const struct token *token, int64_t p)
{
  return AT (token->batch, token->row, scan->h, p);
}

static void
load_state (const struct scan *scan, double *state, const seqmix_tensor *from)
{
  for (int64_t p = 0; p < scan->P; p++)
    for (int64_t n = 0; n < scan->N; n++)
      state[p * scan->N + n] = get (from, AT (scan->s, scan->h, p, n));
}

static void
store_state (const struct scan *scan, const seqmix_tensor *to,
             const double *state)
{
  for (int64_t p = 0; p < scan->P; p++)
    for (int64_t n = 0; n < scan->N; n++)
      put (to, AT (scan->s, scan->h, p, n), state[p * scan->N + n]);
}

/* AFTER may be BEFORE.  */
static void
advance (const struct scan *scan, const struct token *token, double *after,
         const double *before)
{
  int64_t N = scan->N;
  for (int64_t p = 0; p < scan->P; p++)
    {
      double x = get (&scan->args->x, channel (scan, token, p));
      for (int64_t n = 0; n < N; n++)
        after[p * N + n]
            = token->decay * before[p * N + n] + token->delta * x * scan->b[n];
    }
}

/* y[p] before the gate.  */
static double
read_out (const struct scan *scan, const struct token *token,
          const double *state, int64_t p)
{
  double sum = 0;
  for (int64_t n = 0; n < scan->N; n++)
    sum += state[p * scan->N + n] * scan->c[n];
  return sum
         + get (&scan->args->d, AT (scan->h, p))
               * get (&scan->args->x, channel (scan, token, p));
}

static void
forward (struct scan *scan)
{
  const seqmix_mamba2_scan_args *args = scan->args;
  load_state (scan, scan->state, &args->state_in);
  for (int64_t t = 0; t < scan->sequence.length; t++)
    {
      struct token token = load_token (scan, t);
      advance (scan, &token, scan->state, scan->state);
      for (int64_t p = 0; p < scan->P; p++)
        {
          struct index index = channel (scan, &token, p);
          put (&args->y, index,
               read_out (scan, &token, scan->state, p)
                   * gate (&args->z, index, SEQMIX_ACTIVATION_SILU));
        }
    }
  store_state (scan, &args->state_out, scan->state);
}

/* Takes d_state from after token T to before it.  */
static void
retreat (struct scan *scan, int64_t t, const double *before,
         const double *after)
{
  const seqmix_mamba2_scan_args *args = scan->args, *grads = scan->grads;
  struct token token = load_token (scan, t);
  int64_t N = scan->N, h = scan->h;
  double d_delta = 0, d_decay = 0;
  for (int64_t p = 0; p < scan->P; p++)
    {
      struct index index = channel (scan, &token, p);
      double x = get (&args->x, index), d_y = get (&grads->y, index);
      if (smx_present (&grads->z))
        put (&grads->z, index,
             d_y * read_out (scan, &token, after, p)
                 * activation_slope (SEQMIX_ACTIVATION_SILU,
                                     get (&args->z, index)));
      d_y *= gate (&args->z, index, SEQMIX_ACTIVATION_SILU);
      double d_delta_x = 0;
      for (int64_t n = 0; n < N; n++)
        {
          double d_after = scan->d_state[p * N + n] + d_y * scan->c[n];
          scan->d_c[t * N + n] += d_y * after[p * N + n];
          scan->d_b[t * N + n] += d_after * token.delta * x;
          d_delta_x += d_after * scan->b[n];
          d_decay += d_after * before[p * N + n];
          scan->d_state[p * N + n] = d_after * token.decay;
        }
      d_delta += d_delta_x * x;
      put (&grads->x, index,
           d_delta_x * token.delta + d_y * get (&args->d, AT (h, p)));
      scan->d_d[h * scan->P + (args->d.rank == 2 ? p : 0)] += d_y * x;
    }
  /* A decay of zero has no slope, though its logarithm may be infinite.  */
  if (token.decay != 0)
    {
      d_delta -= d_decay * token.decay * exp (get (&args->a_log, AT (h)));
      scan->d_a_log[h] += d_decay * token.decay * token.log_decay;
    }
  put (&grads->dt, channel (scan, &token, 0), d_delta * token.delta_slope);
  scan->d_dt_bias[h] += d_delta * token.delta_slope;
}

static void
backward (struct scan *scan)
{
  int64_t size = scan->P * scan->N, length = scan->sequence.length;
  size_t bytes = (size_t)size * sizeof (double);
  load_state (scan, scan->state, &scan->args->state_in);
  for (int64_t t = 0; t < length; t++)
    {
      if (t % scan->span == 0)
        memcpy (scan->checkpoints + t / scan->span * size, scan->state, bytes);
      struct token token = load_token (scan, t);
      advance (scan, &token, scan->state, scan->state);
    }
  load_state (scan, scan->d_state, &scan->grads->state_out);
  for (int64_t k = smx_ceil_div (length, scan->span) - 1; k >= 0; k--)
    {
      int64_t first = k * scan->span;
      int64_t count = smx_min (scan->span, length - first);
      double *states = scan->states;
      memcpy (states, scan->checkpoints + k * size, bytes);
      for (int64_t i = 0; i < count; i++)
        {
          struct token token = load_token (scan, first + i);
          advance (scan, &token, states + (i + 1) * size, states + i * size);
        }
      for (int64_t i = count - 1; i >= 0; i--)
        retreat (scan, first + i, states + i * size, states + (i + 1) * size);
    }
  store_state (scan, &scan->grads->state_in, scan->d_state);
}

/* Stores the group's SUMS, and clears them for the next.  */
static void
flush_group (const struct scan *scan, const seqmix_tensor *to, double *sums)
{
  struct smx_sequence sequence = scan->sequence;
  for (int64_t t = 0; t < sequence.length; t++)
    for (int64_t n = 0; n < scan->N; n++)
      {
        put (to, AT (sequence.batch, sequence.start + t, scan->g, n),
             sums[t * scan->N + n]);
        sums[t * scan->N + n] = 0;
      }
}

static void
store_parameter_gradients (const struct scan *scan, int64_t H)
{
  const seqmix_mamba2_scan_args *grads = scan->grads;
  for (int64_t h = 0; h < H; h++)
    {
      put (&grads->dt_bias, AT (h), scan->d_dt_bias[h]);
      put (&grads->a_log, AT (h), scan->d_a_log[h]);
      for (int64_t p = 0; p < (grads->d.rank == 2 ? scan->P : 1); p++)
        put (&grads->d, AT (h, p), scan->d_d[h * scan->P + p]);
    }
}

static void
take_scratch (struct scan *scan, struct smx_call *call)
{
  int64_t T = call->sizes.T, H = call->sizes.H;
  int64_t size = smx_product (scan->P, scan->N);
  scan->state = take_zeros (call, 1, size);
  scan->b = take_zeros (call, 1, scan->N);
  scan->c = take_zeros (call, 1, scan->N);
  if (!scan->grads)
    return;
  scan->span = (int64_t)sqrt ((double)T);
  scan->checkpoints = take_zeros (call, smx_ceil_div (T, scan->span), size);
  scan->states = take_zeros (call, scan->span + 1, size);
  scan->d_state = take_zeros (call, 1, size);
  scan->d_b = take_zeros (call, T, scan->N);
  scan->d_c = take_zeros (call, T, scan->N);
  scan->d_dt_bias = take_zeros (call, 1, H);
  scan->d_a_log = take_zeros (call, 1, H);
  scan->d_d = take_zeros (call, H, scan->P);
}

void
smx_oracle_mamba2_scan (struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  struct scan scan = {
    .args = call->args, .grads = call->grads, .P = sizes->P, .N = sizes->N
  };
  take_scratch (&scan, call);
  if (call->measuring)
    return;
  int64_t heads = sizes->H / sizes->G;
  for (scan.s = 0; scan.s < sizes->S; scan.s++)
    for (scan.g = 0; scan.g < sizes->G; scan.g++)
      {
        scan.sequence = smx_sequence_of (call, scan.s);
        for (scan.h = scan.g * heads; scan.h < (scan.g + 1) * heads; scan.h++)
          (scan.grads ? backward : forward) (&scan);
        if (!scan.grads)
          continue;
        flush_group (&scan, &scan.grads->b, scan.d_b);
        flush_group (&scan, &scan.grads->c, scan.d_c);
      }
  if (scan.grads)
    store_parameter_gradients (&scan, sizes->H);
}
