/* Memory, views and operators for a pass through a module.  */

#include "layers/pass.h"

seqmix_tensor
smx_take_dense (struct smx_region *region, int dtype, int rank,
                const int64_t *shape)
{
  seqmix_tensor tensor = smx_take (&region->scratch, dtype, rank, shape);
  region->peak = smx_max (region->peak, region->scratch.used);
  return tensor;
}

seqmix_tensor
smx_take_matrix (struct smx_region *region, int dtype, int64_t rows,
                 int64_t columns)
{
  int64_t padded[] = { rows, smx_round_up (columns, SMX_ROW_GRAIN) };
  return smx_slice (smx_take_dense (region, dtype, 2, padded), 1, 0, columns);
}

seqmix_tensor
smx_take_rows (const struct smx_pass *pass, struct smx_region *region,
               int dtype, int64_t columns)
{
  return smx_take_matrix (region, dtype, pass->batch.B * pass->batch.T,
                          columns);
}

seqmix_tensor
smx_take_or_reuse (const struct smx_pass *pass, struct smx_region *region,
                   seqmix_tensor spare)
{
  return region == &pass->kept
             ? smx_take_rows (pass, region, spare.dtype, spare.shape[1])
             : spare;
}

seqmix_tensor
smx_columns (const struct smx_pass *pass, seqmix_tensor rows, int64_t first,
             int64_t count)
{
  return smx_tokens (pass, smx_slice (rows, 1, first, count));
}

seqmix_tensor
smx_tokens (const struct smx_pass *pass, seqmix_tensor rows)
{
  return smx_tokens_of (&pass->batch, rows);
}

seqmix_tensor
smx_tokens_of (const struct smx_batch *batch, seqmix_tensor rows)
{
  seqmix_tensor tokens = rows;
  tokens.rank = 3;
  tokens.shape[0] = batch->B;
  tokens.shape[1] = batch->T;
  tokens.shape[2] = rows.shape[1];
  tokens.strides[0] = smx_product (batch->T, rows.strides[0]);
  tokens.strides[1] = rows.strides[0];
  tokens.strides[2] = rows.strides[1];
  return tokens;
}

seqmix_tensor
smx_heads (const struct smx_pass *pass, seqmix_tensor rows, int64_t first,
           int64_t heads, int64_t size)
{
  return smx_split_last (smx_columns (pass, rows, first, heads * size), heads);
}

seqmix_tensor
smx_split_last (seqmix_tensor tensor, int64_t parts)
{
  if (!smx_present (&tensor))
    return tensor;
  int last = tensor.rank++ - 1;
  tensor.shape[last + 1] = tensor.shape[last] / parts;
  tensor.strides[last + 1] = tensor.strides[last];
  tensor.shape[last] = parts;
  tensor.strides[last] *= tensor.shape[last + 1];
  return tensor;
}

seqmix_tensor
smx_drop_middle (seqmix_tensor tensor)
{
  if (!smx_present (&tensor))
    return tensor;
  tensor.rank = 2;
  tensor.shape[1] = tensor.shape[2];
  tensor.strides[1] = tensor.strides[2];
  return tensor;
}

seqmix_tensor
smx_ones (const struct smx_pass *pass, int64_t count)
{
  seqmix_tensor ones = pass->module->one;
  ones.rank = 1;
  ones.shape[0] = count;
  ones.strides[0] = 0;
  return ones;
}

seqmix_gated_norm_args
smx_norm_args (const struct smx_pass *pass, seqmix_tensor x,
               seqmix_tensor weight, seqmix_tensor y, int64_t groups)
{
  return (seqmix_gated_norm_args){ .size = sizeof (seqmix_gated_norm_args),
                                   .x = smx_tokens (pass, x),
                                   .weight = weight,
                                   .y = smx_tokens (pass, y),
                                   .groups = groups,
                                   .activation = SEQMIX_ACTIVATION_SILU,
                                   .eps = pass->plan->layer.eps };
}

seqmix_status
smx_pass_run (struct smx_pass *pass, const struct smx_operator *op,
              const void *args, const void *grads)
{
  if (pass->phase == SMX_RUNNING)
    {
      pass->has_run = true;
      return smx_run_for_layer (pass->context, op, args, grads, NULL);
    }
  int64_t bytes = 0;
  if (pass->phase == SMX_MEASURING)
    SMX_TRY (smx_run_for_layer (pass->context, op, args, grads, &bytes));
  pass->workspace = smx_max (pass->workspace, bytes);
  return SEQMIX_OK;
}

seqmix_status
smx_pass_copy (struct smx_pass *pass, seqmix_tensor to, seqmix_tensor from)
{
  seqmix_context *context = pass->context;
  if (pass->phase == SMX_RUNNING)
    return smx_copy (context, &to, &from);
  bool downloads = smx_needs_staging (context, &to);
  const seqmix_tensor *host = downloads ? &to : &from;
  const seqmix_tensor *own = downloads ? &from : &to;
  if (!smx_needs_staging (context, host) || smx_same_view (&to, &from))
    return SEQMIX_OK;
  /* Between the host and padded rows, a copy goes through the workspace.  */
  if (!smx_is_dense (own))
    pass->workspace = smx_max (pass->workspace, smx_bytes (own));
  return pass->phase == SMX_MEASURING
             ? smx_prepare_transfer (context, "a tensor", host, own->dtype)
             : SEQMIX_OK;
}

seqmix_status
smx_pass_add (struct smx_pass *pass, seqmix_tensor to, seqmix_tensor from)
{
  return pass->phase == SMX_RUNNING ? smx_add (pass->context, &to, &from)
                                    : SEQMIX_OK;
}

seqmix_status
smx_pass_move (struct smx_pass *pass, const struct smx_move *move)
{
  return pass->phase == SMX_RUNNING ? smx_move_rows (pass->context, move)
                                    : SEQMIX_OK;
}

seqmix_status
smx_narrow_rows (struct smx_pass *pass, seqmix_tensor *rows)
{
  seqmix_tensor wide = *rows;
  if (wide.dtype == (int)pass->plan->dtype)
    return SEQMIX_OK;
  *rows = smx_take_rows (pass, &pass->temporary, pass->plan->dtype,
                         wide.shape[1]);
  return smx_pass_copy (pass, *rows, wide);
}

seqmix_tensor
smx_value_of (const struct smx_pass *pass, const struct smx_entry *parameter)
{
  return smx_stored_view (pass->module, parameter);
}

seqmix_tensor
smx_gradient_of (const struct smx_pass *pass,
                 const struct smx_entry *parameter)
{
  return smx_parameter_view (&pass->module->gradients, parameter);
}

seqmix_tensor
smx_take_gradient (struct smx_pass *pass, const struct smx_entry *parameter)
{
  if (!smx_has_trainable (pass->module, parameter))
    return (seqmix_tensor){ 0 };
  return smx_take_dense (&pass->temporary, pass->plan->wide, parameter->rank,
                         parameter->shape);
}
