/* Between the caller's tensors and the rows that a pass works on.  */

#include "layers/staging.h"

#include "layers/arguments.h"
#include "layers/ends.h"

/* Whether GEMM can take the [B,T,C] tensor where it lies, as *ROWS.  The
   products choose their kernels by its layout, which for one row differs from
   that of a batch.  */
static bool
lies_as_rows (const struct smx_pass *pass, const seqmix_tensor *tensor,
              seqmix_tensor *rows)
{
  if (pass->copies_all || smx_needs_staging (pass->context, tensor)
      || (pass->context->device->options.batch_invariant && !pass->taped))
    return false;
  int64_t B = tensor->shape[0], T = tensor->shape[1], C = tensor->shape[2];
  int64_t down = B * T == 1 ? C : tensor->strides[T == 1 ? 0 : 1];
  int64_t across = C == 1 ? 1 : tensor->strides[2];
  if (B > 1 && tensor->strides[0] != T * down)
    return false;
  *rows = smx_dense (tensor->handle, tensor->memory, tensor->dtype, 2,
                     (int64_t[]){ B * T, C });
  rows->offset = tensor->offset;
  rows->strides[0] = down;
  rows->strides[1] = across;
  return (across == 1 && down >= C && down <= INT32_MAX)
         || (down == 1 && across >= B * T && across <= INT32_MAX);
}

struct smx_staged
smx_stage_rows (struct smx_pass *pass, const struct smx_batch *batch,
                const seqmix_tensor *tensor, int dtype, int64_t columns)
{
  struct smx_staged staged = { 0 };
  if (smx_present (tensor) && tensor->dtype == dtype
      && lies_as_rows (pass, tensor, &staged.rows))
    return staged;
  staged.rows = smx_take_matrix (&pass->temporary, dtype, batch->B * batch->T,
                                 columns);
  staged.copy = smx_tokens_of (batch, staged.rows);
  return staged;
}

seqmix_status
smx_copy_in (struct smx_pass *pass, struct smx_staged staged,
             const seqmix_tensor *from)
{
  return smx_present (&staged.copy) ? smx_pass_copy (pass, staged.copy, *from)
                                    : SEQMIX_OK;
}

seqmix_status
smx_copy_out (struct smx_pass *pass, struct smx_staged staged,
              const seqmix_tensor *to)
{
  if (smx_present (&staged.copy))
    SMX_TRY (smx_pass_copy (pass, *to, staged.copy));
  /* The caller's output may be another module's parameter.  */
  return pass->phase == SMX_RUNNING ? smx_note_write (pass->context, to)
                                    : SEQMIX_OK;
}

seqmix_status
smx_stage_indices (struct smx_pass *pass, seqmix_tensor *indices)
{
  seqmix_tensor given = *indices;
  bool is_far = smx_needs_staging (pass->context, &given);
  if (!is_far && !(pass->copies_all && smx_present (&given)))
    return SEQMIX_OK;
  *indices
      = smx_take_dense (&pass->temporary, is_far ? SEQMIX_I64 : given.dtype,
                        given.rank, given.shape);
  if (!is_far)
    return smx_pass_copy (pass, *indices, given);
  return pass->phase == SMX_RUNNING
             ? smx_send_indices (pass->context, indices, &given)
             : smx_prepare_sending (pass->context, smx_elements (&given));
}

struct smx_states
smx_take_states (const struct smx_pass *pass, struct smx_region *region,
                 int64_t count)
{
  const struct smx_table *table = &pass->plan->states;
  int64_t lengths[]
      = { count * table->elements, count * table->narrow_elements };
  struct smx_states states = { .capacity = count, .count = count };
  seqmix_dtype dtype = pass->plan->wide;
  if (smx_product (smx_max (lengths[0], lengths[1]), smx_dtype_size (dtype))
      <= region->scratch.buffer_bytes)
    {
      states.values.first = smx_take_dense (region, dtype, 1, &lengths[0]);
      states.matrices.first = smx_take_dense (region, dtype, 1, &lengths[1]);
      return states;
    }
  states.scattered = table->entries;
  states.from = region->scratch;
  for (int64_t i = 0; i < table->count; i++)
    states.matrices.first = smx_take_dense (
        region, dtype, 2,
        (int64_t[]){ count, smx_entry_elements (&table->entries[i]) });
  return states;
}

/* A tape starts with copies of device offsets, dropout's counters, the
   incoming states and x, which the caller may change before backward.  */
struct smx_staged
smx_take_taped_inputs (struct smx_pass *pass, bool has_state)
{
  const struct smx_plan *plan = pass->plan;
  struct smx_batch *batch = &pass->batch;
  if (smx_present (&batch->offsets) && batch->offsets.memory != SEQMIX_HOST)
    batch->offsets = smx_take_dense (&pass->kept, batch->offsets.dtype, 1,
                                     (int64_t[]){ batch->S + 1 });
  seqmix_tensor *counters = &batch->dropout.counters;
  if (smx_present (counters))
    *counters
        = smx_take_dense (&pass->kept, counters->dtype, 2, counters->shape);
  if (has_state)
    pass->state_in = smx_take_states (pass, &pass->kept, batch->S);
  seqmix_tensor x = smx_takes_tokens (plan)
                        ? smx_take_dense (&pass->kept, batch->x_dtype, 2,
                                          (int64_t[]){ batch->B, batch->T })
                        : smx_take_rows (pass, &pass->kept, smx_x_dtype (plan),
                                         smx_inputs_of (plan));
  return (struct smx_staged){ x, smx_takes_tokens (plan)
                                     ? x
                                     : smx_tokens (pass, x) };
}
