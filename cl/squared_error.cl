/* loss = mean ((prediction - target)^2) over the targets that are not NaN.
   Work-items take the elements of [B,T,C] a grid's width apart.  A first
   kernel leaves each work-group's sum and count in partial [2,parts].  */

#include "kernel.h"

#include "training.h"

KERNEL (squared_error_partial)
(GLOBAL const element *prediction, GLOBAL const void *target,
 GLOBAL real *partial, struct smx_squared_error_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  real sum = 0, count = 0;
  for (int64_t i = GLOBAL_ID; i < p.elements; i += GLOBAL_SIZE)
    {
      int64_t b = i, c = peel (&b, p.C), t = peel (&b, p.T);
      real wanted
          = load_either (target, p.target.dtype, AT3 (p.target, b, t, c));
      if (isnan (wanted))
        continue;
      real error = load (prediction, AT3 (p.prediction, b, t, c)) - wanted;
      sum += error * error;
      count += 1;
    }
  sum = group_sum (sum, space);
  count = group_sum (count, space);
  if (LOCAL_ID == 0)
    {
      partial[p.partial + GROUP_ID] = sum;
      partial[p.partial + p.parts + GROUP_ID] = count;
    }
}

/* One work-group.  */
KERNEL (squared_error_loss)
(GLOBAL const real *partial, GLOBAL real *loss,
 struct smx_squared_error_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  real sum = group_sum_of (partial + p.partial, p.parts, space);
  real count = group_sum_of (partial + p.partial + p.parts, p.parts, space);
  if (LOCAL_ID == 0)
    loss[p.loss.offset] = count > 0 ? sum / count : 0;
}

/* dprediction = -dtarget = 2 dloss (prediction - target) / count.  */
KERNEL (squared_error_backward)
(GLOBAL const element *prediction, GLOBAL const void *target,
 GLOBAL const real *partial, GLOBAL const real *dloss,
 GLOBAL element *dprediction, GLOBAL void *dtarget,
 struct smx_squared_error_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  real count = group_sum_of (partial + p.partial + p.parts, p.parts, space);
  real scale = p.loss.dtype ? 2 * dloss[p.loss.offset] / count : 0;
  for (int64_t i = GLOBAL_ID; i < p.elements; i += GLOBAL_SIZE)
    {
      int64_t b = i, c = peel (&b, p.C), t = peel (&b, p.T);
      real wanted
          = load_either (target, p.target.dtype, AT3 (p.target, b, t, c));
      real error = load (prediction, AT3 (p.prediction, b, t, c)) - wanted;
      real slope = isnan (wanted) ? 0 : scale * error;
      if (p.dprediction.dtype)
        store (dprediction, AT3 (p.dprediction, b, t, c), slope);
      if (p.dtarget.dtype)
        store_either (dtarget, p.dtarget.dtype, AT3 (p.dtarget, b, t, c),
                      -slope);
    }
}
