/* Checks state_indices and snapshot_indices, of an operator or a module.  */

#include <inttypes.h>
#include <stdio.h>

#include "core/checks/check.h"

static seqmix_status
check_indices (seqmix_context *context, const char *name,
               const seqmix_tensor *indices, const char *letters, int rank,
               const int64_t *shape)
{
  seqmix_tensor wanted = smx_dense (NULL, 0, SEQMIX_I64, rank, shape);
  SMX_TRY (smx_check_tensor (context, name, indices, false));
  SMX_TRY (smx_check_index_type (context, name, indices));
  if (!smx_same_shape (indices, &wanted))
    return SMX_REFUSE (context, "%s has shape %s, but must be %s, which is %s",
                       name,
                       smx_shape_text (indices->rank, indices->shape).text,
                       letters, smx_shape_text (rank, shape).text);
  return SEQMIX_OK;
}

seqmix_status
smx_check_routes (seqmix_context *context, const struct smx_routes *routes,
                  int64_t batch, int64_t tokens, int64_t sequences)
{
  bool has_indices = smx_present (&routes->indices);
  if (has_indices)
    SMX_TRY (check_indices (context, "state_indices", &routes->indices, "[S]",
                            1, &sequences));
  if (!smx_present (&routes->snapshots))
    return SEQMIX_OK;
  if (!has_indices || !routes->writes)
    return SMX_REFUSE (context, "snapshot_indices needs %s",
                       has_indices ? "a state to write" : "state_indices");
  return check_indices (context, "snapshot_indices", &routes->snapshots,
                        "[B,T]", 2, (int64_t[]){ batch, tokens });
}

struct visit
{
  seqmix_context *context;
  int64_t slots;
  char *taken; /* a flag for each slot; null if they may repeat */
  bool marking;
};

static seqmix_status
refuse_index (const struct visit *visit, const seqmix_tensor *given, int64_t b,
              int64_t t, int64_t slot, bool repeats)
{
  char name[80];
  if (given->rank == 1)
    snprintf (name, sizeof name, "state_indices[%" PRId64 "]", t);
  else
    snprintf (name, sizeof name, "snapshot_indices[%" PRId64 ",%" PRId64 "]",
              b, t);
  if (repeats)
    return SMX_REFUSE (visit->context,
                       "%s is %" PRId64 ", a slot that is written twice", name,
                       slot);
  return SMX_REFUSE (visit->context,
                     "%s is %" PRId64 ", but the states have %" PRId64
                     " slots, counting from 0",
                     name, slot, visit->slots);
}

/* Checks the range of GIVEN, and clears its slots' flags; or marks them.  */
static seqmix_status
visit_indices (const struct visit *visit, const seqmix_tensor *given)
{
  if (given->memory != SEQMIX_HOST || smx_elements (given) == 0)
    return SEQMIX_OK;
  seqmix_tensor matrix = smx_as_index_matrix (*given);
  /* Two of a broadcast axis show all that there is, and it may be huge.  */
  for (int axis = 0; axis < 2; axis++)
    if (matrix.strides[axis] == 0)
      matrix.shape[axis] = smx_min (matrix.shape[axis], 2);
  for (int64_t b = 0; b < matrix.shape[0]; b++)
    for (int64_t t = 0; t < matrix.shape[1]; t++)
      {
        int64_t slot = smx_index_at (&matrix, b, t);
        if (slot == SEQMIX_SKIP)
          continue;
        if (slot < 0 || slot >= visit->slots
            || (visit->marking && visit->taken[slot]))
          return refuse_index (visit, given, b, t, slot, visit->marking);
        if (visit->taken)
          visit->taken[slot] = (char)visit->marking;
      }
  return SEQMIX_OK;
}

seqmix_status
smx_check_route_values (seqmix_context *context,
                        const struct smx_routes *routes)
{
  struct visit visit = { context, routes->slots, NULL, false };
  if (routes->writes
      && (routes->indices.memory == SEQMIX_HOST
          || routes->snapshots.memory == SEQMIX_HOST))
    {
      SMX_TRY (smx_host_reserve (context, &context->chosen, routes->slots));
      visit.taken = context->chosen.data;
    }
  SMX_TRY (visit_indices (&visit, &routes->indices));
  SMX_TRY (visit_indices (&visit, &routes->snapshots));
  if (!visit.taken)
    return SEQMIX_OK;
  visit.marking = true;
  SMX_TRY (visit_indices (&visit, &routes->indices));
  return visit_indices (&visit, &routes->snapshots);
}
