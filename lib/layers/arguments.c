/* Checks a module's forward or backward call, before anything is written.  */

#include "layers/arguments.h"

#include <inttypes.h>

#include "layers/ends.h"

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
  static const size_t tensors[]
      = { offsetof (seqmix_module_args, x),
          offsetof (seqmix_module_args, offsets),
          offsetof (seqmix_module_args, y),
          offsetof (seqmix_module_args, state_indices),
          offsetof (seqmix_module_args, snapshot_indices),
          offsetof (seqmix_module_args, dropout_counters) };
  size_t size = (size_t)callers->size;
  for (size_t i = 0; i < SMX_COUNT_OF (tensors); i++)
    if (size > tensors[i] && size < tensors[i] + sizeof (seqmix_tensor))
      return SMX_REFUSE (context, "the size of %s ends inside a tensor", name);
  if ((ours->last_only | ours->recompute) & ~1)
    return SMX_REFUSE (context, "%s is neither 0 nor 1",
                       ours->last_only & ~1 ? "last_only" : "recompute");
  return SEQMIX_OK;
}

static seqmix_status
check_capture (seqmix_context *context, const char *name,
               const seqmix_tensor *tensor)
{
  return smx_elements (tensor) > 0 && smx_needs_staging (context, tensor)
             ? smx_check_transfer (context, name)
             : SEQMIX_OK;
}

/* TENSOR is the request's x or y, and must be [B,T,COLUMNS] if it is there. */
static seqmix_status
check_rows (seqmix_context *context, const struct smx_request *request,
            const char *name, const seqmix_tensor *tensor, int64_t columns)
{
  const struct smx_plan *plan = request->module->held.plan;
  const struct smx_batch *batch = &request->batch;
  seqmix_dtype dtype = (seqmix_dtype)plan->layer.dtype;
  bool is_y = tensor == &request->args.y;
  if (!smx_present (tensor))
    return SEQMIX_OK;
  SMX_TRY (
      smx_check_tensor (context, name, tensor, is_y != request->backward));
  bool is_wide = (is_y || smx_prepares_inputs (plan)) && smx_is_16_bit (dtype)
                 && tensor->dtype == SEQMIX_F32;
  if (tensor->dtype != (int)dtype && !is_wide)
    return SMX_REFUSE (context, "%s is %s, but the module is %s", name,
                       seqmix_dtype_name (tensor->dtype),
                       seqmix_dtype_name (dtype));
  struct smx_shape_text found = smx_shape_text (tensor->rank, tensor->shape);
  if (is_y && request->args.last_only)
    {
      seqmix_tensor wanted
          = smx_dense (NULL, 0, dtype, 3, (int64_t[]){ batch->S, 1, columns });
      if (!smx_same_shape (tensor, &wanted))
        return SMX_REFUSE (
            context, "%s has shape %s, but with last_only must be %s", name,
            found.text, smx_shape_text (3, wanted.shape).text);
    }
  else if (tensor->rank != 3 || tensor->shape[2] != columns)
    return SMX_REFUSE (context,
                       "%s has shape %s, but must be [B,T,%" PRId64 "]", name,
                       found.text, columns);
  else if (tensor->shape[0] != batch->B || tensor->shape[1] != batch->T)
    return SMX_REFUSE (
        context, "%s has shape %s, but x has B = %" PRId64 " and T = %" PRId64,
        name, found.text, batch->B, batch->T);
  return check_capture (context, name, tensor);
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
  SMX_TRY (smx_check_tensor (context, "x", x, false));
  SMX_TRY (smx_check_index_type (context, "x", x));
  if (x->rank != 2)
    return SMX_REFUSE (context, "x has shape %s, but must be tokens, [B,T]",
                       smx_shape_text (x->rank, x->shape).text);
  char problem[200];
  if (!smx_indices_fit ("x", x, request->module->held.plan->model.vocabulary,
                        NULL, problem, sizeof problem))
    return SMX_REFUSE (context, "%s", problem);
  return check_capture (context, "x", x);
}

static seqmix_status
check_counters (seqmix_context *context, const struct smx_batch *batch,
                const seqmix_tensor *counters)
{
  static const char name[] = "dropout_counters";
  SMX_TRY (smx_check_tensor (context, name, counters, false));
  SMX_TRY (smx_check_index_type (context, name, counters));
  if (counters->rank != 2 || counters->shape[0] != batch->B
      || counters->shape[1] != batch->T)
    return SMX_REFUSE (
        context, "%s has shape %s, but x has B = %" PRId64 " and T = %" PRId64,
        name, smx_shape_text (counters->rank, counters->shape).text, batch->B,
        batch->T);
  return check_capture (context, name, counters);
}

/* Of a forward pass.  Sets the batch's, if dropout applies.  */
static seqmix_status
check_dropout (seqmix_context *context, struct smx_request *request)
{
  const seqmix_module_args *args = &request->args;
  bool has_counters = smx_present (&args->dropout_counters);
  if (args->dropout_seed < SEQMIX_SKIP)
    return SMX_REFUSE (context,
                       "dropout_seed is %" PRId64 ", which is below -1",
                       args->dropout_seed);
  if (has_counters)
    SMX_TRY (
        check_counters (context, &request->batch, &args->dropout_counters));
  if (request->module->held.plan->model.dropout == 0)
    return SEQMIX_OK;
  if (args->dropout_seed == 0 && request->tape)
    return SMX_REFUSE (
        context, "the model has dropout, so a pass with a tape needs a "
                 "dropout_seed: the step's number from 1, or -1 for none");
  if (args->dropout_seed <= 0)
    return SEQMIX_OK;
  bool is_invariant
      = context->device->options.batch_invariant && !request->tape;
  if (!has_counters && (is_invariant || smx_present (&args->state_indices)))
    return SMX_REFUSE (
        context,
        "with %s, dropout needs dropout_counters, or a sequence's "
        "mask would follow its place in the batch",
        is_invariant ? "batch_invariant" : "state_indices");
  if (!has_counters && smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "a graph would repeat dropout's mask at every launch; "
                     "give dropout_counters in the device's memory");
  request->batch.dropout
      = (struct smx_dropout){ args->dropout_seed, args->dropout_counters, 0 };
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
  static const struct smx_flat none;
  const seqmix_state *in = args->state_in, *out = args->state_out;
  const struct
  {
    const char *name;
    bool written;
    const seqmix_tensor *view; /* the caller's, or else */
    const struct smx_flat *flat;
  } used[] = {
    { names->x, backward, .view = &args->x },
    { names->y, !backward, .view = &args->y },
    { "offsets", false, .view = &request->batch.offsets },
    { "state_indices", false, .view = &args->state_indices },
    { "snapshot_indices", false, .view = &args->snapshot_indices },
    { "dropout_counters", false, .view = &args->dropout_counters },
    { names->state_in, backward, .flat = in ? &in->all.values : &none },
    { names->state_in, backward, .flat = in ? &in->all.matrices : &none },
    { names->state_out, !backward, .flat = out ? &out->all.values : &none },
    { names->state_out, !backward, .flat = out ? &out->all.matrices : &none },
    { "the parameters", false, .flat = &request->module->parameters },
    { "the parameters", false, .flat = &request->module->matrices },
    { "the parameters' gradients", true,
      .flat = backward ? &request->module->gradients : &none },
  };
  for (size_t i = 0; used[i].view; i++)
    for (size_t j = i + 1; j < SMX_COUNT_OF (used); j++)
      if ((used[i].written || used[j].written)
          && (used[j].view
                  ? smx_views_overlap (context, used[i].view, used[j].view)
                  : smx_overlaps_flat (context, used[i].view, used[j].flat)))
        return SMX_REFUSE (context, "%s is written, but overlaps %s",
                           used[used[i].written ? i : j].name,
                           used[used[i].written ? j : i].name);
  return SEQMIX_OK;
}

static seqmix_status
check_presence (seqmix_context *context, const struct smx_request *request)
{
  const seqmix_module_args *args = &request->args;
  const char *extra = smx_present (&args->state_indices) ? "state_indices"
                      : smx_present (&args->snapshot_indices)
                          ? "snapshot_indices"
                      : args->last_only ? "last_only"
                                        : NULL;
  if (request->backward && smx_present (&args->dropout_counters))
    return SMX_REFUSE (context, "dropout_counters has no gradient");
  if (extra && request->tape)
    return SMX_REFUSE (context, "%s is only for a forward pass without a tape",
                       extra);
  if (!request->backward && !smx_present (&args->x))
    return SMX_REFUSE (context, "x is required");
  if (!request->backward && !smx_present (&args->y)
      && (request->tape || !args->state_out))
    return SMX_REFUSE (context, "y is required %s",
                       request->tape ? "with a tape" : "without state_out");
  return SEQMIX_OK;
}

static seqmix_status
check_states (seqmix_context *context, const struct smx_request *request,
              const struct names *names)
{
  const seqmix_module_args *args = &request->args;
  const struct smx_batch *batch = &request->batch;
  const seqmix_state *states[] = { args->state_in, args->state_out };
  bool has_slots = smx_present (&batch->indices);
  for (int i = 0; i < 2; i++)
    {
      const char *name = i ? names->state_out : names->state_in;
      SMX_TRY (smx_check_state (context, name, states[i], request->module,
                                has_slots ? -1 : batch->S));
      int dtype = smx_states_of (states[i]).matrices.first.dtype;
      if (request->backward && smx_is_16_bit (dtype))
        return SMX_REFUSE (context, "%s is %s, but must be f32", name,
                           seqmix_dtype_name (dtype));
    }
  struct smx_routes routes
      = { batch->indices, batch->snapshots,
          seqmix_state_sequences (args->state_in), args->state_out != NULL };
  SMX_TRY (smx_check_routes (context, &routes, batch->B, batch->T, batch->S));
  if (has_slots && (!states[0] || (states[1] && states[1] != states[0])))
    return SMX_REFUSE (context, "state_indices needs a state_in, and a "
                                "state_out that is the same one or null");
  return smx_check_route_values (context, &routes);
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
  SMX_TRY (check_presence (context, request));
  *batch = backward ? request->tape->batch
                    : (struct smx_batch){ .B = ours->x.shape[0],
                                          .T = ours->x.shape[1],
                                          .x_dtype = ours->x.dtype,
                                          .offsets = ours->offsets,
                                          .indices = ours->state_indices,
                                          .snapshots = ours->snapshot_indices,
                                          .recomputes
                                          = request->tape && ours->recompute };
  request->has_state
      = backward ? request->tape->has_state : ours->state_in != NULL;

  const struct smx_plan *plan = module->held.plan;
  SMX_TRY (smx_takes_tokens (plan)
               ? check_tokens (context, request)
               : check_rows (context, request, names->x, &ours->x,
                             smx_inputs_of (plan)));
  if (!backward)
    SMX_TRY (smx_check_offsets (context, &batch->offsets, batch->B, batch->T,
                                &batch->S));
  SMX_TRY (check_rows (context, request, names->y, &ours->y,
                       smx_outputs_of (plan)));
  if (!backward)
    SMX_TRY (check_dropout (context, request));
  SMX_TRY (check_states (context, request, names));
  SMX_TRY (check_overlaps (context, request, names));
  /* These take the sequences apart.  */
  bool apart = smx_present (&batch->snapshots)
               || (context->device->options.batch_invariant && !request->tape);
  return apart && batch->T > 0 ? smx_fetch_offsets (
             context, &batch->offsets, batch->T, &context->fetched)
                               : SEQMIX_OK;
}
