/* Each tensor and attribute of each public operator is damaged in every way
   that applies.  The call must be refused by name, and write nothing.  */

#include "../trials.h"

/* One tensor of a valid call, to be damaged.  */
struct victim
{
  const struct trial *trial;
  struct trial_snapshot call;
  struct trial_slot slot;
  seqmix_tensor *tensor;
};

/* False where the damage does not apply.  */
typedef bool damage (struct victim *victim);

static bool
shorten (struct victim *victim)
{
  seqmix_tensor *tensor = victim->tensor;
  if (tensor->rank == 0)
    return false;
  tensor->shape[0]--;
  return true;
}

static bool
negate_size (struct victim *victim)
{
  victim->tensor->shape[0] = -1;
  return victim->tensor->rank > 0;
}

static bool
add_axes (struct victim *victim)
{
  seqmix_tensor *tensor = victim->tensor;
  for (int i = 0; i < 2 && tensor->rank < SEQMIX_MAX_RANK; i++)
    tensor->shape[tensor->rank++] = 1;
  return true;
}

static bool
exceed_rank (struct victim *victim)
{
  victim->tensor->rank = SEQMIX_MAX_RANK + 1;
  return true;
}

static bool
slice_badly (struct victim *victim)
{
  *victim->tensor = seqmix_slice (victim->tensor, 0, 1, 1000000);
  return true;
}

static bool
make_integer (struct victim *victim)
{
  victim->tensor->dtype = SEQMIX_I32;
  return true;
}

static bool
make_f16 (struct victim *victim)
{
  victim->tensor->dtype = SEQMIX_F16;
  /* The call is still valid if all its other tensors may be f32.  */
  const struct smx_operator *op = victim->trial->problem.op;
  bool breaks = victim->slot.is_gradient || victim->slot.row > 0;
  for (size_t row = 1; row < op->tensor_count; row++)
    breaks |= op->tensors[row].type == SMX_CALL_TYPE;
  return breaks
         && (victim->trial->problem.backward
             || !victim->slot.spec->may_be_narrow);
}

static bool
forget_type (struct victim *victim)
{
  victim->tensor->dtype = 99;
  return true;
}

static bool
stretch_stride (struct victim *victim)
{
  victim->tensor->strides[0] = INT64_MIN;
  return victim->tensor->rank > 0;
}

static bool
fold_onto_itself (struct victim *victim)
{
  seqmix_tensor *tensor = victim->tensor;
  tensor->strides[0] = tensor->rank > 1 ? tensor->strides[1] : 0;
  return victim->slot.written && tensor->rank > 0;
}

static bool
overlap_input (struct victim *victim)
{
  const seqmix_tensor *input
      = smx_tensor_in (&victim->call.args, victim->trial->problem.op->tensors);
  victim->tensor->handle = input->handle;
  victim->tensor->offset = input->offset + 8;
  return victim->slot.written;
}

/* In place, but for one element.  */
static bool
overlap_other_side (struct victim *victim)
{
  struct trial_slot other = victim->slot;
  if (!other.written || !smx_is_state (other.spec))
    return false;
  other.spec = smx_other_side (other.spec);
  *victim->tensor = *TRIAL_TENSOR (&victim->call, other);
  victim->tensor->offset += smx_dtype_size (victim->tensor->dtype);
  return true;
}

static bool
misalign (struct victim *victim)
{
  victim->tensor->offset++;
  return true;
}

static bool
drop_handle (struct victim *victim)
{
  victim->tensor->handle = NULL;
  return true;
}

static bool
claim_foreign_memory (struct victim *victim)
{
  int *memory = &victim->tensor->memory;
  *memory = *memory == SEQMIX_CUDA ? SEQMIX_OPENCL : SEQMIX_CUDA;
  return true;
}

static bool
claim_unknown_memory (struct victim *victim)
{
  victim->tensor->memory = 9;
  return true;
}

static bool
set_reserved_handle (struct victim *victim)
{
  victim->tensor->reserved_handle = victim;
  return true;
}

static bool
set_reserved_flags (struct victim *victim)
{
  victim->tensor->reserved_flags = 1;
  return true;
}

static bool
set_reserved_word (struct victim *victim)
{
  victim->tensor->reserved[victim->slot.row % 3] = 1;
  return true;
}

/* Backward, an optional input is missed since its gradient is wanted.  */
static bool
omit (struct victim *victim)
{
  const struct smx_tensor_spec *spec = victim->slot.spec;
  *victim->tensor = (seqmix_tensor){ 0 };
  return !victim->slot.is_gradient
         && (!spec->optional
             || (victim->trial->problem.backward && spec->role == SMX_INPUT));
}

static const struct
{
  const char *name;
  damage *apply;
} damages[] = {
  { "a wrong size", shorten },
  { "a negative size", negate_size },
  { "a wrong rank", add_axes },
  { "a rank past the limit", exceed_rank },
  { "a slice out of range", slice_badly },
  { "an integer type", make_integer },
  { "another floating-point type", make_f16 },
  { "an unknown type", forget_type },
  { "a stride past all memory", stretch_stride },
  { "an output that overlaps itself", fold_onto_itself },
  { "an output that overlaps an input", overlap_input },
  { "a state nearly in place", overlap_other_side },
  { "a misaligned address", misalign },
  { "a null handle", drop_handle },
  { "another device's memory", claim_foreign_memory },
  { "an unknown memory kind", claim_unknown_memory },
  { "a reserved handle", set_reserved_handle },
  { "reserved flags", set_reserved_flags },
  { "a reserved word", set_reserved_word },
  { "a missing tensor", omit },
};

static bool
has_word (const char *text, const char *word)
{
  size_t length = strlen (word);
  for (const char *at = text; (at = strstr (at, word)); at++)
    if (at > text && at[-1] == ' ' && strchr (" ,", at[length]))
      return true;
  return false;
}

static bool
is_refused (const struct trial *trial, const struct trial_snapshot *call,
            const char *name, bool is_gradient, const char *what)
{
  const char *op = trial->problem.op->name;
  seqmix_status status
      = seqmix_call (trial->context, op, &call->args,
                     trial->problem.backward ? &call->grads : NULL);
  const char *message = seqmix_last_error (trial->context);
  if (status == SEQMIX_ERROR_ARGUMENT
      && strncmp (message, op, strlen (op)) == 0 && has_word (message, name)
      && (!is_gradient || has_word (message, "gradient")))
    return true;
  tap_note ("%s%s with %s: %s: %s", is_gradient ? "the gradient of " : "",
            name, what, seqmix_status_name (status), status ? message : "");
  return false;
}

static bool
refuses_tensors (const struct trial *trial)
{
  bool passed = true, backward = trial->problem.backward;
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    for (size_t i = 0; i < SMX_COUNT_OF (damages); i++)
      {
        bool used = slot.is_gradient ? backward : !backward || slot.read;
        struct victim victim
            = { trial, { trial->args, trial->grads }, slot, NULL };
        victim.tensor = TRIAL_TENSOR (&victim.call, slot);
        if (used && smx_present (victim.tensor) && damages[i].apply (&victim))
          passed &= is_refused (trial, &victim.call, slot.spec->field,
                                slot.is_gradient, damages[i].name);
      }
  return passed;
}

static bool
refuses_attribute (const struct trial *trial,
                   const struct smx_attribute_spec *spec, double value)
{
  struct trial_snapshot call = { trial->args, trial->grads };
  smx_set_attribute (&call.args, spec, value);
  return is_refused (trial, &call, spec->name, false, "a value out of range");
}

static bool
refuses_attributes (const struct trial *trial)
{
  const struct smx_operator *op = trial->problem.op;
  bool passed = true;
  for (size_t i = 0; i < op->attribute_count; i++)
    {
      const struct smx_attribute_spec *spec = &op->attributes[i];
      passed &= refuses_attribute (trial, spec,
                                   fmin (spec->least - 1, 2 * spec->least));
      if (spec->kind == SMX_ACTIVATION)
        for (int value = 1; smx_activation_name (value); value++)
          passed &= (spec->activations >> value & 1)
                    || refuses_attribute (trial, spec, value);
      if (isfinite (spec->most))
        passed &= refuses_attribute (trial, spec, 2 * spec->most + 40);
      if (spec->kind == SMX_REAL && !isnan (spec->initial))
        passed &= refuses_attribute (trial, spec, NAN);
    }
  return passed;
}

/* Every R is one more than fits, so that nothing else is wrong.  */
static bool
refuses_pairs (const struct trial *trial)
{
  struct trial_snapshot call = { trial->args, trial->grads };
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    {
      seqmix_tensor *tensor = TRIAL_TENSOR (&call, slot);
      if (!strchr (slot.spec->shape, 'R') || !smx_present (tensor))
        continue;
      tensor->shape[tensor->rank - 1] = trial->problem.sizes.N / 2 + 1;
      memset (tensor->strides, 0, sizeof tensor->strides);
      if (slot.written)
        *tensor = (seqmix_tensor){ 0 };
    }
  return is_refused (trial, &call, "angle", false, "2R > N");
}

static bool
refuses_groups (const struct trial *trial, const char *first)
{
  const struct smx_operator *op = trial->problem.op;
  struct trial_snapshot call = { trial->args, trial->grads };
  for (size_t row = 0; row < op->tensor_count; row++)
    if (strchr (op->tensors[row].shape, 'G'))
      {
        seqmix_tensor *tensor = smx_tensor_in (&call.args, &op->tensors[row]);
        tensor->shape[tensor->rank - 2] = 5;
        tensor->strides[tensor->rank - 2] = 0;
      }
  return is_refused (trial, &call, first, false, "5 groups");
}

/* Of mimo_scan, with that LENGTH for the size on an AXIS of b.  */
static bool
refuses_key_size (const struct trial *trial, int axis, int64_t length,
                  const char *what)
{
  const struct smx_operator *op = trial->problem.op;
  struct trial_snapshot call = { trial->args, trial->grads };
  for (size_t row = 0; row < op->tensor_count; row++)
    {
      const char *shape = op->tensors[row].shape;
      const char *letter = strchr (shape, "BTMGN"[axis]);
      seqmix_tensor *tensor = smx_tensor_in (&call.args, &op->tensors[row]);
      if (letter && smx_is_state (&op->tensors[row]))
        *tensor = (seqmix_tensor){ 0 };
      else if (letter)
        {
          tensor->shape[letter - shape] = length;
          tensor->strides[letter - shape] = 0;
        }
    }
  return is_refused (trial, &call, "b", false, what);
}

static bool
refuses_both_or_neither_gain (const struct trial *trial)
{
  struct trial_snapshot call = { trial->args, trial->grads };
  seqmix_delta_scan_args *args = (void *)&call.args;
  seqmix_delta_scan_args *grads = (void *)&call.grads;
  const seqmix_delta_scan_args *valid = (const void *)&trial->args;
  args->kappa = args->beta = valid->log_decay;
  args->beta.rank = 3;
  bool passed = is_refused (trial, &call, "kappa", false, "beta too");
  args->kappa = args->beta = grads->kappa = grads->beta = (seqmix_tensor){ 0 };
  return passed && is_refused (trial, &call, "beta", false, "no gain at all");
}

static bool
refuses_loose_gates (const struct trial *trial)
{
  const seqmix_delta_scan_args *valid = (const void *)&trial->args;
  struct trial_snapshot call = { trial->args, trial->grads };
  seqmix_delta_scan_args *args = (void *)&call.args;
  seqmix_delta_scan_args *grads = (void *)&call.grads;
  if (smx_present (&valid->kappa))
    {
      args->beta_max = 1;
      return is_refused (trial, &call, "beta_max", false, "kappa");
    }
  args->a_log = grads->a_log = (seqmix_tensor){ 0 };
  args->decay_bound = smx_present (&valid->dt_bias) ? 0 : 5;
  return is_refused (trial, &call, "a_log", false, "a bias or a bound");
}

static bool
refuses_no_first_variance (const struct trial *trial)
{
  struct trial_snapshot call = { trial->args, trial->grads };
  seqmix_kdn_scan_args *args = (void *)&call.args;
  seqmix_kdn_scan_args *grads = (void *)&call.grads;
  args->variance_in = args->precision = grads->precision
      = (seqmix_tensor){ 0 };
  return is_refused (trial, &call, "precision", false, "no variance_in");
}

/* What the tables' shapes and ranges cannot say.  */
static bool
refuses_relations (const struct trial *trial)
{
  struct trial_snapshot call = { trial->args, trial->grads };
  seqmix_conv_args *conv = (void *)&call.args,
                   *conv_grads = (void *)&call.grads;
  seqmix_gated_norm_args *norm = (void *)&call.args;
  seqmix_mamba2_scan_args *scan = (void *)&call.args;
  switch (trial->problem.op->id)
    {
    case SMX_CONV:
      conv->weight.shape[1]--;
      conv_grads->weight.shape[1]--;
      return is_refused (trial, &call, "history_in", false, "another W");
    case SMX_GATED_NORM:
      norm->groups = 5;
      return is_refused (trial, &call, "groups", false, "a remainder");
    case SMX_MAMBA1_SCAN:
      return refuses_groups (trial, "b");
    case SMX_MAMBA2_SCAN:
      scan->dt_min = 2;
      scan->dt_max = 1;
      return is_refused (trial, &call, "dt_min", false, "a lower dt_max")
             && refuses_groups (trial, "b");
    case SMX_MAMBA3_SCAN:
      return refuses_groups (trial, "b") && refuses_pairs (trial);
    case SMX_MIMO_SCAN:
      return refuses_groups (trial, "b") && refuses_pairs (trial)
             && refuses_key_size (trial, 2, 0, "a rank of 0")
             && refuses_key_size (trial, 2, 17, "a rank of 17")
             && refuses_key_size (trial, 4, 7, "an odd N");
    case SMX_DELTA_SCAN:
      return refuses_groups (trial, "q")
             && refuses_both_or_neither_gain (trial)
             && refuses_loose_gates (trial);
    case SMX_KDN_SCAN:
      return refuses_no_first_variance (trial);
    case SMX_ROTARY:
      return refuses_pairs (trial);
    default:
      return true;
    }
}

static bool
refuses_offsets (const struct trial *trial)
{
  static const struct
  {
    const char *name;
    int64_t values[3], count;
    int rank, dtype, memory, batch;
  } cases[] = {
    { "a late start", { 1, 2, 5 }, 3, 1, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "an early end", { 0, 2, 4 }, 3, 1, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "a late end", { 0, 2, 6 }, 3, 1, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "a fall", { 0, 7, 5 }, 3, 1, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "a negative entry", { 0, -1, 5 }, 3, 1, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "too few for the states", { 0, 5 }, 2, 1, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "no entry", { 0 }, 0, 1, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "rank 0", { 0, 2, 5 }, 3, 0, SEQMIX_I64, SEQMIX_HOST, 1 },
    { "floating point", { 0, 2, 5 }, 3, 1, SEQMIX_F64, SEQMIX_HOST, 1 },
    { "a false claim of device memory",
      { 0, 2, 5 },
      3,
      1,
      SEQMIX_I64,
      SEQMIX_CUDA,
      1 },
    { "a batch of 2", { 0, 2, 5 }, 3, 1, SEQMIX_I64, SEQMIX_HOST, 2 },
  };
  const struct smx_operator *op = trial->problem.op;
  bool passed = true;
  for (size_t i = 0; i < SMX_COUNT_OF (cases) && has_states (op); i++)
    {
      struct trial_snapshot call = { trial->args, trial->grads };
      for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
        if (is_per_token (slot.spec))
          TRIAL_TENSOR (&call, slot)->shape[0] = cases[i].batch;
      *smx_tensor_in (&call.args, &op->tensors[trial_index (op, "offsets")])
          = seqmix_dense_tensor (cases[i].values, cases[i].memory,
                                 cases[i].dtype, cases[i].rank,
                                 &cases[i].count);
      passed &= is_refused (trial, &call, "offsets", false, cases[i].name);
    }
  return passed;
}

static void
bad_arguments (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  const struct smx_operator *op = problem.op;
  problem.sizes.T = 5;
  for (int backward = 0; backward < 2; backward++)
    {
      struct trial trial;
      struct trial_snapshot before, after;
      problem.backward = backward;
      start_trial (&trial, context, &problem);
      require_trial (&trial, trial_capture (&trial, &before));
      bool passed = refuses_tensors (&trial);
      passed &= refuses_attributes (&trial);
      passed &= refuses_relations (&trial);
      passed &= refuses_offsets (&trial);
      require_trial (&trial, trial_capture (&trial, &after));
      passed &= same_snapshots (op, &before, &after);
      trial_free_snapshot (op, &before);
      trial_free_snapshot (op, &after);
      /* The context is still good.  */
      finish_trial (tally, &trial, passed && check_trial (&trial));
    }
}

/* A tensor is absent by its memory kind, whatever else its view still says. */
static bool
ignores_absent_offsets (seqmix_context *context)
{
  float x[] = { 1, 2, 3 }, weight[] = { 1, 1 }, y[3] = { 0 };
  int64_t shape[] = { 1, 3, 1 }, offsets[] = { 0, -1, 1, -1, 3 };
  seqmix_conv_args args;
  seqmix_conv_init (&args, sizeof args);
  args.activation = SEQMIX_ACTIVATION_NONE;
  args.x = seqmix_host_tensor (x, SEQMIX_F32, 3, shape);
  args.y = seqmix_host_tensor (y, SEQMIX_F32, 3, shape);
  args.weight
      = seqmix_host_tensor (weight, SEQMIX_F32, 2, (int64_t[]){ 1, 2 });
  args.offsets = seqmix_host_tensor (offsets, SEQMIX_I64, 1, (int64_t[]){ 3 });
  args.offsets.strides[0] = 2;
  args.offsets.memory = SEQMIX_ABSENT;
  return seqmix_conv (context, &args) == SEQMIX_OK && y[0] == 1 && y[1] == 3
         && y[2] == 5;
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "bad arguments are refused by name",
                bad_arguments);
  tap_ok (ignores_absent_offsets (context),
          "%s: absent offsets are ignored, whatever their strides",
          device->name);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
