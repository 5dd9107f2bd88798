/* The one device: its properties, errors, context and launches.  */

#include <cuda.h>

#include <map>
#include <memory>
#include <mutex>

#include "kernels.h"
#include "streams.h"

namespace
{

constexpr size_t default_shared_bytes = size_t (48) << 10;

struct Kernel
{
  emulator::Binder *binder;
  size_t most_shared_bytes = default_shared_bytes;
};

std::mutex registry;

/* Kernels enrol while the plugin loads.  */
std::map<const void *, Kernel> &
kernels ()
{
  static std::map<const void *, Kernel> all;
  return all;
}

size_t
most_shared_bytes ()
{
  return size_t (emulator::setting ("SEQMIX_EMULATOR_SHARED_KIB",
                                    SMX_CAPABILITY >= 90 ? 227 : 163))
         << 10;
}

}

const void *
emulator::enrol (const void *kernel, Binder *binder) noexcept
{
  std::lock_guard<std::mutex> lock (registry);
  kernels ()[kernel].binder = binder;
  return kernel;
}

cudaError_t
cudaFuncGetAttributes (cudaFuncAttributes *attributes,
                       const void * /* kernel */)
{
  attributes->ptxVersion = SMX_CAPABILITY;
  return cudaSuccess;
}

cudaError_t
cudaFuncSetAttribute (const void *kernel, int /* attribute */, int value)
{
  if (size_t (value) > most_shared_bytes ())
    return cudaErrorInvalidValue;
  std::lock_guard<std::mutex> lock (registry);
  kernels ()[kernel].most_shared_bytes = value;
  return cudaSuccess;
}

cudaError_t
cudaLaunchKernel (const void *kernel, dim3 grid, dim3 block, void **arguments,
                  size_t shared_bytes, cudaStream_t stream)
{
  std::unique_lock<std::mutex> lock (registry);
  Kernel known = kernels ()[kernel];
  lock.unlock ();
  if (!known.binder)
    return cudaErrorInvalidDeviceFunction;
  if (shared_bytes > known.most_shared_bytes)
    return cudaErrorInvalidValue;
  if (grid.x == 0 || grid.x > INT32_MAX || block.x == 0 || block.y == 0
      || block.z != 1 || block.x * block.y > emulator::most_threads)
    return cudaErrorInvalidConfiguration;
  std::shared_ptr<emulator::Body> body (known.binder (kernel, arguments));
  return emulator::enqueue (
      stream, [=] { emulator::run_grid (*body, grid, block, shared_bytes); });
}

cudaError_t
cudaLaunchKernelExC (const cudaLaunchConfig_t *config, const void *kernel,
                     void **arguments)
{
  return cudaLaunchKernel (kernel, config->gridDim, config->blockDim,
                           arguments, config->dynamicSmemBytes,
                           config->stream);
}

cudaError_t
cudaDriverGetVersion (int *version)
{
  *version = CUDART_VERSION;
  return cudaSuccess;
}

const char *
cudaGetErrorName (cudaError_t error)
{
  static const char *const names[] = { "cudaSuccess",
                                       "cudaErrorInvalidValue",
                                       "cudaErrorMemoryAllocation",
                                       "cudaErrorInvalidConfiguration",
                                       "cudaErrorInvalidDeviceFunction",
                                       "cudaErrorNoDevice" };
  return names[error];
}

const char *
cudaGetErrorString (cudaError_t error)
{
  return error == cudaErrorMemoryAllocation ? "out of memory"
                                            : "the emulator refuses it";
}

cudaError_t
cudaGetLastError ()
{
  return cudaSuccess;
}

cudaError_t
cudaGetDeviceCount (int *count)
{
  *count = 1;
  return cudaSuccess;
}

cudaError_t
cudaGetDeviceProperties (cudaDeviceProp *properties, int /* device */)
{
  *properties = { "emulator",
                  SMX_CAPABILITY / 10,
                  SMX_CAPABILITY % 10,
                  emulator::setting ("SEQMIX_EMULATOR_MULTIPROCESSORS", 132),
                  emulator::most_threads,
                  default_shared_bytes,
                  most_shared_bytes (),
                  0,
                  0,
                  0,
                  0,
                  0 };
  return cudaSuccess;
}

cudaError_t
cudaGetDevice (int *device)
{
  *device = 0;
  return cudaSuccess;
}

cudaError_t
cudaSetDevice (int device)
{
  return device == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

struct emulated_context
{
};

extern "C" CUresult
cuCtxGetCurrent (CUcontext *context)
{
  static emulated_context only;
  *context = &only;
  return CUDA_SUCCESS;
}

extern "C" CUresult
cuCtxSetCurrent (CUcontext /* context */)
{
  return CUDA_SUCCESS;
}

extern "C" CUresult
cuStreamGetCtx (CUstream /* stream */, CUcontext *context)
{
  return cuCtxGetCurrent (context);
}
