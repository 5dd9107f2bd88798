/* Each chunk's WY representation and UT transform, as chunk.cuh defines them.

   A warpgroup's task is one chunk of one head.  A warp owns 16
   tokens, as rows, and sweeps up the tree for 16 channels at a time: by
   shuffles inside its tokens, and then through shared memory with the other
   warps.  Results replace the inputs in shared memory.  */

#include "cuda/delta_rule/conditioning.cuh"
#include "cuda/tiles/inverse.cuh"

namespace smx::delta
{
namespace
{

template <int panels> struct Layout
{
  /* The panels of q and of k; then the two parts of Q and of -M.  */
  Tile q[panels > 2 ? panels : 2], k[panels > 2 ? panels : 2];
  /* Then the two parts of kappa exp (gamma_last - gamma).  */
  Channels<panels> log_decay;
  float4 passed_total[2][4][4]; /* each warp's, for two steps in turn */
  float bias[panels * tile_size];
  ConditionSums condition;
  Arrival arrivals[1];
  union
  {
    alignas (1024) Channels<panels> kappa; /* if it has its own room */
    /* Each warp's, for four steps in turn, where it has read kappa.  */
    Tile passed_kappa;
    DiagonalBlock diagonals[4];
  };
};

static_assert (sizeof (Layout<2>) <= least_shared_bytes);
/* Three without kappa's room fit an H100's multiprocessor.  */
static_assert (sizeof (Layout<2>) - sizeof (Channels<2>) + sizeof (Tile)
               <= 75 << 10);

template <int panels> constexpr int most_workers = panels > 2 ? 1 : 3;

/* A narrow kappa lies in the half that a narrow log decay leaves free.  */
__host__ __device__ bool
kappa_needs_room (const Scan &scan)
{
  return scan.kappa.width > 0
         && (scan.is_wide (scan.kappa) || scan.is_wide (scan.log_decay));
}

#if SMX_HAS_TILES

/* GRAM += the warp's rows of PANELS tiles, times their transpose.  */
template <typename T, int panels>
SMX_INLINE void
add_gram (Block &gram, Tile *tiles)
{
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    {
      Fragment fragment = load_fragment (tiles[panel]);
      block_product<T> (gram.v, fragment, fragment);
    }
}

/* The two parts of Q or of -M.  */
template <int count>
SMX_INLINE auto &
first_two (Tile (&tiles)[count])
{
  return reinterpret_cast<Tile (&)[2]> (tiles);
}

/* For 16 channels, each token's values in the node that holds it.  */
struct Node
{
  Block q, k, kappa, total;
};

/* -M and Q, from a warp's tokens.  */
struct Entries
{
  float q_diagonal[2]; /* a lane's share */
  /* Where nodes of 1, 2, 4 and 8 join: eight rows of -M above eight of Q.  */
  float inside_eight[3][2][4], between_eights[4];
  Block m[3], q[3]; /* with the warp 1, 2 and 3 before */
};

template <typename T, int panels> struct UpSweep
{
  const Task &task;
  Layout<panels> &shared;
  WyChunk<panels> &out;
  int warp;
  float q_factor[2], k_factor[2], beta[2], head_decay[2], rate;
  Entries entries;
  Condition<T> condition;

  SMX_INLINE Channels<panels> &
  given_kappa () const
  {
    return kappa_needs_room (task.scan)
               ? shared.kappa
               : reinterpret_cast<Channels<panels> &> (
                   shared.log_decay.halves[1]);
  }

  template <typename Fetching>
  SMX_INLINE void
  receive (int parity, Fetching fetching)
  {
    const Scan &scan = task.scan;
    fetch<warpgroup_size> (shared.arrivals[0], [&] (auto &copy) {
      using Panels = Tile[panels];
      auto channels = [&] (Channels<panels> &to, const Rows &from) {
        if (scan.is_wide (from))
          fetch_channels<warpgroup_size, false> (to, from, task);
        else if (from.width > 0)
          copy.tiles (to.halves[0], from, task.chunk, task.head);
      };
      copy.tiles (reinterpret_cast<Panels &> (shared.q), scan.q, task.chunk,
                  task.group);
      copy.tiles (reinterpret_cast<Panels &> (shared.k), scan.k, task.chunk,
                  task.group);
      channels (shared.log_decay, scan.log_decay);
      channels (given_kappa (), scan.kappa);
    });
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        beta[h] = task.beta<T> (own_row (h));
        head_decay[h] = task.scalar<T> (scan.head_decay, own_row (h));
      }
    rate = head_rate (task);
    SMX_UNROLL
    for (int first = 0; first < panels * tile_size; first += warpgroup_size)
      if (int channel = first + threadIdx.x; channel < panels * tile_size)
        shared.bias[channel] = task.bias (channel);
    fetching ();
    await_copies ();
    shared.arrivals[0].await (parity);
    sync_worker ();
  }

  SMX_INLINE void
  find_factors ()
  {
    const Scan &scan = task.scan;
    KeyGeometry keys = measure_keys<T, panels> (
        shared.q, shared.k, task.chunk.rows, scan.ut != nullptr);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        if ((lane () & 3) == 0)
          shared.condition.squared_cosines[own_row (h)]
              = { keys.squared_cosine[h], keys.query_squared_cosine[h] };
        q_factor[h] = norm_factor (scan, keys.q_square[h]);
        k_factor[h] = norm_factor (scan, keys.k_square[h]);
        /* With kappa, the leaves add it up.  */
        condition.b[h] = choose (
            scan.kappa.width > 0, 0,
            beta[h] * (keys.k_square[h] * k_factor[h] * k_factor[h]));
      }
  }

  SMX_INLINE Block
  read (Channels<panels> &channels, const Rows &source, int step) const
  {
    if (!task.scan.is_wide (source))
      return widen<T> (load_operand (channels.halves[0][step / 4], step % 4));
    Block block;
    SMX_UNROLL
    for (int own = 0; own < 4; own++)
      {
        int j = own / 2, h = own % 2;
        float2 pair = reinterpret_cast<const float2 &> (wide_element (
            channels, step / 4, own_row (h), step % 4, j, own_column (0)));
        block.v[j][2 * h] = pair.x, block.v[j][2 * h + 1] = pair.y;
      }
    return block;
  }

  SMX_INLINE Block
  decays (int step) const
  {
    const Scan &scan = task.scan;
    Block logs;
    if (scan.log_decay.width > 0)
      logs = read (shared.log_decay, scan.log_decay, step);
    else
      each_in_block ([&] (int h, int i) { logs.at (h, i) = head_decay[h]; });
    with_activation (scan, rate, [&] (auto activate) {
      each_in_block ([&] (int h, int i) {
        float2 bias = column_values (shared.bias + block_size * step, i / 2);
        logs.at (h, i) = activate (logs.at (h, i) + (i % 2 ? bias.y : bias.x),
                                   own_row (h) < task.chunk.rows);
      });
    });
    return exponentials (logs);
  }

  /* The nodes of one token.  */
  SMX_INLINE Node
  leaves (int step)
  {
    const Scan &scan = task.scan;
    Node node = { widen<T> (load_operand (shared.q[step / 4], step % 4)),
                  widen<T> (load_operand (shared.k[step / 4], step % 4)),
                  {},
                  decays (step) };
    each_in_block ([&] (int h, int i) {
      node.q.at (h, i) *= q_factor[h];
      node.k.at (h, i) *= k_factor[h];
    });
    if (scan.kappa.width > 0)
      {
        node.kappa = read (given_kappa (), scan.kappa, step);
        each_in_block ([&] (int h, int i) {
          condition.b[h]
              += node.k.at (h, i) * (node.kappa.at (h, i) *= beta[h]);
        });
      }
    else
      each_in_block ([&] (int h, int i) {
        node.kappa.at (h, i) = beta[h] * node.k.at (h, i);
      });
    each_in_block ([&] (int h, int i) {
      entries.q_diagonal[h] += node.q.at (h, i) * node.kappa.at (h, i);
      node.q.at (h, i) *= node.total.at (h, i);
      node.k.at (h, i) *= -node.total.at (h, i);
    });
    return node;
  }

  /* Joins nodes of 2^LEVEL tokens.  */
  template <int level>
  SMX_INLINE void
  join_lanes (Node &node)
  {
    uint4 k = narrow<T> (node.k), q = narrow<T> (node.q),
          kappa = narrow<T> (node.kappa);
    mma<T> (entries.inside_eight[level][0], { k.x, q.x, k.z, q.z }, kappa.x,
            kappa.z);
    mma<T> (entries.inside_eight[level][1], { k.y, q.y, k.w, q.w }, kappa.y,
            kappa.w);
    bool later = lane () & 4 << level;
    each_in_block ([&] (int h, int i) {
      float other
          = __shfl_xor_sync (all_lanes, node.total.at (h, i), 4 << level);
      node.total.at (h, i) *= other;
      multiply_if (later, node.q.at (h, i), other);
      multiply_if (later, node.k.at (h, i), other);
      multiply_if (!later, node.kappa.at (h, i), other);
    });
  }

  /* Up to the warp's 16 tokens, whose total is left in row 0.  */
  SMX_INLINE void
  join_tokens (Node &node)
  {
    join_lanes<0> (node);
    join_lanes<1> (node);
    join_lanes<2> (node);
    uint4 k = narrow<T> (node.k), q = narrow<T> (node.q),
          kappa = narrow<T> (node.kappa);
    mma<T> (entries.between_eights, { k.y, q.y, k.w, q.w }, kappa.x, kappa.z);
    SMX_UNROLL
    for (int i = 0; i < 4; i++)
      {
        node.q.at (1, i) *= node.total.at (0, i);
        node.k.at (1, i) *= node.total.at (0, i);
        node.kappa.at (0, i) *= node.total.at (1, i);
        node.total.at (0, i) *= node.total.at (1, i);
      }
  }

  SMX_INLINE static void
  scale (Block &block, float4 by)
  {
    float factors[4] = { by.x, by.y, by.z, by.w };
    each_in_block ([&] (int h, int i) { block.at (h, i) *= factors[i]; });
  }

  /* Up to the chunk, whose total only the first warp has.  */
  SMX_INLINE void
  join_warps (Node &node, int step)
  {
    auto passed_kappa = [&] (int from) -> uint4 & {
      return shared.passed_kappa.vector (block_size * from + lane () % 16,
                                         step % 4 * 2 + lane () / 16);
    };
    auto &totals = shared.passed_total[step & 1];
    __syncwarp ();
    passed_kappa (warp) = change_sides (narrow<T> (node.kappa));
    if (lane () < 4)
      totals[warp][lane ()] = { node.total.at (0, 0), node.total.at (0, 1),
                                node.total.at (0, 2), node.total.at (0, 3) };
    sync_worker ();
    SMX_UNROLL
    for (int distance = 1; distance < 4; distance++)
      {
        int other = (warp - distance) & 3;
        float4 total = totals[other][lane () & 3];
        if (distance <= warp)
          {
            uint4 kappa = passed_kappa (other);
            add_product<T> (entries.m[distance - 1].v, narrow<T> (node.k),
                            kappa);
            add_product<T> (entries.q[distance - 1].v, narrow<T> (node.q),
                            kappa);
            scale (node.q, total);
            scale (node.k, total);
          }
        else
          {
            scale (node.kappa, total);
            scale (node.total, total);
          }
      }
  }

  SMX_INLINE void
  sweep_channels (int step)
  {
    Node node = leaves (step);
    join_tokens (node);
    join_warps (node, step);
    int panel = step / 4;
    store_operand (shared.q[panel], step % 4, narrow<T> (node.q));
    store_operand (shared.k[panel], step % 4, narrow<T> (node.k));
    Split<uint4> kappa = split<T> (node.kappa);
    store_operand (shared.log_decay.halves[0][panel], step % 4, kappa.high);
    store_operand (shared.log_decay.halves[1][panel], step % 4, kappa.low);
    if (threadIdx.x < 4)
      {
        SMX_UNROLL
        for (int j = 0; j < 2; j++)
          reinterpret_cast<float2 &> (
              out.transition.decay[block_size * step + own_column (j)])
              = { node.total.v[j][0], node.total.v[j][1] };
      }
  }

  /* Of -M if WHICH is 0, and of Q if it is 1.  */
  SMX_INLINE Block
  diagonal_block (int which) const
  {
    Block block = {};
    int row = lane () >> 2;
    SMX_UNROLL
    for (int own = 0; own < 4; own++)
      {
        int h = own / 2, i = own % 2, column = own_column (0) + i;
        float entry = choose (which == 1 && row == column,
                              row_sum (entries.q_diagonal[h]), 0);
        SMX_UNROLL
        for (int level = 0; level < 3; level++)
          entry
              = choose (row > column && (row ^ column) >= 1 << level,
                        entries.inside_eight[level][h][2 * which + i], entry);
        block.v[h][2 * h + i] = entry;
        block.v[0][2 + i] = entries.between_eights[2 * which + i];
      }
    return block;
  }

  /* Writes out the root's q and k.  The barrier frees passed_kappa.  */
  SMX_INLINE void
  finish_root ()
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      {
        copy_warp_vectors<4> (out.readout.q[panel], shared.q[panel], warp);
        copy_warp_vectors<4> (out.transition.k[panel], shared.k[panel], warp);
      }
    if constexpr (std::is_same_v<T, f16>)
      {
        Block gram = {};
        add_gram<T, panels> (gram, shared.q);
        add_gram<T, panels> (gram, shared.k);
        condition.add_operands (gram);
      }
    if (task.scan.kappa.width > 0)
      {
        condition.b[0] = row_sum (condition.b[0]);
        condition.b[1] = row_sum (condition.b[1]);
      }
    condition.publish_lengths (shared.condition);
    sync_worker ();
  }

  /* A distance that wraps round names a block above the diagonal: zeros.  */
  SMX_INLINE void
  store_entries ()
  {
    auto &q = first_two (shared.q), &m = first_two (shared.k);
    SMX_UNROLL
    for (int distance = 1; distance < 4; distance++)
      {
        store_split<T> (q, (warp - distance) & 3, entries.q[distance - 1]);
        if (distance <= warp)
          store_split<T> (m, warp - distance, entries.m[distance - 1]);
      }
    store_split<T> (q, warp, diagonal_block (1));
    invert_diagonal<T> (m, diagonal_block (0), shared.diagonals[warp]);
  }
};

template <typename T, bool transposed>
SMX_INLINE void
multiply_split (Accumulator &product, const Split<Fragment> &left, Tile &high,
                Tile &low)
{
  multiply<T, transposed> (product, left.low, high, false);
  multiply<T, transposed> (product, left.high, low);
  multiply<T, transposed> (product, left.high, high);
}

/* Finds T, Z and P, and whether they will do.  */
template <typename T, int panels>
SMX_INLINE void
solve (UpSweep<T, panels> &sweep, UtTransform *ut)
{
  Layout<panels> &shared = sweep.shared;
  WyChunk<panels> &out = sweep.out;
  Split<Fragment> x = transposed_inverse<T> (first_two (shared.k), sweep.warp);
  Accumulator z[panels], p;
  begin_products (x.high, x.low);
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    multiply_split<T, false> (z[panel], x, shared.log_decay.halves[0][panel],
                              shared.log_decay.halves[1][panel]);
  multiply_split<T, true> (p, x, shared.q[0], shared.q[1]);
  end_products ();
  await_products<0> (z, p);
  Fragment rounded[panels + 1];
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    rounded[panel] = narrow<T> (z[panel]);
  rounded[panels] = narrow<T> (p);
  if constexpr (std::is_same_v<T, f16>)
    {
      Block gram = {};
      SMX_UNROLL
      for (const Fragment &operand : rounded)
        block_product<T> (gram.v, operand, operand);
      sweep.condition.add_operands (gram);
    }
  sweep.condition.post (x.high, sweep.task.chunk.rows, shared.condition);
  sync_worker ();
  int count = shared.condition.template count_chunkwise_outputs<T> (
      x.high, shared.q[1]);
  if (threadIdx.x == 0)
    out.transition.form = { shared.condition.needs_recurrence (
                                out.transition.decay, sweep.task.scan.K),
                            count,
                            {} };
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    save_tile (out.transition.z[panel], shared.k[panel], rounded[panel]);
  save_tile (out.readout.p, shared.q[0], rounded[panels]);
  if (!ut)
    return;
  save_tile (ut->t[0], shared.q[1], x.high);
  save_tile (ut->t[1], shared.q[1], x.low);
}

/* Backward's later kernels only set them.  */
SMX_INLINE void
clear_marks (const Task &task)
{
  const Scan &scan = task.scan;
  if (threadIdx.x == 0)
    scan.recurrent_gradients[task.index] = false;
  for (int i = threadIdx.x; i < 2 * scan.slices; i += warpgroup_size)
    scan.saved_wide[2 * int64_t (task.index) * scan.slices + i] = false;
}

template <typename T, int panels, typename Fetching>
SMX_INLINE void
find_chunk (const Task &task, const Waves &waves, int next,
            Layout<panels> &shared, int parity, Fetching fetching)
{
  const Scan &scan = task.scan;
  auto &out = static_cast<WyChunk<panels> *> (scan.wy)[task.index];
  UtTransform *ut = scan.ut ? scan.ut + task.index : nullptr;
  int warp = __shfl_sync (all_lanes, own_warp (), 0);
  UpSweep<T, panels> sweep{
    task, shared, out, warp, {}, {}, {}, {}, {}, {}, {}
  };
  sweep.receive (parity, fetching);
  sweep.find_factors ();
  if (ut)
    clear_marks (task);
  SMX_UNROLL
  for (int h = 0; h < 2; h++)
    {
      if (ut && (lane () & 3) == 0)
        {
          ut->q_factor[own_row (h)] = sweep.q_factor[h];
          ut->k_factor[own_row (h)] = sweep.k_factor[h];
        }
      sweep.q_factor[h] *= scan.scale;
    }
#pragma unroll 1
  for (int step = 0; step < 4 * panels; step++)
    sweep.sweep_channels (step);
  /* Backward writes more, and loses by this.  */
  if (next < scan.time.used_chunks () * scan.H && !ut)
    Task::numbered (scan, waves.task_of (next)).prefetch_input (warp);
  sweep.finish_root ();
  sweep.store_entries ();
  publish_worker_tiles ();
  solve (sweep, ut);
}

#endif

template <typename T, int panels>
__global__ void
__launch_bounds__ (most_workers<panels> *warpgroup_size, 1)
    wy_chunks (const __grid_constant__ Scan scan, int worker_bytes,
               Progress progress, const __grid_constant__ Waves waves)
{
#if SMX_HAS_TILES
  auto &shared = worker_memory<Layout<panels>> (worker_bytes);
  open_arrivals (shared.arrivals);
  each_worker_task (
      scan.time.used_chunks () * scan.H, progress,
      [&] (int number, int next, int parity, auto fetching) {
        Task task = Task::numbered (scan, waves.task_of (number));
        find_chunk<T> (task, waves, next, shared, parity, fetching);
        return task.index;
      });
#endif
}

}

int64_t
wy_shared_bytes (const smx_call &call)
{
  return with_shape (call, [] (auto, auto panels) {
    return int64_t (sizeof (Layout<panels ()>));
  });
}

Overlap
Plan::overlap_wy (bool activates_decay)
{
  return with_shape (*call, [&] (auto, auto panels) {
    double size = (panels () + 1) / 3.0;
    double preparing = (activates_decay ? 8 : 6.9) * (call->grads ? 1.15 : 1)
                       * size
                       * (panels () > 2 || kappa_needs_room (scan) ? 1.4 : 1);
    OverlapCosts costs = { preparing,
                           { 1.45 * size, 2.1 * size },
                           (2.7 + 0.8 * scan.slices) * size };
    if (call->grads)
      costs = { preparing,
                { 1.7 * size, 2.45 * size },
                (3.4 + 1.6 * scan.slices) * size };
    return choose_overlap (*this, chunk_heads (), 2, costs);
  });
}

void
Plan::find_wy (const Overlap &overlap)
{
  with_shape (*call, [&] (auto type, auto panels) {
    int64_t count
        = smx_max (chunk_heads (), call->grads ? least_wy_chunks : 0);
    scan.wy = take<WyChunk<panels ()>> (count);
    wy_bytes = count * int64_t (sizeof (WyChunk<panels ()>));
    if (call->grads)
      {
        scan.ut = take<UtTransform> (chunk_heads ());
        scan.saved = take<Saved<panels ()>> (chunk_heads () * scan.slices);
        scan.saved_wide = take<bool> (2 * chunk_heads () * scan.slices);
        scan.recurrent_gradients = take<bool> (chunk_heads ());
      }
    int bytes = sizeof (Layout<panels ()>);
    if (!kappa_needs_room (scan))
      bytes -= int (sizeof (Channels<panels ()>) - sizeof (Tile));
    launch_grid (
        wy_chunks<decltype (type), panels ()>,
        overlap.grid (*cuda, chunk_heads (), most_workers<panels ()>, bytes),
        scan, bytes, overlap.progress,
        Waves::of (scan.time, scan.H,
                   overlap.producers > 0 ? overlap.together
                                         : scan.time.sequences));
  });
}

}
