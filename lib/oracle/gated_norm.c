/* y = rms (x before) weight after, where one of the two gates is f (z) and
   the other is 1.  One group of one token at a time.  */

#include "oracle/oracle.h"

struct group
{
  const seqmix_gated_norm_args *args, *grads;
  int64_t batch, t, first, size, K;
};

struct channel
{
  struct index index;
  int64_t k;
  double x, before, after, weight;
};

static struct channel
channel_of (const struct group *group, int64_t i)
{
  const seqmix_gated_norm_args *args = group->args;
  struct index index = AT (group->batch, group->t, group->first + i);
  int64_t k = (group->first + i) % group->K;
  double f = gate (&args->z, index, args->activation);
  return (struct channel){ .index = index,
                           .k = k,
                           .x = get (&args->x, index),
                           .before = args->gate_first ? f : 1,
                           .after = args->gate_first ? 1 : f,
                           .weight = get (&args->weight, AT (k)) };
}

static double
root_mean_square (const struct group *group)
{
  double squares = 0;
  for (int64_t i = 0; i < group->size; i++)
    {
      struct channel c = channel_of (group, i);
      squares += (c.x * c.before) * (c.x * c.before);
    }
  return sqrt (squares / (double)group->size + group->args->eps);
}

static void
forward (const struct group *group)
{
  double root = root_mean_square (group);
  for (int64_t i = 0; i < group->size; i++)
    {
      struct channel c = channel_of (group, i);
      put (&group->args->y, c.index,
           c.x * c.before / root * c.weight * c.after);
    }
}

/* With u = x before and n = u / root, du = (dn - n mean (n dn)) / root.  */
static void
backward (const struct group *group)
{
  const seqmix_gated_norm_args *args = group->args, *grads = group->grads;
  double root = root_mean_square (group), mean = 0;
  for (int64_t i = 0; i < group->size; i++)
    {
      struct channel c = channel_of (group, i);
      double d_n = get (&grads->y, c.index) * c.weight * c.after;
      mean += c.x * c.before / root * d_n / (double)group->size;
    }
  for (int64_t i = 0; i < group->size; i++)
    {
      struct channel c = channel_of (group, i);
      double n = c.x * c.before / root, d_y = get (&grads->y, c.index);
      double d_u = (d_y * c.weight * c.after - n * mean) / root;
      double d_f = args->gate_first ? d_u * c.x : d_y * n * c.weight;
      put (&grads->x, c.index, d_u * c.before);
      put (&grads->z, c.index,
           d_f * activation_slope (args->activation, get (&args->z, c.index)));
      add (&grads->weight, AT (c.k), d_y * n * c.after);
    }
}

void
smx_oracle_gated_norm (struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  struct group group = { .args = call->args,
                         .grads = call->grads,
                         .size = sizes->C / sizes->G,
                         .K = sizes->K };
  if (call->measuring)
    return;
  for (group.batch = 0; group.batch < sizes->B; group.batch++)
    for (group.t = 0; group.t < sizes->T; group.t++)
      for (group.first = 0; group.first < sizes->C; group.first += group.size)
        (group.grads ? backward : forward) (&group);
}
