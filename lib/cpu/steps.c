/* The kernels' steps take one token.  A few tokens are so many of those, which
   find the states in the cache.  */

#include "cpu/steps.h"

#include "backend/pieces.h"

/* Larger states would be read from memory for each token.  */
static const int64_t most_cached_bytes = 8 << 20;

/* With more, one chunk is quicker.  */
static int64_t
most_tokens (const struct smx_operator *op)
{
  switch (op->id)
    {
    case SMX_MAMBA2_SCAN:
    case SMX_MAMBA3_SCAN:
      return SMX_MOST_STEP_TOKENS;
    case SMX_MIMO_SCAN:
    case SMX_DELTA_SCAN:
    case SMX_KDN_SCAN:
      return 4;
    case SMX_MAMBA1_SCAN:
      return 2;
    default:
      return 1;
    }
}

bool
smx_cpu_takes_step (struct smx_device *device, const struct smx_call *call)
{
  (void)device;
  if (call->sizes.T == 1)
    return true;
  if (call->sizes.T > most_tokens (call->op))
    return false;
  struct smx_call counted = *call;
  counted.scratch = smx_new_scratch (SEQMIX_HOST, SMX_TOO_MUCH);
  for (size_t i = 0; i < call->op->tensor_count; i++)
    if (call->op->tensors[i].role == SMX_STATE_IN)
      smx_take_for_row (&counted, &call->op->tensors[i]);
  return counted.scratch.used <= most_cached_bytes;
}

/* Every kernel finds its states through slot_of, and reads any type.  But
   between tokens a state must lie, unrounded, in its slot.  */
bool
smx_cpu_steps_in_place (struct smx_device *device, const struct smx_call *call,
                        bool has_snapshots)
{
  (void)device, (void)has_snapshots;
  for (size_t i = 0; call->sizes.T > 1 && i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      if (spec->role != SMX_STATE_OUT)
        continue;
      struct smx_call counted = *call;
      counted.scratch = smx_new_scratch (SEQMIX_HOST, SMX_TOO_MUCH);
      int needed = smx_take_for_row (&counted, spec).dtype;
      if (needed && smx_tensor_in (call->args, spec)->dtype != needed)
        return false;
    }
  return true;
}

static seqmix_status
copy_slot (struct smx_device *device, const struct smx_call *call, int64_t to,
           int64_t from)
{
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      const seqmix_tensor *pool = smx_tensor_in (call->args, spec);
      if (spec->role != SMX_STATE_OUT || !smx_present (pool))
        continue;
      seqmix_tensor target = smx_slice (*pool, 0, to, 1);
      seqmix_tensor source = smx_slice (*pool, 0, from, 1);
      SMX_TRY (smx_cpu_copy (device, &target, &source, false));
    }
  return SEQMIX_OK;
}

static seqmix_status
take_snapshots (struct smx_device *device, const struct smx_call *call,
                int64_t t)
{
  for (int64_t s = 0; s < call->sizes.S; s++)
    {
      int64_t own = smx_index_at (&call->indices, s, 0);
      int64_t marked = smx_index_at (&call->snapshots, s, t);
      if (own != SEQMIX_SKIP && marked != SEQMIX_SKIP)
        SMX_TRY (copy_slot (device, call, marked, own));
    }
  return SEQMIX_OK;
}

seqmix_status
smx_cpu_run_tokens (struct smx_device *device, struct smx_call *call,
                    smx_cpu_operator *kernel)
{
  const struct smx_operator *op = call->op;
  seqmix_tensor carried[SMX_MAX_TENSORS];
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_STATE_OUT)
      {
        carried[i] = *smx_tensor_in (call->args, &op->tensors[i]);
        if (!smx_present (&carried[i]) && call->sizes.T > 1)
          carried[i] = smx_take_for_row (call, &op->tensors[i]);
      }
  struct smx_scratch most = call->scratch;
  for (int64_t t = 0; t < call->sizes.T; t++)
    {
      struct smx_args args;
      struct smx_call token = smx_piece_of (call, t, 1, &args);
      for (size_t i = 0; i < op->tensor_count; i++)
        if (op->tensors[i].role == SMX_STATE_OUT)
          {
            *smx_tensor_in (&args, &op->tensors[i]) = carried[i];
            if (t > 0)
              *smx_tensor_in (&args, smx_other_side (&op->tensors[i]))
                  = carried[i];
          }
      kernel (device, &token);
      call->path = token.path;
      most = token.scratch.used > most.used ? token.scratch : most;
      if (smx_present (&call->snapshots) && !call->measuring)
        SMX_TRY (take_snapshots (device, call, t));
    }
  call->scratch = most;
  return SEQMIX_OK;
}
