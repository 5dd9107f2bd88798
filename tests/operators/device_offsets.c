/* Offsets in a GPU's memory, which only its kernels read.  The sweeps draw
   them too, and plugins/cuda replays them in a graph.  With the argument
   `segments', only the long sequences run.  */

#include <stdlib.h>

#include "../trials.h"

enum
{
  SEQUENCES = 5,
  TOKENS = 135
};

/* Slow devices take the first few.  */
static const int64_t good[][SEQUENCES + 1] = {
  { 0, 3, 3, 4, 70, TOKENS },
  { 0, 64, 128, TOKENS, TOKENS, TOKENS },
  { 0, 0, 0, 0, 0, TOKENS },
  { 0, 27, 54, 81, 108, TOKENS },
};
static const int64_t bad[][SEQUENCES + 1] = {
  { 0, 70, 3, 4, 70, TOKENS },
  { 0, 3, 3, 4, 70, INT32_MAX },
  { 0, -100000, 3, 4, 70, TOKENS },
  { 0, 3, 3, 4, 70, TOKENS - 1 },
  { 0, 3, 3, 4, 70, TOKENS + 1 },
  { 1, 3, 3, 4, 70, TOKENS },
  { -64, 3, 3, 4, 70, TOKENS },
  { 0, 3, 100000, 100001, 70, TOKENS },
  { 0, 0, 0, 0, 0, 0 },
  /* Only i64 holds these.  */
  { 0, INT64_MAX, INT64_MIN, 4, 70, TOKENS },
  { 0, 3, 3, 4, 70, TOKENS + ((int64_t)1 << 32) },
};

static void
start_packed (struct trial *trial, seqmix_context *context,
              struct trial_problem problem, const int64_t *offsets,
              int64_t sequences, bool i32)
{
  pack_problem (&problem, offsets, sequences);
  problem.device_offsets = true;
  problem.tensors[trial_index (problem.op, "offsets")].f32 = i32;
  start_trial (trial, context, &problem);
}

static void
any_lengths (struct tally *tally, seqmix_context *context,
             struct trial_problem problem)
{
  size_t count = is_brief (context) ? 2 : SMX_COUNT_OF (good);
  for (size_t i = 0; i < count && has_states (problem.op); i++)
    {
      struct trial trial;
      start_packed (&trial, context, problem, good[i], SEQUENCES, i % 2);
      finish_trial (tally, &trial, check_trial (&trial));
    }
}

/* The results hold numbers before each run, and the same call is right again
   at the end.  */
static void
bad_values (struct tally *tally, seqmix_context *context,
            struct trial_problem problem)
{
  for (int i32 = 0; i32 < 2 && has_states (problem.op); i32++)
    {
      struct trial trial;
      start_packed (&trial, context, problem, good[0], SEQUENCES, i32);
      size_t count = SMX_COUNT_OF (bad) - (i32 ? 2 : 0);
      /* The kernels that find them bad are the same for every operator.  */
      if (is_brief (context) && problem.op->id != SMX_CONV)
        count = (size_t)i32;
      bool passed = true;
      for (size_t i = 0; i < count; i++)
        {
          set_results (&trial, 1);
          set_offsets (&trial, bad[i]);
          require_trial (&trial, trial_run (&trial));
          if (!results_are_nan (&trial))
            {
              tap_note ("with the bad offsets of row %zu", i);
              passed = false;
            }
        }
      set_offsets (&trial, good[3]);
      finish_trial (tally, &trial,
                    passed
                        && (count == 0
                            || (trial_fill (&trial) && check_trial (&trial))));
    }
}

/* Few heads, so that the long sequences are cut into segments.  */
static void
long_sequences (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  static const int64_t offsets[] = { 0, 70, 70, 1700, 1701, 2300, 2300 };
  seqmix_device_info device = device_of (context);
  bool has_segments = problem.op->id == SMX_MAMBA1_SCAN
                      || (is_scan (problem.op) && problem.dtype == SEQMIX_BF16
                          && has_tensor_path (&device));
  if (!has_segments)
    return;
  problem.sizes.H = 2;
  problem.sizes.G = 1;
  problem.sizes.C = problem.sizes.P = problem.sizes.V = 16;
  problem.sizes.N = problem.sizes.K = 16;
  problem.sizes.R = 4;
  struct trial trial;
  start_packed (&trial, context, problem, offsets, SMX_COUNT_OF (offsets) - 1,
                true);
  finish_trial (tally, &trial, check_trial (&trial));
}

/* More than a work-group has work-items, read backward with gaps.  */
static void
many_sequences (struct tally *tally, seqmix_context *context,
                struct trial_problem problem)
{
  enum
  {
    MANY = 531
  };
  if (!has_states (problem.op)
      || (is_brief (context) && problem.op->id != SMX_CONV))
    return;
  int64_t offsets[MANY + 1] = { 0 }, entries = 2 * (int64_t)MANY + 1;
  for (int s = 0; s < MANY; s++)
    offsets[s + 1] = offsets[s] + (s == 300 ? 70 : s % 3);
  /* kalman_gain needs its variance.  */
  if (problem.op->id != SMX_KALMAN_GAIN)
    exclude_states (&problem);
  struct trial trial;
  start_packed (&trial, context, problem, offsets, MANY, false);
  seqmix_tensor spread, *view = field_of (&trial, "offsets");
  tap_require (context, seqmix_tensor_allocate (context, SEQMIX_I64, 1,
                                                &entries, &spread));
  *view = seqmix_slice (&spread, 0, entries - 1, 1);
  view->shape[0] = MANY + 1;
  view->strides[0] = -2;
  set_offsets (&trial, offsets);
  bool passed = check_trial (&trial);
  offsets[MANY - 1] = 0;
  set_offsets (&trial, offsets);
  require_trial (&trial, trial_run (&trial));
  passed &= results_are_nan (&trial);
  finish_trial (tally, &trial, passed);
  tap_require (context, seqmix_tensor_free (context, &spread));
}

static void
test_refusals (seqmix_context *context, const seqmix_device_info *device)
{
  struct trial trial;
  start_packed (
      &trial, context,
      typical_problem (smx_operators[SMX_CONV], SEQMIX_F32, false, 1, TOKENS),
      good[0], SEQUENCES, true);
  seqmix_tensor *offsets = field_of (&trial, "offsets");
  offsets->handle = field_of (&trial, "y")->handle;
  offsets->offset = field_of (&trial, "y")->offset;
  bool passed = refused_with (
      context, seqmix_call (context, "conv", &trial.args, NULL),
      SEQMIX_ERROR_ARGUMENT, "y is written, but overlaps offsets");
  offsets->shape[0] = 1;
  passed &= refused_with (context,
                          seqmix_call (context, "conv", &trial.args, NULL),
                          SEQMIX_ERROR_ARGUMENT, "offsets has no sequence");
  trial_destroy (&trial);
  tap_ok (passed, "%s: what is wrong without reading them is refused",
          device->name);
}

static void
test_segments (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "segments", long_sequences);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  each_typical (context, device, "sequences of any lengths", any_lengths);
  each_typical (context, device, "bad offsets give NaN", bad_values);
  test_segments (context, device);
  each_typical (context, device, "many sequences", many_sequences);
  test_refusals (context, device);
}

int
main (int argc, char **argv)
{
  bool only_segments = argc > 1 && strcmp (argv[1], "segments") == 0;
  tap_each_device ("opencl,cuda", only_segments ? test_segments : test_device);
  return tap_done ();
}
