/* The instructions of sm_80 and later that C++ cannot say.  */

#ifndef SMX_TILES_PTX_CUH
#define SMX_TILES_PTX_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <type_traits>

/* Kernels are empty for older architectures, where none is launched.  */
#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 800
#define SMX_HAS_TILES 0
#else
#define SMX_HAS_TILES 1
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SMX_HAS_WGMMA 1
#else
#define SMX_HAS_WGMMA 0
#endif

#define SMX_INLINE __device__ __forceinline__

namespace smx
{

using bf16 = __nv_bfloat16;
using f16 = __half;

template <typename Layout>
SMX_INLINE Layout &
shared_memory ()
{
  extern __shared__ __align__ (1024) uint4 shared_vectors[];
  return *reinterpret_cast<Layout *> (shared_vectors);
}

SMX_INLINE uint32_t
shared_address (const void *pointer)
{
  return static_cast<uint32_t> (__cvta_generic_to_shared (pointer));
}

}

#include "cuda/tiles/ptx/arithmetic.cuh"
#include "cuda/tiles/ptx/bulk_copies.cuh"
#include "cuda/tiles/ptx/moves.cuh"
#include "cuda/tiles/ptx/products.cuh"
#include "cuda/tiles/ptx/waits.cuh"

#endif
