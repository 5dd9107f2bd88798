/* The step of delta_scan and kdn_scan.  */

#include "gpu/delta_rule/delta_rule.h"
#include "gpu/kalman/kalman.h"

#include "cl/delta_rule/params.h"

enum
{
  LEAST_THREADS = 64,
  /* Enough work-items for a head's channels, while a head still spreads over
     several multiprocessors.  */
  SPLIT_THREADS = 128,
  /* With this many in all, whole heads fill the GPU, and repeat less work.  */
  MANY_HEADS = 2048
};

/* Shares out the work, and returns the size of a work-group.  A variance that
   is updated in place needs the head in one.  */
static int64_t
divide_head (const struct smx_gpu *gpu, const struct smx_call *call,
             int variant, bool whole, struct smx_delta_step_params *p)
{
  bool is_large = whole || call->sizes.B * p->H >= MANY_HEADS;
  int64_t width = SMX_STEP_WIDTH (variant);
  int64_t most = smx_gpu_group_size (
      gpu, SMX_DELTA_STEP_THREADS (call->dtype, variant));
  int64_t size = is_large ? most : smx_min (most, SPLIT_THREADS);
  int64_t channels = smx_round_up (p->K, SMX_DELTA_STEP_ROWS);
  /* Each column of a band needs a work-item too.  */
  int64_t lane_items = smx_max (
      smx_gpu_lanes (channels / SMX_DELTA_STEP_ROWS, SMX_DELTA_STEP_K), width);
  int64_t lanes
      = smx_gpu_lanes (smx_ceil_div (p->V, width), size / lane_items);
  p->lane_bits = smx_gpu_bits (lanes);
  p->splits = whole ? 1 : (int32_t)smx_ceil_div (p->V, width * lanes);
  p->run_tokens = SMX_DELTA_STEP_CHANNELS (smx_gpu_class (gpu), call->dtype)
                  / (int32_t)smx_max (channels, 1);
  /* Those that hold no state still stage tokens.  */
  int64_t items = smx_max (lane_items * lanes, smx_min (size, LEAST_THREADS));
  if (call->sizes.T > 1 && !gpu->limits.is_cpu)
    items = smx_max (items, smx_gpu_lanes (call->sizes.T * channels, most));
  p->channel_bits = smx_gpu_bits (smx_min (channels, items));
  return items;
}

seqmix_status
smx_gpu_delta_step (struct smx_gpu *gpu, struct smx_call *call,
                    const struct smx_delta *delta,
                    const struct smx_gpu_gain *gain)
{
  const struct smx_sizes *sizes = &call->sizes;
  const struct smx_gpu_gain plain = { .call = call,
                                      .args = { .k = delta->k,
                                                .log_decay = delta->log_decay,
                                                .omega = delta->kappa,
                                                .r = delta->beta,
                                                .a_log = delta->a_log,
                                                .dt_bias = delta->dt_bias } };
  if (!gain)
    gain = &plain;
  const struct smx_gain_tensors *in = &gain->args;
  struct smx_delta_step_params p
      = { .in = smx_gpu_gain_inputs (gain),
          .q = SMX_VIEW4 (delta->q),
          .v = SMX_VIEW4 (delta->v),
          .y = SMX_VIEW4 (delta->y),
          .state_in = SMX_VIEW4 (delta->state_in),
          .state_out = SMX_VIEW4 (delta->state_out),
          .precision = smx_gpu_view (&in->precision),
          .variance_in = smx_gpu_view (&in->variance_in),
          .variance_out = smx_gpu_view (&in->variance_out),
          .slots = smx_gpu_slots (call),
          .H = (int32_t)sizes->H,
          .K = (int32_t)sizes->K,
          .V = (int32_t)sizes->V,
          .group_heads = (int32_t)(sizes->H / sizes->G),
          .has_gain = delta->has_gain,
          .zero_is_new = gain->zero_is_new,
          .scale = smx_gpu_real (call->dtype, delta->scale),
          .eps = smx_gpu_real (call->dtype, delta->eps),
          .decay_limit = smx_gpu_real (call->dtype, -delta->decay_bound),
          .beta_max = smx_gpu_real (call->dtype, delta->beta_max) };
  bool wide = p.K > SMX_DELTA_STEP_K;
  struct smx_launch launch
      = { .kernel = wide ? "delta_wide_step" : "delta_step",
          .dtype = call->dtype,
          .buffers
          = { &delta->state_in, &delta->state_out, &delta->q, &in->k,
              &delta->v, &in->log_decay, &in->omega, &in->r, &in->a_log,
              &in->dt_bias, &in->log_info_scale, &in->precision,
              &in->variance_in, &in->variance_out, &delta->y,
              wide ? NULL : &call->indices, &call->snapshots },
          SMX_PARAMS (p) };
  launch.variant = wide ? 0 : smx_gpu_step_variant (gpu, call, &launch, 2);
  p.splits = 1;
  launch.group_size
      = wide
            ? smx_gpu_group_size (gpu, SPLIT_THREADS)
            : divide_head (gpu, call, launch.variant,
                           smx_same_view (&in->variance_in, &in->variance_out),
                           &p);
  if (launch.variant == SMX_ONE_TOKEN
      && (p.K > launch.group_size
          || p.V > (int64_t)p.splits * (SMX_STEP_WIDTH (1) << p.lane_bits)))
    launch.variant = 1;
  launch.groups = smx_product (sizes->B * sizes->H, p.splits);
  call->path = "step";
  return smx_gpu_launch (gpu, call, &launch);
}
