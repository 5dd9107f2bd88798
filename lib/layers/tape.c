/* Tapes: which forward pass one holds.  The pass itself fills the arena.  */

#include <stdlib.h>

#include "layers/module.h"

seqmix_status
seqmix_tape_create (seqmix_context *context, seqmix_tape **tape)
{
  fenv_t callers;
  if (tape)
    *tape = NULL;
  SMX_TRY (smx_enter (context, "tape_create", &callers));
  if (!tape)
    return smx_leave (context, &callers, SMX_REFUSE (context, "tape is null"));
  *tape = smx_object_create (context, NULL, sizeof **tape);
  return smx_leave (context, &callers,
                    *tape ? SEQMIX_OK : SEQMIX_ERROR_MEMORY);
}

void
seqmix_tape_destroy (seqmix_tape *tape)
{
  if (!tape)
    return;
  fenv_t callers;
  smx_hold_environment (&callers);
  smx_arena_release (tape->held.owner, &tape->arena);
  fesetenv (&callers);
  free (tape->offsets.data);
  free (tape->summaries.buffer.data);
  smx_object_destroy (&tape->held, NULL, 0);
}

seqmix_status
smx_check_tape (seqmix_context *context, const seqmix_tape *tape)
{
  int64_t words = tape->arena.bytes > 0;
  seqmix_tensor buffer
      = smx_dense (tape->arena.buffers[0], context->device->backend->memory,
                   SEQMIX_F32, 1, &words);
  return smx_check_device (context, "tape", &tape->held, &buffer);
}

seqmix_status
smx_check_recording (seqmix_context *context, const seqmix_tape *tape,
                     const seqmix_module *module)
{
  if (!tape)
    return SMX_REFUSE (context, "tape is null");
  SMX_TRY (smx_check_tape (context, tape));
  if (!tape->held.plan)
    return SMX_REFUSE (context, "tape is empty: give it to "
                                "seqmix_module_forward first");
  if (tape->held.plan != module->held.plan)
    return SMX_REFUSE (context, "tape was recorded by another module");
  if (tape->version != module->version)
    return SMX_REFUSE (context,
                       "the parameters have changed since tape was recorded");
  return SEQMIX_OK;
}

seqmix_status
smx_start_recording (seqmix_context *context, seqmix_tape *tape,
                     const struct smx_batch *batch)
{
  smx_plan_release (tape->held.plan);
  tape->held.plan = NULL;
  tape->batch = *batch;
  if (!smx_present (&batch->offsets))
    return SEQMIX_OK;
  int64_t count = batch->S + 1;
  tape->batch.offsets = smx_dense (NULL, batch->offsets.memory,
                                   batch->offsets.dtype, 1, &count);
  /* The pass copies device offsets into the arena.  */
  if (batch->offsets.memory != SEQMIX_HOST)
    return SEQMIX_OK;
  SMX_TRY (
      smx_host_reserve (context, &tape->offsets, smx_bytes (&batch->offsets)));
  tape->batch.offsets.handle = tape->offsets.data;
  return smx_copy (context, &tape->batch.offsets, &batch->offsets);
}

void
smx_end_recording (seqmix_tape *tape, const seqmix_module *module,
                   bool has_state)
{
  tape->held.plan = smx_plan_retain (module->held.plan);
  tape->version = module->version;
  tape->has_state = has_state;
}
