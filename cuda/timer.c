/* Times the stream's work between two events.  In a graph the events are nodes
   too, so that the time to launch it is left out.  */

#include "cuda/plugin.h"

static cudaError_t
record (struct smx_cuda_plugin *plugin, cudaEvent_t event)
{
  return cudaEventRecordWithFlags (
      event, plugin->cuda.stream,
      plugin->timing_graph ? cudaEventRecordExternal : cudaEventRecordDefault);
}

/* Ends the capture, and runs the graph if RUN.  */
static cudaError_t
end_graph (struct smx_cuda_plugin *plugin, bool run)
{
  cudaStream_t stream = plugin->cuda.stream;
  cudaGraph_t graph = NULL;
  cudaGraphExec_t executable = NULL;
  plugin->timing_graph = false;
  cudaError_t error = cudaStreamEndCapture (stream, &graph);
  if (run && error == cudaSuccess)
    error = cudaGraphInstantiateWithFlags (&executable, graph, 0);
  if (run && error == cudaSuccess)
    error = cudaGraphUpload (executable, stream);
  if (run && error == cudaSuccess)
    error = cudaGraphLaunch (executable, stream);
  if (run && error == cudaSuccess)
    error = cudaStreamSynchronize (stream);
  if (executable)
    cudaGraphExecDestroy (executable);
  if (graph)
    cudaGraphDestroy (graph);
  return error;
}

static cudaError_t
start (struct smx_cuda_plugin *plugin, bool graph)
{
  cudaError_t error = cudaSuccess;
  if (!plugin->started)
    error = cudaEventCreate (&plugin->started);
  if (!plugin->stopped && error == cudaSuccess)
    error = cudaEventCreate (&plugin->stopped);
  if (graph && error == cudaSuccess)
    error = cudaStreamBeginCapture (plugin->cuda.stream,
                                    cudaStreamCaptureModeRelaxed);
  if (error != cudaSuccess)
    return error;
  plugin->timing_graph = graph;
  error = record (plugin, plugin->started);
  if (graph && error != cudaSuccess)
    end_graph (plugin, false);
  return error;
}

static cudaError_t
stop (struct smx_cuda_plugin *plugin, float *milliseconds)
{
  cudaError_t error = record (plugin, plugin->stopped);
  if (plugin->timing_graph)
    {
      cudaError_t ending = end_graph (plugin, error == cudaSuccess);
      error = error == cudaSuccess ? ending : error;
    }
  if (error == cudaSuccess)
    error = cudaEventSynchronize (plugin->stopped);
  if (error == cudaSuccess)
    error = cudaEventElapsedTime (milliseconds, plugin->started,
                                  plugin->stopped);
  return error;
}

seqmix_status
smx_cuda_timer_start (struct smx_device *device, int flags)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  SMX_TRY (smx_cuda_outside_capture (device, "timing"));
  CUcontext callers = smx_cuda_enter (plugin);
  cudaError_t error = start (plugin, flags & SEQMIX_TIMER_GRAPH);
  return smx_cuda_leave (plugin, callers,
                         smx_cuda_check (&plugin->cuda, error, "the timer"));
}

seqmix_status
smx_cuda_timer_stop (struct smx_device *device, double *milliseconds)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  if (!plugin->timing_graph)
    SMX_TRY (smx_cuda_outside_capture (device, "timing"));
  float elapsed = 0;
  CUcontext callers = smx_cuda_enter (plugin);
  cudaError_t error = stop (plugin, &elapsed);
  *milliseconds = elapsed;
  return smx_cuda_leave (
      plugin, callers,
      smx_cuda_check (&plugin->cuda, error, "the timed work"));
}

void
smx_cuda_close_timer (struct smx_cuda_plugin *plugin)
{
  if (plugin->timing_graph)
    end_graph (plugin, false);
  if (plugin->started)
    cudaEventDestroy (plugin->started);
  if (plugin->stopped)
    cudaEventDestroy (plugin->stopped);
}
