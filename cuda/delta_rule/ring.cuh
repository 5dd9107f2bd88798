/* The shared memory of states.cu's blocks: a ring of as many stages as fit,
   each with one chunk, and how it is filled and emptied.  */

#ifndef SMX_DELTA_RING_CUH
#define SMX_DELTA_RING_CUH

#include "cuda/delta_rule/chunk.cuh"

namespace smx::delta
{

constexpr int most_warpgroups = 2, most_stages = 3;

template <int panels> struct alignas (1024) Stage
{
  union
  {
    Readout<panels> readout;
    Tile t[2]; /* in the pass for states */
  };
  Tile values[most_warpgroups]; /* v or dy; then y or dv */
  Transition<panels> transition;
};

template <int panels> struct RingLayout
{
  Arrival arrivals[2 * most_stages]; /* of wy.cu's results, and of values */
  int finite_steps[4 * most_warpgroups]; /* of each warp */
  Stage<panels> stages[most_stages];     /* as many as are allocated */
};

static_assert (sizeof (RingLayout<2>) - 2 * sizeof (Stage<2>)
               <= least_shared_bytes);

#if SMX_HAS_TILES

/* With TMA, one warp fetches what wy.cu found, and another moves the values.
   Otherwise the first warpgroup does both.  */
constexpr int movers = SMX_HAS_WGMMA ? 32 : warpgroup_size;
constexpr int wy_mover = 0, value_mover = 1;

/* A stage is refilled in two parts, between which its values leave.  */
enum class Refill
{
  early,
  late
};

template <int panels, Pass pass> struct Ring
{
  static constexpr bool reverse = pass == Pass::reverse;

  const Scan &scan;
  const Operands &operands;
  const Progress &progress;
  RingLayout<panels> &shared;
  int stages;
  Sequence sequence;
  int head, warpgroup, slice;
  int prepared_steps = 0; /* as far as this warp knows */
  int warp = warp_in_block ();

  SMX_INLINE Chunk
  chunk_at (int step) const
  {
    return sequence.chunk (sequence.first_chunk
                           + (reverse ? sequence.chunks - 1 - step : step));
  }

  SMX_INLINE int64_t
  index_of (int step) const
  {
    return int64_t (chunk_at (step).index) * scan.H + head;
  }

  SMX_INLINE const WyChunk<panels> &
  wy_at (int step) const
  {
    return static_cast<const WyChunk<panels> *> (scan.wy)[index_of (step)];
  }

  SMX_INLINE static bool
  is_paired ()
  {
    return blockDim.x > warpgroup_size;
  }

  SMX_INLINE bool
  is_mover (int role) const
  {
    return SMX_HAS_WGMMA ? warp == role : warp < 4;
  }

  SMX_INLINE void
  fetch_wy (int step, int stage)
  {
    if (!is_mover (wy_mover))
      return;
    bool exists = step < sequence.chunks;
    if (!reverse && exists && step >= prepared_steps)
      prepared_steps
          = step
            + progress.await (index_of (step), scan.H, sequence.chunks - step);
    fetch<movers> (shared.arrivals[stage], exists, [&] (auto &copy) {
      Stage<panels> &to = shared.stages[stage];
      const WyChunk<panels> *from = &wy_at (step);
      copy.object (to.transition, &from->transition);
      if constexpr (pass == Pass::states)
        copy.object (to.t, scan.ut[index_of (step)].t);
      else
        copy.object (to.readout, &from->readout);
    });
  }

  /* Calls VISIT (a tile of values, its slice) for the block's.  */
  template <typename Visit>
  SMX_INLINE void
  each_slice (int stage, Visit visit) const
  {
    SMX_UNROLL
    for (int own = 0; own < most_warpgroups; own++)
      if (own == 0 || is_paired ())
        visit (shared.stages[stage].values[own], slice - warpgroup + own);
  }

  SMX_INLINE void
  fetch_values (int step, int stage) const
  {
    if (!is_mover (value_mover))
      return;
    await_sends ();
    fetch<movers> (
        shared.arrivals[most_stages + stage], step < sequence.chunks,
        [&] (auto &copy) {
          each_slice (stage, [&] (Tile &tile, int own) {
            copy.tile (tile, operands.from, chunk_at (step), head, own);
            if (!is_paired () && step + 2 < sequence.chunks)
              prefetch_tile (operands.from, chunk_at (step + 2), head, own);
          });
        });
  }

  SMX_INLINE void
  send_values (int step, int stage) const
  {
    if (pass != Pass::states && is_mover (value_mover))
      each_slice (stage, [&] (Tile &tile, int own) {
        send_tiles (operands.to, chunk_at (step), head, own,
                    reinterpret_cast<Tile (&)[1]> (tile));
      });
  }

  /* Waits for the copies of STEP, with TMA by two warps that move nothing, and
     for all warps to leave the step before.  PARITIES has a bit for each
     stage's arrivals.  */
  SMX_INLINE void
  receive ([[maybe_unused]] int step, [[maybe_unused]] int stage,
           [[maybe_unused]] int &parities) const
  {
#if SMX_HAS_WGMMA
    if (step < sequence.chunks)
      {
        if (warp / 2 == 1)
          shared.arrivals[warp % 2 * most_stages + stage].await (
              parities >> stage & 1);
        parities ^= 1 << stage;
      }
#else
    if (stages == most_stages)
      await_copy_groups<2 * (most_stages - 2)> ();
    else
      await_copy_groups<0> ();
#endif
    __syncthreads ();
  }

  /* With one stage, there is no other to refill meanwhile.  */
  SMX_INLINE void
  refill_previous (int step, int stage, Refill part)
  {
    if (step > 0 && stages > 1)
      refill (step - 1, Slot{ stage, 0 }.previous_stage (stages), part);
  }

  SMX_INLINE void
  refill (int step, int stage, Refill part)
  {
    bool late = part == Refill::late;
    if (!late)
      send_values (step, stage);
    /* An early fetch would hold up two tiles of values on their way out.  */
    if (late == (pass != Pass::states && is_paired ()))
      fetch_wy (step + stages, stage);
    if (late)
      fetch_values (step + stages, stage);
  }
};

#endif

}

#endif
