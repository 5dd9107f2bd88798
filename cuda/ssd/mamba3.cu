/* Mamba-3's weights and phases, and their gradients.  */

#include "cuda/ssd/mamba3.cuh"

namespace smx
{
namespace
{

constexpr float pi = 3.14159265358979F;
/* Adding this leaves a float's integer part in its low bits.  */
constexpr float integer_shift = 0x1.8p23F;

struct Parameters
{
  View d, b_bias, c_bias;
};

/* Of dt, trap and a.  */
using Table = TokenTable<3>;

struct PrepareLayout
{
  Table table;
  /* tanh (angle) / 2, where all of a block's heads share it.  */
  float half_tanh[tile_size][panel_pairs];
};

/* What only backward keeps.  */
struct Steps
{
  float (*delta)[tile_size]; /* [chunks,H] */
  /* Delta's gradient through one panel's phases, divided by pi;
     [chunks,H,angle_panels].  */
  float (*d_delta)[tile_size];
};

/* What w and e are multiplied by.  */
template <typename T> constexpr float weight_scale = key_unit<T> *key_unit<T>;

template <typename T>
SMX_INLINE Two
times_weight_scale (Two values)
{
  return { { weight_scale<T> * values.at[0],
             weight_scale<T> * values.at[1] } };
}

/* A token's log decay, and its derivatives.  */
struct LogDecay
{
  float value, by_a, by_delta;
};

/* Unless A is that already, it is -max (f (a), a_floor) Delta.  */
SMX_INLINE LogDecay
log_decay_of (const Mamba3 &in, float a, float delta)
{
  if (in.activated)
    return { a, 1, 0 };
  float tail = 1 / (1 - a);
  auto [rate, slope] = !in.heavy_tail ? float2{ softplus (a), sigmoid (a) }
                       : a >= 0       ? float2{ 1 + a, 1 }
                                      : float2{ tail, tail * tail };
  if (rate < in.a_floor)
    rate = in.a_floor, slope = 0;
  return { -rate * delta, -slope * delta, -rate };
}

/* tanh (angle) / 2 for COUNT tokens from FIRST on, with a lane for each
   pair.  */
template <typename T, int count>
SMX_INLINE void
read_half_tanh (float (&values)[count], const Mamba3 &in, const ChunkHead &own,
                int panel, int first)
{
  int pair = panel * panel_pairs + lane ();
  int rows = pair < in.R ? own.chunk.rows - first : 0;
  int64_t at
      = in.angle.at (own.chunk.batch, own.chunk.start + first, own.head, pair);
  in.angle.read_column<T> (values, at, rows);
  SMX_UNROLL
  for (float &value : values)
    value = fast_sigmoid (2 * value) - 0.5F;
}

/* With a lane for each pair.  Returns the number of tokens before the first
   whose phase is NaN, which 16 bits cannot hold.  */
template <typename T>
SMX_INLINE int
write_phases (const Mamba3 &in, const ChunkHead &own, int panel,
              const float *delta, float (&common)[tile_size][panel_pairs])
{
  constexpr int count = tile_size / token_warps;
  float half_tanh[count];
  /* The block's warps then all exist, and have one chunk.  */
  bool shares = in.angle.strides[2] == 0 && in.scan.H % token_warps == 0;
  if (shares)
    {
      int first = count * int (threadIdx.x / 32);
      read_half_tanh<T> (half_tanh, in, own, panel, first);
      __syncthreads ();
      SMX_UNROLL
      for (int i = 0; i < count; i++)
        common[first + i][lane ()] = half_tanh[i];
      __syncthreads ();
    }
  int64_t index = int64_t (own.index) * in.scan.phase_panels + panel;
  uint16_t *phases = in.scan.phases[index].at[0] + lane ();
  float revolutions = 0;
  int finite = 0;
#pragma unroll 2
  for (int first = 0; first < tile_size; first += count)
    {
      if (!shares)
        read_half_tanh<T> (half_tanh, in, own, panel, first);
      SMX_UNROLL
      for (int i = 0; i < count; i++)
        {
          int t = first + i;
          revolutions
              += (shares ? common[t][lane ()] : half_tanh[i]) * delta[t];
          revolutions -= revolutions + integer_shift - integer_shift;
          finite += !isnan (revolutions);
          phases[t * panel_pairs] = uint16_t (
              __float_as_uint (fmaf (revolutions, 65536, integer_shift)));
        }
    }
  in.gains[index * panel_pairs + lane ()] = revolutions;
  float2 &rotation = in.scan.rotations[index].pair[lane ()];
  sincospif (2 * revolutions, &rotation.y, &rotation.x);
  return finite;
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    prepare_mamba3 (const __grid_constant__ Mamba3 in, Parameters parameters,
                    Steps steps)
{
  const Scan &scan = in.scan;
  auto &[table, half_tanh] = shared_memory<PrepareLayout> ();
  table.template read<T> (scan, { in.dt, in.trap, in.a });
  if (!ChunkHead::exists (scan))
    return;
  ChunkHead own (scan);
  int first = own.chunk.start + 2 * lane ();
  Two &dt = Two::in (table.of (0));
  Two trap = Two::in (table.of (1)), a = Two::in (table.of (2));
  Two log_decay = {}, delta = {}, e = {}, m = {};
  SMX_UNROLL
  for (int i = 0; i < 2; i++)
    if (own.has (i))
      {
        Mamba3::Token token = in.token (own.head, dt.at[i], trap.at[i]);
        delta.at[i] = token.delta;
        e.at[i] = token.lambda * token.delta;
        m.at[i] = token.m ();
        log_decay.at[i] = log_decay_of (in, a.at[i], token.delta).value;
      }
  float next_m = __shfl_down_sync (all_lanes, m.at[0], 1);
  if (lane () == 31)
    next_m = first + 2 < own.sequence.start + own.sequence.length
                 ? in.token<T> (own.chunk.batch, first + 2, own.head).m ()
                 : 0;

  dt = delta;
  __syncwarp ();
  for (int panel = 0; panel < scan.phase_panels; panel++)
    {
      int finite = warp_min (
          write_phases<T> (in, own, panel, table.of (0), half_tanh));
      /* The decay carries the NaN to all that follows.  */
      if (finite / 2 == lane ())
        (finite % 2 ? log_decay.at[1] : log_decay.at[0]) = NAN;
    }
  own.write_weights<T> (
      scan, log_decay,
      times_weight_scale<T> ({ { e.at[0] + m.at[1], e.at[1] + next_m } }),
      times_weight_scale<T> (e));
  own.write_skips (scan, parameters.d);
  if (steps.delta)
    Two::in (steps.delta[own.index]) = delta;
  const View &q = parameters.c_bias, &k = parameters.b_bias;
  for (int n = lane (); n < scan.biases.width && own.chunk.index == 0; n += 32)
    {
      scan.biases.of (own.head, 0)[n]
          = n < scan.N ? q.get (q.at (own.head, n)) / key_unit<T> : 0;
      scan.biases.of (own.head, 1)[n]
          = n < scan.N ? k.get (k.at (own.head, n)) / key_unit<T> : 0;
    }
}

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

  auto vector_of = [&] (int head, int slice) {
    int64_t item = scan.chunk_head (index, head) * scan.slices + slice;
    return __ldg (
        &out.phases[item * scan.phase_panels + panel].at[octet][lane ()]);
  };
  /* Several heads' reads are under way at once.  */
  constexpr int ahead = 8;
  int last_head = first_head + heads - 1;
  uint4 vectors[ahead];
  float deltas[ahead];
  auto read = [&] (int slot, int head) {
    if (head > last_head)
      return;
    vectors[slot] = vector_of (head, 0);
    deltas[slot] = __ldg (
        &steps.delta[scan.chunk_head (index, head)][8 * octet + lane () % 8]);
  };
  auto add_head = [&] (int head, uint4 vector, float delta) {
    int64_t chunk_head = scan.chunk_head (index, head);
    float common = final_phase
                       ? final_phase[(int64_t (sequence.index) * scan.H + head)
                                         * most_pairs
                                     + pair]
                       : 0;
    float d_phases[8];
    SMX_UNROLL
    for (float &d_phase : d_phases)
      d_phase = common;
#pragma unroll 1
    for (int slice = 1;; vector = vector_of (head, slice++))
      {
        uint32_t pairs[4] = { vector.x, vector.y, vector.z, vector.w };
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
        sums[i] += __shfl_sync (all_lanes, delta, i) * d_phases[i];
        d_phases[i] *= rates[i];
      }
    float sum = row_sum (column_sums (d_phases));
    if (lane () % 4 == 0)
      steps.d_delta[chunk_head * in.angle_panels + panel]
                   [8 * octet + lane () / 4]
          = sum;
  };
  for (int first = first_head; first <= last_head; first += ahead)
    {
      SMX_UNROLL
      for (int slot = 0; slot < ahead; slot++)
        read (slot, first + slot);
      SMX_UNROLL
      for (int slot = 0; slot < ahead; slot++)
        if (first + slot <= last_head)
          add_head (first + slot, vectors[slot], deltas[slot]);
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
  for (int part = 0; part < scan.parts; part++)
    for (int slice = 0; slice < scan.slices; slice++)
      sum += sums[part * scan.items + (own.index - scan.H) * scan.slices
                  + slice]
                 .dw_state[tile_size - 1];
  return weight_scale<T> * sum;
}

/* Replaces the warp's inputs in TABLE with their gradients.  */
template <typename T>
SMX_INLINE void
finish_chunk (const Mamba3 &in, const Gradients &out, Table &table,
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
  float dt_bias = 0;
  SMX_UNROLL
  for (int i = 0; i < 2; i++)
    if (own.has (i))
      {
        Mamba3::Token token = in.token (own.head, dt.at[i], trap.at[i]);
        LogDecay log_decay = log_decay_of (in, decay.at[i], token.delta);
        float e = gradients.w.at[i] + gradients.e.at[i], a = 0;
        float delta = token.lambda * e + token.rest * m.at[i];
        for (int panel = 0; panel < in.angle_panels; panel++)
          delta += pi
                   * steps.d_delta[own.index * in.angle_panels + panel]
                                  [2 * lane () + i];
        if (!forgets_all (log_decay.value))
          {
            delta += log_decay.by_delta * gradients.log_decay.at[i];
            a = log_decay.by_a * gradients.log_decay.at[i];
          }
        float raw = in.activated ? delta : delta * sigmoid (token.raw);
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
  auto &table = shared_memory<Table> ();
  table.read<T> (in.scan, { in.dt, in.trap, in.a });
  if (ChunkHead::exists (in.scan))
    finish_chunk<T> (in, out, table, wanted.terms, m_gradients, steps);
  table.write<T> (in.scan, { wanted.dt, wanted.trap, wanted.a });
}

View
angle_view (const seqmix_tensor &angle)
{
  View view = view_of (angle);
  if (angle.rank == 3)
    {
      view.strides[3] = view.strides[2];
      view.strides[2] = 0;
    }
  return view;
}

ChunkSum
sum_of_biases (const seqmix_tensor &to, const Scan &scan, const Gradients &out,
               int side)
{
  return { view_of (to), advanced (out.biases.data, side * out.biases.width),
           scan.N, scan.slices, 2 * out.biases.width };
}

Biases
take_biases (Plan &plan, int64_t count)
{
  int width = int (smx_round_up (plan.scan.N, tile_size));
  return { plan.take<float> (2 * count * width), width };
}

void
backward (Plan &plan, const Mamba3 &in, Ends &ends, Steps steps,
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
    plan.launch (angle_gradients<T>,
                 plan.chunk_heads () / heads * in.angle_panels, token_threads,
                 0, in, out, angle_view (grads.angle), heads,
                 ends.data.phase_gradient, steps);
    plan.launch (finish_mamba3<T>, blocks_for_warps (plan.chunk_heads ()),
                 token_threads, sizeof (Table), in, out, wanted,
                 ends.data.m_gradient, steps);
  });
  plan.sum_chunks ({ sum_of_scalars (grads.dt_bias, wanted.terms,
                                     offsetof (HeadGradients, dt_bias)),
                     sum_of_skips (grads.d, wanted.terms, scan, out),
                     sum_of_biases (grads.c_bias, scan, out, 0),
                     sum_of_biases (grads.b_bias, scan, out, 1) });
}

}
}

seqmix_status
smx_ssd_mamba3 (smx_cuda *cuda, smx_call *call)
{
  using namespace smx;
  const auto &args
      = *static_cast<const seqmix_mamba3_scan_args *> (call->args);
  const auto *grads
      = static_cast<const seqmix_mamba3_scan_args *> (call->grads);
  Plan plan (cuda, call);
  set_rows (plan, args, grads);
  int64_t panels = plan.chunk_heads () * plan.scan.phase_panels;
  plan.scan.biases = take_biases (plan, plan.scan.H);
  plan.scan.phases = plan.take<Phases> (panels);
  plan.scan.rotations = plan.take<ChunkRotation> (panels);
  Mamba3 in = { plan.scan,
                view_of (args.dt),
                view_of (args.dt_bias),
                view_of (args.a),
                view_of (args.trap),
                angle_view (args.angle),
                int (call->sizes.R),
                int (smx_max (smx_ceil_div (call->sizes.R, panel_pairs), 1)),
                float (args.a_floor),
                args.a_activation == SEQMIX_ACTIVATION_HEAVY_TAIL,
                args.activated != 0,
                plan.take<float> (panels * panel_pairs) };
  Steps steps = {};
  if (grads)
    steps = { plan.take<float[tile_size]> (plan.chunk_heads ()),
              plan.take<float[tile_size]> (plan.chunk_heads ()
                                           * in.angle_panels) };
  with_type (plan.dtype, [&] (auto type) {
    plan.launch (
        prepare_mamba3<decltype (type)>,
        blocks_for_warps (plan.chunk_heads ()), token_threads,
        sizeof (PrepareLayout), in,
        { view_of (args.d), view_of (args.b_bias), view_of (args.c_bias) },
        steps);
  });
  Ends ends (plan, in, args, grads);
  ends.enter ();
  if (grads)
    backward (plan, in, ends, steps, args, *grads);
  else
    {
      plan.forward ({ ends.data.first, ends.data.last });
      ends.leave ();
    }
  return plan.finish ();
}
