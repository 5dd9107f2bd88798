/* With batch_invariant, a sequence has the same bits alone as in any batch. */

#include "../trials.h"

/* The part of CALL that is sequence S's, without the parameters' gradients. */
static struct smx_args
narrowed (const struct trial *trial, const struct smx_args *call, int64_t s)
{
  const struct smx_operator *op = trial->problem.op;
  const int64_t *offsets = trial->offsets;
  struct smx_args part = *call;
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i];
      seqmix_tensor *tensor = smx_tensor_in (&part, spec);
      bool is_own = smx_is_per_token (spec) || smx_is_state (spec);
      if (smx_is_placing (spec) || (!is_own && call == &trial->grads))
        *tensor = (seqmix_tensor){ 0 };
      else if (smx_present (tensor) && is_own)
        *tensor = offsets && smx_is_per_token (spec)
                      ? smx_slice (*tensor, 1, offsets[s],
                                   offsets[s + 1] - offsets[s])
                      : smx_slice (*tensor, 0, s, 1);
    }
  return part;
}

static void
run_alone (struct trial *trial, int64_t s)
{
  seqmix_context *context = trial->context;
  const struct smx_operator *op = trial->problem.op;
  struct smx_args args = narrowed (trial, &trial->args, s);
  struct smx_args grads = narrowed (trial, &trial->grads, s);
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    {
      const seqmix_tensor *tensor
          = smx_tensor_in (slot.is_gradient ? &grads : &args, slot.spec);
      if (slot.written && smx_present (tensor))
        set_all (context, *tensor, NAN);
    }
  if (trial->problem.backward)
    REQUIRE (seqmix_call (context, op->name, &args, &grads));
  REQUIRE (seqmix_call (context, op->name, &args, NULL));
}

/* For every STEP'th sequence.  */
static bool
has_same_bits_alone (struct trial *trial, int64_t step)
{
  const struct smx_operator *op = trial->problem.op;
  struct trial_snapshot together = run_and_capture (trial), alone;
  for (int64_t s = 0; s < trial->problem.sizes.S; s += step)
    run_alone (trial, s);
  require_trial (trial, trial_capture (trial, &alone));
  bool same = same_snapshots (op, &together, &alone);
  trial_free_snapshot (op, &together);
  trial_free_snapshot (op, &alone);
  return same;
}

static void
check_batch (struct tally *tally, seqmix_context *context,
             const struct trial_problem *problem)
{
  struct trial trial;
  start_trial (&trial, context, problem);
  finish_trial (tally, &trial,
                trial_check (&trial)
                    && has_same_bits_alone (
                        &trial, smx_max (trial.problem.sizes.S / 7, 1)));
}

/* Of such rows a few are aligned, as the batch is not.  In 16 bits, that would
   choose another kernel for the step, which rounds the state at each token. */
static void
check_odd_rows (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  resize_problem (&problem, 9, 3);
  problem.backward = false;
  if (smx_is_16_bit (problem.dtype) && is_scan (problem.op))
    problem.state_dtype = problem.dtype;
  struct trial trial;
  start_trial (&trial, context, &problem);
  bool good = trial_check (&trial);
  seqmix_tensor wide[SMX_MAX_TENSORS] = { 0 };
  for (size_t i = 0; i < problem.op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &problem.op->tensors[i];
      seqmix_tensor *tensor = smx_tensor_in (&trial.args, spec);
      if (!smx_present (tensor) || spec->role != SMX_INPUT
          || !smx_is_per_token (spec))
        continue;
      int64_t shape[]
          = { tensor->shape[0], smx_elements (tensor) / tensor->shape[0] + 1 };
      REQUIRE (
          seqmix_tensor_allocate (context, tensor->dtype, 2, shape, &wide[i]));
      seqmix_tensor spaced
          = smx_dense (wide[i].handle, wide[i].memory, tensor->dtype,
                       tensor->rank, tensor->shape);
      spaced.offset = wide[i].offset;
      spaced.strides[0] = shape[1];
      REQUIRE (seqmix_copy (context, &spaced, tensor));
      *tensor = spaced;
    }
  finish_trial (tally, &trial, good && has_same_bits_alone (&trial, 1));
  for (size_t i = 0; i < problem.op->tensor_count; i++)
    REQUIRE (seqmix_tensor_free (context, &wide[i]));
}

static void
test_batches (struct tally *tally, seqmix_context *context,
              struct trial_problem problem)
{
  static const int64_t offsets[] = { 0, 70, 71, 71, 104, 300 };
  if (is_loss (problem.op))
    return;
  /* On a GPU, a step of this many heads divides them differently.  */
  struct trial_problem varied = problem;
  resize_problem (&varied, device_of (context).is_gpu ? 520 : 37, 1);
  varied.backward = false;
  check_batch (tally, context, &varied);
  if (is_costly (context, problem.op))
    return;
  check_odd_rows (tally, context, problem);
  resize_problem (&problem, 3, 66);
  check_batch (tally, context, &problem);
  if (!has_states (problem.op))
    return;
  pack_problem (&problem, offsets, SMX_COUNT_OF (offsets) - 1);
  problem.device_offsets = true;
  if (problem.op->id == SMX_KDN_SCAN)
    exclude_tensor (&problem, "variance_in");
  check_batch (tally, context, &problem);
}

static void
test_device (seqmix_context *plain, const seqmix_device_info *device)
{
  seqmix_context_options options;
  seqmix_context_options_init (&options, sizeof options);
  options.batch_invariant = 1;
  seqmix_context *context = tap_context_with (device->name, options);
  (void)plain;
  each_typical (context, device, "the batch changes no bit", test_batches);
  seqmix_context_destroy (context);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
