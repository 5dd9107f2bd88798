/* The Kalman gain, forward:

       prior = exp (2 log_decay) variance + omega
       kappa = prior k / (r + sum (prior k^2))
       variance = prior / (1 + u prior),        u = s k^2 / r

   A chunk is a Moebius map of each channel's variance.  Three kernels find
   the chunks' maps, carry the variance through them, and filter each chunk
   from its own start.  */

#include "cuda/kalman/chunk.cuh"

namespace smx::kalman
{
namespace
{

/* Also finds the factors of k.  No entry of a map is negative, so nothing
   cancels, and its denominator's are rescaled to a sum of 1.  */
template <int lanes, bool wide>
__global__ void
__launch_bounds__ (threads, 5) kalman_maps (const __grid_constant__ Scan scan)
{
#if SMX_HAS_TILES
  Walker<lanes, wide> walker (scan, true);
  walker.read_tokens (false);
  float *factors = scan.k_factors + walker.token_index (walker.own_lane);
  float4 maps[lane_channels];
  each_channel ([&] (int c) { maps[c] = { 1, 0, 0, 1 }; });
#pragma unroll 1
  for (int first = 0; first < walker.longest; first += batch_size)
    {
      auto batch = walker.read_batch (first);
      walker.prefetch_batch (first + batch_size);
      float own_factor = 0;
      each_in_batch ([&] (int i) {
        Token token = walker.tokens[first + i];
        Activated in = walker.activate (batch, i, token);
        Channels k = batch.k[i].value ();
        float factor = fminf (rsqrtf (walker.dot (k, k)), largest_norm_factor);
        own_factor = choose (walker.own_lane == i, factor, own_factor);
        each_channel ([&] (int c) {
          float key = k.at[c] * factor, u = token.info * key * key;
          float4 &m = maps[c];
          m.x = fmaf (in.decay.at[c], m.x, in.omega.at[c] * m.z);
          m.y = fmaf (in.decay.at[c], m.y, in.omega.at[c] * m.w);
          m.z += u * m.x, m.w += u * m.y;
          /* A chunk's bits must not depend on the other in its warp.  */
          float scale
              = choose (token.exists != 0, fast_reciprocal (m.z + m.w), 1);
          m = { m.x * scale, m.y * scale, m.z * scale, m.w * scale };
        });
      });
      if (walker.writes_scalars (first))
        factors[first] = own_factor;
    }
  if (walker.has_channels ())
    each_channel (
        [&] (int c) { walker.own_entries (scan.maps)[c] = maps[c]; });
#endif
}

/* Writes what enters each of a sequence's chunks to EDGES.  A thread owns one
   channel.  */
__global__ void
__launch_bounds__ (threads)
    kalman_scan (const __grid_constant__ Scan scan,
                 const __grid_constant__ Ends ends, float *edges)
{
#if SMX_HAS_TILES
  constexpr int ahead = 32;
  int channel = int (threadIdx.x);
  int s = scan.H.quotient (int (blockIdx.x)),
      head = scan.H.remainder (int (blockIdx.x));
  if (channel >= scan.padded_k)
    return;
  bool exists = channel < scan.K;
  auto read = [&] (const View &view) {
    return view.read<bf16> (view.at (s, head, channel), exists);
  };
  float precision = ends.precision.read<bf16> (ends.precision.at (head));
  float start = 1 / (0.1F + fast_softplus (precision)), x = read (ends.first);
  bool is_new = !ends.variance_in.data
                || (ends.zero_is_new && read (ends.variance_in) == 0);
  if (is_new && !ends.reverse)
    x = start;

  Sequence sequence = scan.time.sequence (s);
  int chunk = sequence.first_chunk + (ends.reverse ? sequence.chunks - 1 : 0);
  int64_t stride = int64_t (scan.H) * scan.padded_k;
  int64_t entry = chunk * stride + (head * scan.padded_k + channel);
  stride = ends.reverse ? -stride : stride;
  for (int left = sequence.chunks; left > 0; left -= ahead)
    {
      float4 maps[ahead];
      SMX_UNROLL
      for (int i = 0; i < ahead; i++)
        maps[i] = scan.maps[entry + min (i, left - 1) * stride];
      SMX_UNROLL
      for (int i = 0; i < ahead; i++, entry += stride)
        if (float4 m = maps[i]; i < left)
          {
            edges[entry] = x;
            x = (m.x * x + m.y) * fast_reciprocal (m.z * x + m.w);
          }
    }
  if (!exists)
    return;
  /* Where zero marks a new sequence, a variance must not underflow to it.  */
  constexpr float least = 0x1p-126F;
  ends.last.set (ends.last.at (s, head, channel),
                 ends.zero_is_new && !ends.reverse && x < least ? least : x);
  const View &terms = ends.precision_terms;
  terms.set (terms.at (s, channel, head),
             is_new ? -x * start * start * softplus_slope (precision) : 0);
#endif
}

template <int lanes, bool wide>
__global__ void
__launch_bounds__ (threads, 5)
    kalman_gains (const __grid_constant__ Scan scan,
                  const __grid_constant__ Rows gains, View beta)
{
#if SMX_HAS_TILES
  Walker<lanes, wide> walker (scan, false);
  Channels variance = walker.read_entries (scan.edges);
  Column<false> to = walker.template column<false> (gains);
  walker.read_tokens (true);
#pragma unroll 1
  for (int first = 0; first < walker.longest; first += batch_size)
    {
      auto batch = walker.read_batch (first);
      walker.prefetch_batch (first + batch_size);
      float own_denominator = 1;
      each_in_batch ([&] (int i) {
        Token token = walker.tokens[first + i];
        Filtered filtered = walker.filter (
            variance, batch.k[i], walker.activate (batch, i, token), token);
        Raw<false> gain = filtered.gain ();
        to.write (first + i, gain);
        own_denominator = choose (
            walker.own_lane == i,
            token.r + walker.dot (gain.value (), filtered.k), own_denominator);
      });
      if (walker.writes_scalars (first))
        static_cast<float *> (
            beta.data)[walker.offset (beta, first + walker.own_lane)]
            = fast_reciprocal (own_denominator);
    }
#endif
}

}

void
Plan::find_maps ()
{
  walk_chunks (
      [] (auto lanes, auto wide) { return kalman_maps<lanes (), wide ()>; });
}

void
Plan::scan_maps (const Ends &ends, float *edges)
{
  launch (kalman_scan, call->sizes.S * scan.H, threads, 0, scan, ends, edges);
}

void
Plan::find_gains (const Rows &gains, const View &beta)
{
  walk_chunks (
      [] (auto lanes, auto wide) { return kalman_gains<lanes (), wide ()>; },
      gains, beta);
}

}
