/* conv, backward.  With slope[t] = dy[t] f' (sum[t]), and the history taken as
   the inputs before the first,

     dx[t] = sum over j of weight[j] slope[t+(W-1)-j]
     dweight[j] = sum over t of slope[t] x[t-(W-1)+j]
     dbias = sum over t of slope[t]

   A work-item owns four channels of a block, which is every BLOCKS-th chunk,
   and writes the block's terms of the last two.  */

#define VARIANTS 2

#include "conv_rows.h"

FUNCTION struct quad
slope_of (struct smx_conv_params p, struct quad grad, struct quad sum)
{
  if (p.silu)
    {
      UNROLL
      for (int i = 0; i < 4; i++)
        grad.at[i] *= silu_slope (sum.at[i]);
    }
  return grad;
}

struct input_grads
{
  GLOBAL element *x;
  GLOBAL real *history;
  GLOBAL const real *history_out;
};

/* Adds what comes through history_out, and stores the sum if the chunk owns
   POSITION.  A sequence's first chunk owns the history.  */
FUNCTION void
store_input_grad (struct input_grads grads, struct smx_conv_params p,
                  struct place at, int64_t position, struct quad sum)
{
  int64_t M = p.W - 1;
  if (position < (at.first ? at.first : -M) || position >= at.end)
    return;
  int64_t row = position - (at.sequence.length - M);
  if (row >= 0)
    sum = add_product (sum, quad_of (1),
                       history_at (grads.history_out, p.history_out, at, row));
  if (position >= 0 && p.x_grad.dtype)
    store_quad (grads.x, token_index (p.x_grad, at, position),
                p.x_grad.stride[2], at.left, sum);
  if (position < 0 && p.history_grad.dtype)
    scatter_quad (grads.history,
                  AT3 (p.history_grad, at.number, M + position, at.channel),
                  p.history_grad.stride[2], at.left, sum);
}

struct filter_grads
{
  struct quad bias, taps[WINDOW];
};

/* Adds the terms of the token that the window ends at.  */
FUNCTION void
add_terms (struct filter_grads *sums, const struct window *window,
           struct quad slope)
{
  sums->bias = add_product (sums->bias, quad_of (1), slope);
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    sums->taps[j] = add_product (sums->taps[j], slope, window->inputs[j]);
}

/* Takes in the next slope, and returns dx of WINDOW - 1 tokens before it.
   SLOPES holds the latest first.  */
FUNCTION struct quad
slide_slopes (struct quad *slopes, const struct window *window,
              struct quad slope)
{
  struct quad sum = quad_of (0);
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
            GLOBAL const element *dy, struct input_grads grads,
            struct smx_conv_params p, struct place at)
{
  int64_t reach = at.end + WINDOW - 1;
  int64_t end = reach < at.sequence.length ? reach : at.sequence.length;
  struct quad slopes[WINDOW];
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    slopes[j] = quad_of (0);
  load_past (window, in, p, at);
  for (int64_t first = at.first; first < reach; first += AHEAD)
    {
      struct quad inputs[AHEAD], output_grads[AHEAD];
      if (first < end)
        {
          UNROLL
          for (int i = 0; i < AHEAD; i++)
            {
              inputs[i] = token_up_to (in.x, p.x, at, first + i, end);
              output_grads[i] = token_up_to (dy, p.y, at, first + i, end);
            }
        }
      UNROLL
      for (int i = 0; i < AHEAD; i++)
        {
          int64_t t = first + i;
          struct quad slope = quad_of (0);
          if (t < end)
            slope = slope_of (p, output_grads[i], slide (window, inputs[i]));
          if (t < at.end)
            add_terms (sums, window, slope);
          store_input_grad (grads, p, at, t - (WINDOW - 1),
                            slide_slopes (slopes, window, slope));
        }
    }
}

FUNCTION void
store_terms (GLOBAL real *terms, struct smx_view view, struct place at,
             int64_t row, struct quad sum)
{
  scatter_quad (terms, view.offset + row + at.channel, 1, at.left, sum);
}

/* All of it, for W up to WINDOW.  */
KERNEL (conv_narrow_grads)
(GLOBAL const element *x, GLOBAL const element *dy, GLOBAL element *dx,
 GLOBAL const real *weight, GLOBAL const real *bias,
 GLOBAL const real *history, GLOBAL const real *history_out_grad,
 GLOBAL real *history_grad, GLOBAL real *weight_terms, GLOBAL real *bias_terms,
 GLOBAL const int64_t *table, struct smx_conv_params p)
{
  struct inputs in = { x, weight, bias, history };
  struct input_grads grads = { dx, history_grad, history_out_grad };
  struct place at;
  int64_t block = find_channels (&at, p.C);
  if (block >= p.blocks)
    return;
  struct window window;
  load_filter (&window, in, p, at);
  struct filter_grads sums;
  sums.bias = quad_of (0);
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    sums.taps[j] = quad_of (0);
  for (int64_t chunk = block; chunk < p.chunks.count; chunk += p.blocks)
    {
      find_positions (&at, p.chunks, table, chunk);
      walk_chunk (&window, &sums, in, dy, grads, p, at);
    }
  store_terms (bias_terms, p.bias_terms, at, block * p.C, sums.bias);
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    if (j >= window.unused)
      store_terms (weight_terms, p.weight_terms, at,
                   (block * p.W + j - window.unused) * p.C, sums.taps[j]);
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
      struct quad sum = quad_of (0);
      for (int64_t chunk = block; chunk < p.chunks.count; chunk += p.blocks)
        {
          find_positions (&at, p.chunks, table, chunk);
          for (int64_t t = at.first; t < at.end; t++)
            {
              int64_t index = token_index (p.slopes, at, t);
              if (j < 0)
                scatter_quad (slopes, index, 1, at.left,
                              slope_of (p,
                                        token_up_to (dy, p.y, at, t, at.end),
                                        filter_at (in, p, at, t)));
              sum = add_product (
                  sum, gather_quad (slopes, index, 1, at.left),
                  j < 0 ? quad_of (1)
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
  if (chunk >= p.chunks.count)
    return;
  find_positions (&at, p.chunks, table, chunk);
  for (int64_t position = at.first ? at.first : -M; position < at.end;
       position++)
    {
      struct quad sum = quad_of (0);
      for (int64_t j = 0, t = position + M; j < p.W && t >= 0; j++, t--)
        if (t < at.sequence.length)
          sum = add_product (
              sum, tap (in, p, at, j),
              gather_quad (slopes, token_index (p.slopes, at, t), 1, at.left));
      store_input_grad (grads, p, at, position, sum);
    }
}
