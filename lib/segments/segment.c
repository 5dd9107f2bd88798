/* A segment's call, and copies of its states on the host.  */

#include "segments/segment.h"

/* The next segment waits for these, so each type has a loop of its own.  */

static inline void
add_multiple (void *to, double factor, const void *from, int64_t count,
              seqmix_dtype dtype)
{
  for (int64_t i = 0; i < count; i++)
    smx_store (to, dtype, i,
               smx_load (to, dtype, i) + factor * smx_load (from, dtype, i));
}

static inline double
dot (const void *a, const void *b, int64_t count, seqmix_dtype dtype)
{
  double sum = 0;
  for (int64_t i = 0; i < count; i++)
    sum += smx_load (a, dtype, i) * smx_load (b, dtype, i);
  return sum;
}

static void *
address_of (const seqmix_tensor *tensor, int64_t i)
{
  return (char *)smx_data (tensor) + i * smx_dtype_size (tensor->dtype);
}

void
smx_add_multiple (const seqmix_tensor *to, int64_t i, double factor,
                  const seqmix_tensor *from, int64_t j, int64_t count)
{
  if (to->dtype == SEQMIX_F32)
    add_multiple (address_of (to, i), factor, address_of (from, j), count,
                  SEQMIX_F32);
  else
    add_multiple (address_of (to, i), factor, address_of (from, j), count,
                  SEQMIX_F64);
}

double
smx_dot (const seqmix_tensor *a, int64_t i, const seqmix_tensor *b, int64_t j,
         int64_t count)
{
  return a->dtype == SEQMIX_F32
             ? dot (address_of (a, i), address_of (b, j), count, SEQMIX_F32)
             : dot (address_of (a, i), address_of (b, j), count, SEQMIX_F64);
}

static seqmix_status
check_kind (const struct smx_segment *segment, const struct smx_routes *routes)
{
  seqmix_context *context = segment->context;
  const seqmix_kdn_scan_args *kdn = (const void *)&segment->args;
  if (!smx_round_of (segment->op, 0))
    return SMX_REFUSE (context,
                       "it has no states, so each segment runs alone");
  if (smx_present (&routes->indices) || smx_present (&routes->snapshots))
    return SMX_REFUSE (context, "a segment takes neither state_indices nor "
                                "snapshot_indices");
  if (segment->op->id == SMX_KDN_SCAN && !kdn->zero_is_new
      && !smx_present (&kdn->variance_in))
    return SMX_REFUSE (context, "a segment needs variance_in or zero_is_new");
  if (smx_capturing (context))
    return smx_fail (context, SEQMIX_ERROR_UNSUPPORTED,
                     "a graph cannot capture a segment, whose states go "
                     "through the host");
  return SEQMIX_OK;
}

seqmix_status
smx_open_segment (seqmix_context *context, const struct smx_operator *op,
                  const void *args, const void *grads, bool for_layer,
                  struct smx_segment *segment)
{
  struct smx_operands operands;
  struct smx_routes routes;
  struct smx_call call = { .op = op,
                           .args = &segment->args,
                           .grads = grads ? &segment->grads : NULL,
                           .for_layer = for_layer };
  segment->context = context;
  segment->op = op;
  segment->backward = grads != NULL;
  SMX_TRY (smx_import_args (context, op, "args", &segment->args, args));
  smx_default_args (op, &segment->grads);
  if (grads)
    SMX_TRY (smx_import_args (context, op, "grads", &segment->grads, grads));
  SMX_TRY (smx_check_call (context, &call, &operands, &routes));
  segment->dtype = call.dtype;
  segment->sizes = call.sizes;
  return check_kind (segment, &routes);
}

seqmix_tensor *
smx_offsets_of (const struct smx_segment *segment)
{
  const struct smx_tensor_spec *spec = segment->op->tensors;
  while (spec->role != SMX_OFFSETS)
    spec++;
  return smx_tensor_in (&segment->args, spec);
}

seqmix_status
smx_check_segment_offsets (seqmix_context *context,
                           const seqmix_tensor *offsets)
{
  if (smx_present (offsets)
      && (offsets->memory != SEQMIX_HOST || offsets->shape[0] < 2))
    return SMX_REFUSE (context, "a segment's offsets must be in host memory, "
                                "and have at least one sequence");
  return SEQMIX_OK;
}

void
smx_narrow_segment (struct smx_segment *segment, int64_t start, int64_t count)
{
  const struct smx_operator *op = segment->op;
  segment->sizes.T = count;
  for (size_t i = 0; i < 2 * op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i / 2];
      seqmix_tensor *tensor
          = smx_tensor_in (i % 2 ? &segment->grads : &segment->args, spec);
      if (smx_is_per_token (spec) && smx_present (tensor))
        *tensor = smx_slice (*tensor, 1, start, count);
    }
}

static const struct smx_tensor_spec *
state_row (const struct smx_operator *op, int index, enum smx_role role)
{
  const struct smx_tensor_spec *spec = op->tensors;
  while (spec->role != role || index-- > 0)
    spec++;
  return spec;
}

seqmix_tensor *
smx_state_of (const struct smx_operator *op, const void *args, int index,
              enum smx_role role)
{
  return smx_tensor_in (args, state_row (op, index, role));
}

/* State INDEX, without memory.  */
static seqmix_tensor
shape_of (const struct smx_segment *segment, int index)
{
  struct smx_sizes sizes = segment->sizes;
  int rank;
  int64_t shape[SEQMIX_MAX_RANK] = { 0 };
  const char *letters = smx_shape_form (
      state_row (segment->op, index, SMX_STATE_IN), 0, &rank);
  for (int axis = 0; axis < rank; axis++)
    shape[axis] = *smx_size_of (&sizes, letters[axis]);
  return smx_dense (NULL, SEQMIX_HOST, smx_wide_dtype (segment->dtype), rank,
                    shape);
}

int64_t
smx_round_elements (const struct smx_segment *segment,
                    const struct smx_round *round)
{
  int64_t count = 0;
  for (int i = 0; i < round->count; i++)
    {
      seqmix_tensor state = shape_of (segment, round->first + i);
      count += smx_min (smx_elements (&state), SMX_TOO_MUCH / SMX_MOST_STATES);
    }
  return count;
}

struct smx_host_states
smx_states_at (const struct smx_segment *segment,
               const struct smx_round *round, const seqmix_tensor *array,
               int64_t start)
{
  struct smx_host_states states
      = { .all
          = smx_run_of (array, start, smx_round_elements (segment, round)) };
  int64_t offset = states.all.offset;
  for (int i = 0; i < round->count; i++)
    {
      states.of[i] = shape_of (segment, round->first + i);
      states.of[i].handle = array->handle;
      states.of[i].offset = offset;
      offset += smx_bytes (&states.of[i]);
    }
  return states;
}

seqmix_status
smx_take_host_states (const struct smx_segment *segment,
                      const struct smx_round *round,
                      struct smx_host_buffer *buffer,
                      struct smx_host_states *sets, int count)
{
  int64_t each = smx_round_elements (segment, round);
  seqmix_tensor array
      = smx_dense (NULL, SEQMIX_HOST, smx_wide_dtype (segment->dtype), 1,
                   (int64_t[]){ smx_max (count * each, 1) });
  SMX_TRY (smx_host_reserve (segment->context, buffer, smx_bytes (&array)));
  array.handle = memset (buffer->data, 0, (size_t)smx_bytes (&array));
  for (int i = 0; i < count; i++)
    sets[i] = smx_states_at (segment, round, &array, i * each);
  return SEQMIX_OK;
}

void
smx_bind_states (const struct smx_segment *segment,
                 const struct smx_round *round, void *args, enum smx_role role,
                 const struct smx_host_states *states)
{
  for (int i = 0; i < round->count; i++)
    *smx_state_of (segment->op, args, round->first + i, role)
        = states ? states->of[i] : (seqmix_tensor){ 0 };
}

seqmix_status
smx_read_states (const struct smx_segment *segment,
                 const struct smx_round *round, const void *args,
                 enum smx_role role, const struct smx_host_states *states)
{
  for (int i = 0; i < round->count; i++)
    SMX_TRY (
        smx_copy (segment->context, &states->of[i],
                  smx_state_of (segment->op, args, round->first + i, role)));
  return SEQMIX_OK;
}

seqmix_status
smx_write_states (const struct smx_segment *segment,
                  const struct smx_round *round, const void *args,
                  enum smx_role role, const struct smx_host_states *states)
{
  for (int i = 0; i < round->count; i++)
    {
      const seqmix_tensor *to
          = smx_state_of (segment->op, args, round->first + i, role);
      if (smx_present (to))
        SMX_TRY (smx_copy (segment->context, to, &states->of[i]));
    }
  return SEQMIX_OK;
}
