/* Plans the backend's move_rows.  */

#include "gpu/common/planning.h"

#include "cl/common/params.h"

_Static_assert(SMX_MOVE_SCATTER == SMX_SCATTER && SMX_MOVE_MASK == SMX_MASK
                   && SMX_MOVE_LAST == SMX_LAST && SEQMIX_SKIP == -1,
               "the kernel numbers them as the core does");

enum
{
  ELEMENTS_EACH = 4, /* of a work-item */
  MASKED_EACH = 64,  /* more, as most have nothing to do */
  MOST_GROUPS = 1 << 20
};

/* Makes the last axis as long as the strides allow, from axis FIRST on.  */
static void
merge_axes (struct smx_move_params *p, int first)
{
  for (int axis = 2; axis >= first; axis--)
    {
      int64_t length = p->shape[3];
      if (length == 1)
        {
          p->table.stride[3] = p->table.stride[axis];
          p->rows.stride[3] = p->rows.stride[axis];
        }
      else if (p->shape[axis] > 1
               && (p->table.stride[axis] != length * p->table.stride[3]
                   || p->rows.stride[axis] != length * p->rows.stride[3]))
        return;
      p->shape[3] *= p->shape[axis];
      p->shape[axis] = 1;
    }
}

static seqmix_status
clip_offsets (struct smx_gpu *gpu, const struct smx_move *move)
{
  struct smx_clip_params p = { .offsets = smx_gpu_view (&move->offsets),
                               .clipped = smx_gpu_view (&move->rows),
                               .indices = smx_gpu_view (&move->indices),
                               .sequences = smx_moved_sequences (move),
                               .tokens = move->slots,
                               .start = move->start,
                               .count = move->count };
  int64_t size = smx_gpu_group_size (gpu, SMX_MAX_GROUP_SIZE);
  struct smx_launch launch
      = { .kernel = "clip_offsets",
          .dtype = SEQMIX_F32,
          .groups = smx_ceil_div (p.sequences + 1, size),
          .group_size = size,
          .buffers = { &move->offsets, &move->rows, &move->indices },
          SMX_PARAMS (p) };
  return smx_gpu_launch (gpu, NULL, &launch);
}

seqmix_status
smx_gpu_move_rows (struct smx_device *device, const struct smx_move *move)
{
  struct smx_gpu *gpu = (struct smx_gpu *)device;
  if (move->kind == SMX_WINDOW)
    return clip_offsets (gpu, move);
  bool masks = move->kind == SMX_MASK;
  const seqmix_tensor *shaped = masks ? &move->rows : &move->table;
  struct smx_move_params p
      = { .table = smx_gpu_view (&move->table),
          .rows = smx_gpu_view (&move->rows),
          .indices = smx_gpu_view (&move->indices),
          .guard = smx_gpu_view (&move->guard),
          .offsets = smx_gpu_view (&move->offsets),
          .kind = move->kind,
          .slots = masks ? move->slots : move->table.shape[0] };
  for (int axis = 0; axis < 4; axis++)
    p.shape[axis] = axis < shaped->rank ? shaped->shape[axis] : 1;
  merge_axes (&p, masks && smx_present (&move->offsets) ? 2 : 1);

  int64_t size = smx_gpu_group_size (gpu, SMX_MAX_GROUP_SIZE);
  int64_t sequences = smx_moved_sequences (move);
  int64_t elements = masks ? smx_elements (shaped) / sequences
                           : p.shape[1] * p.shape[2] * p.shape[3];
  p.parts = smx_max (
      smx_min (elements / (size * (masks ? MASKED_EACH : ELEMENTS_EACH)),
               MOST_GROUPS / sequences),
      1);
  bool f64 = move->table.dtype == SEQMIX_F64 || move->rows.dtype == SEQMIX_F64;
  struct smx_launch launch
      = { .kernel = "move_chosen_rows",
          .dtype = f64 ? SEQMIX_F64 : SEQMIX_F32,
          .groups = sequences * p.parts,
          .group_size = size,
          .buffers = { &move->table, &move->rows, &move->indices, &move->guard,
                       &move->offsets },
          SMX_PARAMS (p) };
  return smx_gpu_launch (gpu, NULL, &launch);
}
