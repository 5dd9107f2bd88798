/* Gated DeltaNet's UT transform, T = (I + M)^-1 of family.cuh.  It fills
   Prepared, and for backward Gates.

   A warpgroup's task is one chunk of up to four heads of a group.  It
   multiplies the group's K K^T and Q K^T once, and each head then weights
   those with its own decays and beta.  */

#include "cuda/common/repeats.cuh"
#include "cuda/gated_delta/family.cuh"
#include "cuda/tiles/inverse.cuh"

namespace smx::gated_delta
{
namespace
{

constexpr int most_workers = 3; /* on a multiprocessor, by their registers */

struct alignas (16) Head
{
  float gamma[tile_size];
  float source[tile_size]; /* beta_u / |k_u| */
  float energy[tile_size]; /* each row's sum of the squares of M */
  bool ill_conditioned;    /* whatever the energy */
};

template <int panels> struct alignas (1024) Layout
{
  /* The panels of q and of k; then the two parts of A and of -M.  */
  Tile q[panels > 2 ? panels : 2], k[panels > 2 ? panels : 2];
  DiagonalBlock diagonals[4];
  Head heads[heads_per_task];
  float q_factor[tile_size], k_factor[tile_size], k_square[tile_size];
  Arrival arrivals[1];
  /* Zero unless for backward: with another key, and with the token's query. */
  alignas (16) float squared_cosine[tile_size], own_squared_cosine[tile_size];
};

#if SMX_HAS_TILES

/* The sum of the squares of M counts the pairs of tokens that have the same
   key.  Up to this many, operands that are rounded once cost less than half of
   the tolerance.  */
constexpr float most_energy = 32;

/* With b = beta |k|^2, a token adds rounding errors in proportion to b^2 and
   removes old ones in proportion to b (2 - b).  Beyond this ratio they would
   pile up from chunk to chunk.  */
constexpr float most_gain = 8;

using Parts = Tile[2];

template <int panels> struct Preparer
{
  const Scan &scan;
  Layout<panels> &shared;
  Chunk chunk;
  int group, first_head, heads, warp;
  Accumulator kk, qk;

  SMX_INLINE float2
  read_pair (const View &scalars) const
  {
    auto read = [&] (int token) {
      return scalars.read<bf16> (
          scalars.at (chunk.batch, chunk.start + token, first_head + warp),
          token < chunk.rows && warp < heads);
    };
    return { read (2 * lane ()), read (2 * lane () + 1) };
  }

  SMX_INLINE void
  find_norms () const
  {
    KeyGeometry keys = measure_keys<bf16, panels> (
        shared.q, shared.k, chunk.rows, scan.gates != nullptr);
    auto factor = [&] (float square) {
      return choose (scan.normalised, rsqrtf (square + scan.eps), 1);
    };
    SMX_UNROLL
    for (int h = 0; h < 2 && (lane () & 3) == 0; h++)
      {
        int row = own_row (h);
        shared.q_factor[row] = factor (keys.q_square[h]);
        shared.k_factor[row] = factor (keys.k_square[h]);
        shared.k_square[row] = keys.k_square[h];
        shared.squared_cosine[row] = keys.squared_cosine[h];
        shared.own_squared_cosine[row] = keys.query_squared_cosine[h];
      }
  }

  /* Starts a batch.  */
  SMX_INLINE void
  multiply_keys (int parity)
  {
    shared.arrivals[0].await (parity);
    if (!SMX_HAS_WGMMA)
      sync_worker ();
    find_norms ();
    begin_products ();
    multiply_transposed<bf16, panels> (kk, shared.k, shared.k);
    multiply_transposed<bf16, panels> (qk, shared.q, shared.k);
    end_products ();
  }

  /* Of this warp's head.  A lane has two adjacent tokens.  */
  SMX_INLINE void
  find_gates (float2 log_decay, float2 beta) const
  {
    auto pair = [] (float *tokens) -> float2 & {
      return reinterpret_cast<float2 *> (tokens)[lane ()];
    };
    float2 g = { floored_log2 (log_decay.x), floored_log2 (log_decay.y) };
    float before = exclusive_sum<false> (g.x + g.y);
    float2 gamma = { before + g.x, before + (g.x + g.y) };
    float last = __shfl_sync (all_lanes, gamma.y, 31);
    float2 q = pair (shared.q_factor), k = pair (shared.k_factor);
    float2 source = { beta.x * k.x, beta.y * k.y };
    float2 kept = { fast_exp2 (gamma.x), fast_exp2 (gamma.y) };

    int64_t index = scan.chunk_head (chunk, first_head + warp);
    Factors &factors = scan.prepared[index].factors;
    pair (factors.key) = { -k.x * kept.x, -k.y * kept.y };
    pair (factors.query)
        = { scan.scale * q.x * kept.x, scan.scale * q.y * kept.y };
    pair (factors.write) = { source.x * fast_exp2 (last - gamma.x),
                             source.y * fast_exp2 (last - gamma.y) };
    if (scan.gates)
      {
        Gates &gates = scan.gates[index];
        pair (gates.gamma) = gamma, pair (gates.beta) = beta;
        pair (gates.source)
            = { nonzero (beta.x) * k.x, nonzero (beta.y) * k.y };
        pair (gates.q_factor) = q, pair (gates.k_factor) = k;
      }

    float2 square = pair (shared.k_square);
    float2 b = { source.x * (k.x * square.x), source.y * (k.y * square.y) };
    float added = warp_sum (b.x * b.x + b.y * b.y);
    float removed = 2 * warp_sum (b.x + b.y) - added - scan.K * last;
    float2 cosines = pair (shared.squared_cosine),
           own = pair (shared.own_squared_cosine);
    bool repeats = warp_sum (repeat_measure (cosines.x, own.x, b.x)
                             + repeat_measure (cosines.y, own.y, b.y))
                   > most_squared_cosine * float (chunk.rows);
    Head &head = shared.heads[warp];
    pair (head.gamma) = gamma, pair (head.source) = source;
    if (lane () == 0)
      {
        factors.decay = fast_exp2 (last);
        head.ill_conditioned = repeats || added > most_gain * removed;
      }
  }

  /* Stores A, and -M with its diagonal blocks inverted.  */
  SMX_INLINE void
  weigh (Head &head, Parts &a_parts, Parts &m_parts) const
  {
    float gamma[2], q_factor[2], k_factor[2], energy[2] = {};
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        gamma[h] = head.gamma[own_row (h)];
        q_factor[h] = scan.scale * shared.q_factor[own_row (h)];
        k_factor[h] = -shared.k_factor[own_row (h)];
      }
    Block diagonal = {};
    SMX_UNROLL
    for (int step = 0; step < 4; step++)
      if (step <= warp)
        {
          Block a, m;
          each_in_block ([&] (int h, int i) {
            int j = 2 * step + i / 2, own = 2 * h + i % 2;
            int later = own_row (h) - own_column (j) - i % 2;
            float2 gammas = column_values (head.gamma, j),
                   sources = column_values (head.source, j);
            float weight = fast_exp2 (gamma[h] - (i % 2 ? gammas.y : gammas.x))
                           * (i % 2 ? sources.y : sources.x);
            a.at (h, i)
                = choose (later >= 0, qk.v[j][own] * q_factor[h] * weight, 0);
            m.at (h, i)
                = choose (later > 0, kk.v[j][own] * k_factor[h] * weight, 0);
            energy[h] += m.at (h, i) * m.at (h, i);
          });
          store_split<bf16> (a_parts, step, a);
          if (step < warp)
            store_split<bf16> (m_parts, step, m);
          else
            diagonal = m;
        }
    invert_diagonal<bf16> (m_parts, diagonal, shared.diagonals[warp]);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      if (float sum = row_sum (energy[h]); (lane () & 3) == 0)
        head.energy[own_row (h)] = sum;
  }

  /* The number of tokens before the energy passes its limit.  */
  SMX_INLINE static int
  count_plain_outputs (const Head &head)
  {
    float2 own = reinterpret_cast<const float2 *> (head.energy)[lane ()];
    float first = exclusive_sum<false> (own.x + own.y) + own.x;
    return warp_min (!(first <= most_energy)           ? 2 * lane ()
                     : !(first + own.y <= most_energy) ? 2 * lane () + 1
                                                       : tile_size);
  }

  SMX_INLINE void
  solve (const Head &head, int64_t index, Parts &a_parts, Parts &m_parts) const
  {
    Split<Fragment> t = transposed_inverse<bf16> (m_parts, warp);
    Accumulator p;
    begin_products (t.high, t.low);
    multiply<bf16, true> (p, t.low, a_parts[0], false);
    multiply<bf16, true> (p, t.high, a_parts[1]);
    multiply<bf16, true> (p, t.high, a_parts[0]);
    end_products ();
    int plain_outputs = count_plain_outputs (head);
    await_products<0> (p, t.high, t.low);

    bool ill_conditioned = head.ill_conditioned || plain_outputs < tile_size;
    Prepared &prepared = scan.prepared[index];
    prepared.high.t.write (t.high);
    prepared.high.p.write (narrow<bf16> (p));
    if (ill_conditioned)
      {
        scan.low[index].t.write (t.low);
        scan.low[index].p.write (split<bf16> (p).low);
      }
    if (threadIdx.x == 0)
      {
        prepared.factors.ill_conditioned = ill_conditioned;
        prepared.factors.plain_outputs = plain_outputs;
      }
    if (threadIdx.x == 0 && scan.gates)
      scan.gates[index].ill_conditioned = ill_conditioned;
  }

  template <typename Fetching>
  SMX_INLINE void
  run (int parity, Fetching fetching)
  {
    fetch<warpgroup_size> (shared.arrivals[0], [&] (auto &copy) {
      using Panels = Tile[panels];
      copy.tiles (reinterpret_cast<Panels &> (shared.k), scan.k, chunk, group);
      copy.tiles (reinterpret_cast<Panels &> (shared.q), scan.q, chunk, group);
    });
    float2 log_decay = read_pair (scan.log_decay),
           beta = read_pair (scan.beta);
    fetching ();
    multiply_keys (parity);
    sync_worker ();
    if (warp < heads)
      find_gates (log_decay, beta);
    await_products<0> (kk, qk);
    sync_worker ();
    Parts &a_parts = reinterpret_cast<Parts &> (shared.q);
    Parts &m_parts = reinterpret_cast<Parts &> (shared.k);
    for (int step = warp + 1; step < 4; step++)
      store_split<bf16> (a_parts, step, {});
#pragma unroll 1
    for (int own = 0; own < heads; own++)
      {
        if (own > 0)
          sync_worker ();
        weigh (shared.heads[own], a_parts, m_parts);
        publish_worker_tiles ();
        solve (shared.heads[own], scan.chunk_head (chunk, first_head + own),
               a_parts, m_parts);
      }
  }
};

#endif

template <int panels>
__global__ void
__launch_bounds__ (most_workers *warpgroup_size, 1)
    ut_transform (const __grid_constant__ Scan scan, Progress progress,
                  const __grid_constant__ Waves waves)
{
#if SMX_HAS_TILES
  auto &shared = worker_memory<Layout<panels>> (sizeof (Layout<panels>));
  open_arrivals (shared.arrivals);
  each_worker_task (
      scan.time.used_chunks () * scan.tasks_per_chunk (), progress,
      [&] (int number, int, int parity, auto fetching) {
        int task = waves.task_of (number);
        int before = scan.tasks_per_group.remainder (task) * heads_per_task;
        int chunk_group = scan.tasks_per_group.quotient (task);
        int chunk = scan.groups.quotient (chunk_group);
        int group = scan.groups.remainder (chunk_group);
        Preparer<panels>{
          scan,
          shared,
          scan.time.sequence_of_chunk (chunk).chunk (chunk),
          group,
          group * scan.heads_per_group + before,
          min (scan.heads_per_group - before, heads_per_task),
          warp_in_block (),
          {},
          {}
        }.run (parity, fetching);
        return task;
      });
#endif
}

}

void
Plan::prepare (const Overlap &overlap)
{
  int64_t tasks = int64_t (scan.time.chunks) * scan.tasks_per_chunk ();
  with_panels (scan.panels, [&] (auto panels) {
    launch_grid (
        ut_transform<panels ()>,
        overlap.grid (*cuda, tasks, most_workers, sizeof (Layout<panels ()>)),
        scan, overlap.progress,
        Waves::of (scan.time, scan.tasks_per_chunk (), overlap.together));
  });
}

}
