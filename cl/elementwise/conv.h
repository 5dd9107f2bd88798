/* A work-item's four channels of one chunk of conv.  Positions count from the
   sequence's first token; the history lies at the W - 1 before it.  */

#ifndef SMX_CL_ELEMENTWISE_CONV_H
#define SMX_CL_ELEMENTWISE_CONV_H

#define VECTOR_WIDTH 4

#include "cl/common/quick_math.h"
#include "cl/common/raw_vector.h"

#include "cl/elementwise/params.h"

#define WINDOW SMX_CONV_WINDOW
/* The rows that are loaded together.  Unless they are aligned, AMD's compiler
   holds an address for each entry.  */
#if defined __AMDGCN__ && !ALIGNED
#define AHEAD 2
#else
#define AHEAD 4
#endif

struct place
{
  int64_t channel;
  int left;       /* of the four, those that exist */
  int64_t number; /* of the sequence */
  struct sequence sequence;
  int64_t first, end; /* the chunk's positions */
};

/* Sets the channels, and returns what else GLOBAL_ID counts.  */
FUNCTION int64_t
find_channels (struct place *at, int64_t C)
{
  int64_t rest = GLOBAL_ID;
  at->channel = 4 * peel (&rest, (C + 3) / 4);
  at->left = ALIGNED || C - at->channel > 4 ? 4 : (int)(C - at->channel);
  return rest;
}

/* False past the last chunk, and for a spare one.  */
FUNCTION bool
find_positions (struct place *at, struct smx_chunks chunks,
                GLOBAL const int64_t *table, int64_t index)
{
  if (index >= chunks.count)
    return false;
  struct chunk chunk = find_chunk (chunks, table, index);
  if (chunk.spare)
    return false;
  at->number = chunk.sequence;
  at->sequence = find_sequence (chunks, table, chunk.sequence);
  at->first = chunk.start - at->sequence.start;
  at->end = at->first + chunk.length;
  return true;
}

/* In a tensor [B,T,C].  */
FUNCTION int64_t
token_index (struct smx_view view, struct place at, int64_t position)
{
  return AT3 (view, at.sequence.batch, at.sequence.start + position,
              at.channel);
}

FUNCTION struct vec4
token_at (GLOBAL const element *data, struct smx_view view, struct place at,
          int64_t position)
{
  return load_vec4 (data, token_index (view, at, position), view.stride[2],
                    at.left);
}

/* Reads COUNT rows in order, and then zeros.  AHEAD of them are on their way
   while as many are used.  */
struct reader
{
  GLOBAL const element *row;
  int count;
  struct raw_vector coming[AHEAD];
};

FUNCTION void
request_rows (struct reader *reader, struct smx_view view, struct place at)
{
  UNROLL
  for (int i = 0; i < AHEAD; i++)
    {
      reader->coming[i] = load_vector (reader->row, 0, view.stride[2],
                                       i < reader->count ? at.left : 0);
      reader->row += view.stride[1];
    }
  reader->count -= AHEAD;
}

/* From the chunk's first row on.  */
FUNCTION void
start_reading (struct reader *reader, GLOBAL const element *data,
               struct smx_view view, struct place at, int count)
{
  reader->row = data + token_index (view, at, at.first);
  reader->count = count;
  request_rows (reader, view, at);
}

FUNCTION void
read_rows (struct reader *reader, struct smx_view view, struct place at,
           struct raw_vector *rows)
{
  UNROLL
  for (int i = 0; i < AHEAD; i++)
    rows[i] = reader->coming[i];
  request_rows (reader, view, at);
}

FUNCTION struct vec4
unpack (struct raw_vector raw)
{
  struct vec4 vector;
  UNROLL
  for (int i = 0; i < 4; i++)
    vector.at[i] = entry_of (raw, i);
  return vector;
}

/* Zero if the history is absent, or ROW is negative.  */
FUNCTION struct vec4
history_at (GLOBAL const real *data, struct smx_view view, struct place at,
            int64_t row)
{
  if (!view.dtype || row < 0)
    return vec4_of (0);
  return gather_vec4 (data, AT3 (view, at.number, row, at.channel),
                      view.stride[2], at.left);
}

struct inputs
{
  GLOBAL const element *x;
  GLOBAL const real *weight, *bias, *history;
};

FUNCTION struct vec4
input_at (struct inputs in, struct smx_conv_params p, struct place at,
          int64_t position)
{
  if (position < 0)
    return history_at (in.history, p.history_in, at, p.W - 1 + position);
  return token_at (in.x, p.x, at, position);
}

/* Zero if J is negative.  */
FUNCTION struct vec4
tap (struct inputs in, struct smx_conv_params p, struct place at, int64_t j)
{
  return gather_vec4 (in.weight, AT2 (p.weight, at.channel, j),
                      p.weight.stride[0], j < 0 ? 0 : at.left);
}

FUNCTION struct vec4
bias_of (struct inputs in, struct smx_conv_params p, struct place at)
{
  return gather_vec4 (in.bias, AT1 (p.bias, at.channel), p.bias.stride[0],
                      p.bias.dtype ? at.left : 0);
}

/* The sum before the activation, for a filter of any width.  */
FUNCTION struct vec4
filter_at (struct inputs in, struct smx_conv_params p, struct place at,
           int64_t position)
{
  struct vec4 sum = bias_of (in, p, at);
  for (int64_t j = 0; j < p.W; j++)
    sum = add_product (sum, tap (in, p, at, j),
                       input_at (in, p, at, position - (p.W - 1) + j));
  return sum;
}

/* A narrow filter and its latest inputs.  Both end at the last entry.  */
struct window
{
  struct vec4 bias, taps[WINDOW], inputs[WINDOW];
  int unused; /* entries, which are skipped since they may hold NaN */
};

FUNCTION void
load_filter (struct window *window, struct inputs in, struct smx_conv_params p,
             struct place at)
{
  window->bias = bias_of (in, p, at);
  window->unused = WINDOW - (int)p.W;
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    window->taps[j] = tap (in, p, at, j - window->unused);
}

/* Only a sequence's first chunk reaches into the history.  */
FUNCTION void
load_past (struct window *window, struct inputs in, struct smx_conv_params p,
           struct place at)
{
  if (at.first > 0)
    {
      UNROLL
      for (int j = 1; j < WINDOW; j++)
        window->inputs[j] = token_at (in.x, p.x, at, at.first - WINDOW + j);
    }
  else
    {
      UNROLL
      for (int j = 1; j < WINDOW; j++)
        window->inputs[j]
            = history_at (in.history, p.history_in, at, p.W - 1 - WINDOW + j);
    }
}

/* Takes in the next input, and returns the sum before the activation.  */
FUNCTION struct vec4
slide (struct window *window, struct vec4 input)
{
  struct vec4 sum = window->bias;
  UNROLL
  for (int j = 0; j < WINDOW; j++)
    {
      window->inputs[j] = j + 1 < WINDOW ? window->inputs[j + 1] : input;
      if (j >= window->unused)
        sum = add_product (sum, window->taps[j], window->inputs[j]);
    }
  return sum;
}

#endif
