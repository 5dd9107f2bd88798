#include "trials.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void
print_trial (const struct trial *trial)
{
  tap_note ("%s", trial_describe (&trial->problem).text);
  for (const char *line = trial->report; *line;)
    {
      int length = (int)strcspn (line, "\n");
      tap_note ("  %.*s", length, line);
      line += length + (line[length] != '\0');
    }
}

void
require_trial (const struct trial *trial, bool ok)
{
  if (ok)
    return;
  print_trial (trial);
  tap_bail_out ("a trial cannot be set up");
}

void
start_trial (struct trial *trial, seqmix_context *context,
             const struct trial_problem *problem)
{
  require_trial (trial, trial_create (trial, context, problem));
}

void
finish_trial (struct tally *tally, struct trial *trial, bool passed)
{
  tally->cases++;
  tally->failures += !passed;
  tally->worst = fmax (tally->worst, trial->worst);
  if (!passed)
    print_trial (trial);
  trial_destroy (trial);
}

void
check_problem (struct tally *tally, seqmix_context *context,
               const struct trial_problem *problem)
{
  struct trial trial;
  bool passed
      = trial_create (&trial, context, problem) && check_trial (&trial);
  finish_trial (tally, &trial, passed);
}

void
report_tally (struct tally *tally, const seqmix_device_info *device,
              const char *what, ...)
{
  char name[200];
  va_list values;
  va_start (values, what);
  vsnprintf (name, sizeof name, what, values);
  va_end (values);
  tap_ok (tally->cases > 0 && tally->failures == 0,
          "%s: %s (%d of %d; %.2g of the tolerance)", device->name, name,
          tally->cases - tally->failures, tally->cases, tally->worst);
  *tally = (struct tally){ 0 };
}

void
fit_mimo (struct trial_problem *problem)
{
  struct smx_sizes *sizes = &problem->sizes;
  if (problem->op->id != SMX_MIMO_SCAN)
    return;
  sizes->N += sizes->N % 2;
  if (sizes->M < 1 || sizes->M > 16)
    sizes->M = 3;
  trial_include (problem, ""); /* which lets the recipe settle it */
}

struct trial_problem
full_problem (const struct smx_operator *op, seqmix_dtype dtype,
              struct smx_sizes sizes)
{
  struct trial_problem problem = trial_plain_problem (op, dtype, sizes);
  trial_include (&problem, "*");
  if (op->id == SMX_DELTA_SCAN)
    {
      exclude_tensor (&problem, "a_log");
      exclude_tensor (&problem, "dt_bias");
    }
  if (op->id == SMX_CLIP)
    exclude_tensor (&problem, "measured");
  trial_include_gradients (&problem);
  problem.long_memory = true;
  fit_mimo (&problem);
  return problem;
}

struct trial_problem
typical_problem (const struct smx_operator *op, seqmix_dtype dtype, bool tiled,
                 int64_t batch, int64_t tokens)
{
  static const struct smx_sizes odd
      = { .C = 21, .W = 4, .H = 6, .G = 3, .P = 5, .N = 7, .R = 2 };
  static const struct smx_sizes even
      = { .C = 128, .W = 4, .H = 4, .G = 2, .P = 64, .N = 64, .R = 16 };
  struct smx_sizes sizes = tiled ? even : odd;
  if (in_delta_family (op))
    sizes.K = sizes.N;
  sizes.V = sizes.P;
  sizes.M = tiled ? 2 : 0;
  struct trial_problem problem = full_problem (op, dtype, sizes);
  if (op->id == SMX_DELTA_SCAN && tiled)
    use_beta (&problem);
  resize_problem (&problem, batch, tokens);
  return problem;
}

void
resize_problem (struct trial_problem *problem, int64_t batch, int64_t tokens)
{
  problem->sizes.B = batch;
  problem->sizes.T = tokens;
  if (problem->op->id != SMX_MIMO_SCAN)
    problem->sizes.M = batch * tokens;
  fit_mimo (problem);
}

static void
test_typical (seqmix_context *context, const seqmix_device_info *device,
              const struct smx_operator *op, const char *what,
              typical_test *test)
{
  int last = smx_takes_dtype (op, SEQMIX_BF16);
  if (is_scan (op) && !is_slow (device) && scans_on_mma (device, SEQMIX_F32))
    last = 2;
  for (int tiled = 0; tiled <= last; tiled++)
    {
      seqmix_dtype dtype = tiled == 1 ? SEQMIX_BF16 : SEQMIX_F32;
      if (!supports (device, dtype))
        continue;
      struct tally tally = { 0 };
      /* The oracle has no tiles, and takes long over large heads.  */
      bool large = tiled && !is_oracle (device);
      struct trial_problem problem
          = typical_problem (op, dtype, large, 2, 130);
      if (tiled && op->id == SMX_DELTA_SCAN)
        use_beta (&problem);
      test (&tally, context, problem);
      if (op->id == SMX_DELTA_SCAN)
        {
          use_raw_gates (&problem, 0);
          if (tiled)
            use_one_decay (&problem);
          test (&tally, context, problem);
        }
      if (tally.cases > 0)
        report_tally (&tally, device, "%s in %s: %s", op->name,
                      seqmix_dtype_name (dtype), what);
    }
}

void
each_typical (seqmix_context *context, const seqmix_device_info *device,
              const char *what, typical_test *test)
{
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    if (smx_operators[id]->has_backward)
      test_typical (context, device, smx_operators[id], what, test);
}

void
each_operator (seqmix_context *context, const seqmix_device_info *device,
               const char *what, typical_test *test)
{
  for (int id = 0; id < SMX_OPERATOR_COUNT; id++)
    test_typical (context, device, smx_operators[id], what, test);
}

bool
is_per_token (const struct smx_tensor_spec *spec)
{
  return strncmp (spec->shape, "BT", 2) == 0;
}

static bool
has_state_of (const struct smx_operator *op, const char *shape)
{
  int row = trial_index (op, "state_in");
  return row >= 0 && strcmp (op->tensors[row].shape, shape) == 0;
}

bool
is_scan (const struct smx_operator *op)
{
  return has_state_of (op, "SHPN") || has_delta_rule (op);
}

bool
has_phase (const struct smx_operator *op)
{
  return trial_index (op, "phase_in") >= 0;
}

bool
has_delta_rule (const struct smx_operator *op)
{
  return has_state_of (op, "SHKV");
}

bool
in_delta_family (const struct smx_operator *op)
{
  return trial_index (op, "variance_in") >= 0 || has_delta_rule (op);
}

bool
belongs_to_mixers (const struct smx_operator *op)
{
  return SMX_LIST_HAS (SMX_MIXER_OPERATORS, op->id);
}

bool
is_loss (const struct smx_operator *op)
{
  return SMX_LIST_HAS (SMX_LOSSES, op->id);
}

bool
is_named_in (const struct smx_operator *op, char *const *names)
{
  bool named = !*names;
  for (char *const *name = names; *name; name++)
    {
      if (!smx_find_operator (*name))
        tap_bail_out ("there is no operator \"%s\"", *name);
      named |= strcmp (*name, op->name) == 0;
    }
  return named;
}

bool
has_states (const struct smx_operator *op)
{
  return trial_index (op, "offsets") >= 0;
}

void
exclude_tensor (struct trial_problem *problem, const char *field)
{
  int row = trial_index (problem->op, field);
  problem->tensors[row].present = problem->gradients[row].present = false;
}

void
exclude_states (struct trial_problem *problem)
{
  for (size_t row = 0; row < problem->op->tensor_count; row++)
    {
      const char *field = problem->op->tensors[row].field;
      if (strstr (field, "_in") || strstr (field, "_out"))
        exclude_tensor (problem, field);
    }
}

void
use_beta (struct trial_problem *problem)
{
  exclude_tensor (problem, "kappa");
  trial_include (problem, "beta");
  trial_include_gradients (problem);
}

void
use_raw_gates (struct trial_problem *problem, double decay_bound)
{
  seqmix_delta_scan_args *args = (void *)&problem->attributes;
  use_beta (problem);
  trial_include (problem, "a_log dt_bias");
  trial_include_gradients (problem);
  args->decay_bound = decay_bound;
  args->beta_max = 2;
}

void
use_one_decay (struct trial_problem *problem)
{
  problem->tensors[trial_index (problem->op, "log_decay")].form = 1;
  problem->tensors[trial_index (problem->op, "dt_bias")].form = 1;
}

void
pack_problem (struct trial_problem *problem, const int64_t *offsets,
              int64_t sequences)
{
  trial_include (problem, "offsets");
  problem->offsets = offsets;
  problem->sizes.B = 1;
  problem->sizes.S = sequences;
  problem->sizes.T = offsets[sequences];
}

void
set_offsets (struct trial *trial, const int64_t *offsets)
{
  memcpy (trial->offsets, offsets,
          (size_t)(trial->problem.sizes.S + 1) * sizeof *offsets);
  require_trial (trial, trial_send_offsets (trial));
}

void
slice_tokens (const struct smx_operator *op, struct trial_snapshot *call,
              const int64_t *bounds)
{
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    {
      seqmix_tensor *tensor = TRIAL_TENSOR (call, slot);
      if (smx_present (tensor) && is_per_token (slot.spec))
        *tensor = seqmix_slice (tensor, 1, bounds[0], bounds[1] - bounds[0]);
    }
}

seqmix_tensor *
field_of (struct trial *trial, const char *field)
{
  const struct smx_operator *op = trial->problem.op;
  return smx_tensor_in (&trial->args, &op->tensors[trial_index (op, field)]);
}

struct trial_snapshot
run_and_capture (struct trial *trial)
{
  struct trial_snapshot snapshot;
  require_trial (trial, trial_run (trial));
  require_trial (trial, trial_capture (trial, &snapshot));
  return snapshot;
}

bool
same_bits (const seqmix_tensor *a, const seqmix_tensor *b)
{
  return smx_bytes (a) == 0
         || memcmp (smx_data (a), smx_data (b), (size_t)smx_bytes (a)) == 0;
}

bool
same_snapshots (const struct smx_operator *op, const struct trial_snapshot *a,
                const struct trial_snapshot *b)
{
  bool same = true;
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    if (!same_bits (TRIAL_TENSOR (a, slot), TRIAL_TENSOR (b, slot)))
      {
        tap_note ("%s%s differs", slot.is_gradient ? "the gradient of " : "",
                  slot.spec->field);
        same = false;
      }
  return same;
}

seqmix_tensor
imaginary_tensor (const seqmix_tensor *like, struct trial_slot slot)
{
  /* No tensor may span more than 2^56 bytes.  */
  uintptr_t address = (uintptr_t)(1 + 2 * slot.row + slot.is_gradient) << 57;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it points at nothing
  return smx_dense ((void *)address, SEQMIX_HOST, like->dtype, like->rank,
                    like->shape);
}

void
set_all (seqmix_context *context, seqmix_tensor view, double value)
{
  tap_require (context, trial_spread (context, &view, &value));
}

void
set_results (struct trial *trial, double value)
{
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    if (slot.written && smx_present (TRIAL_TENSOR (trial, slot)))
      set_all (trial->context, *TRIAL_TENSOR (trial, slot), value);
}

bool
results_are_nan (struct trial *trial)
{
  const struct smx_operator *op = trial->problem.op;
  struct trial_snapshot got;
  require_trial (trial, trial_capture (trial, &got));
  bool passed = true;
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    {
      const seqmix_tensor *result = TRIAL_TENSOR (&got, slot);
      if (!slot.written || !smx_present (result))
        continue;
      const double *values = smx_data (result);
      int64_t numbers = 0;
      for (int64_t i = 0; i < smx_elements (result); i++)
        numbers += !isnan (values[i]);
      if (numbers > 0)
        tap_note ("%s%s has %jd numbers",
                  slot.is_gradient ? "the gradient of " : "", slot.spec->field,
                  (intmax_t)numbers);
      passed &= numbers == 0;
    }
  trial_free_snapshot (op, &got);
  return passed;
}

bool
is_oracle (const seqmix_device_info *device)
{
  return strcmp (device->name, "oracle") == 0;
}

bool
is_slow (const seqmix_device_info *device)
{
  return device->is_gpu ? strncmp (device->description, "emulator", 8) == 0
                        : strncmp (device->name, "opencl", 6) == 0;
}

bool
is_brief (seqmix_context *context)
{
  seqmix_device_info device = device_of (context);
  return is_slow (&device) && !tap_is_full ();
}

bool
is_costly (seqmix_context *context, const struct smx_operator *op)
{
  seqmix_device_info device = device_of (context);
  return is_slow (&device)
         && (op->id == SMX_MAMBA1_SCAN || has_phase (op)
             || in_delta_family (op));
}

static uint64_t
number_from (const char *variable, uint64_t usual)
{
  const char *text = getenv (variable);
  return text && *text ? strtoull (text, NULL, 10) : usual;
}

struct seeds
sweep_seeds (int usual)
{
  uint64_t first = number_from ("SEQMIX_TEST_SEED", 1);
  return (struct seeds){
    first, first + number_from ("SEQMIX_TEST_CASES", (uint64_t)usual)
  };
}
