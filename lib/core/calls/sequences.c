/* Runs a call one sequence at a time, so that nothing about the others can
   choose a sequence's kernels or the order of its sums.  */

#include "core/calls/routes.h"

/* TO gets the part of FROM that is sequence S's.  */
static void
narrow (const struct smx_call *call, void *to, const void *from, int64_t s)
{
  const struct smx_operator *op = call->op;
  struct smx_sequence sequence = smx_sequence_of (call, s);
  memcpy (to, from, op->args_size);
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i];
      seqmix_tensor *tensor = smx_tensor_in (to, spec);
      bool is_ignored = from == call->args
                            ? call->grads && smx_is_output (spec)
                            : smx_is_shared (spec) || smx_is_placing (spec);
      if (spec->role == SMX_OFFSETS || is_ignored)
        *tensor = (seqmix_tensor){ 0 };
      else if (!smx_present (tensor) || smx_is_shared (spec)
               || (smx_is_state (spec) && call->sizes.L >= 0))
        continue;
      else if (smx_is_per_token (spec))
        *tensor = smx_slice (smx_slice (*tensor, 0, sequence.batch, 1), 1,
                             sequence.start, sequence.length);
      else
        *tensor = smx_slice (*tensor, 0, s, 1);
    }
}

/* The parameters' gradients are sums over the batch, so they take a call of
   their own.  */
static seqmix_status
sum_gradients (seqmix_context *context, const struct smx_call *call,
               int64_t *bytes)
{
  const struct smx_operator *op = call->op;
  struct smx_args args, grads;
  bool wanted = false;
  int64_t count = call->sizes.S + 1;
  memcpy (&args, call->args, op->args_size);
  memcpy (&grads, call->grads, op->args_size);
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      seqmix_tensor *tensor = smx_tensor_in (&grads, &op->tensors[i]);
      if (op->tensors[i].role == SMX_OFFSETS && call->offsets)
        *smx_tensor_in (&args, &op->tensors[i])
            = smx_dense (call->offsets, SEQMIX_HOST, SEQMIX_I64, 1, &count);
      if (smx_is_shared (&op->tensors[i]))
        wanted |= smx_present (tensor);
      else if (!smx_is_output (&op->tensors[i]))
        *tensor = (seqmix_tensor){ 0 };
    }
  return wanted ? smx_run_part (context, call, &args, &grads, bytes)
                : SEQMIX_OK;
}

static seqmix_status
run_all (seqmix_context *context, const struct smx_call *call, int64_t *most)
{
  int64_t bytes = 0, *measured = most ? &bytes : NULL;
  if (call->grads)
    SMX_TRY (sum_gradients (context, call, measured));
  for (int64_t s = 0; s < call->sizes.S; s++)
    {
      struct smx_args args, grads;
      if (most)
        *most = smx_max (*most, bytes);
      narrow (call, &args, call->args, s);
      if (call->grads)
        narrow (call, &grads, call->grads, s);
      SMX_TRY (smx_run_part (context, call, &args, call->grads ? &grads : NULL,
                             measured));
    }
  if (most)
    *most = smx_max (*most, bytes);
  return SEQMIX_OK;
}

seqmix_status
smx_run_each_sequence (seqmix_context *context, const struct smx_call *call,
                       int64_t *bytes)
{
  int64_t most = 0;
  SMX_TRY (run_all (context, call, &most));
  if (bytes)
    {
      *bytes = most;
      return SEQMIX_OK;
    }
  struct smx_scratch scratch = smx_counting_scratch (context->device);
  SMX_TRY (smx_arena_reserve (context, &context->workspace, most, &scratch));
  return run_all (context, call, NULL);
}
