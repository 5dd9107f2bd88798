/* Launches the kernels that read offsets in device memory.  */

#include "gpu/common/offsets.h"

#include "cl/common/params.h"
#include "gpu/common/planning.h"

_Static_assert(SMX_SPOILED_RANK == SEQMIX_MAX_RANK,
               "any result can be spoiled");

static struct smx_offsets_params
describe_offsets (const struct smx_call *call)
{
  const seqmix_tensor *offsets = &call->device_offsets;
  return (struct smx_offsets_params){ .dtype = offsets->dtype,
                                      .offset = smx_gpu_offset (offsets),
                                      .stride = offsets->strides[0],
                                      .sequences = call->sizes.S,
                                      .tokens = call->sizes.T };
}

static seqmix_status
launch_groups (struct smx_gpu *gpu, const struct smx_call *call,
               struct smx_launch *launch, int64_t groups)
{
  launch->dtype = SEQMIX_F32;
  launch->groups = groups;
  launch->group_size = smx_gpu_group_size (gpu, SMX_MAX_GROUP_SIZE);
  return smx_gpu_launch (gpu, call, launch);
}

seqmix_status
smx_gpu_tabulate_chunks (struct smx_gpu *gpu, const struct smx_call *call,
                         const struct smx_gpu_cuts *cuts)
{
  struct smx_chunk_table_params p
      = { .offsets = describe_offsets (call),
          .table = cuts->chunks.table_offset,
          .count = cuts->chunks.count,
          .length = cuts->chunks.length >> cuts->row_bits,
          .row_bits = cuts->row_bits };
  struct smx_launch launch
      = { .kernel = "offsets_chunks",
          .buffers = { &call->device_offsets, &cuts->table },
          SMX_PARAMS (p) };
  return launch_groups (gpu, call, &launch, 1);
}

seqmix_status
smx_gpu_tabulate_timeline (struct smx_gpu *gpu, const struct smx_call *call,
                           int64_t chunk_length, int64_t segment_length,
                           const seqmix_tensor *table)
{
  struct smx_timeline_params p = { .offsets = describe_offsets (call),
                                   .table = smx_gpu_offset (table),
                                   .chunk_length = chunk_length,
                                   .segment_length = segment_length };
  struct smx_launch launch = { .kernel = "offsets_timeline",
                               .buffers = { &call->device_offsets, table },
                               SMX_PARAMS (p) };
  return launch_groups (gpu, call, &launch, 1);
}

static struct smx_spoiled
describe_result (const seqmix_tensor *tensor)
{
  struct smx_spoiled spoiled = { .halves = smx_dtype_size (tensor->dtype) / 2,
                                 .offset = smx_gpu_offset (tensor),
                                 .count = smx_elements (tensor) };
  for (int axis = 0; axis < SMX_SPOILED_RANK; axis++)
    {
      spoiled.shape[axis] = axis < tensor->rank ? tensor->shape[axis] : 1;
      spoiled.stride[axis] = tensor->strides[axis];
    }
  return spoiled;
}

/* The first SMX_SPOILED_TENSORS of the COUNT RESULTS.  The grid is small, for
   it nearly always has nothing to do.  */
static seqmix_status
spoil (struct smx_gpu *gpu, const struct smx_call *call,
       const seqmix_tensor *const *results, int count)
{
  static const seqmix_tensor absent;
  struct smx_spoil_params p = { .offsets = describe_offsets (call) };
  struct smx_launch launch = { .kernel = "offsets_spoil",
                               .buffers = { &call->device_offsets },
                               SMX_PARAMS (p) };
  for (int i = 0; i < SMX_SPOILED_TENSORS; i++)
    {
      launch.buffers[1 + i] = i < count ? results[i] : &absent;
      if (i < count)
        p.tensors[i] = describe_result (results[i]);
    }
  return launch_groups (gpu, call, &launch, gpu->limits.compute_units);
}

seqmix_status
smx_gpu_spoil_results (struct smx_gpu *gpu, const struct smx_call *call)
{
  if (!smx_present (&call->device_offsets))
    return SEQMIX_OK;
  const seqmix_tensor *results[SMX_MAX_TENSORS];
  int count = 0;
  for (size_t i = 0; i < call->op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &call->op->tensors[i];
      const seqmix_tensor *tensor
          = smx_tensor_in (call->grads ? call->grads : call->args, spec);
      if (smx_is_output (spec) == !call->grads && smx_present (tensor))
        results[count++] = tensor;
    }
  for (int first = 0; first < count; first += SMX_SPOILED_TENSORS)
    SMX_TRY (spoil (gpu, call, results + first, count - first));
  return SEQMIX_OK;
}
