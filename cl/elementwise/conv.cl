/* Causal depthwise convolution, forward: y[t,c] = f (bias[c] + sum over j of
   weight[c,j] x[t-(W-1)+j,c]).  Neighbouring work-items own neighbouring
   channels.  */

#define VARIANTS 2

#include "cl/common/fetched.h"
#include "cl/common/slots.h"
#include "cl/elementwise/conv.h"

FUNCTION struct vec4
activate (struct smx_conv_params p, struct vec4 sum)
{
  if (p.silu)
    {
      UNROLL
      for (int i = 0; i < 4; i++)
        sum.at[i] *= quick_sigmoid (sum.at[i]);
    }
  return sum;
}

/* For W up to WINDOW.  A work-item walks four channels of one chunk.  */
KERNEL (conv_narrow)
(GLOBAL const element *x, GLOBAL element *y, GLOBAL const real *weight,
 GLOBAL const real *bias, GLOBAL const real *history,
 GLOBAL const int64_t *table, struct smx_conv_params p)
{
  struct inputs in = { x, weight, bias, history };
  struct place at;
  int64_t chunk = find_channels (&at, p.C);
  if (!find_positions (&at, p.chunks, table, chunk))
    return;
  int length = (int)(at.end - at.first);
  struct reader inputs;
  start_reading (&inputs, x, p.x, at, length);
  struct window window;
  load_filter (&window, in, p, at);
  load_past (&window, in, p, at);
  y += token_index (p.y, at, at.first);
  for (int left = length; left > 0; left -= AHEAD)
    {
      struct raw_vector rows[AHEAD];
      read_rows (&inputs, p.x, at, rows);
      UNROLL
      for (int i = 0; i < AHEAD; i++, y += p.y.stride[1])
        {
          struct vec4 out = activate (p, slide (&window, unpack (rows[i])));
          store_vector (y, 0, p.y.stride[2], i < left ? at.left : 0, out.at);
        }
    }
}

/* The same for any W.  */
KERNEL (conv_wide)
(GLOBAL const element *x, GLOBAL element *y, GLOBAL const real *weight,
 GLOBAL const real *bias, GLOBAL const real *history,
 GLOBAL const int64_t *table, struct smx_conv_params p)
{
  struct inputs in = { x, weight, bias, history };
  struct place at;
  int64_t chunk = find_channels (&at, p.C);
  if (!find_positions (&at, p.chunks, table, chunk))
    return;
  for (int64_t t = at.first; t < at.end; t++)
    store_vec4 (y, token_index (p.y, at, t), p.y.stride[2], at.left,
                activate (p, filter_at (in, p, at, t)));
}

/* The last W - 1 inputs.  A work-item owns four channels of one row.  */
KERNEL (conv_history)
(GLOBAL const element *x, GLOBAL const real *history, GLOBAL real *history_out,
 GLOBAL const int64_t *table, struct smx_conv_params p)
{
  struct inputs in = { x, 0, 0, history };
  struct place at;
  at.number = find_channels (&at, p.C);
  int64_t row = peel (&at.number, p.W - 1);
  if (at.number >= p.chunks.sequences)
    return;
  at.sequence = find_sequence (p.chunks, table, at.number);
  scatter_vec4 (history_out, AT3 (p.history_out, at.number, row, at.channel),
                p.history_out.stride[2], at.left,
                input_at (in, p, at, at.sequence.length - (p.W - 1) + row));
}

#if VARIANT == 0

/* In a step, the history may also have the call's type.  */

/* INPUTS has the last WINDOW - 1.  */
FUNCTION void
store_history (GLOBAL void *history, struct smx_conv_params p, int slot,
               int64_t c, const real *inputs)
{
  int missing = WINDOW - (int)p.W;
  UNROLL
  for (int i = 0; i < WINDOW - 1; i++)
    if (i >= missing && slot >= 0 && p.history_out.dtype)
      store_either (history, p.history_out.dtype,
                    AT3 (p.history_out, slot, i - missing, c), inputs[i]);
}

/* A step, for W up to WINDOW.  A work-item owns one channel of one sequence,
   and reads its history first, so that may be updated in place.  */
KERNEL_PREFETCHING (conv_step)
(GLOBAL const element *x, GLOBAL element *y, GLOBAL const real *weight,
 GLOBAL const real *bias, GLOBAL const void *history, GLOBAL void *history_out,
 GLOBAL const void *indices, GLOBAL const void *snapshots,
 struct smx_conv_params p)
{
  int64_t s = GLOBAL_ID, c = peel (&s, p.C);
  int slot = s < p.chunks.sequences ? find_slot (indices, p.slots, s) : -1;
  int missing = WINDOW - (int)p.W, T = p.slots.tokens;
  bool reads = p.history_in.dtype && slot >= 0;
  x += AT3 (p.x, s, 0, c);
  y += AT3 (p.y, s, 0, c);
  PREFETCH (weight + AT1 (p.weight, c));
  if (p.bias.dtype)
    PREFETCH (bias + AT1 (p.bias, c));
  UNROLL
  for (int i = 0; i < WINDOW - 1; i++)
    if (i >= missing && reads)
      PREFETCH (either_entry (history, p.history_in.dtype,
                              AT3 (p.history_in, slot, i - missing, c)));
  AWAIT_EARLIER_KERNELS ();
  if (slot < 0)
    return;

  element coming[SMX_STEP_TOKENS] = { *x };
  if (T > 1)
    {
      UNROLL
      for (int t = 1; t < SMX_STEP_TOKENS; t++)
        coming[t] = t < T ? x[t * p.x.stride[1]] : (element)0;
    }
  real taps[WINDOW], inputs[WINDOW];
  fetched past[WINDOW];
  real start = p.bias.dtype ? bias[AT1 (p.bias, c)] : 0;
  UNROLL
  for (int i = 0; i < WINDOW; i++)
    {
      taps[i] = i >= missing ? weight[AT2 (p.weight, c, i - missing)] : 0;
      past[i] = i >= missing && i < WINDOW - 1 && reads
                    ? fetch_bits (history, p.history_in.dtype,
                                  AT3 (p.history_in, slot, i - missing, c))
                    : 0;
    }
  UNROLL
  for (int i = 0; i < WINDOW; i++)
    inputs[i] = value_of (past[i], p.history_in.dtype);
  NO_UNROLL
  for (int t = 0; t < T; t++, y += p.y.stride[1])
    {
      int marked = snapshot_slot (snapshots, p.slots, s, t);
      real sum = start;
      inputs[WINDOW - 1] = widen (coming[0]);
      UNROLL
      for (int i = 1; i < SMX_STEP_TOKENS; i++)
        coming[i - 1] = coming[i];
      UNROLL
      for (int i = 0; i < WINDOW; i++)
        {
          sum += i >= missing ? taps[i] * inputs[i] : 0;
          inputs[i] = i < WINDOW - 1 ? inputs[i + 1] : 0;
        }
      *y = narrow (p.silu ? sum * quick_sigmoid (sum) : sum);
      if (marked >= 0)
        store_history (history_out, p, marked, c, inputs);
    }
  store_history (history_out, p, slot, c, inputs);
}

/* The same for any W, and one token.  It writes no row of the history before
   it has read it.  */
KERNEL_PREFETCHING (conv_wide_step)
(GLOBAL const element *x, GLOBAL element *y, GLOBAL const real *weight,
 GLOBAL const real *bias, GLOBAL const void *history, GLOBAL void *history_out,
 GLOBAL const void *indices, struct smx_conv_params p)
{
  int64_t s = GLOBAL_ID, c = peel (&s, p.C);
  int slot = s < p.chunks.sequences ? find_slot (indices, p.slots, s) : -1;
  bool reads = p.history_in.dtype && slot >= 0;
  PREFETCH (weight + AT1 (p.weight, c));
  if (p.bias.dtype)
    PREFETCH (bias + AT1 (p.bias, c));
  for (int j = 0; reads && j < p.W - 1 && j < AHEAD; j++)
    PREFETCH (either_entry (history, p.history_in.dtype,
                            AT3 (p.history_in, slot, j, c)));
  AWAIT_EARLIER_KERNELS ();
  if (slot < 0)
    return;

  real newest = load (x, AT3 (p.x, s, 0, c));
  real sum = p.bias.dtype ? bias[AT1 (p.bias, c)] : 0;
  for (int64_t first = 0; first < p.W; first += AHEAD)
    {
      real inputs[AHEAD], taps[AHEAD];
      UNROLL
      for (int i = 0; i < AHEAD; i++)
        {
          int64_t j = first + i;
          taps[i] = j < p.W ? weight[AT2 (p.weight, c, j)] : 0;
          inputs[i] = j == p.W - 1 ? newest : 0;
          if (j < p.W - 1 && reads)
            inputs[i] = load_either (history, p.history_in.dtype,
                                     AT3 (p.history_in, slot, j, c));
        }
      UNROLL
      for (int i = 0; i < AHEAD; i++)
        {
          int64_t j = first + i;
          sum += taps[i] * inputs[i];
          if (j > 0 && j < p.W && p.history_out.dtype)
            store_either (history_out, p.history_out.dtype,
                          AT3 (p.history_out, slot, j - 1, c), inputs[i]);
        }
    }
  store (y, AT3 (p.y, s, 0, c), p.silu ? silu (sum) : sum);
}

#endif
