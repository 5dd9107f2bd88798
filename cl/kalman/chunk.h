/* The Kalman filter over one chunk, token by token.  A work-group owns one
   chunk of one head, and a work-item one channel, of which it loads a tile of
   tokens at a time.  What a token's channels share lies in local memory.

   A head with more channels than the group has work-items is cut into n slabs.
   A sum over the channels is then not known until every slab has been seen, so
   the walk has 2n - 1 passes: the first n add to the sums, and the last n use
   them.  */

#ifndef SMX_CL_KALMAN_CHUNK_H
#define SMX_CL_KALMAN_CHUNK_H

#include "cl/common/activations.h"
#include "cl/common/tiling.h"

#include "cl/kalman/params.h"

#define TILE (LEAN ? 4 : 8)
/* Of a row of partial sums.  The padding spreads the rows over the banks.  */
#define PITCH (SMX_KALMAN_THREADS (TYPE) + 4)

/* The first buffers of a kernel that walks, and a struct inputs of them.  */
#define INPUT_BUFFERS                                                         \
  GLOBAL const element *k, GLOBAL const void *log_decay,                      \
      GLOBAL const void *omega, GLOBAL const void *r,                         \
      GLOBAL const real *a_log, GLOBAL const real *dt_bias,                   \
      GLOBAL const real *log_info_scale, GLOBAL const real *k_factor,         \
      GLOBAL const int64_t *table
#define INPUTS                                                                \
  {                                                                           \
    k, log_decay, omega, r, a_log, dt_bias, log_info_scale, k_factor, table   \
  }

struct inputs
{
  GLOBAL const void *k, *log_decay, *omega, *r;
  GLOBAL const real *a_log, *dt_bias, *log_info_scale, *k_factor;
  GLOBAL const int64_t *table;
};

struct walk
{
  int64_t chunk, head, batch, start;
  int64_t row; /* of the first token, in a dense [B,T,H] */
  int length;
  int64_t slabs;
  real decay_rate; /* exp (a_log) */
};

/* Past the chunk's end, a token changes nothing.  */
struct token
{
  real k_factor;
  real info;                  /* s / r */
  real inverse, divisor_grad; /* see smx_kalman_params */
  real sums[2];               /* over the channels */
  real r, r_slope;
};

/* A work-item's share of a pass.  */
struct lane
{
  int64_t channel;
  int64_t entry; /* in a dense [chunks,H,K] */
  int length;    /* 0 past the last channel */
  bool exists, adds, uses;
  real dt_bias;
};

FUNCTION real
info_scale_of (struct smx_kalman_inputs in, GLOBAL const real *log_info_scale,
               int64_t head)
{
  real scale = real_of (in.info_scale);
  if (in.log_info_scale.dtype)
    scale *= quick_exp (log_info_scale[AT1 (in.log_info_scale, head)]);
  return scale;
}

FUNCTION struct token
load_token (struct smx_kalman_params p, struct inputs from, struct walk walk,
            int t)
{
  struct token token = { 0, 0, 0, 0, { 0, 0 }, 1, 1 };
  if (t >= walk.length)
    return token;
  token.k_factor
      = p.in.a_log.dtype ? from.k_factor[p.k_factor + walk.row + t * p.H] : 1;
  token.r = load_either (from.r, p.in.r.dtype,
                         AT3 (p.in.r, walk.batch, walk.start + t, walk.head));
  if (p.in.a_log.dtype)
    {
      struct sloped soft = sloped_softplus (token.r);
      token.r = real_of (p.in.r_min) + soft.value;
      token.r_slope = soft.slope;
    }
  token.info = info_scale_of (p.in, from.log_info_scale, walk.head) / token.r;
  return token;
}

/* Work-item t fills entry t of TOKENS, so a barrier must follow.  */
FUNCTION struct walk
begin_walk (struct smx_kalman_params p, struct inputs from,
            LOCAL struct token *tokens)
{
  struct walk walk;
  walk.chunk = GROUP_ID;
  walk.head = peel (&walk.chunk, p.H);
  struct chunk chunk = find_chunk (p.chunks, from.table, walk.chunk);
  walk.batch = chunk.batch;
  walk.start = chunk.start;
  walk.length = chunk.length;
  walk.row = (chunk.batch * p.chunks.tokens + chunk.start) * p.H + walk.head;
  walk.slabs = quotient (p.K + LOCAL_SIZE - 1, LOCAL_SIZE);
  walk.decay_rate
      = p.in.a_log.dtype
            ? decay_rate_of (from.a_log[AT1 (p.in.a_log, walk.head)])
            : 0;
  if (LOCAL_ID < SMX_KALMAN_CHUNK)
    tokens[LOCAL_ID] = load_token (p, from, walk, LOCAL_ID);
  return walk;
}

FUNCTION struct lane
begin_pass (struct smx_kalman_params p, struct inputs from, struct walk walk,
            int64_t pass)
{
  struct lane lane;
  lane.adds = pass < walk.slabs;
  lane.channel
      = (lane.adds ? pass : pass - walk.slabs) * LOCAL_SIZE + LOCAL_ID;
  lane.entry = GROUP_ID * p.K + lane.channel;
  lane.exists = lane.channel < p.K;
  lane.uses = lane.exists && pass >= walk.slabs - 1;
  lane.length = lane.exists ? walk.length : 0;
  lane.dt_bias = 0;
  if (lane.exists && p.in.a_log.dtype)
    lane.dt_bias = from.dt_bias[AT2 (p.in.dt_bias, walk.head, lane.channel)];
  return lane;
}

/* One channel of the tile that starts at token FIRST of the chunk.  It is
   zero past the end, and where the tensor is absent.  */
FUNCTION void
fetch_column (GLOBAL const void *data, struct smx_view view, struct walk walk,
              struct lane lane, int first, fetched *column)
{
  int64_t index
      = AT4 (view, walk.batch, walk.start + first, walk.head, lane.channel);
  int left = view.dtype ? lane.length - first : 0;
  if (IS_16_BIT && view.dtype == SMX_F32)
    {
      GLOBAL const fetched *next = (GLOBAL const fetched *)data + index;
      UNROLL
      for (int i = 0; i < TILE; i++, next += view.stride[1])
        column[i] = i < left ? *next : 0;
    }
  else
    {
      GLOBAL const element *next = (GLOBAL const element *)data + index;
      UNROLL
      for (int i = 0; i < TILE; i++, next += view.stride[1])
        column[i] = i < left ? *next : 0;
    }
}

FUNCTION void
store_column (GLOBAL void *data, struct smx_view view, struct walk walk,
              struct lane lane, int first, const real *column)
{
  int64_t index
      = AT4 (view, walk.batch, walk.start + first, walk.head, lane.channel);
  int left = view.dtype && lane.uses ? lane.length - first : 0;
  if (IS_16_BIT && view.dtype == SMX_F32)
    {
      GLOBAL real *next = (GLOBAL real *)data + index;
      UNROLL
      for (int i = 0; i < TILE; i++, next += view.stride[1])
        if (i < left)
          *next = column[i];
    }
  else
    {
      GLOBAL element *next = (GLOBAL element *)data + index;
      UNROLL
      for (int i = 0; i < TILE; i++, next += view.stride[1])
        if (i < left)
          *next = narrow (column[i]);
    }
}

/* A channel's inputs after the activations, and the latter's slopes.  */
struct tile
{
  real k[TILE], omega[TILE], log_decay[TILE];
  real decay[TILE]; /* the variance's: exp (2 log_decay) */
  real omega_slope[TILE], log_decay_slope[TILE];
};

FUNCTION void
load_tile (struct tile *tile, struct smx_kalman_params p, struct inputs from,
           struct walk walk, struct lane lane, int first,
           LOCAL const struct token *tokens)
{
  fetched k[TILE], log_decay[TILE], omega[TILE];
  p.in.k.dtype = TYPE; /* as the compiler cannot know */
  fetch_column (from.k, p.in.k, walk, lane, first, k);
  fetch_column (from.log_decay, p.in.log_decay, walk, lane, first, log_decay);
  fetch_column (from.omega, p.in.omega, walk, lane, first, omega);
  UNROLL
  for (int i = 0; i < TILE; i++)
    {
      /* Other work-items filled it.  */
      // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinary*)
      tile->k[i] = value_of (k[i], TYPE) * tokens[first + i].k_factor;
      tile->log_decay[i] = value_of (log_decay[i], p.in.log_decay.dtype);
      tile->omega[i] = value_of (omega[i], p.in.omega.dtype);
      tile->omega_slope[i] = tile->log_decay_slope[i] = 1;
    }
  if (p.in.a_log.dtype)
    {
      UNROLL
      for (int i = 0; i < TILE; i++)
        {
          bool inside = first + i < lane.length;
          real rate = inside ? -walk.decay_rate : 0;
          struct sloped delta
              = sloped_softplus (tile->log_decay[i] + lane.dt_bias);
          struct sloped noise = sloped_softplus (tile->omega[i]);
          tile->log_decay[i] = rate * delta.value;
          tile->log_decay_slope[i] = rate * delta.slope;
          tile->omega[i] = inside ? real_of (p.in.omega_min) + noise.value : 0;
          tile->omega_slope[i] = noise.slope;
        }
    }
  UNROLL
  for (int i = 0; i < TILE; i++)
    tile->decay[i] = quick_exp (2 * tile->log_decay[i]);
}

/* The filter over a tile.  The variance after token i is
   prior[i] shrink[i].  */
struct filtered
{
  real prior[TILE], shrink[TILE];
};

/* Returns the variance after the tile.  TOKENS are the tile's.  */
FUNCTION real
filter_tile (struct filtered *filtered, const struct tile *tile,
             LOCAL const struct token *tokens, real variance)
{
  UNROLL
  for (int i = 0; i < TILE; i++)
    {
      real prior = tile->decay[i] * variance + tile->omega[i];
      real info = tokens[i].info * tile->k[i] * tile->k[i];
      filtered->prior[i] = prior;
      filtered->shrink[i] = quick_inverse (1 + info * prior);
      variance = prior * filtered->shrink[i];
    }
  return variance;
}

/* Adds row n TILE + i of PARTS, which has an entry from each work-item, to
   sum n of the tile's token i, for n below COUNT.  */
FUNCTION void
add_parts (LOCAL struct token *tokens, LOCAL const real *parts, int count,
           struct lane lane)
{
  BARRIER ();
  if (lane.adds && LOCAL_ID < count * TILE)
    tokens[LOCAL_ID % TILE].sums[LOCAL_ID / TILE]
        += sum_run (parts + LOCAL_ID * PITCH, LOCAL_SIZE);
  BARRIER ();
}

#endif
