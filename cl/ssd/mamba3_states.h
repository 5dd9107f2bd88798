/* Mamba-3 at the ends of a sequence: between the API's four states (state,
   phase, last_k, last_x) and the one of SSD.  A work-group owns one head of
   one sequence, and an empty sequence passes each state through.  last_k and
   last_x have a last axis for a token's rows.  */

#ifndef SMX_CL_SSD_MAMBA3_STATES_H
#define SMX_CL_SSD_MAMBA3_STATES_H

#include "cl/ssd/chunk.h"
#include "cl/ssd/mamba3_discretize.h"

struct end
{
  int64_t s, head;
  struct sequence sequence;
  int row_bits, rows; /* of a token */
  int row;            /* the one that load_end and store_end reach */
};

FUNCTION struct end
own_end (struct smx_ssd_shape shape, GLOBAL const int64_t *table)
{
  struct end at;
  int64_t rest = GROUP_ID;
  at.head = peel (&rest, shape.H);
  at.s = rest;
  at.sequence = find_sequence (shape.chunks, table, rest);
  at.row_bits = (int)shape.row_bits;
  at.rows = 1 << at.row_bits;
  at.row = 0;
  return at;
}

/* Entry I of the head's row of a tensor [S,H,...]?.  */

FUNCTION real
load_end (GLOBAL const real *data, struct smx_view view, struct end at, int i)
{
  return view.dtype ? data[AT4 (view, at.s, at.head, i, at.row)] : 0;
}

FUNCTION void
store_end (GLOBAL real *data, struct smx_view view, struct end at, int i,
           real value)
{
  if (view.dtype)
    data[AT4 (view, at.s, at.head, i, at.row)] = value;
}

FUNCTION void
pass_through (GLOBAL real *to, struct smx_view to_view,
              GLOBAL const real *from, struct smx_view from_view,
              struct end at, int64_t count, int rows)
{
  for (at.row = 0; at.row < rows; at.row++)
    for (int i = LOCAL_ID; i < count; i += THREADS)
      store_end (to, to_view, at, i, load_end (from, from_view, at, i));
}

/* m of the first token, which exists.  */
FUNCTION real
first_weight (GLOBAL const real *steps, struct smx_view view, struct end at)
{
  return steps[AT4 (view, at.sequence.batch, at.sequence.start >> at.row_bits,
                    at.head, SMX_EARLIER_WEIGHT)];
}

/* The last token, which exists, as a chunk.  */
FUNCTION struct chunk
last_token (struct end at)
{
  struct chunk chunk = { at.s,
                         at.sequence.batch,
                         at.sequence.start + at.sequence.length - at.rows,
                         0,
                         at.rows,
                         false,
                         true,
                         false };
  return chunk;
}

/* first = state + m_0 last_x (x) last_k.  */
KERNEL_OF_SIZE (mamba3_initial, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *steps,
 GLOBAL const real *RESTRICT last_k, GLOBAL const real *RESTRICT last_x,
 GLOBAL real *RESTRICT first, GLOBAL const real *RESTRICT state,
 struct smx_mamba3_initial_params p)
{
  struct end at = own_end (p.shape, table);
  real m = at.sequence.length ? first_weight (steps, p.steps, at) : 0;
  for (int n = LOCAL_ID; n < p.shape.N; n += THREADS)
    for (int row = 0; row < p.shape.P; row++)
      {
        real sum = p.in.state.dtype
                       ? state[AT4 (p.in.state, at.s, at.head, row, n)]
                       : 0;
        for (at.row = 0; at.sequence.length && at.row < at.rows; at.row++)
          sum += m * load_end (last_k, p.in.last_k, at, n)
                 * load_end (last_x, p.in.last_x, at, row);
        first[AT4 (p.first, at.s, at.head, row, n)] = sum;
      }
}

/* From the gradient of FIRST, those of last_k, last_x and m_0.  */
KERNEL_OF_SIZE (mamba3_initial_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const real *steps,
 GLOBAL const real *last_k, GLOBAL const real *last_x,
 GLOBAL const real *first, GLOBAL real *k_grad, GLOBAL real *x_grad,
 GLOBAL const real *k_out_grad, GLOBAL const real *x_out_grad,
 GLOBAL real *weight_grads, struct smx_mamba3_initial_params p)
{
  LOCAL_ARRAY real parts[THREADS];
  struct end at = own_end (p.shape, table);
  real weight_grad = 0;
  if (at.sequence.length == 0)
    {
      pass_through (k_grad, p.in_grads.last_k, k_out_grad, p.out_grads.last_k,
                    at, p.shape.N, at.rows);
      pass_through (x_grad, p.in_grads.last_x, x_out_grad, p.out_grads.last_x,
                    at, p.shape.P, at.rows);
    }
  for (; at.sequence.length && at.row < at.rows; at.row++)
    {
      real m = first_weight (steps, p.steps, at);
      for (int n = LOCAL_ID; n < p.shape.N; n += THREADS)
        {
          real sum = 0;
          for (int row = 0; row < p.shape.P; row++)
            sum += first[AT4 (p.first, at.s, at.head, row, n)]
                   * load_end (last_x, p.in.last_x, at, row);
          store_end (k_grad, p.in_grads.last_k, at, n, m * sum);
          weight_grad += sum * load_end (last_k, p.in.last_k, at, n);
        }
      for (int row = LOCAL_ID; row < p.shape.P; row += THREADS)
        {
          real sum = 0;
          for (int n = 0; n < p.shape.N; n++)
            sum += first[AT4 (p.first, at.s, at.head, row, n)]
                   * load_end (last_k, p.in.last_k, at, n);
          store_end (x_grad, p.in_grads.last_x, at, row, m * sum);
        }
    }
  weight_grad = group_sum (weight_grad, parts);
  if (LOCAL_ID == 0)
    weight_grads[AT2 (p.first_weight_grads, at.s, at.head)] = weight_grad;
}

/* Writes the last token's phase, k and x.  */
KERNEL_OF_SIZE (mamba3_final, THREADS)
(GLOBAL const int64_t *table, GLOBAL const void *b, GLOBAL const real *b_bias,
 GLOBAL const real *phases, GLOBAL const element *x,
 GLOBAL const real *phase_in, GLOBAL const real *k_in, GLOBAL const real *x_in,
 GLOBAL real *phase_out, GLOBAL real *k_out, GLOBAL real *x_out,
 struct smx_mamba3_final_params p)
{
  struct end at = own_end (p.shape, table);
  if (at.sequence.length == 0)
    {
      pass_through (phase_out, p.out.phase, phase_in, p.in.phase, at,
                    p.shape.R, 1);
      pass_through (k_out, p.out.last_k, k_in, p.in.last_k, at, p.shape.N,
                    at.rows);
      pass_through (x_out, p.out.last_x, x_in, p.in.last_x, at, p.shape.P, 1);
      return;
    }
  struct chunk last = last_token (at);
  struct key_data data = { b, b_bias, phases };
  struct matrix k = rotated_rows (data, p.k, p.shape, last, at.head, 0);
  for (int row = LOCAL_ID; row < p.shape.P; row += THREADS)
    store_end (x_out, p.out.last_x, at, row,
               load (x, AT4 (p.x, last.batch, last.start, at.head, row)));
  for (; at.row < at.rows; at.row++)
    for (int n = 2 * LOCAL_ID; n < p.shape.N; n += 2 * THREADS)
      {
        struct pair key = rotated_pair (k, at.row, n);
        store_end (k_out, p.out.last_k, at, n, key.x);
        if (n + 1 < p.shape.N)
          store_end (k_out, p.out.last_k, at, n + 1, key.y);
        if (has_phase (k, n) && at.row == 0)
          store_end (phase_out, p.out.phase, at, n / 2,
                     radians_of (phase_at (k, 0, n)));
      }
}

/* What the final states give to the gradient of every step of the phase:

     cross (state, its gradient) + cross (last_k, its gradient) + that of phase

   The incoming phase is added wherever the first token's step is, and so has
   the same gradient.  */
KERNEL_OF_SIZE (mamba3_final_grads, THREADS)
(GLOBAL const int64_t *table, GLOBAL const void *b, GLOBAL const real *b_bias,
 GLOBAL const real *phases, GLOBAL const real *final,
 GLOBAL const real *state_grad, GLOBAL const real *phase_grad,
 GLOBAL const real *k_grad, GLOBAL const real *phase_grads,
 GLOBAL real *final_phase_grads, GLOBAL real *phase_in_grad,
 struct smx_mamba3_final_params p)
{
  struct end at = own_end (p.shape, table);
  if (at.sequence.length == 0)
    {
      pass_through (phase_in_grad, p.in.phase, phase_grad, p.out.phase, at,
                    p.shape.R, 1);
      return;
    }
  struct chunk last = last_token (at);
  struct key_data data = { b, b_bias, phases };
  struct matrix k = rotated_rows (data, p.k, p.shape, last, at.head, 0);
  for (int r = LOCAL_ID; r < p.shape.R; r += THREADS)
    {
      real sum
          = load_end (phase_grad, p.out.phase, at, r)
            + cross_of_rows (
                edge_matrix (final, p.final, p.shape, at.s, at.head),
                edge_matrix (state_grad, p.out.state, p.shape, at.s, at.head),
                2 * r);
      for (int row = 0; p.out.last_k.dtype && row < at.rows; row++)
        sum += cross_of (
            rotated_pair (k, row, 2 * r),
            pair_at (last_row (k_grad, p.out.last_k, last, at.head, p.shape.N),
                     row, 2 * r, true));
      store_end (final_phase_grads, p.final_phase_grads, at, r, sum);
      sum += phase_grads[AT4 (p.phase_grads, last.batch, at.sequence.start,
                              at.head, r)];
      store_end (phase_in_grad, p.in.phase, at, r, sum);
    }
}

#endif
