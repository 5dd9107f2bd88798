/* The Kalman gain, backward.  With D for kappa's denominator, and d for a
   gradient,

       dD = -sum (dkappa kappa) / D
       dprior = (dkappa / D + dD k) k + dvariance / (1 + u prior)^2
       dvariance = exp (2 log_decay) dprior,    for the token before

   So a chunk is an affine map of the variance's gradient.  One kernel finds
   those maps, kalman_scan carries the gradient through them, and another walks
   each chunk backward, a batch of tokens at a time.  */

#include "cuda/kalman/chunk.cuh"

namespace smx::kalman
{
namespace
{

constexpr int batches = tile_size / batch_size;

/* Also keeps the variances and the denominators for kalman_gradients.  */
template <int lanes, bool wide>
__global__ void
__launch_bounds__ (threads, 4)
    kalman_gradient_maps (const __grid_constant__ Scan scan,
                          const __grid_constant__ Backward backward)
{
#if SMX_HAS_TILES
  Walker<lanes, wide> walker (scan, true);
  Channels variance = walker.read_entries (scan.edges);
  walker.read_tokens (true);
  Column<true> dkappas = walker.template column<true> (backward.kappa);
  Channels factor = { { 1, 1, 1, 1 } }, added = {};
#pragma unroll 1
  for (int first = 0; first < walker.longest; first += batch_size)
    {
      auto batch = walker.read_batch (first);
      Raw<true> given[batch_size];
      dkappas.read (given, first);
      walker.prefetch_batch (first + batch_size);
      dkappas.prefetch (first + batch_size);
      float2 own = {};
      if (walker.has_channels ())
        *reinterpret_cast<Channels *> (walker.own_entries (
            backward.variances, batches, first / batch_size))
            = variance;
      each_in_batch ([&] (int i) {
        Token token = walker.tokens[first + i];
        Activated in = walker.activate (batch, i, token);
        Filtered filtered = walker.filter (variance, batch.k[i], in, token);
        Channels gain = filtered.gain ().value (), dkappa = given[i].value ();
        float beta = fast_reciprocal (token.r + walker.dot (gain, filtered.k));
        float along = walker.dot (gain, dkappa) * beta;
        own = { choose (walker.own_lane == i, beta, own.x),
                choose (walker.own_lane == i, -along * beta, own.y) };
        each_channel ([&] (int c) {
          float k = filtered.k.at[c], shrink = filtered.shrink.at[c];
          factor.at[c] *= in.decay.at[c];
          added.at[c]
              += factor.at[c] * ((dkappa.at[c] - along * k) * beta * k);
          factor.at[c] *= shrink * shrink;
        });
      });
      if (walker.writes_scalars (first))
        backward.denominators[walker.token_index (first + walker.own_lane)]
            = own;
    }
  if (walker.has_channels ())
    each_channel ([&] (int c) {
      walker.own_entries (scan.maps)[c] = { factor.at[c], added.at[c], 0, 1 };
    });
#endif
}

#if SMX_HAS_TILES

template <int lanes, bool wide> struct ReverseWalker : Walker<lanes, wide>
{
  using Base = Walker<lanes, wide>;
  using Base::chunk, Base::own_lane, Base::scan, Base::tokens;

  /* A token's gradients from the delta rule.  */
  struct Given
  {
    Channels kappa, k, log_decay;
    float beta, d_denominator;
  };

  const Backward &backward;
  Channels d_variance = Base::read_entries (backward.edges), d_bias = {};
  float d_a_log = 0, d_log_scale = 0;

  SMX_INLINE
  ReverseWalker (const Scan &scan, const Backward &backward)
      : Base (scan, false), backward (backward)
  {
  }

  /* From the gradient of the normalised key.  */
  SMX_INLINE Channels
  before_norm (Channels gradient, const Channels &unit, float factor) const
  {
    float along = Base::dot (gradient, unit);
    bool is_capped = factor == largest_norm_factor;
    along = choose (is_capped, 0, along);
    /* For a lone channel the difference would be all rounding error.  */
    factor = choose (scan.K == 1 && !is_capped, 0, factor);
    each_channel ([&] (int c) {
      gradient.at[c] = factor * (gradient.at[c] - unit.at[c] * along);
    });
    return gradient;
  }

  /* BEFORE is the variance before the token.  Returns the gradient of r.  */
  SMX_INLINE float
  step_back (int token, const Activated &in, const Filtered &filtered,
             const Channels &before, const Given &given)
  {
    Token own = tokens[token];
    Channels gain = filtered.gain ().value (), dk, d_retention, d_omega;
    float d_log_info = 0;
    each_channel ([&] (int c) {
      float k = filtered.k.at[c], prior = filtered.prior.at[c],
            shrink = filtered.shrink.at[c], log_decay = in.log_decay.at[c];
      float d_gain
          = fmaf (given.d_denominator, k, given.kappa.at[c] * given.beta);
      float by_variance = d_variance.at[c] * shrink * shrink;
      float by_info = -(by_variance * prior) * (prior * own.info * k);
      float d_prior = fmaf (d_gain, k, by_variance);
      d_variance.at[c] = d_prior * in.decay.at[c];
      float d_log_decay = 2 * d_variance.at[c] * before.at[c]
                          + choose (log_decay < least_kdn_log_decay, 0,
                                    given.log_decay.at[c]);
      d_log_decay *= own.exists;
      d_bias.at[c] += d_retention.at[c]
          = d_log_decay * in.log_decay_slope.at[c];
      d_omega.at[c] = d_prior * in.omega_slope.at[c];
      dk.at[c] = given.k.at[c] + d_gain * prior
                 + given.d_denominator * gain.at[c] + 2 * by_info;
      /* A log decay of minus infinity has no gradient.  */
      d_a_log += choose (d_log_decay != 0, d_log_decay * log_decay, 0);
      d_log_info += by_info * k;
    });
    d_log_scale += d_log_info;
    Base::template column<wide> (backward.retention)
        .write (token, Raw<wide>::of (d_retention));
    Base::template column<wide> (backward.omega)
        .write (token, Raw<wide>::of (d_omega));
    Base::template column<false> (backward.k)
        .write (token,
                Raw<false>::of (before_norm (dk, filtered.k, own.k_factor)));
    return given.d_denominator
           - Base::sum (d_log_info) * fast_reciprocal (own.r);
  }

  SMX_INLINE void
  prefetch (int first) const
  {
    Base::prefetch_batch (first);
    Base::template column<true> (backward.kappa).prefetch (first);
    Base::template column<false> (backward.delta_k).prefetch (first);
    Base::template column<false> (backward.delta_log_decay).prefetch (first);
    if (Base::has_channels ())
      prefetch_line (
          Base::own_entries (backward.variances, batches, first / batch_size));
  }

  SMX_INLINE void
  run_batch (int first)
  {
    auto batch = Base::read_batch (first);
    Channels variance
        = Base::read_entries (backward.variances, batches, first / batch_size);
    Raw<true> dkappa[batch_size];
    Raw<false> dk[batch_size], dlog_decay[batch_size];
    Base::template column<true> (backward.kappa).read (dkappa, first);
    Base::template column<false> (backward.delta_k).read (dk, first);
    Base::template column<false> (backward.delta_log_decay)
        .read (dlog_decay, first);
    uint2 denominators[batch_size];
    auto *kept = reinterpret_cast<uint2 *> (backward.denominators
                                            + Base::token_index (first));
    each_in_batch ([&] (int i) {
      denominators[i] = read_if (first + i < chunk.rows, kept + i);
    });
    if (first > 0)
      prefetch (first - batch_size);
    int own_token = first + own_lane % batch_size;
    float raw_r = Base::raw_r (own_token), dr = 0;

    Activated in[batch_size];
    Filtered filtered[batch_size];
    Channels before[batch_size];
    each_in_batch ([&] (int i) {
      Token token = tokens[first + i];
      before[i] = variance;
      in[i] = Base::activate (batch, i, token);
      filtered[i] = Base::filter (variance, batch.k[i], in[i], token);
    });
    each_in_batch ([&] (int from_end) {
      int i = batch_size - 1 - from_end;
      dr = choose (own_lane == i,
                   step_back (first + i, in[i], filtered[i], before[i],
                              { dkappa[i].value (), dk[i].value (),
                                dlog_decay[i].value (),
                                __uint_as_float (denominators[i].x),
                                __uint_as_float (denominators[i].y) }),
                   dr);
    });
    if (Base::writes_scalars (first))
      backward.r.template set<bf16> (Base::offset (backward.r, own_token),
                                     dr * softplus_slope (raw_r));
  }

  /* A spare chunk's are zero.  */
  SMX_INLINE void
  write_terms () const
  {
    float a_log = Base::sum (d_a_log), log_scale = Base::sum (d_log_scale);
    int own = scan.H.quotient (Base::index), head = Base::head;
    if (own >= scan.time.chunks)
      return;
    each_channel ([&] (int c) {
      if (int channel = Base::channel + c; channel < scan.K)
        backward.dt_bias.set (backward.dt_bias.at (own, head, channel),
                              d_bias.at[c]);
    });
    if (own_lane > 0)
      return;
    backward.a_log.set (backward.a_log.at (own, head), a_log);
    backward.log_info_scale.set (backward.log_info_scale.at (own, head),
                                 log_scale);
  }
};

#endif

template <int lanes, bool wide>
__global__ void
__launch_bounds__ (threads, 2)
    kalman_gradients (const __grid_constant__ Scan scan,
                      const __grid_constant__ Backward backward)
{
#if SMX_HAS_TILES
  ReverseWalker<lanes, wide> walker (scan, backward);
  walker.read_tokens (true);
#pragma unroll 1
  for (int left = (walker.longest + batch_size - 1) / batch_size; left > 0;
       left--)
    walker.run_batch ((left - 1) * batch_size);
  walker.write_terms ();
#endif
}

}

void
Plan::find_gradient_maps (const Backward &backward)
{
  walk_chunks (
      [] (auto lanes, auto wide) {
        return kalman_gradient_maps<lanes (), wide ()>;
      },
      backward);
}

void
Plan::find_gradients (const Backward &backward)
{
  walk_chunks ([] (auto lanes,
                   auto wide) { return kalman_gradients<lanes (), wide ()>; },
               backward);
}

}
