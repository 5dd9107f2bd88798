/* Offsets in device memory, which no planner can read.  One work-group makes
   the table that a planner would have sent.  If the offsets are bad, that is
   the table of [0, T, ..., T], and offsets_spoil then fills the results with
   NaN.  */

#include "cl/common/kernel.h"

#include "cl/common/params.h"

#if TYPE == SMX_F32

struct offsets
{
  GLOBAL const void *data;
  struct smx_offsets_params p;
  bool good;
};

/* Every work-item calls this.  */
FUNCTION struct offsets
check_offsets (GLOBAL const void *data, struct smx_offsets_params p,
               LOCAL real *space)
{
  bool bad = false;
  for (int64_t s = LOCAL_ID; s < p.sequences; s += LOCAL_SIZE)
    {
      int64_t start = load_index (data, p.dtype, p.offset + s * p.stride);
      int64_t end = load_index (data, p.dtype, p.offset + (s + 1) * p.stride);
      bad = bad || end < start || (s == 0 && start != 0)
            || (s == p.sequences - 1 && end != p.tokens);
    }
  struct offsets offsets = { data, p, group_sum (bad, space) == 0 };
  return offsets;
}

FUNCTION int64_t
offset_at (struct offsets offsets, int64_t s)
{
  struct smx_offsets_params p = offsets.p;
  if (offsets.good)
    return load_index (offsets.data, p.dtype, p.offset + s * p.stride);
  return s > 0 ? p.tokens : 0;
}

/* Of up to LENGTH tokens each, and at least LEAST.  */
FUNCTION int64_t
pieces_in (struct offsets offsets, int64_t s, int64_t length, int least)
{
  int64_t tokens = offset_at (offsets, s + 1) - offset_at (offsets, s);
  return tokens > 0 ? quotient (tokens - 1, length) + 1 : least;
}

/* FIRSTS[s STRIDE] = the pieces in the sequences before s, for s up to S.  A
   work-item owns a run of sequences.  */
FUNCTION void
number_pieces (GLOBAL int64_t *firsts, int stride, struct offsets offsets,
               int64_t length, int least, LOCAL int64_t *sums)
{
  int64_t S = offsets.p.sequences, run = quotient (S - 1, LOCAL_SIZE) + 1;
  int64_t first = LOCAL_ID * run, end = first + run < S ? first + run : S;
  int64_t sum = 0;
  for (int64_t s = first; s < end; s++)
    sum += pieces_in (offsets, s, length, least);
  sums[LOCAL_ID] = sum;
  BARRIER ();
  sum = 0;
  for (int i = 0; i < LOCAL_ID && first < end; i++)
    sum += sums[i];
  if (LOCAL_ID == 0)
    firsts[0] = 0;
  for (int64_t s = first; s < end; s++)
    firsts[(s + 1) * stride] = sum += pieces_in (offsets, s, length, least);
  GLOBAL_BARRIER ();
}

/* The table of cl/common/chunks.h.  */
KERNEL (offsets_chunks)
(GLOBAL const void *data, GLOBAL int64_t *table,
 struct smx_chunk_table_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  LOCAL_ARRAY int64_t sums[SMX_MAX_GROUP_SIZE];
  struct offsets offsets = check_offsets (data, p.offsets, space);
  GLOBAL int64_t *pairs = table + p.table, *firsts = pairs + 2 * (p.count + 1);
  int64_t S = p.offsets.sequences;
  number_pieces (firsts, 1, offsets, p.length, 1, sums);
  for (int64_t chunk = LOCAL_ID; chunk <= p.count; chunk += LOCAL_SIZE)
    {
      int64_t s = 0;
      for (int64_t beyond = S + 1; beyond - s > 1;)
        {
          int64_t middle = (s + beyond) >> 1;
          if (firsts[middle] <= chunk)
            s = middle;
          else
            beyond = middle;
        }
      int64_t before = s < S ? (chunk - firsts[s]) * p.length : 0;
      pairs[2 * chunk] = s;
      pairs[2 * chunk + 1] = (offset_at (offsets, s) + before) << p.row_bits;
    }
}

/* The table of cuda/common/timeline.cuh: S + 1 triples of a sequence's first
   token, chunk and segment.  */
KERNEL (offsets_timeline)
(GLOBAL const void *data, GLOBAL int64_t *table, struct smx_timeline_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  LOCAL_ARRAY int64_t sums[SMX_MAX_GROUP_SIZE];
  struct offsets offsets = check_offsets (data, p.offsets, space);
  table += p.table;
  for (int64_t s = LOCAL_ID; s <= p.offsets.sequences; s += LOCAL_SIZE)
    table[3 * s] = offset_at (offsets, s);
  number_pieces (table + 1, 3, offsets, p.chunk_length, 0, sums);
  number_pieces (table + 2, 3, offsets, p.segment_length, 1, sums);
}

/* All ones is a NaN in each type.  */
FUNCTION void
spoil (GLOBAL uint16_t *data, struct smx_spoiled tensor)
{
  for (int64_t number = GLOBAL_ID; number < tensor.count;
       number += GLOBAL_SIZE)
    {
      int64_t rest = number, index = tensor.offset;
      UNROLL
      for (int axis = SMX_SPOILED_RANK - 1; axis >= 0; axis--)
        index += peel (&rest, tensor.shape[axis]) * tensor.stride[axis];
      for (int64_t i = 0; i < tensor.halves; i++)
        data[index * tensor.halves + i] = 0xffff;
    }
}

/* Each work-group checks the offsets for itself.  */
KERNEL (offsets_spoil)
(GLOBAL const void *data, GLOBAL uint16_t *a, GLOBAL uint16_t *b,
 GLOBAL uint16_t *c, GLOBAL uint16_t *d, GLOBAL uint16_t *e,
 GLOBAL uint16_t *f, GLOBAL uint16_t *g, struct smx_spoil_params p)
{
  LOCAL_ARRAY real space[SMX_MAX_GROUP_SIZE];
  if (check_offsets (data, p.offsets, space).good)
    return;
  spoil (a, p.tensors[0]);
  spoil (b, p.tensors[1]);
  spoil (c, p.tensors[2]);
  spoil (d, p.tensors[3]);
  spoil (e, p.tensors[4]);
  spoil (f, p.tensors[5]);
  spoil (g, p.tensors[6]);
}

#endif
