/* The parameters of delta_rows.cl and delta_step.cl.  */

#ifndef SMX_CL_DELTA_FAMILY_H
#define SMX_CL_DELTA_FAMILY_H

#include "kalman.h"

#define SMX_DELTA_ROW_THREADS 128 /* at most */

/* Tensors that have only an offset are dense and wide.  */
struct smx_delta_row_params
{
  struct smx_view q, k;
  int64_t rows; /* B T G */
  int64_t T, G, K;
  int64_t lane_bits; /* log2 of the work-items that share a row: 2 or more */
  int64_t normalised;
  int64_t q_factor, k_factor; /* [B,T,G] */
  smx_real_bits eps;          /* 0: the norms are kdn_scan's */
};

struct smx_delta_row_grad_params
{
  struct smx_delta_row_params rows;
  struct smx_view beta;
  /* Of the last two, one is for a decay a channel and one for a decay a
     head.  */
  struct smx_view q_grad, k_grad, kappa_grad, beta_grad, decay_grad,
      head_decay_grad;
  /* [B,T,H,K]: the memory's gradients.  */
  int64_t memory_q, memory_k, memory_kappa, memory_decay;
  int64_t group_heads;
  smx_real_bits scale;
};

/* A step's work-item owns this many rows of four columns.  Its group has the
   head's vectors in local memory, so a larger K takes another kernel.  */
#define SMX_DELTA_STEP_ROWS 16
#define SMX_DELTA_STEP_K 256
#define SMX_DELTA_STEP_THREADS(dtype) ((dtype) == SMX_F64 ? 64 : 256)

struct smx_delta_step_params
{
  /* Without a_log the call is delta_scan's, whose kappa takes the place of
     omega, and beta that of r.  */
  struct smx_kalman_inputs in;
  struct smx_view q, v, y, state_in, state_out;
  struct smx_view precision, variance_in, variance_out;
  int64_t H, K, V, group_heads;
  int64_t lane_bits; /* log2 of the work-items that share a row */
  int64_t zero_is_new;
  int64_t splits; /* work-groups for one head */
  smx_real_bits scale, eps;
};

#endif
