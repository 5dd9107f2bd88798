/* c = a b, or c += a b.  */

#include "oracle/oracle.h"

void
smx_oracle_gemm (struct smx_call *call)
{
  const smx_gemm_args *args = call->args;
  if (call->measuring)
    return;
  for (int64_t m = 0; m < call->sizes.M; m++)
    for (int64_t n = 0; n < call->sizes.N; n++)
      {
        double sum = args->accumulate ? get (&args->c, AT (m, n)) : 0;
        for (int64_t k = 0; k < call->sizes.K; k++)
          sum += get (&args->a, AT (m, k)) * get (&args->b, AT (k, n));
        put (&args->c, AT (m, n), sum);
      }
}
