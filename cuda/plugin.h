/* The CUDA plugin's own declarations.  */

#ifndef SMX_CUDA_PLUGIN_H
#define SMX_CUDA_PLUGIN_H

#include <cublas_v2.h>
#include <cuda.h>

#include "cuda/device.h"

/* What the runtime does not offer.  Found by name, so that the plugin links
   on a machine with no driver.  */
struct smx_cuda_driver
{
  void *library;
  CUresult (*get_context) (CUcontext *context);
  CUresult (*set_context) (CUcontext context);
  CUresult (*context_of_stream) (CUstream stream, CUcontext *context);
  CUresult (*pointer_attributes) (unsigned count,
                                  CUpointer_attribute *attributes,
                                  void **values, CUdeviceptr pointer);
  void *encode_tensor_map; /* null before CUDA 12 */
};

struct smx_cuda_plugin
{
  struct smx_cuda cuda;
  struct smx_cuda_driver driver;
  CUcontext context;
  cublasHandle_t cublas;
  cudaEvent_t started, stopped;
  cudaStream_t first_stream; /* the context's own, or that of its options */
  /* What work on another stream must wait for: after a change of stream, or
     with cudaStreamPerThread, which is another stream in each thread.  */
  cudaEvent_t latest_work;
  cudaStream_t recorder; /* null until graphs.c needs it */
  bool timing_graph;
  struct smx_cuda_deferred *deferred; /* released during a capture */
};

static inline struct smx_cuda_plugin *
smx_cuda_plugin_of (struct smx_device *device)
{
  return (struct smx_cuda_plugin *)device;
}

/* driver.c */

seqmix_status smx_cuda_load_driver (struct smx_cuda_plugin *plugin);
/* Every member of the backend brackets its work with these two, which make
   our CUDA context current and then the caller's again.  Restoring with
   cudaSetDevice would start a context on a GPU that the caller never used.
   Leaving returns STATUS.  They nest.  */
CUcontext smx_cuda_enter (struct smx_cuda_plugin *plugin);
seqmix_status smx_cuda_leave (struct smx_cuda_plugin *plugin,
                              CUcontext callers, seqmix_status status);
bool smx_cuda_capturing (struct smx_device *device);
seqmix_status smx_cuda_set_stream (struct smx_device *device, void *stream,
                                   bool ordered);
/* Refuses WHAT during a capture, which it would ruin.  */
seqmix_status smx_cuda_outside_capture (struct smx_device *device,
                                        const char *what);

/* devices.c */

seqmix_status smx_cuda_count (const struct smx_services *services,
                              struct smx_error *error, int *count);
void smx_cuda_describe (int index, seqmix_device_info *info);
/* Sets the context, stream and limits, and leaves the context current.  */
seqmix_status smx_cuda_attach (struct smx_cuda_plugin *plugin);

/* launch.c */
/* Sets has_tile_code and launches_early.  */
seqmix_status smx_cuda_examine_code (struct smx_cuda *cuda);

/* memory.c: members of the backend.  */

seqmix_status smx_cuda_allocate (struct smx_device *device, int64_t bytes,
                                 void **handle);
void smx_cuda_release (struct smx_device *device, void *handle);
void smx_cuda_release_deferred (struct smx_cuda_plugin *plugin);
seqmix_status smx_cuda_fill (struct smx_device *device, void *handle, int byte,
                             int64_t bytes);
seqmix_status smx_cuda_check_tensor (struct smx_device *device,
                                     const char *name,
                                     const seqmix_tensor *tensor);
seqmix_status smx_cuda_upload (struct smx_device *device, void *handle,
                               int64_t offset, const void *from,
                               int64_t bytes);
seqmix_status smx_cuda_download (struct smx_device *device, void *to,
                                 void *handle, int64_t offset, int64_t bytes);

/* gemm.c */
seqmix_status smx_cuda_open_cublas (struct smx_cuda_plugin *plugin);

/* graphs.c: members of the backend.  */

seqmix_status smx_cuda_record (struct smx_device *device,
                               seqmix_status (*work) (void *), void *data,
                               void **recording);
seqmix_status smx_cuda_replay (struct smx_device *device, void *recording);
void smx_cuda_forget (struct smx_device *device, void *recording);

/* timer.c */

seqmix_status smx_cuda_timer_start (struct smx_device *device, int flags);
seqmix_status smx_cuda_timer_stop (struct smx_device *device,
                                   double *milliseconds);
void smx_cuda_close_timer (struct smx_cuda_plugin *plugin);

#endif
