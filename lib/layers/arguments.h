/* The arguments of a module's forward or backward call.  */

#ifndef SMX_ARGUMENTS_H
#define SMX_ARGUMENTS_H

#include "layers/pass.h"

struct smx_request
{
  const seqmix_module *module;
  const seqmix_tape *tape;
  bool backward;
  seqmix_module_args args; /* backward: the gradients */
  struct smx_batch batch;
  bool has_state; /* whether forward has, or had, a state_in */
  int64_t most_tokens, most_sequences; /* of a part; 0: the call is whole */
  struct smx_chain *chain;             /* null: the sequences are whole */
  seqmix_tensor stream; /* absent, or [B,T,D]: h between two blocks */
  /* Absent, or the device's offsets, if a graph could take it in windows.  */
  seqmix_tensor graph_offsets;
  bool in_windows;
  bool drops_skipped; /* sequences, before the network sees them */
};

/* Given the first three members of REQUEST, checks them and the caller's
   ARGS, and sets all the rest but the limits.  */
seqmix_status smx_check_request (seqmix_context *context,
                                 const seqmix_module_args *args,
                                 struct smx_request *request);

static inline int64_t
smx_inputs_of (const struct smx_plan *plan)
{
  return plan->model.blocks > 0 ? plan->model.inputs : plan->layer.width;
}

static inline int64_t
smx_outputs_of (const struct smx_plan *plan)
{
  if (smx_takes_tokens (plan))
    return plan->model.vocabulary;
  return plan->model.blocks > 0 ? plan->model.outputs : plan->layer.width;
}

/* No states if STATE is null.  */
static inline struct smx_states
smx_states_of (const seqmix_state *state)
{
  return state ? state->all : (struct smx_states){ 0 };
}

#endif
