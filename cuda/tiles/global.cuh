/* Tiles to and from global memory.  */

#ifndef SMX_TILES_GLOBAL_CUH
#define SMX_TILES_GLOBAL_CUH

#include "cuda/tiles/tile.cuh"

namespace smx
{

/* Part of a matrix of 16-bit elements whose rows start on vectors.  Reads past
   ROWS or COLUMNS give zero, and writes there are dropped.  */
struct Window
{
  uint16_t *data;
  int64_t stride;
  int rows, columns;

  SMX_INLINE Window
  panel (int index) const
  {
    return { data + index * tile_size, stride, rows,
             columns - index * tile_size };
  }

  SMX_INLINE uint16_t *
  at (uint32_t row, uint32_t column) const
  {
    return data + (row * stride + column);
  }
};

/* Calls VISIT (pass, row, column) for this thread's share of a tile's vectors,
   among THREADS.  A thread may change the vectors that it fetched, once they
   have arrived, without a barrier.  */
template <int threads, typename Visit>
SMX_INLINE void
each_own_vector (Visit visit)
{
  SMX_UNROLL
  for (int pass = 0; pass < Tile::count / threads; pass++)
    visit (pass, pass * (threads / 8) + static_cast<int> (threadIdx.x >> 3),
           static_cast<int> (threadIdx.x & 7));
}

/* One address is stepped down the rows, since the compiler would work out
   each vector's in 64 bits.  */
template <int threads, int panels>
SMX_INLINE void
fetch_panels (Tile (&tiles)[panels], Window from)
{
  constexpr int step = threads / 8;
  static_assert (step % 8 == 0, "the swizzle repeats after eight rows");
  int row = threadIdx.x >> 3, column = threadIdx.x & 7;
  const uint16_t *source = from.data + row * from.stride + 8 * column;
  SMX_UNROLL
  for (int below = 0; below < tile_size;
       below += step, source += step * from.stride)
    {
      SMX_UNROLL
      for (int panel = 0; panel < panels; panel++)
        copy_async (&tiles[panel].vector (row, column) + 8 * below,
                    source + panel * tile_size,
                    below < from.rows - row
                        && panel * tile_size < from.columns - 8 * column);
    }
}

/* The reverse, in which a thread has the same vectors.  */
template <int threads, int panels>
SMX_INLINE void
write_panels (Window to, Tile (&tiles)[panels])
{
  constexpr int step = threads / 8;
  int row = threadIdx.x >> 3, column = threadIdx.x & 7;
  uint16_t *target = to.data + row * to.stride + 8 * column;
  SMX_UNROLL
  for (int below = 0; below < tile_size;
       below += step, target += step * to.stride)
    {
      SMX_UNROLL
      for (int panel = 0; panel < panels; panel++)
        if (below < to.rows - row
            && panel * tile_size < to.columns - 8 * column)
          *reinterpret_cast<uint4 *> (target + panel * tile_size)
              = (&tiles[panel].vector (row, column))[8 * below];
    }
}

template <int threads>
SMX_INLINE void
fetch_tile (Tile &tile, Window from)
{
  fetch_panels<threads> (reinterpret_cast<Tile (&)[1]> (tile), from);
}

/* Any object that is a whole number of vectors.  */
template <int threads, typename Object>
SMX_INLINE void
fetch_object (Object &to, const void *from)
{
  // NOLINTNEXTLINE(bugprone-sizeof-expression): asserted below
  constexpr int vectors = sizeof (Object) / sizeof (uint4);
  static_assert (sizeof (Object) % sizeof (uint4) == 0);
  SMX_UNROLL
  for (int first = 0; first < vectors; first += threads)
    {
      int vector = first + static_cast<int> (threadIdx.x);
      if (first + threads <= vectors || vector < vectors)
        copy_async (reinterpret_cast<uint4 *> (&to) + vector,
                    static_cast<const uint4 *> (from) + vector);
    }
}

/* Scratch that nothing will read again need not reach memory.  It starts on a
   line.  */
template <int threads, typename Object>
SMX_INLINE void
discard (const Object &scratch)
{
  constexpr int line = 128, lines = sizeof (Object) / line;
  SMX_UNROLL
  for (int first = 0; first < lines; first += threads)
    if (int own = first + int (threadIdx.x); own < lines)
      discard_line (reinterpret_cast<const char *> (&scratch) + own * line);
}

/* Copies run number RUN of 32 PASSES vectors, which this warp has written.  */
template <int passes>
SMX_INLINE void
copy_warp_vectors (Tile &global, const Tile &shared, int run)
{
  __syncwarp ();
  SMX_UNROLL
  for (int pass = 0; pass < passes; pass++)
    {
      int vector = (run * passes + pass) * 32 + lane ();
      global.vectors[vector] = shared.vectors[vector];
    }
  __syncwarp ();
}

/* Writes FRAGMENT as the image of a tile, by way of the warp's rows of
   SPARE.  */
SMX_INLINE void
save_tile (Tile &global, Tile &spare, const Fragment &fragment)
{
  store_fragment (spare, fragment);
  copy_warp_vectors<4> (global, spare, own_warp ());
}

/* The same for FRAGMENT or its transpose, slowly, but with no tile to spare.
 */
template <bool transposed>
SMX_INLINE void
write_image (Tile &global, const Fragment &fragment)
{
  SMX_UNROLL
  for (int step = 0; step < 4; step++)
    if (transposed)
      write_block (global, 16 * step, 16 * own_warp (),
                   transpose_operand (fragment.operand (step)));
    else
      write_block (global, 16 * own_warp (), 16 * step,
                   fragment.operand (step));
}

/* A fragment's pairs are too narrow for global memory, where a row's four
   lanes should cover a whole sector.  So neighbours trade: the even lane takes
   both pairs of one block, and the odd lane those of the next.  Trading twice
   changes nothing.  */
SMX_INLINE Fragment
trade_pairs (Fragment fragment)
{
  bool odd = lane () & 1;
  each_pair ([&] (int j, int h) {
    if (j % 2 != 0)
      return;
    uint32_t &first = fragment.v[j][h], &second = fragment.v[j + 1][h];
    uint32_t got = __shfl_xor_sync (all_lanes, odd ? first : second, 1);
    first = odd ? got : first;
    second = odd ? second : got;
  });
  return fragment;
}

/* Calls VISIT (j, h, address) for the traded pairs j and j + 1 that are
   inside WINDOW.  */
template <typename Visit>
SMX_INLINE void
each_traded (Window window, Visit visit)
{
  int column = 8 * (lane () & 1) + 2 * (lane () & 2);
  uint16_t *row = window.data + own_row (0) * window.stride + column;
  SMX_UNROLL
  for (int h = 0; h < 2; h++, row += 8 * window.stride)
    {
      int room = own_row (h) < window.rows ? window.columns - column : 0;
      SMX_UNROLL
      for (int j = 0; j < 8; j += 2)
        if (8 * j < room)
          visit (j, h, reinterpret_cast<uint2 *> (row + 8 * j));
    }
}

SMX_INLINE void
write_fragment (Window to, const Fragment &fragment)
{
  Fragment traded = trade_pairs (fragment);
  each_traded (to, [&] (int j, int h, uint2 *address) {
    *address = { traded.v[j][h], traded.v[j + 1][h] };
  });
}

/* The result needs trade_pairs, which is best left until it is used.  */
SMX_INLINE Fragment
read_traded (Window from)
{
  Fragment traded = {};
  each_traded (from, [&] (int j, int h, const uint2 *address) {
    uint2 pairs = *address;
    traded.v[j][h] = pairs.x, traded.v[j + 1][h] = pairs.y;
  });
  return traded;
}

/* An accumulator as it lies in a warpgroup's registers.  */
struct SpilledTile
{
  float4 blocks[8][warpgroup_size];

  SMX_INLINE void
  write (const Accumulator &sums)
  {
    SMX_UNROLL
    for (int j = 0; j < 8; j++)
      blocks[j][threadIdx.x % warpgroup_size]
          = { sums.v[j][0], sums.v[j][1], sums.v[j][2], sums.v[j][3] };
  }

  SMX_INLINE void
  add_to (Accumulator &sums) const
  {
    SMX_UNROLL
    for (int j = 0; j < 8; j++)
      {
        float4 block = blocks[j][threadIdx.x % warpgroup_size];
        sums.v[j][0] += block.x, sums.v[j][1] += block.y;
        sums.v[j][2] += block.z, sums.v[j][3] += block.w;
      }
  }
};

}

#endif
