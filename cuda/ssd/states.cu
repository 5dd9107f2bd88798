/* SSD's chunk states and state passing: S <- decay S + (w x)^T k for each
   chunk in order, or dS <- decay dS + dy^T q in reverse.

   When there are too few heads to fill the GPU, a first walk finds what each
   segment adds to the state and what it multiplies it by, and these are
   chained, so that every segment's walk can start at once.  For backward, both
   directions are walked together, and save the state and its gradient at each
   chunk of a range, or at each pair of chunks, rounded, as images of tiles.

   A block of one warpgroup walks one segment of one slice of one head.  */

#include "cuda/ssd/gate.cuh"
#include "cuda/ssd/plan.cuh"
#include "cuda/ssd/rotation.cuh"

namespace smx
{
namespace
{

/* A chunk's x and k, or in reverse its dy and q.  */
template <int panels> struct Stage
{
  Tile x, k[panels];
};

template <int panels, int rotated> struct Layout
{
  Tile spare[panels];
  Stage<panels> stages[2];
  /* A walk that has no use for z keeps a third stage there.  */
  union
  {
    Tile z[2];
    Stage<rotated == 0 ? panels : 1> third;
  };
  Rotary<panels, rotated> rotary;
  ChunkScalars<StateWeights, rotated> scalars[rotated > 0 ? 2 : 3];
  BlockMaximum<4> state_maxima[2];
  GateMaxima<warpgroup_size> gate_maxima;
  Arrival arrivals[3];

  SMX_INLINE Stage<panels> &
  stage (int index)
  {
    return reinterpret_cast<Stage<panels> *> (spare + panels)[index];
  }
};

#if SMX_HAS_TILES

template <typename T, int panels, int rotated> struct Walker
{
  const Walk &walk;
  const OwnSegment &segment;
  SavedStates saved;
  Layout<panels, rotated> &shared;
  State<T, panels, rotated> state;
  float2 factor; /* of the pair that has this thread's number */

  SMX_INLINE bool
  gated () const
  {
    return segment.reverse && walk.scan.z.width > 0;
  }

  /* A plain walk does so little with a chunk that it would wait for memory
     with only one under way.  */
  SMX_INLINE int
  stages () const
  {
    return rotated == 0 && !gated () ? 3 : 2;
  }

  /* With two stages, the chunk after the next waits in the cache.  */
  SMX_INLINE void
  prefetch (int walked) const
  {
    if (walked >= segment.chunks)
      return;
    const Scan &scan = walk.scan;
    Chunk chunk = segment.chunk (walked);
    int warp = warp_in_block ();
    if (warp == 0 || (warp == 1 && gated ()))
      prefetch_tile (warp == 1         ? scan.z
                     : segment.reverse ? scan.y
                                       : scan.x,
                     chunk, segment.head, segment.slice);
    else if (rotated > 0 && warp == 2 && lane () == 0)
      prefetch_bulk (scan.phases
                         + scan.chunk_head (chunk.index, segment.head)
                               * scan.phase_panels,
                     rotated * sizeof (Phases));
  }

  SMX_INLINE void
  refill (int walked, int stage)
  {
    const Scan &scan = walk.scan;
    fetch<warpgroup_size> (
        shared.arrivals[stage], walked < segment.chunks, [&] (auto &copy) {
          Chunk chunk = segment.chunk (walked);
          int head = segment.head;
          int64_t index = scan.chunk_head (chunk.index, head);
          copy.tile (shared.stage (stage).x, segment.reverse ? scan.y : scan.x,
                     chunk, head, segment.slice);
          copy.tiles (shared.stage (stage).k,
                      segment.reverse ? scan.q : scan.k, chunk, segment.group);
          fetch_scalars (copy, shared.scalars[stage], scan,
                         scan.state_weights (segment.reverse, index), index);
          if constexpr (rotated > 0)
            shared.rotary.fetch_phases (copy, scan, index);
          if (gated ())
            copy.tile (shared.z[stage], scan.z, chunk, head, segment.slice);
          if constexpr (rotated > 0)
            if (walked == 0)
              shared.rotary.fetch_biases (copy, scan, head);
        });
  }

  /* Returns the unit of x or dy.  */
  SMX_INLINE float
  receive (int walked, Slot slot)
  {
    int stage = slot.stage;
    shared.arrivals[stage].await (slot.parity, stages () == 3);
    if constexpr (rotated > 0)
      {
        share_arrivals ();
        shared.rotary.template apply<T, warpgroup_size, 1> (
            { shared.stage (stage).k }, segment.reverse ? 0 : 1);
      }
    GateUnits units;
    if (gated ())
      units = gate_gradient<T, false> (shared.stage (stage).x, shared.z[stage],
                                       shared.gate_maxima);
    if (needs_scaling<T> && saved.tiles)
      shared.state_maxima[walked & 1].offer (largest_in (state.s));
    publish_tiles ();
    return needs_scaling<T> ? units.dy : 1;
  }

  /* Whether the state is needed as it meets that chunk.  */
  SMX_INLINE bool
  is_wanted (int walked) const
  {
    int chunk = segment.chunk (walked).index;
    return !walk.pairs_chunks
           || partner_of (segment.sequence, chunk) != chunk - segment.step;
  }

  /* In f16 the state is kept near 1, since backward.cu multiplies it by
     decayed values that may be subnormal, and must not magnify their
     rounding.  */
  SMX_INLINE void
  save (int walked)
  {
    int chunk = segment.chunk (walked).index - walk.range.first_chunk;
    int64_t index
        = walk.scan.chunk_head (chunk, segment.head) * walk.scan.slices
          + segment.slice;
    float scale = 1;
    if constexpr (needs_scaling<T>)
      {
        scale = scale_into<-6, 6> (shared.state_maxima[walked & 1].take ());
        if (threadIdx.x == 0)
          saved.units[index] = { inverse_of (scale) };
      }
    await_sends ();
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      store_fragment (shared.spare[panel],
                      narrow_scaled<T> (state.s[panel], scale));
    send_images (saved.tiles + index * panels, shared.spare);
  }

  SMX_INLINE void
  extend_factor (const ChunkScalars<StateWeights, rotated> &scalars)
  {
    float decay = scalars.weights.decay;
    factor = { factor.x * decay, factor.y * decay };
    if constexpr (rotated > 0)
      if (own_warp () < rotated)
        factor = rotate (factor.x, factor.y,
                         scalars.rotations[own_warp ()].pair[lane ()],
                         !segment.reverse);
  }

  SMX_INLINE void
  advance (int walked, Slot slot)
  {
    int stage = slot.stage;
    const ChunkScalars<StateWeights, rotated> &scalars = shared.scalars[stage];
    float unit = receive (walked, slot);
    refill (walked + stages () - 1, slot.previous_stage (stages ()));
    if (stages () == 2)
      prefetch (walked + 2);
    if (segment.reverse)
      state.rotate_by (scalars, false);
    if (!saved.tiles)
      extend_factor (scalars);
    else if (is_wanted (walked))
      save (walked);
    state.add_chunk (shared.stage (stage).x, shared.stage (stage).k,
                     scalars.weights, unit, segment.height (walk.scan));
    state.template await_chunk<0> ();
    if (!segment.reverse)
      state.rotate_by (scalars, true);
  }
};

#endif

template <typename T, int panels, int rotated>
__global__ void
__launch_bounds__ (warpgroup_size, 2)
    chunk_states (const __grid_constant__ Walk walk)
{
#if SMX_HAS_TILES
  await_earlier_kernel ();
  OwnSegment segment (walk, walk.directions);
  const Direction &direction = walk.ways[segment.reverse];
  if (segment.spare || (!direction.saved.tiles && segment.closes))
    return;
  Walker<T, panels, rotated> walker{
    walk, segment, direction.saved, shared_memory<Layout<panels, rotated>> (),
    {},   { 1, 0 }
  };
  open_arrivals (walker.shared.arrivals);
#pragma unroll 1
  for (int stage = 0; stage < walker.stages () - 1; stage++)
    walker.refill (stage, stage);
  walker.state.begin (walk.scan, direction, segment, walk.scan.N,
                      direction.saved.tiles != nullptr);
  Slot slot;
  for (int walked = 0; walked < segment.chunks; walked++)
    {
      walker.advance (walked, slot);
      slot = slot.next (walker.stages ());
    }
  await_sends ();
  if (direction.saved.tiles)
    {
      walker.state.end (walk.scan, direction, segment, walk.scan.N);
      return;
    }
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    direction.carried[segment.walker * panels + panel].write (
        walker.state.s[panel]);
  if (threadIdx.x < tile_size)
    direction.factors[segment.walker * tile_size + threadIdx.x]
        = walker.factor;
#endif
}

/* carried[segment] += factor[segment] carried[segment before], in place.  A
   block owns one of the eight blocks of a panel of a sequence's state.  */
__global__ void
__launch_bounds__ (warpgroup_size)
    chain_segments (const __grid_constant__ Walk walk, int panels,
                    bool reverse)
{
  await_earlier_kernel ();
  const Scan &scan = walk.scan;
  const Direction &direction = walk.ways[reverse];
  int j = blockIdx.x % 8, panel = blockIdx.x / 8 % panels;
  int slices = scan.H * scan.slices, own = blockIdx.x / 8 / panels;
  Sequence sequence = scan.time.sequence (own / slices);
  int first = sequence.first_segment + (reverse ? sequence.segments - 1 : 0);
  float4 state = {};
  for (int walked = 0; walked < sequence.segments - 1; walked++)
    {
      int64_t index
          = int64_t (reverse ? first - walked : first + walked) * slices
            + own % slices;
      float2 factor = direction.factors[index * tile_size + panel * panel_pairs
                                        + own_column (j) / 2];
      float4 &carried
          = direction.carried[index * panels + panel].blocks[j][threadIdx.x];
      float2 upper = rotate (state.x, state.y, factor);
      float2 lower = rotate (state.z, state.w, factor);
      float4 added = carried;
      carried = state = { added.x + upper.x, added.y + upper.y,
                          added.z + lower.x, added.w + lower.y };
    }
}

}

void
Plan::run_walk (const Shape &shape, const Walk &walk)
{
  with_shape (shape, [&] (auto type, auto panels, auto rotated) {
    launch_early (chunk_states<decltype (type), panels (), rotated ()>,
                  walk.blocks (), warpgroup_size,
                  sizeof (Layout<panels (), rotated ()>), walk);
  });
}

Walk
Plan::carry_segments (const Part &part,
                      std::initializer_list<EndStates> directions)
{
  const Shape &shape = part.shape;
  Walk walk
      = { part.scan, order, { 0, scan.time.segments, 0, scan.time.chunks },
          0,         {},    false };
  int64_t slices = int64_t (scan.H) * scan.slices;
  int64_t carriers = most_segments > 1 ? scan.time.segments * slices : 0;
  for (const EndStates &states : directions)
    walk.ways[walk.directions++]
        = { part.columns_of (states.first),
            part.columns_of (states.last),
            take<SpilledTile> (carriers * shape.panels),
            take<float2> (carriers * tile_size),
            {} };
  if (most_segments > 1)
    run_walk (shape, walk);
  for (int way = 0; way < walk.directions && most_segments > 2; way++)
    launch_early (chain_segments,
                  scan.time.sequences * slices * shape.panels * 8,
                  warpgroup_size, 0, walk, shape.panels, way == 1);
  return walk;
}

}
