/* The walk over tokens, heads and sequences, and the read-out.  */

#include "oracle/scan.h"

static void
load_token (struct scan *scan, int64_t t)
{
  const struct scan_tensors *args = &scan->args;
  int64_t batch = scan->sequence.batch, row = scan->sequence.start + t;
  scan->t = t;
  scan->raw_step
      = get (args->dt, of_token (scan, 0)) + get (args->dt_bias, AT (scan->h));
  for (int64_t p = 0; p < scan->P; p++)
    scan->x[p] = get (args->x, of_token (scan, p));
  for (int64_t n = 0; n < scan->N; n++)
    {
      scan->b[n] = get (args->b, AT (batch, row, scan->g, n));
      scan->c[n] = get (args->c, AT (batch, row, scan->g, n));
    }
}

static void
advance (void *owner, int64_t t, double *after, double *before)
{
  struct scan *scan = owner;
  load_token (scan, t);
  scan->recurrence->advance (scan, after, before);
}

/* y[p] before the gate.  */
static double
read_out (const struct scan *scan, const double *state, int64_t p)
{
  double sum = 0;
  for (int64_t n = 0; n < scan->N; n++)
    sum += state[p * scan->N + n] * scan->q[n];
  return sum + get (scan->args.d, AT (scan->h, p)) * scan->x[p];
}

static void
forward (struct scan *scan)
{
  scan->recurrence->load (scan, scan->state, false);
  for (int64_t t = 0; t < scan->sequence.length; t++)
    {
      advance (scan, t, scan->state, scan->state);
      scan->recurrence->set_query (scan, scan->state);
      for (int64_t p = 0; p < scan->P; p++)
        put (scan->args.y, of_token (scan, p),
             read_out (scan, scan->state, p)
                 * gate (scan->args.z, of_token (scan, p),
                         SEQMIX_ACTIVATION_SILU));
    }
  scan->recurrence->store (scan, scan->state, false);
}

/* Sets d_q and d_x, and adds to d_state.  */
static void
read_out_backward (struct scan *scan, const double *state)
{
  const struct scan_tensors *args = &scan->args, *grads = &scan->grads;
  int64_t N = scan->N, h = scan->h;
  memset (scan->d_q, 0, (size_t)N * sizeof (double));
  for (int64_t p = 0; p < scan->P; p++)
    {
      struct index index = of_token (scan, p);
      double d_y = get (grads->y, index);
      if (smx_present (grads->z))
        put (grads->z, index,
             d_y * read_out (scan, state, p)
                 * activation_slope (SEQMIX_ACTIVATION_SILU,
                                     get (args->z, index)));
      d_y *= gate (args->z, index, SEQMIX_ACTIVATION_SILU);
      for (int64_t n = 0; n < N; n++)
        {
          scan->d_state[p * N + n] += d_y * scan->q[n];
          scan->d_q[n] += d_y * state[p * N + n];
        }
      scan->d_x[p] = d_y * get (args->d, AT (h, p));
      scan->d_d[h * scan->P + (args->d->rank == 2 ? p : 0)]
          += d_y * scan->x[p];
    }
}

static void
retreat (void *owner, int64_t t, double *after, double *before)
{
  struct scan *scan = owner;
  load_token (scan, t);
  scan->recurrence->set_query (scan, after);
  read_out_backward (scan, after);
  scan->d_delta = 0;
  scan->recurrence->retreat (scan, after, before);
  for (int64_t p = 0; p < scan->P; p++)
    put (scan->grads.x, of_token (scan, p), scan->d_x[p]);
  double d_raw_step = scan->d_delta * sigmoid (scan->raw_step);
  put (scan->grads.dt, of_token (scan, 0), d_raw_step);
  scan->d_dt_bias[scan->h] += d_raw_step;
}

static void
backward (struct scan *scan)
{
  scan->recurrence->load (scan, scan->state, false);
  scan->recurrence->load (scan, scan->d_state, true);
  smx_oracle_rewind (&scan->history, scan, advance, retreat, scan->state,
                     scan->sequence.length);
  scan->recurrence->store (scan, scan->d_state, true);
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
  const struct scan_tensors *grads = &scan->grads;
  for (int64_t h = 0; h < H; h++)
    {
      put (grads->dt_bias, AT (h), scan->d_dt_bias[h]);
      for (int64_t p = 0; p < (grads->d->rank == 2 ? scan->P : 1); p++)
        put (grads->d, AT (h, p), scan->d_d[h * scan->P + p]);
    }
}

static void
take_scratch (struct scan *scan, struct smx_call *call)
{
  int64_t T = call->sizes.T, H = call->sizes.H, size = scan->state_size;
  scan->state = take_zeros (call, 1, size);
  scan->x = take_zeros (call, 1, scan->P);
  scan->b = take_zeros (call, 1, scan->N);
  scan->c = take_zeros (call, 1, scan->N);
  scan->q = take_zeros (call, 1, scan->N);
  if (!call->grads)
    return;
  scan->history = smx_oracle_take_history (call, size);
  scan->d_state = take_zeros (call, 1, size);
  scan->d_x = take_zeros (call, 1, scan->P);
  scan->d_q = take_zeros (call, 1, scan->N);
  scan->d_b = take_zeros (call, T, scan->N);
  scan->d_c = take_zeros (call, T, scan->N);
  scan->d_dt_bias = take_zeros (call, 1, H);
  scan->d_d = take_zeros (call, H, scan->P);
}

void
smx_oracle_scan (struct scan *scan, struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  bool is_backward = call->grads;
  scan->P = sizes->P;
  scan->N = sizes->N;
  take_scratch (scan, call);
  if (call->measuring)
    return;
  int64_t heads = sizes->H / sizes->G;
  for (scan->s = 0; scan->s < sizes->S; scan->s++)
    for (scan->g = 0; scan->g < sizes->G; scan->g++)
      {
        scan->sequence = smx_sequence_of (call, scan->s);
        for (scan->h = scan->g * heads; scan->h < (scan->g + 1) * heads;
             scan->h++)
          (is_backward ? backward : forward) (scan);
        if (!is_backward)
          continue;
        flush_group (scan, scan->grads.b, scan->d_b);
        flush_group (scan, scan->grads.c, scan->d_c);
      }
  if (is_backward)
    store_parameter_gradients (scan, sizes->H);
}
