/* Capturing a CUDA graph as a caller would.  */

#ifndef TESTS_CAPTURE_H
#define TESTS_CAPTURE_H

#include <cuda_runtime_api.h>

#include "../tap.h"

static inline void
require (cudaError_t error)
{
  if (error != cudaSuccess)
    tap_bail_out ("%s", cudaGetErrorString (error));
}

static inline void
begin_capture (cudaStream_t stream)
{
  require (cudaStreamBeginCapture (stream, cudaStreamCaptureModeGlobal));
}

static inline cudaGraphExec_t
end_capture (cudaStream_t stream)
{
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  require (cudaStreamEndCapture (stream, &graph));
  require (cudaGraphInstantiateWithFlags (&executable, graph, 0));
  require (cudaGraphDestroy (graph));
  return executable;
}

#endif
