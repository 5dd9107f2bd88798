/* Products for 64 x 32 matrices, which leave a thread few enough registers
   for four warpgroups to share a multiprocessor.  */

#ifndef SMX_TILES_HALF_CUH
#define SMX_TILES_HALF_CUH

#include "cuda/tiles/block.cuh"

namespace smx
{

constexpr int half_size = tile_size / 2;

using HalfAccumulator = Block[2];

struct HalfFragment
{
  uint4 operands[2];

  SMX_INLINE uint4
  operand (int step) const
  {
    return operands[step];
  }
};

#if SMX_HAS_WGMMA

SMX_INLINE void
pin (Block &block)
{
  each_in_block ([&] (int h, int i) { pin (block.at (h, i)); });
}

SMX_INLINE void
pin (HalfFragment &fragment)
{
  SMX_UNROLL
  for (uint4 &m : fragment.operands)
    pin (m.x), pin (m.y), pin (m.z), pin (m.w);
}

#endif

/* C += A B, or A B^T, where B starts at ROW and COLUMN of its tile.  */
template <typename T, bool transposed, typename Left>
SMX_INLINE void
multiply (HalfAccumulator &c, const Left &a, Tile &b, int row, int column)
{
  SMX_UNROLL
  for (int step = 0; step < int (sizeof a / sizeof (uint4)); step++)
    {
      int along = block_size * step;
#if SMX_HAS_WGMMA
      wgmma<T, transposed> (
          reinterpret_cast<float (&)[4][4]> (c), a.operand (step),
          descriptor (b, 8 * row + column / 8
                             + (transposed ? along / 8 : 8 * along)));
#else
      SMX_UNROLL
      for (int block = 0; block < 2; block++)
        add_product<T> (
            c[block].v, a.operand (step),
            load_right<transposed> (
                b, row + (transposed ? block_size * block : along),
                column + (transposed ? along : block_size * block)));
#endif
    }
}

}

#endif
