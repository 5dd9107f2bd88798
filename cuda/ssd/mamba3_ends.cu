/* Between Mamba-3's four states and the one that the walks carry:

       first = rotate (state + m_0 last_x last_k^T, -phase) key_unit
       state = rotate (last, phase + all that the chunks gain) / key_unit

   A block owns one head of one sequence.  Its warps share out the rows, and a
   lane has one pair of each panel.  */

#include "cuda/ssd/mamba3.cuh"

namespace smx
{
namespace
{

constexpr double two_pi = 6.283185307179586;

constexpr int64_t shared_bytes = token_threads * sizeof (double);

/* For each lane, the sum over the block's warps.  */
SMX_INLINE double
across_warps (double value)
{
  auto &parts = shared_memory<double[token_warps][32]> ();
  __syncthreads ();
  parts[threadIdx.x / 32][lane ()] = value;
  __syncthreads ();
  double sum = 0;
  for (auto &part : parts)
    sum += part[lane ()];
  return sum;
}

SMX_INLINE float2
cosine_and_sine (double revolutions)
{
  float2 result;
  sincospif (2 * float (revolutions - rint (revolutions)), &result.y,
             &result.x);
  return result;
}

SMX_INLINE float2
times (float2 pair, float factor)
{
  return { pair.x * factor, pair.y * factor };
}

/* One of a lane's pairs.  */
struct Own
{
  const Mamba3 &in;
  Sequence sequence;
  int head, warp, pair;

  SMX_INLINE
  Own (const Mamba3 &in, int panel)
      : in (in), sequence (in.scan.time.sequence (blockIdx.x / in.scan.H)),
        head (blockIdx.x % in.scan.H), warp (threadIdx.x / 32),
        pair (panel * panel_pairs + lane ())
  {
  }

  SMX_INLINE int64_t
  at (const View &view, int i, int j = 0) const
  {
    return view.at (sequence.index, head, i, j);
  }

  /* Of [S,H,N], or of row P of [S,H,P,N].  */
  SMX_INLINE int64_t
  element (const View &view, int p, int i) const
  {
    return p < 0 ? at (view, 2 * pair + i) : at (view, p, 2 * pair + i);
  }

  SMX_INLINE float2
  get (const View &view, int p = -1) const
  {
    if (2 * pair >= in.scan.N)
      return {};
    return { view.get (element (view, p, 0)),
             2 * pair + 1 < in.scan.N ? view.get (element (view, p, 1)) : 0 };
  }

  SMX_INLINE void
  set (const View &view, float2 value, int p = -1) const
  {
    if (2 * pair >= in.scan.N)
      return;
    view.set (element (view, p, 0), value.x);
    if (2 * pair + 1 < in.scan.N)
      view.set (element (view, p, 1), value.y);
  }

  SMX_INLINE float
  get_phase (const View &view) const
  {
    return pair < in.R ? view.get (at (view, pair)) : 0;
  }

  SMX_INLINE void
  set_phase (const View &view, float value) const
  {
    if (pair < in.R && warp == 0)
      view.set (at (view, pair), value);
  }

  /* The whole block calls this.  */
  SMX_INLINE double
  final_revolutions (const View &phase) const
  {
    double sum = 0;
    for (int i = warp; i < sequence.chunks && pair < in.R; i += token_warps)
      sum += in.gains[in.scan.chunk_head (sequence.first_chunk + i, head)
                          * in.scan.phase_panels * panel_pairs
                      + pair];
    return across_warps (sum) + get_phase (phase) / two_pi;
  }

  template <typename T>
  SMX_INLINE float
  first_m () const
  {
    return in.token<T> (sequence.batch, sequence.start, head).m ();
  }

  /* Row P of the state that the first token decays.  */
  SMX_INLINE float2
  joined (const States &states, float m, int p) const
  {
    float2 row = get (states.state, p), k = get (states.last_k);
    float x = m * states.last_x.get (at (states.last_x, p));
    return { row.x + x * k.x, row.y + x * k.y };
  }

  /* The last token's k, before it is rotated.  */
  template <typename T>
  SMX_INLINE float2
  last_key () const
  {
    if (2 * pair >= in.scan.N)
      return {};
    const T *b
        = last_row<T> (in.scan.k, sequence, head / in.scan.heads_per_group);
    auto biased = [&] (int n) {
      return float (b[n])
             + in.b_bias.read<T> (in.b_bias.at (head, n), n < in.scan.N);
    };
    return { biased (2 * pair), biased (2 * pair + 1) };
  }

  template <typename T>
  SMX_INLINE static T *
  last_row (const Rows &rows, const Sequence &sequence, int head)
  {
    Chunk last
        = { 0, 1, sequence.batch, sequence.start + sequence.length - 1 };
    return reinterpret_cast<T *> (rows.window (last, head).data);
  }

  /* For an empty sequence.  */
  SMX_INLINE void
  pass (const States &to, const States &from) const
  {
    for (int p = warp; p < in.scan.P; p += token_warps)
      {
        set (to.state, get (from.state, p), p);
        if (pair == 0)
          to.last_x.set (at (to.last_x, p),
                         from.last_x.get (at (from.last_x, p)));
      }
    if (warp == 0)
      set (to.last_k, get (from.last_k));
    set_phase (to.phase, get_phase (from.phase));
  }
};

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    enter_sequence (const __grid_constant__ Ends::Data ends)
{
  for (int panel = 0; panel * tile_size < ends.inputs.scan.N; panel++)
    {
      Own own (ends.inputs, panel);
      if (own.sequence.length == 0)
        return;
      float m = own.first_m<T> ();
      float2 by = cosine_and_sine (own.get_phase (ends.in.phase) / two_pi);
      for (int p = own.warp; p < own.in.scan.P; p += token_warps)
        {
          float2 row = times (own.joined (ends.in, m, p), key_unit<T>);
          own.set (ends.first, rotate (row.x, row.y, by, true), p);
        }
    }
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    leave_sequence (const __grid_constant__ Ends::Data ends)
{
  const Scan &scan = ends.inputs.scan;
  const States &out = ends.out;
  for (int panel = 0; panel * tile_size < scan.N; panel++)
    {
      Own own (ends.inputs, panel);
      if (own.sequence.length == 0)
        {
          own.pass (out, ends.in);
          continue;
        }
      double revolutions = own.final_revolutions (ends.in.phase);
      float2 by = cosine_and_sine (revolutions);
      for (int p = own.warp; p < scan.P; p += token_warps)
        {
          float2 row = times (own.get (ends.last, p), 1 / key_unit<T>);
          own.set (out.state, rotate (row.x, row.y, by), p);
        }
      float phase = float (two_pi * (revolutions - floor (revolutions)));
      own.set_phase (out.phase, phase >= two_pi ? 0 : phase);
      float2 key = own.last_key<T> ();
      if (own.warp == 0)
        own.set (out.last_k, rotate (key.x, key.y, by));
      const T *x = Own::last_row<T> (scan.x, own.sequence, own.head);
      for (int p = threadIdx.x; p < scan.P && panel == 0; p += token_threads)
        out.last_x.set (own.at (out.last_x, p), float (x[p]));
    }
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    leave_sequence_backward (const __grid_constant__ Ends::Data ends)
{
  const Scan &scan = ends.inputs.scan;
  const States &given = ends.out_gradient;
  for (int panel = 0; panel * tile_size < scan.N; panel++)
    {
      Own own (ends.inputs, panel);
      if (own.sequence.length == 0)
        return;
      float2 by = cosine_and_sine (own.final_revolutions (ends.in.phase));
      for (int p = own.warp; p < scan.P; p += token_warps)
        {
          float2 row = times (own.get (given.state, p), 1 / key_unit<T>);
          own.set (ends.last_gradient, rotate (row.x, row.y, by, true), p);
        }
      float2 key = own.get (given.last_k);
      key = rotate (key.x, key.y, by, true);
      float phase = cross (own.last_key<T> (), key.x, key.y)
                    + own.get_phase (given.phase);
      int64_t index = int64_t (blockIdx.x) * most_pairs + own.pair;
      if (own.warp == 0)
        {
          ends.phase_gradient[index] = phase;
          ends.key_gradient[2 * index] = key.x;
          ends.key_gradient[2 * index + 1] = key.y;
        }
    }
}

__global__ void
__launch_bounds__ (token_threads)
    cross_last_state (const __grid_constant__ Ends::Data ends)
{
  for (int panel = 0; panel * tile_size < ends.inputs.scan.N; panel++)
    {
      Own own (ends.inputs, panel);
      if (own.sequence.length == 0)
        return;
      float crossed = 0;
      for (int p = own.warp; p < own.in.scan.P; p += token_warps)
        {
          float2 row = own.get (ends.last_gradient, p);
          crossed += cross (own.get (ends.last, p), row.x, row.y);
        }
      crossed = float (across_warps (crossed));
      if (own.warp == 0)
        ends.phase_gradient[int64_t (blockIdx.x) * most_pairs + own.pair]
            += crossed;
    }
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    enter_sequence_backward (const __grid_constant__ Ends::Data ends)
{
  const Scan &scan = ends.inputs.scan;
  const States &wanted = ends.in_gradient;
  float m_gradient = 0;
  for (int panel = 0; panel * tile_size < scan.N; panel++)
    {
      Own own (ends.inputs, panel);
      if (own.sequence.length == 0)
        {
          own.pass (wanted, ends.out_gradient);
          continue;
        }
      float m = own.first_m<T> (), crossed = 0;
      float2 by = cosine_and_sine (own.get_phase (ends.in.phase) / two_pi);
      float2 key = own.get (ends.in.last_k), with_x = {};
      for (int p = own.warp; p < scan.P; p += token_warps)
        {
          float2 row = times (own.get (ends.first_gradient, p), key_unit<T>);
          row = rotate (row.x, row.y, by);
          own.set (wanted.state, row, p);
          crossed += cross (own.joined (ends.in, m, p), row.x, row.y);
          float x = ends.in.last_x.get (own.at (ends.in.last_x, p));
          with_x = { with_x.x + row.x * x, with_x.y + row.y * x };
          float with_key = m * warp_sum (row.x * key.x + row.y * key.y);
          int64_t at = own.at (wanted.last_x, p);
          if (lane () == 0)
            wanted.last_x.set (
                at, with_key + (panel > 0 ? wanted.last_x.get (at) : 0));
        }
      with_x = { float (across_warps (with_x.x)),
                 float (across_warps (with_x.y)) };
      if (own.warp == 0)
        own.set (wanted.last_k, { m * with_x.x, m * with_x.y });
      m_gradient += warp_sum (with_x.x * key.x + with_x.y * key.y);
      float final_phase
          = ends.phase_gradient
                ? ends.phase_gradient[int64_t (blockIdx.x) * most_pairs
                                      + own.pair]
                : 0;
      own.set_phase (wanted.phase,
                     final_phase - float (across_warps (crossed)));
    }
  if (threadIdx.x == 0)
    ends.m_gradient[blockIdx.x] = m_gradient;
}

/* The first head of a group also sums the group's gradients of k.  */
template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    add_last_token (const __grid_constant__ Ends::Data ends, Gradients out)
{
  const Scan &scan = ends.inputs.scan;
  Own own (ends.inputs, 0);
  const Sequence &sequence = own.sequence;
  if (sequence.length == 0)
    return;
  const View &last_x = ends.out_gradient.last_x;
  T *x = Own::last_row<T> (out.x, sequence, own.head);
  for (int p = threadIdx.x; p < min (out.x.width, scan.P); p += token_threads)
    x[p] = T (float (x[p]) + last_x.get (own.at (last_x, p)));

  static_assert (2 * most_pairs <= token_threads);
  int n = threadIdx.x;
  if (n >= scan.N)
    return;
  const float *keys
      = ends.key_gradient + int64_t (blockIdx.x) * 2 * most_pairs + n;
  int last_chunk = sequence.first_chunk + sequence.chunks - 1;
  out.biases.of (scan.chunk_head (last_chunk, own.head) * scan.slices, 1)[n]
      += *keys;
  if (own.head % scan.heads_per_group != 0 || out.k.width == 0)
    return;
  T *b = Own::last_row<T> (out.k, sequence, own.head / scan.heads_per_group);
  float sum = float (b[n]);
  for (int64_t head = 0; head < scan.heads_per_group; head++)
    sum += keys[head * 2 * most_pairs];
  b[n] = T (sum);
}

States
inputs_of (const seqmix_mamba3_scan_args &args)
{
  return { view_of (args.state_in), view_of (args.phase_in),
           view_of (args.last_k_in), view_of (args.last_x_in) };
}

States
outputs_of (const seqmix_mamba3_scan_args &args)
{
  return { view_of (args.state_out), view_of (args.phase_out),
           view_of (args.last_k_out), view_of (args.last_x_out) };
}

bool
has_inputs (const seqmix_mamba3_scan_args &args)
{
  return smx_present (&args.state_in) || smx_present (&args.phase_in)
         || smx_present (&args.last_k_in) || smx_present (&args.last_x_in);
}

bool
has_outputs (const seqmix_mamba3_scan_args &args)
{
  return smx_present (&args.state_out) || smx_present (&args.phase_out)
         || smx_present (&args.last_k_out) || smx_present (&args.last_x_out);
}

}

Ends::Ends (Plan &plan, const Mamba3 &inputs,
            const seqmix_mamba3_scan_args &args,
            const seqmix_mamba3_scan_args *grads)
    : data (), plan (plan),
      sequence_heads (int64_t (plan.scan.time.sequences) * plan.scan.H)
{
  data.inputs = inputs;
  data.in = inputs_of (args);
  data.out = outputs_of (args);
  if (has_inputs (args))
    data.first = take_state ();
  if (has_outputs (grads ? *grads : args))
    data.last = take_state ();
  if (!grads)
    return;
  data.in_gradient = inputs_of (*grads);
  data.out_gradient = outputs_of (*grads);
  if (has_outputs (*grads))
    {
      data.last_gradient = take_state ();
      data.phase_gradient = plan.take<float> (sequence_heads * most_pairs);
      data.key_gradient = plan.take<float> (sequence_heads * 2 * most_pairs);
    }
  if (has_inputs (args) || has_inputs (*grads))
    {
      data.first_gradient = take_state ();
      data.m_gradient = plan.take<float> (sequence_heads);
    }
}

View
Ends::take_state ()
{
  int64_t N = plan.scan.N, head = plan.scan.P * N;
  return { plan.take<float> (sequence_heads * head),
           { plan.scan.H * head, head, N, 1 },
           false };
}

template <typename Pick, typename... More>
void
Ends::run_for (const View &inner, Pick pick, More... more)
{
  if (inner.data)
    with_type (plan.dtype, [&] (auto type) {
      plan.launch (pick (type), sequence_heads, token_threads, shared_bytes,
                   data, more...);
    });
}

void
Ends::enter ()
{
  run_for (data.first,
           [] (auto type) { return enter_sequence<decltype (type)>; });
}

void
Ends::leave ()
{
  run_for (data.last,
           [] (auto type) { return leave_sequence<decltype (type)>; });
}

void
Ends::leave_backward ()
{
  run_for (data.last_gradient, [] (auto type) {
    return leave_sequence_backward<decltype (type)>;
  });
}

void
Ends::cross_last ()
{
  run_for (data.last_gradient, [] (auto) { return cross_last_state; });
}

void
Ends::enter_backward ()
{
  run_for (data.first_gradient, [] (auto type) {
    return enter_sequence_backward<decltype (type)>;
  });
}

void
Ends::add_to_last_token (const Gradients &out)
{
  run_for (
      data.last_gradient,
      [] (auto type) { return add_last_token<decltype (type)>; }, out);
}

}
