/* Mamba-2 as an SSD scan: q = c, k = b, w = e = Delta, and the log
   decay is -exp (a_log) Delta.  */

#include "cuda/ssd/prepare.cuh"

#include <float.h>

namespace smx
{
namespace
{

struct Inputs
{
  Scan scan;
  View dt, dt_bias, a_log, d;
  float dt_min, dt_max;
  bool dt_activated, a_activated;
};

struct Token
{
  float raw, delta, rate;
  bool clamped;
};

using Table = TokenTable<1>;

SMX_INLINE Token
activate (const Inputs &in, const ChunkHead &own, float dt)
{
  float raw = dt + in.dt_bias.get (in.dt_bias.at (own.head));
  float free = in.dt_activated ? raw : softplus (raw);
  float a = in.a_log.get (in.a_log.at (own.head));
  float rate = !in.a_activated ? rate_of (a) : a < -FLT_MAX ? -FLT_MAX : a;
  if (free < in.dt_min)
    return { raw, in.dt_min, rate, true };
  return { raw, free > in.dt_max ? in.dt_max : free, rate, free > in.dt_max };
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    prepare_mamba2 (const __grid_constant__ Inputs in)
{
  auto &table = shared_memory<Table> ();
  table.read<T> (in.scan, { in.dt });
  if (!ChunkHead::exists (in.scan))
    return;
  ChunkHead own (in.scan);
  Two dt = Two::in (table.of (0)), log_decay = {}, delta = {};
  SMX_UNROLL
  for (int i = 0; i < 2; i++)
    if (own.has (i))
      {
        Token token = activate (in, own, dt.at[i]);
        delta.at[i] = token.delta;
        log_decay.at[i] = token.rate * token.delta;
      }
  own.write_weights<T> (in.scan, log_decay, delta, delta);
  own.write_skips (in.scan, in.d);
}

/* Replaces DT with its gradient.  */
SMX_INLINE void
finish_chunk (const Inputs &in, const Gradients &out, Two &dt,
              HeadGradients *terms)
{
  ChunkHead own (in.scan);
  TokenGradients gradients = own.gradients (in.scan, out.sums);
  float dt_bias = 0, a_log = 0;
  SMX_UNROLL
  for (int i = 0; i < 2; i++)
    if (own.has (i))
      {
        Token token = activate (in, own, dt.at[i]);
        float slope = token.clamped     ? 0
                      : in.dt_activated ? 1
                                        : softplus_slope (token.raw);
        float raw = (gradients.w.at[i] + gradients.e.at[i]) * slope;
        if (!forgets_all (token.rate * token.delta))
          {
            raw += gradients.log_decay.at[i] * (token.rate * slope);
            a_log += gradients.log_decay.at[i]
                     * ((in.a_activated ? 1 : token.rate) * token.delta);
          }
        dt.at[i] = raw;
        dt_bias += raw;
      }
  HeadGradients term
      = { warp_sum (dt_bias), own.skip_gradient (in.scan, out.sums),
          warp_sum (a_log) };
  if (lane () == 0)
    terms[own.index] = term;
}

template <typename T>
__global__ void
__launch_bounds__ (token_threads)
    finish_mamba2 (const __grid_constant__ Inputs in,
                   const __grid_constant__ Gradients out, View dt_gradient,
                   HeadGradients *terms)
{
  auto &table = shared_memory<Table> ();
  table.read<T> (in.scan, { in.dt });
  if (ChunkHead::exists (in.scan))
    finish_chunk (in, out, Two::in (table.of (0)), terms);
  table.write<T> (in.scan, { dt_gradient });
}

void
backward (Plan &plan, const Inputs &in, const seqmix_mamba2_scan_args &args,
          const seqmix_mamba2_scan_args &grads)
{
  Gradients out = take_gradients (plan, grads);
  plan.backward ({ view_of (args.state_in), {} },
                 { view_of (grads.state_out), view_of (grads.state_in) }, out);

  auto *terms = plan.take<HeadGradients> (plan.chunk_heads ());
  with_type (plan.dtype, [&] (auto type) {
    plan.launch (finish_mamba2<decltype (type)>,
                 blocks_for_warps (plan.chunk_heads ()), token_threads,
                 sizeof (Table), in, out, view_of (grads.dt), terms);
  });
  plan.sum_chunks (
      { sum_of_scalars (grads.dt_bias, terms,
                        offsetof (HeadGradients, dt_bias)),
        sum_of_scalars (grads.a_log, terms, offsetof (HeadGradients, a_log)),
        sum_of_skips (grads.d, terms, plan.scan, out) });
}

}
}

seqmix_status
smx_ssd_mamba2 (smx_cuda *cuda, smx_call *call)
{
  using namespace smx;
  const auto &args
      = *static_cast<const seqmix_mamba2_scan_args *> (call->args);
  const auto *grads
      = static_cast<const seqmix_mamba2_scan_args *> (call->grads);
  Plan plan (cuda, call);
  set_rows (plan, args, grads);
  Inputs in = { plan.scan,
                view_of (args.dt),
                view_of (args.dt_bias),
                view_of (args.a_log),
                view_of (args.d),
                float (args.dt_min),
                float (args.dt_max),
                args.dt_activated != 0,
                args.a_activated != 0 };
  with_type (plan.dtype, [&] (auto type) {
    plan.launch (prepare_mamba2<decltype (type)>,
                 blocks_for_warps (plan.chunk_heads ()), token_threads,
                 sizeof (Table), in);
  });
  if (grads)
    backward (plan, in, args, *grads);
  else
    plan.forward ({ view_of (args.state_in), view_of (args.state_out) });
  return plan.finish ();
}
