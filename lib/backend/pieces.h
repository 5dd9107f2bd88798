/* For code that runs a forward call in pieces of time.  */

#ifndef SMX_BACKEND_PIECES_H
#define SMX_BACKEND_PIECES_H

#include "backend/backend.h"

/* Of an operator.  */
#define SMX_MOST_STATES 4

/* A tensor for the row SPEC, from CALL's scratch.  Absent if it would have no
   elements.  */
static inline seqmix_tensor
smx_take_for_row (struct smx_call *call, const struct smx_tensor_spec *spec)
{
  int rank;
  int64_t shape[SEQMIX_MAX_RANK] = { 0 };
  const char *letters = smx_shape_form (spec, 0, &rank);
  for (int axis = 0; axis < rank; axis++)
    shape[axis] = *smx_size_of (&call->sizes, letters[axis]);
  seqmix_dtype dtype = spec->type == SMX_WIDE_TYPE
                           ? smx_wide_dtype (call->dtype)
                           : call->dtype;
  return smx_simplified (smx_take (&call->scratch, dtype, rank, shape));
}

/* CALL, for LENGTH tokens from START.  ARGS is room for its arguments.  */
static inline struct smx_call
smx_piece_of (const struct smx_call *call, int64_t start, int64_t length,
              struct smx_args *args)
{
  struct smx_call piece = *call;
  piece.args = memcpy (args, call->args, call->op->args_size);
  piece.sizes.T = length;
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      seqmix_tensor *tensor = smx_tensor_in (args, &call->op->tensors[i]);
      if (smx_present (tensor) && smx_is_per_token (&call->op->tensors[i]))
        *tensor = smx_simplified (smx_slice (*tensor, 1, start, length));
    }
  return piece;
}

#endif
