/* gemv, as primitives.h defines it.  */

#include "oracle/oracle.h"

static void
find_inputs (const smx_gemv_args *args, int64_t m, int64_t K, double *u)
{
  double squares = 0;
  for (int64_t k = 0; k < K; k++)
    {
      double x = get (&args->x, AT (m, k));
      u[k] = x * gate (&args->z, AT (m, k), SEQMIX_ACTIVATION_SILU);
      squares += args->gate_first ? u[k] * u[k] : x * x;
    }
  for (int64_t k = 0; k < K && smx_present (&args->norm_weight); k++)
    u[k] *= get (&args->norm_weight, AT (k))
            / sqrt (squares / (double)K + args->eps);
}

void
smx_oracle_gemv (struct smx_call *call)
{
  const smx_gemv_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  double *u = take_zeros (call, 1, sizes->K);
  for (int64_t m = 0; m < sizes->M && !call->measuring; m++)
    {
      find_inputs (args, m, sizes->K, u);
      for (int64_t v = 0; v < sizes->V; v++)
        {
          double sum = get (&args->bias, AT (v));
          for (int64_t k = 0; k < sizes->K; k++)
            sum += u[k] * get (&args->weight, AT (v, k));
          if (v >= sizes->N)
            put (&args->tail, AT (m, v - sizes->N), sum);
          else
            (args->accumulate ? add : put) (&args->y, AT (m, v), sum);
        }
    }
}
