/* Which SSD scans the tensor-core kernels take, and their layout.  */

#include "cuda/ssd/plan.cuh"

#include <algorithm>

namespace smx
{
namespace
{

/* Of the part that starts at FIRST_PANEL and has MOST panels or fewer.  In
   Mamba-3 each part counts one as rotated, if only by a phase of zero, since
   the kernels that rotate also add the biases.  */
Shape
shape_of (const smx_call &call, int first_panel, int most)
{
  const smx_sizes &sizes = call.sizes;
  int panels
      = std::min (int (smx_ceil_div (sizes.N, tile_size)) - first_panel, most);
  if (sizes.R < 0)
    return { call.dtype, panels, 0 };
  int rotated = int (smx_ceil_div (sizes.R, panel_pairs)) - first_panel;
  return { call.dtype, panels, std::clamp (rotated, 1, panels) };
}

bool
has_room (const smx_cuda &cuda, const smx_call &call, int part_panels)
{
  Shape shape = shape_of (call, 0, part_panels);
  return (call.grads ? gradients_shared_bytes (shape)
                     : outputs_shared_bytes (shape))
         <= cuda.most_shared_bytes;
}

}

Rows
Part::columns_of (const Rows &rows) const
{
  Rows own = rows;
  own.data = advanced (rows.data, first_panel * tile_size);
  own.first_column += first_panel * tile_size;
  own.width = std::max (rows.width - first_panel * tile_size, 0);
  return own;
}

View
Part::columns_of (const View &states) const
{
  View own = states;
  own.data = advanced (static_cast<float *> (states.data),
                       first_panel * tile_size * states.strides[3]);
  return own;
}

Gradients
Part::columns_of (const Gradients &out) const
{
  Gradients own = out;
  own.q = columns_of (out.q);
  own.k = columns_of (out.k);
  own.sums = advanced (out.sums, scan.part * scan.items);
  own.skips = scan.part == 0 ? out.skips : nullptr;
  own.biases.data = advanced (out.biases.data, first_panel * tile_size);
  own.phases = advanced (out.phases, first_panel);
  return own;
}

Part
Plan::part (int index) const
{
  int first = index * part_panels;
  Part part = { shape_of (*call, first, part_panels), first, scan };
  Scan &own = part.scan;
  own.part = index;
  own.N = scan.N - first * tile_size;
  own.q = part.columns_of (scan.q);
  own.k = part.columns_of (scan.k);
  own.skips = advanced (scan.skips, index > 0 ? scan.H * scan.slices : 0);
  own.biases.data = advanced (scan.biases.data, first * tile_size);
  own.phases = advanced (scan.phases, first);
  own.rotations = advanced (scan.rotations, first);
  return part;
}

Plan::Plan (smx_cuda *cuda, smx_call *call)
    : Planner (cuda, call), dtype (call->dtype),
      part_panels (has_room (*cuda, *call, 2) ? 2 : 1)
{
  const smx_sizes &sizes = call->sizes;
  scan.H = Divisor::of (sizes.H);
  scan.P = int (sizes.P);
  scan.N = int (sizes.N);
  scan.heads_per_group = int (sizes.H / sizes.G);
  scan.slices = int (smx_ceil_div (sizes.P, tile_size));
  scan.parts = int (smx_ceil_div (sizes.N, part_panels * tile_size));
  int last_part = (scan.parts - 1) * part_panels;
  scan.phase_panels
      = last_part + shape_of (*call, last_part, part_panels).rotated;
  for (int first = 0; first <= last_part; first += part_panels)
    scan.rotated_panels
        |= ((1 << shape_of (*call, first, part_panels).rotated) - 1) << first;
  /* Backward has a walk for each direction.  With one part it cuts time as
     if it had not, so that two ranges can halve the saved states; with more,
     the parts already share that memory.  */
  bool doubled = call->grads ? scan.parts > 1 : pairs_parts (*cuda, *call);
  scan.time = cut_time (sizes.H * scan.slices * (doubled ? 2 : 1));
  scan.items = chunk_heads () * scan.slices;
  scan.weights = take<Weights> (chunk_heads ());
  if (call->grads)
    scan.from_state = take<StateWeights> (chunk_heads ());
  scan.skips = take<Skip> (2 * sizes.H * scan.slices);
  ranges[0] = { 0, scan.time.segments, 0, scan.time.chunks };
  if (call->grads && !scan.time.has_spares)
    cut_ranges ();
  if (call->offsets)
    order_segments ();
}

/* Calls VISIT with each one's number of chunks.  */
template <typename Visit>
void
Plan::each_segment (Visit visit) const
{
  for (int64_t sequence = 0; sequence < call->sizes.S; sequence++)
    {
      int left = int (
          smx_ceil_div (smx_sequence_of (call, sequence).length, tile_size));
      do
        visit (std::min (left, scan.time.segment_chunks));
      while ((left -= scan.time.segment_chunks) > 0);
    }
}

/* Half of the segments, walked both ways, fill the GPU as well as all of them
   walked one way.  So two ranges halve the saved states, and are used unless
   they would add over a third to the rounds of walks.  */
void
Plan::cut_ranges ()
{
  SegmentRange all = ranges[0], half = {};
  each_segment ([&] (int chunks) {
    if (2 * half.chunks < all.chunks)
      half = { 0, half.segments + 1, 0, half.chunks + chunks };
  });
  SegmentRange rest = { half.segments, all.segments - half.segments,
                        half.chunks, all.chunks - half.chunks };
  auto rounds = [&] (const SegmentRange &range) {
    return smx_ceil_div (int64_t (range.chunks) * scan.H * scan.slices,
                         int64_t (cuda->multiprocessors)
                             * scan.time.segment_chunks);
  };
  if (rest.chunks > 0
      && 3 * (rounds (half) + rounds (rest)) <= 4 * rounds (all))
    ranges[0] = half, ranges[1] = rest;
}

void
Plan::order_segments ()
{
  order = make_table<QueuedSegment> (
      scan.time.segments, [&] (QueuedSegment *queue) {
        int segment = 0;
        each_segment ([&] (int chunks) {
          queue[segment] = { chunks, segment };
          segment++;
        });
        for (const SegmentRange &range : ranges)
          std::sort (queue + range.first_segment,
                     queue + range.first_segment + range.segments,
                     [] (QueuedSegment a, QueuedSegment b) {
                       return a.chunks != b.chunks ? a.chunks > b.chunks
                                                   : a.segment < b.segment;
                     });
      });
}

void
Plan::backward (const EndStates &states, const EndStates &gradients,
                const Gradients &out)
{
  int64_t items = int64_t (std::max (ranges[0].chunks, ranges[1].chunks))
                  * scan.H * scan.slices;
  SavedStates saved[2];
  for (SavedStates &way : saved)
    way = { take<Tile> (items * part (0).shape.panels),
            dtype == SEQMIX_F16 ? take<StateUnit> (items) : nullptr };
  for (int index = 0; index < scan.parts; index++)
    {
      Part own = part (index);
      Walk walk = carry_segments (own, { states, gradients });
      walk.pairs_chunks = pairs_chunks (own.shape);
      walk.ways[0].saved = saved[0];
      walk.ways[1].saved = saved[1];
      for (const SegmentRange &range : ranges)
        if (range.chunks > 0)
          {
            walk.range = range;
            run_walk (own.shape, walk);
            run_gradients (own.shape, walk, own.columns_of (out));
          }
    }
}

}

bool
smx_ssd_takes (const smx_cuda *cuda, const smx_call *call)
{
  using namespace smx;
  const smx_sizes &sizes = call->sizes;
  return suits_tiles (*cuda, *call, sizes.P)
         && sizes.N <= int64_t (most_panels) * tile_size
         && sizes.P * sizes.N >= least_state_size
         && has_room (*cuda, *call, 1);
}
