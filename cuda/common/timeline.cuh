/* How time is cut.  Each sequence is cut into chunks of 64 tokens from its
   start, and its chunks into segments, which are walked in parallel.  Both
   are numbered through all sequences.  An empty sequence has one segment and
   no chunk.  suits_tiles sees that all these numbers fit an int.

   With offsets in device memory, a grid covers the most chunks and segments
   that they could need.  Those left over are spare: their blocks return at
   once, and sums leave them out.  */

#ifndef SMX_COMMON_TIMELINE_CUH
#define SMX_COMMON_TIMELINE_CUH

#include "cuda/common/divisor.cuh"
#include "cuda/tiles/tile.cuh"

namespace smx
{

struct Chunk
{
  int index;
  int rows;
  int batch, start;
};

struct Sequence
{
  int index;
  int first_chunk, chunks, first_segment, segments;
  int batch, start, length;

  SMX_INLINE Chunk
  chunk (int chunk_index) const
  {
    int before = (chunk_index - first_chunk) * tile_size;
    return { chunk_index, min (length - before, tile_size), batch,
             start + before };
  }

  /* False for a spare one, which is found in the last sequence.  */
  SMX_INLINE bool
  has_segment (int segment) const
  {
    return segment - first_segment < segments;
  }
};

/* A segment's chunks, in the order of a walk.  */
struct Segment
{
  Sequence sequence;
  int first_chunk, chunks, step;
  bool opens, closes; /* its sequence */

  SMX_INLINE Chunk
  chunk (int walked) const
  {
    return sequence.chunk (first_chunk + step * walked);
  }
};

struct Timeline
{
  /* Where a packed sequence begins; one more entry marks the end.  */
  struct Entry
  {
    int64_t token, chunk, segment;
  };

  const Entry *table; /* null: each batch entry is a sequence */
  int tokens;
  int sequences, chunks, segments;
  int segment_chunks;
  bool has_spares;
  Divisor own_chunks, own_segments; /* of each sequence, without a table */

  SMX_INLINE int
  used_chunks () const
  {
    return has_spares ? int (table[sequences].chunk) : chunks;
  }

  SMX_INLINE Sequence
  sequence (int index) const
  {
    if (!table)
      return { index,
               index * own_chunks,
               own_chunks,
               index * own_segments,
               own_segments,
               index,
               0,
               tokens };
    Entry first = table[index], next = table[index + 1];
    return { index,
             int (first.chunk),
             int (next.chunk - first.chunk),
             int (first.segment),
             int (next.segment - first.segment),
             0,
             int (first.token),
             int (next.token - first.token) };
  }

  SMX_INLINE Sequence
  sequence_of_chunk (int chunk) const
  {
    return sequence (table ? search (&Entry::chunk, chunk)
                           : own_chunks.quotient (chunk));
  }

  SMX_INLINE Sequence
  sequence_of_segment (int segment) const
  {
    return sequence (table ? search (&Entry::segment, segment)
                           : own_segments.quotient (segment));
  }

  SMX_INLINE Segment
  segment (int index, bool reverse) const
  {
    Sequence whole = sequence_of_segment (index);
    int ordinal = index - whole.first_segment;
    int before = ordinal * segment_chunks;
    int count = min (segment_chunks, whole.chunks - before);
    bool earliest = ordinal == 0, latest = ordinal == whole.segments - 1;
    return { whole,
             whole.first_chunk + before + (reverse ? count - 1 : 0),
             count,
             reverse ? -1 : 1,
             reverse ? latest : earliest,
             reverse ? earliest : latest };
  }

private:
  /* The last sequence that begins at or before WANTED.  */
  SMX_INLINE int
  search (int64_t Entry::*field, int wanted) const
  {
    int low = 0;
    for (int high = sequences; high - low > 1;)
      {
        int middle = low + (high - low) / 2;
        if (table[middle].*field <= wanted)
          low = middle;
        else
          high = middle;
      }
    return low;
  }
};

}

#endif
