/* Which kernels a trial should run on, and the check that it did.  */

#include "trials.h"

/* The kernels need sm_80, and the oldest that CUDA serves is sm_75.  */
bool
has_tensor_path (const seqmix_device_info *device)
{
  return strncmp (device->name, "cuda", 4) == 0
         && !strstr (device->description, "(sm_7");
}

static bool
is_tiled_mimo (const struct trial_problem *problem, bool backward)
{
  const struct smx_sizes *sizes = &problem->sizes;
  for (size_t row = 0; backward && row < problem->op->tensor_count; row++)
    {
      const char *field = problem->op->tensors[row].field;
      bool enters = strstr (field, "_in"), leaves = strstr (field, "_out");
      bool is_norm = strcmp (field, "norm_weight") == 0;
      if (((enters || is_norm) && problem->tensors[row].present)
          || ((enters || leaves) && problem->gradients[row].present))
        return false;
    }
  return problem->dtype == SEQMIX_BF16 && sizes->M <= 4 && sizes->R <= 32
         && sizes->P <= 64 && sizes->N <= 128 && sizes->N % 16 == 0
         && sizes->P * sizes->N >= 256;
}

bool
has_lone_rate (const struct trial_problem *problem)
{
  return problem->dtype == SEQMIX_BF16 && problem->sizes.H == 1
         && problem->tensors[trial_index (problem->op, "a_log")].present;
}

/* Whether the sizes of a head suit the tensor-core kernels.  */
static bool
is_tiled (const struct trial_problem *problem, bool backward)
{
  const struct smx_sizes *sizes = &problem->sizes;
  if (problem->op->id == SMX_MIMO_SCAN)
    return is_tiled_mimo (problem, backward);
  if (has_delta_rule (problem->op))
    return !(backward && has_lone_rate (problem)) && sizes->K <= 256
           && sizes->K * sizes->V >= 256;
  return sizes->N <= 256 && sizes->P * sizes->N >= 256;
}

/* Whether the kernels' shared memory is certain to fit.  */
static bool
has_room (const seqmix_device_info *device,
          const struct trial_problem *problem)
{
  bool is_large = problem->op->id == SMX_MIMO_SCAN
                  || (has_delta_rule (problem->op) && problem->sizes.K > 128);
  return !is_large || strstr (device->description, "(sm_90")
         || strstr (device->description, "(sm_100");
}

bool
has_mma (const seqmix_device_info *device)
{
  return has_tensor_path (device) || strstr (device->description, "), with ");
}

bool
scans_on_mma (const seqmix_device_info *device, seqmix_dtype dtype)
{
  if (has_tensor_path (device))
    return dtype == SEQMIX_F32;
  if (!has_mma (device) || strstr (device->description, "for products only"))
    return false;
  return smx_is_16_bit (dtype)
         || (dtype == SEQMIX_F32 && strstr (device->description, "mma.sync"));
}

/* Whether the steps of every device take these sizes.  */
static bool
fits_every_step (const struct trial_problem *problem)
{
  const struct smx_sizes *sizes = &problem->sizes;
  if (sizes->T > 1 && sizes->B * smx_max (sizes->H, sizes->C) > 256)
    return false;
  if (has_delta_rule (problem->op))
    return sizes->T == 1 || smx_max (sizes->K, sizes->V) <= 64;
  if (problem->op->id == SMX_MAMBA1_SCAN)
    return sizes->T == 1 || sizes->N <= 16;
  if (problem->op->id == SMX_MIMO_SCAN)
    return sizes->M <= 4 && sizes->N <= 32 && sizes->P <= 32;
  return sizes->T == 1 ? sizes->N <= 128 : sizes->N <= 32 && sizes->P <= 128;
}

static bool
may_be_step (const struct trial *trial)
{
  const struct smx_operator *op = trial->problem.op;
  bool has_state = false;
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      const seqmix_tensor *tensor
          = smx_tensor_in (&trial->args, &op->tensors[i]);
      has_state |= op->tensors[i].role == SMX_STATE_IN && smx_present (tensor)
                   && smx_elements (tensor) > 0;
    }
  return !trial->offsets && trial->problem.sizes.T <= (has_state ? 8 : 1);
}

/* Null where the manual promises none.  */
static const char *
meant_path (const struct trial *trial, bool backward)
{
  const struct trial_problem *problem = &trial->problem;
  const struct smx_sizes *sizes = &problem->sizes;
  seqmix_device_info device = device_of (trial->context);
  if (smx_elements (smx_tensor_in (&trial->args, problem->op->tensors)) == 0)
    return "empty";
  if (is_oracle (&device))
    return "oracle";
  bool is_mamba1 = problem->op->id == SMX_MAMBA1_SCAN;
  if (!is_scan (problem->op) && !is_mamba1)
    return NULL;
  if (!backward && may_be_step (trial))
    {
      bool is_promised = fits_every_step (problem);
      if (strcmp (device.name, "cpu") == 0)
        is_promised = sizes->T == 1 || (sizes->T == 2 && is_promised);
      return is_promised ? "step" : NULL;
    }
  /* plugins/mma.c tests which calls take those.  */
  if (!is_mamba1 && scans_on_mma (&device, problem->dtype))
    return NULL;
  if (is_mamba1 || !is_tiled (problem, backward)
      || !smx_is_16_bit (problem->dtype) || !has_tensor_path (&device))
    return "chunked";
  return has_room (&device, problem) ? "tensor-core" : NULL;
}

bool
took_step (const struct trial *trial)
{
  return may_be_step (trial) && trial->forward_path
         && strcmp (trial->forward_path, "step") == 0;
}

static bool
took_meant_path (const struct trial *trial, bool backward)
{
  const char *meant = meant_path (trial, backward);
  const char *taken = backward ? trial->backward_path : trial->forward_path;
  if (taken && (!meant || strcmp (meant, taken) == 0))
    return true;
  tap_note ("%s took the path %s, not %s", backward ? "backward" : "forward",
            taken ? taken : "(null)", meant ? meant : "any");
  return false;
}

bool
check_trial (struct trial *trial)
{
  return trial_check (trial) && took_meant_path (trial, false)
         && (!trial->problem.backward || took_meant_path (trial, true));
}
