/* Both forms of Mamba-3.  mamba3_scan has M = 1, and ones for mimo_x, mimo_z
   and mimo_o.  For each m < M:

     delta = softplus (dt + dt_bias)      lambda = sigmoid (trap)
     decay = exp (-max (f (a), a_floor) delta)
     phase = (phase + pi tanh (angle) delta) mod 2 pi
     k[m]  = rotate (b[m] + b_bias[m], phase)
     q[m]  = rotate (c[m] + c_bias[m], phase)
     state = decay (state + (1 - lambda) delta
                            sum_m (mimo_x[m] last_x) (outer) last_k[m])
             + lambda delta sum_m (mimo_x[m] x) (outer) k[m]
     o[m]  = state q[m] + d mimo_x[m] x
     o[m]  = rms (o[m]) norm_weight                if there is a norm_weight
     y     = sum_m mimo_o[m] o[m] silu (mimo_z[m] z)
     last_k = k      last_x = x

   The rotated pairs are (2i, 2i + 1) in mamba3_scan, and (i, i + N/2) in
   mimo_scan.  If the inputs are `activated', delta = dt + dt_bias and
   decay = exp (a).  */

#include "operators/mimo.h"
#include "oracle/history.h"

struct token
{
  double delta, decay;
  double lambda, rest; /* which add up to 1 */
  /* The slopes of delta by dt, and of the log decay by a and by delta.  */
  double delta_slope, a_slope, decay_slope;
};

/* AT is (b, t, h).  */
static struct token
token_at (const seqmix_mamba3_scan_args *args, struct index at)
{
  double step = get (&args->dt, at) + get (&args->dt_bias, AT (at.on[2]));
  double a = get (&args->a, at), trap = get (&args->trap, at);
  struct token token = { .delta = step,
                         .decay = exp (a),
                         .lambda = sigmoid (trap),
                         .rest = sigmoid (-trap),
                         .delta_slope = 1,
                         .a_slope = 1 };
  if (args->activated)
    return token;
  double rate = softplus (a), rate_slope = sigmoid (a);
  if (args->a_activation == SEQMIX_ACTIVATION_HEAVY_TAIL)
    {
      rate = a >= 0 ? 1 + a : 1 / (1 - a);
      rate_slope = a >= 0 ? 1 : rate * rate;
    }
  if (rate < args->a_floor)
    {
      rate = args->a_floor;
      rate_slope = 0;
    }
  token.delta = softplus (step);
  token.delta_slope = sigmoid (step);
  token.decay = exp (-rate * token.delta);
  token.a_slope = -token.delta * rate_slope;
  /* A decay of zero has no slope, though its rate may be infinite.  */
  token.decay_slope = token.decay == 0 ? 0 : -rate;
  return token;
}

/* In [0, 2 pi), also once it is rounded to DTYPE.  */
static double
wrap (double phase, int dtype)
{
  phase = fmod (phase, 2 * M_PI);
  if (phase < 0)
    phase += 2 * M_PI;
  return (dtype == SEQMIX_F32 ? (float)phase : phase) >= 2 * M_PI ? 0 : phase;
}

/* The four states, or their gradients: [P,N], [R], [M,N] and [P].  */
struct states
{
  double *state, *phase, *last_k, *last_x;
};

struct mamba3
{
  /* The axis M comes last.  */
  const seqmix_mamba3_scan_args *args, *grads;
  /* For the tensors that only mimo_scan has.  */
  const seqmix_mimo_scan_args *extra, *d_extra;
  int64_t M, P, N, R;
  int64_t pair_pitch, partner; /* pair i is at i pair_pitch, and partner on */
  int64_t s, h, g, batch, start, row; /* the last is the token's */
  double *flat, *q, *k, *o;           /* the states, [N], [M,N], [P] */

  /* For backward.  */
  double *d_flat, *d_key, *d_o, *d_x, *d_z; /* the states', [N], then [P] */
};

static struct states
parts_of (const struct mamba3 *scan, double *flat)
{
  double *phase = flat + scan->P * scan->N, *last_k = phase + scan->R;
  return (struct states){ flat, phase, last_k, last_k + scan->M * scan->N };
}

static struct index
of_token (const struct mamba3 *scan, int64_t i)
{
  return AT (scan->batch, scan->row, scan->h, i);
}

static struct index
of_key (const struct mamba3 *scan, int64_t m, int64_t n)
{
  return AT (scan->batch, scan->row, scan->g, n, m);
}

static struct index
of_angle (const struct mamba3 *scan, int64_t i)
{
  return scan->args->angle.rank == 3 ? AT (scan->batch, scan->row, i)
                                     : of_token (scan, i);
}

/* mimo_x, mimo_z or mimo_o.  */
static double
factor (const struct mamba3 *scan, const seqmix_tensor *tensor, int64_t m,
        int64_t p)
{
  return smx_present (tensor) ? get (tensor, AT (scan->h, m, p)) : 1;
}

/* The head's part of the states that enter, or if OUT, of those that leave. */

static void
load_states (const struct mamba3 *scan, double *flat,
             const seqmix_mamba3_scan_args *of, bool out)
{
  struct states to = parts_of (scan, flat);
  struct index head = AT (scan->s, scan->h);
  get_matrix (to.state, out ? &of->state_out : &of->state_in, head, scan->P,
              scan->N);
  get_along (to.phase, out ? &of->phase_out : &of->phase_in, head, 2, scan->R);
  for (int64_t m = 0; m < scan->M; m++)
    get_along (to.last_k + m * scan->N, out ? &of->last_k_out : &of->last_k_in,
               with (head, 3, m), 2, scan->N);
  get_along (to.last_x, out ? &of->last_x_out : &of->last_x_in, head, 2,
             scan->P);
}

static void
store_states (const struct mamba3 *scan, const seqmix_mamba3_scan_args *of,
              bool out, double *flat)
{
  struct states from = parts_of (scan, flat);
  struct index head = AT (scan->s, scan->h);
  put_matrix (out ? &of->state_out : &of->state_in, head, from.state, scan->P,
              scan->N);
  put_along (out ? &of->phase_out : &of->phase_in, head, 2, from.phase,
             scan->R);
  for (int64_t m = 0; m < scan->M; m++)
    put_along (out ? &of->last_k_out : &of->last_k_in, with (head, 3, m), 2,
               from.last_k + m * scan->N, scan->N);
  put_along (out ? &of->last_x_out : &of->last_x_in, head, 2, from.last_x,
             scan->P);
}

/* TO = rotate (ROWS[m] + BIAS[m], PHASE).  */
static void
find_key (const struct mamba3 *scan, double *to, const seqmix_tensor *rows,
          const seqmix_tensor *bias, int64_t m, const double *phase)
{
  for (int64_t n = 0; n < scan->N; n++)
    to[n] = get (rows, of_key (scan, m, n)) + get (bias, AT (scan->h, n, m));
  for (int64_t r = 0; r < scan->R; r++)
    {
      int64_t i = r * scan->pair_pitch, j = i + scan->partner;
      double pair[] = { to[i], to[j] };
      rotate (pair, phase[r]);
      to[i] = pair[0];
      to[j] = pair[1];
    }
}

/* Takes d_key back through find_key, which gave KEY.  */
static void
key_backward (const struct mamba3 *scan, const double *key,
              const seqmix_tensor *d_rows, const seqmix_tensor *d_bias,
              int64_t m, const double *phase)
{
  double *d_key = scan->d_key, *d_phase = parts_of (scan, scan->d_flat).phase;
  for (int64_t r = 0; r < scan->R; r++)
    {
      int64_t i = r * scan->pair_pitch, j = i + scan->partner;
      double pair[] = { key[i], key[j] }, d_pair[] = { d_key[i], d_key[j] };
      d_phase[r] += rotate_backward (d_pair, pair, phase[r]);
      d_key[i] = d_pair[0];
      d_key[j] = d_pair[1];
    }
  for (int64_t n = 0; n < scan->N; n++)
    {
      add (d_rows, of_key (scan, m, n), d_key[n]);
      add (d_bias, AT (scan->h, n, m), d_key[n]);
    }
}

static void
advance (void *owner, int64_t t, double *flat_after, double *flat_before)
{
  struct mamba3 *scan = owner;
  const seqmix_mamba3_scan_args *args = scan->args;
  struct states after = parts_of (scan, flat_after);
  struct states before = parts_of (scan, flat_before);
  int64_t M = scan->M, N = scan->N;
  scan->row = scan->start + t;
  struct token token = token_at (scan->args, of_token (scan, 0));
  for (int64_t i = 0; i < scan->R; i++)
    {
      double speed = tanh (get (&args->angle, of_angle (scan, i)));
      after.phase[i]
          = wrap (before.phase[i] + M_PI * speed * token.delta, SEQMIX_F64);
    }
  for (int64_t m = 0; m < M; m++)
    find_key (scan, scan->k + m * N, &args->b, &args->b_bias, m, after.phase);
  for (int64_t p = 0; p < scan->P; p++)
    {
      double x = get (&args->x, of_token (scan, p)),
             *row = after.state + p * N;
      double old_x = token.decay * token.rest * token.delta * before.last_x[p];
      double new_x = token.lambda * token.delta * x;
      for (int64_t n = 0; n < N; n++)
        row[n] = token.decay * before.state[p * N + n];
      for (int64_t m = 0; m < M; m++)
        {
          double up = factor (scan, &scan->extra->mimo_x, m, p);
          for (int64_t n = 0; n < N; n++)
            row[n] += up
                      * (old_x * before.last_k[m * N + n]
                         + new_x * scan->k[m * N + n]);
        }
      after.last_x[p] = x;
    }
  memcpy (after.last_k, scan->k, (size_t)(M * N) * sizeof (double));
}

static bool
is_normed (const struct mamba3 *scan)
{
  return smx_present (&scan->extra->norm_weight);
}

/* Sets q and o for output number M.  Returns what the norm multiplies o by,
   beside its weight.  */
static double
read_out (const struct mamba3 *scan, struct states after, int64_t m)
{
  const seqmix_mamba3_scan_args *args = scan->args;
  double squares = 0;
  find_key (scan, scan->q, &args->c, &args->c_bias, m, after.phase);
  for (int64_t p = 0; p < scan->P; p++)
    {
      double sum = get (&args->d, AT (scan->h, p))
                   * factor (scan, &scan->extra->mimo_x, m, p)
                   * after.last_x[p];
      for (int64_t n = 0; n < scan->N; n++)
        sum += after.state[p * scan->N + n] * scan->q[n];
      scan->o[p] = sum;
      squares += sum * sum;
    }
  return is_normed (scan)
             ? 1 / sqrt (squares / (double)scan->P + scan->extra->eps)
             : 1;
}

/* What multiplies channel P of output number M, beside the norm.  */
struct factors
{
  double down, weight, gate;
  double z, up_z, gate_slope;
};

static struct factors
factors_at (const struct mamba3 *scan, int64_t m, int64_t p)
{
  const seqmix_mamba3_scan_args *args = scan->args;
  struct factors f
      = { .down = factor (scan, &scan->extra->mimo_o, m, p),
          .weight = is_normed (scan)
                        ? get (&scan->extra->norm_weight, AT (scan->h, p))
                        : 1,
          .gate = 1,
          .z = get (&args->z, of_token (scan, p)),
          .up_z = factor (scan, &scan->extra->mimo_z, m, p) };
  if (smx_present (&args->z))
    {
      f.gate = activate (SEQMIX_ACTIVATION_SILU, f.up_z * f.z);
      f.gate_slope = activation_slope (SEQMIX_ACTIVATION_SILU, f.up_z * f.z);
    }
  return f;
}

static void
forward (struct mamba3 *scan, int64_t length, double *y)
{
  struct states states = parts_of (scan, scan->flat);
  for (int64_t t = 0; t < length; t++)
    {
      advance (scan, t, scan->flat, scan->flat);
      memset (y, 0, (size_t)scan->P * sizeof (double));
      for (int64_t m = 0; m < scan->M; m++)
        {
          double scale = read_out (scan, states, m);
          for (int64_t p = 0; p < scan->P; p++)
            {
              struct factors f = factors_at (scan, m, p);
              y[p] += f.down * scan->o[p] * scale * f.weight * f.gate;
            }
        }
      for (int64_t p = 0; p < scan->P; p++)
        put (&scan->args->y, of_token (scan, p), y[p]);
    }
  for (int64_t i = 0; length > 0 && i < scan->R; i++)
    states.phase[i] = wrap (states.phase[i], scan->args->phase_out.dtype);
  store_states (scan, scan->args, true, scan->flat);
}

/* Sets d_o, and adds to d_z.  SCALE is what read_out gave.  */
static void
output_backward (const struct mamba3 *scan, int64_t m, double scale)
{
  double along = 0;
  for (int64_t p = 0; p < scan->P; p++)
    {
      struct factors f = factors_at (scan, m, p);
      double d_y = get (&scan->grads->y, of_token (scan, p));
      double normed = scan->o[p] * scale;
      double d_gate = d_y * f.down * normed * f.weight * f.gate_slope;
      add (&scan->d_extra->mimo_o, AT (scan->h, m, p),
           d_y * normed * f.weight * f.gate);
      add (&scan->d_extra->norm_weight, AT (scan->h, p),
           d_y * f.down * normed * f.gate);
      add (&scan->d_extra->mimo_z, AT (scan->h, m, p), d_gate * f.z);
      scan->d_z[p] += d_gate * f.up_z;
      scan->d_o[p] = d_y * f.down * f.weight * f.gate;
      along += scan->d_o[p] * normed / (double)scan->P;
    }
  for (int64_t p = 0; is_normed (scan) && p < scan->P; p++)
    scan->d_o[p] = scale * (scan->d_o[p] - along * scan->o[p] * scale);
}

static void
read_out_backward (const struct mamba3 *scan, struct states after, int64_t m)
{
  double *d_state = scan->d_flat;
  int64_t N = scan->N, h = scan->h;
  output_backward (scan, m, read_out (scan, after, m));
  memset (scan->d_key, 0, (size_t)N * sizeof (double));
  for (int64_t p = 0; p < scan->P; p++)
    {
      double d_o = scan->d_o[p], skip = get (&scan->args->d, AT (h, p));
      double up = factor (scan, &scan->extra->mimo_x, m, p);
      for (int64_t n = 0; n < N; n++)
        {
          d_state[p * N + n] += d_o * scan->q[n];
          scan->d_key[n] += d_o * after.state[p * N + n];
        }
      scan->d_x[p] += d_o * skip * up;
      add (&scan->d_extra->mimo_x, AT (h, m, p), d_o * skip * after.last_x[p]);
      add (&scan->grads->d, AT (h, p), d_o * up * after.last_x[p]);
    }
  key_backward (scan, scan->q, &scan->grads->c, &scan->grads->c_bias, m,
                after.phase);
}

/* Through the term WEIGHT (mimo_x[m] X) (outer) K of the state.  Adds to D_X
   and D_K, and returns the gradient of WEIGHT.  */
static double
term_backward (const struct mamba3 *scan, int64_t m, double weight,
               const double *x, const double *k, double *d_x, double *d_k)
{
  const double *d_state = scan->d_flat;
  double d_weight = 0;
  for (int64_t p = 0; p < scan->P; p++)
    {
      double up = factor (scan, &scan->extra->mimo_x, m, p), d_input = 0;
      for (int64_t n = 0; n < scan->N; n++)
        {
          d_input += d_state[p * scan->N + n] * k[n];
          d_k[n] += d_state[p * scan->N + n] * weight * up * x[p];
        }
      d_x[p] += d_input * weight * up;
      add (&scan->d_extra->mimo_x, AT (scan->h, m, p),
           d_input * weight * x[p]);
      d_weight += d_input * up * x[p];
    }
  return d_weight;
}

/* Returns what the phase gives to the gradient of DELTA.  */
static double
phase_backward (const struct mamba3 *scan, double delta)
{
  const double *d_phase = parts_of (scan, scan->d_flat).phase;
  double d_delta = 0;
  for (int64_t i = 0; i < scan->R; i++)
    {
      double speed = tanh (get (&scan->args->angle, of_angle (scan, i)));
      add (&scan->grads->angle, of_angle (scan, i),
           d_phase[i] * M_PI * delta * (1 - speed * speed));
      d_delta += d_phase[i] * M_PI * speed;
    }
  return d_delta;
}

static void
step_backward (void *owner, int64_t t, double *flat_after, double *flat_before)
{
  struct mamba3 *scan = owner;
  const seqmix_mamba3_scan_args *grads = scan->grads;
  struct states after = parts_of (scan, flat_after);
  struct states before = parts_of (scan, flat_before);
  struct states d = parts_of (scan, scan->d_flat);
  int64_t M = scan->M, P = scan->P, N = scan->N;
  scan->row = scan->start + t;
  struct token token = token_at (scan->args, of_token (scan, 0));
  double new_weight = token.lambda * token.delta, d_new_weight = 0;
  double old_weight = token.rest * token.delta, d_old_weight = 0;
  memcpy (scan->d_x, d.last_x, (size_t)P * sizeof (double));
  memset (scan->d_z, 0, (size_t)P * sizeof (double));
  for (int64_t m = 0; m < M; m++)
    read_out_backward (scan, after, m);
  for (int64_t m = 0; m < M; m++)
    {
      const double *k = after.last_k + m * N;
      memcpy (scan->d_key, d.last_k + m * N, (size_t)N * sizeof (double));
      d_new_weight += term_backward (scan, m, new_weight, after.last_x, k,
                                     scan->d_x, scan->d_key);
      key_backward (scan, k, &grads->b, &grads->b_bias, m, after.phase);
    }

  double d_log_decay = 0;
  for (int64_t i = 0; i < P * N; i++)
    {
      d.state[i] *= token.decay;
      d_log_decay += d.state[i] * before.state[i];
    }
  memset (d.last_k, 0, (size_t)(M * N + P) * sizeof (double));
  for (int64_t m = 0; m < M; m++)
    d_old_weight
        += term_backward (scan, m, old_weight, before.last_x,
                          before.last_k + m * N, d.last_x, d.last_k + m * N);
  d_log_decay += d_old_weight * old_weight;

  double d_step = token.delta_slope
                  * (d_new_weight * token.lambda + d_old_weight * token.rest
                     + d_log_decay * token.decay_slope
                     + phase_backward (scan, token.delta));
  put (&grads->dt, of_token (scan, 0), d_step);
  add (&grads->dt_bias, AT (scan->h), d_step);
  put (&grads->a, of_token (scan, 0), d_log_decay * token.a_slope);
  put (&grads->trap, of_token (scan, 0),
       (d_new_weight - d_old_weight) * new_weight * token.rest);
  for (int64_t p = 0; p < P; p++)
    {
      put (&grads->x, of_token (scan, p), scan->d_x[p]);
      put (&grads->z, of_token (scan, p), scan->d_z[p]);
    }
}

/* SCAN has its arguments, M and the pairs.  */
static void
run (struct smx_call *call, struct mamba3 scan)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t M = scan.M, P = scan.P = sizes->P, N = scan.N = sizes->N;
  /* P N + R + M N + P, with room to spare.  */
  int64_t size = smx_product (P + M + 1, N + 1);
  scan.R = sizes->R;
  struct history history = { 0 };
  scan.flat = take_zeros (call, 1, size);
  scan.q = take_zeros (call, 1, N);
  scan.k = take_zeros (call, M, N);
  scan.o = take_zeros (call, 1, P);
  double *y = take_zeros (call, 1, P);
  if (scan.grads)
    {
      history = smx_oracle_take_history (call, size);
      scan.d_flat = take_zeros (call, 1, size);
      scan.d_key = take_zeros (call, 1, N);
      scan.d_o = take_zeros (call, 1, P);
      scan.d_x = take_zeros (call, 1, P);
      scan.d_z = take_zeros (call, 1, P);
    }
  if (call->measuring)
    return;
  for (scan.s = 0; scan.s < sizes->S; scan.s++)
    for (scan.h = 0; scan.h < sizes->H; scan.h++)
      {
        struct smx_sequence sequence = smx_sequence_of (call, scan.s);
        scan.g = scan.h / (sizes->H / sizes->G);
        scan.batch = sequence.batch;
        scan.start = sequence.start;
        load_states (&scan, scan.flat, scan.args, false);
        if (!scan.grads)
          {
            forward (&scan, sequence.length, y);
            continue;
          }
        load_states (&scan, scan.d_flat, scan.grads, true);
        smx_oracle_backward_pass (&history, &scan, advance, step_backward,
                                  scan.flat, sequence.length);
        store_states (&scan, scan.grads, false, scan.d_flat);
      }
}

void
smx_oracle_mamba3_scan (struct smx_call *call)
{
  static const seqmix_mimo_scan_args absent;
  run (call, (struct mamba3){ call->args, call->grads, &absent, &absent,
                              .M = 1, .pair_pitch = 2, .partner = 1 });
}

void
smx_oracle_mimo_scan (struct smx_call *call)
{
  seqmix_mamba3_scan_args args = smx_mamba3_of_mimo (call->args), grads;
  if (call->grads)
    grads = smx_mamba3_of_mimo (call->grads);
  run (call, (struct mamba3){ &args, call->grads ? &grads : NULL, call->args,
                              call->grads, .M = call->sizes.M, .pair_pitch = 1,
                              .partner = call->sizes.N / 2 });
}
