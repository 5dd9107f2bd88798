/* x = 0 with the probability rate, or else x / (1 - rate).  */

#include "oracle/oracle.h"

/* Number N of SplitMix64 from SEED, counting from 1.  */
static uint64_t
splitmix (uint64_t seed, uint64_t n)
{
  uint64_t z = seed + n * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

void
smx_oracle_dropout (struct smx_call *call)
{
  const smx_dropout_args *args = call->args;
  if (call->measuring)
    return;
  int64_t T = call->sizes.T;
  for (int64_t i = 0; i < call->sizes.B * T; i++)
    {
      int64_t b = i / T, t = i % T;
      uint64_t counter = smx_present (&args->counters)
                             ? (uint64_t)smx_index_at (&args->counters, b, t)
                             : (uint64_t)args->first + (uint64_t)i;
      uint64_t token = splitmix ((uint64_t)args->key, counter + 1);
      for (int64_t c = 0; c < call->sizes.C; c++)
        {
          double uniform
              = (double)(splitmix (token, (uint64_t)c + 1) >> 11) * 0x1p-53;
          put (&args->x, AT (b, t, c),
               get (&args->x, AT (b, t, c)) * (uniform >= args->rate)
                   / (1 - args->rate));
        }
    }
}
