/* The gradients inside a chunk, given the state S before it and the gradient
   dS of the state after it.

   A block owns one chunk of one group, and goes through some or all of that
   group's heads and slices, summing the gradients of q and k in registers.
   Its two teams run the same code on the two sides of family.cuh's sums.  With
   L the matrix of decays and weights from u to t, or its transpose:

       side  rows  key  value  state  scale                         result
       0     t     q    dy     S      exp (gamma_t)                 y
       1     u     k    x      dS     exp (gamma_last - gamma_u) w  dx

       result = scale key state^T + (L * key key'^T) value' + d value'
       dkey   = scale value state + (L * value value'^T) key'

   where a prime marks the other side's.  */

#include "cuda/scalar_decay/plan.cuh"
#include "cuda/scalar_decay/turned_gradients.cuh"

namespace smx
{
namespace
{

constexpr int threads = 2 * team_size;

struct Job
{
  Scan scan;
  Gradients out;
  const Tile *states[2]; /* [chunks,H,slices,panels] */
  int G;
  int shares;           /* blocks to a chunk and group */
  SpilledTile *partial; /* if several: [chunks,G,shares,2,panels] */
  int stages;           /* 2, or 1 where shared memory is short */
};

/* One slice of one head.  */
template <int panels> struct alignas (1024) Stage
{
  Tile values[2], z, states[2][panels];
  Weights weights;
  Skip skip;
};

template <int panels, int turned> struct Layout
{
  Tile keys[2][panels];
  Turning<panels, turned> turning;
  Stage<panels> stages[2];
};

SMX_INLINE void
write_key_gradient (const Job &job, int side, const Chunk &chunk, int group,
                    int panel, const Fragment &gradient)
{
  const Rows &rows = side ? job.out.k : job.out.q;
  write_fragment (rows.window (chunk, group).panel (panel), gradient);
}

#if SMX_HAS_TILES

template <typename T, int panels, int turned> struct Team
{
  const Job &job;
  Layout<panels, turned> &shared;
  int side;
  Chunk chunk;
  int group;
  Accumulator scores; /* key key'^T */
  Accumulator total[panels];
  OwnPhases<threads, turned> phases;

  /* An item is a head times the number of slices, plus a slice.  */
  SMX_INLINE int64_t
  record (int item) const
  {
    return job.scan.chunk_head (chunk.index, 0) * job.scan.slices + item;
  }

  SMX_INLINE Window
  slice_of (const Rows &rows, int item) const
  {
    return rows.window (chunk, item / job.scan.slices)
        .panel (item % job.scan.slices);
  }

  SMX_INLINE void
  fetch_keys (Tile (&keys)[2][panels])
  {
    fetch_panels<threads> (keys[0], job.scan.q.window (chunk, group));
    fetch_panels<threads> (keys[1], job.scan.k.window (chunk, group));
  }

  SMX_INLINE void
  fetch (Stage<panels> &stage, int item)
  {
    const Scan &scan = job.scan;
    int64_t index = scan.chunk_head (chunk.index, item / scan.slices);
    fetch_tile<threads> (stage.values[0], slice_of (scan.y, item));
    fetch_tile<threads> (stage.values[1], slice_of (scan.x, item));
    if (scan.z.width > 0)
      fetch_tile<threads> (stage.z, slice_of (scan.z, item));
    fetch_object<threads> (stage.states[0],
                           job.states[0] + record (item) * panels);
    fetch_object<threads> (stage.states[1],
                           job.states[1] + record (item) * panels);
    fetch_object<threads> (stage.weights, scan.weights + index);
    fetch_object<threads> (stage.skip, scan.skips + item);
    phases.read (scan.phases + index * turned);
  }

  SMX_INLINE void
  write_turning_sums ([[maybe_unused]] int item)
  {
    if constexpr (turned > 0)
      shared.turning.write_sums (job.out.phases + record (item) * turned,
                                 job.out.biases[record (item)]);
  }

  /* Ends with the item's operands in shared memory.  */
  SMX_INLINE void
  receive (Stage<panels> &stage, int item, [[maybe_unused]] bool first)
  {
    if constexpr (turned > 0)
      {
        const Bias &biases = job.scan.biases[item / job.scan.slices];
        OwnBias<panels> bias[2]
            = { OwnBias<panels> (biases.q), OwnBias<panels> (biases.k) };
        __syncthreads ();
        if (first)
          await_copies ();
        else
          write_turning_sums (item - 1);
        shared.turning.template turn_keys<T> (shared.keys, bias, phases);
      }
    await_copies ();
    if (job.scan.z.width > 0)
      gate_gradient<T, threads, true> (stage.values[0], stage.z);
    publish_tiles ();
  }

  SMX_INLINE void
  multiply_keys ()
  {
    multiply_transposed<T, panels> (scores, shared.keys[side],
                                    shared.keys[1 - side]);
  }

  /* Applies L to the scores and to PRODUCTS, and sums their joint terms.  Both
     sides must round each weighted product alike.  */
  SMX_INLINE void
  weigh (const Weights &weights, const Accumulator &products,
         Fragment &weighted_scores, Fragment &weighted_products,
         ChunkSums &sums)
  {
    float sign = side ? -1 : 1;
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        int row = team_row (h);
        float gamma_row = sign * weights.gamma[row], e = weights.e[row];
        float w_row = side ? weights.w[row] : 1;
        float inside = 0, diagonal = 0;
        SMX_UNROLL
        for (int j = 0; j < 8; j++)
          {
            float2 gamma = column_values (weights.gamma, j);
            float2 w = side ? float2{ 1, 1 } : column_values (weights.w, j);
            float weight[2];
            SMX_UNROLL
            for (int i = 0; i < 2; i++)
              {
                int column = team_column (j) + i;
                float decay
                    = fast_exp2 (gamma_row - sign * (i ? gamma.y : gamma.x))
                      * (i ? w.y : w.x);
                decay = (side ? column > row : column < row) ? decay : 0;
                float term = scores.v[j][2 * h + i] * products.v[j][2 * h + i];
                inside += term * decay;
                diagonal = column == row ? term : diagonal;
                weight[i] = column == row ? e : decay * w_row;
              }
            weighted_scores.v[j][h]
                = pack<T> (scores.v[j][2 * h] * weight[0],
                           scores.v[j][2 * h + 1] * weight[1]);
            weighted_products.v[j][h]
                = pack<T> (products.v[j][2 * h] * weight[0],
                           products.v[j][2 * h + 1] * weight[1]);
          }
        inside = row_sum (inside);
        /* Of a row's four lanes, this one has the diagonal.  */
        if ((lane () & 3) == lane () >> 3)
          {
            sums.inside[side][row] = inside;
            if (side == 0)
              sums.diagonal[row] = diagonal;
          }
      }
  }

  /* Notes each row's term with the state, and returns scale times value.  */
  SMX_INLINE Fragment
  meet_state (Stage<panels> &stage, Accumulator &result, ChunkSums &sums)
  {
    const Weights &weights = stage.weights;
    Fragment values = load_fragment (stage.values[side]);
    float scale[2];
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        int row = team_row (h);
        scale[h] = side ? fast_exp2 (weights.gamma[tile_size - 1]
                                     - weights.gamma[row])
                              * weights.w[row]
                        : fast_exp2 (weights.gamma[row]);
        float edge = 0;
        SMX_UNROLL
        for (int j = 0; j < 8; j++)
          {
            float2 value = unpack<T> (values.v[j][h]);
            edge += value.x * result.v[j][2 * h];
            edge += value.y * result.v[j][2 * h + 1];
            values.v[j][h] = pack<T> (scale[h] * value.x, scale[h] * value.y);
          }
        edge = row_sum (edge);
        if ((lane () & 3) == 0)
          sums.edge[side][row] = edge;
      }
    scale_and_skip<T> (result, scale, stage.skip, stage.values[1 - side]);
    return values;
  }

  /* S . dS, a panel to each side, and dy . x for each column.  */
  SMX_INLINE void
  sum_columns (Stage<panels> &stage, int item, ChunkSums &sums)
  {
    float across = 0;
    if (side < panels)
      {
        ColumnDots dots
            = column_dots<T> (stage.states[0][side], stage.states[1][side]);
        across = warp_sum (dots.holding ? dots.same[0] + dots.same[1] : 0);
        if constexpr (turned > 0)
          for (int h = 0; h < 2 && dots.holding && side < turned; h++)
            shared.turning.partners[side * tile_size + team_row (h)]
                = fast_exp2 (stage.weights.gamma[tile_size - 1])
                  * (h ? dots.partner[1] : dots.partner[0]);
      }
    if (lane () == 0)
      sums.across[4 * side + team_warp ()] = across;
    if (side == 0 && job.out.skips)
      {
        ColumnDots dots = column_dots<T> (stage.values[0], stage.values[1]);
        if (dots.holding)
          {
            job.out.skips[record (item)].d[team_row (0)] = dots.same[0];
            job.out.skips[record (item)].d[team_row (1)] = dots.same[1];
          }
      }
  }

  /* dx, or dz from y.  */
  SMX_INLINE void
  write_result (Stage<panels> &stage, int item, Accumulator &result)
  {
    const Rows &rows = side ? job.out.x : job.out.z;
    if (rows.width == 0)
      return;
    if (side == 0)
      {
        Fragment slopes = load_fragment (stage.z);
        each_pair ([&] (int j, int h) {
          float2 slope = unpack<T> (slopes.v[j][h]);
          result.v[j][2 * h] *= slope.x;
          result.v[j][2 * h + 1] *= slope.y;
        });
      }
    write_fragment (slice_of (rows, item), narrow<T> (result));
  }

  /* Starts a batch: SUMS = LEFT RIGHT, plus SUMS if ADD.  */
  SMX_INLINE void
  multiply_panels (Accumulator (&sums)[panels], Fragment &left,
                   Tile (&right)[panels], bool add)
  {
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      multiply<T> (sums[panel], left, right[panel], add);
  }

  SMX_INLINE void
  add_turned_key_gradient (Stage<panels> &stage, Fragment &scaled_values,
                           Fragment &weighted_products)
  {
    Accumulator gradient[panels];
    begin_products (scaled_values);
    multiply_panels (gradient, scaled_values, stage.states[side], false);
    end_products ();
    await_products<0> (gradient);
    SMX_UNROLL
    for (int panel = 0; panel < turned; panel++)
      if (side == 1)
        shared.turning.template note_leaving<T> (panel, shared.keys[1][panel],
                                                 gradient[panel]);
    begin_products (weighted_products, gradient);
    multiply_panels (gradient, weighted_products, shared.keys[1 - side], true);
    end_products ();
    await_products<0> (gradient);
    SMX_UNROLL
    for (int panel = 0; panel < panels; panel++)
      shared.turning.template turn_back<T> (side, panel,
                                            shared.keys[side][panel],
                                            gradient[panel], total[panel]);
  }

  /* NEXT runs once the first products are under way.  */
  template <typename Next>
  SMX_INLINE void
  work (Stage<panels> &stage, int item, Next next)
  {
    ChunkSums &sums = job.out.sums[record (item)];
    Accumulator products, result;
    begin_products ();
    if constexpr (turned > 0)
      multiply_keys ();
    multiply_transposed<T, 1> (products, &stage.values[side],
                               &stage.values[1 - side]);
    end_products ();
    multiply_transposed<T, panels> (result, shared.keys[side],
                                    stage.states[side]);
    end_products ();
    next ();

    Fragment weighted_scores, weighted_products;
    await_products<1> (scores, products);
    weigh (stage.weights, products, weighted_scores, weighted_products, sums);
    await_products<0> (result);
    Fragment scaled_values = meet_state (stage, result, sums);

    begin_products (weighted_scores, weighted_products, scaled_values, result,
                    total);
    multiply<T> (result, weighted_scores, stage.values[1 - side]);
    end_products ();
    if constexpr (turned == 0)
      {
        multiply_panels (total, scaled_values, stage.states[side], true);
        multiply_panels (total, weighted_products, shared.keys[1 - side],
                         true);
        end_products ();
      }
    await_products<turned == 0> (result);
    write_result (stage, item, result);
    if constexpr (turned > 0)
      add_turned_key_gradient (stage, scaled_values, weighted_products);
    else
      await_products<0> (total);
    sum_columns (stage, item, sums);
  }

  SMX_INLINE void
  run (int first, int end)
  {
    if constexpr (turned > 0)
      fetch_keys (shared.turning.raw);
    else
      {
        fetch_keys (shared.keys);
        await_copies ();
        publish_tiles ();
        begin_products ();
        multiply_keys ();
        end_products ();
        await_products<0> (scores);
      }
    for (int item = first; item < end; item++)
      {
        int half = item & (job.stages - 1);
        if (item == first || job.stages == 1)
          {
            __syncthreads ();
            fetch (shared.stages[half], item);
          }
        receive (shared.stages[half], item, item == first);
        work (shared.stages[half], item, [&] {
          if (job.stages == 2 && item + 1 < end)
            fetch (shared.stages[1 - half], item + 1);
        });
      }
    __syncthreads ();
    write_turning_sums (end - 1);
  }
};

#endif

template <typename T, int panels, int turned>
__global__ void
__launch_bounds__ (threads, 1)
    chunk_gradients (const __grid_constant__ Job job)
{
#if SMX_HAS_TILES
  const Scan &scan = job.scan;
  int share = blockIdx.x % job.shares, group = blockIdx.x / job.shares % job.G;
  int index = blockIdx.x / job.shares / job.G;
  /* The shuffle tells the compiler that a warp agrees on it.  */
  int side = __shfl_sync (all_lanes, threadIdx.x / team_size, 0);
  Chunk chunk = scan.time.sequence_of_chunk (index).chunk (index);
  Team<T, panels, turned> team{
    job, shared_memory<Layout<panels, turned>> (), side, chunk, group, {}, {},
    {}
  };
  int64_t items = scan.heads_per_group * scan.slices;
  team.run (int (group * items + share * items / job.shares),
            int (group * items + (share + 1) * items / job.shares));
  SMX_UNROLL
  for (int panel = 0; panel < panels; panel++)
    if (job.shares == 1)
      write_key_gradient (job, side, chunk, group, panel,
                          narrow<T> (team.total[panel]));
    else
      job.partial[(int64_t (blockIdx.x) * 2 + side) * panels + panel].write (
          team.total[panel]);
#endif
}

/* A block owns one panel of one side of one chunk of one group.  */
template <typename T>
__global__ void
__launch_bounds__ (team_size)
    join_shares (const __grid_constant__ Job job, int panels)
{
  int tiles = 2 * panels, tile = blockIdx.x % tiles;
  int chunk_group = blockIdx.x / tiles, index = chunk_group / job.G;
  Accumulator total = {};
  for (int share = 0; share < job.shares; share++)
    job.partial[(int64_t (chunk_group) * job.shares + share) * tiles + tile]
        .add_to (total);
  write_key_gradient (job, tile / panels,
                      job.scan.time.sequence_of_chunk (index).chunk (index),
                      chunk_group % job.G, tile % panels, narrow<T> (total));
}

/* The number of shares that should finish soonest, with one block to a
   multiprocessor.  */
int
choose_shares (int64_t chunk_groups, int64_t items, int64_t multiprocessors)
{
  /* Starting and finishing a block cost about as much as this many items.  */
  auto overhead = [] (int64_t shares) { return shares == 1 ? 1 : 3; };
  auto cost = [&] (int64_t shares) {
    return smx_ceil_div (chunk_groups * shares, multiprocessors)
           * (smx_ceil_div (items, shares) + overhead (shares));
  };
  int64_t best = 1;
  for (int64_t shares = 2; shares <= smx_min (items, multiprocessors);
       shares++)
    if (cost (shares) < cost (best))
      best = shares;
  return int (best);
}

}

int64_t
gradients_shared_bytes (const Shape &shape, int stages)
{
  return with_shape (shape, [&] (auto, auto panels, auto turned) {
    return sizeof (Layout<panels (), turned ()>)
           - (2 - stages) * sizeof (Stage<panels ()>);
  });
}

void
Plan::backward (const Tile *states, const Tile *state_gradients,
                const Gradients &out)
{
  int G = scan.H / scan.heads_per_group;
  int64_t chunk_groups = int64_t (scan.time.chunks) * G;
  int shares = choose_shares (chunk_groups,
                              int64_t (scan.heads_per_group) * scan.slices,
                              cuda->multiprocessors);
  int64_t tiles = chunk_groups * 2 * shape.panels;
  Job job
      = { scan,
          out,
          { states, state_gradients },
          G,
          shares,
          shares > 1 ? take<SpilledTile> (tiles * shares) : nullptr,
          gradients_shared_bytes (shape, 2) <= cuda->most_shared_bytes ? 2
                                                                       : 1 };
  with_shape (shape, [&] (auto type, auto panels, auto turned) {
    using T = decltype (type);
    launch (chunk_gradients<T, panels (), turned ()>, chunk_groups * shares,
            threads, gradients_shared_bytes (shape, job.stages), job);
    if (shares > 1)
      launch (join_shares<T>, tiles, team_size, 0, job, shape.panels);
  });
}

}
