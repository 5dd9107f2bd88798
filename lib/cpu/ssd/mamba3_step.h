/* mamba3_scan for one decoding step.  A head's small states are read before
   they are written, so they too may be updated in place.  */

#ifndef SMX_CPU_SSD_MAMBA3_STEP_H
#define SMX_CPU_SSD_MAMBA3_STEP_H

#include "cpu/ssd/mamba3_chunk.h"
#include "cpu/ssd/mamba_step.h"

struct mamba3_stepper
{
  const struct smx_call *call;
  int64_t group_heads;
  struct rotations rotations;
  real *q, *k, *last_k, *last_x, *tangents;
};

INLINE void
mamba3_step_tangents (const struct mamba3_stepper *own, int64_t s, int64_t h)
{
  const seqmix_mamba3_scan_args *args = own->call->args;
  struct smx_row angle = mamba3_angle_rows (&args->angle, s, 0, h).row;
  for (int64_t r = 0, R = own->rotations.R; r < R; r += LANES)
    store (own->tangents + r, hyperbolic_tangent (fetch (angle, r, R)));
}

INLINE void
mamba3_step_phase (const struct mamba3_stepper *own, int64_t s, int64_t h,
                   real delta)
{
  const seqmix_mamba3_scan_args *args = own->call->args;
  int64_t slot = slot_of (own->call, s);
  struct smx_row from = state_row (&args->phase_in, 2, slot, h, 0);
  struct smx_row to = state_row (&args->phase_out, 2, slot, h, 0);
  for (int64_t r = 0, R = own->rotations.R; r < R; r += LANES)
    {
      vec step = wrapped (load (own->tangents + r) * (delta / 2));
      vec phase = phase_after (fetch (from, r, R), step);
      deposit (to, r, R, phase);
      set_rotations (own->rotations, 0, r, phase * (real)(1 / TWO_PI));
    }
}

INLINE void
mamba3_step_key (const struct mamba3_stepper *own, real *to,
                 struct smx_row from, struct smx_row bias)
{
  for (int64_t n = 0, N = own->call->sizes.N; n < N; n += LANES)
    store (to + n, rotated (fetch (from, n, N) + fetch (bias, n, N),
                            own->rotations, 0, n, FORWARD));
}

/* Forms the head's keys, and exchanges its last_k and last_x.  */
static void
mamba3_step_inputs (const struct mamba3_stepper *own, int64_t s, int64_t h,
                    int64_t g, real last_weight)
{
  const seqmix_mamba3_scan_args *args = own->call->args;
  const struct smx_sizes *sizes = &own->call->sizes;
  int64_t P = sizes->P, slot = slot_of (own->call, s);
  mamba3_step_key (own, own->q, row_of (&args->c, 3, s, 0, g),
                   row_of (&args->c_bias, 1, h, 0, 0));
  mamba3_step_key (own, own->k, row_of (&args->b, 3, s, 0, g),
                   row_of (&args->b_bias, 1, h, 0, 0));
  load_row (own->last_k, state_row (&args->last_k_in, 2, slot, h, 0),
            sizes->N);
  store_row (state_row (&args->last_k_out, 2, slot, h, 0), own->k, sizes->N);
  struct smx_row last_x = state_row (&args->last_x_in, 2, slot, h, 0);
  struct smx_row next_x = state_row (&args->last_x_out, 2, slot, h, 0);
  struct smx_row x = row_of (&args->x, 3, s, 0, h);
  for (int64_t p = 0; p < P; p += LANES)
    {
      store (own->last_x + p, last_weight * fetch (last_x, p, P));
      deposit (next_x, p, P, fetch (x, p, P));
    }
}

/* Of a few heads, each in a lane.  */
struct mamba3_step_weights
{
  vec delta, decay, own, last; /* the last two: of x and of last_x */
};

INLINE struct mamba3_step_weights
mamba3_step_weights (const seqmix_mamba3_scan_args *args,
                     struct step_heads heads)
{
  struct trapezoid token = mamba3_trapezoid (
      args,
      step_tokens (&args->dt, heads) + step_parameters (&args->dt_bias, heads),
      step_tokens (&args->trap, heads));
  vec decay = exponential (
      mamba3_log_decay (args, step_tokens (&args->a, heads), token.delta));
  return (struct mamba3_step_weights){ token.delta, decay,
                                       token.lambda * token.delta,
                                       decay * token.rest * token.delta };
}

static void
mamba3_step_heads (const struct mamba3_stepper *own, struct step_heads heads)
{
  const seqmix_mamba3_scan_args *args = own->call->args;
  const struct mamba_tensors tensors = MAMBA_TENSORS (args);
  step_prefetch (&tensors, heads);
  struct mamba3_step_weights weights = mamba3_step_weights (args, heads);
  struct ssd_step step = {
    .N = own->call->sizes.N, .q = own->q, .k = own->k, .last_k = own->last_k
  };
  int64_t g = heads.first / own->group_heads;
  for (int64_t h = heads.first, i = 0; h < heads.end; h++, i++)
    {
      g += h == (g + 1) * own->group_heads;
      if (i == 0 || !mamba3_shares_angle (args))
        mamba3_step_tangents (own, heads.s, h);
      mamba3_step_phase (own, heads.s, h, weights.delta[i]);
      mamba3_step_inputs (own, heads.s, h, g, weights.last[i]);
      step.decay = weights.decay[i];
      mamba_step_head (own->call, &tensors, &step, heads.s, h, weights.own[i],
                       own->last_x);
    }
}

static void
mamba3_step_task (const void *data, int64_t first, int64_t end,
                  struct smx_scratch *scratch)
{
  const struct smx_call *call = data;
  const struct smx_sizes *sizes = &call->sizes;
  struct mamba3_stepper own
      = { .call = call,
          .group_heads = sizes->H / sizes->G,
          .rotations = take_rotations (scratch, 1, sizes->R) };
  own.q = take_reals (scratch, sizes->N);
  own.k = take_reals (scratch, sizes->N);
  own.last_k = take_reals (scratch, sizes->N);
  own.tangents = take_reals (scratch, sizes->R);
  own.last_x = take_reals (scratch, sizes->P);
  for (int64_t item = first; item < end; item++)
    mamba3_step_heads (&own, step_heads_at (sizes, item));
}

#endif
