/* The gradients of Mamba-3's inputs, from those of its weights and phases.  */

#include "cuda/ssd/mamba3.cuh"

namespace smx
{
namespace
{

constexpr float pi = 3.14159265358979F;

/* A phase step is pi tanh (angle) Delta.  A warp owns eight tokens of one
   panel of angles, with a lane for each pair, and goes through the HEADS that
   share them.  */
template <typename T>
__global__ void
__launch_bounds__ (token_threads, 2)
    angle_gradients (const __grid_constant__ Mamba3 in,
                     const __grid_constant__ Gradients out, View wanted,
                     int heads, const float *final_phase, Steps steps)
{
  await_earlier_kernel ();
  allow_next_kernel ();
  const Scan &scan = in.scan;
  int octet = threadIdx.x / 32, panel = blockIdx.x % in.angle_panels;
  int first_head = blockIdx.x / in.angle_panels % (scan.H / heads) * heads;
  int index = blockIdx.x / in.angle_panels / (scan.H / heads);
  if (index >= scan.time.used_chunks ())
    return;
  Sequence sequence = scan.time.sequence_of_chunk (index);
  Chunk chunk = sequence.chunk (index);
  int pair = panel * panel_pairs + lane ();
  int rows = pair < in.R ? chunk.rows - 8 * octet : 0;
  auto element = [&] (const View &view, int i) {
    return view.at (chunk.batch, chunk.start + 8 * octet + i, first_head,
                    pair);
  };
  float rates[8], slopes[8], sums[8] = {};
  in.angle.read_column<T> (rates, element (in.angle, 0), rows);
  SMX_UNROLL
  for (int i = 0; i < 8; i++)
    {
      float angle = rates[i];
      rates[i] = tanhf (angle);
      /* 1 - tanh^2 would cancel.  */
      float tail = fast_sigmoid (-2 * fabsf (angle));
      slopes[i] = 4 * tail * (1 - tail);
    }

  /* Each pointer goes from head to head.  */
  int64_t chunk_head = scan.chunk_head (index, first_head);
  int slice_vectors
      = scan.phase_panels * sizeof (PhaseGradients) / sizeof (uint4);
  int head_vectors = scan.slices * slice_vectors;
  const uint4 *read_next
      = &out.phases[chunk_head * scan.slices * scan.phase_panels + panel]
             .at[octet][lane ()];
  const uint4 *added_next = read_next;
  auto *next_delta = reinterpret_cast<const uint32_t *> (
      &steps.delta[chunk_head][8 * octet + lane () % 8]);
  int64_t next_final
      = (int64_t (sequence.index) * scan.H + first_head) * most_pairs + pair;
  float *next_sum = &steps.d_delta[chunk_head * in.angle_panels + panel]
                                  [8 * octet + lane () / 4];
  struct Read
  {
    uint4 vector;
    uint32_t delta;
  };
  auto read = [&] (bool exists) {
    Read own = { read_if (exists, read_next), read_if (exists, next_delta) };
    read_next += head_vectors, next_delta += tile_size;
    return own;
  };
  auto add_head = [&] (Read own) {
    float d_phases[8], common = final_phase ? final_phase[next_final] : 0;
    SMX_UNROLL
    for (float &d_phase : d_phases)
      d_phase = common;
#pragma unroll 1
    for (int slice = 1;; own.vector = added_next[slice++ * slice_vectors])
      {
        uint32_t pairs[4]
            = { own.vector.x, own.vector.y, own.vector.z, own.vector.w };
        SMX_UNROLL
        for (int i = 0; i < 8; i += 2)
          {
            d_phases[i] += unpack<bf16> (pairs[i / 2]).x;
            d_phases[i + 1] += unpack<bf16> (pairs[i / 2]).y;
          }
        if (slice == scan.slices)
          break;
      }
    SMX_UNROLL
    for (int i = 0; i < 8; i++)
      {
        sums[i] += __shfl_sync (all_lanes, __uint_as_float (own.delta), i)
                   * d_phases[i];
        d_phases[i] *= rates[i];
      }
    if (float sum = row_sum (column_sums (d_phases)); lane () % 4 == 0)
      *next_sum = sum;
    added_next += head_vectors, next_final += most_pairs;
    next_sum += in.angle_panels * tile_size;
  };
  /* Several heads' reads are under way at once.  */
  constexpr int ahead = 6;
  Read coming[ahead];
  SMX_UNROLL
  for (int slot = 0; slot < ahead; slot++)
    coming[slot] = read (slot < heads);
#pragma unroll 1
  for (int left = heads; left > 0; left -= ahead)
    {
      Read come[ahead];
      SMX_UNROLL
      for (int slot = 0; slot < ahead; slot++)
        come[slot] = coming[slot], coming[slot] = read (slot + ahead < left);
      SMX_UNROLL
      for (int slot = 0; slot < ahead; slot++)
        if (slot < left)
          add_head (come[slot]);
    }
  SMX_UNROLL
  for (int i = 0; i < 8; i++)
    if (i < rows)
      wanted.set<T> (element (wanted, i), pi * slopes[i] * sums[i]);
}

struct Wanted
{
  View dt, a, trap;
  HeadGradients *terms;
};

/* That of w at the token before the chunk, or else what the ends found.  */
template <typename T>
SMX_INLINE float
first_m_gradient (const Scan &scan, const ChunkHead &own,
                  const ChunkSums *sums, const float *from_ends)
{
  if (own.chunk.index == own.sequence.first_chunk)
    return from_ends ? from_ends[own.sequence.index * scan.H + own.head] : 0;
  float sum = 0;
#pragma unroll 1
  for (int part = 0; part < scan.parts; part++)
#pragma unroll 1
    for (int slice = 0; slice < scan.slices; slice++)
      sum += sums[part * scan.items + (own.index - scan.H) * scan.slices
                  + slice]
                 .dw_state[tile_size - 1];
  return weight_scale<T> * sum;
}

/* Replaces the warp's inputs in TABLE with their gradients.  */
template <typename T>
SMX_INLINE void
finish_chunk (const Mamba3 &in, const Gradients &out, Mamba3Table &table,
              HeadGradients *terms, const float *m_gradients, Steps steps)
{
  const Scan &scan = in.scan;
  ChunkHead own (scan);
  Two &dt = Two::in (table.of (0)), &trap = Two::in (table.of (1)),
      &decay = Two::in (table.of (2));
  TokenGradients gradients = own.gradients (scan, out.sums);
  gradients.w = times_weight_scale<T> (gradients.w);
  gradients.e = times_weight_scale<T> (gradients.e);
  Two m = { { __shfl_up_sync (all_lanes, gradients.w.at[1], 1),
              gradients.w.at[0] } };
  if (lane () == 0)
    m.at[0] = first_m_gradient<T> (scan, own, out.sums, m_gradients);
  Two by_phases = {};
#pragma unroll 1
  for (int panel = 0; panel < in.angle_panels; panel++)
    {
      Two term = Two::in (steps.d_delta[own.index * in.angle_panels + panel]);
      by_phases
          = { { by_phases.at[0] + term.at[0], by_phases.at[1] + term.at[1] } };
    }
  float dt_bias = 0;
  SMX_UNROLL
  for (int i = 0; i < 2; i++)
    if (own.has (i))
      {
        Mamba3::Token token = in.token (own.head, dt.at[i], trap.at[i]);
        LogDecay log_decay = log_decay_of (in, decay.at[i], token.delta);
        float e = gradients.w.at[i] + gradients.e.at[i], a = 0;
        float delta
            = token.lambda * e + token.rest * m.at[i] + pi * by_phases.at[i];
        if (!forgets_all (log_decay.value))
          {
            delta += log_decay.by_delta * gradients.log_decay.at[i];
            a = log_decay.by_a * gradients.log_decay.at[i];
          }
        float raw = in.activated ? delta : delta * softplus_slope (token.raw);
        dt_bias += raw;
        dt.at[i] = raw;
        trap.at[i] = token.m () * token.lambda * (e - m.at[i]);
        decay.at[i] = a;
      }
  HeadGradients term
      = { warp_sum (dt_bias), own.skip_gradient (scan, out.sums), 0 };
  if (lane () == 0)
    terms[own.index] = term;
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    finish_mamba3 (const __grid_constant__ Mamba3 in,
                   const __grid_constant__ Gradients out, Wanted wanted,
                   const float *m_gradients, Steps steps)
{
  await_earlier_kernel ();
  allow_next_kernel ();
  auto &table = shared_memory<Mamba3Table> ();
  if (ChunkHead::exists (in.scan))
    ChunkHead::prefetch_sums (in.scan, out.sums);
  table.read<T> (in.scan, { in.dt, in.trap, in.a });
  if (ChunkHead::exists (in.scan))
    finish_chunk<T> (in, out, table, wanted.terms, m_gradients, steps);
  table.write<T> (in.scan, { wanted.dt, wanted.trap, wanted.a });
}

ChunkSum
sum_of_biases (const seqmix_tensor &to, const Scan &scan, const Gradients &out,
               int side)
{
  return { view_of (to), advanced (out.biases.data, side * out.biases.width),
           scan.N, scan.slices, 2 * out.biases.width };
}

}

void
mamba3_backward (Plan &plan, const Mamba3 &in, Ends &ends, Steps steps,
                 const seqmix_mamba3_scan_args &args,
                 const seqmix_mamba3_scan_args &grads)
{
  const Scan &scan = plan.scan;

  Gradients out = take_gradients (plan, grads);
  out.biases = take_biases (plan, scan.items);
  out.phases = plan.take<PhaseGradients> (scan.items * scan.phase_panels);
  ends.leave_backward ();
  plan.backward ({ ends.data.first, ends.data.last },
                 { ends.data.last_gradient, ends.data.first_gradient }, out);
  ends.cross_last ();
  ends.enter_backward ();
  ends.add_to_last_token (out);

  int heads = args.angle.rank == 4 ? 1 : scan.H;
  Wanted wanted
      = { view_of (grads.dt), view_of (grads.a), view_of (grads.trap),
          plan.take<HeadGradients> (plan.chunk_heads ()) };
  with_type (plan.dtype, [&] (auto type) {
    using T = decltype (type);
    plan.launch_early (angle_gradients<T>,
                       plan.chunk_heads () / heads * in.angle_panels,
                       token_threads, 0, in, out, angle_view (grads.angle),
                       heads, ends.data.phase_gradient, steps);
    plan.launch_early (finish_mamba3<T>,
                       blocks_for_warps (plan.chunk_heads ()), token_threads,
                       sizeof (Mamba3Table), in, out, wanted,
                       ends.data.m_gradient, steps);
  });
  plan.sum_chunks ({ sum_of_scalars (grads.dt_bias, wanted.terms,
                                     offsetof (HeadGradients, dt_bias)),
                     sum_of_skips (grads.d, wanted.terms, scan, out),
                     sum_of_biases (grads.c_bias, scan, out, 0),
                     sum_of_biases (grads.b_bias, scan, out, 1) });
}

}
