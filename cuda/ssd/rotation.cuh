/* Mamba-3's rotary embedding: q = rotate (c + c_bias, phase), and likewise k
   from b.  A thread works on whole vectors, which are all in one column.  */

#ifndef SMX_SSD_ROTATION_CUH
#define SMX_SSD_ROTATION_CUH

#include "cuda/ssd/scan.cuh"

namespace smx
{

/* The cosines and sines for one vector.  */
struct VectorRotation
{
  float2 at[4];
};

/* In shared memory: what rotates one chunk of one head.  */
template <int panels, int rotated> struct Rotary
{
  Phases phases[rotated];
  alignas (16) float biases[2][panels * tile_size]; /* of q and of k */

  template <typename Copy>
  SMX_INLINE void
  fetch_phases (Copy &copy, const Scan &scan, int64_t chunk_head)
  {
    copy.object (phases, scan.phases + chunk_head * scan.phase_panels);
  }

  template <typename Copy>
  SMX_INLINE void
  fetch_biases (Copy &copy, const Scan &scan, int head)
  {
    copy.object (biases[0], scan.biases.of (head, 0));
    copy.object (biases[1], scan.biases.of (head, 1));
  }

  SMX_INLINE VectorRotation
  cos_sin (int panel, int row, int column) const
  {
    constexpr float radians = 6.283185307179586 / 65536;
    VectorRotation result = {};
    if (panel >= rotated)
      return result;
    uint2 four
        = reinterpret_cast<const uint2 &> (phases[panel].at[row][4 * column]);
    SMX_UNROLL
    for (int i = 0; i < 4; i++)
      {
        /* 2^23 plus the phase, without the slow conversion instruction.  */
        float shifted = __uint_as_float (__byte_perm (
            i < 2 ? four.x : four.y, 0x4b000000, i % 2 ? 0x7432 : 0x7410));
        float angle = fmaf (shifted, radians, -0x1p23F * radians);
        result.at[i] = { __cosf (angle), __sinf (angle) };
      }
    return result;
  }

  /* Fills TO with q or k, for SIDES sides from FIRST_SIDE on, from RAW, which
     may be TO.  SEE (panel, row, column, rotation) is told each rotation.  */
  template <typename T, int threads, int sides, typename See>
  SMX_INLINE void
  apply (Tile *const (&to)[sides], Tile *const (&raw)[sides], int first_side,
         See see) const
  {
    constexpr int vectors = Tile::count / threads;
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        /* Read first, since the compiler moves no read above a write.  */
        Pairs own[sides][vectors];
        VectorRotation rotations[vectors];
        float4 bias[sides][2];
        SMX_UNROLL
        for (int half = 0; half < 2 * sides; half++)
          bias[half / 2][half % 2] = reinterpret_cast<const float4 *> (
              biases[first_side + half / 2]
              + panel * tile_size)[(threadIdx.x & 7) + half % 2 * 8];
        each_own_vector<threads> ([&] (int vector, int row, int column) {
          rotations[vector] = cos_sin (panel, row, column);
          SMX_UNROLL
          for (int side = 0; side < sides; side++)
            own[side][vector] = pairs_of (raw[side][panel], row, column);
        });
        each_own_vector<threads> ([&] (int vector, int row, int column) {
          SMX_UNROLL
          for (int side = 0; side < sides; side++)
            pairs_of (to[side][panel], row, column)
                = bias_and_rotate<T> (own[side][vector], bias[side],
                                      panel < rotated, rotations[vector]);
          if (panel < rotated)
            see (panel, row, column, rotations[vector]);
        });
      }
  }

  /* The same in place.  */
  template <typename T, int threads, int sides>
  SMX_INLINE void
  apply (Tile *const (&keys)[sides], int first_side) const
  {
    apply<T, threads> (keys, keys, first_side,
                       [] (int, int, int, const VectorRotation &) {});
  }

private:
  template <typename T>
  SMX_INLINE static Pairs
  bias_and_rotate (Pairs vector, const float4 (&bias)[2], bool rotates,
                   const VectorRotation &by)
  {
    SMX_UNROLL
    for (int i = 0; i < 4; i++)
      {
        float4 half = bias[i / 2];
        if (splits_biases<T> && !rotates)
          {
            vector.at[i] = reinterpret_cast<SplitPair *> (&half)[i % 2].plus (
                vector.at[i]);
            continue;
          }
        float2 raw = unpack<T> (vector.at[i]);
        float2 pair = { raw.x / key_unit<T> + (i % 2 ? half.z : half.x),
                        raw.y / key_unit<T> + (i % 2 ? half.w : half.y) };
        if (rotates)
          pair = rotate (pair.x, pair.y, by.at[i]);
        vector.at[i] = pack<T> (pair.x, pair.y);
      }
    return vector;
  }
};

template <int panels> struct Rotary<panels, 0>
{
};

}

#endif
