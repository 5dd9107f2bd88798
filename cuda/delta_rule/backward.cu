/* The delta rule's gradients of q, k, kappa or beta, and the log decay, from
   what states.cu saved.  With U = T R, and dS the gradient of the state after
   the chunk:

       d (q exp gamma) = dY S^T        d (-k exp gamma) = dR S^T
       d (kappa exp (gamma_last - gamma)) = U dS^T
       d (exp gamma_last) = S . dS     dQ = dY U^T        d (-M) = dR U^T

   down_sweep.cuh takes these back to single tokens, and token_gradients.cuh to
   the inputs.  A block's task is one chunk of one head, and it has two
   warpgroups for each panel.  Where shared memory has no room for that, a
   block is two warpgroups, which take the panels in turn.

   In f16, an operand that overflows makes these sums infinite or NaN.  The
   chunk is then marked, for recurrent_backward.cu.  */

#include "cuda/delta_rule/gradient_queue.cuh"

namespace smx::delta
{
namespace
{

using namespace gradients;

#if SMX_HAS_TILES

/* For PANELS of the head's ALL_PANELS, from FIRST on.  */
template <typename T, int panels, int all_panels> struct ChunkGradients
{
  /* Of dM and dQ, which the panels share out.  */
  static constexpr int own_entries = 2 / panels;

  Queue<T, panels, all_panels> &queue;
  int first;
  const Scan &scan = queue.job.scan;
  Layout<panels> &shared = queue.shared;
  int warp = queue.warp;
  int panel = panels > 1 ? warp / 8 : 0, half = warp / 4 % 2;
  DownSweep<T, panels> sweep = { { shared.work.inputs, panel, half } };
  HalfAccumulator entries[own_entries] = {};
  ChannelPair state_term = {}; /* this half's share of S . dS */

  SMX_INLINE Block
  read (Tile (&tiles)[panels], int group) const
  {
    return widen<T> (change_sides (
        load_right<false> (tiles[panel], half_size * half + block_size * group,
                           block_size * own_warp ())));
  }

  SMX_INLINE Block
  read (Channels<panels> &channels, const Rows &source, int group) const
  {
    if (!scan.is_wide (source))
      return read (channels.halves[0], group);
    Block block;
    each_in_block ([&] (int h, int i) {
      block.at (h, i) = wide_element (
          channels, panel,
          half_size * half + own_column (2 * group + i / 2) + i % 2,
          own_warp (), h, lane () >> 2);
    });
    return block;
  }

  /* The same in both rows.  */
  SMX_INLINE Block
  spread (const float *by_row, int group) const
  {
    by_row += half_size * half;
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
  make_leaves ()
  {
    Inputs<panels> &in = shared.work.inputs;
    TokenScalars &scalars = shared.scalars;
    SMX_UNROLL
    for (int group = 0; group < 2; group++)
      {
        Block logs = scan.log_decay.width > 0
                         ? read (in.log_decay, scan.log_decay, group)
                         : spread (scalars.head_decay, group);
        with_activation (scan, shared.rate, [&] (auto activate) {
          const float *biases = shared.bias + panel * tile_size;
          float bias[2] = { biases[own_row (0)], biases[own_row (1)] };
          each_in_block ([&] (int h, int i) {
            logs.at (h, i) = activate (logs.at (h, i) + bias[h],
                                       half_size * half + 8 * (lane () & 3)
                                               + 4 * group + i
                                           < queue.task ().chunk.rows);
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

  /* In batches, as registers hold only one or two left operands.  */
  SMX_INLINE void
  add_slice (Saved<panels> &saved, Tile &y)
  {
    constexpr int pending = own_entries == 1;
    int column = half_size * half;
    const SpilledFragment &states = saved.states[0][panel],
                          &gradients = saved.states[1][panel];
    Block products = {};
    SMX_UNROLL
    for (int step = 2 * half, i = 0; i < 2; i++, step++)
      add_product<T> (products.v, states.transposed_operand (step),
                      change_sides (gradients.transposed_operand (step)));
    state_term += { { diagonal_of (products, 0), diagonal_of (products, 1) } };
    SMX_UNROLL
    for (int own = 0; own < own_entries; own++)
      {
        Fragment left = own + panel == 0 ? load_transposed (saved.rows[1])
                                         : load_fragment (y);
        begin_products (left, entries[own]);
        multiply<T, false> (entries[own], left, saved.rows[0], 0, column);
        end_products ();
        await_products<pending> ();
      }
    Fragment state = states.transposed ();
    begin_products (state, sweep.q, sweep.k);
    multiply<T, true> (sweep.q, state, y, column, 0);
    multiply<T, false> (sweep.k, state, saved.rows[1], 0, column);
    end_products ();
    await_products<pending> (entries);
    Fragment gradient = gradients.transposed ();
    begin_products (gradient, sweep.kappa);
    multiply<T, false> (sweep.kappa, gradient, saved.rows[0], 0, column);
    end_products ();
    await_products<0> (sweep.q, sweep.k, sweep.kappa);
  }

  /* WHICH is 0 for -M and 1 for Q.  The lanes that hold a row's token and a
     column's are known from this lane's number alone.  */
  SMX_INLINE void
  mask_entries (int which, HalfAccumulator &all)
  {
    int row_half = warp % 4 / 2;
    if (row_half < half)
      return;
    int row_lane = lane () >> 3, column_lane = lane () & 3;
    uint4 rounded[2] = { narrow<T> (all[0]), narrow<T> (all[1]) };
    auto store = [&] (MaskedPair &pair, int column_half, bool kept) {
      SMX_UNROLL
      for (int group = 0; group < 2; group++)
        store_operand (which == 0 ? pair.m : pair.q, 2 * column_half + group,
                       kept ? rounded[group] : uint4{});
    };
    MaskedEntries &masked = shared.work.sweep.masked;
    store (masked.others, half, row_half > half || row_lane == column_lane);
    if (row_half > half)
      return;
    store (masked.across_lanes, 1, row_lane >= 2 && column_lane < 2);
    store (masked.across_lanes, 0,
           row_lane % 2 == 1 && column_lane == row_lane - 1);
    SMX_UNROLL
    for (int own = 0; own < 4; own++)
      if (int group = own / 2, h = own % 2;
          row_lane == column_lane && group == warp % 2)
        shared.in_groups.rows[which][half][4 * group + 2 * h
                                           + (lane () >> 2 & 1)][column_lane]
            = { all[group].at (h, 0), all[group].at (h, 1),
                all[group].at (h, 2), all[group].at (h, 3) };
  }

  SMX_INLINE void
  mark_overflow ()
  {
    /* dq and dk are terms of the log decay's gradient.  */
    float sums[2] = {};
    SMX_UNROLL
    for (int group = 0; group < 2; group++)
      each_in_block ([&] (int h, int i) {
        sums[0] += sweep.kappa[group].at (h, i);
        sums[1] += sweep.log_decay[group].at (h, i);
      });
    if (!(fabsf (sums[0] + sums[1]) < INFINITY))
      scan.recurrent_gradients[queue.task ().index] = true;
  }

  /* STAGED may lie where the work was.  A barrier must follow.  */
  SMX_INLINE void
  find (StagedGradients<all_panels> &staged)
  {
    Sweep<panels> &room = shared.work.sweep;
    bool last = first + panels == all_panels;
    if (last)
      queue.draw_number ();
    queue.each_slice (
        first, [&] (Saved<panels> &saved, Tile &y) { add_slice (saved, y); });
    if (last)
      queue.queue_next ();
    SMX_UNROLL
    for (int own = 0; own < own_entries; own++)
      mask_entries (own + panel, entries[own]);
    make_leaves ();
    sweep.split_root (state_term, room.handovers[panel], room.sums[panel]);
    publish_tiles ();
    queue.fetch_ahead ();
    sweep.finish (room.handovers[panel], room.sums[panel], room.masked,
                  shared.in_groups);
    if constexpr (std::is_same_v<T, f16>)
      mark_overflow ();
    publish_tiles ();
    staged.q.write (first + panel, half, sweep.q);
    staged.negated_k.write (first + panel, half, sweep.k);
    staged.kappa.write (first + panel, half, sweep.kappa);
    staged.log_decay.write (first + panel, half, sweep.log_decay);
  }
};

#endif

/* AT_ONCE panels at a time.  */
template <typename T, int at_once, int panels>
__global__ void
__launch_bounds__ (at_once *panel_threads, 2 / at_once)
    chunk_gradients (const __grid_constant__ Job job)
{
#if SMX_HAS_TILES
  auto &shared = shared_memory<Layout<at_once>> ();
  StagedGradients<panels> *staged;
  if constexpr (at_once == panels)
    staged = &shared.staged;
  else
    staged = &own_staging<panels> (job.scan);
  Queue<T, at_once, panels> queue = { job, shared };
  for (queue.open (); queue.advance ();)
    {
#pragma unroll 1
      for (int first = 0; first < panels; first += at_once)
        ChunkGradients<T, at_once, panels>{ queue, first }.find (*staged);
      queue.prefetch_next ();
      write_token_gradients<T, at_once * panel_threads> (
          queue.task (), job.gradients, *staged, shared.scalars,
          [&] (int token) { return shared.in_groups.m_diagonal (token); });
    }
  job.saved.outlast_producer ();
#endif
}

}

static bool
takes_panels_at_once (const smx_cuda &cuda, const smx_call &call)
{
  return with_shape (call, [&] (auto, auto panels) {
    return panels () <= 2
           && Layout<panels ()>::bytes (1) <= cuda.most_shared_bytes;
  });
}

/* own_staging overwrites what the reverse pass reads, and in f16 that pass
   may run again.  */
bool
Plan::gradients_can_overlap () const
{
  return takes_panels_at_once (*cuda, *call) && call->dtype == SEQMIX_BF16;
}

void
Plan::find_gradients (const Gradients &gradients, const Reverse &reverse)
{
  Job job = { scan,
              gradients,
              reverse.progress,
              reverse.waves,
              advanced (reverse.progress.counts, chunk_heads ()),
              1 };
  with_shape (*call, [&] (auto type, auto shape) {
    constexpr int panels = decltype (shape)::value;
    auto start = [&] (auto at_once, int64_t blocks) {
      launch_grid (
          chunk_gradients<decltype (type), at_once (), panels>,
          { smx_min (blocks, chunk_heads ()), at_once () * panel_threads,
            Layout<at_once ()>::bytes (job.stages), 1, job.taken != nullptr },
          job);
    };
    if constexpr (panels <= 2)
      if (takes_panels_at_once (*cuda, *call))
        {
          /* Two blocks of one panel share a multiprocessor instead.  */
          if (panels == 2 && Layout<2>::bytes (2) <= cuda->most_shared_bytes)
            job.stages = 2;
          return start (shape, cuda->multiprocessors * 2 / panels);
        }
    start (Constant<1> (), staging_blocks (sizeof (StagedGradients<panels>)));
  });
}

}
