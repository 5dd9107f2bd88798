/* The parameters of the Kalman gain's kernels.  */

#ifndef SMX_CL_KALMAN_PARAMS_H
#define SMX_CL_KALMAN_PARAMS_H

#include "cl/common/chunks.h"

#define SMX_KALMAN_CHUNK 64

/* The most work-items in a group that walks a chunk.  */
#define SMX_KALMAN_THREADS(dtype) ((dtype) == SMX_F64 ? 64 : 128)

/* What kalman_gain reads.  With a_log they are kdn_scan's raw projections
   instead, and log_decay is its retention.  */
struct smx_kalman_inputs
{
  struct smx_view k, log_decay, omega, r, a_log, dt_bias, log_info_scale;
  smx_real_bits omega_min, r_min, info_scale;
};

/* Tensors that have only an offset are dense and wide.  */
struct smx_kalman_params
{
  struct smx_kalman_inputs in;
  struct smx_chunks chunks;
  struct smx_view kappa; /* backward, its gradient */
  int64_t H, K;
  int64_t k_factor; /* [B,T,H], with a_log */
  int64_t maps;     /* [chunks,H,K,4] */
  int64_t edges;    /* [chunks,H,K]: the variance at each chunk's start */
  /* Backward, [B,T,H,2]: 1 / kappa's denominator, and its gradient.  */
  int64_t denominators;
};

/* A chunk's terms of the parameters' gradients.  */
enum
{
  SMX_A_LOG_TERM,
  SMX_DT_BIAS_TERM,
  SMX_INFO_SCALE_TERM,
  SMX_KALMAN_TERMS
};

struct smx_kalman_grad_params
{
  struct smx_kalman_params walk;
  struct smx_view k, log_decay, omega, r; /* gradients */
  /* [B,T,H,K], with a_log: the delta rule's gradients.  */
  int64_t delta_dk, delta_dlog_decay;
  int64_t edge_grads; /* [chunks,H,K]: the variance's, at each chunk's end */
  int64_t terms;      /* [SMX_KALMAN_TERMS,chunks,H,K] */
};

struct smx_kalman_scan_params
{
  struct smx_chunks chunks;
  struct smx_view first, last, precision, variance_in;
  int64_t H, K;
  int64_t maps, edges;
  int64_t precision_terms; /* [S,H,K], backward with precision */
  int64_t backward, zero_is_new;
};

struct smx_kalman_step_params
{
  struct smx_kalman_inputs in;
  struct smx_view variance_in, variance_out, kappa;
  int64_t H, K;
};

#endif
