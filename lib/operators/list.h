/* The one list of operators.  An entry X (name, NAME) gives the id SMX_NAME,
   and expects each of these to be defined:

       smx_name_operator    its table, in lib/operators/
       smx_oracle_name      its reference, in lib/oracle/
       smx_cpu_name         its CPU kernel, in lib/cpu/
       smx_gpu_name         its planner of GPU launches, in lib/gpu/
       trial_name_recipe    its random problems, in src/trial/recipes/

   Raise SMX_BACKEND_VERSION with any change here.  */

#ifndef SMX_OPERATOR_LIST_H
#define SMX_OPERATOR_LIST_H

/* clang-format off */
#define SMX_MIXER_OPERATORS(X) \
  X (conv, CONV) \
  X (gated_norm, GATED_NORM) \
  X (rotary, ROTARY) \
  X (mamba1_scan, MAMBA1_SCAN) \
  X (mamba2_scan, MAMBA2_SCAN) \
  X (mamba3_scan, MAMBA3_SCAN) \
  X (mimo_scan, MIMO_SCAN) \
  X (kalman_gain, KALMAN_GAIN) \
  X (isotropic_gain, ISOTROPIC_GAIN) \
  X (delta_scan, DELTA_SCAN) \
  X (kdn_scan, KDN_SCAN)

#define SMX_LOSSES(X) \
  X (squared_error, SQUARED_ERROR) \
  X (gaussian_nll, GAUSSIAN_NLL) \
  X (quantile_loss, QUANTILE_LOSS) \
  X (cross_entropy, CROSS_ENTROPY)

/* No part of the ABI: primitives.h has their arguments.  */
#define SMX_PRIMITIVES(X) \
  X (gemm, GEMM) \
  X (gemv, GEMV) \
  X (swiglu, SWIGLU) \
  X (gather_rows, GATHER_ROWS) \
  X (scatter_rows, SCATTER_ROWS) \
  X (column_sum, COLUMN_SUM) \
  X (scale, SCALE) \
  X (standardize, STANDARDIZE) \
  X (dropout, DROPOUT) \
  X (clip, CLIP) \
  X (adamw, ADAMW)
/* clang-format on */

/* seqmix.h declares a struct and three functions for each of these.  */
#define SMX_PUBLIC_OPERATORS(X) SMX_MIXER_OPERATORS (X) SMX_LOSSES (X)
#define SMX_OPERATORS(X) SMX_PUBLIC_OPERATORS (X) SMX_PRIMITIVES (X)

/* Whether the operator number ID is in LIST, which is one of those.  */
#define SMX_LIST_HAS(list, id) (((list (SMX_OPERATOR_BIT) 0) >> (id)&1) != 0)
#define SMX_OPERATOR_BIT(name, NAME) (1ULL << SMX_##NAME) | // NOLINT

#endif
