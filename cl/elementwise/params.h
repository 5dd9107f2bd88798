/* The parameters of this folder's kernels.  */

#ifndef SMX_CL_ELEMENTWISE_PARAMS_H
#define SMX_CL_ELEMENTWISE_PARAMS_H

#include "cl/common/chunks.h"

/* The widest filter whose window slides through registers.  */
#define SMX_CONV_WINDOW 4

/* Backward, y and history_out are the gradients that come in.  */
struct smx_conv_params
{
  struct smx_chunks chunks;
  struct smx_view x, y, weight, bias, history_in, history_out;
  int64_t C, W;
  int64_t silu;
  struct smx_slots slots; /* only in a step */

  /* Only backward.  */
  struct smx_view x_grad, history_grad;
  struct smx_view slopes;       /* [B,T,C] */
  struct smx_view weight_terms; /* [blocks,W,C] */
  struct smx_view bias_terms;   /* [blocks,C] */
  int64_t blocks;
};

/* The channels that a work-item moves together, and holds at a time.  */
#define SMX_NORM_VECTOR 8
#define SMX_NORM_HELD 16

/* Backward, y is its gradient.  */
struct smx_gated_norm_params
{
  struct smx_view x, z, y, weight;
  int64_t T, tokens;     /* the second is B T */
  int64_t groups, width; /* the second is C / groups */
  int64_t weight_step;   /* from group to group: the width, or 0 */
  int64_t gate_first, silu;
  smx_real_bits eps, inverse_width;
  int64_t lane_bits;      /* log2 of the work-items that share a row */
  int64_t rounds;         /* that they take for the width */
  int64_t tokens_at_once; /* on the whole device, roughly */

  /* Only backward.  */
  struct smx_view x_grad, z_grad;
  struct smx_view weight_terms; /* [blocks,C]? */
  int64_t blocks, block_tokens;
};

/* For q or k.  Forward, FROM is the input and TO the output.  Backward, they
   are the gradients of the output and the input.  */
struct smx_rotary_side
{
  struct smx_view from, to, input;
};

struct smx_rotary_params
{
  struct smx_rotary_side q, k;
  struct smx_view angle, angle_grad;
  int64_t B, T, H, N, R;
  int64_t backward;
};

struct smx_rows_params
{
  struct smx_view table, index, rows;
  int64_t B, T, C, V;
  int64_t scattering;
  int64_t classes; /* a power of two */
};

struct smx_scale_params
{
  struct smx_view x;
  int64_t M, C;
  smx_real_bits factor;
};

struct smx_standardize_params
{
  struct smx_view x, mean, scale, gaps, y, missing;
  int64_t M, C;
  int64_t inverse;
};

/* Backward, Y is its gradient.  */
struct smx_swiglu_params
{
  struct smx_view x, z, y, dx, dz;
  int64_t B, T, C;
  int64_t backward;
};

#endif
