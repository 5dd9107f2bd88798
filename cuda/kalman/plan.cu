/* Which calls of kdn_scan take CUDA's own gain, and its order of kernels.  */

#include "cuda/delta_rule/delta_rule.h"
#include "cuda/kalman/kalman.h"
#include "cuda/kalman/plan.cuh"

namespace smx::kalman
{

Plan::Plan (smx_cuda *cuda, smx_call *call, const smx_gpu_gain &gain)
    : Planner (cuda, call), gain (gain)
{
  const smx_gain_tensors &args = gain.args;
  scan.time = cut_time (0);
  scan.H = Divisor::of (call->sizes.H);
  scan.K = int (call->sizes.K);
  scan.padded_k = int (smx_round_up (scan.K, lane_channels));
  scan.k = read_rows (args.k);
  scan.retention = read_rows (args.log_decay);
  scan.omega = read_rows (args.omega);
  scan.r = view_of (args.r);
  scan.a_log = view_of (args.a_log);
  scan.dt_bias = view_of (args.dt_bias);
  scan.log_info_scale = view_of (args.log_info_scale);
  scan.omega_min = float (gain.omega_min);
  scan.r_min = float (smx_least_r (gain.r_min, call->dtype));
  scan.info_scale = float (gain.info_scale);
  scan.k_factors = take<float> (chunk_heads () * tile_size);
  scan.maps = take<float4> (chunk_heads () * scan.padded_k);
  scan.edges = take<float> (chunk_heads () * scan.padded_k);
}

Ends
Plan::ends_of (const seqmix_tensor &first, const seqmix_tensor &last) const
{
  return { view_of (first),
           view_of (last),
           view_of (gain.args.variance_in),
           view_of (gain.args.precision),
           {},
           gain.zero_is_new,
           false };
}

seqmix_status
Plan::forward (smx_delta &delta)
{
  find_maps ();
  scan_maps (ends_of (gain.args.variance_in, gain.args.variance_out),
             scan.edges);
  if (smx_kdn_wants_only_variance (call))
    return finish ();
  delta.kappa = smx_take (&call->scratch, call->dtype, 4, delta.k.shape);
  delta.beta = smx_take (&call->scratch, SEQMIX_F32, 3, delta.k.shape);
  find_gains (write_rows (delta.kappa), view_of (delta.beta));
  return finish ();
}

seqmix_status
Plan::backward (const smx_delta_grads &given, const smx_gain_tensors &grads)
{
  int64_t S = call->sizes.S, H = scan.H, K = scan.K, chunks = scan.time.chunks;
  auto take_terms = [&] (int64_t count, int64_t rows, int64_t columns) {
    int64_t shape[] = { count, rows, columns };
    return smx_take (&call->scratch, SEQMIX_F32, 3, shape);
  };
  seqmix_tensor a_log = take_terms (chunks, H, 1),
                log_info_scale = take_terms (chunks, H, 1),
                dt_bias = take_terms (chunks, H, K),
                precision = take_terms (S, K, H);
  int64_t entries = chunk_heads () * scan.padded_k;
  Backward backward = { read_rows (given.kappa),
                        read_rows (given.k),
                        read_rows (given.log_decay),
                        write_rows (grads.k),
                        write_rows (grads.log_decay),
                        write_rows (grads.omega),
                        view_of (grads.r),
                        take<float> (entries),
                        take<float> (entries * (tile_size / batch_size)),
                        take<float2> (chunk_heads () * tile_size),
                        view_of (a_log),
                        view_of (dt_bias),
                        view_of (log_info_scale) };
  Ends ends = ends_of (grads.variance_out, grads.variance_in);
  ends.precision_terms = view_of (precision);
  ends.reverse = true;
  find_gradient_maps (backward);
  scan_maps (ends, backward.edges);
  if (call->states_only)
    return finish ();
  find_gradients (backward);
  SMX_TRY (finish ());
  smx_gpu *gpu = &cuda->gpu;
  SMX_TRY (smx_gpu_sum (gpu, call, &grads.a_log, &a_log, chunks, H));
  SMX_TRY (smx_gpu_sum (gpu, call, &grads.log_info_scale, &log_info_scale,
                        chunks, H));
  SMX_TRY (smx_gpu_sum (gpu, call, &grads.dt_bias, &dt_bias, chunks, H * K));
  return smx_gpu_sum (gpu, call, &grads.precision, &precision, S * K, H);
}

}

using namespace smx;

bool
smx_kdn_tiles_take (const smx_call *call)
{
  const auto &args = *static_cast<const seqmix_kdn_scan_args *> (call->args);
  return call->dtype == SEQMIX_BF16 && call->sizes.K <= kalman::most_channels
         && args.retention.dtype == args.omega.dtype;
}

static smx_gain_tensors
gain_grads (const smx_call *call)
{
  return smx_gpu_kdn_gain_tensors (
      static_cast<const seqmix_kdn_scan_args *> (call->grads));
}

seqmix_status
smx_kdn_tiles (smx_cuda *cuda, smx_call *call)
{
  smx_delta delta = smx_gpu_kdn_delta (call);
  smx_gpu_gain gain = smx_gpu_kdn_gain (&cuda->gpu, call);
  kalman::Plan plan (cuda, call, gain);
  SMX_TRY (plan.forward (delta));
  if (smx_kdn_wants_only_variance (call))
    return call->grads ? plan.backward ({}, gain_grads (call)) : SEQMIX_OK;
  if (!call->grads)
    return smx_delta_tiles (&cuda->gpu, call, &delta, nullptr);
  smx_delta_grads grads = smx_gpu_kdn_delta_grads (call, true);
  SMX_TRY (smx_delta_tiles (&cuda->gpu, call, &delta, &grads));
  return smx_kdn_wants_only_dstate (call)
             ? SEQMIX_OK
             : plan.backward (grads, gain_grads (call));
}
