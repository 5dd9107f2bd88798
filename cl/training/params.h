/* The parameters of this folder's kernels.  */

#ifndef SMX_CL_TRAINING_PARAMS_H
#define SMX_CL_TRAINING_PARAMS_H

#include "cl/common/view.h"

#define SMX_SQUARED_TERM 0
#define SMX_GAUSSIAN_TERM 1
#define SMX_QUANTILE_TERM 2

/* Backward, loss is its gradient.  */
struct smx_regression_params
{
  struct smx_view prediction, target, parameter, weight, loss;
  struct smx_view dprediction, dtarget, dparameter, dweight;
  int64_t T, C, elements;
  int64_t partial, parts; /* the offset of [2,parts] */
  int64_t term;
  smx_real_bits level; /* stands for an absent parameter */
};

struct smx_cross_entropy_params
{
  struct smx_view logits, target, loss, dlogits;
  int64_t T, C, tokens, ignore_index;
  int64_t terms; /* the offset of [tokens], or backward, of the scale */
  int64_t backward;
};

struct smx_dropout_params
{
  struct smx_view x, counters;
  int64_t T, C, tokens;
  uint64_t key, first, threshold;
  smx_real_bits factor; /* of what is kept */
};

struct smx_column_sum_params
{
  struct smx_view x, sum;
  int64_t M, C;
  int64_t rows, parts; /* rows in a part */
  int64_t add;
};

#define SMX_CLIP_SCALES 3

struct smx_clip_params
{
  struct smx_view gradient, norm, not_finite;
  int64_t C, measure_only;
  int64_t partial, parts; /* the offset of [SMX_CLIP_SCALES,parts] */
  smx_real_bits max_norm;
};

/* A `rest' is one minus that beta, and a `correction' 1 / (1 - beta^step).  */
struct smx_adamw_params
{
  struct smx_view parameter, gradient, mean, square;
  int64_t C, decayed;
  smx_real_bits beta1, rest1, correction1, beta2, rest2, correction2;
  smx_real_bits learning_rate, eps, weight_decay;
};

#endif
