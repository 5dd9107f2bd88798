/* Copies of a trial's tensors in f64, and the oracle's answers for them.  */

#include <stdlib.h>

#include "internal.h"

seqmix_tensor
trial_narrow (const struct trial *trial, struct trial_slot slot,
              struct trial_window window)
{
  seqmix_tensor view = *TRIAL_TENSOR (trial, slot);
  int rank;
  const char *letters = smx_shape_form (
      slot.spec, trial->problem.tensors[slot.row].form, &rank);
  for (int axis = 0; axis < view.rank && axis < rank; axis++)
    {
      int64_t count = *smx_size_of (&window.count, letters[axis]);
      if (count >= 0)
        view = smx_slice (view, axis,
                          *smx_size_of (&window.start, letters[axis]), count);
    }
  return view;
}

bool
trial_capture_window (struct trial *trial, struct trial_window window,
                      struct trial_snapshot *snapshot)
{
  snapshot->args = trial->args;
  snapshot->grads = trial->grads;
  int row = trial_indices_row (trial->problem.op);
  if (row >= 0)
    *smx_tensor_in (&snapshot->args, &trial->problem.op->tensors[row])
        = trial->indices;
  const struct smx_operator *op = trial->problem.op;
  if (smx_present (&trial->offsets_buffer))
    *smx_tensor_in (&snapshot->args, &op->tensors[trial_index (op, "offsets")])
        = seqmix_host_tensor (trial->offsets, SEQMIX_I64, 1,
                              trial->offsets_buffer.shape);
  bool ok = true;
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    {
      seqmix_tensor view = trial_narrow (trial, slot, window);
      seqmix_tensor *copy = TRIAL_TENSOR (snapshot, slot);
      *copy = (seqmix_tensor){ 0 };
      if (!ok || !smx_present (&view))
        continue;
      *copy = seqmix_host_tensor (NULL, SEQMIX_F64, view.rank, view.shape);
      copy->handle = calloc ((size_t)smx_elements (copy) + 1, sizeof (double));
      ok = copy->handle
               ? trial_succeeds (trial, trial->context,
                                 seqmix_copy (trial->context, copy, &view))
               : trial_succeeds (trial, NULL, SEQMIX_ERROR_MEMORY);
    }
  return ok;
}

bool
trial_capture (struct trial *trial, struct trial_snapshot *snapshot)
{
  struct trial_window whole = { .count = smx_unknown_sizes () };
  return trial_capture_window (trial, whole, snapshot);
}

bool
trial_consult_oracle (struct trial *trial, struct trial_snapshot *snapshot)
{
  const char *name = trial->problem.op->name;
  seqmix_context *oracle;
  seqmix_status status = seqmix_context_create ("oracle", &oracle);
  if (status == SEQMIX_OK && trial->problem.backward)
    status = seqmix_call (oracle, name, &snapshot->args, &snapshot->grads);
  if (status == SEQMIX_OK)
    status = seqmix_call (oracle, name, &snapshot->args, NULL);
  bool ok = trial_succeeds (trial, oracle, status);
  seqmix_context_destroy (oracle);
  return ok;
}

bool
trial_expect (struct trial *trial, struct trial_snapshot *snapshot)
{
  return trial_capture (trial, snapshot)
         && trial_consult_oracle (trial, snapshot);
}

void
trial_free_snapshot (const struct smx_operator *op,
                     struct trial_snapshot *snapshot)
{
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    {
      seqmix_tensor *copy = TRIAL_TENSOR (snapshot, slot);
      free (copy->handle);
      *copy = (seqmix_tensor){ 0 };
    }
}
