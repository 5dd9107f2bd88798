/* The gradients of Mamba-3's rotary embedding, inside gradient_side.cuh: from
   those of the rotated q and k to those of c, b, the biases and the phase.

   A token's phase has the gradient cross (q, dq) + cross (k, dk).  That of
   its phase step is the sum of these from the token on, less cross (S', dS)
   for the state S' after the chunk.  The latter is summed from the very terms
   that the former holds, so that what must cancel does.  */

#ifndef SMX_SSD_ROTATION_GRADIENTS_CUH
#define SMX_SSD_ROTATION_GRADIENTS_CUH

#include "cuda/ssd/rotation.cuh"
#include "cuda/tiles/product.cuh"

namespace smx
{

/* One head's q and k, in shared memory.  */
template <int panels, int rotated> struct GradientKeys
{
  Tile of[2][panels];
  Tile cos_sin[rotated]; /* cosine and sine, in f16 */
};

template <int panels> struct GradientKeys<panels, 0>
{
  Tile of[2][panels];
};

/* SUMS gets the sum of the warp's 16 rows.  In bf16 one more rounding does no
   harm, and tensor cores then take half the instructions.  */
template <typename T>
SMX_INLINE void
sum_rows (float *sums, const Accumulator &rows)
{
  float columns[2][8];
  each_pair ([&] (int j, int element) {
    columns[element][j] = rows.v[j][element] + rows.v[j][2 + element];
  });
  if constexpr (needs_scaling<T>)
    {
      reinterpret_cast<float2 *> (sums)[lane ()]
          = { column_sums (columns[0]), column_sums (columns[1]) };
      return;
    }
  auto transposed = [&] (int j) {
    return transpose_matrix (pack<bf16> (columns[0][j], columns[1][j]));
  };
  /* Column 2n of the product has the sums of blocks 2n and 2n + 1.  */
  auto ones_in = [] (int column) {
    return lane () / 4 == column ? pack<bf16> (1, 1) : 0;
  };
  float product[4] = {};
  SMX_UNROLL
  for (int j = 0; j < 8; j += 4)
    mma<bf16> (product,
               { transposed (j), transposed (j + 1), transposed (j + 2),
                 transposed (j + 3) },
               ones_in (j), ones_in (j + 2));
  float *own = sums + 16 * (lane () % 4) + lane () / 4;
  own[0] = product[0], own[8] = product[2];
}

/* In shared memory.  The first index is the side: 0 for q, 1 for k.  */
template <int panels, int rotated> struct RotaryGradients
{
  static constexpr int pairs = rotated * panel_pairs;

  Rotary<panels, rotated> inputs;
  alignas (16) float d_phases[2][pairs][tile_size + 8]; /* padded for banks */
  float d_state_phases[4]
                      [pairs]; /* the sum of cross (k, dk) via dS, by warp */
  float s_cross_ds[2 * pairs]; /* its two terms, decayed */
  alignas (16) float biases[2][4][panels * tile_size]; /* by warp */

  /* Skewed, so that a lane can read each pair's.  */
  SMX_INLINE float *
  d_phases_of (int side, int pair)
  {
    return d_phases[side][pair] + (pair & 4);
  }

  /* Fills KEYS with the head's q and k, from the group's c and b in RAW,
     which may be KEYS.  */
  template <typename T, int threads>
  SMX_INLINE void
  rotate_keys (GradientKeys<panels, rotated> &keys, Tile (&raw)[2][panels])
  {
    inputs.template apply<T, threads, 2> (
        { keys.of[0], keys.of[1] }, { raw[0], raw[1] }, 0,
        [&] (int panel, int row, int column, const VectorRotation &by) {
          pairs_of (keys.cos_sin[panel], row, column)
              = { { pack<f16> (by.at[0].x, by.at[0].y),
                    pack<f16> (by.at[1].x, by.at[1].y),
                    pack<f16> (by.at[2].x, by.at[2].y),
                    pack<f16> (by.at[3].x, by.at[3].y) } };
        });
  }

  /* GRADIENT is the term of dk that comes from dS.  */
  template <typename T>
  SMX_INLINE void
  sum_state_phases (int panel, Tile &k, const Accumulator &gradient)
  {
    Fragment keys = load_fragment (k);
    float sums[8];
    SMX_UNROLL
    for (int j = 0; j < 8; j++)
      {
        const float *d = gradient.v[j];
        float2 upper = unpack<T> (keys.v[j][0]),
               lower = unpack<T> (keys.v[j][1]);
        sums[j] = cross (upper, d[0], d[1]) + cross (lower, d[2], d[3]);
      }
    d_state_phases[own_warp ()][panel * panel_pairs + lane ()]
        = column_sums (sums);
  }

  /* Rotates GRADIENT, that of the side's key, back, and adds it to TOTAL.  */
  template <typename T>
  SMX_INLINE void
  rotate_back (int side, int panel, GradientKeys<panels, rotated> &keys,
               Accumulator &gradient, Accumulator &total)
  {
    if (panel < rotated)
      {
        Fragment key = load_fragment (keys.of[side][panel]),
                 by = load_fragment (keys.cos_sin[panel]);
        each_pair ([&] (int j, int h) {
          float *pair = &gradient.v[j][2 * h];
          d_phases_of (
              side, panel * panel_pairs
                        + 4 * j)[(lane () & 3) * (tile_size + 8) + own_row (h)]
              = cross (unpack<T> (key.v[j][h]), pair[0], pair[1]);
          float2 back
              = rotate (pair[0], pair[1], unpack<f16> (by.v[j][h]), true);
          pair[0] = back.x, pair[1] = back.y;
        });
      }
    each_pair ([&] (int j, int h) {
      total.v[j][2 * h] += gradient.v[j][2 * h];
      total.v[j][2 * h + 1] += gradient.v[j][2 * h + 1];
    });
    sum_rows<T> (biases[side][own_warp ()] + panel * tile_size, gradient);
  }

  /* These two are by one warp, after a barrier.  */

  template <typename T>
  SMX_INLINE void
  write_bias (int side, float *gradient)
  {
    if (4 * lane () >= panels * tile_size)
      return;
    float4 sum = {};
    SMX_UNROLL
    for (float *of_warp : biases[side])
      {
        float4 term = reinterpret_cast<float4 *> (of_warp)[lane ()];
        sum = { sum.x + term.x, sum.y + term.y, sum.z + term.z,
                sum.w + term.w };
      }
    reinterpret_cast<float4 *> (gradient)[lane ()]
        = { sum.x / key_unit<T>, sum.y / key_unit<T>, sum.z / key_unit<T>,
            sum.w / key_unit<T> };
  }

  /* For one HALF of a panel's pairs.  A lane has half of a pair's tokens.  */
  SMX_INLINE void
  write_phases (int panel, int half, PhaseGradients &gradients)
  {
    constexpr int tokens = tile_size / 2;
    int own = 16 * half + lane () % 16, pair = panel * panel_pairs + own;
    bool later = lane () >= 16;
    auto quads_of = [&] (int side) {
      return reinterpret_cast<float4 *> (d_phases_of (side, pair)
                                         + (later ? tokens : 0));
    };
    float rest = s_cross_ds[2 * pair + 1] - s_cross_ds[2 * pair]
                 - (d_state_phases[0][pair] + d_state_phases[1][pair]
                    + d_state_phases[2][pair] + d_state_phases[3][pair]);
    float sums[tokens], sum = 0;
    SMX_UNROLL
    for (int quad = tokens / 4 - 1; quad >= 0; quad--)
      {
        float4 q = quads_of (0)[quad], k = quads_of (1)[quad];
        sums[4 * quad + 3] = sum += q.w + k.w;
        sums[4 * quad + 2] = sum += q.z + k.z;
        sums[4 * quad + 1] = sum += q.y + k.y;
        sums[4 * quad] = sum += q.x + k.x;
      }
    rest += choose (later, 0, __shfl_xor_sync (all_lanes, sum, 16));
    auto packed = [&] (int token) {
      return pack<bf16> (sums[token] + rest, sums[token + 1] + rest);
    };
    SMX_UNROLL
    for (int token = 0; token < tokens; token += 8)
      gradients.at[(later ? tokens / 8 : 0) + token / 8][own]
          = { packed (token), packed (token + 2), packed (token + 4),
              packed (token + 6) };
  }
};

template <int panels> struct RotaryGradients<panels, 0>
{
};

}

#endif
