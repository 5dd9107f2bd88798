/* The Kalman gain: a scan of the chunks' maps between two walks through the
   chunks, forward and again backward.  */

#include "gpu/kalman/kalman.h"

/* The buffers that cl/kalman/chunk.h calls INPUT_BUFFERS.  */
#define INPUTS(gain)                                                          \
  &(gain)->args.k, &(gain)->args.log_decay, &(gain)->args.omega,              \
      &(gain)->args.r, &(gain)->args.a_log, &(gain)->args.dt_bias,            \
      &(gain)->args.log_info_scale, &(gain)->k_factor, &(gain)->cuts.table

static const seqmix_tensor absent;

struct smx_kalman_inputs
smx_gpu_gain_inputs (const struct smx_gpu_gain *gain)
{
  const struct smx_gain_tensors *args = &gain->args;
  seqmix_dtype dtype = gain->call->dtype;
  return (struct smx_kalman_inputs){
    .k = smx_gpu_view (&args->k),
    .log_decay = smx_gpu_view (&args->log_decay),
    .omega = smx_gpu_view (&args->omega),
    .r = smx_gpu_view (&args->r),
    .a_log = smx_gpu_view (&args->a_log),
    .dt_bias = smx_gpu_view (&args->dt_bias),
    .log_info_scale = smx_gpu_view (&args->log_info_scale),
    .omega_min = smx_gpu_real (dtype, gain->omega_min),
    .r_min = smx_gpu_real (dtype, smx_least_r (gain->r_min, dtype)),
    .info_scale = smx_gpu_real (dtype, gain->info_scale)
  };
}

static struct smx_kalman_params
walk_params (const struct smx_gpu_gain *gain, const seqmix_tensor *kappa)
{
  return (struct smx_kalman_params){ .in = smx_gpu_gain_inputs (gain),
                                     .chunks = gain->cuts.chunks,
                                     .kappa = smx_gpu_view (kappa),
                                     .H = gain->call->sizes.H,
                                     .K = gain->call->sizes.K,
                                     .k_factor
                                     = smx_gpu_offset (&gain->k_factor),
                                     .maps = smx_gpu_offset (&gain->maps),
                                     .edges = smx_gpu_offset (&gain->edges) };
}

/* A work-group for each head of UNITS chunks or tokens.  It has a work-item
   for each token of a chunk, or more.  */
static seqmix_status
launch_heads (const struct smx_gpu_gain *gain, struct smx_launch *launch,
              int64_t units)
{
  const struct smx_call *call = gain->call;
  int64_t most
      = smx_gpu_group_size (gain->gpu, SMX_KALMAN_THREADS (call->dtype));
  launch->dtype = call->dtype;
  launch->groups = smx_product (units, call->sizes.H);
  launch->group_size
      = smx_max (smx_gpu_lanes (call->sizes.K, most), SMX_KALMAN_CHUNK);
  return smx_gpu_launch (gain->gpu, call, launch);
}

/* Absent unless it may set the first variance.  */
static const seqmix_tensor *
precision_of (const struct smx_gpu_gain *gain)
{
  return smx_present (&gain->args.variance_in) && !gain->zero_is_new
             ? &absent
             : &gain->args.precision;
}

/* Fills EDGES.  Backward unless PRECISION_TERMS is null.  */
static seqmix_status
scan_maps (const struct smx_gpu_gain *gain, const seqmix_tensor *first,
           const seqmix_tensor *last, const seqmix_tensor *edges,
           const seqmix_tensor *precision_terms)
{
  const struct smx_sizes *sizes = &gain->call->sizes;
  const seqmix_tensor *terms = precision_terms ? precision_terms : &absent;
  struct smx_kalman_scan_params p
      = { .chunks = gain->cuts.chunks,
          .first = smx_gpu_view (first),
          .last = smx_gpu_view (last),
          .precision = smx_gpu_view (precision_of (gain)),
          .variance_in = smx_gpu_view (&gain->args.variance_in),
          .H = sizes->H,
          .K = sizes->K,
          .maps = smx_gpu_offset (&gain->maps),
          .edges = smx_gpu_offset (edges),
          .precision_terms = smx_gpu_offset (terms),
          .backward = precision_terms != NULL,
          .zero_is_new = gain->zero_is_new };
  struct smx_launch launch
      = { .kernel = "kalman_scan",
          .buffers
          = { first, last, precision_of (gain), &gain->args.variance_in,
              &gain->cuts.table, &gain->maps, edges, terms },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (
      gain->gpu, gain->call, &launch,
      smx_product (sizes->S, smx_product (sizes->H, sizes->K)));
}

seqmix_status
smx_gpu_gain_forward (struct smx_gpu_gain *gain)
{
  struct smx_call *call = gain->call;
  const struct smx_gain_tensors *args = &gain->args;
  SMX_TRY (smx_gpu_cut (gain->gpu, call, SMX_KALMAN_CHUNK, &gain->cuts));
  int64_t chunks = gain->cuts.chunks.count;
  gain->maps = SMX_TAKE_WIDE (call, chunks, call->sizes.H, call->sizes.K, 4);
  gain->edges = SMX_TAKE_WIDE (call, chunks, call->sizes.H, call->sizes.K);

  struct smx_kalman_params p = walk_params (gain, &args->kappa);
  struct smx_launch maps = { .kernel = "kalman_maps",
                             .buffers = { INPUTS (gain), &gain->maps },
                             SMX_PARAMS (p) };
  SMX_TRY (launch_heads (gain, &maps, chunks));
  SMX_TRY (scan_maps (gain, &args->variance_in, &args->variance_out,
                      &gain->edges, NULL));
  if (!smx_present (&args->kappa))
    return SEQMIX_OK;
  struct smx_launch gains
      = { .kernel = "kalman_gains",
          .buffers = { INPUTS (gain), &gain->edges, &args->kappa },
          SMX_PARAMS (p) };
  return launch_heads (gain, &gains, chunks);
}

/* TO, [H] or [H,K], is the sum of TERMS, which are [COUNT,H,K].  */
static seqmix_status
sum_terms (const struct smx_gpu_gain *gain, const seqmix_tensor *to,
           const seqmix_tensor *terms, int64_t count)
{
  struct smx_call *call = gain->call;
  int64_t H = call->sizes.H, K = call->sizes.K;
  if (to->rank != 1)
    return smx_gpu_sum (gain->gpu, call, to, terms, count, H * K);
  seqmix_tensor channels = SMX_TAKE_WIDE (call, H, K);
  SMX_TRY (smx_gpu_sum (gain->gpu, call, &channels, terms, count, H * K));
  return smx_gpu_sum (gain->gpu, call, to, &channels, K, 1);
}

/* Leaves the variance's gradient at each chunk's end in EDGE_GRADS.  */
static seqmix_status
scan_backward (const struct smx_gpu_gain *gain,
               const struct smx_gain_tensors *grads,
               const seqmix_tensor *edge_grads)
{
  struct smx_call *call = gain->call;
  const struct smx_sizes *sizes = &call->sizes;
  seqmix_tensor terms = absent;
  if (smx_present (precision_of (gain)))
    terms = SMX_TAKE_WIDE (call, sizes->S, sizes->H, sizes->K);
  SMX_TRY (scan_maps (gain, &grads->variance_out, &grads->variance_in,
                      edge_grads, &terms));
  if (smx_present (&terms))
    return sum_terms (gain, &grads->precision, &terms, sizes->S);
  return smx_gpu_assign (gain->gpu, call, &grads->precision, &absent, false);
}

static seqmix_status
sum_parameter_terms (const struct smx_gpu_gain *gain,
                     const struct smx_gain_tensors *grads,
                     const seqmix_tensor *terms)
{
  const seqmix_tensor *sums[SMX_KALMAN_TERMS]
      = { [SMX_A_LOG_TERM] = &grads->a_log,
          [SMX_DT_BIAS_TERM] = &grads->dt_bias,
          [SMX_INFO_SCALE_TERM] = &grads->log_info_scale };
  for (int n = 0; n < SMX_KALMAN_TERMS; n++)
    {
      seqmix_tensor slice = smx_slice (*terms, 0, n, 1);
      SMX_TRY (sum_terms (gain, sums[n], &slice, gain->cuts.chunks.count));
    }
  return SEQMIX_OK;
}

seqmix_status
smx_gpu_gain_backward (const struct smx_gpu_gain *gain,
                       const struct smx_gain_tensors *grads)
{
  struct smx_call *call = gain->call;
  int64_t H = call->sizes.H, K = call->sizes.K;
  int64_t chunks = gain->cuts.chunks.count;
  seqmix_tensor edge_grads = SMX_TAKE_WIDE (call, chunks, H, K);
  seqmix_tensor denominators = smx_gpu_take_rows (call, 2);
  seqmix_tensor terms = SMX_TAKE_WIDE (call, SMX_KALMAN_TERMS, chunks, H, K);
  struct smx_kalman_grad_params p
      = { .walk = walk_params (gain, &grads->kappa),
          .k = smx_gpu_view (&grads->k),
          .log_decay = smx_gpu_view (&grads->log_decay),
          .omega = smx_gpu_view (&grads->omega),
          .r = smx_gpu_view (&grads->r),
          .delta_dk = smx_gpu_offset (&gain->delta_dk),
          .delta_dlog_decay = smx_gpu_offset (&gain->delta_dlog_decay),
          .edge_grads = smx_gpu_offset (&edge_grads),
          .terms = smx_gpu_offset (&terms) };
  p.walk.denominators = smx_gpu_offset (&denominators);

  struct smx_launch maps
      = { .kernel = "kalman_grad_maps",
          .buffers = { INPUTS (gain), &gain->edges, &grads->kappa, &gain->maps,
                       &denominators },
          SMX_PARAMS (p.walk) };
  SMX_TRY (launch_heads (gain, &maps, chunks));
  SMX_TRY (scan_backward (gain, grads, &edge_grads));
  if (call->states_only)
    return SEQMIX_OK;
  struct smx_launch walk
      = { .kernel = "kalman_grads",
          .buffers
          = { INPUTS (gain), &gain->edges, &edge_grads, &grads->kappa,
              &denominators, &gain->delta_dk, &gain->delta_dlog_decay,
              &grads->k, &grads->log_decay, &grads->omega, &grads->r, &terms },
          SMX_PARAMS (p) };
  SMX_TRY (launch_heads (gain, &walk, chunks));
  return sum_parameter_terms (gain, grads, &terms);
}

static seqmix_status
step (const struct smx_gpu_gain *gain)
{
  const struct smx_gain_tensors *args = &gain->args;
  struct smx_call *call = gain->call;
  struct smx_kalman_step_params p
      = { .in = smx_gpu_gain_inputs (gain),
          .variance_in = smx_gpu_view (&args->variance_in),
          .variance_out = smx_gpu_view (&args->variance_out),
          .kappa = smx_gpu_view (&args->kappa),
          .H = call->sizes.H,
          .K = call->sizes.K };
  struct smx_launch launch
      = { .kernel = "kalman_step",
          .buffers = { &args->k, &args->log_decay, &args->omega, &args->r,
                       &args->log_info_scale, &args->variance_in,
                       &args->variance_out, &args->kappa },
          SMX_PARAMS (p) };
  call->path = "step";
  return launch_heads (gain, &launch, call->sizes.B);
}

static struct smx_gain_tensors
tensors_of (const seqmix_kalman_gain_args *args)
{
  return (struct smx_gain_tensors){ .k = args->k,
                                    .log_decay = args->log_decay,
                                    .omega = args->omega,
                                    .r = args->r,
                                    .kappa = args->kappa,
                                    .log_info_scale = args->log_info_scale,
                                    .variance_in = args->variance_in,
                                    .variance_out = args->variance_out };
}

seqmix_status
smx_gpu_kalman_gain (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_kalman_gain_args *args = call->args;
  struct smx_gpu_gain gain
      = { .gpu = gpu,
          .call = call,
          .args = tensors_of (args),
          .info_scale = smx_info_scale (args->info_scale, &call->sizes) };
  if (call->step)
    return step (&gain);
  SMX_TRY (smx_gpu_gain_forward (&gain));
  if (!call->grads)
    return SEQMIX_OK;
  struct smx_gain_tensors grads = tensors_of (call->grads);
  return smx_gpu_gain_backward (&gain, &grads);
}
