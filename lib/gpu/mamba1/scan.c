/* mamba1_scan.  The kernels take 16 states of each channel, so a larger N is
   scanned a slice at a time, in the same workspace.  */

#include "gpu/common/planning.h"

#include "cl/mamba1/params.h"

enum
{
  CHUNK = SMX_MAMBA1_CHUNK,
  STATES = SMX_MAMBA1_STATES,
  VECTOR = 8, /* 16-bit elements that move at once */
  /* The work-groups that keep a multiprocessor busy.  */
  RESIDENT_GROUPS = 2,
  SHORTEST_SEGMENT = 4 * CHUNK,
  LONGEST_SEGMENT = 1 << 30
};

struct scan
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  /* The call's, cut down to the current slice.  Forward, GRADS is empty.  */
  seqmix_mamba1_scan_args args, grads;
  struct smx_mamba1_params params;
  struct smx_gpu_cuts cuts;
  bool vectors; /* the kernels' odd variants apply */
  /* The workspace, as cl/mamba1/params.h describes it.  */
  seqmix_tensor boundaries, d_boundaries, delta_sums, checkpoints, carry;
  seqmix_tensor row_terms, rate_terms, channel_terms;
};

static const seqmix_tensor absent;

static int64_t
attribute_flags (const seqmix_mamba1_scan_args *args)
{
  return (args->a_activated ? 0 : SMX_MAMBA1_A_IS_LOG)
         | (args->dt_activated ? 0 : SMX_MAMBA1_SOFTPLUS);
}

static seqmix_status
step (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_mamba1_scan_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  struct smx_mamba1_step_params p
      = { .x = smx_gpu_view (&args->x),
          .dt = smx_gpu_view (&args->dt),
          .dt_bias = smx_gpu_view (&args->dt_bias),
          .a = smx_gpu_view (&args->a_log),
          .b = smx_gpu_view (&args->b),
          .c = smx_gpu_view (&args->c),
          .d = smx_gpu_view (&args->d),
          .z = smx_gpu_view (&args->z),
          .state_in = smx_gpu_view (&args->state_in),
          .state_out = smx_gpu_view (&args->state_out),
          .y = smx_gpu_view (&args->y),
          .slots = smx_gpu_slots (call),
          .B = sizes->B,
          .C = sizes->C,
          .N = sizes->N,
          .group_channels = sizes->C / sizes->G,
          .flags = attribute_flags (args) };
  struct smx_launch launch
      = { .kernel = "mamba1_step",
          .buffers
          = { &args->state_in, &args->state_out, &args->a_log, &args->b,
              &args->c, &args->x, &args->dt, &args->dt_bias, &args->d,
              &args->z, &args->y, &call->indices, &call->snapshots },
          SMX_PARAMS (p) };
  launch.variant = smx_gpu_step_variant (gpu, call, &launch, 5);
  p.rows_are_tokens = SMX_MAMBA1_TAKES_TOKEN_ROWS (launch.variant)
                      && sizes->T > 1 && sizes->B / SMX_MAMBA1_STEP_ROWS < 2;
  launch.dtype = call->dtype;
  launch.group_size = smx_gpu_group_size (gpu, SMX_MAMBA1_STEP_THREADS);
  launch.groups = smx_ceil_div (
      smx_product (smx_ceil_div (sizes->B,
                                 p.rows_are_tokens ? 1 : SMX_MAMBA1_STEP_ROWS),
                   sizes->C),
      launch.group_size / SMX_MAMBA1_STEP_LANES (launch.variant));
  return smx_gpu_launch (gpu, call, &launch);
}

/* Segments cost one more pass over the tokens, so sequences stay whole unless
   the longest would leave most of the device idle.  */
static int64_t
segment_length (const struct scan *scan)
{
  const struct smx_call *call = scan->call;
  const struct smx_sizes *sizes = &call->sizes;
  int64_t longest = call->offsets ? 0 : sizes->T;
  for (int64_t s = 0; call->offsets && s < sizes->S; s++)
    longest = smx_max (longest, smx_sequence_of (call, s).length);
  int64_t fair_share
      = smx_product (sizes->B * sizes->T, sizes->G * scan->params.blocks)
        / (RESIDENT_GROUPS * scan->gpu->limits.compute_units);
  int64_t length = longest / 3 <= fair_share
                       ? longest
                       : smx_max (fair_share / 2, SHORTEST_SEGMENT);
  return smx_round_up (smx_min (length, LONGEST_SEGMENT), CHUNK);
}

static bool
is_channel_major (const seqmix_tensor *x)
{
  return x->strides[1] == 1 && x->strides[2] != 1;
}

/* Whether the tensors [B,T,C] of ARGS have 16 bits, and aligned rows. */
static bool
has_aligned_rows (const seqmix_mamba1_scan_args *args)
{
  return args->dt.dtype != SEQMIX_F32
         && smx_gpu_rows_aligned (&args->x, VECTOR)
         && smx_gpu_rows_aligned (&args->dt, VECTOR)
         && smx_gpu_rows_aligned (&args->z, VECTOR)
         && smx_gpu_rows_aligned (&args->y, VECTOR);
}

static bool
takes_vectors (const struct smx_call *call)
{
  return smx_is_16_bit (call->dtype)
         && call->sizes.C / call->sizes.G % VECTOR == 0
         && has_aligned_rows (call->args)
         && (!call->grads || has_aligned_rows (call->grads));
}

/* [B,T,C,PLANES], with each plane laid out as x is.  */
static seqmix_tensor
take_carry (struct smx_call *call, int64_t planes)
{
  const struct smx_sizes *sizes = &call->sizes;
  const seqmix_mamba1_scan_args *args = call->args;
  if (is_channel_major (&args->x))
    {
      seqmix_tensor carry
          = SMX_TAKE_WIDE (call, planes, sizes->B, sizes->C, sizes->T);
      return smx_gpu_permute (&carry, (int[]){ 1, 3, 2, 0 });
    }
  seqmix_tensor carry
      = SMX_TAKE_WIDE (call, planes, sizes->B, sizes->T, sizes->C);
  return smx_gpu_permute (&carry, (int[]){ 1, 2, 3, 0 });
}

static void
take_workspace (struct scan *scan)
{
  struct smx_call *call = scan->call;
  const struct smx_sizes *sizes = &call->sizes;
  int64_t C = sizes->C, segments = scan->cuts.chunks.count;
  int64_t boundaries = segments - sizes->S, rows = sizes->B * sizes->T;
  scan->boundaries = SMX_TAKE_WIDE (call, boundaries, C, STATES);
  scan->delta_sums = SMX_TAKE_WIDE (call, boundaries, C);
  if (sizes->N > STATES)
    scan->carry = take_carry (call, call->grads ? 3 : 1);
  if (!call->grads)
    return;
  int64_t states = smx_min (sizes->N, STATES);
  scan->d_boundaries = SMX_TAKE_WIDE (call, boundaries, C, STATES);
  scan->checkpoints = SMX_TAKE_WIDE (call, rows / CHUNK + segments, C, STATES);
  scan->row_terms
      = SMX_TAKE_WIDE (call, 2, rows, sizes->G * scan->params.blocks, states);
  scan->rate_terms = SMX_TAKE_WIDE (call, segments, C, states);
  scan->channel_terms
      = SMX_TAKE_WIDE (call, 2, segments, SMX_MAMBA1_CHANNEL_TERMS, C);
}

/* Narrows the tensors that have N to the COUNT states from FIRST.  */
static void
slice_states (seqmix_mamba1_scan_args *args, int64_t first, int64_t count)
{
  seqmix_tensor *tensors[] = { &args->a_log, &args->b, &args->c,
                               &args->state_in, &args->state_out };
  for (size_t i = 0; i < SMX_COUNT_OF (tensors); i++)
    if (smx_present (tensors[i]))
      *tensors[i]
          = smx_slice (*tensors[i], tensors[i]->rank - 1, first, count);
}

static struct smx_mamba1_vector
vector_of (const seqmix_tensor *tensor)
{
  return (struct smx_mamba1_vector){ smx_gpu_offset (tensor),
                                     tensor->strides[0] };
}

/* The first slice adds d x, and the last writes the sums over N.  */
static void
choose_slice (struct scan *scan, int64_t first)
{
  const struct smx_call *call = scan->call;
  seqmix_mamba1_scan_args *args = &scan->args, *grads = &scan->grads;
  int64_t count = smx_min (STATES, call->sizes.N - first);
  bool is_last = first + count == call->sizes.N;
  *args = *(const seqmix_mamba1_scan_args *)call->args;
  if (call->grads)
    *grads = *(const seqmix_mamba1_scan_args *)call->grads;
  slice_states (args, first, count);
  slice_states (grads, first, count);
  if (first > 0)
    args->d = absent;
  if (!is_last)
    args->y = grads->x = grads->dt = grads->z = grads->dt_bias = grads->d
        = absent;

  struct smx_mamba1_params *p = &scan->params;
  p->x = smx_gpu_view (&args->x);
  p->dt = smx_gpu_view (&args->dt);
  p->dt_bias = vector_of (&args->dt_bias);
  p->a = smx_gpu_view (&args->a_log);
  p->b = smx_gpu_view (&args->b);
  p->c = smx_gpu_view (&args->c);
  p->d = vector_of (&args->d);
  p->z = smx_gpu_view (&args->z);
  p->state_in = smx_gpu_view (&args->state_in);
  p->d_y = smx_gpu_view (&grads->y);
  p->states = count;
  p->row_pitch = p->G * p->blocks * count;
  p->flags = attribute_flags (args)
             | (is_channel_major (&args->x) ? SMX_MAMBA1_CHANNEL_MAJOR : 0)
             | (first == 0 ? SMX_MAMBA1_FIRST_SLICE : 0)
             | (is_last ? SMX_MAMBA1_LAST_SLICE : 0);
}

/* A work-group for each segment and block of channels.  */
static seqmix_status
launch_blocks (const struct scan *scan, struct smx_launch *launch)
{
  const struct smx_mamba1_params *p = &scan->params;
  launch->dtype = scan->call->dtype;
  launch->variant += scan->vectors;
  launch->waits_for_room = true;
  launch->group_size
      = SMX_MAMBA1_THREADS (smx_gpu_class (scan->gpu), launch->dtype);
  launch->groups = smx_product (p->segments.count, p->G * p->blocks);
  return smx_gpu_launch (scan->gpu, scan->call, launch);
}

/* Finds the states between segments, or in REVERSE their gradients.  */
static seqmix_status
pass_states (const struct scan *scan, bool reverse)
{
  if (!smx_present (&scan->boundaries))
    return SEQMIX_OK;
  const seqmix_mamba1_scan_args *args = &scan->args, *grads = &scan->grads;
  const seqmix_tensor *x = reverse ? &grads->y : &args->x;
  const seqmix_tensor *b = reverse ? &args->c : &args->b;
  const seqmix_tensor *z = reverse ? &args->z : &absent;
  const seqmix_tensor *state = reverse ? &grads->state_out : &args->state_in;
  const seqmix_tensor *boundaries
      = reverse ? &scan->d_boundaries : &scan->boundaries;
  struct smx_mamba1_segment_params p
      = { scan->params, smx_gpu_offset (&scan->delta_sums), reverse };
  p.scan.x = smx_gpu_view (x);
  p.scan.b = smx_gpu_view (b);
  p.scan.z = smx_gpu_view (z);
  p.scan.state_in = smx_gpu_view (state);
  p.scan.boundaries = smx_gpu_offset (boundaries);
  struct smx_launch sums
      = { .kernel = "mamba1_segment_sums",
          .buffers = { x, &args->dt, &args->dt_bias, &args->a_log, b, z,
                       &scan->cuts.table, boundaries, &scan->delta_sums },
          SMX_PARAMS (p) };
  SMX_TRY (launch_blocks (scan, &sums));
  struct smx_launch passing
      = { .kernel = "mamba1_state_passing",
          .buffers = { &args->a_log, state, &scan->cuts.table, boundaries,
                       &scan->delta_sums },
          SMX_PARAMS (p) };
  return smx_gpu_launch_items (
      scan->gpu, scan->call, &passing,
      smx_product (scan->call->sizes.S, smx_product (p.scan.C, STATES)));
}

/* The buffers with which mamba1_forward and mamba1_backward both start.  */
#define SCAN_BUFFERS(scan)                                                    \
  &(scan)->args.x, &(scan)->args.dt, &(scan)->args.dt_bias,                   \
      &(scan)->args.a_log, &(scan)->args.b, &(scan)->args.c, &(scan)->args.d, \
      &(scan)->args.z, &(scan)->grads.y, &(scan)->cuts.table,                 \
      &(scan)->checkpoints, &(scan)->carry

static seqmix_status
forward (const struct scan *scan)
{
  bool for_backward = scan->call->grads;
  const seqmix_tensor *out = for_backward ? &scan->grads.z : &scan->args.y;
  struct smx_mamba1_forward_params p
      = { scan->params, smx_gpu_view (out),
          smx_gpu_view (&scan->args.state_out) };
  struct smx_launch launch
      = { .kernel = "mamba1_forward",
          .variant = for_backward ? 2 : 0,
          .buffers = { SCAN_BUFFERS (scan), &scan->args.state_in,
                       &scan->boundaries, out, &scan->args.state_out },
          SMX_PARAMS (p) };
  SMX_TRY (pass_states (scan, false));
  return launch_blocks (scan, &launch);
}

/* Each half of the TERMS is [outer, COUNT, INNER].  */
static seqmix_status
sum_halves (const struct scan *scan, const seqmix_tensor *first,
            const seqmix_tensor *second, const seqmix_tensor *terms,
            int64_t count, int64_t inner)
{
  seqmix_tensor second_terms = smx_slice (*terms, 0, 1, 1);
  SMX_TRY (smx_gpu_sum (scan->gpu, scan->call, first, terms, count, inner));
  return smx_gpu_sum (scan->gpu, scan->call, second, &second_terms, count,
                      inner);
}

static seqmix_status
backward (const struct scan *scan)
{
  const seqmix_mamba1_scan_args *grads = &scan->grads;
  struct smx_mamba1_backward_params p
      = { .scan = scan->params,
          .d_x = smx_gpu_view (&grads->x),
          .d_dt = smx_gpu_view (&grads->dt),
          .d_state_in = smx_gpu_view (&grads->state_in),
          .d_state_out = smx_gpu_view (&grads->state_out),
          .d_boundaries = smx_gpu_offset (&scan->d_boundaries),
          .row_terms = smx_gpu_offset (&scan->row_terms),
          .row_plane = scan->row_terms.strides[0],
          .rate_terms = smx_gpu_offset (&scan->rate_terms),
          .channel_terms = smx_gpu_offset (&scan->channel_terms) };
  struct smx_launch launch
      = { .kernel = "mamba1_backward",
          .buffers
          = { SCAN_BUFFERS (scan), &grads->x, &grads->dt, &grads->state_in,
              &grads->state_out, &scan->d_boundaries, &scan->row_terms,
              &scan->rate_terms, &scan->channel_terms },
          SMX_PARAMS (p) };
  SMX_TRY (pass_states (scan, true));
  SMX_TRY (launch_blocks (scan, &launch));

  int64_t segments = p.scan.segments.count, C = p.scan.C;
  SMX_TRY (sum_halves (scan, &grads->b, &grads->c, &scan->row_terms,
                       p.scan.blocks, p.scan.states));
  SMX_TRY (smx_gpu_sum (scan->gpu, scan->call, &grads->a_log,
                        &scan->rate_terms, segments, C * p.scan.states));
  return sum_halves (scan, &grads->dt_bias, &grads->d, &scan->channel_terms,
                     segments * SMX_MAMBA1_CHANNEL_TERMS, C);
}

seqmix_status
smx_gpu_mamba1_scan (struct smx_gpu *gpu, struct smx_call *call)
{
  call->path = call->step ? "step" : "chunked";
  if (call->step)
    return step (gpu, call);
  const struct smx_sizes *sizes = &call->sizes;
  struct scan scan
      = { .gpu = gpu, .call = call, .vectors = takes_vectors (call) };
  struct smx_mamba1_params *p = &scan.params;
  p->C = sizes->C;
  p->G = sizes->G;
  p->blocks
      = smx_ceil_div (sizes->C / sizes->G,
                      SMX_MAMBA1_CHANNELS (smx_gpu_class (gpu), call->dtype));
  SMX_TRY (smx_gpu_cut (gpu, call, segment_length (&scan), &scan.cuts));
  take_workspace (&scan);
  p->segments = scan.cuts.chunks;
  p->carry = smx_gpu_view (&scan.carry);
  p->boundaries = smx_gpu_offset (&scan.boundaries);
  p->checkpoints = smx_gpu_offset (&scan.checkpoints);
  /* Every slice passes the checks that the first does.  */
  int64_t end = call->measuring ? 1 : sizes->N;
  for (int64_t first = 0; first < end; first += STATES)
    {
      choose_slice (&scan, first);
      SMX_TRY (forward (&scan));
      if (call->grads)
        SMX_TRY (backward (&scan));
    }
  return SEQMIX_OK;
}
