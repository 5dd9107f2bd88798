/* The delta rule's gradients of q, k, kappa or beta, and the log decay, from
   what states.cu saved.  With U = T R, and dS the gradient of the state after
   the chunk:

       d (q exp gamma) = dY S^T        d (-k exp gamma) = dR S^T
       d (kappa exp (gamma_last - gamma)) = U dS^T
       d (exp gamma_last) = S . dS     dQ = dY U^T        d (-M) = dR U^T

   down_sweep.cuh takes these back to single tokens, and token_gradients.cuh to
   the inputs.  A block owns one chunk of one head, with a warpgroup for each
   panel.  Where shared memory has no room for that, a block is one warpgroup,
   which takes the panels in turn, and then another chunk.

   In f16, an operand that overflows makes these sums infinite or NaN.  The
   chunk is then marked, for recurrent_backward.cu.  */

#include "cuda/delta_rule/down_sweep.cuh"
#include "cuda/delta_rule/token_gradients.cuh"

namespace smx::delta
{
namespace
{

template <int panels> struct Slice
{
  Saved<panels> saved;
  Tile y;
};

template <int panels> struct Work
{
  Inputs<panels> inputs;
  union
  {
    Slice<panels> slice;
    MaskedEntries masked;
  };
};

template <int panels> struct Layout
{
  union
  {
    Work<panels> work;
    StagedGradients<panels> staged;
  };
  GroupEntries in_groups;
  TokenScalars scalars;
};

static_assert (sizeof (Layout<1>) <= least_shared_bytes);

#if SMX_HAS_TILES

/* For PANELS of the head's ALL_PANELS, from FIRST on.  */
template <typename T, int panels, int all_panels> struct ChunkGradients
{
  static constexpr int threads = panels * warpgroup_size;
  /* Of dM and dQ, which the warpgroups share out.  */
  static constexpr int own_entries = 2 / panels;

  const Task &task;
  Layout<panels> &shared;
  int first, panel;
  DownSweep<T, panels> sweep;
  Accumulator entries[own_entries];
  Block state_products;

  SMX_INLINE void
  fetch_slice (int slice, const Rows &y)
  {
    const Scan &scan = task.scan;
    Tile (&tile)[1] = reinterpret_cast<Tile (&)[1]> (shared.work.slice.y);
    Saved<panels> &to = shared.work.slice.saved;
    const auto &from = static_cast<Saved<all_panels> *> (
        scan.saved)[int64_t (task.index) * scan.slices + slice];
    if constexpr (panels == all_panels)
      fetch_object<threads> (to, &from);
    else
      {
        static_assert (panels == 1);
        SMX_UNROLL
        for (int pass = 0; pass < 2; pass++)
          {
            fetch_object<threads> (to.rows[pass], &from.rows[pass]);
            fetch_object<threads> (to.states[pass][0],
                                   &from.states[pass][first]);
          }
      }
    fetch_narrow<threads, true> (
        tile, y.window (task.chunk, task.head).panel (slice));
  }

  SMX_INLINE void
  fetch_inputs ()
  {
    const Scan &scan = task.scan;
    Inputs<panels> &in = shared.work.inputs;
    fetch_narrow<threads, true> (
        in.q, scan.q.window (task.chunk, task.group).panel (first));
    fetch_narrow<threads, true> (
        in.k, scan.k.window (task.chunk, task.group).panel (first));
    fetch_channels<threads, true> (in.log_decay, scan.log_decay, task, first);
    fetch_channels<threads, true> (in.kappa, scan.kappa, task, first);
  }

  SMX_INLINE Block
  read (Tile (&tiles)[panels], int group) const
  {
    return widen<T> (change_sides (load_right<false> (
        tiles[panel], block_size * group, block_size * own_warp ())));
  }

  SMX_INLINE Block
  read (Channels<panels> &channels, const Rows &source, int group) const
  {
    if (!task.scan.is_wide (source))
      return read (channels.halves[0], group);
    Block block;
    each_in_block ([&] (int h, int i) {
      block.at (h, i) = wide_element (channels, panel,
                                      own_column (2 * group + i / 2) + i % 2,
                                      own_warp (), h, lane () >> 2);
    });
    return block;
  }

  /* The same in both rows.  */
  SMX_INLINE static Block
  spread (const float *by_row, int group)
  {
    float2 a = column_values (by_row, 2 * group),
           b = column_values (by_row, 2 * group + 1);
    return { { { a.x, a.y, a.x, a.y }, { b.x, b.y, b.x, b.y } } };
  }

  SMX_INLINE static Block
  times (Block block, Block factors, float common)
  {
    each_in_block (
        [&] (int h, int i) { block.at (h, i) *= factors.at (h, i) * common; });
    return block;
  }

  SMX_INLINE void
  make_leaves (float rate, ChannelPair bias)
  {
    const Scan &scan = task.scan;
    Inputs<panels> &in = shared.work.inputs;
    TokenScalars &scalars = shared.scalars;
    SMX_UNROLL
    for (int group = 0; group < 4; group++)
      {
        Block logs = scan.log_decay.width > 0
                         ? read (in.log_decay, scan.log_decay, group)
                         : spread (scalars.head_decay, group);
        with_activation (scan, rate, [&] (auto activate) {
          each_in_block ([&] (int h, int i) {
            logs.at (h, i) = activate (logs.at (h, i) + bias.at[h],
                                       16 * (lane () & 3) + 4 * group + i
                                           < task.chunk.rows);
          });
        });
        Block decays = exponentials (logs);
        SMX_UNROLL
        for (int h = 0; h < 2; h++)
          sweep.totals[group].at[h] = decays.at (h, 0) * decays.at (h, 1)
                                      * (decays.at (h, 2) * decays.at (h, 3));
        Block q = times (read (in.q, group), spread (scalars.q_factor, group),
                         scan.scale);
        Block k
            = times (read (in.k, group), spread (scalars.k_factor, group), -1);
        Block beta = spread (scalars.beta, group);
        Block kappa = scan.kappa.width > 0
                          ? times (read (in.kappa, scan.kappa, group), beta, 1)
                          : times (k, beta, -1);
        __syncwarp ();
        sweep.leaves.keep (group, q, k, kappa, decays);
      }
  }

  SMX_INLINE Fragment
  transposed (const SpilledFragment &spilled) const
  {
    Fragment result;
    SMX_UNROLL
    for (int step = 0; step < 4; step++)
      result.set_operand (
          step, transpose_operand (
                    spilled.operands[own_warp ()][32 * step + lane ()]));
    return result;
  }

  SMX_INLINE void
  add_slice ()
  {
    Saved<panels> &saved = shared.work.slice.saved;
    Tile &y = shared.work.slice.y;
    Fragment state = transposed (saved.states[0][panel]);
    Fragment gradient = transposed (saved.states[1][panel]);
    block_product<T> (state_products.v, state, gradient);
    Fragment left[own_entries];
    SMX_UNROLL
    for (int own = 0; own < own_entries; own++)
      left[own] = own + panel == 0 ? load_transposed (saved.rows[1])
                                   : load_fragment (y);
    begin_products (state, gradient, left, sweep.q, sweep.k, sweep.kappa,
                    entries);
    multiply<T, true> (sweep.q, state, y);
    multiply<T> (sweep.k, state, saved.rows[1]);
    multiply<T> (sweep.kappa, gradient, saved.rows[0]);
    SMX_UNROLL
    for (int own = 0; own < own_entries; own++)
      multiply<T> (entries[own], left[own], saved.rows[0]);
    end_products ();
    await_products<0> (sweep.q, sweep.k, sweep.kappa, entries);
  }

  /* WHICH is 0 for -M and 1 for Q.  The lanes that hold a row's token and a
     column's are known from this lane's number alone.  */
  SMX_INLINE void
  mask_entries (int which, const Accumulator &all)
  {
    int row_lane = lane () >> 3, column_lane = lane () & 3;
    Fragment rounded = narrow<T> (all);
    auto store = [&] (MaskedPair &pair, bool kept) {
      Fragment masked;
      each_pair (
          [&] (int j, int h) { masked.v[j][h] = kept ? rounded.v[j][h] : 0; });
      store_fragment (which == 0 ? pair.m : pair.q, masked);
    };
    MaskedEntries &masked = shared.work.masked;
    store (masked.across_lanes[1], row_lane >= 2 && column_lane < 2);
    store (masked.across_lanes[0],
           row_lane % 2 == 1 && column_lane == row_lane - 1);
    store (masked.in_lane, row_lane == column_lane);
    SMX_UNROLL
    for (int own = 0; own < 8; own++)
      {
        int group = own / 2, h = own % 2;
        const float *left = all.v[2 * group] + 2 * h, *right = left + 4;
        if (row_lane == column_lane && group == own_warp ())
          shared.in_groups
              .rows[which][4 * group + 2 * h + (lane () >> 2 & 1)][column_lane]
              = { left[0], left[1], right[0], right[1] };
      }
  }

  SMX_INLINE void
  sum_slices (const Rows &y, const Progress &saved)
  {
    const Scan &scan = task.scan;
    fetch_inputs ();
    saved.await (task.index);
    fetch_slice (0, y);
    shared.scalars.template read<T> (task);
    float rate = head_rate (task);
    ChannelPair bias
        = { { task.bias ((first + panel) * tile_size + own_row (0)),
              task.bias ((first + panel) * tile_size + own_row (1)) } };
    await_copies ();
    publish_tiles ();
    add_slice ();
    __syncthreads ();
    if (scan.slices > 1)
      fetch_slice (1, y);
    make_leaves (rate, bias);
    for (int slice = 1; slice < scan.slices; slice++)
      {
        await_copies ();
        publish_tiles ();
        add_slice ();
        __syncthreads ();
        if (slice + 1 < scan.slices)
          fetch_slice (slice + 1, y);
      }
    SMX_UNROLL
    for (int own = 0; own < own_entries; own++)
      mask_entries (own + panel, entries[own]);
    publish_tiles ();
  }

  SMX_INLINE void
  mark_overflow () const
  {
    /* dq and dk are terms of the log decay's gradient.  */
    float sums[2] = {};
    each_pair ([&] (int j, int h) {
      sums[0] += sweep.kappa.v[j][2 * h] + sweep.kappa.v[j][2 * h + 1];
      sums[1] += sweep.log_decay.v[j][2 * h] + sweep.log_decay.v[j][2 * h + 1];
    });
    if (!(fabsf (sums[0] + sums[1]) < INFINITY))
      task.scan.recurrent_gradients[task.index] = true;
  }

  /* STAGED may lie where the work was.  Ends with a barrier.  */
  SMX_INLINE void
  find (const Rows &y, const Progress &saved,
        StagedGradients<all_panels> &staged)
  {
    sum_slices (y, saved);
    sweep.run ({ { diagonal_of (state_products, 0),
                   diagonal_of (state_products, 1) } },
               shared.work.masked, shared.in_groups);
    if constexpr (std::is_same_v<T, f16>)
      mark_overflow ();
    __syncthreads ();
    staged.q.write (first + panel, sweep.q);
    staged.negated_k.write (first + panel, sweep.k);
    staged.kappa.write (first + panel, sweep.kappa);
    staged.log_decay.write (first + panel, sweep.log_decay);
    __syncthreads ();
  }
};

/* AT_ONCE panels at a time.  */
template <typename T, int at_once, int panels>
SMX_INLINE void
write_gradients (const Task &task, const Gradients &gradients,
                 const Progress &saved, StagedGradients<panels> &staged)
{
  auto &shared = shared_memory<Layout<at_once>> ();
  int panel = __shfl_sync (all_lanes, threadIdx.x / warpgroup_size, 0);
#pragma unroll 1
  for (int first = 0; first < panels; first += at_once)
    ChunkGradients<T, at_once, panels>{
      task, shared, first, panel, { { shared.work.inputs, panel } }, {}, {}
    }.find (gradients.y, saved, staged);
  write_token_gradients<T, at_once * warpgroup_size> (
      task, gradients, staged, shared.scalars,
      [&] (int token) { return shared.in_groups.m_diagonal (token); });
}

#endif

template <typename T, int panels>
__global__ void
__launch_bounds__ (panels *warpgroup_size, 1)
    chunk_gradients (const __grid_constant__ Scan scan,
                     const __grid_constant__ Gradients gradients,
                     Progress saved)
{
#if SMX_HAS_TILES
  saved.outlast_producer ();
  Task task = Task::numbered (scan, int (blockIdx.x), true);
  if (task.is_spare ())
    return;
  write_gradients<T, panels> (task, gradients, saved,
                              shared_memory<Layout<panels>> ().staged);
#endif
}

template <typename T, int panels>
__global__ void
__launch_bounds__ (warpgroup_size, 1)
    panel_gradients (const __grid_constant__ Scan scan,
                     const __grid_constant__ Gradients gradients, int blocks)
{
#if SMX_HAS_TILES
#pragma unroll 1
  for (int own = blockIdx.x; own < scan.time.used_chunks () * scan.H;
       own += blocks)
    {
      write_gradients<T, 1> (Task::numbered (scan, own), gradients, Progress{},
                             own_staging<panels> (scan));
      __syncthreads ();
    }
#endif
}

}

static bool
takes_panels_at_once (const smx_cuda &cuda, const smx_call &call)
{
  return with_shape (call, [&] (auto, auto panels) {
    return panels () <= 2
           && int64_t (sizeof (Layout<panels ()>)) <= cuda.most_shared_bytes;
  });
}

/* panel_gradients overwrites what the reverse pass reads, and in f16 that pass
   may run again.  */
bool
Plan::gradients_can_overlap () const
{
  return takes_panels_at_once (*cuda, *call) && call->dtype == SEQMIX_BF16;
}

void
Plan::find_gradients (const Gradients &gradients, const Progress &saved)
{
  with_shape (*call, [&] (auto type, auto shape) {
    using T = decltype (type);
    constexpr int panels = decltype (shape)::value;
    if constexpr (panels <= 2)
      if (takes_panels_at_once (*cuda, *call))
        {
          launch_grid (chunk_gradients<T, panels>,
                       { chunk_heads (), panels * warpgroup_size,
                         sizeof (Layout<panels>), 1, saved.counts != nullptr },
                       scan, gradients, saved);
          return;
        }
    if constexpr (panels > 1)
      {
        int blocks = staging_blocks (sizeof (StagedGradients<panels>));
        launch (panel_gradients<T, panels>, blocks, warpgroup_size,
                sizeof (Layout<1>), scan, gradients, blocks);
      }
  });
}

}
