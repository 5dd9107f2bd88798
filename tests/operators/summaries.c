/* A segment's summary, applied to its first states and to the gradients of its
   last ones, gives what the oracle gives by running it.  */

#include <stdlib.h>

#include "../trials.h"

static bool
is_in_round (const struct smx_operator *op, const struct smx_tensor_spec *spec,
             int round)
{
  return smx_is_state (spec)
         && (op->id != SMX_KDN_SCAN
             || (strcmp (spec->name, "state") == 0) == (round == 1));
}

/* All states, and the gradients of ROUND's alone.  */
static void
keep_round (struct trial_problem *problem, int round)
{
  const struct smx_operator *op = problem->op;
  problem->backward = true;
  problem->in_place = false;
  problem->tensors[trial_index (op, "offsets")].present = false;
  for (size_t row = 0; row < op->tensor_count; row++)
    {
      problem->tensors[row].present |= smx_is_state (&op->tensors[row]);
      problem->gradients[row].present
          = is_in_round (op, &op->tensors[row], round);
    }
}

static seqmix_tensor
summary_for (const struct trial *trial)
{
  int64_t size;
  tap_require (trial->context,
               seqmix_summary_size (trial->context, trial->problem.op->name,
                                    &trial->args, &size));
  return seqmix_host_tensor (zeroed (size, sizeof (double)),
                             smx_wide_dtype (trial->problem.dtype), 1, &size);
}

/* The operator writes the other results.  The summary is applied with a call
   that has no tokens, as another segment's may be.  */
static void
run_by_summary (struct trial *trial, int round)
{
  seqmix_context *context = trial->context;
  const struct smx_operator *op = trial->problem.op;
  struct smx_args rest = trial->args;
  struct trial_snapshot other = { trial->args, trial->grads };
  seqmix_tensor summary = summary_for (trial);
  slice_tokens (op, &other, SHAPE (0, 0));
  for (size_t row = 0; row < op->tensor_count; row++)
    if (op->tensors[row].role == SMX_STATE_OUT
        && is_in_round (op, &op->tensors[row], round))
      *smx_tensor_in (&rest, &op->tensors[row]) = (seqmix_tensor){ 0 };
  REQUIRE (seqmix_summarize (context, op->name, &rest, round, &summary));
  REQUIRE (seqmix_call (context, op->name, &rest, NULL));
  REQUIRE (seqmix_apply_summary (context, op->name, &other.args, NULL, round,
                                 &summary));
  REQUIRE (seqmix_apply_summary (context, op->name, &other.args, &other.grads,
                                 round, &summary));
  free (summary.handle);
}

/* Through a summary, a 0 that stands for a new variance has no gradient.  */
static void
drop_marks (const struct trial_snapshot *want)
{
  const seqmix_kdn_scan_args *args = (const void *)&want->args;
  const seqmix_kdn_scan_args *grads = (const void *)&want->grads;
  const double *variances = smx_data (&args->variance_in);
  double *gradients = smx_data (&grads->variance_in);
  for (int64_t i = 0; i < smx_elements (&args->variance_in); i++)
    if (args->zero_is_new && variances[i] == 0)
      gradients[i] = 0;
}

/* Unless VARIANCE is negative, all the first variances have that value.  */
static void
check_rounds (struct tally *tally, seqmix_context *context,
              struct trial_problem problem, double variance)
{
  for (int round = 0; round <= (problem.op->id == SMX_KDN_SCAN); round++)
    {
      struct trial trial;
      struct trial_snapshot want;
      keep_round (&problem, round);
      start_trial (&trial, context, &problem);
      if (variance >= 0)
        set_all (context, *field_of (&trial, "variance_in"), variance);
      require_trial (&trial, trial_expect (&trial, &want));
      if (problem.op->id == SMX_KDN_SCAN && round == 0)
        drop_marks (&want);
      run_by_summary (&trial, round);
      bool passed = trial_compare (&trial, &want);
      trial_free_snapshot (problem.op, &want);
      finish_trial (tally, &trial, passed);
    }
}

static void
test_lengths (struct tally *tally, seqmix_context *context,
              struct trial_problem problem)
{
  static const int64_t lengths[] = { 1, 2, 7, 300 };
  problem.long_memory = true;
  for (size_t i = 0; has_states (problem.op) && i < SMX_COUNT_OF (lengths);
       i++)
    {
      problem.sizes.T = lengths[i];
      check_rounds (tally, context, problem, -1);
    }
}

static void
test_random (struct tally *tally, seqmix_context *context,
             struct trial_problem typical)
{
  struct seeds seeds = sweep_seeds (tap_is_full () ? 24 : 2);
  bool is_wide = !smx_is_16_bit (typical.dtype);
  for (uint64_t seed = seeds.first;
       seed < seeds.end && has_states (typical.op); seed++)
    {
      seqmix_device_info device = device_of (context);
      seqmix_dtype dtype
          = is_wide && seed % 2 && supports (&device, SEQMIX_F64)
                ? SEQMIX_F64
                : typical.dtype;
      check_rounds (tally, context,
                    trial_random_problem (typical.op, dtype, seed, 2e5), -1);
    }
}

/* A few tokens forget little, so the map must be right far from its probes. */
static void
test_variances (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  static const double variances[] = { 0, 1e-9, 1e-3, 1e3, 1e7 };
  if (trial_index (problem.op, "variance_in") < 0)
    return;
  problem.long_memory = true;
  problem.sizes.T = 2;
  for (size_t i = 0; i < SMX_COUNT_OF (variances); i++)
    check_rounds (tally, context, problem, variances[i]);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  if (is_brief (context))
    {
      tap_skip (device->name, "its kernels take long to build");
      return;
    }
  each_typical (context, device, "short and long segments", test_lengths);
  each_typical (context, device, "random segments", test_random);
  each_typical (context, device, "extreme variances", test_variances);
}

#define REFUSES(call, text)                                                   \
  tap_ok (refused_with (context, call, SEQMIX_ERROR_ARGUMENT, text),          \
          "refuses: %s", text)

static int
never_send (void *data, int side, const void *buffer, int64_t bytes)
{
  (void)data, (void)side, (void)buffer, (void)bytes;
  return 1;
}

static int
never_receive (void *data, int side, void *buffer, int64_t bytes)
{
  return never_send (data, side, buffer, bytes);
}

static void
test_refusals (seqmix_context *context)
{
  struct trial trial;
  struct trial_problem problem
      = typical_problem (&smx_conv_operator, SEQMIX_F32, false, 1, 9);
  start_trial (&trial, context, &problem);
  seqmix_conv_args *args = (void *)&trial.args;
  seqmix_tensor summary = summary_for (&trial);
  seqmix_tensor shorter = seqmix_slice (&summary, 0, 0, 1);
  REFUSES (seqmix_summarize (context, "conv", args, 1, &summary),
           "no round 1");
  REFUSES (seqmix_summarize (context, "conv", args, 0, NULL), "is required");
  REFUSES (seqmix_summarize (context, "conv", args, 0, &shorter),
           "contiguous numbers of f32");
  REFUSES (seqmix_summary_size (context, "conv", args, NULL), "size is null");

  seqmix_neighbors neighbors;
  seqmix_neighbors_init (&neighbors, sizeof neighbors);
  neighbors.has_previous = 1;
  REFUSES (
      seqmix_exchange_states (context, "conv", args, NULL, &neighbors, NULL),
      "both send and receive");
  neighbors.send = never_send;
  neighbors.receive = never_receive;
  tap_ok (refused_with (context,
                        seqmix_exchange_states (context, "conv", args, NULL,
                                                &neighbors, NULL),
                        SEQMIX_ERROR_DEVICE, "received from the previous"),
          "a transport's failure is reported");
  args->history_in = (seqmix_tensor){ 0 };
  REFUSES (
      seqmix_exchange_states (context, "conv", args, NULL, &neighbors, NULL),
      "history_in is required with has_previous");
  args->offsets = seqmix_host_tensor (SHAPE (0, 9), SEQMIX_I64, 1, SHAPE (2));
  REFUSES (seqmix_summarize (context, "conv", args, 0, &summary),
           "takes no offsets");
  free (summary.handle);
  trial_destroy (&trial);

  int64_t size;
  problem = typical_problem (&smx_rotary_operator, SEQMIX_F32, false, 1, 9);
  start_trial (&trial, context, &problem);
  REFUSES (seqmix_summary_size (context, "rotary", &trial.args, &size),
           "it has no states");
  trial_destroy (&trial);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  seqmix_context *context = tap_context ("cpu");
  test_refusals (context);
  seqmix_context_destroy (context);
  return tap_done ();
}
