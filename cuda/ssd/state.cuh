/* The state of one slice of one head, which a warpgroup holds in f32 registers
   while it walks a segment.  Backward, the same walk in reverse carries the
   state's gradient, with q and dy in the places of k and x.  */

#ifndef SMX_SSD_STATE_CUH
#define SMX_SSD_STATE_CUH

#include "cuda/ssd/scan.cuh"
#include "cuda/tiles/product.cuh"

namespace smx
{

/* Consecutive segments, and the chunks that they hold.  */
struct SegmentRange
{
  int first_segment, segments, first_chunk, chunks;
};

/* An entry in the order of a packed call's segments.  A range's longest go
   first, since one that started late would finish alone.  */
struct QueuedSegment
{
  int chunks, segment;
};

/* Of a saved state's panels, in f16.  */
struct alignas (16) StateUnit
{
  float value;
};

/* The state as it meets each of a range's chunks.  */
struct SavedStates
{
  Tile *tiles;      /* [chunks,H,slices,panels] */
  StateUnit *units; /* [chunks,H,slices] */
};

/* For paired_backward.cu: the other chunk of a pair, or else CHUNK.  No pair
   spans two segments.  */
SMX_INLINE int
partner_of (const Sequence &sequence, int chunk)
{
  return sequence.first_chunk
         + min ((chunk - sequence.first_chunk) ^ 1, sequence.chunks - 1);
}

/* What belongs to one direction.  */
struct Direction
{
  View first, last; /* [S,H,P,N], in the order of the walk */
  /* The state after each segment, [segments,H,slices,panels].  */
  SpilledTile *carried;
  /* What a segment multiplies each pair of a state by, as a complex number;
     [segments,H,slices,64].  */
  float2 *factors;
  /* If this is null, the walk fills the two above instead.  */
  SavedStates saved;
};

struct Walk
{
  Scan scan;
  const QueuedSegment *order; /* null unless packed */
  SegmentRange range;
  int directions;
  Direction ways[2]; /* forward and in reverse, or those of paired parts */
  bool pairs_chunks; /* and saves a state only as it meets a pair */

  int64_t
  blocks () const
  {
    return int64_t (directions) * range.segments * scan.H * scan.slices;
  }
};

/* The segment that a block walks.  Heads vary fastest, so that blocks that run
   together find their q and k in the cache.  */
struct OwnSegment : Segment
{
  int head, slice, group;
  int64_t walker; /* in [segments,H,slices] */
  bool reverse;
  bool spare;

  SMX_INLINE
  OwnSegment (const Walk &walk, int directions)
  {
    const Scan &scan = walk.scan;
    slice = blockIdx.x % scan.slices;
    head = blockIdx.x / scan.slices % scan.H;
    group = head / scan.heads_per_group;
    int position = blockIdx.x / scan.slices / scan.H;
    reverse = directions == 2
              && (walk.order ? position % 2 : position / walk.range.segments);
    int index
        = walk.order
              ? walk.order[walk.range.first_segment + position / directions]
                    .segment
              : walk.range.first_segment + position % walk.range.segments;
    walker = (int64_t (index) * scan.H + head) * scan.slices + slice;
    Segment::operator= (scan.time.segment (index, reverse));
    spare = !sequence.has_segment (index);
  }

  /* Of the slice; over 64 unless it is the last.  */
  SMX_INLINE int
  height (const Scan &scan) const
  {
    return scan.P - slice * tile_size;
  }
};

/* The small things that a walk fetches with each chunk.  */
template <typename Factors, int rotated> struct ChunkScalars
{
  Factors weights;
  ChunkRotation rotations[rotated];
};

template <typename Factors> struct ChunkScalars<Factors, 0>
{
  Factors weights;
};

template <typename Copy, typename Factors, int rotated>
SMX_INLINE void
fetch_scalars (Copy &copy, ChunkScalars<Factors, rotated> &to,
               const Scan &scan, const Factors *weights, int64_t chunk_head)
{
  copy.object (to.weights, weights);
  if constexpr (rotated > 0)
    copy.object (to.rotations,
                 scan.rotations + chunk_head * scan.phase_panels);
}

template <typename T, int panels, int rotated> struct State
{
  Accumulator s[panels] = {};
  RowScales<T> scales; /* of the product under way */

  SMX_INLINE static StatePart
  rows_of (const Scan &scan, const OwnSegment &segment, const View &states,
           int N)
  {
    return { states,       segment.sequence.index,
             segment.head, segment.slice,
             scan.P,       N };
  }

  /* Without CARRIED, only a segment that opens its sequence starts from
     anything.  DIRECTION's end states have N columns.  */
  SMX_INLINE void
  begin (const Scan &scan, const Direction &direction,
         const OwnSegment &segment, int N, bool carried)
  {
    if (segment.opens)
      read_state (s, rows_of (scan, segment, direction.first, N));
    else if (carried)
      {
        int64_t previous
            = segment.walker - segment.step * scan.H * scan.slices;
        SMX_UNROLL
        for (int panel = 0; panel < panels; panel++)
          direction.carried[previous * panels + panel].add_to (s[panel]);
      }
  }

  SMX_INLINE void
  end (const Scan &scan, const Direction &direction, const OwnSegment &segment,
       int N)
  {
    if (segment.closes)
      write_state (rows_of (scan, segment, direction.last, N), s);
  }

  /* Starts a batch of products that takes in a chunk.  X has HEIGHT
     columns that are not padding, and in reverse it counts in UNIT.  */
  SMX_INLINE void
  add_chunk (Tile &x, Tile *k, const StateWeights &of_state,
             [[maybe_unused]] float unit, [[maybe_unused]] int height)
  {
    Fragment weighted = load_transposed (x);
    if constexpr (needs_scaling<T>)
      {
        auto weigh = [&] (const Fragment &values) {
          Accumulator exact = widen<T> (values);
          each_pair ([&] (int j, int h) {
            uint2 w = of_state.read (j);
            exact.v[j][2 * h] *= unit * __uint_as_float (w.x);
            exact.v[j][2 * h + 1] *= unit * __uint_as_float (w.y);
          });
          return exact;
        };
        weighted = narrow<T> (weigh (weighted));
        scales = fit_rows<T> (
            weighted, [&] { return weigh (load_transposed (x)); }, height);
      }
    else
      weighted = of_state.times (weighted);
    scale_rows (s, of_state.decay, of_state.decay);
    scales.apply (s);
    begin_products (weighted, s);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      multiply<T> (s[panel], weighted, k[panel]);
    end_products ();
  }

  /* LATER batches may still be running.  */
  template <int later>
  SMX_INLINE void
  await_chunk ()
  {
    await_products<later> (s);
    scales.undo (s);
  }

  template <typename Scalars>
  SMX_INLINE void
  rotate_by ([[maybe_unused]] const Scalars &scalars,
             [[maybe_unused]] bool back)
  {
    if constexpr (rotated > 0)
      {
        SMX_UNROLL
        for (int panel = 0; panel < rotated; panel++)
          each_pair ([&] (int j, int h) {
            float *pair = &s[panel].v[j][2 * h];
            float2 result = rotate (
                pair[0], pair[1],
                scalars.rotations[panel].pair[own_column (j) / 2], back);
            pair[0] = result.x, pair[1] = result.y;
          });
      }
  }
};

}

#endif
