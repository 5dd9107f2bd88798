/* What the planners of the kernels on matrix units share.  */

#include <stdlib.h>

#include "gpu/common/mma.h"

/* The kernels take whole chunks and fragments, and their workspace has room
   for those.  Shorter sequences, or smaller heads, would waste most of both.
 */
enum
{
  LEAST_MEAN_LENGTH = 32,
  LEAST_SIZE = 16,
  /* Up to these, launches take the time, and the plain kernels have more.  */
  FEW_TOKENS = 1024,
  FEW_TOKEN_HEADS = 4096,
  /* What cl/mma/fragment.h can count in 32 bits, with room to spare.  */
  REACH = 1 << 29
};

bool
smx_gpu_mma_reaches (const seqmix_tensor *tensor, int row_axis, int64_t rows)
{
  if (!smx_present (tensor))
    return true;
  const int64_t overhang = SMX_MMA_STATE_COLUMNS;
  return llabs (tensor->strides[row_axis]) <= REACH / (rows + overhang)
         && llabs (tensor->strides[3])
                <= REACH / (tensor->shape[3] + overhang);
}

bool
smx_gpu_mma_scans (const struct smx_gpu *gpu, const struct smx_call *call,
                   int64_t rows, int64_t columns, bool fills)
{
  const struct smx_sizes *sizes = &call->sizes;
  int64_t tokens = smx_product (sizes->B, sizes->T);
  bool is_small = tokens <= FEW_TOKENS
                  && smx_product (tokens, sizes->H) <= FEW_TOKEN_HEADS;
  return (fills || is_small)
         && gpu->limits.mma_dtypes & SEQMIX_DTYPE_BIT (call->dtype)
         && tokens / LEAST_MEAN_LENGTH >= sizes->S && tokens <= REACH
         && smx_product (sizes->H, smx_max (rows, SMX_MMA_STATE_COLUMNS))
                <= REACH / (4 * SMX_MMA_CHUNK)
         && smx_min (rows, columns) >= LEAST_SIZE
         && columns <= SMX_MMA_STATE_COLUMNS && rows % 4 == 0
         && columns % 4 == 0;
}

seqmix_status
smx_gpu_mma_launch (struct smx_gpu *gpu, struct smx_call *call,
                    struct smx_launch *launch, int64_t groups)
{
  launch->dtype = call->dtype;
  launch->groups = groups;
  launch->group_size = (int64_t)SMX_MMA_ITEMS (gpu->limits.mma);
  call->path = "mma";
  return smx_gpu_launch (gpu, call, launch);
}
