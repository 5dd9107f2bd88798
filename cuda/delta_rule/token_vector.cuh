/* One token's vector of K channels in f32, in the registers of eight lanes,
   which take four channels each at a time.  */

#ifndef SMX_DELTA_TOKEN_VECTOR_CUH
#define SMX_DELTA_TOKEN_VECTOR_CUH

#include "cuda/delta_rule/inputs.cuh"

namespace smx::delta
{

constexpr int token_lanes = 8;

/* A lane's channels of one token.  */
template <int panels> struct TokenVector
{
  static constexpr int quads = 2 * panels;
  alignas (16) float v[quads][4];

  SMX_INLINE static int
  channel (int quad)
  {
    return 4 * (token_lanes * quad + lane () % token_lanes);
  }

  SMX_INLINE static TokenVector
  load (const float *row)
  {
    TokenVector vector;
    SMX_UNROLL
    for (int quad = 0; quad < quads; quad++)
      reinterpret_cast<float4 &> (vector.v[quad])
          = reinterpret_cast<const float4 &> (row[channel (quad)]);
    return vector;
  }

  SMX_INLINE void
  store (float *row) const
  {
    SMX_UNROLL
    for (int quad = 0; quad < quads; quad++)
      reinterpret_cast<float4 &> (row[channel (quad)])
          = { v[quad][0], v[quad][1], v[quad][2], v[quad][3] };
  }

  /* OWN times this, plus FACTOR times OTHER.  */
  SMX_INLINE TokenVector
  mixed (float own, float factor, const TokenVector &other) const
  {
    TokenVector result;
    SMX_UNROLL
    for (int i = 0; i < 4 * quads; i++)
      result.v[i / 4][i % 4]
          = own * v[i / 4][i % 4] + factor * other.v[i / 4][i % 4];
    return result;
  }

  SMX_INLINE TokenVector
  times (float factor) const
  {
    TokenVector result;
    SMX_UNROLL
    for (int i = 0; i < 4 * quads; i++)
      result.v[i / 4][i % 4] = factor * v[i / 4][i % 4];
    return result;
  }

  /* Over the whole token.  */
  SMX_INLINE float
  dot (const TokenVector &other) const
  {
    float sums[2] = {};
    SMX_UNROLL
    for (int i = 0; i < 4 * quads; i++)
      sums[i % 2] += v[i / 4][i % 4] * other.v[i / 4][i % 4];
    return lane_sum<1, token_lanes / 2> (sums[0] + sums[1]);
  }

  SMX_INLINE float
  sum () const
  {
    float sum = 0;
    SMX_UNROLL
    for (int i = 0; i < 4 * quads; i++)
      sum += v[i / 4][i % 4];
    return lane_sum<1, token_lanes / 2> (sum);
  }
};

/* A TokenVector as it lay in memory.  Converting it at once would wait for the
   loads.  */
template <typename T, int panels> struct RawTokenVector
{
  uint4 quads[TokenVector<panels>::quads];

  SMX_INLINE void
  read (Window from, int token, bool wide)
  {
    int first = TokenVector<panels>::channel (0) << wide;
    int room = token < from.rows ? (from.columns - first) >> wide : 0;
    const uint16_t *row = from.at (token, first);
    SMX_UNROLL
    for (int quad = 0; quad < TokenVector<panels>::quads; quad++)
      {
        bool exists = 4 * token_lanes * quad < room;
        int index = token_lanes * quad;
        uint4 whole = {};
        if (wide)
          whole = read_if (exists,
                           reinterpret_cast<const uint4 *> (row) + index);
        else
          {
            uint2 half = read_if (exists, reinterpret_cast<const uint2 *> (row)
                                              + index);
            whole = { half.x, half.y, 0, 0 };
          }
        quads[quad] = whole;
      }
  }

  SMX_INLINE TokenVector<panels>
  value (bool wide) const
  {
    TokenVector<panels> vector;
    SMX_UNROLL
    for (int quad = 0; quad < TokenVector<panels>::quads; quad++)
      {
        uint4 bits = quads[quad];
        float2 low = unpack<T> (bits.x), high = unpack<T> (bits.y);
        reinterpret_cast<float4 &> (vector.v[quad])
            = wide ? reinterpret_cast<float4 &> (bits)
                   : float4{ low.x, low.y, high.x, high.y };
      }
    return vector;
  }
};

}

#endif
