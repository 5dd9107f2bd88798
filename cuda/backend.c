/* The CUDA plugin's entry: opening, choosing kernels, and waiting.  */

#include <dlfcn.h>

#include "cuda/delta_rule/delta_rule.h"
#include "cuda/gated_delta/gated_delta.h"
#include "cuda/gemv/gemv.h"
#include "cuda/kalman/kalman.h"
#include "cuda/mimo/mimo.h"
#include "cuda/plugin.h"
#include "cuda/ssd/ssd.h"
#include "gpu/common/offsets.h"

static seqmix_status
open_device (struct smx_device *device)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  SMX_TRY (smx_cuda_load_driver (plugin));
  CUcontext callers = NULL;
  plugin->driver.get_context (&callers);
  seqmix_status status = smx_cuda_attach (plugin);
  /* Now, since the first product may come during a capture.  */
  if (status == SEQMIX_OK)
    status = smx_cuda_open_cublas (plugin);
  plugin->driver.set_context (callers);
  return status;
}

static void
close_device (struct smx_device *device)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  if (plugin->context)
    {
      CUcontext callers = smx_cuda_enter (plugin);
      smx_cuda_close_timer (plugin);
      smx_cuda_release_deferred (plugin);
      if (plugin->cublas)
        cublasDestroy (plugin->cublas);
      if (plugin->first_stream && !device->options.cuda_stream)
        cudaStreamDestroy (plugin->first_stream);
      if (plugin->recorder)
        cudaStreamDestroy (plugin->recorder);
      if (plugin->latest_work)
        cudaEventDestroy (plugin->latest_work);
      plugin->latest_work = NULL;
      cudaGetLastError ();
      smx_cuda_leave (plugin, callers, SEQMIX_OK);
    }
  if (plugin->driver.library)
    dlclose (plugin->driver.library);
  smx_gpu_close (&plugin->cuda.gpu);
}

/* With one head, a_log's gradient is a single sum of terms of both signs.
   Where that cancels, the delta rule's operands in bf16 would spoil it.  */
static bool
has_lone_rate (const struct smx_call *call)
{
  const seqmix_delta_scan_args *delta = call->args;
  return call->grads && call->dtype == SEQMIX_BF16 && call->sizes.H == 1
         && (call->op->id == SMX_KDN_SCAN
             || (call->op->id == SMX_DELTA_SCAN
                 && smx_present (&delta->a_log)));
}

/* The portable kernels run whatever CUDA's own do not take.  */
static seqmix_status
choose_kernels (struct smx_cuda *cuda, struct smx_call *call)
{
  if (has_lone_rate (call))
    return smx_gpu_run (&cuda->gpu.device, call);
  if (call->op->id == SMX_MAMBA2_SCAN && smx_ssd_takes (cuda, call))
    return smx_ssd_mamba2 (cuda, call);
  if (call->op->id == SMX_MAMBA3_SCAN && smx_ssd_takes (cuda, call))
    return smx_ssd_mamba3 (cuda, call);
  if (call->op->id == SMX_DELTA_SCAN && smx_gated_delta_takes (cuda, call))
    return smx_gpu_delta_rule (&cuda->gpu, call, smx_gated_delta);
  if (call->op->id == SMX_KDN_SCAN && smx_delta_tiles_take (cuda, call)
      && smx_kdn_tiles_take (call))
    return smx_kdn_tiles (cuda, call);
  if ((call->op->id == SMX_DELTA_SCAN || call->op->id == SMX_KDN_SCAN)
      && smx_delta_tiles_take (cuda, call))
    return smx_gpu_delta_rule (&cuda->gpu, call, smx_delta_tiles);
  if (call->op->id == SMX_MIMO_SCAN && smx_mimo_tiles_take (cuda, call))
    return smx_mimo_tiles (cuda, call);
  if (call->op->id == SMX_GEMV && smx_gemv_tiles_take (cuda, call))
    return smx_gemv_tiles (cuda, call);
  return smx_gpu_run (&cuda->gpu.device, call);
}

/* With fewer rows, a model's kernels take little shared memory, and gain more
   from a large L1 cache.  */
static bool
is_drafting (const struct smx_call *call)
{
  const int64_t least_rows = 3;
  const struct smx_sizes *sizes = &call->sizes;
  if (call->op->id == SMX_GEMV)
    return sizes->M >= least_rows;
  return !call->grads && sizes->T > 0 && sizes->T <= SMX_MOST_STEP_TOKENS
         && sizes->B * sizes->T >= least_rows;
}

static seqmix_status
run (struct smx_device *device, struct smx_call *call)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  plugin->cuda.is_drafting = is_drafting (call);
  seqmix_status status = choose_kernels (&plugin->cuda, call);
  plugin->cuda.is_drafting = false;
  if (status == SEQMIX_OK)
    status = smx_gpu_spoil_results (&plugin->cuda.gpu, call);
  return smx_cuda_leave (plugin, callers, status);
}

static seqmix_status
copy (struct smx_device *device, const seqmix_tensor *to,
      const seqmix_tensor *from, bool add)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  return smx_cuda_leave (plugin, callers,
                         smx_gpu_copy (device, to, from, add));
}

static seqmix_status
move_rows (struct smx_device *device, const struct smx_move *move)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  return smx_cuda_leave (plugin, callers, smx_gpu_move_rows (device, move));
}

static seqmix_status
send_values (struct smx_device *device, const seqmix_tensor *to,
             const int64_t *values)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  CUcontext callers = smx_cuda_enter (plugin);
  return smx_cuda_leave (plugin, callers, smx_gpu_send (device, to, values));
}

static seqmix_status
synchronize (struct smx_device *device)
{
  struct smx_cuda_plugin *plugin = smx_cuda_plugin_of (device);
  SMX_TRY (smx_cuda_outside_capture (device, "waiting"));
  CUcontext callers = smx_cuda_enter (plugin);
  return smx_cuda_leave (
      plugin, callers,
      smx_cuda_check (&plugin->cuda,
                      cudaStreamSynchronize (plugin->cuda.stream),
                      "the queued work"));
}

const struct smx_backend seqmix_plugin = {
  .version = SMX_BACKEND_VERSION,
  .memory = SEQMIX_CUDA,
  .device_size = sizeof (struct smx_cuda_plugin),
  .few_rows = 8,
  .count = smx_cuda_count,
  .describe = smx_cuda_describe,
  .open = open_device,
  .close = close_device,
  .allocate = smx_cuda_allocate,
  .release = smx_cuda_release,
  .fill = smx_cuda_fill,
  .copy = copy,
  .move_rows = move_rows,
  .run = run,
  .takes_step = smx_gpu_takes_step,
  .steps_in_place = smx_gpu_steps_in_place,
  .check_tensor = smx_cuda_check_tensor,
  .upload = smx_cuda_upload,
  .download = smx_cuda_download,
  .send = send_values,
  .synchronize = synchronize,
  .set_stream = smx_cuda_set_stream,
  .capturing = smx_cuda_capturing,
  .record = smx_cuda_record,
  .replay = smx_cuda_replay,
  .forget = smx_cuda_forget,
  .timer_start = smx_cuda_timer_start,
  .timer_stop = smx_cuda_timer_stop,
};
