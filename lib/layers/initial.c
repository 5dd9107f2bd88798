/* Initial values.  They are drawn on the host, from a stream that depends on
   the seed and the parameter's name alone, so they are the same on every
   device and whatever other parameters there are.  */

#include <stdlib.h>

#include "layers/plan.h"
#include "layers/splitmix.h"

enum
{
  BATCH = 1 << 16 /* elements drawn between uploads */
};

static double
uniform (uint64_t *stream, double low, double high)
{
  return low
         + (high - low) * ((double)(smx_next_bits (stream) >> 11) * 0x1p-53);
}

/* Box and Muller's.  */
static double
normal (uint64_t *stream)
{
  double radius = sqrt (-2 * log1p (-uniform (stream, 0, 1)));
  return radius * cos (uniform (stream, 0, 2 * M_PI));
}

static double
draw (const struct smx_entry *entry, int64_t index, uint64_t *stream)
{
  switch (entry->initial)
    {
    case SMX_BY_FAN_IN:
      return uniform (stream, -1, 1) / sqrt ((double)entry->fan_in);
    case SMX_MEAN:
      return 1 / (double)entry->fan_in;
    case SMX_SMALL_NORMAL:
      return 0.02 * normal (stream);
    case SMX_LOG_RATE:
      return log (uniform (stream, 1, 16));
    case SMX_S4D_REAL:
      return log1p ((double)(index % entry->shape[1]));
    case SMX_RAW_STEP: /* the inverse of softplus */
      return log (expm1 (exp (uniform (stream, log (0.001), log (0.1)))));
    case SMX_UNIT_VARIANCE: /* which is 1 / (0.1 + softplus of this) */
      return log (expm1 (0.9));
    case SMX_ZEROS:
      return 0;
    default:
      return 1;
    }
}

static seqmix_status
fill_parameter (seqmix_context *context, const struct smx_entry *entry,
                int64_t seed, const struct smx_flat *flat, double *values)
{
  uint64_t stream = smx_stream_for (seed, entry->name);
  int64_t total = smx_entry_elements (entry);
  for (int64_t done = 0; done < total; done += BATCH)
    {
      int64_t count = smx_min (BATCH, total - done);
      for (int64_t i = 0; i < count; i++)
        values[i] = draw (entry, done + i, &stream);
      seqmix_tensor to = smx_flat_view (flat, entry->start + done, 1, &count);
      seqmix_tensor from
          = smx_dense (values, SEQMIX_HOST, SEQMIX_F64, 1, &count);
      SMX_TRY (smx_copy (context, &to, &from));
    }
  return SEQMIX_OK;
}

seqmix_status
smx_initialize (seqmix_context *context, const struct smx_plan *plan,
                const struct smx_flat *flat)
{
  double *values = malloc (BATCH * sizeof *values);
  if (!values)
    return smx_fail (context, SEQMIX_ERROR_MEMORY,
                     "no host memory for the initial values");
  seqmix_status status = SEQMIX_OK;
  for (int64_t i = 0; i < plan->parameters.count && status == SEQMIX_OK; i++)
    status = fill_parameter (context, &plan->parameters.entries[i],
                             plan->layer.seed, flat, values);
  free (values);
  return status;
}
