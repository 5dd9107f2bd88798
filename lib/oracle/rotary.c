/* q and k each become rotate (itself, angle).  */

#include "oracle/oracle.h"

/* One of q and k.  */
struct vector
{
  const seqmix_tensor *from, *to;
};

static void
get_pair (double *pair, const seqmix_tensor *from, struct index head,
          int64_t i)
{
  for (int j = 0; j < 2; j++)
    pair[j] = get (from, with (head, 3, 2 * i + j));
}

static void
put_pair (const seqmix_tensor *to, struct index head, int64_t i,
          const double *pair)
{
  for (int j = 0; j < 2; j++)
    put (to, with (head, 3, 2 * i + j), pair[j]);
}

static void
run_head (const struct smx_call *call, struct index head)
{
  const seqmix_rotary_args *args = call->args, *grads = call->grads;
  const seqmix_tensor *inputs[] = { &args->q, &args->k };
  struct vector vectors[]
      = { { &args->q, &args->q_out }, { &args->k, &args->k_out } };
  if (grads)
    {
      vectors[0] = (struct vector){ &grads->q_out, &grads->q };
      vectors[1] = (struct vector){ &grads->k_out, &grads->k };
    }
  for (int64_t i = 0; i < call->sizes.R; i++)
    {
      double angle = get (&args->angle, with (head, 3, i)), d_angle = 0;
      for (int v = 0; v < 2; v++)
        {
          double rotated[2], d_pair[2];
          get_pair (rotated, inputs[v], head, i);
          rotate (rotated, angle);
          if (grads)
            {
              get_pair (d_pair, vectors[v].from, head, i);
              d_angle += rotate_backward (d_pair, rotated, angle);
            }
          put_pair (vectors[v].to, head, i, grads ? d_pair : rotated);
        }
      if (grads)
        put (&grads->angle, with (head, 3, i), d_angle);
    }
  for (int v = 0; v < 2; v++)
    for (int64_t n = 2 * call->sizes.R; n < call->sizes.N; n++)
      put (vectors[v].to, with (head, 3, n),
           get (vectors[v].from, with (head, 3, n)));
}

void
smx_oracle_rotary (struct smx_call *call)
{
  if (call->measuring)
    return;
  for (int64_t b = 0; b < call->sizes.B; b++)
    for (int64_t t = 0; t < call->sizes.T; t++)
      for (int64_t h = 0; h < call->sizes.H; h++)
        run_head (call, AT (b, t, h));
}
