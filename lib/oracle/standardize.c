/* y = (x - mean) / scale, or its inverse.  */

#include "oracle/oracle.h"

void
smx_oracle_standardize (struct smx_call *call)
{
  const smx_standardize_args *args = call->args;
  if (call->measuring)
    return;
  for (int64_t m = 0; m < call->sizes.M; m++)
    for (int64_t c = 0; c < call->sizes.C; c++)
      {
        double x = get (&args->x, AT (m, c)), mean = get (&args->mean, AT (c));
        double scale = get (&args->scale, AT (c));
        if (scale == 0)
          scale = 1;
        double y = args->inverse ? x * scale + mean : (x - mean) / scale;
        bool missing = isnan (get (&args->gaps, AT (m, c)));
        put (&args->y, AT (m, c), missing ? 0 : y);
        put (&args->missing, AT (m, c), missing);
      }
}
