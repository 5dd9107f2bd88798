/* The matrix instructions as planners and kernels both see them, and the
   parameters of gemm.cl.  */

#ifndef SMX_CL_MMA_PARAMS_H
#define SMX_CL_MMA_PARAMS_H

#include "cl/common/view.h"

/* The values of SMX_MMA: the instructions, each with its layout.  */
#define SMX_NO_MMA 0
#define SMX_MMA_SYNC 1 /* NVIDIA, from sm_80 */
#define SMX_MFMA 2     /* AMD CDNA 2 and later */
#define SMX_WMMA_11 3  /* AMD RDNA 3 */
#define SMX_WMMA_12 4  /* AMD RDNA 4 */
#define SMX_DPAS_16 5  /* Intel Xe-HPC and Xe2 */
#define SMX_DPAS_8 6   /* Intel Xe-HPG */

/* The work-items of a subgroup, which is a warp or a wavefront.  */
#define SMX_MMA_WIDTH(mma)                                                    \
  ((mma) == SMX_MFMA      ? 64                                                \
   : (mma) == SMX_DPAS_16 ? 16                                                \
   : (mma) == SMX_DPAS_8  ? 8                                                 \
                          : 32)

/* What a work-group has.  */
#define SMX_MMA_SUBGROUPS 4
#define SMX_MMA_ITEMS(mma) (SMX_MMA_SUBGROUPS * SMX_MMA_WIDTH (mma))
#define SMX_MMA_LOCAL_BYTES 49152

/* The tokens of a chunk, and the rows of a state that a work-group holds.  */
#define SMX_MMA_CHUNK 64

/* The columns of a state that a subgroup has registers for.  */
#define SMX_MMA_STATE_COLUMNS 128

/* The side of a work-group's tile in mma_gemm.  */
#define SMX_GEMM_TILE(mma)                                                    \
  (SMX_MMA_WIDTH (mma) >= 32 ? 128 : 4 * SMX_MMA_WIDTH (mma))

/* The bits of its variant: the operand's contiguous axis is not k.  */
#define SMX_GEMM_A_TRANSPOSED 1
#define SMX_GEMM_B_TRANSPOSED 2

/* c [M,N] = a [M,K] b [N,K]^T.  In a transposed operand's view, k is first. */
struct smx_gemm_params
{
  struct smx_view a, b, c;
  int64_t M, N, K;
  int64_t accumulate;
  /* Rows are contiguous and aligned: for eight elements, and in c for two.  */
  int64_t a_aligned, b_aligned, c_aligned;
};

/* What mma_check multiplies: see check.cl.  */
#define SMX_MMA_CHECKS 7

struct smx_mma_check_params
{
  int64_t seed;
};

#endif
