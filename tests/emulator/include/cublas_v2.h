/* Stands in for the part of cuBLAS that the plugin calls.  */

#ifndef SMX_EMULATOR_CUBLAS_V2_H
#define SMX_EMULATOR_CUBLAS_V2_H

#include <cuda_runtime_api.h>

typedef struct emulated_cublas *cublasHandle_t;

typedef enum
{
  CUBLAS_STATUS_SUCCESS,
  CUBLAS_STATUS_ALLOC_FAILED,
  CUBLAS_STATUS_ARCH_MISMATCH,
  CUBLAS_STATUS_INVALID_VALUE,
  CUBLAS_STATUS_NOT_SUPPORTED
} cublasStatus_t;

typedef enum
{
  CUDA_R_64F,
  CUDA_R_32F,
  CUDA_R_16BF,
  CUDA_R_16F
} cudaDataType_t;

typedef enum
{
  CUBLAS_COMPUTE_64F,
  CUBLAS_COMPUTE_32F,
  CUBLAS_COMPUTE_32F_FAST_TF32
} cublasComputeType_t;

typedef enum
{
  CUBLAS_OP_N,
  CUBLAS_OP_T
} cublasOperation_t;

/* Options that change nothing here.  */
enum
{
  CUBLAS_GEMM_DEFAULT,
  CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
};

#ifdef __cplusplus
extern "C"
{
#endif

  const char *cublasGetStatusName (cublasStatus_t status);
  cublasStatus_t cublasCreate (cublasHandle_t *handle);
  cublasStatus_t cublasDestroy (cublasHandle_t handle);
  cublasStatus_t cublasSetStream (cublasHandle_t handle, cudaStream_t stream);
  cublasStatus_t cublasSetMathMode (cublasHandle_t handle, int mode);
  cublasStatus_t cublasSetWorkspace (cublasHandle_t handle, void *space,
                                     size_t bytes);
  cublasStatus_t cublasGemmEx (cublasHandle_t handle, cublasOperation_t a_op,
                               cublasOperation_t b_op, int m, int n, int k,
                               const void *alpha, const void *a,
                               cudaDataType_t a_type, int a_leading,
                               const void *b, cudaDataType_t b_type,
                               int b_leading, const void *beta, void *c,
                               cudaDataType_t c_type, int c_leading,
                               cublasComputeType_t arithmetic, int algorithm);

#ifdef __cplusplus
}
#endif

#endif
