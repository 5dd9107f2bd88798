/* A chunk of the delta rule is LANES blocks (sub-chunks) of SPAN tokens.  A
   work-item holds a column of a block, which is one channel, in registers.
   Inside a block, the decay from one token to another is a running product, so
   no factor is ever inverted, and none depends on a later token.  */

#ifndef SMX_CL_DELTA_RULE_CHUNK_H
#define SMX_CL_DELTA_RULE_CHUNK_H

#include "cl/ssd/chunk.h"

#include "cl/common/activations.h"
#include "cl/delta_rule/params.h"

/* On matrix units a block is the side of a fragment.  */
#ifdef ON_MATRIX_UNITS
#undef SPAN
#define SPAN SMX_DELTA_SUB_CHUNK
#endif

struct column
{
  real at[SPAN];
};

FUNCTION struct column
column_of (real value)
{
  struct column entries;
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    entries.at[i] = value;
  return entries;
}

FUNCTION struct column
times (struct column a, struct column b)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    a.at[i] *= b.at[i];
  return a;
}

/* SUM + FACTOR A.  */
FUNCTION struct column
add_multiple (struct column sum, real factor, struct column a)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    sum.at[i] += factor * a.at[i];
  return sum;
}

/* SUM + A . B.  */
FUNCTION real
add_dot (real sum, struct column a, struct column b)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    sum += a.at[i] * b.at[i];
  return sum;
}

/* Where a column lies: its first token in the chunk, and its channel.  */
struct place
{
  struct chunk chunk;
  int64_t head;
  int first, channel, channels;
};

FUNCTION struct place
at_token (struct place place, int first)
{
  place.first = first;
  return place;
}

/* How many of its entries exist; the number may be negative.  */
FUNCTION int
tokens_at (struct place place)
{
  return place.channel < place.channels ? place.chunk.length - place.first : 0;
}

FUNCTION int64_t
index_at (struct smx_view view, struct place place)
{
  return AT4 (view, place.chunk.batch, place.chunk.start + place.first,
              place.head, place.channel);
}

/* Of a wide tensor [B,T,H,channels], or [B,T,H].  Past its end, PADDING.  */
FUNCTION struct column
load_column (GLOBAL const real *data, struct smx_view view, struct place place,
             real padding)
{
  struct column entries;
  data += index_at (view, place);
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++, data += view.stride[1])
    entries.at[i] = i < tokens_at (place) ? *data : padding;
  return entries;
}

/* The same in the call's type, with zeros past the end.  */
FUNCTION struct column
load_element_column (GLOBAL const element *data, struct smx_view view,
                     struct place place)
{
  struct column entries;
  data += index_at (view, place);
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++, data += view.stride[1])
    entries.at[i] = widen (i < tokens_at (place) ? *data : (element)0);
  return entries;
}

FUNCTION struct column
load_either_column (GLOBAL const void *data, struct smx_view view,
                    struct place place)
{
  if (IS_16_BIT && view.dtype == SMX_F32)
    return load_column ((GLOBAL const real *)data, view, place, 0);
  return load_element_column ((GLOBAL const element *)data, view, place);
}

FUNCTION void
store_column (GLOBAL real *data, struct smx_view view, struct place place,
              struct column entries)
{
  data += index_at (view, place);
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++, data += view.stride[1])
    if (i < tokens_at (place))
      *data = entries.at[i];
}

/* The place of a work-item in a kernel that has one for each of CHANNELS, in
   each of BLOCKS, of each head's chunk number *INDEX.  Where there is no such
   chunk, it has no tokens.  */
FUNCTION struct place
find_place (struct smx_delta_shape shape, GLOBAL const int64_t *table,
            int64_t channels, int blocks, int64_t *index)
{
  struct place place = { { 0 } };
  *index = GLOBAL_ID;
  place.channels = (int)channels;
  place.channel = (int)peel (index, channels);
  place.first = (int)peel (index, blocks) * SPAN;
  place.head = peel (index, shape.H);
  if (*index < shape.chunks.count)
    place.chunk = find_chunk (shape.chunks, table, *index);
  return place;
}

/* Of the last block that has a token.  */
FUNCTION int
last_block_start (struct chunk chunk)
{
  return (chunk.length - 1) / SPAN * SPAN;
}

/* q and k, normalised and scaled, and kappa.  */

struct inputs
{
  GLOBAL const element *q, *k;
  GLOBAL const real *q_factor, *k_factor;
  GLOBAL const void *kappa, *beta;
  struct smx_delta_vectors views;
  int64_t group;
};

FUNCTION struct column
load_normed (GLOBAL const element *data, struct smx_view view,
             GLOBAL const real *factor, struct smx_view factor_view,
             struct place place, int64_t group)
{
  place.head = group;
  struct column entries = load_element_column (data, view, place);
  if (factor_view.dtype)
    entries = times (entries, load_column (factor, factor_view, place, 0));
  return entries;
}

FUNCTION struct column
load_q (struct inputs in, struct place place)
{
  return times (load_normed (in.q, in.views.q, in.q_factor, in.views.q_factor,
                             place, in.group),
                column_of (real_of (in.views.scale)));
}

FUNCTION struct column
load_k (struct inputs in, struct place place)
{
  return load_normed (in.k, in.views.k, in.k_factor, in.views.k_factor, place,
                      in.group);
}

FUNCTION struct column
load_kappa (struct inputs in, struct place place)
{
  if (in.views.kappa.dtype)
    return load_either_column (in.kappa, in.views.kappa, place);
  return times (load_k (in, place),
                load_either_column (in.beta, in.views.beta, place));
}

struct decay_inputs
{
  GLOBAL const void *log_decay;
  GLOBAL const real *a_log, *dt_bias;
  struct smx_delta_decays views;
};

/* The log decays, from what their tensor holds.  Past the end they are 0.  */
FUNCTION struct column
activated (struct column logs, struct decay_inputs in, struct place place)
{
  struct smx_delta_decays p = in.views;
  if (!p.a_log.dtype || tokens_at (place) <= 0)
    return logs;
  real rate = decay_rate_of (in.a_log[AT1 (p.a_log, place.head)]);
  real bias = p.dt_bias.dtype
                  ? in.dt_bias[AT2 (p.dt_bias, place.head, place.channel)]
                  : 0;
  real least = p.has_gain ? LEAST_LOG_DECAY : -INFINITY;
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    {
      real g = gate_of (logs.at[i] + bias, rate, real_of (p.limit));
      logs.at[i] = i >= tokens_at (place) ? 0 : g < least ? least : g;
    }
  return logs;
}

FUNCTION struct column
exponentials (struct column logs)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    logs.at[i] = exp (logs.at[i]);
  return logs;
}

/* Decays.  DECAYS holds each token's own, and 1 past the chunk's end.  *DECAY
   is that over what lies beyond the block, and then takes in the block.  */

/* To each token, from before the block.  */
FUNCTION struct column
decays_from_start (struct column decays, real *decay)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    decays.at[i] = *decay *= decays.at[i];
  return decays;
}

/* From each token, to after the block.  */
FUNCTION struct column
decays_to_end (struct column decays, real *decay)
{
  struct column factors;
  UNROLL_ON_GPU
  for (int i = SPAN - 1; i >= 0; i--)
    {
      factors.at[i] = *decay;
      *decay *= decays.at[i];
    }
  return factors;
}

/* The decay of each channel over the whole of a head's chunk lies here.  */
FUNCTION int64_t
chunk_decays_at (int64_t offset, struct smx_delta_shape shape, int64_t index,
                 int64_t head)
{
  return offset + (index * shape.H + head) * shape.K;
}

FUNCTION struct matrix
wide_rows (GLOBAL const real *data, struct smx_view view, struct chunk chunk,
           int64_t head, int64_t columns)
{
  struct matrix m = as_reals (token_rows (data, view, chunk, head, columns));
  m.column_stride = 1;
  return m;
}

/* The V x K state before the chunk, or AFTER it: see state_matrix.  */
FUNCTION struct matrix
state_at (GLOBAL const real *edge, struct smx_view edge_view,
          GLOBAL const real *between, struct smx_view between_view,
          struct smx_delta_shape shape, struct chunk chunk, int64_t head,
          bool after)
{
  struct smx_ssd_shape sizes = { shape.chunks };
  sizes.P = shape.V;
  sizes.N = shape.K;
  return state_matrix (edge, edge_view, between, between_view, sizes, chunk,
                       head, after);
}

/* M and Q, which have an entry for each two of a chunk's tokens.  */

FUNCTION int64_t
matrix_index (struct smx_view view, struct place place, int t, int u)
{
  return AT3 (view, place.chunk.batch, place.chunk.start, place.head)
         + t * view.stride[1] + u;
}

/* Row T from column FIRST, which starts a block that is not after T's.  A row
   past the chunk's end reads as its last, which spares a test.  */
FUNCTION struct column
load_matrix_row (GLOBAL const real *data, struct smx_view view,
                 struct place place, int t, int first)
{
  struct column row;
  data += matrix_index (view, place, min (t, place.chunk.length - 1), first);
  UNROLL
  for (int i = 0; i < SPAN; i += 4)
    unpack4 (*(GLOBAL const real4 *)(data + i), row.at + i);
  return row;
}

#endif
