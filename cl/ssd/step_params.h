/* The parameters of SSD's decoding steps.  */

#ifndef SMX_CL_SSD_STEP_PARAMS_H
#define SMX_CL_SSD_STEP_PARAMS_H

#include "cl/common/tiling.h"
#include "cl/ssd/mimo_params.h"

/* The most work-items in a group.  Its local memory is in proportion.  */
#define SMX_STEP_THREADS(class, dtype)                                        \
  (((class) == SMX_LARGE_GPU ? 256 : 128) / ((dtype) == SMX_F64 ? 2 : 1))

/* For each scan, the rows of a state that a work-item holds, the most that a
   work-group does, and its most work-items.  */
#define SMX_MAMBA2_STEP_ROWS(variant) (SMX_IS_NARROW (variant) ? 8 : 4)
#define SMX_MAMBA2_STEP_HEIGHT(threads, rows) ((threads) / 32 * (rows))
#define SMX_MAMBA2_STEP_ITEMS(threads) ((threads) < 128 ? (threads) : 128)
#define SMX_MAMBA3_STEP_ROWS 8
#define SMX_MAMBA3_STEP_HEIGHT(threads) ((threads) / 4)
#define SMX_MIMO_STEP_ROWS 8

/* The room for the lanes' parts of y.  A token takes one for each row of each
   work-item.  */
#define SMX_MAMBA2_STEP_PARTS(threads) (8 * (threads))
#define SMX_MAMBA3_STEP_PARTS(threads, variant)                               \
  ((SMX_IS_NARROW (variant) ? 8 : 16) * (threads))

/* The room for keys.  On a large GPU, that is for 8 tokens at N = 128, and for
   a rank of 8.  */
#define SMX_STEP_KEYS(threads) (17 * (threads) / 2)
#define SMX_MIMO_STEP_KEYS(threads) (12 * (threads))
/* And for the rank times P.  */
#define SMX_MIMO_STEP_INPUTS(threads) (2 * (threads))

struct smx_step_shape
{
  struct smx_view4 state_in, state_out;
  struct smx_slots slots;
  int32_t H, P, N, group_heads;
  int32_t lane_bits;   /* log2 of the work-items that share a row */
  int32_t height_bits; /* and of the rows of a tile */
  int32_t pitch;       /* N, rounded up to the work-items' vectors */
  int32_t pass_tokens; /* whose parts of y are added up together */
};

struct smx_mamba2_step_params
{
  struct smx_mamba2_rates rates;
  struct smx_step_shape shape;
  struct smx_view4 b, c, x, z, y;
  struct smx_view2 d;
};

struct smx_mamba3_step_params
{
  struct smx_step_shape shape;
  struct smx_mamba3_activation activation;
  struct smx_view angle;
  struct smx_view4 b, c, x, z, y;
  struct smx_view3 dt, a, trap;
  struct smx_view1 dt_bias;
  struct smx_view2 b_bias, c_bias, d;
  struct smx_view3 phase_in, last_k_in, last_x_in;
  struct smx_view3 phase_out, last_k_out, last_x_out;
  int32_t dt_type, a_type, trap_type, R;
  int32_t pair_bits, phase_bits; /* log2 of pitch / 2 and R, rounded up */
};

/* MIMO's `controls' are [B,H,T,SMX_MIMO_ROTATIONS + 2 R].  The rotations are
   pairs of a cosine and a sine.  */
enum smx_mimo_control
{
  SMX_MIMO_DECAY,
  SMX_MIMO_X_WEIGHT,
  SMX_MIMO_LAST_X_WEIGHT,
  SMX_MIMO_ROTATIONS
};

struct smx_mimo_control_params
{
  struct smx_mamba3_activation activation;
  struct smx_mamba3_rates rates;
  struct smx_view dt_bias, angle, phase_in, phase_out;
  struct smx_slots slots;
  int64_t controls; /* an offset */
  int64_t B, H, R;
  int64_t token_bits; /* log2 of the tokens, rounded up */
};

/* The axis M of b, c, their biases and last_k comes last.  */
struct smx_mimo_step_params
{
  struct smx_step_shape shape;
  struct smx_view5 b, c;
  struct smx_view4 last_k_in, last_k_out, x, z, y;
  struct smx_view3 b_bias, c_bias, mimo_x, mimo_z, mimo_o;
  struct smx_view3 last_x_in, last_x_out;
  struct smx_view2 d, norm_weight;
  int64_t controls; /* an offset */
  smx_real_bits eps;
  int32_t M, R;
};

#endif
