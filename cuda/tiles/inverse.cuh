/* T = (I - N)^-1 for a strictly lower triangular N, to twice the type's
   precision.  Warp w inverts the wth diagonal block by substitution, giving
   D_w, and then finds the wth row of blocks of X = T^T:

       X_w = D_w^T        X_i = (sum over j < i of X_j N_ij^T) D_i^T  */

#ifndef SMX_TILES_INVERSE_CUH
#define SMX_TILES_INVERSE_CUH

#include "cuda/tiles/block.cuh"

namespace smx
{

struct alignas (16) DiagonalBlock
{
  float at[block_size][block_size + 8]; /* padded against bank conflicts */
};

template <typename T>
SMX_INLINE void
store_split (Tile (&to)[2], int step, const Block &block)
{
  Split<uint4> parts = split<T> (block);
  store_operand (to[0], step, parts.high);
  store_operand (to[1], step, parts.low);
}

/* Puts D_w where the warp's diagonal block N would lie in TO.  A lane solves
   for a row; the first half of the warp writes the high parts.  */
template <typename T>
SMX_INLINE void
invert_diagonal (Tile (&to)[2], const Block &n, DiagonalBlock &spare)
{
  SMX_UNROLL
  for (int own = 0; own < 4; own++)
    {
      int j = own / 2, h = own % 2;
      reinterpret_cast<float2 &> (
          spare.at[8 * h + (lane () >> 2)][own_column (j)])
          = { n.v[j][2 * h], n.v[j][2 * h + 1] };
    }
  __syncwarp ();
  /* The shuffle keeps the identity's row from being held across tasks.  */
  int row = __shfl_sync (all_lanes, lane () % block_size, lane ());
  float x[block_size];
  SMX_UNROLL
  for (int u = 0; u < block_size; u++)
    x[u] = u == row;
  SMX_UNROLL
  for (int t = block_size - 1; t > 0; t--)
    {
      SMX_UNROLL
      for (int u = 0; u < t; u += 4)
        {
          float4 four = reinterpret_cast<const float4 &> (spare.at[t][u]);
          float values[4] = { four.x, four.y, four.z, four.w };
          SMX_UNROLL
          for (int i = 0; i < 4; i++)
            if (u + i < t)
              x[u + i] += x[t] * values[i];
        }
    }
  bool low = lane () >= block_size;
  SMX_UNROLL
  for (int u = 0; u < block_size; u += 8)
    {
      Split<uint4> parts
          = split<T> (Block{ { { x[u], x[u + 1], x[u + 2], x[u + 3] },
                               { x[u + 4], x[u + 5], x[u + 6], x[u + 7] } } });
      to[low].vector (block_size * own_warp () + row, 2 * own_warp () + u / 8)
          = low ? parts.low : parts.high;
    }
}

/* SUM += LEFT times the transpose of block I, J of RIGHT.  */
template <typename T>
SMX_INLINE void
add_split_product (Block &sum, Split<uint4> left, Tile (&right)[2], int i,
                   int j)
{
  uint4 high = load_right<true> (right[0], block_size * i, block_size * j);
  uint4 low = load_right<true> (right[1], block_size * i, block_size * j);
  add_product<T> (sum.v, left.low, high);
  add_product<T> (sum.v, left.high, low);
  add_product<T> (sum.v, left.high, high);
}

/* N has each D_w in place of its diagonal block.  */
template <typename T>
SMX_INLINE Split<Fragment>
transposed_inverse (Tile (&n)[2], int warp)
{
  Split<Fragment> x;
  SMX_UNROLL
  for (int i = 0; i < 4; i++)
    {
      Split<uint4> found = {};
      if (i == warp)
        {
          auto transposed = [&] (Tile &tile) {
            return change_sides (
                load_right<false> (tile, block_size * i, block_size * i));
          };
          found = { transposed (n[0]), transposed (n[1]) };
        }
      else if (i > warp)
        {
          Block sum = {}, result = {};
          SMX_UNROLL
          for (int j = 0; j < i; j++)
            add_split_product<T> (
                sum, { x.high.operand (j), x.low.operand (j) }, n, i, j);
          add_split_product<T> (result, split<T> (sum), n, i, i);
          found = split<T> (result);
        }
      x.high.set_operand (i, found.high);
      x.low.set_operand (i, found.low);
    }
  return x;
}

}

#endif
