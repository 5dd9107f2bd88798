/* SSD's forward pass: y = ((L * q k^T) x + exp (gamma) q S^T + d x) silu (z)
   for each chunk, and the last state.  scan.cuh has the letters.

   A block of one warpgroup walks one segment of one slice of one head, with
   the state in registers.  While it works on a chunk, the next one
   arrives in shared memory.  Where that has room, Mamba-2's two
   parts of N are paired: a block has a warpgroup for each, and the first adds
   up y.  */

#include "cuda/ssd/decay_mask.cuh"
#include "cuda/ssd/gate.cuh"
#include "cuda/ssd/parts.cuh"
#include "cuda/ssd/plan.cuh"
#include "cuda/ssd/rotation.cuh"

namespace smx
{
namespace
{

template <int panels, int rotated, int warpgroups> struct Layout
{
  Tile q[warpgroups * panels], k[2][warpgroups * panels], x[2];
  Tile z[2];                      /* then y */
  Tile state[warpgroups][panels]; /* rounded, as an operand */
  ChunkScalars<Weights, rotated> scalars[2];
  Skip skips[warpgroups];
  /* Of each warp's rows, in f16.  */
  alignas (16) float state_units[warpgroups][4];
  Arrival arrivals[2]; /* of q, and of the rest */
  Rotary<panels, rotated> rotary;
  std::conditional_t<warpgroups == 2, SpilledTile, char> second_y;
};

using PairedLayout = Layout<2, 0, 2>;

#if SMX_HAS_TILES

/* L * q k^T + SKIP I: the weight of x_u in y_t.  */
template <typename T>
SMX_INLINE Fragment
mask_scores (const Accumulator &scores, const Weights &weights, int warp,
             float skip)
{
  Fragment masked = {};
  each_mask_block (
      weights, 0, warp, skip,
      [&] (MaskBlock &mask) { mask.weigh<T> (masked, scores, true); },
      [] (MaskBlock &) {});
  return masked;
}

template <typename T>
SMX_INLINE void
apply_gate (Accumulator &y, const Fragment &gates)
{
  each_pair ([&] (int j, int h) {
    float2 z = unpack<T> (gates.v[j][h]);
    y.v[j][2 * h] *= z.x * fast_sigmoid (z.x);
    y.v[j][2 * h + 1] *= z.y * fast_sigmoid (z.y);
  });
}

template <typename T, int panels, int rotated, int warpgroups> struct Walker
{
  static_assert (warpgroups == 1 || rotated == 0);
  static constexpr int threads = warpgroups * warpgroup_size;

  const Scan &scan;
  const OwnSegment &segment;
  Layout<panels, rotated, warpgroups> &shared;
  int warpgroup;
  State<T, panels, rotated> state;
  int warp = warp_in_block () % 4;

  SMX_INLINE void
  fetch_queries (int walked)
  {
    fetch<threads> (
        shared.arrivals[0], walked < segment.chunks, [&] (auto &copy) {
          copy.tiles (shared.q, scan.q, segment.chunk (walked), segment.group);
        });
  }

  template <bool first>
  SMX_INLINE void
  fetch_rest (int walked)
  {
    fetch<threads> (
        shared.arrivals[1], walked < segment.chunks, [&] (auto &copy) {
          Chunk chunk = segment.chunk (walked);
          int half = walked & 1, head = segment.head;
          int64_t index = scan.chunk_head (chunk.index, head);
          copy.tile (shared.x[half], scan.x, chunk, head, segment.slice);
          copy.tiles (shared.k[half], scan.k, chunk, segment.group);
          fetch_scalars (copy, shared.scalars[half], scan,
                         scan.weights + index, index);
          if constexpr (rotated > 0)
            shared.rotary.fetch_phases (copy, scan, index);
          if constexpr (rotated > 0 && first)
            shared.rotary.fetch_biases (copy, scan, head);
          for (int part = 0; part < warpgroups && first; part++)
            copy.object (shared.skips[part],
                         scan.skips + (part * scan.H + head) * scan.slices
                             + segment.slice);
          if (scan.z.width > 0)
            copy.tile (shared.z[half], scan.z, chunk, head, segment.slice);
        });
  }

  /* A warp's rows of the state are columns of y, so each warp can choose its
     scale alone.  */
  SMX_INLINE void
  round_state ()
  {
    [[maybe_unused]] uint32_t magnitudes = 0;
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        Fragment rounded = narrow<T> (state.s[panel]);
        store_fragment (shared.state[warpgroup][panel], rounded);
        if constexpr (needs_scaling<T>)
          magnitudes = max_magnitudes (magnitudes, own_magnitudes (rounded));
      }
    if constexpr (needs_scaling<T>)
      {
        uint32_t largest = max (magnitudes & 0xffff, magnitudes >> 16);
        bool is_padding = 16 * own_warp () >= segment.height (scan);
        bool large = any_lane (is_too_large (largest));
        bool small = !any_lane (is_padding || !is_too_small (largest));
        float scale = 1;
        if (__builtin_expect (large || small, 0))
          {
            scale = scale_into<0, most_exponent> (
                warp_max (largest_in (state.s)));
            SMX_UNROLL
            for (int panel = 0; panel < panels; panel++)
              store_fragment (shared.state[warpgroup][panel],
                              narrow_scaled<T> (state.s[panel], scale));
          }
        if (lane () == 0)
          shared.state_units[warpgroup][own_warp ()] = inverse_of (scale);
      }
  }

  /* Ends with the chunk's operands in shared memory.  */
  SMX_INLINE void
  receive (int half)
  {
    shared.arrivals[1].await (half);
    shared.arrivals[0].await (half);
    if constexpr (rotated > 0)
      {
        share_arrivals ();
        shared.rotary.template apply<T, threads, 2> (
            { shared.q, shared.k[half] }, 0);
      }
    await_sends ();
    publish_tiles ();
  }

  SMX_INLINE void
  advance (int walked)
  {
    int half = walked & 1;
    const Weights &weights = shared.scalars[half].weights;
    const Skip &skip = shared.skips[warpgroup];
    Chunk chunk = segment.chunk (walked);
    receive (half);

    Tile *q = &shared.q[warpgroup * panels];
    Tile *k = &shared.k[half][warpgroup * panels];
    Accumulator scores, y;
    begin_products ();
    multiply_transposed<T, panels> (scores, q, k);
    multiply_transposed<T, panels> (y, q, shared.state[warpgroup]);
    end_products ();
    fetch_rest<false> (walked + 1);
    state.add_chunk (shared.x[half], k, weights.to_state, 1,
                     segment.height (scan));
    float units[4];
    SMX_UNROLL
    for (int own = 0; own < 4; own++)
      units[own] = needs_scaling<T> ? shared.state_units[warpgroup][own] : 1;
    await_products<1> (scores, y);
    /* From here on q and the rounded state may be replaced.  */
    __syncthreads ();
    fetch_queries (walked + 1);

    float diagonal = diagonal_skip (scan, skip);
    Fragment masked = mask_scores<T> (scores, weights, warp, diagonal);
    RowScales<T> scales = fit_rows<T> (
        masked, [&] { return exactly_masked (scores, weights, 0, diagonal); },
        chunk.rows);
    float decay[2] = { fast_exp2 (weights.gamma[own_row (0)]),
                       fast_exp2 (weights.gamma[own_row (1)]) };
    scale_and_skip<T> (
        y, [&] (int j, int h) { return decay[h] * units[j / 2]; }, scan, skip,
        shared.x[half]);
    scales.apply (y);
    state.template await_chunk<0> ();
    begin_products (masked, y);
    multiply<T> (y, masked, shared.x[half]);
    end_products ();
    EarlierParts<T> earlier;
    earlier.read (scan,
                  scan.y.window (chunk, segment.head).panel (segment.slice));
    state.rotate_by (shared.scalars[half], true);
    round_state ();

    await_products<0> (y);
    scales.undo (y);
    if constexpr (warpgroups == 2)
      {
        if (warpgroup == 1)
          shared.second_y.write (y);
        __syncthreads ();
        if (warpgroup == 1)
          return;
        shared.second_y.add_to (y);
      }
    if (scan.z.width > 0)
      apply_gate<T> (y, load_fragment (shared.z[half]));
    send_fragment (scan.y, chunk, segment.head, segment.slice, shared.z[half],
                   earlier.add (scan, y));
  }
};

#endif

template <typename T, int panels, int rotated, int warpgroups>
__global__ void
__launch_bounds__ (warpgroups *warpgroup_size, 2 / warpgroups)
    chunk_outputs (const __grid_constant__ Walk walk)
{
#if SMX_HAS_TILES
  await_earlier_kernel ();
  const Scan &scan = walk.scan;
  OwnSegment segment (walk, 1);
  if (segment.spare)
    return;
  /* The shuffle tells the compiler that a warp agrees on it.  */
  int warpgroup
      = warpgroups == 1
            ? 0
            : __shfl_sync (all_lanes, threadIdx.x / warpgroup_size, 0);
  auto &shared = shared_memory<Layout<panels, rotated, warpgroups>> ();
  Walker<T, panels, rotated, warpgroups> walker{
    scan, segment, shared, warpgroup, {}
  };
  open_arrivals (shared.arrivals);
  walker.template fetch_rest<true> (0);
  walker.fetch_queries (0);
  const Direction &direction = walk.ways[warpgroup];
  int N = scan.N - warpgroup * panels * tile_size;
  walker.state.begin (scan, direction, segment, N, true);
  walker.round_state ();
  for (int walked = 0; walked < segment.chunks; walked++)
    walker.advance (walked);
  walker.state.end (scan, direction, segment, N);
  await_sends ();
#endif
}

}

int64_t
outputs_shared_bytes (const Shape &shape)
{
  return with_shape (shape, [] (auto, auto panels, auto rotated) {
    return sizeof (Layout<panels (), rotated (), 1>);
  });
}

bool
pairs_parts (const smx_cuda &cuda, const smx_call &call)
{
  return !call.grads && call.sizes.R < 0
         && call.sizes.N > 2 * int64_t (tile_size)
         && int64_t (sizeof (PairedLayout)) <= cuda.most_shared_bytes;
}

void
Plan::forward (const EndStates &states)
{
  if (pairs_parts (*cuda, *call))
    {
      /* Both warpgroups hold two panels, even if the last is all padding.  */
      Part second = part (1);
      second.shape.panels = 2;
      Walk walk = carry_segments (part (0), { states });
      walk.ways[1] = carry_segments (second, { states }).ways[0];
      walk.scan.parts = 1;
      with_type (dtype, [&] (auto type) {
        launch_early (chunk_outputs<decltype (type), 2, 0, 2>, walk.blocks (),
                      2 * warpgroup_size, sizeof (PairedLayout), walk);
      });
      return;
    }
  for (int index = 0; index < scan.parts; index++)
    {
      Part own = part (index);
      Walk walk = carry_segments (own, { states });
      with_shape (own.shape, [&] (auto type, auto panels, auto rotated) {
        launch_early (chunk_outputs<decltype (type), panels (), rotated (), 1>,
                      walk.blocks (), warpgroup_size,
                      outputs_shared_bytes (own.shape), walk);
      });
    }
}

}
