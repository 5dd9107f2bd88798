/* The product of 16-bit matrices on matrix units.  */

#include "gpu/blas.h"
#include "gpu/common/mma.h"

static seqmix_tensor
transpose (const seqmix_tensor *matrix)
{
  return smx_gpu_permute (matrix, (int[]){ 1, 0 });
}

/* Whether each row starts at a multiple of COUNT elements.  Its length may be
   any.  */
static bool
starts_aligned (seqmix_tensor matrix, int64_t count)
{
  matrix.shape[1] = count;
  return smx_gpu_rows_aligned (&matrix, count);
}

/* Transposes *MATRIX if that makes its rows contiguous, and says so.  */
static bool
along_rows (seqmix_tensor *matrix)
{
  if (smx_blas_runs_along (matrix, 1))
    return false;
  *matrix = transpose (matrix);
  return true;
}

seqmix_status
smx_gpu_mma_gemm (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_gemm_args *args = call->args;
  seqmix_tensor c = args->c, b_rows = transpose (&args->b);
  bool swapped = along_rows (&c);
  seqmix_tensor a = swapped ? b_rows : args->a, b = swapped ? args->a : b_rows;
  int variant = (along_rows (&a) ? SMX_GEMM_A_TRANSPOSED : 0)
                | (along_rows (&b) ? SMX_GEMM_B_TRANSPOSED : 0);
  struct smx_gemm_params p = { .a = smx_gpu_view (&a),
                               .b = smx_gpu_view (&b),
                               .c = smx_gpu_view (&c),
                               .M = c.shape[0],
                               .N = c.shape[1],
                               .K = call->sizes.K,
                               .accumulate = args->accumulate,
                               .a_aligned = starts_aligned (a, 8),
                               .b_aligned = starts_aligned (b, 8),
                               .c_aligned = starts_aligned (c, 2) };
  struct smx_launch launch = { .kernel = "mma_gemm",
                               .variant = variant,
                               .buffers = { &a, &b, &c },
                               SMX_PARAMS (p) };
  int64_t tile = SMX_GEMM_TILE (gpu->limits.mma);
  return smx_gpu_mma_launch (
      gpu, call, &launch,
      smx_product (smx_ceil_div (p.M, tile), smx_ceil_div (p.N, tile)));
}
