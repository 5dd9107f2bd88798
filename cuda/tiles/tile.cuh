/* 64 x 64 matrices, in shared memory or in the registers of a warpgroup.  A
   wider matrix is an array of them, called panels.

   Warp w of the four holds rows 16w to 16w + 15.  A thread holds, for each of
   eight blocks j and two halves h, the two elements of row own_row (h) that
   start at column own_column (j).  */

#ifndef SMX_TILES_TILE_CUH
#define SMX_TILES_TILE_CUH

#include "cuda/tiles/ptx.cuh"

#define SMX_UNROLL _Pragma ("unroll")

namespace smx
{

constexpr int tile_size = 64;
constexpr int vector_size = 8; /* elements that move together, in 16 bytes */
constexpr int warpgroup_size = 128;
constexpr unsigned all_lanes = 0xffffffff;

/* 16-bit elements, in vectors of eight.  A row's vectors are permuted, as
   wgmma's 128-byte swizzle has it, so that a column of vectors spans all
   banks.  */
struct Tile
{
  static constexpr int count = tile_size * 8;
  uint4 vectors[count];

  SMX_INLINE uint4 &
  vector (int row, int column)
  {
    return vectors[row * 8 + (column ^ (row & 7))];
  }
};

/* f32, as [j][2h + element].  */
struct Accumulator
{
  float v[8][4];
};

/* 16-bit pairs, as [j][h].  */
struct Fragment
{
  uint32_t v[8][2];

  /* Columns 16 STEP to 16 STEP + 15, as the left operand of a product.  */
  SMX_INLINE uint4
  operand (int step) const
  {
    return { v[2 * step][0], v[2 * step][1], v[2 * step + 1][0],
             v[2 * step + 1][1] };
  }

  SMX_INLINE void
  set_operand (int step, uint4 m)
  {
    v[2 * step][0] = m.x, v[2 * step][1] = m.y;
    v[2 * step + 1][0] = m.z, v[2 * step + 1][1] = m.w;
  }
};

template <typename Object>
SMX_INLINE Object &
shared_at (int offset)
{
  return reinterpret_cast<Object &> ((&shared_memory<char> ())[offset]);
}

SMX_INLINE int
lane ()
{
  return threadIdx.x & 31;
}

SMX_INLINE int
own_warp ()
{
  return threadIdx.x >> 5 & 3;
}

SMX_INLINE int
own_row (int h)
{
  return 16 * own_warp () + 8 * h + (lane () >> 2);
}

SMX_INLINE int
own_column (int j)
{
  return 8 * j + 2 * (lane () & 3);
}

/* Keeps the compiler from working out ahead, and so from holding in registers,
   all that follows from a loop's COUNTER.  A warp must agree on it.  */
SMX_INLINE int
hidden (int counter)
{
  return __shfl_sync (all_lanes, counter, 0);
}

/* Calls VISIT (j, h) for each of a thread's pairs.  */
template <typename Visit>
SMX_INLINE void
each_pair (Visit visit)
{
  SMX_UNROLL
  for (int j = 0; j < 8; j++)
    {
      visit (j, 0);
      visit (j, 1);
    }
}

/* The two values of an array that go with a thread's columns in block J.  */
SMX_INLINE float2
column_values (const float *values, int j)
{
  return *reinterpret_cast<const float2 *> (values + own_column (j));
}

template <typename T>
SMX_INLINE float2
unpack (uint32_t bits)
{
  if constexpr (std::is_same_v<T, bf16>)
    return { __uint_as_float (bits << 16),
             __uint_as_float (bits & 0xffff0000) };
  else
    return __half22float2 (__half2_raw{ static_cast<uint16_t> (bits),
                                        static_cast<uint16_t> (bits >> 16) });
}

template <typename T>
SMX_INLINE Fragment
narrow (const Accumulator &sums)
{
  Fragment result;
  each_pair ([&] (int j, int h) {
    result.v[j][h] = pack<T> (sums.v[j][2 * h], sums.v[j][2 * h + 1]);
  });
  return result;
}

template <typename T>
SMX_INLINE Accumulator
widen (const Fragment &fragment)
{
  Accumulator result;
  each_pair ([&] (int j, int h) {
    float2 pair = unpack<T> (fragment.v[j][h]);
    result.v[j][2 * h] = pair.x, result.v[j][2 * h + 1] = pair.y;
  });
  return result;
}

/* The vector that this lane names to move the 16 x 16 block at ROW and COLUMN,
   with its four 8 x 8 matrices taken down the columns or along the rows.  */
template <bool down>
SMX_INLINE uint4 *
block_vector (Tile &tile, int row, int column)
{
  int second = lane () >> 3 & 1, far = lane () >> 4;
  return &tile.vector (row + 8 * (down ? second : far) + (lane () & 7),
                       column / 8 + (down ? far : second));
}

SMX_INLINE uint4
load_operand (Tile &tile, int step)
{
  return load_matrices<false> (
      block_vector<true> (tile, 16 * own_warp (), 16 * step));
}

SMX_INLINE Fragment
load_fragment (Tile &tile)
{
  Fragment result;
  SMX_UNROLL
  for (int step = 0; step < 4; step++)
    result.set_operand (step, load_operand (tile, step));
  return result;
}

/* The rows of the tile's transpose that this warp holds.  */
SMX_INLINE Fragment
load_transposed (Tile &tile)
{
  int warp = own_warp ();
  Fragment result;
  SMX_UNROLL
  for (int step = 0; step < 4; step++)
    result.set_operand (step, load_matrices<true> (block_vector<false> (
                                  tile, 16 * step, 16 * warp)));
  return result;
}

/* TILE may be an image in global memory.  */
SMX_INLINE void
write_block (Tile &tile, int row, int column, uint4 m)
{
  auto pair = [&] (int j, int h) -> uint32_t & {
    return reinterpret_cast<uint32_t *> (&tile.vector (
        row + 8 * h + (lane () >> 2), column / 8 + j))[lane () & 3];
  };
  pair (0, 0) = m.x, pair (0, 1) = m.y, pair (1, 0) = m.z, pair (1, 1) = m.w;
}

SMX_INLINE void
store_block (Tile &tile, int row, int column, uint4 m)
{
#if SMX_HAS_WGMMA
  store_matrices (block_vector<true> (tile, row, column), m);
#else
  write_block (tile, row, column, m);
#endif
}

SMX_INLINE void
store_operand (Tile &tile, int step, uint4 m)
{
  store_block (tile, 16 * own_warp (), 16 * step, m);
}

SMX_INLINE void
store_fragment (Tile &tile, const Fragment &fragment)
{
  SMX_UNROLL
  for (int step = 0; step < 4; step++)
    store_operand (tile, step, fragment.operand (step));
}

/* Of a 16 x 16 block.  */
SMX_INLINE uint4
transpose_operand (uint4 m)
{
  return { transpose_matrix (m.x), transpose_matrix (m.z),
           transpose_matrix (m.y), transpose_matrix (m.w) };
}

/* Writes the columns that load_transposed reads.  */
SMX_INLINE void
store_transposed (Tile &tile, const Fragment &fragment)
{
  SMX_UNROLL
  for (int step = 0; step < 4; step++)
    {
#if SMX_HAS_WGMMA
      store_transposed_matrices (
          block_vector<false> (tile, 16 * step, 16 * own_warp ()),
          fragment.operand (step));
#else
      store_block (tile, 16 * step, 16 * own_warp (),
                   transpose_operand (fragment.operand (step)));
#endif
    }
}

/* The sum over the lanes that differ only in the bits from FIRST to LAST.  */
template <int first, int last>
SMX_INLINE float
lane_sum (float value)
{
  SMX_UNROLL
  for (int bit = first; bit <= last; bit *= 2)
    value += __shfl_xor_sync (all_lanes, value, bit);
  return value;
}

/* Over the four lanes that share a row.  */
SMX_INLINE float
row_sum (float value)
{
  return lane_sum<1, 2> (value);
}

/* The dot product of this thread's rows H of two matrices.  */
template <typename T>
SMX_INLINE float
row_dot (const Accumulator &a, const Fragment &b, int h)
{
  float even = 0, odd = 0;
  SMX_UNROLL
  for (int j = 0; j < 8; j++)
    {
      float2 pair = unpack<T> (b.v[j][h]);
      even += a.v[j][2 * h] * pair.x;
      odd += a.v[j][2 * h + 1] * pair.y;
    }
  return row_sum (even + odd);
}

SMX_INLINE void
scale_row (Accumulator &sums, int h, float factor)
{
  SMX_UNROLL
  for (int j = 0; j < 8; j++)
    sums.v[j][2 * h] *= factor, sums.v[j][2 * h + 1] *= factor;
}

/* By a warpgroup.  */
SMX_INLINE void
clear_tile (Tile &tile)
{
  SMX_UNROLL
  for (int first = 0; first < Tile::count; first += warpgroup_size)
    tile.vectors[first + threadIdx.x % warpgroup_size] = {};
}

SMX_INLINE float
warp_sum (float value)
{
  return lane_sum<1, 16> (value);
}

SMX_INLINE int
warp_min (int value)
{
#if defined __NVCC__ && SMX_HAS_TILES
  return __reduce_min_sync (all_lanes, value);
#else
  for (int bit = 1; bit < 32; bit *= 2)
    value = min (value, __shfl_xor_sync (all_lanes, value, bit));
  return value;
#endif
}

/* Sums each of eight values over the eight lanes that hold a column; the lane
   of row j gets the jth.  Halving the work at each step takes 7 shuffles, not
   24.  */
SMX_INLINE float
column_sums (float (&values)[8])
{
  SMX_UNROLL
  for (int count = 4; count > 0; count /= 2)
    {
      bool upper = lane () & 4 * count;
      SMX_UNROLL
      for (int j = 0; j < count; j++)
        values[j] = (upper ? values[j + count] : values[j])
                    + __shfl_xor_sync (all_lanes,
                                       upper ? values[j] : values[j + count],
                                       4 * count);
    }
  return values[0];
}

/* Over the lanes before this one, or after it if REVERSE, in steps of STRIDE
   lanes.  */
template <bool reverse, int stride = 1, typename Value>
SMX_INLINE Value
exclusive_sum (Value value)
{
  auto shifted = [] (Value own, int by) {
    Value other = reverse ? __shfl_down_sync (all_lanes, own, by)
                          : __shfl_up_sync (all_lanes, own, by);
    return (reverse ? lane () + by < 32 : lane () >= by) ? other : Value (0);
  };
  value = shifted (value, stride);
  SMX_UNROLL
  for (int by = stride; by < 32; by *= 2)
    value += shifted (value, by);
  return value;
}

}

#endif
