/* The cpu backend's entry in the list.  */

#include <stdio.h>

#include "backend/host.h"
#include "cpu/steps.h"

static void
describe (int index, seqmix_device_info *info)
{
  (void)index;
  const struct smx_cpu_variant *variant
      = smx_cpu_choose_variant (info->problem, sizeof info->problem);
  if (!variant)
    return;
  int threads = smx_cpu_threads (0);
  info->usable = 1;
  info->dtypes = SMX_FLOAT_DTYPES;
  snprintf (info->description, sizeof info->description,
            "%s kernels, %d thread%s by default", variant->name, threads,
            threads == 1 ? "" : "s");
}

static seqmix_status
open_device (struct smx_device *device)
{
  char problem[160];
  struct smx_cpu_device *cpu = (struct smx_cpu_device *)device;
  cpu->variant = smx_cpu_choose_variant (problem, sizeof problem);
  if (!cpu->variant)
    return SMX_FAIL (device, SEQMIX_ERROR_NO_DEVICE, "%s", problem);
  return SEQMIX_OK;
}

static seqmix_status
run (struct smx_device *device, struct smx_call *call)
{
  smx_cpu_operator *kernel
      = smx_cpu_kernels_for (device, call->dtype)->operators[call->op->id];
  if (call->op->id == SMX_GEMM)
    kernel = smx_cpu_choose_gemm;
  call->path = "simd";
  if (call->step && (call->sizes.T > 1 || smx_present (&call->snapshots)))
    smx_cpu_run_tokens (device, call, kernel);
  else
    kernel (device, call);
  return SEQMIX_OK;
}

const struct smx_backend smx_cpu_backend = {
  .version = SMX_BACKEND_VERSION,
  .memory = SEQMIX_HOST,
  .device_size = sizeof (struct smx_cpu_device),
  .few_rows = 16,
  .count = smx_host_count,
  .describe = describe,
  .open = open_device,
  .allocate = smx_host_allocate,
  .release = smx_host_release,
  .fill = smx_host_fill,
  .copy = smx_cpu_copy,
  .move_rows = smx_cpu_move_rows,
  .run = run,
  .takes_step = smx_cpu_takes_step,
  .steps_in_place = smx_cpu_steps_in_place,
};
