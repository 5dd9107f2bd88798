/* 16 x 16 matrices in the registers of one warp, laid out as a step of an
   accumulator or a fragment.  */

#ifndef SMX_TILES_BLOCK_CUH
#define SMX_TILES_BLOCK_CUH

#include "cuda/tiles/product.cuh"

namespace smx
{

constexpr int block_size = 16;

/* f32, as [j][2h + element].  */
struct Block
{
  float v[2][4];

  /* The Ith of the thread's four columns, in its row H.  */
  SMX_INLINE float &
  at (int h, int i)
  {
    return v[i / 2][2 * h + i % 2];
  }
};

/* Calls VISIT (h, i) for each of a thread's elements.  */
template <typename Visit>
SMX_INLINE void
each_in_block (Visit visit)
{
  SMX_UNROLL
  for (int own = 0; own < 8; own++)
    visit (own / 4, own % 4);
}

template <typename T>
SMX_INLINE uint4
narrow (const Block &block)
{
  const float (&v)[2][4] = block.v;
  return { pack<T> (v[0][0], v[0][1]), pack<T> (v[0][2], v[0][3]),
           pack<T> (v[1][0], v[1][1]), pack<T> (v[1][2], v[1][3]) };
}

template <typename T>
SMX_INLINE Block
widen (uint4 m)
{
  float2 x = unpack<T> (m.x), y = unpack<T> (m.y), z = unpack<T> (m.z),
         w = unpack<T> (m.w);
  return { { { x.x, x.y, y.x, y.y }, { z.x, z.y, w.x, w.y } } };
}

/* A value as the sum of two of the type, which has twice its precision.  */
template <typename Part> struct Split
{
  Part high, low;
};

template <typename T>
SMX_INLINE Split<uint4>
split (Block block)
{
  uint4 high = narrow<T> (block);
  Block rounded = widen<T> (high);
  each_in_block ([&] (int h, int i) { block.at (h, i) -= rounded.at (h, i); });
  return { high, narrow<T> (block) };
}

template <typename T>
SMX_INLINE Split<Fragment>
split (Accumulator sums)
{
  Fragment high = narrow<T> (sums);
  each_pair ([&] (int j, int h) {
    float2 rounded = unpack<T> (high.v[j][h]);
    sums.v[j][2 * h] -= rounded.x;
    sums.v[j][2 * h + 1] -= rounded.y;
  });
  return { high, narrow<T> (sums) };
}

/* In each half of two pairs of bf16.  */
SMX_INLINE uint32_t
add_pairs (uint32_t a, uint32_t b)
{
  constexpr uint32_t ones = 0x3f803f80;
  return fma_pairs (a, ones, b);
}

/* Two numbers for a pair of bf16, which they multiply in two instructions,
   with little more than one rounding.  */
struct alignas (8) SplitPair
{
  uint32_t high, low;

  SMX_INLINE uint32_t
  times (uint32_t pair) const
  {
    return fma_pairs (pair, high, fma_pairs (pair, low, 0));
  }

  /* Rounds twice, but is exact enough where the terms cancel.  */
  SMX_INLINE uint32_t
  plus (uint32_t pair) const
  {
    return add_pairs (add_pairs (pair, high), low);
  }
};

SMX_INLINE SplitPair
split_pair (float first, float second)
{
  uint32_t high = pack<bf16> (first, second);
  float2 rounded = unpack<bf16> (high);
  return { high, pack<bf16> (first - rounded.x, second - rounded.y) };
}

/* The block at ROW and COLUMN, or its transpose, as a right operand.  */
template <bool transposed>
SMX_INLINE uint4
load_right (Tile &tile, int row, int column)
{
  return load_matrices<!transposed> (
      block_vector<!transposed> (tile, row, column));
}

/* The transpose of a left operand, as a right one; or the other way.  */
SMX_INLINE uint4
change_sides (uint4 m)
{
  return { m.x, m.z, m.y, m.w };
}

/* SUMS[0] and SUMS[1] += LEFT RIGHT.  */
template <typename T>
SMX_INLINE void
add_product (float (*sums)[4], uint4 left, uint4 right)
{
  mma<T> (sums[0], left, right.x, right.y);
  mma<T> (sums[1], left, right.z, right.w);
}

/* The diagonal's entry in the thread's row H.  */
SMX_INLINE float
diagonal_of (const Block &block, int h)
{
  int row = lane () >> 2;
  return __shfl_sync (
      all_lanes, choose (row & 1, block.v[h][2 * h + 1], block.v[h][2 * h]),
      4 * row + row / 2);
}

}

#endif
