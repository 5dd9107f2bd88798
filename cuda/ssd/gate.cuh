/* The elementwise terms of y = (... + d x) silu (z): the skip, and the gate's
   gradient.  */

#ifndef SMX_SSD_GATE_CUH
#define SMX_SSD_GATE_CUH

#include "cuda/ssd/scan.cuh"

namespace smx
{

/* The d that joins the diagonal of L * q k^T.  */
SMX_INLINE float
diagonal_skip (const Scan &scan, const Skip &skip)
{
  return choose (scan.skips_by_column, 0, skip.d[0]);
}

/* SUMS <- SCALE (j, h) SUMS + d X, for any other d.  */
template <typename T, typename Scale>
SMX_INLINE void
scale_and_skip (Accumulator &sums, Scale scale, const Scan &scan,
                const Skip &skip, Tile &x)
{
  each_pair ([&] (int j, int h) {
    sums.v[j][2 * h] *= scale (j, h);
    sums.v[j][2 * h + 1] *= scale (j, h);
  });
  if (!scan.skips_by_column)
    return;
  Fragment values = load_fragment (x);
  each_pair ([&] (int j, int h) {
    float2 d = column_values (skip.d, j), value = unpack<T> (values.v[j][h]);
    sums.v[j][2 * h] += d.x * value.x;
    sums.v[j][2 * h + 1] += d.y * value.y;
  });
}

/* Of the two tiles that gate_gradient leaves.  */
struct GateUnits
{
  float dy = 1, slope = 1;
};

/* In shared memory, for f16.  */
template <int threads> struct GateMaxima
{
  BlockMaximum<threads / 32> dy, slope;
};

/* One vector of dy silu (z), and of dy silu' (z).  */
struct GatedVector
{
  float2 dy[4], slope[4];
};

template <typename T>
SMX_INLINE GatedVector
gate_vector (Pairs gradients, Pairs gates)
{
  GatedVector gated;
  SMX_UNROLL
  for (int i = 0; i < 4; i++)
    {
      float2 g = unpack<T> (gradients.at[i]), v = unpack<T> (gates.at[i]);
      float2 s = { fast_sigmoid (v.x), fast_sigmoid (v.y) };
      g = { g.x * s.x, g.y * s.y };
      gated.dy[i] = { g.x * v.x, g.y * v.y };
      gated.slope[i] = { fmaf (gated.dy[i].x, 1 - s.x, g.x),
                         fmaf (gated.dy[i].y, 1 - s.y, g.y) };
    }
  return gated;
}

template <typename T>
SMX_INLINE Pairs
narrow_vector (const float2 (&values)[4], float scale)
{
  Pairs result;
  SMX_UNROLL
  for (int i = 0; i < 4; i++)
    result.at[i] = pack<T> (scale * values[i].x, scale * values[i].y);
  return result;
}

SMX_INLINE float
largest_in_vector (const float2 (&values)[4], float largest)
{
  SMX_UNROLL
  for (float2 pair : values)
    largest = fmaxf (largest, fmaxf (fabsf (pair.x), fabsf (pair.y)));
  return largest;
}

/* dy <- dy silu (z), and with SLOPES z <- dy silu' (z), each thread on the
   vectors that it fetches without TMA.  The whole block calls it, and a
   barrier must follow.  */
template <typename T, bool slopes, int threads>
SMX_INLINE GateUnits
gate_gradient (Tile &dy, Tile &z, [[maybe_unused]] GateMaxima<threads> &maxima)
{
  /* Read first, since the compiler moves no read above a write.  */
  GatedVector gated[Tile::count / threads];
  each_own_vector<threads> ([&] (int own, int row, int column) {
    gated[own] = gate_vector<T> (pairs_of (dy, row, column),
                                 pairs_of (z, row, column));
  });
  float dy_scale = 1, slope_scale = 1;
  if constexpr (needs_scaling<T>)
    {
      float largest_dy = 0, largest_slope = 0;
      SMX_UNROLL
      for (const GatedVector &own : gated)
        {
          largest_dy = largest_in_vector (own.dy, largest_dy);
          largest_slope = largest_in_vector (own.slope, largest_slope);
        }
      maxima.dy.offer (largest_dy);
      if (slopes)
        maxima.slope.offer (largest_slope);
      __syncthreads ();
      dy_scale = scale_into<-4, most_exponent> (maxima.dy.take ());
      if (slopes)
        slope_scale = scale_into<-4, most_exponent> (maxima.slope.take ());
    }
  each_own_vector<threads> ([&] (int own, int row, int column) {
    pairs_of (dy, row, column) = narrow_vector<T> (gated[own].dy, dy_scale);
    if (slopes)
      pairs_of (z, row, column)
          = narrow_vector<T> (gated[own].slope, slope_scale);
  });
  return { inverse_of (dy_scale), inverse_of (slope_scale) };
}

}

#endif
