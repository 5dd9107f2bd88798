/* Decoding makes the same small call again and again.  Its state remembers how
   much memory that needs, and where the backend can, a recording of its work.
   The recording serves any x, y and indices, as the pass copies them all.  */

#ifndef SMX_REPEATS_H
#define SMX_REPEATS_H

#include "layers/arguments.h"

/* What state_out remembers of REQUEST, which may be nothing yet.  Null if it
   is no call of that kind.  */
struct smx_repeat *smx_find_repeat (const seqmix_context *context,
                                    const struct smx_request *request);
/* Does WORK, or in the phase that runs, replays what it did before.  */
seqmix_status smx_run_or_replay (struct smx_pass *pass,
                                 seqmix_status (*work) (void *), void *data);
void smx_forget_repeats (seqmix_state *state);

#endif
