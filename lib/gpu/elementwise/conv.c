/* conv: a narrow filter slides through registers, and a wide one reads its
   inputs again.  */

#include "gpu/common/planning.h"

#include "cl/elementwise/params.h"

enum
{
  LEAST_CHUNK = 32,
  MOST_CHUNK = 1 << 20,
  /* Backward, the work-items whose registers fill a large GPU.  More would
     only add to the terms that must be summed.  */
  NARROW_ITEMS = 3 << 14,
  WIDE_ITEMS = 1 << 18
};

struct conv
{
  struct smx_gpu *gpu;
  struct smx_call *call;
  const seqmix_conv_args *args;
  struct smx_gpu_cuts cuts;
  struct smx_conv_params p;
  seqmix_tensor dy;
};

/* Runs a work-item for every four channels of COUNT rows, chunks or blocks.
   The first PER_TOKEN buffers are [B,T,C].  */
static seqmix_status
launch_vec4s (const struct conv *conv, struct smx_launch *launch,
              int per_token, int64_t count)
{
  launch->variant
      = conv->p.C % 4 == 0 ? smx_gpu_aligned_variant (launch, per_token) : 0;
  launch->params = &conv->p;
  launch->params_size = sizeof conv->p;
  return smx_gpu_launch_items (
      conv->gpu, conv->call, launch,
      smx_product (count, smx_ceil_div (conv->p.C, 4)));
}

static seqmix_status
step (const struct conv *conv)
{
  const seqmix_conv_args *args = conv->args;
  bool is_wide = conv->p.W > SMX_CONV_WINDOW;
  struct smx_launch launch
      = { .kernel = is_wide ? "conv_wide_step" : "conv_step",
          .buffers
          = { &args->x, &args->y, &args->weight, &args->bias,
              &args->history_in, &args->history_out, &conv->call->indices,
              is_wide ? NULL : &conv->call->snapshots },
          SMX_PARAMS (conv->p) };
  return smx_gpu_launch_items (conv->gpu, conv->call, &launch,
                               conv->call->sizes.B * conv->p.C);
}

static seqmix_status
forward (const struct conv *conv)
{
  const seqmix_conv_args *args = conv->args;
  const struct smx_conv_params *p = &conv->p;
  struct smx_launch filter
      = { .kernel = p->W <= SMX_CONV_WINDOW ? "conv_narrow" : "conv_wide",
          .buffers = { &args->x, &args->y, &args->weight, &args->bias,
                       &args->history_in, &conv->cuts.table } };
  SMX_TRY (launch_vec4s (conv, &filter, 2, p->chunks.count));
  if (!smx_present (&args->history_out))
    return SEQMIX_OK;
  struct smx_launch history
      = { .kernel = "conv_history",
          .buffers = { &args->x, &args->history_in, &args->history_out,
                       &conv->cuts.table } };
  return launch_vec4s (conv, &history, 1, p->chunks.sequences * (p->W - 1));
}

static seqmix_status
narrow_backward (const struct conv *conv, const seqmix_tensor *weight_terms,
                 const seqmix_tensor *bias_terms)
{
  const seqmix_conv_args *args = conv->args, *grads = conv->call->grads;
  const struct smx_conv_params *p = &conv->p;
  struct smx_launch walk
      = { .kernel = "conv_narrow_grads",
          .buffers = { &args->x, &conv->dy, &grads->x, &args->weight,
                       &args->bias, &args->history_in, weight_terms,
                       bias_terms, &conv->cuts.table } };
  SMX_TRY (launch_vec4s (conv, &walk, 3, p->blocks));
  if (!smx_present (&grads->history_in) && !smx_present (&grads->history_out))
    return SEQMIX_OK;
  struct smx_launch ends
      = { .kernel = "conv_narrow_ends",
          .buffers = { &args->x, &conv->dy, &grads->x, &args->weight,
                       &args->bias, &args->history_in, &grads->history_out,
                       &grads->history_in, &conv->cuts.table } };
  return launch_vec4s (conv, &ends, 3, p->chunks.sequences * 2 * (p->W - 1));
}

static seqmix_status
wide_backward (struct conv *conv, const seqmix_tensor *weight_terms,
               const seqmix_tensor *bias_terms)
{
  const seqmix_conv_args *args = conv->args, *grads = conv->call->grads;
  seqmix_tensor slopes = smx_gpu_take_wide (conv->call, 3, args->x.shape);
  conv->p.slopes = smx_gpu_view (&slopes);
  struct smx_launch first
      = { .kernel = "conv_wide_slopes",
          .buffers = { &args->x, &conv->dy, &args->weight, &args->bias,
                       &args->history_in, &slopes, weight_terms, bias_terms,
                       &conv->cuts.table } };
  SMX_TRY (launch_vec4s (conv, &first, 2, conv->p.blocks));
  struct smx_launch second
      = { .kernel = "conv_wide_grads",
          .buffers = { &grads->x, &args->weight, &slopes, &grads->history_out,
                       &grads->history_in, &conv->cuts.table } };
  return launch_vec4s (conv, &second, 1, conv->p.chunks.count);
}

static int64_t
most_blocks (const struct smx_call *call)
{
  int64_t items = call->sizes.W <= SMX_CONV_WINDOW ? NARROW_ITEMS : WIDE_ITEMS;
  return smx_max (items / smx_ceil_div (call->sizes.C, 4), 1);
}

/* A narrow backward goes over the start of a chunk twice, so a block has just
   one if it can.  Each sequence may end with a short one.  */
static int64_t
chunk_length (const struct smx_call *call)
{
  const struct smx_sizes *sizes = &call->sizes;
  if (!call->grads || sizes->W > SMX_CONV_WINDOW)
    return LEAST_CHUNK;
  int64_t blocks = most_blocks (call);
  int64_t full = smx_max (blocks - sizes->S + 1, smx_ceil_div (blocks, 2));
  int64_t length = smx_ceil_div (sizes->B * sizes->T, full);
  return smx_min (smx_max (length, LEAST_CHUNK), MOST_CHUNK);
}

static seqmix_status
backward (struct conv *conv)
{
  struct smx_call *call = conv->call;
  const seqmix_conv_args *grads = call->grads;
  struct smx_conv_params *p = &conv->p;
  p->blocks = smx_ceil_div (
      p->chunks.count, smx_ceil_div (p->chunks.count, most_blocks (call)));
  seqmix_tensor weight_terms = SMX_TAKE_WIDE (call, p->blocks, p->W, p->C);
  seqmix_tensor bias_terms = SMX_TAKE_WIDE (call, p->blocks, p->C);
  SMX_TRY (smx_gpu_or_zeros (conv->gpu, call, &grads->y, &conv->dy));
  p->y = smx_gpu_view (&conv->dy);
  p->x_grad = smx_gpu_view (&grads->x);
  p->history_grad = smx_gpu_view (&grads->history_in);
  p->weight_terms = smx_gpu_view (&weight_terms);
  p->bias_terms = smx_gpu_view (&bias_terms);
  SMX_TRY (p->W <= SMX_CONV_WINDOW
               ? narrow_backward (conv, &weight_terms, &bias_terms)
               : wide_backward (conv, &weight_terms, &bias_terms));

  seqmix_tensor by_tap = smx_gpu_permute (&grads->weight, (int[]){ 1, 0 });
  SMX_TRY (smx_gpu_sum (conv->gpu, call, &by_tap, &weight_terms, p->blocks,
                        p->W * p->C));
  return smx_gpu_sum (conv->gpu, call, &grads->bias, &bias_terms, p->blocks,
                      p->C);
}

seqmix_status
smx_gpu_conv (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_conv_args *args = call->args;
  const seqmix_conv_args *outputs = call->grads ? call->grads : args;
  struct conv conv = { .gpu = gpu, .call = call, .args = args };
  SMX_TRY (smx_gpu_cut (gpu, call, chunk_length (call), &conv.cuts));
  conv.p = (struct smx_conv_params){
    .chunks = conv.cuts.chunks,
    .x = smx_gpu_view (&args->x),
    .y = smx_gpu_view (&args->y),
    .weight = smx_gpu_view (&args->weight),
    .bias = smx_gpu_view (&args->bias),
    .history_in = smx_gpu_view (&args->history_in),
    .history_out = smx_gpu_view (&outputs->history_out),
    .slots = smx_gpu_slots (call),
    .C = call->sizes.C,
    .W = call->sizes.W,
    .silu = args->activation == SEQMIX_ACTIVATION_SILU
  };
  call->path = call->step ? "step" : "chunked";
  if (call->step)
    return step (&conv);
  return call->grads ? backward (&conv) : forward (&conv);
}
