/* loss = mean (-log softmax (logits)[target]) over the targets that are not
   ignored.  */

#include "oracle/oracle.h"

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
