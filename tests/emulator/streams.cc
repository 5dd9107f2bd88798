/* Streams, graphs and events.  */

#include "streams.h"

#include <chrono>
#include <vector>

struct emulated_graph
{
  std::vector<std::function<void ()>> nodes;
};

struct emulated_stream
{
  emulated_graph *capture;
};

struct emulated_event
{
  std::chrono::steady_clock::time_point time;
};

cudaError_t
emulator::enqueue (cudaStream_t stream, std::function<void ()> work)
{
  if (stream->capture)
    stream->capture->nodes.push_back (std::move (work));
  else
    work ();
  return cudaSuccess;
}

cudaError_t
cudaStreamCreate (cudaStream_t *stream)
{
  *stream = new emulated_stream ();
  return cudaSuccess;
}

cudaError_t
cudaStreamCreateWithFlags (cudaStream_t *stream, int /* flags */)
{
  return cudaStreamCreate (stream);
}

cudaError_t
cudaStreamDestroy (cudaStream_t stream)
{
  delete stream;
  return cudaSuccess;
}

cudaError_t
cudaStreamSynchronize (cudaStream_t stream)
{
  return stream->capture ? cudaErrorInvalidValue : cudaSuccess;
}

cudaError_t
cudaStreamBeginCapture (cudaStream_t stream, int /* mode */)
{
  stream->capture = new emulated_graph ();
  return cudaSuccess;
}

cudaError_t
cudaStreamEndCapture (cudaStream_t stream, cudaGraph_t *graph)
{
  *graph = stream->capture;
  stream->capture = nullptr;
  return cudaSuccess;
}

cudaError_t
cudaStreamIsCapturing (cudaStream_t stream, cudaStreamCaptureStatus *status)
{
  *status = stream && stream->capture ? cudaStreamCaptureStatusActive
                                      : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t
cudaGraphInstantiateWithFlags (cudaGraphExec_t *executable, cudaGraph_t graph,
                               int /* flags */)
{
  *executable = new emulated_graph (*graph);
  return cudaSuccess;
}

cudaError_t
cudaGraphUpload (cudaGraphExec_t /* graph */, cudaStream_t /* stream */)
{
  return cudaSuccess;
}

cudaError_t
cudaGraphLaunch (cudaGraphExec_t graph, cudaStream_t stream)
{
  for (const auto &node : graph->nodes)
    emulator::enqueue (stream, node);
  return cudaSuccess;
}

cudaError_t
cudaGraphDestroy (cudaGraph_t graph)
{
  delete graph;
  return cudaSuccess;
}

cudaError_t
cudaGraphExecDestroy (cudaGraphExec_t graph)
{
  return cudaGraphDestroy (graph);
}

cudaError_t
cudaEventCreate (cudaEvent_t *event)
{
  *event = new emulated_event ();
  return cudaSuccess;
}

cudaError_t
cudaEventCreateWithFlags (cudaEvent_t *event, int /* flags */)
{
  return cudaEventCreate (event);
}

/* Work is done as soon as it is queued.  */
cudaError_t
cudaStreamWaitEvent (cudaStream_t /* stream */, cudaEvent_t /* event */,
                     int /* flags */)
{
  return cudaSuccess;
}

cudaError_t
cudaEventDestroy (cudaEvent_t event)
{
  delete event;
  return cudaSuccess;
}

cudaError_t
cudaEventRecordWithFlags (cudaEvent_t event, cudaStream_t stream,
                          int /* flags */)
{
  return emulator::enqueue (
      stream, [event] { event->time = std::chrono::steady_clock::now (); });
}

cudaError_t
cudaEventSynchronize (cudaEvent_t /* event */)
{
  return cudaSuccess;
}

cudaError_t
cudaEventElapsedTime (float *milliseconds, cudaEvent_t start, cudaEvent_t stop)
{
  *milliseconds
      = std::chrono::duration<float, std::milli> (stop->time - start->time)
            .count ();
  return cudaSuccess;
}
