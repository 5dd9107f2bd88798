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

/* In shared memory.  The first index is the side: 0 for q, 1 for k.  */
template <int panels, int rotated> struct RotaryGradients
{
  static constexpr int pairs = rotated * panel_pairs;

  Rotary<panels, rotated> inputs;
  alignas (16) float d_phases[2][pairs][tile_size + 8]; /* padded for banks */
  float d_state_phases[4]
                      [pairs]; /* the sum of cross (k, dk) via dS, by warp */
  float s_cross_ds[2 * pairs]; /* its two terms, decayed */
  float biases[2][4][panels * tile_size]; /* by warp */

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
          d_phases[side][panel * panel_pairs + own_column (j) / 2][own_row (h)]
              = cross (unpack<T> (key.v[j][h]), pair[0], pair[1]);
          float2 back
              = rotate (pair[0], pair[1], unpack<f16> (by.v[j][h]), true);
          pair[0] = back.x, pair[1] = back.y;
        });
      }
    SMX_UNROLL
    for (int element = 0; element < 2; element++)
      {
        float sums[8];
        each_pair ([&] (int j, int h) {
          sums[j] = gradient.v[j][element] + gradient.v[j][2 + element];
          total.v[j][2 * h + element] += gradient.v[j][2 * h + element];
        });
        biases[side][own_warp ()][panel * tile_size + 2 * lane () + element]
            = column_sums (sums);
      }
  }

  /* By both warpgroups, after a barrier.  A thread owns eight tokens of one
     pair, and one element of one bias.  */
  template <typename T>
  SMX_INLINE void
  write_sums (PhaseGradients *phase_gradients, const Biases &bias_gradients,
              int64_t item)
  {
    int side = threadIdx.x / warpgroup_size, n = threadIdx.x % warpgroup_size;
    if (n < panels * tile_size)
      bias_gradients.of (item, side)[n]
          = (biases[side][0][n] + biases[side][1][n] + biases[side][2][n]
             + biases[side][3][n])
            / key_unit<T>;

    int octet = lane () >> 2, own = 4 * (threadIdx.x >> 5) + (lane () & 3);
    SMX_UNROLL
    for (int panel = 0; panel < rotated; panel++)
      {
        int pair = panel * panel_pairs + own;
        float later[8], sum = 0;
        SMX_UNROLL
        for (int i = 7; i >= 0; i--)
          later[i] = sum += d_phases[0][pair][8 * octet + i]
                            + d_phases[1][pair][8 * octet + i];
        float rest = exclusive_sum<true, 4> (sum)
                     - (d_state_phases[0][pair] + d_state_phases[1][pair]
                        + d_state_phases[2][pair] + d_state_phases[3][pair])
                     - (s_cross_ds[2 * pair] - s_cross_ds[2 * pair + 1]);
        phase_gradients[panel].at[octet][own]
            = { pack<bf16> (later[0] + rest, later[1] + rest),
                pack<bf16> (later[2] + rest, later[3] + rest),
                pack<bf16> (later[4] + rest, later[5] + rest),
                pack<bf16> (later[6] + rest, later[7] + rest) };
      }
  }
};

template <int panels> struct RotaryGradients<panels, 0>
{
};

}

#endif
