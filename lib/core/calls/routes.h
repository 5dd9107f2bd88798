/* What the core does round a backend, so that every kernel serves states in
   chosen slots, snapshots, 16-bit states and batch invariance.  */

#ifndef SMX_ROUTES_H
#define SMX_ROUTES_H

#include "backend/pieces.h"
#include "core/checks/check.h"

/* A parameter: all sequences share it, and its gradient is their sum.  */
static inline bool
smx_is_shared (const struct smx_tensor_spec *spec)
{
  return spec->role == SMX_INPUT && !smx_is_per_token (spec);
}

/* routes.c.  In all, CALL's tensors are simplified as backend.h promises.  */

/* What CALL's `step' is to be.  */
bool smx_is_step (seqmix_context *context, const struct smx_call *call);
/* Whether the backend gets copies of all the states in place of CALL's.  */
bool smx_copies_states (seqmix_context *context, const struct smx_call *call,
                        const struct smx_routes *routes);
/* As the backend's run.  A packed call has no snapshots.  With MASKS, the
   outputs of sequences without a slot become zero or NaN.  */
seqmix_status smx_run_routed (seqmix_context *context, struct smx_call *call,
                              const struct smx_routes *routes, bool masks);

/* stretches.c: as the backend's run, but keeps to the device's
   longest_stretch.  */
seqmix_status smx_run_in_stretches (seqmix_context *context,
                                    struct smx_call *call);

/* sequences.c: a CALL with host offsets or none, as one call for each of its
   sequences.  Its tensors are as the caller gave them.  With BYTES, it only
   measures.  */
seqmix_status smx_run_each_sequence (seqmix_context *context,
                                     const struct smx_call *call,
                                     int64_t *bytes);

/* call.c: one such call.  */
seqmix_status smx_run_part (seqmix_context *context,
                            const struct smx_call *whole, const void *args,
                            const void *grads, int64_t *bytes);

#endif
