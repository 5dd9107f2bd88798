/* loss = mean ((prediction - target)^2) over the targets that are not NaN.  */

#include "oracle/oracle.h"

static struct index
element (const struct smx_sizes *sizes, int64_t i)
{
  return AT (i / sizes->C / sizes->T, i / sizes->C % sizes->T, i % sizes->C);
}

static double
difference (const seqmix_squared_error_args *args, struct index index)
{
  double target = get (&args->target, index);
  return isnan (target) ? 0 : get (&args->prediction, index) - target;
}

void
smx_oracle_squared_error (struct smx_call *call)
{
  const seqmix_squared_error_args *args = call->args, *grads = call->grads;
  if (call->measuring)
    return;
  int64_t elements = smx_elements (&args->prediction), known = 0;
  double sum = 0;
  for (int64_t i = 0; i < elements; i++)
    {
      struct index index = element (&call->sizes, i);
      known += !isnan (get (&args->target, index));
      sum += difference (args, index) * difference (args, index);
    }
  double count = (double)smx_max (known, 1);
  put (&args->loss, AT (0), sum / count);
  for (int64_t i = 0; grads && i < elements; i++)
    {
      struct index index = element (&call->sizes, i);
      double slope
          = get (&grads->loss, AT (0)) * 2 * difference (args, index) / count;
      put (&grads->prediction, index, slope);
      put (&grads->target, index, -slope);
    }
}
