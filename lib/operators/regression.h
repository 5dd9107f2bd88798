/* The three regression losses in one form.  Each is the mean of weight times a
   term, over the targets that are not NaN.  */

#ifndef SMX_OPERATORS_REGRESSION_H
#define SMX_OPERATORS_REGRESSION_H

#include "operators/operator.h"

/* Of their arguments, or of their gradients.  */
struct smx_regression
{
  seqmix_tensor prediction, target, weight, loss;
  seqmix_tensor parameter; /* log_scale, or levels; may be absent */
  double level;            /* without levels */
};

/* All absent if ARGS is null.  */
static inline struct smx_regression
smx_regression_of (const struct smx_operator *op, const void *args)
{
  const seqmix_squared_error_args *squared = args;
  const seqmix_gaussian_nll_args *gaussian = args;
  const seqmix_quantile_loss_args *quantile = args;
  if (!args)
    return (struct smx_regression){ 0 };
  if (op->id == SMX_GAUSSIAN_NLL)
    return (struct smx_regression){ gaussian->mean, gaussian->target,
                                    gaussian->weight, gaussian->loss,
                                    .parameter = gaussian->log_scale };
  if (op->id == SMX_QUANTILE_LOSS)
    return (struct smx_regression){ quantile->prediction, quantile->target,
                                    quantile->weight,     quantile->loss,
                                    quantile->levels,     quantile->level };
  return (struct smx_regression){ squared->prediction, squared->target,
                                  squared->weight, .loss = squared->loss };
}

#endif
