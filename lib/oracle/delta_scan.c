/* The memory's step, after

     u = u / sqrt (sum (u^2) + qk_norm_eps)    for q and k, if qk_norm_eps > 0
     kappa = beta k                            if beta is given  */

#include "oracle/delta.h"

/* One of q and k, which a group's heads share.  */
struct shared_vector
{
  const seqmix_tensor *input, *gradient;
  double norm;  /* the current token's */
  double *sums; /* [B,T,K]; of the gradient, over the group's heads so far */
};

struct memory
{
  struct delta delta;
  const seqmix_delta_scan_args *args, *grads;
  int64_t T, group_size;
  struct shared_vector q, k;
};

static struct index
in_group (const struct memory *memory, int64_t i)
{
  struct index index = here (&memory->delta, i);
  index.on[2] /= memory->group_size;
  return index;
}

static void
read_shared (const struct memory *memory, struct shared_vector *vector,
             double *u)
{
  int64_t K = memory->delta.K;
  for (int64_t i = 0; i < K; i++)
    u[i] = get (vector->input, in_group (memory, i));
  if (memory->args->qk_norm_eps > 0)
    {
      vector->norm = sqrt (dot (u, u, K) + memory->args->qk_norm_eps);
      divide (u, vector->norm, K);
    }
}

static void
read_shared_backward (const struct memory *memory,
                      const struct shared_vector *vector, const double *u,
                      double *d_u)
{
  int64_t K = memory->delta.K;
  bool is_first = memory->delta.h % memory->group_size == 0;
  if (memory->args->qk_norm_eps > 0)
    normalize_backward (d_u, u, vector->norm, K);
  for (int64_t i = 0; i < K; i++)
    {
      struct index index = in_group (memory, i);
      int64_t row = index.on[0] * memory->T + index.on[1];
      double *sum = &vector->sums[row * K + i];
      *sum = is_first ? d_u[i] : *sum + d_u[i];
      put (vector->gradient, index, *sum);
    }
}

static void
read_token (struct delta *delta)
{
  struct memory *memory = (struct memory *)delta;
  const seqmix_delta_scan_args *args = memory->args;
  const struct delta_token *token = &delta->token;
  read_shared (memory, &memory->q, token->q);
  read_shared (memory, &memory->k, token->k);
  get_row (delta, token->v, &args->v, delta->V);
  get_row (delta, token->log_decay, &args->log_decay, delta->K);
  if (smx_present (&args->kappa))
    get_row (delta, token->kappa, &args->kappa, delta->K);
  else
    for (int64_t i = 0; i < delta->K; i++)
      token->kappa[i] = get (&args->beta, here (delta, 0)) * token->k[i];
}

static void
read_backward (struct delta *delta)
{
  const struct memory *memory = (struct memory *)delta;
  const seqmix_delta_scan_args *args = memory->args, *grads = memory->grads;
  const struct delta_token *token = &delta->token, *d = &delta->d;
  int64_t K = delta->K;
  if (smx_present (&args->kappa))
    put_row (delta, &grads->kappa, d->kappa, K);
  else
    {
      put (&grads->beta, here (delta, 0), dot (d->kappa, token->k, K));
      for (int64_t i = 0; i < K; i++)
        d->k[i] += d->kappa[i] * get (&args->beta, here (delta, 0));
    }
  int64_t decays = args->log_decay.rank == 4 ? K : 1;
  for (int64_t i = decays; i < K; i++)
    d->log_decay[0] += d->log_decay[i];
  put_row (delta, &grads->log_decay, d->log_decay, decays);
  put_row (delta, &grads->v, d->v, delta->V);
  read_shared_backward (memory, &memory->q, token->q, d->q);
  read_shared_backward (memory, &memory->k, token->k, d->k);
}

static struct delta_tensors
tensors_of (const seqmix_delta_scan_args *args)
{
  return (struct delta_tensors){ .output = &args->y,
                                 .state_in = &args->state_in,
                                 .state_out = &args->state_out };
}

void
smx_oracle_delta_scan (struct smx_call *call)
{
  static const struct delta_operator op = { .has_memory = true,
                                            .read = read_token,
                                            .read_backward = read_backward };
  const struct smx_sizes *sizes = &call->sizes;
  const seqmix_delta_scan_args *args = call->args, *grads = call->grads;
  struct memory memory = {
    .delta = { .op = &op,
               .args = tensors_of (args),
               .scale = smx_query_scale (args->scale, sizes),
               .least_log_decay = -INFINITY },
    .args = args,
    .grads = grads,
    .T = sizes->T,
    .group_size = sizes->H / sizes->G,
    .q.input = &args->q,
    .k.input = &args->k,
  };
  if (grads)
    {
      memory.delta.grads = tensors_of (grads);
      memory.q.gradient = &grads->q;
      memory.k.gradient = &grads->k;
      memory.q.sums = take_zeros (call, sizes->B * sizes->T, sizes->K);
      memory.k.sums = take_zeros (call, sizes->B * sizes->T, sizes->K);
    }
  smx_oracle_delta (&memory.delta, call);
}
