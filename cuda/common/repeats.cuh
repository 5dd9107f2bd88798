/* Whether a chunk's keys repeat.  The delta rule's state then predicts v, so
   the residual is a small difference of rounded terms.  So is the decay's
   gradient, however strong the decay.  */

#ifndef SMX_COMMON_REPEATS_CUH
#define SMX_COMMON_REPEATS_CUH

#include "cuda/tiles/block.cuh"

namespace smx
{

/* Keys repeat if the mean of repeat_measure over a chunk is above this.  */
constexpr float most_squared_cosine = 0.85F;

/* From their dot product and their squares; zero for a zero vector.  */
SMX_INLINE float
squared_cosine_of (float dot, float a_square, float b_square)
{
  return fmaxf (dot * fast_reciprocal (a_square)
                    * (dot * fast_reciprocal (b_square)),
                0);
}

/* A query that reads just what its key has overwritten passes no gradient to
   the state, but as a difference of rounded terms.  So it counts as a repeat.
   B is k . kappa.  */
SMX_INLINE float
repeat_measure (float squared_cosine, float query_squared_cosine, float b)
{
  return fmaxf (squared_cosine, query_squared_cosine * b * (2 - b));
}

/* For a thread's two keys, the largest squared cosine with another of the
   warp's 16, from GRAM, those keys times their transposes.  A chunk of one row
   cannot tell, and counts as repeating.  */
SMX_INLINE void
find_squared_cosines (float (&squared_cosine)[2], Block gram, int rows)
{
  /* For a zero key the products below are NaN, which fmaxf passes over.  */
  float inverse[2] = { fast_reciprocal (diagonal_of (gram, 0)),
                       fast_reciprocal (diagonal_of (gram, 1)) };
  squared_cosine[0] = squared_cosine[1] = 0;
  SMX_UNROLL
  for (int i = 0; i < 4; i++)
    {
      int column = own_column (0) + i % 2;
      float of_column = __shfl_sync (all_lanes, inverse[i / 2], 4 * column);
      SMX_UNROLL
      for (int h = 0; h < 2; h++)
        {
          float dot = choose (h == i / 2 && column == lane () >> 2, 0,
                              gram.at (h, i));
          squared_cosine[h] = fmaxf (squared_cosine[h],
                                     dot * inverse[h] * (dot * of_column));
        }
    }
  SMX_UNROLL
  for (float &largest : squared_cosine)
    {
      largest = fmaxf (largest, __shfl_xor_sync (all_lanes, largest, 1));
      largest = fmaxf (largest, __shfl_xor_sync (all_lanes, largest, 2));
      largest = choose (rows == 1, 1, largest);
    }
}

/* Of a thread's two tokens.  */
struct KeyGeometry
{
  float q_square[2], k_square[2];
  float squared_cosine[2], query_squared_cosine[2];
};

/* The cosines are found only if the caller SEEKS_REPEATS.  */
template <typename T, int panels>
SMX_INLINE KeyGeometry
measure_keys (Tile *q, Tile *k, int rows, bool seeks_repeats)
{
  /* The warp's rows of one, times the transposes of the other's.  */
  Block q_gram = {}, k_gram = {}, q_by_k = {};
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    {
      Fragment queries = load_fragment (q[panel]),
               keys = load_fragment (k[panel]);
      block_product<T> (q_gram.v, queries, queries);
      block_product<T> (k_gram.v, keys, keys);
      if (seeks_repeats)
        block_product<T> (q_by_k.v, queries, keys);
    }
  KeyGeometry keys = {};
  if (seeks_repeats)
    find_squared_cosines (keys.squared_cosine, k_gram, rows);
  SMX_UNROLL
  for (int h = 0; h < 2; h++)
    {
      keys.q_square[h] = diagonal_of (q_gram, h);
      keys.k_square[h] = diagonal_of (k_gram, h);
      keys.query_squared_cosine[h] = squared_cosine_of (
          diagonal_of (q_by_k, h), keys.q_square[h], keys.k_square[h]);
    }
  return keys;
}

}

#endif
