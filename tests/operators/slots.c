/* state_indices, snapshot_indices and 16-bit states: each sequence against the
   oracle's plain call on it alone, and every other slot untouched.  */

#include <stdlib.h>

#include "../trials.h"

enum
{
  SEQUENCES = 5,
  SLOTS = 10,
  SKIPPED = 1,
  STRAY = 3, /* out of range, if the indices are in a GPU's memory */
  MOST_TOKENS = 80
};

static const double untouched = 0.25;

struct scene
{
  int64_t tokens; /* of a batch entry */
  bool packed, snapshots, on_device;
  seqmix_dtype state_dtype;
};

struct stage
{
  struct scene scene;
  struct trial trial;
  struct trial_snapshot given;
  struct smx_args args; /* with pools for states */
  int64_t indices[SEQUENCES];
  int32_t snapshots[SEQUENCES * MOST_TOKENS];
  /* Whose state each slot should end with, after so many tokens.  */
  int64_t owner[SLOTS], after[SLOTS];
};

static seqmix_context *oracle;

static int64_t
first_token (const struct stage *stage, int64_t s)
{
  return stage->scene.packed ? stage->trial.offsets[s]
                             : s * stage->scene.tokens;
}

static int64_t
length_of (const struct stage *stage, int64_t s)
{
  return first_token (stage, s + 1) - first_token (stage, s);
}

static seqmix_tensor
tokens_of (const struct stage *stage, seqmix_tensor tensor, int64_t s,
           int64_t count)
{
  return stage->scene.packed
             ? smx_slice (tensor, 1, first_token (stage, s), count)
             : smx_slice (smx_slice (tensor, 0, s, 1), 1, 0, count);
}

/* The oracle's call on COUNT tokens of sequence S.  It writes to `given'.  */
static struct smx_args
run_alone (const struct stage *stage, int64_t s, int64_t count)
{
  const struct smx_operator *op = stage->trial.problem.op;
  struct smx_args args = stage->given.args;
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i];
      seqmix_tensor *tensor = smx_tensor_in (&args, spec);
      if (smx_is_placing (spec) || !smx_present (tensor))
        *tensor = (seqmix_tensor){ 0 };
      else if (smx_is_per_token (spec))
        *tensor = tokens_of (stage, *tensor, s, count);
      else if (smx_is_state (spec))
        *tensor = smx_slice (*tensor, 0, s, 1);
    }
  tap_require (oracle, seqmix_call (oracle, op->name, &args, NULL));
  return args;
}

static double *
values_of (seqmix_context *context, seqmix_tensor tensor)
{
  double *values = zeroed (smx_elements (&tensor), sizeof *values);
  seqmix_tensor host
      = seqmix_host_tensor (values, SEQMIX_F64, tensor.rank, tensor.shape);
  REQUIRE (seqmix_copy (context, &host, &tensor));
  return values;
}

/* With an absent WANT, whether GOT is VALUE everywhere.  */
static bool
matches (const struct stage *stage, const struct smx_tensor_spec *spec,
         seqmix_tensor got, seqmix_tensor want, double value)
{
  const struct trial_problem *problem = &stage->trial.problem;
  int64_t count = smx_elements (&got);
  double *values = values_of (stage->trial.context, got);
  double *wanted = smx_present (&want) ? values_of (oracle, want) : NULL;
  bool good = true;
  for (int64_t i = 0; i < count; i++)
    if (!wanted)
      good &= isnan (value) ? isnan (values[i]) : values[i] == value;
    else if (strcmp (spec->name, "phase") == 0)
      values[i] = wanted[i] + remainder (values[i] - wanted[i], 2 * M_PI);
  if (wanted)
    good = trial_error (values, wanted, count) <= trial_tolerance (
               problem->op,
               smx_is_16_bit (got.dtype) ? SEQMIX_BF16 : problem->dtype, false,
               count);
  if (!good)
    tap_note ("%s is wrong: T %d, packed %d, snapshots %d, on device %d, %s",
              spec->field, (int)stage->scene.tokens, stage->scene.packed,
              stage->scene.snapshots, stage->scene.on_device,
              seqmix_dtype_name (stage->scene.state_dtype));
  free (values);
  free (wanted);
  return good;
}

static bool
has_slot (const struct stage *stage, int64_t s)
{
  return stage->indices[s] >= 0 && stage->indices[s] < SLOTS;
}

static void
route (struct stage *stage, bool strays)
{
  static const int64_t own[SEQUENCES] = { 7, SEQMIX_SKIP, 0, 4, 9 };
  static const int64_t copied[SEQUENCES] = { 1, 2, 3, 5, 8 };
  memcpy (stage->indices, own, sizeof own);
  memset (stage->snapshots, 0xff, sizeof stage->snapshots);
  memset (stage->owner, 0xff, sizeof stage->owner);
  if (strays)
    stage->indices[STRAY] = stage->scene.tokens % 2 ? SLOTS : -2;
  for (int64_t s = 0; s < SEQUENCES; s++)
    {
      int64_t length = length_of (stage, s);
      int64_t slots[] = { own[s], copied[s] };
      int64_t counts[] = { length, smx_max (length * (s + 1) / SEQUENCES, 1) };
      bool snaps = stage->scene.snapshots && length > 0;
      if (snaps)
        stage->snapshots[first_token (stage, s) + counts[1] - 1]
            = (int32_t)copied[s];
      for (int i = 0; i <= snaps && has_slot (stage, s); i++)
        {
          stage->owner[slots[i]] = s;
          stage->after[slots[i]] = counts[i];
        }
    }
}

static seqmix_tensor
placed (seqmix_context *context, seqmix_tensor host, bool on_device)
{
  seqmix_tensor copy = host;
  if (on_device)
    REQUIRE (seqmix_tensor_allocate (context, host.dtype, host.rank,
                                     host.shape, &copy));
  REQUIRE (seqmix_copy (context, &copy, &host));
  return copy;
}

/* The trial's states go to their slots, and come back rounded.  */
static void
fill_pools (struct stage *stage)
{
  seqmix_context *context = stage->trial.context;
  const struct smx_operator *op = stage->trial.problem.op;
  for (size_t i = 0; i < op->tensor_count; i++)
    {
      const struct smx_tensor_spec *spec = &op->tensors[i];
      seqmix_tensor *pool = smx_tensor_in (&stage->args, spec);
      seqmix_tensor own = *pool;
      if (spec->role != SMX_STATE_IN)
        continue;
      pool->shape[0] = SLOTS;
      bool narrows = spec->may_be_narrow && stage->scene.state_dtype;
      seqmix_tensor like = *pool;
      REQUIRE (seqmix_tensor_allocate (
          context, narrows ? (int)stage->scene.state_dtype : own.dtype,
          like.rank, like.shape, pool));
      *smx_tensor_in (&stage->args, smx_other_side (spec)) = *pool;
      set_all (context, *pool, untouched);
      for (int64_t s = 0; s < SEQUENCES; s++)
        if (has_slot (stage, s))
          {
            seqmix_tensor row = smx_slice (own, 0, s, 1);
            seqmix_tensor slot = smx_slice (*pool, 0, stage->indices[s], 1);
            REQUIRE (seqmix_copy (context, &slot, &row));
            REQUIRE (seqmix_copy (context, &row, &slot));
          }
    }
}

static bool
judge_output (const struct stage *stage, const struct smx_tensor_spec *spec)
{
  bool good = true;
  for (int64_t s = 0; s < SEQUENCES; s++)
    {
      int64_t length = length_of (stage, s);
      struct smx_args alone = run_alone (stage, s, length);
      good &= matches (
          stage, spec,
          tokens_of (stage, *smx_tensor_in (&stage->args, spec), s, length),
          has_slot (stage, s) ? *smx_tensor_in (&alone, spec)
                              : (seqmix_tensor){ 0 },
          s == SKIPPED ? 0 : NAN);
    }
  return good;
}

static bool
judge_pool (const struct stage *stage, const struct smx_tensor_spec *spec)
{
  bool good = true;
  for (int64_t slot = 0; slot < SLOTS; slot++)
    {
      seqmix_tensor want = { 0 };
      if (stage->owner[slot] >= 0)
        {
          struct smx_args alone
              = run_alone (stage, stage->owner[slot], stage->after[slot]);
          want = *smx_tensor_in (&alone, spec);
        }
      good &= matches (
          stage, spec,
          smx_slice (*smx_tensor_in (&stage->args, spec), 0, slot, 1), want,
          untouched);
    }
  return good;
}

static void
set_stage (struct stage *stage, seqmix_context *context,
           struct trial_problem problem, struct scene scene)
{
  static const int64_t offsets[] = { 0, 9, 12, 12, 13, MOST_TOKENS };
  problem.backward = false;
  resize_problem (&problem, SEQUENCES, scene.tokens);
  if (scene.packed)
    pack_problem (&problem, offsets, SEQUENCES);
  problem.device_offsets = scene.on_device;
  stage->scene = scene;
  start_trial (&stage->trial, context, &problem);
  stage->args = stage->trial.args;
  const seqmix_tensor *x = smx_tensor_in (&stage->args, problem.op->tensors);
  route (stage, scene.on_device && x->memory != SEQMIX_HOST);
  fill_pools (stage);
  require_trial (&stage->trial, trial_capture (&stage->trial, &stage->given));
  seqmix_tensor *routes
      = smx_tensor_in (&stage->args, smx_slots_row (problem.op));
  routes[0] = placed (
      context,
      seqmix_host_tensor (stage->indices, SEQMIX_I64, 1, SHAPE (SEQUENCES)),
      scene.on_device);
  if (scene.snapshots)
    routes[1] = placed (
        context,
        seqmix_host_tensor (stage->snapshots, SEQMIX_I32, 2, x->shape),
        scene.on_device);
}

static void
strike_stage (struct tally *tally, struct stage *stage, bool good)
{
  seqmix_context *context = stage->trial.context;
  const struct smx_operator *op = stage->trial.problem.op;
  for (size_t i = 0; i < op->tensor_count; i++)
    if (op->tensors[i].role == SMX_STATE_IN
        || (op->tensors[i].role == SMX_SLOTS && stage->scene.on_device))
      REQUIRE (seqmix_tensor_free (
          context, smx_tensor_in (&stage->args, &op->tensors[i])));
  trial_free_snapshot (op, &stage->given);
  finish_trial (tally, &stage->trial, good);
}

static void
test_scenes (struct tally *tally, seqmix_context *context,
             struct trial_problem problem)
{
  static const struct scene scenes[] = {
    { .tokens = 1 },
    { .tokens = 1, .on_device = true },
    { .tokens = 1, .on_device = true, .state_dtype = SEQMIX_BF16 },
    { .tokens = 1, .state_dtype = SEQMIX_F16 },
    { .tokens = 1, .snapshots = true },
    { .tokens = 4, .snapshots = true, .on_device = true },
    { .tokens = 3, .snapshots = true, .state_dtype = SEQMIX_BF16 },
    { .tokens = 8, .on_device = true },
    /* These need the chunked kernels.  */
    { .tokens = 70, .snapshots = true, .state_dtype = SEQMIX_F16 },
    { .packed = true },
    { .packed = true, .on_device = true },
    { .packed = true, .snapshots = true },
    { .packed = true, .snapshots = true, .on_device = true },
  };
  const struct smx_operator *op = problem.op;
  for (size_t i = 0; has_states (op) && i < SMX_COUNT_OF (scenes); i++)
    {
      if (scenes[i].tokens != 1 && is_costly (context, op))
        continue;
      struct stage stage;
      set_stage (&stage, context, problem, scenes[i]);
      REQUIRE (seqmix_call (context, op->name, &stage.args, NULL));
      bool good = true;
      for (size_t row = 0; row < op->tensor_count; row++)
        if (op->tensors[row].role == SMX_OUTPUT)
          good &= judge_output (&stage, &op->tensors[row]);
        else if (op->tensors[row].role == SMX_STATE_OUT)
          good &= judge_pool (&stage, &op->tensors[row]);
      strike_stage (tally, &stage, good);
    }
}

/* Without indices, and with either side absent.  */
static void
test_narrow (struct tally *tally, seqmix_context *context,
             struct trial_problem problem)
{
  problem.backward = false;
  problem.state_dtype = SEQMIX_BF16;
  for (int i = 0;
       problem.dtype == SEQMIX_BF16 && is_scan (problem.op) && i < 8; i++)
    {
      struct trial_problem varied = problem;
      resize_problem (&varied, 3, i & 1 ? 1 : 70);
      varied.in_place = i & 2;
      if (i >= 4)
        exclude_tensor (&varied, i & 2 ? "state_in" : "state_out");
      check_problem (tally, context, &varied);
    }
}

#define REFUSES(call, text)                                                   \
  tap_ok (refused_with (context, call, SEQMIX_ERROR_ARGUMENT, text),          \
          "%s: refuses: %s", device->name, text)

static void
test_refusals (seqmix_context *context, const seqmix_device_info *device)
{
  struct stage stage;
  struct tally tally = { 0 };
  set_stage (
      &stage, context,
      typical_problem (&smx_mamba2_scan_operator, SEQMIX_F32, false, 1, 1),
      (struct scene){ .tokens = 2, .snapshots = true });
  seqmix_mamba2_scan_args good, args, grads;
  memcpy (&good, &stage.args, sizeof good);
  double *before = values_of (context, good.state_in);
  seqmix_mamba2_scan_init (&grads, sizeof grads);
  REFUSES (seqmix_mamba2_scan_backward (context, &good, &grads),
           "only for the forward pass");
  args = good, args.state_indices.shape[0]--;
  REFUSES (seqmix_mamba2_scan (context, &args),
           "state_indices has shape [4], but must be [S], which is [5]");
  args = good, args.snapshot_indices.dtype = SEQMIX_F32;
  REFUSES (seqmix_mamba2_scan (context, &args),
           "snapshot_indices is f32, but must be i64 or i32");
  args = good, args.state_in = (seqmix_tensor){ 0 };
  REFUSES (seqmix_mamba2_scan (context, &args),
           "state_out must be the very same view as state_in");
  args = good, args.state_out = (seqmix_tensor){ 0 };
  REFUSES (seqmix_mamba2_scan (context, &args), "needs a state to write");
  args.state_in = args.snapshot_indices = args.state_out;
  REFUSES (seqmix_mamba2_scan (context, &args), "needs an incoming state");
  args = good, args.state_in.dtype = args.state_out.dtype = SEQMIX_I32;
  REFUSES (seqmix_mamba2_scan (context, &args), "must be f32, bf16 or f16");
  stage.snapshots[1] = (int32_t)stage.indices[4];
  REFUSES (seqmix_mamba2_scan (context, &good),
           "snapshot_indices[0,1] is 9, a slot that is written twice");
  stage.indices[2] = SLOTS;
  REFUSES (seqmix_mamba2_scan (context, &good),
           "state_indices[2] is 10, but the states have 10 slots");
  stage.indices[2] = -2;
  REFUSES (seqmix_mamba2_scan (context, &good), "state_indices[2] is -2");
  double *after = values_of (context, good.state_in);
  strike_stage (&tally, &stage,
                memcmp (before, after,
                        (size_t)smx_elements (&good.state_in) * sizeof *after)
                    == 0);
  report_tally (&tally, device, "and leaves the states");
  free (before);
  free (after);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "slots and snapshots", test_scenes);
  each_typical (context, device, "16-bit states", test_narrow);
  test_refusals (context, device);
}

int
main (void)
{
  oracle = tap_context ("oracle");
  tap_each_device (NULL, test_device);
  seqmix_context_destroy (oracle);
  return tap_done ();
}
