/* Checks a module's forward or backward call, before anything is written.  */

#include "layers/arguments.h"

#include <inttypes.h>

struct names
{
  const char *args, *x, *y, *state_in, *state_out;
};

static const struct names forward_names
    = { "args", "x", "y", "state_in", "state_out" };
static const struct names backward_names
    = { "grads", "the gradient of x", "the gradient of y",
        "the gradient of state_in", "the gradient of state_out" };

void
seqmix_module_args_init (seqmix_module_args *args, size_t size)
{
  static const seqmix_module_args defaults;
  smx_export_struct (args, size, &defaults, sizeof defaults);
}

static seqmix_status
import_args (seqmix_context *context, const char *name,
             const seqmix_module_args *callers, seqmix_module_args *ours)
{
  seqmix_module_args_init (ours, sizeof *ours);
  SMX_TRY (smx_import_struct (context, name, ours, sizeof *ours, callers));
  size_t size = (size_t)callers->size;
  if (size < offsetof (seqmix_module_args, state_in)
      && (size - offsetof (seqmix_module_args, x)) % sizeof (seqmix_tensor))
    return SMX_REFUSE (context, "the size of %s ends inside a tensor", name);
  return SEQMIX_OK;
}

/* TENSOR must be [B,T,COLUMNS], unless it is absent.  */
static seqmix_status
check_rows (seqmix_context *context, const struct smx_request *request,
            const char *name, const seqmix_tensor *tensor, int64_t columns,
            bool written)
{
  const struct smx_plan *plan = request->module->held.plan;
  seqmix_dtype dtype = (seqmix_dtype)plan->layer.dtype;
  if (!smx_present (tensor))
    return request->backward ? SEQMIX_OK
                             : SMX_REFUSE (context, "%s is required", name);
  SMX_TRY (smx_check_tensor (context, name, tensor, written));
  if (tensor->dtype != (int)dtype)
    return SMX_REFUSE (context, "%s is %s, but the module is %s", name,
                       seqmix_dtype_name (tensor->dtype),
                       seqmix_dtype_name (dtype));
  struct smx_shape_text found = smx_shape_text (tensor->rank, tensor->shape);
  if (tensor->rank != 3 || tensor->shape[2] != columns)
    return SMX_REFUSE (context,
                       "%s has shape %s, but must be [B,T,%" PRId64 "]", name,
                       found.text, columns);
  if (tensor->shape[0] != request->batch.B
      || tensor->shape[1] != request->batch.T)
    return SMX_REFUSE (
        context, "%s has shape %s, but x has B = %" PRId64 " and T = %" PRId64,
        name, found.text, request->batch.B, request->batch.T);
  if (smx_elements (tensor) > 0 && smx_needs_staging (context, tensor))
    return smx_prepare_transfer (context, name, tensor, plan->dtype);
  return SEQMIX_OK;
}

/* The x of a model of tokens.  */
static seqmix_status
check_tokens (seqmix_context *context, const struct smx_request *request)
{
  const seqmix_tensor *x = &request->args.x;
  if (request->backward)
    return smx_present (x)
               ? SMX_REFUSE (context, "x is tokens, which have no gradient")
               : SEQMIX_OK;
  if (!smx_present (x))
    return SMX_REFUSE (context, "x is required");
  SMX_TRY (smx_check_tensor (context, "x", x, false));
  SMX_TRY (smx_check_index_type (context, "x", x));
  if (x->rank != 2)
    return SMX_REFUSE (context, "x has shape %s, but must be tokens, [B,T]",
                       smx_shape_text (x->rank, x->shape).text);
  char problem[200];
  if (!smx_indices_fit ("x", x, request->module->held.plan->model.vocabulary,
                        NULL, problem, sizeof problem))
    return SMX_REFUSE (context, "%s", problem);
  if (smx_elements (x) > 0 && smx_needs_staging (context, x))
    return smx_prepare_transfer (context, "x", x, x->dtype);
  return SEQMIX_OK;
}

/* What the call writes may overlap nothing else that it uses.  A module's own
   buffers are apart, but the caller can have views of them.  */
static seqmix_status
check_overlaps (seqmix_context *context, const struct smx_request *request,
                const struct names *names)
{
  const seqmix_module_args *args = &request->args;
  bool backward = request->backward;
  const seqmix_tensor none = { 0 };
  const struct
  {
    const char *name;
    seqmix_tensor tensor;
    bool written;
  } used[] = {
    { names->x, args->x, backward },
    { names->y, args->y, !backward },
    { "offsets", request->batch.offsets, false },
    { names->state_in, smx_values_of (args->state_in), backward },
    { names->state_out, smx_values_of (args->state_out), !backward },
    { "the parameters", request->module->parameters, false },
    { "the parameters", request->module->matrices, false },
    { "the parameters' gradients",
      backward ? request->module->gradients : none, true },
  };
  enum
  {
    CALLERS_VIEWS = 3
  };
  for (size_t i = 0; i < CALLERS_VIEWS; i++)
    for (size_t j = i + 1; j < SMX_COUNT_OF (used); j++)
      if ((used[i].written || used[j].written)
          && smx_overlap (&used[i].tensor, &used[j].tensor))
        return SMX_REFUSE (context, "%s is written, but overlaps %s",
                           used[used[i].written ? i : j].name,
                           used[used[i].written ? j : i].name);
  return SEQMIX_OK;
}

seqmix_status
smx_check_request (seqmix_context *context, const seqmix_module_args *args,
                   struct smx_request *request)
{
  bool backward = request->backward;
  const struct names *names = backward ? &backward_names : &forward_names;
  const seqmix_module *module = request->module;
  seqmix_module_args *ours = &request->args;
  struct smx_batch *batch = &request->batch;
  SMX_TRY (smx_check_module (context, module));
  SMX_TRY (import_args (context, names->args, args, ours));
  if (backward || request->tape)
    SMX_TRY (smx_check_trainable (context, module));
  if (backward)
    SMX_TRY (smx_check_recording (context, request->tape, module));
  else if (request->tape)
    SMX_TRY (smx_check_tape (context, request->tape));
  *batch = backward ? request->tape->batch
                    : (struct smx_batch){ .B = ours->x.shape[0],
                                          .T = ours->x.shape[1],
                                          .x_dtype = ours->x.dtype,
                                          .offsets = ours->offsets };
  request->has_state
      = backward ? request->tape->has_state : ours->state_in != NULL;

  const struct smx_plan *plan = module->held.plan;
  SMX_TRY (smx_takes_tokens (plan)
               ? check_tokens (context, request)
               : check_rows (context, request, names->x, &ours->x,
                             smx_inputs_of (plan), backward));
  SMX_TRY (check_rows (context, request, names->y, &ours->y,
                       smx_outputs_of (plan), !backward));
  if (!backward)
    SMX_TRY (smx_check_offsets (context, &batch->offsets, batch->B, batch->T,
                                &batch->S));
  SMX_TRY (smx_check_state (context, names->state_in, ours->state_in, module,
                            batch->S));
  SMX_TRY (smx_check_state (context, names->state_out, ours->state_out, module,
                            batch->S));
  return check_overlaps (context, request, names);
}
