/* The oracle backend's entry in the list.  */

#include <stdio.h>

#include "host.h"

static void
describe (int index, seqmix_device_info *info)
{
  (void)index;
  info->usable = 1;
  info->dtypes = SMX_FLOAT_DTYPES;
  snprintf (info->description, sizeof info->description, "oracle");
}

static seqmix_status
run (struct smx_device *device, struct smx_call *call)
{
  return SMX_FAIL (device, SEQMIX_ERROR_UNSUPPORTED, "oracle lacks %s",
                   call->op->name);
}

const struct smx_backend smx_oracle_backend = {
  .version = SMX_BACKEND_VERSION,
  .memory = SEQMIX_HOST,
  .device_size = sizeof (struct smx_device),
  .count = smx_host_count,
  .describe = describe,
  .allocate = smx_host_allocate,
  .release = smx_host_release,
  .fill = smx_host_fill,
  .copy = smx_host_copy,
  .run = run,
};
