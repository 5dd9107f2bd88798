/* mamba2_scan for one decoding step.  */

#ifndef SMX_CPU_SSD_MAMBA2_STEP_H
#define SMX_CPU_SSD_MAMBA2_STEP_H

#include "cpu/ssd/mamba2_forward.h"
#include "cpu/ssd/mamba_step.h"

static void
mamba2_step_heads (const struct smx_call *call, struct tile keys,
                   struct step_heads heads)
{
  const seqmix_mamba2_scan_args *args = call->args;
  const struct mamba_tensors tensors = MAMBA_TENSORS (args);
  const struct smx_sizes *sizes = &call->sizes;
  step_prefetch (&tensors, heads);
  vec biased = step_tokens (&args->dt, heads)
               + step_parameters (&args->dt_bias, heads);
  vec delta = mamba2_clamp (args, mamba2_delta (args, biased));
  vec decay = exponential (
      -mamba2_rate (args, step_parameters (&args->a_log, heads)) * delta);

  struct ssd_step step
      = { .N = sizes->N, .q = at (keys, 0), .k = at (keys, 1) };
  int64_t group_heads = sizes->H / sizes->G, group_end = heads.first;
  for (int64_t h = heads.first, s = heads.s; h < heads.end; h++)
    {
      if (h == group_end)
        {
          int64_t g = h / group_heads;
          group_end = (g + 1) * group_heads;
          load_row (at (keys, 0), row_of (&args->c, 3, s, 0, g), sizes->N);
          load_row (at (keys, 1), row_of (&args->b, 3, s, 0, g), sizes->N);
        }
      step.decay = decay[h - heads.first];
      mamba_step_head (call, &tensors, &step, s, h, delta[h - heads.first],
                       NULL);
    }
}

static void
mamba2_step_task (const void *data, int64_t first, int64_t end,
                  struct smx_scratch *scratch)
{
  const struct smx_call *call = data;
  struct tile keys = take_tile (scratch, 2, call->sizes.N);
  for (int64_t item = first; item < end; item++)
    mamba2_step_heads (call, keys, step_heads_at (&call->sizes, item));
}

#endif
