/* The losses.  */

#include "operators/regression.h"
#include "oracle/oracle.h"

static struct index
element (const struct smx_sizes *sizes, int64_t i)
{
  return AT (i / sizes->C / sizes->T, i / sizes->C % sizes->T, i % sizes->C);
}

/* A regression loss's term, and its derivatives.  */
struct term
{
  double value, by_error, by_parameter;
};

/* ERROR is target - prediction.  */
typedef struct term term_formula (double error, double parameter);

static struct term
squared_term (double error, double unused)
{
  (void)unused;
  return (struct term){ error * error, 2 * error, 0 };
}

static struct term
gaussian_term (double error, double log_scale)
{
  double variance = exp (2 * log_scale);
  return (struct term){ (log (2 * M_PI) + error * error / variance) / 2
                            + log_scale,
                        error / variance, 1 - error * error / variance };
}

static struct term
quantile_term (double error, double level)
{
  double slope = error > 0 ? level : error < 0 ? level - 1 : error;
  return (struct term){ slope * error, slope, error };
}

/* loss = mean (weight term) over the targets that are not NaN.  */
static void
regression (struct smx_call *call, term_formula *formula)
{
  struct smx_regression args = smx_regression_of (call->op, call->args);
  struct smx_regression grads = smx_regression_of (call->op, call->grads);
  if (call->measuring)
    return;
  int64_t elements = smx_elements (&args.prediction), known = 0;
  for (int64_t i = 0; i < elements; i++)
    known += !isnan (get (&args.target, element (&call->sizes, i)));
  double sum = 0, count = (double)smx_max (known, 1);
  double d_term = get (&grads.loss, AT (0)) / count;
  for (int64_t i = 0; i < elements; i++)
    {
      struct index index = element (&call->sizes, i);
      double target = get (&args.target, index);
      if (isnan (target))
        continue;
      double weight
          = smx_present (&args.weight) ? get (&args.weight, index) : 1;
      struct term term = formula (target - get (&args.prediction, index),
                                  smx_present (&args.parameter)
                                      ? get (&args.parameter, index)
                                      : args.level);
      sum += weight * term.value;
      put (&grads.prediction, index, -d_term * weight * term.by_error);
      put (&grads.target, index, d_term * weight * term.by_error);
      put (&grads.parameter, index, d_term * weight * term.by_parameter);
      put (&grads.weight, index, d_term * term.value);
    }
  put (&args.loss, AT (0), sum / count);
}

void
smx_oracle_squared_error (struct smx_call *call)
{
  regression (call, squared_term);
}

void
smx_oracle_gaussian_nll (struct smx_call *call)
{
  regression (call, gaussian_term);
}

void
smx_oracle_quantile_loss (struct smx_call *call)
{
  regression (call, quantile_term);
}

/* log softmax (logits)[c] = logits[c] - top - log_total.  */
struct normalizer
{
  double top, log_total;
};

static struct normalizer
normalizer_of (const seqmix_tensor *logits, int64_t b, int64_t t, int64_t C)
{
  double top = -INFINITY, total = 0;
  for (int64_t c = 0; c < C; c++)
    top = fmax (top, get (logits, AT (b, t, c)));
  for (int64_t c = 0; c < C; c++)
    total += exp (get (logits, AT (b, t, c)) - top);
  return (struct normalizer){ top, log (total) };
}

/* loss = mean (-log softmax (logits)[target]) over the targets that are not
   ignored.  */
void
smx_oracle_cross_entropy (struct smx_call *call)
{
  const seqmix_cross_entropy_args *args = call->args, *grads = call->grads;
  if (call->measuring)
    return;
  int64_t T = call->sizes.T, C = call->sizes.C, tokens = call->sizes.B * T;
  int64_t known = 0;
  for (int64_t i = 0; i < tokens; i++)
    known += smx_index_at (&args->target, i / T, i % T) != args->ignore_index;

  double loss = 0, count = (double)smx_max (known, 1);
  double scale = grads ? get (&grads->loss, AT (0)) / count : 0;
  for (int64_t i = 0; i < tokens; i++)
    {
      int64_t b = i / T, t = i % T;
      int64_t target = smx_index_at (&args->target, b, t);
      bool counts = target != args->ignore_index;
      struct normalizer by = normalizer_of (&args->logits, b, t, C);
      for (int64_t c = 0; c < C; c++)
        {
          double log_p
              = get (&args->logits, AT (b, t, c)) - by.top - by.log_total;
          if (counts && c == target)
            loss -= log_p / count;
          if (grads)
            put (&grads->logits, AT (b, t, c),
                 counts ? scale * (exp (log_p) - (c == target)) : 0);
        }
    }
  put (&args->loss, AT (0), loss);
}
