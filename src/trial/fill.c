/* The values in a trial's tensors, and the canaries round them.  */

#include <stdlib.h>

#include "internal.h"

enum
{
  /* A large tensor repeats after this many elements.  It is prime, so that no
     two rows or heads nearby are alike.  */
  PERIOD = 262139
};

const uint64_t trial_canary_bits = 0xfffdb6db6db6db6d;

seqmix_status
trial_spread (seqmix_context *context, const seqmix_tensor *to,
              const void *value)
{
  seqmix_tensor from
      = seqmix_host_tensor (value, SEQMIX_F64, to->rank, to->shape);
  memset (from.strides, 0, sizeof from.strides);
  return seqmix_copy (context, to, &from);
}

static bool
write_values (struct trial *trial, struct trial_slot slot, seqmix_tensor to)
{
  trial_draw *draw = NULL;
  const struct trial_recipe *recipe = trial_recipe_of (trial->problem.op);
  for (const struct trial_values *row = recipe->values; row->field; row++)
    if (strcmp (row->field, slot.spec->field) == 0)
      draw = row->draw;
  for (int axis = 0; axis < to.rank; axis++)
    if (to.strides[axis] == 0)
      to.shape[axis] = smx_min (to.shape[axis], 1);
  int64_t count = smx_elements (&to);
  void *values = malloc ((size_t)smx_bytes (&to) + 1);
  if (!values)
    return trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
  struct trial_random random = trial_stream (trial, slot, TRIAL_FOR_VALUES);
  for (int64_t i = 0; i < count; i++)
    smx_store (values, to.dtype, i,
               draw ? draw (&random, &trial->problem)
                    : trial_normal (&random));
  seqmix_tensor from
      = seqmix_host_tensor (values, to.dtype, to.rank, to.shape);
  seqmix_status status = seqmix_copy (trial->context, &to, &from);
  free (values);
  return trial_succeeds (trial, trial->context, status);
}

static seqmix_tensor
first_period (const seqmix_tensor *dense)
{
  seqmix_tensor flat = *dense;
  flat.rank = 1;
  flat.shape[0] = smx_min (smx_elements (dense), PERIOD);
  flat.strides[0] = 1;
  return flat;
}

/* By doubling, on the device.  */
static bool
extend_period (struct trial *trial, const seqmix_tensor *dense)
{
  seqmix_tensor from = first_period (dense);
  int64_t length = smx_elements (dense);
  for (int64_t done = PERIOD; done < length; done *= 2)
    {
      from.shape[0] = smx_min (done, length - done);
      seqmix_tensor to = smx_slice (from, 0, done, from.shape[0]);
      if (!trial_succeeds (trial, trial->context,
                           seqmix_copy (trial->context, &to, &from)))
        return false;
    }
  return true;
}

bool
trial_repeat (struct trial *trial, const seqmix_tensor *to, const void *value)
{
  bool large = trial->problem.large;
  seqmix_tensor start = large ? first_period (to) : *to;
  return trial_succeeds (trial, trial->context,
                         trial_spread (trial->context, &start, value))
         && (!large || extend_period (trial, to));
}

static bool
fill_large_slot (struct trial *trial, struct trial_slot slot)
{
  const seqmix_tensor *buffer = &trial->buffers[slot.is_gradient][slot.row];
  const seqmix_tensor *view = TRIAL_TENSOR (trial, slot);
  bool projected = trial->problem.tensors[slot.row].projected;
  if (!smx_present (view))
    return true;
  seqmix_tensor dense = projected
                            ? smx_dense (buffer->handle, buffer->memory,
                                         view->dtype, view->rank, view->shape)
                            : *view;
  bool filled = slot.read
                    ? write_values (trial, slot, first_period (&dense))
                          && extend_period (trial, &dense)
                    : !smx_present (buffer)
                          || trial_repeat (trial, buffer, &trial_canary_bits);
  return filled
         && (!projected
             || trial_succeeds (trial, trial->context,
                                seqmix_copy (trial->context, view, &dense)));
}

static bool
fill_slot (struct trial *trial, struct trial_slot slot)
{
  const seqmix_tensor *buffer = &trial->buffers[slot.is_gradient][slot.row];
  const seqmix_tensor *view = TRIAL_TENSOR (trial, slot);
  if (trial->problem.large)
    return fill_large_slot (trial, slot);
  /* A state in place has one buffer, in the earlier of its rows.  */
  if (smx_present (buffer)
      && !trial_repeat (trial, buffer, &trial_canary_bits))
    return false;
  return !smx_present (view) || !slot.read
         || write_values (trial, slot, *view);
}

bool
trial_fill (struct trial *trial)
{
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    if (!fill_slot (trial, slot))
      return false;
  const struct trial_recipe *recipe = trial_recipe_of (trial->problem.op);
  return !recipe->correlate || recipe->correlate (trial);
}
