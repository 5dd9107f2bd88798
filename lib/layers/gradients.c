/* A module's gradients: their memory, their clipping, and whether they are
   finite.  */

#include "layers/module.h"

/* A module's scalars lie together, so that one download reads the first two.
   The norms of the trainable runs follow, if there are several.  */
enum scalar
{
  NORM,
  MARK, /* not zero once a norm has been found not finite */
  SCALARS
};

static seqmix_tensor
scalar_of (const seqmix_module *module, int64_t which)
{
  seqmix_tensor scalar = smx_run_of (&module->scalars, which, 1);
  scalar.rank = 0;
  return scalar;
}

seqmix_status
smx_need_gradients (seqmix_context *context, seqmix_module *module)
{
  if (smx_present (&module->scalars))
    return SEQMIX_OK;
  SMX_TRY (smx_check_trainable (context, module));
  const struct smx_plan *plan = module->held.plan;
  SMX_TRY (smx_flat_allocate (context, &plan->parameters, SMX_WIDE_ENTRIES, 1,
                              plan->wide, &module->gradients));
  int64_t count = SCALARS + plan->parameters.listed;
  seqmix_status status
      = smx_allocate (context, plan->wide, 1, &count, &module->scalars);
  if (status != SEQMIX_OK)
    smx_flat_free (context, &module->gradients);
  return status;
}

static seqmix_status
check_and_provide (seqmix_context *context, seqmix_module *module)
{
  SMX_TRY (smx_check_module (context, module));
  return smx_need_gradients (context, module);
}

static seqmix_status
find_gradient (seqmix_context *context, seqmix_module *module,
               const char *name, seqmix_tensor *view)
{
  SMX_TRY (check_and_provide (context, module));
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
  static const seqmix_tensor zeros;
  SMX_TRY (check_and_provide (context, module));
  for (int64_t i = 0; i <= module->gradients.cuts; i++)
    {
      seqmix_tensor buffer = smx_flat_part (&module->gradients, i).buffer;
      SMX_TRY (smx_copy (context, &buffer, &zeros));
    }
  return smx_copy (context, &module->scalars, &zeros);
}

seqmix_status
seqmix_module_zero_gradients (seqmix_context *context, seqmix_module *module)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_zero_gradients", &callers));
  return smx_leave (context, &callers, zero (context, module));
}

static seqmix_tensor
gradients_in (const seqmix_module *module, struct smx_range run)
{
  int64_t count = run.end - run.start;
  return smx_flat_view (&module->gradients, run.start, 1, &count);
}

/* Runs ARGS on the gradients that are not frozen.  Their norm is that of the
   runs' norms.  */
static seqmix_status
clip_runs (seqmix_context *context, const seqmix_module *module,
           smx_clip_args args)
{
  struct smx_range run = { 0 };
  if (!smx_next_trainable_run (module, &run))
    {
      /* The operator takes no empty gradient, so a zero stands for one.  */
      args.gradient = smx_run_of (&module->scalars, SCALARS, 1);
      SMX_TRY (smx_copy (context, &args.gradient, &(seqmix_tensor){ 0 }));
      return smx_run_quietly (context, &smx_clip_operator, &args);
    }
  struct smx_range each = run;
  if (smx_next_trainable_run (module, &each))
    {
      int64_t count = 0;
      for (each.end = 0; smx_next_trainable_run (module, &each); count++)
        SMX_TRY (smx_run_quietly (
            context, &smx_clip_operator,
            &(smx_clip_args){ .size = sizeof args,
                              .gradient = gradients_in (module, each),
                              .norm = scalar_of (module, SCALARS + count),
                              .measure_only = 1 }));
      args.measured = smx_run_of (&module->scalars, SCALARS, count);
    }
  do
    {
      args.gradient = gradients_in (module, run);
      SMX_TRY (smx_run_quietly (context, &smx_clip_operator, &args));
      args.norm = (seqmix_tensor){ 0 };
    }
  while (!args.measure_only && smx_next_trainable_run (module, &run));
  return SEQMIX_OK;
}

static seqmix_status
clip (seqmix_context *context, seqmix_module *module, double max_norm,
      const seqmix_tensor *norm)
{
  smx_clip_args args = { .size = sizeof args, .max_norm = max_norm };
  SMX_TRY (check_and_provide (context, module));
  args.not_finite = scalar_of (module, MARK);
  if (norm)
    args.norm = *norm;
  /* A call sees one run, and NORM may lie in another.  */
  if ((module->gradients.cuts > 0 || module->frozen)
      && smx_present (&args.norm))
    {
      SMX_TRY (smx_check_tensor (context, "norm", norm, true));
      if (smx_overlaps_flat (context, norm, &module->gradients))
        return SMX_REFUSE (context, "norm is written, but overlaps gradient");
    }
  return clip_runs (context, module, args);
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
  SMX_TRY (check_and_provide (context, module));
  args.norm = scalar_of (module, NORM);
  SMX_TRY (clip_runs (context, module, args));
  seqmix_tensor from = smx_run_of (&module->scalars, 0, SCALARS);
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
