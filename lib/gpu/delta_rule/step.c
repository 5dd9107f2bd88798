/* The step of delta_scan and kdn_scan.  */

#include "gpu/delta_rule/delta_rule.h"
#include "gpu/kalman/kalman.h"

#include "cl/delta_rule/params.h"

enum
{
  /* Enough work-items for a head's channels, while a head still spreads over
     several multiprocessors.  */
  SPLIT_THREADS = 128,
  /* With this many in all, whole heads fill the GPU, and repeat less work.  */
  MANY_HEADS = 2048
};

/* Sets the lanes and the splits, and returns the size of a work-group.  A
   variance that is updated in place needs the head in one.  */
static int64_t
divide_head (const struct smx_gpu *gpu, const struct smx_call *call,
             int variant, bool whole, struct smx_delta_step_params *p)
{
  bool is_large = whole || call->sizes.B * p->H >= MANY_HEADS;
  int64_t width = SMX_STEP_WIDTH (variant);
  int64_t size = smx_gpu_group_size (
      gpu, smx_min (SMX_DELTA_STEP_THREADS (call->dtype, variant),
                    is_large ? SMX_MAX_GROUP_SIZE : SPLIT_THREADS));
  int64_t row_blocks = smx_gpu_lanes (smx_ceil_div (p->K, SMX_DELTA_STEP_ROWS),
                                      SMX_DELTA_STEP_K);
  size = smx_max (size, row_blocks);
  int64_t lanes
      = smx_gpu_lanes (smx_ceil_div (p->V, width), size / row_blocks);
  p->lane_bits = __builtin_ctzll ((uint64_t)lanes);
  p->splits = whole ? 1 : (int32_t)smx_ceil_div (p->V, width * lanes);
  return smx_max (row_blocks * lanes, smx_min (size, 64));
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
  launch.variant = wide ? 0 : smx_gpu_step_variant (&launch, 2);
  p.splits = 1;
  launch.group_size
      = wide
            ? smx_gpu_group_size (gpu, SPLIT_THREADS)
            : divide_head (gpu, call, launch.variant,
                           smx_same_view (&in->variance_in, &in->variance_out),
                           &p);
  launch.groups = smx_product (sizes->B * sizes->H, p.splits);
  call->path = "step";
  return smx_gpu_launch (gpu, call, &launch);
}
