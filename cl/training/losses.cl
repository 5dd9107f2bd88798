/* The losses, forward and backward.  */

#include "cl/common/kernel.h"

#include "cl/training/params.h"

/* Regression: loss = mean (weight term) over the targets that are not NaN.
   Work-items take the elements of [B,T,C] a grid's width apart.  A first
   kernel leaves each work-group's sum and count in partial [2,parts].  */

/* With its derivatives.  The error is target - prediction.  */
struct term
{
  real value, by_error, by_parameter;
};

/* PARAMETER is the log of the scale, or the level.  */
FUNCTION struct term
term_of (int64_t kind, real error, real parameter)
{
  struct term term;
  term.value = error * error;
  term.by_error = 2 * error;
  term.by_parameter = 0;
  if (kind == SMX_GAUSSIAN_TERM)
    {
      real precision = exp (-parameter), z = error * precision;
      term.value = REAL (0.91893853320467274) + parameter + z * z / 2;
      term.by_error = z * precision;
      term.by_parameter = 1 - z * z;
    }
  else if (kind == SMX_QUANTILE_TERM)
    {
      if (parameter < 0 || parameter > 1)
        parameter = NAN;
      real slope = error < 0 ? parameter - 1 : parameter;
      term.value = slope * error;
      term.by_error = error == 0 || isnan (error) ? error : slope;
      term.by_parameter = error;
    }
  return term;
}

/* Element [b,t,c] of the tensor NAME, which has either type.  */
#define READ(name, otherwise)                                                 \
  (p.name.dtype ? load_either (name, p.name.dtype, AT3 (p.name, b, t, c))     \
                : (otherwise))
#define WRITE(name, value)                                                    \
  if (p.name.dtype)                                                           \
  store_either (name, p.name.dtype, AT3 (p.name, b, t, c), value)

KERNEL (regression_partial)
(GLOBAL const void *prediction, GLOBAL const void *target,
 GLOBAL const void *parameter, GLOBAL const void *weight, GLOBAL real *partial,
 struct smx_regression_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  real sum = 0, count = 0;
  for (int64_t i = GLOBAL_ID; i < p.elements; i += GLOBAL_SIZE)
    {
      int64_t b = i, c = peel (&b, p.C), t = peel (&b, p.T);
      real wanted = READ (target, 0);
      if (isnan (wanted))
        continue;
      struct term term = term_of (p.term, wanted - READ (prediction, 0),
                                  READ (parameter, real_of (p.level)));
      sum += READ (weight, 1) * term.value;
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
KERNEL (regression_loss)
(GLOBAL const real *partial, GLOBAL real *loss, struct smx_regression_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  real sum = group_sum_of (partial + p.partial, p.parts, space);
  real count = group_sum_of (partial + p.partial + p.parts, p.parts, space);
  if (LOCAL_ID == 0)
    loss[p.loss.offset] = count > 0 ? sum / count : 0;
}

KERNEL (regression_backward)
(GLOBAL const void *prediction, GLOBAL const void *target,
 GLOBAL const void *parameter, GLOBAL const void *weight,
 GLOBAL const real *partial, GLOBAL const real *dloss,
 GLOBAL void *dprediction, GLOBAL void *dtarget, GLOBAL void *dparameter,
 GLOBAL void *dweight, struct smx_regression_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  real count = group_sum_of (partial + p.partial + p.parts, p.parts, space);
  real dterm = p.loss.dtype ? dloss[p.loss.offset] / count : 0;
  for (int64_t i = GLOBAL_ID; i < p.elements; i += GLOBAL_SIZE)
    {
      int64_t b = i, c = peel (&b, p.C), t = peel (&b, p.T);
      real wanted = READ (target, 0), factor = dterm * READ (weight, 1);
      struct term term = term_of (p.term, wanted - READ (prediction, 0),
                                  READ (parameter, real_of (p.level)));
      bool is_missing = isnan (wanted);
      WRITE (dprediction, is_missing ? 0 : -factor * term.by_error);
      WRITE (dtarget, is_missing ? 0 : factor * term.by_error);
      WRITE (dparameter, is_missing ? 0 : factor * term.by_parameter);
      WRITE (dweight, is_missing ? 0 : dterm * term.value);
    }
}

/* cross_entropy: loss = mean (-log softmax (logits)[target]) over the targets
   that are not ignored.  Forward, each token leaves its term, and one
   work-group takes the mean.  Backward, that work-group goes first, and leaves
   dloss / count.  */

/* A work-group owns a token, and its work-items share the logits.  */
KERNEL (cross_entropy_tokens)
(GLOBAL const element *logits, GLOBAL const void *target, GLOBAL real *terms,
 GLOBAL element *dlogits, struct smx_cross_entropy_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  int64_t b = GROUP_ID, t = peel (&b, p.T);
  int64_t wanted = load_index (target, p.target.dtype, AT2 (p.target, b, t));
  bool ignored = wanted == p.ignore_index;
  bool valid = wanted >= 0 && wanted < p.C;
  int64_t needed = ignored ? 0 : p.C;

  real top = -INFINITY, total = 0;
  for (int64_t c = LOCAL_ID; c < needed; c += LOCAL_SIZE)
    top = fmax (top, load (logits, AT3 (p.logits, b, t, c)));
  top = group_reduce (top, space, true);
  for (int64_t c = LOCAL_ID; c < needed; c += LOCAL_SIZE)
    total += exp (load (logits, AT3 (p.logits, b, t, c)) - top);
  total = group_sum (total, space);
  if (!valid)
    total = NAN;

  if (!p.backward && LOCAL_ID == 0)
    {
      real chosen = load (logits, AT3 (p.logits, b, t, valid ? wanted : 0));
      terms[p.terms + GROUP_ID] = ignored ? 0 : top - chosen + log (total);
    }
  real factor = p.backward ? terms[p.terms] / total : 0;
  for (int64_t c = LOCAL_ID; p.dlogits.dtype && c < p.C; c += LOCAL_SIZE)
    {
      real share = exp (load (logits, AT3 (p.logits, b, t, c)) - top);
      store (dlogits, AT3 (p.dlogits, b, t, c),
             ignored ? 0 : factor * (c == wanted ? share - total : share));
    }
}

/* One work-group.  Backward, LOSS is its gradient.  */
KERNEL (cross_entropy_mean)
(GLOBAL const void *target, GLOBAL real *terms, GLOBAL real *loss,
 struct smx_cross_entropy_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  real count = 0;
  for (int64_t i = LOCAL_ID; i < p.tokens; i += LOCAL_SIZE)
    {
      int64_t b = i, t = peel (&b, p.T);
      if (load_index (target, p.target.dtype, AT2 (p.target, b, t))
          != p.ignore_index)
        count += 1;
    }
  count = fmax (group_sum (count, space), REAL (1.0));
  real sum = group_sum_of (terms + p.terms, p.backward ? 0 : p.tokens, space);
  if (LOCAL_ID == 0 && p.backward)
    terms[p.terms] = p.loss.dtype ? loss[p.loss.offset] / count : 0;
  else if (LOCAL_ID == 0)
    loss[p.loss.offset] = sum / count;
}
