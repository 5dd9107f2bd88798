/* Stages a chunk of a block (block.h): from the caller's tensors through
   registers to local memory, and back.  */

#ifndef SMX_CL_MAMBA1_CHUNK_H
#define SMX_CL_MAMBA1_CHUNK_H

#define VECTOR_WIDTH 8

#include "cl/common/raw_vector.h"
#include "cl/mamba1/block.h"

/* The cells that a work-item stages.  The Ith is I steps from the first, and
   exists if I < COUNT.  */
struct share
{
  int start;  /* the chunk's first token, in the segment */
  int tokens; /* of the chunk; none if it is outside the segment */
  int token, channel, token_step, channel_step, count;
};

/* In the chunk that starts at token START of the segment.  */
FUNCTION struct share
find_share (struct smx_mamba1_params p, struct block block, int start)
{
  struct share share;
  bool by_channel = p.flags & SMX_MAMBA1_CHANNEL_MAJOR;
  int left = start < 0 ? 0 : block.segment.length - start;
  int id = LOCAL_ID;
  FORGET_ON_AMD (id);
  id &= THREADS - 1;
  share.start = start;
  share.tokens = left < CHUNK ? left : CHUNK;
  if (VECTORS)
    {
      share.token = id / VECTOR_LANES;
      share.channel = id % VECTOR_LANES * SHARE;
      share.token_step = 0;
      share.channel_step = 1;
      share.count
          = share.token < share.tokens && share.channel < block.channels
                ? SHARE
                : 0;
      return share;
    }
  share.token = by_channel ? id % CHUNK : id / CHANNELS;
  share.channel = by_channel ? id / CHUNK : id % CHANNELS;
  share.token_step = by_channel ? 0 : THREADS / CHANNELS;
  share.channel_step = by_channel ? THREADS / CHUNK : 0;
  int tokens = share.tokens - share.token;
  int channels = block.channels - share.channel;
  share.count = tokens <= 0 || channels <= 0 ? 0
                : by_channel ? (channels - 1) / (THREADS / CHUNK) + 1
                             : (tokens - 1) / (THREADS / CHANNELS) + 1;
  return share;
}

FUNCTION bool
has_cell (struct share share, int i)
{
  return (VECTORS ? 0 : i) < share.count;
}

FUNCTION int
channel_of (struct share share, int i)
{
  return share.channel + i * share.channel_step;
}

/* Its place in local memory.  */
FUNCTION int
cell_of (struct share share, int i)
{
  if (VECTORS)
    return share.token * PITCH
           + 2 * (LOCAL_ID % VECTOR_LANES + i / 2 * VECTOR_LANES) + i % 2;
  return share.token * PITCH + share.channel
         + i * (share.token_step * PITCH + share.channel_step);
}

/* These four move a work-item's cells between registers and local memory,
   where a cell has one number, or two side by side.  */

FUNCTION void
put_cells (LOCAL real *to, struct share share, const real *values)
{
  UNROLL
  for (int i = 0; i < SHARE; i += 1 + VECTORS)
    if (VECTORS)
      put2 (to + cell_of (share, i), values[i], values[i + 1]);
    else
      to[cell_of (share, i)] = values[i];
}

FUNCTION void
get_cells (LOCAL const real *from, struct share share, real *values)
{
  UNROLL
  for (int i = 0; i < SHARE; i += 1 + VECTORS)
    if (VECTORS)
      get2 (from + cell_of (share, i), values + i);
    else
      values[i] = from[cell_of (share, i)];
}

FUNCTION void
put_double_cells (LOCAL real *to, struct share share, const real *first,
                  const real *second)
{
  UNROLL
  for (int i = 0; i < SHARE; i += 2)
    {
      real four[4] = { first[i], second[i], first[i + 1], second[i + 1] };
      if (VECTORS)
        put4 (to + 2 * cell_of (share, i), four);
      else
        {
          put2 (to + 2 * cell_of (share, i), four[0], four[1]);
          put2 (to + 2 * cell_of (share, i + 1), four[2], four[3]);
        }
    }
}

FUNCTION void
get_double_cells (LOCAL const real *from, struct share share, real *first,
                  real *second)
{
  UNROLL
  for (int i = 0; i < SHARE; i += 2)
    {
      real four[4];
      if (VECTORS)
        get4 (from + 2 * cell_of (share, i), four);
      else
        {
          get2 (from + 2 * cell_of (share, i), four);
          get2 (from + 2 * cell_of (share, i + 1), four + 2);
        }
      first[i] = four[0];
      second[i] = four[1];
      first[i + 1] = four[2];
      second[i + 1] = four[3];
    }
}

/* The first cell's index in a tensor [B,T,C], and the distance to the next. */

FUNCTION int64_t
first_cell (struct smx_view view, struct block block, struct share share)
{
  /* In this order, all but the last term is the same for every chunk.  */
  return AT3 (view, block.segment.batch, block.segment.start + share.token,
              block.first_channel + share.channel)
         + share.start * view.stride[1];
}

FUNCTION int64_t
cell_stride (struct smx_view view, struct share share)
{
  return share.token_step * view.stride[1]
         + share.channel_step * view.stride[2];
}

/* A work-item's cells as they lay in memory.  Converting them at once would
   wait for the loads.  */
struct raw_cells
{
#if IS_16_BIT && VECTORS
  struct raw_vector vector;
#else
  fetched at[SHARE];
#endif
};

FUNCTION real
cell_value (const struct raw_cells *cells, int64_t dtype, int i)
{
#if IS_16_BIT && VECTORS
  (void)dtype;
  return entry_of (cells->vector, i);
#else
  return value_of (cells->at[i], dtype);
#endif
}

/* In these two, DTYPE is the view's, as a constant.  An absent tensor is zero,
   and ignores what is stored.  */

FUNCTION void
fetch_cells (struct raw_cells *to, GLOBAL const void *data, int dtype,
             struct smx_view view, struct block block, struct share share)
{
  int64_t index = first_cell (view, block, share);
  int count = view.dtype ? share.count : 0;
#if IS_16_BIT && VECTORS
  (void)dtype;
  to->vector = load_vector ((GLOBAL const element *)data, index, 1, count);
#else
  int64_t size = dtype == TYPE ? sizeof (element) : sizeof (real);
  int64_t stride = cell_stride (view, share) * size;
  GLOBAL const char *cell = (GLOBAL const char *)data + index * size;
  UNROLL
  for (int i = 0; i < SHARE; i++, cell += stride)
    to->at[i] = i < count ? fetch_bits (cell, dtype, 0) : 0;
#endif
}

FUNCTION void
store_cells (GLOBAL void *data, int dtype, struct smx_view view,
             struct block block, struct share share, const real *values)
{
  int64_t index = first_cell (view, block, share);
  int count = view.dtype ? share.count : 0;
#if IS_16_BIT && VECTORS
  (void)dtype;
  store_vector ((GLOBAL element *)data, index, 1, count, values);
#else
  int64_t size = dtype == TYPE ? sizeof (element) : sizeof (real);
  int64_t stride = cell_stride (view, share) * size;
  GLOBAL char *cell = (GLOBAL char *)data + index * size;
  UNROLL
  for (int i = 0; i < SHARE; i++, cell += stride)
    if (i < count)
      store_either (cell, dtype, 0, values[i]);
#endif
}

/* Whether VIEW is of f32 in a 16-bit call, which an odd variant never has.  */
FUNCTION bool
is_wider (struct smx_view view)
{
  return !VECTORS && view.dtype == SMX_F32 && view.dtype != TYPE;
}

FUNCTION void
fetch_dt (struct raw_cells *to, GLOBAL const void *dt,
          struct smx_mamba1_params p, struct block block, struct share share)
{
#if IS_16_BIT && VECTORS
  /* find_deltas masks the cells that do not exist, so they may hold any row.
   */
  int64_t index = share.count ? first_cell (p.dt, block, share) : p.dt.offset;
  to->vector = load_vector ((GLOBAL const element *)dt, index, 1, SHARE);
#else
  if (is_wider (p.dt))
    fetch_cells (to, dt, SMX_F32, p.dt, block, share);
  else
    fetch_cells (to, dt, TYPE, p.dt, block, share);
#endif
}

/* Adds to VALUES the earlier slices' sums, which are in PLANE of the carry,
   and leaves the result there for the next.  */
FUNCTION void
carry_cells (real *values, GLOBAL real *carry, int plane,
             struct smx_mamba1_params p, struct block block,
             struct share share)
{
  if (!p.carry.dtype)
    return;
  carry += first_cell (p.carry, block, share) + plane * p.carry.stride[3];
  int64_t stride = VECTORS ? 1 : cell_stride (p.carry, share);
  int count = p.flags & SMX_MAMBA1_FIRST_SLICE ? 0 : share.count;
  UNROLL
  for (int i = 0; i < SHARE; i++)
    values[i] += i < count ? carry[i * stride] : 0;
  count = p.flags & SMX_MAMBA1_LAST_SLICE ? 0 : share.count;
  UNROLL
  for (int i = 0; i < SHARE; i++)
    if (i < count)
      carry[i * stride] = values[i];
}

/* The work-item's part of the chunk's b or c, which are staged as
   [CHUNK,STATES].  */
FUNCTION void
fetch_rows (fetched *to, GLOBAL const element *data, struct smx_view view,
            struct smx_mamba1_params p, struct block block, struct share share)
{
  const int step = THREADS / STATES;
  int token = LOCAL_ID / STATES, n = LOCAL_ID % STATES;
  FORGET_ON_AMD (token);
  FORGET_ON_AMD (n);
  int64_t index = AT4 (view, block.segment.batch, block.segment.start + token,
                       block.group, n)
                  + share.start * view.stride[1];
  int tokens = n < (int)p.states ? share.tokens - token : 0;
  UNROLL
  for (int i = 0; i < ROW_SHARE; i++, index += step * view.stride[1])
    to[i] = i * step < tokens ? fetch_bits (data, TYPE, index) : 0;
}

FUNCTION void
stage_rows (LOCAL real *to, const fetched *from)
{
  UNROLL
  for (int i = 0; i < ROW_SHARE; i++)
    to[i * THREADS + LOCAL_ID] = value_of (from[i], TYPE);
}

/* The block's part of a tensor [C], or zeros.  */
FUNCTION void
stage_channels (LOCAL real *to, GLOBAL const real *data,
                struct smx_mamba1_vector vector, struct block block)
{
  if (LOCAL_ID < CHANNELS)
    to[LOCAL_ID]
        = data && LOCAL_ID < block.channels
              ? data[vector.offset
                     + (block.first_channel + LOCAL_ID) * vector.stride]
              : 0;
}

FUNCTION void
find_deltas (real *deltas, struct smx_mamba1_params p, struct share share,
             const struct raw_cells *dt, LOCAL const real *biases)
{
  UNROLL
  for (int i = 0; i < SHARE; i++)
    {
      real raw
          = cell_value (dt, p.dt.dtype, i) + biases[channel_of (share, i)];
      real delta
          = COMPUTES (has_cell (share, i)) ? delta_of (raw, p.flags) : 0;
      deltas[i] = has_cell (share, i) ? delta : 0;
    }
}

/* VALUES *= silu (Z), if there is a gate.  */
FUNCTION void
apply_gate (real *values, struct smx_mamba1_params p, struct share share,
            const struct raw_cells *z)
{
  if (!p.z.dtype)
    return;
  UNROLL
  for (int i = 0; i < SHARE && COMPUTES (has_cell (share, i)); i++)
    {
      real gate = cell_value (z, TYPE, i);
      values[i] *= gate * quick_sigmoid (gate);
    }
}

FUNCTION void
widen_cells (real *values, const struct raw_cells *cells)
{
  UNROLL
  for (int i = 0; i < SHARE; i++)
    values[i] = cell_value (cells, TYPE, i);
}

#endif
