/* y[t,c] = activation (bias[c] + sum_j weight[c,j] x[t-(W-1)+j, c])

   One channel of one sequence at a time, as a line of values: the W-1 of the
   history, then the sequence's own.  */

#include "oracle/oracle.h"

struct line
{
  const seqmix_conv_args *args, *grads;
  int64_t W, s, c;
  struct smx_sequence sequence;
  double *values, *d_values; /* [W-1+T] */
  double *d_weight;          /* [W] */
  double d_bias;
};

static struct index
token (const struct line *line, int64_t t)
{
  return AT (line->sequence.batch, line->sequence.start + t, line->c);
}

static void
load (struct line *line)
{
  int64_t M = line->W - 1;
  for (int64_t m = 0; m < M; m++)
    line->values[m] = get (&line->args->history_in, AT (line->s, m, line->c));
  for (int64_t t = 0; t < line->sequence.length; t++)
    line->values[M + t] = get (&line->args->x, token (line, t));
}

static double
filtered (const struct line *line, int64_t t)
{
  double sum = get (&line->args->bias, AT (line->c));
  for (int64_t j = 0; j < line->W; j++)
    sum += get (&line->args->weight, AT (line->c, j)) * line->values[t + j];
  return sum;
}

static void
forward (struct line *line)
{
  const seqmix_conv_args *args = line->args;
  int64_t length = line->sequence.length;
  for (int64_t t = 0; t < length; t++)
    put (&args->y, token (line, t),
         activate (args->activation, filtered (line, t)));
  for (int64_t m = 0; m < line->W - 1; m++)
    put (&args->history_out, AT (line->s, m, line->c),
         line->values[length + m]);
}

static void
backward (struct line *line)
{
  const seqmix_conv_args *args = line->args, *grads = line->grads;
  int64_t length = line->sequence.length, M = line->W - 1;
  memset (line->d_values, 0, (size_t)length * sizeof (double));
  for (int64_t m = 0; m < M; m++)
    line->d_values[length + m]
        = get (&grads->history_out, AT (line->s, m, line->c));
  for (int64_t t = 0; t < length; t++)
    {
      double d_sum = get (&grads->y, token (line, t))
                     * activation_slope (args->activation, filtered (line, t));
      line->d_bias += d_sum;
      for (int64_t j = 0; j < line->W; j++)
        {
          line->d_weight[j] += d_sum * line->values[t + j];
          line->d_values[t + j]
              += d_sum * get (&args->weight, AT (line->c, j));
        }
    }
  for (int64_t m = 0; m < M; m++)
    put (&grads->history_in, AT (line->s, m, line->c), line->d_values[m]);
  for (int64_t t = 0; t < length; t++)
    put (&grads->x, token (line, t), line->d_values[M + t]);
}

void
smx_oracle_conv (struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  struct line line
      = { .args = call->args, .grads = call->grads, .W = sizes->W };
  line.values = take_zeros (call, 1, sizes->M + sizes->T);
  line.d_values = take_zeros (call, 1, sizes->M + sizes->T);
  line.d_weight = take_zeros (call, 1, sizes->W);
  if (call->measuring)
    return;
  for (line.c = 0; line.c < sizes->C; line.c++)
    {
      line.d_bias = 0;
      memset (line.d_weight, 0, (size_t)line.W * sizeof (double));
      for (line.s = 0; line.s < sizes->S; line.s++)
        {
          line.sequence = smx_sequence_of (call, line.s);
          load (&line);
          (line.grads ? backward : forward) (&line);
        }
      if (!line.grads)
        continue;
      put (&line.grads->bias, AT (line.c), line.d_bias);
      for (int64_t j = 0; j < line.W; j++)
        put (&line.grads->weight, AT (line.c, j), line.d_weight[j]);
    }
}
