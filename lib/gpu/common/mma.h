/* What the planners of the kernels on matrix units share.  */

#ifndef SMX_GPU_MMA_H
#define SMX_GPU_MMA_H

#include "gpu/common/planning.h"

#include "cl/mma/params.h"

SEQMIX_BEGIN_DECLS

/* Whether the call's scan suits them.  Its state has ROWS and COLUMNS, and a
   subgroup holds all of the latter.  They take as long over a smaller one, so
   a large call must say that it FILLS them enough to gain.  */
bool smx_gpu_mma_scans (const struct smx_gpu *gpu, const struct smx_call *call,
                        int64_t rows, int64_t columns, bool fills);

/* Whether they can address ROWS along ROW_AXIS of TENSOR, and all of its
   fourth axis, from the first of those.  True if it is absent.  */
bool smx_gpu_mma_reaches (const seqmix_tensor *tensor, int row_axis,
                          int64_t rows);

/* Launches GROUPS work-groups, and sets the call's path.  LAUNCH needs no
   sizes.  */
seqmix_status smx_gpu_mma_launch (struct smx_gpu *gpu, struct smx_call *call,
                                  struct smx_launch *launch, int64_t groups);

/* gemm.c: for 16-bit types.  */
smx_gpu_planner smx_gpu_mma_gemm;

SEQMIX_END_DECLS

#endif
