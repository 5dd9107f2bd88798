/* A token's step size, trapezoid and decay, from dt, trap and a.  */

#ifndef SMX_MIMO_RATES_CUH
#define SMX_MIMO_RATES_CUH

#include "cuda/common/activations.cuh"
#include "cuda/mimo/place.cuh"

namespace smx::mimo
{

#if SMX_HAS_TILES

struct Rates
{
  float delta, lambda, rest, log_decay; /* rest is 1 - lambda */
  /* Of delta by dt, and of the log decay by a and by delta.  */
  float delta_slope, a_slope, decay_slope;
};

/* Lane t has token t, up to the first of the next run.  */
SMX_INLINE Rates
find_rates (const Place &place, int run)
{
  const Scan &scan = place.scan;
  bool exists = lane () <= run_size && place.has (run, lane ());
  auto read = [&] (const View &view) {
    return view.read<T> (place.at (view, run, lane ()), exists);
  };
  float dt = read (scan.dt), a = read (scan.a), trap = read (scan.trap);
  float raw = dt + scan.dt_bias.read<T> (scan.dt_bias.at (place.head));
  if (!exists)
    return {};
  float lambda = fast_sigmoid (trap), rest = fast_sigmoid (-trap);
  if (scan.activated)
    return { raw, lambda, rest, a, 1, 1, 0 };
  float rate = !scan.heavy_tail ? fast_softplus (a)
               : a >= 0         ? 1 + a
                                : fast_reciprocal (1 - a);
  float slope = !scan.heavy_tail ? fast_sigmoid (a) : a >= 0 ? 1 : rate * rate;
  if (rate < scan.a_floor)
    rate = scan.a_floor, slope = 0;
  float delta = fast_softplus (raw);
  return { delta,          lambda, rest, -rate * delta, fast_sigmoid (raw),
           -slope * delta, -rate };
}

/* Each token's, with a lane for each pair.  */
SMX_INLINE void
read_angles (float (&angles)[run_size], const Place &place, int run)
{
  const View &view = place.scan.angle;
  view.read_column<T> (angles, place.at (view, run, 0, lane ()),
                       lane () < place.scan.R ? place.tokens_from (run) : 0);
}

#endif

}

#endif
