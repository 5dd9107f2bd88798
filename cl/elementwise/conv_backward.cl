/* Causal depthwise convolution, backward.  With slope[t] = dy[t] f' (sum[t]),
   and the history taken as the inputs before the first,

     dx[t] = sum over j of weight[j] slope[t+(W-1)-j]
     dweight[j] = sum over t of slope[t] x[t-(W-1)+j]
     dbias = sum over t of slope[t]

   A work-item owns four channels of a block, which is every BLOCKS-th chunk,
   and writes the block's terms of the last two.  */

#define VARIANTS 2

#include "cl/elementwise/conv.h"

FUNCTION struct vec4
slope_of (struct smx_conv_params p, struct vec4 grad, struct vec4 sum)
{
  if (p.silu)
    {
      UNROLL
      for (int i = 0; i < 4; i++)
        {
          real s = quick_sigmoid (sum.at[i]);
          grad.at[i] *= s * (1 + sum.at[i] * (1 - s));
        }
    }
  return grad;
}

struct input_grads
{
  GLOBAL element *x;
  GLOBAL real *history;
  GLOBAL const real *history_out;
};

/* Adds what comes through history_out, and stores the sum.  */
FUNCTION void
store_input_grad (struct input_grads grads, struct smx_conv_params p,
                  struct place at, int64_t position, struct vec4 sum)
{
  int64_t M = p.W - 1, row = position - (at.sequence.length - M);
  if (row >= 0)
    sum = add_product (sum, vec4_of (1),
                       history_at (grads.history_out, p.history_out, at, row));
  if (position >= 0 && p.x_grad.dtype)
    store_vec4 (grads.x, token_index (p.x_grad, at, position),
                p.x_grad.stride[2], at.left, sum);
  if (position < 0 && p.history_grad.dtype)
    scatter_vec4 (grads.history,
                  AT3 (p.history_grad, at.number, M + position, at.channel),
                  p.history_grad.stride[2], at.left, sum);
}

struct filter_grads
{
  struct vec4 bias, taps[WINDOW];
};

/* Adds the terms of the token that the window ends at.  */
FUNCTION void
add_terms (struct filter_grads *sums, const struct window *window,
           struct vec4 slope)
{
  sums->bias = add_product (sums->bias, vec4_of (1), slope);
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    sums->taps[j] = add_product (sums->taps[j], slope, window->inputs[j]);
}

/* Takes in the next slope, and returns dx of WINDOW - 1 tokens before it.
   SLOPES holds the latest first.  */
FUNCTION struct vec4
slide_slopes (struct vec4 *slopes, const struct window *window,
              struct vec4 slope)
{
  struct vec4 sum = vec4_of (0);
  UNROLL
  for (int j = WINDOW - 1; j >= 0; j--)
    {
      slopes[j] = j > 0 ? slopes[j - 1] : slope;
      if (j >= window->unused)
        sum = add_product (sum, window->taps[j], slopes[j]);
    }
  return sum;
}

/* The slopes run ahead of dx, into the next chunk.  */
FUNCTION void
walk_chunk (struct window *window, struct filter_grads *sums, struct inputs in,
            GLOBAL const element *dy, GLOBAL element *dx,
            struct smx_conv_params p, struct place at)
{
  int length = (int)(at.end - at.first), reach = length + WINDOW - 1;
  int64_t rest = at.sequence.length - at.first;
  int known = rest < reach ? (int)rest : reach;
  struct reader inputs, output_grads;
  start_reading (&inputs, in.x, p.x, at, known);
  start_reading (&output_grads, dy, p.y, at, known);
  struct vec4 slopes[WINDOW];
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    slopes[j] = vec4_of (0);
  load_past (window, in, p, at);
  dx += token_index (p.x_grad, at, at.first - (WINDOW - 1));
  uint32_t stored = p.x_grad.dtype ? (uint32_t)length : 0;
  for (int first = 0; first < reach; first += AHEAD)
    {
      struct raw_vector xs[AHEAD], dys[AHEAD];
      read_rows (&inputs, p.x, at, xs);
      read_rows (&output_grads, p.y, at, dys);
      UNROLL
      for (int i = 0; i < AHEAD; i++, dx += p.x_grad.stride[1])
        {
          int t = first + i;
          struct vec4 slope
              = slope_of (p, unpack (dys[i]), slide (window, unpack (xs[i])));
          /* Past the end dy is zero, but the sum may have overflowed.  */
          if (t >= known)
            slope = vec4_of (0);
          if (t < length)
            add_terms (sums, window, slope);
          struct vec4 sum = slide_slopes (slopes, window, slope);
          /* Unsigned, to leave out the rows before the chunk too.  */
          store_vector (dx, 0, p.x_grad.stride[2],
                        (uint32_t)(t - (WINDOW - 1)) < stored ? at.left : 0,
                        sum.at);
        }
    }
}

FUNCTION void
store_terms (GLOBAL real *terms, struct smx_view view, struct place at,
             int64_t row, struct vec4 sum)
{
  scatter_vec4 (terms, view.offset + row + at.channel, 1, at.left, sum);
}

/* For W up to WINDOW: all but what the histories' gradients add or take.  */
KERNEL (conv_narrow_grads)
(GLOBAL const element *x, GLOBAL const element *dy, GLOBAL element *dx,
 GLOBAL const real *weight, GLOBAL const real *bias,
 GLOBAL const real *history, GLOBAL real *weight_terms,
 GLOBAL real *bias_terms, GLOBAL const int64_t *table,
 struct smx_conv_params p)
{
  struct inputs in = { x, weight, bias, history };
  struct place at;
  int64_t block = find_channels (&at, p.C);
  if (block >= p.blocks)
    return;
  struct window window;
  load_filter (&window, in, p, at);
  struct filter_grads sums;
  sums.bias = vec4_of (0);
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    sums.taps[j] = vec4_of (0);
  for (int64_t chunk = block; find_positions (&at, p.chunks, table, chunk);
       chunk += p.blocks)
    if (at.end > at.first)
      walk_chunk (&window, &sums, in, dy, dx, p, at);
  store_terms (bias_terms, p.bias_terms, at, block * p.C, sums.bias);
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    if (j >= window.unused)
      store_terms (weight_terms, p.weight_terms, at,
                   (block * p.W + j - window.unused) * p.C, sums.taps[j]);
}

/* The rest of it: the history's gradient, and dx anew for the last W - 1
   tokens.  A work-item owns four channels of one of those rows.  */
KERNEL (conv_narrow_ends)
(GLOBAL const element *x, GLOBAL const element *dy, GLOBAL element *dx,
 GLOBAL const real *weight, GLOBAL const real *bias,
 GLOBAL const real *history, GLOBAL const real *history_out_grad,
 GLOBAL real *history_grad, GLOBAL const int64_t *table,
 struct smx_conv_params p)
{
  struct inputs in = { x, weight, bias, history };
  struct input_grads grads = { dx, history_grad, history_out_grad };
  struct place at;
  at.number = find_channels (&at, p.C);
  int64_t M = p.W - 1, row = peel (&at.number, 2 * M);
  if (at.number >= p.chunks.sequences)
    return;
  at.sequence = find_sequence (p.chunks, table, at.number);
  int64_t position = row < M ? row - M : at.sequence.length + row - 2 * M;
  if (row >= M && position < 0)
    return;
  struct vec4 sum = vec4_of (0);
  for (int64_t j = 0, t = position + M; j < p.W && t >= 0; j++, t--)
    if (t < at.sequence.length)
      sum = add_product (
          sum, tap (in, p, at, j),
          slope_of (p, token_at (dy, p.y, at, t), filter_at (in, p, at, t)));
  store_input_grad (grads, p, at, position, sum);
}

/* For any W: the slopes, and the terms of dweight and dbias.  */
KERNEL (conv_wide_slopes)
(GLOBAL const element *x, GLOBAL const element *dy, GLOBAL const real *weight,
 GLOBAL const real *bias, GLOBAL const real *history, GLOBAL real *slopes,
 GLOBAL real *weight_terms, GLOBAL real *bias_terms,
 GLOBAL const int64_t *table, struct smx_conv_params p)
{
  struct inputs in = { x, weight, bias, history };
  struct place at;
  int64_t block = find_channels (&at, p.C);
  if (block >= p.blocks)
    return;
  /* The first round is for the bias.  */
  for (int64_t j = -1; j < p.W; j++)
    {
      struct vec4 sum = vec4_of (0);
      for (int64_t chunk = block; find_positions (&at, p.chunks, table, chunk);
           chunk += p.blocks)
        {
          for (int64_t t = at.first; t < at.end; t++)
            {
              int64_t index = token_index (p.slopes, at, t);
              if (j < 0)
                scatter_vec4 (slopes, index, 1, at.left,
                              slope_of (p, token_at (dy, p.y, at, t),
                                        filter_at (in, p, at, t)));
              sum = add_product (
                  sum, gather_vec4 (slopes, index, 1, at.left),
                  j < 0 ? vec4_of (1)
                        : input_at (in, p, at, t - (p.W - 1) + j));
            }
        }
      if (j < 0)
        store_terms (bias_terms, p.bias_terms, at, block * p.C, sum);
      else
        store_terms (weight_terms, p.weight_terms, at, (block * p.W + j) * p.C,
                     sum);
    }
}

/* For any W: dx and the history's gradient, from the slopes.  Here a work-item
   owns four channels of one chunk.  */
KERNEL (conv_wide_grads)
(GLOBAL element *dx, GLOBAL const real *weight, GLOBAL const real *slopes,
 GLOBAL const real *history_out_grad, GLOBAL real *history_grad,
 GLOBAL const int64_t *table, struct smx_conv_params p)
{
  struct inputs in = { 0, weight, 0, 0 };
  struct input_grads grads = { dx, history_grad, history_out_grad };
  struct place at;
  int64_t chunk = find_channels (&at, p.C), M = p.W - 1;
  if (!find_positions (&at, p.chunks, table, chunk))
    return;
  for (int64_t position = at.first ? at.first : -M; position < at.end;
       position++)
    {
      struct vec4 sum = vec4_of (0);
      for (int64_t j = 0, t = position + M; j < p.W && t >= 0; j++, t--)
        if (t < at.sequence.length)
          sum = add_product (
              sum, tap (in, p, at, j),
              gather_vec4 (slopes, token_index (p.slopes, at, t), 1, at.left));
      store_input_grad (grads, p, at, position, sum);
    }
}
