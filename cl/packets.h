/* PACKET neighbouring entries of a row, 4 or 8 as the including file defines.
   They wait in registers as they lay in memory, so nothing stalls on a load
   before it is used.  The variants are those of quads.h.  Only the first LEFT
   entries exist, and the rest read as zero; in variant 1 that is all of them
   or none.  */

#ifndef SMX_CL_PACKETS_H
#define SMX_CL_PACKETS_H

#include "quads.h"

#if IS_16_BIT

struct packet
{
  uint32_t pairs[PACKET / 2];
};

#if PACKET == 8
typedef uint4 packet_bits;
#else
typedef uint2 packet_bits;
#endif

/* Where entry I lies in its pair.  */
#define PAIR_SHIFT(i) (SHIFT_OF ((i) % 2) % 32)

FUNCTION real
entry_of (struct packet packet, int i)
{
  uint32_t pair = packet.pairs[i / 2];
  if (TYPE == SMX_BF16)
    return AS_FLOAT (PAIR_SHIFT (i) ? pair & 0xffff0000 : pair << 16);
  return widen ((element)(pair >> PAIR_SHIFT (i)));
}

FUNCTION struct packet
load_packet (GLOBAL const element *data, int64_t index, int64_t stride,
             int left)
{
  struct packet packet = { { 0 } };
  if (!ALIGNED)
    {
      UNROLL
      for (int i = 0; i < PACKET; i++)
        if (i < left)
          packet.pairs[i / 2] |= (uint32_t)data[index + i * stride]
                                 << PAIR_SHIFT (i);
    }
  else if (left > 0)
    {
      packet_bits bits = *(GLOBAL const packet_bits *)(data + index);
      packet.pairs[0] = bits.x;
      packet.pairs[1] = bits.y;
#if PACKET == 8
      packet.pairs[2] = bits.z;
      packet.pairs[3] = bits.w;
#endif
    }
  return packet;
}

FUNCTION uint32_t
narrow_pair (const real *values)
{
  return (uint32_t)narrow (values[0]) << PAIR_SHIFT (0)
         | (uint32_t)narrow (values[1]) << PAIR_SHIFT (1);
}

FUNCTION void
store_whole_packet (GLOBAL element *to, const real *values)
{
  packet_bits bits;
  bits.x = narrow_pair (values);
  bits.y = narrow_pair (values + 2);
#if PACKET == 8
  bits.z = narrow_pair (values + 4);
  bits.w = narrow_pair (values + 6);
#endif
#ifdef __CUDACC__
  __stwb ((packet_bits *)to, bits); /* CUDA's vectors are structs */
#else
  *(GLOBAL packet_bits *)to = bits;
#endif
}

#else

struct packet
{
  real at[PACKET];
};

FUNCTION real
entry_of (struct packet packet, int i)
{
  return packet.at[i];
}

#endif

/* These two are for the wide type.  */

FUNCTION void
load_wide_packet (GLOBAL const real *data, int64_t index, int64_t stride,
                  int left, real *values)
{
  UNROLL
  for (int i = 0; i < PACKET; i++)
    values[i] = !ALIGNED && i < left ? data[index + i * stride] : 0;
  if (ALIGNED && left > 0)
    {
      UNROLL
      for (int i = 0; i < PACKET; i += 4)
        unpack4 (*(GLOBAL const real4 *)(data + index + i), values + i);
    }
}

FUNCTION void
store_wide_packet (GLOBAL real *data, int64_t index, int64_t stride, int left,
                   const real *values)
{
  UNROLL
  for (int i = 0; i < PACKET; i++)
    if (!ALIGNED && i < left)
      data[index + i * stride] = values[i];
  if (ALIGNED && left > 0)
    {
      UNROLL
      for (int i = 0; i < PACKET; i += 4)
        store_reals4 (data + index + i, values + i);
    }
}

#if !IS_16_BIT

FUNCTION struct packet
load_packet (GLOBAL const element *data, int64_t index, int64_t stride,
             int left)
{
  struct packet packet;
  load_wide_packet (data, index, stride, left, packet.at);
  return packet;
}

#endif

FUNCTION void
store_packet (GLOBAL element *data, int64_t index, int64_t stride, int left,
              const real *values)
{
#if IS_16_BIT
  UNROLL
  for (int i = 0; i < PACKET; i++)
    if (!ALIGNED && i < left)
      store (data, index + i * stride, values[i]);
  if (ALIGNED && left > 0)
    store_whole_packet (data + index, values);
#else
  store_wide_packet (data, index, stride, left, values);
#endif
}

#endif
