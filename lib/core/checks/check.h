/* Argument checks.  Each refusal names the tensor.  */

#ifndef SMX_CHECK_H
#define SMX_CHECK_H

#include "core/context/context.h"

/* check_tensor.c */

seqmix_status smx_check_form (seqmix_context *context, const char *name,
                              int dtype, int rank, const int64_t *shape);

/* A tensor that is present: its fields, its alignment and its memory.  If it
   is WRITTEN, no two elements may coincide.  */
seqmix_status smx_check_tensor (seqmix_context *context, const char *name,
                                const seqmix_tensor *tensor, bool written);

seqmix_status smx_check_index_type (seqmix_context *context, const char *name,
                                    const seqmix_tensor *tensor);

/* The arguments of smx_copy, either of which may be null.  */
seqmix_status smx_check_copy (seqmix_context *context, const char *to_name,
                              const seqmix_tensor *to, const char *from_name,
                              const seqmix_tensor *from);

/* Packed sequences of BATCH by TOKENS rows.  Gives their number, which is
   BATCH if OFFSETS is absent.  Values in device memory are left to the
   kernels.  */
seqmix_status smx_check_offsets (seqmix_context *context,
                                 const seqmix_tensor *offsets, int64_t batch,
                                 int64_t tokens, int64_t *sequences);

/* Replaces checked *OFFSETS by a copy in BUFFER if they are in a GPU's memory,
   which waits for it.  Their values are then checked too.  */
seqmix_status smx_fetch_offsets (seqmix_context *context,
                                 seqmix_tensor *offsets, int64_t tokens,
                                 struct smx_host_buffer *buffer);

/* Of OFFSETS in host memory.  */
static inline int64_t
smx_offset_at (const seqmix_tensor *offsets, int64_t index)
{
  const void *values = smx_data (offsets);
  index *= offsets->strides[0];
  return offsets->dtype == SEQMIX_I32 ? ((const int32_t *)values)[index]
                                      : ((const int64_t *)values)[index];
}

struct smx_shape_text
{
  char text[SEQMIX_MAX_RANK * 22 + 3];
};

/* "[2,3]".  */
struct smx_shape_text smx_shape_text (int rank, const int64_t *shape);

/* overlap.c: true only where a shared byte is certain.  */

bool smx_overlap (const seqmix_tensor *a, const seqmix_tensor *b);
bool smx_overlaps_itself (const seqmix_tensor *tensor);

/* A checked TENSOR, or if its handle is a sub-buffer, the same view of the
   parent, in ROOM.  smx_overlap compares only views of one handle.  */
static inline const seqmix_tensor *
smx_in_root_buffer (const seqmix_context *context, const seqmix_tensor *tensor,
                    seqmix_tensor *room)
{
  const struct smx_backend *backend = context->device->backend;
  return backend->find_root && tensor->memory == (int)backend->memory
                 && smx_elements (tensor) > 0
                 && backend->find_root (tensor, room)
             ? room
             : tensor;
}

static inline bool
smx_views_overlap (const seqmix_context *context, const seqmix_tensor *a,
                   const seqmix_tensor *b)
{
  seqmix_tensor rooms[2];
  return smx_overlap (smx_in_root_buffer (context, a, &rooms[0]),
                      smx_in_root_buffer (context, b, &rooms[1]));
}

/* check_routes.c */

/* Which slots of its states a call uses.  */
struct smx_routes
{
  seqmix_tensor indices, snapshots; /* may be absent */
  int64_t slots;
  bool writes; /* any state */
};

/* The two tensors themselves, for a call of that size.  */
seqmix_status smx_check_routes (seqmix_context *context,
                                const struct smx_routes *routes, int64_t batch,
                                int64_t tokens, int64_t sequences);
/* Then those of their values that are in host memory.  */
seqmix_status smx_check_route_values (seqmix_context *context,
                                      const struct smx_routes *routes);

/* check_call.c */

/* A tensor of a call, or its gradient.  */
struct smx_operand
{
  seqmix_tensor *tensor;
  const struct smx_tensor_spec *spec;
  bool is_gradient, read, written;
};

struct smx_operands
{
  struct smx_operand items[2 * SMX_MAX_TENSORS];
  int count;
};

struct smx_operand_name
{
  char text[48];
};

struct smx_operand_name smx_operand_name (const struct smx_operand *operand);

/* Whether they are the two sides of one state, in the very same memory.  */
bool smx_in_place (const struct smx_operand *a, const struct smx_operand *b);

seqmix_status smx_check_attributes (seqmix_context *context,
                                    const struct smx_attribute_spec *specs,
                                    size_t count, const void *args);

/* Checks the ARGS and GRADS of CALL, sets its type and sizes, and lists the
   tensors that it uses, apart from the offsets and the ROUTES.  */
seqmix_status smx_check_call (seqmix_context *context, struct smx_call *call,
                              struct smx_operands *operands,
                              struct smx_routes *routes);

#endif
