/* What the kernels of Mamba-1's scan share.  It has no matrix form, so a
   work-group walks one segment of a sequence token by token, for a block of
   one group's channels, with their states in registers.

   A work-item has two roles.  In the recurrence it holds 2 channels by 4
   states, its pair and its lane: that shape keeps down both the numbers that
   it reads for a token and those that it leaves to be summed.  In staging it
   moves 8 of a chunk's cells, a cell being one token of one channel, and its
   neighbours move those that lie beside them in memory (chunk.h).  Cells that
   do not exist are zero, which leaves a state as it is.

   An odd variant is for 16-bit tensors whose rows are aligned.  There a
   work-item's cells are 8 channels of one token, which move as one vector.  */

#ifndef SMX_CL_MAMBA1_BLOCK_H
#define SMX_CL_MAMBA1_BLOCK_H

#include "cl/mamba1/decay.h"

#define THREADS SMX_MAMBA1_THREADS (SMX_DEVICE_CLASS, TYPE)
#define CHANNELS SMX_MAMBA1_CHANNELS (SMX_DEVICE_CLASS, TYPE)
#define PAIRS (CHANNELS / 2)
#define CHUNK SMX_MAMBA1_CHUNK
#define STATES SMX_MAMBA1_STATES
#define SHARE (CHUNK * CHANNELS / THREADS)
#define ROW_SHARE (CHUNK * STATES / THREADS)
/* Of a token's cells in local memory.  It spreads a channel over the banks. */
#define PITCH (CHANNELS + 2)
#define CELLS (CHUNK * PITCH)

#define VECTORS (VARIANT % 2 == 1)
#define HAS_KERNELS (IS_16_BIT || !VECTORS)
#define VECTOR_LANES (CHANNELS / SHARE)

/* Two neighbours read the same b and c, and so one load serves both.  */
#define LANE (LOCAL_ID >> 1 & 3)
#define PAIR ((LOCAL_ID & 1) | LOCAL_ID >> 3 << 1)
#define FIRST_CHANNEL channel_of_pair (PAIR)

/* A GPU computes what does not exist along with the rest, to keep its code
   free of branches.  A CPU skips it, and is spared the time that unrolled
   loops take to compile.  */
#define COMPUTES(exists) (SMX_DEVICE_CLASS != SMX_CPU || (exists))
#if SMX_DEVICE_CLASS == SMX_CPU
#undef UNROLL
#define UNROLL _Pragma ("unroll 1")
#endif
#if LEAN
#define UNROLL_UNLESS_LEAN NO_UNROLL
#else
#define UNROLL_UNLESS_LEAN UNROLL
#endif

#if TYPE == SMX_F64
typedef struct __attribute__ ((aligned (16)))
{
  real x, y;
} real2;
#else
typedef float2 real2;
#endif

FUNCTION void
put2 (LOCAL real *to, real first, real second)
{
  real2 two;
  two.x = first;
  two.y = second;
  *(LOCAL real2 *)to = two;
}

FUNCTION void
get2 (LOCAL const real *from, real *values)
{
  real2 two = *(LOCAL const real2 *)from;
  values[0] = two.x;
  values[1] = two.y;
}

FUNCTION void
put4 (LOCAL real *to, const real *values)
{
  *(LOCAL real4 *)to = pack4 (values);
}

FUNCTION void
get4 (LOCAL const real *from, real *values)
{
  unpack4 (*(LOCAL const real4 *)from, values);
}

/* The first channel of the pair that has that PLACE in local memory.  The four
   pairs of a vector lie apart, so that its neighbours' fall between.  */
FUNCTION int
channel_of_pair (int place)
{
  return VECTORS ? place % VECTOR_LANES * SHARE + place / VECTOR_LANES * 2
                 : 2 * place;
}

/* What a work-group owns.  */
struct block
{
  struct chunk segment;
  int64_t segment_index, group, index, first_channel;
  int channels;
};

FUNCTION struct block
find_block (struct smx_mamba1_params p, GLOBAL const int64_t *table)
{
  struct block block;
  int64_t rest = GROUP_ID, group_channels = quotient (p.C, p.G);
  block.index = peel (&rest, p.blocks);
  block.group = peel (&rest, p.G);
  block.segment_index = rest;
  block.segment = find_chunk (p.segments, table, rest);
  block.first_channel = block.group * group_channels + block.index * CHANNELS;
  int64_t left = group_channels - block.index * CHANNELS;
  block.channels = left < CHANNELS ? (int)left : CHANNELS;
  return block;
}

/* A work-item's part of a tensor [C,N].  */
struct tile
{
  real at[2][4];
};

FUNCTION bool
tile_has (struct smx_mamba1_params p, struct block block, int i, int n)
{
  return FIRST_CHANNEL + i < block.channels && 4 * LANE + n < (int)p.states;
}

/* DATA is null, or starts at the tensor's channel 0.  */
FUNCTION struct tile
load_tile (struct smx_mamba1_params p, struct block block,
           GLOBAL const real *data, int64_t channel_stride, int64_t stride)
{
  struct tile tile;
  int64_t index = (block.first_channel + FIRST_CHANNEL) * channel_stride
                  + 4 * LANE * stride;
  UNROLL
  for (int i = 0; i < 2; i++)
    {
      UNROLL
      for (int n = 0; n < 4; n++)
        tile.at[i][n] = data && tile_has (p, block, i, n)
                            ? data[index + i * channel_stride + n * stride]
                            : 0;
    }
  return tile;
}

FUNCTION void
store_tile (struct smx_mamba1_params p, struct block block, GLOBAL real *data,
            int64_t channel_stride, int64_t stride, struct tile tile)
{
  int64_t index = (block.first_channel + FIRST_CHANNEL) * channel_stride
                  + 4 * LANE * stride;
  UNROLL
  for (int i = 0; i < 2; i++)
    {
      UNROLL
      for (int n = 0; n < 4; n++)
        if (tile_has (p, block, i, n))
          data[index + i * channel_stride + n * stride] = tile.at[i][n];
    }
}

FUNCTION struct tile
load_rates (struct smx_mamba1_params p, struct block block,
            GLOBAL const real *a)
{
  struct tile rates
      = load_tile (p, block, a + p.a.offset, p.a.stride[0], p.a.stride[1]);
  UNROLL
  for (int i = 0; i < 2; i++)
    {
      UNROLL
      for (int n = 0; n < 4; n++)
        rates.at[i][n] = tile_has (p, block, i, n)
                             ? rate_of (rates.at[i][n], p.flags)
                             : 0;
    }
  return rates;
}

/* These two are for entry SLOT of an array [slots,C,16] in the workspace.  */

FUNCTION struct tile
load_saved (struct smx_mamba1_params p, struct block block,
            GLOBAL const real *saved, int64_t slot)
{
  struct tile tile = { { { 0 } } };
  saved += (slot * p.C + block.first_channel + FIRST_CHANNEL) * STATES
           + 4 * LANE;
  UNROLL
  for (int i = 0; i < 2; i++)
    if (FIRST_CHANNEL + i < block.channels)
      unpack4 (*(GLOBAL const real4 *)(saved + i * STATES), tile.at[i]);
  return tile;
}

FUNCTION void
save_tile (struct smx_mamba1_params p, struct block block, GLOBAL real *saved,
           int64_t slot, struct tile tile)
{
  FORGET_ON_AMD (block.first_channel);
  saved += (slot * p.C + block.first_channel + FIRST_CHANNEL) * STATES
           + 4 * LANE;
  UNROLL
  for (int i = 0; i < 2; i++)
    if (FIRST_CHANNEL + i < block.channels)
      store_reals4 (saved + i * STATES, tile.at[i]);
}

/* The block's part of the caller's STATES, or zero if they are absent.  */
FUNCTION struct tile
load_states (struct smx_mamba1_params p, struct block block,
             GLOBAL const real *states, struct smx_view view)
{
  if (view.dtype)
    states += AT1 (view, block.segment.sequence);
  return load_tile (p, block, block.segment.spare ? 0 : states, view.stride[1],
                    view.stride[2]);
}

FUNCTION void
store_states (struct smx_mamba1_params p, struct block block,
              GLOBAL real *states, struct smx_view view, struct tile tile)
{
  if (view.dtype && !block.segment.spare)
    store_tile (p, block, states + AT1 (view, block.segment.sequence),
                view.stride[1], view.stride[2], tile);
}

/* Of the checkpoint before token START of the segment.  Each segment has a
   slot to spare, for its last chunk may be short.  */
FUNCTION int64_t
checkpoint_slot (struct smx_mamba1_params p, struct block block, int start)
{
  int64_t row = block.segment.batch * p.segments.tokens + block.segment.start;
  return row / CHUNK + block.segment_index + start / CHUNK;
}

/* STATE = decay STATE + input B.  CELLS has the first channel's Delta and
   input, and then the second's.  */
FUNCTION void
advance (struct tile *state, struct tile rates, const real *cells,
         const real *b)
{
  UNROLL
  for (int i = 0; i < 2; i++)
    {
      UNROLL
      for (int n = 0; n < 4; n++)
        state->at[i][n]
            = decay_and_add (cells[2 * i] * rates.at[i][n], state->at[i][n],
                             cells[2 * i + 1] * b[n]);
    }
}

#endif
