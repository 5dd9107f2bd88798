/* The recurrence over a segment's chunks, which chunk.cuh computes.

   A block owns one segment of one head, in one direction.  Its first warpgroup
   is the producer, which keeps a ring of stages filled and writes the results
   out.  Each of the others is a consumer, with a slice of V.  They meet at one
   barrier for each chunk.

   In a summary, further slices start from the identity and have no values, so
   they end as the segment's transition matrix.  */

#include "cuda/gated_delta/chunk.cuh"

namespace smx::gated_delta
{
namespace
{

constexpr int most_stages = 3;

enum class Pass
{
  outputs,
  states,
  reverse
};

template <int panels, int consumers> struct alignas (1024) Stage
{
  ChunkTiles<panels> tiles;
  Tile values[consumers];
};

template <int panels, int consumers, bool saves> struct Layout
{
  using Spare = Tile[panels_at_once<panels>];

  Factors factors[most_stages];
  Arrival arrivals[most_stages];
  alignas (saves ? 1024
                 : 16) char spare[saves ? consumers * sizeof (Spare) : 1];
  Stage<panels, consumers> stages[most_stages]; /* as many as are allocated */
};

struct Job
{
  Scan scan;
  Recurrence recurrence;
  bool summary;
  int stages;
  int blocks_per_head[2]; /* in each direction */
};

#if SMX_HAS_TILES

/* What a block owns.  */
struct Segment
{
  Sequence sequence;
  int index, head, first_slice;
  int first_chunk, chunks, step; /* in the order of the pass */
  bool opens, closes;            /* its sequence, in that order */

  /* Heads vary fastest, so that a group's q and k are found in the cache.  */
  SMX_INLINE
  Segment (const Job &job, int consumers)
  {
    const Scan &scan = job.scan;
    int forward = scan.H * job.blocks_per_head[0];
    int both = forward + scan.H * job.blocks_per_head[1];
    int own = blockIdx.x % both;
    bool reverse = own >= forward;
    own -= reverse ? forward : 0;
    index = blockIdx.x / both;
    head = own / job.blocks_per_head[reverse];
    first_slice = own % job.blocks_per_head[reverse] * consumers;
    sequence = scan.time.sequence_of_segment (index);
    int ordinal = index - sequence.first_segment;
    int before = ordinal * scan.time.segment_chunks;
    chunks = min (scan.time.segment_chunks, sequence.chunks - before);
    step = reverse ? -1 : 1;
    first_chunk = sequence.first_chunk + before + (reverse ? chunks - 1 : 0);
    bool earliest = ordinal == 0, latest = ordinal == sequence.segments - 1;
    opens = reverse ? latest : earliest;
    closes = reverse ? earliest : latest;
  }

  SMX_INLINE Chunk
  chunk (int done) const
  {
    return sequence.chunk (first_chunk + step * done);
  }

  /* Those of the state, and those of the transition if anything needs it.  */
  SMX_INLINE int
  slices (const Job &job) const
  {
    return job.scan.slices
           + (job.summary && !opens && step > 0 ? job.scan.panels : 0);
  }
};

template <int panels, int consumers, Pass pass> struct Role
{
  static constexpr int threads = (consumers + 1) * warpgroup_size;

  const Job &job;
  const Segment &segment;
  using Shared = Layout<panels, consumers, pass != Pass::outputs>;
  Shared &shared;
  const Scan &scan = job.scan;
  const Direction &direction
      = job.recurrence.directions[pass == Pass::reverse];

  SMX_INLINE static void
  meet ()
  {
    role_barrier (threads);
  }
};

template <int panels, int consumers, Pass pass>
struct Producer : Role<panels, consumers, pass>
{
  using Base = Role<panels, consumers, pass>;
  using Base::direction, Base::job, Base::scan, Base::segment, Base::shared;

  int warp = warp_in_block ();

  /* With TMA, one warp moves the tiles.  */
  static constexpr int movers = SMX_HAS_WGMMA ? 32 : warpgroup_size;

  SMX_INLINE bool
  moves_tiles () const
  {
    return !SMX_HAS_WGMMA || warp == most_stages;
  }

  /* The triangles' blocks are too small for TMA.  Each stage has a warp for
     them, since publishing waits for all of a thread's copies.  */
  SMX_INLINE void
  refill (int done, int stage) const
  {
    Chunk chunk = segment.chunk (done);
    int group = segment.head / scan.heads_per_group;
    const Prepared *from
        = scan.prepared + scan.chunk_head (chunk, segment.head);
    Stage<panels, consumers> &to = shared.stages[stage];
    bool exists = done < segment.chunks;
    if (exists && warp == stage)
      {
        from->high.t.fetch (to.tiles.t);
        if (pass != Pass::states)
          from->high.p.fetch (to.tiles.p);
      }
    if (moves_tiles ())
      fetch<movers> (shared.arrivals[stage], exists, [&] (auto &copy) {
        copy.tiles (to.tiles.k, scan.k, chunk, group);
        copy.object (shared.factors[stage], &from->factors);
        if constexpr (pass != Pass::states)
          copy.tiles (to.tiles.q, scan.q, chunk, group);
        await_sends ();
        copy.tiles (to.values, direction.from, chunk, segment.head,
                    segment.first_slice);
      });
  }

  /* Lets the consumers begin chunk DONE.  */
  SMX_INLINE void
  hand_over ([[maybe_unused]] int done, Slot slot) const
  {
#if SMX_HAS_WGMMA
    if (warp == slot.stage && done < segment.chunks)
      {
        await_copies ();
        proxy_fence ();
        shared.arrivals[slot.stage].await (slot.parity);
      }
#else
    shared.arrivals[slot.stage].await (slot.parity, job.stages == most_stages);
#endif
    Base::meet ();
  }

  SMX_INLINE void
  run () const
  {
#pragma unroll 1
    for (int stage = 0; stage < job.stages; stage++)
      {
        PackedTriangle::clear_below (shared.stages[stage].tiles.t);
        PackedTriangle::clear_below (shared.stages[stage].tiles.p);
      }
    proxy_fence ();
#pragma unroll 1
    for (int stage = 0; stage < job.stages; stage++)
      refill (stage, stage);
    Slot slot;
    hand_over (0, slot);
#pragma unroll 1
    for (int done = 0; done < segment.chunks; done++)
      {
        int stage = slot.stage;
        slot = slot.next (job.stages);
        if (job.stages == 1)
          Base::meet ();
        else
          hand_over (done + 1, slot);
        if (!job.summary && moves_tiles ())
          send_tiles (direction.to, segment.chunk (done), segment.head,
                      segment.first_slice, shared.stages[stage].values);
        refill (done + job.stages, stage);
        if (job.stages == 1)
          hand_over (done + 1, slot);
      }
    await_sends ();
  }
};

template <int panels, int consumers, Pass pass>
struct Consumer : Role<panels, consumers, pass>
{
  using Base = Role<panels, consumers, pass>;
  using Base::direction, Base::job, Base::scan, Base::segment, Base::shared;

  int consumer;
  int slice = segment.first_slice + consumer;
  Accumulator state[panels] = {};

  SMX_INLINE StatePart
  part_of (const View &states, int index) const
  {
    return { states, index, segment.head, slice, scan.V, scan.K };
  }

  SMX_INLINE void
  begin ()
  {
    if (slice >= scan.slices)
      {
        SMX_UNROLL
        for (int panel = 0; panel < panels; panel++)
          each_pair ([&] (int j, int h) {
            int row = (slice - scan.slices - panel) * tile_size + own_row (h);
            state[panel].v[j][2 * h] = row == own_column (j);
            state[panel].v[j][2 * h + 1] = row == own_column (j) + 1;
          });
      }
    else if (segment.opens || !job.summary)
      read_state (
          state, segment.opens
                     ? part_of (direction.first, segment.sequence.index)
                     : part_of (direction.ends, segment.index - segment.step));
  }

  SMX_INLINE void
  end ()
  {
    if (slice >= scan.slices)
      {
#pragma unroll 1
        for (int way = 0; way < job.recurrence.count; way++)
          {
            /* In reverse, a row is multiplied by the transpose.  */
            View to = job.recurrence.directions[way].transitions;
            write_state ({ way == 0 ? to : to.transposed (), segment.index,
                           segment.head, slice - scan.slices, scan.K, scan.K },
                         state);
          }
      }
    else if (job.summary || segment.closes)
      write_state (job.summary
                       ? part_of (direction.ends, segment.index)
                       : part_of (direction.last, segment.sequence.index),
                   state);
  }

  SMX_INLINE void
  advance (int done, int stage)
  {
    int64_t index
        = int64_t (segment.first_chunk + segment.step * done) * scan.H
          + segment.head;
    int64_t own = index * scan.slices + slice;
    Saved saved = {};
    if (pass != Pass::outputs && !job.summary)
      saved = { direction.saved.states + own * panels,
                direction.saved.low_states + own * panels,
                direction.saved.low_rows + own };
    ChunkStep<panels> step
        = { state,
            shared.stages[stage].tiles,
            shared.stages[stage].values[consumer],
            reinterpret_cast<typename Base::Shared::Spare *> (
                shared.spare)[consumer],
            shared.factors[stage],
            scan.low[index],
            saved };
    /* The shuffle tells the compiler that a warp agrees on it.  */
    bool ill_conditioned
        = __shfl_sync (all_lanes, shared.factors[stage].ill_conditioned, 0);
    if constexpr (pass != Pass::reverse)
      step.template forward<pass == Pass::outputs> (ill_conditioned);
    else if (ill_conditioned)
      step.template reverse<2> ();
    else
      step.template reverse<1> ();
  }

  SMX_INLINE void
  run ()
  {
    bool has_slice = slice < segment.slices (job);
    if (has_slice)
      begin ();
    Base::meet ();
    Slot slot;
#pragma unroll 1
    for (int done = 0; done < segment.chunks; done++)
      {
        if (has_slice)
          advance (done, slot.stage);
        proxy_fence ();
        Base::meet ();
        if (job.stages == 1)
          Base::meet ();
        slot = slot.next (job.stages);
      }
    await_sends ();
    if (has_slice)
      end ();
  }
};

#endif

/* FORWARD is the pass of the forward direction.  */
template <int panels, int consumers, Pass forward>
__global__ void __launch_bounds__ ((consumers + 1) * warpgroup_size, 1)
    recur (const __grid_constant__ Job job)
{
#if SMX_HAS_TILES
  Segment segment (job, consumers);
  if (!segment.sequence.has_segment (segment.index)
      || (job.summary && segment.closes)
      || segment.first_slice >= segment.slices (job))
    return;
  auto &shared
      = shared_memory<Layout<panels, consumers, forward == Pass::states>> ();
  open_arrivals (shared.arrivals);
  constexpr Pass backward = forward == Pass::states ? Pass::reverse : forward;
  bool reverse = backward != forward && segment.step < 0;
  int role = __shfl_sync (all_lanes, threadIdx.x / warpgroup_size, 0);
  if (role == 0)
    {
      if constexpr (consumers > 1)
        release_registers<40> ();
      if (reverse)
        Producer<panels, consumers, backward>{
          { job, segment, shared }
        }.run ();
      else
        Producer<panels, consumers, forward>{
          { job, segment, shared }
        }.run ();
    }
  else
    {
      if constexpr (consumers > 1)
        claim_registers<232> ();
      if (reverse)
        Consumer<panels, consumers, backward>{ { job, segment, shared },
                                               role - 1 }
            .run ();
      else
        Consumer<panels, consumers, forward>{ { job, segment, shared },
                                              role - 1 }
            .run ();
    }
#endif
}

}

void
Plan::run_recurrence (const Recurrence &recurrence, bool summary)
{
  int64_t heads = int64_t (scan.time.segments) * scan.H;
  int slices[2] = { scan.slices + (summary ? scan.panels : 0),
                    recurrence.count == 2 ? scan.slices : 0 };
  auto start = [&] (auto panels, auto consumers) {
    Job job = { scan, recurrence, summary, most_stages, {} };
    for (int way = 0; way < 2; way++)
      job.blocks_per_head[way]
          = int (smx_ceil_div (slices[way], consumers ()));
    bool saves = summary || call->grads;
    int64_t bytes = saves ? sizeof (Layout<panels (), consumers (), true>)
                          : sizeof (Layout<panels (), consumers (), false>);
    for (; bytes > cuda->most_shared_bytes && job.stages > 1; job.stages--)
      bytes -= int64_t (sizeof (Stage<panels (), consumers ()>));
    launch (saves ? recur<panels (), consumers (), Pass::states>
                  : recur<panels (), consumers (), Pass::outputs>,
            heads * (job.blocks_per_head[0] + job.blocks_per_head[1]),
            (consumers () + 1) * warpgroup_size, bytes, job);
  };
  /* Two consumers fetch a chunk once, but share the tensor cores.  They need
     registers that only sm_90 lets a producer give up.  */
  bool paired = cuda->capability == 90 && slices[0] > 1
                && heads * (slices[0] + slices[1]) > cuda->multiprocessors;
  with_panels (scan.panels, [&] (auto panels) {
    if constexpr (panels () <= 2)
      if (paired)
        return start (panels, Constant<2> ());
    start (panels, Constant<1> ());
  });
}

}
