/* The recurrence over chunks, with the state in f32 registers as [V][K].  In
   reverse it carries the state's gradient:

       dR = P^T dY + Z dS                                  the gradient of V
       dS <- exp (gamma_last) dS + (q exp gamma)^T dY - (k exp gamma)^T dR

   A block walks one head of one sequence, for two slices of V, a team to
   each.  While it works on a chunk, the next one arrives in the other half of
   its shared memory.  */

#include "cuda/delta/family.cuh"

namespace smx::delta
{
namespace
{

constexpr int teams = 2;
constexpr int threads = teams * team_size;

template <int panels> struct Layout
{
  Prepared<panels> chunks[2];
  Tile values[2][teams]; /* v or dy */
  Tile spare[teams];
};

#if SMX_HAS_TILES

template <typename T, int panels, Pass pass> struct Walker
{
  static constexpr bool reverse = pass == Pass::reverse;

  const Memory &memory;
  Layout<panels> &shared;
  Sequence sequence;
  int head, team, slice;
  Accumulator state[panels];

  SMX_INLINE Chunk
  chunk_at (int walked) const
  {
    return sequence.chunk (
        sequence.first_chunk
        + (reverse ? sequence.chunks - 1 - walked : walked));
  }

  SMX_INLINE int64_t
  index_of (const Chunk &chunk) const
  {
    return int64_t (chunk.index) * memory.H + head;
  }

  SMX_INLINE void
  fetch (int walked)
  {
    Chunk chunk = chunk_at (walked);
    Prepared<panels> &to = shared.chunks[walked & 1];
    const Prepared<panels> &from
        = static_cast<Prepared<panels> *> (memory.prepared)[index_of (chunk)];
    fetch_panels<threads> (shared.values[walked & 1],
                           (reverse ? memory.y : memory.v)
                               .window (chunk, head)
                               .panel (slice - team));
    fetch_object<threads> (to.k, from.k);
    fetch_object<threads> (to.z, from.z);
    fetch_object<threads> (to.decay, from.decay);
    if (pass == Pass::states)
      fetch_object<threads> (to.p, memory.inverses + index_of (chunk));
    else
      {
        fetch_object<threads> (to.q, from.q);
        fetch_object<threads> (to.p, &from.p);
      }
  }

  /* From [V][token].  */
  SMX_INLINE void
  write_rows (const Rows &rows, const Chunk &chunk, const Fragment &fragment)
  {
    store_fragment (shared.spare[team], fragment);
    __syncthreads ();
    write_fragment (rows.window (chunk, head).panel (slice),
                    load_transposed (shared.spare[team]));
  }

  SMX_INLINE void
  decay (const Prepared<panels> &prepared)
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      each_pair ([&] (int j, int h) {
        float2 factor = column_values (prepared.decay + panel * tile_size, j);
        state[panel].v[j][2 * h] *= factor.x;
        state[panel].v[j][2 * h + 1] *= factor.y;
      });
  }

  SMX_INLINE void
  advance (int walked)
  {
    Chunk chunk = chunk_at (walked);
    Prepared<panels> &prepared = shared.chunks[walked & 1];
    Fragment rounded[panels];
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      rounded[panel] = narrow<T> (state[panel]);
    await_copies ();
    publish_tiles ();

    Fragment values = load_transposed (shared.values[walked & 1][team]);
    Accumulator residual = reverse ? Accumulator{} : widen<T> (values), y;
    begin_products (rounded, values, residual);
    if constexpr (reverse)
      multiply<T> (residual, values, prepared.p);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      multiply<T> (residual, rounded[panel],
                   reverse ? prepared.z[panel] : prepared.k[panel]);
    SMX_UNROLL
    for (int panel = 0; panel < panels && pass == Pass::outputs; panel++)
      multiply<T> (y, rounded[panel], prepared.q[panel], panel > 0);
    end_products ();
    if (walked + 1 < sequence.chunks)
      fetch (walked + 1);
    decay (prepared);
    await_products<0> (residual);

    Fragment r = narrow<T> (residual);
    begin_products (r, state);
    if constexpr (!reverse)
      multiply<T, true> (y, r, prepared.p, pass == Pass::outputs);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        multiply<T, true> (state[panel], r,
                           reverse ? prepared.k[panel] : prepared.z[panel]);
        if constexpr (reverse)
          multiply<T, true> (state[panel], values, prepared.q[panel]);
      }
    end_products ();
    await_products<0> (state);
    if constexpr (!reverse)
      {
        await_products<0> (y);
        r = narrow<T> (y);
      }

    if (pass != Pass::outputs && slice < memory.slices)
      {
        Saved<panels> &saved = static_cast<Saved<panels> *> (
            memory.saved)[index_of (chunk) * memory.slices + slice];
        save_tile (saved.rows[reverse], shared.spare[team], r);
        SMX_UNROLL
        for (int panel = 0; panel < panels; panel++)
          save_tile (saved.states[reverse][panel], shared.spare[team],
                     rounded[panel]);
      }
    if (pass != Pass::states)
      write_rows (reverse ? memory.v_gradient : memory.y, chunk, r);
  }
};

#endif

template <typename T, int panels, Pass pass>
__global__ void
__launch_bounds__ (threads, 1)
    walk_chunks (const __grid_constant__ Memory memory, View first, View last)
{
#if SMX_HAS_TILES
  int pairs = (memory.slices + teams - 1) / teams, own = blockIdx.x / pairs;
  int team = __shfl_sync (all_lanes, threadIdx.x / team_size, 0);
  Walker<T, panels, pass> walker{ memory,
                                  shared_memory<Layout<panels>> (),
                                  memory.time.sequence (own / memory.H),
                                  own % memory.H,
                                  team,
                                  int (blockIdx.x % pairs) * teams + team,
                                  {} };
  auto part_of = [&] (const View &states) {
    return StatePart{ states,      walker.sequence.index,
                      walker.head, walker.slice,
                      memory.V,    memory.K };
  };
  if (walker.sequence.chunks > 0)
    walker.fetch (0);
  read_state (walker.state, part_of (first));
  for (int walked = 0; walked < walker.sequence.chunks; walked++)
    walker.advance (walked);
  write_state (part_of (last), walker.state);
#endif
}

View
transposed_states (const seqmix_tensor &states)
{
  View view = view_of (states);
  view.strides[2] = states.strides[3];
  view.strides[3] = states.strides[2];
  return view;
}

}

int64_t
walk_shared_bytes (const smx_call &call)
{
  return with_shape (
      call, [] (auto, auto panels) { return sizeof (Layout<panels ()>); });
}

void
Plan::walk (Pass pass, const seqmix_tensor &first, const seqmix_tensor &last)
{
  with_shape (*call, [&] (auto type, auto panels) {
    using T = decltype (type);
    launch (pass == Pass::outputs  ? walk_chunks<T, panels (), Pass::outputs>
            : pass == Pass::states ? walk_chunks<T, panels (), Pass::states>
                                   : walk_chunks<T, panels (), Pass::reverse>,
            int64_t (memory.time.sequences) * memory.H
                * smx_ceil_div (memory.slices, teams),
            threads, walk_shared_bytes (*call), memory,
            transposed_states (first), transposed_states (last));
  });
}

}
