/* A module's gradients: their memory, their clipping, and whether they are
   finite.  */

#include "layers/module.h"

/* Two scalars follow the gradients in their buffer, out of the caller's sight,
   so that one fill clears all and one download reads both.  */
enum scalar
{
  NORM,
  MARK, /* not zero once a norm has been found not finite */
  SCALARS
};

static seqmix_tensor
scalars_of (const seqmix_module *module)
{
  const seqmix_tensor *flat = &module->gradients;
  return smx_run_of (flat, flat->shape[0], SCALARS);
}

static seqmix_tensor
scalar_of (const seqmix_module *module, enum scalar which)
{
  seqmix_tensor scalar
      = smx_dense (module->gradients.handle, module->gradients.memory,
                   module->gradients.dtype, 0, NULL);
  scalar.offset = smx_slice (scalars_of (module), 0, which, 1).offset;
  return scalar;
}

seqmix_status
smx_need_gradients (seqmix_context *context, seqmix_module *module)
{
  if (smx_present (&module->gradients))
    return SEQMIX_OK;
  SMX_TRY (smx_check_trainable (context, module));
  const struct smx_plan *plan = module->held.plan;
  int64_t length = plan->parameters.elements + SCALARS;
  SMX_TRY (smx_allocate (context, plan->wide, 1, &length, &module->gradients));
  module->gradients.shape[0] -= SCALARS;
  return SEQMIX_OK;
}

static seqmix_status
find_gradient (seqmix_context *context, seqmix_module *module,
               const char *name, seqmix_tensor *view)
{
  SMX_TRY (smx_check_module (context, module));
  SMX_TRY (smx_need_gradients (context, module));
  return smx_named_view (context, module, &module->gradients, name, view);
}

seqmix_status
seqmix_module_gradient (seqmix_context *context, seqmix_module *module,
                        const char *name, seqmix_tensor *view)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_gradient", &callers));
  return smx_leave (context, &callers,
                    find_gradient (context, module, name, view));
}

static seqmix_status
zero (seqmix_context *context, seqmix_module *module)
{
  seqmix_tensor all;
  SMX_TRY (find_gradient (context, module, NULL, &all));
  all.shape[0] += SCALARS;
  return smx_copy (context, &all, &(seqmix_tensor){ 0 });
}

seqmix_status
seqmix_module_zero_gradients (seqmix_context *context, seqmix_module *module)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_zero_gradients", &callers));
  return smx_leave (context, &callers, zero (context, module));
}

static seqmix_status
clip (seqmix_context *context, seqmix_module *module, double max_norm,
      const seqmix_tensor *norm)
{
  smx_clip_args args = { .size = sizeof args, .max_norm = max_norm };
  SMX_TRY (find_gradient (context, module, NULL, &args.gradient));
  args.not_finite = scalar_of (module, MARK);
  if (norm)
    args.norm = *norm;
  return smx_run_quietly (context, &smx_clip_operator, &args);
}

seqmix_status
seqmix_module_clip_gradients (seqmix_context *context, seqmix_module *module,
                              double max_norm, const seqmix_tensor *norm)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_clip_gradients", &callers));
  return smx_leave (context, &callers, clip (context, module, max_norm, norm));
}

/* Waits for the device, and gives the scalars' VALUES.  */
static seqmix_status
measure (seqmix_context *context, seqmix_module *module,
         double values[SCALARS])
{
  if (smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "a graph cannot capture it, as it waits for the device");
  smx_clip_args args = { .size = sizeof args, .measure_only = 1 };
  SMX_TRY (find_gradient (context, module, NULL, &args.gradient));
  args.norm = scalar_of (module, NORM);
  SMX_TRY (smx_run_quietly (context, &smx_clip_operator, &args));
  seqmix_tensor from = scalars_of (module);
  seqmix_tensor to
      = smx_dense (values, SEQMIX_HOST, SEQMIX_F64, 1, from.shape);
  return smx_copy (context, &to, &from);
}

static seqmix_status
judge (seqmix_context *context, const double values[SCALARS], double largest)
{
  if (!isfinite (values[NORM]))
    return smx_fail (context, SEQMIX_ERROR_NOT_FINITE,
                     "the gradients are not finite");
  if (values[MARK] != 0)
    return smx_fail (
        context, SEQMIX_ERROR_NOT_FINITE,
        "the gradients were not finite when clipping zeroed them");
  if (values[NORM] > largest)
    return smx_fail (
        context, SEQMIX_ERROR_NOT_FINITE,
        "the gradients have the norm %.3g, so their squares could overflow",
        values[NORM]);
  return SEQMIX_OK;
}

seqmix_status
smx_accept_gradients (seqmix_context *context, seqmix_module *module,
                      double largest)
{
  double values[SCALARS] = { 0 };
  SMX_TRY (measure (context, module, values));
  seqmix_tensor mark = scalar_of (module, MARK);
  if (values[MARK] != 0)
    SMX_TRY (smx_copy (context, &mark, &(seqmix_tensor){ 0 }));
  return judge (context, values, largest);
}

seqmix_status
seqmix_module_check_gradients (seqmix_context *context, seqmix_module *module)
{
  fenv_t callers;
  double values[SCALARS] = { 0 };
  SMX_TRY (smx_enter (context, "module_check_gradients", &callers));
  seqmix_status status = measure (context, module, values);
  if (status == SEQMIX_OK)
    status = judge (context, values, INFINITY);
  return smx_leave (context, &callers, status);
}
