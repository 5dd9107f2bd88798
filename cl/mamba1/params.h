/* The parameters of mamba1_scan's kernels.  */

#ifndef SMX_CL_MAMBA1_PARAMS_H
#define SMX_CL_MAMBA1_PARAMS_H

#include "cl/common/chunks.h"
#include "cl/common/tiling.h"

/* The tokens that a work-group stages at once, which is also the distance
   between checkpoints.  */
#define SMX_MAMBA1_CHUNK 16
/* A launch takes a slice of at most this many of a channel's N states.  */
#define SMX_MAMBA1_STATES 16

/* The work-items of a group, as local memory allows, and their channels.  */
#define SMX_MAMBA1_THREADS(class, dtype)                                      \
  ((dtype) == SMX_F64 ? ((class) == SMX_LARGE_GPU ? 32 : 16)                  \
                      : ((class) == SMX_LARGE_GPU ? 128 : 32))
#define SMX_MAMBA1_CHANNELS(class, dtype)                                     \
  (SMX_MAMBA1_THREADS (class, dtype) / 2)

/* The work-items that share a channel in a step, and its rows of x.  */
#define SMX_MAMBA1_STEP_LANES(variant)                                        \
  (SMX_MAMBA1_STATES / SMX_STEP_WIDTH (variant))
#define SMX_MAMBA1_STEP_ROWS 4
#define SMX_MAMBA1_STEP_THREADS 128
/* Whether those may be tokens.  A 16-bit state leaves no registers for it.  */
#define SMX_MAMBA1_TAKES_TOKEN_ROWS(variant) ((variant) < SMX_BF16_STATE)

/* A tensor [C].  Whole views would take the arguments past 1024 bytes.  */
struct smx_mamba1_vector
{
  int64_t offset, stride;
};

/* The views of a, b, c and the states are the launch's slices of N.  A tensor
   that has only an offset is dense and wide.  */
struct smx_mamba1_params
{
  struct smx_view x, dt, a, b, c, z, state_in, d_y;
  struct smx_mamba1_vector dt_bias, d;
  /* [B,T,C,planes]: sums over the earlier slices, if there are several.  */
  struct smx_view carry;
  struct smx_chunks segments;
  int64_t C, G, states;
  int64_t blocks;      /* of channels, in a group */
  int64_t row_pitch;   /* G blocks states: a token's terms of b or c */
  int64_t boundaries;  /* [boundaries,C,16]: the states between segments */
  int64_t checkpoints; /* [B T / 16 + segments,C,16] */
  int64_t flags;
};

#define SMX_MAMBA1_A_IS_LOG 1
#define SMX_MAMBA1_SOFTPLUS 2
/* x has its tokens side by side, and not its channels.  */
#define SMX_MAMBA1_CHANNEL_MAJOR 4
#define SMX_MAMBA1_FIRST_SLICE 8
#define SMX_MAMBA1_LAST_SLICE 16

/* The planes of the carry.  */
#define SMX_MAMBA1_CARRY_Y 0
#define SMX_MAMBA1_CARRY_X 1
#define SMX_MAMBA1_CARRY_DT 2

struct smx_mamba1_forward_params
{
  struct smx_mamba1_params scan;
  struct smx_view out, state_out;
};

/* In REVERSE, the state is its gradient, and state_in that of state_out.  */
struct smx_mamba1_segment_params
{
  struct smx_mamba1_params scan;
  int64_t delta_sums; /* [boundaries,C] */
  int64_t reverse;
};

/* The terms of each segment in the gradients of dt_bias and d.  */
#define SMX_MAMBA1_CHANNEL_TERMS 2

struct smx_mamba1_backward_params
{
  struct smx_mamba1_params scan;
  struct smx_view d_x, d_dt, d_state_in, d_state_out;
  int64_t d_boundaries;
  int64_t row_terms, row_plane; /* [2,B T G,blocks,states]: of b, and of c */
  int64_t rate_terms;           /* [segments,C,states] */
  /* [2,segments,SMX_MAMBA1_CHANNEL_TERMS,C]: of dt_bias, and of d.  */
  int64_t channel_terms;
};

struct smx_mamba1_step_params
{
  struct smx_view x, dt, dt_bias, a, b, c, d, z, state_in, state_out, y;
  struct smx_slots slots;
  int64_t B, C, N, group_channels;
  int64_t flags;
  int64_t rows_are_tokens;
};

#endif
