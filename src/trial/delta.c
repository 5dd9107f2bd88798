/* The parts of the delta family's recipes that tie one tensor to another.  */

#include <stdlib.h>

#include "internal.h"

static bool
has (const struct trial_problem *problem, const char *field)
{
  return problem->tensors[trial_index (problem->op, field)].present;
}

/* A tensor that is added comes with its gradient.  */
static void
set_presence (struct trial_problem *problem, const char *field, bool present)
{
  int row = trial_index (problem->op, field);
  if (problem->tensors[row].present != present)
    problem->tensors[row].present = problem->gradients[row].present = present;
}

void
trial_settle_delta_scan (struct trial_problem *problem)
{
  set_presence (problem, "beta", !has (problem, "kappa"));
  /* It could not follow the keys.  */
  struct trial_choice *kappa
      = &problem->tensors[trial_index (problem->op, "kappa")];
  if (kappa->layout == TRIAL_BROADCAST)
    kappa->layout = TRIAL_DENSE;
}

void
trial_settle_kdn_scan (struct trial_problem *problem)
{
  const seqmix_kdn_scan_args *args = (const void *)&problem->attributes;
  if (!has (problem, "variance_in") || args->zero_is_new)
    set_presence (problem, "precision", true);
}

/* KAPPA *= K, as the memory sees it, for one token and head.  */
static void
weigh_key (double *kappa, const double *k, int64_t K, double qk_norm_eps)
{
  double square = qk_norm_eps;
  for (int64_t i = 0; i < K; i++)
    square += k[i] * k[i];
  for (int64_t i = 0; i < K; i++)
    kappa[i] *= qk_norm_eps > 0 ? k[i] / sqrt (square) : k[i];
}

static seqmix_tensor
host_twin (const double *values, const seqmix_tensor *tensor)
{
  return seqmix_host_tensor (values, SEQMIX_F64, tensor->rank, tensor->shape);
}

bool
trial_align_kappa (struct trial *trial)
{
  const seqmix_delta_scan_args *args = (const void *)&trial->args;
  const struct smx_sizes *sizes = &trial->problem.sizes;
  if (!smx_present (&args->kappa) || smx_elements (&args->kappa) == 0)
    return true;
  seqmix_context *context = trial->context;
  int64_t key_count = smx_elements (&args->k);
  double *keys = calloc ((size_t)(key_count + smx_elements (&args->kappa)),
                         sizeof *keys);
  if (!keys)
    return trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
  double *gains = keys + key_count;
  seqmix_tensor k = host_twin (keys, &args->k);
  seqmix_tensor kappa = host_twin (gains, &args->kappa);
  seqmix_status status = seqmix_copy (context, &k, &args->k);
  if (status == SEQMIX_OK)
    status = seqmix_copy (context, &kappa, &args->kappa);
  if (status == SEQMIX_OK)
    {
      int64_t K = sizes->K, group_size = sizes->H / sizes->G;
      for (int64_t row = 0; row < sizes->B * sizes->T * sizes->H; row++)
        weigh_key (gains + row * K, keys + row / group_size * K, K,
                   args->qk_norm_eps);
      status = seqmix_copy (context, &args->kappa, &kappa);
    }
  free (keys);
  return trial_succeeds (trial, context, status);
}
