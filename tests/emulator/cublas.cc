/* cuBLAS's product, of column-major matrices, summed in f64.  */

#include <cublas_v2.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "numbers.h"
#include "streams.h"

struct emulated_cublas
{
  cudaStream_t stream;
};

namespace
{

/* Calls USE with DATA as a pointer to its TYPE.  */
template <typename Use>
void
with_elements (const void *data, cudaDataType_t type, Use use)
{
  using namespace emulator;
  void *elements = const_cast<void *> (data);
  if (type == CUDA_R_64F)
    use (static_cast<double *> (elements));
  else if (type == CUDA_R_32F)
    use (static_cast<float *> (elements));
  else if (type == CUDA_R_16BF)
    use (static_cast<Narrow<Format::bf16> *> (elements));
  else
    use (static_cast<Narrow<Format::f16> *> (elements));
}

/* LINES runs of K elements, which are a matrix's columns if DOWN.  */
std::vector<double>
gather (const void *data, cudaDataType_t type, int64_t leading, bool down,
        int64_t lines, int64_t k)
{
  std::vector<double> runs (lines * k);
  with_elements (data, type, [&] (auto *elements) {
    for (int64_t line = 0; line < lines; line++)
      for (int64_t i = 0; i < k; i++)
        runs[line * k + i]
            = elements[down ? line * leading + i : i * leading + line];
  });
  return runs;
}

}

cublasStatus_t
cublasGemmEx (cublasHandle_t handle, cublasOperation_t a_op,
              cublasOperation_t b_op, int m, int n, int k, const void *alpha,
              const void *a, cudaDataType_t a_type, int a_leading,
              const void *b, cudaDataType_t b_type, int b_leading,
              const void *beta, void *c, cudaDataType_t c_type, int c_leading,
              cublasComputeType_t arithmetic, int /* algorithm */)
{
  bool a_down = a_op == CUBLAS_OP_T, b_down = b_op == CUBLAS_OP_N;
  if (a_leading < std::max (a_down ? k : m, 1)
      || b_leading < std::max (b_down ? k : n, 1)
      || c_leading < std::max (m, 1))
    return CUBLAS_STATUS_INVALID_VALUE;
  if (a_type != b_type)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  auto scalar = [&] (const void *value) {
    return arithmetic == CUBLAS_COMPUTE_64F
               ? *static_cast<const double *> (value)
               : *static_cast<const float *> (value);
  };
  double scale = scalar (alpha), kept = scalar (beta);
  emulator::enqueue (handle->stream, [=] {
    std::vector<double> rows = gather (a, a_type, a_leading, a_down, m, k);
    std::vector<double> columns = gather (b, b_type, b_leading, b_down, n, k);
    with_elements (c, c_type, [&] (auto *elements) {
      for (int64_t j = 0; j < n; j++)
        for (int64_t i = 0; i < m; i++)
          {
            const double *row = rows.data () + i * k;
            double sum = std::inner_product (row, row + k,
                                             columns.data () + j * k, 0.0);
            auto &element = elements[j * c_leading + i];
            element = scale * sum + (kept == 0 ? 0 : kept * element);
          }
    });
  });
  return CUBLAS_STATUS_SUCCESS;
}

const char *
cublasGetStatusName (cublasStatus_t status)
{
  return status == CUBLAS_STATUS_INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE"
                                               : "CUBLAS_STATUS_NOT_SUPPORTED";
}

cublasStatus_t
cublasCreate (cublasHandle_t *handle)
{
  *handle = new emulated_cublas ();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasDestroy (cublasHandle_t handle)
{
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasSetStream (cublasHandle_t handle, cudaStream_t stream)
{
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasSetMathMode (cublasHandle_t /* handle */, int /* mode */)
{
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasSetWorkspace (cublasHandle_t /* handle */, void * /* space */,
                    size_t /* bytes */)
{
  return CUBLAS_STATUS_SUCCESS;
}
