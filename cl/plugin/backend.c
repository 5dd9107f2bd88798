/* The OpenCL plugin's entry: opening, running, waiting and timing.  */

#include <time.h>

#include "cl/plugin/opencl.h"
#include "gpu/common/offsets.h"

static seqmix_status
open_device (struct smx_device *device)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  SMX_TRY (smx_cl_attach (cl));
  return smx_cl_choose_mma (cl);
}

static void
close_device (struct smx_device *device)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  if (!cl->queue)
    return;
  /* A driver may crash if the program exits while it is still working.  */
  clFinish (cl->queue);
  if (cl->timer_event)
    clReleaseEvent (cl->timer_event);
  if (cl->timer_cell)
    clReleaseMemObject (cl->timer_cell);
  smx_cl_release_kernels (cl);
  smx_cl_release_clblast (cl);
  clReleaseCommandQueue (cl->queue);
  smx_gpu_close (&cl->gpu);
}

static seqmix_status
run (struct smx_device *device, struct smx_call *call)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  SMX_TRY (smx_gpu_run (device, call));
  SMX_TRY (smx_gpu_spoil_results (&cl->gpu, call));
  return call->measuring ? SEQMIX_OK
                         : smx_cl_check (cl, clFlush (cl->queue), "clFlush");
}

static seqmix_status
synchronize (struct smx_device *device)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  return smx_cl_check (cl, clFinish (cl->queue), "clFinish");
}

/* A tiny command, since drivers differ in how they stamp a mere marker.  */
static seqmix_status
stamp (struct smx_cl *cl, cl_event *event)
{
  static const cl_int zero;
  void *cell = cl->timer_cell;
  if (!cell)
    SMX_TRY (smx_cl_allocate (&cl->gpu.device, sizeof zero, &cell));
  cl->timer_cell = cell;
  return smx_cl_check (cl,
                       clEnqueueFillBuffer (cl->queue, cell, &zero,
                                            sizeof zero, 0, sizeof zero, 0,
                                            NULL, event),
                       "clEnqueueFillBuffer");
}

/* For a caller's queue without profiling.  */
static seqmix_status
finish_and_read_clock (struct smx_cl *cl, double *milliseconds)
{
  SMX_TRY (synchronize (&cl->gpu.device));
  struct timespec now;
  clock_gettime (CLOCK_MONOTONIC, &now);
  *milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
  return SEQMIX_OK;
}

static seqmix_status
timer_start (struct smx_device *device, int flags)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  (void)flags;
  if (!cl->profiling)
    return finish_and_read_clock (cl, &cl->timer_started);
  if (cl->timer_event)
    clReleaseEvent (cl->timer_event);
  cl->timer_event = NULL;
  return stamp (cl, &cl->timer_event);
}

static seqmix_status
timer_stop (struct smx_device *device, double *milliseconds)
{
  struct smx_cl *cl = (struct smx_cl *)device;
  if (!cl->profiling)
    {
      SMX_TRY (finish_and_read_clock (cl, milliseconds));
      *milliseconds -= cl->timer_started;
      return SEQMIX_OK;
    }
  cl_event event = NULL;
  cl_ulong start = 0, stop = 0;
  SMX_TRY (stamp (cl, &event));
  cl_int code = clFinish (cl->queue);
  if (code == CL_SUCCESS)
    code = clGetEventProfilingInfo (cl->timer_event, CL_PROFILING_COMMAND_END,
                                    sizeof start, &start, NULL);
  if (code == CL_SUCCESS)
    code = clGetEventProfilingInfo (event, CL_PROFILING_COMMAND_END,
                                    sizeof stop, &stop, NULL);
  clReleaseEvent (event);
  *milliseconds = (double)(stop - start) * 1e-6;
  return smx_cl_check (cl, code, "reading the device's clock");
}

const struct smx_backend seqmix_plugin = {
  .version = SMX_BACKEND_VERSION,
  .memory = SEQMIX_OPENCL,
  .device_size = sizeof (struct smx_cl),
  .few_rows = 8,
  .count = smx_cl_count,
  .describe = smx_cl_describe,
  .open = open_device,
  .close = close_device,
  .allocate = smx_cl_allocate,
  .release = smx_cl_release,
  .fill = smx_cl_fill,
  .copy = smx_gpu_copy,
  .move_rows = smx_gpu_move_rows,
  .run = run,
  .takes_step = smx_gpu_takes_step,
  .steps_in_place = smx_gpu_steps_in_place,
  .check_tensor = smx_cl_check_tensor,
  .find_root = smx_cl_find_root,
  .upload = smx_cl_upload,
  .download = smx_cl_download,
  .send = smx_gpu_send,
  .synchronize = synchronize,
  .timer_start = timer_start,
  .timer_stop = timer_stop,
};
