/* The delta rule on a GPU, for delta_scan and kdn_scan.  It has portable
   kernels and, in the CUDA plugin, tensor-core ones:

       state = diag (exp (log_decay)) state
       state = state + kappa (v - k^T state)^T        y = q^T state

   In kdn_scan, the Kalman gain's kernels run before and after it.  */

#ifndef SMX_GPU_DELTA_RULE_H
#define SMX_GPU_DELTA_RULE_H

#include "gpu/gpu.h"

SEQMIX_BEGIN_DECLS

/* Any strides.  `Either' is the call's type or the wide one.  The sizes and
   the packing are the call's.  */
struct smx_delta
{
  /* [B,T,G,K].  The formula's q and k are these, normalised if that is asked
     for, and q is then scaled.  */
  seqmix_tensor q, k;
  bool normalised;
  double eps; /* 0: the norms are kdn_scan's */
  double scale;
  /* [B,T,G], wide: what normalises each, where it is known already.  */
  seqmix_tensor q_factor, k_factor;
  seqmix_tensor v; /* [B,T,H,V] */
  /* [B,T,H,K], either; absent: beta times the formula's k.  The tensor-core
     kernels also take both, and multiply them.  */
  seqmix_tensor kappa;
  seqmix_tensor beta; /* [B,T,H], either */
  /* [B,T,H,K], either; the last stride is 0 for ONE_DECAY a head.  With a_log
     and u = this + dt_bias, the formula's is -exp (a_log) softplus (u), or
     -decay_bound sigmoid (exp (a_log) u) unless that bound is 0.  */
  seqmix_tensor log_decay;
  bool one_decay;
  double decay_bound;
  /* kappa is the Kalman gain, and the log decay at least ln 1e-6.  */
  bool has_gain;
  double beta_max;              /* only in a step: as delta_scan's */
  seqmix_tensor a_log, dt_bias; /* [H]? and [H,K]?, or [H]? for one decay */
  seqmix_tensor state_in;       /* [S,H,K,V]? */
  seqmix_tensor y, state_out;   /* forward only; the latter may be absent */
};

/* Any may be absent.  */
struct smx_delta_grads
{
  seqmix_tensor y, state_out; /* read */
  seqmix_tensor v, state_in, q, beta;
  /* The last is that of the formula's own log decay.  With has_gain so is the
     first of its k, and all three are dense, wide [B,T,H,K].  */
  seqmix_tensor k, kappa, log_decay;
  /* Only for mma.c: where that goes instead, with any type and strides.  */
  seqmix_tensor finished_log_decay;
};

/* Runs the delta rule in chunks, backward unless GRADS is null, and sets the
   call's path.  */
typedef seqmix_status smx_delta_planner (struct smx_gpu *gpu,
                                         struct smx_call *call,
                                         const struct smx_delta *delta,
                                         const struct smx_delta_grads *grads);

/* l2norm.c: the portable one.  */
smx_delta_planner smx_gpu_delta_portable;

/* Fills in the factors.  */
seqmix_status smx_gpu_delta_l2norm (struct smx_gpu *gpu, struct smx_call *call,
                                    struct smx_delta *delta);

/* chunked.c: its core, which needs the factors.  The gradients of q, k, kappa
   and log_decay are all those of the formula's own vectors, for each head, as
   if they were independent: dense, wide [B,T,H,K].  */
smx_delta_planner smx_gpu_delta_chunks;

/* gates.c: the activation of a log decay or of beta, or the gradients of its
   tensors.  With u = raw + bias it is limit sigmoid (exp (a_log) u), or if the
   limit is 0, -exp (a_log) softplus (u).  */
struct smx_delta_gate
{
  seqmix_tensor raw;         /* [B,T,H,K] or [B,T,H], either */
  seqmix_tensor a_log, bias; /* [H]?, and [H,K]? or [H]? */
  double limit;
};

/* *GATES is taken from the scratch, and is wide.  */
seqmix_status smx_gpu_delta_gate (struct smx_gpu *gpu, struct smx_call *call,
                                  const struct smx_delta_gate *gate,
                                  seqmix_tensor *gates);
/* Room for the gates' gradient; absent if GRADS asks for nothing.  */
seqmix_tensor smx_gpu_delta_gate_grads (struct smx_call *call,
                                        const struct smx_delta_gate *gate,
                                        const struct smx_delta_gate *grads);
/* From that gradient to GRADS.  */
seqmix_status smx_gpu_delta_gate_backward (struct smx_gpu *gpu,
                                           struct smx_call *call,
                                           const struct smx_delta_gate *gate,
                                           const seqmix_tensor *gate_grads,
                                           const struct smx_delta_gate *grads);

/* step.c: a step of kdn_scan, whose gain is GAIN, or of delta_scan, if that is
   null.  */
struct smx_gpu_gain;
seqmix_status smx_gpu_delta_step (struct smx_gpu *gpu, struct smx_call *call,
                                  const struct smx_delta *delta,
                                  const struct smx_gpu_gain *gain);

/* operators.c: a call of kdn_scan as its delta rule, which lacks kappa, and
   the gradients of that, some of them in the scratch.  With NARROW, those of k
   and the log decay have the call's type.  */
struct smx_delta smx_gpu_kdn_delta (const struct smx_call *call);
struct smx_delta_grads smx_gpu_kdn_delta_grads (struct smx_call *call,
                                                bool narrow);

/* Runs a call of delta_scan or kdn_scan, on CHUNKED unless it is a step.  */
seqmix_status smx_gpu_delta_rule (struct smx_gpu *gpu, struct smx_call *call,
                                  smx_delta_planner *chunked);

SEQMIX_END_DECLS

#endif
