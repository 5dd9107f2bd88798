/* Sequences cut into chunks, as planners and kernels both see them.

   Chunks are numbered in order, and none spans two sequences.  Each is full
   but a sequence's last.  An empty sequence has one chunk, of no tokens.  So
   the boundaries that lie inside sequences number COUNT - SEQUENCES, and the
   one after chunk c of sequence s is number c - s.

   Packed sequences need a table, which holds
     COUNT + 1 pairs: each chunk's sequence and first row, then (S, T);
     S + 1 entries: each sequence's first chunk, then the chunks in use.

   With offsets in device memory, COUNT is the most that they could need.  The
   chunks left over are spare, and their pairs are (S, T).  Each is like the
   chunk of an empty sequence, but one that has no states.  */

#ifndef SMX_CL_COMMON_CHUNKS_H
#define SMX_CL_COMMON_CHUNKS_H

#include "cl/common/view.h"

struct smx_chunks
{
  int64_t count, sequences;
  int64_t length;       /* of a full chunk */
  int64_t tokens;       /* T */
  int64_t per_sequence; /* 0: they are packed */
  int64_t table_offset;
};

#ifdef SMX_IN_KERNEL

/* The rows [start, start + length) of batch entry BATCH.  */
struct chunk
{
  int64_t sequence, batch, start;
  int64_t next_boundary; /* unless it is the last */
  int length;
  bool first, last; /* in its sequence */
  bool spare;       /* then SEQUENCE does not exist */
};

struct sequence
{
  int64_t batch, start, length;
  int64_t first_boundary;
};

FUNCTION struct chunk
find_chunk (struct smx_chunks chunks, GLOBAL const int64_t *table,
            int64_t index)
{
  struct chunk chunk;
  if (chunks.per_sequence)
    {
      int64_t rest = index;
      chunk.start = peel (&rest, chunks.per_sequence) * chunks.length;
      chunk.sequence = chunk.batch = rest;
      int64_t left = chunks.tokens - chunk.start;
      chunk.spare = false;
      chunk.first = chunk.start == 0;
      chunk.last = left <= chunks.length;
      chunk.length = (int)(chunk.last ? left : chunks.length);
    }
  else
    {
      GLOBAL const int64_t *pair = table + chunks.table_offset + 2 * index;
      chunk.sequence = pair[0];
      chunk.batch = 0;
      chunk.start = pair[1];
      chunk.spare = chunk.sequence == chunks.sequences;
      chunk.first = index == 0 || pair[-2] != chunk.sequence || chunk.spare;
      chunk.last = pair[2] != chunk.sequence || chunk.spare;
      chunk.length = (int)(pair[3] - chunk.start);
    }
  chunk.next_boundary = index - chunk.sequence;
  return chunk;
}

FUNCTION struct sequence
find_sequence (struct smx_chunks chunks, GLOBAL const int64_t *table,
               int64_t index)
{
  struct sequence sequence
      = { index, 0, chunks.tokens, index * (chunks.per_sequence - 1) };
  if (!chunks.per_sequence)
    {
      GLOBAL const int64_t *pairs = table + chunks.table_offset;
      GLOBAL const int64_t *firsts = pairs + 2 * (chunks.count + 1);
      sequence.batch = 0;
      sequence.start = pairs[2 * firsts[index] + 1];
      sequence.length = pairs[2 * firsts[index + 1] + 1] - sequence.start;
      sequence.first_boundary = firsts[index] - index;
    }
  return sequence;
}

#endif

#endif
