/* Gated DeltaNet's state passing and outputs: the recurrence over a segment's
   chunks, which chunk.cuh computes.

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

/* A chunk is posted so many later, when its stores no longer keep anyone
   waiting.  */
constexpr int posting_lag = 3;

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

__host__ __device__ constexpr int
threads_for (int consumers)
{
  return (consumers + 1) * warpgroup_size;
}

template <int panels, int consumers, Pass pass> struct Layout
{
  using Spare = Tile[panels_at_once<panels>];
  static constexpr size_t spare_bytes
      = pass == Pass::outputs ? 1 : consumers * sizeof (Spare);

  Factors factors[most_stages];
  Arrival arrivals[most_stages];
  alignas (pass == Pass::outputs ? 16 : 1024) char spare[spare_bytes];
  Stage<panels, consumers> stages[most_stages]; /* as many as are allocated */
};

struct Job
{
  Scan scan;
  Recurrence recurrence;
  bool summary;
  int stages;
  int blocks_per_head[2]; /* in each direction */
  Progress prepared,
      saved; /* of ut_transform.cu, and of the reverse direction */
};

#if SMX_HAS_TILES

/* What a block owns.  */
struct OwnSegment : Segment
{
  int index, head, first_slice;

  /* The reverse direction is slower, and goes first.  Heads vary fastest, so
     that a group's q and k are found in the cache.  */
  SMX_INLINE
  OwnSegment (const Job &job, int consumers)
  {
    const Scan &scan = job.scan;
    int own = blockIdx.x;
    int in_reverse = scan.time.segments * scan.H * job.blocks_per_head[1];
    bool reverse = own < in_reverse;
    own -= reverse ? 0 : in_reverse;
    index = own / (scan.H * job.blocks_per_head[reverse]);
    own %= scan.H * job.blocks_per_head[reverse];
    head = own / job.blocks_per_head[reverse];
    first_slice = own % job.blocks_per_head[reverse] * consumers;
    Segment::operator= (scan.time.segment (index, reverse));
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
  static constexpr int threads = threads_for (consumers);

  const Job &job;
  const OwnSegment &segment;
  using Shared
      = Layout<panels, consumers, pass == Pass::reverse ? Pass::states : pass>;
  Shared &shared;
  const Scan &scan = job.scan;
  const Direction &direction
      = job.recurrence.directions[pass == Pass::reverse];

  SMX_INLINE static void
  meet ()
  {
    role_barrier (threads);
  }

  SMX_INLINE void
  finish_sends () const
  {
    await_sends ();
    if (pass != Pass::reverse || !job.saved.counts)
      return;
    await_delivery<0> ();
    meet ();
  }
};

template <int panels, int consumers, Pass pass>
struct Producer : Role<panels, consumers, pass>
{
  using Base = Role<panels, consumers, pass>;
  using Base::direction, Base::job, Base::scan, Base::segment, Base::shared;

  int warp = warp_in_block ();
  int group = segment.head / scan.heads_per_group;
  int prepared_chunks = 0; /* as far as this warp knows */

  /* With TMA, one warp moves the tiles.  */
  static constexpr int movers = SMX_HAS_WGMMA ? 32 : warpgroup_size;

  SMX_INLINE bool
  moves_tiles () const
  {
    return !SMX_HAS_WGMMA || warp == most_stages;
  }

  /* For the chunks up to DONE.  */
  SMX_INLINE void
  await_prepared (int done)
  {
    done = min (done, segment.chunks - 1);
    if (done < prepared_chunks)
      return;
    int stride = scan.tasks_per_chunk ();
    int own = group * scan.tasks_per_group
              + (segment.head - group * scan.heads_per_group) / heads_per_task;
    while (prepared_chunks <= done)
      prepared_chunks += job.prepared.await (
          int64_t (segment.first_chunk + prepared_chunks) * stride + own,
          stride, segment.chunks - prepared_chunks);
  }

  /* The triangles' blocks are too small for TMA.  Each stage has a warp for
     them, since publishing waits for all of a thread's copies.  */
  SMX_INLINE void
  refill (int done, int stage) const
  {
    Chunk chunk = segment.chunk (done);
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

  SMX_INLINE void
  post (int done) const
  {
    if (done >= 0)
      job.saved.post (scan.chunk_head (segment.chunk (done), segment.head));
  }

  /* After chunk DONE.  The warp of the NEXT stage has no copy to wait for.  */
  SMX_INLINE void
  post_delivered (int done, Slot next) const
  {
    if (moves_tiles ())
      await_delivery<posting_lag - 1> ();
    if (warp == next.stage && lane () == 0)
      post (done - posting_lag);
    __syncwarp ();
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
  run ()
  {
#pragma unroll 1
    for (int stage = 0; stage < job.stages; stage++)
      {
        PackedTriangle::clear_below (shared.stages[stage].tiles.t);
        PackedTriangle::clear_below (shared.stages[stage].tiles.p);
      }
    proxy_fence ();
    await_prepared (job.stages);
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
        /* For the next refill, by the warp that is not needed until then.  */
        if (warp == slot.stage)
          await_prepared (done + 1 + job.stages);
        if (job.stages == 1)
          hand_over (done + 1, slot);
        if (pass == Pass::reverse && job.saved.counts)
          post_delivered (done, slot);
      }
    Base::finish_sends ();
    if (int done = segment.chunks - 1 - int (threadIdx.x);
        pass == Pass::reverse && threadIdx.x < posting_lag)
      post (done);
  }
};

template <int panels, int consumers, Pass pass>
struct Consumer : Role<panels, consumers, pass>
{
  using Base = Role<panels, consumers, pass>;
  using Base::direction, Base::job, Base::scan, Base::segment, Base::shared;

  int consumer;
  int slice = segment.first_slice + consumer;
  const View &ends = job.recurrence.transitions.ends[pass == Pass::reverse];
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
      set_identity (state, slice - scan.slices);
    else if (segment.opens || !job.summary)
      read_state (state,
                  segment.opens
                      ? part_of (direction.first, segment.sequence.index)
                      : part_of (ends, segment.index - segment.step));
  }

  SMX_INLINE void
  end ()
  {
    if (slice >= scan.slices)
      job.recurrence.transitions.write (state, slice - scan.slices,
                                        segment.index, segment.head);
    else if (job.summary || segment.closes)
      write_state (job.summary
                       ? part_of (ends, segment.index)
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
    if ((pass == Pass::states || pass == Pass::reverse) && !job.summary)
      saved = { direction.saved.states + own * panels,
                direction.saved.low_states + own * panels,
                direction.saved.low_rows + own };
    ChunkStep<panels, consumers == 1 &&panels <= 2> step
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
        if (pass == Pass::reverse && job.saved.counts)
          await_delivery<posting_lag - 1> ();
        Base::meet ();
        if (job.stages == 1)
          Base::meet ();
        slot = slot.next (job.stages);
      }
    Base::finish_sends ();
    if (has_slice)
      end ();
  }
};

/* FORWARD is the pass of the forward direction.  */
template <int panels, int consumers, Pass forward>
SMX_INLINE void
run_block (const Job &job)
{
  OwnSegment segment (job, consumers);
  if (!segment.sequence.has_segment (segment.index)
      || (job.summary && segment.closes)
      || segment.first_slice >= segment.slices (job))
    return;
  auto &shared = shared_memory<Layout<panels, consumers, forward>> ();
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
}

#endif

template <int panels, int consumers, Pass forward>
__global__ void
__launch_bounds__ (threads_for (consumers), 1)
    recur (const __grid_constant__ Job job)
{
#if SMX_HAS_TILES
  if (!job.prepared.counts)
    {
      await_earlier_kernel ();
      allow_next_kernel ();
    }
  run_block<panels, consumers, forward> (job);
  job.prepared.outlast_producer ();
#endif
}

}

void
Plan::run_recurrence (const Recurrence &recurrence, bool summary,
                      const Overlap &overlap, const Progress &saved)
{
  int64_t heads = int64_t (scan.time.segments) * scan.H;
  int slices[2]
      = { recurrence.runs[0] ? scan.slices + (summary ? scan.panels : 0) : 0,
          recurrence.runs[1] ? scan.slices : 0 };
  auto start = [&] (auto panels, auto consumers, auto forward) {
    constexpr Pass pass = forward ();
    Job job = { scan, recurrence,       summary, most_stages,
                {},   overlap.progress, saved };
    for (int way = 0; way < 2; way++)
      job.blocks_per_head[way]
          = int (smx_ceil_div (slices[way], consumers ()));
    int64_t bytes = sizeof (Layout<panels (), consumers (), pass>);
    for (; bytes > cuda->most_shared_bytes && job.stages > 1; job.stages--)
      bytes -= int64_t (sizeof (Stage<panels (), consumers ()>));
    launch_grid (recur<panels (), consumers (), pass>,
                 { heads * (job.blocks_per_head[0] + job.blocks_per_head[1]),
                   threads_for (consumers ()), bytes, 1, overlap.producers > 0,
                   overlap.producers == 0 },
                 job);
  };
  constexpr std::integral_constant<Pass, Pass::outputs> outputs;
  constexpr std::integral_constant<Pass, Pass::states> states;
  bool saves = summary || call->grads;
  /* Two consumers fetch a chunk once, but share the tensor cores.  */
  bool paired
      = overlap.producers > 0
            ? overlap.block_slices > 1
            : can_pair () && smx_max (slices[0], slices[1]) > 1
                  && heads * (slices[0] + slices[1]) > cuda->multiprocessors;
  with_panels (scan.panels, [&] (auto panels) {
    if constexpr (panels () <= 2)
      if (paired)
        return saves ? start (panels, Constant<2> (), states)
                     : start (panels, Constant<2> (), outputs);
    saves ? start (panels, Constant<1> (), states)
          : start (panels, Constant<1> (), outputs);
  });
}

}
