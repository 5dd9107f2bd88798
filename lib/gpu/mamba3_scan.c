/* mamba3_scan: the scalar-decay scan, turned, with small kernels round it for
   the weights, the phases and the ends of the sequences.  */

#include "gpu/mamba3.h"

struct mamba3
{
  struct smx_gpu_scan scan;
  const seqmix_mamba3_scan_args *args, *grads;
  seqmix_tensor steps;
  seqmix_tensor first, final; /* the scan's states at the ends */

  /* Only backward.  */
  struct smx_gpu_scan_tensors scan_grads;
  seqmix_tensor first_grad, weight_grads;
  seqmix_tensor first_weight_grads, final_phase_grads;
};

static struct smx_gpu_scan_tensors
scan_tensors (const seqmix_mamba3_scan_args *args,
              const seqmix_tensor *state_in, const seqmix_tensor *state_out)
{
  return (struct smx_gpu_scan_tensors){ .q = &args->c,
                                        .k = &args->b,
                                        .x = &args->x,
                                        .z = &args->z,
                                        .y = &args->y,
                                        .d = &args->d,
                                        .state_in = state_in,
                                        .state_out = state_out,
                                        .q_bias = args->c_bias,
                                        .k_bias = args->b_bias,
                                        .last_k = args->last_k_out,
                                        .last_x = args->last_x_out };
}

static struct smx_mamba3_rates
rates_of (const seqmix_mamba3_scan_args *args)
{
  return (struct smx_mamba3_rates){ smx_gpu_view (&args->dt),
                                    smx_gpu_view (&args->a),
                                    smx_gpu_view (&args->trap) };
}

static struct smx_mamba3_states
inputs_of (const seqmix_mamba3_scan_args *args)
{
  return (struct smx_mamba3_states){ smx_gpu_view (&args->state_in),
                                     smx_gpu_view (&args->phase_in),
                                     smx_gpu_view (&args->last_k_in),
                                     smx_gpu_view (&args->last_x_in) };
}

static struct smx_mamba3_states
outputs_of (const seqmix_mamba3_scan_args *args)
{
  return (struct smx_mamba3_states){ smx_gpu_view (&args->state_out),
                                     smx_gpu_view (&args->phase_out),
                                     smx_gpu_view (&args->last_k_out),
                                     smx_gpu_view (&args->last_x_out) };
}

static seqmix_tensor
take_states (struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  return SMX_TAKE_WIDE (call, sizes->S, sizes->H, sizes->P, sizes->N);
}

/* Launches a work-item for each of COUNT things of each head.  */
static seqmix_status
launch_for_heads (const struct smx_gpu_scan *scan, struct smx_launch *launch,
                  int64_t count)
{
  return smx_gpu_launch_items (scan->gpu, scan->call, launch,
                               smx_product (count, scan->shape.H));
}

static seqmix_status
launch_for_ends (const struct smx_gpu_scan *scan, struct smx_launch *launch)
{
  return smx_gpu_scan_launch_groups (
      scan, launch, smx_product (scan->shape.chunks.sequences, scan->shape.H));
}

static struct smx_mamba3_weight_params
weight_params (const struct mamba3 *m)
{
  return (struct smx_mamba3_weight_params){
    .shape = m->scan.shape,
    .activation = smx_gpu_mamba3_activation (m->scan.call),
    .rates = rates_of (m->args),
    .dt_bias = smx_gpu_view (&m->args->dt_bias),
    .steps = smx_gpu_view (&m->steps),
    .longest = m->scan.cuts.longest
  };
}

static seqmix_status
find_weights (struct mamba3 *m)
{
  const struct smx_gpu_scan *scan = &m->scan;
  const seqmix_mamba3_scan_args *args = m->args;
  m->steps = smx_gpu_scan_take_by_head (scan->call, SMX_STEP_FIELDS);
  struct smx_mamba3_weight_params p = weight_params (m);
  struct smx_launch launch
      = { .kernel = "mamba3_weights",
          .buffers = { &scan->cuts.table, &args->dt, &args->a, &args->trap,
                       &args->dt_bias, &scan->weights, &m->steps },
          SMX_PARAMS (p) };
  return launch_for_heads (scan, &launch, p.shape.chunks.count * p.longest);
}

static seqmix_status
find_phases (const struct mamba3 *m)
{
  const struct smx_gpu_scan *scan = &m->scan;
  const struct smx_chunks *chunks = &scan->shape.chunks;
  int64_t H = scan->shape.H, R = scan->shape.R;
  if (R == 0)
    return SEQMIX_OK;
  seqmix_tensor gains = SMX_TAKE_WIDE (scan->call, chunks->count, H, R);
  seqmix_tensor starts = SMX_TAKE_WIDE (scan->call, chunks->count, H, R);
  struct smx_mamba3_phase_params p
      = { .shape = scan->shape,
          .angle = smx_gpu_mamba3_angle (&m->args->angle),
          .steps = smx_gpu_view (&m->steps),
          .phase_in = smx_gpu_view (&m->args->phase_in),
          .gains = smx_gpu_view (&gains) };
  struct smx_launch sums
      = { .kernel = "mamba3_phases",
          .buffers = { &scan->cuts.table, &m->args->angle, &m->steps, &starts,
                       &gains, &scan->args.phases },
          SMX_PARAMS (p) };
  struct smx_launch pass
      = { .kernel = "mamba3_phase_pass",
          .buffers
          = { &scan->cuts.table, &m->args->phase_in, &gains, &starts },
          SMX_PARAMS (p) };
  if (chunks->count > chunks->sequences)
    SMX_TRY (launch_for_heads (scan, &sums, chunks->count * R));
  p.starts = smx_gpu_view (&starts);
  SMX_TRY (launch_for_heads (scan, &pass, chunks->sequences * R));
  return launch_for_heads (scan, &sums, chunks->count * R);
}

static struct smx_mamba3_enter_params
enter_params (const struct mamba3 *m, const seqmix_tensor *first)
{
  return (struct smx_mamba3_enter_params){ .shape = m->scan.shape,
                                           .in = inputs_of (m->args),
                                           .steps = smx_gpu_view (&m->steps),
                                           .first = smx_gpu_view (first) };
}

/* Whether the token before the sequences adds to their first state.  */
static bool
has_earlier_token (const seqmix_mamba3_scan_args *args)
{
  return smx_present (&args->last_k_in) && smx_present (&args->last_x_in);
}

static seqmix_status
enter (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args;
  if (!has_earlier_token (args))
    return SEQMIX_OK;
  m->first = take_states (m->scan.call);
  struct smx_mamba3_enter_params p = enter_params (m, &m->first);
  struct smx_launch launch
      = { .kernel = "mamba3_enter",
          .buffers = { &m->scan.cuts.table, &m->steps, &args->last_k_in,
                       &args->last_x_in, &m->first, &args->state_in },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->scan, &launch);
}

/* STATES are the arguments, or their gradients.  */
static struct smx_mamba3_leave_params
leave_params (const struct mamba3 *m, const seqmix_mamba3_scan_args *states)
{
  return (struct smx_mamba3_leave_params){
    .shape = m->scan.shape,
    .k = smx_gpu_scan_keys_of (&m->scan, false).views,
    .in = inputs_of (states),
    .out = outputs_of (states),
    .x = smx_gpu_view (&m->args->x)
  };
}

static seqmix_status
leave (const struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args;
  if (!smx_present (&args->phase_out) && !smx_present (&args->last_k_out)
      && !smx_present (&args->last_x_out))
    return SEQMIX_OK;
  struct smx_mamba3_leave_params p = leave_params (m, args);
  struct smx_launch launch
      = { .kernel = "mamba3_leave",
          .buffers = { &m->scan.cuts.table, &args->b, &args->b_bias,
                       &m->scan.args.phases, &args->x, &args->phase_in,
                       &args->last_k_in, &args->last_x_in, &args->phase_out,
                       &args->last_k_out, &args->last_x_out },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->scan, &launch);
}

/* Fills in the final phase's gradients, and writes the first's.  */
static seqmix_status
leave_backward (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args, *grads = m->grads;
  const struct smx_sizes *sizes = &m->scan.call->sizes;
  if (sizes->R == 0
      || (!smx_present (&grads->state_out) && !smx_present (&grads->phase_out)
          && !smx_present (&grads->last_k_out)
          && !smx_present (&grads->phase_in)))
    return SEQMIX_OK;
  m->final_phase_grads
      = SMX_TAKE_WIDE (m->scan.call, sizes->S, sizes->H, sizes->R);
  struct smx_mamba3_leave_params p = leave_params (m, grads);
  p.final = smx_gpu_view (&m->final);
  p.phase_grads = smx_gpu_view (&m->scan_grads.phases);
  p.final_phase_grads = smx_gpu_view (&m->final_phase_grads);
  struct smx_launch launch
      = { .kernel = "mamba3_leave_grads",
          .buffers
          = { &m->scan.cuts.table, &args->b, &args->b_bias,
              &m->scan.args.phases, &m->final, &grads->state_out,
              &grads->phase_out, &grads->last_k_out, &m->scan_grads.phases,
              &m->final_phase_grads, &grads->phase_in },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->scan, &launch);
}

/* Fills in the gradients of the first tokens' m, and writes those of last_k
   and last_x.  */
static seqmix_status
enter_backward (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args, *grads = m->grads;
  struct smx_call *call = m->scan.call;
  m->first_weight_grads = SMX_TAKE_WIDE (call, call->sizes.S, call->sizes.H);
  struct smx_mamba3_enter_params p = enter_params (m, &m->first_grad);
  p.in_grads = inputs_of (grads);
  p.out_grads = outputs_of (grads);
  p.first_weight_grads = smx_gpu_view (&m->first_weight_grads);
  struct smx_launch launch
      = { .kernel = "mamba3_enter_grads",
          .buffers = { &m->scan.cuts.table, &m->steps, &args->last_k_in,
                       &args->last_x_in, &m->first_grad, &grads->last_k_in,
                       &grads->last_x_in, &grads->last_k_out,
                       &grads->last_x_out, &m->first_weight_grads },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->scan, &launch);
}

/* Writes the gradients of dt, dt_bias, a, trap and angle.  */
static seqmix_status
find_rate_grads (const struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args, *grads = m->grads;
  const struct smx_gpu_scan *scan = &m->scan;
  const struct smx_sizes *sizes = &scan->call->sizes;
  const seqmix_tensor *phase_grads = &m->scan_grads.phases;
  struct smx_mamba3_weight_params p = weight_params (m);
  p.rate_grads = rates_of (grads);
  p.angle = smx_gpu_mamba3_angle (&args->angle);
  p.weight_grads = smx_gpu_view (&m->weight_grads);
  p.phase_grads = smx_gpu_view (phase_grads);
  p.final_phase_grads = smx_gpu_view (&m->final_phase_grads);
  p.first_weight_grads = smx_gpu_view (&m->first_weight_grads);
  struct smx_launch launch
      = { .kernel = "mamba3_weight_grads",
          .buffers
          = { &scan->cuts.table, &args->dt, &args->a, &args->trap,
              &args->dt_bias, &args->angle, &m->weight_grads, phase_grads,
              &m->final_phase_grads, &m->first_weight_grads, &grads->dt,
              &grads->a, &grads->trap },
          SMX_PARAMS (p) };
  int64_t items = smx_product (p.shape.chunks.count * p.longest,
                               p.shape.H * SMX_PAIR_LANES);
  SMX_TRY (smx_gpu_scan_launch_groups (
      scan, &launch, smx_ceil_div (items, SMX_SCAN_THREADS)));
  SMX_TRY (smx_gpu_sum (scan->gpu, scan->call, &grads->dt_bias,
                        &m->weight_grads, sizes->B * sizes->T, 1));
  return smx_gpu_sum (scan->gpu, scan->call, &grads->angle, phase_grads,
                      args->angle.rank == 3 ? sizes->H : 1, sizes->R);
}

static seqmix_status
backward (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *grads = m->grads;
  struct smx_call *call = m->scan.call;
  bool enters = has_earlier_token (m->args) || smx_present (&grads->last_k_in)
                || smx_present (&grads->last_x_in);
  m->first_grad = grads->state_in;
  if (enters && !smx_present (&m->first_grad))
    m->first_grad = take_states (call);
  if (smx_present (&grads->state_out) && call->sizes.R > 0)
    m->final = take_states (call);
  m->scan_grads = scan_tensors (grads, &m->first_grad, &grads->state_out);
  m->scan_grads.phases = smx_gpu_take_rows (call, call->sizes.R);
  SMX_TRY (smx_gpu_scan_backward (&m->scan, &m->scan_grads, &m->weight_grads));
  SMX_TRY (leave_backward (m));
  if (enters)
    SMX_TRY (enter_backward (m));
  return find_rate_grads (m);
}

seqmix_status
smx_gpu_mamba3_scan (struct smx_gpu *gpu, struct smx_call *call)
{
  SMX_TRY (smx_gpu_scan_check (gpu, call));
  if (call->step)
    return smx_gpu_mamba3_step (gpu, call);
  const seqmix_mamba3_scan_args *args = call->args;
  struct mamba3 m = { .scan = { .gpu = gpu, .call = call, .turned = true },
                      .args = args,
                      .grads = call->grads,
                      .first = args->state_in,
                      .final = args->state_out };
  m.scan.args = scan_tensors (args, &m.first, &m.final);
  m.scan.args.phases = smx_gpu_take_rows (call, call->sizes.R);
  SMX_TRY (smx_gpu_scan_begin (&m.scan));
  SMX_TRY (find_weights (&m));
  SMX_TRY (find_phases (&m));
  SMX_TRY (enter (&m));
  if (m.grads)
    return backward (&m);
  SMX_TRY (smx_gpu_scan_forward (&m.scan));
  return leave (&m);
}
