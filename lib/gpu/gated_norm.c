/* gated_norm: a team of work-items for each group of a token.  */

#include "gpu/planning.h"

#include "cl/gated_norm.h"

enum
{
  /* A team spans a cache line if it can, and then grows once its work-items
     have this many fours of channels each.  */
  LEAST_LANES = 16,
  LANE_QUADS = 4,
  /* Backward, enough work-items to fill a large GPU.  More would only add to
     the terms that must be summed.  */
  BACKWARD_ITEMS = 1 << 18
};

static const seqmix_tensor *
gates_of (const seqmix_gated_norm_args *args)
{
  return smx_present (&args->z) ? &args->z : &args->x;
}

/* Runs a team for each group of COUNT tokens or blocks.  */
static seqmix_status
launch_teams (struct smx_gpu *gpu, const struct smx_call *call,
              struct smx_launch *launch, int buffers, int64_t count)
{
  const struct smx_gated_norm_params *p = launch->params;
  launch->dtype = call->dtype;
  launch->variant
      = p->width % 4 == 0 ? smx_gpu_quad_variant (launch, buffers) : 0;
  launch->group_size = smx_gpu_group_size (gpu, SMX_MAX_GROUP_SIZE);
  launch->groups
      = smx_ceil_div (count * p->groups, launch->group_size / p->lanes);
  return smx_gpu_launch (gpu, call, launch);
}

static seqmix_status
backward (struct smx_gpu *gpu, struct smx_call *call,
          struct smx_gated_norm_params *p)
{
  const seqmix_gated_norm_args *args = call->args, *grads = call->grads;
  int64_t C = call->sizes.C, K = call->sizes.K;
  p->block_tokens = smx_ceil_div (
      smx_product (p->tokens * p->groups, p->lanes), BACKWARD_ITEMS);
  int64_t blocks = smx_ceil_div (p->tokens, p->block_tokens);
  seqmix_tensor terms = { 0 };
  if (smx_present (&grads->weight))
    terms = SMX_TAKE_WIDE (call, blocks, C);
  seqmix_tensor dy;
  SMX_TRY (smx_gpu_or_zeros (gpu, call, &grads->y, &dy));
  p->y = smx_gpu_view (&dy);
  p->x_grad = smx_gpu_view (&grads->x);
  p->z_grad = smx_gpu_view (&grads->z);
  p->weight_terms = smx_gpu_view (&terms);
  struct smx_launch launch
      = { .kernel = "gated_norm_grads",
          .buffers = { &args->x, gates_of (args), &args->weight, &dy,
                       &grads->x, &grads->z, &terms },
          SMX_PARAMS (*p) };
  SMX_TRY (launch_teams (gpu, call, &launch, 7, blocks));
  return smx_gpu_sum (gpu, call, &grads->weight, &terms, blocks * (C / K), K);
}

seqmix_status
smx_gpu_gated_norm (struct smx_gpu *gpu, struct smx_call *call)
{
  const seqmix_gated_norm_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  int64_t width = sizes->C / sizes->G, quads = smx_ceil_div (width, 4);
  struct smx_gated_norm_params p
      = { .x = smx_gpu_view (&args->x),
          .z = smx_gpu_view (gates_of (args)),
          .y = smx_gpu_view (&args->y),
          .weight = smx_gpu_view (&args->weight),
          .T = sizes->T,
          .tokens = sizes->B * sizes->T,
          .groups = sizes->G,
          .width = width,
          .weight_step = sizes->K == sizes->C ? width : 0,
          .gated = smx_present (&args->z),
          .gate_first = args->gate_first,
          .silu = args->activation == SEQMIX_ACTIVATION_SILU,
          .eps = smx_gpu_real (call->dtype, args->eps),
          .lanes = smx_gpu_lanes (
              smx_max (smx_min (quads, LEAST_LANES), quads / LANE_QUADS),
              smx_gpu_group_size (gpu, SMX_MAX_GROUP_SIZE)) };
  call->path = "rows";
  if (call->grads)
    return backward (gpu, call, &p);
  struct smx_launch launch
      = { .kernel = "gated_norm_outputs",
          .buffers = { &args->x, gates_of (args), &args->weight, &args->y },
          SMX_PARAMS (p) };
  return launch_teams (gpu, call, &launch, 4, p.tokens);
}
