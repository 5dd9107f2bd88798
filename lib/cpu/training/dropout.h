/* x = 0 with the probability rate, or else x / (1 - rate).  An item is a
   token.  */

#ifndef SMX_CPU_TRAINING_DROPOUT_H
#define SMX_CPU_TRAINING_DROPOUT_H

#include "cpu/common/tiles.h"
#include "layers/splitmix.h"

static void
dropout_task (const void *data, int64_t first, int64_t end,
              struct smx_scratch *scratch)
{
  (void)scratch;
  const struct smx_call *call = data;
  const smx_dropout_args *args = call->args;
  int64_t T = call->sizes.T, C = call->sizes.C;
  uint64_t threshold = smx_dropout_threshold (args->rate);
  const real factors[] = { 0, (real)(1 / (1 - args->rate)) };
  for (int64_t token = first; token < end; token++)
    {
      int64_t b = token / T, t = token % T;
      uint64_t counter = smx_present (&args->counters)
                             ? (uint64_t)smx_index_at (&args->counters, b, t)
                             : (uint64_t)args->first + (uint64_t)token;
      uint64_t stream = smx_mix_bits ((uint64_t)args->key
                                      + (counter + 1) * SMX_STREAM_STEP);
      struct smx_row x = row_of (&args->x, 2, b, t, 0);
      for (int64_t i = 0; i < C; i += LANES)
        {
          real mask[LANE_COUNT];
          for (int lane = 0; lane < LANE_COUNT; lane++)
            mask[lane] = factors[smx_next_bits (&stream) >= threshold];
          deposit (x, i, C, load (mask) * fetch (x, i, C));
        }
    }
}

static void
smx_cpu_dropout (const struct smx_device *device, struct smx_call *call)
{
  const smx_dropout_args *args = call->args;
  struct smx_loop loop
      = smx_plan_loop (device, call->sizes.B * call->sizes.T,
                       (double)smx_elements (&args->x) * 4 * SMX_ELEMENT_WORK);
  if (!call->measuring)
    smx_parallel_for (&loop, dropout_task, call);
}

#endif
