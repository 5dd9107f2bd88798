/* Values and sizes at which other implementations have failed.  */

#include <float.h>
#include <stdlib.h>

#include "../trials.h"
#include "operators/primitives.h"

/* Raw dt is USUAL, or random if that is NaN, but SPECIAL at one token.  */
static const struct decay
{
  double a_log, usual, special, dt_max;
} decays[] = {
  { 3, 0.5, 0.5, INFINITY },        /* a log decay of -20 throughout */
  { 3, NAN, 1, INFINITY },          /* the same, varying */
  { 100, NAN, -200, INFINITY },     /* a rate past f32, times a step of zero */
  { 0, 100, 100, INFINITY },        /* exp (dt) overflows in f32 */
  { 2.75, -6, 100, INFINITY },      /* small steps after a huge one */
  { 2.75, -6, 1000, INFINITY },     /* a decay of exactly zero */
  { -2, NAN, -INFINITY, INFINITY }, /* a step of zero */
  { -2, -200, -200, INFINITY },     /* nothing but those */
  { 2, -4, INFINITY, 8 },           /* infinite, but limited */
  { -INFINITY, -3, 1, INFINITY },   /* no decay at all */
};

/* NaN stands for random values.  FIELD is SPECIAL at one token.  Where steps
   add up to thousands the angle is small: f32 cannot hold so many turns to the
   tolerance.  */
static const struct mamba3_decay
{
  double a, dt, angle;
  const char *field;
  double special;
} mamba3_decays[] = {
  { 20, 0.5, NAN, "dt", 0.5 },        /* a log decay of -20 throughout */
  { 20, NAN, NAN, "dt", 1 },          /* the same, varying */
  { 1, 100, 0x1p-10, "dt", 100 },     /* exp (dt) overflows in f32 */
  { 16, -6, NAN, "dt", 100 },         /* small steps after a huge one */
  { 16, -6, 0x1p-6, "dt", 1000 },     /* a decay of exactly zero */
  { -2, NAN, NAN, "dt", -INFINITY },  /* a step of zero */
  { -2, -3, NAN, "a", 1000 },         /* exp (a) overflows */
  { -INFINITY, -3, NAN, "dt", 1 },    /* only the floor's decay */
  { -2, -3, NAN, "trap", -INFINITY }, /* the last token's term alone */
  { -2, -3, NAN, "angle", INFINITY }, /* the fastest rotation */
};

static void
set_unless_nan (seqmix_context *context, seqmix_tensor view, double value)
{
  if (!isnan (value))
    set_all (context, view, value);
}

/* One past the first chunk, or a step's only one.  */
static seqmix_tensor
special_token (const seqmix_tensor *view)
{
  return seqmix_slice (view, 1, smx_min (70, view->shape[1] - 1), 1);
}

static void
extreme_mamba3_decays (struct tally *tally, seqmix_context *context,
                       struct trial_problem problem)
{
  for (size_t i = 0; i < SMX_COUNT_OF (mamba3_decays); i++)
    {
      const struct mamba3_decay *decay = &mamba3_decays[i];
      struct trial trial;
      problem.seed = i;
      start_trial (&trial, context, &problem);
      set_all (context, *field_of (&trial, "a"), decay->a);
      set_unless_nan (context, *field_of (&trial, "dt"), decay->dt);
      set_unless_nan (context, *field_of (&trial, "angle"), decay->angle);
      set_all (context, special_token (field_of (&trial, decay->field)),
               decay->special);
      finish_trial (tally, &trial, check_trial (&trial));
    }
}

/* Its backward pass takes tensor cores only without states and the norm.  */
static void
extreme_mimo_decays (struct tally *tally, seqmix_context *context,
                     struct trial_problem problem)
{
  if (problem.dtype != SEQMIX_BF16 || !device_of (context).is_gpu)
    return;
  exclude_states (&problem);
  extreme_mamba3_decays (tally, context, problem);
  exclude_tensor (&problem, "norm_weight");
  extreme_mamba3_decays (tally, context, problem);
}

/* It has no limit on dt, and takes A either way.  */
static void
extreme_mamba1_decays (struct tally *tally, seqmix_context *context,
                       struct trial_problem problem)
{
  for (size_t i = 0; i < 2 * SMX_COUNT_OF (decays); i++)
    {
      const struct decay *decay = &decays[i / 2];
      double A = -exp (decay->a_log);
      bool activated = i % 2;
      if (decay->dt_max < INFINITY || (activated && A < -FLT_MAX))
        continue;
      struct trial trial;
      problem.seed = i;
      start_trial (&trial, context, &problem);
      seqmix_mamba1_scan_args *args = (void *)&trial.args;
      args->a_activated = activated;
      set_all (context, args->a_log, activated ? A : decay->a_log);
      set_unless_nan (context, args->dt, decay->usual);
      set_all (context, special_token (&args->dt), decay->special);
      finish_trial (tally, &trial, check_trial (&trial));
    }
}

static void
extreme_decays (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  if (trial_index (problem.op, "dt") < 0)
    return;
  exclude_tensor (&problem, "dt_bias");
  if (problem.op->id == SMX_MIMO_SCAN)
    extreme_mimo_decays (tally, context, problem);
  if (problem.op->id == SMX_MAMBA1_SCAN)
    {
      extreme_mamba1_decays (tally, context, problem);
      return;
    }
  if (has_phase (problem.op))
    {
      extreme_mamba3_decays (tally, context, problem);
      return;
    }
  for (size_t i = 0; i < SMX_COUNT_OF (decays); i++)
    {
      struct trial trial;
      problem.seed = i;
      start_trial (&trial, context, &problem);
      seqmix_mamba2_scan_args *args = (void *)&trial.args;
      args->dt_max = decays[i].dt_max;
      set_all (context, args->a_log, decays[i].a_log);
      set_unless_nan (context, args->dt, decays[i].usual);
      set_all (context, special_token (&args->dt), decays[i].special);
      finish_trial (tally, &trial, check_trial (&trial));
    }
}

static void
extreme_steps (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  problem.sizes.T = 1;
  problem.backward = false;
  extreme_decays (tally, context, problem);
}

/* Gates and activations whose exponentials overflow.  */
static void
saturated_gates (struct tally *tally, seqmix_context *context,
                 struct trial_problem problem)
{
  const char *field = problem.op->id == SMX_CONV ? "bias" : "z";
  if (trial_index (problem.op, field) < 0)
    return;
  struct trial trial;
  start_trial (&trial, context, &problem);
  const seqmix_tensor *gate = field_of (&trial, field);
  set_all (context, seqmix_slice (gate, gate->rank - 1, 1, 1), -1000);
  set_all (context, seqmix_slice (gate, gate->rank - 1, 2, 1), 100);
  finish_trial (tally, &trial, check_trial (&trial));
}

/* Groups of scale 1, 100 and 0 must not see each other.  */
static void
unequal_groups (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  if (problem.op->id != SMX_GATED_NORM)
    return;
  seqmix_gated_norm_args *args = (void *)&problem.attributes;
  int64_t size = problem.sizes.C;
  args->groups = 3;
  problem.sizes.C = 3 * size;
  for (args->gate_first = 0; args->gate_first < 2; args->gate_first++)
    for (int zeros = 0; zeros < 2; zeros++)
      {
        struct trial trial;
        start_trial (&trial, context, &problem);
        set_all (context, seqmix_slice (field_of (&trial, "x"), 2, size, size),
                 zeros ? 0 : 100);
        finish_trial (tally, &trial, check_trial (&trial));
      }
}

/* In a regression loss, NaN marks a missing target.  */
static void
no_known_target (struct tally *tally, seqmix_context *context,
                 struct trial_problem problem)
{
  if (!is_loss (problem.op) || trial_indices_row (problem.op) >= 0)
    return;
  struct trial trial;
  start_trial (&trial, context, &problem);
  set_all (context, *field_of (&trial, "target"), NAN);
  finish_trial (tally, &trial, check_trial (&trial));
}

/* More terms than one round of a GPU's partial sums takes.  */
static void
long_losses (struct tally *tally, seqmix_context *context,
             struct trial_problem problem)
{
  if (!is_loss (problem.op) || problem.dtype != SEQMIX_F32)
    return;
  problem.sizes = (struct smx_sizes){ .B = 3, .T = 1001, .C = 707 };
  check_problem (tally, context, &problem);
}

static void
partial_chunks (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  static const int64_t lengths[] = { 1, 2, 3, 63, 64, 65, 255, 257 };
  problem.sizes.B = 1;
  for (size_t i = 0; i < SMX_COUNT_OF (lengths); i++)
    {
      problem.sizes.T = lengths[i];
      check_problem (tally, context, &problem);
    }
}

static void
partial_tiles (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  static const int64_t sizes[][2]
      = { { 1, 256 },  { 256, 1 }, { 3, 16 },   { 16, 60 },
          { 60, 100 }, { 100, 3 }, { 256, 256 } };
  problem.sizes
      = (struct smx_sizes){ .B = 1, .T = 67, .H = 2, .G = 1, .W = 4 };
  seqmix_device_info device = device_of (context);
  size_t stride
      = is_costly (context, problem.op) || is_oracle (&device) ? 4 : 1;
  for (size_t i = 0; i < SMX_COUNT_OF (sizes); i += stride)
    {
      problem.sizes.P = problem.sizes.C = problem.sizes.K = sizes[i][0];
      problem.sizes.N = problem.sizes.V = sizes[i][1];
      problem.sizes.R = sizes[i][1] / 2;
      problem.sizes.M = sizes[i][0] + 1;
      fit_mimo (&problem);
      check_problem (tally, context, &problem);
    }
}

/* States pass through, what is added to stays as it was BEFORE, and the
   parameters' gradients are zero.  */
static bool
is_empty_result (const struct smx_operator *op,
                 const struct trial_snapshot *before,
                 const struct trial_snapshot *got)
{
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    {
      const seqmix_tensor *result = TRIAL_TENSOR (got, slot);
      const double *source = NULL;
      if (!slot.written || !smx_present (result))
        continue;
      if (slot.read)
        source = smx_data (TRIAL_TENSOR (before, slot));
      if (smx_is_state (slot.spec))
        {
          struct trial_slot other = slot;
          other.spec = smx_other_side (slot.spec);
          source = smx_data (TRIAL_TENSOR (got, other));
        }
      for (int64_t i = 0; i < smx_elements (result); i++)
        if (smx_load (result->handle, SEQMIX_F64, i)
            != (source ? source[i] : 0))
          return false;
    }
  return true;
}

static void
check_empty (struct tally *tally, seqmix_context *context,
             const struct trial_problem *problem)
{
  struct trial trial;
  start_trial (&trial, context, problem);
  struct trial_snapshot before;
  require_trial (&trial, trial_capture (&trial, &before));
  struct trial_snapshot got = run_and_capture (&trial);
  bool passed = is_empty_result (problem->op, &before, &got);
  trial_free_snapshot (problem->op, &before);
  trial_free_snapshot (problem->op, &got);
  finish_trial (tally, &trial, passed);
}

static void
empty_input (struct tally *tally, seqmix_context *context,
             struct trial_problem problem)
{
  static const int64_t offsets[] = { 0, 0, 0 };
  if (problem.op->id == SMX_CLIP || problem.op->id == SMX_ADAMW)
    return;
  resize_problem (&problem, 2, 0);
  check_empty (tally, context, &problem);
  resize_problem (&problem, 0, 5);
  check_empty (tally, context, &problem);
  for (int sequences = 0; sequences < 3 && has_states (problem.op);
       sequences++)
    {
      pack_problem (&problem, offsets, sequences);
      check_empty (tally, context, &problem);
    }
}

/* More than the 65,535 that the second axis of a GPU's grid holds.  */
static void
many_sequences (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  enum
  {
    SEQUENCES = 70000
  };
  if (problem.dtype != SEQMIX_F32)
    return;
  /* Backward, each sequence costs a scan a whole chunk.  */
  if (is_brief (context) && has_states (problem.op))
    problem.backward = false;
  problem.sizes = (struct smx_sizes){ .B = SEQUENCES,
                                      .C = 2,
                                      .K = 2,
                                      .V = 2,
                                      .W = 3,
                                      .H = 1,
                                      .G = 1,
                                      .P = 2,
                                      .N = 2,
                                      .R = 1 };
  resize_problem (&problem, SEQUENCES, 1);
  check_problem (tally, context, &problem);
  if (is_costly (context, problem.op))
    return;
  resize_problem (&problem, SEQUENCES, 2);
  check_problem (tally, context, &problem);
  if (!has_states (problem.op))
    return;
  int64_t *offsets = zeroed (SEQUENCES + 1, sizeof *offsets);
  for (int64_t s = 0; s <= SEQUENCES; s++)
    offsets[s] = 2 * s;
  pack_problem (&problem, offsets, SEQUENCES);
  check_problem (tally, context, &problem);
  free (offsets);
}

/* All tensors and gradients alike; the sweep mixes them.  */
static void
every_layout (struct tally *tally, seqmix_context *context,
              struct trial_problem problem)
{
  problem.sizes.T = 9;
  for (int layout = TRIAL_PADDED; layout < TRIAL_LAYOUT_COUNT; layout++)
    {
      for (int row = 0; row < SMX_MAX_TENSORS; row++)
        problem.tensors[row].layout = problem.gradients[row].layout = layout;
      check_problem (tally, context, &problem);
    }
}

/* Swaps the last two axes of each state in memory.  */
static void
transpose_states (struct trial *trial)
{
  for (struct trial_slot slot = { 0 };
       trial_next_slot (trial->problem.op, &slot);)
    {
      seqmix_tensor *view = TRIAL_TENSOR (trial, slot);
      if (!smx_is_state (slot.spec) || !smx_present (view))
        continue;
      view->strides[view->rank - 1] = view->shape[view->rank - 2];
      view->strides[view->rank - 2] = 1;
    }
  require_trial (trial, trial_fill (trial));
}

/* Beside dense tokens, in a scan and in a step that updates them in place.  */
static void
transposed_states (struct tally *tally, seqmix_context *context,
                   struct trial_problem problem)
{
  if (!has_states (problem.op))
    return;
  for (int step = 0; step < 2; step++)
    {
      problem.sizes.T = step ? 1 : 9;
      problem.in_place = step;
      problem.backward = !step;
      struct trial trial;
      start_trial (&trial, context, &problem);
      transpose_states (&trial);
      finish_trial (tally, &trial, check_trial (&trial));
    }
}

/* A BLAS may take these for GEMV, and keep the NaN that c starts with.  */
static void
thin_products (struct tally *tally, seqmix_context *context,
               struct trial_problem problem)
{
  if (problem.op->id != SMX_GEMM)
    return;
  for (int ones = 1; ones < 8; ones++)
    {
      problem.sizes.M = ones & 1 ? 1 : 33;
      problem.sizes.N = ones & 2 ? 1 : 18;
      problem.sizes.K = ones & 4 ? 1 : 70;
      check_problem (tally, context, &problem);
    }
}

/* Every third element of an array, backward.  The second call has more.  */
static void
strided_offsets (struct tally *tally, seqmix_context *context,
                 struct trial_problem problem)
{
  static const int64_t offsets[] = { 0, 3, 3, 4, 70, 75 };
  for (int64_t sequences = 3; sequences <= 5 && has_states (problem.op);
       sequences += 2)
    {
      int64_t spread[3 * SMX_COUNT_OF (offsets)] = { 0 };
      for (int64_t s = 0; s <= sequences; s++)
        spread[3 * (sequences - s)] = offsets[s];
      pack_problem (&problem, offsets, sequences);
      struct trial trial;
      struct trial_snapshot want;
      start_trial (&trial, context, &problem);
      require_trial (&trial, trial_expect (&trial, &want));
      field_of (&trial, "offsets")->handle = spread + 3 * sequences;
      field_of (&trial, "offsets")->strides[0] = -3;
      bool passed = trial_run (&trial) && trial_compare (&trial, &want);
      trial_free_snapshot (problem.op, &want);
      finish_trial (tally, &trial, passed);
    }
}

static void
test_infinite_norm (seqmix_context *context, const seqmix_device_info *device)
{
  static const double culprits[] = { NAN, INFINITY };
  struct tally tally = { 0 };
  struct trial_problem problem = full_problem (
      &smx_clip_operator, SEQMIX_F32, (struct smx_sizes){ .C = 5000 });
  for (size_t i = 0; i < 2 * SMX_COUNT_OF (culprits); i++)
    {
      bool measure_only = i % 2;
      ((smx_clip_args *)&problem.attributes)->measure_only = measure_only;
      struct trial trial;
      start_trial (&trial, context, &problem);
      set_all (context, *field_of (&trial, "gradient"), 2);
      set_all (context,
               seqmix_slice (field_of (&trial, "gradient"), 0, 4321, 1),
               culprits[i / 2]);
      struct trial_snapshot got = run_and_capture (&trial);
      const smx_clip_args *args = (const void *)&got.args;
      bool passed = !isfinite (smx_load (args->norm.handle, SEQMIX_F64, 0))
                    && smx_load (args->not_finite.handle, SEQMIX_F64, 0) == 1;
      for (int64_t c = 0; c < problem.sizes.C; c++)
        {
          double left = smx_load (args->gradient.handle, SEQMIX_F64, c);
          passed &= !measure_only ? left == 0
                    : c == 4321   ? !isfinite (left)
                                  : left == 2;
        }
      trial_free_snapshot (problem.op, &got);
      finish_trial (&tally, &trial, passed);
    }
  report_tally (&tally, device, "clip flags a gradient that is not finite");
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "extreme decays and dt", extreme_decays);
  each_typical (context, device, "extreme decays and dt in a step",
                extreme_steps);
  each_typical (context, device, "saturated gates", saturated_gates);
  each_typical (context, device, "groups of unequal scale", unequal_groups);
  each_typical (context, device, "no known target", no_known_target);
  each_typical (context, device, "two million terms", long_losses);
  each_typical (context, device, "partial chunks", partial_chunks);
  each_operator (context, device, "partial tiles", partial_tiles);
  each_operator (context, device, "empty input", empty_input);
  each_operator (context, device, "70,000 sequences", many_sequences);
  each_typical (context, device, "every layout", every_layout);
  each_typical (context, device, "transposed states", transposed_states);
  each_operator (context, device, "thin products", thin_products);
  each_typical (context, device, "strided offsets", strided_offsets);
  test_infinite_norm (context, device);
}

int
main (void)
{
  tap_each_device (NULL, test_device);
  return tap_done ();
}
