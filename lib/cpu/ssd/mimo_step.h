/* mimo_scan for one decoding step.  The token and the one before add 2M outer
   products to a head's state, which is one matrix product:

     state = decay state + values^T keys        o[m] = state q[m]

   The state is streamed once, as [P,N], LANES rows at a time.  Everything is
   read before it is written, so the states may be updated in place.  */

#ifndef SMX_CPU_SSD_MIMO_STEP_H
#define SMX_CPU_SSD_MIMO_STEP_H

#include "cpu/ssd/mamba3_step.h"
#include "cpu/ssd/mimo_forward.h"

struct mimo_stepper
{
  struct mamba3_stepper base;
  struct mimo_head head;
  struct tile q, keys;   /* [M,N] and [2M,N], in the caller's order */
  struct tile o, values; /* [M,P] and [2M,P] */
  struct tile band;      /* [LANES,N] */
};

/* TO = rotate (ROWS[m] + BIAS[m]).  */
static void
mimo_step_key (const struct mimo_stepper *own, real *to,
               const seqmix_tensor *rows, const seqmix_tensor *bias, int64_t s,
               int64_t h, int64_t m)
{
  const struct smx_sizes *sizes = &own->base.call->sizes;
  int64_t g = h / (sizes->H / sizes->G), N = sizes->N;
  struct smx_row row = of_input (row_of (rows, 3, s, 0, g), rows, m);
  struct smx_row shift = of_input (row_of (bias, 1, h, 0, 0), bias, m);
  real *pairs = own->base.k;
  for (int64_t n = 0; n < N; n += LANES)
    store (to + n, fetch (row, n, N) + fetch (shift, n, N));
  load_key (pairs, as_row (to), N, true);
  for (int64_t n = 0; n < 2 * sizes->R; n += LANES)
    store (pairs + n,
           rotated (load (pairs + n), own->base.rotations, 0, n, FORWARD));
  store_key (as_row (to), pairs, N, true);
}

/* Forms the keys and values, starts o with the skip, and exchanges last_k and
   last_x.  */
static void
mimo_step_inputs (const struct mimo_stepper *own, int64_t s, int64_t h,
                  real weight, real last_weight)
{
  const seqmix_mamba3_scan_args *args = own->base.call->args;
  int64_t M = own->head.M, P = own->head.P, N = own->base.call->sizes.N;
  int64_t slot = slot_of (own->base.call, s);
  for (int64_t m = 0; m < M; m++)
    {
      const seqmix_tensor *from = &args->last_k_in, *to = &args->last_k_out;
      mimo_step_key (own, at (own->q, m), &args->c, &args->c_bias, s, h, m);
      mimo_step_key (own, at (own->keys, m), &args->b, &args->b_bias, s, h, m);
      load_row (at (own->keys, M + m),
                of_input (state_row (from, 2, slot, h, 0), from, m), N);
      store_row (of_input (state_row (to, 2, slot, h, 0), to, m),
                 at (own->keys, m), N);
    }
  for (int64_t p = 0; p < P; p += LANES)
    {
      vec x = fetch (row_of (&args->x, 3, s, 0, h), p, P);
      vec last_x = fetch (state_row (&args->last_x_in, 2, slot, h, 0), p, P);
      vec skip = fetch (mamba_skip (&args->d, h), p, P);
      deposit (state_row (&args->last_x_out, 2, slot, h, 0), p, P, x);
      for (int64_t m = 0; m < M; m++)
        {
          vec up = load (at (own->head.x, m) + p);
          store (at (own->values, m) + p, weight * up * x);
          store (at (own->values, M + m) + p, last_weight * up * last_x);
          store (at (own->o, m) + p, skip * up * x);
        }
    }
}

/* Adds to o the products of q with the first COUNT rows of BAND, which are
   those of the state from P on.  */
OUTLINE void
mimo_step_read (const struct mimo_stepper *own, struct tile band, int64_t p,
                int64_t count)
{
  for (int64_t m = 0; m < own->head.M; m++)
    {
      vec sums[LANE_COUNT];
      UNROLL
      for (int i = 0; i < LANES; i++)
        sums[i] = splat (0);
      for (int64_t n = 0; n < own->q.pitch; n += LANES)
        {
          vec q = load (at (own->q, m) + n);
          UNROLL
          for (int i = 0; i < LANES; i++)
            sums[i] += q * load (at (band, i) + n);
        }
      add_to (at (own->o, m) + p,
              only (first_lanes (count), sum_lanes_of_each (sums)));
    }
}

static void
mimo_step_state (const struct mimo_stepper *own, int64_t s, int64_t h,
                 real decay)
{
  const seqmix_mamba3_scan_args *args = own->base.call->args;
  int64_t P = own->head.P, N = own->base.call->sizes.N;
  int64_t slot = slot_of (own->base.call, s);
  struct grid from = state_grid (&args->state_in, 2, 3, slot, h, 0);
  struct grid to = state_grid (&args->state_out, 2, 3, slot, h, 0);
  bool is_tile = is_plain (from.row) && is_plain (to.row)
                 && from.pitch == to.pitch && N % LANES == 0;
  for (int64_t p = 0; p < P; p += LANES)
    {
      int64_t count = smx_min (LANES, P - p);
      struct grid before = { row_in (from, p), from.pitch };
      struct grid after = { row_in (to, p), to.pitch };
      struct product update
          = { .rows = count,
              .columns = N,
              .depth = 2 * own->head.M,
              .a = { own->values.data + p, own->values.pitch },
              .a_transposed = true,
              .b = own->keys,
              .c = { (real *)after.row.data, after.pitch },
              .base = (real *)before.row.data,
              .scale = &decay };
      bool staged = !is_tile || count < LANES;
      if (staged)
        {
          clear_tile (own->band, LANES);
          load_tile (own->band, before, count, N);
          update.c = own->band;
          update.base = own->band.data;
        }
      multiply (&update);
      if (staged)
        store_tile (after, own->band, count, N);
      mimo_step_read (own, update.c, p, count);
    }
}

static void
mimo_step_heads (const struct mimo_stepper *own, struct step_heads heads)
{
  const seqmix_mamba3_scan_args *args = own->base.call->args;
  struct mamba3_step_weights weights = mamba3_step_weights (args, heads);
  for (int64_t h = heads.first, i = 0, s = heads.s; h < heads.end; h++, i++)
    {
      if (i == 0 || !mamba3_shares_angle (args))
        mamba3_step_tangents (&own->base, s, h);
      mamba3_step_phase (&own->base, s, h, weights.delta[i]);
      mimo_load_head (&own->head, h, true);
      mimo_step_inputs (own, s, h, weights.own[i], weights.last[i]);
      mimo_step_state (own, s, h, weights.decay[i]);
      mimo_output (&own->head, own->o, row_of (&args->z, 3, s, 0, h),
                   row_of (&args->y, 3, s, 0, h));
    }
}

static void
mimo_step_task (const void *data, int64_t first, int64_t end,
                struct smx_scratch *scratch)
{
  const struct smx_call *call = data;
  const struct smx_sizes *sizes = &call->sizes;
  struct mimo_stepper own = { .base.call = call };
  own.base.rotations = take_rotations (scratch, 1, sizes->R);
  own.base.k = take_reals (scratch, sizes->N);
  own.base.tangents = take_reals (scratch, sizes->R);
  own.head = mimo_take_head (call, scratch);
  own.q = take_tile (scratch, sizes->M, sizes->N);
  own.keys = take_tile (scratch, 2 * sizes->M, sizes->N);
  own.o = take_tile (scratch, sizes->M, sizes->P);
  own.values = take_tile (scratch, 2 * sizes->M, sizes->P);
  own.band = take_tile (scratch, LANES, sizes->N);
  for (int64_t item = first; item < end; item++)
    mimo_step_heads (&own, step_heads_at (sizes, item));
}

#endif
