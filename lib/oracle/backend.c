/* The oracle backend's entry in the list.  */

#include <stdio.h>

#include "backend/host.h"
#include "oracle/oracle.h"

static void
describe (int index, seqmix_device_info *info)
{
  (void)index;
  info->usable = 1;
  info->dtypes = SMX_FLOAT_DTYPES;
  snprintf (info->description, sizeof info->description,
            "the reference: token by token, in double precision");
}

#define ORACLE(name, NAME) smx_oracle_##name,
static void (*const operators[]) (struct smx_call *)
    = { SMX_OPERATORS (ORACLE) };

/* Puts zeros in f64 in place of the inputs' gradients in GRADS.  */
static void
take_sums (struct smx_call *call, void *grads)
{
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      seqmix_tensor *sum = smx_tensor_in (grads, &call->op->tensors[i]);
      if (call->op->tensors[i].role == SMX_INPUT && smx_present (sum))
        *sum = smx_dense (take_zeros (call, 1, smx_elements (sum)),
                          SEQMIX_HOST, SEQMIX_F64, sum->rank, sum->shape);
    }
}

static seqmix_status
run (struct smx_device *device, struct smx_call *call)
{
  const struct smx_operator *op = call->op;
  const void *grads = call->grads;
  struct smx_args sums;
  if (grads)
    {
      call->grads = memcpy (&sums, grads, op->args_size);
      take_sums (call, &sums);
    }
  operators[op->id](call);
  call->grads = grads;
  call->path = "oracle";
  for (size_t i = 0; grads && !call->measuring && i < op->tensor_count; i++)
    {
      const seqmix_tensor *to = smx_tensor_in (grads, &op->tensors[i]);
      if (op->tensors[i].role == SMX_INPUT && smx_present (to))
        smx_host_copy (device, to, smx_tensor_in (&sums, &op->tensors[i]),
                       false);
    }
  return SEQMIX_OK;
}

const struct smx_backend smx_oracle_backend = {
  .version = SMX_BACKEND_VERSION,
  .memory = SEQMIX_HOST,
  .device_size = sizeof (struct smx_device),
  .few_rows = 8,
  .count = smx_host_count,
  .describe = describe,
  .allocate = smx_host_allocate,
  .release = smx_host_release,
  .fill = smx_host_fill,
  .copy = smx_host_copy,
  .move_rows = smx_host_move_rows,
  .run = run,
};
