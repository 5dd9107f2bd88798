/* One operator's call, from the caller's structs to the backend and back.  */

#include "core/calls/routes.h"
#include "core/memory/watch.h"
#include "oracle/empty_calls.h"

enum purpose
{
  FOR_PROGRAM,
  FOR_LAYER,
  FOR_STATES /* as for a layer, but it wants no other result */
};

/* The call works on copies of the caller's structs.  */
struct job
{
  seqmix_context *context;
  struct smx_call call;
  struct smx_operands operands;
  seqmix_tensor offsets;
  struct smx_routes routes;
  /* The caller's views of the operands that have a stand-in in the workspace;
     absent for the rest.  */
  seqmix_tensor replaced[2 * SMX_MAX_TENSORS];
  struct smx_args args, grads;
};

seqmix_status
smx_import_args (seqmix_context *context, const struct smx_operator *op,
                 const char *name, void *ours, const void *callers)
{
  smx_default_args (op, ours);
  SMX_TRY (smx_import_struct (context, name, ours, op->args_size, callers));
  size_t size = (size_t) * (const int64_t *)callers;
  for (size_t i = 0; i < op->tensor_count; i++)
    if (size > op->tensors[i].position
        && size < op->tensors[i].position + sizeof (seqmix_tensor))
      return SMX_REFUSE (context, "the size of %s ends inside %s", name,
                         op->tensors[i].field);
  return SEQMIX_OK;
}

/* Leaves in ARGS only the operands with elements, as backend.h promises.  */
static void
simplify (struct job *job, void *args, bool is_gradient)
{
  const struct smx_operator *op = job->call.op;
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i];
      seqmix_tensor *tensor = smx_tensor_in (args, spec);
      if (smx_is_placing (spec)
          || (job->call.grads && !is_gradient && smx_is_output (spec)))
        *tensor = (seqmix_tensor){ 0 };
      else
        *tensor = smx_simplified (*tensor);
    }
}

static seqmix_status
prepare (struct job *job, const struct smx_operator *op, const void *args,
         const void *grads, enum purpose purpose)
{
  seqmix_context *context = job->context;
  job->call = (struct smx_call){ .op = op,
                                 .args = &job->args,
                                 .grads = grads ? &job->grads : NULL,
                                 .for_layer = purpose != FOR_PROGRAM,
                                 .states_only = purpose == FOR_STATES };
  job->offsets = (seqmix_tensor){ 0 };
  if (grads && !op->has_backward)
    return SMX_REFUSE (context, "it has no backward pass");
  SMX_TRY (smx_import_args (context, op, "args", &job->args, args));
  if (grads)
    SMX_TRY (smx_import_args (context, op, "grads", &job->grads, grads));
  SMX_TRY (smx_check_call (context, &job->call, &job->operands, &job->routes));
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_OFFSETS)
      job->offsets = *smx_tensor_in (&job->args, &op->tensors[i]);
  job->call.step
      = !smx_present (&job->offsets) && smx_is_step (context, &job->call);
  return SEQMIX_OK;
}

static bool
has_tokens (const struct job *job)
{
  return smx_elements (smx_tensor_in (&job->args, &job->call.op->tensors[0]))
         > 0;
}

/* A caller's output may be a view of a module's parameter.  A layer's never
   is.  */
static seqmix_status
note_write (const struct job *job, const seqmix_tensor *tensor)
{
  return job->call.for_layer ? SEQMIX_OK
                             : smx_note_write (job->context, tensor);
}

/* Computes on the host.  *VALUE is then what FORMULA's result is to hold.  */
static seqmix_status
evaluate (struct job *job, const struct smx_formula *formula,
          seqmix_tensor *value)
{
  seqmix_context *context = job->context;
  const seqmix_tensor *result = formula->result;
  const double *inputs[SMX_FORMULA_INPUTS] = { 0 };
  int64_t count = smx_elements (result);
  for (int i = 0; i < SMX_FORMULA_INPUTS; i++)
    if (formula->inputs[i] && smx_present (formula->inputs[i]))
      count += smx_elements (formula->inputs[i]);
  SMX_TRY (smx_host_reserve (context, &context->formula,
                             smx_product (count, sizeof (double))));
  double *next = context->formula.data;
  for (int i = 0; i < SMX_FORMULA_INPUTS; i++)
    {
      const seqmix_tensor *input = formula->inputs[i];
      if (!input || !smx_present (input))
        continue;
      seqmix_tensor copy = smx_dense (next, SEQMIX_HOST, SEQMIX_F64,
                                      input->rank, input->shape);
      SMX_TRY (smx_copy (context, &copy, input));
      inputs[i] = next;
      next += smx_elements (input);
    }
  formula->compute (&job->call, inputs, next);
  *value
      = smx_dense (next, SEQMIX_HOST, SEQMIX_F64, result->rank, result->shape);
  return SEQMIX_OK;
}

/* States pass through, and all else that is written is zero, but for a result
   that the oracle has a formula for.  */
static seqmix_status
run_empty (struct job *job)
{
  static const seqmix_tensor zero;
  job->context->path = "empty";
  if (smx_present (&job->routes.indices))
    return SEQMIX_OK;
  struct smx_formula formula = smx_formula_without_tokens (&job->call);
  seqmix_tensor value;
  if (formula.result)
    SMX_TRY (evaluate (job, &formula, &value));
  for (int i = 0; i < job->operands.count; i++)
    {
      const struct smx_operand *operand = &job->operands.items[i];
      if (operand->read || !smx_present (operand->tensor))
        continue;
      const seqmix_tensor *source = &zero;
      if (operand->tensor == formula.result)
        source = &value;
      else if (smx_is_state (operand->spec))
        source
            = smx_tensor_in (operand->is_gradient ? &job->grads : &job->args,
                             smx_other_side (operand->spec));
      SMX_TRY (smx_copy (job->context, operand->tensor, source));
      SMX_TRY (note_write (job, operand->tensor));
    }
  return SEQMIX_OK;
}

/* Whether TENSOR's rows are as well aligned as in a dense copy, for vectors of
   four elements or of 16 bytes.  */
static bool
lies_as_if_dense (const seqmix_tensor *tensor)
{
  int last = tensor->rank - 1;
  int64_t length = tensor->shape[last], size = smx_dtype_size (tensor->dtype);
  if (length % 4)
    return length == 1 || tensor->strides[last] == 1;
  int64_t count = size == 2 && length % 8 == 0 ? 8 : 4;
  uint64_t start = (uint64_t)tensor->offset;
  if (tensor->memory != SEQMIX_OPENCL)
    start += (uintptr_t)tensor->handle;
  bool is_aligned = (start & (uint64_t)(count * size - 1)) == 0;
  for (int axis = 0; axis < last; axis++)
    is_aligned &= tensor->strides[axis] % count == 0;
  return is_aligned && tensor->strides[last] == 1;
}

/* A GPU chooses its kernels by alignment, which a sequence may have alone and
   lack in a batch.  A module aligns its own tensors.  */
static bool
could_choose_kernels (const struct job *job, const struct smx_operand *operand)
{
  const struct smx_device *device = job->context->device;
  return device->options.batch_invariant && !job->call.for_layer
         && device->backend->memory != SEQMIX_HOST
         && (smx_is_per_token (operand->spec) || smx_is_state (operand->spec))
         && smx_present (operand->tensor)
         && !lies_as_if_dense (operand->tensor);
}

/* Host memory is staged.  So is a state that is updated in place, except in a
   step: chunked kernels may read it after they have written the new one.  */
static bool
needs_stand_in (const struct job *job, const struct smx_operand *operand)
{
  if (smx_needs_staging (job->context, operand->tensor)
      || could_choose_kernels (job, operand))
    return true;
  if (job->call.step || operand->written || !smx_is_state (operand->spec)
      || smx_copies_states (job->context, &job->call, &job->routes))
    return false;
  for (int i = 0; i < job->operands.count; i++)
    if (smx_in_place (operand, &job->operands.items[i]))
      return true;
  return false;
}

static void
place_stand_ins (struct job *job)
{
  for (int i = 0; i < job->operands.count; i++)
    {
      const seqmix_tensor *callers = &job->replaced[i];
      if (!smx_present (callers))
        continue;
      seqmix_tensor *tensor = job->operands.items[i].tensor;
      *tensor = smx_simplified (smx_take (&job->call.scratch, callers->dtype,
                                          callers->rank, callers->shape));
    }
}

/* A module masks its own output, and no other.  */
static seqmix_status
run_backend (struct job *job)
{
  return smx_run_routed (job->context, &job->call, &job->routes,
                         !job->call.for_layer);
}

static seqmix_status
measure (struct job *job)
{
  struct smx_device *device = job->context->device;
  for (int i = 0; i < job->operands.count; i++)
    {
      const struct smx_operand *operand = &job->operands.items[i];
      job->replaced[i] = needs_stand_in (job, operand) ? *operand->tensor
                                                       : (seqmix_tensor){ 0 };
    }
  job->call.measuring = true;
  job->call.scratch = smx_counting_scratch (device);
  place_stand_ins (job);
  SMX_TRY (run_backend (job));
  if (job->call.scratch.used == SMX_TOO_MUCH)
    return smx_fail (job->context, SEQMIX_ERROR_MEMORY,
                     "the size of the workspace overflows");
  return SEQMIX_OK;
}

static seqmix_status
execute (struct job *job)
{
  seqmix_context *context = job->context;
  const struct smx_operand *operands = job->operands.items;
  for (int i = 0; i < job->operands.count; i++)
    if (smx_needs_staging (context, &job->replaced[i]))
      SMX_TRY (
          smx_prepare_transfer (context, smx_operand_name (&operands[i]).text,
                                &job->replaced[i], job->replaced[i].dtype));
  int64_t measured = job->call.scratch.used;
  SMX_TRY (smx_arena_reserve (context, &context->workspace, measured,
                              &job->call.scratch));
  job->call.measuring = false;
  place_stand_ins (job);

  /* With indices, some slots of an outgoing state stay as they are.  */
  bool has_slots = smx_present (&job->routes.indices);
  for (int i = 0; i < job->operands.count; i++)
    if (smx_present (&job->replaced[i])
        && (operands[i].read
            || (has_slots && smx_is_state (operands[i].spec))))
      SMX_TRY (smx_copy (context, operands[i].tensor, &job->replaced[i]));
  SMX_TRY (run_backend (job));
  if (job->call.scratch.used > measured)
    return smx_fail (context, SEQMIX_ERROR_DEVICE,
                     "the backend took more workspace than it had measured");
  context->path = job->call.path;
  for (int i = 0; i < job->operands.count; i++)
    if (smx_present (&job->replaced[i]) && operands[i].written)
      SMX_TRY (smx_copy (context, &job->replaced[i], operands[i].tensor));
  for (int i = 0; i < job->operands.count; i++)
    if (operands[i].written)
      SMX_TRY (note_write (job, smx_present (&job->replaced[i])
                                    ? &job->replaced[i]
                                    : operands[i].tensor));
  return SEQMIX_OK;
}

/* Gives the call the offsets.  On the host those are dense i64, a copy if the
   caller's are not.  */
static seqmix_status
gather_offsets (struct job *job)
{
  const seqmix_tensor *offsets = &job->offsets;
  seqmix_context *context = job->context;
  if (offsets->memory != SEQMIX_HOST)
    {
      job->call.device_offsets = *offsets;
      return SEQMIX_OK;
    }
  job->call.offsets = smx_data (offsets);
  if (offsets->dtype == SEQMIX_I64 && smx_is_dense (offsets))
    return SEQMIX_OK;
  int64_t count = offsets->shape[0];
  SMX_TRY (smx_host_reserve (context, &context->offsets,
                             smx_product (count, sizeof (int64_t))));
  int64_t *dense = context->offsets.data;
  for (int64_t i = 0; i < count; i++)
    dense[i] = smx_offset_at (offsets, i);
  job->call.offsets = dense;
  return SEQMIX_OK;
}

/* A step's kernels treat all sequences alike, and so do those of an operator
   without states.  But a step of several tokens may be cut at every
   sequence's snapshots.  A module takes its sequences apart itself.  */
static bool
takes_sequences_apart (const struct job *job)
{
  bool packed = smx_present (&job->offsets);
  if (packed && smx_present (&job->routes.snapshots))
    return true;
  bool is_one_step
      = job->call.step
        && (job->call.sizes.T == 1 || !smx_present (&job->routes.snapshots));
  return job->context->device->options.batch_invariant && !job->call.for_layer
         && smx_slots_row (job->call.op) && !is_one_step
         && (packed || job->call.sizes.B > 1);
}

/* With BYTES, only measures.  IS_PART: it is not to be taken apart.  */
static seqmix_status
run_or_measure (seqmix_context *context, const struct smx_operator *op,
                const void *args, const void *grads, int64_t *bytes,
                enum purpose purpose, bool is_part)
{
  struct job job;
  job.context = context;
  SMX_TRY (prepare (&job, op, args, grads, purpose));
  bool any = has_tokens (&job);
  bool apart = any && !is_part && takes_sequences_apart (&job);
  if (apart)
    SMX_TRY (smx_fetch_offsets (context, &job.offsets, job.call.sizes.T,
                                &context->fetched));
  if (any && smx_present (&job.offsets))
    SMX_TRY (gather_offsets (&job));
  if (apart)
    return smx_run_each_sequence (context, &job.call, bytes);

  simplify (&job, &job.args, false);
  if (grads)
    simplify (&job, &job.grads, true);
  if (any)
    SMX_TRY (measure (&job));
  if (!bytes)
    return any ? execute (&job) : run_empty (&job);
  *bytes = job.call.scratch.used;
  /* A layer must refuse an impossible size before any operator runs.  */
  return job.call.for_layer ? smx_check_scratch (context, &job.call.scratch)
                            : SEQMIX_OK;
}

seqmix_status
smx_run_part (seqmix_context *context, const struct smx_call *whole,
              const void *args, const void *grads, int64_t *bytes)
{
  return run_or_measure (context, whole->op, args, grads, bytes,
                         whole->for_layer ? FOR_LAYER : FOR_PROGRAM, true);
}

seqmix_status
smx_run (seqmix_context *context, const struct smx_operator *op,
         const void *args, const void *grads)
{
  return run_or_measure (context, op, args, grads, NULL, FOR_PROGRAM, false);
}

seqmix_status
smx_run_quietly (seqmix_context *context, const struct smx_operator *op,
                 const void *args)
{
  const char *path = context->path;
  seqmix_status status = smx_run (context, op, args, NULL);
  context->path = path;
  return status;
}

seqmix_status
smx_measure (seqmix_context *context, const struct smx_operator *op,
             const void *args, const void *grads, int64_t *bytes)
{
  return run_or_measure (context, op, args, grads, bytes, FOR_PROGRAM, false);
}

seqmix_status
smx_run_for_layer (seqmix_context *context, const struct smx_operator *op,
                   const void *args, const void *grads, int64_t *bytes)
{
  return run_or_measure (context, op, args, grads, bytes, FOR_LAYER, false);
}

seqmix_status
smx_run_for_states (seqmix_context *context, const struct smx_operator *op,
                    const void *args, const void *grads)
{
  const char *path = context->path;
  seqmix_status status
      = run_or_measure (context, op, args, grads, NULL, FOR_STATES, false);
  context->path = path;
  return status;
}
