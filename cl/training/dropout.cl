/* x = 0 with the probability rate, or else x / (1 - rate).  A work-item owns
   one element.  */

#include "cl/common/kernel.h"

#include "cl/training/params.h"

/* Number N of SplitMix64 from SEED, counting from 1.  */
FUNCTION uint64_t
splitmix (uint64_t seed, uint64_t n)
{
  uint64_t bits = seed + n * 0x9e3779b97f4a7c15UL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9UL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebUL;
  return bits ^ (bits >> 31);
}

KERNEL (dropout)
(GLOBAL element *x, GLOBAL const void *counters, struct smx_dropout_params p)
{
  int64_t token = GLOBAL_ID, c = peel (&token, p.C);
  if (token >= p.tokens)
    return;
  int64_t b = token, t = peel (&b, p.T);
  uint64_t counter = p.first + (uint64_t)token;
  if (p.counters.dtype)
    counter = (uint64_t)load_index (counters, p.counters.dtype,
                                    AT2 (p.counters, b, t));
  bool kept = splitmix (splitmix (p.key, counter + 1), (uint64_t)c + 1)
              >= p.threshold;
  int64_t at = AT3 (p.x, b, t, c);
  store (x, at, (kept ? real_of (p.factor) : 0) * load (x, at));
}
