/* A chunk of the delta rule is LANES blocks of SPAN tokens.  A strip is one
   channel of a block, in a work-item's registers.  Inside a block, the decay
   from one token to another is a running product, so no factor is ever
   inverted, and none depends on a later token.  */

#ifndef SMX_CL_DELTA_STRIPS_H
#define SMX_CL_DELTA_STRIPS_H

#include "scan_chunk.h"

#include "delta_memory.h"

struct strip
{
  real at[SPAN];
};

FUNCTION struct strip
strip_of (real value)
{
  struct strip strip;
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    strip.at[i] = value;
  return strip;
}

FUNCTION struct strip
times (struct strip a, struct strip b)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    a.at[i] *= b.at[i];
  return a;
}

/* SUM + FACTOR A.  */
FUNCTION struct strip
add_multiple (struct strip sum, real factor, struct strip a)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    sum.at[i] += factor * a.at[i];
  return sum;
}

/* SUM + A . B.  */
FUNCTION real
add_dot (real sum, struct strip a, struct strip b)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    sum += a.at[i] * b.at[i];
  return sum;
}

/* Where a strip lies: its first token in the chunk, and its channel.  */
struct site
{
  struct chunk chunk;
  int64_t head;
  int first, channel, channels;
};

FUNCTION struct site
at_token (struct site site, int first)
{
  site.first = first;
  return site;
}

/* How many of its entries exist; the number may be negative.  */
FUNCTION int
tokens_at (struct site site)
{
  return site.channel < site.channels ? site.chunk.length - site.first : 0;
}

FUNCTION int64_t
index_at (struct smx_view view, struct site site)
{
  return AT4 (view, site.chunk.batch, site.chunk.start + site.first, site.head,
              site.channel);
}

/* Of a wide tensor [B,T,H,channels], or [B,T,H].  Past its end, PADDING.  */
FUNCTION struct strip
load_strip (GLOBAL const real *data, struct smx_view view, struct site site,
            real padding)
{
  struct strip strip;
  data += index_at (view, site);
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++, data += view.stride[1])
    strip.at[i] = i < tokens_at (site) ? *data : padding;
  return strip;
}

/* The same in the call's type, with zeros past the end.  */
FUNCTION struct strip
load_element_strip (GLOBAL const element *data, struct smx_view view,
                    struct site site)
{
  struct strip strip;
  data += index_at (view, site);
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++, data += view.stride[1])
    strip.at[i] = widen (i < tokens_at (site) ? *data : (element)0);
  return strip;
}

FUNCTION struct strip
load_either_strip (GLOBAL const void *data, struct smx_view view,
                   struct site site)
{
  if (IS_16_BIT && view.dtype == SMX_F32)
    return load_strip ((GLOBAL const real *)data, view, site, 0);
  return load_element_strip ((GLOBAL const element *)data, view, site);
}

FUNCTION void
store_strip (GLOBAL real *data, struct smx_view view, struct site site,
             struct strip strip)
{
  data += index_at (view, site);
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++, data += view.stride[1])
    if (i < tokens_at (site))
      *data = strip.at[i];
}

/* The site of a work-item in a kernel that has one for each of CHANNELS, in
   each of BLOCKS, of each head's chunk number *INDEX.  Where there is no such
   chunk, it has no tokens.  */
FUNCTION struct site
find_site (struct smx_delta_shape shape, GLOBAL const int64_t *table,
           int64_t channels, int blocks, int64_t *index)
{
  struct site site = { { 0 } };
  *index = GLOBAL_ID;
  site.channels = (int)channels;
  site.channel = (int)peel (index, channels);
  site.first = (int)peel (index, blocks) * SPAN;
  site.head = peel (index, shape.H);
  if (*index < shape.chunks.count)
    site.chunk = find_chunk (shape.chunks, table, *index);
  return site;
}

/* Of the last block that has a token.  */
FUNCTION int
last_block_start (struct chunk chunk)
{
  return (chunk.length - 1) / SPAN * SPAN;
}

/* The memory's vectors.  */

struct sources
{
  GLOBAL const element *q, *k;
  GLOBAL const real *q_factor, *k_factor;
  GLOBAL const void *kappa, *beta;
  struct smx_delta_vectors views;
  int64_t group;
};

FUNCTION struct strip
load_normed (GLOBAL const element *data, struct smx_view view,
             GLOBAL const real *factor, struct smx_view factor_view,
             struct site site, int64_t group)
{
  site.head = group;
  struct strip strip = load_element_strip (data, view, site);
  if (factor_view.dtype)
    strip = times (strip, load_strip (factor, factor_view, site, 0));
  return strip;
}

FUNCTION struct strip
load_q (struct sources in, struct site site)
{
  return times (load_normed (in.q, in.views.q, in.q_factor, in.views.q_factor,
                             site, in.group),
                strip_of (real_of (in.views.scale)));
}

FUNCTION struct strip
load_k (struct sources in, struct site site)
{
  return load_normed (in.k, in.views.k, in.k_factor, in.views.k_factor, site,
                      in.group);
}

FUNCTION struct strip
load_kappa (struct sources in, struct site site)
{
  if (in.views.kappa.dtype)
    return load_either_strip (in.kappa, in.views.kappa, site);
  return times (load_k (in, site),
                load_either_strip (in.beta, in.views.beta, site));
}

/* Decays.  DECAYS holds each token's own, and 1 past the chunk's end.  *DECAY
   is that over what lies beyond the block, and then takes in the block.  */

/* To each token, from before the block.  */
FUNCTION struct strip
decays_from_start (struct strip decays, real *decay)
{
  UNROLL_ON_GPU
  for (int i = 0; i < SPAN; i++)
    decays.at[i] = *decay *= decays.at[i];
  return decays;
}

/* From each token, to after the block.  */
FUNCTION struct strip
decays_to_end (struct strip decays, real *decay)
{
  struct strip factors;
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
  struct smx_scan_shape sizes = { shape.chunks };
  sizes.P = shape.V;
  sizes.N = shape.K;
  return state_matrix (edge, edge_view, between, between_view, sizes, chunk,
                       head, after);
}

/* Matrices of pairs.  */

FUNCTION int64_t
pair_index (struct smx_view view, struct site site, int t, int u)
{
  return AT3 (view, site.chunk.batch, site.chunk.start, site.head)
         + t * view.stride[1] + u;
}

/* Row T from column FIRST, which starts a block that is not after T's.  A row
   past the chunk's end reads as its last, which spares a test.  */
FUNCTION struct strip
load_pairs (GLOBAL const real *data, struct smx_view view, struct site site,
            int t, int first)
{
  struct strip row;
  data += pair_index (view, site, min (t, site.chunk.length - 1), first);
  UNROLL
  for (int i = 0; i < SPAN; i += 4)
    unpack4 (*(GLOBAL const real4 *)(data + i), row.at + i);
  return row;
}

#endif
