/* A module's forward or backward call: finds all its memory, then runs it.  */

#include "layers/ends.h"
#include "layers/parts.h"
#include "layers/repeats.h"
#include "layers/segments.h"
#include "layers/staging.h"

/* Without tokens, the states' gradients pass through.  */
static seqmix_status
pass_through (struct smx_pass *pass)
{
  SMX_TRY (smx_relay_states (pass));
  return smx_has_states (&pass->d_state_in) && pass->phase == SMX_RUNNING
             ? smx_copy_states (pass->context, pass->plan, &pass->d_state_in,
                                &pass->d_state_out)
             : SEQMIX_OK;
}

static seqmix_status
backward (struct smx_pass *pass, const struct smx_request *request)
{
  const seqmix_module_args *grads = &request->args;
  const struct smx_plan *plan = pass->plan;
  pass->d_state_in = smx_states_of (grads->state_in);
  pass->d_state_out = smx_states_of (grads->state_out);
  if (request->chain && request->chain->neighbors.has_next)
    SMX_TRY (smx_own_states (pass, &pass->d_state_out));
  if (pass->batch.B == 0 || pass->batch.T == 0)
    return pass_through (pass);
  seqmix_tensor x = smx_take_taped_inputs (pass, request->has_state).rows;
  struct smx_staged dx = { 0 };
  struct smx_staged dy
      = smx_stage_rows (pass, &pass->batch, &grads->y, smx_y_dtype (plan),
                        smx_outputs_of (plan));
  if (smx_present (&grads->x))
    dx = smx_stage_rows (pass, &pass->batch, &grads->x, smx_x_dtype (plan),
                         smx_inputs_of (plan));
  SMX_TRY (smx_copy_in (pass, dy, &grads->y));
  SMX_TRY (smx_network_backward (pass, x, dy.rows, dx.rows));
  return smx_copy_out (pass, dx, &grads->x);
}

static seqmix_status
run_phase (struct smx_pass *pass, const struct smx_request *request,
           enum smx_phase phase)
{
  int64_t kept = pass->kept.scratch.used;
  int64_t temporary = pass->temporary.scratch.used;
  pass->phase = phase;
  SMX_TRY (request->backward ? backward (pass, request)
                             : smx_forward (pass, request));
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

/* Gives the regions their memory, and finds the most workspace that any
   operator needs, so that memory cannot run out half-way.  That would be much
   of the cost of a decoding step, so its state remembers the sizes.  A step
   without state_out has nothing to spoil, and is not measured.  */
static seqmix_status
find_memory (struct smx_pass *pass, const struct smx_request *request,
             struct smx_arena *recording)
{
  struct smx_repeat *repeat = pass->repeat;
  if (repeat && repeat->is_measured)
    {
      pass->kept.peak = repeat->kept;
      pass->temporary.peak = repeat->temporary;
      pass->workspace = repeat->workspace;
      return place_regions (pass, request, recording);
    }
  SMX_TRY (run_phase (pass, request, SMX_COUNTING));
  /* Later phases count the kept region from where it is placed.  */
  int64_t kept = pass->kept.peak;
  SMX_TRY (place_regions (pass, request, recording));
  if (pass->taped || request->args.state_out || request->batch.T > 1
      || smx_present (&request->batch.offsets))
    SMX_TRY (run_phase (pass, request, SMX_MEASURING));
  if (!repeat)
    return SEQMIX_OK;
  repeat->kept = kept;
  repeat->temporary = pass->temporary.peak;
  repeat->workspace = pass->workspace;
  repeat->is_measured = true;
  return SEQMIX_OK;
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

/* Memory cannot grow during a capture, so the call that comes before one finds
   that of the windows too.  */
static seqmix_status
prepare_graph (struct smx_pass pass, struct smx_request request)
{
  struct smx_scratch fresh = pass.temporary.scratch;
  request.batch.offsets = request.graph_offsets;
  request.in_windows = true;
  SMX_TRY (find_memory (&pass, &request, NULL));
  return smx_arena_reserve (pass.context, &pass.context->workspace,
                            pass.workspace, &fresh);
}

static seqmix_status
run (seqmix_context *context, struct smx_request *request,
     struct smx_arena *recording)
{
  struct smx_scratch fresh = smx_counting_scratch (context->device);
  const struct smx_batch *batch = &request->batch;
  /* In a step, every token is a last one.  */
  if (batch->T == 1 && !smx_present (&batch->offsets))
    request->args.last_only = 0;
  struct smx_pass pass = { .context = context,
                           .module = request->module,
                           .plan = request->module->held.plan,
                           .batch = *batch,
                           .taped = request->tape != NULL,
                           .last_only = request->args.last_only,
                           .chain = request->chain,
                           .kept.scratch = fresh,
                           .temporary.scratch = fresh,
                           .path = "empty" };
  SMX_TRY (smx_choose_parts (&pass, request));
  if (smx_present (&request->graph_offsets) && !request->in_windows)
    SMX_TRY (prepare_graph (pass, *request));
  pass.repeat = smx_find_repeat (context, request);
  pass.copies_all = pass.repeat && pass.repeat->records;
  SMX_TRY (find_memory (&pass, request, recording));
  SMX_TRY (smx_arena_reserve (context, &context->workspace, pass.workspace,
                              &fresh));
  SMX_TRY (compute (&pass, request));
  context->path = pass.path;
  return SEQMIX_OK;
}

static seqmix_status
module_forward (seqmix_context *context, const seqmix_module *module,
                const seqmix_module_args *args, seqmix_tape *tape,
                const seqmix_neighbors *neighbors)
{
  struct smx_request request = { .module = module, .tape = tape };
  struct smx_chain chain;
  SMX_TRY (smx_check_request (context, args, &request));
  SMX_TRY (smx_join_chain (context, neighbors, tape, &request, &chain));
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
                    module_forward (context, module, args, tape, NULL));
}

seqmix_status
seqmix_segment_forward (seqmix_context *context, const seqmix_module *module,
                        const seqmix_module_args *args, seqmix_tape *tape,
                        const seqmix_neighbors *neighbors)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "segment_forward", &callers));
  return smx_leave (context, &callers,
                    module_forward (context, module, args, tape, neighbors));
}

static seqmix_status
module_backward (seqmix_context *context, seqmix_module *module,
                 const seqmix_tape *tape, const seqmix_module_args *grads,
                 const seqmix_neighbors *neighbors)
{
  struct smx_request request
      = { .module = module, .tape = tape, .backward = true };
  struct smx_chain chain;
  SMX_TRY (smx_check_request (context, grads, &request));
  SMX_TRY (smx_join_chain (context, neighbors, NULL, &request, &chain));
  if (smx_next_trainable_run (module, &(struct smx_range){ 0 }))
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
                    module_backward (context, module, tape, grads, NULL));
}

seqmix_status
seqmix_segment_backward (seqmix_context *context, seqmix_module *module,
                         const seqmix_tape *tape,
                         const seqmix_module_args *grads,
                         const seqmix_neighbors *neighbors)
{
  fenv_t callers;
  SMX_TRY (smx_enter (context, "segment_backward", &callers));
  return smx_leave (context, &callers,
                    module_backward (context, module, tape, grads, neighbors));
}
