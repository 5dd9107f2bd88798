/* From RunGradients to the gradients of Mamba-3 MIMO's dt, a, trap and angle.

   A block owns one run, and its warps share out the heads.  A lane has a pair
   of the angles, and a token of the rest.  */

#include "cuda/mimo/rates.cuh"

namespace smx::mimo
{
namespace
{

constexpr int warps = 4;

/* Each warp's terms of an angle that all heads share.  */
using AngleTerms = float[warps][run_size][most_pairs];

struct Shared
{
  /* Each warp's head, and the next on its way.  */
  RunGradients given[warps][2];
  AngleTerms terms;
};

#if SMX_HAS_TILES

/* A step of the phase acts only on what outlives its token's decay.  Below
   this log decay, its gradient is less than the rounding of the terms that
   cancel in it.  */
constexpr float faint = -16;

/* Adds the gradient of each tanh (angle) to D_SPEEDS, and returns that of the
   lane's Delta.  */
SMX_INLINE float
through_phases (float (&d_speeds)[run_size], const float (&speeds)[run_size],
                RunGradients &given, const Rates &rates)
{
  float d_deltas[2][run_size / 2], before = 0;
  SMX_UNROLL
  for (int token = 0; token < run_size; token++)
    {
      float d_step = choose (of_lane (rates.log_decay, token) < faint, 0,
                             pi * (given.state_phase[lane ()] - before));
      before += given.phase.at (token, lane ());
      d_speeds[token] += d_step * of_lane (rates.delta, token);
      d_deltas[token / 8][token % 8] = d_step * speeds[token];
    }
  int source = 4 * (lane () % 8);
  float early = of_lane (row_sum (column_sums (d_deltas[0])), source);
  float late = of_lane (row_sum (column_sums (d_deltas[1])), source);
  return choose (lane () < 8, early, late);
}

/* The lane's token's weight for later ones, and in the first lane the gradient
   of that of the token before the run.  */
SMX_INLINE float2
read_later (const Place &place, int run, const Backward &from)
{
  auto read = [] (bool wanted, const float *address) {
    return __uint_as_float (
        read_if (wanted, reinterpret_cast<const uint32_t *> (address)));
  };
  int64_t index = place.index_of (run);
  return {
    read (lane () < run_size, place.scan.scalars[index].later + lane ()),
    read (lane () == 0 && run > 0,
          from.run_gradients[index - place.scan.H].later + run_size - 1)
  };
}

/* Returns the lane's term of the gradient of dt_bias.  */
SMX_INLINE float
write_scalars (const Place &place, int run, const Backward &to,
               const RunGradients &given, const Rates &rates, float2 later,
               float d_delta)
{
  int token = lane ();
  auto own = [&] (const float (&of)[run_size]) {
    return token < run_size ? of[token] : 0;
  };
  float d_later = own (given.later), from_state = own (given.from_state);
  float d_own = own (given.own) + d_later;
  float d_log_decay
      = exclusive_sum<false> (later.x * d_later - own (given.from_run))
        + exclusive_sum<true> (from_state) + from_state + given.decay;
  float d_rest
      = choose (token == 0, later.y, __shfl_up_sync (all_lanes, d_later, 1));
  if (token >= run_size || !place.has (run, token))
    return 0;
  if (forgets_all (rates.log_decay))
    d_log_decay = 0;
  float d_dt = rates.delta_slope
               * (d_own * rates.lambda + d_rest * rates.rest + d_delta
                  + d_log_decay * rates.decay_slope);
  to.dt.set<T> (place.at (to.dt, run, token), d_dt);
  to.a.set<T> (place.at (to.a, run, token), d_log_decay * rates.a_slope);
  to.trap.set<T> (place.at (to.trap, run, token),
                  (d_own - d_rest) * rates.delta * rates.lambda * rates.rest);
  return d_dt;
}

SMX_INLINE void
fetch_given (RunGradients &to, const Place &place, int run,
             const Backward &from)
{
  constexpr int vectors = int (sizeof to / sizeof (uint4));
  const auto *source = reinterpret_cast<const uint4 *> (
      from.run_gradients + place.index_of (run));
  if (run < place.runs && place.head < place.scan.H)
    for (int own = lane (); own < vectors; own += 32)
      copy_async (reinterpret_cast<uint4 *> (&to) + own, source + own);
  commit_copies ();
}

SMX_INLINE void
write_angle (const Place &place, int run, int token, const View &to,
             float d_speed)
{
  const View &angle = place.scan.angle;
  if (!place.has (run, token) || lane () >= place.scan.R)
    return;
  /* 1 - tanh^2 would cancel.  */
  float tail = fast_sigmoid (
      -2 * fabsf (angle.get<T> (place.at (angle, run, token, lane ()))));
  to.set<T> (place.at (to, run, token, lane ()),
             4 * tail * (1 - tail) * d_speed);
}

#endif

template <bool shares_angles>
__global__ void __launch_bounds__ (32 * warps, shares_angles ? 4 : 3)
    mimo_token_gradients (const __grid_constant__ Scan scan,
                          const __grid_constant__ Backward to)
{
#if SMX_HAS_TILES
  int warp = warp_in_block ();
  Sequence sequence = scan.time.sequence_of_chunk (blockIdx.x / chunk_runs);
  int run = int (blockIdx.x) - sequence.first_chunk * chunk_runs;
  float speeds[run_size], d_speeds[run_size] = {};
  Shared &shared = shared_memory<Shared> ();
  fetch_given (shared.given[warp][0], Place (scan, sequence, warp), run, to);
  for (int head = warp, turn = 0; head < scan.H; head += warps, turn ^= 1)
    {
      Place place (scan, sequence, head);
      RunGradients &given = shared.given[warp][turn];
      /* Loads return in order, so these go before the next head's.  */
      float2 later = run < place.runs ? read_later (place, run, to) : float2{};
      Rates rates = find_rates (place, run);
      __syncwarp ();
      fetch_given (shared.given[warp][1 - turn],
                   Place (scan, sequence, head + warps), run, to);
      float d_dt = 0;
      if (run < place.runs)
        {
          if (head == warp || !shares_angles)
            {
              read_angles (speeds, place, run);
              SMX_UNROLL
              for (int token = 0; token < run_size; token++)
                speeds[token] = tanhf (speeds[token]), d_speeds[token] = 0;
            }
          await_copy_groups<1> ();
          __syncwarp ();
          d_dt = write_scalars (
              place, run, to, given, rates, later,
              through_phases (d_speeds, speeds, given, rates));
          SMX_UNROLL
          for (int token = 0; token < run_size && !shares_angles; token++)
            write_angle (place, run, token, to.angle, d_speeds[token]);
        }
      if (d_dt = warp_sum (d_dt); lane () == 0)
        to.dt_bias.set (to.dt_bias.at (blockIdx.x, head), d_dt);
    }
  if (!shares_angles)
    return;
  AngleTerms &terms = shared.terms;
  SMX_UNROLL
  for (int token = 0; token < run_size; token++)
    terms[warp][token][lane ()] = d_speeds[token];
  __syncthreads ();
  for (int token = warp; token < run_size; token += warps)
    {
      float sum = 0;
      for (const auto &of_warp : terms)
        sum += of_warp[token][lane ()];
      write_angle (Place (scan, sequence, 0), run, token, to.angle, sum);
    }
#endif
}

}

void
Plan::find_token_gradients (const Backward &backward)
{
  launch (args.angle.rank == 3 ? mimo_token_gradients<true>
                               : mimo_token_gradients<false>,
          int64_t (scan.time.chunks) * chunk_runs, 32 * warps, sizeof (Shared),
          scan, backward);
}

}
