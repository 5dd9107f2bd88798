/* gradient *= min (1, max_norm / norm), or 0 if the norm is not finite.  */

#include "oracle/oracle.h"

void
smx_oracle_clip (struct smx_call *call)
{
  const smx_clip_args *args = call->args;
  if (call->measuring)
    return;
  const seqmix_tensor *measured
      = smx_present (&args->measured) ? &args->measured : &args->gradient;
  double norm = 0;
  for (int64_t c = 0; c < measured->shape[0]; c++)
    norm = hypot (norm, get (measured, AT (c)));
  double scale = norm > args->max_norm ? args->max_norm / norm : 1;
  put (&args->norm, AT (0), norm);
  if (!isfinite (norm))
    put (&args->not_finite, AT (0), 1);
  if (args->measure_only)
    return;
  for (int64_t c = 0; c < call->sizes.C; c++)
    put (&args->gradient, AT (c),
         isfinite (norm) ? scale * get (&args->gradient, AT (c)) : 0);
}
