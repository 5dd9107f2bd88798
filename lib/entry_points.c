/* The operators' public functions, which differ only in their table.  */

#include "context.h"

static void
init (const struct smx_operator *op, void *args, size_t size)
{
  struct smx_args defaults;
  smx_default_args (op, &defaults);
  smx_export_struct (args, size, &defaults, op->args_size);
}

static seqmix_status
run (seqmix_context *context, const struct smx_operator *op, const void *args,
     const void *grads, bool backward)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, op->name, &callers));
  return smx_leave (context, &callers,
                    backward && !grads ? SMX_REFUSE (context, "grads is null")
                                       : smx_run (context, op, args, grads));
}

void
seqmix_conv_init (seqmix_conv_args *args, size_t size)
{
  init (&smx_conv_operator, args, size);
}

seqmix_status
seqmix_conv (seqmix_context *context, const seqmix_conv_args *args)
{
  return run (context, &smx_conv_operator, args, NULL, false);
}

seqmix_status
seqmix_conv_backward (seqmix_context *context, const seqmix_conv_args *args,
                      const seqmix_conv_args *grads)
{
  return run (context, &smx_conv_operator, args, grads, true);
}

void
seqmix_gated_norm_init (seqmix_gated_norm_args *args, size_t size)
{
  init (&smx_gated_norm_operator, args, size);
}

seqmix_status
seqmix_gated_norm (seqmix_context *context, const seqmix_gated_norm_args *args)
{
  return run (context, &smx_gated_norm_operator, args, NULL, false);
}

seqmix_status
seqmix_gated_norm_backward (seqmix_context *context,
                            const seqmix_gated_norm_args *args,
                            const seqmix_gated_norm_args *grads)
{
  return run (context, &smx_gated_norm_operator, args, grads, true);
}

void
seqmix_rotary_init (seqmix_rotary_args *args, size_t size)
{
  init (&smx_rotary_operator, args, size);
}

seqmix_status
seqmix_rotary (seqmix_context *context, const seqmix_rotary_args *args)
{
  return run (context, &smx_rotary_operator, args, NULL, false);
}

seqmix_status
seqmix_rotary_backward (seqmix_context *context,
                        const seqmix_rotary_args *args,
                        const seqmix_rotary_args *grads)
{
  return run (context, &smx_rotary_operator, args, grads, true);
}

void
seqmix_mamba2_scan_init (seqmix_mamba2_scan_args *args, size_t size)
{
  init (&smx_mamba2_scan_operator, args, size);
}

seqmix_status
seqmix_mamba2_scan (seqmix_context *context,
                    const seqmix_mamba2_scan_args *args)
{
  return run (context, &smx_mamba2_scan_operator, args, NULL, false);
}

seqmix_status
seqmix_mamba2_scan_backward (seqmix_context *context,
                             const seqmix_mamba2_scan_args *args,
                             const seqmix_mamba2_scan_args *grads)
{
  return run (context, &smx_mamba2_scan_operator, args, grads, true);
}

void
seqmix_mamba3_scan_init (seqmix_mamba3_scan_args *args, size_t size)
{
  init (&smx_mamba3_scan_operator, args, size);
}

seqmix_status
seqmix_mamba3_scan (seqmix_context *context,
                    const seqmix_mamba3_scan_args *args)
{
  return run (context, &smx_mamba3_scan_operator, args, NULL, false);
}

seqmix_status
seqmix_mamba3_scan_backward (seqmix_context *context,
                             const seqmix_mamba3_scan_args *args,
                             const seqmix_mamba3_scan_args *grads)
{
  return run (context, &smx_mamba3_scan_operator, args, grads, true);
}

void
seqmix_kalman_gain_init (seqmix_kalman_gain_args *args, size_t size)
{
  init (&smx_kalman_gain_operator, args, size);
}

seqmix_status
seqmix_kalman_gain (seqmix_context *context,
                    const seqmix_kalman_gain_args *args)
{
  return run (context, &smx_kalman_gain_operator, args, NULL, false);
}

seqmix_status
seqmix_kalman_gain_backward (seqmix_context *context,
                             const seqmix_kalman_gain_args *args,
                             const seqmix_kalman_gain_args *grads)
{
  return run (context, &smx_kalman_gain_operator, args, grads, true);
}

void
seqmix_delta_scan_init (seqmix_delta_scan_args *args, size_t size)
{
  init (&smx_delta_scan_operator, args, size);
}

seqmix_status
seqmix_delta_scan (seqmix_context *context, const seqmix_delta_scan_args *args)
{
  return run (context, &smx_delta_scan_operator, args, NULL, false);
}

seqmix_status
seqmix_delta_scan_backward (seqmix_context *context,
                            const seqmix_delta_scan_args *args,
                            const seqmix_delta_scan_args *grads)
{
  return run (context, &smx_delta_scan_operator, args, grads, true);
}

void
seqmix_kdn_scan_init (seqmix_kdn_scan_args *args, size_t size)
{
  init (&smx_kdn_scan_operator, args, size);
}

seqmix_status
seqmix_kdn_scan (seqmix_context *context, const seqmix_kdn_scan_args *args)
{
  return run (context, &smx_kdn_scan_operator, args, NULL, false);
}

seqmix_status
seqmix_kdn_scan_backward (seqmix_context *context,
                          const seqmix_kdn_scan_args *args,
                          const seqmix_kdn_scan_args *grads)
{
  return run (context, &smx_kdn_scan_operator, args, grads, true);
}

void
seqmix_squared_error_init (seqmix_squared_error_args *args, size_t size)
{
  init (&smx_squared_error_operator, args, size);
}

seqmix_status
seqmix_squared_error (seqmix_context *context,
                      const seqmix_squared_error_args *args)
{
  return run (context, &smx_squared_error_operator, args, NULL, false);
}

seqmix_status
seqmix_squared_error_backward (seqmix_context *context,
                               const seqmix_squared_error_args *args,
                               const seqmix_squared_error_args *grads)
{
  return run (context, &smx_squared_error_operator, args, grads, true);
}

void
seqmix_cross_entropy_init (seqmix_cross_entropy_args *args, size_t size)
{
  init (&smx_cross_entropy_operator, args, size);
}

seqmix_status
seqmix_cross_entropy (seqmix_context *context,
                      const seqmix_cross_entropy_args *args)
{
  return run (context, &smx_cross_entropy_operator, args, NULL, false);
}

seqmix_status
seqmix_cross_entropy_backward (seqmix_context *context,
                               const seqmix_cross_entropy_args *args,
                               const seqmix_cross_entropy_args *grads)
{
  return run (context, &smx_cross_entropy_operator, args, grads, true);
}

static seqmix_status
find (seqmix_context *context, const char *name,
      const struct smx_operator **op)
{
  if (!context)
    return SEQMIX_ERROR_ARGUMENT;
  if (!name)
    return SMX_REFUSE (context, "the operator's name is null");
  *op = smx_find_operator (name);
  return *op ? SEQMIX_OK
             : SMX_REFUSE (context, "there is no operator \"%.64s\"", name);
}

seqmix_status
seqmix_call (seqmix_context *context, const char *name, const void *args,
             const void *grads)
{
  const struct smx_operator *op;
  SMX_TRY (find (context, name, &op));
  return run (context, op, args, grads, false);
}

seqmix_status
seqmix_workspace_size (seqmix_context *context, const char *name,
                       const void *args, const void *grads, int64_t *bytes)
{
  const struct smx_operator *op;
  fenv_t callers;
  SMX_TRY (find (context, name, &op));
  SMX_TRY (smx_enter (context, op->name, &callers));
  return smx_leave (context, &callers,
                    bytes ? smx_measure (context, op, args, grads, bytes)
                          : SMX_REFUSE (context, "bytes is null"));
}
