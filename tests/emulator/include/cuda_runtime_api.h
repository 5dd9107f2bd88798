/* Stands in for the part of CUDA's runtime that the plugin calls.  */

#ifndef SMX_EMULATOR_CUDA_RUNTIME_API_H
#define SMX_EMULATOR_CUDA_RUNTIME_API_H

#include <stddef.h>

#define CUDART_VERSION 13000

typedef struct dim3
{
  unsigned x, y, z;
#ifdef __cplusplus
  constexpr dim3 (unsigned x = 1, unsigned y = 1, unsigned z = 1) noexcept
      : x (x), y (y), z (z)
  {
  }
#endif
} dim3;

typedef enum cudaError
{
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDeviceFunction,
  cudaErrorNoDevice
} cudaError_t;

typedef struct emulated_stream *cudaStream_t;
typedef struct emulated_event *cudaEvent_t;
typedef struct emulated_graph *cudaGraph_t, *cudaGraphExec_t;

#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

enum cudaStreamCaptureStatus
{
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive
};

/* Options that change nothing here.  */
enum
{
  cudaEventRecordDefault,
  cudaEventRecordExternal,
  cudaEventDisableTiming,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaLaunchAttributePreferredSharedMemoryCarveout,
  cudaLaunchAttributeProgrammaticStreamSerialization,
  cudaMemcpyDefault,
  cudaStreamCaptureModeRelaxed,
  cudaStreamNonBlocking
};

struct cudaDeviceProp
{
  const char *name;
  int major, minor, multiProcessorCount, maxThreadsPerBlock;
  size_t sharedMemPerBlock, sharedMemPerBlockOptin, totalGlobalMem;
  int integrated, pciDomainID, pciBusID, pciDeviceID;
};

struct cudaFuncAttributes
{
  int ptxVersion;
};

typedef struct cudaLaunchAttribute
{
  int id;
  union
  {
    int programmaticStreamSerializationAllowed;
    unsigned sharedMemCarveout;
  } val;
} cudaLaunchAttribute;

typedef struct cudaLaunchConfig_t
{
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute *attrs;
  unsigned numAttrs;
} cudaLaunchConfig_t;

#ifdef __cplusplus
extern "C"
{
#endif

  const char *cudaGetErrorName (cudaError_t error);
  const char *cudaGetErrorString (cudaError_t error);
  cudaError_t cudaGetLastError (void);

  cudaError_t cudaDriverGetVersion (int *version);
  cudaError_t cudaGetDeviceCount (int *count);
  cudaError_t cudaGetDeviceProperties (struct cudaDeviceProp *properties,
                                       int device);
  cudaError_t cudaGetDevice (int *device);
  cudaError_t cudaSetDevice (int device);

  cudaError_t cudaMalloc (void **memory, size_t bytes);
  cudaError_t cudaFree (void *memory);
  cudaError_t cudaMemsetAsync (void *to, int byte, size_t bytes,
                               cudaStream_t stream);
  cudaError_t cudaMemcpyAsync (void *to, const void *from, size_t bytes,
                               int kind, cudaStream_t stream);

  cudaError_t cudaFuncGetAttributes (struct cudaFuncAttributes *attributes,
                                     const void *kernel);
  cudaError_t cudaFuncSetAttribute (const void *kernel, int attribute,
                                    int value);
  cudaError_t cudaLaunchKernel (const void *kernel, dim3 grid, dim3 block,
                                void **arguments, size_t shared_bytes,
                                cudaStream_t stream);
  cudaError_t cudaLaunchKernelExC (const cudaLaunchConfig_t *config,
                                   const void *kernel, void **arguments);

  cudaError_t cudaStreamCreate (cudaStream_t *stream);
  cudaError_t cudaStreamCreateWithFlags (cudaStream_t *stream, int flags);
  cudaError_t cudaStreamDestroy (cudaStream_t stream);
  cudaError_t cudaStreamSynchronize (cudaStream_t stream);
  cudaError_t cudaStreamBeginCapture (cudaStream_t stream, int mode);
  cudaError_t cudaStreamEndCapture (cudaStream_t stream, cudaGraph_t *graph);
  cudaError_t cudaStreamIsCapturing (cudaStream_t stream,
                                     enum cudaStreamCaptureStatus *status);

  cudaError_t cudaGraphInstantiateWithFlags (cudaGraphExec_t *executable,
                                             cudaGraph_t graph, int flags);
  cudaError_t cudaGraphUpload (cudaGraphExec_t graph, cudaStream_t stream);
  cudaError_t cudaGraphLaunch (cudaGraphExec_t graph, cudaStream_t stream);
  cudaError_t cudaGraphExecDestroy (cudaGraphExec_t graph);
  cudaError_t cudaGraphDestroy (cudaGraph_t graph);

  cudaError_t cudaEventCreate (cudaEvent_t *event);
  cudaError_t cudaEventCreateWithFlags (cudaEvent_t *event, int flags);
  cudaError_t cudaStreamWaitEvent (cudaStream_t stream, cudaEvent_t event,
                                   int flags);
  cudaError_t cudaEventDestroy (cudaEvent_t event);
  cudaError_t cudaEventRecordWithFlags (cudaEvent_t event, cudaStream_t stream,
                                        int flags);
  cudaError_t cudaEventSynchronize (cudaEvent_t event);
  cudaError_t cudaEventElapsedTime (float *milliseconds, cudaEvent_t start,
                                    cudaEvent_t stop);

#ifdef __cplusplus
}
#endif

#endif
