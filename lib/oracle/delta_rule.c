/* The delta family's walk over heads, sequences and tokens.  */

#include "oracle/delta_rule.h"

static void
load_states (const struct delta *delta, double *to,
             const seqmix_tensor *variance, const seqmix_tensor *state)
{
  struct index head = AT (delta->s, delta->h);
  if (variance)
    get_along (to, variance, head, 2, delta->K);
  get_matrix (to + delta->K, state, head, delta->K, delta->V);
}

static void
store_states (const struct delta *delta, const seqmix_tensor *variance,
              const seqmix_tensor *state, const double *from)
{
  struct index head = AT (delta->s, delta->h);
  if (variance)
    put_along (variance, head, 2, from, delta->K);
  put_matrix (state, head, from + delta->K, delta->K, delta->V);
}

static void
advance (void *owner, int64_t t, double *after, double *before)
{
  struct delta *delta = owner;
  delta->t = t;
  delta->op->read (delta);
  if (delta->op->has_gain)
    smx_oracle_gain_step (delta, after, before);
  if (delta->op->has_delta_rule)
    smx_oracle_delta_rule_step (delta, after + delta->K, before + delta->K);
}

static void
forward (struct delta *delta)
{
  const struct delta_tensors *args = &delta->args;
  for (int64_t t = 0; t < delta->sequence.length; t++)
    {
      advance (delta, t, delta->state, delta->state);
      if (delta->op->has_delta_rule)
        put_row (delta, args->output, delta->token.y, delta->V);
      else
        put_row (delta, args->output, delta->token.kappa, delta->K);
    }
  for (int64_t i = 0; i < delta->K && delta->least_variance_out > 0; i++)
    if (delta->state[i] < delta->least_variance_out)
      delta->state[i] = delta->least_variance_out;
  store_states (delta, args->variance_out, args->state_out, delta->state);
}

/* A token's vectors lie in one block, which starts with q.  */
static int64_t
token_size (const struct delta *delta)
{
  return 5 * delta->K + 2 * delta->V;
}

static void
step_backward (void *owner, int64_t t, double *after, double *before)
{
  struct delta *delta = owner;
  int64_t K = delta->K;
  delta->t = t;
  delta->op->read (delta);
  memset (delta->d.q, 0, (size_t)token_size (delta) * sizeof (double));
  delta->d.r = 0;
  if (delta->op->has_gain)
    smx_oracle_gain_step (delta, after, before);
  if (delta->op->has_delta_rule)
    {
      get_row (delta, delta->d.y, delta->grads.output, delta->V);
      smx_oracle_delta_rule_step_backward (delta, after + K, before + K,
                                           delta->d_state + K);
    }
  else
    get_row (delta, delta->d.kappa, delta->grads.output, K);
  if (delta->op->has_gain)
    smx_oracle_gain_step_backward (delta, before, delta->d_state);
  delta->op->read_backward (delta);
}

static void
backward (struct delta *delta)
{
  const struct delta_tensors *grads = &delta->grads;
  load_states (delta, delta->d_state, grads->variance_out, grads->state_out);
  smx_oracle_backward_pass (&delta->history, delta, advance, step_backward,
                            delta->state, delta->sequence.length);
  store_states (delta, grads->variance_in, grads->state_in, delta->d_state);
  if (delta->op->start_backward)
    delta->op->start_backward (delta, delta->d_state);
}

static void
run_head (struct delta *delta, const struct smx_call *call)
{
  const struct delta_tensors *args = &delta->args;
  if (delta->op->has_gain)
    delta->head_info_scale
        = delta->info_scale * exp (get (args->log_info_scale, AT (delta->h)));
  for (delta->s = 0; delta->s < call->sizes.S; delta->s++)
    {
      delta->sequence = smx_sequence_of (call, delta->s);
      load_states (delta, delta->state, args->variance_in, args->state_in);
      if (delta->op->start)
        delta->op->start (delta, delta->state);
      (call->grads ? backward : forward) (delta);
    }
}

static struct delta_token
take_token (const struct delta *delta, struct smx_call *call)
{
  double *q = take_zeros (call, 1, token_size (delta));
  int64_t K = delta->K;
  if (!q)
    return (struct delta_token){ 0 };
  return (struct delta_token){ .q = q,
                               .k = q + K,
                               .log_decay = q + 2 * K,
                               .omega = q + 3 * K,
                               .kappa = q + 4 * K,
                               .v = q + 5 * K,
                               .y = q + 5 * K + delta->V };
}

void
smx_oracle_delta (struct delta *delta, struct smx_call *call)
{
  delta->K = call->sizes.K;
  delta->V = delta->op->has_delta_rule ? call->sizes.V : 0;
  int64_t state_size = smx_product (delta->K, delta->V + 1);
  delta->token = take_token (delta, call);
  delta->residual = take_zeros (call, 1, delta->V);
  delta->state = take_zeros (call, 1, state_size);
  if (call->grads)
    {
      delta->history = smx_oracle_take_history (call, state_size);
      delta->d = take_token (delta, call);
      delta->d_state = take_zeros (call, 1, state_size);
    }
  if (!call->measuring)
    for (delta->h = 0; delta->h < call->sizes.H; delta->h++)
      run_head (delta, call);
}
