/* Gated DeltaNet's gradients of q, k, beta and the log decay inside a chunk,
   from what the recurrence saved.  With kappa = beta k, and dS the gradient of
   the state after the chunk:

       A' = D * (dY W^T)   for u <= t        M' = -D * (dR W^T)   for u < t

       dq     = exp (gamma) dY S^T + A' kappa
       dk     = -exp (gamma) dR S^T + M' kappa + beta dkappa
       dkappa = exp (gamma_last - gamma) W dS^T + A'^T q + M'^T k

   A token's log decay gets every term whose source lies before the token and
   whose reader does not.  Those sums follow from q . dq and its like, in which
   the other terms cancel exactly, since each side uses the same rounded A' and
   M'.

   A task is one chunk of one group.  A block goes through its heads and
   slices, and sums dq and dk in registers.  Each of the block's two warpgroups
   has a panel of K, and one of A' and M'.  More panels take a second round.  A
   block stays for many tasks, and fetches ahead from one into the next.  */

#include "cuda/gated_delta/gradient_stages.cuh"

namespace smx::gated_delta
{
namespace
{

using namespace gradients;

#if SMX_HAS_TILES

struct Warpgroup
{
  const Job &job;
  Layout &shared;
  int side;
  const Scan &scan = job.scan;
  Fetcher fetcher = { job, shared };
  Head own = fetcher.own;
  Slot slot = {};
  int keys_parity = 0;
  /* Of the raw q and k, as if the norms were constant.  */
  Accumulator totals[2] = {};
  float total_dots[2][2] = {};
  /* Of one head.  */
  Accumulator dq = {}, dk = {}, dkappa = {}, entries = {};
  float state_dot = 0;

  SMX_INLINE void
  fetch_keys (int first_panel)
  {
    fetch<threads> (shared.keys_arrival[0], [&] (auto &copy) {
      copy.tiles (shared.keys[0], scan.q, own.chunk, own.group, first_panel);
      copy.tiles (shared.keys[1], scan.k, own.chunk, own.group, first_panel);
    });
  }

  SMX_INLINE void
  await_keys ()
  {
    shared.keys_arrival[0].await (keys_parity);
    share_arrivals ();
    keys_parity ^= 1;
  }

  /* NEXT runs once the products are under way.  */
  template <typename Next>
  SMX_INLINE void
  add_slice (Stage &stage, Next next)
  {
    begin_products (dq, dk, dkappa, entries);
    multiply_tiles<bf16, false> (dq, stage.rows[0], stage.states[side], true);
    multiply_tiles<bf16, false> (dk, stage.rows[1], stage.states[side], true);
    multiply_tiles<bf16, false> (dkappa, stage.w, stage.gradients[side], true);
    multiply_transposed<bf16, 1> (entries, &stage.rows[side], &stage.w, true);
    end_products ();
    next ();
    ColumnDots dots
        = column_dots<bf16> (stage.states[side], stage.gradients[side]);
    state_dot += choose (dots.holding, dots.same[0] + dots.same[1], 0);
    await_products<0> (dq, dk, dkappa, entries);
  }

  /* Stores A' or M', with beta and both tokens' norms.  */
  SMX_INLINE void
  weigh_entries (Stage &stage, const Gates &gates, bool ill_conditioned)
  {
    float gamma[2], factor[2];
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        gamma[h] = gates.gamma[own_row (h)];
        factor[h] = side ? -gates.k_factor[own_row (h)]
                         : scan.scale * gates.q_factor[own_row (h)];
      }
    each_pair ([&] (int j, int h) {
      float2 gammas = column_values (gates.gamma, j),
             source = column_values (gates.source, j);
      int later = own_row (h) - own_column (0) - side;
      float *pair = &entries.v[j][2 * h];
      pair[0] = choose (
          later >= 8 * j,
          pair[0] * factor[h] * source.x * fast_exp2 (gamma[h] - gammas.x), 0);
      pair[1] = choose (
          later > 8 * j,
          pair[1] * factor[h] * source.y * fast_exp2 (gamma[h] - gammas.y), 0);
    });
    store_fragment (stage.states[side], narrow<bf16> (entries));
    if (ill_conditioned)
      store_fragment (stage.gradients[side], split<bf16> (entries).low);
  }

  SMX_INLINE void
  weigh_state_terms (const Gates &gates)
  {
    float last = gates.gamma[tile_size - 1];
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        int row = own_row (h);
        float gamma = gates.gamma[row], norm = gates.k_factor[row];
        scale_row (dq, h,
                   scan.scale * gates.q_factor[row] * fast_exp2 (gamma));
        scale_row (dk, h, -norm * fast_exp2 (gamma));
        scale_row (dkappa, h, gates.source[row] * fast_exp2 (last - gamma));
      }
  }

  SMX_INLINE void
  add_entries (Tile (&matrices)[2])
  {
    Tile &q = shared.keys[0][side], &k = shared.keys[1][side];
    begin_products (dq, dk, dkappa);
    multiply_tiles<bf16, false> (dq, matrices[0], k, true);
    multiply_tiles<bf16, false> (dk, matrices[1], k, true);
    multiply_tiles<bf16, true> (dkappa, matrices[0], q, true);
    multiply_tiles<bf16, true> (dkappa, matrices[1], k, true);
    end_products ();
    await_products<0> (dq, dk, dkappa);
  }

  SMX_INLINE void
  add_to_totals (const Gates &gates)
  {
    Dots &dots = shared.dots[side];
    Fragment q = load_fragment (shared.keys[0][side]);
    Fragment k = load_fragment (shared.keys[1][side]);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        float beta = gates.beta[own_row (h)];
        float share = choose (beta == nonzero (beta), 1, beta * 0x1p60F);
        float q_dot = row_dot<bf16> (dq, q, h),
              k_dot = row_dot<bf16> (dk, k, h),
              kappa_dot = row_dot<bf16> (dkappa, k, h);
        total_dots[0][h] += q_dot;
        total_dots[1][h] += k_dot + share * kappa_dot;
        if ((lane () & 3) == 0)
          {
            dots.net[own_row (h)] = q_dot + k_dot - kappa_dot;
            dots.kappa[own_row (h)] = kappa_dot;
          }
        SMX_UNROLL
        for (int own = 0; own < 16; own++)
          {
            int j = own / 2, i = 2 * h + own % 2;
            totals[0].v[j][i] += dq.v[j][i];
            totals[1].v[j][i] += dk.v[j][i] + share * dkappa.v[j][i];
          }
      }
  }

  /* By one warp.  A lane has two adjacent tokens.  */
  SMX_INLINE void
  write_gate_gradients (const Gates &gates) const
  {
    const Chunk &chunk = own.chunk;
    int head = own.head;
    auto both = [&] (float (Dots::*member)[tile_size], int i) {
      return (shared.dots[0].*member)[2 * lane () + i]
             + (shared.dots[1].*member)[2 * lane () + i];
    };
    float net[2] = { both (&Dots::net, 0), both (&Dots::net, 1) };
    float states
        = lane () < 8 ? shared.dots[lane () / 4].states[lane () % 4] : 0;
    float later
        = exclusive_sum<true> (net[0] + net[1])
          + warp_sum (both (&Dots::to_state, 0) + both (&Dots::to_state, 1)
                      + states * fast_exp2 (gates.gamma[tile_size - 1]));
    float4 sums = { both (&Dots::kappa, 0), both (&Dots::kappa, 1),
                    later + net[1] + net[0], later + net[1] };
    if (scan.panels > 2)
      {
        float4 &carried
            = job.carried.gates[scan.chunk_head (chunk, head) * 32 + lane ()];
        if (own.first_panel == 0)
          {
            carried = sums;
            return;
          }
        float4 first = carried;
        sums = { sums.x + first.x, sums.y + first.y, sums.z + first.z,
                 sums.w + first.w };
      }
    SMX_UNROLL
    for (int i = 0; i < 2; i++)
      if (int token = 2 * lane () + i; token < chunk.rows)
        {
          float fall
              = gates.gamma[token] - (token ? gates.gamma[token - 1] : 0);
          auto write = [&] (const View &to, float value) {
            to.set<bf16> (to.at (chunk.batch, chunk.start + token, head),
                          value);
          };
          write (job.out.beta,
                 (i ? sums.y : sums.x) / nonzero (gates.beta[token]));
          write (job.out.log_decay, fall < least_log2_decay + 1 ? 0
                                    : i                         ? sums.w
                                                                : sums.z);
        }
  }

  SMX_INLINE void
  finish_head (Stage &stage, const Gates &gates, bool ill_conditioned)
  {
    Dots &dots = shared.dots[side];
    weigh_state_terms (gates);
    if (own.begins_round (scan))
      await_keys ();
    Fragment k = load_fragment (shared.keys[1][side]);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      if (float dot = row_dot<bf16> (dkappa, k, h); (lane () & 3) == 0)
        dots.to_state[own_row (h)] = dot;
    if (float dot = warp_sum (state_dot); lane () == 0)
      dots.states[own_warp ()] = dot;
    __syncthreads ();
    weigh_entries (stage, gates, ill_conditioned);
    publish_tiles ();
    add_entries (stage.states);
    if (ill_conditioned)
      add_entries (stage.gradients);
    add_to_totals (gates);
    __syncthreads ();
    if (warp_in_block () == 0)
      write_gate_gradients (gates);
    __syncwarp ();
  }

  SMX_INLINE void
  run_stage (bool with_keys)
  {
    await_sends ();
    if (job.stages == 1)
      {
        __syncthreads ();
        fetcher.fill (0);
      }
    shared.arrivals[slot.stage].await (slot.parity, job.stages == most_stages);
    publish_tiles ();
    add_slice (shared.stages[slot.stage], [&] {
      if (with_keys)
        fetch_keys (own.first_panel);
      if (job.stages > 1)
        fetcher.fill (slot.previous_stage (job.stages));
    });
  }

  /* Ends in the slot of the head's last stage.  */
  SMX_INLINE void
  run_head ()
  {
    dq = dk = dkappa = entries = {};
    state_dot = 0;
    bool ill_conditioned;
#pragma unroll 1
    for (int done = 1;; done++, slot = slot.next (job.stages))
      {
        run_stage (done == 1 && own.begins_round (scan));
        ill_conditioned = __shfl_sync (
            all_lanes, shared.gates[slot.stage].ill_conditioned, 0);
        if (done == scan.slices * (ill_conditioned ? terms : 1))
          break;
      }
    finish_head (shared.stages[slot.stage], shared.gates[slot.stage],
                 ill_conditioned);
  }

  /* Takes the totals back through the norms.  */
  SMX_INLINE void
  write_totals (int first_panel)
  {
    SMX_UNROLL
    for (int which = 0; which < 2; which++)
      {
        Fragment raw = load_fragment (shared.keys[which][side]);
        SMX_UNROLL
        for (int h = 0; h < 2; h++)
          {
            auto of = [&] (const Dots &dots) {
              return (which ? dots.k : dots.q)[own_row (h)];
            };
            const Gates &gates = shared.gates[slot.stage];
            float factor
                = (which ? gates.k_factor : gates.q_factor)[own_row (h)];
            float radial = scan.normalised
                               ? (of (shared.dots[0]) + of (shared.dots[1]))
                                     * factor * factor
                               : 0;
            SMX_UNROLL
            for (int j = 0; j < 8; j++)
              {
                float2 pair = unpack<bf16> (raw.v[j][h]);
                totals[which].v[j][2 * h] -= radial * pair.x;
                totals[which].v[j][2 * h + 1] -= radial * pair.y;
              }
          }
        const Rows &to = which ? job.out.k : job.out.q;
        send_fragment (to, own.chunk, own.group, first_panel + side,
                       shared.keys[which][side], narrow<bf16> (totals[which]));
      }
  }

  SMX_INLINE SpilledTile &
  carried_total (int which) const
  {
    return job.carried.totals[(int64_t (blockIdx.x) * 2 + which) * 2 + side];
  }

  SMX_INLINE void
  finish_task ()
  {
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      if ((lane () & 3) == 0)
        {
          shared.dots[side].q[own_row (h)] = total_dots[0][h];
          shared.dots[side].k[own_row (h)] = total_dots[1][h];
        }
    __syncthreads ();
#pragma unroll 1
    for (int first_panel = own.first_panel;; first_panel = 0)
      {
        write_totals (first_panel);
        if (first_panel == 0)
          break;
        await_sends ();
        __syncthreads ();
        fetch_keys (0);
        SMX_UNROLL
        for (int which = 0; which < 2; which++)
          totals[which] = {}, carried_total (which).add_to (totals[which]);
        await_keys ();
      }
    SMX_UNROLL
    for (auto &of_rows : total_dots)
      of_rows[0] = of_rows[1] = 0;
  }

  SMX_INLINE void
  run ()
  {
    open_arrivals (shared.arrivals);
    open_arrivals (shared.keys_arrival);
#pragma unroll 1
    for (int stage = 0; stage < job.stages - 1; stage++)
      fetcher.fill (stage);
#pragma unroll 1
    for (; own.task < job.tasks;
         own.advance (job), slot = slot.next (job.stages))
      {
        run_head ();
        if (!own.ends_round (scan))
          continue;
        if (own.in_last_round (scan))
          finish_task ();
        else
          {
            carried_total (0).write (totals[0]);
            carried_total (1).write (totals[1]);
          }
        totals[0] = totals[1] = {};
      }
    await_sends ();
  }
};

#endif

__global__ void
__launch_bounds__ (threads, 1)
    chunk_gradients (const __grid_constant__ Job job)
{
#if SMX_HAS_TILES
  if (!job.progress.counts)
    await_earlier_kernel ();
  job.progress.outlast_producer ();
  if (int last = job.first_task (); job.progress.counts && last < job.tasks)
    for (int heads = job.scan.heads_per_group,
             index = job.run_start () * heads, end = (last + 1) * heads;
         index < end;)
      index += job.progress.await (index, 1, end - index);
  Warpgroup{ job, shared_memory<Layout> (), warp_in_block () / 4 }.run ();
#endif
}

}

void
Plan::find_gradients (const Recurrence &recurrence, const Gradients &out,
                      const Progress &saved)
{
  int tasks = int (chunk_heads () / scan.heads_per_group);
  /* So many slices hide the start of a block.  */
  constexpr int least_slices = 16;
  int run_length = 1;
  while (run_length * scan.heads_per_group * scan.slices < least_slices)
    run_length *= 2;
  int64_t blocks = saved.counts ? smx_ceil_div (tasks, run_length)
                                : smx_min (tasks, cuda->multiprocessors);
  Job job
      = { scan,
          { recurrence.directions[0].saved, recurrence.directions[1].saved },
          out,
          {},
          most_stages,
          tasks,
          saved,
          run_length };
  if (scan.panels > 2)
    job.carried = { take<SpilledTile> (4 * blocks),
                    take<float4> (32 * chunk_heads ()) };
  int64_t bytes = sizeof (Layout);
  for (; bytes > cuda->most_shared_bytes && job.stages > 1; job.stages--)
    bytes -= int64_t (sizeof (Stage));
  launch_grid (
      chunk_gradients,
      { blocks, threads, bytes, 1, saved.counts != nullptr, !saved.counts },
      job);
}

}
