/* A vector of VECTOR_WIDTH neighbouring entries of a row, 4 or 8 as the
   including file defines.  It stays in registers unconverted, so nothing
   stalls on a load before it is used.  The variants are those of vec4.h.  Only
   the first LEFT entries exist, and the rest read as zero; in variant 1 that
   is all of them or none.  */

#ifndef SMX_CL_COMMON_RAW_VECTOR_H
#define SMX_CL_COMMON_RAW_VECTOR_H

#include "cl/common/vec4.h"

#if VECTOR_WIDTH == 8
typedef uint4 vector_bits;
#else
typedef uint2 vector_bits;
#endif

/* Where entry I lies in its pair.  */
#define PAIR_SHIFT(i) (SHIFT_OF ((i) % 2) % 32)

FUNCTION void
store_pairs (GLOBAL uint16_t *to, const uint32_t *pairs)
{
  vector_bits bits;
  bits.x = pairs[0];
  bits.y = pairs[1];
#if VECTOR_WIDTH == 8
  bits.z = pairs[2];
  bits.w = pairs[3];
#endif
#ifdef __CUDACC__
  __stwb ((vector_bits *)to, bits); /* CUDA's vectors are structs */
#else
  *(GLOBAL vector_bits *)to = bits;
#endif
}

#if IS_16_BIT

struct raw_vector
{
  uint32_t pairs[VECTOR_WIDTH / 2];
};

FUNCTION real
entry_of (struct raw_vector vector, int i)
{
  uint32_t pair = vector.pairs[i / 2];
  if (TYPE == SMX_BF16)
    return AS_FLOAT (PAIR_SHIFT (i) ? pair & 0xffff0000 : pair << 16);
  return widen ((element)(pair >> PAIR_SHIFT (i)));
}

FUNCTION struct raw_vector
load_vector (GLOBAL const element *data, int64_t index, int64_t stride,
             int left)
{
  struct raw_vector vector = { { 0 } };
  if (!ALIGNED)
    {
      UNROLL
      for (int i = 0; i < VECTOR_WIDTH; i++)
        if (i < left)
          vector.pairs[i / 2] |= (uint32_t)data[index + i * stride]
                                 << PAIR_SHIFT (i);
    }
  else if (left > 0)
    {
      vector_bits bits = *(GLOBAL const vector_bits *)(data + index);
      vector.pairs[0] = bits.x;
      vector.pairs[1] = bits.y;
#if VECTOR_WIDTH == 8
      vector.pairs[2] = bits.z;
      vector.pairs[3] = bits.w;
#endif
    }
  return vector;
}

FUNCTION void
store_whole_vector (GLOBAL element *to, const real *values)
{
  uint32_t pairs[VECTOR_WIDTH / 2];
  UNROLL
  for (int i = 0; i < VECTOR_WIDTH; i += 2)
    pairs[i / 2] = (uint32_t)narrow (values[i]) << PAIR_SHIFT (0)
                   | (uint32_t)narrow (values[i + 1]) << PAIR_SHIFT (1);
  store_pairs (to, pairs);
}

#else

struct raw_vector
{
  real at[VECTOR_WIDTH];
};

FUNCTION real
entry_of (struct raw_vector vector, int i)
{
  return vector.at[i];
}

#endif

/* These two are for the wide type.  */

FUNCTION void
load_wide_vector (GLOBAL const real *data, int64_t index, int64_t stride,
                  int left, real *values)
{
  UNROLL
  for (int i = 0; i < VECTOR_WIDTH; i++)
    values[i] = !ALIGNED && i < left ? data[index + i * stride] : 0;
  if (ALIGNED && left > 0)
    {
      UNROLL
      for (int i = 0; i < VECTOR_WIDTH; i += 4)
        unpack4 (*(GLOBAL const real4 *)(data + index + i), values + i);
    }
}

FUNCTION void
store_wide_vector (GLOBAL real *data, int64_t index, int64_t stride, int left,
                   const real *values)
{
  UNROLL
  for (int i = 0; i < VECTOR_WIDTH; i++)
    if (!ALIGNED && i < left)
      data[index + i * stride] = values[i];
  if (ALIGNED && left > 0)
    {
      UNROLL
      for (int i = 0; i < VECTOR_WIDTH; i += 4)
        store_reals4 (data + index + i, values + i);
    }
}

#if !IS_16_BIT

FUNCTION struct raw_vector
load_vector (GLOBAL const element *data, int64_t index, int64_t stride,
             int left)
{
  struct raw_vector vector;
  load_wide_vector (data, index, stride, left, vector.at);
  return vector;
}

#endif

FUNCTION void
store_vector (GLOBAL element *data, int64_t index, int64_t stride, int left,
              const real *values)
{
#if IS_16_BIT
  UNROLL
  for (int i = 0; i < VECTOR_WIDTH; i++)
    if (!ALIGNED && i < left)
      store (data, index + i * stride, values[i]);
  if (ALIGNED && left > 0)
    store_whole_vector (data + index, values);
#else
  store_wide_vector (data, index, stride, left, values);
#endif
}

#endif
