/* The parameters of the kernels that mimo_scan adds to Mamba-3's.  */

#ifndef SMX_CL_SSD_MIMO_PARAMS_H
#define SMX_CL_SSD_MIMO_PARAMS_H

#include "cl/ssd/params.h"

#define SMX_MIMO_MOST_RANK 16

struct smx_mimo_shape
{
  int64_t B, T, H, P, M, row_bits;
};

struct smx_mimo_input_params
{
  struct smx_mimo_shape shape;
  struct smx_view x, mimo_x, rows;
  struct smx_view x_grad, terms; /* only backward */
};

struct smx_mimo_last_params
{
  struct smx_mimo_shape shape;
  struct smx_chunks chunks;
  struct smx_view x, entering, leaving;
  int64_t backward;
};

struct smx_mimo_output
{
  struct smx_view z, mimo_z, mimo_o, norm_weight, y;
  smx_real_bits eps;
};

struct smx_mimo_output_params
{
  struct smx_mimo_shape shape;
  struct smx_mimo_output output;
  struct smx_view rows, norms;
  int64_t backward;
  struct smx_view z_grad, z_terms, o_terms, weight_terms;
};

/* The middle axis of a step's `keys', [B,H,3,M,N].  */
enum smx_mimo_step_key
{
  SMX_MIMO_Q,
  SMX_MIMO_K,
  SMX_MIMO_LAST_K,
  SMX_MIMO_KEYS
};

/* The last axis of its `weights', [B,H,3].  */
enum smx_mimo_step_weight
{
  SMX_MIMO_DECAY,
  SMX_MIMO_X_WEIGHT,
  SMX_MIMO_LAST_X_WEIGHT,
  SMX_MIMO_WEIGHTS
};

/* The axis M of b, c and last_k comes last, in place of that of time.  */
struct smx_mimo_key_params
{
  struct smx_mamba3_activation activation;
  struct smx_mamba3_rates rates;
  struct smx_view dt_bias, angle, b, c, b_bias, c_bias;
  struct smx_view phase_in, phase_out, last_k_in, last_k_out;
  struct smx_slots slots;
  int64_t keys, weights; /* offsets */
  int64_t B, H, M, N, R, group_heads;
};

struct smx_mimo_step_params
{
  struct smx_step_shape shape;
  struct smx_mimo_output output;
  struct smx_view x, mimo_x, d, last_x_in, last_x_out;
  int64_t keys, weights, rows; /* offsets */
  int64_t M;
};

#endif
