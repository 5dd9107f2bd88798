/* One step of AdamW, as primitives.h states it.  */

#include "oracle/oracle.h"

void
smx_oracle_adamw (struct smx_call *call)
{
  const smx_adamw_args *args = call->args;
  if (call->measuring)
    return;
  double mean_bias = 1 - pow (args->beta1, (double)args->step);
  double square_bias = 1 - pow (args->beta2, (double)args->step);
  for (int64_t c = 0; c < call->sizes.C; c++)
    {
      double parameter = get (&args->parameter, AT (c));
      double gradient = get (&args->gradient, AT (c));
      double mean = args->beta1 * get (&args->mean, AT (c))
                    + (1 - args->beta1) * gradient;
      double square = args->beta2 * get (&args->square, AT (c))
                      + (1 - args->beta2) * gradient * gradient;
      double change
          = mean / mean_bias / (sqrt (square / square_bias) + args->eps);
      if (c < args->decayed)
        change += args->weight_decay * parameter;
      put (&args->mean, AT (c), mean);
      put (&args->square, AT (c), square);
      put (&args->parameter, AT (c), parameter - args->learning_rate * change);
    }
}
