/* mamba3_scan: SSD on rotated q and k, with small kernels round it for the
   weights, the phases and the ends of the sequences.  */

#include "gpu/ssd/mamba3.h"

struct mamba3
{
  struct smx_gpu_ssd ssd;
  const seqmix_mamba3_scan_args *args, *grads;
  seqmix_tensor steps;
  seqmix_tensor first, final; /* SSD's states at the ends */

  /* Only backward.  */
  struct smx_gpu_ssd_tensors ssd_grads;
  seqmix_tensor first_grad, weight_grads;
  seqmix_tensor first_weight_grads, final_phase_grads;
};

static struct smx_gpu_ssd_tensors
ssd_tensors (const seqmix_mamba3_scan_args *args,
             const seqmix_tensor *state_in, const seqmix_tensor *state_out)
{
  return (struct smx_gpu_ssd_tensors){ .q = &args->c,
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
launch_for_heads (const struct smx_gpu_ssd *ssd, struct smx_launch *launch,
                  int64_t count)
{
  return smx_gpu_launch_items (ssd->gpu, ssd->call, launch,
                               smx_product (count, ssd->shape.H));
}

static seqmix_status
launch_for_ends (const struct smx_gpu_ssd *ssd, struct smx_launch *launch)
{
  return smx_gpu_ssd_launch_groups (
      ssd, launch, smx_product (ssd->shape.chunks.sequences, ssd->shape.H));
}

static struct smx_mamba3_weight_params
weight_params (const struct mamba3 *m)
{
  return (struct smx_mamba3_weight_params){
    .shape = m->ssd.shape,
    .activation = smx_gpu_mamba3_activation (m->args, m->ssd.call->dtype),
    .rates = smx_gpu_mamba3_rates (m->args),
    .dt_bias = smx_gpu_view (&m->args->dt_bias),
    .steps = smx_gpu_view (&m->steps),
    .longest = m->ssd.cuts.longest >> m->ssd.cuts.row_bits
  };
}

static seqmix_status
find_weights (struct mamba3 *m)
{
  const struct smx_gpu_ssd *ssd = &m->ssd;
  const seqmix_mamba3_scan_args *args = m->args;
  m->steps = smx_gpu_ssd_take_by_head (ssd->call, SMX_STEP_FIELDS);
  struct smx_mamba3_weight_params p = weight_params (m);
  struct smx_launch launch
      = { .kernel = "mamba3_weights",
          .buffers = { &ssd->cuts.table, &args->dt, &args->a, &args->trap,
                       &args->dt_bias, &ssd->weights, &m->steps },
          SMX_PARAMS (p) };
  return launch_for_heads (ssd, &launch, p.shape.chunks.count * p.longest);
}

/* Takes *TANGENTS, which has the shape of angle and then an axis of 2.  */
static seqmix_status
find_tangents (const struct mamba3 *m, seqmix_tensor *tangents)
{
  const seqmix_tensor *angle = &m->args->angle;
  struct smx_call *call = m->ssd.call;
  struct smx_mamba3_tangent_params p
      = { .angle = smx_gpu_mamba3_angle (angle),
          .count = smx_elements (angle),
          .T = angle->shape[1],
          .heads = angle->rank == 4 ? call->sizes.H : 1,
          .R = call->sizes.R };
  *tangents = SMX_TAKE_WIDE (call, angle->shape[0], p.T, p.heads, p.R, 2);
  if (p.heads == 1)
    tangents->strides[2] = 0;
  p.tangents = smx_gpu_offset (tangents);
  struct smx_launch launch = { .kernel = "mamba3_tangents",
                               .buffers = { angle, tangents },
                               SMX_PARAMS (p) };
  return smx_gpu_launch_items (m->ssd.gpu, call, &launch, p.count);
}

static seqmix_status
find_phases (const struct mamba3 *m)
{
  const struct smx_gpu_ssd *ssd = &m->ssd;
  const struct smx_chunks *chunks = &ssd->shape.chunks;
  int64_t H = ssd->shape.H, R = ssd->shape.R;
  if (R == 0)
    return SEQMIX_OK;
  seqmix_tensor tangents;
  SMX_TRY (find_tangents (m, &tangents));
  seqmix_tensor chunk_phases
      = SMX_TAKE_WIDE (ssd->call, chunks->count, H, R, 2);
  seqmix_tensor starts = SMX_TAKE_WIDE (ssd->call, chunks->count, H, R);
  struct smx_mamba3_phase_params p
      = { .shape = ssd->shape,
          .tangents = smx_gpu_view (&tangents),
          .steps = smx_gpu_view (&m->steps),
          .phase_in = smx_gpu_view (&m->args->phase_in),
          .chunk_phases = smx_gpu_view (&chunk_phases) };
  struct smx_launch sums
      = { .kernel = "mamba3_phases",
          .buffers = { &ssd->cuts.table, &tangents, &m->steps, &starts,
                       &chunk_phases, &ssd->args.phases },
          SMX_PARAMS (p) };
  struct smx_launch pass = { .kernel = "mamba3_phase_pass",
                             .buffers = { &ssd->cuts.table, &m->args->phase_in,
                                          &chunk_phases, &starts },
                             SMX_PARAMS (p) };
  if (chunks->count > chunks->sequences)
    SMX_TRY (launch_for_heads (ssd, &sums, chunks->count * R));
  p.starts = smx_gpu_view (&starts);
  SMX_TRY (launch_for_heads (ssd, &pass, chunks->sequences * R));
  return launch_for_heads (ssd, &sums, chunks->count * R);
}

static struct smx_mamba3_initial_params
initial_params (const struct mamba3 *m, const seqmix_tensor *first)
{
  return (struct smx_mamba3_initial_params){ .shape = m->ssd.shape,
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
initial_state (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args;
  if (!has_earlier_token (args))
    return SEQMIX_OK;
  m->first = take_states (m->ssd.call);
  struct smx_mamba3_initial_params p = initial_params (m, &m->first);
  struct smx_launch launch
      = { .kernel = "mamba3_initial",
          .buffers = { &m->ssd.cuts.table, &m->steps, &args->last_k_in,
                       &args->last_x_in, &m->first, &args->state_in },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->ssd, &launch);
}

/* STATES are the arguments, or their gradients.  */
static struct smx_mamba3_final_params
final_params (const struct mamba3 *m, const seqmix_mamba3_scan_args *states)
{
  return (struct smx_mamba3_final_params){
    .shape = m->ssd.shape,
    .k = smx_gpu_ssd_keys_of (&m->ssd, false).views,
    .in = inputs_of (states),
    .out = outputs_of (states),
    .x = smx_gpu_view (&m->args->x)
  };
}

static seqmix_status
final_states (const struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args;
  if (!smx_present (&args->phase_out) && !smx_present (&args->last_k_out)
      && !smx_present (&args->last_x_out))
    return SEQMIX_OK;
  struct smx_mamba3_final_params p = final_params (m, args);
  struct smx_launch launch
      = { .kernel = "mamba3_final",
          .buffers
          = { &m->ssd.cuts.table, &args->b, &args->b_bias, &m->ssd.args.phases,
              &args->x, &args->phase_in, &args->last_k_in, &args->last_x_in,
              &args->phase_out, &args->last_k_out, &args->last_x_out },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->ssd, &launch);
}

/* Fills in the final phase's gradients, and writes the first's.  */
static seqmix_status
final_states_backward (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args, *grads = m->grads;
  const struct smx_sizes *sizes = &m->ssd.call->sizes;
  if (sizes->R == 0
      || (!smx_present (&grads->state_out) && !smx_present (&grads->phase_out)
          && !smx_present (&grads->last_k_out)
          && !smx_present (&grads->phase_in)))
    return SEQMIX_OK;
  m->final_phase_grads
      = SMX_TAKE_WIDE (m->ssd.call, sizes->S, sizes->H, sizes->R);
  struct smx_mamba3_final_params p = final_params (m, grads);
  p.final = smx_gpu_view (&m->final);
  p.phase_grads = smx_gpu_view (&m->ssd_grads.phases);
  p.final_phase_grads = smx_gpu_view (&m->final_phase_grads);
  struct smx_launch launch
      = { .kernel = "mamba3_final_grads",
          .buffers
          = { &m->ssd.cuts.table, &args->b, &args->b_bias, &m->ssd.args.phases,
              &m->final, &grads->state_out, &grads->phase_out,
              &grads->last_k_out, &m->ssd_grads.phases, &m->final_phase_grads,
              &grads->phase_in },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->ssd, &launch);
}

/* Fills in the gradients of the first tokens' m, and writes those of last_k
   and last_x.  */
static seqmix_status
initial_state_backward (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args, *grads = m->grads;
  struct smx_call *call = m->ssd.call;
  m->first_weight_grads = SMX_TAKE_WIDE (call, call->sizes.S, call->sizes.H);
  struct smx_mamba3_initial_params p = initial_params (m, &m->first_grad);
  p.in_grads = inputs_of (grads);
  p.out_grads = outputs_of (grads);
  p.first_weight_grads = smx_gpu_view (&m->first_weight_grads);
  struct smx_launch launch
      = { .kernel = "mamba3_initial_grads",
          .buffers = { &m->ssd.cuts.table, &m->steps, &args->last_k_in,
                       &args->last_x_in, &m->first_grad, &grads->last_k_in,
                       &grads->last_x_in, &grads->last_k_out,
                       &grads->last_x_out, &m->first_weight_grads },
          SMX_PARAMS (p) };
  return launch_for_ends (&m->ssd, &launch);
}

/* Writes the gradients of dt, dt_bias, a, trap and angle.  */
static seqmix_status
find_rate_grads (const struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *args = m->args, *grads = m->grads;
  const struct smx_gpu_ssd *ssd = &m->ssd;
  const struct smx_sizes *sizes = &ssd->call->sizes;
  const seqmix_tensor *phase_grads = &m->ssd_grads.phases;
  int64_t bits = ssd->shape.row_bits;
  seqmix_tensor angle_terms
      = bits ? SMX_TAKE_WIDE (ssd->call, sizes->B, sizes->T >> bits, sizes->H,
                              sizes->R)
             : *phase_grads;
  struct smx_mamba3_weight_params p = weight_params (m);
  p.angle_terms = smx_gpu_view (&angle_terms);
  p.rate_grads = smx_gpu_mamba3_rates (grads);
  p.angle = smx_gpu_mamba3_angle (&args->angle);
  p.weight_grads = smx_gpu_view (&m->weight_grads);
  p.phase_grads = smx_gpu_view (phase_grads);
  p.final_phase_grads = smx_gpu_view (&m->final_phase_grads);
  p.first_weight_grads = smx_gpu_view (&m->first_weight_grads);
  struct smx_launch launch
      = { .kernel = "mamba3_weight_grads",
          .buffers
          = { &ssd->cuts.table, &args->dt, &args->a, &args->trap,
              &args->dt_bias, &args->angle, &m->weight_grads, phase_grads,
              &m->final_phase_grads, &m->first_weight_grads, &grads->dt,
              &grads->a, &grads->trap, &angle_terms },
          SMX_PARAMS (p) };
  int64_t items = smx_product (p.shape.chunks.count * p.longest, p.shape.H);
  SMX_TRY (smx_gpu_ssd_launch_groups (ssd, &launch,
                                      smx_ceil_div (items, SMX_TILE_THREADS)));
  SMX_TRY (smx_gpu_sum (ssd->gpu, ssd->call, &grads->dt_bias, &m->weight_grads,
                        sizes->B * sizes->T, 1));
  return smx_gpu_sum (ssd->gpu, ssd->call, &grads->angle, &angle_terms,
                      args->angle.rank == 3 ? sizes->H : 1, sizes->R);
}

static seqmix_status
backward (struct mamba3 *m)
{
  const seqmix_mamba3_scan_args *grads = m->grads;
  struct smx_call *call = m->ssd.call;
  bool has_first_term = has_earlier_token (m->args)
                        || smx_present (&grads->last_k_in)
                        || smx_present (&grads->last_x_in);
  m->first_grad = grads->state_in;
  if (has_first_term && !smx_present (&m->first_grad))
    m->first_grad = take_states (call);
  if (smx_present (&grads->state_out) && call->sizes.R > 0)
    m->final = take_states (call);
  m->ssd_grads = ssd_tensors (grads, &m->first_grad, &grads->state_out);
  m->ssd_grads.phases = smx_gpu_take_rows (call, call->sizes.R);
  SMX_TRY (smx_gpu_ssd_backward (&m->ssd, &m->ssd_grads, &m->weight_grads));
  SMX_TRY (final_states_backward (m));
  if (has_first_term)
    SMX_TRY (initial_state_backward (m));
  return find_rate_grads (m);
}

seqmix_status
smx_gpu_mamba3_rows (struct smx_gpu *gpu, struct smx_call *call,
                     const struct smx_gpu_cuts *cuts)
{
  const seqmix_mamba3_scan_args *args = call->args;
  struct mamba3 m
      = { .ssd = { .gpu = gpu, .call = call, .rotated = true, .cuts = *cuts },
          .args = args,
          .grads = call->grads,
          .first = args->state_in,
          .final = args->state_out };
  m.ssd.args = ssd_tensors (args, &m.first, &m.final);
  m.ssd.args.phases = smx_gpu_take_rows (call, call->sizes.R);
  smx_gpu_ssd_begin (&m.ssd);
  SMX_TRY (find_weights (&m));
  SMX_TRY (find_phases (&m));
  SMX_TRY (initial_state (&m));
  if (m.grads)
    return backward (&m);
  SMX_TRY (smx_gpu_ssd_forward (&m.ssd));
  return final_states (&m);
}

seqmix_status
smx_gpu_mamba3_scan (struct smx_gpu *gpu, struct smx_call *call)
{
  SMX_TRY (smx_gpu_ssd_check (gpu, call));
  if (call->step)
    return smx_gpu_mamba3_step (gpu, call);
  struct smx_gpu_cuts cuts;
  SMX_TRY (smx_gpu_cut (gpu, call, smx_gpu_tile (gpu, call->dtype), &cuts));
  return smx_gpu_mamba3_rows (gpu, call, &cuts);
}
