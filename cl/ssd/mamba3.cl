/* What Mamba-3 adds to SSD: the weights of its trapezoidal rule, and the
   phases of its rotation.  With m = (1 - lambda) Delta,

     e_t = lambda_t Delta_t      w_t = e_t + m_(t+1)

   where a sequence's last token has no second term, and m_0 last_x (x) last_k
   joins the state before its first.  The SSD kernels rotate q and k by the
   whole phase, so states need no rotation.  A work-item owns a token or, for
   the phases, one rotated pair.  */

#include "cl/common/quick_math.h"
#include "cl/ssd/chunk.h"
#include "cl/ssd/mamba3_discretize.h"
#include "cl/ssd/phase_steps.h"

/* A chunk of rows, as tokens.  */
FUNCTION struct chunk
find_tokens (struct smx_ssd_shape shape, GLOBAL const int64_t *table,
             int64_t index)
{
  struct chunk chunk = find_chunk (shape.chunks, table, index);
  chunk.start >>= shape.row_bits;
  chunk.length >>= shape.row_bits;
  return chunk;
}

struct rate_data
{
  GLOBAL const void *dt, *a, *trap;
  GLOBAL const real *dt_bias;
};

/* One token of one head.  Neighbours own neighbouring tokens.  */
struct token
{
  int64_t sequence, batch, t, head;
  bool exists, first, last; /* the last two in its sequence */
};

FUNCTION struct token
find_token (struct smx_mamba3_weight_params p, GLOBAL const int64_t *table,
            int64_t number)
{
  int64_t head = number, t = peel (&head, p.longest);
  int64_t index = peel (&head, p.shape.chunks.count);
  struct chunk chunk = find_tokens (p.shape, table, index);
  struct token token = { chunk.sequence,
                         chunk.batch,
                         chunk.start + t,
                         head,
                         head < p.shape.H && t < chunk.length,
                         chunk.first && t == 0,
                         chunk.last && t == chunk.length - 1 };
  return token;
}

FUNCTION real
load_token (GLOBAL const void *data, struct smx_view view, struct token at)
{
  return load_either (data, view.dtype, AT3 (view, at.batch, at.t, at.head));
}

FUNCTION void
store_token (GLOBAL void *data, struct smx_view view, struct token at,
             real value)
{
  if (view.dtype)
    store_either (data, view.dtype, AT3 (view, at.batch, at.t, at.head),
                  value);
}

/* dt + dt_bias.  */
FUNCTION struct twofold
raw_step (struct smx_mamba3_weight_params p, struct rate_data data,
          struct token at)
{
  real bias = p.dt_bias.dtype ? data.dt_bias[AT1 (p.dt_bias, at.head)] : 0;
  return exact_sum (load_token (data.dt, p.rates.dt, at), bias);
}

FUNCTION struct rates
rates_at (struct smx_mamba3_weight_params p, struct rate_data data,
          struct token at)
{
  return find_rates (p.activation, raw_step (p, data, at).high,
                     load_token (data.a, p.rates.a, at),
                     load_token (data.trap, p.rates.trap, at));
}

/* Writes SSD's weights, and the STEPS.  A work-item owns a token.  */
KERNEL (mamba3_weights)
(GLOBAL const int64_t *table, GLOBAL const void *dt, GLOBAL const void *a,
 GLOBAL const void *trap, GLOBAL const real *dt_bias, GLOBAL real *weights,
 GLOBAL real *steps, struct smx_mamba3_weight_params p)
{
  struct token at = find_token (p, table, GLOBAL_ID), next = at;
  if (!at.exists)
    return;
  struct rate_data data = { dt, a, trap, dt_bias };
  next.t += !at.last;
  struct rates rates = rates_at (p, data, at),
               later = rates_at (p, data, next);
  real own = rates.lambda * rates.delta;
  int64_t field = p.shape.weights.stride[3];
  weights
      += AT3 (p.shape.weights, at.batch, at.t << p.shape.row_bits, at.head);
  for (int row = 0; row <= row_mask_of (p.shape); row++)
    {
      weights[SMX_LOG_DECAY * field + row] = row ? 0 : rates.log_decay;
      weights[SMX_PAST_WEIGHT * field + row]
          = at.last ? own : own + later.rest * later.delta;
      weights[SMX_OWN_WEIGHT * field + row] = own;
    }
  struct twofold delta = raw_step (p, data, at);
  if (!p.activation.activated)
    delta = twofold_softplus (delta);
  steps += AT3 (p.steps, at.batch, at.t, at.head);
  steps[SMX_DELTA_HIGH * p.steps.stride[3]] = delta.high;
  steps[SMX_DELTA_LOW * p.steps.stride[3]] = delta.low;
  steps[SMX_EARLIER_WEIGHT * p.steps.stride[3]] = rates.rest * rates.delta;
}

/* Takes this lane's share of the token's PHASE_GRADS to its ANGLE_TERMS, which
   may replace them, and returns what they give to the gradient of Delta.  */
FUNCTION real
split_phase_grads (struct smx_mamba3_weight_params p, struct token at,
                   real delta, GLOBAL const void *angle,
                   GLOBAL const real *phase_grads, GLOBAL real *angle_terms,
                   GLOBAL const real *final_phase_grads)
{
  int R = (int)p.shape.R;
  phase_grads
      += AT3 (p.phase_grads, at.batch, at.t << p.shape.row_bits, at.head);
  angle_terms += AT3 (p.angle_terms, at.batch, at.t, at.head);
  int64_t angles = AT3 (p.angle, at.batch, at.t, at.head);
  real sum = 0;
  /* Four at a time, since a load cannot pass the store before it.  */
  for (int first = LOCAL_ID % SMX_PAIR_LANES; first < R;
       first += 4 * SMX_PAIR_LANES)
    {
      real grads[4], thetas[4];
      UNROLL_ON_GPU
      for (int i = 0; i < 4; i++)
        {
          int r = first + i * SMX_PAIR_LANES;
          r = r < R ? r : first;
          grads[i] = phase_grads[r];
          if (p.final_phase_grads.dtype)
            grads[i] += final_phase_grads[AT3 (p.final_phase_grads,
                                               at.sequence, at.head, r)];
          thetas[i] = load_either (angle, p.angle.dtype,
                                   angles + r * p.angle.stride[3]);
        }
      UNROLL_ON_GPU
      for (int i = 0, r = first; i < 4; i++, r += SMX_PAIR_LANES)
        if (r < R)
          {
            real grad = grads[i] * (TWO_PI_HIGH / 2);
            /* 1 - tanh^2 would cancel.  */
            real small = quick_exp (-2 * fabs (thetas[i]));
            real inverse = quick_inverse (1 + small);
            angle_terms[r] = grad * delta * (4 * small * inverse * inverse);
            sum += grad
                   * (IS_16_BIT ? copysign ((1 - small) * inverse, thetas[i])
                                : tanh (thetas[i]));
          }
    }
  return sum;
}

/* The same backward, and the phase's steps too.  The log decay's gradient, in
   GRADS, is replaced with the token's term of that of dt_bias.  A work-item
   owns a token, but SMX_PAIR_LANES of them share its pairs, to read those side
   by side.  */
KERNEL_OF_SIZE (mamba3_weight_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const void *dt, GLOBAL const void *a,
 GLOBAL const void *trap, GLOBAL const real *dt_bias, GLOBAL const void *angle,
 GLOBAL real *grads, GLOBAL const real *phase_grads,
 GLOBAL const real *final_phase_grads, GLOBAL const real *first_weight_grads,
 GLOBAL void *dt_grad, GLOBAL void *a_grad, GLOBAL void *trap_grad,
 GLOBAL real *angle_terms, struct smx_mamba3_weight_params p)
{
  LOCAL_ARRAY struct token tokens[THREADS];
  LOCAL_ARRAY real deltas[THREADS], through_phase[THREADS][SMX_PAIR_LANES + 1];
  struct token at = find_token (p, table, GLOBAL_ID);
  struct rate_data data = { dt, a, trap, dt_bias };
  struct rates rates = { 0 };
  if (at.exists)
    rates = rates_at (p, data, at);
  tokens[LOCAL_ID] = at;
  deltas[LOCAL_ID] = rates.delta;
  BARRIER ();
  for (int i = LOCAL_ID / SMX_PAIR_LANES; i < THREADS;
       i += THREADS / SMX_PAIR_LANES)
    if (tokens[i].exists)
      through_phase[i][LOCAL_ID % SMX_PAIR_LANES]
          = split_phase_grads (p, tokens[i], deltas[i], angle, phase_grads,
                               angle_terms, final_phase_grads);
  BARRIER ();
  if (!at.exists)
    return;
  int64_t field = p.weight_grads.stride[3];
  grads += AT3 (p.weight_grads, at.batch, at.t << p.shape.row_bits, at.head);
  real decay_grad = grads[SMX_LOG_DECAY * field];
  real own_grad
      = grads[SMX_OWN_WEIGHT * field] + grads[SMX_PAST_WEIGHT * field];
  real earlier_grad = at.first ? 0 : grads[SMX_PAST_WEIGHT * field - 1];
  for (int row = 1; row <= row_mask_of (p.shape); row++)
    {
      own_grad += grads[SMX_OWN_WEIGHT * field + row]
                  + grads[SMX_PAST_WEIGHT * field + row];
      if (!at.first)
        earlier_grad += grads[SMX_PAST_WEIGHT * field - 1 - row];
      grads[SMX_LOG_DECAY * field + row] = 0;
    }
  if (at.first && p.first_weight_grads.dtype)
    earlier_grad
        = first_weight_grads[AT2 (p.first_weight_grads, at.sequence, at.head)];

  real delta_grad = rates.lambda * own_grad + rates.rest * earlier_grad
                    + rates.decay_slope * decay_grad;
  for (int lane = 0; lane < SMX_PAIR_LANES; lane++)
    delta_grad += through_phase[LOCAL_ID][lane];
  grads[SMX_LOG_DECAY * field] = delta_grad * rates.delta_slope;
  store_token (dt_grad, p.rate_grads.dt, at, delta_grad * rates.delta_slope);
  store_token (a_grad, p.rate_grads.a, at, decay_grad * rates.a_slope);
  store_token (trap_grad, p.rate_grads.trap, at,
               (own_grad - earlier_grad) * rates.delta * rates.lambda
                   * rates.rest);
}

/* A phase is in turns, and wraps at every addition.  Its low word sums the
   rounding errors.  */
FUNCTION struct twofold
phase_plus (struct twofold phase, real step)
{
  struct twofold sum = exact_sum (phase.high, step);
  return twofold_of (wrapped (sum.high), phase.low + sum.low);
}

/* tanh (angle), dense and in two words.  A work-item owns one.  */
KERNEL (mamba3_tangents)
(GLOBAL const void *angle, GLOBAL real *tangents,
 struct smx_mamba3_tangent_params p)
{
  int64_t batch = GLOBAL_ID, r = peel (&batch, p.R);
  int64_t head = peel (&batch, p.heads), t = peel (&batch, p.T);
  if (GLOBAL_ID >= p.count)
    return;
  struct twofold tangent = twofold_tanh (
      load_either (angle, p.angle.dtype, AT4 (p.angle, batch, t, head, r)));
  tangents[p.tangents + 2 * GLOBAL_ID] = tangent.high;
  tangents[p.tangents + 2 * GLOBAL_ID + 1] = tangent.low;
}

/* The tokens whose loads are under way at once.  */
#define PHASE_RUN 8

FUNCTION struct twofold
tangent_at (GLOBAL const real *words)
{
#if TYPE == SMX_F64
  return twofold_of (words[0], words[1]);
#else
  typedef float2 real2;
  real2 both = *(GLOBAL const real2 *)words;
  return twofold_of (both.x, both.y);
#endif
}

/* Returns the new phase, rounded.  */
FUNCTION real
advance_phase (struct twofold *phase, struct twofold tangent,
               struct twofold delta)
{
  struct twofold step
      = twofold_times (tangent, twofold_scaled (delta, REAL (0.5)));
  *phase = phase_plus (*phase, wrapped (step.high));
  phase->low += wrapped (step.low);
  return phase->high + phase->low;
}

/* The running sum of a chunk's phase steps.  Without STARTS, it writes the
   whole sum to CHUNK_PHASES; with them, every token's phase.  A work-item owns
   one pair of one head's chunk.  */
KERNEL (mamba3_phases)
(GLOBAL const int64_t *table, GLOBAL const real *RESTRICT tangents,
 GLOBAL const real *RESTRICT steps, GLOBAL const real *starts,
 GLOBAL real *chunk_phases, GLOBAL real *RESTRICT phases,
 struct smx_mamba3_phase_params p)
{
  int64_t index = GLOBAL_ID;
  int64_t r = peel (&index, p.shape.R), head = peel (&index, p.shape.H);
  if (index >= p.shape.chunks.count)
    return;
  struct chunk chunk = find_tokens (p.shape, table, index);
  struct twofold phase
      = { p.starts.dtype ? starts[AT3 (p.starts, index, head, r)] : 0, 0 };
  int64_t first = AT4 (p.shape.phases, chunk.batch, 0, head, r);
  int64_t stride = p.shape.phases.stride[1] << p.shape.row_bits;
  tangents += AT4 (p.tangents, chunk.batch, chunk.start, head, r);
  steps += AT3 (p.steps, chunk.batch, chunk.start, head);
  GLOBAL const real *highs = steps + SMX_DELTA_HIGH * p.steps.stride[3];
  GLOBAL const real *lows = steps + SMX_DELTA_LOW * p.steps.stride[3];
  GLOBAL real *to = phases + first + chunk.start * stride;
  int t = 0;
  /* The steps' tokens are contiguous.  */
  for (; t + PHASE_RUN <= chunk.length; t += PHASE_RUN)
    {
      struct twofold angles[PHASE_RUN], deltas[PHASE_RUN];
      UNROLL_ON_GPU
      for (int i = 0; i < PHASE_RUN; i++, tangents += p.tangents.stride[1])
        {
          angles[i] = tangent_at (tangents);
          deltas[i] = twofold_of (highs[t + i], lows[t + i]);
        }
      real results[PHASE_RUN];
      UNROLL_ON_GPU
      for (int i = 0; i < PHASE_RUN; i++)
        results[i] = advance_phase (&phase, angles[i], deltas[i]);
      if (p.starts.dtype)
        {
          UNROLL_ON_GPU
          for (int i = 0; i < PHASE_RUN; i++, to += stride)
            *to = results[i];
        }
    }
  for (; t < chunk.length; t++, tangents += p.tangents.stride[1], to += stride)
    {
      real result = advance_phase (&phase, tangent_at (tangents),
                                   twofold_of (highs[t], lows[t]));
      if (p.starts.dtype)
        *to = result;
    }
  /* Apart, so that the loop above can have many tokens' loads under way.  */
  for (int row = 1; p.starts.dtype && row <= row_mask_of (p.shape); row++)
    for (int64_t u = chunk.start; u < chunk.start + chunk.length; u++)
      phases[first + u * stride + row * p.shape.phases.stride[1]]
          = phases[first + u * stride];
  if (p.starts.dtype)
    return;
  chunk_phases[AT4 (p.chunk_phases, index, head, r, 0)] = phase.high;
  chunk_phases[AT4 (p.chunk_phases, index, head, r, 1)] = phase.low;
}

/* The phase at which each chunk STARTS, from the CHUNK_PHASES of those before
   it.  A work-item owns one pair of one head, for a whole sequence.  */
KERNEL (mamba3_phase_pass)
(GLOBAL const int64_t *table, GLOBAL const real *phase_in,
 GLOBAL const real *RESTRICT chunk_phases, GLOBAL real *RESTRICT starts,
 struct smx_mamba3_phase_params p)
{
  int64_t s = GLOBAL_ID;
  int64_t r = peel (&s, p.shape.R), head = peel (&s, p.shape.H);
  if (s >= p.shape.chunks.sequences)
    return;
  struct sequence sequence = find_sequence (p.shape.chunks, table, s);
  int64_t first = sequence.first_boundary + s;
  int64_t last = first + (sequence.length - 1) / TILE;
  struct twofold phase = {
    p.phase_in.dtype ? turns_of (phase_in[AT3 (p.phase_in, s, head, r)]) : 0, 0
  };
  starts[AT3 (p.starts, first, head, r)] = phase.high;
  for (int64_t index = first; index < last; index++)
    {
      int64_t sum = AT3 (p.chunk_phases, index, head, r);
      phase = phase_plus (phase, chunk_phases[sum]);
      phase = exact_sum (phase.high, phase.low + chunk_phases[sum + 1]);
      starts[AT3 (p.starts, index + 1, head, r)] = phase.high + phase.low;
    }
}

#include "cl/ssd/mamba3_states.h"
