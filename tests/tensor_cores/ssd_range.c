/* Both Mambas in f16, on inputs whose results fit it, while a state, its
   gradient or a product of two inputs is far too large or too small.  */

#include "../trials.h"

/* The powers of two that x, b, c and dy are multiplied by.  Each of the main
   results is linear in three of them.  */
struct exponents
{
  int x, b, c, dy;
};

/* How the other inputs follow, so that every term keeps its share.  */
static const struct degree
{
  const char *field;
  bool is_gradient;
  struct exponents in;
} degrees[] = {
  { "x", false, { .x = 1 } },
  { "last_x_in", false, { .x = 1 } },
  { "b", false, { .b = 1 } },
  { "b_bias", false, { .b = 1 } },
  { "last_k_in", false, { .b = 1 } },
  { "c", false, { .c = 1 } },
  { "c_bias", false, { .c = 1 } },
  { "d", false, { .b = 1, .c = 1 } },
  { "state_in", false, { .x = 1, .b = 1 } },
  { "y", true, { .dy = 1 } },
  { "state_out", true, { .c = 1, .dy = 1 } },
  { "last_x_out", true, { .b = 1, .c = 1, .dy = 1 } },
  { "last_k_out", true, { .x = 1, .c = 1, .dy = 1 } },
  { "phase_out", true, { .x = 1, .b = 1, .c = 1, .dy = 1 } },
};

/* A Z or DT other than zero is given to all tokens.  */
static const struct range_case
{
  const char *name;
  struct exponents of;
  double z, dt;
} cases[] = {
  { "a large state", { 11, 11, -18, -18 }, 0, 0 },
  { "a large gradient of the state", { -18, -18, 11, 11 }, 0, 0 },
  { "large c.b", { -20, 11, 11, -20 }, 0, 0 },
  { "large dy.x", { 11, -18, -18, 11 }, 0, 0 },
  { "a small state", { -12, -12, 12, 0 }, 0, 0 },
  { "a small gradient of the state", { 12, 0, -12, -12 }, 0, 0 },
  { "small c.b", { 9, -13, -13, 9 }, 0, 0 },
  { "small dy.x", { -13, 9, 9, -13 }, 0, 0 },
  { "large steps", { 12, -12, -12, -4 }, 0, 100 },
  { "a large gate", { -9, -9, -9, 10 }, 1000, 0 },
  { "a closed gate", { 6, 6, 6, 0 }, -20, 0 },
};

/* The last states' gradients also follow silu (z), which is about 2^GATE.  */
static void
scale_inputs (struct trial *trial, struct exponents of, int gate)
{
  const struct smx_operator *op = trial->problem.op;
  struct trial_snapshot now;
  require_trial (trial, trial_capture (trial, &now));
  for (struct trial_slot slot = { 0 }; trial_next_slot (op, &slot);)
    for (const struct degree *degree = degrees;
         degree < degrees + SMX_COUNT_OF (degrees); degree++)
      {
        const seqmix_tensor *copy = TRIAL_TENSOR (&now, slot);
        if (!smx_present (copy) || degree->is_gradient != slot.is_gradient
            || strcmp (degree->field, slot.spec->field) != 0)
          continue;
        struct exponents in = degree->in;
        int exponent = in.x * of.x + in.b * of.b + in.c * of.c + in.dy * of.dy;
        if (slot.is_gradient && smx_is_state (slot.spec))
          exponent += gate;
        double *values = smx_data (copy);
        for (int64_t i = 0; i < smx_elements (copy); i++)
          values[i] = ldexp (values[i], exponent);
        tap_require (
            trial->context,
            seqmix_copy (trial->context, TRIAL_TENSOR (trial, slot), copy));
      }
  trial_free_snapshot (op, &now);
}

static void
check_case (struct tally *tally, seqmix_context *context,
            const struct trial_problem *problem,
            const struct range_case *which)
{
  struct trial trial;
  start_trial (&trial, context, problem);
  double z = which->z;
  scale_inputs (&trial, which->of, z == 0 ? 0 : ilogb (z / (1 + exp (-z))));
  if (z != 0)
    set_all (context, *field_of (&trial, "z"), z);
  if (which->dt != 0)
    set_all (context, *field_of (&trial, "dt"), which->dt);
  finish_trial (tally, &trial, check_trial (&trial));
}

static struct trial_problem
problem_of (const struct smx_operator *op, int64_t N)
{
  return full_problem (
      op, SEQMIX_F16,
      (struct smx_sizes){
          .B = 1, .T = 140, .H = 2, .G = 1, .P = 80, .N = N, .R = N / 4 });
}

static void
test_ranges (seqmix_context *context, const seqmix_device_info *device,
             const struct smx_operator *op)
{
  for (size_t i = 0; i < SMX_COUNT_OF (cases); i++)
    {
      struct tally tally = { 0 };
      struct trial_problem problem = problem_of (op, 128);
      problem.seed = i;
      check_case (&tally, context, &problem, &cases[i]);
      problem = problem_of (op, 32);
      if (cases[i].z == 0)
        exclude_tensor (&problem, "z");
      exclude_tensor (&problem, "d");
      exclude_tensor (&problem, "state_in");
      check_case (&tally, context, &problem, &cases[i]);
      report_tally (&tally, device, "%s: %s", op->name, cases[i].name);
    }
}

/* Mamba-3's bias and rotation carry b, and then c, past 65504.  */
static void
test_largest_keys (seqmix_context *context, const seqmix_device_info *device)
{
  struct trial_problem problem = problem_of (&smx_mamba3_scan_operator, 128);
  struct tally tally = { 0 };
  for (int side = 0; side < 2; side++)
    {
      struct trial trial;
      start_trial (&trial, context, &problem);
      scale_inputs (
          &trial, (struct exponents){ -8, side ? 12 : -4, side ? -4 : 12, -8 },
          0);
      set_all (context, *field_of (&trial, side ? "b" : "c"), 65504);
      finish_trial (&tally, &trial, check_trial (&trial));
    }
  report_tally (&tally, device, "mamba3_scan: the largest b and c");
}

/* Later tokens of the same 16 overflow, or underflow, where these do not.  */
static void
test_causality (seqmix_context *context, const seqmix_device_info *device,
                const struct smx_operator *op)
{
  static const double futures[] = { 20000, 0 };
  const int64_t kept = 71;
  struct trial_problem problem = problem_of (op, 64);
  problem.backward = false;
  if (op->id == SMX_MAMBA3_SCAN)
    exclude_tensor (&problem, "c_bias");
  struct tally tally = { 0 };
  for (size_t i = 0; i < SMX_COUNT_OF (futures); i++)
    {
      struct trial trial;
      start_trial (&trial, context, &problem);
      scale_inputs (&trial, (struct exponents){ 10, -6, -5, 0 }, 0);
      struct trial_snapshot runs[2] = { run_and_capture (&trial) };
      for (int side = 0; side < 2; side++)
        set_all (context,
                 seqmix_slice (field_of (&trial, side ? "b" : "c"), 1, kept,
                               problem.sizes.T - kept),
                 futures[i]);
      runs[1] = run_and_capture (&trial);
      seqmix_tensor y[2];
      for (int run = 0; run < 2; run++)
        y[run] = seqmix_slice (
            smx_tensor_in (&runs[run].args,
                           &op->tensors[trial_index (op, "y")]),
            1, 0, kept);
      finish_trial (&tally, &trial, same_bits (&y[0], &y[1]));
      trial_free_snapshot (op, &runs[0]);
      trial_free_snapshot (op, &runs[1]);
    }
  report_tally (&tally, device, "%s: a later token's scale changes no bit",
                op->name);
}

static void
test_device (seqmix_context *context, const seqmix_device_info *device)
{
  if (!supports (device, SEQMIX_F16))
    {
      tap_skip (device->name, "its 16-bit types need SEQMIX_TEST_FULL=1");
      return;
    }
  test_ranges (context, device, &smx_mamba2_scan_operator);
  test_ranges (context, device, &smx_mamba3_scan_operator);
  test_largest_keys (context, device);
  test_causality (context, device, &smx_mamba2_scan_operator);
  test_causality (context, device, &smx_mamba3_scan_operator);
}

int
main (void)
{
  tap_each_device ("cpu,opencl,cuda", test_device);
  return tap_done ();
}
