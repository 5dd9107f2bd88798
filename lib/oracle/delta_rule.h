/* What kalman_gain, delta_scan and kdn_scan share: the token steps of the gain
   and of the delta rule, and the walk over one head of one sequence at a
   time.  */

#ifndef SMX_ORACLE_DELTA_RULE_H
#define SMX_ORACLE_DELTA_RULE_H

#include "oracle/history.h"

/* One token of one head as the steps see it, or its gradients.  */
struct delta_token
{
  double *q, *k, *log_decay, *omega, *kappa; /* [K] */
  double *v, *y;                             /* [V] */
  double r;
};

struct delta;

struct delta_operator
{
  bool has_gain, has_delta_rule;
  /* Optional.  Called with each sequence's first variance, and backward with
     its gradient, for a head's parameters.  */
  void (*start) (struct delta *delta, double *variance);
  void (*start_backward) (struct delta *delta, const double *d_variance);
  /* Fills the current token's inputs, and stores their gradients.  */
  void (*read) (struct delta *delta);
  void (*read_backward) (struct delta *delta);
};

/* Null where the operator has none.  OUTPUT is y, or else kappa.  */
struct delta_tensors
{
  const seqmix_tensor *output, *log_info_scale;
  const seqmix_tensor *variance_in, *variance_out, *state_in, *state_out;
};

/* The first member of an operator's own struct.  */
struct delta
{
  /* Set by the operator.  */
  const struct delta_operator *op;
  struct delta_tensors args, grads;
  double info_scale, scale;
  double least_log_decay;    /* for the state */
  double least_variance_out; /* 0: none */

  int64_t K, V, s, h, t;
  struct smx_sequence sequence;
  double head_info_scale; /* the manual's s */
  struct delta_token token;
  double *residual; /* [V]; v - k^T state */
  /* Flat: the variance [K], then the state [K,V].  */
  double *state;

  /* For backward.  */
  struct history history;
  struct delta_token d;
  double *d_state;
};

/* delta_rule.c: takes the shared scratch, and computes unless the call is
   measuring.  */
void smx_oracle_delta (struct delta *delta, struct smx_call *call);

/* delta_rule_steps.c.  AFTER may be BEFORE.  Backward, each adds to the
   token's gradients, and takes D_VARIANCE or D_STATE from after the token to
   before it.  */

/* Sets kappa.  */
void smx_oracle_gain_step (struct delta *delta, double *after,
                           const double *before);
void smx_oracle_gain_step_backward (struct delta *delta, const double *before,
                                    double *d_variance);
/* Sets y.  */
void smx_oracle_delta_rule_step (struct delta *delta, double *after,
                                 const double *before);
void smx_oracle_delta_rule_step_backward (struct delta *delta,
                                          const double *after,
                                          const double *before,
                                          double *d_state);

/* Element I of the current token and head.  */
static inline struct index
here (const struct delta *delta, int64_t i)
{
  return AT (delta->sequence.batch, delta->sequence.start + delta->t, delta->h,
             i);
}

static inline void
get_row (const struct delta *delta, double *to, const seqmix_tensor *from,
         int64_t count)
{
  get_along (to, from, here (delta, 0), 3, count);
}

static inline void
put_row (const struct delta *delta, const seqmix_tensor *to,
         const double *from, int64_t count)
{
  put_along (to, here (delta, 0), 3, from, count);
}

static inline void
divide (double *u, double divisor, int64_t count)
{
  for (int64_t i = 0; i < count; i++)
    u[i] /= divisor;
}

/* Takes D back through UNIT = u / NORM, where NORM^2 = |u|^2 + a constant.  */
static inline void
normalize_backward (double *d, const double *unit, double norm, int64_t count)
{
  double along = dot (d, unit, count);
  for (int64_t i = 0; i < count; i++)
    d[i] = (d[i] - along * unit[i]) / norm;
}

#endif
