/* What the planners share.  */

#ifndef SMX_GPU_PLANNING_H
#define SMX_GPU_PLANNING_H

#include "gpu/common/chunks.h"

SEQMIX_BEGIN_DECLS

#define SMX_DECLARE_PLANNER(name, NAME) smx_gpu_planner smx_gpu_##name;
SMX_OPERATORS (SMX_DECLARE_PLANNER)

/* Members of a struct smx_launch.  */
#define SMX_PARAMS(object) .params = &(object), .params_size = sizeof (object)

/* Initialisers of a struct smx_view1 and so on.  */
#define SMX_VIEW_WITH(tensor, ...)                                            \
  {                                                                           \
    smx_gpu_offset (&(tensor)), { __VA_ARGS__ }                               \
  }
#define SMX_VIEW1(t) SMX_VIEW_WITH (t, (t).strides[0])
#define SMX_VIEW2(t) SMX_VIEW_WITH (t, (t).strides[0], (t).strides[1])
#define SMX_VIEW3(t)                                                          \
  SMX_VIEW_WITH (t, (t).strides[0], (t).strides[1], (t).strides[2])
#define SMX_VIEW4(t)                                                          \
  SMX_VIEW_WITH (t, (t).strides[0], (t).strides[1], (t).strides[2],           \
                 (t).strides[3])
#define SMX_VIEW5(t)                                                          \
  SMX_VIEW_WITH (t, (t).strides[0], (t).strides[1], (t).strides[2],           \
                 (t).strides[3], (t).strides[4])

/* A dense tensor of the wide type from the scratch, with the sizes given.  */
#define SMX_TAKE_WIDE(call, ...)                                              \
  smx_gpu_take_wide (call, SMX_COUNT_OF (((int64_t[]){ __VA_ARGS__ })),       \
                     (int64_t[]){ __VA_ARGS__ })

/* Absent if it has no elements.  */
seqmix_tensor smx_gpu_take_wide (struct smx_call *call, int rank,
                                 const int64_t *shape);
/* The same, as [B,T,H,WIDTH].  */
seqmix_tensor smx_gpu_take_rows (struct smx_call *call, int64_t width);

/* *RESULT is TENSOR, of the call's type, or if that is absent, a zero with no
   strides.  It spares a kernel's loads a branch.  */
seqmix_status smx_gpu_or_zeros (struct smx_gpu *gpu, struct smx_call *call,
                                const seqmix_tensor *tensor,
                                seqmix_tensor *result);

/* Axis i of the result is axis ORDER[i] of TENSOR.  */
seqmix_tensor smx_gpu_permute (const seqmix_tensor *tensor, const int *order);

/* The variant, for a kernel that moves the rows of its first COUNT buffers
   through cl/common/vec4.h.  */
int smx_gpu_aligned_variant (const struct smx_launch *launch, int count);

/* The same for a step, whose first two buffers are its large state.  */
int smx_gpu_state_variant (const struct smx_launch *launch, int count);
/* And for one whose file also has SMX_ONE_TOKEN.  */
int smx_gpu_step_variant (const struct smx_gpu *gpu,
                          const struct smx_call *call,
                          const struct smx_launch *launch, int count);

/* The least power of two that reaches COUNT, but at most MOST, which is
   one.  */
int64_t smx_gpu_lanes (int64_t count, int64_t most);

/* The base-2 logarithm of COUNT, rounded up; 0 for none.  */
static inline int32_t
smx_gpu_bits (int64_t count)
{
  return count > 1 ? 64 - __builtin_clzll ((uint64_t)count - 1) : 0;
}

/* Launches at least ITEMS work-items, in the call's type.  LAUNCH needs no
   sizes.  */
seqmix_status smx_gpu_launch_items (struct smx_gpu *gpu,
                                    const struct smx_call *call,
                                    struct smx_launch *launch, int64_t items);

/* Takes FROM, dense and wide, as [outer, TERMS, INNER], and writes its sums
   over the middle axis to the elements of TO, in order.  TO has a rank of up
   to 4, and is ignored if absent.  */
seqmix_status smx_gpu_sum (struct smx_gpu *gpu, const struct smx_call *call,
                           const seqmix_tensor *to, const seqmix_tensor *from,
                           int64_t terms, int64_t inner);

SEQMIX_END_DECLS

#endif
