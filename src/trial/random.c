/* Seeded random numbers: Steele, Lea and Flood's SplitMix64.  */

#include "trial.h"

uint64_t
trial_bits (struct trial_random *random)
{
  uint64_t bits = random->state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

int64_t
trial_integer (struct trial_random *random, int64_t least, int64_t most)
{
  return least + (int64_t)(trial_bits (random) % (uint64_t)(most - least + 1));
}

double
trial_uniform (struct trial_random *random, double least, double most)
{
  return least
         + (most - least) * 0x1p-53 * (double)(trial_bits (random) >> 11);
}

bool
trial_chance (struct trial_random *random, double probability)
{
  return trial_uniform (random, 0, 1) < probability;
}

double
trial_log_uniform (struct trial_random *random, double least, double most)
{
  return exp (trial_uniform (random, log (least), log (most)));
}

/* Four uniform numbers added up: near enough to normal, and quick.  */
double
trial_normal (struct trial_random *random)
{
  uint64_t bits = trial_bits (random), sum = 0;
  for (int part = 0; part < 4; part++)
    sum += bits >> 16 * part & 0xffff;
  return ((double)sum / 0xffff - 2) * sqrt (3);
}
