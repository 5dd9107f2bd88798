/* Mamba-3 MIMO's RunScalars: each token's weights and decays, and the cosine
   and sine of its phases, which are the running sums of pi tanh (angle) Delta.

   A block owns one head of one sequence.  Its warps take consecutive runs,
   with a lane for each token and then for each pair.  */

#include "cuda/mimo/rates.cuh"

namespace smx::mimo
{
namespace
{

constexpr int warps = 16;

/* In 2^-32 turns, so that sums are exact and wrap by themselves.  */
struct alignas (8) Phase
{
  uint32_t turns;
  float flaw; /* zero, or the NaN that an integer cannot hold */
};

/* What each warp's run adds, for two rounds in turn.  */
using RunPhases = Phase[2][warps][most_pairs];

#if SMX_HAS_TILES

SMX_INLINE Phase
phase_of (float turns)
{
  /* Rounding and converting have a slow unit, which the sines need.  */
  constexpr float integer_shift = 0x1.8p23F;
  float rest = turns - (turns + integer_shift - integer_shift);
  return { 2 * uint32_t (int32_t (fmaxf (rest, -0.5F) * 0x1p31F)), 0 * rest };
}

/* From -pi to pi.  */
SMX_INLINE float
radians_of (uint32_t turns)
{
  float from_one_to_two = __uint_as_float ((turns >> 9) ^ 0x3fc00000);
  return (from_one_to_two - 1.5F) * (2 * pi);
}

SMX_INLINE Phase
operator+ (Phase a, Phase b)
{
  return { a.turns + b.turns, a.flaw + b.flaw };
}

SMX_INLINE void
write_weights (RunScalars &to, const Rates &rates)
{
  float step = lane () < run_size ? floored_log2 (rates.log_decay) : 0;
  float gamma = exclusive_sum<false> (step) + step;
  float total = of_lane (gamma, run_size - 1);
  float own = rates.lambda * rates.delta, rest = rates.rest * rates.delta;
  float later = own + __shfl_down_sync (all_lanes, rest, 1);
  int token = lane ();
  if (token >= run_size)
    return;
  to.gamma[token] = gamma;
  to.own[token] = own;
  to.later[token] = later;
  to.rest[token] = rest;
  to.from_start[token] = fast_exp2 (gamma);
  to.to_end[token] = fast_exp2 (total - gamma);
}

#endif

__global__ void __launch_bounds__ (32 * warps, 2)
    prepare_mimo (const __grid_constant__ Scan scan, View phase_in,
                  View phase_out)
{
#if SMX_HAS_TILES
  auto &added = shared_memory<RunPhases> ();
  Place place (scan);
  int warp = warp_in_block (), s = place.sequence.index;
  float given = phase_in.read<T> (phase_in.at (s, place.head, lane ()),
                                  lane () < scan.R);
  Phase phase = phase_of (given / (2 * pi));
  for (int round = 0; round * warps < place.runs; round++)
    {
      int run = round * warps + warp;
      float angles[run_size];
      read_angles (angles, place, run);
      Rates rates = find_rates (place, run);
      uint32_t turns[run_size];
      Phase sum = {};
      int finite = 0;
      SMX_UNROLL
      for (int token = 0; token < run_size; token++)
        {
          sum = sum
                + phase_of ((fast_sigmoid (2 * angles[token]) - 0.5F)
                            * of_lane (rates.delta, token));
          turns[token] = sum.turns;
          finite += sum.flaw == 0;
        }
      added[round % 2][warp][lane ()] = sum;
      __syncthreads ();
      Phase before = {};
      SMX_UNROLL
      for (int other = 0; other < warps; other++)
        {
          before = other == warp ? phase : before;
          phase = phase + added[round % 2][other][lane ()];
        }
      if (run >= place.runs)
        continue;
      RunScalars &to = scan.scalars[place.index_of (run)];
      write_weights (to, rates);
      SMX_UNROLL
      for (int token = 0; token < run_size; token++)
        {
          float radians = radians_of (before.turns + turns[token])
                          + choose (token < finite, before.flaw, NAN);
          to.rotations.at (token, lane ())
              = pack<f16> (__cosf (radians), __sinf (radians));
        }
    }
  /* An empty sequence hands its phase on.  */
  if (warp == 0 && lane () < scan.R)
    phase_out.set (phase_out.at (s, place.head, lane ()),
                   place.runs > 0 ? float (phase.turns >> 8) * (pi * 0x1p-23F)
                                        + phase.flaw
                                  : given);
#endif
}

}

void
Plan::prepare (const View &phase_in, const View &phase_out)
{
  scan.scalars = take<RunScalars> (run_heads ());
  launch (prepare_mimo, call->sizes.S * scan.H, 32 * warps, sizeof (RunPhases),
          scan, phase_in, phase_out);
}

}
