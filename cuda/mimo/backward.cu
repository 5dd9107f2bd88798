/* Mamba-3 MIMO's backward pass, a walk from the sequence's end.  G is the
   gradient of the state that leaves a run, E the decay from the run's start,
   and F that to its end, times the token's weight.

     dv = mask (q k^T)^T do + F k G^T + d do
     dk = mask (do v^T)^T q + F v G
     dq = mask (do v^T) k + E do state
     G  = decay G + (E do)^T q

   Each head leaves KeyTerms and RunGradients, which other kernels finish.  */

#include "cuda/mimo/run.cuh"

namespace smx::mimo
{
namespace
{

struct Shared
{
  Saved saved;
  Tile q[2], k[2], v, d_state[2];
  Tile x_terms;
  /* By the parity of the run.  */
  TokenRows x[2];
  RunScalars scalars[2];
  Inputs inputs;
  RunGradients terms[ranks];
  Arrival arrivals[1]; /* of `saved' */
};

static_assert (sizeof (Shared) <= shared_room);

#if SMX_HAS_TILES

/* Sets the entry of the thread's row H to a VALUE that its lanes share.  */
SMX_INLINE void
set_row (float (&terms)[run_size], int h, float value)
{
  if ((lane () & 3) == 0)
    terms[row_token (h)] = value;
}

/* The gradients of the angles of two rotated PAIRS, in block J and row H.  */
SMX_INLINE float2
angle_gradient (const Fragment (&pairs)[2], const Accumulator (&gradient)[2],
                int j, int h)
{
  float2 u = unpack<T> (pairs[0].v[j][h]), w = unpack<T> (pairs[1].v[j][h]);
  const float *du = gradient[0].v[j] + 2 * h, *dw = gradient[1].v[j] + 2 * h;
  return { u.x * dw[0] - w.x * du[0], u.y * dw[1] - w.y * du[1] };
}

struct Walker : Place
{
  const Backward &to;
  Shared &shared = shared_memory<Shared> ();
  RunGradients &terms = shared.terms[own_warp ()];
  Accumulator d_state[2] = {};
  float2 d_bias[2][2] = {}; /* [c or b][panel] */
  float2 d_mimo_x = {}, d_skip = {};

  SMX_INLINE
  Walker (const Scan &scan, const Backward &to) : Place (scan), to (to)
  {
    read_inputs (shared.inputs);
    open_arrivals (shared.arrivals);
  }

  /* What a run needs at once, and is in no cache.  */
  SMX_INLINE void
  fetch_ahead (int run)
  {
    fetch_rows (shared.x[run & 1], scan.x, run);
    fetch_object<warpgroup_size> (shared.scalars[run & 1],
                                  scan.scalars + index_of (run));
  }

  /* Into the cache, during RUN.  */
  SMX_INLINE void
  prefetch (int run) const
  {
    if (run > 0 && threadIdx.x == 0)
      prefetch_bulk (&to.saved[index_of (run - 1)], sizeof (Saved));
    if (run > 1 && threadIdx.x == 0)
      prefetch_bulk (scan.scalars + index_of (run - 2), sizeof (RunScalars));
    if (run > 1 && threadIdx.x < run_size)
      prefetch_line (address (scan.x, head, run - 2, int (threadIdx.x), 0));
  }

  /* All but q, which is in use for longer.  */
  SMX_INLINE void
  fetch_early (int run)
  {
    if (run < 0)
      return;
    fetch_keys (shared.k, scan.b[own_warp ()], run);
    commit_copies ();
    fetch<warpgroup_size> (shared.arrivals[0], [&] (auto &copy) {
      copy.object (shared.saved, &to.saved[index_of (run)]);
    });
  }

  SMX_INLINE void
  fetch_late (int run)
  {
    if (run >= 0)
      fetch_keys (shared.q, scan.c[own_warp ()], run);
    commit_copies ();
    if (run > 0)
      fetch_ahead (run - 1);
    commit_copies ();
  }

  /* From k q^T and v do^T.  D_LATER lacks the state's share.  */
  SMX_INLINE void
  find_weight_terms (float (&d_later)[2], const Accumulator &scores,
                     const Accumulator &d_scores, const Mask<true> &mask)
  {
    float both[2][4] = {}, taken[4] = {};
    each_pair ([&] (int j, int h) {
      for (int i = 0; i < 2; i++)
        both[h][j % 2 * 2 + i]
            += scores.v[j][2 * h + i] * d_scores.v[j][2 * h + i];
    });
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        float own = 0, later = 0;
        SMX_UNROLL
        for (int i = 0; i < 4; i++)
          {
            bool same = column_token (i) == row_token (h);
            float apart = choose (same, 0, both[h][i]);
            own += choose (same, both[h][i], 0);
            later += apart * mask.decay[h][i];
            taken[i] += apart * mask.weight[h][i];
          }
        set_row (terms.own, h, row_sum (own));
        d_later[h] = row_sum (later);
      }
    SMX_UNROLL
    for (int i = 0; i < 4; i++)
      {
        float sum = lane_sum<4, 16> (taken[i]);
        if (lane () < 4)
          terms.from_run[column_token (i)] = sum;
      }
  }

  SMX_INLINE void
  finish_values (Accumulator &dv, int run)
  {
    Fragment d_o = load_fragment (shared.saved.d_o);
    Fragment v = load_fragment (shared.v), x = load_rows (shared.x[run & 1]);
    ColumnSums skip_sums, x_sums;
    add_skip (dv, d_o, shared.inputs.d);
    each_pair ([&] (int j, int h) {
      float2 left = unpack<T> (d_o.v[j][h]), right = unpack<T> (v.v[j][h]);
      float2 input = unpack<T> (x.v[j][h]);
      float2 up = column_values (shared.inputs.mimo_x[own_warp ()], j);
      const float *gradient = dv.v[j] + 2 * h;
      skip_sums.add (j, h, left.x * right.x, left.y * right.y);
      x_sums.add (j, h, gradient[0] * input.x, gradient[1] * input.y);
      x.v[j][h] = pack<T> (gradient[0] * up.x, gradient[1] * up.y);
    });
    store_fragment (shared.x_terms, x);
    skip_sums.add_to (d_skip);
    x_sums.add_to (d_mimo_x);
  }

  /* Returns mask (do v^T)^T.  */
  SMX_INLINE Fragment
  through_values (RunScalars &scalars, int run)
  {
    Accumulator scores = {}, d_scores = {};
    begin_products (scores, d_scores);
    multiply_transposed<T, 2> (scores, shared.k, shared.q);
    multiply_transposed<T, 1> (d_scores, &shared.v, &shared.saved.d_o);
    end_products ();
    Mask<true> mask (scalars);
    await_products<0> (scores, d_scores);
    float d_later[2];
    find_weight_terms (d_later, scores, d_scores, mask);
    Fragment masked = mask (scores), d_masked = mask (d_scores);

    Accumulator dv = {};
    begin_products (dv);
    multiply_transposed<T, 2> (dv, shared.k, shared.d_state);
    end_products ();
    Fragment v = load_fragment (shared.v);
    await_products<0> (dv);
    SMX_UNROLL
    for (int h = 0; h < 2; h++)
      {
        float decay = scalars.to_end[row_token (h)];
        set_row (terms.later, h, d_later[h] + decay * row_dot<T> (dv, v, h));
        scale_row (dv, h, decay * scalars.later[row_token (h)]);
      }
    begin_products (masked, dv);
    multiply<T> (dv, masked, shared.saved.d_o);
    end_products ();
    await_products<0> (masked, dv);
    finish_values (dv, run);
    return d_masked;
  }

  /* Takes the GRADIENT of q, or of k if OF_K, back through the rotation.  */
  template <bool of_k>
  SMX_INLINE void
  finish_keys (Accumulator (&gradient)[2], int run)
  {
    Tile (&tiles)[2] = of_k ? shared.k : shared.q;
    Fragment keys[2];
    each_pair ([&] (int j, int h) {
      if (j >= rotated_blocks)
        return;
      if (j % 2 == 0 && h == 0)
        for (int panel = 0; panel < 2; panel++)
          keys[panel].set_operand (j / 2, load_operand (tiles[panel], j / 2));
      auto &sum = reinterpret_cast<float2 &> (
          terms.phase.at (row_token (h), own_column (j)));
      float2 term = angle_gradient (keys, gradient, j, h);
      sum = of_k ? term : float2{ sum.x + term.x, sum.y + term.y };
      float *u = gradient[0].v[j] + 2 * h, *w = gradient[1].v[j] + 2 * h;
      float2 first = { u[0], u[1] }, second = { w[0], w[1] };
      rotate_pairs (first, second, shared.scalars[run & 1].rotations, j, h,
                    -1);
      u[0] = first.x, u[1] = first.y, w[0] = second.x, w[1] = second.y;
    });
    KeyTerms &key_terms = to.key_terms[index_of (run)];
    SMX_UNROLL
    for (int panel = 0; panel < 2; panel++)
      {
        const Accumulator &half = gradient[panel];
        Fragment narrowed = narrow<T> (half);
        SMX_UNROLL
        for (int step = 0; step < 4; step++)
          key_terms.operands[of_k][panel][step][threadIdx.x]
              = narrowed.operand (step);
        ColumnSums sums;
        each_pair ([&] (int j, int h) {
          sums.add (j, h, half.v[j][2 * h], half.v[j][2 * h + 1]);
        });
        sums.add_to (d_bias[of_k][panel]);
      }
  }

  SMX_INLINE void
  through_keys (Fragment d_masked, RunScalars &scalars, int run)
  {
    Fragment v = load_weighted<true> (shared.v, scalars);
    Accumulator dk[2] = {};
    begin_products (d_masked, v, dk);
    SMX_UNROLL
    for (int panel = 0; panel < 2; panel++)
      {
        multiply<T> (dk[panel], v, shared.d_state[panel], false);
        multiply<T> (dk[panel], d_masked, shared.q[panel]);
      }
    end_products ();
    await_products<0> (d_masked, v, dk);
    finish_keys<true> (dk, run);
  }

  SMX_INLINE void
  through_queries (RunScalars &scalars, int run)
  {
    Accumulator d_scores = {};
    begin_products (d_scores);
    multiply_transposed<T, 1> (d_scores, &shared.saved.d_o, &shared.v);
    end_products ();
    Mask<false> mask (scalars);
    Fragment d_o = load_weighted<false> (shared.saved.d_o, scalars);
    await_products<0> (d_scores);
    Fragment d_masked = mask (d_scores);

    Accumulator dq[2] = {};
    begin_products (d_o, dq);
    multiply<T> (dq[0], d_o, shared.saved.state[0], false);
    multiply<T> (dq[1], d_o, shared.saved.state[1], false);
    end_products ();
    await_products<0> (d_o, dq);
    float dots[2] = {};
    SMX_UNROLL
    for (int panel = 0; panel < 2; panel++)
      {
        Fragment q = load_fragment (shared.q[panel]);
        dots[0] += row_dot<T> (dq[panel], q, 0);
        dots[1] += row_dot<T> (dq[panel], q, 1);
      }
    set_row (terms.from_state, 0, dots[0]);
    set_row (terms.from_state, 1, dots[1]);
    begin_products (d_masked, dq);
    multiply<T> (dq[0], d_masked, shared.k[0]);
    multiply<T> (dq[1], d_masked, shared.k[1]);
    end_products ();
    await_products<0> (d_masked, dq);
    await_copies ();
    __syncthreads ();
    fetch_early (run - 1);
    finish_keys<false> (dq, run);
  }

  /* Rotating all later tokens is the same as rotating the state back.  Summing
     their phases' gradients instead would gather their rounding.  */
  SMX_INLINE void
  through_state (RunScalars &scalars)
  {
    Fragment state[] = { load_fragment (shared.saved.state[0]),
                         load_fragment (shared.saved.state[1]) };
    float dot = 0, d_phases[8] = {};
    SMX_UNROLL
    for (int i = 0; i < 4; i++)
      dot += row_dot<T> (d_state[i / 2], state[i / 2], i % 2);
    dot = lane_sum<4, 16> (dot);
    if (lane () == 0)
      terms.decay = run_decay (scalars) * dot;
    advance_state<false> (d_state, shared.saved.d_o, shared.q, scalars);
    each_pair ([&] (int j, int h) {
      if (j >= rotated_blocks)
        return;
      float2 term = angle_gradient (state, d_state, j, h);
      d_phases[2 * j] -= term.x, d_phases[2 * j + 1] -= term.y;
    });
    int held = lane () >> 2;
    terms.state_phase[own_column (held / 2) + held % 2]
        = column_sums (d_phases);
  }

  /* Adds up the ranks.  */
  SMX_INLINE void
  write_run_gradients (int run) const
  {
    constexpr int vectors
        = int (sizeof (RunGradients)) / int (sizeof (float4));
    SMX_UNROLL
    for (int first = 0; first < vectors; first += warpgroup_size)
      if (int own = first + int (threadIdx.x); own < vectors)
        {
          float4 sum = {};
          SMX_UNROLL
          for (const RunGradients &of_rank : shared.terms)
            {
              float4 term = reinterpret_cast<const float4 *> (&of_rank)[own];
              sum = { sum.x + term.x, sum.y + term.y, sum.z + term.z,
                      sum.w + term.w };
            }
          reinterpret_cast<float4 *> (to.run_gradients + index_of (run))[own]
              = sum;
        }
  }

  SMX_INLINE void
  walk ()
  {
    if (runs == 0)
      return;
    int m = own_warp ();
    fetch_ahead (runs - 1);
    fetch_early (runs - 1);
    fetch_late (runs - 1);
    await_copies ();
    __syncthreads ();
    for (int left = runs; left > 0; left--)
      {
        int run = hidden (left - 1);
        RunScalars &scalars = shared.scalars[run & 1];
        store_fragment (shared.d_state[0], narrow<T> (d_state[0]));
        store_fragment (shared.d_state[1], narrow<T> (d_state[1]));
        store_values (shared.v, shared.x[run & 1], shared.inputs);
        await_copy_groups<2> ();
        __syncwarp ();
        store_keys (shared.k, shared.k, shared.inputs.b_bias[m],
                    scalars.rotations);
        await_copy_groups<1> ();
        __syncwarp ();
        store_keys (shared.q, shared.q, shared.inputs.c_bias[m],
                    scalars.rotations);
        shared.arrivals[0].await ((runs - 1 - run) & 1);
        publish_tiles ();

        through_keys (through_values (scalars, run), scalars, run);
        prefetch (run);
        through_state (scalars);
        through_queries (scalars, run);
        __syncthreads ();

        fetch_late (run - 1);
        write_sums (to.dx, shared.x_terms, run);
        if (run % chunk_runs == 0 && threadIdx.x == 0)
          to.progress.post (scan.heads_per_group.quotient (
              (sequence.first_chunk + run / chunk_runs) * scan.H + head));
        write_run_gradients (run);
      }
  }

  SMX_INLINE void
  write_parameter_terms () const
  {
    int half = scan.N / 2;
    SMX_UNROLL
    for (int panel = 0; panel < 2; panel++)
      {
        write_terms (to.c_bias, d_bias[0][panel], half, panel * half);
        write_terms (to.b_bias, d_bias[1][panel], half, panel * half);
      }
    write_terms (to.mimo_x, d_mimo_x, scan.P);
    write_terms (to.d, d_skip, scan.P);
  }
};

#endif

__global__ void
__launch_bounds__ (warpgroup_size, 2)
    mimo_gradients (const __grid_constant__ Scan scan,
                    const __grid_constant__ Backward backward)
{
#if SMX_HAS_TILES
  backward.progress.admit_consumer ();
  Walker walker (scan, backward);
  walker.walk ();
  walker.write_parameter_terms ();
#endif
}

}

void
Plan::find_gradients (const Backward &backward)
{
  launch (mimo_gradients, call->sizes.S * scan.H, warpgroup_size,
          sizeof (Shared), scan, backward);
}

}
