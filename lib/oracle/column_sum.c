/* sum[c] += x[0,c] + x[1,c] + ...  */

#include "oracle/oracle.h"

void
smx_oracle_column_sum (struct smx_call *call)
{
  const smx_column_sum_args *args = call->args;
  if (call->measuring)
    return;
  for (int64_t c = 0; c < call->sizes.C; c++)
    {
      double sum = get (&args->sum, AT (c));
      for (int64_t m = 0; m < call->sizes.M; m++)
        sum += get (&args->x, AT (m, c));
      put (&args->sum, AT (c), sum);
    }
}
