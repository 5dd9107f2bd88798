/* Mamba-3's weights and phases, and the order of its kernels.  */

#include "cuda/ssd/mamba3.cuh"

namespace smx
{
namespace
{

/* Adding this leaves a float's integer part in its low bits.  */
constexpr float integer_shift = 0x1.8p23F;

struct Parameters
{
  View d, c_bias;
};

struct PrepareLayout
{
  Mamba3Table table;
  /* tanh (angle) / 2, where all of a block's heads share it.  */
  float half_tanh[tile_size][panel_pairs];
};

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
          phases[t * panel_pairs] = uint16_t (
              __float_as_uint (fmaf (revolutions, 65536, integer_shift)));
        }
    }
  in.gains[index * panel_pairs + lane ()] = revolutions;
  float2 &rotation = in.scan.rotations[index].pair[lane ()];
  sincospif (2 * revolutions, &rotation.y, &rotation.x);
  if (!isnan (revolutions))
    return tile_size;
  int finite = 0;
#pragma unroll 1
  for (; finite < tile_size - 1; finite++)
    {
      float one[1];
      read_half_tanh<T> (one, in, own, panel, finite);
      if (!(fabsf (one[0] * delta[finite]) < INFINITY))
        break;
    }
  return finite;
}

/* By a warp.  */
template <typename T>
SMX_INLINE void
write_biases (const Scan &scan, int head, int side, const View &given)
{
#pragma unroll 1
  for (int panel = 0; panel * tile_size < scan.N; panel++)
    {
      int n = panel * tile_size + 2 * lane ();
      auto read = [&] (int at) {
        return given.read<T> (given.at (head, at), at < scan.N) / key_unit<T>;
      };
      float2 pair = { read (n), read (n + 1) };
      float *to = scan.biases.of (head, side) + bias_index (n);
      if (splits_biases<T> && !(scan.rotated_panels >> panel & 1))
        *reinterpret_cast<SplitPair *> (to) = split_pair (pair.x, pair.y);
      else
        *reinterpret_cast<float2 *> (to) = pair;
    }
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    prepare_mamba3 (const __grid_constant__ Mamba3 in, Parameters parameters,
                    Steps steps)
{
  const Scan &scan = in.scan;
  auto &[table, half_tanh] = shared_memory<PrepareLayout> ();
  bool exists = ChunkHead::exists (scan);
  ChunkHead own (scan, exists ? global_warp () : 0);
  /* The next chunk's first token and the angles come with the table.  */
  int next = own.chunk.start + tile_size;
  bool goes_on = exists && next < own.sequence.start + own.sequence.length;
  auto read_next = [&] (const View &view) {
    return view.read<T> (view.at (own.chunk.batch, next, own.head), goes_on);
  };
  float next_dt = read_next (in.dt), next_trap = read_next (in.trap);
  if (int token = threadIdx.x; token < own.chunk.rows && exists && in.R > 0)
    prefetch_line (in.angle.address (
        in.angle.at (own.chunk.batch, own.chunk.start + token, own.head)));
  table.template read<T> (scan, { in.dt, in.trap, in.a });
  if (!exists)
    return;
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
    next_m = goes_on ? in.token (own.head, next_dt, next_trap).m () : 0;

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
  if (own.chunk.index == 0)
    {
      write_biases<T> (scan, own.head, 0, parameters.c_bias);
      write_biases<T> (scan, own.head, 1, in.b_bias);
    }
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
                view_of (args.b_bias),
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
    plan.launch (prepare_mamba3<decltype (type)>,
                 blocks_for_warps (plan.chunk_heads ()), token_threads,
                 sizeof (PrepareLayout), in,
                 { view_of (args.d), view_of (args.c_bias) }, steps);
  });
  Ends ends (plan, in, args, grads);
  ends.enter ();
  if (grads)
    mamba3_backward (plan, in, ends, steps, args, *grads);
  else
    {
      plan.forward ({ ends.data.first, ends.data.last });
      ends.leave ();
    }
  return plan.finish ();
}
