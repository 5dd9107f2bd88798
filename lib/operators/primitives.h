/* The arguments of what layers and training need beside the public operators.
   They have tables like those, but are no part of the ABI.  */

#ifndef SMX_PRIMITIVES_H
#define SMX_PRIMITIVES_H

#include <math.h>

#include "seqmix.h"

/* c = a b, or c += a b.  In device memory each matrix is as BLAS wants it:
   one stride is 1, and the other at least that axis's length.  (The stride of
   an axis of length 1 is arbitrary.)  Without accumulate, c is not read.  */
typedef struct smx_gemm_args
{
  int64_t size;
  seqmix_tensor a; /* [M,K] */
  seqmix_tensor b; /* [K,N] */
  seqmix_tensor c; /* [M,N]; may be f32 in a 16-bit call */
  int64_t accumulate;
} smx_gemm_args;

/* A linear map of a few rows, which reads its weight once:

     u = x silu (z), or with norm_weight, gated_norm (x, z) in one group
     y, tail = split (u weight^T + bias) by N, R

   With accumulate, y is added to; otherwise it is not read.  A row's bits do
   not depend on the other rows, but for CUDA's choice of kernel.  With
   weight_is_settled, the latest work on the device is ours and does not write
   the weight, so a kernel may read that before it has ended.  */
typedef struct smx_gemv_args
{
  int64_t size;
  seqmix_tensor weight;      /* [V,K], where V = N + R */
  seqmix_tensor bias;        /* [V]?; wide */
  seqmix_tensor x;           /* [M,K]; may be f32 in a 16-bit call */
  seqmix_tensor z;           /* [M,K]? */
  seqmix_tensor norm_weight; /* [K]?; wide */
  seqmix_tensor y;           /* [M,N]; may be f32 in a 16-bit call */
  seqmix_tensor tail;        /* [M,R]?; wide */
  int64_t accumulate, gate_first, weight_is_settled;
  double eps;
} smx_gemv_args;

/* y = x silu (z).  The only one here with a backward pass.  */
typedef struct smx_swiglu_args
{
  int64_t size;
  seqmix_tensor x, z, y; /* [B,T,C] */
} smx_swiglu_args;

/* gather_rows: rows[b,t] = table[index[b,t]], or NaN if there is no such row.

   scatter_rows: table[index[b,t]] = rows[b,t], or with accumulate, += that,
   for each token in turn.  An index out of range is passed over, and absent
   rows are zeros.  Only with those, or with accumulate, may an index repeat.
 */
typedef struct smx_rows_args
{
  int64_t size;
  seqmix_tensor table; /* [V,C]; wide in scatter_rows */
  seqmix_tensor index; /* [B,T] */
  seqmix_tensor rows;  /* [B,T,C]; wide */
  int64_t accumulate;  /* gather_rows' struct ends before this */
} smx_rows_args;

/* sum[c] += x[0,c] + x[1,c] + ...  */
typedef struct smx_column_sum_args
{
  int64_t size;
  seqmix_tensor x;   /* [M,C] */
  seqmix_tensor sum; /* [C]; wide */
} smx_column_sum_args;

/* x *= factor.  The backward pass is the same call on the gradient.  */
typedef struct smx_scale_args
{
  int64_t size;
  seqmix_tensor x; /* [M,C] */
  double factor;
} smx_scale_args;

/* y = (x - mean) / scale, or with inverse, x scale + mean.  A scale that is 0
   or absent counts as 1.  Where gaps is NaN, y = 0 and missing = 1; elsewhere
   missing = 0.  All are wide.  */
typedef struct smx_standardize_args
{
  int64_t size;
  seqmix_tensor x;           /* [M,C] */
  seqmix_tensor mean, scale; /* [C]? */
  seqmix_tensor gaps;        /* [M,C]? */
  seqmix_tensor y;           /* [M,C] */
  seqmix_tensor missing;     /* [M,C]? */
  int64_t inverse;
} smx_standardize_args;

#define SMX_MOST_DROPOUT 0.99

/* With n (seed, i) as number i of SplitMix64, counting from 0:

     u = the top 53 bits of n (n (key, counters[b,t]), c), over 2^53
     x[b,t,c] *= 0 if u < rate, or else 1 / (1 - rate)

   The backward pass is the same call on the gradient.  */
typedef struct smx_dropout_args
{
  int64_t size;
  seqmix_tensor x;        /* [B,T,C] */
  seqmix_tensor counters; /* [B,T]?; absent: first + b T + t */
  double rate;
  int64_t key, first;
} smx_dropout_args;

/* The least n whose u reaches RATE.  */
static inline uint64_t
smx_dropout_threshold (double rate)
{
  return (uint64_t)ceil (rate * 0x1p53) << 11;
}

/* norm = |measured|, or without that |gradient|.  not_finite = 1 if it is not
   finite, and otherwise stays as it is.  Then, unless measure_only,
   gradient *= min (1, max_norm / norm), or gradient = 0 if the norm is not
   finite.  */
typedef struct smx_clip_args
{
  int64_t size;
  seqmix_tensor gradient;         /* [C]; wide, dense */
  seqmix_tensor norm, not_finite; /* rank 0?; wide */
  seqmix_tensor measured;         /* [N]?; wide, dense */
  double max_norm;
  int64_t measure_only;
} smx_clip_args;

/* mean = beta1 mean + (1 - beta1) gradient
   square = beta2 square + (1 - beta2) gradient^2
   parameter -= learning_rate (weight_decay parameter
                               + mean / (1 - beta1^step)
                                 / (sqrt (square / (1 - beta2^step)) + eps))
   Weight decay applies to the first `decayed' elements only.  */
typedef struct smx_adamw_args
{
  int64_t size;
  seqmix_tensor parameter, gradient, mean, square; /* [C]; wide, dense */
  int64_t step;                                    /* from 1 */
  int64_t decayed;
  double learning_rate, beta1, beta2, eps, weight_decay;
} smx_adamw_args;

#endif
