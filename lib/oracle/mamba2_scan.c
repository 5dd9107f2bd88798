/* delta = clamp (softplus (dt + dt_bias), dt_min, dt_max)
   state = exp (-exp (a_log) delta) state + delta x (outer) b
   y = (state c + d x) silu (z)

   dt_activated leaves out the softplus.  With a_activated, a_log stands for
   all of -exp (a_log).  */

#include "oracle/history.h"

struct mamba2
{
  const seqmix_mamba2_scan_args *args, *grads;
  int64_t P, N, s, h, g;
  struct smx_sequence sequence;
  double *state; /* [P,N] */
  double *b, *c; /* [N]; the current token's */

  /* For backward.  */
  struct history history;
  double *d_state, *d_b, *d_c;
};

struct token
{
  struct index of_head, of_group;
  double delta, rate, decay;
  double delta_slope; /* by dt */
};

/* Also sets b and c.  */
static struct token
read_token (const struct mamba2 *scan, int64_t t)
{
  const seqmix_mamba2_scan_args *args = scan->args;
  struct index at
      = AT (scan->sequence.batch, scan->sequence.start + t, scan->h);
  double raw = get (&args->dt, at) + get (&args->dt_bias, AT (scan->h));
  double a = get (&args->a_log, AT (scan->h));
  struct token token
      = { .of_head = at,
          .of_group = with (at, 2, scan->g),
          .delta = args->dt_activated ? raw : softplus (raw),
          .rate = args->a_activated ? -a : exp (a),
          .delta_slope = args->dt_activated ? 1 : sigmoid (raw) };
  if (token.delta < args->dt_min || token.delta > args->dt_max)
    {
      token.delta = token.delta < args->dt_min ? args->dt_min : args->dt_max;
      token.delta_slope = 0;
    }
  token.decay = exp (-token.rate * token.delta);
  get_along (scan->b, &args->b, token.of_group, 3, scan->N);
  get_along (scan->c, &args->c, token.of_group, 3, scan->N);
  return token;
}

static void
advance (void *owner, int64_t t, double *after, double *before)
{
  const struct mamba2 *scan = owner;
  struct token token = read_token (scan, t);
  for (int64_t p = 0, N = scan->N; p < scan->P; p++)
    {
      double delta_x
          = token.delta * get (&scan->args->x, with (token.of_head, 3, p));
      for (int64_t n = 0; n < N; n++)
        after[p * N + n]
            = token.decay * before[p * N + n] + delta_x * scan->b[n];
    }
}

/* The element AT of y, before the gate.  */
static double
read_out (const struct mamba2 *scan, const double *state, struct index at)
{
  int64_t p = at.on[3];
  return dot (state + p * scan->N, scan->c, scan->N)
         + get (&scan->args->d, AT (scan->h, p)) * get (&scan->args->x, at);
}

static void
forward (struct mamba2 *scan)
{
  const seqmix_mamba2_scan_args *args = scan->args;
  for (int64_t t = 0; t < scan->sequence.length; t++)
    {
      advance (scan, t, scan->state, scan->state);
      for (int64_t p = 0; p < scan->P; p++)
        {
          struct index at = AT (scan->sequence.batch, scan->sequence.start + t,
                                scan->h, p);
          put (&args->y, at,
               read_out (scan, scan->state, at)
                   * gate (&args->z, at, SEQMIX_ACTIVATION_SILU));
        }
    }
}

/* Returns the gradient of the element AT before the gate.  */
static double
gate_backward (const struct mamba2 *scan, const double *state, struct index at)
{
  const seqmix_tensor *z = &scan->args->z;
  double d_y = get (&scan->grads->y, at);
  if (smx_present (&scan->grads->z))
    put (&scan->grads->z, at,
         d_y * read_out (scan, state, at)
             * activation_slope (SEQMIX_ACTIVATION_SILU, get (z, at)));
  return d_y * gate (z, at, SEQMIX_ACTIVATION_SILU);
}

static void
step_backward (void *owner, int64_t t, double *after, double *before)
{
  const struct mamba2 *scan = owner;
  const seqmix_mamba2_scan_args *args = scan->args, *grads = scan->grads;
  struct token token = read_token (scan, t);
  int64_t N = scan->N, h = scan->h;
  double d_delta = 0, d_decay = 0;
  get_along (scan->d_b, &grads->b, token.of_group, 3, N);
  get_along (scan->d_c, &grads->c, token.of_group, 3, N);
  for (int64_t p = 0; p < scan->P; p++)
    {
      struct index at = with (token.of_head, 3, p);
      double x = get (&args->x, at), d_y = gate_backward (scan, after, at);
      double d_delta_x = 0;
      for (int64_t n = 0; n < N; n++)
        {
          double d_after = scan->d_state[p * N + n] + d_y * scan->c[n];
          scan->d_c[n] += d_y * after[p * N + n];
          scan->d_b[n] += d_after * token.delta * x;
          d_delta_x += d_after * scan->b[n];
          d_decay += d_after * before[p * N + n];
          scan->d_state[p * N + n] = d_after * token.decay;
        }
      d_delta += d_delta_x * x;
      put (&grads->x, at,
           d_y * get (&args->d, AT (h, p)) + d_delta_x * token.delta);
      add (&grads->d, AT (h, p), d_y * x);
    }
  put_along (&grads->b, token.of_group, 3, scan->d_b, N);
  put_along (&grads->c, token.of_group, 3, scan->d_c, N);
  /* A decay of zero has no slope, though its logarithm may be infinite.  */
  if (token.decay != 0)
    {
      double d_log_decay = d_decay * token.decay;
      double slope = -d_log_decay * token.rate;
      d_delta += slope;
      add (&grads->a_log, AT (h),
           (args->a_activated ? d_log_decay : slope) * token.delta);
    }
  double d_dt = token.delta_slope == 0 ? 0 : d_delta * token.delta_slope;
  put (&grads->dt, token.of_head, d_dt);
  add (&grads->dt_bias, AT (h), d_dt);
}

static void
scan_head (struct mamba2 *scan)
{
  const seqmix_mamba2_scan_args *args = scan->args, *grads = scan->grads;
  struct index head = AT (scan->s, scan->h);
  get_matrix (scan->state, &args->state_in, head, scan->P, scan->N);
  if (!grads)
    {
      forward (scan);
      put_matrix (&args->state_out, head, scan->state, scan->P, scan->N);
      return;
    }
  get_matrix (scan->d_state, &grads->state_out, head, scan->P, scan->N);
  smx_oracle_backward_pass (&scan->history, scan, advance, step_backward,
                            scan->state, scan->sequence.length);
  put_matrix (&grads->state_in, head, scan->d_state, scan->P, scan->N);
}

void
smx_oracle_mamba2_scan (struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t P = sizes->P, N = sizes->N;
  struct mamba2 scan
      = { .args = call->args, .grads = call->grads, .P = P, .N = N };
  scan.state = take_zeros (call, P, N);
  scan.b = take_zeros (call, 1, N);
  scan.c = take_zeros (call, 1, N);
  if (scan.grads)
    {
      scan.history = smx_oracle_take_history (call, smx_product (P, N));
      scan.d_state = take_zeros (call, P, N);
      scan.d_b = take_zeros (call, 1, N);
      scan.d_c = take_zeros (call, 1, N);
    }
  for (scan.s = 0; scan.s < sizes->S && !call->measuring; scan.s++)
    for (scan.h = 0; scan.h < sizes->H; scan.h++)
      {
        scan.sequence = smx_sequence_of (call, scan.s);
        scan.g = scan.h / (sizes->H / sizes->G);
        scan_head (&scan);
      }
}
