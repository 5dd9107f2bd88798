/* Causal depthwise convolution: y[t,c] = activation (bias[c] + sum_j
   weight[c,j] input[t+j,c]), where the input is the M = W-1 rows of history
   followed by x.

   An item is a block of channels in a run of sequences.  A window slides down
   each: M rows that it has seen, then CONV_TOKENS new ones.  History is read
   before any is written, so a step may update it in place.  */

#ifndef SMX_CPU_ELEMENTWISE_CONV_H
#define SMX_CPU_ELEMENTWISE_CONV_H

#include "cpu/common/functions.h"
#include "cpu/common/prefetch.h"
#include "cpu/common/sums.h"

enum
{
  CONV_CHANNELS = 128,
  CONV_TOKENS = 32
};

struct conv
{
  const struct smx_call *call;
  struct smx_parts sequences;
  int64_t channel_blocks;
  /* For each part, W rows of the weight's gradient and one of the bias's.  */
  struct tile sums;
};

struct conv_block
{
  const struct smx_call *call;
  int64_t channel, width;
  struct tile taps;   /* as the sums: [W+1, width] */
  struct tile window; /* [M + CONV_TOKENS, width] */
  struct tile dsums;  /* likewise: the gradient before the activation */
  struct tile dtaps;
};

static struct conv_block
conv_block (const struct smx_call *call, struct smx_scratch *scratch)
{
  struct conv_block block = { .call = call };
  int64_t width = smx_min (CONV_CHANNELS, call->sizes.C);
  int64_t rows = call->sizes.M + CONV_TOKENS;
  block.taps = take_tile (scratch, call->sizes.W + 1, width);
  block.window = take_tile (scratch, rows, width);
  if (call->grads)
    block.dsums = take_tile (scratch, rows, width);
  return block;
}

/* The block's channels of a [B,T,C] or [S,M,C] tensor, from row (I, J).  */
INLINE struct grid
conv_rows (const struct conv_block *block, const seqmix_tensor *tensor,
           int64_t i, int64_t j)
{
  return grid_of (tensor, 1, 2, i, j, block->channel);
}

/* Of sequence S, from row J.  */
INLINE struct grid
conv_history (const struct conv_block *block, const seqmix_tensor *history,
              int64_t s, int64_t j)
{
  return state_grid (history, 1, 2, slot_of (block->call, s), j,
                     block->channel);
}

INLINE vec
conv_sum (struct tile taps, struct tile window, int64_t W, int64_t t,
          int64_t c)
{
  vec sum = load (at (taps, W) + c);
  for (int64_t j = 0; j < W; j++)
    sum += load (at (taps, j) + c) * load (at (window, t + j) + c);
  return sum;
}

static void
conv_slide (struct tile window, int64_t by, int64_t M)
{
  memmove (window.data, at (window, by),
           (size_t)(M * window.pitch) * sizeof (real));
}

/* Whether a step can use the tensors where they lie.  */
static bool
conv_steps_in_place (const struct conv_block *block)
{
  const seqmix_conv_args *args = block->call->args;
  const seqmix_tensor *tensors[]
      = { &args->x, &args->y, &args->history_in, &args->history_out };
  bool plain = block->call->step && block->width % LANES == 0;
  for (size_t i = 0; i < SMX_COUNT_OF (tensors); i++)
    plain &= is_plain (conv_rows (block, tensors[i], 0, 0).row);
  return plain;
}

static void
conv_forward (const struct conv_block *block, int64_t s)
{
  const seqmix_conv_args *args = block->call->args;
  struct smx_sequence sequence = smx_sequence_of (block->call, s);
  struct tile taps = block->taps, window = block->window;
  int64_t M = block->call->sizes.M, width = block->width, count = 0;
  load_tile (window, conv_history (block, &args->history_in, s, 0), M, width);
  for (int64_t done = 0; done < sequence.length; done += count)
    {
      if (done)
        conv_slide (window, count, M);
      count = smx_min (CONV_TOKENS, sequence.length - done);
      int64_t start = sequence.start + done;
      struct grid x = conv_rows (block, &args->x, sequence.batch, start);
      load_tile (tile_from (window, M), x, count, width);
      struct grid y = conv_rows (block, &args->y, sequence.batch, start);
      for (int64_t t = 0; t < count; t++)
        {
          struct smx_row row = row_in (y, t);
          if (done + count + t < sequence.length)
            {
              prefetch_row (row_in (x, count + t), width);
              prefetch_row (row_in (y, count + t), width);
            }
          for (int64_t c = 0; c < width; c += LANES)
            deposit (row, c, width,
                     activate (conv_sum (taps, window, M + 1, t, c),
                               args->activation)
                         .value);
        }
    }
  store_tile (conv_history (block, &args->history_out, s, 0),
              tile_from (window, count), M, width);
}

static void
conv_step (const struct conv_block *block, int64_t s)
{
  const seqmix_conv_args *args = block->call->args;
  if (slot_of (block->call, s) < 0)
    {
      conv_forward (block, s);
      return;
    }
  struct grid past = conv_history (block, &args->history_in, s, 0);
  struct grid next = conv_history (block, &args->history_out, s, 0);
  struct tile from = { (real *)past.row.data, past.pitch };
  struct tile to = { (real *)next.row.data, next.pitch }, taps = block->taps;
  const real *x = (real *)conv_rows (block, &args->x, s, 0).row.data;
  real *y = (real *)conv_rows (block, &args->y, s, 0).row.data;
  int64_t M = block->call->sizes.M, activation = args->activation;
  int64_t later = smx_min (s + ROWS_AHEAD, block->call->sizes.S - 1);
  prefetch_row (conv_rows (block, &args->x, later, 0).row, block->width);
  prefetch_row (conv_rows (block, &args->y, later, 0).row, block->width);
  for (int64_t j = 0; j < M; j++)
    prefetch_row (conv_history (block, &args->history_in, later, j).row,
                  block->width);
  for (int64_t c = 0, width = block->width; c < width; c += LANES)
    {
      vec sum = load (at (taps, M + 1) + c);
      sum += load (taps.data + c) * load (from.data + c);
      for (int64_t j = 1; j <= M; j++)
        {
          vec input = load (j < M ? at (from, j) + c : x + c);
          sum += load (at (taps, j) + c) * input;
          store (at (to, j - 1) + c, input);
        }
      store (y + c, activate (sum, activation).value);
    }
}

/* Takes the gradient of COUNT rows of y back through the activation, and adds
   their share of the parameters' gradients.  */
static void
conv_through_activation (const struct conv_block *block, struct grid dy,
                         int64_t count)
{
  const seqmix_conv_args *args = block->call->args;
  int64_t W = block->call->sizes.W, width = block->width;
  struct tile taps = block->taps, window = block->window;
  struct tile dsums = tile_from (block->dsums, W - 1);
  load_tile (dsums, dy, count, width);
  for (int64_t c = 0; c < width; c += LANES)
    {
      vec dbias = { 0 };
      for (int64_t t = 0; t < count; t++)
        {
          vec sum = conv_sum (taps, window, W, t, c);
          vec dsum = load (at (dsums, t) + c)
                     * activate (sum, args->activation).slope;
          store (at (dsums, t) + c, dsum);
          dbias += dsum;
        }
      add_to (at (block->dtaps, W) + c, dbias);
      for (int64_t j = 0; j < W; j++)
        {
          vec dweight = { 0 };
          for (int64_t t = 0; t < count; t++)
            dweight
                += load (at (dsums, t) + c) * load (at (window, t + j) + c);
          add_to (at (block->dtaps, j) + c, dweight);
        }
    }
}

/* Writes the gradient of row I of sequence S's input, from the rows of DSUMS
   that it reaches: the first W.  */
static void
conv_input_gradient (const struct conv_block *block, struct tile dsums,
                     int64_t s, int64_t i)
{
  const seqmix_conv_args *grads = block->call->grads;
  struct smx_sequence sequence = smx_sequence_of (block->call, s);
  int64_t M = block->call->sizes.M, width = block->width;
  struct tile taps = block->taps;
  struct smx_row to = i < M ? conv_rows (block, &grads->history_in, s, i).row
                            : conv_rows (block, &grads->x, sequence.batch,
                                         sequence.start + i - M)
                                  .row;
  struct smx_row kept = { 0 };
  if (i >= sequence.length)
    kept = conv_rows (block, &grads->history_out, s, i - sequence.length).row;
  for (int64_t c = 0; to.data && c < width; c += LANES)
    {
      vec sum = kept.data ? fetch (kept, c, width) : splat (0);
      for (int64_t j = 0; j <= M; j++)
        sum += load (at (taps, j) + c) * load (at (dsums, M - j) + c);
      deposit (to, c, width, sum);
    }
}

/* The window goes on for M rows past the last token, with no gradient of y,
   to finish the last inputs.  */
static void
conv_backward (const struct conv_block *block, int64_t s)
{
  const seqmix_conv_args *args = block->call->args;
  const seqmix_conv_args *grads = block->call->grads;
  struct smx_sequence sequence = smx_sequence_of (block->call, s);
  int64_t M = block->call->sizes.M, inputs = sequence.length + M;
  load_tile (block->window, conv_history (block, &args->history_in, s, 0), M,
             block->width);
  clear_tile (block->dsums, M);
  for (int64_t done = 0; done < inputs; done += CONV_TOKENS)
    {
      int64_t count = smx_min (CONV_TOKENS, inputs - done);
      int64_t tokens = smx_max (smx_min (count, sequence.length - done), 0);
      int64_t start = sequence.start + done;
      if (tokens)
        {
          load_tile (tile_from (block->window, M),
                     conv_rows (block, &args->x, sequence.batch, start),
                     tokens, block->width);
          conv_through_activation (
              block, conv_rows (block, &grads->y, sequence.batch, start),
              tokens);
          conv_slide (block->window, tokens, M);
        }
      clear_tile (tile_from (block->dsums, M + tokens), count - tokens);
      for (int64_t i = 0; i < count; i++)
        conv_input_gradient (block, tile_from (block->dsums, i), s, done + i);
      conv_slide (block->dsums, count, M);
    }
}

static void
conv_task (const void *data, int64_t first, int64_t end,
           struct smx_scratch *scratch)
{
  const struct conv *job = data;
  const seqmix_conv_args *args = job->call->args;
  int64_t W = job->call->sizes.W;
  struct conv_block block = conv_block (job->call, scratch);
  for (int64_t item = first; item < end; item++)
    {
      int64_t part = item / job->channel_blocks,
              c = item % job->channel_blocks * CONV_CHANNELS;
      block.channel = c;
      block.width = smx_min (CONV_CHANNELS, job->call->sizes.C - c);
      load_tile (block.taps, grid_of (&args->weight, 1, 0, c, 0, 0), W,
                 block.width);
      load_row (at (block.taps, W), row_of (&args->bias, 0, c, 0, 0),
                block.width);
      if (job->call->grads)
        {
          block.dtaps = tile_from (job->sums, part * (W + 1));
          block.dtaps.data += c;
          load_tile (block.dtaps, (struct grid){ 0 }, W + 1, block.width);
        }
      void (*walk) (const struct conv_block *, int64_t)
          = job->call->grads               ? conv_backward
            : conv_steps_in_place (&block) ? conv_step
                                           : conv_forward;
      for (int64_t s = part * job->sequences.each;
           s < smx_part_end (&job->sequences, part); s++)
        walk (&block, s);
    }
}

static void
conv_sum_parts (const struct conv *job)
{
  const seqmix_conv_args *grads = job->call->grads;
  int64_t W = job->call->sizes.W;
  for (int64_t j = 0; j <= W; j++)
    sum_rows (
        j < W ? row_of (&grads->weight, 0, 0, j, 0)
              : row_of (&grads->bias, 0, 0, 0, 0),
        (struct grid){ as_row (at (job->sums, j)), (W + 1) * job->sums.pitch },
        job->sequences.count, job->call->sizes.C, false);
}

static void
smx_cpu_conv (const struct smx_device *device, struct smx_call *call)
{
  const seqmix_conv_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  /* A part has tokens enough to be worth loading the weights for.  */
  int64_t mean_length = smx_ceil_div (sizes->B * sizes->T, sizes->S);
  struct conv job
      = { .call = call,
          .sequences
          = smx_parts_of (sizes->S, smx_ceil_div (CONV_TOKENS, mean_length)),
          .channel_blocks = smx_ceil_div (sizes->C, CONV_CHANNELS) };
  if (call->grads)
    job.sums = take_tile (&call->scratch,
                          smx_product (job.sequences.count, sizes->W + 1),
                          sizes->C);
  struct smx_loop loop
      = smx_plan_loop (device, job.sequences.count * job.channel_blocks,
                       (double)smx_elements (&args->x) * 2 * SMX_ELEMENT_WORK);
  smx_take_loop_scratch (&loop, call, conv_task, &job);
  if (call->measuring)
    return;
  smx_parallel_for (&loop, conv_task, &job);
  if (call->grads)
    conv_sum_parts (&job);
}

#endif
