/* SSD's lower-triangular mask L, with the weights: L[t,u] is
   exp (gamma_t - gamma_u) w_u for u < t, and e_t for u = t.  Side 0 holds L,
   and side 1 its transpose.

   All warps and both sides share the code, which would otherwise overflow the
   instruction cache.  */

#ifndef SMX_SSD_DECAY_MASK_CUH
#define SMX_SSD_DECAY_MASK_CUH

#include "cuda/ssd/scan.cuh"
#include "cuda/tiles/block.cuh"

namespace smx
{

/* A thread's elements in 16 columns of L.  */
struct MaskBlock
{
  int step;
  /* exp (gamma_t - gamma_u), on side 0 times w_u; zero unless u < t.  */
  Block decay;
  /* The same with w_u on either side, and e on the diagonal.  */
  Block weight;
  /* What joins the first and the second column of a diagonal pair.  */
  float skip[2];

  SMX_INLINE float
  element (const Accumulator &sums, int h, int i) const
  {
    return sums.v[2 * step + i / 2][2 * h + i % 2];
  }

  /* In the diagonal's block, for a lane that holds_diagonal.  */
  SMX_INLINE float
  diagonal (const Accumulator &sums, int h) const
  {
    return choose (lane () & 4, element (sums, h, 2 * h + 1),
                   element (sums, h, 2 * h));
  }

  /* Sets these columns of TO to L * SUMS, WITH_SKIP on the diagonal or not. */
  template <typename T>
  SMX_INLINE void
  weigh (Fragment &to, const Accumulator &sums, bool with_skip)
  {
    Block block;
    each_in_block ([&] (int h, int i) {
      float value = element (sums, h, i);
      block.at (h, i) = with_skip && h == i / 2
                            ? fmaf (value, weight.at (h, i), skip[i % 2])
                            : value * weight.at (h, i);
    });
    to.set_operand (step, narrow<T> (block));
  }
};

/* Of a row's four lanes, whether this one has the diagonal.  */
SMX_INLINE bool
holds_diagonal ()
{
  return (lane () & 3) == lane () >> 3;
}

/* Over the lanes that hold the diagonal, and only right in those.  */
SMX_INLINE float
diagonal_sum (float value)
{
  value += __shfl_xor_sync (all_lanes, value, 4);
  value += __shfl_xor_sync (all_lanes, value, 9);
  return value + __shfl_xor_sync (all_lanes, value, 18);
}

/* Calls VISIT (mask) for each block that is not all zero, and before that
   DIAGONAL (mask) for the one on the diagonal.  WARP is own_warp, as
   warp_in_block gives it.  */
template <typename Visit, typename Diagonal>
SMX_INLINE void
each_mask_block (const TokenWeights &weights, int side, int warp, float skip,
                 Visit visit, Diagonal diagonal)
{
  float sign = side ? 1 : -1, gamma[2], w[2];
  SMX_UNROLL
  for (int h = 0; h < 2; h++)
    {
      gamma[h] = -sign * weights.gamma[own_row (h)];
      w[h] = side ? weights.w[own_row (h)] : 1;
    }
  SMX_UNROLL
  for (int step = 0; step < 4; step++)
    if (side ? step >= warp : step <= warp)
      {
        MaskBlock mask = { step, {}, {}, {} };
        each_in_block ([&] (int h, int i) {
          float2 gammas = column_values (weights.gamma, 2 * step + i / 2),
                 ws = column_values (weights.w, 2 * step + i / 2);
          mask.decay.at (h, i)
              = fast_exp2 (fmaf (sign, i % 2 ? gammas.y : gammas.x, gamma[h]))
                * (side    ? 1
                   : i % 2 ? ws.y
                           : ws.x);
          mask.weight.at (h, i) = mask.decay.at (h, i) * w[h];
        });
        if (step == warp)
          {
            each_in_block ([&] (int h, int i) {
              int right = own_column (0) + i % 2 - (lane () >> 2);
              bool kept = h != i / 2 ? (i / 2 > h) == (side == 1)
                          : side     ? right > 0
                                     : right < 0;
              float &weight = mask.weight.at (h, i);
              mask.decay.at (h, i) = choose (kept, mask.decay.at (h, i), 0);
              weight = choose (kept, weight, 0);
              if (h == i / 2)
                {
                  weight = choose (right == 0, weights.e[own_row (h)], weight);
                  mask.skip[i % 2] = choose (right == 0, skip, 0);
                }
            });
            diagonal (mask);
          }
        visit (mask);
      }
}

/* L * SUMS before its rounding, with the bits that MaskBlock::weigh rounds.
   This is short and slow, for rows that f16 holds only with a scale.  */
SMX_INLINE Accumulator
exactly_masked (const Accumulator &sums, const TokenWeights &weights, int side,
                float skip = 0)
{
  Accumulator masked;
  each_pair ([&] (int j, int h) {
    SMX_UNROLL
    for (int i = 0; i < 2; i++)
      {
        int row = own_row (h), column = own_column (j) + i;
        int t = side ? column : row, u = side ? row : column;
        float decay = fast_exp2 (weights.gamma[t] - weights.gamma[u]);
        float weight = choose (u < t, decay * weights.w[u],
                               choose (u == t, weights.e[row], 0));
        masked.v[j][2 * h + i]
            = fmaf (sums.v[j][2 * h + i], weight, choose (u == t, skip, 0));
      }
  });
  return masked;
}

}

#endif
