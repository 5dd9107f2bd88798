/* A problem's memory, and its calls.  */

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "internal.h"

enum
{
  GUARD = 256,    /* elements; a multiple of any alignment */
  ALIGNMENT = 256 /* bytes */
};

bool
trial_complain (struct trial *trial, const char *format, ...)
{
  size_t used = strlen (trial->report);
  if (used + 2 >= sizeof trial->report)
    return false;
  va_list values;
  va_start (values, format);
  vsnprintf (trial->report + used, sizeof trial->report - used - 1, format,
             values);
  va_end (values);
  memcpy (trial->report + strlen (trial->report), "\n", 2);
  return false;
}

bool
trial_succeeds (struct trial *trial, const seqmix_context *context,
                seqmix_status status)
{
  if (status == SEQMIX_OK)
    return true;
  trial->status = status;
  return trial_complain (trial, "%s",
                         context ? seqmix_last_error (context)
                                 : seqmix_status_name (status));
}

bool
trial_next_slot (const struct smx_operator *op, struct trial_slot *slot)
{
  do
    {
      if (slot->spec && ++slot->row == (int)op->tensor_count)
        {
          if (slot->is_gradient)
            return false;
          slot->is_gradient = true;
          slot->row = 0;
        }
      slot->spec = &op->tensors[slot->row];
    }
  while (slot->spec->type == SMX_INDEX_TYPE);
  slot->read = smx_is_output (slot->spec) == slot->is_gradient;
  slot->written = !slot->read || slot->spec->role == SMX_UPDATED;
  return true;
}

struct trial_random
trial_stream (const struct trial *trial, struct trial_slot slot,
              enum trial_use use)
{
  struct trial_random random = { trial->problem.seed };
  random.state = trial_bits (&random)
                 + (uint64_t)(4 * slot.row + 2 * slot.is_gradient + (int)use);
  return (struct trial_random){ trial_bits (&random) };
}

static int
ascending (const void *a, const void *b)
{
  int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
  return (left > right) - (left < right);
}

/* Some of the random sequences are empty, or of one token.  */
static void
draw_offsets (const struct trial_problem *problem, int64_t *offsets)
{
  struct trial_random random = { problem->seed + 1 };
  int64_t S = problem->sizes.S, T = problem->sizes.T;
  offsets[0] = 0;
  for (int64_t s = 1; s < S; s++)
    offsets[s]
        = trial_chance (&random, 0.25)
              ? smx_min (offsets[s - 1] + trial_integer (&random, 0, 1), T)
              : trial_integer (&random, 0, T);
  offsets[S] = T;
  qsort (offsets, (size_t)S + 1, sizeof *offsets, ascending);
}

bool
trial_send_offsets (struct trial *trial)
{
  const struct smx_operator *op = trial->problem.op;
  const seqmix_tensor *to = smx_tensor_in (
      &trial->args, &op->tensors[trial_index (op, "offsets")]);
  seqmix_tensor from
      = seqmix_host_tensor (trial->offsets, to->dtype, 1, to->shape);
  int32_t *narrow = NULL;
  if (to->dtype == SEQMIX_I32)
    {
      from.handle = narrow = calloc ((size_t)to->shape[0], sizeof *narrow);
      if (!narrow)
        return trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
      for (int64_t i = 0; i < to->shape[0]; i++)
        narrow[i] = (int32_t)trial->offsets[i];
    }
  seqmix_status status = seqmix_copy (trial->context, to, &from);
  free (narrow);
  return trial_succeeds (trial, trial->context, status);
}

static bool
pack (struct trial *trial)
{
  struct trial_problem *problem = &trial->problem;
  int row = trial_index (problem->op, "offsets");
  if (row < 0 || !problem->tensors[row].present)
    {
      problem->sizes.S = problem->sizes.B;
      return true;
    }
  int64_t count = problem->sizes.S + 1;
  trial->offsets = calloc ((size_t)count, sizeof *trial->offsets);
  if (!trial->offsets)
    return trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
  if (problem->offsets)
    memcpy (trial->offsets, problem->offsets,
            (size_t)count * sizeof *trial->offsets);
  else
    draw_offsets (problem, trial->offsets);
  seqmix_tensor *view
      = smx_tensor_in (&trial->args, &problem->op->tensors[row]);
  *view = seqmix_host_tensor (trial->offsets, SEQMIX_I64, 1, &count);
  if (!problem->device_offsets)
    return true;
  seqmix_dtype dtype = problem->tensors[row].f32 ? SEQMIX_I32 : SEQMIX_I64;
  if (!trial_succeeds (trial, trial->context,
                       seqmix_tensor_allocate (trial->context, dtype, 1,
                                               &count,
                                               &trial->offsets_buffer)))
    return false;
  *view = trial->offsets_buffer;
  return trial_send_offsets (trial);
}

seqmix_tensor
trial_shape_of (struct trial_problem *problem, struct trial_slot slot)
{
  const struct trial_choice *choice = &problem->tensors[slot.row];
  bool wide = slot.spec->type == SMX_WIDE_TYPE
              || (slot.spec->type == SMX_CALL_OR_F32 && choice->f32);
  seqmix_tensor shape = { 0 };
  shape.dtype = (int)(wide ? smx_wide_dtype (problem->dtype) : problem->dtype);
  if (slot.spec->may_be_narrow && problem->state_dtype)
    shape.dtype = (int)problem->state_dtype;
  const char *letters = smx_shape_form (slot.spec, choice->form, &shape.rank);
  for (int axis = 0; axis < shape.rank; axis++)
    shape.shape[axis] = *smx_size_of (&problem->sizes, letters[axis]);
  return shape;
}

static bool
allocate (struct trial *trial, bool on_host, seqmix_dtype dtype,
          int64_t length, seqmix_tensor *buffer)
{
  if (!on_host)
    return trial_succeeds (
        trial, trial->context,
        seqmix_tensor_allocate (trial->context, dtype, 1, &length, buffer));
  int64_t bytes = smx_round_up (length * smx_dtype_size (dtype), ALIGNMENT);
  *buffer = seqmix_host_tensor (aligned_alloc (ALIGNMENT, (size_t)bytes),
                                dtype, 1, &length);
  return buffer->handle || trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
}

static const struct trial_choice *
choices_of (const struct trial *trial, struct trial_slot slot)
{
  return slot.is_gradient ? trial->problem.gradients : trial->problem.tensors;
}

/* Makes T the fastest axis of a dense VIEW [B,T,...].  */
static void
make_channel_major (seqmix_tensor *view)
{
  view->strides[1] = 1;
  for (int axis = 2; axis < view->rank; axis++)
    view->strides[axis] *= view->shape[1];
}

static bool
place (struct trial *trial, struct trial_slot slot)
{
  struct trial_problem *problem = &trial->problem;
  const struct trial_choice *choices = choices_of (trial, slot);
  struct trial_choice choice = choices[slot.row];
  seqmix_tensor *view = TRIAL_TENSOR (trial, slot);
  if (!choice.present || (slot.is_gradient && !problem->backward))
    return true;
  if (problem->in_place && slot.spec->role == SMX_STATE_OUT
      && choices[slot.row - 1].present)
    {
      slot.spec = smx_other_side (slot.spec);
      *view = *TRIAL_TENSOR (trial, slot);
      return true;
    }
  bool written
      = slot.written || (problem->in_place && smx_is_state (slot.spec));
  if (problem->large || (written && choice.layout == TRIAL_BROADCAST))
    choice.layout = TRIAL_DENSE;

  struct trial_random random = trial_stream (trial, slot, TRIAL_FOR_LAYOUT);
  seqmix_tensor *buffer = &trial->buffers[slot.is_gradient][slot.row];
  int64_t length;
  *view
      = trial_lay_out (&random, choice.layout, trial_shape_of (problem, slot),
                       problem->large ? 0 : GUARD, &length);
  if (problem->channel_major && choice.layout == TRIAL_DENSE
      && strncmp (slot.spec->shape, "BT", 2) == 0)
    make_channel_major (view);
  if (!allocate (trial, choice.on_host, view->dtype, length, buffer))
    return false;
  view->handle = buffer->handle;
  view->memory = buffer->memory;
  return true;
}

/* Moves the views of the projected tensors, or of their gradients, into one
   array.  Their own buffers remain, to be filled and copied from.  */
static bool
project (struct trial *trial, bool gradients)
{
  const struct trial_problem *problem = &trial->problem;
  int64_t width = problem->projection_width, column = 0;
  seqmix_tensor *projection = &trial->projections[gradients];
  if (width == 0)
    return true;
  if (!allocate (trial, false, problem->dtype,
                 problem->sizes.B * problem->sizes.T * width, projection))
    return false;
  for (struct trial_slot slot = { 0 }; trial_next_slot (problem->op, &slot);)
    {
      seqmix_tensor *view = TRIAL_TENSOR (trial, slot);
      if (slot.is_gradient != gradients || !smx_present (view)
          || !problem->tensors[slot.row].projected)
        continue;
      view->handle = projection->handle;
      view->offset = column * smx_dtype_size (view->dtype);
      column += view->strides[1];
      view->strides[1] = width;
      view->strides[0] = width * problem->sizes.T;
    }
  return column <= width
         || trial_complain (trial, "the projection is too narrow");
}

static void
draw_indices (const struct trial_problem *problem, const seqmix_tensor *dense)
{
  struct trial_random random = { problem->seed + 2 };
  for (int64_t i = 0; i < smx_elements (dense); i++)
    {
      int64_t index
          = trial_recipe_of (problem->op)->draw_index (&random, problem, i);
      if (dense->dtype == SEQMIX_I32)
        ((int32_t *)dense->handle)[i] = (int32_t)index;
      else
        ((int64_t *)dense->handle)[i] = index;
    }
}

static bool
place_indices (struct trial *trial)
{
  const struct trial_problem *problem = &trial->problem;
  int row = trial_indices_row (problem->op);
  if (row < 0 || !problem->tensors[row].present)
    return true;
  const struct trial_choice *choice = &problem->tensors[row];
  int64_t length, shape[] = { problem->sizes.B, problem->sizes.T };
  seqmix_tensor *dense = &trial->indices;
  *dense = seqmix_host_tensor (NULL, choice->f32 ? SEQMIX_I32 : SEQMIX_I64, 2,
                               shape);
  dense->handle = calloc ((size_t)(shape[0] * shape[1]) + 1, sizeof (int64_t));
  if (!dense->handle)
    return trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
  draw_indices (problem, dense);

  struct trial_random random = { problem->seed + 3 };
  seqmix_tensor *view
      = smx_tensor_in (&trial->args, &problem->op->tensors[row]);
  *view = trial_lay_out (&random,
                         choice->layout == TRIAL_BROADCAST ? TRIAL_DENSE
                                                           : choice->layout,
                         *dense, GUARD, &length);
  if (!allocate (trial, choice->on_host, view->dtype, length,
                 &trial->index_buffer))
    return false;
  view->handle = trial->index_buffer.handle;
  view->memory = trial->index_buffer.memory;
  return trial_succeeds (trial, trial->context,
                         seqmix_copy (trial->context, view, dense));
}

/* Fills in the sizes that follow from the others.  */
static bool
relate (struct trial *trial)
{
  struct trial_problem *problem = &trial->problem;
  const struct smx_operator *op = problem->op;
  struct smx_args outline = problem->attributes;
  for (size_t i = 0; i < op->tensor_count; i++)
    if (problem->tensors[i].present)
      smx_tensor_in (&outline, &op->tensors[i])->memory = SEQMIX_HOST;
  char reason[200];
  return !op->relate
         || op->relate (&outline, &problem->sizes, reason, sizeof reason)
         || trial_complain (trial, "%s", reason);
}

bool
trial_create (struct trial *trial, seqmix_context *context,
              const struct trial_problem *problem)
{
  const struct smx_operator *op = problem->op;
  *trial = (struct trial){ .problem = *problem,
                           .context = context,
                           .args = problem->attributes,
                           .forward_path = "none",
                           .backward_path = "none" };
  smx_default_args (op, &trial->grads);
  trial_settle (&trial->problem);
  if (!relate (trial) || !pack (trial) || !place_indices (trial))
    return false;
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    if (!place (trial, slot))
      return false;
  return project (trial, false) && project (trial, true) && trial_fill (trial);
}

void
trial_destroy (struct trial *trial)
{
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    {
      seqmix_tensor *buffer = &trial->buffers[slot.is_gradient][slot.row];
      if (choices_of (trial, slot)[slot.row].on_host)
        free (buffer->handle);
      else
        seqmix_tensor_free (trial->context, buffer);
      *buffer = (seqmix_tensor){ 0 };
    }
  for (int i = 0; i < 2; i++)
    seqmix_tensor_free (trial->context, &trial->projections[i]);
  int row = trial_indices_row (trial->problem.op);
  if (row >= 0 && trial->problem.tensors[row].on_host)
    free (trial->index_buffer.handle);
  else
    seqmix_tensor_free (trial->context, &trial->index_buffer);
  free (trial->indices.handle);
  trial->indices = trial->index_buffer = (seqmix_tensor){ 0 };
  seqmix_tensor_free (trial->context, &trial->offsets_buffer);
  free (trial->offsets);
  trial->offsets = NULL;
}

static bool
run_pass (struct trial *trial, const void *grads, const char **path)
{
  seqmix_context *context = trial->context;
  if (!trial_succeeds (
          trial, context,
          seqmix_call (context, trial->problem.op->name, &trial->args, grads)))
    return false;
  *path = seqmix_last_path (context);
  return trial_succeeds (trial, context, seqmix_synchronize (context));
}

bool
trial_run (struct trial *trial)
{
  return (!trial->problem.backward
          || run_pass (trial, &trial->grads, &trial->backward_path))
         && run_pass (trial, NULL, &trial->forward_path);
}

int64_t
trial_written_bytes (const struct trial *trial, bool backward)
{
  int64_t bytes = 0;
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    if (slot.written && (backward || !slot.is_gradient))
      bytes += smx_bytes (TRIAL_TENSOR (trial, slot));
  return bytes;
}
