/* AdamW, and the optimiser that holds its moments.  */

#include "layers/module.h"

static seqmix_status
allocate_flat (seqmix_context *context, const struct smx_plan *plan,
               struct smx_flat *flat)
{
  return smx_flat_allocate (context, &plan->parameters, SMX_WIDE_ENTRIES, 1,
                            plan->wide, flat);
}

void
seqmix_adamw_config_init (seqmix_adamw_config *config, size_t size)
{
  smx_adamw_args args;
  smx_default_args (&smx_adamw_operator, &args);
  seqmix_adamw_config defaults = { .learning_rate = args.learning_rate,
                                   .beta1 = args.beta1,
                                   .beta2 = args.beta2,
                                   .eps = args.eps,
                                   .weight_decay = args.weight_decay };
  smx_export_struct (config, size, &defaults, sizeof defaults);
}

seqmix_status
smx_optimizer_create (seqmix_context *context, const seqmix_module *module,
                      seqmix_optimizer **optimizer)
{
  if (!optimizer)
    return SMX_REFUSE (context, "optimizer is null");
  SMX_TRY (smx_check_module (context, module));
  SMX_TRY (smx_check_trainable (context, module));
  struct smx_plan *plan = module->held.plan;
  int64_t lineage;
  SMX_TRY (smx_lineage_of (context, module, &lineage));
  seqmix_optimizer *created
      = smx_object_create (context, plan, sizeof *created);
  if (!created)
    return SEQMIX_ERROR_MEMORY;
  created->lineage = lineage;
  seqmix_status status = allocate_flat (context, plan, &created->mean);
  if (status == SEQMIX_OK)
    status = allocate_flat (context, plan, &created->square);
  if (status == SEQMIX_OK)
    *optimizer = created;
  else
    seqmix_optimizer_destroy (created);
  return status;
}

seqmix_status
seqmix_optimizer_create (seqmix_context *context, const seqmix_module *module,
                         seqmix_optimizer **optimizer)
{
  fenv_t callers;
  if (optimizer)
    *optimizer = NULL;
  SMX_TRY (smx_enter (context, "optimizer_create", &callers));
  return smx_leave (context, &callers,
                    smx_optimizer_create (context, module, optimizer));
}

void
seqmix_optimizer_destroy (seqmix_optimizer *optimizer)
{
  if (!optimizer)
    return;
  struct smx_flat *arrays[] = { &optimizer->mean, &optimizer->square };
  smx_object_destroy (&optimizer->held, arrays, SMX_COUNT_OF (arrays));
}

int64_t
seqmix_optimizer_steps (const seqmix_optimizer *optimizer)
{
  return optimizer ? optimizer->steps : 0;
}

seqmix_status
smx_check_lone_optimizer (seqmix_context *context,
                          const seqmix_optimizer *optimizer)
{
  if (!optimizer)
    return SMX_REFUSE (context, "optimizer is null");
  return smx_check_device (context, "optimizer", &optimizer->held,
                           &optimizer->mean.first);
}

static seqmix_status
check_optimizer (seqmix_context *context, const seqmix_optimizer *optimizer,
                 const struct smx_plan *plan)
{
  SMX_TRY (smx_check_lone_optimizer (context, optimizer));
  const struct smx_plan *own = optimizer->held.plan;
  if (own->wide != plan->wide)
    return SMX_REFUSE (
        context, "optimizer is %s, but the module's parameters are %s",
        seqmix_dtype_name (own->wide), seqmix_dtype_name (plan->wide));
  return smx_check_fit (context, "optimizer", &own->parameters,
                        &plan->parameters);
}

/* The arrays are all cut alike, so RUN lies in one buffer of each.  */
static void
take_run (smx_adamw_args *args, const seqmix_module *module,
          const seqmix_optimizer *optimizer, struct smx_range run)
{
  int64_t count = run.end - run.start;
  args->parameter = smx_flat_view (&module->parameters, run.start, 1, &count);
  args->gradient = smx_flat_view (&module->gradients, run.start, 1, &count);
  args->mean = smx_flat_view (&optimizer->mean, run.start, 1, &count);
  args->square = smx_flat_view (&optimizer->square, run.start, 1, &count);
  args->decayed = smx_max (module->held.plan->decayed - run.start, 0);
}

static seqmix_status
adamw_step (seqmix_context *context, seqmix_module *module,
            seqmix_optimizer *optimizer, const seqmix_adamw_config *given)
{
  seqmix_adamw_config config;
  seqmix_adamw_config_init (&config, sizeof config);
  SMX_TRY (smx_check_module (context, module));
  SMX_TRY (check_optimizer (context, optimizer, module->held.plan));
  SMX_TRY (
      smx_import_struct (context, "config", &config, sizeof config, given));
  if (smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "a graph cannot capture it, as every launch would "
                     "repeat the bias correction of this step");
  SMX_TRY (smx_need_gradients (context, module));
  smx_adamw_args args = { .size = sizeof args,
                          .step = optimizer->steps + 1,
                          .learning_rate = config.learning_rate,
                          .beta1 = config.beta1,
                          .beta2 = config.beta2,
                          .eps = config.eps,
                          .weight_decay = config.weight_decay };
  take_run (&args, module, optimizer, (struct smx_range){ 0, 1 });
  /* A bad config is refused whatever the gradients are.  */
  int64_t workspace;
  SMX_TRY (
      smx_measure (context, &smx_adamw_operator, &args, NULL, &workspace));
  /* The moments hold squares, and one that overflowed would freeze its weight
   * for good.  */
  SMX_TRY (smx_accept_gradients (
      context, module, args.square.dtype == SEQMIX_F64 ? 0x1p511 : 0x1p63));
  SMX_TRY (smx_lineage_of (context, module, &optimizer->lineage));
  /* Like any write to the parameters, this renews the working copy.  */
  for (struct smx_range run = { 0 }; smx_next_trainable_run (module, &run);)
    {
      take_run (&args, module, optimizer, run);
      SMX_TRY (smx_run_quietly (context, &smx_adamw_operator, &args));
    }
  optimizer->steps++;
  return SEQMIX_OK;
}

seqmix_status
seqmix_adamw_step (seqmix_context *context, seqmix_module *module,
                   seqmix_optimizer *optimizer,
                   const seqmix_adamw_config *config)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "adamw_step", &callers));
  return smx_leave (context, &callers,
                    adamw_step (context, module, optimizer, config));
}
