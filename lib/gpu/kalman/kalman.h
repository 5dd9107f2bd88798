/* The Kalman gain on a GPU, for kalman_gain and kdn_scan.  */

#ifndef SMX_GPU_KALMAN_H
#define SMX_GPU_KALMAN_H

#include "gpu/common/planning.h"

#include "cl/kalman/params.h"

SEQMIX_BEGIN_DECLS

/* The gain's arguments, or their gradients.  With a_log, they are kdn_scan's
   raw projections, and log_decay is its retention.  */
struct smx_gain_tensors
{
  seqmix_tensor k, log_decay, omega, r, kappa;
  seqmix_tensor a_log, dt_bias, precision, log_info_scale;
  seqmix_tensor variance_in, variance_out;
};

struct smx_gpu_gain
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  struct smx_gain_tensors args;
  double omega_min, r_min, info_scale;
  bool zero_is_new;
  /* With a_log; dense and wide.  The factors that normalise k, [B,T,H], and
     the delta rule's gradients, [B,T,H,K].  */
  seqmix_tensor k_factor, delta_dk, delta_dlog_decay;
  /* Set by smx_gpu_gain_forward.  */
  struct smx_gpu_cuts cuts;
  seqmix_tensor maps, edges;
};

/* delta_rule/operators.c: those of a call of kdn_scan.  */
struct smx_gpu_gain smx_gpu_kdn_gain (struct smx_gpu *gpu,
                                      struct smx_call *call);
struct smx_gain_tensors
smx_gpu_kdn_gain_tensors (const seqmix_kdn_scan_args *args);

struct smx_kalman_inputs smx_gpu_gain_inputs (const struct smx_gpu_gain *gain);

/* Writes kappa and variance_out, where they are present.  */
seqmix_status smx_gpu_gain_forward (struct smx_gpu_gain *gain);

/* Follows smx_gpu_gain_forward.  */
seqmix_status smx_gpu_gain_backward (const struct smx_gpu_gain *gain,
                                     const struct smx_gain_tensors *grads);

SEQMIX_END_DECLS

#endif
