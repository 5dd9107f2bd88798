/* The operators' public functions, which differ only in their table.  */

#include "core/context/context.h"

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

/* seqmix_NAME_init, seqmix_NAME and seqmix_NAME_backward.  */
#define ENTRY_POINTS(name, NAME)                                              \
  void seqmix_##name##_init (seqmix_##name##_args *args, size_t size)         \
  {                                                                           \
    init (&smx_##name##_operator, args, size);                                \
  }                                                                           \
                                                                              \
  seqmix_status seqmix_##name (seqmix_context *context,                       \
                               const seqmix_##name##_args *args)              \
  {                                                                           \
    return run (context, &smx_##name##_operator, args, NULL, false);          \
  }                                                                           \
                                                                              \
  seqmix_status seqmix_##name##_backward (seqmix_context *context,            \
                                          const seqmix_##name##_args *args,   \
                                          const seqmix_##name##_args *grads)  \
  {                                                                           \
    return run (context, &smx_##name##_operator, args, grads, true);          \
  }

SMX_PUBLIC_OPERATORS (ENTRY_POINTS)

seqmix_status
smx_find_named (seqmix_context *context, const char *name,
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
  SMX_TRY (smx_find_named (context, name, &op));
  return run (context, op, args, grads, false);
}

seqmix_status
seqmix_workspace_size (seqmix_context *context, const char *name,
                       const void *args, const void *grads, int64_t *bytes)
{
  const struct smx_operator *op;
  fenv_t callers;
  SMX_TRY (smx_find_named (context, name, &op));
  SMX_TRY (smx_enter (context, op->name, &callers));
  return smx_leave (context, &callers,
                    bytes ? smx_measure (context, op, args, grads, bytes)
                          : SMX_REFUSE (context, "bytes is null"));
}
