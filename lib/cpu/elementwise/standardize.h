/* y = (x - mean) / scale, or its inverse.  An item is a row.  */

#ifndef SMX_CPU_ELEMENTWISE_STANDARDIZE_H
#define SMX_CPU_ELEMENTWISE_STANDARDIZE_H

#include "cpu/common/tiles.h"

static void
standardize_task (const void *data, int64_t first, int64_t end,
                  struct smx_scratch *scratch)
{
  (void)scratch;
  const struct smx_call *call = data;
  const smx_standardize_args *args = call->args;
  int64_t C = call->sizes.C;
  struct smx_row means = row_of (&args->mean, 0, 0, 0, 0);
  struct smx_row scales = row_of (&args->scale, 0, 0, 0, 0);
  for (int64_t m = first; m < end; m++)
    for (int64_t i = 0; i < C; i += LANES)
      {
        vec x = fetch (row_of (&args->x, 1, m, 0, 0), i, C);
        vec gaps = fetch (row_of (&args->gaps, 1, m, 0, 0), i, C);
        vec mean = fetch (means, i, C), scale = fetch (scales, i, C);
        scale += only (scale == 0, splat (1));
        vec y = args->inverse ? x * scale + mean : (x - mean) / scale;
        vec_mask is_known = gaps <= (real)INFINITY;
        deposit (row_of (&args->y, 1, m, 0, 0), i, C, only (is_known, y));
        deposit (row_of (&args->missing, 1, m, 0, 0), i, C,
                 only (~is_known, splat (1)));
      }
}

static void
smx_cpu_standardize (const struct smx_device *device, struct smx_call *call)
{
  const smx_standardize_args *args = call->args;
  struct smx_loop loop
      = smx_plan_loop (device, call->sizes.M,
                       (double)smx_elements (&args->x) * 2 * SMX_ELEMENT_WORK);
  if (!call->measuring)
    smx_parallel_for (&loop, standardize_task, call);
}

#endif
