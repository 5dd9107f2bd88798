/* gemv: a work-group is as wide as the weight's rows, or as an equal part of
   them.  */

#include "gpu/common/planning.h"

#include "cl/common/params.h"

static int64_t
group_size (const struct smx_gpu *gpu, const struct smx_call *call)
{
  int64_t vectors = smx_ceil_div (call->sizes.K, SMX_GEMV_VECTOR);
  int64_t rounds = smx_ceil_div (
      vectors, smx_gpu_group_size (gpu, SMX_GEMV_THREADS (call->dtype)));
  return smx_max (
      smx_round_up (smx_ceil_div (vectors, rounds), SMX_GEMV_GRAIN),
      (int64_t)SMX_GEMV_ROWS * SMX_GEMV_TOKENS);
}

static bool
moves_in_vectors (const seqmix_tensor *tensor)
{
  return smx_gpu_rows_aligned (
      tensor, smx_is_16_bit (tensor->dtype) ? SMX_GEMV_VECTOR : 4);
}

seqmix_status
smx_gpu_gemv (struct smx_gpu *gpu, struct smx_call *call)
{
  const smx_gemv_args *args = call->args;
  const struct smx_sizes *sizes = &call->sizes;
  struct smx_gemv_params p
      = { .weight = smx_gpu_view (&args->weight),
          .bias = smx_gpu_view (&args->bias),
          .x = smx_gpu_view (&args->x),
          .z = smx_gpu_view (&args->z),
          .norm_weight = smx_gpu_view (&args->norm_weight),
          .y = smx_gpu_view (&args->y),
          .tail = smx_gpu_view (&args->tail),
          .M = sizes->M,
          .N = sizes->N,
          .V = sizes->V,
          .K = sizes->K,
          .token_blocks = smx_ceil_div (sizes->M, SMX_GEMV_TOKENS),
          .accumulate = args->accumulate,
          .gate_first = args->gate_first,
          .weight_is_settled = args->weight_is_settled,
          .eps = smx_gpu_real (call->dtype, args->eps),
          .inverse_width = smx_gpu_real (call->dtype, 1 / (double)sizes->K) };
  struct smx_launch launch
      = { .kernel = "gemv",
          .dtype = call->dtype,
          .variant = p.K % SMX_GEMV_VECTOR == 0,
          .groups
          = smx_product (smx_ceil_div (p.V, SMX_GEMV_ROWS), p.token_blocks),
          .group_size = group_size (gpu, call),
          .buffers = { &args->weight, &args->x, &args->z, &args->norm_weight,
                       &args->bias, &args->y, &args->tail },
          SMX_PARAMS (p) };
  for (int i = 0; i < 4; i++)
    launch.variant &= moves_in_vectors (launch.buffers[i]);
  return smx_gpu_launch (gpu, call, &launch);
}
