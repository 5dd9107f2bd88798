/* SplitMix64: the same pseudo-random numbers on every machine.  */

#ifndef SMX_SPLITMIX_H
#define SMX_SPLITMIX_H

#include <stdint.h>

#define SMX_STREAM_STEP 0x9e3779b97f4a7c15

static inline uint64_t
smx_advance (uint64_t *stream)
{
  return *stream += SMX_STREAM_STEP;
}

static inline uint64_t
smx_mix_bits (uint64_t bits)
{
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

static inline uint64_t
smx_next_bits (uint64_t *stream)
{
  return smx_mix_bits (smx_advance (stream));
}

/* The start of a stream that depends on SEED and NAME alone.  */
static inline uint64_t
smx_stream_for (int64_t seed, const char *name)
{
  uint64_t stream = (uint64_t)seed;
  for (; *name; name++)
    stream = smx_next_bits (&stream) + (unsigned char)*name;
  return smx_next_bits (&stream);
}

#endif
