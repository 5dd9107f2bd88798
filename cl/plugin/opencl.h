/* The OpenCL plugin's own declarations.  */

#ifndef SMX_OPENCL_H
#define SMX_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "gpu/gpu.h"

struct smx_cl
{
  struct smx_gpu gpu;
  cl_device_id id;
  cl_context context;
  cl_command_queue queue;
  int64_t sub_buffer_alignment; /* in bytes */
  struct smx_cl_kernel *kernels;
  bool emulates_mma;
  bool used_clblast;
  bool has_multiplied[2]; /* in f32, in f64 */

  bool profiling; /* the queue stamps its commands */
  cl_mem timer_cell;
  cl_event timer_event;
  double timer_started;
};

/* Each kernel, with the text of its file.  Ends with a null name.  */
struct smx_cl_source
{
  const char *kernel, *text;
};

extern const struct smx_cl_source smx_cl_sources[];

/* errors.c */

const char *smx_cl_error_name (cl_int code);
/* SEQMIX_OK, or a failure of WHAT with its message.  */
seqmix_status smx_cl_check (struct smx_cl *cl, cl_int code, const char *what);

/* devices.c */

seqmix_status smx_cl_count (const struct smx_services *services,
                            struct smx_error *error, int *count);
void smx_cl_describe (int index, seqmix_device_info *info);
bool smx_cl_is_pocl (cl_device_id device);
/* Sets the device, context, queue and limits.  */
seqmix_status smx_cl_attach (struct smx_cl *cl);
/* Runs WORK, which may compile or use CLBlast's caches, in one thread at a
   time.  With KEEP_SIGNALS, it puts back the caller's signal handlers.  */
seqmix_status smx_cl_exclusively (struct smx_cl *cl, bool keep_signals,
                                  seqmix_status (*work) (void *), void *data);

/* memory.c: members of the backend.  */

seqmix_status smx_cl_allocate (struct smx_device *device, int64_t bytes,
                               void **handle);
void smx_cl_release (struct smx_device *device, void *handle);
seqmix_status smx_cl_fill (struct smx_device *device, void *handle, int byte,
                           int64_t bytes);
seqmix_status smx_cl_check_tensor (struct smx_device *device, const char *name,
                                   const seqmix_tensor *tensor);
bool smx_cl_find_root (const seqmix_tensor *tensor, seqmix_tensor *in_root);
seqmix_status smx_cl_upload (struct smx_device *device, void *handle,
                             int64_t offset, const void *from, int64_t bytes);
seqmix_status smx_cl_download (struct smx_device *device, void *to,
                               void *handle, int64_t offset, int64_t bytes);

/* mma.c */

/* Sets the limits' matrix instructions, once they have passed their check.  */
seqmix_status smx_cl_choose_mma (struct smx_cl *cl);
/* What to say of them after the device's name; perhaps nothing.  */
void smx_cl_describe_mma (cl_device_id device, char *text, size_t size);

/* programs.c */

/* Null if there is no such kernel.  */
const struct smx_cl_source *smx_cl_find_source (const char *kernel);
void smx_cl_release_kernels (struct smx_cl *cl);

/* disk_cache.c.  Failures are harmless, and not reported.  */

/* Names the program that TEXT and OPTIONS give on this device and driver.  */
uint64_t smx_cl_cache_key (cl_device_id device, const char *text,
                           const char *options);
/* The binary, to be freed, or null.  */
unsigned char *smx_cl_cache_read (uint64_t key, size_t *bytes);
void smx_cl_cache_write (uint64_t key, const void *data, size_t bytes);
void smx_cl_cache_program (uint64_t key, cl_program program,
                           cl_device_id device);

/* build_lock.c.  Call these inside smx_cl_exclusively, since the lock belongs
   to the process.  Where none can be had, the build goes on without it.  */

/* Waits until no other process is building the program KEY in PoCL's cache. */
int smx_cl_lock_build (cl_device_id device, uint64_t key);
void smx_cl_unlock_build (int lock);

/* gemm.c */
void smx_cl_release_clblast (struct smx_cl *cl);

/* small_device.c.  Call these inside smx_cl_exclusively.  */

/* Gives CLBlast tiles that fit, where its own may not.  */
seqmix_status smx_cl_fit_clblast (struct smx_cl *cl);
/* Replaces a tuning of large products that writes out of bounds.  */
seqmix_status smx_cl_avoid_unequal_tiles (struct smx_cl *cl, bool f64);

#endif
