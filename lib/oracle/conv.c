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
  get_along (line->values, &line->args->history_in, AT (line->s, 0, line->c),
             1, M);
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
  put_along (&args->history_out, AT (line->s, 0, line->c), 1,
             line->values + length, line->W - 1);
}

static void
backward (struct line *line)
{
  const seqmix_conv_args *args = line->args, *grads = line->grads;
  int64_t length = line->sequence.length, M = line->W - 1;
  memset (line->d_values, 0, (size_t)length * sizeof (double));
  get_along (line->d_values + length, &grads->history_out,
             AT (line->s, 0, line->c), 1, M);
  for (int64_t t = 0; t < length; t++)
    {
      double d_sum = get (&grads->y, token (line, t))
                     * activation_slope (args->activation, filtered (line, t));
      add (&grads->bias, AT (line->c), d_sum);
      for (int64_t j = 0; j < line->W; j++)
        {
          add (&grads->weight, AT (line->c, j), d_sum * line->values[t + j]);
          line->d_values[t + j]
              += d_sum * get (&args->weight, AT (line->c, j));
        }
    }
  put_along (&grads->history_in, AT (line->s, 0, line->c), 1, line->d_values,
             M);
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
  if (call->measuring)
    return;
  for (line.c = 0; line.c < sizes->C; line.c++)
    for (line.s = 0; line.s < sizes->S; line.s++)
      {
        line.sequence = smx_sequence_of (call, line.s);
        load (&line);
        (line.grads ? backward : forward) (&line);
      }
}
