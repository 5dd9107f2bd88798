/* The parameters that the steps of both Mambas have.  */

#ifndef SMX_CL_STEP_H
#define SMX_CL_STEP_H

#include "shared.h"

/* The rows of a state that a work-item of a step holds.  */
#define SMX_MAMBA2_STEP_ROWS 4
#define SMX_MAMBA3_STEP_ROWS 8

/* The usual number of work-items in a group, and the most that share a row. */
#define SMX_STEP_THREADS 128
#define SMX_STEP_LANES 64

struct smx_step_shape
{
  struct smx_view state_in, state_out;
  int64_t H, P, N, group_heads;
  int64_t lane_bits; /* log2 of the work-items that share a row */
  int64_t bands;     /* of a head's rows; a work-group holds one at a time */
};

#endif
