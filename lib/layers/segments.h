/* A module's pass over one segment of its sequences.  Before each operator
   that has states, those of its neighbour arrive in the pass's own copy of
   state_in, which a tape keeps.  So the rest of the pass is as usual.  */

#ifndef SMX_LAYERS_SEGMENTS_H
#define SMX_LAYERS_SEGMENTS_H

#include "layers/arguments.h"
#include "segments/segment.h"

struct smx_chain
{
  seqmix_neighbors neighbors;
  bool backward;
  /* Null, or the tape's.  Forward appends to them, and backward takes them
     from the end.  */
  struct smx_summaries *recording;
  struct smx_summaries recorded;
  /* For blockwise.c.  */
  struct smx_token_source tokens;
  int exchanges; /* done, in this block */
};

/* Parts of a segment that run only to extend the SUMMARY of one operator's
   ROUND.  */
struct smx_sweep
{
  int target, passed; /* counts of operators with states before it */
  const struct smx_round *round;
  const seqmix_tensor *summary;
};

/* For a checked REQUEST.  TAPE is the one that it records, or null.  If
   NEIGHBORS is null, the sequences are whole, and REQUEST gets no CHAIN.  */
seqmix_status smx_join_chain (seqmix_context *context,
                              const seqmix_neighbors *neighbors,
                              seqmix_tape *tape, struct smx_request *request,
                              struct smx_chain *chain);

/* The rest do nothing in a pass that has neither a chain nor a sweep.  */

/* Replaces *STATES, which may be none, by a temporary copy.  */
seqmix_status smx_own_states (struct smx_pass *pass,
                              struct smx_states *states);
/* Comes before OP runs with these arguments.  At a sweep's target, it leaves
   the phase that runs.  */
seqmix_status smx_exchange_for (struct smx_pass *pass,
                                const struct smx_operator *op,
                                const void *args, const void *grads);
/* For a pass without tokens, which still hands the states on.  */
seqmix_status smx_relay_states (struct smx_pass *pass);

#endif
