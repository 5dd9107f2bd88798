/* Records work in a graph of the context's own.  The capture is on a stream of
   its own, since the caller's may be one that cannot be captured.  */

#include "cuda/plugin.h"

static seqmix_status
capture (struct smx_cuda_plugin *plugin, seqmix_status (*work) (void *),
         void *data, cudaGraph_t *graph)
{
  struct smx_cuda *cuda = &plugin->cuda;
  if (!plugin->recorder)
    SMX_TRY (smx_cuda_check (
        cuda,
        cudaStreamCreateWithFlags (&plugin->recorder, cudaStreamNonBlocking),
        "cudaStreamCreateWithFlags"));
  SMX_TRY (smx_cuda_check (
      cuda,
      cudaStreamBeginCapture (plugin->recorder, cudaStreamCaptureModeRelaxed),
      "cudaStreamBeginCapture"));
  cudaStream_t stream = cuda->stream;
  cuda->stream = plugin->recorder;
  seqmix_status status = work (data);
  cuda->stream = stream;
  cudaError_t error = cudaStreamEndCapture (plugin->recorder, graph);
  if (status == SEQMIX_OK)
    return smx_cuda_check (cuda, error, "cudaStreamEndCapture");
  cudaGetLastError ();
  return status;
}

seqmix_status
smx_cuda_record (struct smx_device *device, seqmix_status (*work) (void *),
                 void *data, void **recording)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  cudaGraph_t graph = NULL;
  cudaGraphExec_t executable = NULL;
  seqmix_status status = capture (plugin, work, data, &graph);
  if (status == SEQMIX_OK)
    status = smx_cuda_check (
        &plugin->cuda, cudaGraphInstantiateWithFlags (&executable, graph, 0),
        "cudaGraphInstantiate");
  if (graph)
    cudaGraphDestroy (graph);
  *recording = executable;
  return smx_cuda_leave (plugin, callers, status);
}

seqmix_status
smx_cuda_replay (struct smx_device *device, void *recording)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  return smx_cuda_leave (
      plugin, callers,
      smx_cuda_check (&plugin->cuda,
                      cudaGraphLaunch (recording, plugin->cuda.stream),
                      "cudaGraphLaunch"));
}

/* The driver keeps a graph that is running until it has ended.  */
void
smx_cuda_forget (struct smx_device *device, void *recording)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  if (cudaGraphExecDestroy (recording) != cudaSuccess)
    cudaGetLastError ();
  smx_cuda_leave (plugin, callers, SEQMIX_OK);
}
