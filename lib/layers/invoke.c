/* Forward and backward, from the caller's checked tensors to the network and
   back.  */

#include "layers/arguments.h"

/* Whether GEMM can take the [B,T,C] tensor where it lies, as *ROWS.  */
static bool
lies_as_rows (const struct smx_pass *pass, const seqmix_tensor *tensor,
              seqmix_tensor *rows)
{
  if (!smx_present (tensor) || tensor->dtype != (int)pass->plan->dtype
      || smx_needs_staging (pass->context, tensor))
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

/* The caller's tensor as rows for GEMM, or a temporary copy of it.  */
struct staged
{
  seqmix_tensor rows; /* or tokens, as [B,T] */
  bool is_copy;
};

static struct staged
stage_rows (struct smx_pass *pass, const seqmix_tensor *tensor,
            int64_t columns)
{
  struct staged staged;
  staged.is_copy = !lies_as_rows (pass, tensor, &staged.rows);
  if (staged.is_copy)
    staged.rows
        = smx_take_rows (pass, &pass->temporary, pass->plan->dtype, columns);
  return staged;
}

static seqmix_status
copy_in (struct smx_pass *pass, struct staged staged,
         const seqmix_tensor *from)
{
  if (!staged.is_copy)
    return SEQMIX_OK;
  return smx_pass_copy (pass,
                        smx_is_float (staged.rows.dtype)
                            ? smx_tokens (pass, staged.rows)
                            : staged.rows,
                        *from);
}

static seqmix_status
copy_out (struct smx_pass *pass, struct staged staged, const seqmix_tensor *to)
{
  if (staged.is_copy)
    SMX_TRY (smx_pass_copy (pass, *to, smx_tokens (pass, staged.rows)));
  /* The caller's output may be another module's parameter.  */
  return pass->phase == SMX_RUNNING ? smx_note_write (pass->context, to)
                                    : SEQMIX_OK;
}

static bool
tapes_offsets (const struct smx_pass *pass)
{
  const seqmix_tensor *offsets = &pass->batch.offsets;
  return pass->taped && smx_present (offsets)
         && offsets->memory != SEQMIX_HOST;
}

/* A tape starts with copies of device offsets, of the incoming states and of
   x, which the caller may change before backward.  */
static seqmix_tensor
take_taped_inputs (struct smx_pass *pass, bool has_state)
{
  const struct smx_plan *plan = pass->plan;
  if (tapes_offsets (pass))
    pass->batch.offsets
        = smx_take_dense (&pass->kept, pass->batch.offsets.dtype, 1,
                          (int64_t[]){ pass->batch.S + 1 });
  if (has_state)
    pass->state_in = smx_take_dense (
        &pass->kept, plan->wide, 1,
        (int64_t[]){ pass->batch.S * plan->states.elements });
  if (smx_takes_tokens (plan))
    return smx_take_dense (&pass->kept, pass->batch.x_dtype, 2,
                           (int64_t[]){ pass->batch.B, pass->batch.T });
  return smx_take_rows (pass, &pass->kept, plan->dtype, smx_inputs_of (plan));
}

static struct staged
stage_input (struct smx_pass *pass, const struct smx_request *request)
{
  const seqmix_tensor *x = &request->args.x;
  if (pass->taped)
    return (struct staged){ take_taped_inputs (pass, request->has_state),
                            true };
  if (smx_takes_tokens (pass->plan))
    return (struct staged){ *x, false };
  return stage_rows (pass, x, x->shape[2]);
}

static seqmix_status
forward (struct smx_pass *pass, const struct smx_request *request)
{
  const seqmix_module_args *args = &request->args;
  seqmix_tensor state_in = smx_values_of (args->state_in);
  pass->state_in = state_in;
  pass->state_out = smx_values_of (args->state_out);
  struct staged x = stage_input (pass, request);
  struct staged y = stage_rows (pass, &args->y, args->y.shape[2]);
  if (tapes_offsets (pass))
    SMX_TRY (smx_pass_copy (pass, pass->batch.offsets, args->offsets));
  if (request->has_state)
    SMX_TRY (smx_pass_copy (pass, pass->state_in, state_in));
  SMX_TRY (copy_in (pass, x, &args->x));
  SMX_TRY (smx_network_forward (pass, x.rows, y.rows));
  return copy_out (pass, y, &args->y);
}

static seqmix_status
backward (struct smx_pass *pass, const struct smx_request *request)
{
  const seqmix_module_args *grads = &request->args;
  pass->d_state_in = smx_values_of (grads->state_in);
  pass->d_state_out = smx_values_of (grads->state_out);
  seqmix_tensor x = take_taped_inputs (pass, request->has_state);
  struct staged dy = stage_rows (pass, &grads->y, smx_outputs_of (pass->plan));
  struct staged dx = { .is_copy = false };
  if (smx_present (&grads->x))
    dx = stage_rows (pass, &grads->x, grads->x.shape[2]);
  SMX_TRY (copy_in (pass, dy, &grads->y));
  SMX_TRY (smx_network_backward (pass, x, dy.rows, dx.rows));
  return copy_out (pass, dx, &grads->x);
}

static seqmix_status
run_phase (struct smx_pass *pass, const struct smx_request *request,
           enum smx_phase phase)
{
  int64_t kept = pass->kept.scratch.used;
  int64_t temporary = pass->temporary.scratch.used;
  pass->phase = phase;
  SMX_TRY (request->backward ? backward (pass, request)
                             : forward (pass, request));
  pass->kept.scratch.used = kept;
  pass->temporary.scratch.used = temporary;
  return SEQMIX_OK;
}

/* Without a tape, the kept region follows the temporary one in one arena.  Its
   size assumes that it starts a buffer, so it moves on to the next buffer
   unless all of it fits in the rest of this one.  */
static seqmix_status
place_together (struct smx_pass *pass)
{
  seqmix_context *context = pass->context;
  struct smx_scratch *kept = &pass->kept.scratch;
  SMX_TRY (smx_check_scratch (context, kept));
  kept->used = pass->temporary.peak;
  smx_keep_together (kept, pass->kept.peak);
  SMX_TRY (smx_arena_reserve (context, &context->module_space,
                              kept->used + pass->kept.peak,
                              &pass->temporary.scratch));
  kept->buffers = context->module_space.buffers;
  return SEQMIX_OK;
}

/* Gives the two regions, now counted, their memory.  RECORDING is the tape's
   arena in a forward pass.  */
static seqmix_status
place_regions (struct smx_pass *pass, const struct smx_request *request,
               struct smx_arena *recording)
{
  seqmix_context *context = pass->context;
  if (!request->tape)
    return place_together (pass);
  SMX_TRY (smx_arena_reserve (context, &context->module_space,
                              pass->temporary.peak, &pass->temporary.scratch));
  if (recording)
    return smx_arena_reserve (context, recording, pass->kept.peak,
                              &pass->kept.scratch);
  pass->kept.scratch.buffers = request->tape->arena.buffers;
  return SEQMIX_OK;
}

/* Finds the most workspace that any operator needs, so that memory cannot run
   out half-way.  That would be much of the cost of a decoding step, so its
   state caches the result.  A step without state_out has nothing to spoil, and
   skips this.  */
static seqmix_status
measure_workspace (struct smx_pass *pass, const struct smx_request *request)
{
  seqmix_state *state = request->args.state_out;
  if (pass->taped || pass->batch.T > 1 || smx_present (&pass->batch.offsets))
    return run_phase (pass, request, SMX_MEASURING);
  if (!state)
    return SEQMIX_OK;
  if (state->measured.context != pass->context
      || state->measured.plan != pass->plan)
    {
      SMX_TRY (run_phase (pass, request, SMX_MEASURING));
      state->measured.context = pass->context;
      state->measured.plan = pass->plan;
      state->measured.workspace = pass->workspace;
    }
  pass->workspace = smx_max (pass->workspace, state->measured.workspace);
  return SEQMIX_OK;
}

/* Without tokens the states pass through, and so do their gradients.  */
static seqmix_status
run_empty (seqmix_context *context, const struct smx_request *request)
{
  seqmix_tensor in = smx_values_of (request->args.state_in);
  seqmix_tensor out = smx_values_of (request->args.state_out);
  seqmix_tensor *to = request->backward ? &in : &out;
  context->path = "empty";
  if (!smx_present (to))
    return SEQMIX_OK;
  return smx_copy (context, to, request->backward ? &out : &in);
}

/* An f16 module's products are f32 only for the range.  TF32 has that range
   and the precision of f16, and runs on tensor cores.  */
static seqmix_status
compute (struct smx_pass *pass, const struct smx_request *request)
{
  int64_t *allow_tf32 = &pass->context->device->options.allow_tf32;
  int64_t callers = *allow_tf32;
  *allow_tf32 |= pass->plan->layer.dtype == SEQMIX_F16;
  seqmix_status status = run_phase (pass, request, SMX_RUNNING);
  *allow_tf32 = callers;
  return status;
}

static seqmix_status
run (seqmix_context *context, const struct smx_request *request,
     struct smx_arena *recording)
{
  if (request->batch.B == 0 || request->batch.T == 0)
    return run_empty (context, request);
  struct smx_scratch fresh = smx_counting_scratch (context->device);
  struct smx_pass pass = { .context = context,
                           .module = request->module,
                           .plan = request->module->held.plan,
                           .batch = request->batch,
                           .taped = request->tape != NULL,
                           .kept.scratch = fresh,
                           .temporary.scratch = fresh };
  SMX_TRY (run_phase (&pass, request, SMX_COUNTING));
  SMX_TRY (place_regions (&pass, request, recording));
  SMX_TRY (measure_workspace (&pass, request));
  SMX_TRY (smx_arena_reserve (context, &context->workspace, pass.workspace,
                              &fresh));
  SMX_TRY (compute (&pass, request));
  context->path = pass.path;
  return SEQMIX_OK;
}

static seqmix_status
module_forward (seqmix_context *context, const seqmix_module *module,
                const seqmix_module_args *args, seqmix_tape *tape)
{
  struct smx_request request = { .module = module, .tape = tape };
  SMX_TRY (smx_check_request (context, args, &request));
  if (tape)
    SMX_TRY (smx_start_recording (context, tape, &request.batch));
  SMX_TRY (run (context, &request, tape ? &tape->arena : NULL));
  if (tape)
    smx_end_recording (tape, module, request.has_state);
  if (request.args.state_out)
    request.args.state_out->lineage = module->lineage;
  return SEQMIX_OK;
}

seqmix_status
seqmix_module_forward (seqmix_context *context, const seqmix_module *module,
                       const seqmix_module_args *args, seqmix_tape *tape)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_forward", &callers));
  return smx_leave (context, &callers,
                    module_forward (context, module, args, tape));
}

static seqmix_status
module_backward (seqmix_context *context, seqmix_module *module,
                 const seqmix_tape *tape, const seqmix_module_args *grads)
{
  struct smx_request request
      = { .module = module, .tape = tape, .backward = true };
  SMX_TRY (smx_check_request (context, grads, &request));
  SMX_TRY (smx_need_gradients (context, module));
  return run (context, &request, NULL);
}

seqmix_status
seqmix_module_backward (seqmix_context *context, seqmix_module *module,
                        const seqmix_tape *tape,
                        const seqmix_module_args *grads)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "module_backward", &callers));
  return smx_leave (context, &callers,
                    module_backward (context, module, tape, grads));
}
